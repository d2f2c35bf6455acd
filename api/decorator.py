"""`saturant.jit`."""

from __future__ import annotations

import copy
import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, overload

from saturant.driver.options import Options, options_from
from saturant.driver.pipeline import compile_source
from saturant.driver.sources import Model
from saturant.frontends.numpy import (
    Recording,
    activity,
    is_traced,
    record,
    signature_key,
    snapshot,
    trees,
)
from saturant.frontends.numpy.jagged import from_foreign
from saturant.graph.errors import InputError, OptionError
from saturant.graph.target import CUDA, GPU_TARGETS
from saturant.program import Program
from saturant.runtime.program import RunsCompiled
from saturant.system.forks import new_lock
from saturant.system.progress import Progress

#: How many programs a function keeps. Past that, the one unused for longest is dropped.
MAX_PROGRAMS = 64
_LAYOUT = operator.attrgetter("dtype", "shape")


class _Entry:
    """A program, with what tells the calls that it serves."""

    def __init__(
        self, method: types.MethodType | None, key: Hashable, recording: Recording, program: Program
    ) -> None:
        self.method, self.key, self.hash = method, key, hash(key)
        self.recording, self.traced, self.program = recording, recording.traced, program
        guards = recording.findings.guards
        self.is_current: Callable[[], bool] = guards.hold if guards else lambda: False
        """Whether all that the function reads besides its arguments is as it was."""
        self.varying = recording.constants.inputs
        """The last inputs of the program: lent arrays, and constants that have changed before."""
        self.layout = [*map(_LAYOUT, program.inputs[: len(program.inputs) - len(self.varying)])]
        self.is_symbolic = bool(self.traced.graph.symbols)
        """Such a program is asked by running it, since it checks its inputs anyway."""


class _Table:
    """A function's entries. The copies of it that are methods share them."""

    def __init__(self) -> None:
        self.entries: tuple[_Entry, ...] = ()
        """The one that was used last comes first."""
        self.compile_lock, self._lock = new_lock(), new_lock()

    def put_first(self, entry: _Entry, replaced: _Entry | None = None) -> None:
        with self._lock:
            others = (x for x in self.entries if x is not entry and x is not replaced)
            self.entries = (entry, *others)[:MAX_PROGRAMS]


class Jitted(RunsCompiled):
    """A function that is compiled for each signature that it is called with."""

    def __init__(
        self, function: Callable[..., Any], options: Options, progress: Progress | None
    ) -> None:
        if not callable(function):
            raise OptionError(f"jit takes a function, and options by keyword, not {function!r}")
        if options.ops or options.dynamic_shapes is not None:
            name = "ops" if options.ops else "dynamic_shapes"
            raise OptionError(f"{name} is only for PyTorch's sources")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._method: types.MethodType | None = None
        self._options = options
        self._progress = progress
        self._table = _Table()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        entries = self._table.entries
        if entries and (entry := entries[0]).method == self._method and not activity.is_tracing:
            traced = entry.traced
            arrays = traced.flatten_usual(traced.in_order(args, kwargs) if kwargs else args)
            if (
                arrays is not None
                and (entry.is_symbolic or [*map(_LAYOUT, arrays)] == entry.layout)
                and entry.is_current()
            ):
                try:
                    return entry.program.call_flat(arrays + entry.varying)
                except InputError:
                    if not entry.is_symbolic or traced.serves(args, kwargs):
                        raise
        if is_traced(args, kwargs):
            return self._function(*args, **kwargs)
        if activity.is_tracing:  # What it reads is read by the function that is being traced.
            args, kwargs = trees.map_leaves(lambda at, x: from_foreign(x, at), (args, kwargs), "")
            return self._function(*args, **kwargs)
        entry = self._entry(args, kwargs, is_snapshot=False)
        return entry.program.call_flat(entry.traced.flatten(args, kwargs) + entry.varying)

    def __get__(self, instance: object, owner: type | None = None) -> Jitted:
        """As a method it closes over its instance, and shares the table of programs."""
        if instance is None:
            return self
        bound = copy.copy(self)
        bound._function = bound._method = types.MethodType(self._function, instance)
        functools.update_wrapper(bound, bound._method, updated=())
        return bound

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program for these arguments, in which all else is fixed as it is now."""
        return self._entry(args, kwargs, is_snapshot=True).program

    def _entry(self, args: Any, kwargs: Any, is_snapshot: bool) -> _Entry:
        """An entry that is right for this call, traced now if there is none."""
        table, key = self._table, signature_key(self._function, args, kwargs)

        def current() -> _Entry | None:
            usable = (
                x for x in self._fitting(key, args, kwargs) if not is_snapshot or not x.varying
            )
            if entry := next((x for x in usable if x.is_current()), None):
                table.put_first(entry)
            return entry

        searched = table.entries
        if entry := current():
            return entry
        with table.compile_lock:
            if table.entries is not searched and (entry := current()):
                return entry
            return self._trace(key, args, kwargs, is_snapshot)

    def _fitting(self, key: Hashable, args: Any, kwargs: Any) -> Iterator[_Entry]:
        """The entries that were made for this signature, and then the symbolic ones that fit."""
        entries, hashed = [x for x in self._table.entries if x.method == self._method], hash(key)
        exact = [x for x in entries if x.hash == hashed and x.key == key]
        yield from exact
        others = (x for x in entries if x.is_symbolic and x not in exact)
        yield from (x for x in others if x.traced.serves(args, kwargs))

    def _trace(self, key: Hashable, args: Any, kwargs: Any, is_snapshot: bool) -> _Entry:
        """A new entry. It needs a compile only if no other has the same graph."""
        fitting, pinned = [*self._fitting(key, args, kwargs)], self._options.pinned
        if is_snapshot:
            recording = snapshot(self._function, args, kwargs, pinned)
        else:
            earlier = fitting[0].recording if fitting else None
            # A weight that must be narrowed or sent to a GPU is better compared.
            is_remote = self._options.target in (CUDA, *GPU_TARGETS)
            may_borrow = self._options.precision == "f32" and not is_remote
            recording = record(self._function, args, kwargs, pinned, earlier, may_borrow)
        whole = recording.traced
        traced = replace(whole, graph=replace(whole.graph, constants={}))
        entries = (*fitting, *self._table.entries)
        twin = next((x for x in entries if x.traced.outline == traced.outline), None)
        if twin:
            program = replace(twin.program, convention=traced)
        else:
            model = Model(whole.graph, traced, traced.examples)
            program = Program.of(compile_source(model, None, self._options, self._progress))
        entry = _Entry(self._method, key, replace(recording, traced=traced), program)
        self._table.put_first(entry, twin if twin in fitting else None)
        return entry


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...


@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    function: Callable[..., Any] | None = None, /, **options: Any
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Compile a NumPy function at its first call with each signature.

    It is traced again whenever something else that it reads has changed. For a function of
    columns, the first size of an array is no part of the signature.

    Use it bare, or with `compile`'s keyword options. Called from a function that is being traced,
    it becomes part of that function's program.
    """
    progress = options.pop("progress", None)
    decorate = functools.partial(Jitted, options=options_from("jit", options), progress=progress)
    return decorate if function is None else decorate(function)
