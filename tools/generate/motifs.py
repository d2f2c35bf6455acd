"""The steps that programs are drawn from. Each takes a tensor and returns the next."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cache
from typing import TypeAlias

import numpy as np
from hypothesis import strategies as st

from saturant.engine.language.vocabulary import COMPOSITES
from saturant.graph.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, SIGNED, Array, DType, Scalar
from saturant.graph.ops import core, named
from saturant.graph.ops.elementwise import FUNCTIONS, Function, reducers
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, evaluate_shape, product
from saturant.graph.types import LETTERS, Contraction
from saturant.tools.generate import arrays
from saturant.tools.generate.draft import Draft
from saturant.tools.generate.edges import on_edge

Motif: TypeAlias = Callable[[Draft, int], int]


def at_least_rank(d: Draft, x: int, rank: int) -> int:
    return d.reshape(x, (1,) * (rank - d.type(x).rank) + d.shape(x))


def axis_of(d: Draft, x: int) -> int:
    return d.choose(range(d.type(x).rank)[::-1])


def axes_of(d: Draft, x: int) -> tuple[int, ...]:
    """The last axis, or any set of axes."""
    every = range(d.type(x).rank)
    return tuple(axis for axis in every if d.chance(2)) if d.chance(2) else tuple(every[-1:])


def _thinned(d: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts to this one."""
    return tuple(1 if d.chance(3) else size for size in shape[d.between(0, len(shape)) :])


def partner(d: Draft, x: int, dtype: DType | None = None) -> int:
    """A tensor that broadcasts to `x`: an earlier one, a number, or a new input or constant."""
    dtype, shape = dtype or d.dtype(x), d.shape(x)

    def fits(y: int) -> bool:
        pairs = zip(d.shape(y)[::-1], shape[::-1], strict=False)
        return d.type(y).rank <= len(shape) and all(have in (1, want) for have, want in pairs)

    earlier = [y for y in reversed(d.results) if y != x and fits(y)]
    kind = d.choose(["number", "whole", "thinned", "earlier", "earlier", "earlier", "itself"])
    if kind == "number":
        specials = arrays.special_values(dtype) if d.special else ()
        return d.splat(d.choose([2, 1, 0, -1, 3, 0.5, -7, *specials]), dtype)
    if kind == "itself" or (kind == "earlier" and earlier):
        return d.cast(x if kind == "itself" else d.choose(earlier), dtype)
    return d.leaf(dtype, shape if kind == "whole" else _thinned(d, shape))


def _positive(d: Draft, x: int) -> int:
    return d.apply("Add", d.apply("Abs", x), d.number(0.5, x))


def _small(d: Draft, x: int) -> int:
    return d.apply("Min", d.apply("Max", x, d.number(-0.875, x)), d.number(0.875, x))


@cache
def _restriction(function: Function) -> tuple[int, Motif]:
    """Which operand to bring into range, and how, for a function to be finite."""
    anywhere = np.array([-3, -1, -0.5, 0, 0.5, 1, 3])
    ranges = {unchanged: anywhere, _positive: np.abs(anywhere) + 0.5, _small: anywhere / 4}
    for step, position in itertools.product(ranges, range(function.arity)):
        axes = (ranges[step] if at == position else anywhere for at in range(function.arity))
        with np.errstate(all="ignore"):
            if np.isfinite(function.meaning(*np.meshgrid(*axes))).all():
                return position, step
    return 0, unchanged


def _function(d: Draft, x: int, names: Sequence[str]) -> int:
    function = FUNCTIONS[d.choose(names)]
    x = d.among(x, function.dtypes)
    operands = [x, partner(d, x)] if function.arity > 1 else [x]
    operands = d.shuffled(operands)
    if function.name == "Where":
        operands.insert(0, partner(d, x, DType.bool))
    if d.dtype(x) in FLOATS and not d.special:
        position, restrict = _restriction(function)
        operands[position] = restrict(d, operands[position])
    return d.apply(function.name, *operands)


def arithmetic(d: Draft, x: int) -> int:
    return _function(d, x, ["Add", "Mul", "Sub", "Neg", "Div", "Max", "Min", "Where"])


def elementwise(d: Draft, x: int) -> int:
    """Any function: usually one that takes x's dtype."""
    anything = d.chance(4)
    return _function(d, x, [n for n, f in FUNCTIONS.items() if anything or d.dtype(x) in f.dtypes])


