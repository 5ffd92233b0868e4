"""Reads and writes the thresholds file, in a form whose diff a reviewer can follow."""

import json
from datetime import datetime
from math import inf, isclose
from pathlib import Path
from typing import Any, Final, NamedTuple, get_args

import msgspec
import tomlkit
from msgspec import Struct

from whobroke.model.clock import to_datetime
from whobroke.model.errors import InputError
from whobroke.model.settings import ThresholdMethod
from whobroke.model.tomlfile import read_toml
from whobroke.monitor.baseline import VERSION, Baseline, Norm, upgraded
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.sensitivity import alarms, firing_level
from whobroke.monitor.threshold_methods import unreachable
from whobroke.signals.metric import current_name, shown, tested

_REMEDY: Final = "Restore the file from version control, or write it again with `whobroke baseline`."
_HEADER: Final = """\
Written by `whobroke baseline`. Commit this file.

normal        the baseline's level: a mean, or for times, tokens and costs a geometric mean
threshold     no level on the good side of this breaches; you may edit it, and add a `reason`
in_a_day      under the default method, the level that is clear of noise within a day,
in_a_week     and within a week; absent where there are too few runs for any
fired         how often this setting would have fired on the baseline itself"""


class Threshold(Struct, omit_defaults=True):
    normal: float
    runs: int
    method: str
    threshold: float | None = None
    in_a_day: float | None = None
    in_a_week: float | None = None
    fired: int = 0
    reason: str = ""


class WorkflowThresholds(Struct):
    start: datetime
    end: datetime
    runs: int
    warnings: list[str]
    metrics: dict[str, Threshold]


class Thresholds(Struct):
    version: int
    workflows: dict[str, WorkflowThresholds]
    model: dict[str, list[str]]
    """For each workflow, its `Baseline` and then each `Norm`, as lines of JSON."""


class Loosening(NamedTuple):
    workflow: str
    metric: str
    old: float | None
    new: float | None


def describe(detector: ShiftDetector) -> tuple[WorkflowThresholds, list[str]]:
    """`scanner` must be watching the baseline's own runs."""
    baseline, fired = detector.watch.baseline, alarms(detector)
    metrics = {}
    for norm in sorted((norm for norm in baseline.norms if norm.worse), key=lambda norm: norm.metric.name):
        metric, method = norm.metric, norm.rule.method
        limit = norm.mean[0] + norm.worse * norm.least if norm.limit is None else norm.limit
        day, week = (firing_level(detector, metric, None, hours) if method == "budget" else None for hours in (24, 168))
        levels = {
            "normal": norm.mean[0],
            "threshold": None if method == "off" else limit,
            "in_a_day": day,
            "in_a_week": week,
        }
        figures = {key: _rounded(shown(metric, level), 4) for key, level in levels.items() if level is not None}
        metrics[metric.name] = Threshold(runs=norm.n[0], method=method, fired=fired.get(metric, 0), **figures)
    start, end = (to_datetime(time).replace(microsecond=0) for time in (baseline.start, baseline.end))
    parts = [msgspec.structs.replace(baseline, norms=[]), *baseline.norms]
    lines = [
        json.dumps(_rounded(msgspec.to_builtins(part, enc_hook=float), 6), separators=(",", ":")) for part in parts
    ]
    return WorkflowThresholds(start, end, baseline.runs, baseline.warnings, metrics), lines


def _rounded(value: Any, digits: int) -> Any:
    if isinstance(value, float):
        return float(f"{round(value, 12):.{digits}g}") + 0.0
    if isinstance(value, dict):
        return {key: _rounded(item, digits) for key, item in value.items()}
    return [_rounded(item, digits) for item in value] if isinstance(value, list | tuple) else value


def render(thresholds: Thresholds) -> str:
    def quoted(value: Any) -> str:
        return str(tomlkit.item(value).as_string())

    lines = [*(f"# {line}".rstrip() for line in _HEADER.splitlines()), "", f"version = {thresholds.version}"]
    for name, workflow in thresholds.workflows.items():
        lines += ["", f"[workflows.{quoted(name)}]"]
        lines += [f"{key} = {quoted(getattr(workflow, key))}" for key in ("start", "end", "runs", "warnings")]
        lines += ["", f"[workflows.{quoted(name)}.metrics]"]
        for metric, entry in workflow.metrics.items():
            fields = ", ".join(f"{key} = {quoted(value)}" for key, value in msgspec.to_builtins(entry).items())
            lines.append(f"{quoted(metric)} = {{ {fields} }}")
    lines += ["", "# The statistics behind the figures above. They need no review, and must not be edited.", "[model]"]
    for name, parts in thresholds.model.items():
        lines += [f"{quoted(name)} = [", *("  '{}',".format(part.replace("'", r"\u0027")) for part in parts), "]"]
    return "\n".join(lines) + "\n"


