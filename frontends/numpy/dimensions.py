"""The sizes that change from batch to batch, in a function that works on columns.

Each leading axis starts with a symbol of its own. Those that the function needs to be equal are
then made one, so only columns that never meet may differ in their row counts.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from saturant.graph.errors import ModelError
from saturant.graph.graph import Graph
from saturant.graph.sizes.expr import Size, Symbol, evaluate, symbol, symbols_of, terms_of
from saturant.graph.substitution import Substitution


def leading_name(path: str) -> str:
    """The symbol of an argument's first axis."""
    return f"len({path})"


def _sides(difference: Size) -> tuple[str, str | int] | None:
    """A symbol and what it equals, where this difference is 0."""
    match terms_of(difference):
        case (((Symbol() as a,), c), ((Symbol() as b,), d)) if c == -d:
            return a.name, b.name
        case (((Symbol() as a,), c), ((), d)) if abs(c) == 1 and c * d < 0:
            return a.name, abs(d)
        case (((Symbol() as a,), _),):
            return a.name, 0
    return None


def _solve(graph: Graph, free: Iterable[str]) -> dict[str, Size]:
    """What each `free` symbol must equal: a number, a symbol that is not free or an earlier one."""
    order: dict[str | int, int] = {name: at for at, name in enumerate(free)}
    parents: dict[str | int, str | int] = {}

    def root(x: str | int) -> str | int:
        while x in parents:
            parents[x] = parents.get(parents[x], parents[x])
            x = parents[x]
        return x

    for check in graph.checks:
        sides = _sides(check.left - check.right) if check.equal else None
        if sides and not any(side in graph.count_nodes for side in sides):
            kept, gone = sorted(map(root, sides), key=lambda x: order.get(x, -1))
            if gone != kept and gone in order:
                parents[gone] = kept
    roots = {str(name): root(name) for name in list(parents)}
    return {name: symbol(x) if isinstance(x, str) else x for name, x in roots.items()}


def unified(graph: Graph, free: Iterable[str]) -> Graph:
    """The program in which the `free` symbols that it checks to be equal are one."""
    if sizes := _solve(graph, free):
        with suppress(ModelError):  # Forms that only matched by their symbols. The checks serve.
            return Substitution(sizes).graph(graph)
    return graph


def stretched(graph: Graph, plain: Collection[str], examples: Mapping[str, int]) -> set[str]:
    """Those of the `plain` arrays' symbols that are 1 in the example, and there broadcast."""
    units, found = {name for name in plain if examples[name] == 1}, set[str]()
    for check in graph.checks if units else ():
        names = symbols_of(check.left, check.right)
        if check.equal and (suspects := names & units):
            holds = names <= examples.keys() and not evaluate(check.left - check.right, examples)
            found.update(() if holds else suspects)
    return found
