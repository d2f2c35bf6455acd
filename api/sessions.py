"""State that passes from each call of a program to the next, such as a key-value cache."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saturant.backends.binding import ArraySpec, Binder
from saturant.driver.kv_cache import Appending
from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError, InputError
from saturant.graph.graph import Graph
from saturant.graph.sizes.expr import Symbol, as_atom
from saturant.graph.tasks.pytorch import on_host
from saturant.runtime.calling import ByName, TensorInfo, unknown_name
from saturant.runtime.program import CompiledProgram
from saturant.system.forks import new_lock

#: The least that is reserved for a state that grows. Pages that are never written take no memory.
_FIRST_BYTES = 1 << 20


def checked_pairs(program: CompiledProgram, state: Any) -> tuple[tuple[str, str], ...]:
    """Each output with the input that it feeds."""
    if not isinstance(state, Mapping):
        raise InputError(f"state must map outputs to inputs, not be a {type(state).__name__}")
    inputs, outputs = ({x.name: x for x in side} for side in (program.inputs, program.outputs))
    fed: set[str] = set()
    for output, input in state.items():
        for kind, name, known in (("output", output, outputs), ("input", input, inputs)):
            if not isinstance(name, str) or name not in known:
                raise unknown_name(kind, name, list(known))
        if input in fed:
            raise InputError(f"two outputs feed the input {input!r}")
        fed.add(input)
        a, b = outputs[output], inputs[input]
        if (a.dtype, len(a.shape)) != (b.dtype, len(b.shape)):
            raise InputError(
                f"the output {output!r} is {a.dtype}{list(a.shape)}, and cannot feed "
                f"the input {input!r}, which is {b.dtype}{list(b.shape)}"
            )
    return tuple(sorted(state.items()))


class Session:
    """Calls a program, and keeps some of its outputs as the next call's inputs.

    An output that appends to its input is written in place, after what is already there. A state
    starts empty if it is appended to, and as zeros otherwise. A call that raises changes no state.
    """

    def __init__(self, program: CompiledProgram, appending: Appending) -> None:
        self._program, self._appending, self._lock = program, appending, new_lock()
        self._feeds = dict(appending.pairs)
        self._infos = {x.name: x for x in program.inputs}
        fed = set(self._feeds.values())
        self.inputs = tuple(x for x in program.inputs if x.name not in fed)
        self.outputs = tuple(x for x in program.outputs if x.name not in self._feeds)
        self._all_outputs = [x.name for x in program.outputs]
        self._by_name = ByName(x.name for x in self.inputs)
        self._aliases = _aliases(program.origin.graph)
        self._held: dict[str, Array] = {}
        """By input. One that is appended to has its growing axis first."""
        self._memory: dict[str, Array] = {}
        """The bytes at whose start each of those lies."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs that are not state, for the inputs that are not."""
        return self._by_name.unflatten(self._step(self._by_name.flatten(args, kwargs)))

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Array]:
        """The same as `Program.run` gives it."""
        if not isinstance(feeds, Mapping) or isinstance(names, str):
            raise InputError("run takes a list of outputs or None, and a dict of inputs")
        known = [x.name for x in self.outputs]
        for name in names or ():
            if name not in known:
                raise unknown_name("output", name, known)
        outputs = dict(zip(known, self._step(self._by_name.flatten((), feeds)), strict=True))
        return [outputs[name] for name in names or known]

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the next call will be given, by input and on the host."""
        axes = self._appending.axes
        with self._lock:
            held = [(name, on_host(x)) for name, x in self._held.items()]
            return {
                k: np.moveaxis(x, 0, axes[k]).copy() if k in axes else x.copy() for k, x in held
            }

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Start again, with these values by input, and the others as at first."""
        if not isinstance(state, Mapping | None):
            raise InputError(f"state must map inputs to arrays, not be a {type(state).__name__}")
        held, axes = {}, self._appending.axes
        for name, value in (state or {}).items():
            if name not in self._feeds.values():
                raise unknown_name("state", name, list(self._feeds.values()))
            array, wanted = np.asarray(on_host(value)), self._infos[name]
            sizes = zip(wanted.shape, array.shape, strict=False)
            fits = all(n == m for n, m in sizes if isinstance(n, int))
            if not fits or (array.dtype, array.ndim) != (wanted.dtype, len(wanted.shape)):
                raise InputError(
                    f"the state {name!r} must be {wanted.dtype}{list(wanted.shape)}, "
                    f"not {array.dtype}{list(array.shape)}"
                )
            held[name] = (np.moveaxis(array, axes[name], 0) if name in axes else array).copy()
        with self._lock:
            self._held, self._memory = held, {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _resumed, (self._program, self._feeds, self.state)

    def _step(self, given: list[Any]) -> list[Array]:
        arrays = {x.name: array for x, array in zip(self.inputs, given, strict=True)}
        with self._lock:
            held, memory = dict(self._held), dict(self._memory)
            for name in self._feeds.values() if len(held) < len(self._feeds) else ():
                if name not in held:
                    held[name] = self._first(self._infos[name], arrays)
            arrays |= held

            def place(position: int, spec: ArraySpec) -> Array | None:
                name = self._feeds.get(self._all_outputs[position])
                if name is None or name not in self._appending.axes:
                    return None
                if name not in memory or memory[name].size < spec.bytes:
                    memory[name] = _grown(name, held[name], spec.bytes)
                return np.ndarray(spec.shape, spec.dtype, memory[name])

            try:
                results = self._appending.run([arrays[name] for name in self._infos], place)
            except InputError as error:
                raise self._as_written(arrays) or error from None
            outputs = dict(zip(self._all_outputs, results, strict=True))
            self._held = {name: outputs.pop(output) for output, name in self._feeds.items()}
            self._memory = memory
        return list(outputs.values())

    def _as_written(self, arrays: dict[str, Any]) -> InputError | None:
        """What is wrong with a call's shapes, with the axes numbered as the model has them."""
        if not (axes := self._appending.axes):
            return None
        turned = {name: np.moveaxis(arrays[name], 0, axis) for name, axis in axes.items()}
        try:
            Binder(self._program.origin.graph).bind([(arrays | turned)[x] for x in self._infos])
        except InputError as error:
            return error
        return None

    def _first(self, info: TensorInfo, arrays: Mapping[str, Any]) -> Array:
        """A state before the first call, whose other inputs give it its sizes."""
        sizes: dict[int | str, int] = {}
        for name, array in arrays.items():
            found = array.shape if hasattr(array, "shape") else np.array(array, object).shape
            sizes |= zip(self._infos[name].shape, found, strict=False)
        while more := {a: sizes[b] for a, b in self._aliases if a not in sizes and b in sizes}:
            sizes |= more
        shape = [n if isinstance(n, int) else sizes.get(n, 0) for n in info.shape]
        if (axis := self._appending.axes.get(info.name)) is not None:
            shape.insert(0, shape.pop(axis))
        return np.zeros(shape, info.dtype)


def _aliases(graph: Graph) -> list[tuple[int | str, int | str]]:
    """The pairs of dimensions that a model names apart, but needs to be equal, in both orders."""
    pairs = ((as_atom(c.left), as_atom(c.right)) for c in graph.checks if c.equal)
    names = [(a.name, b.name) for a, b in pairs if isinstance(a, Symbol) and isinstance(b, Symbol)]
    return [*names, *((b, a) for a, b in names)]


def _resumed(program: Any, feeds: Mapping[str, str], state: Mapping[str, Any]) -> Session:
    session: Session = program.session(feeds)
    session.reset(state)
    return session


def _grown(name: str, held: Array, needed: int) -> Array:
    """Memory with room to spare, which starts with a state's bytes."""
    size = max(2 * needed, _FIRST_BYTES)
    try:
        whole = np.empty(size + 64, np.uint8)
    except MemoryError:
        raise AllocationError(f"cannot allocate {size:,} bytes for the state {name!r}") from None
    memory = whole[-whole.ctypes.data % 64 :][:size]
    np.ndarray(math.prod(held.shape), held.dtype, memory)[:] = held.reshape(-1)
    return memory
