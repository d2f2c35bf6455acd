"""The scratch that a node of the kernel e-graph needs, and what it costs to make do with less.

These are estimates of what lowering does. A limit on memory is held against the lowered plan.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from saturant.engine.costs.candidate import Candidate, CostModel, price
from saturant.graph.chains import chain_of
from saturant.graph.plan import Kernel
from saturant.graph.sizes.blocks import GPU_ROW_TILES, fitting_strips
from saturant.graph.sizes.expr import evaluate
from saturant.graph.target import CACHED_ELEMENTS, MOST_STRIPS, Target

#: Lowering keeps a value for a later phase if it takes more additions than this.
WORTH_KEEPING = 8
#: What a block loses in fetching a panel, in the time of a register tile: from the second cache,
#: from beyond it, and from beyond it in rows that lie apart.
_NEAR_FETCH, _FAR_FETCH, _STRIDED_FETCH = 0.02, 0.15, 4.0


class Held(NamedTuple):
    """Arrays in scratch."""

    each: int = 0
    """Their bytes in one block."""
    total: int = 0
    """Their bytes in all blocks."""

    def beside(self, other: Held) -> Held:
        return Held(self.each + other.each, self.total + other.total)

    def charged(self, node: Candidate, target: Target) -> Candidate:
        """The node, with this as its scratch."""
        # A cache that is a little too small still holds most of it.
        excess = min(max(self.each / target.caches[1] - 1, 0), 1)
        spilled = round(2 * self.total * excess)
        return node.but(scratch_bytes=self.each, spilled_bytes=spilled)


def product_rows(target: Target, rows: int, height: int, row_bytes: int) -> Held:
    """Whole rows of a product, in matrices of `height` rows, which a later phase reads."""
    tallest = evaluate(fitting_strips(row_bytes, target), {}) * target.tile_rows
    tallest = GPU_ROW_TILES[0][0] if target.gpu else tallest
    return Held(min(tallest, height) * row_bytes, rows * row_bytes)


def kept_rows(rows: int, length: int, width: int) -> Held:
    """Rows of a costly value that a reduction leaves for the loops after it."""
    together = max(min(CACHED_ELEMENTS // max(length, 1), rows), 1)
    return Held(together * length * width, rows * length * width)


class Thrift(NamedTuple):
    """How a kernel saves scratch. The first two are fields of `Kernel`."""

    strips: int = 0
    sparing: bool = False
    cost: float = 0.0
    """What that adds to the kernel's cost."""

    def applied(self, kernel: Kernel) -> Kernel:
        """A kernel, or each link of a chain, saving in this way."""
        if chain := chain_of(kernel):
            links = tuple(replace(x, kernel=self.applied(x.kernel)) for x in chain.links)
            return replace(kernel, steps=(replace(chain, links=links),))
        return replace(kernel, strips=self.strips, sparing=self.sparing)

    def extra(self, nodes: Iterable[Candidate], model: CostModel, target: Target) -> float:
        """What it adds to the cost of a kernel with these nodes."""
        pairs = ((node, self.of(node, target)) for node in nodes)
        return max(sum(price(model, b) - price(model, a) for a, b in pairs if b is not a), 0.0)

    def of(self, node: Candidate, target: Target) -> Candidate:
        """A node's work in such a kernel."""
        if node.kind != "contract":
            is_repeated = self.sparing and node.scratch_bytes > 0
            return node.but(flops=2 * node.flops) if is_repeated else node
        fetch = _STRIDED_FETCH if self.sparing and not is_packed(node) else _FAR_FETCH
        if node.operands[-1].bytes <= target.caches[1]:
            fetch = _NEAR_FETCH
        strips = self.strips or MOST_STRIPS
        return node.but(efficiency=node.efficiency * strips / (strips + fetch))


def is_packed(product: Candidate) -> bool:
    """Whether a product's right operand lies in panels already."""
    encoding = product.operands[-1].encoding
    return encoding is not None and encoding.role == "rhs"
