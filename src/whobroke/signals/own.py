"""Declares the user's own signals from the settings, and declares them again when those change."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Final, TypeVar

from whobroke.ingest.redaction import compiled
from whobroke.model.errors import InputError
from whobroke.model.own_signals import OwnSignal
from whobroke.model.packing import pack
from whobroke.model.run import Call, Score
from whobroke.model.settings import Settings
from whobroke.model.text import shorten
from whobroke.signals import declaration
from whobroke.signals.declaration import About, Subject
from whobroke.signals.findings import language
from whobroke.signals.findings import own as own_findings
from whobroke.signals.views import RunView, TurnView

F = TypeVar("F", bound=Callable[..., Any])
JUDGED: Final[dict[str, Any]] = {"min_effect": 0.05, "stage": 17, "shared": True, "marks_failure": True}
"""What all signals that a model judges have in common."""
_SUBJECTS: Final[dict[str | None, Subject]] = {"agent": "turn", "tool": "tool_call", "run": "run", "request": "run"}
_installing: Final = threading.Lock()
_installed_from: object = ({}, None, {})
_installed: dict[str, str] = {}


def signal(
    name: str,
    *,
    on: Subject | tuple[Subject, ...] = "turn",
    categories: Sequence[str] = (),
    bad: Sequence[str] = (),
    **traits: Any,
) -> Callable[[F], F]:
    """Makes a function a signal. It returns True or False, a number, one of `categories`, or None for "unknown".

    More is worse, unless `worse="lower"`. Of categories, the share of the `bad` ones is monitored.
    """
    bad = [bad] if isinstance(bad, str) else bad
    if (categories or bad) and not set() < set(bad) < set(categories):
        raise ValueError("`bad` must name some of the `categories`, but not all")

    def decorate(function: F) -> F:
        returns = str(getattr(function, "__annotations__", {}).get("return"))
        usual = {"worse": "higher", "unit": "score" if "int" in returns or "float" in returns else "share"}
        chosen: dict[str, Any] = usual | _category_traits(categories) | traits

        def observe(view: Any) -> Any:
            found = function(view)
            if categories and found is not None:
                return _shares(found, categories, bad)
            if isinstance(found, str) and not chosen.get("within"):
                raise ValueError("it returned text; give it `categories` and `bad`")
            if chosen["unit"] == "share" and isinstance(found, int | float) and not 0 <= found <= 1:
                raise ValueError("it returned a number outside 0 to 1; annotate it with `-> float`")
            return found

        declaration.signal(name, on=on, **chosen)(observe)
        return function

    return decorate


def _category_traits(categories: Sequence[str]) -> dict[str, Any]:
    """Each category's share is shown, but only that of the bad ones together can breach."""
    return {"variants": {each: {"worse": None} for each in categories}} if categories else {}


def _shares(found: str, categories: Sequence[str], bad: Sequence[str]) -> dict[str, float]:
    return {"": found in bad, **{each: each == found for each in categories}}


def install(settings: Settings) -> dict[str, str]:
    """Declares them in place of those of any earlier settings. Returns a digest of each one's definition, by name."""
    global _installed_from
    if _installed_from != (wanted := (settings.signals, settings.judge, settings.code)):
        with _installing:
            declaration.withdraw(_installed)
            _installed.clear()
            _installed_from = None
            for name, own in settings.signals.items():
                known, depends_on = set(declaration.signals()), own.question or own.ready
                digest = hashlib.sha256(
                    pack((own, settings.code.get(own.file or ""), depends_on and own.judge_id(settings.judge)))
                )
                try:
                    _declare(name, own.in_full, settings)
                finally:
                    _installed.update(dict.fromkeys(declaration.signals().keys() - known, digest.hexdigest()))
            _installed_from = wanted
    return _installed


def definitions(settings: Settings) -> dict[str, str]:
    """As `install`, with the user's own findings under `finding:KIND`."""
    return install(settings) | {f"finding:{kind}": digest for kind, digest in own_findings.prepare(settings).items()}


def _declare(name: str, own: OwnSignal, settings: Settings) -> None:
    if own.file:
        own_findings.run_file(own.file, settings.code.get(own.file))
        return
    if name in declaration.signals():
        raise InputError(f"[signals.{name}] in the settings", "a signal has this name already", "Choose another name.")
    traits: dict[str, Any] = {
        "worse": "lower" if own.bad_answers in (["no"], ["low"]) and not own.categories else "higher"
    }
    if own.pattern:
        label = (
            own.label or f"{'requests' if own.on == 'request' else 'outputs'} that match `{shorten(own.pattern, 60)}`"
        )
        traits |= {"stage": 2, "role": "result"} if own.on == "tool" else {"reaction": 0.2, "marks_failure": True}
        declaration.signal(name, on=_SUBJECTS[own.on], label=label, min_effect=0.02, **traits)(_matcher(name, own))
        return
    answer = "rating for" if own.scale else f"“{' or '.join(own.bad_answers) if own.categories else 'yes'}” to"
    label = own.label or f"the judge's {answer} “{shorten(own.question or '', 120)}”"
    traits |= JUDGED | _category_traits((own.categories and own.choices) or ()) | {"reaction": 0.4}
    traits |= {"unit": "score", "min_effect": None} if own.scale else {}
    declaration.signal(name, on="run", label=label, describe=_describer(name, label), **traits)(
        verdicts_of(name, own.judge_id(settings.judge), own)
    )


def _describer(name: str, label: str) -> Callable[[str], str]:
    return lambda category: f"`{name}` judged as {category}" if category else label


def searched(own: OwnSignal, view: TurnView | RunView | Call) -> str | None:
    """The text in which a pattern is looked for."""
    name = view.name if isinstance(view, Call) else view.agent if isinstance(view, TurnView) else ""
    said = view.result if isinstance(view, Call) else view.input if own.on == "request" else view.output
    applies = said is not None and fnmatchcase(name, own.only or "*")
    return language.flat(said).encode(errors="replace").decode() if applies else None


def pattern_of(name: str, own: OwnSignal) -> Any:
    """Letter case is ignored."""
    return compiled(f"(?i){own.pattern}", f"signals.{name}")


def _matcher(name: str, own: OwnSignal) -> Callable[[Any], bool | None]:
    pattern = pattern_of(name, own)
    return lambda view: None if (text := searched(own, view)) is None else bool(pattern.search(text))


def verdicts_of(
    name: str, judge: str | None = None, own: OwnSignal | None = None
) -> Callable[[RunView], dict[About, float]]:
    """A judge's verdicts are kept with their run, as scores. This reads them back as a signal's values."""

    def values(score: Score) -> dict[str, float]:
        if own and own.categories:
            return _shares(score.label or "", own.choices, own.bad_answers)
        return {} if score.value is None else {"": score.value}

    def observe(whole: RunView) -> dict[About, float]:
        return {
            About("agent" if each.agent else "run", each.agent or "", each.agent or "", detail): value
            for each in whole.run.scores
            if each.name == name and each.judge and judge in (None, each.judge)
            for detail, value in values(each).items()
        }

    return observe
