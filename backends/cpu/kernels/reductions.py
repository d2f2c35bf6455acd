"""The reduce phase.

Sums are blocked: a bounded run of terms is added in vector registers, and the runs of an f32 sum
are added in f64, so the error does not grow with the length.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from saturant.backends.cpu.kernels.bodies import apply, constant, run
from saturant.backends.cpu.kernels.flow import ScopedValue, State
from saturant.backends.cpu.kernels.lanes import Lanes, shuffle, splat
from saturant.backends.cpu.kernels.limits import limited
from saturant.backends.cpu.kernels.loops import LoopRange, Loops
from saturant.backends.cpu.kernels.packing import bits_of
from saturant.backends.cpu.kernels.sweeps import Widths, choose_widths, sweep, sweep_body
from saturant.graph.dtypes import FLOATS, DType, Scalar
from saturant.graph.ops.elementwise import neutral
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, axes_of, evaluate, product
from saturant.lowering.ir import MULTIPLY_ADD, Read, ReducePhase, Scratch, running_dtype

#: Terms that each lane adds before the lanes join the running total.
_RUN = 128
#: Rows that are folded at a time when the lanes lie across them. Each is a stream from memory.
_STREAMS = 8
#: An axis this short is written out for each of those rows, as the two halves of a byte are.
_WRITTEN_OUT = 2
#: The most work, in additions, that a short fold writes out in place of a loop.
_UNROLLED_COST = 48
#: A filter with no more channels is read again from the first cache as fast as its input comes.
_NARROW_FILTER = 128
#: The registers that the sums and their epilogue need.
_WORKING_REGISTERS = 6


def emit_reduce(code: Loops, phase: ReducePhase) -> None:
    is_extreme = phase.function in ("Max", "Min") and phase.dtype in FLOATS
    folder = (_Extremes if is_extreme and code.target.name != "cpu:neon" else _Folder)(code, phase)
    if phase.partial is None:
        for _ in code.nest(phase.axes):
            run(Lanes(code), phase.body, folder.along())
    elif folder.is_short(phase.axes[-1]):
        folder.across_in_registers()
    else:
        for _ in code.nest(phase.axes[:-1]):
            folder.across(phase.axes[-1], phase.partial)


def _halve(
    code: Loops,
    join: Callable[[ScopedValue, ScopedValue], ScopedValue],
    value: ScopedValue,
    lanes: int,
) -> ScopedValue:
    """Folds a vector onto itself until it has this many lanes."""
    while (count := value.lanes) > lanes:
        halves = (range(count // 2), range(count // 2, count))
        value = join(*(shuffle(code, half, value) for half in halves))
    return value


class _Folder:
    def __init__(self, code: Loops, phase: ReducePhase) -> None:
        self.code, self.phase = code, phase
        self.dtype, self.function = phase.dtype, phase.function
        self.running = running_dtype(phase.function, phase.dtype)
        self.extents = [axis.extent for axis in phase.over]

    def _neutral(self, dtype: DType, lanes: int = 1) -> ScopedValue:
        return splat(self.code, constant(self.code, neutral(self.function, dtype)), lanes)

    def _convert(self, value: ScopedValue, source: DType, dtype: DType) -> ScopedValue:
        return value if source is dtype else apply(self.code, "Cast", source, value, result=dtype)

    def _add_term(self, lanes: Lanes, total: ScopedValue) -> ScopedValue:
        values = run(lanes, self.phase.term)
        factors = [values[factor] for factor in self.phase.factors]
        if len(factors) == 1:
            return apply(self.code, self.function, self.dtype, total, *factors)
        return apply(self.code, MULTIPLY_ADD, self.dtype, *factors, total)

    def _add_run(self, total: ScopedValue, part: ScopedValue) -> ScopedValue:
        part = self._convert(part, self.dtype, self.running)
        return apply(self.code, self.function, self.running, total, part)

    def _fold_run(self, part: LoopRange, widths: Widths) -> ScopedValue:
        """The total of a part of the last axis that is folded."""
        code, state = self.code, [self._neutral(self.dtype, widths.lanes[0])]
        join = partial(apply, code, self.function, self.dtype)

        def narrow(lanes: int) -> None:
            state[0] = _halve(code, join, state[0], lanes)

        for lanes in sweep(code, self.phase.over[-1], part, widths, state, narrow):
            more = self._add_term(lanes, state[0])
            if not lanes.is_full:
                more = code.instruction("select", lanes.mask(), more, state[0])
            state[0] = more
        narrow(1)
        return state[0]

    def along(self) -> ScopedValue:
        """The total, with the lanes along the last axis that is folded."""
        code, (*outer, inner) = self.code, self.phase.over
        whole = limited(code, code.range(inner), self.phase.limit)
        widths = choose_widths(code, self.phase.term, inner, whole, folds=True)
        length = widths.lanes[0] * _RUN
        if not outer and whole.most <= length:
            return self._fold_run(whole, widths)
        total = [self._neutral(self.running)]
        for _ in code.when(self.extents, total):
            for _ in code.nest(outer, total):
                for part in code.pieces(whole, length, total):
                    total[0] = self._add_run(total[0], self._fold_run(part, widths))
        return self._convert(total[0], self.running, self.dtype)

    def is_short(self, axis: Axis) -> bool:
        """Whether the rows across `axis` are one run, and are few streams or else lie in cache."""
        terms, cached = product(self.extents), self.code.target.caches[1] // self.dtype.bytes
        near = ar.at_most(terms, _STREAMS) or ar.at_most(terms * axis.extent, cached)
        return isinstance(terms, int) and terms <= _RUN and near

    def across_in_registers(self) -> None:
        """`across` for a short fold, such as a window: each vector is finished before the next."""
        code, phase, (*outer, axis) = self.code, self.phase, self.phase.axes
        looped, written = list(phase.over), list[Axis]()
        while looped and ar.at_most(
            product(x.extent for x in (looped[-1], *written)) * phase.term.cost, _UNROLLED_COST
        ):
            written.insert(0, looped.pop())
        points = list(itertools.product(*(range(evaluate(x.extent, {})) for x in written)))
        widths = choose_widths(code, phase.term, axis, part := code.range(axis), folds=True)
        inner: list[Axis] = []
        if outer and not looped and (held := self._holding(outer[-1], len(points), widths)):
            widths, inner = held, [outer.pop()]
        for _ in code.nest(outer):
            for lanes in sweep(code, axis, part, widths):
                for _ in code.nest(inner):
                    state = [self._neutral(self.dtype, lanes.count)]
                    for _ in code.nest(looped, state):
                        for point in points:
                            code.at.update(zip(written, point, strict=True))
                            state[0] = self._add_term(lanes, state[0])
                    run(lanes, phase.body, state[0])

    def _holding(self, axis: Axis, terms: int, widths: Widths) -> Widths | None:
        """Vectors so narrow that a filter, the same all along an axis, stays in registers."""
        reads = (axes_of(x.address) for x in self.phase.term.steps if isinstance(x, Read))
        filters = sum(axis not in axes and self.phase.axes[-1] in axes for axes in reads)
        if not filters or self.code.range(self.phase.axes[-1]).most <= _NARROW_FILTER:
            return None
        target = self.code.target
        most = (
            (target.registers - _WORKING_REGISTERS) // (filters * terms) * target.lanes(self.dtype)
        )
        lanes = widths.lanes[0]
        while lanes > max(most, 1):
            lanes //= 2
        if lanes < widths.lanes[-1]:
            return None
        return Widths(tuple(dict.fromkeys((lanes, widths.lanes[-1]))), widths.masks)

    def _streams(self, axis: Axis, rows: LoopRange, state: State) -> Iterator[None]:
        """Goes through some rows. The processor prefetches best if each has a load of its own."""
        code, is_light = self.code, _STREAMS * self.phase.term.cost <= _UNROLLED_COST
        is_full = [rows.count + 1 - _STREAMS if is_light and rows.most == _STREAMS else 0]
        for _ in code.when(is_full, state):
            for row in range(_STREAMS):
                code.at[axis] = rows.start + row
                yield
        for _ in code.when(is_full, state, otherwise=True):
            yield from code.each(axis, rows, state)

    def across(self, axis: Axis, totals: Scratch) -> None:
        """Folds and finishes the block's part of an axis, with the lanes along that axis."""
        code, phase, (*outer, inner) = self.code, self.phase, self.phase.over
        places: list[dict[Axis, int]] = [{}]
        if outer and isinstance(inner.extent, int) and inner.extent <= _WRITTEN_OUT:
            places, inner = [{inner: place} for place in range(inner.extent)], outer.pop()
        part = code.range(axis)
        address = axis.expr - part.start
        widths = choose_widths(code, phase.term, axis, part, folds=True)
        for lanes in sweep(code, axis, part, widths):
            lanes.store(totals, address, self._neutral(self.running))
        for _ in code.when(self.extents):
            for _ in code.nest(outer):
                for rows in code.pieces(code.range(inner), _STREAMS):
                    # The branch keeps the loads of `totals` inside the loops that store it.
                    for _ in code.when([]):
                        for lanes in sweep(code, axis, part, widths):
                            state = [self._neutral(self.dtype, lanes.count)]
                            for _ in self._streams(inner, rows, state):
                                for place in places:
                                    code.at.update(place.items())
                                    state[0] = self._add_term(lanes, state[0])
                            total = self._add_run(lanes.load(totals, address), state[0])
                            lanes.store(totals, address, total)
        for _ in code.when([]):
            for lanes in sweep_body(code, phase.body, axis, part):
                total = self._convert(lanes.load(totals, address), self.running, self.dtype)
                run(lanes, phase.body, total)


