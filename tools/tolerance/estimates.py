"""Evaluates one side of a rule, with a bound on how far a correct program could be from it.

This is running error analysis. Each element has a radius, which every operation carries forward
and to which it adds its own rounding. A radius of 0 means the very bits. An infinite one means
that the promise says nothing of the element: an intermediate overflowed, or rounding decided a
comparison. A radius of -0.0 marks a structural zero, so that views move the mark with it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from saturant.graph.dtypes import FLOATS, Array, DType, Scalar, cast
from saturant.graph.errors import InputError
from saturant.graph.graph import Node
from saturant.graph.ops import core, jagged, lists, mixes, named, windows
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.sizes.maps import IndexMap
from saturant.tools.tolerance import columns

POINTWISE = (core.Elementwise, core.Cast, named.Relu, named.Sigmoid, named.Gelu, named.GeluTanh)
_PRODUCTS = (core.Contract, core.TiledContract, named.MatMul, windows.Conv)
_NORMALISERS = (named.Softmax, named.LogSoftmax, named.LayerNorm)
_MOVES = (lists.At, jagged.Take, jagged.Fit, jagged.Select, jagged.Pick)
_COUNTS = (jagged.Offsets, jagged.Head, jagged.Positions, jagged.Tally, jagged.Search)

#: The error of one operation, in multiples of its dtype's epsilon.
_ROUNDING = 4

_UNROUNDED = {"Neg", "Abs", "Sign", "Floor", "Ceil", "Trunc", "Round", "Max", "Min", "Relu", "Fmod"}

#: Where an infinity from finite operands is the function's value, and not an overflow.
_POLES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Div", "FloorDiv"), lambda a, b: b == 0),
    "Log": lambda a: a == 0,
    "Log1p": lambda a: a == -1,
    "Pow": lambda a, b: a == 0,
}

#: Functions that are 0 only where an operand is 0 or infinite. Any other 0 is an underflow.
_NEVER_ZERO = {"Mul", "Div", "Exp", "Pow", "Sigmoid", "Atan2"}

#: Functions that turn or jump: numbers the stretches on which they do neither.
_STRETCHES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Sin", "Tan"), lambda a: np.rint(a / math.pi)),
    **dict.fromkeys(("Mod", "Fmod"), np.floor_divide),
    "Cos": lambda a: np.trunc(a / math.pi),
    "Equal": lambda a, b: np.sign(a - b),
}


class Undefined(Exception):
    """The side has no value for these inputs and sizes."""


def meaning(op: Op, symbols: Symbols, operands: Sequence[Any]) -> Any:
    """An operation's result. Raises `Undefined` if the operands do not suit it or each other."""
    try:
        if problem := columns.inconsistency(op, symbols, operands):
            raise InputError(problem)
        return op.evaluate(symbols, *operands)
    except (InputError, ValueError, OverflowError) as error:
        raise Undefined(f"in its {op.name}, {error}") from None


class Estimate(NamedTuple):
    """For a list, both parts are tuples."""

    value: Array
    radius: Array | None = None
    """None is 0 everywhere."""

    @property
    def radii(self) -> Array:
        return _zeros(self.value) if self.radius is None else self.radius

    @property
    def magnitude(self) -> Array:
        """In f64, with 0 for infinities and NaN."""
        return np.where(np.isfinite(self.value), np.abs(self.value), 0).astype(np.float64)

    @property
    def structural(self) -> Any:
        return self.radius is not None and np.signbit(self.radius)


def _zeros(x: Any) -> Any:
    return tuple(map(_zeros, x)) if isinstance(x, tuple) else np.zeros(x.shape)


def is_rough(x: Array) -> Array:
    """False for the small multiples of 1/16, whose sums of products are exact."""
    sixteenths = np.clip(x, -256, 256) * 16
    return np.asarray(np.isfinite(x) & ((np.abs(x) > 256) | (sixteenths != np.rint(sixteenths))))


@lru_cache(256)
def _addresses(index_map: IndexMap, symbols: tuple[tuple[str, int], ...]) -> Array:
    sizes = dict(symbols)
    source, domain = (evaluate_shape(s, sizes) for s in (index_map.source, index_map.domain))
    if 0 in domain or not source:
        return np.zeros(domain, np.intp)
    try:
        return np.asarray(np.ravel_multi_index(index_map.positions(sizes), source))
    except ValueError:
        raise Undefined(f"the view {index_map} reads outside its operand") from None


