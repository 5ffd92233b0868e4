"""Learns the models of the signals that learn, and uses them to give values to runs."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from whobroke.measure.table import Column, Table
from whobroke.model.compression import compress, decompress
from whobroke.model.packing import pack
from whobroke.monitor.baseline import MIN_VALUES, Baseline
from whobroke.signals.declaration import learners
from whobroke.signals.learner import Learner
from whobroke.signals.metric import Key, Metric


def learn_models(table: Table, names: Collection[str] | None = None) -> dict[str, bytes]:
    """A model's name is its learner's, a slash, and its part's. With no `names`, all are learnt."""
    found: dict[str, bytes] = {}
    for name, learner in learners().items():
        notes, parts = list(table.notes.get(name, {}).values()), names and _parts(name, dict.fromkeys(names))
        if len(notes) >= MIN_VALUES and (parts or names is None):
            found |= {f"{name}/{part}": compress(pack(m)) for part, m in learner.learn(notes, parts).items()}
    return found


def _parts(learner: str, models: Mapping[str, Any]) -> dict[str, Any]:
    return {name.partition("/")[2]: each for name, each in models.items() if name.partition("/")[0] == learner}


def learner_in(baseline: Baseline, name: str) -> Learner[Any]:
    return _loaded(name, tuple(_parts(name, baseline.models).items()))


def marker_of(metric: Metric, baseline: Baseline) -> Metric | None:
    """What stands for the metric's model among those that are learning. None if its level depends on no model."""
    learner = metric.spec.learner
    key = learner_in(baseline, learner.name).marker_of(metric) if learner else None
    return Metric(*key) if key else None


@lru_cache(maxsize=16)
def _loaded(name: str, packed: tuple[tuple[str, bytes], ...]) -> Learner[Any]:
    learner = learners()[name]
    decode = msgspec.msgpack.Decoder(learner.model).decode
    return learner({part: decode(decompress(data)) for part, data in packed})


def learnt_columns(table: Table, baseline: Baseline) -> dict[Metric, Column]:
    """A metric that was learnt anew has no values from before that, since its model does not describe those runs."""
    found: dict[Metric, Column] = {}
    for name in filter(table.notes.get, learners()):
        learner, models = learner_in(baseline, name), _parts(name, baseline.models)
        if not models and any(norm.metric.signal == name for norm in baseline.norms):
            # A file of format version 1 has no models.
            found |= _observed(table, type(learner)(learner.learn(list(table.notes[name].values()))))
            continue
        if name not in table.learnt or table.learnt[name][0] != models:
            table.learnt[name] = models, _observed(table, learner)
        found |= table.learnt[name][1]
    for norm in (each for each in baseline.norms if each.appeared and each.metric in found):
        found[norm.metric] = found[norm.metric].where(table.end[found[norm.metric].rows] >= norm.appeared)
    return found


def _observed(table: Table, learner: Learner[Any]) -> dict[Metric, Column]:
    notes = table.notes[learner.name]
    rows = np.array(list(notes))
    ordered = rows[np.argsort(table.end[rows], kind="stable")].tolist()
    observed = learner.observe([notes[row] for row in ordered], table.end[ordered].tolist())
    # Most runs have the very same values as many others.
    alike: dict[int, tuple[Mapping[Key, float], list[int]]] = {}
    for row, values in zip(ordered, observed, strict=True):
        (alike.get(id(values)) or alike.setdefault(id(values), (values, [])))[1].append(row)
    columns: defaultdict[Key, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    for values, among in alike.values():
        for key, value in values.items():
            columns[key][0].extend(among)
            columns[key][1].extend([value] * len(among))
    found = {}
    for key, (among, numbers) in sorted(columns.items()):
        order = np.argsort(held := np.array(among))
        found[Metric(*key)] = Column(held[order], np.array(numbers, np.float64)[order])
    return found
