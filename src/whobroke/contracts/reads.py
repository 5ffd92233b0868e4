"""Records which fields of a payload an agent reads, on the agent's span."""

from collections.abc import Callable, Iterator
from typing import Any, Final, SupportsIndex, TypeVar, cast

ATTRIBUTE: Final = "whobroke.reads"
ALL: Final = "*"
_MOST_PATHS: Final = 200
T = TypeVar("T")
Note = Callable[[str], None]


def reading(payload: T) -> T:
    """A copy of a dict or list that notes what is asked of it. Anything else is returned as it is."""
    from whobroke.tracing import current_span

    span, paths = current_span(), dict[str, None]()

    def note(path: str) -> None:
        if path not in paths and len(paths) < _MOST_PATHS and span.is_recording():
            paths[path] = None
            span.set_attribute(ATTRIBUTE, list(paths))

    if type(payload) in (dict, list) and span.is_recording():
        note("")
    return cast(T, _watched(payload, "", note))


def _watched(value: Any, path: str, note: Note) -> Any:
    if type(value) is dict:
        return _Object(value).at(path, note)
    if type(value) is list and any(type(item) in (dict, list) for item in value):
        return [_watched(item, f"{path}[]", note) for item in value]
    return value


class _Object(dict[Any, Any]):
    """To go through all its fields, or to print it, is to read them all."""

    _path = ""
    _note: Note = staticmethod(lambda _: None)

    def at(self, path: str, note: Note) -> "_Object":
        self._path, self._note, self._opened = f"{path}." if path else "", note, set[Any]()
        return self

    def _ask(self, key: Any) -> None:
        self._note(path := f"{self._path}{key}")
        if super().__contains__(key) and key not in self._opened:
            self._opened.add(key)
            super().__setitem__(key, _watched(super().__getitem__(key), path, self._note))

    def __getitem__(self, key: Any) -> Any:
        self._ask(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._ask(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self._ask(key)
        return super().get(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        self._ask(key)
        return super().pop(key, *default)

    def __iter__(self) -> Iterator[Any]:
        self._note(self._path + ALL)
        return super().__iter__()

    def items(self) -> Any:
        self._note(self._path + ALL)
        return super().items()

    def values(self) -> Any:
        self._note(self._path + ALL)
        return super().values()

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())

    def __repr__(self) -> str:
        return repr(self.copy())

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return dict, (self.copy(),)
