"""Division, minimum and substitution on sizes and indices, simplified by proven ranges.

Simplification assumes that a divisor is positive and that a loop variable is in its range. Both
hold wherever an index is evaluated, since an empty tensor has no elements to index.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache

from saturant.graph.sizes.expr import (
    CALLS,
    Atom,
    Axis,
    Expr,
    Lookup,
    Size,
    SizeCall,
    Sum,
    Symbol,
    Term,
    as_atom,
    from_terms,
    is_index,
    product,
    terms_of,
    total,
)
from saturant.graph.sizes.valuation import factors

_CACHE = 1 << 14
_PROOF_DEPTH = 6


def _atom_bound(atom: Atom, upper: bool) -> Size | None:
    """A bound, free of indices, of an atom that is not negative."""
    if not atom.is_index:
        return atom.expr
    if not upper:
        return 0
    if isinstance(atom, Axis | Lookup):
        return atom.extent - 1
    assert isinstance(atom, SizeCall)
    a, b = (_bound(operand, True) for operand in atom.operands)
    if atom.function == "mod":
        return None if b is None else b - 1
    if a is None or b is None or (atom.function == "div" and is_index(atom.operands[1])):
        return None
    return _BUILD[atom.function](a, b)


def _bound(size: Size, upper: bool) -> Size | None:
    """A bound, free of indices, over all values of the loop variables."""
    bounds: list[Size] = []
    for monomial, coefficient in terms_of(size):
        varies = any(atom.is_index for atom in monomial)
        if varies and not all(atom.nonnegative for atom in monomial):
            return None
        limits = [_atom_bound(atom, upper == (coefficient > 0)) for atom in monomial]
        if any(limit is None for limit in limits):
            return None
        bounds.append(product(f for f in limits if f is not None) * coefficient)
    return total(bounds)


def bounds(size: Size) -> tuple[Size | None, Size | None]:
    """No value of an index is below the first or above the second. None is no bound."""
    return _bound(size, upper=False), _bound(size, upper=True)


def _prove_nonnegative(size: Size, depth: int) -> bool:
    terms = terms_of(size)
    if all(c >= 0 and all(atom.nonnegative for atom in m) for m, c in terms):
        return True
    if isinstance(size, int) or depth == 0:
        return False
    calls = _calls(size)
    # A call that is also inside another waits until that is opened, and then settles both uses.
    inner = factors(*(operand for call in calls for operand in call.operands))
    for atom in sorted(calls, key=inner.__contains__):
        slope, rest = split(size, atom)
        if atom in factors(slope):
            continue
        falling = _prove_nonnegative(-slope, 0)
        a, b = atom.operands
        if atom.function in ("min", "max"):
            # It equals one operand, and is bounded on one side by both.
            either = falling if atom.function == "min" else _prove_nonnegative(slope, 0)
            cases = (_prove_nonnegative(rest + slope * x, depth - 1) for x in (a, b))
            return any(cases) if either else all(cases)
        if falling and isinstance(b, int):
            if atom.function == "mod":
                return _prove_nonnegative(rest + slope * (b - 1), depth - 1)
            return _prove_nonnegative(rest * b + slope * a, depth - 1)
    return False


@lru_cache(_CACHE)
def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is proven. False also means unknown."""
    least = _bound(b - a, upper=False)
    return least is not None and _prove_nonnegative(least, _PROOF_DEPTH)


def within(size: Size, extent: Size) -> bool:
    """Whether an index is proven to be in an axis of this extent."""
    return size == 0 or (at_most(0, size) and at_most(size + 1, extent))


def split(size: Size, atom: Atom) -> tuple[Size, Size]:
    """`(slope, rest)` with `size == slope * atom + rest`. Nested uses of `atom` stay in place."""
    return _divide(size, atom.expr)


def stride(size: Size, axis: Axis) -> Size | None:
    """How much `size` grows with each step of `axis`, if that is one index-free amount."""
    slope, rest = split(size, axis)
    if is_index(slope) or (isinstance(rest, Expr) and any(axis in x.axes for x in rest.atoms)):
        return None
    return slope


def _divide_term(term: Term, divisor: Term) -> Term | None:
    if term[1] % divisor[1]:
        return None
    left, keys = list(term[0]), [atom.key for atom in term[0]]
    for atom in divisor[0]:
        if atom.key not in keys:
            return None
        at = keys.index(atom.key)
        del left[at], keys[at]
    return tuple(left), term[1] // divisor[1]


def _divide(a: Size, b: Size) -> tuple[Size, Size]:
    """Polynomial long division by a `b` that is not 0: `(q, r)` with `a == q * b + r`."""
    leading, *others = terms_of(b)
    if not others:  # One pass does it.
        steps = [(_divide_term(term, leading), term) for term in terms_of(a)]
        return from_terms([x for x, _ in steps if x]), from_terms([y for x, y in steps if not x])
    quotient: Size = 0
    while step := from_terms(filter(None, (_divide_term(t, leading) for t in terms_of(a)))):
        quotient, a = quotient + step, a - step * b
    return quotient, a


def exact_quotient(a: Size, b: Size) -> Size | None:
    """`a / b`, where `b` divides `a` as a polynomial."""
    if b == 0:
        return None
    quotient, remainder = _divide(a, b)
    return quotient if remainder == 0 else None


def content(size: Size) -> int:
    """The greatest number known to divide `size`; 0 for 0."""
    return math.gcd(*(coefficient for _, coefficient in terms_of(size)))


