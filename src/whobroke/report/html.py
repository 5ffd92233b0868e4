"""The report of `check` as one HTML file that loads nothing and runs no script."""

import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from whobroke.model.text import plural, printable
from whobroke.model.verdict import Report
from whobroke.report import drawing, words
from whobroke.report.check_text import headline


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("whobroke.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals |= {"words": words, "drawing": drawing, "plural": plural}
    environment.filters["code"] = _code
    workflows = {workflow.name: workflow for workflow in report.workflows}
    return environment.get_template("report.html").render(report=report, headline=headline(report), workflows=workflows)


def _code(text: str) -> Markup:
    """Escaped text, with what stands between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
