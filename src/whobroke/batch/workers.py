"""Gives work to the workers of a Dask cluster. Dask schedules it, and repeats the work of a worker that is lost."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Final, TypeAlias, TypeVar

from whobroke.ingest.entries import decoded_size, in_parts
from whobroke.ingest.files import Progress
from whobroke.measure.method import method_of
from whobroke.model.ahead import in_order
from whobroke.model.errors import InputError
from whobroke.model.packing import pack
from whobroke.model.places import Entry
from whobroke.model.settings import Settings
from whobroke.model.text import short_id
from whobroke.signals.own import definitions

R = TypeVar("R")
Frame: TypeAlias = Any
"""A DataFrame of a `key` to shuffle or sort by, and opaque `data`."""
_PATIENCE: Final = 20
_SMALLEST_PART, _LARGEST_PART = 2**18, 64 * 2**20


def frame_of(rows: Iterable[tuple[int, object]]) -> Frame:
    import pandas

    pairs = [(key, pickle.dumps(data, 5)) for key, data in rows]
    keys, data = pandas.Series([key for key, _ in pairs], dtype="int64"), [data for _, data in pairs]
    return pandas.DataFrame({"key": keys, "data": pandas.Series(data, dtype=object)})


def rows_in(frame: Frame) -> Iterator[Any]:
    return map(pickle.loads, frame["data"])


def _other_method() -> InputError:
    cause = "a worker would measure runs in another way than this process"
    remedy = "Install the same whobroke there, and start it in a folder with the same contracts and findings."
    return InputError("the cluster", cause, remedy)


def _whole_method(settings: Settings) -> str:
    """It includes the user's own signals and findings."""
    return short_id(pack((method_of(settings), sorted(definitions(settings).items()))))


def insist_on(settings: Settings, method: str) -> None:
    """Each task that measures calls this, since workers may join at any time."""
    if _whole_method(settings) != method:
        raise _other_method()


@contextmanager
def connected(address: str, settings: Settings, progress: Progress = lambda *_: None) -> Iterator["Workers"]:
    if not all(map(find_spec, ("distributed", "pandas", "pyarrow"))):
        raise InputError(address, "Dask is not installed", "Install the extra: pip install 'whobroke[cluster]'.")
    distributed = import_module("distributed")
    import_module("dask").config.set({"dataframe.convert-string": False, "dataframe.shuffle.method": "p2p"})
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    remedy = "Give the address that `dask scheduler` prints, and start workers with `dask worker ADDRESS`."
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(address, f"no Dask scheduler answers here ({error!s:.200})", remedy) from None
    with client:
        try:
            client.wait_for_workers(1, _PATIENCE)
        except TimeoutError:
            raise InputError(address, "the scheduler has no workers", remedy) from None
        try:
            yield Workers(client, settings, progress)
        except distributed.KilledWorker:
            cause = "every worker that took one part of the work died, perhaps for lack of memory"
            raise InputError(address, cause, "Give each worker more. Their logs say why they died.") from None
        except (CancelledError, distributed.comm.CommClosedError):
            raise InputError(address, "the scheduler went away", "Start it, and try again.") from None


class Workers:
    def __init__(self, client: Any, settings: Settings, progress: Progress) -> None:
        self._client, self._progress, self.method = client, progress, _whole_method(settings)
        self._threads = max(1, sum(client.nthreads().values()))
        try:
            self.submit(insist_on, settings, self.method).result()
        except (ImportError, AttributeError, RuntimeError):
            raise _other_method() from None

    def submit(self, work: Callable[..., Any], *given: Any) -> Any:
        """Returns a future, which can be given to other tasks in place of its result."""
        return self._client.submit(work, *given, pure=False)

    def share(self, value: object) -> Any:
        """A future of the value, for many tasks to use. Dask would search through an argument that is a container."""
        return self.submit(pickle.loads, pickle.dumps(value, 5))

    def parts_of(self, entries: list[Entry]) -> list[list[Entry]]:
        """Enough to keep every worker busy, and each small enough for memory."""
        size = sum(map(decoded_size, entries)) // (8 * self._threads)
        return list(in_parts(entries, min(max(size, _SMALLEST_PART), _LARGEST_PART)))

    def in_order(self, work: Callable[[Any, Any], R], tasks: Iterable[object], shared: object) -> Iterator[R]:
        """The result of `work(task, shared)` for each task. Only a few are taken ahead of their turn."""
        pickled = (pickle.dumps((work, task, shared), 5) for task in tasks)
        return in_order(self._client.get_executor(pure=False), _call, pickled, 2 * self._threads)

    def shuffled(self, frames: list[Any]) -> list[Any]:
        """Futures of frames in which the rows of each key are together."""
        return list(self._client.compute(_table(frames).shuffle("key", ignore_index=True).to_delayed()))

    def sorted(self, frames: list[Any]) -> list[Any]:
        with self._client.as_current():
            return list(self._client.compute(_table(frames).sort_values("key", ignore_index=True).to_delayed()))

    def finished(self, what: str, futures: list[Any]) -> Iterator[Any]:
        """Each future as it ends. The error of a task is raised here."""
        self._progress(what, 0, len(futures))
        for done, future in enumerate(import_module("distributed").as_completed(futures, loop=self._client.loop), 1):
            if future.status in ("error", "cancelled"):
                future.result()
            self._progress(what, done, len(futures))
            yield future

    def wait(self, what: str, futures: list[Any]) -> None:
        for _ in self.finished(what, futures):
            pass

    def results(self, what: str, futures: list[Any]) -> list[Any]:
        self.wait(what, futures)
        return list(self._client.gather(futures))


def _call(pickled: bytes) -> Any:
    work, *given = pickle.loads(pickled)
    return work(*given)


def _table(frames: list[Any]) -> Any:
    return import_module("dask.dataframe").from_delayed(frames, meta=frame_of([]), verify_meta=False)
