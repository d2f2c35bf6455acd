"""Evaluates nodes by their NumPy meanings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.graph import Check, Count, Graph
from saturant.graph.ops import core
from saturant.graph.ops.base import Symbols
from saturant.graph.sizes.expr import symbols_of
from saturant.graph.sizes.valuation import Valuation

_NAMED_INPUTS = 8


def walk(
    graph: Graph, roots: Sequence[int], inputs: Sequence[Array], symbols: Symbols
) -> Iterator[tuple[int, Array]]:
    """Each node that `roots` need with its value, which is dropped after its last use."""
    order = graph.needed(roots)
    last_use = {operand: position for position in order for operand in graph.nodes[position].inputs}
    values: dict[int, Array] = {}
    counter = _Counter(graph, symbols)
    symbols = counter.symbols
    for position in order:
        node = graph.nodes[position]
        if isinstance(node.op, core.Input):
            value: Any = inputs[node.op.position]
        elif isinstance(node.op, core.Constant):
            value = graph.constants[node.op.digest]
        else:
            operands = (values[x] for x in node.inputs)
            value = call_as(graph, position, node.op.evaluate, symbols, *operands)
        if not node.type.is_list:
            value = np.asarray(value, node.type.dtype.numpy)
        counter.note(position, value)
        yield position, value
        if position in last_use:
            values[position] = value
        for operand in node.inputs:
            if last_use[operand] == position:
                values.pop(operand, None)


def call_as(graph: Graph, position: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Do a node's work, with no warnings from NumPy and with its name on any `InputError`."""
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except InputError as error:
        raise index_error(graph, position, error) from None


class _Counter:
    """Gives each count its value, and makes the checks that waited for it."""

    def __init__(self, graph: Graph, symbols: Symbols) -> None:
        self.symbols = dict(symbols)
        self._graph = graph
        self._counts: dict[int, list[Count]] = defaultdict(list)
        self._checks: dict[str, list[Check]] = defaultdict(list)
        for count in graph.counts:
            is_result = count.axis is not None
            self._counts[graph.nodes[count.node].inputs[0] if is_result else count.node] += [count]
        for check in graph.checks if graph.counts else ():
            for name in symbols_of(check.left, check.right):
                self._checks[name].append(check)

    def note(self, position: int, value: Any) -> None:
        for count in self._counts.get(position, ()):
            if count.axis is None:
                size = int(value.flat[-1])
            else:
                item: Any = self._graph.nodes[count.node].op
                size = value[item.position].shape[count.axis]
            if size < 0:
                raise index_error(self._graph, count.node, f"the size {size} is negative")
            self.symbols[count.name] = size
            for check in self._checks[count.name]:
                if symbols_of(check.left, check.right) <= self.symbols.keys():
                    require_check(check, Valuation(self.symbols))


def require_check(
    check: Check, value: Valuation, where: Callable[..., str] = lambda *_: ""
) -> None:
    """Raise `InputError` unless a check holds. It ends in what `where` says of the two sizes."""
    left, right = value(check.left), value(check.right)
    if left > right or (check.equal and left != right):
        who = f"node {check.source!r}" if check.source else "the program"
        raise InputError(
            f"{who} needs {check.left} {'==' if check.equal else '<='} {check.right}, but "
            f"they are {left} and {right}{where(check.left, check.right)}"
        )


def interpret(
    graph: Graph, roots: Sequence[int], inputs: Sequence[Array] = (), symbols: Symbols | None = None
) -> list[Array]:
    """The values of `roots`. They may be views of inputs, of constants or of each other."""
    wanted = set(roots)
    found = {at: value for at, value in walk(graph, roots, inputs, symbols or {}) if at in wanted}
    return [found[root] for root in roots]


def describe(graph: Graph, position: int) -> str:
    """A node as a message names it."""
    name, sources = graph.nodes[position].op.name, graph.sources[position]
    return f"{name} {sources[0]!r}" if sources else f"{name} t{position}"


def index_error(graph: Graph, gather: int, problem: str | InputError) -> InputError:
    """The error for a node's bad index or length, naming the inputs that those depend on."""
    node = graph.nodes[gather]
    names_of = node.op.operands
    culprit = next((x for x in ("indices", "picks", "lengths") if x in names_of), None)
    origins = set(graph.needed([node.inputs[names_of.index(culprit)]] if culprit else []))
    names = [repr(port.name) for port in graph.inputs if port.node in origins]
    shown = ", ".join(names[:_NAMED_INPUTS]) + ", ..." * (len(names) > _NAMED_INPUTS)
    clause = f" (the {culprit} come from input{'s' * (len(names) > 1)} {shown})"
    kind = InputError if isinstance(problem, str) else type(problem)
    return kind(f"{describe(graph, gather)}: {problem}{clause if names else ''}")
