"""The user's own findings: steps that fit a description, or a function of the run."""

import logging
import runpy
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path as File
from typing import Any

from whobroke.model.errors import InputError
from whobroke.model.findings import Finding, FindingSettings, OwnFinding
from whobroke.model.path import Path, Step
from whobroke.model.text import plural, printable, shorten
from whobroke.signals.findings import language
from whobroke.signals.findings.claims import error_of


def prepare(settings: FindingSettings) -> list[bytes]:
    """Raises whatever would fail for every run. Returns the user's code, so that a change to it can be seen."""
    for finding in settings.own.values():
        _ = finding.pattern and _pattern(finding.pattern), finding.function and _function(finding.function)
    return [File(each.function.rpartition(":")[0]).read_bytes() for each in settings.own.values() if each.function]


@cache
def _pattern(pattern: str) -> Any:
    from whobroke.ingest.redaction import compiled

    return compiled(pattern, "findings.own")


@cache
def _function(reference: str) -> Callable[..., Any]:
    file, _, name = reference.rpartition(":")
    remedy = 'Write it as function = "FILE.py:NAME", with the file beside the settings.'
    try:
        found = runpy.run_path(file).get(name)
    except (Exception, SystemExit) as error:
        raise InputError(file or reference, f"cannot be loaded: {type(error).__name__}: {error}", remedy) from None
    if not callable(found):
        raise InputError(file, f"has no function {name!r}", remedy)
    function: Callable[..., Any] = found
    return function


def search(kind: str, finding: OwnFinding, path: Path) -> list[Finding]:
    steps, text = _by_function(kind, finding.function, path) if finding.function else _described(finding, path)
    agents = tuple(dict.fromkeys(step.agent for step in steps if step.agent and step.kind != "request"))
    at = steps[min(finding.more_than, len(steps) - 1)].number if steps else None
    return [Finding(kind, agents, language.numbers(steps), at, text, finding.control)] if text else []


def _described(finding: OwnFinding, path: Path) -> tuple[list[Step], str]:
    found = []
    for step in path.steps:
        if finding.without and step.kind == "tool" and fnmatchcase(step.name, finding.without) and not error_of(step):
            break
        if (
            (step.kind == "tool" and fnmatchcase(step.name, finding.tool) if finding.tool else step.kind == "message")
            and fnmatchcase(step.agent, finding.agent or "*")
            and (not finding.pattern or _pattern(finding.pattern).search(_searched(step)))
        ):
            found.append(step)
    if len(found) <= finding.more_than:
        return [], ""
    what = f"{plural(len(found), 'call')} to {found[0].name}" if finding.tool else plural(len(found), "message")
    matching = f" matching {finding.pattern}" if finding.pattern else ""
    without = f" with no {finding.without} before" if finding.without else ""
    return found, f"{found[0].agent or 'The run'} made {what}{matching}{without}."


def _searched(step: Step) -> str:
    return f"{language.flat(step.arguments)}\n{language.text(step)}".strip().encode(errors="replace").decode()


def _by_function(kind: str, reference: str, path: Path) -> tuple[list[Step], str]:
    function = _function(reference)
    try:
        result = function(path.steps)
        if isinstance(result, Step) or (result and isinstance(result, list | tuple)):
            steps = [each for each in ([result] if isinstance(result, Step) else result) if isinstance(each, Step)]
            return steps, (function.__doc__ or f"{kind} was found.").strip().partition("\n")[0]
        return [], shorten(result, 400) if isinstance(result, str) else f"{kind} was found." * bool(result)
    except Exception as error:
        _warn(kind, type(error).__name__)
        return [], ""


@cache
def _warn(kind: str, error: str) -> None:
    text = printable(f"the finding {kind} raised {error}, so the runs on which it does are not checked for it")
    logging.getLogger("whobroke").warning(text)
