"""Writes reports as HTML that loads nothing and runs no script. The service's pages share their parts."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
from markupsafe import Markup, escape

from whobroke.ingest.privacy import outgoing
from whobroke.model.text import listing, plural, printable, shorten
from whobroke.model.verdict import Report
from whobroke.report import blocks, review_text, words
from whobroke.report.check_text import headline
from whobroke.report.drawing import graph, plots
from whobroke.review.result import Review
from whobroke.text.words import normal, split_at


def render(report: Report) -> str:
    return environment().get_template("report.html").render(report=report)


def render_review(review: Review) -> str:
    return environment().get_template("review.html").render(review=review)


def environment(
    *packages: str, link: Callable[..., str] = lambda *_, **__: "", private: Callable[[str], str] = outgoing
) -> jinja2.Environment:
    """`link` gives the address of a run or a component. Where it gives none, the name stands alone.

    All text passes through `private`, which takes out what the reader may not see.
    """

    def as_text(value: Any) -> Any:
        return printable(private(value)) if isinstance(value, str) and not isinstance(value, Markup) else value

    def code(text: str) -> Markup:
        """Escaped text, with what stands between backticks set as code."""
        return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(private(text))))))

    def lines(text: str, marks: Sequence[str] = ()) -> Markup:
        """Escaped text that keeps its line breaks, with any of these words highlighted."""
        plain = "\n".join(map(printable, private(text).replace("\t", "    ").replace("\r\n", "\n").split("\n")))
        return highlighted(plain, marks) if marks else escape(plain)

    def marked(text: str, marks: Sequence[str]) -> Markup:
        """The same on one line."""
        return highlighted(printable(private(" ".join(text.split()))), marks)

    def highlighted(text: str, marks: Sequence[str]) -> Markup:
        parts = split_at(text, [normal(private(each)) for each in marks])
        return Markup().join(Markup("<mark>{}</mark>").format(part) if is_mark else part for part, is_mark in parts)

    made = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (*packages, "whobroke.report")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=as_text,
    )
    made.globals |= {"words": words, "graphs": graph, "plots": plots, "link": link}
    made.globals |= {"plural": plural, "listing": listing, "headline": headline}
    made.globals |= {"filled": blocks.filled, "review_text": review_text}
    made.filters |= {"code": code, "lines": lines, "marked": marked}
    made.filters |= {"shorten": lambda text, width: shorten(private(text), width)}
    return made
