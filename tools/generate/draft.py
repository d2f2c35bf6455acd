"""A program that is being drawn, evaluated node by node so that only comparable ones are kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from hypothesis import strategies as st

from saturant.engine.tolerance.estimates import Estimate, Estimator, Undefined
from saturant.graph.builder import Builder
from saturant.graph.dtypes import FLOATS, Array, DType
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Symbols
from saturant.graph.sizes.expr import Shape, Size, Symbol, as_atom, evaluate_shape, symbol
from saturant.graph.types import TensorType
from saturant.tools.generate import arrays

_T = TypeVar("_T")

MAX_ELEMENTS, MAX_RANK = 12_000, 5

#: No element may be less certain than this share of its size, or of its tensor's usual size.
MAX_UNCERTAINTY = 2.0**-7

#: The largest float in a well-conditioned program.
MAX_MAGNITUDE = 1e8


class Unpredictable(Exception):
    """Correct programs could give results too different to compare."""


@dataclass(frozen=True, eq=False)
class Run:
    """Inputs for one binding of a program's symbols, and what its outputs may be."""

    feeds: Mapping[str, Array]
    expected: Sequence[Estimate]


def predict(
    nodes: Sequence[Node], at: int, operands: Sequence[Estimate], symbols: Symbols, exact: bool
) -> Estimate:
    """What compiled code may give for a node. Raises `Unpredictable`."""
    try:
        found = Estimator(nodes, symbols, exact, native=True).estimate(at, operands)
    except Undefined:
        raise Unpredictable from None
    if not nodes[at].type.is_list and found.radius is not None and np.isinf(found.radius).any():
        raise Unpredictable
    return found