def read_thresholds(path: Path, text: str | None = None) -> Thresholds:
    return read_toml(path, Thresholds, version=VERSION, remedy=_REMEDY, text=text)


def baselines(thresholds: Thresholds, path: Path) -> dict[str, Baseline]:
    """The stored baselines, with any threshold that was edited by hand."""
    found = {}
    for name, workflow in thresholds.workflows.items():
        try:
            head, *lines = thresholds.model[name]
            baseline = msgspec.json.decode(head, type=Baseline)
            baseline.norms = [msgspec.json.decode(line, type=Norm) for line in lines]
        except (KeyError, ValueError) as error:
            raise InputError(path, f"the [model] of workflow {name!r} is damaged ({error})", _REMEDY) from None
        norms = {norm.metric.name: norm for norm in baseline.norms}
        for metric, entry in workflow.metrics.items():
            if metric not in norms:
                raise InputError(path, f"workflow {name!r} has no metric {metric!r}", _REMEDY)
            _refuse_unusable(entry, norms[metric], f"{path}, {metric}")
            _apply(entry, norms[metric])
        found[name] = upgraded(baseline)
    return found


def _refuse_unusable(entry: Threshold, norm: Norm, place: str) -> None:
    methods = get_args(ThresholdMethod.__annotations__["method"])
    if entry.method not in methods:
        raise InputError(place, f"there is no method {entry.method!r}", f"The methods are {', '.join(methods)}.")
    if entry.method not in ("off", norm.rule.method):
        remedy = "Set the method under [thresholds] in the settings, and run `whobroke baseline` again."
        raise InputError(place, f"the method cannot be changed to {entry.method!r} in this file", remedy)
    learnt = norm.mean[0] + norm.worse * norm.least if norm.limit is None else norm.limit
    if entry.threshold is not None and entry.method != "off":
        edited = not isclose(entry.threshold, shown(norm.metric, learnt), rel_tol=2e-3, abs_tol=1e-9)
        if edited and (why := unreachable(norm, entry.threshold)):
            raise InputError(place, f"the threshold {entry.threshold:g} can never be passed", why)


def _apply(entry: Threshold, norm: Norm) -> None:
    if entry.threshold is None or entry.method == "off":
        norm.rule = type(norm.rule)("off")
    elif norm.limit is not None:
        norm.limit = tested(norm.metric.spec, entry.threshold)
    else:
        norm.least = max(1e-9, norm.worse * (tested(norm.metric.spec, entry.threshold) - norm.mean[0]))


def loosenings(old: Thresholds, new: Thresholds, path: Path) -> list[Loosening]:
    """The thresholds that let more harm pass than before, by more than learning them again would explain."""
    found = []
    for name, baseline in baselines(old, path).items():
        if name not in new.workflows:
            found.append(Loosening(name, "every metric", None, None))
            continue
        sides = [_by_name(each.workflows[name]) for each in (old, new)]
        for norm in baseline.norms:
            was, now = (side.get(norm.metric.name) for side in sides)
            if was and was.threshold is not None and now and not (now.reason and now.reason != was.reason):
                if now.threshold is None or now.method == "off":
                    found.append(Loosening(name, norm.metric.name, was.threshold, None))
                elif pair := _looser(norm, was, now):
                    found.append(Loosening(name, norm.metric.name, *pair))
    return found


def _by_name(workflow: WorkflowThresholds) -> dict[str, Threshold]:
    """With names as they are spelt now. Where two metrics have become one, the looser threshold stands for both."""
    entries = sorted(workflow.metrics.items(), key=lambda each: inf if each[1].threshold is None else each[1].threshold)
    return {current_name(name): entry for name, entry in entries}


def _looser(norm: Norm, was: Threshold, now: Threshold) -> tuple[float, float] | None:
    relearnt = (was.normal, was.runs) != (now.normal, now.runs)
    for old, new, slack in ((was.threshold, now.threshold, 0.35), (was.in_a_week, now.in_a_week, 1.0)):
        if old is not None and new is not None:
            before, after = tested(norm.metric.spec, old), tested(norm.metric.spec, new)
            noise = slack * abs(before - norm.mean[0]) + 4 * norm.sd[0] * (1 / was.runs + 1 / max(now.runs, 1)) ** 0.5
            if norm.worse * (after - before) > noise * relearnt + 1e-9:
                return old, new
    return None


def carried_over(old: Thresholds, new: Thresholds) -> Thresholds:
    """`new`, with the workflows that it was not learnt for, and the reasons for thresholds that have not moved."""
    for name, workflow in new.workflows.items():
        before = _by_name(old.workflows[name]) if name in old.workflows else {}
        for metric, entry in workflow.metrics.items():
            was = before.get(metric)
            entry.reason = was.reason if was and was.threshold == entry.threshold else ""
    return Thresholds(new.version, old.workflows | new.workflows, old.model | new.model)
