"""Integer expressions for sizes and indices, held in a canonical form.

A `Size` is a Python int or an `Expr`: a polynomial with integer coefficients over atoms. The
atoms of a size are `Symbol`s and opaque `SizeCall`s; an index also has `Axis` and `Lookup` atoms,
which know their range. `arithmetic` builds the `SizeCall`s, and simplifies as it does.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, TypeAlias

#: The most terms that `joined` writes out.
_LONG_SUM = 8
_KEY = attrgetter("key")
_NO_AXES: frozenset[Axis] = frozenset()


class Atom:
    """A factor of a term. Atoms compare by `key`, a text that identifies them."""

    key: str
    operands: tuple[Size, ...] = ()
    nonnegative = True

    @cached_property
    def expr(self) -> Expr:
        """This atom alone, as an expression."""
        return Expr((((self,), 1),))

    @cached_property
    def axes(self) -> frozenset[Axis]:
        """The loop variables that it depends on."""
        return axes_of(*self.operands)

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The names of the symbols in it, outside the extents of axes."""
        return frozenset(symbols_of(*self.operands))

    @cached_property
    def is_index(self) -> bool:
        """Whether it can vary from element to element, as a size cannot."""
        return any(map(is_index, self.operands))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __getstate__(self) -> dict[str, Any]:
        """An axis is in the set of its own `axes`, which a pickle would fill before its key."""
        return {name: value for name, value in vars(self).items() if name != "axes"}


class Symbol(Atom):
    """A size that is known at run time, zero or more."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.key = repr(name)

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset({self.name})

    def __str__(self) -> str:
        return self.name if self.name.isidentifier() else self.key


class Sum(Atom):
    """A long sum of sizes as one factor, so that joining n parts takes no n * n terms."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self.key = f"sum#{hashlib.sha256(repr(size).encode()).hexdigest()[:16]}"

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset(symbols_of(self.size))

    def __str__(self) -> str:
        return f"({self.size})" if len(self.symbols) <= 2 * _LONG_SUM else self.key[:10]


class Axis(Atom):
    """A loop variable in `range(extent)`. Number 0 belongs to a tensor's last axis."""

    is_index = True

    def __init__(self, number: int, extent: Size) -> None:
        self.number = number
        self.extent = extent
        self.key = f"i{number}<{extent!r}>"

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return frozenset({self})

    def __str__(self) -> str:
        return f"i{self.number}"


class Lookup(Atom):
    """A position in `range(extent)` that is read from data: `tensor[operands]`, once checked."""

    is_index = True

    def __init__(self, tensor: int, operands: tuple[Size, ...], extent: Size) -> None:
        self.tensor = tensor
        self.operands = operands
        self.extent = extent
        self.key = f"t{tensor}{list(operands)!r}<{extent!r}>"

    def remade(self, operands: tuple[Size, ...], extent: Size) -> Lookup:
        return Lookup(self.tensor, operands, extent)

    def __str__(self) -> str:
        return f"t{self.tensor}[{', '.join(map(str, self.operands))}]"


class Place(Lookup):
    """Where the jagged operation `tensor` reads its operand, whose offsets are the tensor `rows`.

    Its operands are the row that it lies in, and what it moves with inside that row.
    """

    def __init__(self, tensor: int, operands: tuple[Size, ...], extent: Size, rows: int) -> None:
        self.tensor, self.operands, self.extent, self.rows = tensor, operands, extent, rows
        self.key = f"p{tensor}{list(operands)!r}"

    def remade(self, operands: tuple[Size, ...], extent: Size) -> Lookup:
        return Place(self.tensor, operands, extent, self.rows)


CALLS: Mapping[str, Callable[[Any, Any], Any]] = {
    "div": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


class SizeCall(Atom):
    """One of `CALLS` on two operands. `div` and `mod` floor, and give 0 for a divisor of 0."""

    def __init__(self, function: str, a: Size, b: Size, nonnegative: bool) -> None:
        self.function = function
        self.operands = (a, b)
        self.nonnegative = nonnegative
        self.key = f"{function}({a!r}, {b!r})"

    def __str__(self) -> str:
        return "{}({}, {})".format(self.function, *self.operands)


Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]


