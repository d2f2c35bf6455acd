"""The text of one routine as it is written: its expressions, its loops and its needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Size, SizeCall, terms_of
from saturant.graph.target import THREADS, WARP
from saturant.lowering.ir import Argument, Buffer, Slot

#: A C++ expression that needs no brackets, or a number that is known now.
Number: TypeAlias = int | str

_INT_LIMIT = 1 << 31
_BARRIERS = {THREADS: "__syncthreads();", WARP: "__syncwarp();"}


@dataclass(frozen=True)
class AxisRange:
    """The values of an axis that a loop covers. `unit` divides `start`; 0 divides only 0."""

    start: Number
    count: Number
    unit: int = 0


class Code:
    """A function's body. The `team` of threads that runs it has `thread` numbered from 0."""

    def __init__(self, is_wide: bool) -> None:
        self.lines: list[str] = []
        self.team = THREADS
        self.index_type = "i64" if is_wide else "Index"
        self.ranges: dict[Axis, AxisRange] = {}
        self.narrowed: set[int] = set()
        """The arguments that are used as an `Index`, and so must fit one."""
        self.workspace_bytes = 0
        """The shared memory that phases use in turn, beside the routine's scratch."""
        self._depth = 1
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def when(self, conditions: Sequence[str]) -> Iterator[None]:
        with self.block(f"if ({' && '.join(conditions)})" if conditions else ""):
            yield

    def barrier(self) -> None:
        if self.team in _BARRIERS:
            self.line(_BARRIERS[self.team])

    def reserve(self, count: int) -> None:
        self.workspace_bytes = max(self.workspace_bytes, count)

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def name(self, stem: str, value: Number) -> Number:
        """An index that is computed once, as it stands here."""
        if isinstance(value, int) or value.isidentifier():
            return value
        name = self.fresh(stem)
        self.line(f"const {self.index_type} {name} = {value};")
        return name

    def number(self, size: Size) -> Number:
        return size if isinstance(size, int) else f"({self.index(size)})"

    def index(self, size: Size, is_wide: bool = False) -> str:
        """An expression in the index type, or with `is_wide` in 64 bits."""
        text = ""
        for atoms, coefficient in terms_of(size):
            number = [] if abs(coefficient) == 1 and atoms else [_literal(abs(coefficient))]
            factors = [*number, *(self._atom(atom, is_wide) for atom in atoms)]
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + " * ".join(factors)
        return text or "0"

    def _atom(self, atom: Atom, is_wide: bool) -> str:
        is_wide = is_wide or self.index_type == "i64"
        if isinstance(atom, Argument):
            self.narrowed.update(() if is_wide else [atom.position])
            return f"s{atom.position}" if is_wide else f"Index(s{atom.position})"
        if isinstance(atom, SizeCall):
            operands = ", ".join(self.index(x, is_wide) for x in atom.operands)
            is_large = any(abs(c) >= _INT_LIMIT for x in atom.operands for _, c in terms_of(x))
            return f"{_function(atom)}<{'i64' if is_wide or is_large else 'Index'}>({operands})"
        name = variable(atom)
        return f"i64({name})" if is_wide and self.index_type != "i64" else name

    def pointer(self, buffer: Buffer) -> str:
        if isinstance(buffer, Slot):
            return f"t{buffer.position}"
        return f"array<{buffer.dtype}>(scratch + {self.index(buffer.offset, True)})"

    def element(self, buffer: Buffer, address: Size) -> str:
        return f"{self.pointer(buffer)}[{self.index(address)}]"

    def range(self, axis: Axis) -> AxisRange:
        """The block's part of a parallel axis, and all of any other."""
        return self.ranges.get(axis) or AxisRange(0, self.number(axis.extent))

    def define(self, atom: Atom, value: Number) -> None:
        self.line(f"const {self.index_type} {variable(atom)} = {value};")

    def points(self, counts: Sequence[Number]) -> Number:
        """How many points a box has."""
        known, others = 1, []
        for count in counts:
            if isinstance(count, int):
                known *= count
            else:
                others.append(count)
        if not others or not known:
            return known
        return self.name("count", " * ".join([str(known)] * (known != 1) + others))

    def coordinates(self, number: str, counts: Sequence[Number]) -> list[Number]:
        """Those of the point with this row-major number."""
        moving = [at for at, count in enumerate(counts) if count != 1]
        found: list[Number] = [0] * len(counts)
        rest: Number = number
        for at in reversed(moving):
            operands = f"<{self.index_type}>({rest}, {counts[at]})"
            found[at] = rest if at == moving[0] else f"leftover{operands}"
            rest = rest if at == moving[0] else self.name("rest", f"quotient{operands}")
        return found

    def stand_at(self, axes: Sequence[Axis], number: str) -> None:
        """Give the axes their values at a point of their ranges."""
        ranges = [self.range(axis) for axis in axes]
        steps = self.coordinates(number, [part.count for part in ranges])
        for axis, part, step in zip(axes, ranges, steps, strict=True):
            self.define(axis, add(part.start, step))

    @contextmanager
    def loop(
        self, stem: str, first: Number, stop: Number, step: Number, unroll: int = 1
    ) -> Iterator[str]:
        """Unrolling puts more loads in flight, and takes registers for them."""
        at = self.fresh(stem)
        head = f"for ({self.index_type} {at} = {first}; {at} < {stop}; {at} += {step})"
        with self.block(f"UNROLL({unroll}) {head}"):
            yield at


def variable(atom: Atom) -> str:
    if isinstance(atom, Axis):
        return f"x{atom.number}"
    assert isinstance(atom, Lookup), f"{atom} is not a variable"
    return f"at{atom.tensor}"


def add(a: Number, b: Number) -> Number:
    return b if a == 0 else a if b == 0 else f"({a} + {b})"


def _literal(number: int) -> str:
    return str(number) if number < _INT_LIMIT else f"i64({number % (1 << 64)}ull)"


def _function(call: SizeCall) -> str:
    if call.function in ("min", "max"):
        return call.function.title()
    if all(ar.at_most(0, operand) for operand in call.operands):
        return "quotient" if call.function == "div" else "leftover"
    return "FloorDiv" if call.function == "div" else "Mod"
