"""Works out what a fix has mended by some hour, what it has harmed, and what is due to another fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from whobroke.debug.blame import Debugger
from whobroke.debug.incident import Breach, Incident
from whobroke.improve.fix import Fix
from whobroke.improve.proof import Proof, Standing
from whobroke.model.clock import HOUR
from whobroke.model.text import plural
from whobroke.model.verdict import FixState
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.threshold_methods import covers
from whobroke.signals.declaration import EXPENSE
from whobroke.signals.metric import Metric, phrases


@dataclass
class FixTrial:
    fix: Fix
    incident: Incident
    others: Sequence[Incident]
    waiting: Sequence[Breach]
    references: Mapping[Metric, Reference]
    detector: ShiftDetector
    debugger: Debugger
    now: int
    """An hour."""

    def __post_init__(self) -> None:
        fix, breaches = self.fix, self.incident.breaches
        ongoing = [each for each in breaches if (each.recovered or fix.at) >= fix.at - 12 * HOUR] or breaches
        ongoing = [each for each in ongoing if each.opened <= fix.since or not self._was_announced(each.finding.metric)]
        self.proof = Proof(self.detector, ongoing or breaches, fix.since, self.now)
        self._pairs = list(zip(self.proof.breaches, self.proof.standings(), strict=True))
        self.shared = {s.metric: other.id for _, s in self._pairs if s.state != "back" and (other := self._harmer(s))}
        """Metrics that are not back, and that another incident's fault may be harming, with its id."""
        if all(standing.metric in self.shared for _, standing in self._pairs):
            self._judged = self._pairs
        else:
            self._judged = [pair for pair in self._pairs if pair[1].metric not in self.shared]

    def _harmer(self, standing: Standing) -> Incident | None:
        metric = standing.metric
        for other in (each for each in self.others if each.closed is None and each.culprit != self.fix.component):
            harms = [breach.finding.metric for breach in other.breaches]
            felt = metric.family in EXPENSE or any(each.family not in EXPENSE for each in harms)
            reached = not metric.agent or metric.agent in self.debugger.structure.reach(other.culprit)
            if metric in harms or (felt and reached and metric.component != self.fix.component):
                return other
        return None

    @property
    def not_back(self) -> list[Breach]:
        return [breach for breach, standing in self._judged if standing.state == "not back"]

    @property
    def mended(self) -> list[Breach]:
        """The component's own, if all of them are."""
        return [] if any(s.state != "back" for _, s in self._own) else [breach for breach, s in self._own if s.gone]

    @property
    def _own(self) -> list[tuple[Breach, Standing]]:
        return [pair for pair in self._judged if pair[1].metric.component == self.fix.component]

    @property
    def has_failed(self) -> bool:
        """While the component itself may turn out to be mended, the rest could be another's fault."""
        own = {standing.state for _, standing in self._own}
        if "unclear" in own and "not back" not in own and self.proof.hours < 72:
            return False
        return any(s.state == "not back" and not (s.improved and s.metric in self.shared) for _, s in self._judged)

    def _is_expected(self, metric: Metric) -> bool:
        return self._was_announced(metric) and all(standing.metric != metric for _, standing in self._pairs)

    def _was_announced(self, metric: Metric) -> bool:
        return any(covers(each, metric) for each in (self.fix.record.expect if self.fix.record else ()))

    @cached_property
    def _worse(self) -> list[Metric]:
        return self.proof.worse(self.references)

    @cached_property
    def regressions(self) -> list[Metric]:
        """New breaches that began with the fix: blamed on its component, or in its reach with no other reason."""
        fix, meant = self.fix, {standing.metric for _, standing in self._pairs}
        return [
            breach.finding.metric
            for incident in (self.incident, *self.others)
            if incident.closed is None and not incident.excuse
            for breach in incident.breaches
            if breach.opened > fix.since and not breach.recovered and breach.finding.metric not in meant
            if not self._is_expected(breach.finding.metric) and self._is_our_doing(breach)
        ]

    def _is_our_doing(self, breach: Breach) -> bool:
        fix, diagnosis, metric = self.fix, breach.diagnosis, breach.finding.metric
        blamed = diagnosis.suspects[0].component
        began = diagnosis.borrowed or diagnosis.earliest - 3 * HOUR <= fix.since <= diagnosis.latest + 3 * HOUR
        if not (began and metric in self._worse):
            return False
        if blamed == fix.component:
            return True
        changed = any(
            change.component == blamed.name and diagnosis.earliest - HOUR <= change.time <= diagnosis.latest + HOUR
            for change in self.debugger.changes
        )
        reached = blamed.kind == "agent" and blamed.name in self.debugger.structure.reach(fix.component)
        return reached and not (changed or diagnosis.borrowed) and self.proof.was_well(breach)

    @cached_property
    def doubts(self) -> list[Metric]:
        """What looks worse, and has no explanation yet."""
        reach = self.debugger.structure.reach(self.fix.component)
        unsettled = {breach.finding.metric for breach in self.waiting}
        settled = {b.finding.metric for each in (self.incident, *self.others) for b in each.breaches} - unsettled
        meant = {standing.metric for _, standing in self._judged}
        return [
            metric
            for metric in self._worse
            if not self._is_expected(metric) and (metric in meant or metric not in settled)
            if metric.component == self.fix.component or (not self.others and metric.agent in ("", *reach))
            if not self._comes_from_below(metric)
        ]

    def _comes_from_below(self, metric: Metric) -> bool:
        """Whether a tool or model that the agent uses has an open incident, with harm of this very kind."""
        return any(
            other.culprit in self.debugger.structure.used_by(metric.agent, other.culprit.kind)
            and any(breach.finding.metric.family == metric.family for breach in other.breaches)
            for other in self.others
            if other.closed is None and other.culprit.kind in ("tool", "model") and other.culprit != self.fix.component
        )

    @property
    def is_proven(self) -> bool:
        standings = [standing for _, standing in self._judged]
        return (
            all(each.state == "back" for each in standings)
            and any(each.gone for each in standings)
            and self.proof.lasted([standing for _, standing in self._pairs])
            and not self.doubts
            and not self.proof.unguarded(self.fix.component, self.references)
        )

    def concluded(self, state: FixState, time: int | None) -> Fix:
        still = {standing.metric for _, standing in self._pairs if standing.state != "back"}
        return self.fix._replace(
            state=state,
            decided=time,
            verdict=state if time else None,
            reason=self._reason(state),
            standings=tuple(standing for _, standing in self._judged),
            worse=tuple(dict.fromkeys([*self.regressions, *(each for each in self.doubts if each not in still)])),
            expected=tuple(filter(self._is_expected, self._worse)),
        )

    def _reason(self, state: FixState) -> str:
        def names(metrics: Sequence[Metric]) -> str:
            return phrases(metrics, 3)

        runs, standings = plural(self.proof.runs, "run"), [standing for _, standing in self._judged]
        if state == "validated":
            aside = f" Another fault may still harm {names(list(self.shared))}." if self.shared else ""
            return f"After {runs}, everything that had got worse has recovered, and nothing else got worse.{aside}"
        if state == "failed" and self.regressions:
            return f"It is a regression: since the fix, {names(self.regressions)} got worse."
        if state == "failed":
            how = "has got better, but has" if any(each.improved for each in standings) else "has"
            return f"After {runs}, this {how} not recovered: {names([each.finding.metric for each in self.not_back])}."
        if not self.proof.runs:
            return "No run has been judged since."
        if unclear := [each.metric for each in standings if each.state != "back"]:
            return f"After {runs}, it is too early to say that this has recovered: {names(unclear)}."
        if self.doubts:
            return f"After {runs}, the fault seems to be gone, but {names(self.doubts)} may have got worse."
        return f"After {runs} all looks well, but that is too few, or too short a time, to be sure."
