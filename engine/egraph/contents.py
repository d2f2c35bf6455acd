"""The elements of constants, for rules that look at them before they fold.

The engine fills the table `contents` for the program's constants as it loads them, and by the rules
below for those that other rules build, or that repeat along an axis of symbolic size. Nothing is
evaluated until a helper asks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers.contents import ConstantFormula, Contents
from saturant.engine.language.model import Declaration, Kind, Rule, RuleAtom, Sort, Variable
from saturant.engine.language.syntax import SourceSpan
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node
from saturant.graph.interpreter import interpret
from saturant.graph.ops import core, lists
from saturant.graph.ops.base import Op
from saturant.graph.sizes.expr import Shape, axes_of, symbols_of
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import TensorType

_COMPUTING = (*vocab.GENERIC.values(), "Reduce", "Contract")
_DERIVED = ("Splat", "Index", "View", *_COMPUTING, "Gather", "Concat")


def contents_of(
    nodes: Sequence[Node], constants: Mapping[str, Array] | None
) -> Iterator[tuple[int, Contents]]:
    """Each constant node. The weights that `constants` lacks have no contents."""
    store = constants or {}
    graph = Graph(tuple(nodes), (), (), (), store, ((),) * len(nodes))
    found: dict[int, Contents] = {}
    for at, node in enumerate(nodes):
        if isinstance(node.op, core.Input | lists.Pack) or not found.keys() >= {*node.inputs}:
            continue
        is_missing = isinstance(node.op, core.Constant) and node.op.digest not in store
        if node.type.is_static and not node.op.symbols() and not is_missing:
            evaluate, operands = partial(_interpreted, graph, at), [found[x] for x in node.inputs]
            found[at] = _contents(evaluate, node.op, node.type, operands)
            yield at, found[at]


def _contents(
    evaluate: Callable[[], Any],
    op: Op,
    type: TensorType,
    operands: Sequence[Contents],
    spread: Shape | None = None,
) -> Contents:
    own = tuple(x.formula for x in operands if x.formula)
    formula = ConstantFormula(op, own, replace(type, shape=_once(type.shape)) if spread else type)
    return Contents(evaluate, spread, *_bytes(op, type, operands), formula)


def _bytes(op: Op, type: TensorType, operands: Sequence[Contents]) -> tuple[int, int]:
    own = type.elements * type.dtype.bytes if type.is_static and not type.is_list else 0
    assert isinstance(own, int)
    if isinstance(op, core.Constant) or op.kind in ("reduce", "contract", "scan"):
        return own, own
    return own, min(own, sum(x.least_bytes for x in operands))


def _interpreted(graph: Graph, at: int) -> Array:
    return interpret(graph, [at])[0]


@cache
def derivations(family: str) -> tuple[Rule, ...]:
    """For each core operation, the rule that gives its contents from those of its operands."""
    return tuple(_derivation(vocab.TABLES[name], family) for name in _DERIVED)


def _applied(op: Op, type: TensorType, operands: Sequence[Contents]) -> Contents | None:
    """None unless the elements are the same whatever the symbolic sizes are."""
    spread = next((x.spread for x in operands if x.spread), None)
    if isinstance(op, core.Splat) and op.symbols():
        op, spread = core.Splat(op.value, _once(op.shape)), op.shape
    elif isinstance(op, core.View) and (spread or op.symbols()):
        domain, source = op.map.domain, op.map.source
        index = [0 if symbols_of(n) else i for i, n in zip(op.map.index, source, strict=True)]
        repeated = (i for i, n in zip(shape_index(domain), domain, strict=True) if symbols_of(n))
        if axes_of(*index) & axes_of(*repeated):
            return None
        op = core.View(IndexMap(_once(domain), _once(source), tuple(index)))
        spread = domain if symbols_of(*domain) else None
    elif spread and not isinstance(op, core.Elementwise | core.Cast):
        return None
    if op.symbols():
        return None
    return _contents(
        lambda: op.evaluate({}, *(x.array() for x in operands)), op, type, operands, spread
    )


def _once(shape: Shape) -> Shape:
    return tuple(1 if symbols_of(size) else size for size in shape)


def _derivation(symbol: Declaration, family: str) -> Rule:
    count = len(symbol.sorts) - symbol.sorts.count(Sort.Tensor)
    span = SourceSpan(__file__, "", 0, 0)

    def apply(type: TensorType, *args: Any) -> Contents | None:
        assert symbol.call is not None
        return _applied(symbol.call(*args[:count]), type, args[count:])

    *args, node = (Variable(number, sort) for number, sort in enumerate(symbol.columns))
    *known, result = (Variable(-1 - n, Sort.Contents) for n in range(len(args) - count + 1))
    helper = Declaration("apply", Kind.HELPER, (), Sort.Contents, "", apply)
    operands = zip(args[count:], known, strict=True)
    query = (
        RuleAtom(symbol, tuple(args), node, span),
        *(RuleAtom(vocab.CONTENTS, (x,), c, span) for x, c in operands),
        RuleAtom(helper, (node, *args[:count], *known), result, span),
    )
    action = RuleAtom(vocab.CONTENTS, (node,), result, span)
    name = f"know-contents-of-{symbol.name}"
    return Rule(name, family, "exact", "", query, (action,), span, builtin=True)
