"""Loops and index arithmetic, written in `Size` expressions.

An axis stands for an expression in loop counters, so constant offsets fold before any code is
made, and each part of an address is computed in the outermost loop that can.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import attrgetter

from llvmlite import ir

from saturant.backends.cpu.kernels.flow import I64, Flow, ScopedValue, State
from saturant.graph.dtypes import DType
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import (
    CALLS,
    Atom,
    Axis,
    Size,
    SizeCall,
    Symbol,
    as_atom,
    from_terms,
    replaced,
    terms_of,
)
from saturant.graph.target import Target
from saturant.lowering.ir import Argument, Buffer, Slot

POINTER = ir.PointerType()
_DEPTH = attrgetter("depth")


def call(function: str, a: Size, b: Size) -> Size:
    """One of `CALLS` on operands that are not negative where the result is used."""
    if isinstance(a, int) and isinstance(b, int):
        return int(CALLS[function](a, b))
    if function == "div" and (a == 0 or b == 1):
        return a
    return SizeCall(function, a, b, True).expr


@dataclass(frozen=True)
class LoopRange:
    """`count` values from `start`. The count is a multiple of `unit`, and at most `most`."""

    start: Size
    count: Size
    unit: int = 1
    most: float = math.inf

    @classmethod
    def of(cls, start: Size, count: Size) -> LoopRange:
        atom = as_atom(count)
        bounds = atom.operands if isinstance(atom, SizeCall) and atom.function == "min" else [count]
        most = min((x for x in bounds if isinstance(x, int)), default=math.inf)
        return cls(start, count, content(count), most)

    def piece(self, offset: Size, size: Size) -> LoopRange:
        """Up to `size` values from `offset`, which is a multiple of `size`."""
        if isinstance(size, int) and self.unit % size == 0:
            return LoopRange.of(self.start + offset, size)
        count = call("min", size, self.count - offset)
        most = min(self.most, size if isinstance(size, int) else math.inf)
        return LoopRange(self.start + offset, count, math.gcd(self.unit, content(size)), most)


class Loops(Flow):
    """Writes a function whose `arguments` are the fault record, the tensors and the sizes."""

    def __init__(self, function: ir.Function, target: Target, tensors: int) -> None:
        super().__init__(function)
        self.target = target
        self.at: dict[Atom, Size] = {}
        """Where each axis stands; for a vector, at its first lane."""
        self.values: dict[Atom, ScopedValue] = {}
        """The loop counters and lookups."""
        self.ranges: dict[Axis, LoopRange] = {}
        """The block's part of each parallel axis."""
        self.lane: Size = 0
        """The lane for which a lookup with a value in each lane is read."""
        self._tensors = tensors
        self._arguments, _, self._scratch = map(ScopedValue, function.args)
        self._counters = itertools.count()

    def word(self, position: int, type: ir.Type) -> ScopedValue:
        """One of the arguments."""
        if (found := self._known.get(key := ("word", position))) is None:
            address = self._advance(self._arguments, self.integer(position), I64)
            found = self.pure("word", (address,), lambda builder, x: builder.load(x, typ=type))
            self.remember(key, found)
        return found

    def name(self, value: ScopedValue) -> Size:
        """An expression for an i64. It may be divided only if it is not negative."""
        counter = Symbol(f"c{next(self._counters)}")
        self.values[counter] = value
        return counter.expr

    def range(self, axis: Axis) -> LoopRange:
        return self.ranges.get(axis) or LoopRange.of(0, axis.extent)

    @contextmanager
    def narrowed(self, axis: Axis, part: LoopRange) -> Iterator[None]:
        """Makes `part` the range of an axis for a while."""
        whole, self.ranges = self.ranges, self.ranges | {axis: part}
        yield
        self.ranges = whole

    def index(self, size: Size) -> ScopedValue:
        """The value of an expression."""
        parts = self._parts(size) or [self.integer(0)]
        return reduce(lambda a, b: self.instruction("add", a, b), parts)

    def pointer(self, buffer: Buffer, address: Size) -> ScopedValue:
        """The place of an element."""
        if isinstance(buffer, Slot):
            base = self.word(1 + buffer.position, POINTER)
        else:
            base = self._advance(self._scratch, self.index(buffer.offset), ir.IntType(8))
        return self.offset(base, address, buffer.dtype)

    def offset(self, pointer: ScopedValue, elements: Size, dtype: DType) -> ScopedValue:
        """What outer loops added is opaque, or LLVM seeks other ways to add it, for seconds."""
        loop = self._scopes[-1].loop
        for part in self._parts(elements):
            if part.depth >= loop > pointer.depth:
                pointer = self.opaque(pointer)
            pointer = self._advance(pointer, part, ir.IntType(8 * dtype.bytes))
        return pointer

    def _advance(self, pointer: ScopedValue, count: ScopedValue, type: ir.Type) -> ScopedValue:
        def make(builder: ir.IRBuilder, base: ir.Value, steps: ir.Value) -> ir.Value:
            return builder.gep(base, [steps], source_etype=type)

        return self.pure(("gep", type.width), (pointer, count), make)

    def _place(self, atom: Atom) -> Size:
        """An atom where the axes stand. A division of whole tiles and a constant is done now."""
        if isinstance(atom, SizeCall) and atom.is_index and atom.function in ("div", "mod"):
            dividend, divisor = replaced(atom.operands[0], self._place), atom.operands[1]
            terms = terms_of(dividend)
            step = math.gcd(*(number for monomial, number in terms if monomial))
            if isinstance(divisor, int) and divisor > 0 and step % divisor == 0:
                whole = from_terms((monomial, number // divisor) for monomial, number in terms)
                return whole if atom.function == "div" else dividend - whole * divisor
        return self.at.get(atom, atom.expr)

    def _parts(self, size: Size) -> list[ScopedValue]:
        """The terms of an expression, outermost first and the constant last."""
        parts, constant = [], []
        for monomial, coefficient in terms_of(replaced(size, self._place)):
            if not monomial:
                constant.append(self.integer(coefficient))
                continue
            factors = [self.integer(coefficient)] if coefficient != 1 else []
            factors += sorted(map(self._atom, monomial), key=_DEPTH)
            part = factors[0]
            for factor in factors[1:]:
                part = self.instruction("mul", factor, part)
            parts.append(part)
        parts.sort(key=_DEPTH)
        return parts + constant

    def _atom(self, atom: Atom) -> ScopedValue:
        if isinstance(atom, SizeCall):
            if atom.is_index:
                return self._call(atom)
            return self._known.get(atom.key) or self.remember(atom.key, self._call(atom))
        if isinstance(atom, Argument):
            return self.word(1 + self._tensors + atom.position, I64)
        value = self.values[atom]
        if value.lanes == 1:
            return value
        return self.instruction("extract_element", value, self.index(self.lane))

    def _extreme(self, function: str, a: ScopedValue, b: ScopedValue) -> ScopedValue:
        return self.instruction(
            "select", self.less(a, b), *((a, b) if function == "min" else (b, a))
        )

    def _call(self, atom: SizeCall) -> ScopedValue:
        dividend, divisor = atom.operands
        a, b = self.index(dividend), self.index(divisor)
        if atom.function in ("min", "max"):
            return self._extreme(atom.function, a, b)
        if not isinstance(divisor, int):
            # A divisor is positive where the result is used, but this may run ahead of that use.
            b = self._extreme("max", b, self.integer(1))
        if not atom.is_index or ar.at_most(0, dividend):
            quotient = self.instruction("udiv", a, b)
        else:
            sign = self.instruction("ashr", a, self.integer(63))
            quotient = self.instruction("udiv", self.instruction("xor", a, sign), b)
            quotient = self.instruction("xor", quotient, sign)
        if atom.function == "div":
            return quotient
        return self.instruction("sub", a, self.instruction("mul", quotient, b))

    def when(
        self, sizes: Sequence[Size], state: State | None = None, otherwise: bool = False
    ) -> Iterator[None]:
        """A body that runs if all of `sizes` are positive or, `otherwise`, if any is not."""
        state = [] if state is None else state
        tests = [self.less(self.integer(0), self.index(x)) for x in sizes if not isinstance(x, int)]
        fails = any(isinstance(size, int) and size <= 0 for size in sizes)
        if fails or not tests:
            if fails == otherwise:
                yield from self.branch(None, state)
            return
        condition = reduce(lambda a, b: self.instruction("and_", a, b), tests)
        yield from self.branch(
            self.instruction("not_", condition) if otherwise else condition, state
        )

    def count(self, trips: Size, state: State | None = None) -> Iterator[Size]:
        """A loop, whose counter this yields."""
        if trips == 1:
            yield 0
        elif trips != 0:
            state = [] if state is None else state
            for counter in self.repeat(self.index(trips), state, not isinstance(trips, int)):
                yield self.name(counter)

    def halvings(self, count: Size, state: State) -> Iterator[Size]:
        """A loop with a trip for each bit of a number, as a binary search takes."""
        zeros = self.pure("ctlz", (self.index(count),), lambda b, x: b.ctlz(x, ir.IntType(1)(0)))
        return self.count(64 - self.name(zeros), state)

    def pieces(
        self, whole: LoopRange, size: int, state: State | None = None
    ) -> Iterator[LoopRange]:
        """A loop over the consecutive parts of a range that is not empty."""
        if whole.most <= size:
            yield whole
            return
        for number in self.count(call("div", whole.count + size - 1, size), state):
            yield whole.piece(number * size, size)

    def each(self, axis: Axis, part: LoopRange, state: State | None = None) -> Iterator[None]:
        """A loop that takes an axis through a range."""
        for number in self.count(part.count, state):
            self.at[axis] = part.start + number
            yield

    def nest(self, axes: Sequence[Axis], state: State | None = None) -> Iterator[None]:
        """Loops that take each axis through the block's part of it."""
        if not axes:
            yield
            return
        for _ in self.each(axes[0], self.range(axes[0]), state):
            yield from self.nest(axes[1:], state)
