import json
import socket

import pytest

from benchmarks.simulation.systems import Fault
from tests.worlds import check, system
from whobroke.live import lifecycle
from whobroke.live.tracker import Tracker
from whobroke.model.change import Acceptance
from whobroke.model.clock import DAY, MINUTE, SECOND, to_datetime
from whobroke.model.live_settings import AlertSettings, Route
from whobroke.model.problem import Problem
from whobroke.notify.dispatcher import deliver, undeliverable
from whobroke.notify.routes import destinations
from whobroke.report.problems import incident_problem
from whobroke.store import outbox
from whobroke.store.database import Store

NOW = 20_000 * DAY


@pytest.fixture
def tracker(tmp_path):
    def make(**routes):
        settings = AlertSettings(link="https://whobroke.example/", routes=routes)
        return Tracker(
            Store(tmp_path / "store.db", create=True), settings, destinations(settings, {"WHOBROKE_PAGERDUTY_KEY": "k"})
        )

    return make


def see(tracker, *problems):
    with tracker.store.writing():
        tracker.reconcile(["rule"], problems, NOW)


def rule(**traits):
    return Problem(
        **{"kind": "rule", "key": "r", "title": "t", "workflows": ["shop"], "components": ["billing"]} | traits
    )


@pytest.mark.parametrize(
    ("traits", "reached"),
    [
        ({}, "all shop billing"),
        ({"pages": True, "components": ["search"]}, "all pager shop"),
        ({"severity": "critical", "workflows": ["lab"]}, "all critical billing manager"),
    ],
)
def test_routes_choose_their_alerts_and_each_hears_of_the_end(tracker, hook, traits, reached):
    chosen = {
        "all": {},
        "pager": {"to": "pagerduty"},
        "critical": {"severity": "critical"},
        "shop": {"workflows": ["Sh*"]},
    }
    chosen |= {"billing": {"components": ["billing"]}, "manager": {"only": "escalations"}}
    made = tracker(
        **{name: Route(**{"to": "webhook", "url": f"{hook.url}/{name}"} | more) for name, more in chosen.items()}
    )
    see(made, rule(**traits))
    see(made)
    deliver(made.store, made.routes, lambda: NOW)
    assert sorted(each.path[1:] for each in hook.requests) == sorted(reached.split() * 2)


@pytest.mark.parametrize(
    ("fault", "pages"), [(Fault("drops", "finder", 9, 0.8), True), (Fault("verbose", "writer", 9, 0.5), False)]
)
def test_harm_to_users_pages_and_cost_does_not(fault, pages):
    (incident,) = check(system(fault)).incidents
    metrics, time = tuple(each.metric for each in incident.evidence if each.breached), to_datetime(NOW)
    assert incident_problem(incident, Acceptance("", "", "", time, time, metrics, "")).pages == pages
    incident.causes[0].component, incident.severity = "traffic", "degraded"
    assert not incident_problem(incident, Acceptance("", "", "", time, time, metrics, "")).pages


@pytest.mark.parametrize(
    ("answers", "seconds", "state"),
    [
        pytest.param([(500, {}), (503, {})], [0, 2, 6], "sent", id="backs off"),
        pytest.param([(429, {"retry-after": "30"})], [0, 30], "sent", id="waits as asked"),
        pytest.param(
            [(429, {"retry-after": f"{to_datetime(NOW + 9 * SECOND):%a, %d %b %Y %X} GMT"})],
            [0, 9],
            "sent",
            id="until a date",
        ),
        pytest.param([(404, {})], [0, 2], "sent", id="a refusal is tried again"),
        pytest.param([(302, {"location": "/elsewhere"})], [0, 2], "sent", id="a redirect is not followed"),
    ],
)
def test_retries_follow_the_answer(tracker, hook, answers, seconds, state):
    made, tried = tracker(one=Route("slack", hook.url)), []
    see(made, rule())
    hook.answers = list(answers)
    for second in range(40):
        deliver(made.store, made.routes, lambda second=second: NOW + second * SECOND)
        tried += [second] * (len(hook.requests) - len(tried))
    assert (tried, outbox.counts(made.store)[state]) == (seconds, 1)
    assert ({each.path for each in hook.requests}, undeliverable(made.store, made.routes, NOW + DAY)) == ({"/"}, [])


def test_an_acknowledged_pagerduty_alert_pages_again_when_it_worsens(tracker, hook):
    made = tracker(pager=Route("pagerduty", hook.url))
    see(made, rule(pages=True))
    made.decide(lifecycle.case_id(rule()), "ack", "on it", "", NOW)
    see(made, rule(pages=True, severity="critical"))
    deliver(made.store, made.routes, lambda: NOW)
    assert [each["event_action"] for each in hook.taken()] == ["trigger", "acknowledge", "resolve", "trigger"]


def test_an_end_never_overtakes_its_beginning_and_a_dead_route_holds_up_no_other(tracker, hook):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        made = tracker(
            dead=Route("webhook", f"http://127.0.0.1:{closed.getsockname()[1]}/secret"), live=Route("webhook", hook.url)
        )
        see(made, rule(pages=True))
        see(made)
        hook.answers = [(503, {})]
        for now in (NOW, NOW + MINUTE):
            deliver(made.store, made.routes, lambda now=now: now)
    assert [each["event"] for each in hook.taken()] == ["opened", "resolved"]
    assert hook.taken()[0]["link"] == f"https://whobroke.example/incidents/{lifecycle.case_id(rule())}"
    (seen,) = undeliverable(made.store, made.routes, NOW + 5 * MINUTE)
    assert (seen.key, seen.pages, "secret" in repr(seen)) == ("dead", True, False)


def test_long_and_marked_up_text_fits_each_service_and_mentions_no_one(tracker, hook):
    apprise = Route("apprise", f"{hook.url.replace('http', 'json')}/apprise")
    made = tracker(
        slack=Route("slack", f"{hook.url}/slack"), pager=Route("pagerduty", f"{hook.url}/pager"), other=apprise
    )
    text = "@everyone <!here> [a](http://b) \x1b\ud800" * 999
    see(made, rule(title=text, evidence=[text] * 99, pages=True))
    deliver(made.store, made.routes, lambda: NOW)
    (slack,), (pager,), (other,) = (hook.taken(f"/{name}") for name in ("slack", "pager", "apprise"))
    assert max(len(block["text"]["text"]) for block in slack["blocks"]) <= 3000
    assert len(pager["payload"]["summary"]) <= 1024
    assert not [
        sign
        for sign in ("@", "<", "](", "http://b", "\\u001b")
        if sign in json.dumps([other["title"], other["message"]])
    ]


def test_the_test_alert_says_which_route_fails(whobroke, hook):
    assert "no route is set up" in whobroke("alert", "test").stderr
    hook.answers = [(404, {})]
    done = whobroke("alert", "test", env={"WHOBROKE_SLACK_URL": hook.url, "WHOBROKE_WEBHOOK_URL": hook.url})
    assert (done.returncode, done.stdout, hook.taken()[0]["event"]) == (
        1,
        "slack: HTTP 404\nwebhook: delivered\n",
        "test",
    )
