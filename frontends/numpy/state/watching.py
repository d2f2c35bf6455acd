"""Watches a function run, for all but its arguments that its result may depend on.

Python's profiling hook tells of each call in this thread, and of none in any other.
"""

from __future__ import annotations

import enum
import gc
import operator
import os
import random
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from types import FrameType, FunctionType
from typing import Any

import numpy as np

from saturant.frontends.numpy import bytecode, objects, trees
from saturant.frontends.numpy.borrowing import memory_of
from saturant.frontends.numpy.constants import Constants
from saturant.frontends.numpy.objects import is_constant, is_standard, package_of
from saturant.frontends.numpy.state import rebinding
from saturant.frontends.numpy.state.guards import Guards
from saturant.frontends.numpy.state.reading import StateReader
from saturant.frontends.numpy.values import user_line
from saturant.graph.records import dataclass

#: What these read and write is no part of a function's result.
_IGNORED = frozenset(
    {
        "_frozen_importlib",
        "_py_warnings",
        "bdb",
        "importlib._bootstrap",
        "logging",
        "numpy.random._pickle",
        "pdb",
        "traceback",
        "warnings",
    }
)
#: But for these, on whose answers a function may branch.
_ANSWERING = frozenset({"Event.is_set", "Logger.getEffectiveLevel", "Logger.isEnabledFor"})
#: These run code that is not seen.
_HIDING = frozenset({"asyncio", "concurrent", "importlib", "multiprocessing"})
_CLOCKS = frozenset(
    getattr(time, name + unit)
    for name in (
        "clock_gettime",
        "monotonic",
        "perf_counter",
        "process_time",
        "thread_time",
        "time",
    )
    for unit in ("", "_ns")
)
#: The native modules and functions through which the world outside can be read.
_OUTSIDE = frozenset({"_socket", "_sqlite3", "_uuid", "posix", "resource", "time"})
_OUTSIDE_FUNCTIONS = frozenset({"__import__", "fromfile", "globals", "input", "open"})
#: A template whose `format` reads an attribute.
_DOTTED = re.compile(r"{\w*\.\w")


class _Mode(enum.Enum):
    """On whose behalf a frame runs."""

    user = enum.auto()
    own = enum.auto()
    ignored = enum.auto()


_USER, _OWN, _SILENT = _Mode


@dataclass(frozen=True)
class Findings:
    """What one run of a function showed."""

    guards: Guards | None
    """While they hold, another run would do the same. None if nothing can show that."""
    draws: Sequence[str]
    """The generators and clocks that it drew from."""
    changes: Sequence[str]
    """What else it both read and changed."""
    doubts: Sequence[str]
    """What it read, and whose changes cannot be seen."""


