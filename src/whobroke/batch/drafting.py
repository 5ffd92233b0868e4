"""Drafts contracts from the healthy runs, and writes them as files."""

import json
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from whobroke.contracts.drafts import MIN_PAYLOADS, Drafts
from whobroke.contracts.files import inputs_path, read_contracts, stem
from whobroke.ingest.privacy import redactor_for
from whobroke.model.clock import DAY
from whobroke.model.errors import InputError
from whobroke.model.files import write_whole
from whobroke.model.run import Run
from whobroke.model.settings import Settings
from whobroke.monitor.baseline import FULL_DAYS


class Draft(Struct):
    sender: str
    consumer: str
    payloads: int
    path: str | None
    state: str


class Learnt(Struct):
    contracts: list[Draft]
    inputs: list[str]
    runs: int
    schema_version: int = 1


def learn_contracts(
    runs: Iterable[Run], settings: Settings, folder: Path, until: int | None, inputs: int, replace: bool
) -> Learnt:
    """From the runs up to `until`, or else each workflow's first 14 days. Failed runs are left out."""
    if folder.is_file():
        raise InputError(folder, "is a file", "Give a folder as --contracts.")
    drafts, first, learnt = Drafts(inputs), dict[str, int](), Learnt([], [], 0)
    for run in runs:
        if run.status == "ok" and run.end <= (until or first.setdefault(run.workflow_key, run.start) + FULL_DAYS * DAY):
            drafts.add(run)
            learnt.runs += 1
    if all(each.shape.present < MIN_PAYLOADS for each in drafts.boundaries.values()):
        most = max((each.shape.present for each in drafts.boundaries.values()), default=0)
        cause = f"a contract needs {MIN_PAYLOADS} recorded payloads from healthy runs, and no hand-off has over {most}"
        raise InputError("contract learn", cause, "Give more runs. `whobroke doctor` says how to record payloads.")
    redact, known = redactor_for(settings.privacy).text, read_contracts(folder)
    for key, boundary in drafts.boundaries.items():
        draft = Draft(key[1], key[2], boundary.shape.present, None, "too few payloads")
        learnt.contracts.append(draft)
        if draft.payloads >= MIN_PAYLOADS:
            schema = drafts.schema(key)
            pair = (c for c in known if (c.terms.sender, c.terms.consumer) == key[1:])
            old = next((c.place for c in pair if c.terms.workflow in (None, key[0])), None)
            path = Path(old or folder / f"{stem(*key[0 if 'workflow' in schema['x-whobroke'] else 1 :])}.json")
            draft.path, draft.state = str(path), "kept as it was" if path.exists() and not replace else "written"
            if draft.state == "written":
                _write(path, json.dumps(schema, indent=2, ensure_ascii=False))
    has_content = not settings.privacy or settings.privacy.content
    for sender in dict.fromkeys(each.sender for each in learnt.contracts if each.path and has_content):
        rows = [
            {"whobroke_cases": 1, "id": i, "input": given, "consumers": to} for i, given, to in drafts.inputs(sender)
        ]
        if rows and (replace or not inputs_path(folder, sender).exists()):
            _write(inputs_path(folder, sender), "\n".join(redact(json.dumps(row)) for row in rows))
            learnt.inputs.append(str(inputs_path(folder, sender)))
    return learnt


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, f"{text}\n".encode(errors="replace"))
