"""How the definitions of `graph/definitions` enter the logical e-graph.

Those of a program's own operations are loaded with it, each in the e-class of its name, so rules
take them for what the program wrote. An operation that a rule builds gets a rule that expands it.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from saturant.engine.egraph.egraph import DefiningNode, Snapshot
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Rule, RuleAtom, Sort, Variable
from saturant.engine.language.rulebook import LOGICAL, RuleBook
from saturant.engine.language.syntax import SourceSpan
from saturant.graph.definitions.base import Defined, definition, varying
from saturant.graph.definitions.unfolding import unfolded
from saturant.graph.graph import Graph, Node
from saturant.graph.sensitivity import has_floats, with_sensitivity
from saturant.graph.types import TensorType

_SPAN = SourceSpan(__file__, "", 0, 0)
#: How often saturation starts again, as expansions may lead rules to build further operations.
RESTARTS = 3


def for_rules(graph: Graph) -> Graph:
    """The graph with its sensitive nodes marked, and after them the nodes of its definitions."""
    whole, places = unfolded(graph)
    if whole is graph:
        return with_sensitivity(graph)
    whole = with_sensitivity(whole)
    pairs = zip(graph.nodes, places, strict=True)
    nodes = [replace(node, is_sensitive=whole.nodes[at].is_sensitive) for node, at in pairs]
    sources, position = list(graph.sources), {place: at for at, place in enumerate(places)}
    for place, node in enumerate(whole.nodes):
        parts = node.op, tuple(position[x] for x in node.inputs), node.type, node.is_sensitive
        if (own := position.setdefault(place, len(nodes))) == len(nodes):
            nodes.append(Node(*parts))
            sources.append(whole.sources[place])
        elif isinstance(nodes[own].op, Defined):
            nodes.append(DefiningNode(*parts, own))
            sources.append(())
    return replace(graph, nodes=tuple(nodes), sources=tuple(sources))


def with_expansions(
    graph: Graph, book: RuleBook, snapshot: Snapshot | None = None
) -> tuple[Graph, RuleBook] | None:
    """What to saturate to expand the defined operations that rules built. None if none is new.

    Before any rule has run, those are the variants that they will build, which spares a restart.
    """
    wanted = _unwritten(graph, snapshot) if snapshot else _variants(graph)
    rules, known = [], {rule.name for rule in book.rules}
    for op, types in sorted(set(wanted), key=repr):
        name = f"expand-{op.name}#{zlib.crc32(repr((op, types)).encode()):08x}"
        if name not in known:
            rules.append(_expansion(op, types, name))
            graph = _with_arithmetic(graph, definition(op, *types))
    return (graph, replace(book, rules=(*rules, *book.rules))) if rules else None


def _variants(graph: Graph) -> Iterator[tuple[Defined, tuple[TensorType, ...]]]:
    for node in graph.nodes:
        if isinstance(node.op, Defined):
            types = tuple(graph.nodes[x].type for x in node.inputs)
            yield from ((variant, types) for variant in node.op.variants(*types))


def _unwritten(
    graph: Graph, snapshot: Snapshot
) -> Iterator[tuple[Defined, tuple[TensorType, ...]]]:
    classes = snapshot.classes
    own = (node for node in graph.nodes if isinstance(node.op, Defined))
    written = {(node.op, tuple(classes[x] for x in node.inputs)) for node in own}
    types: dict[int, TensorType] = {}
    for name, cls in vocab.DEFINED.items():
        for args, _, _ in snapshot.rows(name):
            op, operands = cls(*args[: -len(cls.operands)]), args[-len(cls.operands) :]
            if (op, operands) not in written:
                types = types or {row.args[0]: row.result for row in snapshot.rows("type")}
                yield op, tuple(types[x] for x in operands)


def _expansion(op: Defined, types: Sequence[TensorType], name: str) -> Rule:
    nodes = definition(op, *types).nodes
    *terms, whole = (Variable(at, Sort.Tensor) for at in range(len(nodes) + 1))

    def call(node: Node, result: Variable) -> RuleAtom:
        constructor, values = vocab.spelling(node.op)
        symbol = vocab.TABLES[constructor]
        attributes = map(ConstantTerm, values, symbol.sorts)
        return RuleAtom(symbol, (*attributes, *(terms[x] for x in node.inputs)), result, _SPAN)

    pattern = call(Node(op, tuple(range(len(types))), nodes[-1].type), whole)
    typed = (
        RuleAtom(vocab.TYPE, (x,), ConstantTerm(type, Sort.Type), _SPAN)
        for x, type in zip(terms, types, strict=False)
    )
    built = map(call, nodes[len(types) :], terms[len(types) :])
    actions = (*built, RuleAtom(vocab.UNION, (whole, terms[-1]), None, _SPAN))
    return Rule(name, LOGICAL.required, "exact", "", (pattern, *typed), actions, _SPAN, True)


def _with_arithmetic(graph: Graph, definition: Graph) -> Graph:
    """With a definition's arithmetic on sizes, as sensitive nodes: it may end in an index."""
    nodes, position, others = list(graph.nodes), dict[int, int](), varying(definition)
    for at, node in enumerate(definition.nodes):
        if at not in others:
            position[at] = len(nodes)
            inputs = tuple(position[x] for x in node.inputs)
            nodes.append(Node(node.op, inputs, node.type, bool(inputs) and has_floats(node.type)))
    return replace(graph, nodes=tuple(nodes), sources=graph.sources + ((),) * len(position))
