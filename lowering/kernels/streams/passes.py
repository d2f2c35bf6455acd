"""One pass along a reduced axis: the folds that share it, with their running totals.

A fold whose term needs an earlier total of the same pass takes an estimate of it, from the tiles
so far. Whenever the estimate moves, the fold's running total is corrected. If that leaves anything
that is not finite, the block goes along the axis again, in rounds, with each estimate frozen at
what the round before it found. Every round makes one more level of the cascade what the program
wrote, so infinities and NaNs come out as they do without tiles.

Only the last estimates have to be true. Before that, a short fold of provisional terms is left out
as if it came last, and where a polynomial needs a close guess, sums are extrapolated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.ops.elementwise import neutral
from saturant.graph.plan import Carried, Correction
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import minimum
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
        self._derivatives = {x.fold: x.derivatives for x in carried if x.derivatives}
        self._aides = {y.fold for x in carried for y in x.derivatives}
        """The sums that are carried only to correct others."""
        self._corrected = [x for x, y in self._corrections.items() if y and x not in self._aides]
        nest = replace(block.nest, steps=self._steps, fixed=frozenset(block.fixed))
        self._flow = flow = Dataflow(replace(nest, checks=(*nest.checks, *self._aides)))
        self._late = self._provisional_folds()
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
        self._extremes = {
            fold: block.array(steps[fold].dtype)
            for fold in self._corrected
            if self._corrections[fold][0].rest is None
        }
        """The most that a total's terms were magnified, or that its magnitude was if it shifts."""
        self._drifts = {
            fold: block.array(self._running(fold))
            for fold in self._corrected
            if fold in self._derivatives
        }
        """The magnitudes of all that its derivatives have added to a sum."""
        self._is_unsound = block.scalar(DType.i64)
        self.axes = bound_axes(steps[carried[0].fold])
        self._tiled: tuple[Node, ...] = ()
        """The steps for one tile, once the axis is cut."""

    def _provisional_folds(self) -> set[int]:
        """The folds and products that do not run, but that need a running total."""
        after: set[int] = set(self._corrections)
        for position in self._needed(self._corrections):
            after.update([position] if after.intersection(self._steps[position].args) else ())
        anchors = (x for x in after if isinstance(self._steps[x], Fold | Dot))
        return set(anchors).difference(self._corrections)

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

    def _settled(self, steps: Sequence[Node] | None = None) -> tuple[Formulas, dict[int, int]]:
        """The totals so far, and the estimates that they give before those are made usable."""
        formulas, own = Formulas(), enumerate(steps or self._steps)
        steps = [self._total(x) if x in self.totals else y for x, y in own]

        def rewrite(position: int, step: Node) -> int:
            return formulas.cast(formulas.add(step), self._steps[position].dtype)

        return formulas, self._copy(formulas, steps, [*self.totals, *self._estimates], rewrite)

    def _neutral(self, fold: int, dtype: DType) -> Const:
        return Const(dtype, neutral(self._function(fold), dtype))

    def _early(self) -> list[Node]:
        """The steps as they are before the last tile has been seen."""
        steps = enumerate(self._steps)
        return [self._neutral(x, y.dtype) if x in self._late else y for x, y in steps]

    def _from_estimates(self) -> list[Node]:
        """The steps, where a running fold has only its estimates for operands."""
        return [
            replace(step, args=tuple(x.estimate for x in self._corrections[at]))  # type: ignore[arg-type]
            if at in self.totals
            else step
            for at, step in enumerate(self._steps)
        ]

    def _total(self, fold: int) -> Read:
        return self.totals[fold].element

    def hoist(self) -> list[Phase]:
        """Computes, once, the folds and products that the terms need and that no tile changes."""
        inner = [x for x in self._needed(self.totals) if isinstance(self._steps[x], Fold | Dot)]
        still = (x for x in inner if self._flow.varies[x].isdisjoint(self.axes))
        arrays = {
            x: self._block.array(self._steps[x].dtype, self._columns(self._flow.varies[x]))
            for x in still
            if x not in self.totals and x not in self._late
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
        block, early = self._block, self._early()
        live = self._needed(self.totals, early)
        axes, steps = merged(block, early, live, self.axes)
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

    def _sweep(self, tiles: Tiles, first: Size = 0, frozen: Size = 0) -> list[Phase]:
        """Folds the block's tiles, from the one numbered `first`, into the totals.

        If `frozen` is positive, the estimates stay as they are.
        """
        seen = minimum((tiles.axis.expr + 1) * tiles.length, tiles.extent) - first * tiles.length
        step = self._step(tiles.axis.expr - first, frozen, (seen, tiles.extent))
        horizon = Horizon(step.limit.end, self._block.rows, tiles.length) if step.limit else None
        return [LoopPhase((), tiles.axis, (*step.phases,), None, horizon)]

    def _reset(self) -> list[Phase]:
        formulas, values = Formulas(), {}
        for fold, array in self.totals.items():
            values[array] = formulas.add(self._neutral(fold, array.element.dtype))
        for array in (*self._extremes.values(), *self._drifts.values()):
            dtype = array.element.dtype
            values[array] = formulas.add(Const(dtype, neutral("Add", dtype)))
        return self._block.update(formulas.steps, values).phases

    def _prime(self, frozen: Size = 0) -> list[Phase]:
        """Gives the estimates of no terms, on which the totals rest if no tile is folded."""
        if not self._estimates:
            return []
        f, new = self._settled(self._early())
        values = {
            array: f.choose(frozen, f.add(array.element), f.usable(new[x], self._divides[x]))
            for x, array in self._estimates.items()
        }
        return self._block.update(f.steps, values).phases

    def _step(self, passed: Size, frozen: Size, share: tuple[Size, Size] | None) -> Nested:
        """Folds one tile into the totals, or with no `share` only moves to the true estimates.

        `passed` is how many tiles came before it. `share` is the terms so far, and all of them.
        """
        f, values = Formulas(), dict[Array, int]()
        moves: dict[int, tuple[int, int]] = {}

        def is_live(corrected: int, plain: int) -> int:
            return f.choose(frozen, plain, f.choose(passed, corrected, plain))

        def rewrite(position: int, step: Node) -> int:
            if array := self._estimates.get(position):
                old, usable = f.add(array.element), f.usable(f.add(step), self._divides[position])
                moves[position] = old, (new := f.choose(frozen, old, usable))
                values.update({array: new} if frozen != 1 else {})
                return new
            if not (array := self.totals.get(position)):
                return f.add(step)
            part = f.add(step if share else self._neutral(position, step.dtype))
            corrections = self._corrections[position] if frozen != 1 else ()
            changes = [Change(x, *moves[x.estimate]) for x in corrections]
            total = self._folded(f, position, part, changes, is_live, values)
            if not share and position in self._drifts:
                total = f.unless_cancelled(total, values[self._drifts[position]])
            values[array] = total
            if share and self._derivatives and self._is_sum(position):
                total = f.extrapolated(total, *share)
            return f.cast(total, step.dtype)

        self._copy(f, self._tiled if share else self._from_estimates(), self.totals, rewrite)
        return self._block.update(f.steps, values)

    def _is_sum(self, fold: int) -> bool:
        return self._function(fold) == "Add" and self._running(fold) in FLOATS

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
        if (rest := changes[0].correction.rest) is not None:
            restarted = f.restarted(total, f.add(self._steps[rest]), changes[0])
            return f.apply(function, is_live(restarted, total), part)
        if _shifts(self._corrections[fold]):
            extreme = f.add(self._extremes[fold].element)
            offset = is_live(f.offset(changes, dtype), f.number(0, extreme))
            largest = f.apply("Max", extreme, f.apply("Abs", total))
            values[self._extremes[fold]] = largest = is_live(largest, extreme)
            return f.unless_cancelled(
                f.apply(function, f.apply("Add", total, offset), part), largest
            )
        one = f.number(1, factor := f.factor(changes, dtype))
        factor = is_live(factor, one)
        if array := self._extremes.get(fold):
            values[array] = f.apply("Mul", f.apply("Max", f.add(array.element), one), factor)
            factor = f.unless_magnifying(factor, values[array])
        factor = f.cast(factor, f.dtype(total))
        terms = [
            is_live(f.taylor(x, f.add(self._total(x.fold)), changes), f.number(0, total))
            for x in self._derivatives.get(fold, ())
        ]
        if array := self._drifts.get(fold):
            drift = f.sum([f.add(array.element), *(f.apply("Abs", x) for x in terms)])
            values[array] = f.apply("Mul", drift, factor)
        return f.scaled_and_folded(function, f.sum([*terms, total]), factor, part)

    def run(self, tiles: Tiles) -> list[Phase]:
        """The whole pass. Its first round has corrections, and the others seldom run."""
        if not self._corrected:
            return [*self._reset(), *self._sweep(tiles)]
        flag, rounds = self._is_unsound, self._block.counter(len(self._corrected) + 1)
        start = LoopBody((Const(DType.i64, 1),), (Store(flag.buffer, flag.address, 0),))
        sweep = self._sweep(tiles, frozen=rounds.expr)
        if self._late or self._derivatives:
            sweep = [*self._prime(rounds.expr), *sweep, *self._step(1, rounds.expr, None).phases]
        each = (*self._reset(), *sweep, *self._freeze(), *self._review((1 - rounds.expr,)))
        return [MapPhase((), (), start), LoopPhase((), rounds, each, flag)]

    def repair(self, tiles: Tiles) -> list[Phase]:
        """The rounds that follow a merge, if that left anything that is not finite."""
        rounds = self._block.counter(len(self._corrected))
        self._block.is_rare = True
        each = (*self._reset(), *self._sweep(tiles, frozen=1), *self._freeze())
        self._block.is_rare = False
        return [*self._freeze(), *self._review(()), LoopPhase((), rounds, each, self._is_unsound)]

    @property
    def is_corrected(self) -> bool:
        return bool(self._corrected)

    def _freeze(self) -> list[Phase]:
        formulas, new = self._settled()
        values = {array: new[x] for x, array in self._estimates.items()}
        return self._block.update(formulas.steps, values).phases

    def _review(self, guard: Shape) -> list[Phase]:
        """Flags the rows that have to be folded again. It follows `_freeze`."""
        by_columns: dict[Axes, list[int]] = {(): []}
        for fold in (x for x in self._corrected if x in self._extremes):
            by_columns.setdefault(self.totals[fold].columns, []).append(fold)
        phases: list[Phase] = []
        for columns, folds in by_columns.items():
            f, arrays = Formulas(), {} if columns else self._estimates
            totals = [f.cast(f.add(self._total(x)), self._steps[x].dtype) for x in folds]
            estimates = [(f.add(array.element), self._divides[x]) for x, array in arrays.items()]
            flag = f.cast(f.any_unusable(totals, estimates), DType.i32)
            needs = (x.extent for x in columns if not ar.at_most(1, x.extent))
            over = (*self._block.rows, *columns) or (self._block.variables.new(1),)
            body = LoopBody(tuple(f.steps), ())  # type: ignore[arg-type]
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

    def piece(self, tiles: Tiles, first: Size, partials: Partials) -> list[Phase]:
        """Folds the tiles of a piece, and stores its totals and estimates."""
        f, values = Formulas(), {}
        for x, array in (self.totals | self._estimates).items():
            value = f.add(array.element)
            if drift := self._drifts.get(x):
                value = f.unless_cancelled(value, f.add(drift.element))
            values[partials.arrays[x]] = f.cast(value, self._steps[x].dtype)
        sweep = [*self._reset(), *self._prime(), *self._sweep(tiles, first)]
        return [*sweep, *self._block.update(f.steps, values).phases]

    def merge(self, partials: Partials) -> list[Phase]:
        """Folds the pieces' totals, each corrected from its own estimates to those of the whole."""
        f, values, whole = Formulas(), dict[Array, int](), dict[int, int]()

        def left(position: int) -> int:
            return f.add(partials.arrays[position].element)

        def rewrite(position: int, step: Node) -> int:
            if position in self._estimates:
                whole[position] = f.usable(f.add(step), self._divides[position])
                return whole[position]
            if position not in self.totals:
                return f.add(step)
            corrections = self._corrections[position]
            changes = [Change(x, left(x.estimate), whole[x.estimate]) for x in corrections]
            total = self._merged(f, position, changes, left, partials.piece)
            values[self.totals[position]] = f.cast(total, self._running(position))
            return total

        self._copy(f, self._from_estimates(), self.totals, rewrite)
        return self._block.update(f.steps, values).phases

    def _merged(
        self,
        f: Formulas,
        fold: int,
        changes: Sequence[Change],
        left: Callable[[int], int],
        piece: Axis,
    ) -> int:
        """The total of all pieces. `left` gives what one left for a step."""
        dtype, term = self._steps[fold].dtype, left(fold)

        def over_pieces(*factors: int) -> int:
            """A sum keeps its factors apart, so that a row computes each once for all columns."""
            if len(factors) > 1 and not self._is_sum(fold):
                factors = (f.apply("Mul", *factors),)
            return f.add(Fold(dtype, self._function(fold), (piece,), factors))

        if not changes:
            return over_pieces(term)
        if (rest := changes[0].correction.rest) is not None:
            return over_pieces(f.restarted(term, f.add(self._steps[rest]), changes[0]))
        if _shifts(self._corrections[fold]):
            shifted = f.apply("Add", term, f.offset(changes, dtype))
            return over_pieces(f.unless_cancelled(shifted, f.apply("Abs", term)))
        factor = f.factor(changes, dtype)
        factor = f.unless_magnifying(factor, factor)
        terms = [f.taylor(x, left(x.fold), changes) for x in self._derivatives.get(fold, ())]
        total = over_pieces(f.sum([*terms, term]), factor)
        if fold not in self._drifts:
            return total
        drift = f.apply("Mul", f.sum(f.apply("Abs", x) for x in terms), factor)
        return f.unless_cancelled(total, over_pieces(drift))


def _shifts(corrections: Iterable[Correction]) -> bool:
    return any(correction.shift for correction in corrections)
