"""For each constructor, attributes and operand types that are likely to give a result's type.

A proposal may be wrong: the type rule has the last word, and the solver tries again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

from saturant.engine.language.vocabulary import COMPOSITES
from saturant.graph.dtypes import FLOATS, INTEGERS, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.ops import mixes, named
from saturant.graph.ops.base import infer, require
from saturant.graph.ops.core import Contract
from saturant.graph.ops.elementwise import FUNCTIONS, reducers
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Shape, Size, from_terms, product, total
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import LETTERS, Contraction, Encoding, TensorType
from saturant.tools.check.instances import column_proposals, defined_proposals, line_proposals
from saturant.tools.check.instances.palette import Arguments, Palette, PatternRequest
from saturant.tools.generate.arrays import with_size


def _some(draw: Palette, axes: Sequence[int]) -> tuple[int, ...]:
    """Some of the axes, and seldom none."""
    if not axes or draw.chance(16):
        require(bool(axes) or draw.chance(6), "there is no axis")
        return ()
    first = draw.axis(axes)
    return tuple(axis for axis in axes if axis == first or draw.chance(3))


def _leaf(name: Any) -> Callable[[Palette, PatternRequest], Arguments]:
    return lambda draw, wanted: (name, wanted.result)


def _splat(draw: Palette, wanted: PatternRequest) -> Arguments:
    return draw.scalar(wanted.result.dtype), wanted.result.shape


def _index(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = wanted.result.shape
    steps = (i * draw.step(1, 0, 2, 3) for i in shape_index(shape) if not draw.chance(3))
    index = total(steps) + draw.margin()
    return (IndexMap(shape, (total(shape) * 3 + draw.size() + 2,), (index,)),)


def _elementwise(draw: Palette, wanted: PatternRequest) -> Arguments:
    result, operands = wanted.result, wanted.known[1:]
    seen = [x.dtype for x in operands[len(operands) // 3 :] if x is not None]
    possible = frozenset(seen[:1]) or wanted.dtypes[-1]

    def takes(name: str) -> frozenset[DType]:
        function = FUNCTIONS[name]
        if function.predicate and result.dtype is DType.bool:
            return function.dtypes & possible
        if function.predicate and not wanted.free:
            return frozenset()
        return function.dtypes & possible & {result.dtype}

    function = wanted.known[0]
    if function is None:
        names = [n for n, f in FUNCTIONS.items() if f.arity == len(operands) and takes(n)]
        casts = len(operands) == 1 and (not names or draw.wants_casts or draw.chance(6))
        require(casts or bool(names), "no function fits")
        drawn = draw.dial("function", result.dtype if casts else draw.pick(names))
        require(drawn in (*names, result.dtype), "the function does not fit")
        function = drawn
    dtype = draw.dtype(possible if isinstance(function, DType) else takes(function))
    types = [replace(result, dtype=dtype)] * len(operands)
    if function == "Where":
        types[0] = replace(result, dtype=DType.bool)
    return function, *types


def _reshape(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, x = wanted.result.shape, wanted.known[1]
    if x is not None and wanted.free:
        return _regrouped(draw, x.shape), x
    shape = wanted.given(0, lambda: shape)
    require(x is None or x.elements == product(shape), "the counts differ")
    return shape, wanted.shaped(_regrouped(draw, shape))


def _regrouped(draw: Palette, shape: Shape) -> Shape:
    """Another shape with as many elements."""
    factors: list[Size] = []
    for size in shape:
        divisors = [d for d in (2, 3, 4) if size not in (0, d) and ar.exact_quotient(size, d)]
        divisor = draw.pick([1, *divisors])
        factors += [size] if divisor == 1 else [divisor, ar.floordiv(size, divisor)]
    if draw.chance(3):
        factors = draw.shuffled(factors)
    sizes: list[Size] = []
    for factor in factors:
        if sizes and (len(sizes) == 6 or not draw.chance(2)):
            sizes[-1] *= factor
        elif factor != 1 or draw.chance(2):
            sizes.append(factor)
    if len(sizes) < 6 and draw.chance(4):
        sizes.insert(draw.pick(range(len(sizes) + 1)), 1)
    return tuple(sizes)


def _transpose(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = wanted.result.shape
    order = list(wanted.given(0, lambda: draw.order(len(shape))))
    require(sorted(order) == list(range(len(order))), "it is no order")
    shape = draw.shape(len(order)) if wanted.free and len(order) != len(shape) else shape
    require(len(order) == len(shape), "the ranks differ")
    return tuple(order), wanted.shaped([shape[order.index(axis)] for axis in range(len(order))])


def _slice(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, x = wanted.result.shape, wanted.known[4]
    axis = wanted.given(0, lambda: draw.axis(range(len(shape))))
    step = wanted.given(2, lambda: draw.step(1, 1, 2, -1, 1, 3, -2))
    require(isinstance(axis, int) and 0 <= axis < len(shape), "there is no such axis")
    require(isinstance(step, int) and step != 0, "it is no step")
    extents = [1, 2, shape[axis], 0] if wanted.free and x is not None else [shape[axis]]
    extent = wanted.given(3, lambda: draw.pick(extents))
    require(not isinstance(extent, float), "it is no size")
    before, after = draw.margin(), draw.margin()
    span = (
        (extent - 1) * abs(step) + 1 if isinstance(extent, int) and extent else extent * abs(step)
    )
    if x is not None and x.rank == len(shape) and draw.chance(2):
        before = x.shape[axis] - span
    start = wanted.given(1, lambda: before if step > 0 or span == 0 else before + span - 1)
    require(not isinstance(start, float), "it is no size")
    size = start + (span if step > 0 else 1) + after
    return axis, start, step, extent, wanted.shaped(with_size(shape, axis, size))


def _broadcast(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, x = wanted.given(0, lambda: wanted.result.shape), wanted.known[1]
    if x is not None and wanted.free and wanted.known[0] is None:
        grown = (draw.size() if size == 1 else size for size in x.shape)
        return (*draw.shape(draw.pick((0, 1))), *grown), x
    kept = shape[draw.pick([0, 0, *range(len(shape) + 1)]) :]
    return shape, wanted.shaped([1 if draw.chance(2) else size for size in kept])


_VIEWS: dict[
    Any, tuple[Callable[[Palette, PatternRequest], Arguments], Callable[..., IndexMap], int]
] = {
    named.Broadcast: (_broadcast, IndexMap.broadcast, 1),
    named.Transpose: (_transpose, IndexMap.transpose, 1),
    named.Reshape: (_reshape, IndexMap.reshape, 1),
    named.Slice: (_slice, IndexMap.slice, 4),
}


def _step(draw: Palette, wanted: PatternRequest, x: TensorType | None) -> IndexMap:
    """The map of one named view."""
    view = draw.pick([named.Broadcast, *_VIEWS] if wanted.result.rank else [named.Reshape])
    propose, as_map, count = _VIEWS[view]
    *attributes, source = propose(draw, replace(wanted, known=[*[None] * count, x]))
    infer(view(*attributes), [x or source])
    return as_map((x or source).shape, *attributes)


def _view(draw: Palette, wanted: PatternRequest) -> Arguments:
    index_map, x = wanted.known
    if index_map is None and x is None and draw.chance(4):
        outer = _step(draw, wanted, None)
        middle = replace(wanted, result=wanted.shaped(outer.source), free=False)
        index_map = outer.then(_step(draw, middle, None))
    index_map = index_map or _step(draw, wanted, x)
    return index_map, wanted.shaped(index_map.source)


def _reduced(draw: Palette, wanted: PatternRequest) -> Arguments:
    """The axes and operand of a reduction."""
    shape = wanted.result.shape
    units = [axis for axis, size in enumerate(shape) if size == 1 or wanted.free]
    axes = wanted.given(-2, lambda: _some(draw, units))
    return axes, wanted.shaped([draw.size() if i in axes else n for i, n in enumerate(shape)])


def _reduce(draw: Palette, wanted: PatternRequest) -> Arguments:
    return draw.function(reducers(wanted.result.dtype)), *_reduced(draw, wanted)


def _composite(cls: Any, draw: Palette, wanted: PatternRequest) -> Arguments:
    """An activation or a norm, whose attributes are its axes and then its epsilon, if any."""
    x, attributes = wanted.result, list[Any]()
    if cls.kind == "reduce":
        attributes.append(wanted.given(0, lambda: _some(draw, range(x.rank))))
    if len(fields(cls)) == 2:
        require(x.dtype in FLOATS, "it takes floats")
        attributes.append(Scalar.of(draw.pick((1e-5, 0.5, 0.0, 1e-12)), x.dtype))
    return *attributes, *(x for _ in cls.operands)


def _matmul(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, (a, b) = wanted.result.shape, wanted.known[-2:]
    shape = (*shape, *draw.shape(2))[: max(len(shape), 2)] if wanted.free else shape
    require(min(x.rank for x in (wanted.shaped(shape), a, b) if x) >= 2, "it takes matrices")
    depth = a.shape[-1] if a else b.shape[-2] if b else draw.size()
    *batch, rows, columns = shape
    batches = [list(batch), list(batch)]
    if batch and not draw.chance(3):
        for axis in range(len(batch)):
            if draw.chance(3):
                batches[draw.pick((1, 0))][axis] = 1
        short = draw.pick((1, 0)) if (a is None) == (b is None) else int(b is None)
        cut = draw.pick([len(batch), *range(len(batch))])
        batches[1 - short][:cut], batches[short][:cut] = batch[:cut], []
    return wanted.shaped([*batches[0], rows, depth]), wanted.shaped([*batches[1], depth, columns])


def _letters(draw: Palette, rank: int) -> Contraction:
    """Any contraction with a result of this rank, and with a letter for every axis."""
    result, summed = LETTERS[:rank], LETTERS[rank : rank + draw.pick((1, 1, 1, 2, 0))]
    sides = {letter: draw.pick(("l", "r", "lr")) for letter in result} | dict.fromkeys(summed, "lr")
    lhs, rhs = ("".join(draw.shuffled([c for c in sides if side in sides[c]])) for side in "lr")
    return Contraction(lhs, rhs, result)


def _contract(draw: Palette, wanted: PatternRequest) -> Arguments:
    contraction, *known = wanted.known
    shape = wanted.result.shape
    if contraction is None:
        if len(shape) >= 2 and not draw.chance(2):
            a, b = (x or y for x, y in zip(known, _matmul(draw, wanted), strict=True))
            return named.matmul_contraction(a.shape, b.shape), a, b
        contraction = _letters(draw, len(shape))
    sizes = {letter: draw.size() for letter in contraction.lhs + contraction.rhs}
    sizes |= zip(contraction.result, shape, strict=False)
    for letters, x in zip((contraction.lhs, contraction.rhs), known, strict=True):
        sizes |= zip(letters, x.shape if x else (), strict=False)
    sizes["1"] = 1
    fields = (contraction.lhs, contraction.rhs)
    return contraction, *(wanted.shaped([sizes[c] for c in letters]) for letters in fields)


def _encoding(draw: Palette, shape: Shape) -> Encoding:
    """One that a contraction or a convolution would ask for."""
    rank, role = len(shape), draw.pick(("activation", "rhs", "activation", "image"))
    if role == "image" and rank > 2:
        return Encoding.image(rank).without_units(shape)
    axes = draw.shuffled(range(rank)) if draw.chance(3) else list(range(rank))
    end = max(rank - draw.pick((1, 1, 2)), 0)
    start = draw.pick(range(end + 1)) if draw.chance(3) else 0
    groups = tuple(axes[:start]), tuple(axes[start:end]), tuple(axes[end:])
    if role == "rhs":
        return Encoding("rhs", *groups)
    return Encoding("activation", *groups).without_units(shape)


def _tiled_contract(draw: Palette, wanted: PatternRequest) -> Arguments:
    contraction, _, *operands = wanted.known
    c, a, b = _contract(draw, replace(wanted, known=[contraction, *operands]))
    shape = infer(Contract(c), [wanted.shaped(a.shape), wanted.shaped(b.shape)]).shape
    encoding = wanted.result.encoding or Encoding.result(c).without_units(shape)
    lhs = Encoding.lhs(c).without_units(a.shape)
    return c, encoding, replace(a, encoding=lhs), replace(b, encoding=Encoding.rhs(c))


def _encoded_view(draw: Palette, wanted: PatternRequest) -> Arguments:
    index_map, x = _view(draw, replace(wanted, known=wanted.known[::2]))
    x = replace(x, encoding=_encoding(draw, x.shape)) if draw.chance(2) else x
    return index_map, wanted.result.encoding or _encoding(draw, index_map.domain), x


def _decoded_view(draw: Palette, wanted: PatternRequest) -> Arguments:
    index_map, x = _view(draw, wanted)
    return index_map, replace(x, encoding=_encoding(draw, x.shape))


def _from_panels(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = wanted.result.shape
    matrix = product(shape[:-1]), product(shape[-1:])
    at = IndexMap.reshape(matrix, shape)
    if draw.chance(2):
        return at, IndexMap.transpose(matrix[::-1], (1, 0)), wanted.shaped(matrix[::-1])
    return at, IndexMap.reshape(shape, matrix), wanted.shaped(shape)


def _set_encoding(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = wanted.given(1, lambda: wanted.result).shape
    return wanted.result.encoding or _encoding(draw, shape), wanted.shaped(shape)


def _unset_encoding(draw: Palette, wanted: PatternRequest) -> Arguments:
    x, shape = wanted.known[1], wanted.result.shape
    encoding = wanted.given(0, lambda: x.encoding if x else _encoding(draw, shape))
    require(encoding is not None and encoding.fits(shape), "it is not encoded so")
    return encoding, replace(wanted.result, encoding=encoding)


def _gather(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, (_, table, indices) = wanted.result.shape, wanted.known
    if table is not None and not wanted.free:
        rank = len(shape) - table.rank + 1
    else:
        rank = indices.rank if indices else min(draw.pick((1, 0, 2, 1, 3)), len(shape))
    axis = wanted.given(0, lambda: draw.axis(range(len(shape) - rank + 1)))
    require(isinstance(axis, int) and rank >= 0, "there is no such axis")
    extent = draw.size()
    extent = 3 if extent == 0 and 0 not in shape[axis : axis + rank] else extent
    looked_up = (*shape[:axis], extent, *shape[axis + rank :])
    dtypes, reach = wanted.dtypes[1] & INTEGERS, extent if isinstance(extent, int) else 1 << 16
    dtype = draw.dtype({x for x in dtypes if reach <= 1 << 8 * x.bytes - 1} or dtypes)
    return axis, wanted.shaped(looked_up), TensorType(dtype, shape[axis : axis + rank])


def _bit_cast(draw: Palette, wanted: PatternRequest) -> Arguments:
    to = wanted.result.dtype
    alike = {x for x in wanted.dtypes[0] if x.bytes == to.bytes and x is not DType.bool}
    return to.name, replace(wanted.result, dtype=draw.dtype(alike))


def _concat(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, (_, a, b) = wanted.result.shape, wanted.known
    axis = wanted.given(0, lambda: draw.axis(range(len(shape))))
    require(isinstance(axis, int) and 0 <= axis < len(shape), "there is no such axis")
    require(all(x.rank == len(shape) for x in (a, b) if x), "the ranks differ")
    whole = shape[axis] + draw.size() if wanted.free else shape[axis]
    if a or b:
        first = a.shape[axis] if a else whole - b.shape[axis]
    elif wanted.free:
        first = shape[axis]
    elif isinstance(whole, Expr):
        first = from_terms(term for term in whole.terms if draw.chance(2))
    else:
        first = draw.pick([math.ceil(whole / 2), *range(min(whole, 8)), whole])
    if not (a or b) and (share := draw.dial("split", None)) is not None:
        is_short = not isinstance(whole, int) or (wanted.free and whole < 8)
        first = (
            whole * share if share in (0, 1) else first if is_short else math.ceil(whole * share)
        )
    require(ar.at_most(0, first) and ar.at_most(first, whole), "a size is negative")
    return axis, *(
        replace(wanted.result, shape=with_size(shape, axis, n)) for n in (first, whole - first)
    )


def _sliding(
    draw: Palette, counts: Shape, sizes: Shape, strides: Any, dilations: Any
) -> tuple[tuple[int, ...], tuple[int, ...], Shape]:
    """Strides, dilations, and the spatial sizes in which so many windows fit."""
    strides, dilations = (
        given or tuple(draw.step(1, 1, 2, 3) for _ in counts) for given in (strides, dilations)
    )
    require(len({len(counts), len(sizes), len(strides), len(dilations)}) == 1, "the ranks differ")
    require(all(ar.at_most(1, n) for n in (*sizes, *strides, *dilations)), "a step is not positive")
    extents = (
        (count - 1) * stride + (size - 1) * dilation + 1 + draw.pick((0, stride - 1, stride // 2))
        for count, size, stride, dilation in zip(counts, sizes, strides, dilations, strict=True)
    )
    return strides, dilations, tuple(ar.maximum(extent, 0) for extent in extents)


def _window(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, (sizes, strides, dilations, _) = wanted.result.shape, wanted.known
    if wanted.free:
        sizes = sizes or tuple(draw.step(2, 1, 3) for _ in range(draw.rank(3, 4, 3, 4, 5) - 2))
        shape = (*draw.shape(2 + len(sizes)), *sizes)
    half = len(shape) // 2 + 1
    require(all(isinstance(size, int) for size in shape[half:]), "a window's size is fixed")
    *steps, spatial = _sliding(draw, shape[2:half], shape[half:], strides, dilations)
    return shape[half:], *steps, wanted.shaped((*shape[:2], *spatial))


def _conv(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, (strides, dilations, _, x, weights) = wanted.result.shape, wanted.known
    groups = wanted.given(2, lambda: draw.step(1, 1, 2, 3))
    require(isinstance(groups, int), "it is no count")
    if wanted.free and x is None:
        shape = (draw.size(), groups * draw.size(), *draw.shape(draw.rank(3, 4, 3, 4, 5) - 2))
    require(min(len(shape), weights.rank if weights else 3) > 2, "there is no spatial axis")
    sizes = weights.shape[2:] if weights else tuple(draw.step(2, 1, 3) for _ in shape[2:])
    if weights is None and draw.chance(2):  # As most networks have them.
        sizes, strides = (3,) * len(sizes), strides or (draw.step(1, 2),) * len(sizes)
        dilations = dilations or (1,) * len(sizes)
    channels = weights.shape[1] if weights else draw.dial("size", draw.pick((draw.size(), 1, 2)))
    *steps, spatial = _sliding(draw, shape[2:], sizes, strides, dilations)
    image = wanted.shaped((shape[0], channels * groups, *spatial))
    return *steps, groups, image, wanted.shaped((shape[1], channels, *sizes))


def _mix(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = wanted.result.shape
    axes = wanted.given(0, lambda: (draw.axis(range(len(shape))),))
    require(bool(axes) and max(axes) < len(shape), "there is no such axis")
    height = shape[axes[0]]
    require(isinstance(height, int) and 0 < height <= 8, "a matrix has a few rows")
    rows = (draw.pick(("1 0 -1", "1/2 2 0", "0 1 0", "1 1 1")) for _ in range(height))
    matrix = wanted.given(1, lambda: "; ".join(rows))
    width = len(mixes.parse_matrix(matrix)[0])
    return axes, matrix, wanted.shaped([width if i in axes else n for i, n in enumerate(shape)])


PROPOSALS: dict[str, Callable[[Palette, PatternRequest], Arguments]] = {
    **dict.fromkeys(("Unary", "Binary", "Ternary"), _elementwise),
    **{name: partial(_composite, cls) for name, cls in COMPOSITES.items()},
    "Input": _leaf(0),
    "Constant": _leaf(""),
    "Copy": _leaf(0),
    "Coarse": lambda draw, wanted: (wanted.result,),
    "Splat": _splat,
    "Index": _index,
    "View": _view,
    "Reshape": _reshape,
    "Transpose": _transpose,
    "Slice": _slice,
    "Broadcast": _broadcast,
    **dict.fromkeys(("Reduce", "BlockReduce"), _reduce),
    "FromPanels": _from_panels,
    "ReduceMean": _reduced,
    "ReduceLogSumExp": _reduced,
    "MatMul": _matmul,
    "Contract": _contract,
    "TiledContract": _tiled_contract,
    "EncodedView": _encoded_view,
    "DecodedView": _decoded_view,
    "SetEncoding": _set_encoding,
    "UnsetEncoding": _unset_encoding,
    "Gather": _gather,
    "Concat": _concat,
    "Window": _window,
    "Conv": _conv,
    "Mix": _mix,
    "BitCast": _bit_cast,
    **column_proposals.PROPOSALS,
    **line_proposals.PROPOSALS,
    **defined_proposals.PROPOSALS,
}


def propose(constructor: str, draw: Palette, wanted: PatternRequest) -> Arguments | None:
    """Arguments for a pattern, or None if these choices lead to none."""
    try:
        return PROPOSALS[constructor](draw, wanted)
    except ModelError:
        return None
