"""Holds a sender's own function to its consumers' contracts, in the sender's tests."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whobroke.model.errors import InputError
from whobroke.model.text import listing, printable, same_name

if TYPE_CHECKING:
    from whobroke.contracts.tally import Verification


def verify_sender(
    sender: str,
    function: Callable[[Any], Any],
    *,
    inputs: Iterable[Any] | None = None,
    consumer: str | None = None,
    contracts: str | PathLike[str] | None = None,
) -> None:
    """Run the recorded inputs through `function`, and raise one AssertionError with all that it breaks."""
    __tracebackhide__ = True
    from whobroke.model.settings import load_settings

    found = verification(sender, function, inputs, consumer, Path(contracts or load_settings(None).contracts or ""))
    lines = [
        f"{each.consumer}: {each.path or 'the payload'}: expected {each.expected}; {each.found}, as for {each.example}"
        for each in found.broken
    ]
    if lines:
        names = listing(list(dict.fromkeys(each.consumer for each in found.broken)), 20)
        raise AssertionError("\n  ".join(map(printable, [f"{sender} breaks its contract with {names}:", *lines])))
    if all(each.state == "unknown" for each in found.contracts):
        raise AssertionError(printable(f"There are too few inputs to hold {sender} to any contract."))


def verification(
    sender: str, function: Callable[[Any], Any], inputs: Iterable[Any] | None, consumer: str | None, place: Path
) -> "Verification":
    from whobroke.contracts import files
    from whobroke.contracts.contract import Outcome, Requirement
    from whobroke.contracts.tally import Tally, concluded

    known = files.needed_contracts(place)
    tallies = [
        Tally(each)
        for each in known
        if any(same_name(sender, name) for name in each.senders)
        if (same_name(consumer, each.terms.consumer) if consumer else not each.terms.delegated)
    ]
    if not tallies:
        pairs = listing([f"{each.terms.sender} → {each.terms.consumer}" for each in known], 10)
        remedy = f"There are {pairs}. For a brief to a delegate, name it as the consumer, and return the brief."
        raise InputError(place, f"no contract is about the output of {sender!r}", remedy)
    path = files.inputs_path(place if place.is_dir() else place.parent, sender)
    if inputs is None and not path.exists():
        raise InputError(path, "no inputs were recorded", "Give `inputs`, or learn from traces that hold them.")
    given = files.read_inputs(path) if inputs is None else [(each, []) for each in inputs]
    for number, (value, consumers) in enumerate(given, 1):
        payload, error = _called(function, value)
        for tally in (each for each in tallies if _is_among(each.contract.terms.consumer, consumers)):
            contract = tally.contract
            if error:
                outcome = Outcome(
                    {Requirement("", "a result", contract.terms.tolerance): error}, {*contract.fills.values()}
                )
            else:
                outcome = contract.check(payload)
            ours = {
                r: actual
                for r, actual in outcome.broken.items()
                if not r.path or _is_among(sender, contract.senders_of(r.path))
            }
            tally.add(outcome._replace(broken=ours), f"input {number}", lambda _: sender)
    return concluded(tallies)


def _is_among(name: str, names: list[str]) -> bool:
    """No names stand for any."""
    return not names or any(same_name(name, str(each)) for each in names)


def _called(function: Callable[[Any], Any], value: Any) -> tuple[Any, str | None]:
    """What it gave, as a trace would show it, or else what it raised."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from whobroke.tracing import as_recorded

    async def awaited(pending: Awaitable[Any]) -> Any:
        return await pending

    try:
        result = function(deepcopy(value))
        if inspect.isawaitable(result):
            with ThreadPoolExecutor(1) as pool:  # The test itself may be async.
                result = pool.submit(asyncio.run, awaited(result)).result()
        text = as_recorded(result)
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"[:200]
    try:
        return json.loads(text) if text[:1] in ("{", "[") else text, None
    except ValueError:
        return text, None
