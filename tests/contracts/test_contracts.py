import asyncio
import copy
import json
import math
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.history import write_history
from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.worlds import SETTINGS, at, check, system
from whobroke.batch.drafting import learn_contracts
from whobroke.contracts import reading, verify_sender
from whobroke.contracts.contract import Contract
from whobroke.contracts.drafts import Drafts
from whobroke.contracts.files import read_contracts, read_inputs, stem
from whobroke.contracts.tally import at_least, verify_runs
from whobroke.contracts.usage import usage
from whobroke.ingest.handoffs import credit_fields, link_turns
from whobroke.model.errors import InputError
from whobroke.model.run import Run, Turn

GOOD = {"id": 7, "constraints": ["a"], "checked": True, "evidence": [{"as_of": "May"}, {"as_of": "June"}]}
TERMS = {"version": 1, "sender": "a", "consumer": "b"}


def run_of(number, *turns):
    """Each turn is an agent, its input and its output."""
    made = [Turn(agent, 10 * n, 10 * n + 5, input=given, output=gave) for n, (agent, given, gave) in enumerate(turns)]
    credit_fields(handoffs := link_turns(made), made, {})
    return Run(id=str(number), workflow="w", start=0, end=99, turns=made, calls=[], handoffs=handoffs, agents=[])


def handing(payloads):
    return [run_of(n, ("a", f"job {n}", each), ("b", each, "done")) for n, each in enumerate(payloads)]


def learnt(runs):
    drafts = Drafts(0)
    for run in runs:
        drafts.add(run)
    return [Contract(json.loads(json.dumps(drafts.schema(key))), "draft") for key in drafts.boundaries]


def broken(runs, contracts):
    return [(each.sender, each.path, each.expected, each.actual) for each in verify_runs(runs, contracts).broken]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"note": "a new field"}, []),
        ({"id": 7.5, "constraints": ["a", "b", "c"]}, []),
        ({"constraints": []}, [("constraints", "filled in at least 97% of payloads", "empty")]),
        ({"constraints": ...}, [("constraints", "present", "missing")]),
        ({"id": "7"}, [("id", "number", "string")]),
        ({"checked": False}, [("checked", "true", "false")]),
        ({"evidence": [{"as_of": "May"}, {"asOf": "June"}]}, [("evidence[].as_of", "present", "missing")]),
    ],
)
def test_a_draft_catches_what_a_consumer_would_miss(change, found):
    payload = {key: value for key, value in (GOOD | change).items() if value is not ...}
    assert broken(handing([payload] * 50), learnt(handing([GOOD] * 1000))) == [("a", *each) for each in found]


def test_a_recent_fault_shows_behind_a_long_healthy_past_and_a_stray_payload_does_not():
    contracts, bad = learnt(handing([GOOD] * 1000)), GOOD | {"constraints": []}
    (found,) = verify_runs(handing([GOOD] * 3000 + [bad, GOOD] * 20), contracts).broken
    assert (found.count, found.n, found.latest_only) == (20, 50, True)
    assert not broken(handing([GOOD] * 48 + [bad, "oops"]), contracts)
    assert [verify_runs(handing([GOOD] * n), contracts).contracts[0].state for n in (0, 2, 20)] == [
        "unknown",
        "unknown",
        "holds",
    ]


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9, 0.99])
def test_sampling_alone_breaks_no_draft(share):
    rng = random.Random(share)

    def sample(count):
        return handing([{"id": 1, **({"tags": ["x"]} if rng.random() < share else {})} for _ in range(count)])

    assert not any(broken(sample(size), learnt(sample(base))) for base in (30, 100, 500) for size in (50, 50, 600))


def test_under_shared_state_the_writer_is_charged_unless_its_field_was_lost_on_the_way():
    def runs(wrote, passed, count):
        state = {"plan": wrote}
        return [
            run_of(n, ("a", {}, state), ("b", state, out := {"plan": passed, "n": 1}), ("c", out, ""))
            for n in range(count)
        ]

    contracts = learnt(runs(["x"], ["x"], 300))
    for wrote, charged in (([], [("a", "b"), ("a", "c")]), (["x"], [("b", "c")])):
        assert [(each.sender, each.consumer) for each in verify_runs(runs(wrote, [], 50), contracts).broken] == charged


