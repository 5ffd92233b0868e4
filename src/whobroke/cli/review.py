"""Defines `review`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from whobroke.cli.gates import PATH
from whobroke.cli.options import PLACE, cluster_option, json_option, reads_runs
from whobroke.cli.output import show
from whobroke.ingest.privacy import outgoing
from whobroke.model.places import Place

if TYPE_CHECKING:
    from whobroke.ingest.selection import Selection


@click.command()
@reads_runs
@click.option("--before", type=PLACE, multiple=True, help="The runs of an earlier design, to compare with.")
@click.option("--markdown", type=PATH, help="Also write the review as Markdown.")
@click.option("--html", type=PATH, help="Also write it as one HTML file, with the graph.")
@cluster_option
@json_option
def review(
    selection: "Selection",
    before: tuple[Place, ...],
    markdown: Path | None,
    html: Path | None,
    cluster: str | None,
    as_json: bool,
) -> None:
    """Review the architecture of the system in FILES or in a store, and propose a simpler one if there is one."""
    from whobroke.batch.reviews import review_selection
    from whobroke.report import review_text
    from whobroke.report.blocks import for_terminal
    from whobroke.report.html import render_review
    from whobroke.report.jsonout import to_json

    found = review_selection(selection, before, cluster)
    selection.progress("", 0, 0)
    for path, render in ((markdown, review_text.as_markdown), (html, render_review)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(found), encoding="utf-8")
    if as_json:
        print(to_json(found))
        return
    for part in filter(None, review_text.parts(found)):
        click.echo(outgoing(part)) if isinstance(part, str) else show([*for_terminal(part), ""])
