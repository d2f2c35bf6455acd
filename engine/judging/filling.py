"""Values for the leaves of a firing, such that its left side is defined.

Indices are in range, and bounds ascend. Offsets fit their columns: those of a result are computed
from its head, and the symbol that counts a column's elements takes its value from them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from saturant.engine.judging.sides import Sides
from saturant.engine.tolerance import columns
from saturant.engine.tolerance.estimates import Undefined, meaning, needed
from saturant.engine.tolerance.promises import Assignment
from saturant.graph.dtypes import INTEGERS, SIGNED, Array, DType
from saturant.graph.ops import core, jagged, lines, lists
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.sizes.expr import Size, evaluate, symbol, symbols_of

_T = TypeVar("_T")

#: Draws so many elements of one kind.
Filler = Callable[[np.random.Generator, DType, int], Array]

#: A prime, so that a repeat falls in step with no axis.
PERIOD = 65_521

#: How long rows get, in one trial or another.
_ROW_LENGTHS = (3, 3, 8, 8, 20, 70)
#: The most elements that the steps of a column may make of a long row.
_MOST_MADE = 1 << 22
_HEADED = (jagged.Take, jagged.Select, jagged.Pick)


def cycled(fill: Filler) -> Filler:
    """The same kind of elements, which repeat in a large tensor so as to be drawn quickly."""
    return lambda rng, dtype, count: np.resize(fill(rng, dtype, min(count, PERIOD)), count)


def filled(
    match: Sides, fill: Filler, symbols: Symbols, rng: np.random.Generator, length: int = 0
) -> Assignment:
    """Values of one kind for every leaf, and one for every symbol. Raises `Undefined`.

    With a `length`, one row of each column that is drawn has so many elements.
    """
    return _Filling(match, fill, symbols, rng, length).trial()


def at_points(
    match: Sides, operands: Sequence[Array], symbols: Symbols, rng: np.random.Generator
) -> Assignment:
    """For an elementwise firing, a vector for each leaf. Constants that it read stay."""
    leaves = dict(zip(match.leaves, operands, strict=True))
    points = len(operands[0]) if operands else 1
    if match.elements:  # Each point takes them from one place in their tensors.
        size = max(x.size for x in match.elements.values())
        places = rng.integers(size, size=points)
        leaves |= {at: np.take(x, places, mode="wrap") for at, x in match.elements.items()}
    return Assignment(leaves, symbols, points)


class _Filling:
    """Everything is drawn or computed when it is first needed."""

    def __init__(
        self, match: Sides, fill: Filler, symbols: Symbols, rng: np.random.Generator, length: int
    ) -> None:
        self._match, self._nodes, self._fill, self._rng = match, match.nodes, fill, rng
        self._given, self._length = symbols, length
        self._known: dict[Hashable, Any] = {}
        self._ends: dict[int, list[Size]] = defaultdict(list)
        """For offsets, the sizes that their last must equal."""
        self._heads: dict[int, tuple[Op, Sequence[int]]] = {}
        """For the offsets of a result, the operation that gives it."""
        self._extents: dict[int, list[Size]] = defaultdict(list)
        """For what indices are made from, the axes that they index."""
        self._least: dict[int, int] = {}
        """For what lengths and parameters are made from, the least value to draw."""
        self._sorted: set[int] = set()
        self._constrained: list[int] = []
        for at in needed(match.nodes, *match.matched):
            self._note(at)
        self._longest = int(rng.choice(_ROW_LENGTHS)) if self._least or self._ends else 0

    def trial(self) -> Assignment:
        leaves = {at: self._value(at) for at in self._match.leaves}
        for at in self._constrained:
            self._value(at)
        return Assignment(leaves, {**self._given, **self._sizes(self._match.symbols)})

    def _note(self, at: int) -> None:
        op, inputs = self._nodes[at].op, self._nodes[at].inputs
        if isinstance(op, core.Gather | lines.Scatter):
            self._indexes(inputs[1], self._nodes[inputs[0]].type.shape[op.axis])
        elif isinstance(op, jagged.Search):
            self._sorted.add(inputs[0])
        elif isinstance(op, jagged.Offsets):
            self._ends[at] += [op.total] * (op.total != jagged.ANY_TOTAL)
            self._is_small(inputs[0], 0)
        elif isinstance(op, jagged.Head):
            self._is_small(inputs[0], 0)
            self._is_small(inputs[1], -1)
        items = [self._nodes[x].inputs if self._nodes[x].type.is_list else x for x in inputs]
        unpacked = (x for x in inputs if self._nodes[x].type.is_list)
        if all(isinstance(self._nodes[x].op, lists.Pack) for x in unpacked):
            for own, operands in columns.by_column(op, items):
                self._note_column(own, operands)
                self._constrained.append(at)

    def _note_column(self, op: Op, inputs: Sequence[int]) -> None:
        if isinstance(op, jagged.Positions):
            self._ends[inputs[0]].append(op.count)
            return
        rows, out = inputs[:2]
        self._ends[rows].append(self._nodes[inputs[-1]].type.shape[0])
        if isinstance(op, (*_HEADED, jagged.Fit)):
            self._ends[out].append(op.count)
        if isinstance(op, _HEADED) and out != rows:
            self._heads.setdefault(out, (op, inputs))
        if isinstance(op, jagged.Take):
            self._is_small(inputs[2], -1)
        elif isinstance(op, jagged.Pick):
            self._indexes(inputs[2], self._nodes[rows].type.shape[0] - 1)

    def _indexes(self, indices: int, extent: Size) -> None:
        for at in needed(self._nodes, indices):
            self._extents[at].append(extent)

    def _is_small(self, at: int, least: int) -> None:
        self._least[at] = max(least, self._least.get(at, least))
        if not isinstance(self._nodes[at].op, jagged.Tally):
            for operand in self._nodes[at].inputs:
                self._is_small(operand, least)

    def _once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._known:
            self._known[key] = None
            self._known[key] = make()
        elif self._known[key] is None:
            raise Undefined("a column's lengths depend on themselves")
        found: _T = self._known[key]
        return found

    def _sizes(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self._size(name) for name in sorted(names)}

    def _evaluated(self, size: Size) -> int:
        value = evaluate(size, self._sizes(symbols_of(size)))
        if value < 0:
            raise Undefined("a size is negative")
        return value

    def _size(self, name: str) -> int:
        return (
            self._given[name]
            if name in self._given
            else self._once(name, lambda: self._count(name))
        )

    def _count(self, name: str) -> int:
        """The end of offsets that are computed, or else a number that drawn ones can reach."""
        owners = [at for at, ends in self._ends.items() if symbol(name) in ends]
        for at in owners:
            if at in self._heads or self._carrier(at) is None:
                count = int(self._lengths(at).sum())
                if self._length and count > _MOST_MADE:
                    raise Undefined("a column has too many elements")
                return count
        rows = min((self._row_count(at) for at in owners), default=1)
        return int(self._rng.integers(rows * max(self._longest, 3) + 1)) + self._length * (rows > 0)

    def _row_count(self, offsets: int) -> int:
        return self._evaluated(self._nodes[offsets].type.shape[0] - 1)

    def _carrier(self, offsets: int) -> int | None:
        """The leaf that holds these offsets or their lengths, if they are free to be drawn."""
        node = self._nodes[offsets]
        leaf = node.inputs[0] if isinstance(node.op, jagged.Offsets) else offsets
        return leaf if leaf in self._match.leaves else None

    def _lengths(self, offsets: int) -> Array:
        node = self._nodes[offsets]
        if isinstance(node.op, jagged.Offsets):
            return np.asarray(self._value(node.inputs[0]))
        return np.asarray(np.diff(self._value(offsets)))

    def _drawn_lengths(self, offsets: int) -> Array:
        if offsets in self._heads:
            op, inputs = self._heads[offsets]
            try:
                return columns.head(op, self._value(inputs[0]), self._value(inputs[2]))
            except (IndexError, OverflowError) as error:
                raise Undefined(str(error)) from None
        rows, ends = self._row_count(offsets), self._ends[offsets]
        total = self._evaluated(ends[0]) if ends else None
        long = self._length * (rows > 0 and (total is None or total >= self._length))
        if total is None:
            lengths = self._rng.integers(0, self._longest + 1, rows)
        else:
            lengths = columns.partition(self._rng, total - long, rows)
        lengths[-1:] += long
        return lengths

    def _value(self, at: int) -> Any:
        return self._once(
            at, lambda: self._computed(at) if at not in self._match.leaves else self._drawn(at)
        )

    def _computed(self, at: int) -> Any:
        node = self._nodes[at]
        operands = [self._value(x) for x in node.inputs]
        with np.errstate(all="ignore"):
            value = meaning(node.op, self._sizes(node.op.symbols()), operands)
            return value if node.type.is_list else np.asarray(value, node.type.dtype.numpy)

    def _drawn(self, at: int) -> Array:
        if at in self._match.elements:
            return self._match.elements[at]
        carried = [offsets for offsets in self._ends if self._carrier(offsets) == at]
        if carried:
            offsets = max(carried, key=lambda x: (x in self._heads, len(self._ends[x])))
            lengths = self._drawn_lengths(offsets)
            return columns.offsets_of(lengths) if offsets == at else lengths
        rng, type = self._rng, self._nodes[at].type
        dtype, shape = type.dtype, tuple(map(self._evaluated, type.shape))
        if dtype in INTEGERS and at in self._extents:
            extent = min(map(self._evaluated, self._extents[at]))
            if not extent and 0 not in shape:
                raise Undefined("an empty axis has no index")
            high = min(max(extent, 1), np.iinfo(dtype.numpy).max)
            low = -high if dtype in SIGNED and rng.random() < 0.6 else 0
            indices = np.asarray(rng.integers(low, high, shape), dtype.numpy)
            if high > _ROW_LENGTHS[-1]:  # The ends of a long axis are seldom met by chance.
                indices.flat[:1], indices.flat[-1:] = low, high - 1
            return indices
        if dtype in INTEGERS and at in self._least:
            low, high = self._least[at] * (dtype in SIGNED), self._longest
            if self._length and rng.random() < 0.5:
                low, high = (min(self._length + n, np.iinfo(dtype.numpy).max) for n in (-2, 2))
            return np.asarray(rng.integers(low, high + 1, shape), dtype.numpy)
        values = self._fill(rng, dtype, math.prod(shape)).reshape(shape)
        return np.sort(values) if at in self._sorted else values
