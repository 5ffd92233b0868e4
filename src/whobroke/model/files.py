"""Writes the files that users keep, so that a kill or a full disk never leaves half of one."""

import os
import shutil
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """Afterwards the file holds either all of `data` or what it held before."""
    target = path.resolve()  # A symbolic link stays one.
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def append_whole(path: Path, data: bytes) -> None:
    """One write, which another process cannot split. If the disk takes only part of it, that part is removed."""
    with path.open("ab", buffering=0) as file:
        written = 0
        try:
            while written < len(data):
                written += file.write(data[written:])
            os.fsync(file.fileno())
        except OSError as error:
            file.truncate(os.fstat(file.fileno()).st_size - written)
            raise OSError(error.errno, error.strerror, str(path)) from None