def _common_unit(a: Size, b: Size) -> tuple[Size, Size, Size, Size] | None:
    """`(g, x, y, c)` with `a == g*x + y`, `0 <= y < g` and `b == g*c`, for some `g` above 1."""
    for monomial, coefficient in terms_of(a):
        number = math.gcd(coefficient, content(b))
        sizes = product(atom.expr for atom in monomial if not atom.is_index)
        for unit in (sizes * number, number):
            count = exact_quotient(b, unit)
            if unit != 1 and count is not None:
                x, y = _divide(a, unit)
                if x != 0 and within(y, unit):
                    return unit, x, y, count
    return None


def _call(size: Size, function: str) -> tuple[Size, ...] | None:
    atom = as_atom(size)
    return atom.operands if isinstance(atom, SizeCall) and atom.function == function else None


@lru_cache(_CACHE)
def _divmod(a: Size, b: Size) -> tuple[Size, Size]:
    if b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return CALLS["div"](a, b), CALLS["mod"](a, b)
    if isinstance(b, int) and b < 0:
        quotient, remainder = _divmod(-a, -b)
        return quotient, -remainder
    whole, rest = _divide(a, b)
    if rest == 0:
        return whole, 0
    if not at_most(0, b):
        return SizeCall("div", a, b, False).expr, SizeCall("mod", a, b, False).expr
    if within(rest, b):
        return whole, rest
    if rest == -1 or within(rest + b, b):
        return whole - 1, rest + b
    if at_most(0, a) and not at_most(0, rest):
        whole, rest = 0, a
    elif common := _common_unit(rest, b):
        unit, x, y, count = common
        quotient, remainder = _divmod(x, count)
        return whole + quotient, remainder * unit + y
    if (inner := _call(rest, "mod")) and (count_ := exact_quotient(inner[1], b)) is not None:
        quotient, remainder = _divmod(inner[0], b)
        return whole + mod(quotient, count_), remainder
    if (inner := _call(rest, "div")) and at_most(0, inner[1]):
        quotient = floordiv(inner[0], inner[1] * b)
    else:
        quotient = SizeCall("div", rest, b, at_most(0, rest)).expr
    return whole + quotient, SizeCall("mod", rest, b, True).expr


def floordiv(a: Size, b: Size) -> Size:
    """`a // b`."""
    return _divmod(a, b)[0]


def mod(a: Size, b: Size) -> Size:
    """`a % b`."""
    return _divmod(a, b)[1]


def ceildiv(a: Size, b: Size) -> Size:
    """`a / b` rounded up, for a positive `b`."""
    return floordiv(a + b - 1, b)


def _extreme(function: str, a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a if function == "min" else b
    if at_most(b, a):
        return b if function == "min" else a
    signs = (at_most(0, a), at_most(0, b))
    first, second = sorted((a, b), key=repr)
    return SizeCall(function, first, second, all(signs) if function == "min" else any(signs)).expr


def minimum(a: Size, b: Size) -> Size:
    """The lesser."""
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    """The greater."""
    return _extreme("max", a, b)


_BUILD: Mapping[str, Callable[[Size, Size], Size]] = {
    "div": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
}


def recombine(size: Size) -> Size:
    """Turn each `b * (x // b) + x % b` back into `x`."""
    for atom in _calls(size):
        if atom.function == "mod":
            x, b = atom.operands
            slope, rest = split(size, atom)
            quotient = floordiv(x, b)
            joined = rest + slope * (x - b * quotient)
            divisions = {call for call in _calls(quotient) if call.is_index} - set(_calls(x))
            if atom.is_index and not {atom, *divisions} & set(_calls(joined)):
                return recombine(joined)
    return size


def without_opposites(size: Size) -> Size:
    """Turn each `min(a, b) + max(a + c, b + c)` into `a + b + c`, as when a cut is joined again."""
    calls = _calls(size)
    for low in (call for call in calls if call.function == "min"):
        a, b = low.operands
        for high in (call for call in calls if call.function == "max"):
            for c in (high.operands[0] - a, high.operands[0] - b):
                joined = size - split(size, low)[0] * (low.expr + high.expr - a - b - c)
                if {a + c, b + c} == {*high.operands} and not {low, high} & {*_calls(joined)}:
                    return without_opposites(joined)
    return size


def _calls(size: Size) -> list[SizeCall]:
    return [atom for atom in factors(size) if isinstance(atom, SizeCall)]


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    """Replace atoms all at once, in the extents of the others too, and simplify."""
    if not isinstance(size, Expr):
        return size

    def value_of(atom: Atom) -> Size:
        if atom in values:
            return values[atom]
        if isinstance(atom, Symbol):
            return atom.expr
        operands = tuple(substitute(operand, values) for operand in atom.operands)
        if isinstance(atom, SizeCall):
            return _BUILD[atom.function](*operands)
        if isinstance(atom, Lookup):
            return atom.remade(operands, substitute(atom.extent, values)).expr
        if isinstance(atom, Sum) and any(x.symbols and x.symbols & atom.symbols for x in values):
            size = substitute(atom.size, values)
            return size if isinstance(size, int) else Sum(size).expr
        if isinstance(atom, Axis):
            return Axis(atom.number, substitute(atom.extent, values)).expr
        return atom.expr

    if atom := as_atom(size):
        return recombine(value_of(atom))
    terms: list[Term] = []
    for term in size.terms:
        atoms, coefficient = term
        if all(isinstance(x, Symbol) and x not in values for x in atoms):
            terms.append(term)
        else:
            terms += terms_of(product(map(value_of, atoms)) * coefficient)
    return recombine(from_terms(terms))
