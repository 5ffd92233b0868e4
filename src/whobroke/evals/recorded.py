"""Cases from recorded runs, so that a failure becomes a test."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from whobroke.evals.cases import Case, read_cases
from whobroke.evals.data import as_text
from whobroke.ingest.jsontext import parsed
from whobroke.ingest.privacy import redactor_for
from whobroke.model.errors import InputError
from whobroke.model.files import append_whole
from whobroke.model.run import Run
from whobroke.model.settings import Settings


def refuse_digests(settings: Settings) -> None:
    if settings.privacy and not settings.privacy.content:
        remedy = "Use trace files, with settings that do not have `content = false`."
        raise InputError("[privacy] in the settings", "the store keeps no content for checks or cases to use", remedy)


def cases_of(
    runs: Iterable[Run], settings: Settings, agent: str | None, keep_output: bool, typed: str | None = None
) -> Iterator[Case]:
    """Runs whose input was not recorded give none. Secrets are taken out, since cases go into version control.

    What is expected is what a person has `typed`, or else with `keep_output` what was answered.
    """
    redact = redactor_for(settings.privacy).text

    def cleaned(value: object) -> object:
        return redact(value) if isinstance(value, str) else parsed(redact(as_text(value)))

    for run in runs:
        source = next((turn for turn in run.turns if turn.agent == agent), None) if agent else run
        if source is not None and source.input is not None:
            expected = cleaned(source.output) if keep_output and source.output is not None else None
            expected = parsed(redact(typed)) if typed else expected
            labels = {name: redact(value) for name, value in run.labels.items()}
            yield Case(cleaned(source.input), expected, id=run.id, labels=labels)


def append_cases(path: Path, cases: Iterable[Case]) -> int:
    """Those that the file does not have yet. Returns how many."""
    old = path.read_bytes() if path.exists() else b""
    if path.suffix.lower() in (".csv", ".tsv", ".txt") or old.lstrip()[:1] not in (b"", b"{"):
        raise InputError(path, "cases are added only to JSON Lines in UTF-8", "Give a file that ends in .jsonl.")
    known = {case.id for case in read_cases(path, Path(), "")} if old.strip() else set()
    lines = [
        json.dumps(
            {"whobroke_cases": 1, **{name: getattr(case, name) for name in ("id", "input", "expected", "labels")}}
        )
        for case in cases
        if case.id not in known
    ]
    if lines:
        append_whole(path, b"\n" * (old[-1:] not in (b"", b"\n")) + "\n".join([*lines, ""]).encode())
    return len(lines)
