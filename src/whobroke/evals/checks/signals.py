"""Uses a signal as a check, so that a test measures exactly what the monitor does."""

from whobroke.evals.checks.base import PASSED, Attempt, Check, CheckResult
from whobroke.measure.record import record_of
from whobroke.model.errors import InputError
from whobroke.model.verdict import SignalLimit
from whobroke.signals.metric import Metric, shown, signal_in


def signal(
    metric: str | None = None, *, at_most: float | None = None, at_least: float | None = None, name: str = "signal"
) -> Check:
    """With no metric, it holds each case to its own `signal_limits`."""
    if (metric is None) != (at_most is None and at_least is None):
        remedy = 'Write it as checks.signal("agent:billing/refusal", at_most=0).'
        raise InputError("checks.signal()", "it needs both a metric and a limit", remedy)

    def test(attempt: Attempt) -> CheckResult | None:
        limits = [SignalLimit(metric, at_most, at_least)] if metric else attempt.case.signal_limits
        if not (limits and attempt.run):
            return None
        values = {Metric(*key).name: (Metric(*key), value) for key, value in _values(attempt).items()}
        found = None
        for limit in limits:
            spec = signal_in(limit.metric)
            if limit.metric in values:
                value = shown(*values[limit.metric])
            elif spec and spec.within and attempt.run.turns:  # It is recorded only where it holds.
                value = 0
            else:
                continue
            if limit.at_most is not None and value > limit.at_most:
                return CheckResult(False, f"{limit.metric} is {value:.3g}, and should be at most {limit.at_most:g}")
            if limit.at_least is not None and value < limit.at_least:
                return CheckResult(False, f"{limit.metric} is {value:.3g}, and should be at least {limit.at_least:g}")
            found = PASSED
        return found or (CheckResult(None, f"the run's spans give no value for {metric}") if metric else None)

    return Check(name, "signal", "outcome", test)


def _values(attempt: Attempt) -> dict[tuple[str, str, str, str, str], float]:
    assert attempt.run
    return record_of(attempt.run, attempt.settings).values
