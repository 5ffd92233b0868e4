"""Each kind of waste beside an honest system that looks like it. A step of a script takes one second."""

import random
import tomllib

import pytest

from benchmarks.simulation.systems import draw_system
from benchmarks.simulation.traffic import play
from tests.scripts import Does, Think, Use, spans_of
from tests.spans import line, read
from whobroke.model.settings import Settings, load_settings
from whobroke.review.reviewing import review
from whobroke.review.sample import Cache, sample

MINUTE = 60 * 10**9


def prose(rng, words=30):
    return " ".join("".join(rng.choices("bcdfghklm", k=6)) for _ in range(words))


def traces(script, count=60, apart=100):
    """`script(rng, request)` gives one run's turns."""
    rng = random.Random(1)
    requests = [prose(rng) for _ in range(count)]
    return "".join(
        line(spans_of(each, *script(rng, each), number=n, at=apart * n)) for n, each in enumerate(requests, 1)
    )


@pytest.fixture
def reviewed(tmp_path):
    def run(script, count=60):
        (found,) = sample(read(tmp_path, traces(script, count))[0], Settings())
        return review(found, Settings())

    return run


def writer(rng):
    return Does("writer", Think(), Use("look_up", {"q": prose(rng, 3)}, [prose(rng)]), Think(), says=prose(rng))


def choosers(agreement, lopsided=False):
    def script(rng, _):
        topic = rng.choices(range(3), [30, 2, 2] if lopsided else None)[0]
        other = topic if rng.random() < agreement else 0 if lopsided else rng.randrange(3)
        route, kind = {"route": "abc"[topic]}, {"kind": ["pay", "fix", "ask"][other]}
        return Does("router", Think(), says=route), Does("classifier", Think(), says=route | kind), writer(rng)

    return script


def relay(changes):
    return lambda rng, request: (Does("relay", Think(), says=changes(rng, request)), writer(rng))


def checked(passes, **more):
    return lambda rng, _: (
        writer(rng),
        Does("checker", Think(), says={"valid": rng.random() < passes, **{k: v(rng) for k, v in more.items()}}),
    )


def two_calls(second, uses_result):
    def script(rng, request):
        found = f"id{rng.randrange(10**6)}"
        calls = Use("search", {"q": request}, [found]), Use(second, {"q": found if uses_result else request}, "ok")
        return [Does("clerk", *calls, Think(), says=prose(rng))]

    return script


def twins(same):
    def script(rng, request):
        said = prose(rng)
        helpers = (
            Does("one", Think(), says=said, given=request),
            Does("other", Think(), says=said if same else prose(rng), given=request),
        )
        return [Does("boss", Think(), *helpers, Think(), says=prose(rng))]

    return script


def context(*sizes):
    return lambda rng, _: [Does("clerk", *map(Think, sizes), says=prose(rng))]


@pytest.mark.parametrize(
    ("script", "waste", "steps"),
    [
        (choosers(0.97), [("duplicate", "classifier")], [("drop", "classifier")]),
        (choosers(0.6), [], []),
        (choosers(0.2, lopsided=True), [], []),
        (twins(same=True), [("duplicate", "other")], [("drop", "other")]),
        (twins(same=False), [], []),
        (relay(lambda _, request: request.upper()), [("pass_through", "relay")], [("drop", "relay")]),
        (relay(lambda rng, _: prose(rng)), [], []),
        (relay(lambda _, request: " ".join(request.split()[:12])), [], [("merge", "relay")]),
        (
            lambda rng, request: (
                Does("writer", Think(), says=" ".join(request.split()[:12])),
                Does("checker", Think(), says={"valid": rng.random() < 0.8}),
            ),
            [],
            [],
        ),
        (checked(1), [("idle_validator", "checker")], [("drop", "checker")]),
        (checked(0.8), [], []),
        (checked(1, improved=prose), [], []),
        (two_calls("weather", uses_result=False), [("sequential", "clerk")], [("parallel", "clerk")]),
        (two_calls("weather", uses_result=True), [], []),
        (two_calls("book_hotel", uses_result=False), [], []),
        (
            lambda rng, r: (writer(rng), Does("tagger", Think(), says=prose(rng), given=r)),
            [("sequential", "tagger")],
            [("parallel", "tagger")],
        ),
        (context(4000, 4200, 4400), [("resent_context", "clerk")], []),
        (context(4000, 500, 600), [], []),
        (
            lambda rng, _: (writer(rng), Does("formatter", Use("render", "x", "y"), says=prose(rng))),
            [],
            [("merge", "formatter")],
        ),
    ],
)
def test_what_is_waste_and_what_only_looks_like_it(reviewed, script, waste, steps):
    found = reviewed(script)
    assert [(each.kind, each.agents[0]) for each in found.waste if each.kind != "repeats"] == waste
    assert [(each.action, each.agents[0]) for each in found.design.steps] == steps
    assert found.verdict == ("overbuilt" if {"drop", "merge"} & {action for action, _ in steps} else "lean")


