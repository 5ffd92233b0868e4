"""Lists a store's incidents and notices for the terminal."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from whobroke.report import words
from whobroke.report.terminal import COLOURS, fields, safe


def render(cases: list[dict[str, Any]], judged_at: str | None) -> Iterator[RenderableType]:
    for case in cases:
        marks = [
            case["kind"].replace("_", " "),
            case["state"],
            case["severity"],
            *["acknowledged"] * case["acknowledged"],
        ]
        marks += [f"silenced until {words.moment(case['silenced_until'])}"] if case["silenced_until"] else []
        yield safe(case["id"], COLOURS[case["severity"]] if case["open"] else "bold") + safe(f"  {', '.join(marks)}")
        yield safe(f"  {case['summary']}")
        yield fields((words.moment(each["time"]), f"{each['event']}: {each['text']}") for each in case["history"][-10:])
        yield ""
    if judged_at:
        yield f"{'The' if cases else 'There are none. The'} last verdict was reached at {words.moment(judged_at)}."
    else:
        yield "No verdict has been reached on this store yet. Run `whobroke check` or `whobroke serve`."
