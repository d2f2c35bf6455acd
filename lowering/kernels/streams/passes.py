"""One pass along a reduced axis: the folds that share it, with their running totals.

A fold whose term needs an earlier total of the same pass takes an estimate of it, from the tiles
so far. Whenever the estimate moves, the fold's running total is corrected. If that leaves anything
that is not finite, the block goes along the axis again, in rounds, with each estimate frozen at
what the round before it found. Every round makes one more level of the cascade what the program
wrote, so infinities and NaNs come out as they do without tiles.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from saturant.graph.dtypes import DType
from saturant.graph.ops.elementwise import neutral
from saturant.graph.plan import Carried, Correction
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Shape, Size
from saturant.lowering.ir import (
    Const,
    LoopBody,
    MapPhase,
    Phase,
    Read,
    ReducePhase,
    Store,
    Total,
    running_dtype,
)
from saturant.lowering.kernels.axes import Axes
from saturant.lowering.kernels.dataflow import Dataflow
from saturant.lowering.kernels.nest import Dot, Fold, Node
from saturant.lowering.kernels.streams.block import Array, Nested, StreamBlock
from saturant.lowering.kernels.streams.corrections import Change, Formulas
from saturant.lowering.kernels.streams.loop import Horizon, LoopPhase
from saturant.lowering.kernels.streams.tiles import Tiles, bound_axes, cut, merged, tile_length

_Rewrite = Callable[[int, Node], int]
"""Adds what stands for the step at a position, which is given with its new operands."""


class Partials(NamedTuple):
    """Where a piece leaves its totals and the estimates that they rest on, by step."""

    piece: Axis
    arrays: Mapping[int, Array]


class Pass:
    """Lowers one pass. `steps` are the kernel's, with reads for earlier passes' folds."""

    def __init__(
        self, block: StreamBlock, steps: Sequence[Node], carried: Sequence[Carried]
    ) -> None:
        self._block, self._steps = block, tuple(steps)
        self._corrections = {x.fold: x.corrections for x in carried}
        self._divides: dict[int, bool] = {}
        """For each estimate, whether a correction divides by it."""
        for x in (x for corrections in self._corrections.values() for x in corrections):
            self._divides[x.estimate] = self._divides.get(x.estimate, False) or bool(x.power)
        self._corrected = [fold for fold, corrections in self._corrections.items() if corrections]
        self._flow = flow = Dataflow(
            replace(block.nest, steps=self._steps, fixed=frozenset(block.fixed))
        )
        self.totals = {
            fold: block.array(self._running(fold), self._columns(flow.varies[fold]))
            for fold in self._corrections
        }
        self._narrowed = {
            fold: block.array(steps[fold].dtype, array.columns)
            for fold, array in self.totals.items()
            if array.element.dtype is not steps[fold].dtype
        }
        self._estimates = {x: block.array(steps[x].dtype) for x in self._divides}
        self._extremes = {fold: block.array(steps[fold].dtype) for fold in self._corrected}
        """The most that a total's terms were magnified, or that its magnitude was if it shifts."""
        self._is_unsound = block.scalar(DType.i64)
        self.axes = bound_axes(steps[carried[0].fold])
        self._tiled: tuple[Node, ...] = ()
        """The steps for one tile, once the axis is cut."""

    def _running(self, fold: int) -> DType:
        step = self._steps[fold]
        return running_dtype(step.function, step.dtype) if isinstance(step, Fold) else step.dtype

    def _function(self, fold: int) -> str:
        return step.function if isinstance(step := self._steps[fold], Fold) else "Add"

    def _columns(self, varies: Iterable[Axis]) -> Axes:
        """Those of some axes that are not rows, in the order of the kernel's columns."""
        inner = set(varies).difference(self._block.rows)
        return tuple(
            x for x in dict.fromkeys((*self._block.nest.columns, *sorted(inner))) if x in inner
        )

    def _needed(self, roots: Iterable[int], steps: Sequence[Node] | None = None) -> list[int]:
        known = self._steps if steps is None else steps
        return sorted(reachable(roots, lambda position: known[position].args))

    def _copy(
        self, into: Formulas, steps: Sequence[Node], roots: Iterable[int], rewrite: _Rewrite
    ) -> dict[int, int]:
        """Adds the steps that some roots need, and gives their new positions."""
        new: dict[int, int] = {}
        for old in self._needed(roots, steps):
            args = tuple(new[arg] for arg in steps[old].args)
            new[old] = rewrite(old, replace(steps[old], args=args))  # type: ignore[arg-type]
        return new

    def _settled(self) -> tuple[Formulas, dict[int, int]]:
        """The totals so far, and the estimates that they give before those are made usable."""
        formulas = Formulas()
        steps = [self._total(x) if x in self.totals else y for x, y in enumerate(self._steps)]

        def rewrite(position: int, step: Node) -> int:
            return formulas.cast(formulas.add(step), self._steps[position].dtype)

        return formulas, self._copy(formulas, steps, [*self.totals, *self._estimates], rewrite)

    def _total(self, fold: int) -> Read:
        return self.totals[fold].element

    def hoist(self) -> list[Phase]:
        """Computes, once, the folds and products that the terms need and that no tile changes."""
        inner = [x for x in self._needed(self.totals) if isinstance(self._steps[x], Fold | Dot)]
        still = (x for x in inner if self._flow.varies[x].isdisjoint(self.axes))
        arrays = {
            x: self._block.array(self._steps[x].dtype, self._columns(self._flow.varies[x]))
            for x in still
            if x not in self.totals
        }
        if not arrays:
            return []
        formulas = Formulas()
        new = self._copy(formulas, self._steps, arrays, lambda _, step: formulas.add(step))
        self._steps = tuple(
            arrays[x].element if x in arrays else y for x, y in enumerate(self._steps)
        )
        return self._block.update(formulas.steps, {y: new[x] for x, y in arrays.items()}).phases

    def tiles(self, pieces: Size = 1) -> Tiles:
        """Cuts the axis, for one block or for so many pieces."""
        block, live = self._block, self._needed(self.totals)
        axes, steps = merged(block, self._steps, live, self.axes)
        length = tile_length(block, [steps[x] for x in live], axes, pieces)
        tiles, _, self._tiled, _ = cut(block, steps, set(live), axes[0], length)
        return tiles

    def finished(self, steps: Sequence[Node]) -> tuple[Node, ...]:
        """The kernel's steps, with reads in place of this pass's folds."""
        return tuple(self._result(at) if at in self.totals else x for at, x in enumerate(steps))

    def _result(self, fold: int) -> Read:
        """A finished total. It has the fold's own dtype once `narrow` has run."""
        return self._narrowed.get(fold, self.totals[fold]).element

    def narrow(self) -> list[Phase]:
        """Rounds the totals that ran in a wider dtype than their folds'."""
        if not self._narrowed:
            return []
        formulas, new = self._settled()
        values = {array: new[fold] for fold, array in self._narrowed.items()}
        return self._block.update(formulas.steps, values).phases

    def sweep(self, tiles: Tiles, first: Size = 0, frozen: Size = 0) -> list[Phase]:
        """Folds the block's tiles, from the one numbered `first`, into fresh totals.

        If `frozen` is positive, the estimates stay as they are.
        """
        step = self._step(tiles.axis.expr - first, frozen)
        horizon = Horizon(step.limit.end, self._block.rows, tiles.length) if step.limit else None
        return [*self._reset().phases, LoopPhase((), tiles.axis, (*step.phases,), None, horizon)]

    def _reset(self) -> Nested:
        formulas, values = Formulas(), {}
        for fold, array in self.totals.items():
            dtype = array.element.dtype
            values[array] = formulas.add(Const(dtype, neutral(self._function(fold), dtype)))
        for array in self._extremes.values():
            values[array] = formulas.add(
                Const(array.element.dtype, neutral("Add", array.element.dtype))
            )
        return self._block.update(formulas.steps, values)

    def _step(self, passed: Size, frozen: Size) -> Nested:
        """Folds one tile into the totals. `passed` is how many came before it."""
        formulas, values = Formulas(), dict[Array, int]()
        moves: dict[int, tuple[int, int]] = {}

        def is_live(corrected: int, plain: int) -> int:
            return formulas.choose(frozen, plain, formulas.choose(passed, corrected, plain))

        def rewrite(position: int, step: Node) -> int:
            own = formulas.add(step)
            if array := self._estimates.get(position):
                old = formulas.add(array.element)
                new = formulas.choose(frozen, old, formulas.usable(own, self._divides[position]))
                moves[position] = old, new
                values.update({array: new} if frozen != 1 else {})
                return new
            if array := self.totals.get(position):
                corrections = self._corrections[position] if frozen != 1 else ()
                changes = [Change(x, *moves[x.estimate]) for x in corrections]
                values[array] = self._folded(formulas, position, own, changes, is_live, values)
                return formulas.cast(values[array], step.dtype)
            return own

        self._copy(formulas, self._tiled, self.totals, rewrite)
        return self._block.update(formulas.steps, values)

    def _folded(
        self,
        f: Formulas,
        fold: int,
        part: int,
        changes: Sequence[Change],
        is_live: Callable[[int, int], int],
        values: dict[Array, int],
    ) -> int:
        """A running total, corrected, with a tile's `part` folded in."""
        dtype, function, total = f.dtype(part), self._function(fold), f.add(self._total(fold))
        part = f.cast(part, f.dtype(total))
        if not changes:
            return f.apply(function, total, part)
        extreme = f.add(self._extremes[fold].element)
        if _shifts(self._corrections[fold]):
            offset = is_live(f.offset(changes, dtype), f.number(0, extreme))
            largest = f.apply("Max", extreme, f.apply("Abs", total))
            values[self._extremes[fold]] = largest = is_live(largest, extreme)
            return f.unless_cancelled(
                f.apply(function, f.apply("Add", total, offset), part), largest
            )
        one = f.number(1, extreme)
        factor = is_live(f.factor(changes, dtype), one)
        values[self._extremes[fold]] = growth = f.apply("Mul", f.apply("Max", extreme, one), factor)
        factor = f.cast(f.unless_magnifying(factor, growth), f.dtype(total))
        return f.scaled_and_folded(function, total, factor, part)

    def run(self, tiles: Tiles) -> list[Phase]:
        """The whole pass. Its first round has corrections, and the others seldom run."""
        if not self._corrected:
            return self.sweep(tiles)
        flag, rounds = self._is_unsound, self._block.counter(len(self._corrected) + 1)
        start = LoopBody((Const(DType.i64, 1),), (Store(flag.buffer, flag.address, 0),))
        each = [*self.sweep(tiles, frozen=rounds.expr), *self._review((1 - rounds.expr,))]
        return [MapPhase((), (), start), LoopPhase((), rounds, (*each, *self._freeze()), flag)]

    def repair(self, tiles: Tiles, hoisted: Sequence[Phase]) -> list[Phase]:
        """The rounds that follow a merge, if that left anything that is not finite."""
        rounds = self._block.counter(len(self._corrected))
        each = (*hoisted, *self._freeze(), *self.sweep(tiles, frozen=1))
        return [*self._review(()), LoopPhase((), rounds, each, self._is_unsound)]

    @property
    def is_corrected(self) -> bool:
        return bool(self._corrected)

    def _freeze(self) -> list[Phase]:
        formulas, new = self._settled()
        values = {array: new[x] for x, array in self._estimates.items()}
        return self._block.update(formulas.steps, values).phases

    def _review(self, guard: Shape) -> list[Phase]:
        """Sets the flag that says whether the block's rows have to be folded again."""
        by_columns: dict[Axes, list[int]] = {(): []}
        for fold in self._corrected:
            by_columns.setdefault(self.totals[fold].columns, []).append(fold)
        phases: list[Phase] = []
        for columns, folds in by_columns.items():
            f, new = self._settled()
            estimates = [] if columns else [(new[x], y) for x, y in self._divides.items()]
            found = f.cast(f.any_unusable([new[fold] for fold in folds], estimates), DType.i32)
            term = Formulas()
            flag = self._copy(term, f.steps, [found], lambda _, step, to=term: to.add(step))[found]  # type: ignore[misc]
            needs = (x.extent for x in columns if not ar.at_most(1, x.extent))
            over = (*self._block.rows, *columns) or (self._block.variables.new(1),)
            body = LoopBody(tuple(term.steps), ())  # type: ignore[arg-type]
            how = DType.i32, "Max", body, (flag,), None, self._flagging(adds=bool(phases))
            phases.append(ReducePhase((*guard, *needs), (), over, *how))
        return phases

    def _flagging(self, adds: bool) -> LoopBody:
        f, flag = Formulas(), self._is_unsound
        value = f.cast(f.add(Total(DType.i32)), DType.i64)
        value = f.apply("Max", value, f.add(flag)) if adds else value
        return LoopBody(tuple(f.steps), (Store(flag.buffer, flag.address, value),))  # type: ignore[arg-type]

    @property
    def layout(self) -> dict[int, tuple[DType, Axes]]:
        """What a piece leaves for each row: by step, a dtype and its columns."""
        arrays = self.totals | self._estimates
        return {x: (self._steps[x].dtype, array.columns) for x, array in arrays.items()}

    def leave(self, partials: Partials) -> list[Phase]:
        """Stores a piece's totals and estimates."""
        formulas, new = self._settled()
        new |= {x: formulas.usable(new[x], divides) for x, divides in self._divides.items()}
        values = {array: new[x] for x, array in partials.arrays.items()}
        return self._block.update(formulas.steps, values).phases

    def merge(self, partials: Partials) -> list[Phase]:
        """Folds the pieces' totals, each corrected from its own estimates to those of the whole."""
        f, values, whole = Formulas(), dict[Array, int](), dict[int, int]()

        def rewrite(position: int, step: Node) -> int:
            if position in self._estimates:
                whole[position] = f.usable(f.add(step), self._divides[position])
                return whole[position]
            if position not in self.totals:
                return f.add(step)
            term, corrections = (
                f.add(partials.arrays[position].element),
                self._corrections[position],
            )
            changes = [
                Change(x, f.add(partials.arrays[x.estimate].element), whole[x.estimate])
                for x in corrections
            ]
            if _shifts(corrections):
                shifted = f.apply("Add", term, f.offset(changes, step.dtype))
                term = f.unless_cancelled(shifted, f.apply("Abs", term))
            elif corrections:
                factor = f.factor(changes, step.dtype)
                term = f.apply("Mul", term, f.unless_magnifying(factor, factor))
            total = f.add(Fold(step.dtype, self._function(position), (partials.piece,), (term,)))
            values[self.totals[position]] = f.cast(total, self._running(position))
            return total

        steps = [
            replace(step, args=tuple(x.estimate for x in self._corrections[at]))  # type: ignore[arg-type]
            if at in self.totals
            else step
            for at, step in enumerate(self._steps)
        ]
        self._copy(f, steps, self.totals, rewrite)
        return self._block.update(f.steps, values).phases


def _shifts(corrections: Iterable[Correction]) -> bool:
    return any(correction.shift for correction in corrections)