def test_too_few_runs_are_not_called_lean_or_overbuilt(reviewed):
    found = reviewed(checked(1), count=10)
    assert (found.verdict, found.waste, found.rules, found.footing["waste"].confidence) == ("unknown", [], "", "low")


def test_the_projection_is_what_the_same_runs_give_without_the_agent(reviewed):
    found, without = reviewed(checked(0.985), 200), reviewed(lambda rng, _: [writer(rng)])
    projected = found.design.projected
    assert [getattr(projected, name).value for name in ("seconds", "handoffs", "tokens", "cost_usd")] == pytest.approx(
        [getattr(without.now, name).value for name in ("seconds", "handoffs", "tokens", "cost_usd")]
    )
    assert projected.reliability.value == found.waste[0].share.value < found.now.reliability.value == 1


def test_a_cache_serves_only_within_its_lifetime_from_when_it_was_filled():
    cache = Cache()
    served = [cache.see("same", "answer", minute * MINUTE) for minute in (0, 4, 8, 59, 61, 2000)]
    assert [len(each) for each in served] == [0, 3, 2, 2, 2, 0]
    assert cache.hits == {"5 minutes": 2, "1 hour": 3, "1 day": 4}


def test_each_failure_is_told_with_what_followed_and_is_charged_where_it_showed(reviewed):
    def script(rng, _):
        luck = rng.random()
        calls = [Use("search", {"q": 1}, error="timed out")] * (luck < 0.3) + [
            Use("search", {"q": 1}, [] if luck > 0.8 else ["a"])
        ]
        error = "JSONDecodeError: no JSON" if 0.5 < luck < 0.6 else None
        return Does("finder", *calls, says=prose(rng)), Does("writer", Think(), says=prose(rng), error=error)

    found = reviewed(script)
    assert {(each.failure, each.where, *each.then, (each.missing or "")[:16]) for each in found.handling} == {
        ("timeout", "search (in finder)", "tried again with success", ""),
        ("empty result", "search (in finder)", "the run went on", "`disclaim_empty`"),
        ("invalid output", "writer", "the run failed", "`retry_on_schema"),
    }
    assert [(each.agent, each.failures.value) for each in found.fragility[:2]] == [("writer", 1), ("finder", 0)]
    assert (found.critical_path, found.waiting_seconds) == (["finder", "writer"], 1)


@pytest.mark.parametrize("seed", range(8))
def test_on_random_systems_the_figures_add_up(seed):
    for each in sample(play(draw_system(seed, 3, 40)), Settings()):
        found = review(each, Settings())
        assert sum(a.on_critical_path for a in found.agents) + found.waiting_seconds <= 1.1 * found.now.seconds.value
        shares = sum(row.failures.value for row in found.fragility if row.failures)
        assert shares * found.failed_runs + found.unplaced_failures == pytest.approx(found.failed_runs)


def test_every_form_keeps_a_name_as_text_and_the_rules_can_be_pasted(whobroke, serve, tmp_path):
    name = "<script>x</script> [a](b) ``` \x1b[2J"
    (tmp_path / "t").write_text(traces(lambda rng, request: (Does(name, Think(), says=request), writer(rng))))
    (tmp_path / "whobroke.toml").write_text('[runs]\nworkflow = "<script>\\n```"')
    said = whobroke("review", "t", "--before", "t", "--markdown", "r.md", "--html", "r.html").stdout
    markdown, html = ((tmp_path / file).read_text() for file in ("r.md", "r.html"))
    assert ("OVERBUILT" in said, "MEASURED" in said, "\x1b" in said + markdown + html) == (True, True, False)
    assert ("<script>" in markdown.partition("````toml")[0], "<script>" in html, "▲ drop" in html) == (
        False,
        False,
        True,
    )
    rules = whobroke("review", "t", "--json").json["workflows"][0]["rules"]
    (tmp_path / "rules.toml").write_text(rules)
    assert len(load_settings(tmp_path / "rules.toml").rules) == len(tomllib.loads(rules)["rules"]) == 3
    whobroke("import", "t")
    page = serve().http.get("/review", params={"workflow": "<script>\n```"}).text
    assert ("gives back what it was given" in page, "<script>" in page) == (True, False)
