"""Holds the odds that the diagnosis assumes before it sees any runs.

Unless it says otherwise, a number is the odds of an explanation against "the symptom's owner is itself at fault".
The numbers were set by judgement. benchmarks/calibration.py measures whether the confidence that results is honest.
"""

from collections.abc import Mapping
from typing import Final, NamedTuple

from whobroke.signals.declaration import Family

# The odds that a symptom (row) comes from a shift in another family (column), against its owner's own fault.
FAMILIES: Final[Mapping[Family, Mapping[Family, float]]] = {
    "quality": {"quality": 0.2, "failure": 0.1, "shape": 0.04, "choice": 0.06, "input": 0.03, "count": 0.01},
    "failure": {"failure": 0.15, "quality": 0.06, "shape": 0.03, "choice": 0.03, "input": 0.02, "count": 0.06},
    "time": {"time": 0.3, "failure": 0.15, "volume": 0.15, "count": 0.15, "choice": 0.05, "input": 0.03},
    "volume": {"volume": 0.2, "shape": 0.15, "count": 0.15, "choice": 0.05, "failure": 0.03, "input": 0.1},
    "count": {"quality": 0.2, "failure": 0.2, "count": 0.15, "shape": 0.02, "choice": 0.05, "input": 0.03},
    "shape": {"shape": 0.08, "quality": 0.05, "failure": 0.15, "volume": 0.1, "choice": 0.03, "input": 0.1},
    "choice": {"input": 0.1, "quality": 0.05, "failure": 0.03, "shape": 0.03},
    "input": {},
}


class CausePriors(NamedTuple):
    """Factors on the odds in `FAMILIES`, for a metric that has been seen to move."""

    already_allowed_for: float = 0.1
    """The expected values allow for labels and turn numbers, so little is left for those to explain."""
    of_a_call: float = 0.1
    """A tool or a model seldom does worse because of what it was given."""
    of_text_written: float = 0.2
    count_elsewhere: float = 0.2
    """One agent works more often because of something that another did."""
    payload_shrank: float = 2.0
    payload_grew: float = 0.15
    """What is lost from a payload does harm far more often than what is added."""
    other_requests: float = 5.0
    """The words of the requests have clearly changed, and like requests do as well as before."""
    router: float = 0.8
    """Only the mix of routes has changed. These are the odds of the router against the users."""


class RunPriors(NamedTuple):
    """For a symptom of whole runs, which no component owns. Several agents, models or tools divide their odds."""

    agent_fails_run: float = 0.15
    """Against the workflow's own code, when runs fail and no step of them does."""
    agent_costs_more: float = 0.08
    model: float = 0.12
    tool: float = 0.04
    call_without_agents: float = 0.5
    traffic: float = 0.04


class RoutePriors(NamedTuple):
    """For a score of the runs that one agent took part in."""

    wider_use: float = 1.2
    agent_on_other_routes: float = 0.4
    """For an agent that is in over `wider_use` times as many runs as that one."""
    model: float = 0.12
    tool: float = 0.08
    traffic: float = 0.03
    sent_more_work: float = 5.0
    """A factor for the router, if the agent gets more work than before. That work is likely to be meant for others."""


class StepPriors(NamedTuple):
    """For a symptom of an agent, a tool or a model, whose true cause shows in no metric."""

    caller_of_bad_result: float = 0.12
    caller: float = 0.04
    model: float = 0.04
    model_of_reaction: float = 0.1
    strong_reaction: float = 0.3
    """A signal whose `reaction` is above this mostly shows what others did to the agent."""
    measured_tool: float = 0.03
    unmeasured_tool: float = 0.15
    longer_requests: float = 0.8
    longer_requests_unseen: float = 0.1
    """The requests' size is measured, and has not grown."""
    traffic_for_route: float = 0.1
    traffic: float = 0.02


class HiddenPriors(NamedTuple):
    """Factors on the odds that an agent's output got worse and nothing measured it."""

    scored: float = 0.15
    has_fields: float = 0.7
    calls_no_model: float = 0.1


class ChangePriors(NamedTuple):
    per_hour: float = 1 / 240
    """How often a component is changed without harm."""
    most: float = 10.0
    """A deploy at the onset is evidence, never proof. It counts half for a component that shows nothing else."""
    agent_in_release: float = 0.2
    """The chance that a release of the whole system changed a given agent."""
    already_open: float = 3.0
    """The factor for the culprit of an open incident."""
    clues_per_hour: float = 1 / 500
    harms_per_hour: float = 1 / 3000
    """How often a metric shifts for reasons of its own. Teams reword payloads often, and scores seldom fall."""


class PeerPriors(NamedTuple):
    """The chance that a cause also shows in the like metric of another agent that it reaches."""

    same_call: float = 0.97
    shared_component: float = 0.8
    longer_requests: float = 0.7
    upstream_agent: float = 0.6
    traffic: float = 0.5


class EvidenceLimits(NamedTuple):
    """No one piece of evidence may settle a verdict. Each is the logarithm of a factor on the odds."""

    most_mediation: float = 4.0
    least_mediation: float = -8.0
    least_for_a_size: float = -1.5
    least_for_a_shape: float = -3.0
    """A size or a reworded field may mark a change without being what does the harm, run by run."""
    absent_agent: tuple[float, float] = (-2.0, 5.0)
    """Against an agent, if the runs that it took no part in got worse too."""
    like_requests: tuple[float, float] = (-4.0, 30.0)
    """Against the traffic, if like requests got worse too."""


CAUSE: Final = CausePriors()
RUN: Final = RunPriors()
ROUTE: Final = RoutePriors()
STEP: Final = StepPriors()
HIDDEN: Final = HiddenPriors()
CHANGE: Final = ChangePriors()
PEER: Final = PeerPriors()
LIMITS: Final = EvidenceLimits()
