"""Compares the runs of each deploy with those of the version before it.

Residuals are compared, so both sides are as if they had the same kinds of request.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import ClassVar, Final, NamedTuple

import numpy as np
from msgspec import Struct

from whobroke.measure.attributes import VERSION
from whobroke.model.change import Change
from whobroke.model.clock import DAY, HOUR, LATEST, MINUTE
from whobroke.monitor import effect_size
from whobroke.monitor.baseline import Norm
from whobroke.monitor.detectors.interface import Reference, Shift, StepChange
from whobroke.monitor.minutes import KEPT, RESIDUAL, WHOLE, Minutes, N, Rows, group_of, number_of
from whobroke.monitor.threshold_methods import MIN_WINDOW_RUNS, covers
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, metric_for
from whobroke.stats.shift import Comparison, Noise, z_score


class DeployTuning(NamedTuple):
    together: int = 30 * MINUTE
    """Changes that follow one another so closely are one deploy."""
    watched: int = 7 * DAY
    listed: int = 30 * DAY
    fewest_runs: int = 50
    common: float = 0.2
    """A metric that this share of the runs has must be shown to be well. A rarer one can only raise a doubt."""
    ruled_out: float = 1.65
    doubtful: float = 2.5
    breach: float = 5.0
    """The z that shows no serious harm, that holds a verdict up, and that opens an incident."""


TUNING: Final = DeployTuning()
_NEW, _BESIDE, _BEFORE = range(3)


class DeployEvidence(NamedTuple):
    runs: int = 0
    side_by_side: bool = False
    doubts: tuple[Metric, ...] = ()
    """Those that look worse."""
    clear: bool = False
    """Serious harm is ruled out."""


class DeployWatch(Struct):
    """It is stored between ticks."""

    changes: list[Change]
    until: int
    """The runs that had ended by then are in `sums`."""
    sums: dict[int, list[float]] = {}
    """By a metric's number: the count and the residuals of the new runs, of those beside them, and of those before."""
    final: DeployEvidence | None = None

    @property
    def time(self) -> int:
        return self.changes[0].time

    @property
    def version(self) -> Change | None:
        """The whole workflow's new version, if there is one, or else an agent's."""
        versions = (each for each in self.changes if each.kind == VERSION and each.component_kind != "model")
        return min(versions, key=lambda each: bool(each.component), default=None)

    @property
    def group(self) -> int:
        return group_of(f"{each.component} {VERSION}".strip(), each.value) if (each := self.version) else WHOLE


