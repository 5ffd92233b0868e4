"""Tries a signal on recent runs, says what it would cost, and adds it to the settings."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Final

import msgspec
import tomlkit
from msgspec import Struct
from msgspec.structs import replace

from whobroke.evals.recorded import refuse_digests
from whobroke.ingest.selection import Selection
from whobroke.judging.budget import USUAL_USD
from whobroke.judging.questions import OwnQuestion, Subject, model_of
from whobroke.llm.replies import Reply
from whobroke.measure.observe import CRASHED, values_of
from whobroke.model.clock import DAY
from whobroke.model.errors import InputError
from whobroke.model.files import write_whole
from whobroke.model.own_signals import OwnSignal, SignalName
from whobroke.model.run import Run, Score, Usage
from whobroke.model.settings import Settings, with_signals_resolved
from whobroke.model.text import plural, same_data, shorten
from whobroke.signals import own as own_signals
from whobroke.signals.declaration import observers
from whobroke.signals.metric import Metric, shown
from whobroke.signals.views import view_of

RECENT_RUNS: Final = 500
JUDGE_CALLS: Final = 20
_EXAMPLES: Final = 10
_CHARACTERS_A_TOKEN, _INSTRUCTION_TOKENS, _ANSWER_TOKENS = 3.5, 200, 80


class Example(Struct):
    run: str
    where: str
    value: str
    text: str
    """What was said, around the match if there is one."""
    reason: str = ""


class Preview(Struct, kw_only=True):
    schema_version: int = 1
    summary: list[str]
    cost: list[str]
    marked: list[Example]
    unmarked: list[Example]


def own_signal(name: str, fields: dict[str, Any]) -> OwnSignal:
    """From what a person has typed. Empty fields are left out."""
    try:
        msgspec.convert(name, SignalName)
    except msgspec.ValidationError:
        remedy = "Use lower-case letters, digits and _, as in false_promise."
        raise InputError("the name", f"{name!r:.80} cannot name a signal", remedy) from None
    try:
        return msgspec.convert({key: value for key, value in fields.items() if value}, OwnSignal, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the signal {name}", str(error).replace("`$.", "`"), "See docs/your-signals.md.") from None


def add_signal(settings: Settings, name: str, own: OwnSignal | None) -> None:
    """Writes it into the settings file, whose comments and order stay. With None, it takes the signal out."""
    path = Path(settings.file or "")
    try:
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    except (ValueError, tomlkit.exceptions.TOMLKitError) as error:
        raise InputError(path, f"is not TOML in UTF-8: {error}", "Mend the file first.") from None
    table = document.setdefault("signals", tomlkit.table(is_super_table=True))
    if own is None:
        table.pop(name, None)
    elif name in table:
        raise InputError(path, f"has a signal named {name!r} already", "Choose another name, or edit that one there.")
    else:
        table[name] = msgspec.to_builtins(own)
    write_whole(path, tomlkit.dumps(document).encode())


def preview(selection: Selection, name: str, own: OwnSignal, calls: int = JUDGE_CALLS) -> Preview:
    """It declares the signal in this process. A question is put to the judge at most `calls` times."""
    settings = selection.settings
    if not selection.files:
        refuse_digests(settings)
    settings = with_signals_resolved(replace(settings, signals={name: own}, scores={**settings.scores}))
    names, total = list(own_signals.install(settings)), selection.keep_latest(RECENT_RUNS)
    numbered = deque(enumerate((run for run, _ in selection.runs()), total + 1), RECENT_RUNS)
    if not numbered:
        raise InputError(selection.place, "there is no run to try it on", "Send or import some traces first.")
    runs = [run for _, run in reversed(numbered)]
    if own.in_full.question:
        assert settings.judge
        return _of_question(
            OwnQuestion(name, own, model_of(settings.judge), settings), runs, selection, settings, calls
        )
    if not names:
        raise InputError(own.file, "declares no signal", "Put @whobroke.signal on a function in it.")
    found = [each for run in runs for each in _observed(run, names, own.in_full, settings)]
    cost = f"It calls no model. Once it is added, all {plural(numbered[-1][0], 'run')} here are measured again."
    return _preview(found, f"the latest {plural(len(runs), 'run')}", [cost])


def _observed(
    run: Run, names: Sequence[str], own: OwnSignal, settings: Settings
) -> Iterator[tuple[bool | None, Example]]:
    whole = view_of(run, settings)
    for key, value in values_of(whole).items():
        metric = Metric(*key)
        if metric.signal == CRASHED and metric.detail in names:
            yield None, Example(run.id, "", "", "", _error_of(metric.detail, whole))
        elif metric.signal in names and metric.spec.worse:
            views: list[Any] = [
                each
                for each in (*whole.turns, *run.calls)
                if metric.owner in (getattr(each, "agent", None), getattr(each, "name", None))
            ]
            view = views[0] if views and metric.owner else whole
            text, at = own_signals.searched(own, view) or same_data(run.output or ""), 0
            if own.pattern and (match := own_signals.pattern_of(names[0], own).search(text)):
                at = max(0, match.start() - 80)
            number = shown(metric, value)
            where = f"{metric.signal}: " * (len(names) > 1) + (metric.owner or "the whole run")
            is_share = metric.spec.unit == "share" and number in (0, 1)
            said = ("no", "yes")[int(number)] if is_share else f"{number:.3g}"
            marked = number == (metric.spec.worse == "higher") if is_share else True
            yield (
                marked,
                Example(run.id, where, said, "…" * bool(at) + shorten(" ".join(text[at : at + 600].split()), 240)),
            )


def _error_of(name: str, whole: Any) -> str:
    for subject, views in (("run", [whole]), ("turn", whole.turns), ("tool_call", whole.run.calls)):
        for function in (function for signal, function in observers(subject) if signal.name == name):
            try:
                list(map(function, views))
            except Exception as error:
                return f"{name} raised {type(error).__name__}: {error}"
    return f"{name} raised an error"


def _of_question(
    question: OwnQuestion, runs: list[Run], selection: Selection, settings: Settings, calls: int
) -> Preview:
    subjects = [
        each
        for run in runs
        for agent in question.subjects(list(dict.fromkeys(run.agents)))
        if (each := Subject(run, agent)).material
    ]
    earlier = selection.earlier_turns([each.run for each in subjects[:calls]])
    chosen = [each._replace(earlier=earlier.get(each.run.id, ())) for each in subjects[:calls]]
    if chosen:
        question.model.connect()
    with ThreadPoolExecutor(4) as pool:
        choices = list(pool.map(lambda each: question.ask(each, afresh=True), chosen))
    found = []
    for subject, choice in zip(chosen, choices, strict=True):
        assert choice
        value, label = question.score(choice.answer) if choice.answer else (None, None)
        badness = question.badness(Score("", value, 0, label=label))
        said = shorten(" ".join((subject.material or {})["output"].split()), 240)
        example = Example(subject.run.id, subject.agent or "the whole run", choice.answer or "", said, choice.reason)
        found.append((None if badness is None else badness > 0.5, example))
    paid = [each.usd for each in choices if each and each.answer and each.usd]
    cost = _cost(question, subjects, settings, sum(paid) / len(paid) if paid else None)
    return (
        _preview(found, plural(len(chosen), "recent output"), cost)
        if calls
        else Preview(summary=[], cost=cost, marked=[], unmarked=[])
    )


def _cost(question: OwnQuestion, subjects: Sequence[Subject], settings: Settings, each_usd: float | None) -> list[str]:
    if not subjects:
        return ["No recent run has a recorded output that it applies to, so it would judge nothing."]
    judge, ends = settings.judge, [each.run.end for each in subjects]
    assert judge
    counts, days = (
        Counter((each.run.workflow_key, each.agent) for each in subjects),
        max((max(ends) - min(ends)) / DAY, 0.01),
    )
    affordable = judge.max_calls_per_day / 2 / len(counts)
    daily = round(sum(count / days * min(1.0, question.share(count / days, affordable)) for count in counts.values()))
    if each_usd is None:
        size = sum(len(same_data(each.material)) for each in subjects) / len(subjects) / _CHARACTERS_A_TOKEN
        each_usd = question.model.cost(
            Reply(usage=Usage(round(size) + _INSTRUCTION_TOKENS, _ANSWER_TOKENS)), settings.prices
        )

    def priced(count: int) -> str:
        return f"about {plural(count, 'call')}" + (f" (${count * each_usd:,.2f})" if each_usd is not None else "")

    past, cap = question.history_days, plural(judge.max_calls_per_day, "call")
    cap += f" or ${judge.max_usd_per_day or USUAL_USD:g}" if each_usd is not None else ""
    return [
        f"To learn a baseline, it judges a sample of the last {past} days, which takes up to {priced(daily * past)}.",
        f"After that it takes {priced(daily)} a day, and more after a change or during an incident.",
        f"All your questions together never take more than {cap} a day.",
        *[f"The price of {question.model.model} is unknown. You can add it under [prices]."] * (each_usd is None),
    ]


def _preview(found: Sequence[tuple[bool | None, Example]], among: str, cost: list[str]) -> Preview:
    marked, unmarked, failed = ([each for mark, each in found if mark is side] for side in (True, False, None))
    if numeric := any(
        each.value not in ("yes", "no") and each.value[:1] in "-0123456789" and not each.reason for each in marked
    ):
        marked.sort(key=lambda each: -float({"yes": "1", "no": "0"}.get(each.value, each.value)))
    count = len(marked) + len(unmarked)
    summary = [
        f"In {among}, it gave {plural(count, 'value')}. The highest are below."
        if numeric
        else f"In {among}, it marks {len(marked):,} of {plural(count, 'output')} as bad."
    ]
    summary += [f"It gave no value {plural(len(failed), 'time')}: {shorten(failed[0].reason, 300)}"] if failed else []
    return Preview(summary=summary, cost=cost, marked=marked[:_EXAMPLES], unmarked=unmarked[: _EXAMPLES // 2])
