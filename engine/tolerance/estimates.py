"""Evaluates operations, with a bound on how far a correct program could be from each result.

This is running error analysis. Each element has a radius, which every operation carries forward
and to which it adds its own rounding. A radius of 0 means the very bits. An infinite one means
that nothing can be said of the element: an intermediate overflowed, or rounding decided a
comparison. Two more radii are marks, which views move with their elements: -0.0 for a structural
zero, and `EITHER_ZERO`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field, fields, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from saturant.engine.tolerance import columns
from saturant.engine.tolerance.definitions import definition, placements
from saturant.graph.definitions.base import Defined
from saturant.graph.dtypes import FLOATS, Array, DType, Scalar, cast
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import blocks, core, jagged, lines, lists, mixes, named, windows
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.sizes.maps import IndexMap

_PRODUCTS = (core.Contract, core.TiledContract, named.MatMul, windows.Conv)
_MOVES = (lists.At, jagged.Take, jagged.Fit, jagged.Select, jagged.Pick, jagged.SortRows)
_COUNTS = (jagged.Offsets, jagged.Head, jagged.Positions, jagged.Tally)

#: The radius of a zero that may have either sign.
EITHER_ZERO = math.ulp(0)

#: The least error of an operation that rounds, in multiples of its dtype's epsilon.
_ROUNDING = 2

#: Functions that give a true 0 though no operand is 0. From any other, that is an underflow.
_CANCELLING = {"Add", "Sub", "Log", "Acos", "Mod", "FloorDiv", "Cast"}

_PI = np.float64(math.pi)

#: Numbers the stretches on which a function neither turns nor jumps, away from 0.
_STRETCHES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Sin", "Tan"), lambda a: np.rint(a / _PI)),
    **dict.fromkeys(("Mod", "Fmod"), np.floor_divide),
    "Cos": lambda a: np.trunc(a / _PI),
    "Equal": lambda a, b: np.sign(a - b),
    "Pow": lambda a, b: np.where(a < 0, np.floor(b), 0),
}


class Undefined(Exception):
    """An operation has no value for these operands and sizes."""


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
    fusable: bool = False
    """Whether it comes from a product, which native code need not round before a sum."""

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

    def admits(self, actual: Array) -> Array:
        """Whether each element is within its radius."""
        same = identical(self.value, actual)
        if self.radius is None:
            return same
        with np.errstate(all="ignore"):
            distance = np.abs(self.value.astype(np.float64) - actual)
        near = (self.radius > 0) & (distance <= self.radius)
        return np.asarray(same | near | (self.radius == np.inf))


def identical(a: Array, b: Array) -> Array:
    """Bit for bit, but for which NaN it is."""
    if a.dtype.kind != "f":
        return np.asarray(a == b)
    return np.asarray(((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b)))


def _is_expanded(op: Op) -> bool:
    """Whether its bound is that of its expansion. Views and products have bounds of their own."""
    is_plain = isinstance(op, named.Named) and op.kind not in ("view", "contract")
    return is_plain or isinstance(op, Defined)


def _is_step(node: Node, nodes: Sequence[Node]) -> bool:
    """Whether its result may jump. A `Where` only follows its condition."""
    if isinstance(node.op, core.Cast):
        return not {node.type.dtype, nodes[node.inputs[0]].type.dtype} <= FLOATS
    is_function = isinstance(node.op, core.Elementwise) and node.op.name != "Where"
    return is_function and not FUNCTIONS[node.op.name].continuous


def _decides(node: Node, nodes: Sequence[Node]) -> bool:
    """Whether a float's last digit can make it jump, as with a `Floor` or an `ArgMax`."""
    if node.type.is_list or node.op.name in ("IsNaN", "IsInf"):
        return False
    if isinstance(node.op, jagged.SortRows):
        return nodes[node.inputs[1]].type.dtype in FLOATS
    jumps = node.type.dtype not in FLOATS or _is_step(node, nodes)
    return jumps and any(nodes[x].type.dtype in FLOATS for x in node.inputs)


def has_computed_step(nodes: Sequence[Node], root: int) -> bool:
    """Whether a tensor comes of a step on floats that were computed, and so perhaps rounded."""
    steps = (nodes[at] for at in needed(nodes, root) if _decides(nodes[at], nodes))
    operands = (nodes[x] for step in steps for x in step.inputs)
    return any(x.inputs and x.type.dtype in FLOATS for x in operands)