class Draft(Builder):
    """A builder that draws its choices, and knows each node's range under each binding."""

    def __init__(self, draw: st.DrawFn, bindings: Sequence[Symbols], special: bool) -> None:
        super().__init__()
        self.draw, self.bindings, self.special = draw, bindings, special
        self.feeds: dict[str, list[Array]] = {}
        self.ranges: dict[int, list[Estimate]] = {}
        self.results: list[int] = []
        """The tensors that later steps may use, oldest first."""
        self._symbols: list[Size] = []

    def choose(self, options: Sequence[_T]) -> _T:
        """One of the options. It shrinks to the first."""
        return options[self.between(0, len(options) - 1)]

    def between(self, low: int, high: int) -> int:
        return self.draw(st.sampled_from(range(low, high + 1)))

    def chance(self, one_in: int) -> bool:
        return self.between(1, one_in) == one_in

    def shuffled(self, items: Sequence[_T]) -> list[_T]:
        return list(self.draw(st.permutations(items)))

    def dtype(self, x: int) -> DType:
        return self.type(x).dtype

    def extent(self) -> Size:
        """A size for a new axis: a number, or a symbol that an input has."""
        return self.choose([*arrays.SIZES, *self._symbols * 4])

    def sizes(self, shape: Shape) -> list[tuple[int, ...]]:
        """The shape under each binding."""
        return [evaluate_shape(shape, binding) for binding in self.bindings]

    def first_input(self) -> int:
        """The input that brings in the symbols."""
        shape: list[Size] = list(self.draw(arrays.shapes(max_elements=1000)))
        for name in self.bindings[0] if shape else ():
            trial, axis = shape.copy(), self.between(0, len(shape) - 1)
            trial[axis] = symbol(name)
            shape = trial if self._fits(tuple(trial)) else shape
        self._symbols = [size for size in shape if not isinstance(size, int)]
        return self.variable(self.draw(arrays.dtypes()), tuple(shape))

    def variable(
        self, dtype: DType, shape: Shape, values: Callable[[int, Shape], Array] | None = None
    ) -> int:
        """A new input. `values` gives its array from a binding's number and the shape there."""
        own = tuple(n if isinstance(n, int) or isinstance(as_atom(n), Symbol) else 1 for n in shape)
        self._require_fit(shape)
        self._require_fit(own)
        name = f"x{len(self.feeds)}"
        self.feeds[name] = [
            values(i, sizes) if values else self._array(dtype, sizes)
            for i, sizes in enumerate(self.sizes(own))
        ]
        return self.broadcast(self.input(name, TensorType(dtype, own)), shape)

    def weight(self, dtype: DType, shape: Shape) -> int:
        """A new constant, which is repeated along the symbolic axes."""
        own = tuple(size if isinstance(size, int) else 1 for size in shape)
        self._require_fit(own)
        return self.broadcast(self.constant(self._array(dtype, own)), shape)

    def leaf(self, dtype: DType, shape: Shape) -> int:
        """A new input or constant."""
        return self.weight(dtype, shape) if self.chance(2) else self.variable(dtype, shape)

    def number(self, value: float, like: int) -> int:
        return self.splat(value, self.dtype(like))

    def among(self, x: int, dtypes: Collection[DType]) -> int:
        """`x`, cast to one of the dtypes if it has another."""
        return x if self.dtype(x) in dtypes else self.cast(x, self.draw(arrays.dtypes(dtypes)))

    def attempt(self, step: Callable[[Draft, int], int], x: int) -> None:
        """Add a step's result to `results`, unless it is too large or too uncertain."""
        try:
            result = step(self, x)
            self.settle(result)
        except Unpredictable:
            return
        if result not in self.results:
            self.results.append(result)

    def settle(self, root: int, as_written: bool = False) -> None:
        """Find the ranges of `root` and of what it needs. `as_written` leaves them no room."""
        wanted = {root}
        for position in range(root, -1, -1):
            if position in wanted and position not in self.ranges:
                wanted.update(self.nodes[position].inputs)
        for position in sorted(wanted - self.ranges.keys()):
            self._require_fit(self.shape(position))
            ranges = [self._range(position, i) for i in range(len(self.bindings))]
            self.ranges[position] = [Estimate(x.value) if as_written else x for x in ranges]

    def unused(self) -> list[int]:
        """The results that no other tensor is computed from."""
        used = {x for position in self.ranges for x in self.nodes[position].inputs}
        return [x for x in self.results if x not in used]

    def run(self, outputs: Sequence[int], binding: int) -> Run:
        feeds = {name: values[binding] for name, values in self.feeds.items()}
        return Run(feeds, [self.ranges[y][binding] for y in outputs])

    def _array(self, dtype: DType, shape: tuple[int, ...]) -> Array:
        salt = len(self.feeds) + len(self.constants)
        return self.draw(arrays.tensors(dtype, shape, self.special, salt=salt))

    def _fits(self, shape: Shape) -> bool:
        counts = (math.prod(size or 1 for size in sizes) for sizes in self.sizes(shape))
        return len(shape) <= MAX_RANK and max(counts) <= MAX_ELEMENTS

    def _require_fit(self, shape: Shape) -> None:
        if not self._fits(shape):
            raise Unpredictable

    def _range(self, position: int, binding: int) -> Estimate:
        node = self.nodes[position]
        if isinstance(node.op, core.Input):
            return Estimate(self.feeds[f"x{node.op.position}"][binding])
        if isinstance(node.op, core.Constant):
            return Estimate(self.constants[node.op.digest])
        operands = [self.ranges[x][binding] for x in node.inputs]
        result = predict(self.nodes, position, operands, self.bindings[binding], self.special)
        if node.type.dtype in FLOATS and not node.type.is_list:
            self._require_comparable(result)
        return result

    def _require_comparable(self, x: Estimate) -> None:
        size = np.abs(x.value).astype(np.float64)
        if not self.special and not (size <= MAX_MAGNITUDE).all():
            raise Unpredictable
        if x.radius is not None and (finite := np.sort(size[np.isfinite(size)])).size:
            usual = max(finite[finite.size // 2], 1)
            if (x.radius > MAX_UNCERTAINTY * np.maximum(size, usual)).any():
                raise Unpredictable
