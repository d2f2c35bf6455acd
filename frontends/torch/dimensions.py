"""Gives the inputs their shapes, in symbols that a user can name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from saturant.frontends.common.dimensions import pin
from saturant.frontends.numpy.spec import Spec
from saturant.frontends.torch.formulas import expression, known_size
from saturant.graph.builder import Builder
from saturant.graph.graph import Graph
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, Symbol, as_atom, symbol, symbols_of


@dataclass(frozen=True)
class Dimensions:
    shapes: Mapping[str, Shape]
    """The shape of each input."""
    symbols: dict[str, Size]
    """The value of each of PyTorch's symbols."""


def given_name(dimension: Any) -> str | None:
    """The name of the `Dim` behind a dimension, which only the process that exported it knows."""
    environment = dimension.node.shape_env
    sources = environment.var_to_sources.get(dimension.node.expr, ())
    names = (environment.source_name_to_debug_name.get(source.name, "") for source in sources)
    return next((name for name in names if name.isidentifier()), None)


def _solved(formula: Any, size: Size) -> tuple[str, Size] | None:
    """The one symbol of a linear formula, with the value at which the formula is this size."""
    offset, term = formula.as_coeff_Add()
    slope, unknown = term.as_coeff_Mul()
    if not (unknown.is_Symbol and slope.is_Integer and offset.is_Integer):
        return None
    return unknown.name, ar.floordiv(size - int(offset), int(slope))


def declare(
    builder: Builder,
    traced: Mapping[str, Any],
    pinned: Mapping[str, int],
    merged: Mapping[str, Size],
) -> Dimensions:
    """The dimensions of the traced inputs. `merged` has other sizes for some symbols or axes.

    A symbol is named after its `Dim`, or else after the first axis that it is the size of. An axis
    whose formula has a symbol that is no axis by itself gets a symbol of its own.
    """
    axes = [(f"{name}_dim{at}", n) for name, x in traced.items() for at, n in enumerate(x.shape)]
    formulas = [(name, n, expression(n)) for name, n in axes if not isinstance(expression(n), int)]
    formulas.sort(key=lambda row: not row[2].is_Symbol)
    names: dict[Any, str] = {}
    firsts = {formula: name for name, _, formula in reversed(formulas)}
    covered: set[Any] = set()
    for name, dimension, formula in formulas:
        if formula not in names and not formula.free_symbols <= covered:
            names[formula] = given_name(dimension) or name
            covered |= formula.free_symbols if _solved(formula, 0) else set()
    sizes = zip(names.items(), pin([list(names.values())], pinned)[0], strict=True)
    own = {
        formula: merged.get(firsts[formula], merged.get(name, size))
        for (formula, name), size in sizes
    }
    symbols = dict(pair for formula, size in own.items() if (pair := _solved(formula, size)))

    def size_of(name: str, dimension: Any) -> Size:
        size, formula = known_size(dimension, symbols), expression(dimension)
        if formula not in own:
            return own.setdefault(formula, symbol(name)) if size is None else size
        if size is not None:
            builder.source = name
            builder.require_equal(own[formula], size)
        return own[formula]

    shapes = {
        name: tuple(size_of(f"{name}_dim{at}", n) for at, n in enumerate(x.shape))
        for name, x in traced.items()
    }
    return Dimensions(shapes, symbols)


def examples(graph: Graph, traced: Mapping[str, Any]) -> dict[str, Spec]:
    """The inputs at the sizes of the trace, as far as it remembers them and they are symbolic."""
    seen: dict[Size, int | str] = {}

    def example(size: Size, dimension: Any) -> int | str:
        if isinstance(size, int):
            return size
        hint = dimension if isinstance(dimension, int) else dimension.node.hint
        return seen.setdefault(size, str(size) if hint is None else int(hint))

    types = {port.name: graph.nodes[port.node].type for port in graph.inputs}
    return {
        name: Spec(types[name].dtype.numpy, list(map(example, types[name].shape, x.shape)))
        for name, x in traced.items()
    }


def units(graph: Graph) -> dict[str, Size]:
    """The inputs' symbols that a check holds to 1. Export traced other shapes with that number."""
    shapes = (graph.nodes[port.node].type.shape for port in graph.inputs)
    sizes = {size for shape in shapes for size in shape if isinstance(as_atom(size), Symbol)}
    sides = ({check.left, check.right} for check in graph.checks if check.equal)
    return dict.fromkeys(symbols_of(*(x for pair in sides if 1 in pair for x in pair & sizes)), 1)


def equated(graph: Graph, pins: Iterable[int]) -> dict[str, Size]:
    """For the inputs' symbols that a check equates with an earlier one or a pin, that one."""
    order: dict[Size, tuple[int, int]] = dict.fromkeys(pins, (-1, 0))
    order |= {
        size: (position, axis)
        for position, port in reversed(list(enumerate(graph.inputs)))
        for axis, size in enumerate(graph.nodes[port.node].type.shape)
        if isinstance(as_atom(size), Symbol)
    }
    parents: dict[Size, Size] = {}

    def root(size: Size) -> Size:
        while size in parents:
            size = parents[size]
        return size

    for check in graph.checks:
        if check.equal and check.left in order and check.right in order:
            first, second = sorted((root(check.left), root(check.right)), key=order.__getitem__)
            if first != second:
                parents[second] = first
    return {name: root(size) for size in parents for name in symbols_of(size)}
