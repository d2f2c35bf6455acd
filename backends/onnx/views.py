"""Index maps and contractions as ONNX operators."""

from __future__ import annotations

from collections.abc import Sequence

from saturant.backends.onnx.draft import ModelDraft, OnnxValue
from saturant.graph.ops.named import matmul_contraction
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Shape, Size, axes_of, product
from saturant.graph.sizes.maps import IndexMap, shape_axes
from saturant.graph.types import Contraction, TensorType

_BEFORE_THE_START = -(2**63)


def indices(draft: ModelDraft, index: Size, domain: Shape) -> OnnxValue:
    """An index expression at each point of its domain."""
    used = axes_of(index)
    shape = tuple(axis.extent if axis in used else 1 for axis in shape_axes(domain))
    rank = max((axis.number + 1 for axis in used), default=0)
    return OnnxValue(draft.number(index, domain if used else ()), shape[len(shape) - rank :])


def view(draft: ModelDraft, x: str, at: IndexMap) -> OnnxValue:
    """A reshape; or slices, a transpose and a broadcast; or at worst a gather of each element."""
    if at.is_reshape:
        return OnnxValue(draft.reshape(x, at.source, at.domain), at.domain)
    runs = [_run(index) for index in at.index]
    moving = [run[0] for run in runs if run and run[0]]
    if not all(runs) or len(set(moving)) < len(moving):
        places = indices(draft, at.address, at.domain)
        flat = draft.reshape(x, at.source, (product(at.source),))
        return OnnxValue(draft.add("Gather", flat, places.name), places.shape)
    shape = list(at.source)
    for position, (axis, start, step) in enumerate(filter(None, runs)):
        extent = axis.extent if axis else 1
        if (start, step, extent) != (0, 1, shape[position]):
            x, shape[position] = take(draft, x, position, start, step, extent), extent
    order = [p for p, run in enumerate(runs) if run and run[0]]
    places_of = iter(sorted(order, key=lambda p: -moving[order.index(p)].number))
    permutation = [next(places_of) if p in order else p for p in range(len(shape))]
    x = transpose(draft, x, permutation)
    have = tuple(shape[p] for p in permutation)
    want = tuple(axis.extent if axis in moving else 1 for axis in shape_axes(at.domain))
    if (1,) * (len(want) - len(have)) + have == want:
        return OnnxValue(x, have)
    return OnnxValue(draft.reshape(x, have, want), want)


def _run(index: Size) -> tuple[Axis | None, Size, int] | None:
    """An index as its one axis, a start and a step, if it is that simple."""
    axes = axes_of(index)
    if len(axes) != 1:
        return None if axes else (None, index, 1)
    (axis,) = axes
    step = ar.stride(index, axis)
    return (axis, ar.substitute(index, {axis: 0}), step) if isinstance(step, int) and step else None


def take(draft: ModelDraft, x: str, axis: int, start: Size, step: int, extent: Size) -> str:
    """Elements a step apart along an axis."""
    end = start + extent * step
    if step < 0 and extent != 0:
        if not isinstance(end, int) or not isinstance(extent, int):
            places = indices(draft, start + Axis(0, extent).expr * step, (extent,))
            return draft.add("Gather", x, places.name, axis=axis)
        end = end if end >= 0 else _BEFORE_THE_START
    return draft.add("Slice", x, *(draft.sizes([n]) for n in (start, end, axis, step)))


def transpose(draft: ModelDraft, x: str, order: Sequence[int]) -> str:
    return x if list(order) == sorted(order) else draft.add("Transpose", x, perm=list(order))


def contract(
    draft: ModelDraft, c: Contraction, names: Sequence[str], types: Sequence[TensorType]
) -> str:
    """One `MatMul`, with its operands and its result rearranged where they must be."""
    a, b = types
    if min(a.rank, b.rank) >= 2 and c == matmul_contraction(a.shape, b.shape):
        return draft.typed("MatMul", a.dtype, *names)
    extents = c.extents(a.shape, b.shape)

    def sizes(*groups: str) -> Shape:
        return tuple(product(extents[letter] for letter in group) for group in groups)

    def grouped(name: str, letters: str, *groups: str) -> str:
        own = letters.replace("1", "")
        shape = tuple(extents[x] if x != "1" else 1 for x in letters)
        name = draft.reshape(name, shape, sizes(*own))
        order = "".join(groups)
        name = transpose(draft, name, [own.index(letter) for letter in order])
        return draft.reshape(name, sizes(*order), sizes(*groups))

    left = grouped(names[0], c.lhs, *c.batch, c.m, c.k)
    right = grouped(names[1], c.rhs, *c.batch, c.k, c.n)
    letters, result = c.batch + c.m + c.n, draft.typed("MatMul", a.dtype, left, right)
    result = draft.reshape(result, sizes(*c.batch, c.m, c.n), sizes(*letters))
    return transpose(draft, result, [letters.index(letter) for letter in c.result])
