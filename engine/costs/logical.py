"""The work of a node in the logical e-graph.

Fusion comes later, so this guesses: a map or a view joins a neighbour's kernel, and pays for no
launch and no traffic of its own. The exceptions are the views that fusion cannot hide. The guesses
pick the first program to fuse, and `engine.correction` puts right what they got wrong.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from saturant.engine.costs.accesses import address, is_contiguous, lone_updates
from saturant.engine.costs.candidate import Candidate, CostModel, Operand, name_of, price
from saturant.engine.costs.growth import Growth
from saturant.engine.costs.operands import FOLDED_EFFICIENCY
from saturant.engine.language.helpers.axes import longest_axis
from saturant.engine.language.helpers.encodings import keeps_layout
from saturant.graph.dtypes import DType
from saturant.graph.ops import core, jagged, lines, mixes
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.ops.blocks import BlockReduce
from saturant.graph.ops.narrow import CODES
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.maps import IndexMap, shape_axes
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.target import RUN, Target
from saturant.graph.types import Encoding, TensorType

#: What is left of a contraction's speed when its right operand is packed at run time.
_PACKING_EFFICIENCY = 0.85
#: The same when its result's columns are not side by side, as in a plain convolution.
_CROSSWISE_EFFICIENCY = 0.6
#: The same with its left operand and result in tiles, beside rows that are read as they lie.
_TILED_EFFICIENCY = 0.98
#: The same in a tile one vector wide, which loads an element for each multiply-add.
_ONE_VECTOR_EFFICIENCY = 0.7
#: The speed with weights of reduced range: where pairs of bytes need no widening, and elsewhere.
_PAIRS_GAIN, _NO_GAIN = 1.5, 0.999
#: The rows, for each lane of a vector, below which a batch of products waits for its weights.
_STREAMING_ROWS = 1.25
#: A constant that grows is no second copy of what it is made from, and costs this much less.
_GROWTH_DISCOUNT = 128
#: A fold with so few results goes in pieces, whichever axis it keeps.
_FEW_CHANNELS = 8
#: No fold of so many terms or fewer is streamed with its product.
_SHORT_FOLD = 1024


@dataclass(frozen=True, eq=False)
class NodeKind:
    """All that a node's work depends on."""

    op: Op
    types: tuple[TensorType, ...]
    """That of its result, and those of its operands."""
    constant: tuple[bool, ...]
    """Which operands are."""
    is_folded: bool
    """Whether it runs at compile time."""
    is_held: bool
    """Whether the program may then hold its result, with no reader to pay for that."""
    is_trimmed: bool
    """Whether a `Before` ends the rows of its first operand."""


class Guesses:
    """What one model makes of each kind of node, before any kernel is known."""

    def __init__(
        self, model: CostModel, target: Target, sizes: Symbols, growth: Growth | None = None
    ) -> None:
        value, larger = Valuation(sizes), Valuation(growth.sizes if growth else sizes)

        @cache
        def work(kind: NodeKind) -> Candidate:
            own = _candidate(kind, target, value)
            return growth.marked(own, _candidate(kind, target, larger)) if growth else own

        def priced(work: Callable[[NodeKind], Candidate]) -> Callable[[NodeKind], float]:
            return cache(lambda kind: 0.0 if kind.types[0].is_list else price(model, work(kind)))

        def in_kernels(kind: NodeKind) -> Candidate:
            whole = replace(kind, is_trimmed=False) if kind.is_trimmed else kind
            return replace(work(whole), constant_bytes=0, working_set=0)

        self.likely = priced(work)
        self.least = priced(lambda kind: _arithmetic(in_kernels(kind)))
        """What it costs in the best of kernels."""
        self._alone = priced(lambda kind: replace(_arithmetic(in_kernels(kind)), launches=1))
        self._seen = priced(in_kernels)

    def launch(self, kind: NodeKind) -> float:
        """What a kernel of its own adds to `least`, before any memory is moved."""
        return self._alone(kind) - self.least(kind)

    def unseen(self, kind: NodeKind) -> float:
        """What no kernel shows of `likely`: constants held, less what a mask or a chain spares."""
        return self.likely(kind) - self._seen(kind)


