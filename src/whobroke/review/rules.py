"""Suggests alert rules, as TOML for the settings. Each leaves room above what was recorded."""

import re
from math import ceil
from typing import Any

import tomlkit

from whobroke.model.text import printable
from whobroke.review.anatomy import ENOUGH, Anatomy
from whobroke.signals.payloads import is_empty
from whobroke.stats.intervals import wilson


def _with_room(value: float, times: float) -> float:
    return float(f"{value * times:.2g}")


def _tolerated(count: int, n: int) -> float:
    """A share of runs that the recorded one is unlikely to reach by chance."""
    return min(0.9, ceil(20 * max(0.1, 2 * wilson(count / n, n)[1])) / 20)


def suggested(anatomy: Anatomy) -> str:
    """They name no agent, so they hold for a simpler design too. With too few runs there are none."""
    jobs = anatomy.jobs
    if len(jobs) < ENOUGH:
        return ""
    workflow, seconds = printable(jobs[0].run.workflow), sorted(job.seconds for job in jobs)
    failed = sum(job.run.status == "error" for job in jobs)
    rules: dict[str, dict[str, Any]] = {
        "slow": {
            "metric": "latency",
            "statistic": "p95",
            "above": _with_room(max(0.05, seconds[int(0.95 * len(jobs))]), 1.5),
        },
        "failing": {"metric": "error", "above": 0, "share": _tolerated(failed, len(jobs)), "min_runs": 10},
    }
    results: dict[str, list[Any]] = {}
    for job in jobs:
        for name, result in {c.name: c.result for c in job.run.calls if c.kind == "tool" and not c.error}.items():
            results.setdefault(name, []).append(result)
    for name, seen in results.items():
        lists = [each["value"] if type(each) is dict and "degraded" in each else each for each in seen]
        if len(seen) == len(jobs) and all(type(each) is list for each in lists) and not set(name) & set("*?["):
            empty = _tolerated(sum(map(is_empty, lists)), len(seen))
            rules[f"no_{name}"] = {"documents": printable(name), "below": 1, "share": empty, "min_runs": 10}
    if fallen := sum(any(each.action == "degraded" for each in job.run.guards) for job in jobs):
        rules["falling_back"] = {
            "metric": "*/degraded",
            "above": 0,
            "share": _tolerated(fallen, len(jobs)),
            "min_runs": 10,
        }
    for kind in ("conflicting_writes", "injection_spread"):
        if any(each.kind == kind for job in jobs for each in job.run.findings or ()):
            rules[kind] = {"finding": kind, "severity": "critical"}
    where = tomlkit.inline_table()
    where["workflow"] = workflow
    prefix = workflow.rpartition("/")[2][:30]
    named = {
        re.sub(r"\W+", "_", f"{prefix}_{name}", flags=re.ASCII).strip("_"): rule | {"where": where}
        for name, rule in list(rules.items())[:8]
    }
    return tomlkit.dumps({"rules": named})
