"""A kernel that is cut along a loop which it folds: one block's total, and what follows that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from saturant.graph import plan as p
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import Axis, Shape, Size, is_index
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import TensorType

#: The number of the loop over the blocks' totals, which no other loop has.
_BLOCKS = 1 << 19


def _bound(step: p.KernelOp) -> tuple[Axis, ...]:
    if isinstance(step, p.Product):
        return step.k
    return step.axes if isinstance(step, p.Accumulate | p.MixSum) else ()


def _free(kernel: p.Kernel, fold: p.KernelOp) -> tuple[Axis, ...]:
    """The loops with which a fold's total varies."""
    return (*fold.batch, *fold.m, *fold.n) if isinstance(fold, p.Product) else kernel.rows


def divisible_loops(kernel: p.Kernel) -> Iterator[Axis]:
    """Those that one fold has to itself, where the kernel's own loops can hold its total."""
    loops = [axis for step in kernel.steps for axis in _bound(step)]
    for at, step in enumerate(kernel.steps):
        if not isinstance(step, p.Accumulate | p.Product):
            continue
        # Narrow operands lie in groups along the fold, and narrow totals are summed wider.
        is_wide = all(kernel.steps[x].dtype == step.dtype for x in step.args)
        is_wide &= step.dtype.bytes >= 4
        is_alone = kernel.passes in ((), ((p.Carried(at),),))
        if is_wide and is_alone and set(_free(kernel, step)) <= set(kernel.axes):
            own = (x for x in _bound(step) if loops.count(x) == 1 and x not in kernel.axes)
            yield from (x for x in own if not is_index(x.extent))


class CutFold:
    """The fold of a kernel over one of its `divisible_loops`."""

    def __init__(self, kernel: p.Kernel, loop: Axis) -> None:
        self._kernel = kernel
        self._at = next(at for at, step in enumerate(kernel.steps) if loop in _bound(step))
        self._fold = fold = kernel.steps[self._at]
        self._function = fold.function if isinstance(fold, p.Accumulate) else "Add"
        self._axes = tuple(x for x in kernel.axes if x in _free(kernel, fold))
        self._index = tuple(x.expr for x in self._axes)
        self.type = TensorType(fold.dtype, tuple(x.extent for x in self._axes))
        """That of one block's total."""

    def node(self, graph: Graph, *blocks: Size) -> Node:
        """A buffer for one total, or for so many. It counts as a piece of the kernel's result."""
        whole, shape = graph.nodes[self._kernel.writes].type.shape, (*blocks, *self.type.shape)
        corner = core.View(IndexMap(shape, whole, (0,) * len(whole)))
        return Node(corner, (self._kernel.writes,), replace(self.type, shape=shape))

    def partial(self, totals: int, place: Shape = (), earlier: int | None = None) -> p.Kernel:
        """Stores only the fold, with any `earlier` total, at a place of `totals`."""
        kernel = replace(self._kernel, result=self._at, also=(), axes=self._axes)
        kernel = replace(kernel, writes=totals, index=(*place, *self._index))
        kernel = self._with_earlier(kernel, earlier, self._index)
        is_alone = sum(isinstance(x, p.Accumulate | p.Product) for x in kernel.steps) == 1
        return replace(kernel, rows=kernel.axes) if is_alone and not kernel.passes else kernel

    def last(self, earlier: int | None) -> p.Kernel:
        """The whole kernel, whose fold goes on from the `earlier` total."""
        return self._with_earlier(self._kernel, earlier, self._index)

    def is_summand(self, graph: Graph) -> bool:
        """Whether the kernel's one result is the fold plus terms that may be added earlier."""
        kernel, at = self._kernel, self._at
        if self._function != "Add" or kernel.also or graph.nodes[kernel.writes].is_sensitive:
            return False
        while at != kernel.result:
            users = [user for user, step in enumerate(kernel.steps) for x in step.args if x == at]
            step = kernel.steps[users[0]]
            if len(users) > 1 or not isinstance(step, p.Apply) or step.function != "Add":
                return False
            at = users[0]
        return at != self._at

    def added(self, result: int, earlier: int | None) -> p.Kernel:
        """For a summand, the result so far: all of the kernel, or the fold and what was before."""
        kernel = replace(self._kernel, writes=result)
        if earlier is None:
            return kernel
        return self._with_earlier(replace(kernel, result=self._at), earlier, kernel.index)

    def merging(self, totals: int, blocks: Size) -> p.Kernel:
        """The whole kernel, which folds the totals of so many blocks instead."""
        dtype, block = self.type.dtype, Axis(_BLOCKS, blocks)

        def total(at: int) -> Sequence[p.KernelOp]:
            load = p.Load(dtype, totals, (0 if blocks == 1 else block.expr, *self._index))
            fold = p.Accumulate(dtype, self._function, (block,), (at,))
            return [load] if blocks == 1 else [load, fold]

        rows = self._kernel.axes if blocks == 1 else self._axes
        kernel = replace(self._kernel, rows=rows, passes=(), pieces=0, flops=0)
        return replace(_spliced(kernel, self._at, total), kind="reduce")

    @cached_property
    def can_merge(self) -> bool:
        """Whether no other fold is left for `merging`, which would need loops of its own."""
        return not any(map(_bound, self.merging(0, 1).steps))

    def _with_earlier(self, kernel: p.Kernel, earlier: int | None, index: Shape) -> p.Kernel:
        def total(at: int) -> Sequence[p.KernelOp]:
            if earlier is None:
                return [self._fold]
            load = p.Load(self.type.dtype, earlier, index)
            return [self._fold, load, p.Apply(self.type.dtype, self._function, (at + 1, at))]

        return _spliced(kernel, self._at, total)


def _spliced(kernel: p.Kernel, at: int, steps: Callable[[int], Sequence[p.KernelOp]]) -> p.Kernel:
    """With some steps, given the position of the first, for the one `at`. The unused ones go."""
    new = steps(at)

    def moved(position: int) -> int:
        return position + (len(new) - 1) * (position >= at)

    body = [*kernel.steps[:at], *new, *(_renumbered(x, moved) for x in kernel.steps[at + 1 :])]
    used = sorted(reachable((moved(x.value) for x in kernel.results), lambda x: body[x].args))
    place = {old: position for position, old in enumerate(used)}
    return replace(
        kernel,
        steps=tuple(_renumbered(body[x], place.__getitem__) for x in used),
        result=place[moved(kernel.result)],
        also=tuple(replace(x, value=place[moved(x.value)]) for x in kernel.also),
        passes=kernel.passes and ((p.Carried(place[at]),),),
    )


def _renumbered(step: p.KernelOp, position: Callable[[int], int]) -> p.KernelOp:
    return replace(step, args=tuple(map(position, step.args)))  # type: ignore[arg-type]
