"""The words of a frame, and the operations with which native code computes the rest."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce

from saturant.backends.cpu.runtime.records import HEADER_WORDS, Opcode
from saturant.graph.errors import AllocationError
from saturant.graph.schedule import ALIGNMENT
from saturant.graph.sizes import expr
from saturant.graph.sizes.expr import Atom, Size
from saturant.graph.sizes.valuation import inside_out
from saturant.graph.work_sharing import MAX_TIME

_FOLDED: Mapping[Opcode, Callable[[int, int], int]] = {
    Opcode.add: operator.add,
    Opcode.mul: operator.mul,
    Opcode.less: lambda a, b: int(a < b),
    Opcode.scale: lambda a, b: min(a * max(b, 0), MAX_TIME),
    **{Opcode[name]: function for name, function in expr.CALLS.items()},
}

#: Memory changes between launches: a later buffer may hold its count where an earlier one did.
_READS = (Opcode.load, Opcode.last, Opcode.flag)


def _fits(number: int) -> bool:
    return -(1 << 63) <= number < 1 << 63


class Arithmetic:
    """A value is the index of its word. Operations run in order, and only reads are repeated."""

    def __init__(self) -> None:
        self.words = [0] * HEADER_WORDS
        self.operations: list[int] = []
        """Those of the step that is being written."""
        self._literals: dict[int, int] = {}
        self._numbers: dict[int, int] = {}
        self._zero = self.literal(0)
        self._start(None)

    def _start(self, hoisted: list[int] | None) -> None:
        self.symbols: dict[str, int] = {}
        """The value of each symbol that is known so far."""
        self.invariants: set[int] = set()
        """In a loop's body, the words that no iteration changes."""
        self._hoisted = hoisted
        self._results: dict[tuple[Opcode, int, int], int] = {}
        self._atoms: dict[Atom, int] = {}
        self._sizes: dict[Size, int] = {}

    def inner(self, hoisted: list[int] | None = None) -> Arithmetic:
        """That of a body. For a loop's, operations on invariants are added to `hoisted`."""
        inner = copy.copy(self)
        inner._start(hoisted)
        return inner

    def is_literal(self, word: int) -> bool:
        return word in self._numbers

    def is_invariant(self, word: int) -> bool:
        return word in self._numbers or word in self.invariants

    def _emit(self, code: Opcode, target: int, a: int, b: int) -> bool:
        """Add an operation, and give whether it could go before the loop."""
        if self._hoisted is None or code in _READS or not all(map(self.is_invariant, (a, b))):
            self.operations += (code, target, a, b)
            return False
        self._hoisted += (code, target, a, b)
        return True

    def reserve(self, count: int) -> int:
        """The index of the first of `count` new words."""
        self.words += [0] * count
        return len(self.words) - count

    def literal(self, number: int) -> int:
        if number not in self._literals:
            if not _fits(number):
                raise AllocationError(
                    f"the program needs the size {number}, which overflows 64 bits"
                )
            self._literals[number] = len(self.words)
            self._numbers[len(self.words)] = number
            self.words.append(number)
        return self._literals[number]

    def apply(self, code: Opcode, a: int, b: int) -> int:
        if a in self._numbers and b in self._numbers and code in _FOLDED:
            number = _FOLDED[code](self._numbers[a], self._numbers[b])
            if _fits(number):
                return self.literal(number)
        if code is Opcode.add and self._zero in (a, b):
            return a + b - self._zero
        if code in _READS or (code, a, b) not in self._results:
            result = self._results[code, a, b] = self.reserve(1)
            if self._emit(code, result, a, b):
                self.invariants.add(result)
        return self._results[code, a, b]

    def read(self, code: Opcode, address: int) -> int:
        return self.apply(code, address, self._zero)

    def avoid(self, pair: int, address: int) -> None:
        """Have the first of two `MemoryRecord`s be the one that is not at an address."""
        self.operations += (Opcode.avoid, pair, address, self._zero)

    def require(self, code: Opcode, a: int, b: int, note: int = 0) -> None:
        """End the call here, with a note for Python, unless one of the conditions holds."""
        if a != b and (code, a, b) not in self._results:
            self._results[code, a, b] = self._zero
            self._emit(code, note, a, b)

    def fold(self, code: Opcode, values: Iterable[int]) -> int:
        """The values combined by an operation, or 0 if there are none."""
        return reduce(lambda a, b: self.apply(code, a, b), list(values) or [self._zero])

    def assign(self, target: int, value: int) -> None:
        """Give a value to a word that nothing else sets."""
        if value in self._numbers:
            self.words[target] = self._numbers[value]
        else:
            self._emit(Opcode.move, target, value, self._zero)

    def update(self, target: int, value: int) -> None:
        """Give a word a value from here on."""
        self.operations += (Opcode.move, target, value, self._zero)

    def size(self, size: Size) -> int:
        if isinstance(size, int):
            return self.literal(size)
        if size not in self._sizes:
            for atom in inside_out(size, self._atoms):
                self._atoms[atom] = self._atom(atom)
            self._sizes[size] = self.fold(Opcode.add, map(self._term, size.terms))
        return self._sizes[size]

    def aligned(self, size: Size) -> int:
        """The size rounded up to the alignment."""
        if all(coefficient % ALIGNMENT == 0 for _, coefficient in expr.terms_of(size)):
            return self.size(size)
        padded = self.apply(Opcode.add, self.size(size), self.literal(ALIGNMENT - 1))
        lines = self.apply(Opcode.div, padded, self.literal(ALIGNMENT))
        return self.apply(Opcode.mul, lines, self.literal(ALIGNMENT))

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, expr.SizeCall):
            return self.fold(Opcode[atom.function], map(self.size, atom.operands))
        if isinstance(atom, expr.Sum):
            return self.size(atom.size)
        assert isinstance(atom, expr.Symbol), f"{atom} is not a size"
        assert atom.name in self.symbols, f"{atom} is used before it is known"
        return self.symbols[atom.name]

    def _term(self, term: expr.Term) -> int:
        monomial, coefficient = term
        factors = [self._atoms[atom] for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self.literal(coefficient))
        return self.fold(Opcode.mul, factors)
