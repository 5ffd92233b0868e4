import re
from dataclasses import dataclass

import pytest

from tests.evals.apps import think
from whobroke import agent, tool
from whobroke.evals import Case, Suite, checks, run
from whobroke.model.errors import InputError


def outcome(check, target, case):
    report = run(Suite("s", target=target, cases=[case], checks=[check])).report
    return {1: True, 0: False, None: None}[report["pass_rate"]]


@dataclass
class Answer:
    city: str


def asserts(output):
    assert output == "yes"


async def awaited(output, expected):
    return output == expected, "they differ"


NEEDS_ID = {"type": "object", "required": ["id"]}


@pytest.mark.parametrize(
    ("check", "output", "expected", "passed"),
    [
        (checks.exact(), " Paris\n", "Paris", True),
        (checks.exact(), "paris", "Paris", False),
        (checks.exact(ignore_case=True), "paris", "Paris", True),
        (checks.exact(), 42, "42", True),
        (checks.exact(), "007", "7", False),
        (checks.exact(), True, 1, False),
        (checks.exact(), 0, 0, True),
        (checks.exact(), None, "", False),
        (checks.exact(), "x", None, None),
        (checks.exact(), Answer("Rome"), {"city": "Rome"}, True),
        (checks.exact(field="city"), '{"city": "Rome"}', "Rome", True),
        (checks.exact(field="city"), {"city": "Rome", "n": 1}, {"city": "Rome", "n": 2}, True),
        (checks.exact(field="city"), {}, "Rome", False),
        (checks.close(absolute=0.1), 1.1, 1.0, True),
        (checks.close(relative=0.01), "102", 100, False),
        (checks.close(absolute=9), float("nan"), 1, False),
        (checks.close(), 1, "1,5", None),
        (checks.pattern(r"A-\d+"), {"id": "A-12"}, None, True),
        (checks.pattern(re.compile("sorry", re.I), absent=True), "Sorry!", None, False),
        (checks.pattern(), "in Paris", "Par.s", True),
        (checks.schema(NEEDS_ID), '{"id": 1}', None, True),
        (checks.schema(NEEDS_ID), "{'id': 1}", None, False),
        (checks.schema(NEEDS_ID), {}, None, False),
        (lambda output: len(output) < 3, "long", None, False),
        (lambda output: re.search("z", output), "long", None, None),
        (lambda output: 0.7, "x", None, None),
        (lambda output: output["missing"], {}, None, None),
        (asserts, "no", None, False),
        (asserts, "yes", None, True),
        (awaited, "a", "a", True),
    ],
)
def test_outcome(check, output, expected, passed):
    assert outcome(check, lambda _: output, Case("in", expected)) is passed


@tool
def search(city, limit=3):
    return ["hotel"]


@tool
def book(hotel):
    if hotel == "full":
        raise ValueError("no room")
    return "booked"


@tool
def transfer_to_ghost():
    raise KeyError("ghost")


@agent
def triage(request):
    think()
    return {"next": request.get("next", "hotels"), "city": request["city"], "nights": 2, "wishes": []}


@agent
def hotels(plan):
    think()
    search(plan["city"])
    search("Oslo", limit=1)
    book("Ritz")
    with pytest.raises(ValueError, match="no room"):
        book("full")
    return "done"


def app(request):
    if request.get("ghost"):
        with pytest.raises(KeyError):
            transfer_to_ghost()
    return hotels(triage(request) | {"nights": 3})


ROME = {"city": "Rome"}


@pytest.mark.parametrize(
    ("check", "case", "passed"),
    [
        (checks.route("triage", "hotels", exact=True), Case(ROME), True),
        (checks.route("hotels", exact=True), Case(ROME), False),
        (checks.route("hotels", "triage"), Case(ROME), False),
        (checks.route(never=["hotels"]), Case(ROME), False),
        (checks.route(), Case(ROME, route="triage > hotels"), True),
        (checks.route(), Case(ROME, route=["flights"]), False),
        (checks.known_agents("hotels", router="triage", field="next"), Case(ROME), True),
        (checks.known_agents("hotels", router="triage", field="next"), Case(ROME | {"next": "spa"}), False),
        (checks.known_agents("triage", "hotels"), Case(ROME | {"ghost": True}), False),
        (checks.known_agents("triage"), Case(ROME), False),
        (checks.tools(("search", ROME), "book"), Case(ROME), True),
        (checks.tools("book", "search"), Case(ROME), False),
        (checks.tools("book", "search", ("search", ROME), order="any"), Case(ROME), True),
        (checks.tools("book", "book", order="any"), Case(ROME), False),
        (checks.tools("search", "book", order="exact"), Case(ROME), False),
        (checks.tools(("book", {"hotel": "full"})), Case(ROME), False),
        (checks.tools(never=["book"]), Case(ROME), False),
        (checks.tools("search", agent="triage"), Case(ROME), False),
        (checks.tools(), Case(ROME, tools=[{"name": "search", "arguments": {"limit": 1}}]), True),
        (checks.carries("city"), Case(ROME), True),
        (checks.carries("nights"), Case(ROME), False),
        (checks.carries("wishes", receiver="hotels"), Case(ROME), False),
        (checks.carries("budget", sender="triage"), Case(ROME), False),
        (checks.carries("city", receiver="flights"), Case(ROME), None),
        (checks.budget(steps=8, tokens=200), Case(ROME), True),
        (checks.budget(steps=7), Case(ROME), False),
        (checks.budget(tokens=199), Case(ROME), False),
        (checks.budget(usd=100), Case(ROME), None),
        (lambda run: run.agents[-1] == "hotels", Case(ROME), True),
    ],
)
def test_trajectory(check, case, passed):
    assert outcome(check, app, case) is passed


@pytest.mark.parametrize(("note", "passed"), [("Two nights in Rome.", True), ("Two nights.", False)])
def test_a_field_is_followed_into_prose(note, passed):
    def prose(request):
        return agent("second")(str)(agent("first")(lambda _: note)(request))

    assert outcome(checks.carries("city"), prose, Case(ROME)) is passed


def test_without_spans_a_trajectory_is_not_scored():
    assert outcome(checks.budget(steps=5), str, Case("x")) is None


def test_a_case_with_nothing_expected_does_not_pass_on_its_trajectory():
    suite = Suite("s", target=app, cases=[Case(ROME)], checks=[checks.exact(), checks.budget(steps=50)])
    assert run(suite).report["unscored_reasons"] == {"exact: the case has no expected value": 1}


def test_a_plain_span_is_an_agent_if_the_suite_names_it():
    from opentelemetry import trace

    def graph(request):
        with trace.get_tracer("graph").start_as_current_span("graph"):
            trace.get_tracer("graph").start_span("rules").end()
            return triage(request)

    assert outcome(checks.route("rules", "triage"), graph, Case(ROME)) is True


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Suite("s", checks=[lambda answer: True]), "nothing is known by the name 'answer'"),
        (lambda: Suite("s", checks=[checks.exact]), "named and not called"),
        (lambda: Suite("s", checks=[]), "no checks"),
        (lambda: Suite("s", trials=0), "trials must be"),
        (lambda: checks.pattern("("), "no regular expression"),
        (lambda: checks.schema({"type": "thing"}), "not a JSON Schema"),
        (lambda: checks.tools(7), "no tool call"),
        (checks.budget, "no limit"),
    ],
)
def test_a_mistake_in_a_suite_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
