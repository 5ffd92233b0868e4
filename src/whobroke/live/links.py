"""Links a run to its trace in another tool. Their form comes from a pull or the settings, never from a trace."""

from collections.abc import Iterable
from urllib.parse import quote

from whobroke.model.verdict import Report
from whobroke.store import origins
from whobroke.store.database import Store


def links_to(ids: Iterable[str], trace_url: str | None, store: Store | None = None) -> dict[str, str]:
    """A pulled trace links to where it came from, unless `trace_url` says where people reach it."""
    wanted = list(ids)
    pulled = origins.of_traces(store, wanted) if store else {}
    found = {own: pulled.get(own, ("", own)) for own in wanted}
    return {
        own: form.replace("{trace_id}", quote(foreign, safe="", errors="replace"))
        for own, (theirs, foreign) in found.items()
        if (form := trace_url or theirs) and foreign.strip(".")
    }


def add_links(report: Report, trace_url: str | None, store: Store | None = None) -> None:
    for incident in report.incidents:
        incident.example_links = links_to(
            (run for side in incident.examples.values() for run in side), trace_url, store
        )
