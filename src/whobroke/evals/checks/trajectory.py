"""Checks how a run went, from its spans."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Final, Literal

from whobroke.evals.checks.base import PASSED, Attempt, Check, CheckResult, verdict
from whobroke.evals.checks.outcome import NO_SPANS, alike
from whobroke.evals.data import ABSENT, as_text, pick, plain, quoted
from whobroke.ingest.handoffs import due, target_of
from whobroke.model.errors import InputError
from whobroke.model.findings import known_kind
from whobroke.model.limits import BOARD
from whobroke.model.run import Call, Handoff, Run
from whobroke.model.text import listing
from whobroke.signals.cost import totals
from whobroke.signals.findings import findings_of
from whobroke.signals.payloads import filled

_NO_AGENTS: Final = CheckResult(None, "the spans show no agent")
_ENDINGS: Final = frozenset({"", "end", "finish", "done", "stop", "none"})
Wanted = tuple[str, Mapping[str, Any]]


def _on_run(
    kind: str, name: str | None, test: Callable[[Attempt, Run], CheckResult | None], *agents: str | None
) -> Check:
    def check(attempt: Attempt) -> CheckResult | None:
        return test(attempt, attempt.run) if attempt.run else NO_SPANS

    return Check(name or kind, kind, "trajectory", check, tuple(filter(None, agents)))


def route(*agents: str, exact: bool = False, never: Sequence[str] = (), name: str | None = None) -> Check:
    """These agents, or else the case's `route`, worked in this order; with `exact`, they alone."""
    banned = [never] if isinstance(never, str) else never

    def test(attempt: Attempt, run: Run) -> CheckResult | None:
        wanted, taken = list(agents or attempt.case.route or ()), run.agents
        if not (wanted or banned):
            return None
        if not taken:
            return _NO_AGENTS
        order = taken if exact else list(_with_callers(run))
        if wrong := [agent for agent in order if agent in banned]:
            return CheckResult(False, f"{wrong[0]} must not run, and the route was {_path(taken)}")
        rest = iter(order)
        right = (taken == wanted or not wanted) if exact else all(agent in rest for agent in wanted)
        return verdict(right, lambda: f"expected {_path(wanted)}, got {_path(taken)}")

    return _on_run("route", name, test, *agents)


def _with_callers(run: Run) -> Iterator[str]:
    """The order of work lists a supervisor only when it calls a model, which may be after its first delegate."""
    yield from [run.turns[0].agent] if run.turns[0].agent != run.agents[0] else []
    yield from run.agents


def _path(agents: Sequence[str]) -> str:
    return " > ".join(agents[:20])


def known_agents(*agents: str, router: str | None = None, field: str | None = None, name: str | None = None) -> Check:
    """No other agent ran, or was named in a hand-off tool call, or in what `router` gave (in its `field`)."""
    known = {due(each) for each in (*agents, *filter(None, [router]))}

    def test(_: Attempt, run: Run) -> CheckResult:
        if not run.turns:
            return _NO_AGENTS
        named = [*run.agents, *filter(None, (target_of(call.name, call.arguments) for call in run.calls))]
        for turn in run.turns:
            if turn.agent == router and not turn.error:
                if turn.output is None:
                    return CheckResult(None, f"the trace does not hold what {router} gave")
                if (choice := pick(turn.output, field)) is ABSENT:
                    return CheckResult(False, f"what {router} gave has no `{field}`")
                choices = map(as_text, choice if type(choice) is list else [choice or ""])
                named += [each for each in choices if due(each) not in _ENDINGS]
        unknown = [each for each in named if due(each) not in known]
        return verdict(not unknown, lambda: f"there is no agent {quoted(unknown[0])}")

    return _on_run("known_agents", name, test, router)