def cast(d: Draft, x: int) -> int:
    return d.cast(x, d.draw(arrays.dtypes(ALL - {d.dtype(x)})))


def _composite(d: Draft, x: int, kind: str) -> int:
    """An activation or a norm, whose attributes are its axes and then its epsilon, if any."""
    cls = d.choose([cls for cls in COMPOSITES.values() if cls.kind == kind])
    x = d.among(x, cls.dtypes)
    others = [d.broadcast(partner(d, x), d.shape(x)) for _ in cls.operands[1:]]
    attributes = (
        axes_of(d, x) if field.name == "axes" else Scalar.of(d.choose([1e-2, 1e-5]), d.dtype(x))
        for field in fields(cls)
    )
    return d.add(cls(*attributes), x, *others)


def activation(d: Draft, x: int) -> int:
    return _composite(d, x, "map")


def index(d: Draft, x: int) -> int:
    """Adds the positions along an axis, or its size."""
    x = at_least_rank(d, d.among(x, NUMBERS), 1)
    extent, *later = d.shape(x)[axis_of(d, x) :]
    positions = d.reshape(d.iota(extent), (extent, *[1] * len(later)))
    return d.apply("Add", x, d.cast(d.size(extent) if d.chance(3) else positions, d.dtype(x)))


def transpose(d: Draft, x: int) -> int:
    return d.add(named.Transpose(tuple(d.shuffled(range(d.type(x).rank))[::-1])), x)


def _factors(d: Draft, size: Size) -> tuple[Size, Size]:
    quotients = {n: ar.exact_quotient(size, n) for n in (2, 3, 4, 5, 8, 1)}
    return d.choose([(n, rest) for n, rest in quotients.items() if rest is not None])


def reshape(d: Draft, x: int) -> int:
    """Merges a run of axes and may split it elsewhere, or inserts an axis of size 1."""
    shape = d.shape(x)
    start = d.between(0, max(len(shape) - 1, 0))
    stop = d.choose(range(start, len(shape) + 1)[::-1])
    merged = product(shape[start:stop])
    sizes = d.shuffled(_factors(d, merged)) if d.chance(2) else [merged]
    return d.reshape(x, (*shape[:start], *sizes, *shape[stop:]))


def slice_(d: Draft, x: int) -> int:
    x = at_least_rank(d, x, 1)
    axis, step = axis_of(d, x), d.choose([1, 1, 1, 2, -1, 3, -2])
    size = d.shape(x)[axis]
    spare = size // 2 if isinstance(size, int) else 1
    skipped = ar.minimum(d.between(0, spare), size)
    extent = ar.ceildiv(size - skipped, abs(step))
    if d.chance(3):
        extent = ar.minimum(extent, d.choose(arrays.SIZES))
    return d.add(named.Slice(axis, skipped if step > 0 else size - 1 - skipped, step, extent), x)


def broadcast(d: Draft, x: int) -> int:
    shape = d.shape(x)
    if 1 not in shape or d.chance(3):
        axis = d.between(0, len(shape))
        x = d.reshape(x, (*shape[:axis], 1, *shape[axis:])) if axis else x
        shape = (*shape[:axis], 1, *shape[axis:])
    axis = d.choose([axis for axis, size in enumerate(shape) if size == 1])
    return d.broadcast(x, arrays.with_size(shape, axis, d.extent()))


def view(d: Draft, x: int) -> int:
    """A chain of views."""
    for _ in range(d.between(1, 3)):
        x = d.choose([transpose, reshape, slice_, broadcast, transpose, reshape, slice_])(d, x)
    return x


def reduce(d: Draft, x: int) -> int:
    names = reducers(d.dtype(x))
    axes = axes_of(d, x)
    y = d.add(core.Reduce(d.choose([names[0], *names]), axes), x)
    kept = tuple(size for axis, size in enumerate(d.shape(x)) if axis not in axes)
    return d.reshape(y, kept) if d.chance(2) else y


def normalise(d: Draft, x: int) -> int:
    x = d.among(x, FLOATS)
    return d.add(named.ReduceMean(axes_of(d, x)), x) if d.chance(5) else _composite(d, x, "reduce")


