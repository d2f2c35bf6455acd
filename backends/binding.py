"""Checks the arguments of a call against a graph's inputs, and gives its symbols their values."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saturant.graph.dtypes import Array, DType, is_on_device
from saturant.graph.errors import AllocationError, Error, FixedAxisError, InputError
from saturant.graph.graph import Count, Graph
from saturant.graph.interpreter import describe, index_error, require_check
from saturant.graph.ops.core import Concat, Gather
from saturant.graph.records import dataclass
from saturant.graph.schedule import Schedule
from saturant.graph.sizes.expr import Shape, Size, Symbol, as_atom, format_shape, symbols_of
from saturant.graph.sizes.valuation import Latest, Valuation
from saturant.graph.tasks.pytorch import array_of, is_tensor
from saturant.graph.types import TensorType

MAX_BYTES = 1 << 60
"""No tensor may be larger, even if only with its empty axes left out."""

_MEMO_ENTRIES = 256
_LISTED_SYMBOLS = 8
_CONTIGUOUS, _ALIGNED = 0x1, 0x100
"""NPY_ARRAY_C_CONTIGUOUS and NPY_ARRAY_ALIGNED."""


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    bytes: int


@dataclass(frozen=True, slots=True)
class Binding:
    """What follows from the shapes of a call's arguments."""

    symbols: dict[str, int]
    """The value of each symbol, in the graph's order."""
    outputs: tuple[ArraySpec, ...]
    """Empty if the graph has counts."""


class Binder:
    """Binds calls of one graph, from any thread. It does not keep the graph's constants."""

    def __init__(self, graph: Graph, aligns: bool = True) -> None:
        """Unless it `aligns`, an array may start at any byte, as one in a mapped file does."""
        self._flags = _CONTIGUOUS | _ALIGNED * aligns
        self.graph = replace(graph, constants={})
        self._types = [graph.nodes[port.node].type for port in graph.inputs]
        self._dtypes = [type.dtype.numpy for type in self._types]
        self._origins: dict[str, tuple[int, int]] = {}
        for position, type in enumerate(self._types):
            for axis, size in enumerate(type.shape):
                if isinstance(atom := as_atom(size), Symbol):
                    self._origins.setdefault(atom.name, (position, axis))
        self._memo: dict[tuple[tuple[int, ...], ...], Binding] = {}

    def bind(self, arrays: Sequence[ArrayLike]) -> tuple[list[Array], Binding]:
        """The converted arguments, and their binding."""
        ready = self.convert(arrays)
        key = tuple(array.shape for array in ready)
        binding = self._memo.get(key)
        if binding is None:
            if len(self._memo) >= _MEMO_ENTRIES:
                self._memo.clear()
            binding = self._memo[key] = self.solve(key)
        return ready, binding

    def convert(self, arrays: Sequence[ArrayLike]) -> list[Array]:
        """The arguments as C-contiguous arrays in native byte order."""
        if len(arrays) != len(self._dtypes):
            names = ", ".join(repr(port.name) for port in self.graph.inputs)
            wanted = f"{len(self._dtypes)} input{'s' * (len(self._dtypes) != 1)}"
            raise InputError(f"the program takes {wanted} ({names}), but got {len(arrays)}")
        ready = []
        for position, array in enumerate(arrays):
            if (
                type(array) is not np.ndarray
                or array.dtype is not self._dtypes[position]
                or array.flags.num & self._flags != self._flags
            ):
                array = self._convert(position, array).view(self._dtypes[position])
            ready.append(array)
        return ready

    def require_counts(self, symbols: Mapping[str, int]) -> None:
        """Raise the error, if there is one, in the counts that a call has found so far."""
        value = Valuation(symbols)
        for count in self.graph.counts:
            if symbols.get(count.name, 0) < 0:
                is_empty = not value(self.graph.nodes[count.node].type.elements)
                negative = f"the size {symbols[count.name]} is negative"
                problem = "it is empty, and so gives no size" if is_empty else negative
                raise index_error(self.graph, count.node, problem)
        self._require(symbols, value, AllocationError)

    def _input(self, position: int) -> str:
        return f"input {self.graph.inputs[position].name!r}"

    def _convert(self, position: int, value: ArrayLike) -> Array:
        try:
            return _as_array(value, self._dtypes[position])
        except InputError as error:
            raise InputError(f"{self._input(position)} {error}") from None
        except MemoryError:
            raise InputError(f"{self._input(position)} is too large to copy") from None

    def solve(self, shapes: Sequence[tuple[int, ...]]) -> Binding:
        """The binding of arguments with these shapes."""
        for position, (type, shape) in enumerate(zip(self._types, shapes, strict=True)):
            if len(shape) != type.rank:
                raise InputError(
                    f"{self._input(position)} must have rank {type.rank}, as in "
                    f"{format_shape(type.shape)}, but has the shape {format_shape(shape)}"
                )
        symbols = {name: shapes[at][axis] for name, (at, axis) in sorted(self._origins.items())}
        value = Valuation(symbols)
        for position, (type, shape) in enumerate(zip(self._types, shapes, strict=True)):
            for axis, (size, found) in enumerate(zip(type.shape, shape, strict=True)):
                if value(size) != found:
                    message = (
                        f"axis {axis} of {self._input(position)} must have size {size}, "
                        f"but has size {found}{self._where(symbols, size)}"
                    )
                    if isinstance(size, int):
                        raise FixedAxisError(message, self.graph.inputs[position].name, axis)
                    raise InputError(message)
        self._require(symbols, value, InputError)
        outputs = []
        for port in self.graph.outputs if not self.graph.counts else ():
            type = self.graph.nodes[port.node].type
            shape = tuple(map(value, type.shape))
            outputs.append(ArraySpec(shape, type.dtype.numpy, math.prod(shape) * type.dtype.bytes))
        return Binding(symbols, tuple(outputs))

    @cached_property
    def _first_nodes(self) -> dict[tuple[Shape, DType], int]:
        first: dict[tuple[Shape, DType], int] = {}
        for position, node in enumerate(self.graph.nodes):
            first.setdefault((node.type.shape, node.type.dtype), position)
        return first

    def _require(
        self, symbols: Mapping[str, int], value: Valuation, too_large: type[Error]
    ) -> None:
        """Of the checks and shapes that these symbols settle, each must hold or be possible."""
        is_open = Latest(dict.fromkeys(symbols, 0), 1)
        for check in (c for c in self.graph.checks if not is_open(c.left, c.right)):
            require_check(check, value, partial(self._where, symbols))
        for (shape, dtype), position in self._first_nodes.items():
            sizes = [] if is_open(*shape) else [value(size) for size in shape]
            negative = min(sizes, default=0) < 0
            if negative or math.prod(filter(None, sizes)) * dtype.bytes > MAX_BYTES:
                raise (InputError if negative else too_large)(
                    f"{describe(self.graph, position)} would have the shape {format_shape(sizes)}, "
                    f"which {'has a negative size' if negative else 'is too large to address'}"
                    f"{self._where(symbols, *shape)}"
                )

    def _where(self, symbols: Mapping[str, int], *sizes: Size) -> str:
        """A clause that says where the symbols of `sizes` got their values."""
        names = sorted(symbols_of(*sizes))
        clauses = [
            f"{Symbol(name)} is {symbols[name]}, from {self._origin(name)}"
            for name in names[:_LISTED_SYMBOLS]
        ]
        clauses += ["..."] * (len(names) > _LISTED_SYMBOLS)
        return f" ({'; '.join(clauses)})" if clauses else ""

    def _origin(self, name: str) -> str:
        if name not in self._origins:
            return describe(self.graph, self.graph.count_nodes[name])
        position, axis = self._origins[name]
        return f"axis {axis} of {self._input(position)}"