def tools(
    *calls: Any,
    order: Literal["in_order", "any", "exact"] = "in_order",
    never: Sequence[str] = (),
    agent: str | None = None,
    name: str | None = None,
) -> Check:
    """These calls, or else the case's `tools`, succeeded. Each is a name, or a name and some of its arguments."""
    if order not in ("in_order", "any", "exact"):
        raise InputError("tools()", f"there is no order {order!r}", "Give 'in_order', 'any' or 'exact'.")
    banned, fixed = [never] if isinstance(never, str) else never, list(map(_wanted, calls))

    def test(attempt: Attempt, run: Run) -> CheckResult | None:
        listed = fixed or attempt.case.tools
        if listed is None and not banned:
            return None
        tried = [call for call in run.calls if call.kind == "tool" and agent in (None, run.agent_of(call))]
        if wrong := [call.name for call in tried if call.name in banned]:
            return CheckResult(False, f"{wrong[0]} must not be called")
        wanted, made = list(map(_wanted, listed or ())), [call for call in tried if not call.error]
        if listed is None or _matched(wanted, made, order):
            return PASSED
        if any(call.arguments is None and (call.name, True) in [(n, bool(a)) for n, a in wanted] for call in made):
            return CheckResult(None, "the trace does not hold the tools' arguments")
        got = _calls([(call.name, call.arguments) for call in made])
        return CheckResult(False, f"expected {_calls(wanted)}, got {got}")

    return _on_run("tools", name, test, agent)


def _wanted(call: Any) -> Wanted:
    match call:
        case str():
            return call, {}
        case [str() as tool, Mapping() as arguments] | {"name": str() as tool, "arguments": Mapping() as arguments}:
            return tool, plain(arguments)
        case {"name": str() as tool, **rest} if not rest:
            return tool, {}
    raise InputError("tools()", f"{quoted(call)} is no tool call", 'Give "name" or ("name", {"argument": value}).')


def _calls(calls: Sequence[tuple[str, Any]]) -> str:
    return ", ".join(f"{name}({quoted(given)[:100]})" if given else name for name, given in calls[:12]) or "no call"


def _fits(wanted: Wanted, call: Call) -> bool:
    """Some senders record a tool's only argument without its name."""
    bare = len(wanted[1]) == 1 and call.arguments is not None and type(call.arguments) is not dict
    given = (call.arguments if bare else pick(call.arguments, key) for key in wanted[1])
    return call.name == wanted[0] and all(map(alike, given, wanted[1].values()))


def _matched(wanted: list[Wanted], made: list[Call], order: str) -> bool:
    if order == "exact":
        return len(wanted) == len(made) and all(map(_fits, wanted, made))
    if order == "in_order":
        rest = iter(made)
        return all(any(_fits(each, call) for call in rest) for each in wanted)
    holders: dict[int, Wanted] = {}

    def place(each: Wanted, seen: set[int]) -> bool:
        """A call answers for one wish, so a looser wish gives way to one that only this call fits."""
        for index, call in enumerate(made):
            if index not in seen and _fits(each, call):
                seen.add(index)
                if index not in holders or place(holders[index], seen):
                    holders[index] = each
                    return True
        return False

    return all(place(each, set()) for each in wanted)


def carries(*fields: str, sender: str | None = None, receiver: str | None = None, name: str | None = None) -> Check:
    """On each hand-off, or those of these agents, the fields arrive filled and as the sender gave them.

    In prose, the value that the case's input has for a field must be in the text.
    """
    if not fields:
        raise InputError("carries()", "no field is named", 'Write it as carries("order_id", receiver="billing").')

    def test(attempt: Attempt, run: Run) -> CheckResult | None:
        unknown = found = None
        for handoff in run.handoffs:
            at = run.turns[handoff.sender].agent, run.turns[handoff.receiver].agent
            if (
                sender in (None, at[0])
                and receiver in (None, at[1])
                and (handoff.kind != "return" or (sender and receiver))
            ):
                for field in fields:
                    carried, problem = _carried(attempt, run, handoff, field)
                    found = CheckResult(carried, f"`{field}` {problem} from {at[0]} to {at[1]}", at)
                    if carried is False:
                        return found
                    unknown = found if carried is None else unknown
        return unknown or (PASSED if found else None if run.turns else _NO_AGENTS)

    return _on_run("carries", name, test, sender, receiver)