def _widened(op: Any) -> Any:
    """A defined operation with its floats in f64, so that it is well-typed for such operands."""
    attributes = ((x.name, getattr(op, x.name)) for x in fields(op))
    floats = {name: x for name, x in attributes if isinstance(x, Scalar) and x.dtype in FLOATS}
    return replace(op, **{name: Scalar.of(x.value, DType.f64) for name, x in floats.items()})


def _zeros(x: Any) -> Any:
    return tuple(map(_zeros, x)) if isinstance(x, tuple) else np.zeros(x.shape)


def needed(nodes: Sequence[Node], *roots: int) -> list[int]:
    """The roots and what they are computed from, in order."""
    return Graph(tuple(nodes), (), (), (), {}, ()).needed(roots)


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
    exact: bool
    """Whether arithmetic is rounded as written. Otherwise every rounding is an error."""
    native: bool = False
    """Whether the bound is on compiled code, against the reference: it approximates functions, and
    may fuse or rearrange arithmetic. Otherwise it is on one side of a rule, against the other."""
    points: int | None = None
    """If the nodes are all elementwise, a length that stands in for their shape."""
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
    owner: int | None = None
    """The named operation that the nodes define."""
    watchful: bool = False
    """Whether an overflow or an underflow loses an element inside a named operation too."""
    perturbed: bool = False
    """Whether each float that it is given, or that a step makes, may be a rounding off. No step is
    then in doubt, and the radii show how much the result depends on those last digits."""
    ideal: bool = False
    """Whether each operation in f32 is done in f64 and rounded once, as the best order of a sum's
    terms nearly is. Its error then does not grow with their number."""
    literal: bool = False
    """Whether a step in doubt takes its operands rounded as written, as a program does."""

    @property
    def _wide(self) -> bool:
        """Whether floats are held in f64, as a stand-in for the reals."""
        return not (self.exact or self.native)

    @property
    def _minds_range(self) -> bool:
        return self.owner is None or self.watchful

    def values(self, root: int, leaves: Mapping[int, Array]) -> dict[int, Any]:
        """A node and all that it is computed from, with no bounds. Raises `Undefined`."""
        found: dict[int, Any] = {}
        for at in needed(self.nodes, root):
            node = self.nodes[at]
            operands = [found[x] for x in node.inputs]
            with np.errstate(all="ignore"):
                if at in leaves:
                    found[at] = self._held(leaves[at], node.type.dtype)
                elif node.type.is_list or isinstance(node.op, _MOVES):
                    found[at] = self._gathered(node.op, [*map(Estimate, operands)]).value
                elif isinstance(node.op, core.Splat):
                    found[at] = self._splat(node.op).value
                else:
                    value = self._meaning(node.op, *operands)
                    value = value.astype(node.type.dtype.numpy) if self.ideal else value
                    self._require_shape(node, value)
                    found[at] = self._held(value, node.type.dtype)
        return found

    def run(self, root: int, leaves: Mapping[int, Array]) -> Estimate:
        """One node, from the values of the inputs and constants. Raises `Undefined`."""
        found: dict[int, Estimate] = {}
        written: dict[int, Estimate] = {}
        order = needed(self.nodes, root)
        last_use = {x: at for at in order for x in self.nodes[at].inputs}
        for at in order:
            node = self.nodes[at]
            if at in leaves:
                leaf = Estimate(self._held(leaves[at], node.type.dtype))
                found[at] = self._settled(at, self._blurred(node, leaf), [])
            else:
                found[at] = self.estimate(at, [found[x] for x in node.inputs])
                if self.literal and _decides(node, self.nodes) and found[at].radii.any():
                    found[at] = self._as_written(at, leaves, written)
            for x in {x for x in node.inputs if last_use[x] == at}:
                del found[x]
        return found[root]

    def _as_written(
        self, root: int, leaves: Mapping[int, Array], found: dict[int, Estimate]
    ) -> Estimate:
        """One node, with each operation rounded to its dtype. `found` keeps those on the way."""
        exact = replace(self, exact=True, ties=set())
        for at in (at for at in needed(self.nodes, root) if at not in found):
            if at in leaves:
                found[at] = exact.run(at, leaves)
            else:
                found[at] = exact.estimate(at, [found[x] for x in self.nodes[at].inputs])
        value, radius, _ = found[root]
        return Estimate(self._held(value, self.nodes[root].type.dtype), radius)

    def estimate(self, at: int, operands: Sequence[Estimate]) -> Estimate:
        """One node, from its operands. Raises `Undefined`."""
        node = self.nodes[at]
        with np.errstate(all="ignore"):
            if node.type.is_list or isinstance(node.op, _MOVES):
                x = self._gathered(node.op, operands)
            elif _is_expanded(node.op):
                x = self._defined(at, operands)
            elif self.perturbed and _is_step(node, self.nodes):
                x = self._blurred(node, self._apply(node, [Estimate(y.value) for y in operands]))
            else:
                if isinstance(node.op, jagged.Pool):
                    meaning(node.op, self.symbols, [operand.value for operand in operands])
                    node = replace(node, op=columns.RowFold(node.op.function, operands[0].value))
                    operands = operands[1:]
                x = self._apply(node, operands)
                self._require_shape(node, x.value)
            x = self._settled(at, x, operands, node.op)
        # A product can reach a sum through views, negations and operations that rules remove.
        fusable = node.op.name in ("Mul", "Div") or any(y.fusable for y in operands)
        return x._replace(fusable=fusable and node.type.dtype in FLOATS)

    def _held(self, value: Any, dtype: DType) -> Array:
        wide = dtype in FLOATS and self._wide
        return np.asarray(value, np.float64 if wide else dtype.numpy, order="C")

    def _blurred(self, node: Node, x: Estimate) -> Estimate:
        """A tensor's elements are all as doubtful as its greatest, as in a normwise analysis."""
        if not self.perturbed or node.type.dtype not in FLOATS:
            return x
        size = x.magnitude if self.points else x.magnitude.max(initial=0)
        return Estimate(x.value, x.radii + size * float(np.finfo(node.type.dtype.numpy).eps))

    def _defined(self, at: int, operands: Sequence[Estimate]) -> Estimate:
        """A named operation has a value of its own, and the radius of its expansion."""
        node, exact = self.nodes[at], self.exact and not self.native
        value = self._held(self._meaning(node.op, *(x.value for x in operands)), node.type.dtype)
        types = [self.nodes[x].type for x in node.inputs]
        nodes, placing = definition(node.op, *types), placements(node.op, *types)
        owner = at if self.owner is None else self.owner
        inner = Estimator(nodes, self.symbols, exact, self.native, self.points, owner=owner)
        inner.negative, inner.ties = self.negative, self.ties
        inner.watchful, inner.perturbed, inner.ideal = self.watchful, self.perturbed, self.ideal
        found = [x._replace(radius=_unmarked(x)) for x in operands]
        places: dict[int, Array] = {}
        casts = (i for i, x in enumerate(nodes) if x.op == core.Cast(DType.i64))
        indexing = set(needed(nodes, *casts))
        for part, step in enumerate(nodes[len(operands) :], len(operands)):
            if part in placing:
                places[part] = meaning(step.op, self.symbols, [places[x] for x in step.inputs])
                found.append(Estimate(inner._held(places[part], step.type.dtype)))
            else:
                found.append(inner.estimate(part, terms := [found[x] for x in step.inputs]))
                if part in indexing and step.op.name in ("Add", "Sub"):
                    found[-1] = _exact_where_whole(found[-1], terms)
        if owner in self.ties:
            value = np.where((value == 0) & (found[-1].value == 0), found[-1].value, value)
        return Estimate(value, _unmarked(found[-1]))

    def _require_shape(self, node: Node, value: Array) -> None:
        if self.points is None and value.shape != evaluate_shape(node.type.shape, self.symbols):
            raise Undefined(f"its {node.op.name} reaches outside its operand")

    def _meaning(self, op: Op, *operands: Array) -> Array:
        if isinstance(op, core.View):
            return np.asarray(operands[0].ravel()[_addresses(op.map, tuple(self.symbols.items()))])
        if isinstance(op, blocks.FromPanels):
            return self._meaning(core.View(op.at), self._meaning(core.View(op.matrix), *operands))
        if isinstance(op, named.Slice):
            start, extent = evaluate_shape((op.start, op.extent), self.symbols)
            if extent and start < 0:  # NumPy would count back from the end.
                raise Undefined("its Slice reaches outside its operand")
        if isinstance(op, core.Cast) and op.dtype in FLOATS and self._wide:
            return cast(operands[0], DType.f64)
        if isinstance(op, Defined) and self._wide:
            op = _widened(op)
        return np.asarray(meaning(op, self.symbols, operands))

    def _gathered(self, op: Op, operands: Sequence[Estimate]) -> Estimate:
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

    def _apply(self, node: Node, operands: Sequence[Estimate]) -> Estimate:
        op, dtype = node.op, node.type.dtype
        if isinstance(op, core.Splat):
            return self._splat(op)
        if isinstance(op, core.BitCast):
            return self._bits(node, operands[0])
        value = self._held(self._meaning(op, *(x.value for x in operands)), dtype)
        certain = all(x.radius is None for x in operands)
        if isinstance(op, core.Concat) or op.name == "Where":
            return Estimate(value, self._joined(node, operands))
        if isinstance(op, core.Elementwise | core.Cast):
            return Estimate(value, self._pointwise(node, value, operands))
        if dtype in FLOATS and (bound := _BOUNDS.get(type(op))):
            return Estimate(value, bound(self, node, value, *operands))
        return Estimate(value, None if certain else self._moved(op, value, operands))

    def _bits(self, node: Node, x: Estimate) -> Estimate:
        """No bit is known of a NaN, or of a number that is in doubt."""
        source = cast(x.value, self.nodes[node.inputs[0]].type.dtype)
        value = self._held(self._meaning(node.op, source), node.type.dtype)
        return Estimate(value, np.where((x.radii != 0) | (source != source), np.inf, 0.0))

    def _scatter(self, node: Node, value: Array, *operands: Estimate) -> Array | None:
        """The radius of floats, which each update may round."""
        op, (x, indices, updates) = node.op, operands
        assert isinstance(op, lines.Scatter)
        is_certain = all(own.radius is None for own in operands)
        if op.reduction not in ("Add", "Mul") or (self.exact and is_certain):
            return None if is_certain else self._moved(op, value, operands)
        add = partial(self._meaning, replace(op, reduction="Add"))
        count = add(np.zeros(value.shape), indices.value, np.ones(updates.value.shape))
        size = add(x.magnitude, indices.value, updates.magnitude)
        own = count * size * float(np.finfo(node.type.dtype.numpy).eps)
        own = own if op.reduction == "Add" else np.inf
        return self._moved(op, value, operands) + np.where(count > 0, own, 0)

    def _splat(self, op: core.Splat) -> Estimate:
        shape = (self.points,) if self.points else evaluate_shape(op.shape, self.symbols)
        value = self._held(np.full(shape, op.value.array), op.value.dtype)
        array = op.value.array
        if self._wide and array.dtype.kind == "f" and (self.folded or is_rough(array)):
            return Estimate(value, Estimate(value).magnitude * float(np.finfo(array.dtype).eps))
        return Estimate(value)

    def _moved(self, op: Op, value: Array, operands: Sequence[Estimate]) -> Array:
        """The radius after an operation that rounds nothing."""
        radii = [x.radii for x in operands]
        if isinstance(op, core.Gather):
            moved = self._meaning(op, radii[0], operands[1].value)
            # Within a definition, such as a grid's, one doubtful index spoils only what it takes.
            doubts = radii[1] != 0 if self.owner is not None else np.asarray(radii[1].any())
            later = (1,) * (radii[0].ndim - 1 - op.axis)
            return np.where(doubts.reshape(doubts.shape + later), np.inf, moved)
        if isinstance(op, lines.Scatter):
            how = op if op.reduction == lines.REPLACE else replace(op, reduction="Add")
            moved = self._meaning(how, radii[0], operands[1].value, radii[2])
            return np.where(radii[1].any(), np.inf, moved)
        if isinstance(op, lines.ArgSort):
            return np.full(value.shape, np.inf if radii[0].any() else 0.0)
        if isinstance(op, jagged.Search) and not radii[0].any():
            places = partial(self._meaning, op, operands[0].value)
            return np.where(radii[1] == np.inf, np.inf, _spread(places, value, operands[1:]))
        if isinstance(op, (columns.Fold, jagged.Search, lines.Sorted, *_PRODUCTS, *_COUNTS)):
            return np.full(value.shape, max(float(radius.max(initial=0)) for radius in radii))
        return self._meaning(op, *radii)

    def _joined(self, node: Node, operands: Sequence[Estimate]) -> Array | None:
        """The radius of a Concat or a Where, in which a splat of zero is padding or a mask."""
        sources = [self.nodes[operand].op for operand in node.inputs]
        zeros = [self._wide and isinstance(op, core.Splat) and not op.value.value for op in sources]
        if not any(zeros) and all(x.radius is None for x in operands):
            return None
        radii = [-x.radii if zero else x.radii for x, zero in zip(operands, zeros, strict=True)]
        if isinstance(node.op, core.Concat):
            return self._meaning(node.op, *radii)
        return np.where(radii[0] > 0, np.inf, np.where(operands[0].value, *radii[1:]))

    def _ulps(self, node: Node) -> float:
        """The error of an elementwise operation, in units in the last place."""
        op, dtype = node.op, node.type.dtype
        if isinstance(op, core.Cast):
            source = self.nodes[node.inputs[0]].type.dtype
            ulps = 0.5 * (source.bytes > dtype.bytes or source not in FLOATS)
        else:
            ulps = FUNCTIONS[op.name].ulps
        return ulps if dtype in FLOATS else 0

    def _pointwise(self, node: Node, value: Array, operands: Sequence[Estimate]) -> Array | None:
        name, ulps = node.op.name, self._ulps(node)
        # Rules rearrange a sum, or a product fuses with it, so its error follows its terms.
        regrouped = self.native and name in ("Add", "Sub")
        regrouped &= not self.exact or any(x.fusable for x in operands)
        rounds = not self.exact or regrouped or (self.native and ulps > 0.5)
        is_product = self.native and name in ("Mul", "Div") and self.owner is None
        if all(x.radius is None for x in operands) and not (ulps and (rounds or is_product)):
            return None
        radius = _spread(partial(self._meaning, node.op), value, operands, _STRETCHES.get(name))
        for x in operands:
            radius = np.where(x.radii == np.inf, np.inf, radius)
        if not ulps:
            return radius
        real, values = np.finfo(node.type.dtype.numpy), [x.value for x in operands]
        size = Estimate(value).magnitude
        scale = sum(x.magnitude + x.radii for x in operands) if regrouped else size
        own = max(_ROUNDING, ulps * (1 + self.native)) * float(real.eps) * scale
        if name == "Cast" and values[0].dtype.kind != "f":
            return np.where(size * float(real.eps) <= 1, radius, radius + own * rounds)
        finite = np.logical_and.reduce([np.isfinite(x) for x in values])
        nonzero = finite & np.logical_and.reduce([x != 0 for x in values])
        # A pole lies where an operand is 0, or the only one is 1 or -1. Any other infinity is an
        # overflow, which a product need not meet inside a fused multiply-add.
        overflows = nonzero & (np.abs(value) > real.max)
        overflows &= len(values) > 1 or np.abs(values[0]) != 1
        if not self._wide:
            uncertain = ulps > 0.5 and np.logical_or.reduce([x.radii > 0 for x in operands])
            radius = np.where(uncertain | rounds, radius + own + float(real.tiny), radius)
            lost = (overflows & is_product) | (self.native & (radius > real.max - size))
            return np.where(lost, np.inf, radius)
        underflows = (size < real.tiny) & ((size > 0) | (nonzero & (value == 0)))
        underflows &= (size > 0) | (name not in _CANCELLING)
        if not self._minds_range:
            return np.asarray(radius + own + underflows * float(real.tiny))
        radius = np.where(overflows | underflows, np.inf, radius + own)
        if name in ("Mul", "Div") and self.owner is None:
            zero = operands[0].structural | (name == "Mul" and operands[1].structural)
            radius = np.where(zero, np.where(value == 0, -0.0, np.inf), radius)
        return radius

    def _sum(self, node: Node, value: Array, *operands: Estimate) -> Array:
        """The classical bound of a sum of terms or products, which holds in any order."""
        real = np.finfo(node.type.dtype.numpy)

        def total(*factors: Array) -> Array:
            return self._meaning(node.op, *(np.asarray(x, np.float64) for x in factors))

        sizes, inherited = [x.magnitude for x in operands], np.zeros(value.shape)
        reaches = [size + x.radii for size, x in zip(sizes, operands, strict=True)]
        for i, x in enumerate(operands):
            if x.radius is not None:
                inherited = inherited + total(*reaches[:i], x.radius, *reaches[i + 1 :])
        terms, size = total(*(x > 0 for x in reaches)), total(*sizes) + inherited
        if self.ideal and node.type.dtype is DType.f32:
            terms = np.minimum(terms, _ROUNDING)
        own = (terms + 1) * float(real.eps) * size + ((terms > 0) | self.native) * float(real.tiny)
        if self.exact and not self.native:
            rough = terms > total(*((x > 0) & ~is_rough(x) for x in sizes))
            # Two terms have one order, but a product may fuse with the sum, or underflow in it.
            free = terms > 2 if len(operands) == 1 else (terms > 1) | (size < real.tiny)
            own = np.where(((rough | (size > 1 << 15)) & free) | (inherited > 0), own, 0)
        lost = ~(size < real.max / 2)
        if len(operands) > 1 and not np.isfinite(value).all():
            lost |= np.isnan(value) & any(np.any(x.structural) for x in operands)
            if not self._wide:  # An infinity times a number of unknown sign could be anything.
                doubts = [_doubtful(x) for x in operands]
                infinite = [np.isinf(x.value) for x in operands]
                lost |= total(doubts[0], infinite[1]) + total(infinite[0], doubts[1]) > 0
        if self._wide and self._minds_range:
            lost |= (total(*(x > 0 for x in sizes)) > 0) & (size < real.tiny)
        radius = np.where(lost, np.inf, np.where(np.isfinite(value), own + inherited, 0))
        if self.is_source and self._wide:
            return np.where(total(*(np.ones(x.shape) for x in sizes)) == 0, -0.0, radius)
        return radius

    def _mix(self, node: Node, value: Array, x: Estimate) -> Array:
        op, real = node.op, np.finfo(node.type.dtype.numpy)
        assert isinstance(op, mixes.Mix)
        size = op.spread(x.magnitude + x.radii)
        own = (op.terms + 2 * _ROUNDING) * (float(real.eps) * size + float(real.tiny))
        radius = np.where(np.isfinite(value), own + op.spread(x.radii), 0)
        return np.where(size < real.max / 2, radius, np.inf)

    def _reduce(self, node: Node, value: Array, x: Estimate) -> Array | None:
        op = node.op
        assert isinstance(op, columns.Fold)
        if op.function == "Add":
            return self._sum(node, value, x)

        def fold(values: Array, function: str = op.function) -> Array:
            return self._meaning(replace(op, function=function), values)

        if op.function != "Mul":
            if x.radius is None:
                return None
            return np.where(fold(x.radius == np.inf, "Or"), np.inf, _spread(fold, value, [x]))
        real, size = np.finfo(node.type.dtype.numpy), x.magnitude
        count = fold(np.ones(size.shape), "Add")
        least, most = fold(size), fold(size + x.radii)
        own = np.where(self.exact & (count < 2), 0, (count + _ROUNDING) * float(real.eps))
        # No partial product, in any order, may overflow or underflow.
        large = fold(np.maximum(size + x.radii, 1))
        small = fold(np.where(size == 0, 1, np.minimum(size, 1)))
        lost = ~(large < real.max / 2) | (small < real.tiny * 2)
        lost |= fold(np.isinf(x.value), "Or") & fold(_doubtful(x), "Or")
        radius = most - least + own * most + self.native * large * float(real.tiny)
        return np.where(lost, np.inf, np.where(np.isfinite(value), radius, 0))

    def _settled(
        self, at: int, x: Estimate, operands: Sequence[Estimate], op: Op | None = None
    ) -> Estimate:
        """A result, with the freedoms that belong to its node."""
        if self.nodes[at].type.dtype not in FLOATS or self.nodes[at].type.is_list:
            return x
        if self.finite and not (finite := np.isfinite(x.value)).all():
            return Estimate(x.value, np.where(finite, x.radii, np.inf))
        if self._wide or op is None or not (zero := x.value == 0).any():
            return x
        name = op.function if isinstance(op, columns.Fold) else op.name
        if self.native:
            computes = isinstance(op, core.Elementwise | core.Cast) and not self.exact
            if computes or name in ("Max", "Min"):
                return Estimate(x.value, np.maximum(x.radii, zero * EITHER_ZERO))
        elif (tied := zero & self._either_zero(op, name, [y.value for y in operands])).any():
            self.ties.add(at := at if self.owner is None else self.owner)
            wanted = x.value.dtype.type(-0.0 if at in self.negative else 0.0)
            return Estimate(np.where(tied, wanted, x.value), x.radius)
        return x

    def _either_zero(self, op: Op, name: str, values: list[Array]) -> Any:
        """Where Max or Min meets both zeros, or a sum, which may start from +0, has only -0."""
        if name in ("Max", "Min"):
            signs = [[(x == 0) & (np.signbit(x) == sign) for x in values] for sign in (True, False)]
            if isinstance(op, columns.Fold):
                either = replace(op, function="Or")
                return np.logical_and(*(self._meaning(either, x) for (x,) in signs))
            return np.logical_and(*(np.logical_or.reduce(found) for found in signs))
        if isinstance(op, _PRODUCTS) or (isinstance(op, columns.Fold) and name == "Add"):
            signed = self._meaning(op, *(np.copysign(1.0, x) for x in values))
            return (signed < 0) & (signed == -self._meaning(op, *map(np.ones_like, values)))
        return False


