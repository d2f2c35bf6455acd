"""Index maps: which element of a tensor each point of a loop nest reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from saturant.graph.dtypes import Array
from saturant.graph.records import dataclass, hashed_once
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import (
    Atom,
    Axis,
    Expr,
    Shape,
    Size,
    SizeCall,
    as_atom,
    axes_of,
    evaluate,
    evaluate_shape,
    fold,
    format_shape,
    product,
    symbols_of,
    total,
)

#: Composition declines past this many characters: nested reshapes can double it at each step.
#: It never declines to give a map's own index, since then no kernel could compute that view.
MAX_INDEX_TEXT = 4000
#: A view of fewer elements is read as fast by their positions.
_STRIDED_ELEMENTS = 1 << 12

UFUNCS: Mapping[str, np.ufunc] = {
    "div": np.floor_divide,
    "mod": np.mod,
    "min": np.minimum,
    "max": np.maximum,
}


@lru_cache(1 << 14)
def shape_axes(shape: Shape) -> tuple[Axis, ...]:
    """The loop variable of each axis, outermost first."""
    return tuple(Axis(len(shape) - 1 - position, extent) for position, extent in enumerate(shape))


@lru_cache(1 << 14)
def shape_index(shape: Shape) -> Shape:
    """The index that visits each element once. An axis of size 1 has the index 0."""
    return tuple(0 if axis.extent == 1 else axis.expr for axis in shape_axes(shape))


def flatten(index: Shape, shape: Shape) -> Size:
    """The row-major position of an element."""
    return ar.recombine(total(i * product(shape[p + 1 :]) for p, i in enumerate(index)))


def unflatten(position: Size, shape: Shape) -> Shape:
    """The index of the element at a row-major position."""
    index: list[Size] = []
    for extent in reversed(shape[1:]):
        index.append(ar.mod(position, extent))
        position = ar.floordiv(position, extent)
    if shape:
        index.append(0 if shape[0] == 1 else position)
    return tuple(reversed(index))


@hashed_once
@dataclass(frozen=True)
class IndexMap:
    """For each point of `domain`, an `index` into a tensor of shape `source`.

    The index is written in `shape_axes(domain)`. Inside a kernel it may also use the variables
    of enclosing reductions, and `Lookup`s.
    """

    domain: Shape
    source: Shape
    index: Shape

    @classmethod
    def identity(cls, shape: Shape) -> IndexMap:
        return cls(shape, shape, shape_index(shape))

    @classmethod
    def reshape(cls, source: Shape, shape: Shape) -> IndexMap:
        if 0 in source or 0 in shape:
            return cls(shape, source, (0,) * len(source))
        return cls(shape, source, unflatten(flatten(shape_index(shape), shape), source))

    @classmethod
    def transpose(cls, source: Shape, order: Sequence[int]) -> IndexMap:
        shape = tuple(source[axis] for axis in order)
        index = shape_index(shape)
        return cls(shape, source, tuple(index[order.index(axis)] for axis in range(len(source))))

    @classmethod
    def slice(cls, source: Shape, axis: int, start: Size, step: int, extent: Size) -> IndexMap:
        shape = (*source[:axis], extent, *source[axis + 1 :])
        index = list(shape_index(shape))
        index[axis] = start + index[axis] * step
        return cls(shape, source, tuple(index))

    @classmethod
    def broadcast(cls, source: Shape, shape: Shape) -> IndexMap:
        trailing = zip(source, shape_index(shape)[len(shape) - len(source) :], strict=True)
        return cls(shape, source, tuple(0 if extent == 1 else i for extent, i in trailing))

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """The loop variables that the index depends on."""
        return axes_of(*self.index)

    @cached_property
    def address(self) -> Size:
        """The row-major position in the source."""
        return flatten(self.index, self.source)

    @property
    def is_identity(self) -> bool:
        return self.domain == self.source and self.index == shape_index(self.source)

    @property
    def is_corner(self) -> bool:
        """Whether it reads each element at its own index, though its source may be larger."""
        return self.index == shape_index(self.domain)

    @property
    def is_reshape(self) -> bool:
        """Whether it reads every element once, in order."""
        in_order = self.address == IndexMap.identity(self.domain).address
        return in_order and product(self.domain) == product(self.source)

    @property
    def is_strided(self) -> bool:
        """Whether each loop variable moves the address by a fixed stride."""
        return all(ar.stride(self.address, axis) is not None for axis in self.axes)

    @property
    def is_broadcast(self) -> bool:
        """Whether it ignores an axis of its domain, and so reads elements repeatedly."""
        return not axes_of(*shape_index(self.domain)) <= self.axes

    def at(self, index: Shape) -> Shape:
        """The source's index for one point of the domain."""
        if self.is_identity and 1 not in self.domain and len(index) == len(self.index):
            return tuple(map(ar.recombine, index))
        values: dict[Atom, Size] = dict(zip(shape_axes(self.domain), index, strict=True))
        return tuple(ar.substitute(i, values) for i in self.index)

    def then(self, inner: IndexMap) -> IndexMap | None:
        """The map that reads `inner`'s source, where this one reads `inner`'s result."""
        if inner.domain != self.source:
            return None
        index = inner.at(self.index)
        if len(repr(index)) > MAX_INDEX_TEXT and index != inner.index:
            return None
        return IndexMap(self.domain, inner.source, index)

    def inverse(self) -> IndexMap | None:
        """The inverse, where the address is a rearrangement of the loop variables' digits."""
        if self.is_identity:
            return self
        size = product(self.source)
        if size == 0 or size != product(self.domain):
            return None
        digits = self._digits()
        if digits is None:
            return None
        position = IndexMap.identity(self.source).address
        values: dict[Axis, Size] = dict.fromkeys(shape_axes(self.domain), 0)
        unit: Size = 1
        while digits:
            digit = digits.pop(unit, None)
            if digit is None or digit[0] not in values:
                return None
            axis, weight, count = digit
            values[axis] += ar.mod(ar.floordiv(position, unit), count) * weight
            unit *= count
        inverse = IndexMap(self.source, self.domain, tuple(map(ar.recombine, values.values())))
        round_trip = inverse.then(self)
        return inverse if round_trip is not None and round_trip.is_identity else None

    def _digits(self) -> dict[Size, tuple[Axis, Size, Size]] | None:
        """By stride in the address, each digit `axis // weight % count` as those three."""
        digits = {}
        for atom in self.address.atoms if isinstance(self.address, Expr) else ():
            if atom.is_index:
                digit = _digit(atom)
                if digit is None:
                    return None
                digits[ar.split(self.address, atom)[0]] = digit
        return digits

    def positions(self, symbols: Mapping[str, int]) -> tuple[Array, ...]:
        """The index at every point of the domain, as arrays of the domain's shape."""
        shape = evaluate_shape(self.domain, symbols)
        grid = dict(zip(shape_axes(self.domain), np.indices(shape, sparse=True), strict=True))

        def value_of(atom: Atom) -> Any:
            if isinstance(atom, Axis):
                return grid[atom]
            if isinstance(atom, SizeCall) and atom.is_index:
                return UFUNCS[atom.function](*(fold(x, value_of) for x in atom.operands))
            return evaluate(atom.expr, symbols)

        return tuple(np.broadcast_to(fold(i, value_of), shape) for i in self.index)

    def strided(self, x: Array) -> Array | None:
        """The elements of a large array, if each digit of each loop variable has a stride.

        That takes no array of positions, which would be eight times as large as a weight's bytes.
        """
        is_static = not symbols_of(*self.domain, *self.source, *self.index)
        count = evaluate(product(self.domain), {}) if is_static else 0
        if count < _STRIDED_ELEMENTS or (count < x.size and not x.flags.c_contiguous):
            return None
        places = zip(self.index, x.shape, strict=True)
        if x.shape != self.source or not all(ar.within(i, extent) for i, extent in places):
            return None
        cuts = {axis: {1, axis.extent} for axis in shape_axes(self.domain)}
        terms = self.address.terms if isinstance(self.address, Expr) else ()
        for factors in filter(None, (monomial for monomial, _ in terms)):
            if len(factors) > 1 or (digit := _digit(factors[0])) is None:
                return None
            cuts[digit[0]] |= {digit[1], digit[1] * digit[2]}
        start, shape, steps = self._address_at({}), [], []
        for axis, units in cuts.items():
            for high, low in pairwise(sorted(evaluate_shape(tuple(units), {}), reverse=True)):
                if high % low:
                    return None
                shape.append(high // low)
                steps.append(self._address_at({axis: low}) - start)
        flat = np.ascontiguousarray(x).reshape(-1)
        view = as_strided(flat[start:], shape, [n * x.itemsize for n in steps], writeable=False)
        return view.reshape(evaluate_shape(self.domain, {}))

    def _address_at(self, point: Mapping[Atom, int]) -> int:
        values: dict[Atom, Size] = dict.fromkeys(shape_axes(self.domain), 0)
        return evaluate(ar.substitute(self.address, {**values, **point}), {})

    def __str__(self) -> str:
        return f"{format_shape(self.domain)} -> {format_shape(self.index)}"


def _digit(atom: Atom | None) -> tuple[Axis, Size, Size] | None:
    if isinstance(atom, Axis):
        return atom, 1, atom.extent
    if not isinstance(atom, SizeCall) or atom.function not in ("div", "mod"):
        return None
    operand, divisor = atom.operands
    inner = _digit(as_atom(operand))
    if inner is None or (count := ar.exact_quotient(inner[2], divisor)) is None:
        return None
    axis, weight, _ = inner
    return (axis, weight * divisor, count) if atom.function == "div" else (axis, weight, divisor)