def _carried(attempt: Attempt, run: Run, handoff: Handoff, field: str) -> tuple[bool | None, str]:
    arrived = run.turns[handoff.receiver].input if handoff.kind == "pass" else None
    got = next((each for p in (handoff.payload, arrived) if (each := pick(p, field)) is not ABSENT), ABSENT)
    gave = pick(run.turns[handoff.sender].output, field) if handoff.kind == "pass" else ABSENT
    if handoff.payload is None:
        return None, "was not recorded"
    if type(handoff.payload) is str:
        if (value := pick(attempt.case.input, field) if gave is ABSENT else gave) is ABSENT:
            return None, "has no known value to look for in the prose"
        text = handoff.payload.casefold()
        return all(
            as_text(each).casefold() in text for each in (value if type(value) is list else [value])
        ), "is missing"
    if got is ABSENT or not filled(got):
        return False, "is missing" if got is ABSENT else "is empty"
    return gave is ABSENT or alike(
        got, gave
    ), f"changed from {quoted(gave)} to {quoted(got)}" if gave is not ABSENT else ""


def wrote(
    key: str, value: Any = ABSENT, *, agent: str | None = None, after: str | None = None, name: str | None = None
) -> Check:
    """The key was written on the blackboard, only by `agent` and only after the key `after`; and last as `value`."""

    def test(_: Attempt, run: Run) -> CheckResult:
        calls = [call for call in run.calls if call.name == BOARD]
        if any(type(call.arguments) is not dict for call in calls):
            return CheckResult(None, "the trace does not hold what was written")
        keys = [call.arguments.get("key") for call in calls]
        if key not in keys:
            return CheckResult(False, f"`{key}` was never written")
        writes = [call for call, each in zip(calls, keys, strict=True) if each == key]
        if others := [run.agent_of(call) for call in writes if agent not in (None, run.agent_of(call))]:
            return CheckResult(False, f"`{key}` was written by {others[0]}, and not by {agent} alone")
        if after is not None and after not in keys[: keys.index(key)]:
            return CheckResult(False, f"`{key}` was written before `{after}`")
        last = writes[-1].arguments.get("value")
        return verdict(
            value is ABSENT or alike(last, plain(value)), lambda: f"`{key}` is {quoted(last)}, and not {quoted(value)}"
        )

    return _on_run("wrote", name, test, agent)


def budget(
    *,
    steps: int | None = None,
    tokens: int | None = None,
    usd: float | None = None,
    seconds: float | None = None,
    name: str | None = None,
) -> Check:
    """Steps are agents' turns, model calls and tool calls."""
    limits = {"steps": steps, "tokens": tokens, "usd": usd, "seconds": seconds}
    if all(limit is None for limit in limits.values()):
        raise InputError("budget()", "no limit is given", f"Give any of {listing(list(limits))}.")

    def test(attempt: Attempt, run: Run) -> CheckResult:
        total = totals(run, attempt.settings.prices)
        read, written = total.input_tokens, total.output_tokens
        used = {
            "steps": sum(1 + len(turn.earlier) for turn in run.turns) + len(run.calls),
            "tokens": None if read is None or written is None else read + written,
            "usd": total.cost_usd,
            "seconds": (run.end - run.start) / 1e9,
        }
        for what, limit in limits.items():
            if limit is not None and (amount := used[what]) is not None and amount > limit:
                return CheckResult(False, f"{amount:,g} {what}, and the budget is {limit:,g}")
        unknown = [what for what, limit in limits.items() if limit is not None and used[what] is None]
        return (
            CheckResult(None, f"the spans do not give the {unknown[0].replace('usd', 'cost')}") if unknown else PASSED
        )

    return _on_run("budget", name, test)


def no_findings(*kinds: str, name: str | None = None) -> Check:
    """The run has none of these findings, or else none at all."""

    def test(attempt: Attempt, run: Run) -> CheckResult:
        known, found = attempt.settings.findings.kinds, findings_of(run, attempt.settings)
        banned = [known_kind(kind, known, "no_findings()") for kind in kinds] or known
        unusable = next((each for each in found if each.kind == "unusable_trace"), None)
        if first := next((each for each in found if each.kind in banned and (kinds or each is not unusable)), None):
            return CheckResult(False, f"{first.kind}: {first.text}")
        return CheckResult(None, unusable.text) if unusable else PASSED

    return _on_run("no_findings", name, test)