@dataclass
class Estimator:
    """Evaluates nodes for one binding of the symbols."""

    nodes: Sequence[Node]
    symbols: Symbols
    points: int | None
    """If the nodes are all elementwise, a length that stands in for their shape."""
    exact: bool
    """Whether to round as written. Otherwise floats are f64, and every rounding is an error."""
    finite: bool = False
    """Whether an element says nothing once it, or what it came from, is infinite or NaN."""
    folded: bool = False
    """Whether a splat may be a rounded result, however simple it looks."""
    is_source: bool = False
    """Whether a sum of nothing is a structural zero. A rule may drop a NaN there, but make none."""
    negative: Collection[int] = ()
    """The nodes that give -0 where either zero is correct."""
    ties: set[int] = field(default_factory=set)
    """The nodes that were found to have that choice."""

    def run(self, order: Sequence[int], leaves: Mapping[int, Array]) -> Estimate:
        """The last of some nodes, which are given with all that it needs."""
        found: dict[int, Estimate] = {}
        with np.errstate(all="ignore"):
            for at in order:
                node = self.nodes[at]
                operands = [found[operand] for operand in node.inputs]
                if at in leaves:
                    x = Estimate(self._held(leaves[at], node.type.dtype))
                elif node.type.is_list or isinstance(node.op, _MOVES):
                    x = self._gathered(node.op, operands)
                else:
                    if isinstance(node.op, jagged.Pool):
                        meaning(node.op, self.symbols, [operand.value for operand in operands])
                        fold = columns.RowFold(node.op.function, operands.pop(0).value)
                        node = replace(node, op=fold)
                    x = self._apply(node, operands)
                    self._require_shape(node, x.value)
                if node.type.dtype in FLOATS:
                    x = self._settled(at, node.op, x, operands)
                found[at] = x
        return found[order[-1]]

    def _held(self, value: Any, dtype: DType) -> Array:
        wide = dtype in FLOATS and not self.exact
        return np.asarray(value, np.float64 if wide else dtype.numpy, order="C")

    def _require_shape(self, node: Node, value: Array) -> None:
        if self.points is None and value.shape != evaluate_shape(node.type.shape, self.symbols):
            raise Undefined(f"its {node.op.name} reaches outside its operand")

    def _meaning(self, op: Op, *operands: Array) -> Array:
        if isinstance(op, core.View):
            return np.asarray(operands[0].ravel()[_addresses(op.map, tuple(self.symbols.items()))])
        if isinstance(op, named.Slice):
            start, extent = evaluate_shape((op.start, op.extent), self.symbols)
            if extent and start < 0:  # NumPy would count back from the end.
                raise Undefined("its Slice reaches outside its operand")
        if isinstance(op, core.Cast) and op.dtype in FLOATS and not self.exact:
            return cast(operands[0], DType.f64)
        return np.asarray(meaning(op, self.symbols, operands))

    def _gathered(self, op: Op, operands: list[Estimate]) -> Estimate:
        """A list, or what an operation on lists or columns takes from its last operand."""
        values, bare = [x.value for x in operands], op
        if isinstance(op, jagged.Fit):
            op = replace(op, pad=Scalar.of(op.pad.array, DType.of(values[-1].dtype)))
            bare = replace(op, pad=Scalar.of(0, DType.f64))
        value = meaning(op, self.symbols, values)
        if all(x.radius is None for x in operands):
            return Estimate(value)
        if isinstance(op, lists.Pack):
            return Estimate(value, op.evaluate(self.symbols, *(x.radii for x in operands)))
        if any(np.any(np.hstack([0, *x.radii])) for x in operands[:-1]):
            raise Undefined(f"rounding decides which elements its {op.name} takes")
        return Estimate(value, bare.evaluate(self.symbols, *values[:-1], operands[-1].radii))

    def _apply(self, node: Node, operands: list[Estimate]) -> Estimate:
        op, dtype = node.op, node.type.dtype
        if isinstance(op, core.Splat):
            return self._splat(op)
        value = self._held(self._meaning(op, *(x.value for x in operands)), dtype)
        certain = all(x.radius is None for x in operands)
        if isinstance(op, core.Concat) or op.name == "Where":
            return Estimate(value, self._joined(node, operands))
        if isinstance(op, POINTWISE):
            if certain and (self.exact or dtype not in FLOATS or op.name in _UNROUNDED):
                return Estimate(value)
            return Estimate(value, self._pointwise(node, value, operands))
        if dtype in FLOATS and (bound := _BOUNDS.get(type(op))):
            return Estimate(value, bound(self, node, value, *operands))
        return Estimate(value, None if certain else self._moved(op, operands))

    def _splat(self, op: core.Splat) -> Estimate:
        shape = (self.points,) if self.points else evaluate_shape(op.shape, self.symbols)
        value = self._held(np.full(shape, op.value.array), op.value.dtype)
        array = op.value.array
        if self.exact or array.dtype.kind != "f" or not (self.folded or is_rough(array)):
            return Estimate(value)
        return Estimate(
            value, Estimate(value).magnitude * float(np.finfo(op.value.dtype.numpy).eps)
        )

    def _moved(self, op: Op, operands: list[Estimate]) -> Array:
        """The radius after an operation that rounds nothing."""
        radii = [x.radii for x in operands]
        if isinstance(op, core.Gather):
            moved = self._meaning(op, radii[0], operands[1].value)
            return np.full_like(moved, np.inf) if radii[1].any() else moved
        if isinstance(op, (core.Reduce, jagged.Scan, columns.RowFold, *_PRODUCTS, *_COUNTS)):
            worst = max(float(radius.max(initial=0)) for radius in radii)
            return np.full(self._meaning(op, *(x.value for x in operands)).shape, worst)
        return self._meaning(op, *radii)

    def _joined(self, node: Node, operands: list[Estimate]) -> Array | None:
        """The radius of a Concat or a Where, in which a splat of zero is padding or a mask."""
        sources = [self.nodes[operand].op for operand in node.inputs]
        zeros = [
            not self.exact and isinstance(op, core.Splat) and not op.value.value for op in sources
        ]
        if not any(zeros) and all(x.radius is None for x in operands):
            return None
        radii = [-x.radii if zero else x.radii for x, zero in zip(operands, zeros, strict=True)]
        if isinstance(node.op, core.Concat):
            return self._meaning(node.op, *radii)
        return np.where(radii[0] > 0, np.inf, np.where(operands[0].value, *radii[1:]))

    def _pointwise(self, node: Node, value: Array, operands: list[Estimate]) -> Array:
        name = node.op.name
        radius = self._spread(node.op, value, operands)
        if node.type.dtype not in FLOATS or name in _UNROUNDED:
            return radius
        real, values = np.finfo(node.type.dtype.numpy), [x.value for x in operands]
        size = Estimate(value).magnitude
        scale = size + operands[0].magnitude if name in ("Gelu", "GeluTanh") else size
        own = _ROUNDING * float(real.eps) * scale
        if self.exact:
            uncertain = sum(x.radii for x in operands) > 0
            return np.where(uncertain, radius + own + float(real.smallest_normal), 0)
        if name == "Cast" and values[0].dtype.kind != "f":
            own = np.where(size * float(real.eps) <= 1, 0, own)
        finite = np.logical_and.reduce([np.isfinite(x) for x in values])
        lost = finite & (np.abs(value) > real.max)
        if name in _POLES:
            lost &= ~_POLES[name](*values)
        lost |= (size < real.smallest_normal) & (size > 0)
        if name in _NEVER_ZERO:
            lost |= finite & (value == 0) & np.logical_and.reduce([x != 0 for x in values])
        radius = np.where(lost, np.inf, radius + own)
        if name in ("Mul", "Div"):
            zero = operands[0].structural | (name == "Mul" and operands[1].structural)
            radius = np.where(zero, np.where(value == 0, -0.0, np.inf), radius)
        return radius

    def _spread(self, op: Op, value: Array, operands: list[Estimate]) -> Array:
        """How far the result moves as the operands range over their radii."""
        radius = np.zeros(value.shape)
        if all(x.radius is None for x in operands):
            return radius
        floats = [x.value.dtype.kind == "f" for x in operands]
        middle = [
            x.value.astype(np.float64) if f else x.value
            for x, f in zip(operands, floats, strict=True)
        ]
        ends = [
            _ends(centre, x.radius) if f and x.radius is not None else [centre]
            for x, centre, f in zip(operands, middle, floats, strict=True)
        ]
        unknown = np.logical_or.reduce([x.radii == np.inf for x in operands])
        centre = self._meaning(op, *middle)
        stretch = _STRETCHES.get(op.name) if floats[0] else None
        for corner in itertools.product(*ends):
            moved = self._meaning(op, *corner)
            if value.dtype.kind == "f":
                same = (moved == centre) | (np.isnan(moved) & np.isnan(centre))
                radius = np.maximum(radius, np.where(same, 0, np.abs(moved - centre)))
            else:
                unknown = unknown | (moved != centre)
            if stretch:
                unknown = unknown | (np.abs(stretch(*corner) - stretch(*middle)) > 0)
        return np.where(unknown | np.isnan(radius), np.inf, radius)

    def _sum(self, node: Node, value: Array, *operands: Estimate) -> Array:
        """The classical bound of a sum of terms or products, which holds in any order."""
        op = node.op
        fold = core.Reduce("Add", op.axes) if isinstance(op, named.ReduceMean) else op
        real = np.finfo(node.type.dtype.numpy)

        def total(*factors: Array) -> Array:
            return self._meaning(fold, *(np.asarray(x, np.float64) for x in factors))

        sizes = [x.magnitude for x in operands]
        terms, size = total(*(x > 0 for x in sizes)), total(*sizes)
        own = (terms + _ROUNDING) * float(real.eps) * size + (terms > 0) * float(
            real.smallest_normal
        )
        if self.exact:
            rough = terms > total(*((x > 0) & ~is_rough(x) for x in sizes))
            # Two terms have one order, but a product may fuse with the sum, or underflow in it.
            free = terms > 2 if len(operands) == 1 else (terms > 1) | (size < real.smallest_normal)
            rounds = (rough | (size > 1 << 15)) & free
            own = np.where(rounds, own, 0)
        inherited = np.zeros(value.shape)
        if any(x.radius is not None for x in operands):
            wide = [size + x.radii for size, x in zip(sizes, operands, strict=True)]
            for i, x in enumerate(operands):
                inherited = inherited + total(*wide[:i], x.radii, *wide[i + 1 :])
            own = np.where(inherited > 0, (terms + _ROUNDING) * float(real.eps) * size, 0) + own
        lost = ~(size + inherited < real.max / 2)
        if self.exact:
            doubted = any(x.radii.any() for x in operands)
            lost |= ~np.isfinite(value) & doubted
        else:
            lost |= (terms > 0) & (size < real.smallest_normal)
            lost |= (
                np.isnan(value) & (len(operands) > 1) & any(np.any(x.structural) for x in operands)
            )
        count = total(*(np.ones(x.value.shape) for x in operands))
        radius = (own + inherited) / (np.maximum(count, 1) if fold is not op else 1)
        radius = np.where(lost, np.inf, np.where(np.isfinite(value), radius, 0))
        return np.where(count == 0, -0.0, radius) if self.is_source and not self.exact else radius

    def _mix(self, node: Node, value: Array, x: Estimate) -> Array:
        op, real = node.op, np.finfo(node.type.dtype.numpy)
        assert isinstance(op, mixes.Mix)
        size = op.spread(x.magnitude + x.radii)
        own = (op.terms + _ROUNDING) * (float(real.eps) * size + float(real.smallest_normal))
        radius = np.where(np.isfinite(value), own + op.spread(x.radii), 0)
        return np.where(size < real.max / 2, radius, np.inf)

    def _reduce(self, node: Node, value: Array, x: Estimate) -> Array | None:
        op = node.op
        assert isinstance(op, columns.Fold)
        if op.function == "Add":
            return self._sum(node, value, x)
        if op.function != "Mul":
            if x.radius is None:
                return None
            widest = self._meaning(replace(op, function="Max"), np.abs(x.radius))
            return np.asarray(np.abs(widest.clip(0)))
        real, size = np.finfo(node.type.dtype.numpy), x.magnitude
        count = self._meaning(replace(op, function="Add"), np.ones(x.value.shape))
        least, most = self._meaning(op, size), self._meaning(op, size + x.radii)
        own = np.where(self.exact & (count < 2), 0, (count + _ROUNDING) * float(real.eps))
        large = self._meaning(op, np.maximum(size + x.radii, 1))
        small = self._meaning(op, np.where(size == 0, 1, np.minimum(size, 1)))
        lost = ~(large < real.max / 2) | (small < real.smallest_normal * 2)
        lost |= ~np.isfinite(value) & x.radii.any()
        return np.where(lost, np.inf, most - least + own * most)

    def _normalised(self, node: Node, value: Array, x: Estimate) -> Array:
        op, real = node.op, np.finfo(node.type.dtype.numpy)
        assert isinstance(op, _NORMALISERS)

        def peak(values: Array) -> Array:
            return np.asarray(values.max(op.axes, keepdims=True, initial=0))

        count = math.prod(x.value.shape[axis] for axis in op.axes)
        size, doubt = Estimate(value).magnitude, peak(x.radii)
        # Rounded as written, only the order of a sum is free, and two terms have just one.
        rounds = (doubt > 0) | (count > 2 or not self.exact)
        unit = rounds * (count + 4 * _ROUNDING) * float(real.eps)
        centres = isinstance(op, named.LayerNorm) or not self.exact
        shift = 2 * doubt + unit * np.where(centres | (doubt > 0), peak(x.magnitude), 0)
        if isinstance(op, named.LayerNorm):
            centred = x.magnitude * np.sign(x.value)
            centred = centred - centred.sum(op.axes, keepdims=True) / max(count, 1)
            variance = (centred * centred).sum(op.axes, keepdims=True) / max(count, 1)
            shift = shift / np.sqrt(variance + op.epsilon.value)
            shift = np.where(variance * count < real.max / 2, shift, np.inf)
        radius = (2 * shift + unit) * (size + (not isinstance(op, named.Softmax)))
        lost = ~(shift < 0.25)
        if isinstance(op, named.Softmax) and not self.exact:
            lost = lost | ((size < real.smallest_normal) & np.isfinite(x.value + value))
        rounds = rounds | (centres & (value == 0))  # The mean of -0 may be either zero.
        radius = np.where(np.isfinite(value), radius + rounds * float(real.smallest_normal), 0)
        return np.where(lost, np.inf, radius)

    def _settled(self, at: int, op: Op, x: Estimate, operands: list[Estimate]) -> Estimate:
        """A float result, with the freedoms that belong to its node."""
        if self.finite and not (finite := np.isfinite(x.value)).all():
            return Estimate(x.value, np.where(finite, x.radii, np.inf))
        if self.exact and operands and (zero := x.value == 0).any():
            tied = zero & self._either_zero(op, [o.value for o in operands])
            if tied.any():
                self.ties.add(at)
                wanted = x.value.dtype.type(-0.0 if at in self.negative else 0.0)
                return Estimate(np.where(tied, wanted, x.value), x.radius)
        return x

    def _either_zero(self, op: Op, values: list[Array]) -> Any:
        """Where Max or Min meets both zeros, or a sum, which may start from +0, has only -0."""
        name = op.function if isinstance(op, columns.Fold) else op.name
        if name in ("Max", "Min", "Relu"):
            signs = [[(x == 0) & (np.signbit(x) == sign) for x in values] for sign in (True, False)]
            if isinstance(op, columns.Fold):
                either = replace(op, function="Or")
                return np.logical_and(*(self._meaning(either, x) for (x,) in signs))
            minus, plus = (np.logical_or.reduce(found) for found in signs)
            return minus & (plus | (name == "Relu"))
        if _BOUNDS.get(type(op)) is Estimator._sum or (
            isinstance(op, columns.Fold) and name == "Add"
        ):
            signed = self._meaning(op, *(np.copysign(1.0, x) for x in values))
            return (signed < 0) & (signed == -self._meaning(op, *map(np.ones_like, values)))
        return False


def _ends(centre: Array, radius: Array) -> list[Array]:
    """Both ends of each range, and the zero within it."""
    reach = np.where(np.isfinite(radius), radius, 0)
    low, high = (np.where(reach > 0, end, centre) for end in (centre - reach, centre + reach))
    crosses = (low < 0) & (high > 0)
    return [low, high, np.where(crosses, 0, centre)] if crosses.any() else [low, high]


_BOUNDS: dict[type[Op], Callable[..., Array | None]] = {
    **dict.fromkeys((core.Reduce, jagged.Scan, columns.RowFold), Estimator._reduce),
    **dict.fromkeys(_PRODUCTS, Estimator._sum),
    named.ReduceMean: Estimator._sum,
    mixes.Mix: Estimator._mix,
    **dict.fromkeys(_NORMALISERS, Estimator._normalised),
}
