"""The phases of a nest on a GPU, which packs no operand of a product but stages it in tiles."""

from __future__ import annotations

from collections.abc import Iterator

from saturant.graph.dtypes import DType
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Axis, Shape
from saturant.lowering.ir import LoopBody
from saturant.lowering.kernels.axes import substitute
from saturant.lowering.kernels.nest import Dot
from saturant.lowering.kernels.phases import Phasing
from saturant.lowering.kernels.tiling.gpu import sides


@dataclass(frozen=True)
class StagedOperand:
    """The step `value` of a body, which runs as an element is staged: a product's prologue."""

    body: LoopBody
    value: int


@dataclass(frozen=True)
class StagedProduct:
    """At each point of batch, m and n, sums `left * right` over k and runs `body` on the `Total`.

    The block covers its part of m and n with tiles of `height` by `width`.
    """

    guard: Shape
    batch: Axis
    m: Axis
    n: Axis
    k: Axis
    dtype: DType
    height: int
    width: int
    left: StagedOperand
    right: StagedOperand
    body: LoopBody

    def lines(self) -> Iterator[str]:
        loops = ", ".join(f"{x} < {x.extent}" for x in (self.batch, self.m, self.n))
        yield f"product ({loops}) over {self.k} < {self.k.extent} in {self.height}x{self.width}"
        for name, operand in (("left", self.left), ("right", self.right)):
            yield from operand.body.lines()
            yield f"  {name} = v{operand.value}"
        yield from self.body.lines()


class GpuPhasing(Phasing):
    """The phases of one nest, and the scratch that they take."""

    def _contract(self, anchor: int, dot: Dot, finish: bool) -> None:
        batch, m = self._nest.rows[:2]
        n, along_n = self._variables.join(dot.n)
        bodies = [self._body((), [arg]) for arg in dot.args]
        operands = tuple(StagedOperand(body, value) for body, (value,) in bodies)
        runs, operands = self._variables.regroup(dot.k, substitute(operands, along_n))
        k, along_k = self._variables.join(runs)
        left, right = substitute(operands, along_k)
        axes = self._ordered(self._flow.varies[anchor], dot.n)
        body = substitute(self._epilogue(anchor, axes, finish), along_n)
        guard = self._guard((*self._flow.within[anchor], *dot.n))
        tile = sides(self._room(m), self._room(n))
        self.phases.append(
            StagedProduct(guard, batch, m, n, k, dot.dtype, *tile, left, right, body)
        )
