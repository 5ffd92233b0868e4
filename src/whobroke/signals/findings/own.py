"""Applies the user's own findings, each of which is a description of steps or a function of the run."""

import logging
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path as File
from types import ModuleType
from typing import Any

from whobroke.model.errors import InputError
from whobroke.model.findings import Finding, OwnFinding
from whobroke.model.path import Path, Step
from whobroke.model.settings import Settings
from whobroke.model.text import plural, printable, short_id, shorten
from whobroke.signals.findings import language
from whobroke.signals.findings.claims import error_of


def prepare(settings: Settings) -> dict[str, str]:
    """Raises whatever would fail for every run. Returns a digest of each finding, so that a change can be seen."""
    found = {}
    for kind, finding in settings.findings.own.items():
        code = settings.code.get((finding.function or "").rpartition(":")[0])
        _ = finding.pattern and _pattern(finding.pattern), finding.function and _function(finding.function, code)
        found[kind] = short_id(finding, code, kind in settings.findings.off)
    return found


@cache
def _pattern(pattern: str) -> Any:
    from whobroke.ingest.redaction import compiled

    return compiled(pattern, "findings.own")


def run_file(file: str, code: bytes | None) -> dict[str, Any]:
    """Runs a Python file of the user's, as the settings hold it or else as it is now, and returns its names."""
    module = ModuleType(f"_whobroke_{short_id(file)}")
    sys.modules[module.__name__], module.__file__ = module, file
    try:
        exec(compile(File(file).read_bytes() if code is None else code, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        remedy = "Mend the file, or correct its name in the settings. A name is relative to the settings file."
        raise InputError(file, f"cannot be loaded: {type(error).__name__}: {error}", remedy) from None
    return vars(module)


@lru_cache(maxsize=256)
def _function(reference: str, code: bytes | None) -> Callable[..., Any]:
    file, _, name = reference.rpartition(":")
    if not (file and callable(found := run_file(file, code).get(name))):
        remedy = 'Write it as function = "FILE.py:NAME", with the file beside the settings.'
        raise InputError(file or reference, f"has no function {name!r}", remedy)
    function: Callable[..., Any] = found
    return function


def search(kind: str, finding: OwnFinding, path: Path, settings: Settings) -> list[Finding]:
    steps, text = (
        _by_function(kind, finding.function, path, settings) if finding.function else _described(finding, path)
    )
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


def _by_function(kind: str, reference: str, path: Path, settings: Settings) -> tuple[list[Step], str]:
    function = _function(reference, settings.code.get(reference.rpartition(":")[0]))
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
