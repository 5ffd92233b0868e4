"""Defines the learner that all the content signals share."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from whobroke.model.clock import HOUR
from whobroke.model.quotes import Quotes
from whobroke.signals.content import quoting, rewording
from whobroke.signals.content.exchanges import Site, dialogue_in, exchange_in, note_of, sites_in
from whobroke.signals.content.habits import FEWEST_EXCHANGES, MOST_EXCHANGES, Habits, fingerprint, learn_site
from whobroke.signals.content.judging import Reading, read
from whobroke.signals.declaration import LATER
from whobroke.signals.learner import Learner
from whobroke.signals.metric import Key, Metric

_MOST_SITES: Final = 200
_REMEMBERED: Final = 60_000
_LOOK_BACK: Final = 8
_MOST_READ: Final = 600
"""Of a site's exchanges on either side of an onset, to explain a breach."""


class _Judged(NamedTuple):
    values: dict[Key, float]
    outputs: tuple[tuple[Key, int, int], ...]
    """The key, output and input of each exchange that `may_be_stuck`."""


@lru_cache(maxsize=4096)
def key_of(signal: str, site: Site, agent: str) -> Key:
    if site.kind == "result":
        return signal, "tool", site.owner, "", "result"
    return signal + LATER * site.later, "agent", agent, site.receiver or agent, "arguments" * (site.kind == "arguments")


def site_of(metric: Metric) -> Site:
    if metric.owner_kind == "tool":
        return Site("result", metric.owner)
    if metric.is_handoff:
        return Site("brief", metric.owner, metric.agent, metric.later)
    if metric.detail == "arguments":
        return Site("arguments", metric.owner, "", metric.later)
    return Site("vote" if metric.signal == "outvoted" else "answer", metric.owner, "", metric.later)


class Content(Learner[list[Habits]]):
    name, model = "content", list[Habits]
    note = staticmethod(note_of)

    def __init__(self, models: Mapping[str, list[Habits]]) -> None:
        super().__init__(models)
        self._judged: dict[int, _Judged] = {}
        self._alike: dict[object, _Judged] = {}
        self._habits_of = lru_cache(maxsize=4096)(lambda site: models.get(site.name))
        # Several breaches are usually explained from the same runs, one after another.
        self._recent_readings = lru_cache(maxsize=2 * _MOST_READ + 100)(self.readings)
        acting = (folds for name, folds in models.items() if name.startswith("answer "))
        self._several_act = sum(folds[0].calls_tools >= 0.1 for folds in acting) > 1

    @staticmethod
    def learn(notes: Sequence[bytes], parts: Collection[str] | None = None) -> dict[str, list[Habits]]:
        places: defaultdict[Site, list[tuple[bytes, int]]] = defaultdict(list)
        for note in notes:
            for place, site in enumerate(sites_in(note)):
                places[site].append((note, place))
        models = {}
        for site, found in sorted(places.items(), key=lambda each: -len(each[1]))[:_MOST_SITES]:
            if len(found) >= FEWEST_EXCHANGES and (parts is None or site.name in parts):
                count = min(len(found), MOST_EXCHANGES)
                chosen = [exchange_in(*found[at * len(found) // count]) for at in range(count)]
                models[site.name] = learn_site([each for each, _ in chosen], [request for _, request in chosen])
        return models

    def readings(self, note: bytes) -> list[Reading]:
        return read(dialogue_in(note), self._habits_of)

    def observe(self, notes: Sequence[bytes], ends: Sequence[int]) -> Iterator[dict[Key, float]]:
        """Outputs are compared only within an hour, so a run's values do not depend on how many hours are read."""
        recent, hour = defaultdict[Key, deque[tuple[int, int]]](lambda: deque(maxlen=_LOOK_BACK)), 0
        for note, end in zip(notes, ends, strict=True):
            if hour != (hour := (end - 1) // HOUR):
                recent.clear()
            values, outputs = self._judged.get(hash(note)) or self._judge(note)
            for key, output, given in outputs:
                if any(output == earlier and given != other for earlier, other in recent[key]):
                    values = values | {key: 1.0}
                recent[key].append((output, given))
            yield values

    def _judge(self, note: bytes) -> _Judged:
        """The same runs are read again for each sample, so their values are remembered."""
        flags, outputs = defaultdict[Key, list[bool]](list), []
        for reading in read(dialogue := dialogue_in(note), self._habits_of):
            site, agent = reading.exchange.site, reading.exchange.agent
            for signal, flag in reading.flags.items():
                flags[key_of(signal, site, agent)].append(flag)
            if self._several_act and "slips" in reading.flags:
                flags["slips", "run", "", "", ""].append(reading.flags["slips"])
            if reading.may_be_stuck:
                said, given = reading.exchange.said, reading.exchange.given
                outputs.append((key_of("generic", site, agent), fingerprint(said), fingerprint(given)))
        values = {key: sum(each) / len(each) for key, each in flags.items()}
        for site in (each.site for each in dialogue.exchanges if not self._habits_of(each.site)):
            values[self._marker(site)] = 0
        if len(self._judged) > _REMEMBERED:
            self._judged, self._alike = {}, {}
        alike = self._alike.setdefault(tuple(values.items()), _Judged(values, ()))
        found = self._judged[hash(note)] = _Judged(alike.values, tuple(outputs)) if outputs else alike
        return found

    def marker_of(self, metric: Metric) -> Key | None:
        """New wording is no reason for more slips or debris, so those keep their levels."""
        return None if metric.spec.name in ("slips", "debris") else self._marker(site_of(metric))

    def _marker(self, site: Site) -> Key:
        return self.unlearnt(site.name, "tool" if site.kind == "result" else "agent", site.owner)

    def _at(self, metric: Metric, notes: Sequence[bytes], most: int = _MOST_READ) -> list[rewording.Seen]:
        """The latest exchanges of the metric's site, in order."""
        site, found = site_of(metric), list[rewording.Seen]()
        for place in reversed(range(len(notes))):
            if site in sites_in(notes[place]):
                readings = self._recent_readings(notes[place])
                found += [
                    rewording.Seen(place, each, [other.exchange for other in readings[at + 1 :]])
                    for at, each in enumerate(readings)
                    if each.exchange.site == site
                ]
            if len(found) >= most:
                break
        return found[::-1]

    def is_reworded(self, metric: Metric, before: Sequence[bytes], since: Sequence[bytes]) -> bool | None:
        return rewording.is_reworded(metric.spec.name, self._at(metric, before), self._at(metric, since))

    def contrast(self, metric: Metric, before: Sequence[bytes], since: Sequence[bytes]) -> str:
        metric = metric._replace(agent=metric.owner) if metric.is_shape else metric
        earlier, later = self._at(metric, before), self._at(metric, since)
        if metric.spec.name == "wording" and not rewording.looks_new(earlier, [each.reading for each in later]):
            return ""
        return quoting.contrast([each.reading for each in earlier], [each.reading for each in later])

    def quote(
        self, metric: Metric, before: Mapping[str, bytes], since: Mapping[str, bytes], how_often: str
    ) -> Quotes | None:
        def side(notes: Mapping[str, bytes], most: int) -> quoting.Side:
            ids = list(notes)
            return [(ids[each.run], each.reading) for each in self._at(metric, list(notes.values()), most)]

        return quoting.quote(metric, side(before, _MOST_READ // 4), side(since, _MOST_READ // 2), how_often)