def test_a_flag_that_only_chose_the_route_is_no_rule():
    verdicts = [{"approved": n % 2 == 0} for n in range(400)]
    runs = [
        run_of(n, ("a", "x", each), ("b" if each["approved"] else "c", each, "")) for n, each in enumerate(verdicts)
    ]
    assert not any("const" in each.schema["properties"]["approved"] for each in learnt(runs))


JSON = st.recursive(
    st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner | st.none(), max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(JSON, min_size=1, max_size=3))
def test_a_draft_holds_on_what_it_was_learnt_from(payloads):
    runs = handing(payloads * 30)
    assert not broken(runs, learnt(runs))
    assert usage(runs, [])[0].payloads == len(runs)


@given(st.integers(1, 60), st.integers(0, 60), st.floats(0.001, 0.9))
def test_the_binomial_tail(n, count, share):
    exact = sum(math.comb(n, k) * share**k * (1 - share) ** (n - k) for k in range(count, n + 1))
    if n * share < count <= n:
        assert at_least(count, n, share) == pytest.approx(exact, rel=1e-6)


@given(st.text(), st.text())
def test_any_names_give_one_plain_file_name(one, other):
    assert re.fullmatch(r"[a-z0-9_][a-z0-9_-]{0,140}", stem(one, other))
    assert stem(one, other) != stem(one + "A", other) != stem(one + "a", other)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"x-whobroke": {},}', r"c\.json:1: is not JSON"),
        ("[]", "is not a contract"),
        (json.dumps({"x-whobroke": {"sender": "a"}}), "missing required field `consumer`"),
        (json.dumps({"x-whobroke": TERMS | {"version": 2}}), "Upgrade whobroke"),
        (json.dumps({"x-whobroke": TERMS, "type": "lsit"}), "is not a JSON Schema"),
        (json.dumps({"x-whobroke": TERMS, "properties": {"n": {"x-filled": 95}}}), "at 'n'"),
        (json.dumps({"x-whobroke": TERMS, "x_filled": 0.9}), "Did you mean"),
        (json.dumps({"x-whobroke": TERMS, "$ref": "elsewhere.json"}), "cannot be applied"),
    ],
)
def test_a_contract_that_is_wrong(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(InputError, match=message):
        verify_runs(handing([GOOD]), read_contracts(tmp_path))


def test_the_senders_own_function_is_held_to_every_consumer(tmp_path):
    runs = [run_of(n, ("a", {"n": n, "password": "hunter2"}, GOOD), ("bc"[n % 2], GOOD, "")) for n in range(600)]
    learn_contracts(runs, SETTINGS, tmp_path, None, 50, False)
    assert "hunter2" not in (tmp_path / "a.inputs.jsonl").read_text()
    seen = []

    async def as_before(job):
        await asyncio.sleep(0)
        seen.append(job["n"])
        return json.dumps(GOOD | {"new": 1})

    verify_sender("a", as_before, contracts=tmp_path)
    assert len(set(seen)) == 50
    with pytest.raises(AssertionError) as raised:
        verify_sender("a", lambda _: GOOD | {"constraints": [], "id": None}, contracts=tmp_path)
    for part in ("b: constraints: expected filled", "c: constraints", "b: id: expected number; null in", "c: id"):
        assert part in str(raised.value)
    with pytest.raises(AssertionError, match="expected a result; KeyError"):
        verify_sender("a", lambda job: job["gone"], contracts=tmp_path)
    with pytest.raises(AssertionError, match="too few inputs"):
        verify_sender("a", lambda _: GOOD, inputs=[], contracts=tmp_path)
    with pytest.raises(InputError, match="no contract is about"):
        verify_sender("z", dict, contracts=tmp_path)


def test_monitor_watches_an_invariant_that_no_other_metric_shows(tmp_path):
    runs = list(play(system(days=10)))
    for turn in (turn for run in runs if run.start > at(8) for turn in run.turns if turn.agent == "planner"):
        if isinstance(turn.output, dict):
            turn.output["items"][:] = ["meti"] * len(turn.output["items"])
    rule = {"properties": {"items": {"items": {"const": "item"}}}}
    (tmp_path / "c.json").write_text(
        json.dumps({"x-whobroke": TERMS | {"sender": "planner", "consumer": "finder"}, **rule})
    )
    assert not check(runs).incidents
    (incident,) = check(runs, settings=replace(SETTINGS, contracts=str(tmp_path))).incidents
    assert (incident.causes[0].component, incident.fault) == ("planner", "broken hand-off")
    assert incident.evidence[0].metric == "agent:planner@finder/fidelity"


def test_declared_reads():
    contract = Contract({"x-whobroke": TERMS | {"reads": ["evidence[].as_of", "region", "id"]}}, "c")
    (found,) = usage(handing([GOOD | {"evidence": [{"as_of": "May", "kind": "x"}]}] * 5), [contract])
    assert [each.path for each in found.never_read] == ["constraints", "checked", "evidence[].kind"]
    assert [each.path for each in found.not_sent] == ["region"]
    assert usage(handing([GOOD] * 40), learnt(handing([GOOD] * 40)))[0].never_read is None


APP = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from whobroke import agent
from whobroke.contracts import reading
import sys
assert not {"numpy", "jsonschema", "click"} & set(sys.modules)
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))