def _arithmetic(node: Candidate) -> Candidate:
    result = Operand(node.shape, node.dtype, node.encoding)
    bare = Candidate.of(node.stage, node.kind, node.op, result, *node.operands)
    return bare.but(flops=node.flops, growth=node.growth)


def _candidate(kind: NodeKind, target: Target, value: Valuation) -> Candidate:
    op, (type, *operand_types), constant = kind.op, kind.types, kind.constant
    result, operands = Operand.of(type, value), [Operand.of(x, value) for x in operand_types]
    read = sum(x.bytes for x in operands)
    name = name_of(op, operand_types)
    node = partial(Candidate, "logical", op.kind, name, tuple(operands), *result)
    if kind.is_folded:
        is_weight = isinstance(op, core.SetEncoding) and op.encoding.role != "image"
        added = result.bytes if is_weight else max(result.bytes - read, 0) // _GROWTH_DISCOUNT
        return replace(node(), kind="constant", constant_bytes=added * kind.is_held)
    node = partial(node, flops=max(value(op.flops(type, *operand_types)), 0))
    moving = partial(node, bytes_read=read, bytes_written=result.bytes)
    # Packed weights are paid for where they are packed, and plain ones by each reader.
    weights = sum(x.bytes for x, c in zip(operands, constant, strict=True) if c and not x.encoding)
    match op:
        case core.Contract():
            if kind.is_trimmed and not target.gpu:
                left = 1 - _spared(op, operands[0])
                flops, read = round(node().flops * left), round(read * left)
                moving = partial(moving, flops=flops, bytes_read=read)
            efficiency = _efficiency(op, result, operands[1], constant[1], target)
            work = moving(launches=1, efficiency=efficiency, constant_bytes=weights)
            return replace(work, scratch_bytes=_last_panel(op, result, operands[1], target))
        case core.EncodedView(view, encoding):
            if view.is_broadcast or keeps_layout(view, encoding, operand_types[0]):
                return node()
            if result.elements > operands[0].elements and _moves_pixels(op, operand_types[0]):
                return node()  # It repeats them, as a broadcast does.
            return moving(bytes_read=result.bytes, launches=1)
        case core.DecodedView() if (source := operands[0].encoding) and source.role != "activation":
            return node()  # Windows of an image, or weights: the reader's loops follow the layout.
        case core.View() if not constant[0] and _takes_columns(result, operands[0]):
            return moving(bytes_read=result.bytes, launches=1)
        case core.View(map) if not constant[0] and _moves_columns(map):
            # Beyond the caches it is no cheaper than a copy into another layout.
            far = result.bytes * (2 * result.bytes > target.caches[2])
            return node(scattered=result.elements, bytes_read=far, bytes_written=far)
        case BlockReduce():
            return node()  # Its terms stay in the registers of their product.
        case core.Reduce(_, axes) if _folds_around(axes, result) and not target.gpu:
            return moving(parallelism=-(-result.elements // RUN))  # It cannot go in pieces.
        case core.Reduce(_, axes) if (axis := longest_axis(operand_types[0], axes)) is not None:
            # No kernel computes a product under it. That outweighs a second stage's totals.
            is_long = not ar.at_most(operand_types[0].shape[axis], _SHORT_FOLD)
            rows = operands[0].bytes // max(operands[0].shape[axis], 1)
            return moving(bytes_written=result.bytes + 4 * rows * is_long)
        case core.Reduce() | jagged.Scan() | jagged.Offsets() | jagged.Tally() | jagged.Pool():
            return moving()
        case jagged.Select() | jagged.SortRows():
            return node(bytes_read=read, scattered=result.elements)
        case core.Gather():
            scattered = result.elements * bool(operands[0].encoding)
            return node(bytes_read=result.bytes, scattered=scattered, constant_bytes=weights)
        case lines.Scatter():
            return moving(launches=1, scattered=lone_updates(op, operands[-1]))
        case mixes.Mix() if not target.gpu and max(read, result.bytes) >= target.worth_chaining():
            return moving(launches=1, working_set=target.caches[1])  # Its tiles stay in a block.
        case core.Concat() | mixes.Mix() | lines.Sorted():
            return moving(launches=1)
        case core.SetEncoding() | core.UnsetEncoding():
            return moving(launches=1)
    return node()


def _efficiency(
    op: core.Contract, result: Operand, right: Operand, is_constant: bool, target: Target
) -> float:
    """The share of the peak that a contraction reaches in its layouts."""
    c = op.contraction
    if DType.of(right.dtype) is CODES.right and DType.of(result.dtype) is CODES.total:
        return FOLDED_EFFICIENCY if target.gpu else 1.0
    own = right.encoding
    marks: dict[str, Any] = {"group": own.group, "is_reduced": own.is_reduced} if own else {}
    is_packed = is_constant and own == replace(Encoding.rhs(c), **marks)
    share = 1.0 if is_packed else _PACKING_EFFICIENCY
    if own and own.is_reduced:
        share *= _PAIRS_GAIN if target.adds_byte_pairs else _NO_GAIN
    columns = math.prod(result.shape[c.result.index(letter)] for letter in c.n) or 1
    if is_constant and (columns > 1 or marks.get("group", 1) > 1):  # A vector needs no tile.
        share *= _filled(columns, DType.of(result.dtype), target)
    elif is_packed and len(c.k) < 2:  # Packing would leave it as it lies.
        share = _PACKING_EFFICIENCY
    if is_packed and c.batch:
        rows = math.prod(result.shape[c.result.index(letter)] for letter in c.m) or 1
        share *= min(rows / (_STREAMING_ROWS * target.lanes(DType.f32)), 1)
    if result.encoding is None:
        return share if c.result.endswith(c.n) else share * _CROSSWISE_EFFICIENCY
    return share * _TILED_EFFICIENCY if result.encoding.role == "activation" else share


def _last_panel(op: core.Contract, result: Operand, right: Operand, target: Target) -> int:
    """The scratch that no kernel can spare: a plain operand is packed unless it fills panels."""
    c, panel = op.contraction, target.panel(DType.of(result.dtype))
    m, n = (math.prod(result.shape[c.result.index(x)] for x in group) for group in (c.m, c.n))
    if target.gpu or (right.encoding and right.encoding.role == "rhs") or min(m, n) <= 1:
        return 0
    depth = math.prod(right.shape[c.rhs.index(letter)] for letter in c.k)
    if len(c.k) == 1:
        depth = min(depth, target.chunk(DType.of(result.dtype)))
    return depth * panel * result.dtype.itemsize if n % panel else 0


def _spared(op: core.Contract, weights: Operand) -> float:
    """The work that a causal mask spares, as a share of the product of attention's weights.

    The scores' product is spared as much. Its node is the same with or without the mask, so its
    saving is counted here.
    """
    c = op.contraction
    rows, depth = (math.prod(weights.shape[c.lhs.index(x)] for x in group) for group in (c.m, c.k))
    return min(rows / max(depth, 1), 1)


def _filled(columns: int, dtype: DType, target: Target) -> float:
    """The share of its tiles that a product fills. A sole tile has only the vectors it needs."""
    lanes, panel = target.lanes(dtype), target.panel(dtype)
    if columns <= lanes < panel:
        return columns / lanes * _ONE_VECTOR_EFFICIENCY
    return columns / (columns + -columns % (lanes if columns < panel else panel))


def _takes_columns(part: Operand, whole: Operand) -> bool:
    """An epilogue sees whole rows, so what follows a part of each row needs another kernel."""
    return part.elements < whole.elements and part.shape[-1:] < whole.shape[-1:]


def _folds_around(axes: tuple[int, ...], result: Operand) -> bool:
    """Whether a reduction keeps only an axis between those that it folds, as a batch norm does."""
    kept = math.prod(result.shape[axes[0] : axes[-1]]) if axes else 0
    return _FEW_CHANNELS < result.elements == kept


def _moves_pixels(op: core.EncodedView, source: TensorType) -> bool:
    """Whether an image reads channels that lie side by side in its source too."""
    if op.encoding.role != "image" or not op.encoding.columns:
        return False
    channels = shape_axes(op.map.domain)[op.encoding.columns[-1]]
    return is_contiguous(address(op.map, source.encoding), channels)


def _moves_columns(map: IndexMap) -> bool:
    """Whether neighbours in a row of the view lie apart in its source, as in a transpose."""
    moving = [axis for axis in shape_axes(map.domain) if axis.extent != 1]
    return bool(moving) and ar.stride(map.address, moving[-1]) not in (None, -1, 0, 1)
