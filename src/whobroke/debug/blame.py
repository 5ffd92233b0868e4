"""Walks upstream from a breach to the component that makes bad output from good input.

Each metric's blame is a mixture: its owner's own fault, components that could fail unseen, and the blame
of the earlier metrics that moved with it. The weights are odds, multiplied by the evidence.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from math import exp, log, prod, sqrt
from typing import Final, NamedTuple

import numpy as np

from whobroke.debug.harmless import Harmless, harmless
from whobroke.debug.mediation import Difference, Sample, log_ratio
from whobroke.debug.priors import CAUSE, CHANGE, LIMITS, PEER, ROUTE, STEP
from whobroke.debug.structure import Structure
from whobroke.debug.timing import Timing
from whobroke.measure.table import Mask
from whobroke.model.change import Change
from whobroke.model.clock import HOUR
from whobroke.model.component import TRAFFIC, Component
from whobroke.monitor.baseline import Segment
from whobroke.monitor.detectors.interface import Reference, Shift
from whobroke.monitor.requests import Asked
from whobroke.monitor.rollup import Rollup
from whobroke.monitor.summaries import RESIDUAL, N
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric, metric_for

_WORTH_FOLLOWING: Final = 0.03
_LAUNCH: Final = 6 * HOUR
"""An agent that appeared so near to the onset accounts for whole runs that take more."""


class Suspect(NamedTuple):
    component: Component
    share: float
    trail: tuple[Metric, ...]
    """The metrics that lead from the suspect to the symptom."""


class Diagnosis(NamedTuple):
    suspects: tuple[Suspect, ...]
    onset: int
    earliest: int
    latest: int
    """The three are times: the likeliest start, and an 80% range for it."""
    borrowed: bool = False
    """The onset is that of an incident that was already open."""
    new_agent: bool = False
    """The symptom comes from work going to an agent that the baseline lacks."""
    width: int = HOUR
    """Each of the three times is the start of a bucket that is so wide."""
    harmless: Harmless = ""


class Debugger:
    def __init__(self, watch: Watch, changes: Sequence[Change]) -> None:
        self.watch, self.changes = watch, changes
        self.structure = Structure(watch)
        self._rollups: dict[Segment, Rollup] = {}

    def rollup(self, segment: Segment) -> Rollup:
        if segment not in self._rollups:
            self._rollups = dict(list(self._rollups.items())[-11:])
            self._rollups[segment] = Rollup(self.watch, [(metric, segment) for metric in self.watch.norms])
        return self._rollups[segment]

    def diagnose(
        self, finding: Shift, reference: Reference, opened: int, now: int, known: Mapping[Component, Diagnosis]
    ) -> Diagnosis:
        """`opened` and `now` are hours. `known` has the culprits of the open incidents.

        A mild effect of a known fault can take days to breach, and its own onset is then mostly noise.
        So try that fault's onset first if most of the shift has been there since, or if some has and the rest
        is no clear step.
        """
        rollup, timeline = self.rollup(finding.segment), self.watch.timeline
        line = rollup.index[finding.metric, finding.segment]
        own = Timing(self.watch, rollup, finding, reference, opened, now)
        enough = 0.5 if abs(own.z[line]) >= 4.5 else 0.15
        for culprit, earlier in (
            known.items() if not (reference.faulty or timeline.batch_hours or timeline.lead_hours) else ()
        ):
            first, last = max(0, timeline.hour(earlier.earliest)), timeline.hour(earlier.latest)
            sums = rollup.hourly(line, first, opened, now).sum(axis=1)
            lasted = sums[RESIDUAL] / max(sums[N], 1) / (finding.shift or np.inf) > enough
            sharper = own.latest - own.earliest <= last - first and first - 6 <= own.onset <= last + 6
            if lasted and not sharper and timeline.hour(reference.start) <= first < opened:
                timing = Timing(self.watch, rollup, finding, reference, opened, now, (first, last))
                diagnosis = self._walk(timing, finding, now, known)
                if any(each.component == culprit and each.share >= 0.25 for each in diagnosis.suspects):
                    return diagnosis._replace(borrowed=True)
        return self._walk(own, finding, now, known)

    def _walk(self, timing: Timing, finding: Shift, now: int, known: Mapping[Component, Diagnosis]) -> Diagnosis:
        blame = _Inquiry(self, timing, finding.segment, now, known).blame(finding.metric)
        suspects = tuple(sorted(blame.values(), key=lambda suspect: -suspect.share))
        time = self.watch.timeline.time
        trail = suspects[0].trail
        grown = any(each.is_route and self.watch.norms[each].assumed and self._is_new(each.detail) for each in trail)
        onset, earliest, latest = map(time, (timing.onset, timing.earliest, timing.latest))
        grown |= finding.metric.owner_kind == "run" and self._launched_between(earliest - _LAUNCH, latest + _LAUNCH)
        excuse = harmless(finding.metric, timing, self.watch)
        return Diagnosis(suspects, onset, earliest, latest, False, grown, self.watch.timeline.width, excuse)

    def _launched_between(self, first: int, last: int) -> bool:
        agents = (norm for m, norm in self.watch.norms.items() if m.is_presence and m.owner_kind == "agent")
        return any(first <= norm.appeared <= last for norm in agents)

    def _is_new(self, agent: str) -> bool:
        norm = self.watch.norms.get(metric_for("presence", "agent", agent))
        return norm is None or bool(norm.appeared)


class _Inquiry:
    def __init__(
        self, debugger: Debugger, timing: Timing, segment: Segment, now: int, known: Mapping[Component, Diagnosis]
    ) -> None:
        self._watch, self._structure, self._timing = debugger.watch, debugger.structure, timing
        self._now, self._known = now, known
        self._sample = Sample(debugger.watch, segment, timing.start, timing.onset, now)
        self._blamed: dict[Metric, dict[Component, Suspect]] = {}
        self._walking: set[Metric] = set()
        self._changed: defaultdict[Component, float] = defaultdict(float)
        timeline = debugger.watch.timeline
        for change in debugger.changes:
            if timeline.batch_hours or max(change.time, change.known_at) <= timeline.time(now):
                component = Component(change.component_kind, change.component)
                self._changed[component] = max(self._changed[component], timing.density_at(change.time))

    def blame(self, symptom: Metric) -> dict[Component, Suspect]:
        if symptom not in self._blamed:
            self._walking.add(symptom)
            self._blamed[symptom] = _mixed(self._explanations(symptom), symptom)
            self._walking.remove(symptom)
        return self._blamed[symptom]

    def _explanations(self, symptom: Metric) -> list[tuple[float, Collection[Suspect]]]:
        def alone(component: Component, odds: float) -> tuple[float, Collection[Suspect]]:
            odds *= self._change_odds(component, unseen=symptom.component not in (None, component))
            odds *= CHANGE.already_open if component in self._known else 1
            return odds * self._common_cause(component, symptom, peers), [Suspect(component, 1.0, ())]

        peers = self._peers(symptom)
        found = [alone(symptom.component, 1.0)] if symptom.component else []
        for component, odds in self._structure.unseen(symptom):
            agent = component.name if component.kind == "agent" else None
            found.append(alone(component, odds * self._where_it_worked(agent, symptom)))
        for component in (each for each in self._structure.askers(symptom) if each in self._known):
            # A broken caller asks for the wrong things, so its fault counts as a change at that time would.
            coincidence = min(self._timing.density_at(self._known[component].onset) / CHANGE.per_hour, CHANGE.most)
            found.append((STEP.caller_of_bad_result * coincidence, [Suspect(component, 1.0, ())]))
        if odds := self._harder_requests(symptom):
            found.append((odds, [Suspect(TRAFFIC, 1.0, ())]))
        for owner, (odds, cause) in self._best_of_each_owner(symptom).items():
            # Sending more work down one route harms that route alone.
            sent_there = symptom.owner_kind == "run" and (cause.is_route or cause.is_handoff)
            if owner and not sent_there and (owner == symptom.component or self._evidence(cause) > 0):
                odds *= self._common_cause(owner, symptom, peers)
            if owner and owner != symptom.component:
                odds *= self._where_it_worked(cause.agent, symptom)
                odds *= CHANGE.already_open if owner in self._known else 1
            if odds > _WORTH_FOLLOWING and len(self._walking) < 12:
                found += self._through(cause, symptom, odds)
            elif owner:
                found.append((odds, [Suspect(owner, 1.0, ())]))
        return found

    def _harder_requests(self, symptom: Metric) -> float:
        """The odds that users ask other things since the onset, and that like requests do as well as before."""
        if symptom.owner_kind == "traffic" or not (strata := self._strata):
            return 0.0
        shifts = [shift for among in strata if (shift := self._sample.shift(symptom, among))]
        if not shifts:  # None of the requests is like the earlier ones.
            return CAUSE.other_requests / 10
        weights = [1 / (shift.error**2 + max(each.error for each in shifts) ** 2 / 4) for shift in shifts]
        size = sum(weight * shift.size for weight, shift in zip(weights, shifts, strict=True)) / sum(weights)
        error = sqrt(sum((weight * shift.error) ** 2 for weight, shift in zip(weights, shifts, strict=True))) / sum(
            weights
        )
        return CAUSE.other_requests * exp(
            -_within(log_ratio(Difference(size, error), self._shift(symptom)), *LIMITS.like_requests)
        )

    @cached_property
    def _strata(self) -> list[Mask]:
        """The sample's runs in groups of like requests, without those that are too new to have a comparison."""
        rows, after = self._sample.rows, self._sample.after
        if not (shift := Asked(self._watch.table).shift(rows[~after], rows[after])):
            return []
        scores = shift.scores[rows]
        edges = np.unique(np.nanquantile(scores[~after], [0, 0.3, 0.6, 0.8, 0.92, 0.98]))
        return [(scores >= low) & (scores < high) for low, high in pairwise(edges)]

    def _best_of_each_owner(self, symptom: Metric) -> dict[Component | None, tuple[float, Metric]]:
        """One owner's metrics move together, so adding their odds up would count one event many times."""
        best: dict[Component | None, tuple[float, Metric]] = {}
        for cause, odds in self._ranked(symptom):
            held = best.get(cause.component, (0.0, cause))[0]
            if odds * exp(LIMITS.most_mediation) > held:
                odds *= exp(self._mediation(cause, symptom)) if odds > 0.01 else 1
                if odds > held:
                    best[cause.component] = odds, cause
        return best

    def _ranked(self, symptom: Metric) -> list[tuple[Metric, float]]:
        """Each owner's few likeliest causes, with their odds from the prior and the timing."""
        ranked = []
        is_new = bool(symptom.component) and self._watch.first_hour(symptom) >= 0 and symptom.family != "shape"
        for cause, odds in self._structure.candidates(symptom):
            if cause not in self._walking and self._watch.first_hour(cause) < self._now:
                line = self._timing.line(cause)
                if cause.later and self._timing.evidence[line] < 1:
                    continue  # Its few values say little, and would stand in for first ones that say "not this".
                if is_new and cause.family in ("choice", "shape"):
                    continue  # What a launch itself changes is no reason why the new agent does badly.
                odds *= _direction(cause, symptom, float(self._timing.shift[line]))
                ranked.append((cause, odds * exp(self._timing.evidence[line])))
        ranked.sort(key=lambda each: -each[1])
        taken: defaultdict[Component | None, list[tuple[Metric, float]]] = defaultdict(list)
        for each in ranked:
            taken[each[0].component].append(each)
        return [each for causes in taken.values() for each in causes[:4] if each[1] > 0]

    def _through(self, cause: Metric, symptom: Metric, odds: float) -> list[tuple[float, Collection[Suspect]]]:
        """If each route does as well as before and only their mix moved, the users may be what changed."""
        upstream = self.blame(cause).values()
        # If the symptom is one route's score, that route does not do as well as before.
        if cause.is_route and cause.component and self._watch.first_hour(cause) < 0 and not symptom.is_route_score:
            shifts = (self._sample.shift(symptom, side) for side in self._sample.sides(cause, self._shift(cause)))
            if all(shift is None or abs(shift.z) < 2.5 for shift in shifts):
                router = CAUSE.router * self._change_odds(cause.component)
                return [
                    (odds * router / (1 + router), upstream),
                    (odds / (1 + router), [Suspect(TRAFFIC, 1.0, (cause,))]),
                ]
        return [(odds, upstream)]

    def _shift(self, metric: Metric) -> float:
        shift, worse = (float(self._timing.shift[self._timing.line(metric)]), self._watch.norms[metric].worse)
        return worse * max(worse * shift, 1e-6) if worse else shift

    def _mediation(self, cause: Metric, symptom: Metric) -> float:
        if abs(self._timing.z[self._timing.line(symptom)]) < 2:
            return 0.0
        if cause.is_route and symptom.is_route_score and symptom.agent == cause.detail:
            return log(ROUTE.sent_more_work) if self._could_be_the_extra_runs(cause, symptom) else 0.0
        carried = self._sample.carried(symptom, *self._sample.sides(cause, self._shift(cause)))
        ratio = log_ratio(carried, 0.85 * self._shift(symptom))
        lowest = LIMITS.least_for_a_shape if cause.family == "shape" else LIMITS.least_mediation
        return _within(
            ratio, lowest if self._sample.is_binary(cause) else LIMITS.least_for_a_size, LIMITS.most_mediation
        )

    def _could_be_the_extra_runs(self, route: Metric, score: Metric) -> bool:
        """Every run with this score took the route, so none can be compared. The extra ones must be enough, though."""
        gain, span = self._shift(route), self._watch.norms[score].noise.span
        return gain > 0 and abs(self._shift(score)) <= span * gain / (self._timing.usual(route) + gain)

    def _where_it_worked(self, agent: str | None, symptom: Metric) -> float:
        """An agent cannot have harmed the runs that it took no part in."""
        visits = metric_for("presence", "agent", agent or "")
        if agent == symptom.agent or visits not in self._watch.norms:
            return 1.0
        without = self._sample.shift(symptom, ~self._sample.has(visits))
        return exp(-_within(log_ratio(without, self._shift(symptom)), *LIMITS.absent_agent))

    def _change_odds(self, component: Component, *, unseen: bool = False) -> float:
        """About half of all faults come with a change that shows, in a component or in a whole release."""
        if component == TRAFFIC:
            return 1.0
        most, share = (
            CHANGE.most / (1 + unseen),
            {"agent": CHANGE.agent_in_release, "workflow": 1.0}.get(component.kind, 0.0),
        )
        release = min(share * self._changed[Component("workflow", "")] / CHANGE.per_hour, most)
        # Where the traces show what a release changed, it says little about the rest.
        if any(density > 10 * CHANGE.per_hour for each, density in self._changed.items() if each.kind == "agent"):
            release *= CHANGE.agent_in_release
        return 1 + min(self._changed[component] / CHANGE.per_hour + release, most)

    def _peers(self, symptom: Metric) -> dict[str, Metric]:
        """For each other agent, its likeliest metric of the same kind: would it share the same cause?"""
        if symptom.owner_kind not in ("tool", "model") and not (symptom.agent and symptom.spec.shared):
            return {}
        if symptom.owner_kind == "run":
            routes = (each for each in self._watch.norms if each._replace(agent=symptom.agent) == symptom)
            return {each.agent: each for each in routes if each.agent not in ("", symptom.agent)}
        peers: dict[str, Metric] = {}
        for metric in self._watch.norms:
            alike = metric[:2] == symptom[:2] and (symptom.owner_kind == "agent" or metric.owner == symptom.owner)
            if alike and metric.agent != symptom.agent and self._watch.first_hour(metric) < self._now:
                peers[metric.agent] = max(metric, peers.get(metric.agent, metric), key=self._evidence)
        return peers

    def _evidence(self, metric: Metric) -> float:
        return float(self._timing.evidence[self._timing.line(metric)])

    def _common_cause(self, component: Component, symptom: Metric, peers: dict[str, Metric]) -> float:
        """One cause for several victims is likelier than several faults at once; a spared peer speaks against."""

        def hit(peer: Metric, chance: float) -> float:
            return 1 - chance + chance * exp(self._evidence(peer))

        structure = self._structure
        if symptom.owner_kind == "run":  # Whatever also serves other routes would have harmed those too.
            others = (agent for agent in peers if not structure.works_with(agent, symptom.agent))
            served = [agent for agent in others if component == TRAFFIC or agent in structure.serves(component)]
            return min(prod(hit(peers[agent], PEER.shared_component) for agent in served), 20.0)
        if symptom.owner_kind != "agent":
            return prod(hit(peer, PEER.same_call) for peer in peers.values()) if component == symptom.component else 1.0
        apart = {agent: peer for agent, peer in peers.items() if not structure.feeds(symptom.agent, agent)}
        if symptom.role == "text_read" and component == TRAFFIC:  # Longer requests reach every agent.
            return prod(hit(peer, PEER.longer_requests) for peer in peers.values())
        if component == TRAFFIC:
            return prod(min(hit(peer, PEER.traffic), 3) for peer in apart.values())
        if component.kind == "agent":
            if component == symptom.component:
                return 1.0
            fed = (peer for agent, peer in apart.items() if component.name in structure.upstream(agent))
            briefed = (
                peer for agent, peer in peers.items() if agent not in apart and structure.briefs(component.name, agent)
            )
            return prod(hit(peer, PEER.upstream_agent) for peer in fed) * prod(
                min(hit(peer, PEER.upstream_agent), 1) for peer in briefed
            )
        users = [agent for agent in peers if component in structure.used_by(agent, component.kind)]
        later = [self._beyond(peers[agent], symptom) for agent in users if agent not in apart]
        return prod(hit(peers[agent], PEER.shared_component) for agent in users if agent in apart) * max(
            later, default=1.0
        )

    def _beyond(self, peer: Metric, symptom: Metric) -> float:
        """The odds from a downstream peer, which counts only by what it suffers on good input."""
        if symptom.role == "text_written":
            return 0.2 + 0.8 * exp(self._evidence(peer))
        good = self._sample.sides(symptom, self._shift(symptom))[1]
        norms = self._watch.norms[symptom], self._watch.norms[peer]
        expected = 0.8 * abs(self._shift(symptom)) / norms[0].noise.span * norms[1].noise.span * norms[1].worse
        if not self._sample.is_binary(symptom):
            return 1.0 if self._evidence(peer) > 0 else 0.3
        return 0.2 + 0.8 * exp(min(log_ratio(self._sample.shift(peer, good), expected), log(60)))


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _direction(cause: Metric, symptom: Metric, shift: float) -> float:
    """More text costs more, and a payload that shrinks does more harm than one that grows."""
    if cause.family not in ("shape", "input") or cause.role in ("field_value", "segment"):
        return 1.0
    if symptom.family in ("volume", "time"):
        return float(shift > 0)
    return 1.0 if symptom.family == "shape" else CAUSE.payload_shrank if shift < 0 else CAUSE.payload_grew


def _mixed(explanations: list[tuple[float, Collection[Suspect]]], symptom: Metric) -> dict[Component, Suspect]:
    weights = np.minimum([odds for odds, _ in explanations], 1e200)
    shares: defaultdict[Component, float] = defaultdict(float)
    strongest: dict[Component, tuple[float, tuple[Metric, ...]]] = {}
    for weight, (_, suspects) in zip(weights / weights.sum(), explanations, strict=True):
        for component, share, trail in suspects:
            shares[component] += float(weight) * share
            if component not in strongest or weight * share > strongest[component][0]:
                strongest[component] = weight * share, trail
    return {each: Suspect(each, share, (*strongest[each][1], symptom)) for each, share in shares.items()}
