"""Writing the files that users keep, so that a kill or a full disk never leaves half of one."""

import os
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock

from whobroke.model.text import short_id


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


def locked(path: Path) -> AbstractContextManager[object]:
    """For reading a file and writing it again. The lock lies elsewhere, out of version control."""
    return FileLock(Path(tempfile.gettempdir(), f"whobroke-{short_id(path.resolve(), Path.home())}.lock"))
