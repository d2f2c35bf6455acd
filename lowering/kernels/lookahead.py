"""What a block's products prefetch, so that an operand is read while another is multiplied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from saturant.graph.plan import Apply
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Size, axes_of
from saturant.lowering.ir import Const, Matrix, Read, Slot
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


def lying_matrices(nest: LoopNest, dot: Dot) -> tuple[Matrix, ...]:
    """The matrices of which a lone product's right operand is an elementwise function, if it is.

    Each is in memory by rows or by columns, so its tiles can take any part of it at any time.
    """
    if len(nest.rows) != 3 or len(dot.k) != 1 or nest.fixed or dot.packed or dot.decodes:
        return ()
    (n,), (k,), found = dot.n, dot.k, []
    for at in sorted(reachable(dot.args[1:], lambda at: nest.steps[at].args)):
        step = nest.steps[at]
        if type(step) not in (Read, Const, Apply):
            return ()
        if isinstance(step, Read) and axes_of(step.address) >= {n, k}:
            by_k, by_n = (ar.stride(step.address, axis) for axis in (k, n))
            if None in (by_k, by_n) or 1 not in (by_k, by_n):
                return ()
            found.append(Matrix(step, k, n) if by_n == 1 else Matrix(step, n, k))
    return tuple(found)
