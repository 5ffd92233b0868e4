"""Reads and writes results, so that a crash costs only the trials that were under way."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO, Final

import msgspec

from whobroke.evals.results import VERSION, Ending, Header, Results, Trial
from whobroke.model.errors import InputError
from whobroke.model.packing import pack

_decode: Final = msgspec.json.Decoder(Header | Trial | Ending).decode
_encode: Final = msgspec.json.Encoder().encode
_VERSION: Final = re.compile(rb'"whobroke_results":\s*(\d{1,9})')


def is_results(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_VERSION.search(file.read(200)))
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}", "Check the path.") from None


def read_results(path: Path) -> Results:
    """A last line that a crash cut short is passed over."""
    results = None
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if results is None and (found := _VERSION.search(line[:200])) and int(found[1]) > VERSION:
                cause = f"has format version {int(found[1])}, and this whobroke reads up to {VERSION}"
                raise InputError(path, cause, "Upgrade whobroke. The file was left as it is.")
            if not line.strip():
                continue
            try:
                record = _decode(line.removeprefix(b"\xef\xbb\xbf"))
            except (ValueError, RecursionError) as error:
                if results and not line.endswith(b"\n"):
                    break
                raise InputError(
                    f"{path}:{number}", f"is damaged ({error})", "Delete that line, or run anew."
                ) from None
            if isinstance(record, Header):
                results = Results(record, results.trials if results else {})
            elif results and isinstance(record, Trial):
                results.add(record)
            elif results and isinstance(record, Ending):
                results.ending = record
    if results is None:
        raise InputError(path, "holds no results", "Give a file that `whobroke eval run` wrote.")
    return results


class Journal:
    def __init__(self, header: Header, earlier: Results | None = None, file: BinaryIO | None = None) -> None:
        self.results, self._file = Results(header, earlier.trials if earlier else {}), file
        self._write(header, durably=True)

    def add(self, trial: Trial) -> None:
        """A trial that cost money or time survives a power cut too."""
        self.results.add(trial)
        self._write(trial, durably=trial.seconds > 0.1 or trial.spent > 0)

    def restate(self) -> None:
        """For a header that is complete only once the runs have been read."""
        self._write(self.results.header, durably=False)

    def end(self, ending: Ending) -> Results:
        self.results.ending = ending
        self._write(ending, durably=True)
        return self.results

    def _write(self, record: Header | Trial | Ending, *, durably: bool) -> None:
        if self._file:
            try:
                line = _encode(record)
            except UnicodeEncodeError:  # Half of a surrogate pair.
                line = _encode(msgspec.msgpack.decode(pack(record)))
            self._file.write(line + b"\n")
            self._file.flush()
            if durably:
                os.fsync(self._file.fileno())


@contextmanager
def journal_at(
    path: Path | None, header: Header, resume: bool | None, tell: Callable[[str], None]
) -> Iterator[Journal]:
    """Goes on with an unfinished run of the same cases and code, unless `resume` says otherwise.

    Results that are not taken up are kept beside the new ones.
    """
    from filelock import FileLock, Timeout

    if path is None:
        yield Journal(header)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(path, "another run is writing to this file", "Wait for it, or give another --out.") from None
    try:
        earlier = _earlier(path, header, resume, tell)
        with path.open("ab+") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
            yield Journal(header, earlier, file)
    finally:
        lock.release()


def _earlier(path: Path, header: Header, resume: bool | None, tell: Callable[[str], None]) -> Results | None:
    if not path.exists() or not path.stat().st_size:
        return None
    if not is_results(path):
        raise InputError(path, "exists, and is not a results file", "Give another --out. It was left as it is.")
    earlier = read_results(path)
    old, unfinished = earlier.header, earlier.ending is None or earlier.ending.stopped is not None
    same = all(getattr(old, part) == getattr(header, part) for part in ("source", "cases_digest", "components"))
    same = same and [(c.agent, c.name, c.judge) for c in old.checks] == [
        (c.agent, c.name, c.judge) for c in header.checks
    ]
    if resume and not same:
        raise InputError(path, "was run with other cases or checks", "Leave out --resume.")
    if resume or (resume is None and same and unfinished and old.code == header.code):
        tell(f"Going on from the {len(earlier.trials):,} trials in {path}. --fresh starts anew.")
        header.started = old.started
        return earlier
    stamp = re.sub(r"\D", "", old.started)[:14]
    names = (path.with_name(f"{path.stem}.{stamp}{f'-{n}' if n > 1 else ''}{path.suffix}") for n in count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    hint = " They are unfinished, but the code has changed; to go on with them, give that file as --out, and --resume."
    tell(f"The earlier results are now in {kept}.{hint * (resume is None and same and unfinished)}")
    return None
