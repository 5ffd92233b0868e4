"""Says what kind of fault an incident is, what to do next, and what would settle a doubt."""

from collections.abc import Sequence
from typing import Final

from whobroke.debug.blame import Suspect
from whobroke.model.change import Change
from whobroke.model.component import Component
from whobroke.model.text import listing
from whobroke.monitor.watch import Watch
from whobroke.signals.metric import Metric

# For each kind of fault: what the culprit did, and where to look.
_FAULTS: Final = {
    "broken hand-off": ("changed what it hands on", "Compare its output in a bad run and in a healthy one"),
    "failures": ("fails more often", "Start from its errors in the example runs, and check its status and limits"),
    "empty results": (
        "comes back with less than it did",
        "Check its data source, and the arguments in the example runs",
    ),
    "slowdown": ("has become slower", "Check its load, its rate limits and what it depends on"),
    "cost growth": ("uses more tokens or calls", "Compare what it reads and writes in a bad run and in a healthy one"),
    "loop": ("sends work back more often", "Read why it turns the work down in the example runs"),
    "misrouting": ("sends work to other agents than before", "Check its choice of route in the example runs"),
    "fallbacks": (
        "falls back more often",
        "Read the fallbacks' notes in the example runs, and check what it depends on",
    ),
    "cut-off answers": ("runs into its token limit", "Raise the limit, or find why its answers have grown"),
    "model switch": ("works with another model or tool", "Check whether that switch was meant"),
    "wrong content": ("gives outputs that belong to other inputs", "Check its prompt, its data, and any cache in it"),
    "lost content": ("leaves out what it is given", "Check its prompt, and any limit on the length of its text"),
    "generic output": (
        "gives outputs that have nothing to do with their inputs",
        "Check its prompt, its data, and any cache or fallback in it",
    ),
    "invented values": ("uses figures or ids that it was not given", "Check its prompt, its model and its temperature"),
    "debris": ("leaves debris in its text", "Check its templates, its encoding and its model's stop tokens"),
    "missing action": ("no longer does what it says or is asked", "Check its prompt, and that it still has the tool"),
    "foreign output": ("writes some outputs in another language or style", "Check its prompt and its model"),
    "slips": ("makes more slips with its tools", "Check its model, its prompt and its tools' descriptions"),
    "lower quality": (
        "gives worse results",
        "Read its output in the example runs, and check its prompt, model and data",
    ),
    "changed traffic": ("has changed, and no component did", "Read the inputs of the example runs"),
}
_IN_ITS_PLACE: Final = ("wrong content", "generic output", "invented values", "missing action", "misrouting")
_BY_FAMILY: Final = {
    **dict.fromkeys(("volume", "count"), "cost growth"),
    "shape": "broken hand-off",
    "failure": "failures",
    "time": "slowdown",
    "choice": "model switch",
    "quality": "lower quality",
    "input": "changed traffic",
}


def fault_kind(suspect: Suspect, breached: Sequence[Metric]) -> str:
    """By the first of the culprit's own metrics on the way to the symptom, a breached one if there is any."""
    if suspect.component.kind == "traffic":
        return "changed traffic"
    own = [metric for metric in (*suspect.trail, *breached) if metric.component == suspect.component]
    if not own:
        return (
            "lower quality"
            if suspect.trail[0].family not in ("time", "volume")
            else _BY_FAMILY[suspect.trail[0].family]
        )
    first = next((metric for metric in own if metric in breached), own[0])
    first = own[0] if own[0].is_route else first
    if first.spec.fault == "lost content":  # To say what came instead beats saying what is missing.
        first = next((each for each in own if each in breached and each.spec.fault in _IN_ITS_PLACE), first)
    return fault_of(first)


def fault_of(metric: Metric) -> str:
    return fault if (fault := metric.spec.fault) and fault in _FAULTS else _BY_FAMILY[metric.family]


def does(fault: str) -> str:
    """What a culprit with this kind of fault does, to follow its name."""
    return _FAULTS[fault][0]


def next_step(culprit: Component, fault: str, victims: list[str], change: Change | None, incident: str) -> str:
    has_no_prompt = culprit.kind == "tool" and fault in (*_IN_ITS_PLACE, "lost content", "lower quality")
    steps = ["Check its data source, its filters, and any cache in it." if has_no_prompt else _FAULTS[fault][1] + "."]
    if change:
        steps.insert(
            0,
            f"Review or undo the {change.kind} change to {change.component or 'the workflow'}, with which this began.",
        )
    if victims and culprit.kind != "traffic":
        steps.append(
            f"Leave {listing(victims)} as {'it is' if len(victims) == 1 else 'they are'}: the fault is not there."
        )
    if culprit.kind != "traffic":
        steps.append(f"Record your change with `whobroke fix start {incident}`.")
    return " ".join([*steps, f"If this is meant, run `whobroke incident accept {incident}`."])


def would_settle(watch: Watch, suspects: Sequence[Suspect], changes: Sequence[Change]) -> list[str]:
    """The evidence that these traces lack, for the suspects that are still in the running."""
    close = [suspect.component for suspect in suspects[:4] if suspect.share >= 0.1] or [suspects[0].component]
    agents = [component.name for component in close if component.kind == "agent"]
    seen = {("score" if metric.is_score else metric.role, metric.owner) for metric in watch.norms}
    wanted = []
    if unscored := [agent for agent in agents if ("score", agent) not in seen]:
        wanted.append(f"A score on the output of {listing(unscored)}, even for a sample of runs.")
    if unseen := [agent for agent in agents if ("field_type", agent) not in seen]:
        wanted.append(f"The payloads of {listing(unseen)}: `whobroke doctor` shows how to record them.")
    if models := [component.name for component in close if component.kind == "model"]:
        wanted.append(f"Inputs from before the onset, sent again to {listing(models)} with the prompts of that time.")
    if tools := [component.name for component in close if component.kind == "tool"]:
        wanted.append(f"Arguments from before the onset, sent again to {listing(tools)}: are the results the same?")
    if any(component.kind == "traffic" for component in close):
        wanted.append("A label for the kind of request, which would show whether the traffic changed.")
    if agents and not any(change.component in agents for change in changes):
        wanted.append(f"Any deploy of {listing(agents)} near the onset: report it with `whobroke change`.")
    return wanted or ["More runs: the ranking is revised as they arrive."]
