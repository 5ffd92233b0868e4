"""Loads a suite or an experiment from the user's Python file."""

import hashlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Protocol, TypeVar

from whobroke.evals.calling import described
from whobroke.evals.data import digest
from whobroke.evals.suite import Suite
from whobroke.model.errors import InputError
from whobroke.model.text import listing


class Named(Protocol):
    name: str


T = TypeVar("T", bound=Named)


def split(reference: str) -> tuple[Path, str]:
    """`file.py`, or `file.py:name`."""
    file, _, name = reference.rpartition(".py:")
    return (Path(f"{file}.py"), name) if file else (Path(reference), "")


def load_suite(reference: str) -> Suite:
    return load(reference, Suite)


def load(reference: str, kind: type[T]) -> T:
    """The file can import from its own folder and from the current one."""
    (path, name), noun = split(reference), kind.__name__
    title = path.stem if path.stem.isidentifier() and path.stem not in sys.modules else "_whobroke_suite"
    spec = importlib.util.spec_from_file_location(title, path.absolute())
    if not (path.is_file() and spec and spec.loader):
        cause = "is not a Python file" if path.exists() else "there is no such file"
        raise InputError(path, cause, f"Give the Python file that makes the {noun}.")
    sys.path[:0] = [str(path.absolute().parent), str(Path.cwd())]
    sys.modules[title] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        place = f"{path}:{frames[-1].lineno}" if frames else path
        if isinstance(error, InputError):
            raise InputError(f"{place}: {error.place}", error.cause, error.remedy) from None
        raise InputError(place, described(error), f"Mend the file. `python {path}` shows the whole error.") from None
    suites = {key: value for key, value in vars(module).items() if isinstance(value, kind)}
    chosen = list({id(suite): suite for key, suite in suites.items() if name in ("", key, suite.name)}.values())
    if len(chosen) != 1:
        choose = f"Choose one, as {path}:NAME, from {listing(list(suites))}."
        remedy = choose if suites else f"Write {noun.lower()} = {noun}(...)."
        raise InputError(
            path, f"makes {len(chosen) or 'no'} {noun}{'s' * bool(chosen)}{f' named {name!r}' * bool(name)}", remedy
        )
    return chosen[0]


def code_digest(*folders: Path) -> str:
    """Of the loaded modules under these folders, installed packages aside."""
    roots = tuple(os.path.join(folder.absolute(), "") for folder in folders)
    others = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    own = {file for file in files if type(file) is str and file.startswith(roots) and not file.startswith(others)}
    return digest([hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in sorted(own) if os.path.isfile(file)])
