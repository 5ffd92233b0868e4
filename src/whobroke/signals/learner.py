"""Defines the interface of signals that must learn from the baseline's runs before they can judge one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Final, Generic, TypeVar

from whobroke.model.quotes import Quotes
from whobroke.signals.views import RunView

if TYPE_CHECKING:
    from whobroke.signals.metric import Key, Metric

UNLEARNT: Final = "_unlearnt"
"""Stands as the signal of a metric that marks the runs in which a learner met a part that it has no model of."""
M = TypeVar("M")


class Learner(ABC, Generic[M]):
    """It learns one model for each part of a workflow, so a new part is learnt without disturbing the others."""

    name: ClassVar[str]
    model: ClassVar[Any]
    """The type `M`. It is stored, so a new field in it needs a default."""

    def __init__(self, models: Mapping[str, M]) -> None:
        self.models = models

    @staticmethod
    @abstractmethod
    def note(whole: RunView) -> Any:
        """The little that must be kept of a run, as plain data. None if there is nothing to keep."""

    @staticmethod
    @abstractmethod
    def learn(notes: Sequence[Any], parts: Collection[str] | None = None) -> dict[str, M]:
        """A model for each of these parts, or for all that the notes show often enough."""

    @abstractmethod
    def observe(self, notes: Sequence[Any], ends: Sequence[int]) -> Iterable[Mapping["Key", float]]:
        """The values of each run. The notes are in the order of their runs' `ends`."""

    def marker_of(self, metric: "Metric") -> "Key | None":
        """What `unlearnt` gives for the part that the metric's level depends on, if it does on any."""
        return None

    def is_reworded(self, metric: "Metric", before: Sequence[Any], since: Sequence[Any]) -> bool | None:
        """Whether new wording is all that made the metric worse. None if more runs are needed to tell."""
        return False

    def contrast(self, metric: "Metric", before: Sequence[Any], since: Sequence[Any]) -> str:
        """An example of the old wording and of the new, in a sentence. Empty if the wording has not changed."""
        return ""

    def quote(
        self, metric: "Metric", before: Mapping[str, Any], since: Mapping[str, Any], how_often: str
    ) -> Quotes | None:
        """What a person can read to check that the metric got worse.

        The notes are by their runs' ids. `how_often` ends the first sentence, as in "in 21% of 300 runs (it was 3%)".
        """
        return None

    @classmethod
    def unlearnt(cls, part: str, kind: str, owner: str) -> "Key":
        """What to observe for a part with no model. `kind` and `owner` are those of the component that it is about."""
        return UNLEARNT, kind, owner, "", f"{cls.name}/{part}"
