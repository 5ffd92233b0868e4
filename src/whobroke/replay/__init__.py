"""Takes recorded cases through several versions of a system. What is named here is public: see docs/replay.md."""

from whobroke.replay.experiment import Experiment

__all__ = ["Experiment"]
