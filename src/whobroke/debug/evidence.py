"""Gathers the evidence for one incident into its report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Final, Literal

import numpy as np

from whobroke.debug import advice, charts, figures
from whobroke.debug.blame import Debugger, Diagnosis
from whobroke.debug.confidence import GATE, confidences
from whobroke.debug.groups import groups_of
from whobroke.debug.headline import headline
from whobroke.debug.impact import impact_of
from whobroke.debug.incident import Incident
from whobroke.debug.mediation import Sample
from whobroke.debug.segment import find_segment, topic_segment
from whobroke.debug.symptom import split_runs
from whobroke.debug.timing import Timing
from whobroke.model.change import Change
from whobroke.model.clock import HOUR, MINUTE, iso
from whobroke.model.component import Component
from whobroke.model.names import error_kind
from whobroke.model.quotes import Quotes
from whobroke.model.text import plural
from whobroke.model.verdict import Cause, Chart, Cleared, Evidence, IncidentReport
from whobroke.monitor import effect_size
from whobroke.monitor.detectors.interface import Reference
from whobroke.monitor.detectors.shift import ShiftDetector
from whobroke.monitor.models import learner_in
from whobroke.monitor.sensitivity import in_force
from whobroke.monitor.timeline import REFERENCE
from whobroke.monitor.topics import topics_of
from whobroke.signals.metric import Metric, tested

_NEARBY: Final = 48 * HOUR
_MOVED: Final = 3.0
_OUTAGE: Final = 0.1
_VAGUE: Final[dict[str | None, float]] = {"lost content": 2, "foreign output": 1.2}
"""Faults that say less than others. What came instead beats what is missing, and a refusal is also in a new style."""


class IncidentEvidence:
    def __init__(
        self, incident: Incident, debugger: Debugger, detector: ShiftDetector, references: Mapping[Metric, Reference]
    ) -> None:
        self._references = references
        self._incident, self._debugger, self._detector = incident, debugger, detector
        self._watch = watch = debugger.watch
        self._began, self._suspects, timeline = incident.began, incident.suspects, watch.timeline
        self._culprit = self._suspects[0].component
        self._breaches = {each.finding.metric: each for each in reversed(incident.breaches)}
        self._breaches = dict(reversed(self._breaches.items()))
        onset = timeline.hour(self._began.onset)
        end = timeline.hours if incident.closed is None else max(onset + 1, timeline.hour(incident.closed - 1) + 1)
        timed = incident.timed
        lead = next(breach for breach in incident.breaches if breach.diagnosis is timed)
        opened, finding = max(1, timeline.hour(lead.opened - 1) + 1), lead.finding
        if timeline.lead_hours:
            opened, finding = min(end, timeline.hours), finding._replace(segment=None, hours=timeline.hours)
        self._timing = Timing(
            watch,
            debugger.rollup(finding.segment),
            finding,
            lead.reference,
            opened,
            max(opened, min(end, opened + 336)),
        )
        own = [metric for metric in self._suspects[0].trail if metric.component == self._culprit]
        sample, telling = Sample(watch, None, 0, onset, end), [*own[:1], *self._breaches][:8]
        self._segment = find_segment(watch, sample, telling)
        self._among = np.logical_and.reduce([watch.members(each) for each in (None, *self._segment.items())])
        first = max(REFERENCE, timeline.hour(lead.reference.start)) if lead.reference.end else REFERENCE
        self._before = self._among & (watch.hour >= first) & (watch.hour < timeline.hour(self._began.earliest))
        self._after = self._among & (watch.hour >= onset) & (watch.hour < end)
        self._changes = [c for c in debugger.changes if timeline.batch_hours or self._near(c, _NEARBY, _NEARBY // 2)]
        self._metrics = self._evidence_metrics()
        self._split = split_runs(watch, self._metrics, self._breaches, self._culprit, self._before, self._after)
        self._topics = []
        if split := self._split:
            self._topics = topics_of(watch.table, split.bad & self._after, split.measured & ~split.bad & self._after)
        # A topic is told by a few words, which miss some of its runs. So the figures are not narrowed to it.
        self._topic = {} if self._segment else topic_segment(watch, sample, telling, self._topics)

    def report(self, count: Callable[[int, int], int]) -> IncidentReport:
        """`count` gives the number of the workflow's runs that ended between two times."""
        incident, watch, began = self._incident, self._watch, self._dated_by_change()
        sure = confidences([suspect.share for suspect in self._suspects])
        segment = self._segment or self._topic
        causes = [
            Cause(suspect.component.name, suspect.component.kind, round(confidence, 2), segment or None)
            for rank, (suspect, confidence) in enumerate(zip(self._suspects[:5], sure, strict=False))
            if not rank or confidence >= 0.03
        ]
        diagnosed = causes[0].confidence >= GATE
        evidence = {metric: found for metric in self._metrics if (found := self._evidence(metric))}
        victims = self._victims()
        fault = advice.fault_kind(self._suspects[0], list(self._breaches))
        own_changes = [c for c in self._changes if c.component in (self._culprit.name, "") and self._at_onset(c)]
        change = max(own_changes, key=lambda each: (bool(each.component), bool(each.diff)), default=None)
        doubts = [] if diagnosed else advice.would_settle(watch, self._suspects, self._changes)
        suspected = {cause.component for cause in causes if cause.confidence >= 0.1} | {self._culprit.name}
        innocent = [victim for victim in victims if victim not in suspected]
        step = advice.next_step(self._culprit, fault, innocent, change, incident.id)
        if not diagnosed:
            step = "Change nothing yet. Read the example runs, and add the evidence that would settle it."
        if incident.closed is not None:
            step = "Nothing is to be done. " + (
                "The new level counts as normal." if incident.accepted else "It has recovered."
            )
        involved = {self._culprit.name, *(metric.owner for metric in self._metrics if metric.family == "failure")}
        outage, split = self._outage(), self._split
        summary = headline(self._culprit, fault, evidence, victims, diagnosed)
        return IncidentReport(
            id=incident.id,
            workflow=watch.baseline.workflow,
            state=self._state(diagnosed),
            severity="critical" if outage or any(map(self._is_critical, self._breaches)) else "degraded",
            summary=self._outage_summary(outage, diagnosed) if outage else summary,
            fault=fault,
            causes=causes,
            onset=iso(began.onset),
            onset_interval=(iso(began.earliest), iso(began.latest + began.width * (not watch.timeline.batch_hours))),
            detected_at=iso(incident.detected),
            closed_at=None if incident.closed is None else iso(incident.closed),
            accepted_because=incident.accepted,
            victims=victims,
            evidence=list(evidence.values()),
            other_differences=list(filter(None, map(self._evidence, self._other_differences()))),
            errors=figures.commonest_errors(watch.table, self._after, 3, involved)
            if len(involved) > 1 or fault == "failures"
            else [],
            routing=figures.routing(watch.table, self._culprit.name, self._before, self._after),
            examples=self._examples(),
            changes=[
                figures.change_seen(each, None if watch.timeline.batch_hours else began.onset)
                for each in self._changes[:20]
            ],
            cleared=list(self._cleared(suspected, victims)),
            would_settle=doubts,
            next_step=step,
            outage=outage,
            quotes=self._quotes(),
            impact=impact_of(watch.table, count, split.bad, self._before, self._after) if split else None,
            symptom=self._split.symptom if self._split else None,
            groups=groups_of(watch.table, split, self._after, self._topics) if split else [],
            diagnosed_at=iso(named[1]) if (named := incident.diagnosed) and named[0] == self._culprit else None,
        )

    def _dated_by_change(self) -> Diagnosis:
        """If the culprit was changed once within the likely time of the onset, the fault began with that change."""
        began, step = self._began, self._incident.step
        # The first bad run may come a while after the change.
        wait = (step.opened - began.onset) // 2 if step else 0
        times = [
            each.time
            for each in self._changes
            if each.component in (self._culprit.name, "" if self._culprit.kind in ("agent", "workflow") else None)
            and began.earliest - wait <= each.time < began.latest + began.width
        ]
        vague = self._watch.timeline.batch_hours or began.latest - began.earliest > _NEARBY
        if vague or not times or max(times) - min(times) > HOUR or self._incident.confidence < GATE:
            return began
        return began._replace(onset=min(times), earliest=min(times), latest=max(times), width=MINUTE)

    def _outage(self) -> str | None:
        """The commonest error, if calls or runs began to fail suddenly, and a tenth of them or more."""
        failing = [
            metric
            for metric, breach in self._breaches.items()
            if metric.role == "presence" and (step := breach.finding.step) and step.share >= _OUTAGE
        ]
        if not failing or not any(metric.role == "presence" for metric in self._suspects[0].trail[:1]):
            return None
        errors = [
            (each.component, error_kind(each.message)) for each in self._watch.table.failures if self._after[each.row]
        ]
        own = Counter(kind for component, kind in errors if component == self._culprit)
        return next((kind for kind, _ in (own or Counter(kind for _, kind in errors)).most_common(1)), "an error")

    def _outage_summary(self, error: str, diagnosed: bool) -> str:
        """What surely fails is named even while the cause is not sure."""
        main = self._incident.step
        assert main
        failing = self._culprit if diagnosed else main.finding.metric.component
        name = (
            f"{failing.kind} {failing.name}"
            if failing and failing.kind != "workflow"
            else self._watch.baseline.workflow
        )
        only = "".join(f" for {key} = {value}" for key, value in list(self._segment.items())[:1])
        return f"Outage: {name} is failing{only} with {error}"

    def charts(self) -> Iterator[tuple[str, Chart]]:
        marks = [(self._began.onset, "onset"), (self._incident.detected, "detected")]
        for metric in self._metrics:
            yield metric.name, charts.of_series(self._watch, metric, self._among, self._threshold(metric), marks)

    def shape(self) -> list[Evidence]:
        """What the culprit hands on, or a tool returns: first what moved with the symptom, as `breached`."""
        series, rows = self._watch.series, dict[tuple[str, str, str], Evidence]()
        for metric in (m for m in series if m.component == self._culprit and (m.is_shape or m.role == "result")):
            moved, agents = bool(self._moved(metric)), metric.owner_kind == "agent"
            whole = metric.role == "field_size" and not metric.detail
            if moved or whole or metric.role in ("field_present", "result"):
                found = figures.evidence(self._watch, metric, self._before, self._after)
                key = (metric.signal, metric.detail, "" if agents else metric.agent)
                if found and (key not in rows or moved > rows[key].breached):
                    found.breached, rows[key] = moved, found
        return sorted(rows.values(), key=lambda row: (not row.breached, row.unit != "share"))[:24]

    def _state(self, diagnosed: bool) -> Literal["investigating", "diagnosed", "resolved", "accepted"]:
        if self._incident.closed is not None:
            return "accepted" if self._incident.accepted else "resolved"
        return "diagnosed" if diagnosed else "investigating"

    def _near(self, change: Change, before: int, after: int) -> bool:
        return self._began.earliest - before <= change.time <= self._began.latest + HOUR + after

    def _at_onset(self, change: Change) -> bool:
        return bool(self._watch.timeline.batch_hours) or self._near(change, 3 * HOUR, HOUR)

    def _moved(self, metric: Metric) -> bool:
        """Whether it clearly shifted with the symptom, and for a harm in the harmful direction."""
        line, norm = self._timing.line(metric), self._watch.norms[metric]
        z, shift = float(self._timing.z[line]), abs(float(self._timing.shift[line]))
        clear = z * norm.worse >= _MOVED and shift > norm.least if norm.worse else abs(z) >= 4 and shift > 0.1
        return clear and self._timing.evidence[line] > 1

    def _evidence_metrics(self) -> list[Metric]:
        """From cause to effect: the culprit's, then its victims' in order of work, then the whole run's."""
        structure = self._debugger.structure
        harmed = [
            metric
            for metric, series in self._watch.series.items()
            if series.norm.worse and metric.family in ("quality", "failure") and self._moved(metric)
            if metric.owner_kind == "run"
            or (metric.owner_kind == "agent" and structure.feeds(self._culprit.name, metric.agent))
        ]
        trail = [metric for metric in self._suspects[0].trail if self._moved(metric)]
        if not any(metric.component == self._culprit for metric in (*trail, *self._breaches)):
            # A name that rests on a weak sign is shown with that sign.
            own = (metric for metric in self._suspects[0].trail if metric.component == self._culprit)
            trail += [metric for metric in own if self._timing.evidence[self._timing.line(metric)] > 1][:1]
        found = dict.fromkeys([*trail, *self._breaches, *harmed])
        # What several receivers got from one sender is said once, at the sender.
        kept = [m for m in found if not (m.is_handoff and m._replace(agent=m.owner) in found)]

        def place(metric: Metric) -> tuple[bool, bool, int, int]:
            return (
                metric.component != self._culprit,
                metric.owner_kind == "run",
                len(structure.upstream(metric.agent)),
                metric.spec.stage,
            )

        return sorted(kept, key=place)

    def _other_differences(self) -> list[Metric]:
        moved = [m for m in self._watch.series if m not in self._metrics and not m.is_handoff and self._moved(m)]
        moved.sort(
            key=lambda metric: (metric.component != self._culprit, -abs(self._timing.z[self._timing.line(metric)]))
        )
        return moved[:6]

    def _evidence(self, metric: Metric) -> Evidence | None:
        if found := figures.evidence(self._watch, metric, self._before, self._after):
            found.breached, found.threshold = metric in self._breaches, self._threshold(metric)
        return found

    def _threshold(self, metric: Metric) -> float | None:
        segment = next(iter(self._segment.items()), None)
        segment = segment if (metric, segment) in self._detector.rollup.index else None
        return in_force(self._detector, metric, segment, self._references).threshold

    def _is_critical(self, metric: Metric) -> bool:
        found, norm = self._evidence(metric), self._watch.norms[metric]
        if found is None or found.before is None:
            return self._breaches[metric].finding.critical
        return effect_size.is_critical(
            metric, tested(metric.spec, found.after.value) - tested(metric.spec, found.before.value), norm.least
        )

    def _victims(self) -> list[str]:
        harmed = (m for m in self._metrics if self._watch.norms[m].worse and m.component != self._culprit)
        names = (metric.owner for metric in harmed if metric.owner_kind == "agent" and not metric.is_handoff)
        found = set(names)
        return list(dict.fromkeys([*(a for a in self._debugger.structure.agents if a in found), *sorted(found)]))

    def _quotes(self) -> Quotes | None:
        """For the clearest of the culprit's content signals."""
        table, timing = self._watch.table, self._timing
        own = [m for m in self._metrics if m.spec.learner and self._culprit in (m.component, *self._models_of(m))]
        for metric in sorted(own, key=lambda each: -timing.z[timing.line(each)] / _VAGUE.get(each.spec.fault, 1)):
            assert metric.spec.learner
            notes = table.notes.get(name := metric.spec.learner.name, {})
            sides = (np.flatnonzero(side).tolist() for side in (self._before, self._after))
            before, since = ({table.ids[row]: notes[row] for row in rows if row in notes} for rows in sides)
            if not (rates := figures.evidence(self._watch, metric, self._before, self._after)):
                continue
            was = f" (it was {_percent(rates.before.value)})" if rates.before else ""
            how_often = f"in {_percent(rates.after.value)} of {plural(rates.after.n, 'run')}{was}"
            if found := learner_in(self._watch.baseline, name).quote(metric, before, since, how_often):
                return found
        return None

    def _models_of(self, metric: Metric) -> list[Component]:
        return list(self._debugger.structure.used_by(metric.owner, "model"))

    def _examples(self) -> dict[str, list[str]]:
        """The runs that show most of the evidence, and those from before that show least of it."""
        badness, measured = np.zeros(len(self._among)), np.zeros(len(self._among))
        for metric in self._metrics:
            if not len((series := self._watch.series[metric]).rows):
                continue
            direction = series.norm.worse or np.sign(self._timing.shift[self._timing.line(metric)])
            badness[series.rows] += np.clip(direction * series.residuals / (series.residuals.std() or 1), -0.2, 1.5)
            measured[series.rows] += 1
        examples = {}
        for side, among, rank in (("before", self._before, measured / 2 - badness), ("after", self._after, badness)):
            rows = np.flatnonzero(among)
            examples[side] = [self._watch.table.ids[row] for row in rows[np.argsort(-rank[rows], kind="stable")[:3]]]
        return examples

    def _cleared(self, suspected: set[str], victims: list[str]) -> Iterator[Cleared]:
        structure = self._debugger.structure
        symptomatic = [metric.agent for metric in self._breaches]
        agents = [
            a for a in structure.agents if any(not s or a == s or a in structure.upstream(s) for s in symptomatic)
        ]
        agents += [c.component for c in self._changes if c.component in structure.agents]
        components = [Component("agent", agent) for agent in dict.fromkeys([*victims, *agents])]
        components += [*structure.used_by(None, "tool"), *structure.used_by(None, "model")]
        for component in components:
            if component.name not in suspected and (why := self._why_cleared(component, victims)):
                yield Cleared(component.name, component.kind, why)

    def _why_cleared(self, component: Component, victims: list[str]) -> str | None:
        own = [
            m for m, s in self._watch.series.items() if m.component == component and s.norm.worse and not m.is_handoff
        ]
        if component.name in victims:
            why = f"it got worse, but what it was handed by way of {self._culprit.name} accounts for that"
            why = why if self._culprit.kind == "agent" else f"it got worse, but {self._culprit.name} accounts for that"
        elif not own or any(map(self._moved, own)):
            return None
        else:
            why = f"none of its {plural(len(own), 'metric')} moved at the onset"
            if component.kind == "agent" and not any(metric.is_score for metric in own):
                why += ", though its answers are not scored"
        changes = [change for change in self._changes if change.component == component.name]
        if changes and not any(map(self._at_onset, changes)):
            hours = round((changes[0].time - self._began.onset) / HOUR)
            why += f"; its {changes[0].kind} change came {abs(hours)} h {'after' if hours > 0 else 'before'} the onset"
        return why


def _percent(share: float) -> str:
    return f"{share:.{int(0 < share < 0.1)}%}"
