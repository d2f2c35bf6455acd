"""What a stream's products prefetch, so that memory is read while the tile before is multiplied."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Size, axes_of
from saturant.lowering.ir import Matrix, Read, Slot
from saturant.lowering.kernels.axes import substitute
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest


def next_operands(nest: LoopNest, anchors: Sequence[int], current: int) -> Iterator[Matrix]:
    """The memory behind the right operand of the product after the `current` one.

    After the last product comes the first again, for the next tile. What lies in panels already
    is prefetched by its own product.
    """
    dots = {at: step for at in anchors if isinstance(step := nest.steps[at], Dot)}
    later = [step for at, step in dots.items() if at > current]
    dot = later[0] if later else next(iter(dots.values()))
    if dot.packed or len(dot.k) != 1 or len(dot.n) != 1:
        return

    def operands(position: int) -> tuple[int, ...]:
        step = nest.steps[position]
        return () if isinstance(step, Fold | Dot) else step.args

    for read in (nest.steps[at] for at in sorted(reachable(dot.args[1:], operands))):
        if not isinstance(read, Read) or not isinstance(read.buffer, Slot) or read.args:
            continue
        axes = axes_of(read.address)
        following: dict[Atom, Size] = {tile: tile.expr + 1 for tile in axes & nest.fixed}
        for down, along in ((*dot.k, *dot.n), (*dot.n, *dot.k)):
            if following and down in axes and ar.stride(read.address, along) == 1:
                yield Matrix(read if later else substitute(read, following), down, along)
