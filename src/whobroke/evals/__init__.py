"""Runs suites of cases, and reports their statistics. What is named here is public: see docs/evals.md."""

from whobroke.evals import checks
from whobroke.evals.api import Evaluation, recorded_cases, run, run_on_traces
from whobroke.evals.cases import Case
from whobroke.evals.judge import Judge
from whobroke.evals.suite import Audit, Component, Suite
from whobroke.evals.topology import chain, retry, router, vote

__all__ = [
    "Audit",
    "Case",
    "Component",
    "Evaluation",
    "Judge",
    "Suite",
    "chain",
    "checks",
    "recorded_cases",
    "retry",
    "router",
    "run",
    "run_on_traces",
    "vote",
]
