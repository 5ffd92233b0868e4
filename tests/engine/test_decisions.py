from benchmarks.simulation.systems import Fault
from benchmarks.simulation.traffic import play
from tests.worlds import at, check, culprits, system
from whobroke.model.change import Acceptance, Announcement, Decisions
from whobroke.model.clock import parse_time, to_datetime

VERBOSE = Fault("verbose", "finder", 8, 0.7)


def accepted_on_day_ten(runs):
    (incident,) = check([run for run in runs if run.end <= at(10)]).incidents
    metrics = tuple(each.metric for each in incident.evidence if each.breached)
    since = to_datetime(parse_time(incident.onset))
    return Decisions(
        accepted=[Acceptance(incident.id, "simulated", "finder", since, to_datetime(at(10)), metrics, "meant")]
    )


def test_an_accepted_level_is_normal_and_the_rest_is_still_watched():
    runs = list(play(system(VERBOSE, Fault("fails", "search", 15, 1), days=17)))
    report = check(runs, decisions=accepted_on_day_ten(runs))
    assert [(i.causes[0].component, i.state) for i in report.incidents] == [
        ("search", "diagnosed"),
        ("finder", "accepted"),
    ]


def test_a_further_step_past_an_accepted_level_breaches():
    runs = [*play(system(VERBOSE, days=14)), *play(system(Fault("verbose", "finder", 0, 2.5), days=16), 14.0)]
    report = check(runs, decisions=accepted_on_day_ten(runs))
    assert [(i.causes[0].component, i.is_open) for i in report.incidents] == [("finder", True), ("finder", False)]


def test_an_announcement_covers_only_what_it_expects_and_when():
    def report(fault, day=8):
        change = Announcement(to_datetime(at(day)), "deploy", "longer notes", "finder", expect=("cost", "latency"))
        return check(system(fault, days=14), decisions=Decisions(change=[change]))

    assert (report(VERBOSE).status, report(VERBOSE).incidents[0].accepted_because) == (
        "nominal",
        "announced: longer notes",
    )
    assert report(VERBOSE, day=4).status != "nominal"
    harmed = report(Fault("drops", "finder", 8, 1))
    assert (harmed.status, culprits(harmed)) == ("critical", ["finder"])
    assert harmed.incidents[0].changes[0].summary == "longer notes"