@dataclass
class DeployDetector:
    """It breaches only for versions that run side by side. After a full rollout, the other detectors do that."""

    width: ClassVar[int] = HOUR
    watch: Watch
    minutes: Minutes
    deploys: list[DeployWatch]

    def follow(self, changes: Sequence[Change], now: int) -> None:
        """Take up the changes that are known by now, and add the runs of the whole hours until then."""
        known = {change for each in self.deploys for change in each.changes}
        for change in (
            each for each in changes if each not in known and each.kind not in ("fix", "failed-job", "name")
        ):
            if (
                max(now - KEPT, self.watch.timeline.origin - HOUR) <= change.time
                and max(change.time, change.known_at) <= now
            ):
                self._take_up(change)
        self.deploys[:] = sorted(
            (each for each in self.deploys if now - each.time < TUNING.listed), key=lambda each: each.time
        )
        for deploy, later in zip(self.deploys, [*(each.time for each in self.deploys[1:]), LATEST], strict=False):
            if deploy.final is None:
                end = min(deploy.time + TUNING.watched, LATEST if deploy.group else later)
                if (until := end if end <= now else now // HOUR * HOUR) > deploy.until:
                    deploy.sums, deploy.until = self._sums(deploy, until), until
                # A full rollout that has passed for a day is not held to account for what comes later.
                a_day_more = not now % HOUR and now - deploy.time >= DAY and (now - deploy.time) % DAY < HOUR
                if end <= now or a_day_more:
                    standing = self.standing(deploy, until)
                    if end <= now or (standing.clear and not standing.side_by_side):
                        deploy.final, deploy.sums = standing, {}

    def _take_up(self, change: Change) -> None:
        near = (each for each in self.deploys if abs(each.time - change.time) <= TUNING.together and each.final is None)
        # A second version of the same thing is a deploy of its own, as a quick rollback is.
        subject = change.component, change.kind
        deploy = next((each for each in near if all((c.component, c.kind) != subject for c in each.changes)), None)
        if deploy is None:
            self.deploys.append(deploy := DeployWatch([], 0))
        deploy.changes, deploy.sums = sorted([*deploy.changes, change], key=lambda each: each.time), {}
        deploy.until = deploy.time - KEPT

    def _sums(self, deploy: DeployWatch, until: int) -> dict[int, list[float]]:
        rows, sums = self.minutes.between(deploy.until, until), {key: [*each] for key, each in deploy.sums.items()}
        # The minute of the change has runs of both kinds, unless a version tells them apart.
        after, whole = rows.keys[2] * MINUTE > deploy.time + MINUTE * (not deploy.group), rows.keys[1] == WHOLE
        new = rows.where(after & (rows.keys[1] == deploy.group))
        _add(sums, rows.where(whole & (rows.keys[2] * MINUTE <= deploy.time)), _BEFORE, 1)
        _add(sums, new, _NEW, 1)
        if deploy.group and len(new.keys[0]):
            _add(sums, rows.where(whole & after), _BESIDE, 1)
            _add(sums, new, _BESIDE, -1)
        return sums

    def _compared(
        self, deploy: DeployWatch, sums: dict[int, list[float]], now: int
    ) -> tuple[list[Norm], Noise, Comparison, bool]:
        expected = [pattern for change in deploy.changes for pattern in change.expect]
        norms = [
            norm
            for metric, norm in self.watch.norms.items()
            if sums.get(number_of(metric), [0])[0] and not any(covers(each, metric) for each in expected)
        ]
        sides = np.array([sums[number_of(norm.metric)] for norm in norms]).reshape(-1, 3, 2).transpose(1, 2, 0)
        beside = sides[_BESIDE, 0].max(initial=0) >= max(30, sides[_NEW, 0].max(initial=0) / 4)
        (n, new), (m, old) = sides[_NEW], sides[_BESIDE] + sides[_BEFORE] * (not beside)
        level, noise = old / np.maximum(m, 1), Noise(*np.array([norm.noise for norm in norms]).reshape(-1, 6).T)
        normal, hours = np.array([norm.mean[0] for norm in norms]), (now - deploy.time) / HOUR
        seen = Comparison(
            normal + level,
            new / n - level,
            n,
            hours,
            m,
            24,
            self.watch.cluster_size(max(0, self.watch.timeline.hour(now))),
        )
        # Runs of the same hours share the same good or bad day.
        return norms, noise._replace(day_variance=noise.day_variance * (not beside)), seen, bool(beside)

    def standing(self, deploy: DeployWatch, now: int) -> DeployEvidence:
        if deploy.final:
            return deploy.final
        norms, noise, seen, beside = self._compared(deploy, sums := self._sums(deploy, now), now)
        worse, least = (np.array([getattr(norm, name) for norm in norms]) for name in ("worse", "least"))
        runs = max(sums.get(number_of(metric_for("presence")), [0])[0], seen.n.max(initial=0))
        doubts = (worse * z_score(noise, seen) > TUNING.doubtful) & (worse * seen.shift > least)
        serious = worse * np.array([effect_size.serious(norm.metric, norm.least) for norm in norms])
        against_harm = seen._replace(expected=seen.expected + serious, shift=seen.shift - serious)
        guarded = np.array([not norm.metric.later and norm.metric.family != "shape" for norm in norms], np.bool_)
        guarded &= (seen.n >= TUNING.common * runs) & (seen.reference_n > 0)
        ruled_out = worse * z_score(noise, against_harm) < -TUNING.ruled_out
        clear = self.watch.baseline.runs and runs >= TUNING.fewest_runs and guarded.any() and ruled_out[guarded].all()
        metrics = tuple(norms[at].metric for at in np.flatnonzero(doubts))
        return DeployEvidence(int(runs), beside, metrics, bool(clear and not metrics))

    def scan(self, now: int, references: Mapping[Metric, Reference]) -> list[Shift]:
        found = []
        for deploy in (each for each in self.deploys if each.group and each.final is None and self.watch.baseline.runs):
            norms, noise, seen, beside = self._compared(deploy, deploy.sums, now)
            worse = np.array([norm.worse for norm in norms])
            z = worse * z_score(noise, seen) * beside
            for at in np.flatnonzero((z > TUNING.breach) & (seen.n >= MIN_WINDOW_RUNS)):
                norm, metric, shift = norms[at], norms[at].metric, float(seen.shift[at])
                harmful = worse[at] * shift > norm.least + effect_size.allowance(metric, norm.least)
                if harmful and references.get(metric, Reference()).watch_from <= deploy.time:
                    hours, critical = (
                        ceil((now - deploy.time) / HOUR),
                        effect_size.is_critical(metric, shift, norm.least),
                    )
                    found.append(
                        Shift(
                            metric,
                            None,
                            hours,
                            shift,
                            float(z[at]),
                            critical,
                            StepChange(deploy.time, deploy.group, 0, 0),
                        )
                    )
        return found


def _add(sums: dict[int, list[float]], rows: Rows, side: int, sign: int) -> None:
    numbers, at = np.unique(rows.keys[0], return_inverse=True)
    totals = (np.bincount(at, rows.sums[part], len(numbers)).tolist() for part in (N, RESIDUAL))
    for number, n, residual in zip(numbers.tolist(), *totals, strict=True):
        held = sums.setdefault(number, [0.0] * 6)
        held[2 * side : 2 * side + 2] = held[2 * side] + sign * n, held[2 * side + 1] + sign * residual