def _exact_where_whole(total: Estimate, terms: Sequence[Estimate]) -> Estimate:
    """A sum of small whole numbers does not round, so an index that it gives is in no doubt."""
    whole = [(x.radii == 0) & (x.value % 1 == 0) & (x.magnitude < 2**23) for x in terms]
    return total._replace(radius=np.where(np.logical_and.reduce(whole), 0, total.radii))


def _unmarked(x: Estimate) -> Array | None:
    return None if x.radius is None else np.abs(x.radius)


def _doubtful(x: Estimate) -> Array:
    """Where a finite element may be positive, zero or negative."""
    return np.asarray(np.isfinite(x.value) & (x.radii > EITHER_ZERO) & (x.radii >= x.magnitude))


def _spread(
    function: Callable[..., Array],
    value: Array,
    operands: Sequence[Estimate],
    stretch: Callable[..., Any] | None = None,
) -> Array:
    """How far a result moves as its operands go to the corners of their ranges."""
    radius = np.zeros(value.shape)
    if all(x.radius is None for x in operands):
        return radius
    for corner in itertools.product(*map(_ends, operands)):
        moved, distance = function(*corner), np.array(np.inf)
        if value.dtype.kind == "f":
            distance = np.maximum(np.abs(moved.astype(np.float64) - value), EITHER_ZERO)
        radius = np.maximum(radius, np.where(identical(moved, value), 0, distance))
        if stretch and corner[0].dtype.kind == "f":
            apart = np.abs(stretch(*corner) - stretch(*(x.value for x in operands)))
            radius = np.where(apart > 0, np.inf, radius)
    return np.where(np.isnan(radius), np.inf, radius)


def _ends(x: Estimate) -> list[Array]:
    """Both ends of each range, and the zero within it."""
    if x.radius is None or x.value.dtype.kind != "f":
        return [x.value]
    is_range = np.isfinite(x.radius) & (x.radius > 0)
    reach = np.where(is_range & (x.radius > EITHER_ZERO), x.radius, 0)
    low = np.where(is_range, -(reach - x.value), x.value)
    high = np.where(is_range, reach + x.value, x.value)
    crosses = (low < 0) & (high > 0)
    ends = [low, high, np.where(crosses, 0, x.value)] if crosses.any() else [low, high]
    return [np.asarray(end, x.value.dtype) for end in ends]


_BOUNDS: dict[type[Op], Callable[..., Array | None]] = {
    **dict.fromkeys((core.Reduce, blocks.BlockReduce), Estimator._reduce),
    **dict.fromkeys((jagged.Scan, columns.RowFold), Estimator._reduce),
    **dict.fromkeys(_PRODUCTS, Estimator._sum),
    mixes.Mix: Estimator._mix,
    lines.Scatter: Estimator._scatter,
}
