"""Builds the addresses of pages. Names from traces go in the query, where no slash or dot can change the path."""

from urllib.parse import quote, urlencode

from whobroke.model.text import shorten

_LONGEST = 2000


def address(path: str, **query: object) -> str:
    """Empty values are left out, and a list repeats its name."""
    given = {name.rstrip("_"): value for name, value in query.items() if value}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


def link(kind: str, *names: str) -> str:
    """To a trace by its id, or else to something in the workflow that is named first."""
    if kind == "trace":
        return f"/runs/{quote(names[0], safe='', errors='replace')}"
    workflow, name, receiver = (*(shorten(each, _LONGEST) for each in names), "", "")[:3]
    if kind == "hand-off":
        return address("/handoff", workflow=workflow, sender=name, receiver=receiver)
    if kind == "run":
        return address("/workflow", name=workflow)
    return address("/component", workflow=workflow, kind=kind, name=name) if kind != "traffic" else ""
