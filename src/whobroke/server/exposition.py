"""Serves `/metrics` for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from whobroke.live.watching import rule_states
from whobroke.model.clock import SECOND
from whobroke.model.problem import ProblemKind
from whobroke.queries.api import Answers
from whobroke.server.receiver import Receiver
from whobroke.store import problems


@dataclass(eq=False)
class Exposition(Collector):
    answers: Answers
    receiver: Receiver

    def collect(self) -> Iterator[Metric]:
        store, stats, tally = self.answers.store, self.answers.stats(), dict(self.receiver.tally)
        yield GaugeMetricFamily("whobroke_stored_spans", "Spans in the store.", stats["spans"])
        yield GaugeMetricFamily("whobroke_stored_runs", "Measured runs in the store.", stats["runs"])
        yield GaugeMetricFamily("whobroke_waiting_traces", "Traces yet to be measured.", stats["traces_waiting"])
        yield GaugeMetricFamily("whobroke_store_size_bytes", "Size of the store.", stats["bytes"])
        records = {outcome: tally.get(outcome, 0) for outcome in ("stored", "repeated", "rejected")}
        yield _by(
            CounterMetricFamily("whobroke_received_records", "Spans and log records.", labels=["outcome"]), records
        )
        refused = {status: tally.get(f"refused {status}", 0) for status in ("400", "401", "403", "413", "415", "503")}
        yield _by(CounterMetricFamily("whobroke_refused_requests", "Refused requests.", labels=["status"]), refused)
        yield _by(GaugeMetricFamily("whobroke_alerts", "Alerts by their delivery.", labels=["state"]), stats["alerts"])
        kinds: Counter[str] = Counter(case.seen.kind for case in problems.open_cases(store))
        by_kind = {kind: kinds[kind] for kind in get_args(ProblemKind)}
        yield _by(GaugeMetricFamily("whobroke_open_cases", "Open incidents and notices.", labels=["kind"]), by_kind)
        rules = GaugeMetricFamily("whobroke_rule_state", "1 for each rule's state.", labels=["rule", "state"])
        for rule in rule_states(store):
            for state in ("ok", "firing", "waiting", "broken"):
                rules.add_metric([rule.name, state], rule.state == state)
        yield rules
        for name, fact, what in (("tick", "judged_at", "verdict"), ("rule_check", "watched_at", "check of the rules")):
            if at := store.fact(fact):
                yield GaugeMetricFamily(f"whobroke_last_{name}_timestamp_seconds", f"The last {what}.", at / SECOND)


def _by(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, float]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
