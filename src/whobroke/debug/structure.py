"""Says what can cause what in one workflow, by the order of its work and the kinds of its metrics."""

import weakref
from collections.abc import Iterator, Mapping
from functools import cache

from whobroke.debug.priors import CAUSE, FAMILIES, HIDDEN, ROUTE, RUN, STEP
from whobroke.model.component import TRAFFIC, Component
from whobroke.monitor.covariates import INPUT_SIZE
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric


class Structure:
    """One workflow's components and their order, as the baseline saw them."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        order = watch.baseline.order
        self.agents = list(order.before)
        self._inside = {agent: _reach(agent, order.inside) for agent in self.agents}
        self._before = order.before
        itself = weakref.proxy(self)  # A cycle would keep every earlier baseline's arrays in memory.
        self.candidates = cache(lambda symptom: itself._candidates(symptom))
        self.unseen = cache(lambda symptom: itself._unseen(symptom))
        self.upstream = cache(lambda agent: itself._upstream(agent))
        self.used_by = cache(lambda agent, kind: itself._used_by(agent, kind))
        self._learnt = [metric for metric, norm in watch.norms.items() if not norm.assumed]
        self._roles = {("score" if metric.is_score else metric.role, metric.owner) for metric in self._learnt}

    def _upstream(self, agent: str) -> list[str]:
        """The agents whose work reaches this one's result: earlier ones, its delegates and its callers."""
        callers = [other for other in self.agents if agent in self._inside[other]]
        found = [*self._before.get(agent, ()), *self._inside.get(agent, ()), *callers]
        return [other for other in dict.fromkeys(found) if other != agent]

    def feeds(self, earlier: str, later: str) -> bool:
        """Whether the result of `earlier` is in hand before that of `later`."""
        return earlier in self._before.get(later, ()) or earlier in self._inside.get(later, ())

    def briefs(self, caller: str, delegate: str) -> bool:
        return delegate in self._inside.get(caller, ())

    def _used_by(self, agent: str | None, kind: str) -> list[Component]:
        """The tools or the models of one agent, or of all."""
        calls = (m for m in self._learnt if m.is_presence and m.owner_kind == kind)
        return list(dict.fromkeys(Component(kind, m.owner) for m in calls if agent in (None, m.agent)))

    def reach(self, component: Component) -> set[str]:
        """The agents whose results the component can affect."""
        if component.kind == "agent":
            own = {component.name}
        else:
            own = {a for a in self.agents if component == TRAFFIC or component in self.used_by(a, component.kind)}
        return own | {agent for agent in self.agents if own.intersection(self.upstream(agent))}

    def _candidates(self, symptom: Metric) -> list[tuple[Metric, float]]:
        found, effects = [], self._in_each_caller(symptom)
        for metric in (each for each in self._watch.norms if each != symptom and each.spec.explains):
            pairs = ((cause, effect) for cause in self._in_each_caller(metric) for effect in effects)
            if odds := max(_odds(*pair) and _odds(*pair) * self._precedes(*pair) for pair in pairs):
                found.append((metric, odds))
        return found

    def _in_each_caller(self, metric: Metric) -> list[Metric]:
        """Some of a tool's metrics are of all its calls, whoever made them."""
        if metric.owner_kind != "tool" or metric.agent:
            return [metric]
        return [metric._replace(agent=a) for a in self.agents if metric.component in self.used_by(a, "tool")] or [
            metric
        ]

    def askers(self, symptom: Metric) -> list[Component]:
        """For what a tool's results say, the agents that call the tool, and their models."""
        if not (symptom.owner_kind == "tool" and symptom.spec.learner):
            return []
        agents = [each.agent for each in self._in_each_caller(symptom) if each.agent]
        models = dict.fromkeys(model for agent in agents for model in self.used_by(agent, "model"))
        return [*(Component("agent", agent) for agent in agents), *models]

    def _precedes(self, cause: Metric, symptom: Metric) -> bool:
        if cause.owner_kind == "traffic":
            return True
        earlier = cause.spec.stage < symptom.spec.stage
        if cause.is_route_score:  # A route's share of a score explains only that whole score.
            return symptom == cause._replace(agent="")
        if symptom.owner_kind == "run":
            on_its_route = not (symptom.agent and cause.agent) or self.works_with(cause.agent, symptom.agent)
            return on_its_route and (cause.owner_kind != "run" or earlier)
        if cause.owner_kind == "run":
            return False
        if cause.agent == symptom.agent and cause.later != symptom.later:
            # An agent's first turn comes before its later ones. Later calls may still be part of the first turn.
            in_first_turn = cause.later and cause.owner_kind != "agent" and symptom.owner_kind == "agent"
            return earlier if in_first_turn else symptom.later and (earlier or cause.spec is symptom.spec)
        if cause.agent == symptom.agent:
            return earlier if cause.is_handoff == symptom.is_handoff else cause.is_handoff
        if cause.agent in self._before.get(symptom.agent, ()):
            return True
        if cause.is_handoff and symptom.agent in self._inside.get(cause.agent, ()):
            return True
        delegated = cause.agent in self._inside.get(symptom.agent, ())
        return delegated and not symptom.is_handoff and symptom.spec.stage > 0

    def _unseen(self, symptom: Metric) -> list[tuple[Component, float]]:
        """Components that could be at fault without any metric of theirs showing it, with their odds."""
        return list(self._unseen_for_run(symptom) if symptom.owner_kind == "run" else self._unseen_for_part(symptom))

    def _unseen_for_run(self, symptom: Metric) -> Iterator[tuple[Component, float]]:
        if symptom.agent:
            yield from self._unseen_for_route(symptom.agent)
            return
        if symptom.role == "presence":  # A failure inside an agent or a call would have been seen there.
            yield Component("workflow", self._watch.baseline.workflow), 1.0
            yield from ((Component("agent", agent), RUN.agent_fails_run / len(self.agents)) for agent in self.agents)
            return
        for agent in self.agents:
            hidden = RUN.agent_costs_more if symptom.family in ("time", "volume") else self._hidden(agent)
            yield Component("agent", agent), hidden / len(self.agents)
        for kind, odds in (("model", RUN.model), ("tool", RUN.tool)):
            for component in (used := self.used_by(None, kind)):
                yield component, (odds if self.agents else RUN.call_without_agents) / len(used)
        yield TRAFFIC, RUN.traffic

    def _unseen_for_route(self, specialist: str) -> Iterator[tuple[Component, float]]:
        """For a score of the runs that one agent took part in. The other routes tell these suspects apart."""
        shares = {m.owner: self._watch.norms[m].n[0] for m in self._learnt if m.is_presence and m.owner_kind == "agent"}
        for agent in (each for each in self.agents if self.works_with(each, specialist)):
            on_this_route = shares.get(agent, 0) <= ROUTE.wider_use * shares.get(specialist, 0)
            yield (
                Component("agent", agent),
                self._hidden(agent) * (1.0 if on_this_route else ROUTE.agent_on_other_routes),
            )
        for kind, odds in (("model", ROUTE.model), ("tool", ROUTE.tool)):
            yield from ((component, odds) for component in self.used_by(specialist, kind))
        yield TRAFFIC, ROUTE.traffic

    def serves(self, component: Component) -> list[str]:
        """The agents in whose runs the component takes part."""
        if component.kind == "agent":
            return [agent for agent in self.agents if self.works_with(agent, component.name)]
        return [agent for agent in self.agents if component in self.used_by(agent, component.kind)]

    def works_with(self, one: str, other: str) -> bool:
        return one == other or one in self.upstream(other) or other in self.upstream(one)

    def _unseen_for_part(self, symptom: Metric) -> Iterator[tuple[Component, float]]:
        if symptom.owner_kind != "agent":
            for each in (callers := self._in_each_caller(symptom)):  # The caller may be asking for the wrong thing.
                odds = (
                    STEP.caller_of_bad_result if symptom.spec.stage == 2 and not symptom.spec.learner else STEP.caller
                )
                yield from [(Component("agent", each.agent), odds / len(callers))] * bool(each.agent)
            return
        reaction = symptom.spec.reaction
        others = self.upstream(symptom.owner)
        for agent in others if reaction else ():
            nested = agent in self._inside.get(symptom.owner, ())
            yield (Component("agent", agent), reaction * (1 + nested) * self._hidden(agent) / len(others) ** 0.5)
        if symptom.family in ("quality", "shape") or symptom.role in ("text_written", "rework"):
            for component in self.used_by(None if reaction > STEP.strong_reaction else symptom.owner, "model"):
                yield (
                    component,
                    (STEP.model + STEP.model_of_reaction * reaction)
                    / (1 if component in self.used_by(symptom.owner, "model") else 2),
                )
        if reaction > STEP.strong_reaction:
            for component in self.used_by(symptom.owner, "tool"):
                yield (
                    component,
                    STEP.measured_tool if self._measured("result", component.name) else STEP.unmeasured_tool,
                )
        if symptom.role == "text_read":
            yield TRAFFIC, STEP.longer_requests_unseen if INPUT_SIZE in self._watch.norms else STEP.longer_requests
        if symptom.family in ("choice", "quality"):
            yield TRAFFIC, STEP.traffic_for_route if symptom.is_route else STEP.traffic

    def _hidden(self, agent: str) -> float:
        """How easily worse output from this agent would go unmeasured. One that calls no model is a rule, or code."""
        seen = HIDDEN.scored if self._measured("score", agent) else 1.0
        seen *= HIDDEN.has_fields if self._measured("field_type", agent) else 1.0
        return seen * (
            HIDDEN.calls_no_model if self.used_by(None, "model") and not self.used_by(agent, "model") else 1.0
        )

    def _measured(self, role: str, owner: str) -> bool:
        return (role, owner) in self._roles