def _factor(d: Draft, dtype: DType, shape: Shape) -> int:
    """A contraction's other operand: an input or constant, perhaps transposed or scaled."""
    if d.chance(4):
        y = d.add(named.Transpose(tuple(range(len(shape)))[::-1]), d.leaf(dtype, shape[::-1]))
    else:
        y = d.leaf(dtype, shape)
    return d.apply("Mul", y, d.number(2, y)) if d.chance(5) else y


def matmul(d: Draft, x: int) -> int:
    x = at_least_rank(d, d.among(x, NUMBERS), 2)
    batch, (rows, columns) = d.shape(x)[:-2], d.shape(x)[-2:]
    if d.chance(2):
        batch = tuple(d.extent() if n == 1 else n for n in (1, *batch)[not d.chance(4) :])
    batch = _thinned(d, batch)
    if d.chance(4):
        return d.add(named.MatMul(), _factor(d, d.dtype(x), (*batch, d.extent(), rows)), x)
    return d.add(named.MatMul(), x, _factor(d, d.dtype(x), (*batch, columns, d.extent())))


def contract(d: Draft, x: int) -> int:
    """Each axis of x is summed, kept or shared, and the other axes come in any order."""
    x = d.among(x, NUMBERS)
    extents = dict(zip(LETTERS, d.shape(x), strict=False))
    roles = {c: d.choose(["k", "m", "batch", *["1"] * (n == 1)]) for c, n in extents.items()}
    own = "".join("1" if role == "1" else c for c, role in roles.items())
    new = {c: d.extent() for c in "yz"[: d.choose([1, 1, 0, 2])]}
    other = "".join(d.shuffled([c for c in roles if roles[c] in ("k", "batch")] + [*new]))
    result = "".join(d.shuffled([c for c in roles if roles[c] in ("m", "batch")] + [*new]))
    y = _factor(d, d.dtype(x), tuple((extents | new)[c] for c in other))
    if d.chance(3):
        return d.add(core.Contract(Contraction(other, own, result)), y, x)
    return d.add(core.Contract(Contraction(own, other, result)), x, y)


def gather(d: Draft, x: int) -> int:
    """Reads x at valid positions, from an input or a constant."""
    x = at_least_rank(d, x, 1)
    axis, dtype = axis_of(d, x), d.draw(st.sampled_from([DType.i64, *sorted(INTEGERS, key=str)]))
    limits = [min(sizes[axis], np.iinfo(dtype.numpy).max) for sizes in d.sizes(d.shape(x))]
    shape = tuple(d.extent() for _ in range(d.choose([1, 1, 0, 2]))) if min(limits) else (0,)
    rng = np.random.default_rng(d.between(0, 255))

    def positions(limit: int, sizes: Shape) -> Array:
        low = -limit * (dtype in SIGNED)
        return np.asarray(rng.integers(low, limit or 1, evaluate_shape(sizes, {})), dtype.numpy)

    if all(isinstance(size, int) for size in shape) and d.chance(3):
        indices = d.constant(positions(min(limits), shape))
    else:
        indices = d.variable(dtype, shape, lambda i, sizes: positions(limits[i], sizes))
    return d.add(core.Gather(axis), x, indices)


def lookup(d: Draft, x: int) -> int:
    """Reads a new table at positions that are computed from x."""
    x, rows = d.among(x, INTEGERS), d.between(1, 9)
    indices = d.apply(d.choose(["Mod", "Fmod"]), x, d.number(rows, x))
    shape = d.shuffled([rows, d.extent()]) if not d.chance(3) else [rows]
    table = d.leaf(d.draw(arrays.dtypes()), tuple(shape))
    return d.add(core.Gather(shape.index(rows)), table, indices)


def concat(d: Draft, x: int) -> int:
    x = at_least_rank(d, x, 1)
    axis, joined = axis_of(d, x), x
    for _ in range(d.choose([1, 1, 2])):
        if d.chance(2):
            y = d.broadcast(partner(d, x), d.shape(x))
        else:
            y = d.leaf(d.dtype(x), arrays.with_size(d.shape(x), axis, d.extent()))
        joined = d.add(core.Concat(axis), *d.shuffled([joined, y]))
    return joined


