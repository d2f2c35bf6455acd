"""Operations for products with weights that are stored by blocks, and decoded in registers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

from saturant.graph.dtypes import Array
from saturant.graph.ops import core
from saturant.graph.ops.base import Op, Symbols, require
from saturant.graph.records import dataclass
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import TensorType


@dataclass(frozen=True)
class FromPanels(Op):
    """(View at (View matrix x)), computed from constants that each lie in panels of that matrix.

    The matrix has a row for each term of a product's sum. Rules move this toward the constants.
    """

    at: IndexMap
    matrix: IndexMap
    core: ClassVar[bool] = False
    kind = "view"

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.matrix.domain) == 2, "its second map does not give a matrix")
        return core.View(self.at).infer(core.View(self.matrix).infer(replace(x, encoding=None)))

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return core.View(self.at).evaluate(symbols, core.View(self.matrix).evaluate(symbols, x))


class BlockReduce(core.Reduce):
    """A `Reduce` over the blocks of a product's sum, which runs in that product's tiles."""
