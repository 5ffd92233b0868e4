"""Checks a trial's output. `field` is a dotted path into the output."""

import dis
import inspect
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

import msgspec

from whobroke.evals.checks.base import PASSED, Attempt, Check, CheckResult, OwnCode, verdict
from whobroke.evals.data import ABSENT, as_text, pick, plain, quoted, typed
from whobroke.ingest.jsontext import parsed
from whobroke.model.errors import InputError
from whobroke.model.text import listing

_GIVEN: Final[Mapping[str, Callable[[Attempt], Any]]] = {
    "input": lambda attempt: attempt.case.input,
    "output": lambda attempt: attempt.output,
    "expected": lambda attempt: attempt.case.expected,
    "case": lambda attempt: attempt.case,
    "run": lambda attempt: attempt.run,
}
NO_SPANS: Final = CheckResult(None, "no spans were captured")
_NOT_RECORDED: Final = CheckResult(None, "the trace does not hold the content")


def _comparing(
    kind: str, name: str | None, field: str | None, value: Any, test: Callable[[Any, Any], CheckResult]
) -> Check:
    """Against `value`, or else the case's `expected`, or that same field of it."""

    def check(attempt: Attempt) -> CheckResult | None:
        wanted = plain(attempt.case.expected) if value is None else value
        if value is None and field and type(wanted) is dict:
            wanted = None if (inner := pick(wanted, field)) is ABSENT else inner
        if wanted is None:
            return None
        if attempt.recorded and attempt.output is None:
            return _NOT_RECORDED
        got = pick(attempt.output, field)
        return CheckResult(False, f"the output has no `{field}`") if got is ABSENT else test(got, wanted)

    return Check(name or (f"{kind}_{field}" if field else kind), kind, "outcome", check)


def exact(value: Any = None, *, field: str | None = None, ignore_case: bool = False, name: str | None = None) -> Check:
    """Space around text does not count, and a number, a flag or JSON equals its own text."""

    def test(got: Any, wanted: Any) -> CheckResult:
        return verdict(alike(got, plain(wanted), ignore_case), lambda: f"expected {quoted(wanted)}, got {quoted(got)}")

    return _comparing("exact", name, field, value, test)


def alike(one: Any, other: Any, ignore_case: bool = False) -> bool:
    if type(one) is str and type(other) is str:
        return one.strip().casefold() == other.strip().casefold() if ignore_case else one.strip() == other.strip()
    one, other = (typed(parsed(each.strip())) if type(each) is str else each for each in (one, other))
    if type(one) is dict and type(other) is dict:
        return one.keys() == other.keys() and all(alike(one[key], other[key], ignore_case) for key in one)
    if type(one) is list and type(other) is list:
        return len(one) == len(other) and all(alike(a, b, ignore_case) for a, b in zip(one, other, strict=True))
    return bool(one == other) and (type(one) is bool) == (type(other) is bool)


def close(
    value: float | None = None,
    *,
    absolute: float = 0.0,
    relative: float = 1e-9,
    field: str | None = None,
    name: str | None = None,
) -> Check:
    """Within either tolerance of the expected number."""

    def test(got: Any, wanted: Any) -> CheckResult:
        number, target = (typed(each.strip()) if type(each) is str else each for each in (got, wanted))
        if type(target) not in (int, float):
            return CheckResult(None, f"the expected value {quoted(wanted)} is no number with a decimal point")
        near = type(number) in (int, float) and math.isfinite(number)
        near = near and abs(number - target) <= max(absolute, relative * abs(target)) * (1 + 1e-9)
        return verdict(near, lambda: f"expected about {target}, got {quoted(got)}")

    return _comparing("close", name, field, value, test)


def pattern(
    regex: str | re.Pattern[str] | None = None,
    *,
    absent: bool = False,
    field: str | None = None,
    name: str | None = None,
) -> Check:
    """Found anywhere in the output's text, or with `absent` nowhere."""
    try:
        compiled = None if regex is None else re.compile(regex)
    except re.error as error:
        raise InputError("pattern()", f"{regex!r} is no regular expression: {error}", "Correct it.") from None

    def test(got: Any, wanted: Any) -> CheckResult:
        found = (compiled or re.compile(str(wanted))).search("" if got is None else as_text(got))
        shown = getattr(wanted, "pattern", wanted)
        return verdict(bool(found) != absent, lambda: f"/{shown}/ is {'' if absent else 'not '}in {quoted(got)}")

    return _comparing("pattern", name, field, compiled, test)


def schema(json_schema: Mapping[str, Any], *, field: str | None = None, name: str | None = None) -> Check:
    """Text is read as JSON, unless the schema takes it as it is."""
    from jsonschema.exceptions import best_match

    from whobroke.contracts.schemas import validator_of

    validator = validator_of(dict(json_schema), "schema()")

    def test(got: Any, _: Any) -> CheckResult:
        if validator.is_valid(got):
            return PASSED
        error = best_match(validator.iter_errors(_strict_json(got)))
        return PASSED if error is None else CheckResult(False, f"{error.json_path}: {error.message}")

    return _comparing("schema", name, field, True, test)


def _strict_json(value: Any) -> Any:
    try:
        return msgspec.json.decode(value) if type(value) is str else value
    except (ValueError, RecursionError):
        return value


def function(code: Callable[..., Any], *, name: str | None = None) -> Check:
    """It is given what its parameters name. One that asks for `run` and not `output` is a trajectory check."""
    title = name or getattr(code, "__name__", type(code).__name__).replace("<lambda>", "function")
    parameters = inspect.signature(code).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if unknown := [each for each in needed if each not in _GIVEN]:
        remedy = f"Name its parameters from {listing(list(_GIVEN))}."
        raise InputError(f"the check {title!r}", f"nothing is known by the name {unknown[0]!r}", remedy)
    asked = [p.name for p in parameters if p.name in _GIVEN]
    asserts = inspect.isfunction(inner := inspect.unwrap(code)) and any(
        each.opname == "LOAD_ASSERTION_ERROR" or each.argval in ("AssertionError", AssertionError)
        for each in dis.get_instructions(inner)
    )

    def test(attempt: Attempt) -> CheckResult | OwnCode | None:
        given = {each: _GIVEN[each](attempt) for each in asked}
        if "expected" in needed and given["expected"] is None:
            return None
        if "run" in needed and attempt.run is None:
            return NO_SPANS
        if attempt.recorded and any(given[each] is None for each in needed):
            return _NOT_RECORDED
        return OwnCode(partial(code, **given), asserts)

    return Check(title, "function", "trajectory" if "run" in asked and "output" not in asked else "outcome", test)


def finding_of(answer: Any, asserts: bool) -> CheckResult:
    """What the user's function returned. None is a pass only from one that asserts: it is also a failed search."""
    if answer is None and asserts:
        return PASSED
    passed, reason = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, "")
    if passed is None:
        return CheckResult(None, str(reason) or "the check returned None, and not True or False")
    if type(passed := plain(passed)) in (bool, int, float) and passed in (0, 1):
        return CheckResult(bool(passed), str(reason) or ("" if passed else "the check returned False"))
    return CheckResult(None, f"the check returned {quoted(passed)}, and not True or False")