class _Extremes(_Folder):
    """A float maximum or minimum, on a processor whose instructions for them drop a NaN.

    Beside it, the squares of the terms are added to infinity. Only a NaN makes that sum NaN.
    """

    def _fold_run(self, part: LoopRange, widths: Widths) -> ScopedValue:
        code, dtype, widest = self.code, self.dtype, widths.lanes[0]
        infinity = splat(code, constant(code, Scalar.of(math.inf, dtype)), widest)
        state = [self._neutral(dtype, widest), infinity]

        def narrow(lanes: int) -> None:
            state[0] = _halve(code, self._further, state[0], lanes)
            state[1] = _halve(code, partial(apply, code, "Add", dtype), state[1], lanes)

        for lanes in sweep(code, self.phase.over[-1], part, widths, state, narrow):
            term = lanes.spread(run(lanes, self.phase.term)[self.phase.factors[0]])
            if not lanes.is_full:
                term = code.instruction("select", lanes.mask(), term, state[0])
            state[0] = self._further(state[0], term)
            state[1] = apply(code, MULTIPLY_ADD, dtype, term, term, state[1])
        flags = apply(code, "IsNaN", dtype, state[1])
        bits = code.pure("bits of flags", (flags,), bits_of)
        has_nan = code.pure("any", (bits,), lambda b, x: b.icmp_unsigned("!=", x, x.type(0)))
        nan = constant(code, Scalar.of(math.nan, dtype))
        return code.instruction("select", has_nan, nan, _halve(code, self._further, state[0], 1))

    def _further(self, a: ScopedValue, b: ScopedValue) -> ScopedValue:
        pair = (a, b) if self.function == "Max" else (b, a)
        return self.code.instruction("select", apply(self.code, "Less", self.dtype, *pair), b, a)