def _reach(agent: str, delegates: Mapping[str, list[str]]) -> list[str]:
    found = list(delegates.get(agent, ()))
    for each in found:
        found += [other for other in delegates.get(each, ()) if other not in found and other != agent]
    return found


def _odds(cause: Metric, symptom: Metric) -> float:
    odds = FAMILIES[symptom.family].get(cause.family, 0.0)
    if not odds or cause.family == "input":
        return odds * (CAUSE.already_allowed_for if cause.role in ("segment", "turn_number") else 1)
    whole, same = symptom.owner_kind == "run", cause.agent == symptom.agent
    if symptom.owner_kind in ("tool", "model"):
        if same and cause.component == symptom.component:
            return odds
        return odds * CAUSE.of_a_call * (cause.family in ("shape", "quality") or (same and cause.family == "volume"))
    if symptom.role == "text_read":
        if cause.family == "shape":
            return odds * (cause.spec.unit == "size")
        return odds * (same or cause.role == "text_written")
    if symptom.role == "text_written":
        return CAUSE.of_text_written * odds * (same and cause.role in ("text_read", "model_choice"))
    if symptom.family == "shape" and cause.family in ("volume", "choice"):
        return odds * (same and cause.role in ("text_written", "model_choice"))
    if symptom.family in ("time", "volume") or symptom.role == "effort":
        if cause.family == "shape" and symptom.family == "volume":
            return 0.0
        return odds * (
            1 if whole or same else CAUSE.count_elsewhere * (symptom.family == "count" and cause.family != "count")
        )
    if cause.family == "count" and not whole:  # Rework explains what a run costs, not what an agent produces.
        return odds * (same and symptom.role == "presence")
    return odds
