"""The report of `check`, and the service's pages, as HTML that loads nothing and runs no script."""

import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from whobroke.model.text import plural, printable
from whobroke.model.verdict import Report
from whobroke.report import drawing, words
from whobroke.report.check_text import headline


def render(report: Report) -> str:
    return render_page("report.html", report=report, served=False)


def render_page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("whobroke.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals |= {"words": words, "drawing": drawing, "plural": plural, "headline": headline}
    environment.filters["code"] = _code
    return environment


def _code(text: str) -> Markup:
    """Escaped text, with what stands between backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _printable(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
