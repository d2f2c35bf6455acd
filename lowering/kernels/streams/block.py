"""A block that runs several nests in turn, and the arrays that outlive each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from saturant.graph.dtypes import DType
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import maximum
from saturant.graph.sizes.expr import Atom, Axis, Size, product
from saturant.graph.sizes.maps import flatten
from saturant.graph.target import Target
from saturant.lowering.ir import Limit, LoopBody, MapPhase, Phase, Read, ReducePhase, Store, Total
from saturant.lowering.kernels.arena import Arena
from saturant.lowering.kernels.axes import Axes, Variables, substitute
from saturant.lowering.kernels.gpu_phases import GpuPhasing
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest, Node
from saturant.lowering.kernels.phases import Phasing
from saturant.lowering.kernels.tiling.common import Grid

#: The most work, in additions, that a fold finishes one row at a time.
_LIGHT_EPILOGUE = 16


@dataclass(frozen=True)
class Array:
    """An element for each of a block's rows, and in it for each point of `columns`."""

    element: Read
    columns: Axes = ()


class Nested(NamedTuple):
    """The phases of a nest, and the limit at which their loops stop."""

    phases: list[Phase]
    limit: Limit | None


class StreamBlock:
    """Lays out the scratch of one routine. A nest's own arrays lie above those made so far."""

    def __init__(
        self, nest: LoopNest, grid: Grid, target: Target, variables: Variables, is_crowded: bool
    ) -> None:
        self.is_crowded = is_crowded
        """Whether so many workers have scratch that each should have less."""
        self.is_rare = False
        """Whether the nests that are being added seldom run, and so repay no second form."""
        self.nest, self.grid, self.target, self.variables = nest, grid, target, variables
        self.rows = tuple(span.axis for span in grid.spans)
        self.fixed = {span.block for span in grid.spans}
        """The axes that stand still while a nest runs."""
        self.held = Arena()
        self.scratch_bytes: Size = 0

    def counter(self, extent: Size) -> Axis:
        """The axis of a loop around nests, or of the grid."""
        self.fixed.add(axis := self.variables.new(extent))
        return axis

    def scalar(self, dtype: DType) -> Read:
        return Read(dtype, self.held.scratch(dtype, 1), 0)

    def array(self, dtype: DType, columns: Axes = ()) -> Array:
        spans = self.grid.spans
        index = (*(x.axis.expr - x.start for x in spans), *(x.expr for x in columns))
        tiles = (ar.minimum(x.tile, x.axis.extent) for x in spans)
        shape = (*tiles, *(x.extent for x in columns))
        scratch = self.held.scratch(dtype, product(shape))
        return Array(Read(dtype, scratch, flatten(index, shape)), columns)

    def update(self, steps: Sequence[Node], values: Mapping[Array, int]) -> Nested:
        """Stores some steps. A step may read the old element of any array without columns."""
        stores = {
            Store(array.element.buffer, array.element.address, value): (*self.rows, *array.columns)
            for array, value in values.items()
        }
        nest = replace(self.nest, columns=(), steps=tuple(steps), stores=tuple(stores), checks=())
        return self.run(nest, stores)

    def run(self, nest: LoopNest, loops: Mapping[Store, Axes] | None = None) -> Nested:
        """`loops` has those of each store, where they are not the nest's rows and columns."""
        kind = _GpuPart if self.target.gpu else _Part
        part = kind(replace(nest, fixed=frozenset(self.fixed)), self, loops or {})
        self.scratch_bytes = _greater(self.scratch_bytes, part.scratch_bytes)
        return Nested(part.phases, part.limit)


def _greater(a: Size, b: Size) -> Size:
    return b if ar.at_most(a, b) else a if ar.at_most(b, a) else maximum(a, b)


class _Part(Phasing):
    """The phases of one of a block's nests."""

    def __init__(self, nest: LoopNest, block: StreamBlock, loops: Mapping[Store, Axes]) -> None:
        self._block, self._own_loops = block, loops
        super().__init__(nest, block.grid, block.target, block.variables)
        self.limit = self._limit

    def _build(self) -> None:
        self.scratch_bytes = self._block.held.scratch_bytes
        if not self._own_loops:
            super()._build()
            return
        left = list(self._nest.stores)
        for anchor in self._flow.anchors:
            self._pending = [store for store in left if self._finishes(anchor, store)]
            left = [store for store in left if store not in self._pending]
            if isinstance(step := self._nest.steps[anchor], Dot):
                multiply = self._contract if self._block.is_rare else self._multiply
                multiply(anchor, step, bool(self._pending))
            elif isinstance(step, Fold):
                self._reduce(anchor, step, bool(self._pending), ())
                self._finish_across_rows()
        # The arrays without columns come last and together, since the others read them.
        for axes in sorted(dict.fromkeys(map(self._loops, left)), key=len, reverse=True):
            self._map(axes, (), [store for store in left if self._loops(store) == axes])

    def _finish_across_rows(self) -> None:
        """Takes the last fold's costly epilogue, such as a correction, for several rows at once."""
        fold = self.phases[-1]
        if self._target.gpu or not isinstance(fold, ReducePhase) or fold.partial:
            return
        is_many = fold.axes == self._block.rows and fold.axes and fold.axes[-1].extent != 1
        if is_many and self._nest.dots and fold.body.cost > _LIGHT_EPILOGUE:
            address, count = self._local(fold.axes)
            total = Read(fold.dtype, self.scratch(fold.dtype, count), address)
            keep = LoopBody((Total(fold.dtype),), (Store(total.buffer, address, 0),))
            rest = MapPhase(fold.guard, fold.axes, fold.body.on(total))
            self.phases[-1:] = replace(fold, body=keep), rest

    def _following(self) -> dict[Atom, Size]:
        return {tile: tile.expr + 1 for tile in self._nest.fixed}

    def _finishes(self, anchor: int, store: Store) -> bool:
        """Whether a store is all that an anchor's phase is for, and no other needs what it had."""
        flow = self._flow
        is_alone = flow.epilogue(anchor) == [store.value] and not flow.users[store.value]
        if not is_alone or flow.varies[anchor] != set(self._loops(store)):
            return False
        others = [x.value for x in self._nest.stores if x != store]
        later = (self._nest.steps[x] for x in flow.closure(others, ()))
        return not any(isinstance(x, Read) and x.buffer == store.buffer for x in later)

    def _loops(self, store: Store) -> Axes:
        return self._own_loops[store] if self._own_loops else super()._loops(store)

    def _room(self, axis: Axis) -> Size:
        """The first tile is the longest."""
        return substitute(super()._room(axis), dict.fromkeys(self._nest.fixed, 0))


class _GpuPart(_Part, GpuPhasing):
    pass
