"""Makes cases from recorded runs, so that a failure becomes a test."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from whobroke.evals.cases import Case, ToolAnswer, read_cases
from whobroke.evals.data import as_text
from whobroke.ingest.jsontext import parsed
from whobroke.ingest.privacy import redactor_for
from whobroke.ingest.selection import Selection
from whobroke.model.errors import InputError
from whobroke.model.files import append_whole, write_whole
from whobroke.model.run import Call, Run
from whobroke.model.settings import Settings
from whobroke.model.verdict import IncidentReport


def refuse_digests(settings: Settings) -> None:
    if settings.privacy and not settings.privacy.content:
        remedy = "Use trace files, with settings that do not have `content = false`."
        raise InputError("[privacy] in the settings", "the store keeps no content for checks or cases to use", remedy)


def incident_runs(incident: IncidentReport, selection: Selection, limit: int) -> tuple[list[Run], list[Run]]:
    """The latest runs that show its symptom, and a quarter as many healthy ones to compare them with."""
    place = f"incident {incident.id}"
    if not (symptom := incident.symptom):
        remedy = f"Choose runs by hand, with --since {incident.onset} and --where."
        raise InputError(place, "its symptom shows only across runs, and in no single one", remedy)
    bad = set(symptom.runs[:limit])
    found = selection.named([*bad, *symptom.healthy[: max(min(limit, 5), len(bad) // 4)]])
    if not (failing := [run for run in found if run.id in bad]):
        raise InputError(place, "none of its runs is here any more", "Retention may have removed them.")
    return failing, [run for run in found if run.id not in bad]


def cases_of(
    runs: Sequence[Run],
    selection: Selection,
    agent: str | None = None,
    keep_output: bool = False,
    typed: str | None = None,
    incident: IncidentReport | None = None,
) -> Iterator[Case]:
    """Runs whose input was not recorded give none. Secrets are taken out, since cases go into version control.

    What is expected is what a person has `typed`, or else with `keep_output` what was answered. A case from an
    `incident` checks the signals that broke. If a tool is to blame its results are left out, so that it is tested.
    """
    redact, earlier = redactor_for(selection.settings.privacy).text, selection.earlier_turns(runs)
    broken = incident.causes[0].component if incident and incident.causes[0].kind == "tool" else None
    for run in runs:
        source = next((turn for turn in run.turns if turn.agent == agent), None) if agent else run
        if source is not None and source.input is not None:
            expected = cleaned(source.output, redact) if keep_output else None
            # A call to another agent is the system's own work, and so is done again.
            delegates = [turn.start for turn in run.turns if turn.parent >= 0]
            calls = [
                call
                for call in run.calls
                if call.name != broken and not any(call.start <= start < call.end for start in delegates)
            ]
            yield Case(
                cleaned(source.input, redact),
                parsed(redact(typed)) if typed else expected,
                id=run.id,
                labels=cleaned(run.labels, redact),
                earlier_turns=cleaned(as_messages(earlier.get(run.id, ())), redact),
                tool_results=tool_answers(calls, redact),
                signal_limits=incident.symptom.limits if incident and incident.symptom else (),
            )


def cleaned(value: Any, redact: Callable[[str], str]) -> Any:
    return redact(value) if isinstance(value, str) else json.loads(redact(as_text([value])))[0]


def tool_answers(calls: Iterable[Call], redact: Callable[[str], str]) -> list[ToolAnswer]:
    return [
        ToolAnswer(call.name, *(cleaned(part, redact) for part in (call.arguments, call.result, call.error)))
        for call in calls
        if call.kind == "tool"
    ]


def as_messages(turns: Iterable[Run]) -> list[dict[str, Any]]:
    return [
        {"role": role, "content": said}
        for run in turns
        for role, said in (("user", run.question or run.input), ("assistant", run.answer or run.output))
        if said is not None
    ]


def append_cases(path: Path, cases: Iterable[Case]) -> int:
    """Those that the file does not have yet. Returns how many."""
    old = path.read_bytes() if path.exists() else b""
    if path.suffix.lower() in (".csv", ".tsv", ".txt") or old.lstrip()[:1] not in (b"", b"{"):
        raise InputError(path, "cases are added only to JSON Lines in UTF-8", "Give a file that ends in .jsonl.")
    known = {case.id for case in saved_cases(path)}
    if lines := [case_line(case) for case in cases if case.id not in known]:
        append_whole(path, b"\n" * (old[-1:] not in (b"", b"\n")) + "".join(lines).encode())
    return len(lines)


def case_line(case: Case) -> str:
    fields = {name: getattr(case, name) for name in ("id", "input", "expected", "labels")}
    return json.dumps({"whobroke_cases": 1, **fields, **case.recorded}) + "\n"


def saved_cases(path: Path) -> list[Case]:
    return read_cases(path, Path(), "") if path.is_file() and path.read_bytes().strip() else []


def edit_case(path: Path, name: str, changes: dict[str, Any] | None) -> None:
    """Changes some fields of one case in a file of JSON Lines. With None, it removes the case."""
    if name not in {case.id for case in saved_cases(path)}:
        raise InputError(path, f"has no case with the id {name!r:.60}", "Load the page again.")
    lines = []
    for line in filter(bytes.strip, path.read_bytes().splitlines()):
        if str((row := json.loads(line)).get("id")) != name:
            lines.append(line + b"\n")
        elif changes is not None:
            lines.append(json.dumps(row | changes).encode() + b"\n")
    write_whole(path, b"".join(lines))
