"""Gives the verdict on each deploy, and on one version for a pipeline that waits for it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from whobroke.debug import figures
from whobroke.debug.incident import Incident
from whobroke.engine.workflow import Engine
from whobroke.model.clock import HOUR, iso, parse_time
from whobroke.model.names import environment_of, is_production
from whobroke.model.text import plural
from whobroke.model.verdict import Deploy, DeployVerdict, IncidentReport, Report
from whobroke.monitor.detectors.deploys import TUNING, DeployEvidence, DeployWatch
from whobroke.signals.metric import phrases


class VersionVerdict(Struct):
    version: str
    verdict: DeployVerdict
    reason: str
    deploys: list[Deploy]


def deploys_of(engine: Engine, incidents: Sequence[IncidentReport]) -> Iterator[Deploy]:
    if not (data := engine.current):
        return
    known = {each.id: each for each in (*engine.forgotten, *engine.state.incidents)}
    for deploy in engine.progress.deploys:
        standing = data.deploy_detector.standing(deploy, engine.progress.watched)
        harm = next((each for each in incidents if _came_with(deploy, each, known.get(each.id))), None)
        verdict, reason = _verdict(deploy, standing, engine)
        yield Deploy(
            workflow=engine.workflow,
            time=iso(deploy.time),
            version=deploy.version.value if deploy.version else None,
            changes=list(map(figures.change_seen, deploy.changes)),
            verdict="fail" if harm else verdict,
            reason=f"The incident {harm.id} began with it. {harm.summary.removesuffix('.')}." if harm else reason,
            runs=standing.runs,
            side_by_side=standing.side_by_side,
            incident=harm.id if harm else None,
        )


def _came_with(deploy: DeployWatch, report: IncidentReport, incident: Incident | None) -> bool:
    """It is confined to the deploy's version, or began at its time in something that it may have changed."""
    if report.accepted_because or parse_time(report.detected_at) < deploy.time:
        return False
    cause, (low, high) = report.causes[0], map(parse_time, report.onset_interval)
    if deploy.version and (
        named := [value for name, value in (cause.segment or {}).items() if name.endswith("version")]
    ):
        return deploy.version.value in named
    steps = [each.finding.step for each in incident.breaches] if incident else []
    changed = {each.component for each in deploy.changes}
    suspects = [each for each in report.causes if each is cause or each.confidence >= 0.2]
    touched = any(each.component in changed or ("" in changed and each.kind != "traffic") for each in suspects)
    on_time = low - HOUR // 2 <= deploy.time <= high
    in_its_runs = any(step and step.began == deploy.time and step.group == deploy.group for step in steps)
    return in_its_runs or (touched and on_time)


def _verdict(deploy: DeployWatch, standing: DeployEvidence, engine: Engine) -> tuple[DeployVerdict, str]:
    runs = plural(standing.runs, "run")
    state: DeployVerdict = "undecided" if deploy.final else "waiting"
    if standing.doubts:
        worse = phrases(standing.doubts, 3)
        return state, f"After {runs}, this may have got worse, but it is not yet sure: {worse}."
    if engine.state.waiting and not deploy.final:
        return state, "Something has got worse, and its cause is not yet clear."
    if standing.clear:
        against = "the other versions that ran beside it" if standing.side_by_side else "the day before it"
        return "pass", f"No harm seen in {runs}, compared with {against}."
    if not engine.baseline:
        return state, "There is no baseline yet, so only failures can be seen."
    enough = standing.runs >= TUNING.fewest_runs
    return state, f"No harm seen in {runs}, but " + (
        "that is too few to rule a serious one out." if enough else f"at least {TUNING.fewest_runs} are needed."
    )


def verdict_on_version(report: Report, version: str, workflow: str | None = None) -> VersionVerdict:
    """Its latest deploy in each workflow counts. Unless one is named, only production counts, if there is any."""
    names = [each.name for each in report.workflows]
    names = [workflow] if workflow else [each for each in names if is_production(environment_of(each))] or names
    latest = {each.workflow: each for each in report.deploys if each.version == version and each.workflow in names}
    if not (found := list(latest.values())):
        reason = (
            f"No run has shown a change to the version {version} yet. Runs tell their version in `service.version`."
        )
        return VersionVerdict(version, "waiting", reason, [])
    # A workflow that is seldom used can stop a version, but does not hold it up.
    counted = [each for each in found if each.verdict == "fail" or each.runs >= 0.1 * max(d.runs for d in found)]
    worst = min(counted, key=lambda each: ("fail", "undecided", "waiting", "pass").index(each.verdict))
    return VersionVerdict(version, worst.verdict, f"{worst.workflow}: {worst.reason}", found)
