"""Splits a nest into phases, and lays out the scratch memory between them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from saturant.graph.dtypes import DType, Scalar
from saturant.graph.plan import Apply
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes import strides
from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.blocks import call, ceildiv, round_up
from saturant.graph.sizes.expr import Atom, Axis, Shape, Size, product
from saturant.graph.sizes.maps import flatten
from saturant.graph.target import CHUNK_UNIT, Target
from saturant.lowering.ir import (
    BlockTerms,
    Const,
    ContractPhase,
    DecodingPhase,
    Instruction,
    Limit,
    LoopBody,
    MapPhase,
    PackingPhase,
    Phase,
    Read,
    ReducePhase,
    Scratch,
    Store,
    Total,
    running_dtype,
)
from saturant.lowering.kernels.arena import LINE, Arena
from saturant.lowering.kernels.axes import Axes, Variables, substitute
from saturant.lowering.kernels.dataflow import Dataflow
from saturant.lowering.kernels.early_exit import trimmed
from saturant.lowering.kernels.lookahead import lying_matrices, next_operands
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest
from saturant.lowering.kernels.thin import with_passing_form, with_thin_form
from saturant.lowering.kernels.tiling.common import MOST_STREAMS, Grid
from saturant.lowering.kernels.words import Words

#: An operand that would be read this many times or fewer is not worth copying into order.
_FEW_PASSES = 2
#: Runs of k this short spend more on their loops than a copy into one run would cost.
_SHORT_RUN = 2


class Phasing(Arena):
    """The phases of one nest, and the scratch that they take."""

    def __init__(self, nest: LoopNest, grid: Grid, target: Target, variables: Variables) -> None:
        self.phases: list[Phase] = []
        nest, self._limit = (nest, None) if target.gpu else trimmed(nest)
        self._nest, self._target, self._variables = nest, target, variables
        self._spans = {span.axis: span for span in grid.spans}
        self._across = grid.across
        self._flow = Dataflow(nest)
        self._stored: dict[int, Read] = {}
        self._staged: dict[int, Store] = {}
        """By value, where the turned stores wait."""
        self._pending: list[Store] = []
        """The nest's stores that no phase does yet."""
        self._build()

    def _build(self) -> None:
        nest, flow = self._nest, self._flow
        self._staged = {x.value: self._array(x.value, self._loops(x)) for x in nest.turned}
        self._pending = [x for x in nest.stores if x not in nest.turned] + [*self._staged.values()]
        products = {}
        for anchor in flow.anchors:
            step = nest.steps[anchor]
            if isinstance(step, Dot) and step.blocks:
                products[step.blocks] = anchor
                continue
            early = self._stores_in_loops(anchor)
            last = anchor == flow.anchors[-1] and not nest.checks
            loops = {frozenset(self._loops(store)) for store in self._pending}
            finished = last and loops == {flow.varies[anchor]}
            if isinstance(step, Dot):
                self._multiply(anchor, step, finished)
            elif isinstance(step, Fold) and step.over in products:
                self._contract_blocks(products[step.over], anchor, finished)
            elif isinstance(step, Fold):
                self._reduce(anchor, step, finished, early)
        for axes in dict.fromkeys(map(self._loops, self._pending)):
            self._store(axes, [store for store in self._pending if self._loops(store) == axes])
        self._remember(self._staged.values())
        for store in nest.turned:
            self._map(self._loops(store), (), [store])
        for check in nest.checks:
            self._map(self._ordered(flow.varies[check]), (), [], [check])

    def _loops(self, store: Store) -> Axes:
        """The axes at each point of which one of the nest's stores is done."""
        return (*self._spans, *(() if store in self._nest.row_stores else self._nest.columns))

    def _store(self, axes: Axes, stores: list[Store]) -> None:
        """Maps that do some stores, a few at a time. What later ones share waits in scratch."""
        batch = len(stores) if self._nest.sparing else MOST_STREAMS
        for start in range(0, len(stores), batch):
            now, later = stores[start : start + batch], [x.value for x in stores[start + batch :]]
            shared = self._flow.handed_on([x.value for x in now], later, self._stored)
            kept = [self._array(x, axes) for x in shared if self._flow.varies[x] == set(axes)]
            self._map(axes, (), [*now, *kept])
            self._remember(kept)

    def _multiply(self, anchor: int, dot: Dot, finish: bool) -> None:
        """A product's phases. On a CPU, few rows have phases of their own."""
        first, spans, target = len(self.phases), tuple(self._spans.values()), self._target
        is_whole = len(spans) == 2 and len(dot.n) == len(dot.k) == 1
        lying = lying_matrices(self._nest, dot)
        is_plain = (is_whole or lying) and not (dot.packed or dot.decodes or target.gpu)
        right = self._body((), dot.args[1:])[0] if is_plain else None
        self._contract(anchor, dot, finish)
        if right and getattr(self.phases[-1], "k", None) == dot.k:
            own, columns = self.phases[first:], self._room(dot.n[0])
            self.phases[first:] = (
                with_passing_form(own, right, lying, spans, target, self)
                if lying
                else with_thin_form(own, right, spans, columns, target, self)
            )

    def _stores_in_loops(self, anchor: int) -> list[Store]:
        """Takes the stores along the columns that a fold can do as it goes along those.

        They then overlap with its loads.
        """
        nest, flow, fold = self._nest, self._flow, self._nest.steps[anchor]
        if not isinstance(fold, Fold) or not nest.columns or flow.within[anchor]:
            return []
        if flow.varies[anchor] != set(self._spans) or set(fold.over) != set(nest.columns):
            return []
        ready = (x for x in self._pending if flow.latest[x.value] < anchor)
        stores = [x for x in ready if x not in nest.row_stores][:MOST_STREAMS]
        if not (rest := [x for x in self._pending if x not in stores]):
            return []
        self._pending = rest
        flow.finish({x.value for x in stores} - {x.value for x in rest})
        return stores

    def _ordered(self, axes: Collection[Axis], hint: Sequence[Axis] = ()) -> Axes:
        """`axes`, outermost first: the parallel ones, and then the rest as in `hint`."""
        known = dict.fromkeys((*self._spans, *hint, *self._nest.columns, *sorted(axes)))
        return tuple(axis for axis in known if axis in axes)

    def _guard(self, axes: Iterable[Axis]) -> Shape:
        """The extents of `axes` that may be 0 in a block that runs."""
        inner = sorted(set(axes).difference(self._spans, self._nest.required))
        return tuple(dict.fromkeys(x.extent for x in inner if not ar.at_most(1, x.extent)))

    def _limit_of(self, axes: Axes, group: int = 1) -> Limit | None:
        """The limit, if one of these axes has it."""
        limit = self._limit
        return replace(limit, group=group) if limit and limit.axis in axes else None

    def _local(self, axes: Sequence[Axis]) -> tuple[Size, Size]:
        """The row-major position within the block's part of `axes`, and the size of that part."""
        index = tuple(x.expr - (self._spans[x].start if x in self._spans else 0) for x in axes)
        shape = tuple(map(self._room, axes))
        return flatten(index, shape), product(shape)

    def _room(self, axis: Axis) -> Size:
        """The most values of an axis in a block. A tile of whole vectors may be far more."""
        if axis not in self._spans:
            return axis.extent
        tile = self._spans[axis].tile
        return ar.minimum(tile, axis.extent) if axis == self._across else tile

    def _array(self, value: int, axes: Axes, spent: Collection[int] = ()) -> Store:
        """A store of a step to a scratch array over `axes`.

        It overwrites one of the stored steps `spent` if that has the same layout.
        """
        dtype = self._nest.steps[value].dtype
        outer = [axis for axis in axes if axis in self._spans and axis != self._across]
        inner = strides.move_last([axis for axis in axes if axis not in outer], self._across)
        (row, rows), (column, width) = self._local(outer), self._local(inner)
        pitch = round_up(width, LINE // dtype.bytes) if inner else 1
        address = row * pitch + column
        for step, old in ((step, self._stored[step]) for step in spent):
            is_free = isinstance(old.buffer, Scratch) and step not in self._staged
            if is_free and (old.dtype, old.address) == (dtype, address):
                return Store(old.buffer, address, value)
        return Store(self.scratch(dtype, rows * pitch), address, value)

    def _remember(self, stores: Iterable[Store]) -> None:
        self._stored |= {store.value: _read_back(store) for store in stores}

    def _body(
        self, stores: Sequence[Store], roots: Sequence[int] = ()
    ) -> tuple[LoopBody, list[int]]:
        """The steps that stores and other roots need, and the new positions of those roots."""
        needed = self._flow.closure([*roots, *(store.value for store in stores)], self._stored)
        new = {old: position for position, old in enumerate(needed)}
        steps: list[Instruction] = []
        for old in needed:
            step = self._stored.get(old, self._nest.steps[old])
            if isinstance(step, Fold | Dot):
                steps.append(Total(step.dtype))
            else:
                steps.append(replace(step, args=tuple(new[arg] for arg in step.args)))  # type: ignore[arg-type]
        moved = tuple(replace(store, value=new[store.value]) for store in stores)
        return LoopBody(tuple(steps), moved), [new[root] for root in roots]

    def _epilogue(self, anchor: int, axes: Axes, finish: bool) -> LoopBody:
        if finish:
            stores, self._pending = self._pending, []
            return self._body(stores)[0]
        stores = [self._array(value, axes) for value in self._flow.epilogue(anchor)]
        body, _ = self._body(stores)
        self._remember(stores)
        return body

    def _map(
        self,
        axes: Axes,
        within: Iterable[Axis],
        stores: Sequence[Store],
        roots: Sequence[int] = (),
        guard: Shape = (),
    ) -> None:
        body, _ = self._body(stores, roots)
        inner, body = self._variables.regroup(tuple(x for x in axes if x not in self._spans), body)
        loops = (*(axis for axis in axes if axis in self._spans), *inner)
        reads = [step.address for step in body.steps if isinstance(step, Read)]
        order = strides.loop_order(loops, reads, [store.address for store in body.stores])
        self.phases.append(MapPhase((*self._guard((*within, *axes)), *guard), order, body))

    def _reduce(self, anchor: int, fold: Fold, finish: bool, early: Sequence[Store]) -> None:
        flow = self._flow
        axes = self._ordered(flow.varies[anchor])
        for factor in flow.repeated_factors(anchor, self._stored):
            own = self._ordered(flow.varies[factor], fold.over)
            store = self._array(factor, own)
            self._map(own, (*flow.within[anchor], *axes), [store])
            self._remember([store])
        done = [store.value for store in early]
        keeps = not (finish or self._nest.sparing)
        keeping = flow.worth_keeping(anchor, self._stored, done) if keeps else []
        # Later phases find a result in cache where it went, and need not compute it again.
        reread = [x for x in early if isinstance(self._nest.steps[x.value], Apply)]
        keeping = [value for value in keeping if all(value != x.value for x in reread)]
        spent = flow.spent(anchor, fold.args, keeping, self._stored) if len(keeping) == 1 else []
        kept = [self._array(value, axes + fold.over, spent) for value in keeping]
        term, factors = self._body([*kept, *early], fold.args)
        over, limit = fold.over or (self._variables.new(1),), self._limit_of(fold.over)
        if not limit:
            over, term = self._variables.regroup(over, term)
        body = self._epilogue(anchor, axes, finish)
        self._remember([*reread, *kept])
        still: dict[Atom, Size] = dict.fromkeys(self._nest.fixed, 0)
        addresses = [substitute(access.address, still) for access in term.accesses]
        # Lanes would idle along a pair that an index splits off, such as the halves of a byte.
        long = [axis for axis in over if axis in fold.over or axis.extent != 2] or over
        inner = limit.axis if limit else strides.fastest((*axes, *long), addresses)
        partial = None
        if inner in axes:
            running = running_dtype(fold.function, fold.dtype)
            partial = self.scratch(running, self._local([inner])[1])
        guard = self._guard((*flow.within[anchor], *axes))
        axes, over = strides.move_last(axes, inner), strides.move_last(over, inner)
        dtype, function = fold.dtype, fold.function
        self.phases.append(
            ReducePhase(guard, axes, over, dtype, function, term, (*factors,), partial, body, limit)
        )

    def _contract(self, anchor: int, dot: Dot, finish: bool) -> None:
        batch, m = self._nest.rows[:2]
        n, along_n = self._variables.join(dot.n)
        within = (*self._flow.within[anchor], *dot.n)
        left, right = map(self._in_memory, dot.args)
        right = substitute(right, along_n)
        panel, words = self._target.panel(dot.dtype), Words(dot, self._variables)
        left, right = (x and words.read(x) for x in (left, right))
        # One register tile of rows uses each weight once, so it gains nothing from a decoded copy.
        weights = self._decoded(dot, along_n)
        spare = self._target.tile_rows + 1 - m.extent
        is_tall = (1 - spare,) if weights else ()
        lying, packing = lying_matrices(self._nest, dot), None
        if weights and ar.at_most(1, spare):
            left, right = left or self._pack_left(anchor, dot, within), None
        else:
            if weights or right is None or not self._suits_right(words.dot, right, n):
                assert dot.narrow is None, "narrow weights are packed"
                if isinstance(n.extent, int) and not weights:
                    lanes = self._target.lanes(dot.dtype)
                    # Gaps between a narrow panel's rows would leave sets of the first cache unused.
                    panel = min(panel, n.extent + -n.extent % lanes) or panel
                if lying and not self._limit:
                    packing = self._pack_chunk(dot, panel)
                    right = _read_back(packing.stores[0])
                else:
                    right = substitute(self._pack_right(dot, within, panel, is_tall), along_n)
            passes = ceildiv(n.extent, panel)
            if packing and left and len(self._runs(words.dot, left, right)[0]) > 1:
                left = None  # Chunks are cut from one loop over k.
            if words.spare or left is None or not self._suits_left(words.dot, left, right, passes):
                packed = self._pack_left(anchor, dot, within)
                self._fill_last_word(packed, dot.k, words.spare, within)
                left = words.read(packed)
        assert left is not None
        axes = self._ordered(self._flow.varies[anchor], dot.n)
        partial, guard = self._partial(dot.dtype, panel), self._guard(within)
        body = substitute(self._epilogue(anchor, axes, finish), along_n)
        if right:
            k, (a, b) = self._runs(words.dot, left, right)
            limit = self._limit_of((n, *k), self._target.tile_rows)
            ahead = tuple(next_operands(self._nest, self._flow.anchors, anchor, self._following()))
            tiles = batch, m, n, k, panel, a, b, partial, body
            extras = dot.narrow, limit, ahead, None if words.spare else self._centres(dot, k, panel)
            self.phases.append(
                PackingPhase(guard, *tiles, *extras, packing, lying)
                if packing
                else ContractPhase((*guard, *is_tall), *tiles, *extras)
            )
        if weights:
            first = next(step for step in weights.steps if isinstance(step, Read))
            tiles = batch, m, n, dot.k, panel, left, first, partial, body
            self.phases.append(DecodingPhase((*guard, spare), *tiles, weights=weights))

    def _partial(self, dtype: DType, panel: int) -> Scratch:
        rows = round_up(self._spans[self._nest.rows[1]].tile, self._target.tile_rows)
        return self.scratch(dtype, rows * panel)

    def _centres(self, dot: Dot, k: Axes, panel: int) -> Scratch | None:
        """A phase's `centres`. Finding them takes as long as a tile of rows gains."""
        if not (dot.narrow and dot.narrow.is_reduced and self._target.adds_byte_pairs):
            return None
        if ar.at_most(self._nest.rows[1].extent, self._target.tile_rows):
            return None
        pairs = ar.floordiv(product(axis.extent for axis in k), 2)
        return self.scratch(dot.dtype, (1 + pairs) * panel)

    def _decoded(self, dot: Dot, along_n: dict[Atom, Size]) -> LoopBody | None:
        """The steps of a right operand, if a low tile may compute it from panels as it goes."""
        is_one_run = len(dot.k) == 1 and isinstance(dot.k[0].extent, int)
        is_tall = ar.at_most(self._target.tile_rows + 1, self._nest.rows[1].extent)
        if not (dot.decodes and is_one_run) or is_tall or self._limit or self._nest.fixed:
            return None
        return substitute(self._body((), dot.args[1:])[0], along_n)

    def _contract_blocks(self, product: int, anchor: int, finish: bool) -> None:
        """A product of steps and codes, with the fold at `anchor` that sums its blocks."""
        dot, fold = self._nest.steps[product], self._nest.steps[anchor]
        assert isinstance(dot, Dot)
        assert isinstance(fold, Fold)
        batch, m, n = self._nest.rows
        words, panel = Words(dot, self._variables), self._target.panel(fold.dtype)
        codes, *lookup = self._body((), dot.args[1:])[0].steps
        assert isinstance(codes, Read)
        left, right = (x and words.read(x) for x in (self._in_memory(dot.args[0]), codes))
        left = left or words.read(self._pack_left(product, replace(dot, k=dot.blocks + dot.k), ()))
        assert left is not None
        assert right is not None
        weights = LoopBody((right, *lookup), ())
        term, factors = self._body((), fold.args)
        blocks = BlockTerms(dot.blocks[0], term, tuple(factors))
        partial = self._partial(fold.dtype, panel)
        body = self._epilogue(anchor, (batch, m, n), finish)
        tiles = batch, m, n, words.dot.k, panel, left, right, partial, body, dot.narrow
        self.phases.append(DecodingPhase((), *tiles, weights=weights, blocks=blocks))

    def _following(self) -> dict[Atom, Size]:
        """Where the axes that move will stand when these phases next run."""
        batch = self._nest.rows[0]
        is_cut = len(self._nest.rows) > 2 or self._spans[batch].block.extent == 1
        return {} if is_cut else {batch: batch.expr + self._spans[batch].tile}

    def _in_memory(self, value: int) -> Read | None:
        step = self._stored.get(value, self._nest.steps[value])
        return step if isinstance(step, Read) and not step.args else None

    def _runs(self, dot: Dot, *operands: Read) -> tuple[Axes, tuple[Read, ...]]:
        """The fewest loops over k that take operands through memory, and the operands in those."""
        if self._limit_of(dot.k):
            return dot.k, operands
        return self._variables.regroup(dot.k or (self._variables.new(1),), operands)

    def _suits_left(self, dot: Dot, left: Read, right: Read, passes: Size) -> bool:
        """Whether a left operand can be read where it is, and about as fast as from a copy."""
        k, (left, right) = self._runs(dot, left, right)
        if _pitch(right, k) is None or (pitch := _pitch(left, k)) is None:
            return False
        short = len(k) > 1 and ar.at_most(k[-1].extent, _SHORT_RUN)
        return (pitch in (0, 1, -1) and not short) or ar.at_most(passes, _FEW_PASSES)

    def _suits_right(self, dot: Dot, right: Read, n: Axis) -> bool:
        """Whether a right operand can be read where it is, and about as fast as from panels."""
        k, (right,) = self._runs(dot, right)
        panel, pitch = self._target.panel(dot.dtype), _pitch(right, k)
        if pitch is None or dot.packed:
            return pitch is not None
        if content(n.extent) % panel or strides.run_stride(right.address, n, panel) != 1:
            return False
        passes = ceildiv(self._nest.rows[1].extent, self._target.tile_rows)
        return self._nest.sparing or ar.at_most(passes, _FEW_PASSES) or pitch in (panel, 2 * panel)

    def _pack_left(self, anchor: int, dot: Dot, within: Axes) -> Read:
        value = dot.args[0]
        axes = (*(axis for axis in self._spans if axis in self._flow.varies[value]), *dot.k)
        store = self._array(value, axes, self._flow.spent(anchor, [value], [], self._stored))
        if limit := self._limit_of(dot.k, self._target.tile_rows):
            self.phases.append(
                MapPhase(self._guard((*within, *axes)), axes, self._body([store])[0], limit)
            )
        else:
            self._map(axes, within, [store])
        return _read_back(store)

    def _fill_last_word(self, packed: Read, k: Axes, spare: Size, within: Axes) -> None:
        """Puts zeros after each row of a packed left operand, where the weights have padding."""
        if not spare:
            return
        rest, first = self._variables.new(spare), dict[Atom, Size](dict.fromkeys(k, 0))
        address = substitute(packed.address, first) + product(x.extent for x in k) + rest.expr
        axes = (*(axis for axis in self._spans if axis in self._nest.rows[:2]), rest)
        zero = Const(packed.dtype, Scalar.of(0, packed.dtype))
        body = LoopBody((zero,), (Store(packed.buffer, address, 0),))
        self.phases.append(MapPhase(self._guard(within), axes, body))

    def _pack_chunk(self, dot: Dot, panel: int) -> LoopBody:
        """The `packing` of a `PackingPhase`."""
        (n,), (k,) = dot.n, dot.k
        depth = ar.minimum(k.extent, round_up(max(self._target.chunk(dot.dtype), 1), CHUNK_UNIT))
        address = k.expr * panel + ar.mod(n.expr, panel)
        return self._body([Store(self.scratch(dot.dtype, depth * panel), address, dot.args[1])])[0]

    def _pack_right(self, dot: Dot, within: Axes, panel: int, guard: Shape) -> Read:
        value = dot.args[1]
        batch = [axis for axis in self._nest.rows[:1] if axis in self._flow.varies[value]]
        (matrix, matrices), (k, depth), (n, width) = map(self._local, (batch, dot.k, dot.n))
        shape = (matrices, ceildiv(width, panel), depth, panel)
        address = flatten((matrix, ar.floordiv(n, panel), k, ar.mod(n, panel)), shape)
        store = Store(self.scratch(dot.dtype, product(shape)), address, value)
        span = self._spans[self._nest.rows[1]]
        is_first = () if span.run == 1 else (1 - call("mod", span.block.expr, span.run),)
        self._map((*batch, *dot.k, *dot.n), within, [store], guard=(*is_first, *guard))
        return _read_back(store)


def _pitch(operand: Read, k: Axes) -> Size | None:
    """An operand's stride along the last of `k`, if it has one along each."""
    pitches = [ar.stride(operand.address, axis) for axis in k]
    return None if None in pitches else pitches[-1]


def _read_back(store: Store) -> Read:
    return Read(store.buffer.dtype, store.buffer, store.address)
