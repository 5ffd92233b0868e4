"""Lists and fetches the objects behind a URL.

The Collector's S3 exporter files them by the time at which it wrote them.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any, Final

from whobroke.model.clock import DAY, SECOND
from whobroke.model.errors import InputError
from whobroke.model.places import Entry, Url

_PARTITION: Final = re.compile(r"(?:^|/)year=(\d{4})(?:/month=(\d\d?)(?:/day=(\d\d?))?)?(?=/|$)")
_OTHER_SIGNALS: Final = re.compile(r"(?:metrics|profiles)_[\w-]+\.(?:json|binpb)(?:\.gz|\.zst)?$")


class UnreachableError(InputError):
    """It may well be reached later."""


class MissingError(UnreachableError):
    """The storage answers, and has nothing of this name."""


@contextmanager
def reaching(url: Url, verb: str = "read") -> Iterator[tuple[Any, str]]:
    """The file system, and the path in it. Each kind of storage has errors of its own, and all become ours."""
    if not find_spec("fsspec"):
        raise InputError(url, "URLs need fsspec", "Install the extra: pip install 'whobroke[cluster]'.")
    from fsspec.core import url_to_fs

    try:
        yield url_to_fs(url.address)
    except InputError:
        raise
    except FileNotFoundError:
        raise MissingError(url, "there is no such bucket, folder or object", "Check the URL.") from None
    except Exception as error:
        cause = f"cannot be {verb}: {str(error).replace(url.address, str(url)) or type(error).__name__:.300}"
        remedy = "Check the URL and the credentials. For S3 these are the AWS_ variables, with AWS_ENDPOINT_URL."
        raise UnreachableError(url, cause, remedy) from None


def written_by(path: str) -> int | None:
    """When the year, month or day in a path had ended in every time zone."""
    if not (found := _PARTITION.search(path)):
        return None
    year, month, day = found.groups()
    try:
        start = datetime(int(year), int(month or 1), int(day or 1), tzinfo=UTC)
    except ValueError:
        return None
    return int(start.timestamp()) * SECOND + (2 if day else 32 if month else 367) * DAY


def is_other_signal(name: str) -> bool:
    """The exporter puts these beside the traces and logs."""
    return bool(_OTHER_SIGNALS.search(name))


def objects(url: Url, since: int = 0) -> list[Entry]:
    """In order of their names. Days that ended before `since` are not even listed."""
    with reaching(url) as (system, root):
        system.invalidate_cache()
        root = root.rstrip("/")
        if (about := system.info(root))["type"] == "file":
            return [Entry(url, about["size"] or 0, True, _version(about))]
        found = {each["name"][len(root) :].lstrip("/"): each for each in _under(system, root, since)}
    return [
        Entry(Url(f"{url.address.rstrip('/')}/{name}"), about["size"], False, _version(about))
        for name, about in sorted(found.items())
        if about["size"] and not (is_other_signal(name) or "/." in f"/{name}")
    ]


def _under(system: Any, folder: str, since: int) -> Iterator[dict[str, Any]]:
    if not since or ((found := _PARTITION.search(folder)) and found[3]):
        yield from system.find(folder, detail=True).values()
        return
    for each in system.ls(folder, detail=True):
        if each["type"] != "directory":
            yield each
        elif each["name"].rstrip("/") != folder and (written_by(each["name"]) or since) >= since:
            yield from _under(system, each["name"].rstrip("/"), since)


def _version(about: dict[str, Any]) -> str:
    return f"{about['size']} {about.get('ETag') or about.get('etag') or about.get('mtime') or ''}"


def fetch(url: Url, start: int | None = None, end: int | None = None) -> bytes:
    with reaching(url) as (system, path):
        return bytes(system.cat_file(path, start=start, end=end))


class Stream(io.RawIOBase):
    """A large object, a range at a time."""

    def __init__(self, url: Url, size: int) -> None:
        self._url, self._size, self._at = url, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._at + len(buffer))
        data = fetch(self._url, self._at, end) if end > self._at else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