@agent
def sender(job):
    return {"id": 1, "notes": "long", "evidence": [{"as_of": "May", "kind": "x"}], "more": {"a": 1}}

@agent
def receiver(brief):
    brief = reading(brief)
    return [each["as_of"] for each in brief["evidence"]], brief.get("region"), json.dumps(brief["more"])

with trace.get_tracer("app").start_as_current_span("job"):
    receiver(sender("go"))
"""


def test_recorded_reads(whobroke):
    app = subprocess.run([sys.executable, "-c", APP], capture_output=True, check=True)
    (found,) = whobroke("contract", "report", "-", "--json", stdin=app.stdout).json["boundaries"]
    assert [each["path"] for each in found["never_read"]] == ["id", "notes", "evidence[].kind"]
    assert ([each["path"] for each in found["not_sent"]], found["reads"]) == (["region"], "recorded")


def test_the_wrapper_changes_nothing_for_the_app():
    wrapped = reading(GOOD)
    assert wrapped == copy.deepcopy(wrapped) == {**wrapped} == json.loads(json.dumps(wrapped)) == GOOD
    assert (repr(wrapped), reading("text"), wrapped.get("none", 3)) == (repr(GOOD), "text", 3)


def test_the_commands(whobroke, tmp_path):
    write_history(
        tmp_path / "t", play(system(Fault("drops", "planner", 3, 1), days=4, runs_per_day=60, topology="fan-out"))
    )
    assert "contract learn" in whobroke("contract", "verify", "t").stderr
    assert whobroke("contract", "learn", "t", "--baseline-until", "2030-01-10").returncode == 0
    assert whobroke("contract", "verify", "t", "--until", "2030-01-10", "--require-evidence").returncode == 0
    done = whobroke("contract", "verify", "t", "--json")
    named = {(each["sender"], each["consumer"], each["path"]) for each in done.json["broken"]}
    assert (done.returncode, named) == (1, {("planner", "finder", "items"), ("planner", "checker", "items")})
    edited = tmp_path / "whobroke-contracts/planner--finder.json"
    edited.write_text(text := edited.read_text().replace("What", "All that"))
    assert "kept as it was" in whobroke("contract", "learn", "t").stdout
    assert edited.read_text() == text


def test_contracts_and_inputs_of_format_version_1_still_open():
    def sender(claim, constraints=("a rule",)):
        return {"claim": claim, "constraints": list(constraints), "summary": "A claim."}

    folder = Path(__file__).parents[1] / "data/version-1/contracts"
    claims = [claim for claim, _ in read_inputs(folder / "assembly.inputs.jsonl")]
    verify_sender("assembly", sender, inputs=claims * 20, consumer="eligibility", contracts=folder)
    with pytest.raises(AssertionError, match="eligibility: constraints: expected filled"):
        verify_sender("assembly", lambda c: sender(c, ()), inputs=claims * 20, consumer="eligibility", contracts=folder)


def test_names_as_people_type_them():
    contract = Contract({"x-whobroke": TERMS | {"sender": "A ", "consumer": "B"}, "required": ["region"]}, "c")
    assert [(each.sender, each.path) for each in verify_runs(handing([GOOD] * 5), [contract]).broken] == [
        ("a", "region")
    ]
