"""Measures the shape of what is asked, handed on and returned."""

from collections.abc import Callable
from typing import Any, Final

from whobroke.model.run import Call
from whobroke.signals import payloads
from whobroke.signals.declaration import Signal, declare, signal
from whobroke.signals.payloads import Shape
from whobroke.signals.views import HandoffView, RunView, TurnView

_ALWAYS: Final = 0.98
"""What a consumer has always got, it may depend on."""
_SHAPE: dict[str, Any] = {"family": "shape", "coordination": True}
_EXPECTED: dict[str, Any] = {"worse": "lower", "watched_from": _ALWAYS, "min_effect": 0.06, "within": "payload"}
_RESULT: dict[str, Any] = {"on": "tool_call", "family": "shape", "stage": 2, "role": "result", "fault": "empty results"}


def _field(path: str) -> str:
    return f"`{path}`" if path else "the payload"


def _type_in_words(detail: str) -> str:
    path, _, name = detail.partition("=")
    return f"{_field(path)} is {payloads.type_in_words(name)}"


def _of_shapes(declaration: Signal, part: Callable[[Shape], dict[str, float]]) -> None:
    """One walk through a payload serves all these signals."""

    @declaration.on("turn", "handoff", "request")
    def observe(view: TurnView | HandoffView | RunView) -> dict[str, float] | None:
        if "shape" not in view.memo:
            view.memo["shape"] = _shape(view)
        return part(shape) if (shape := view.memo["shape"]) else None


def _shape(view: TurnView | HandoffView | RunView) -> Shape | None:
    if isinstance(view, TurnView):
        return None if view.output is None else payloads.shape_of(view.output, verdicts=True)
    if isinstance(view, RunView):
        shape = Shape() if view.input is None else payloads.shape_of(view.input)
        shape.sizes |= {} if view.run.input_size is None else {"": view.run.input_size}
        return shape
    payload = view.payload
    if view.handoff.kind == "delegate" or (type(payload) is str and view.sender.output is None):
        return None if payload is None else payloads.shape_of(payload)
    if type(payload) is not dict:
        return None
    # The sender's own output is described in full, so here it matters only which of its fields arrived.
    writers, sender = view.handoff.fields or {}, view.sender.agent
    own = (name for name in list(payload)[: payloads.MAX_FIELDS] if writers.get(name, sender) == sender)
    return Shape({"=object": 1}, {payloads.field_name(name): 1 for name in own if payloads.filled(payload[name])})


_of_shapes(
    declare(
        "type",
        label="the type of a field",
        verb="gives {} in another form",
        describe=_type_in_words,
        stage=10,
        role="field_type",
        **_SHAPE,
        **_EXPECTED,
    ),
    lambda shape: shape.types,
)
_of_shapes(
    declare(
        "filled", label="`{}` is filled", verb="leaves {} empty", stage=11, role="field_present", **_SHAPE, **_EXPECTED
    ),
    lambda shape: shape.filled,
)
_of_shapes(
    declare(
        "size",
        label="the size of a field",
        describe=lambda path: f"size of {_field(path)}",
        unit="size",
        stage=12,
        role="field_size",
        **_SHAPE,
    ),
    lambda shape: shape.sizes,
)
_of_shapes(
    declare(
        "value",
        label="the value of a short field",
        describe=lambda detail: f"{_field(detail.partition('=')[0])} is {detail.partition('=')[2]}",
        stage=12,
        role="field_value",
        within="payload",
        reaction=0.4,
        **_SHAPE,
    ),
    lambda shape: shape.values,
)
_of_shapes(
    declare(
        "verdict",
        label="unfavourable `{}`",
        worse="higher",
        min_effect=0.06,
        reaction=1.0,
        role="verdict",
        marks_failure=True,
        fault="loop",
    ),
    lambda shape: shape.verdicts,
)


@signal("result_size", label="size of the result", unit="size", **_RESULT)
def result_size(call: Call) -> int | None:
    return None if call.error is not None or call.result is None else len(repr(call.result))


@signal("results", label="results per call", unit="count", **_RESULT)
def results(call: Call) -> int | None:
    return None if call.error is not None else payloads.results_in(call.result)
