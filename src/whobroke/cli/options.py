"""Defines the options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import click

from whobroke.cli.output import progress_bar, warn_of_skipped
from whobroke.model.clock import LATEST, time_argument
from whobroke.model.places import Place, Url, is_url

if TYPE_CHECKING:
    from whobroke.engine.baselines import Plan
    from whobroke.engine.history import Histories
    from whobroke.ingest.selection import Selection
    from whobroke.model.change import Decision
    from whobroke.model.verdict import IncidentReport
    from whobroke.store.database import Store
    from whobroke.verdict.check import Judgement

Command = Callable[..., Any]
FILE: Final = click.Path(path_type=Path, allow_dash=True)


class _Place(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Url(value) if isinstance(value, str) and is_url(value) else super().convert(value, param, ctx)


PLACE: Final = _Place(path_type=Path, allow_dash=True)


def condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise ValueError(f"{text!r} is not of the form LABEL=VALUE.")
    return name.strip(), value.strip()


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


json_option: Final = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
baseline_until: Final = click.option(
    "--baseline-until", type=time_argument, metavar="TIME", help="The baseline is the runs that ended by then."
)
incident_option: Final = click.option(
    "--incident", "incident_id", metavar="ID", help="Take the runs that show this incident's symptom, and healthy ones."
)
decisions_option: Final = click.option(
    "--decisions",
    type=FILE,
    default="whobroke-decisions.toml",
    show_default=True,
    help="Reported changes, fixes and accepted incidents.",
)
cluster_option: Final = click.option(
    "--cluster", metavar="ADDRESS", help="Do the work on this Dask scheduler's workers."
)
config_option: Final = click.option("--config", type=FILE, help="Settings, in place of ./whobroke.toml.")
store_option: Final = click.option(
    "--store", type=click.Path(path_type=Path), help="The store.  [default: .whobroke/store.db]"
)


def filters_runs(command: Command) -> Command:
    """Gives the command a `selection`. Whatever had to be skipped is reported when the command ends."""

    @functools.wraps(command)
    def wrapper(
        since: int | None,
        until: int | None,
        where: tuple[tuple[str, str], ...],
        store: Path | None,
        config: Path | None,
        files: tuple[Place, ...] = (),
        scores: tuple[Path, ...] = (),
        **rest: Any,
    ) -> None:
        from whobroke.ingest.privacy import use_settings
        from whobroke.ingest.selection import Selection

        if files and store:
            raise click.UsageError("Give either FILES or --store. `whobroke import` adds files to a store.")
        chosen = files, use_settings(config), since or 0, until or LATEST, where, scores, progress_bar()
        if files or (rest.get("only_check") and not store):
            selection = Selection(*chosen)
        else:
            from whobroke.live.selection import StoredSelection
            from whobroke.store.database import Store, store_path

            if not (store or store_path(store).exists()):
                raise click.UsageError(
                    "Give a file or folder of traces, - for standard input, or --store. No traces? Try `whobroke demo`."
                )
            selection = StoredSelection(*chosen, store=Store(store_path(store)))
        try:
            command(selection, **rest)
        finally:
            selection.progress("", 0, 0)
            warn_of_skipped(selection.reading.skipped)

    return with_options(
        wrapper,
        store_option,
        click.option("--since", type=time_argument, metavar="TIME", help="Only runs that start then or later."),
        click.option("--until", type=time_argument, metavar="TIME", help="Only runs that have ended by then."),
        click.option(
            "--where",
            type=condition,
            metavar="LABEL=VALUE",
            multiple=True,
            help="Only runs with this label, workflow, version, environment or status.",
        ),
        config_option,
    )


def reads_runs(command: Command) -> Command:
    """As `filters_runs`, from files or else from a store."""
    scores = "Scores to add, keyed by run id or by a run attribute."
    return with_options(
        filters_runs(command),
        click.argument("files", nargs=-1, type=PLACE),
        click.option("--scores", type=FILE, multiple=True, metavar="CSV", help=scores),
    )


def store_of(selection: "Selection") -> "Store | None":
    return getattr(selection, "store", None)


class BaselineChoice(NamedTuple):
    baseline_until: int | None
    before: tuple[Place, ...]
    baseline_where: tuple[tuple[str, str], ...]
    thresholds: Path | None
    decisions: Path

    def whole_store(self, selection: "Selection") -> "Store | None":
        """The store, if the command is about all of it against its own baselines."""
        return None if any(self[:4]) or selection.filtered or selection.score_files else store_of(selection)

    def load(self, selection: "Selection") -> "tuple[Histories, Plan]":
        from whobroke.batch.load import histories_of

        plan = self.plan(selection)
        return histories_of(selection, self.before, self.baseline_where), plan

    def plan(self, selection: "Selection") -> "Plan":
        from whobroke.batch.decisions import read_decisions
        from whobroke.engine.baselines import Plan
        from whobroke.model.settings import THRESHOLDS_FILE
        from whobroke.monitor.thresholds import baselines, read_thresholds

        if sum(map(bool, self[:4])) > 1:
            raise click.UsageError("Give only one of --baseline-until, --before, --baseline-where and --thresholds.")
        plan = Plan(
            self.baseline_until, bool(self.before or self.baseline_where), decisions=read_decisions(self.decisions)
        )
        plan.to_the_present = selection.until == LATEST
        if store := store_of(selection):
            from whobroke.live.evaluate import all_decisions, pinned_baselines

            plan.decisions, plan.committed = all_decisions(store, self.decisions), pinned_baselines(store)
        if self.thresholds or (THRESHOLDS_FILE.exists() and not any(self[:3])):
            path = self.thresholds or THRESHOLDS_FILE
            plan.committed = {**plan.committed, **baselines(read_thresholds(path), path)}
        return plan

    def judged(self, selection: "Selection") -> "Judgement":
        """What `check` would say. Nothing is written or sent."""
        from whobroke.live.tick import verdict_without_writing
        from whobroke.verdict.check import judge

        store = store_of(selection)
        if store and self.whole_store(selection):
            found = verdict_without_writing(store, selection.settings, self.decisions, selection.progress)
        else:
            decided = store and store.fact("decided")
            histories, plan = self.load(selection)
            found = judge(histories, selection.settings, plan, selection.progress)
            found.report.skipped, found.decided = selection.reading.skipped, decided or 0
        selection.progress("", 0, 0)
        return found

    def incident(self, selection: "Selection", name: str) -> "IncidentReport":
        """As a store has it on record, or else as `check` would report it."""
        from whobroke.store import problems
        from whobroke.verdict.proposals import find_incident

        store = self.whole_store(selection)
        kept = problems.report_of(store, case.id) if store and (case := problems.find(store, name)) else None
        if kept and kept.incidents[0].symptom:
            return kept.incidents[0]
        return find_incident(self.judged(selection), name).report

    def keep(self, selection: "Selection", decision: "Decision", known: int | None = None) -> str:
        """In the store that was read, or else in the decisions file. Returns a sentence on where."""
        from whobroke.batch.decisions import record
        from whobroke.live.intake import Intake

        if store := store_of(selection):
            Intake(store, selection.settings.privacy).decide([decision], known)
            return f"It is kept in {store.path}."
        record(self.decisions, decision)
        return f"It is kept in {self.decisions}; commit that file."


def chooses_baseline(command: Command) -> Command:
    """Gives the command a `choice`."""

    @functools.wraps(command)
    def wrapper(*args: Any, **options: Any) -> None:
        choice = BaselineChoice(*(options.pop(name) for name in BaselineChoice._fields))
        command(*args, choice=choice, **options)

    return with_options(
        wrapper,
        baseline_until,
        click.option(
            "--before", type=PLACE, multiple=True, help="The baseline is this batch of runs, whatever its dates."
        ),
        click.option(
            "--baseline-where",
            type=condition,
            metavar="LABEL=VALUE",
            multiple=True,
            help="The baseline is the runs that match, as for a canary.",
        ),
        click.option(
            "--thresholds",
            type=FILE,
            help="Use this file of `whobroke baseline`, in place of ./whobroke-thresholds.toml.",
        ),
        decisions_option,
    )