class Expr:
    """A polynomial that is not a constant. `==` compares forms: unequal forms may be equal."""

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self.terms = terms

    @cached_property
    def key(self) -> str:
        return self._format(repr)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The factors of its terms, each once, without what is nested in them."""
        return tuple({x.key: x for monomial, _ in self.terms for x in monomial}.values())

    def _format(self, show: Callable[[Atom], str]) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            number = [] if abs(coefficient) == 1 and monomial else [str(abs(coefficient))]
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + "*".join([*number, *map(show, monomial)])
        return text

    def __add__(self, other: Size) -> Size:
        if isinstance(other, Expr):
            return from_terms(self.terms + other.terms)
        if not other:
            return self
        terms = self.terms
        if not terms[-1][0]:
            terms, other = terms[:-1], other + terms[-1][1]
        return Expr((*terms, ((), other)) if other else terms)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Expr):
            if other == 1:
                return self
            return Expr(tuple([(m, c * other) for m, c in self.terms])) if other else 0
        return from_terms(
            [(tuple(sorted(m + n, key=_KEY)), c * d) for m, c in self.terms for n, d in other.terms]
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def __str__(self) -> str:
        return self._format(str)


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str) -> Expr:
    """The size called `name`."""
    return Symbol(name).expr


def terms_of(size: Size) -> tuple[Term, ...]:
    """The terms, highest degree first."""
    if isinstance(size, Expr):
        return size.terms
    return (((), size),) if size else ()


def from_terms(terms: Iterable[Term]) -> Size:
    """The sum of terms whose monomials are sorted."""
    merged: dict[tuple[str, ...], Term] = {}  # Keys hash and compare faster than their atoms.
    for term in terms:
        monomial = term[0]
        keys = (monomial[0].key,) if len(monomial) == 1 else tuple([x.key for x in monomial])
        merged[keys] = (merged[keys][0], merged[keys][1] + term[1]) if keys in merged else term
    order = [(-len(keys), keys, term) for keys, term in merged.items() if term[1]]
    if len(order) > 1:
        order.sort()
    elif not order or not order[0][1]:
        return order[0][2][1] if order else 0
    return Expr(tuple([term for _, _, term in order]))


def total(sizes: Iterable[Size]) -> Size:
    """The sum."""
    return from_terms(term for size in sizes for term in terms_of(size))


def joined(a: Size, b: Size) -> Size:
    """The sum of two extents, as a `Sum` once it is long."""
    size = a + b
    return Sum(size).expr if len(terms_of(size)) > _LONG_SUM else size


def product(sizes: Iterable[Size]) -> Size:
    """The product."""
    return math.prod(sizes)


def as_atom(size: Size) -> Atom | None:
    """The atom that `size` is, if it is just one."""
    if isinstance(size, Expr) and len(size.terms) == 1:
        atoms, coefficient = size.terms[0]
        if coefficient == 1 and len(atoms) == 1:
            return atoms[0]
    return None


def symbol_name(size: Size) -> str | None:
    """The name of the symbol that `size` is, if it is just one."""
    return atom.name if isinstance(atom := as_atom(size), Symbol) else None


def atoms_of(*sizes: Size) -> Iterator[Atom]:
    """Every atom, nested ones before those that hold them. Extents are not entered."""
    for size in sizes:
        if isinstance(size, Expr):
            for atom in size.atoms:
                yield from atoms_of(*atom.operands)
                yield atom


def symbols_of(*sizes: Size) -> set[str]:
    """The names of the symbols, outside the extents of axes."""
    found: set[str] = set()
    for size in sizes:
        if isinstance(size, Expr):
            for atom in size.atoms:
                found |= atom.symbols
    return found


def axes_of(*sizes: Size) -> frozenset[Axis]:
    """The loop variables that any of the expressions depends on."""
    found = _NO_AXES
    for size in sizes:
        if isinstance(size, Expr):
            for atom in size.atoms:
                found = found | atom.axes if found else atom.axes
    return found


def is_index(size: Size) -> bool:
    """Whether it can vary from element to element."""
    return isinstance(size, Expr) and any(atom.is_index for atom in size.atoms)


def fold(size: Size, value_of: Callable[[Atom], Any]) -> Any:
    """The polynomial, with a number, array or expression standing for each atom."""
    if isinstance(size, int):
        return size
    if atom := as_atom(size):
        return value_of(atom)
    values = {atom: value_of(atom) for atom in size.atoms}
    return sum(math.prod((values[atom] for atom in m), start=c) for m, c in size.terms)


def replaced(size: Size, value_of: Callable[[Atom], Size]) -> Size:
    """`fold` with a size for each atom. It sorts the terms once, and simplifies no call."""
    if isinstance(size, int):
        return size
    if atom := as_atom(size):
        return value_of(atom)
    values, terms = {atom.key: value_of(atom) for atom in size.atoms}, list[Term]()
    for monomial, coefficient in size.terms:
        factors = [values[atom.key] for atom in monomial]
        for atoms, number in terms_of(factors[0] if len(factors) == 1 else product(factors)):
            terms.append((atoms, number * coefficient))
    return from_terms(terms)


def evaluate(size: Size, symbols: Mapping[str, int]) -> int:
    """The value of a size, given those of its symbols."""
    if not isinstance(size, Expr):
        return int(size)
    return int(fold(size, partial(_value, symbols, {})))


def _value(symbols: Mapping[str, int], sums: dict[Atom, int], atom: Atom) -> int:
    if isinstance(atom, Symbol):
        return symbols[atom.name]
    value_of = partial(_value, symbols, sums)
    if isinstance(atom, SizeCall):
        return int(CALLS[atom.function](*(int(fold(x, value_of)) for x in atom.operands)))
    assert isinstance(atom, Sum), f"{atom} is not a size"
    nested = [] if atom in sums else [atom]
    for outer in nested:  # Sums nest too deep for recursion.
        inner = outer.size.atoms if isinstance(outer.size, Expr) else ()
        nested += (x for x in inner if isinstance(x, Sum) and x not in sums)
    for each in reversed(nested):
        sums[each] = int(fold(each.size, value_of))
    return sums[atom]


def evaluate_shape(shape: Iterable[Size], symbols: Mapping[str, int]) -> tuple[int, ...]:
    """The value of each size."""
    return tuple(evaluate(size, symbols) for size in shape)


def format_shape(shape: Iterable[Size]) -> str:
    """A shape as messages show it."""
    return f"[{', '.join(map(str, shape))}]"
