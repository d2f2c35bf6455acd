"""The arrays that a session keeps between calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph
from saturant.graph.in_place import appended
from saturant.graph.sizes.expr import symbol_name
from saturant.graph.tasks.pytorch import on_host
from saturant.runtime.positions import shape_of
from saturant.runtime.program import CompiledProgram


class State:
    """Some of a program's inputs, each fed by an output. One thread uses it at a time.

    Inputs are known by their positions. A cache that the program can append to in place lies in
    the back end's stores, and any other state is the last call's output.
    """

    def __init__(self, program: CompiledProgram, feeds: Mapping[str, str]) -> None:
        self._program, self._feeds, graph = program, feeds, program.origin.graph
        self._places = {x.name: at for at, x in enumerate(program.inputs)}
        outputs = list(enumerate(program.outputs))
        fed = {at: self._places[feeds[x.name]] for at, x in outputs if x.name in feeds}
        self._given = [at for at in self._places.values() if at not in fed.values()]
        self._returned = [at for at, _ in outputs if at not in fed]
        self._caches = {x: axis for at, (x, axis) in appended(graph).items() if fed.get(at) == x}
        self.axes = self._caches or {
            x: axis for x in fed.values() if (axis := _length_axis(program.inputs[x].shape))
        }
        """The axis of positions, for each state that grows."""
        built: Any = program.executable
        self._stores: Any = built.new_stores() if hasattr(built, "new_stores") else None
        appends = enumerate(self._stores.appends if self._stores else ())
        self._stored = {x.input: number for number, x in appends if fed.get(x.output) == x.input}
        """For a state in the stores, the number of its append."""
        self._fed_back = [(at, x) for at, x in fed.items() if x not in self._stored]
        self._unset = set(fed.values())
        self._arrays: list[Any] = (
            self._stores.inputs if self._stores else [None] * len(graph.inputs)
        )
        self._run = (
            partial(built.run_on, self._stores)
            if self._stored
            else partial(built.run, self._arrays)
        )
        self._leading = next(iter(self.axes), None)

    @property
    def length(self) -> int:
        """That of the first state that grows."""
        at = self._leading
        if at is None or at in self._unset:
            return 0
        if at in self._stored:
            return int(self._stores.length(self._stored[at]))
        return int(self._arrays[at].shape[self.axes[at]])

    def _array(self, at: int) -> Any:
        return self._stores.view(self._stored[at]) if at in self._stored else self._arrays[at]

    def _known(self) -> dict[str, int]:
        places = ((name, self._places[name]) for name in self._feeds.values())
        return {name: at for name, at in places if at not in self._unset}

    def copied(self) -> dict[str, Array]:
        """By name, and on the host."""
        return {name: on_host(self._array(at)).copy() for name, at in self._known().items()}

    def assign(self, name: str, array: Array) -> None:
        """Gives a state the values of an array."""
        if (at := self._places[name]) in self._stored:
            self._stores.hold(self._stored[at], array)
        else:
            self._arrays[at] = array.copy()
        self._unset.discard(at)

    def truncate(self, length: int) -> None:
        held, known = self.length, self._known()
        for name, at in known.items():
            if at not in self._caches or self._array(at).shape[self._caches[at]] != held:
                raise InputError(f"cannot cut back the state {name!r}: it is no cache of {held}")
        for at in known.values():
            if at in self._stored:
                self._stores.spare[self._stored[at]] += held - length
            else:
                self._arrays[at] = on_host(self._arrays[at]).take(range(length), self._caches[at])

    def run(self, given: Sequence[Any]) -> list[Array]:
        """The outputs that are not state, for the inputs that are not."""
        if unset := self._unset:
            return self._start(given, unset.copy())
        arrays = self._arrays
        try:
            for at, array in zip(self._given, given, strict=True):
                arrays[at] = array
            if self._program.seeds:
                arrays[-1] = next(self._program.seeds)
            outputs = self._run()
        finally:
            for at in self._given:
                arrays[at] = None
        for position, at in self._fed_back:
            arrays[at] = outputs[position]
        return [outputs[position] for position in self._returned]

    def run_by(
        self, run: Callable[[Sequence[Any]], list[Array]], given: Sequence[Any]
    ) -> list[Array]:
        """Likewise, by a function of all the inputs. It appends nothing in place."""
        arrays = dict(zip(self._given, given, strict=True))
        arrays |= {at: on_host(self._array(at)) for at in self._known().values()}
        outputs = run([arrays[at] for at in sorted(arrays)])
        for info, output in zip(self._program.outputs, outputs, strict=True):
            if info.name in self._feeds:
                self.assign(self._feeds[info.name], on_host(output))
        return [outputs[position] for position in self._returned]

    @property
    def has_started(self) -> bool:
        return not self._unset

    def _start(self, given: Sequence[Any], unset: set[int]) -> list[Array]:
        """A first call, whose inputs give their sizes to the states that have no value."""
        infos, sizes = self._program.inputs, dict[int | str, int]()
        for at, array in zip(self._given, given, strict=True):
            sizes |= zip(infos[at].shape, shape_of(array), strict=False)
        equal = _equal_names(self._program.origin.graph)
        while more := {a: sizes[b] for a, b in equal if a not in sizes and b in sizes}:
            sizes |= more
        try:
            for info in (infos[at] for at in unset):
                shape = [n if isinstance(n, int) else sizes.get(n, 0) for n in info.shape]
                self.assign(info.name, np.zeros(shape, info.dtype))
            return self.run(given)
        except BaseException:
            self._unset = unset
            raise


def _length_axis(shape: Sequence[int | str]) -> int:
    """The one symbolic axis after the batch's, or else 0."""
    axes = [axis for axis, size in enumerate(shape) if axis and isinstance(size, str)]
    return axes[0] if len(axes) == 1 else 0


def _equal_names(graph: Graph) -> list[tuple[int | str, int | str]]:
    """The pairs of dimensions that a model names apart, but needs to be equal, in both orders."""
    pairs = ((symbol_name(c.left), symbol_name(c.right)) for c in graph.checks if c.equal)
    names = [(a, b) for a, b in pairs if a and b]
    return [*names, *((b, a) for a, b in names)]
