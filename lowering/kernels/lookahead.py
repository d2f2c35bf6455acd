"""What a block's products prefetch, so that an operand is read while another is multiplied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Size, axes_of
from saturant.lowering.ir import Matrix, Read, Slot
from saturant.lowering.kernels.axes import substitute
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest


def next_operands(
    nest: LoopNest, anchors: Sequence[int], current: int, following: Mapping[Atom, Size]
) -> Iterator[Matrix]:
    """The memory behind the right operand of the product after the `current` one.

    After the last product comes the first again, with its axes at `following`: in the next tile of
    a stream, or the next matrix of a batch. What lies in panels is prefetched by its own product.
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
        moves = not axes.isdisjoint(following)
        for down, along in ((*dot.k, *dot.n), (*dot.n, *dot.k)):
            if moves and down in axes and ar.stride(read.address, along) == 1:
                yield Matrix(read if later else substitute(read, following), down, along)