def diamond(d: Draft, x: int) -> int:
    """Combines x with itself, transposed where two axes have one size and else reversed."""
    x = at_least_rank(d, d.among(x, NUMBERS), 1)
    if d.type(x).rank > 1 and d.chance(2):
        side = ar.minimum(*d.shape(x)[-2:])
        for axis in range(d.type(x).rank)[-2:]:
            x = d.add(named.Slice(axis, 0, 1, side), x)
        mirrored = _swap(d, x, -2)
    else:
        axis = axis_of(d, x)
        mirrored = d.add(named.Slice(axis, d.shape(x)[axis] - 1, -1, d.shape(x)[axis]), x)
    return d.apply(d.choose(["Add", "Mul", "Max"]), x, mirrored)


def _swap(d: Draft, x: int, axis: int) -> int:
    """Exchanges an axis, counted from the end, with the next."""
    order = list(range(d.type(x).rank))
    order[axis], order[axis + 1] = order[axis + 1], order[axis]
    return d.add(named.Transpose(tuple(order)), x)


def centre(d: Draft, x: int) -> int:
    """Combines x with a reduction of itself."""
    x = d.among(x, NUMBERS)
    folded = d.add(core.Reduce(d.choose(["Add", "Max", "Min"]), axes_of(d, x)), x)
    return d.apply(d.choose(["Sub", "Mul"]), x, folded)


def _linear(d: Draft, x: int, width: Size) -> int:
    weights = d.weight(d.dtype(x), (d.shape(x)[-1], width))
    y = d.add(named.MatMul(), x, d.apply("Mul", weights, d.number(0.25, x)))
    return d.apply("Add", y, d.weight(d.dtype(x), (width,)))


def dense(d: Draft, x: int) -> int:
    """A matrix product with a bias, and perhaps an activation, a residual and a view."""
    x = at_least_rank(d, d.among(x, FLOATS), 2)
    residual = d.chance(3)
    y = _linear(d, x, d.shape(x)[-1] if residual else d.extent())
    y = activation(d, y) if d.chance(2) else y
    y = d.apply("Add", y, x) if residual else y
    return view(d, y) if d.chance(3) else y


def root_mean_square(d: Draft, x: int) -> int:
    """A normalisation written out, with a scale."""
    x = at_least_rank(d, d.among(x, FLOATS), 1)
    mean = named.ReduceMean((d.type(x).rank - 1,))
    x = d.apply("Sub", x, d.add(mean, x)) if d.chance(2) else x
    square = d.apply("Pow", x, d.number(2, x)) if d.chance(2) else d.apply("Mul", x, x)
    spread = d.apply("Sqrt", d.apply("Add", d.add(mean, square), d.number(0.01, x)))
    return d.apply("Mul", d.apply("Div", x, spread), d.leaf(d.dtype(x), d.shape(x)[-1:]))


def attention(d: Draft, x: int) -> int:
    """Self-attention, with its heads split and merged, and perhaps a mask."""
    x = at_least_rank(d, d.among(x, FLOATS), 2)
    outer, heads, depth = d.shape(x)[:-1], d.between(1, 3), d.choose([2, 3, 8, 17])
    query, key, value = (
        _swap(d, d.reshape(_linear(d, x, heads * depth), (*outer, heads, depth)), -3)
        for _ in range(3)
    )
    scores = d.apply("Div", d.add(named.MatMul(), query, _swap(d, key, -2)), d.number(8, x))
    if d.chance(2):
        masked = d.number(-np.inf if d.special else -30, x)
        scores = d.apply("Where", d.variable(DType.bool, outer[-1:]), scores, masked)
    weights = d.add(named.Softmax((d.type(scores).rank - 1,)), scores)
    mixed = _swap(d, d.add(named.MatMul(), weights, value), -3)
    return d.reshape(mixed, (*outer, heads * depth))


def unchanged(d: Draft, x: int) -> int:
    """The step that the others shrink to."""
    return x


_FREQUENCIES: dict[Motif, int] = {
    unchanged: 1,
    arithmetic: 5,
    elementwise: 9,
    cast: 1,
    activation: 1,
    index: 1,
    view: 5,
    reduce: 2,
    normalise: 2,
    matmul: 2,
    contract: 2,
    gather: 1,
    lookup: 1,
    concat: 2,
    diamond: 1,
    centre: 1,
    dense: 2,
    root_mean_square: 1,
    attention: 1,
    on_edge: 2,
}

STEPS = [step for step, frequency in _FREQUENCIES.items() for _ in range(frequency)]
