"""Defines `explain`, for one run, one agent's failures or one incident's runs."""

import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from whobroke.cli.consulting import LlmChoice, may_consult
from whobroke.cli.gates import present
from whobroke.cli.options import BaselineChoice, Command, chooses_baseline, json_option, reads_runs, store_of
from whobroke.model.clock import to_datetime

if TYPE_CHECKING:
    from collections.abc import Callable

    from whobroke.assist.asking import Assistant, Question
    from whobroke.debug.differences import Differences
    from whobroke.debug.one_run.explanation import Explanation, Surroundings
    from whobroke.ingest.selection import Selection
    from whobroke.model.change import Decisions
    from whobroke.report.blocks import Block


def _id_or_file(command: Command) -> Command:
    @wraps(command)
    def wrapper(files: tuple[Path, ...], wanted: str | None, **rest: Any) -> None:
        if files and not wanted and re.fullmatch(r"(?:0x)?[0-9a-fA-F-]{6,}", str(files[-1])) and not files[-1].exists():
            files, wanted = files[:-1], str(files[-1])
        if Path("-") in files:  # It may be read more than once.
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
                copy.seek(0)
                os.dup2(copy.fileno(), 0)
        command(files=files, wanted=wanted, **rest)

    return wrapper


@click.command()
@_id_or_file
@reads_runs
@click.option("--id", "wanted", metavar="ID", help="The run, by any of its trace ids or the start of one.")
@click.option("--beside", metavar="ID|FILE", help="Show another run or transcript next to it.")
@click.option(
    "--agent", metavar="NAME", help="In place of a run: does this agent fail by its input, or by its own fault?"
)
@click.option("--incident", "incident_id", metavar="ID", help="In place of a run: how do this incident's runs differ?")
@may_consult
@chooses_baseline
@click.option("--require-evidence", is_flag=True, help="Exit 1 if the answer is a guess, or unknown.")
@json_option
def explain(
    selection: "Selection",
    wanted: str | None,
    beside: str | None,
    agent: str | None,
    incident_id: str | None,
    llm: LlmChoice,
    choice: BaselineChoice,
    require_evidence: bool,
    as_json: bool,
) -> None:
    """Name the agent and the step at which one run went wrong.

    Give a file with one run, a chat transcript in the OpenAI message format, or a run's id with FILES or a store.
    """
    if sum(map(bool, (wanted or beside, agent, incident_id))) > 1 or (agent and llm.llm):
        raise click.UsageError("Give only one of a run, --agent and --incident. --llm goes with a run or --incident.")
    if any(choice[:4]) and not (agent or incident_id):
        raise click.UsageError("A baseline goes with --agent or --incident. One run is held against those around it.")
    asked = _Asked(selection, choice, llm, llm.assistant(selection.settings), as_json)
    shown = asked.agent(agent) if agent else asked.incident(incident_id) if incident_id else asked.run(wanted, beside)
    sys.exit(require_evidence and not shown)


@dataclass
class _Asked:
    """Each answer says whether it rests on evidence."""

    selection: "Selection"
    choice: BaselineChoice
    llm: LlmChoice
    assistant: "Assistant | None"
    as_json: bool

    def agent(self, name: str) -> bool:
        from whobroke.report.fix_text import fault_blocks
        from whobroke.verdict.proposals import explain_agent

        fault = explain_agent(self.choice.judged(self.selection), name)
        present(fault, fault_blocks(fault), self.as_json)
        return fault.verdict != "unknown"

    def run(self, wanted: str | None, beside: str | None) -> bool:
        from whobroke.assist.questions import about_run
        from whobroke.debug.one_run.explanation import explain_run
        from whobroke.ingest.selection import Selection
        from whobroke.model.path import path_of
        from whobroke.queries.run_context import one_run
        from whobroke.report.explain_text import run_blocks
        from whobroke.verdict.hypotheses import seen

        selection, settings, other = self.selection, self.selection.settings, None
        around = _read(selection, wanted)
        if beside and Path(beside).exists():
            other = _read(Selection([Path(beside)], settings), None).path
        elif beside:
            other = path_of(one_run(selection, beside))
        selection.progress("", 0, 0)
        found, known = explain_run(around, settings, other), self._decisions()
        found.hypotheses = [seen(each, known) for each in known.hypothesis if each.run == found.run]
        now = to_datetime(time.time_ns())
        blocks = run_blocks(found, around.path, other, settings.prices)
        self._conclude(found, blocks, lambda assistant: about_run(assistant, around.path, found, now))
        return bool(found.causes) and not found.causes[0].is_guess

    def incident(self, name: str) -> bool:
        from whobroke.assist.questions import about_incident
        from whobroke.debug.differences import differences
        from whobroke.queries.run_context import runs_named
        from whobroke.report.explain_text import difference_blocks
        from whobroke.verdict.proposals import find_incident, scene_of

        report, engine = find_incident(self.choice.judged(self.selection), name)
        found = differences(scene_of(engine), report)

        def question(assistant: "Assistant") -> "Question":
            names = [m.owner for m in engine.table.columns if m.owner_kind in ("agent", "tool", "model")]
            source = replace(self.selection, files=[*self.choice.before, *self.selection.files], where=(), since=0)
            examples = runs_named(source, {*found.degraded_examples, *found.baseline_examples})
            self.selection.progress("", 0, 0)
            now = to_datetime(time.time_ns())
            return about_incident(assistant, report, found, list(dict.fromkeys(names)), examples, now)

        self._conclude(found, difference_blocks(found), question)
        return bool(found.differences)

    def _decisions(self) -> "Decisions":
        from whobroke.batch.decisions import read_decisions

        if store := store_of(self.selection):
            from whobroke.live.evaluate import all_decisions

            return all_decisions(store, self.choice.decisions)
        return read_decisions(self.choice.decisions)

    def _conclude(
        self, found: "Explanation | Differences", blocks: "list[Block]", question: "Callable[[Assistant], Question]"
    ) -> None:
        """The ordinary report is printed first, so that nothing the model does can cost it."""
        from msgspec.structs import asdict

        from whobroke.report.explain_text import suggestion_blocks
        from whobroke.verdict.hypotheses import seen

        if not (self.assistant and self.as_json):
            present(found, blocks, self.as_json)
        if not self.assistant:
            return
        suggested, told = self.llm.ask(self.assistant, question(self.assistant))
        known, old = self._decisions(), {each.id for each in found.hypotheses}
        for each in (each for each in suggested if each.id not in old):
            self.choice.keep(self.selection, each)
            found.hypotheses.append(seen(each, known))
        store = store_of(self.selection)
        where = (
            "--store " + shlex.quote(str(store.path))
            if store
            else "--decisions " + shlex.quote(str(self.choice.decisions))
        )
        print(end="" if self.as_json else "\n")
        present(
            asdict(found) | {"assistant": told}, suggestion_blocks(told, found.hypotheses, f" {where}"), self.as_json
        )


def _read(selection: "Selection", wanted: str | None) -> "Surroundings":
    from whobroke.debug.one_run.explanation import Surroundings
    from whobroke.ingest.transcript import read_transcript
    from whobroke.queries.run_context import surroundings

    for file in selection.files if len(selection.files) == 1 and not wanted else ():
        if isinstance(file, Path) and ((piped := str(file) == "-") or file.is_file()):
            with open(0 if piped else file, "rb", closefd=not piped) as raw:
                if path := read_transcript(raw, "standard input" if piped else str(file)):
                    return Surroundings(path)
    return surroundings(selection, wanted)
