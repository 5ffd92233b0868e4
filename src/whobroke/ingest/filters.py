"""Gives runs their scores from files, and picks those that were asked for. Any process can sift some of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from whobroke.ingest.scorefile import ScoreFile
from whobroke.model.clock import LATEST, iso
from whobroke.model.errors import InputError
from whobroke.model.run import Run
from whobroke.model.text import listing, plural


def satisfies(run: Run, conditions: Sequence[tuple[str, str]]) -> bool:
    """Different labels must all match; one label given twice may match either value."""
    matched = {name for name, value in conditions if (run.label(name) or "").lower() == value.lower()}
    return len(matched) == len({name for name, _ in conditions})


@dataclass
class FilterCounts:
    total: int = 0
    kept: int = 0
    first: int = LATEST
    last: int = 0
    values: dict[str, set[str]] = field(default_factory=dict)
    """A few of those that the labels in `where` have."""
    scored: set[tuple[int, str]] = field(default_factory=set)
    """A score file's number, and a key in it that matched."""

    def merge(self, other: "FilterCounts") -> None:
        self.total, self.kept = self.total + other.total, self.kept + other.kept
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.scored |= other.scored
        for name, values in other.values.items():
            self.values[name] = set(sorted(values.union(self.values.get(name, ())))[:8])


@dataclass
class RunFilter:
    since: int
    until: int
    where: Sequence[tuple[str, str]]
    also: Sequence[tuple[str, str]]
    """What makes a run one to compare with."""
    scores: Sequence[ScoreFile]
    earlier: bool = False
    """All these runs are to compare with, whatever their dates."""

    def sift(self, run: Run, counts_seen: FilterCounts) -> bool | None:
        """None if the run is not wanted, and otherwise whether it is one to compare with."""
        for number, each in enumerate(self.scores):
            counts_seen.scored.update((number, key) for key in each.attach(run))
        counts_seen.total += 1
        counts_seen.first, counts_seen.last = min(counts_seen.first, run.start), max(counts_seen.last, run.end)
        for name, _ in self.where:
            if len(seen := counts_seen.values.setdefault(name, set())) < 8 and (value := run.label(name)):
                seen.add(value)
        reference = bool(self.also) and satisfies(run, self.also)
        in_time = self.earlier or (self.since <= run.start and run.end <= self.until)
        if not (in_time and (reference or not self.where or satisfies(run, self.where))):
            return None
        counts_seen.kept += 1
        return self.earlier or reference

    def finish(self, counts_seen: FilterCounts, place: object) -> None:
        for number, key in counts_seen.scored:
            self.scores[number].note_match(key)
        if counts_seen.total and not counts_seen.kept:
            facts = [
                f"The {plural(counts_seen.total, 'run')} here span {iso(counts_seen.first)} to {iso(counts_seen.last)}."
            ]
            facts += [
                f"{name} is {listing(sorted(seen))}." if seen else f"No run has {name!r}."
                for name, seen in counts_seen.values.items()
            ]
            raise InputError(place, "no run matches --since, --until and --where", " ".join(facts))
