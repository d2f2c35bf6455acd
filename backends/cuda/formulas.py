"""Many sizes as one straight-line function, since each call evaluates thousands of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from saturant.graph.sizes.expr import Atom, Size, SizeCall, Sum, Symbol, as_atom
from saturant.graph.sizes.valuation import inside_out

_CALLS = {
    "div": "{0} // {1} if {1} else 0",
    "mod": "{0} % {1} if {1} else 0",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
}
#: A longer chain of additions would be too deep for Python's compiler.
_SHORT_SUM = 16

Formulas = Callable[[Mapping[str, int]], list[int]]


def formulas(sizes: Iterable[Size]) -> Formulas:
    """What gives the sizes' values for those of the symbols. Their names stay out of its text."""
    lines: list[str] = []
    symbols: list[str] = []
    names: dict[Any, str] = {}

    def define(what: Atom | Size, text: str) -> None:
        names[what] = f"x{len(names)}"
        lines.append(f"{names[what]} = {text}")

    def name(size: Size) -> str:
        if isinstance(size, int):
            return f"({size})"
        if size in names:
            return names[size]
        for atom in inside_out(size, names):
            if isinstance(atom, Symbol):
                define(atom, f"values[symbols[{len(symbols)}]]")
                symbols.append(atom.name)
            elif isinstance(atom, SizeCall):
                define(atom, _CALLS[atom.function].format(*map(name, atom.operands)))
            else:
                assert isinstance(atom, Sum), f"{atom} is not a size"
                define(atom, name(atom.size))
        if lone := as_atom(size):
            return names[lone]
        terms = [
            "*".join([*[str(number)] * (number != 1 or not atoms), *(names[x] for x in atoms)])
            for atoms, number in size.terms
        ]
        define(size, "+".join(terms) if len(terms) < _SHORT_SUM else f"sum([{', '.join(terms)}])")
        return names[size]

    results = ", ".join([name(size) for size in sizes])
    scope: dict[str, Any] = {"symbols": symbols}
    exec("\n ".join(["def evaluate(values):", *lines, f"return [{results}]"]), scope)
    function: Formulas = scope["evaluate"]
    return function
