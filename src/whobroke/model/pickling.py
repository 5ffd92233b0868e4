"""Reads back what was pickled to save work. Only plain data is taken, so a store from elsewhere cannot run code."""

import io
import pickle
from typing import Any, Final

_OTHERS: Final = {
    "array": ("array", "_array_reconstructor"),
    "collections": ("Counter", "defaultdict", "deque"),
    "builtins": ("list",),
    "re": ("_compile",),
    "datetime": ("datetime", "timedelta", "timezone"),
    "numpy": ("dtype",),
    "numpy._core.multiarray": ("scalar",),
}
_OURS: Final = {
    "measure.batch": ("Batch", "Failure", "Sheet"),
    "measure.changes": ("ChangeWatch", "Observed", "_Setting"),
    "measure.joining": ("Bookmark",),
    "measure.prompts": ("PromptWatch", "_Sample"),
    "measure.routing": ("Routing",),
    "measure.survey": ("Survey",),
    "model.change": ("Change", "FixRecord", "Rollback"),
    "model.metric": ("Component", "Metric"),
    "model.settings": ("ChangeSettings",),
    "monitor.scan": ("Finding", "Reference"),
    "debug.blame": ("Diagnosis", "Suspect"),
    "debug.incident": ("Breach", "Incident"),
    "improve.fix": ("Fix",),
    "improve.proof": ("Standing",),
    "loop.state": ("Effect", "State"),
    "loop.memory": ("Checkpoint", "Memory"),
    "loop.recalling": ("Memo",),
}


class _Plain(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        ours = module.removeprefix("whobroke.")
        if name not in (_OTHERS if ours == module else _OURS).get(ours, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return super().find_class(module, name)


def unpickled(data: bytes) -> Any:
    return _Plain(io.BytesIO(data)).load()
