"""Reads the optional `whobroke.toml`. Each setting overrides something that is otherwise inferred."""

import os
import re
from pathlib import Path
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct, field, structs

from whobroke.model.errors import InputError
from whobroke.model.findings import CATALOGUE, FindingSettings, known_kind
from whobroke.model.limits import Limits
from whobroke.model.live_settings import AlertSettings, LiveEval, LiveRule, PrivacySettings, Retention, SourceSettings
from whobroke.model.own_signals import JudgeSettings, OwnSignal, SignalName
from whobroke.model.tomlfile import read_toml

SETTINGS_FILE: Final = Path("whobroke.toml")
THRESHOLDS_FILE: Final = Path("whobroke-thresholds.toml")
CONTRACTS_FOLDER: Final = Path("whobroke-contracts")
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]


class Price(Struct, frozen=True):
    """US dollars per million tokens. Cached tokens cost as much as others unless priced here."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None


class RunSettings(Struct, frozen=True):
    workflow: str | None = None
    workflow_attribute: str | None = None
    conversation_attribute: str | None = None
    turn_attribute: str | None = None
    version_attribute: str | None = None
    true_route_attribute: str | None = None
    labels: list[str] | None = None


class AgentSettings(Struct, frozen=True):
    spans: list[str] = []
    ignore: list[str] = []
    attribute: str | None = None
    rename: dict[str, str] = {}
    field_senders: dict[str, str] = {}


class ChangeSettings(Struct, frozen=True):
    ignore: list[Literal["version", "prompt", "model", "parameters", "tools", "data"]] = []
    prompt_masks: list[str] = []

    def __post_init__(self) -> None:
        for pattern in self.prompt_masks:
            _check_pattern(pattern)


class ScoreSettings(Struct, frozen=True):
    better: Literal["high", "low"]


class Fact(Struct, frozen=True):
    """A value in a run's input that has to survive the hand-offs."""

    pattern: str | None = None
    hops: Annotated[int, Meta(ge=1)] | None = None

    def __post_init__(self) -> None:
        _check_pattern(self.pattern or "")


class ThresholdMethod(Struct, frozen=True):
    """How the thresholds of some metrics are set."""

    method: Literal["budget", "sigma", "percentile", "fixed", "cost", "off"] = "budget"
    k: Positive | None = None
    percentile: Annotated[float, Meta(gt=50, le=100)] | None = None
    value: Annotated[float, Meta(ge=-1e12, le=1e12)] | None = None
    investigation_usd: Positive | None = None
    harm_usd_per_week: Positive | None = None
    window_hours: Annotated[int, Meta(ge=1, le=720)] | None = None

    def __post_init__(self) -> None:
        needs = {
            "sigma": ["k"],
            "percentile": ["percentile"],
            "fixed": ["value"],
            "cost": ["investigation_usd", "harm_usd_per_week"],
        }
        for method, names in needs.items():
            for name in names:
                if method == self.method and getattr(self, name) is None:
                    raise ValueError(f"method {method!r} needs {name!r}")
                if method != self.method and getattr(self, name) is not None:
                    raise ValueError(f"{name!r} needs method = {method!r}")


class MonitorSettings(Struct, frozen=True):
    false_alarms_per_month: Annotated[float, Meta(gt=0, le=30)] = 0.04
    cluster_runs: Annotated[int, Meta(ge=100)] = 1_000_000
    """How many one worker is given to judge."""


class FixSettings(Struct, frozen=True):
    gate: Annotated[float, Meta(ge=0, le=1)] = 0.7
    rollback: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)] | None = None
    """A program and its arguments."""
    rollback_seconds: Annotated[float, Meta(gt=0, le=1800)] = 120.0


class LlmSettings(Struct, frozen=True):
    """The model of `explain --llm`."""

    model: Annotated[str, Meta(min_length=1)] | None = None
    base_url: Annotated[str, Meta(pattern=r"^https?://")] | None = None
    api_key_env: str | None = None
    context_tokens: Annotated[int, Meta(ge=2000, le=10_000_000)] = 32_000
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 120.0