def given_counts(graph: Graph, schedule: Schedule) -> list[Count]:
    """The counts that inputs and constants hold."""
    present = {*(port.node for port in graph.inputs), *(x.tensor for x in schedule.constants)}
    return [count for count in graph.counts if count.node in present]


def when_known(graph: Graph, schedule: Schedule) -> Latest:
    """Gives the number of launches after which some sizes are known."""
    times = dict.fromkeys([*graph.symbols, *(x.name for x in given_counts(graph, schedule))], 0)
    times |= {x: n for n, launch in enumerate(schedule.launches, 1) for x in launch.counts}
    return Latest(times, sys.maxsize)


def tested_types(graph: Graph, schedule: Schedule) -> list[TensorType]:
    """Those of the tensors that must be possible, as the steps of a concatenation need not."""
    stored = {*(port.node for port in graph.outputs), *(x.tensor for x in schedule.buffers)}
    nodes = enumerate(graph.nodes)
    kept = (x.type for at, x in nodes if at in stored or not isinstance(x.op, Concat))
    return list({(type.shape, type.dtype.bytes): type for type in kept}.values())


def fault_error(graph: Graph, position: int, value: int, bound: int) -> InputError:
    """The error for a bad index or length that a kernel reported, as signed words."""
    node = graph.nodes[position]
    if isinstance(node.op, Gather) and graph.nodes[node.inputs[-1]].type.dtype is DType.u64:
        value %= 1 << 64
    return index_error(graph, position, node.op.fault(value, bound))


def _as_array(value: ArrayLike, dtype: np.dtype[Any]) -> Array:
    """Anything with a dtype must have this one. Python's numbers need only fit it."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise InputError("is a masked array, whose mask would be ignored")
    if is_on_device(value):
        raise InputError("is on a GPU; copy it to the host, or compile with target='cuda'")
    untyped = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    try:
        if is_tensor(value) and not getattr(value, "requires_grad", False):
            value = array_of(value)
        array = np.asarray(value, object if untyped else None)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"is not an array: {error}") from None
    if untyped:
        return _from_numbers(array, dtype)
    if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
        raise InputError(f"must be an array of {dtype}, not {type(value).__name__}")
    if array.dtype.name != dtype.name:
        raise InputError(f"must have dtype {dtype}, but has dtype {array.dtype.name}")
    return np.require(array, dtype, ["C", "A", "E"])


def _from_numbers(objects: Array, dtype: np.dtype[Any]) -> Array:
    numbers = [x.item() if isinstance(x, np.generic) else x for x in objects.ravel().tolist()]
    if not all(isinstance(number, int | float) for number in numbers):
        raise InputError("must hold only numbers, in rows of one length")
    try:
        with np.errstate(all="ignore"):
            array = np.array(numbers, dtype)
    except (OverflowError, ValueError):
        raise InputError(f"holds a number that {dtype} cannot represent") from None
    for number, held in zip(numbers, array.tolist(), strict=True):
        if number != held and not math.isnan(held):
            raise InputError(
                f"holds {number!r}, which {dtype} cannot represent exactly; pass a {dtype} array"
            )
    return array.reshape(objects.shape)