class Watch:
    """One run of a function."""

    def __init__(self, allowance: float, constants: Constants) -> None:
        self._reader, self._constants = StateReader(allowance, constants.loans), constants
        self._modes = [_USER]
        self._entered: dict[tuple[int, int, bool], tuple[_Mode, Any, Any]] = {}
        self._draws: list[str] = []
        self._doubts: list[str] = []
        self._twisters: list[tuple[np.random.MT19937, str]] = []
        self._bindings = ExitStack()
        self._has_events = False

    def run(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call the function."""
        name = function.__name__ if isinstance(function, FunctionType) else "self"
        self._guarded(self._reader.start, function, name)
        for _, leaf in trees.leaves([*args, *kwargs.values()], ""):
            self._guarded(self._reader.start, leaf, "an argument")
        previous: Any = sys.getprofile()
        hook = self._event
        with self._bindings:
            self._bindings.enter_context(rebinding.numpy_sees_stand_ins())
            sys.setprofile(hook)
            try:
                return function(*args, **kwargs)
            finally:
                if sys.getprofile() is not hook or not self._has_events:
                    self._doubts.append("what ran under a profiler or a debugger")
                if previous is None or callable(previous):
                    sys.setprofile(previous)
                else:
                    previous.enable()  # Python 3.11 gives cProfile's object in place of its hook.

    def findings(self) -> Findings:
        roots, records = self._reader.finish()
        draws = self._draws + [why for x, why in self._twisters if x.seed_seq is not None]
        lent = self._constants.borrow()
        for record in records.values():
            if issubclass(type(x := record.value), np.ndarray) and memory_of(x) in lent:
                record.tests = {"layout": objects.layout_test(x), "same": partial(operator.is_, x)}
                record.doubt = ""
            draws += [record.name] * any(map(_is_clock, record.contents))
            if isinstance(record.value, objects.GENERATORS):
                if not record.tests["state"](record.value):
                    draws.append(record.name)
                if draws or not self._reader.peeks:
                    del record.tests["state"]
        guards = Guards(roots, records)
        changes = [*guards.changes()]
        doubts = self._doubts + [record.doubt for record in records.values() if record.doubt]
        return Findings(None if draws or changes or doubts else guards, draws, changes, doubts)

    def _event(self, frame: FrameType, event: str, arg: Any) -> None:
        modes = self._modes
        if event == "call":
            mode = modes[-1]
            if mode is not _SILENT:
                mode = _MODES.get(frame.f_globals.get("__name__")) or self._enter(frame, mode)
            modes.append(mode)
        elif event == "return":
            modes.pop()
        elif arg is print:
            if event == "c_call":
                modes.append(_SILENT)
            else:
                modes.pop()
        elif modes[-1] is _USER and event == "c_call":
            self._has_events = True
            self._native_call(frame, arg)

    def _enter(self, frame: FrameType, caller: _Mode) -> _Mode:
        code = frame.f_code
        self._constants.loans.runs[code] += 1
        if code is random.Random.seed.__code__ and caller is _USER and frame.f_locals["a"] is None:
            self._draws.append(f"an unseeded generator at {user_line()}")
        key = id(code), id(frame.f_globals), caller is _USER
        if key not in self._entered:
            self._entered[key] = self._enter_first(frame, caller), code, frame.f_globals
        return self._entered[key][0]

    def _enter_first(self, frame: FrameType, caller: _Mode) -> _Mode:
        module, name = frame.f_globals.get("__name__"), frame.f_code.co_qualname
        package, standard = package_of(module), is_standard(module)
        is_ignored = module in _IGNORED or (standard and package in _IGNORED)
        if is_ignored and name not in _ANSWERING:
            return _SILENT
        if package == "saturant" and module != "saturant.driver.pipeline":
            _MODES[module] = _OWN
            return _OWN
        is_given = package in ("ml_dtypes", "numpy") or package.startswith("namedtuple_")
        if is_given or (standard and caller is _OWN):
            return caller
        is_hiding = name.startswith("Thread.") if module == "threading" else package in _HIDING
        if package == "saturant" or (standard and is_hiding):
            self._doubts.append(f"what {module} ran for {user_line()}")
            return _SILENT
        if module == "threading" and name not in _ANSWERING:
            return _SILENT
        self._read(frame, standard)
        return _USER

    def _read(self, frame: FrameType, standard: bool) -> None:
        code, namespace = frame.f_code, frame.f_globals
        if not standard and "type" in code.co_names:
            self._bindings.enter_context(rebinding.type_sees_kinds(namespace))
        if not standard and {*code.co_freevars} - {"__class__"} and not self._reader.knows(code):
            self._doubts.append(f"the variables that {code.co_qualname} closes over")
        if "datetime64" in code.co_names and {"now", "today"} & {*map(str, code.co_consts)}:
            self._draws.append(f"the clock at {user_line()}")
        self._guarded(self._reader.enter, code, namespace)

    def _guarded(self, step: Callable[..., None], *args: Any) -> None:
        """An object that resists being looked at must not make the function fail."""
        try:
            step(*args)
        except Exception as error:
            self._doubts.append(f"an object that raised {error!r} when it was looked at")

    def _native_call(self, frame: FrameType, function: Any) -> None:
        module, name = package_of(objects.home_of(function)), function.__name__
        if name in ("getattr", "hasattr", "vars", "dir", "dumps"):
            if not is_constant(frame.f_globals.get("__name__")):
                constant = bytecode.second_argument(frame.f_code, frame.f_lasti)
                named = constant if name.endswith("attr") and isinstance(constant, str) else None
                self._guarded(self._reader.read_attribute, named)
        elif type(text := getattr(function, "__self__", None)) is str and _DOTTED.search(text):
            self._guarded(self._reader.read_attribute, None)
        elif function is os.urandom:
            self._note_entropy(f"an unseeded generator at {user_line()}")
        elif _is_clock(function) or (module == "datetime" and name in ("now", "today", "utcnow")):
            self._draws.append(f"the clock at {user_line()}")
        elif (module in _OUTSIDE or name in _OUTSIDE_FUNCTIONS) and name not in ("fspath", "sleep"):
            self._doubts.append(f"what {name} gave at {user_line()}")

    def _note_entropy(self, why: str) -> None:
        """`RandomState(0)` seeds a twister from the system first, and then drops that sequence."""
        young = (x for x in gc.get_objects(0) if type(x) is np.random.MT19937)
        if blank := [x for x in young if x.seed_seq is None and not x.state["state"]["key"].any()]:
            self._twisters += [(x, why) for x in blank]
        else:
            self._draws.append(why)


#: The modules of saturant that have run, which are most of a trace's frames.
_MODES: dict[Any, _Mode] = {}


def _is_clock(x: Any) -> bool:
    return type(x) is type(time.time) and x in _CLOCKS
