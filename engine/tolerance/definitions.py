"""The operations that a rule spells out, and so what a named operation is made of."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Kind, Rule, RuleAtom, Term
from saturant.engine.language.rulebook import builtin_rules, is_required
from saturant.engine.language.stages import step
from saturant.graph.definitions import base
from saturant.graph.dtypes import FLOATS
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Op
from saturant.graph.types import TensorType


def value_of(term: Term, values: Mapping[Term, Any]) -> Any:
    """None if it is not known."""
    return term.value if isinstance(term, ConstantTerm) else values.get(term)


def operation(atom: RuleAtom, values: Mapping[Term, Any]) -> Op:
    """The operation of a constructor whose attributes are known."""
    assert atom.symbol.call is not None
    op: Op = atom.symbol.call(*(value_of(term, values) for term in atom.attributes))
    return op


@cache
def _expansions(constructor: str) -> list[tuple[Rule, RuleAtom]]:
    """The required rules that match the constructor and nothing else, each with its pattern."""
    found = []
    for rule in filter(is_required, builtin_rules().rules):
        tables = [
            atom for atom in rule.query if atom.symbol.kind is not Kind.HELPER and not atom.negated
        ]
        unites = rule.actions[-1].symbol is vocab.UNION
        if unites and [atom.symbol.name for atom in tables] == [constructor]:
            found.append((rule, tables[0]))
    return found


@lru_cache(1024)
def placements(op: Op, *operands: TensorType) -> frozenset[int]:
    """The nodes of a definition that find, from sizes alone, which elements it takes.

    How they round is part of what the operation means, and so is no error.
    """
    if not isinstance(op, base.Defined):
        return frozenset()
    graph = base.definition(op, *operands)
    steps = {
        at
        for at, node in enumerate(graph.nodes)
        if node.type.dtype not in FLOATS or node.op.name in ("Floor", "Ceil")
    }
    return frozenset(graph.needed(sorted(steps - base.varying(graph))))


@lru_cache(1024)
def definition(op: Op, *operands: TensorType) -> tuple[Node, ...]:
    """The nodes that an operation expands to. Its operands come first, and its result is last."""
    if isinstance(op, base.Defined):
        return base.definition(op, *operands).nodes
    constructor, attributes = vocab.spelling(op)
    for rule, pattern in _expansions(constructor):
        values: dict[Term, Any] = dict(zip(pattern.args, (*attributes, *operands), strict=True))
        fits = all(term.value == x for term, x in values.items() if isinstance(term, ConstantTerm))
        guards = (atom for atom in rule.query if atom.symbol.kind is Kind.HELPER)
        if fits and all(step(rule, atom, values) for atom in (pattern, *guards, *rule.actions)):
            break
    else:
        raise LookupError(f"no rule in rules/core expands {op}")
    nodes = [Node(core.Input(at, x), (), x) for at, x in enumerate(operands)]
    places = {term: at for at, term in enumerate(pattern.operands)}
    for atom in (atom for atom in rule.actions if atom.is_constructor):
        assert atom.result is not None
        inputs = tuple(places[term] for term in atom.operands)
        places[atom.result] = len(nodes)
        nodes.append(Node(operation(atom, values), inputs, values[atom.result]))
    return tuple(nodes)
