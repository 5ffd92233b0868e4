"""Runs a function in a fork of a process that has slow modules loaded already."""

import gc
import importlib
import multiprocessing
import os
import signal
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import cached_property

_SECONDS = 180


class Forks:
    def __init__(self, *modules):
        self._modules = modules

    @cached_property
    def _parent(self):
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _load, self._modules)

    def run(self, function, *arguments):
        """Returns the exit status."""
        return self._parent.submit(_fork, function, arguments).result()


def _load(*modules):
    for name in modules:
        importlib.import_module(name)
    gc.freeze()


def _fork(function, arguments):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    status = 1
    try:
        signal.alarm(_SECONDS)
        function(*arguments)
        status = 0
    except SystemExit as ended:
        status = ended.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