class Settings(Struct, frozen=True):
    version: int = 1
    runs: RunSettings = field(default_factory=RunSettings)
    agents: AgentSettings = field(default_factory=AgentSettings)
    changes: ChangeSettings = field(default_factory=ChangeSettings)
    monitor: MonitorSettings = field(default_factory=MonitorSettings)
    fixes: FixSettings = field(default_factory=FixSettings)
    findings: FindingSettings = field(default_factory=FindingSettings)
    llm: LlmSettings = field(default_factory=LlmSettings)
    signals: dict[SignalName, OwnSignal] = {}
    judge: JudgeSettings | None = None
    second_opinion: JudgeSettings | None = None
    contracts: str | None = None
    """The folder that holds them."""
    prices: dict[str, Price] = {}
    scores: dict[str, ScoreSettings] = {}
    facts: dict[str, Fact] = {}
    thresholds: dict[str, ThresholdMethod] = {}
    rules: dict[str, LiveRule] = {}
    evals: dict[str, LiveEval] = {}
    alerts: AlertSettings = field(default_factory=AlertSettings)
    retention: Retention = field(default_factory=Retention)
    privacy: PrivacySettings | None = None
    guard: Limits | None = None
    sources: dict[str, SourceSettings] = {}
    cluster: Annotated[str, Meta(pattern=r"^(tcp|tls)://[^\s/]+$")] | None = None
    """The Dask scheduler whose workers read and measure the buckets that are pulled."""
    trace_url: Annotated[str, Meta(pattern=r"^https?://[^\s{}/]+/[^\s<>|]*\{trace_id\}[^\s<>|]*$")] | None = None
    file: str | None = None
    """Where these settings were read from, or were looked for. `load_settings` fills it in."""
    code: dict[str, bytes | None] = {}
    """The user's Python files as they were then, so that every process runs the same. None if one was unreadable."""


def load_settings(path: Path | None) -> Settings:
    """Read `path`, or else `whobroke.toml` in the current folder if there is one."""
    if path is None and not SETTINGS_FILE.exists():
        return Settings(contracts=str(CONTRACTS_FOLDER.absolute()), file=str(SETTINGS_FILE.absolute()))
    path = path or SETTINGS_FILE
    settings = read_toml(path, Settings, version=1, remedy="See docs/settings.md.")
    findings = settings.findings
    findings.off[:] = [known_kind(kind, [*CATALOGUE, *findings.own], f"{path}, [findings]") for kind in findings.off]
    for name, own in findings.own.items():
        if own.function:
            findings.own[name] = structs.replace(own, function=str(path.parent / own.function))
    for name, rule in settings.rules.items():
        if rule.finding:
            kind = known_kind(rule.finding, findings.kinds, f"{path}, [rules.{name}]")
            settings.rules[name] = structs.replace(rule, finding=kind)
        if rule.schema:
            settings.rules[name] = structs.replace(rule, schema=str(path.parent / rule.schema))
    for name, live in settings.evals.items():
        settings.evals[name] = structs.replace(live, suite=str(path.parent / live.suite))
    if limits := settings.guard:
        files = {name: str(path.parent / given) for name in ("leases", "contracts") if (given := getattr(limits, name))}
        settings = structs.replace(settings, guard=structs.replace(limits, **files))
    folder = path.parent / settings.contracts if settings.contracts else CONTRACTS_FOLDER
    return with_signals_resolved(structs.replace(settings, contracts=str(folder.absolute()), file=str(path.absolute())))


def with_signals_resolved(settings: Settings) -> Settings:
    """With the user's code read, and with the direction of the scores under which the judge's answers are kept."""
    signals, scores = dict(settings.signals), dict(settings.scores)
    for name, own in settings.signals.items():
        if own.file:
            signals[name] = OwnSignal(file=str(Path(settings.file or "").parent / own.file))
        elif own.in_full.question:
            if not settings.judge:
                remedy = 'Name a model in the settings, as in [judge] model = "openai:gpt-6-luna".'
                raise InputError(
                    settings.file, f"the signal {name} is a question, and there is no judge to ask", remedy
                )
            scores[name] = ScoreSettings("high" if own.in_full.bad_answers in (["no"], ["low"]) else "low")
    files = [own.file for own in signals.values() if own.file]
    files += [own.function.rpartition(":")[0] for own in settings.findings.own.values() if own.function]
    code = {
        file: Path(file).read_bytes() if os.access(file, os.R_OK) and Path(file).is_file() else None for file in files
    }
    return structs.replace(settings, signals=signals, scores=scores, code=code)


def _check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
