"""The logical e-graph as an extraction problem, and a choice in it as a Graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from saturant.engine.costs.candidate import CostModel, name_of
from saturant.engine.costs.growth import Growth
from saturant.engine.costs.logical import Guesses, NodeKind
from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.extraction.problem import Choice, Option, Pick, Problem
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Sort
from saturant.graph.graph import Count, Graph, Node, Port
from saturant.graph.ops import core, lists
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.target import Target
from saturant.graph.types import TensorType

#: A subsumed node stays in the problem at this multiple of its cost, so that a plan always exists.
_SUBSUMED = 1e6


class ENode(NamedTuple):
    op: Op
    children: tuple[int, ...]
    subsumed: bool = False


@dataclass(frozen=True)
class Optimised:
    """The chosen program, made of core operations. Each output is a node of its own."""

    graph: Graph
    folded: frozenset[int]
    """The nodes that are evaluated at compile time."""
    classes: tuple[int, ...]
    """The e-class that each node computes."""


class LogicalSpace:
    """Every program that the rules found equal to a graph."""

    TABLES = (*vocab.TENSOR_CONSTRUCTORS, "type", "is-constant", "folded", "item")

    def __init__(self, graph: Graph, snapshot: Snapshot, sensitive: Container[int] = ()) -> None:
        self._graph = graph
        self._originals = snapshot.classes
        self._written = set(snapshot.classes)
        self._types: dict[int, TensorType] = {r.args[0]: r.result for r in snapshot.rows("type")}
        self._constant = {row.args[0] for row in snapshot.rows("is-constant")}
        self._sensitive = sensitive
        self._folded = {row.args[0] for row in snapshot.rows("folded")}
        self.nodes: list[list[ENode]] = [[] for _ in range(max(self._types, default=-1) + 1)]
        hosts = {row.result for row in snapshot.rows("Host")}
        for eclass, node in tensor_nodes(snapshot):
            if node.op.core and (not isinstance(node.op, lists.At) or node.children[0] in hosts):
                self.nodes[eclass].append(node)
        self._sort()

    def _sort(self) -> None:
        """Order each class by content alone, the program's own node first.

        egglog's order of rows differs between its versions, and must not break a tie.
        """
        rank: dict[int, int] = {}
        for eclass in self._originals:
            rank.setdefault(eclass, len(rank))
        users: dict[int, set[int]] = defaultdict(set)
        for eclass, nodes in enumerate(self.nodes):
            for child in (child for node in nodes for child in node.children):
                users[child].add(eclass)
        text = cache(repr)

        def key(node: ENode) -> tuple[list[int], str]:
            return [rank.get(child, -1) for child in node.children], text(node.op)

        frontier = set(range(len(self.nodes)))
        while frontier:
            keys = {}
            for eclass in frontier - rank.keys():
                ready = [key(n) for n in self.nodes[eclass] if all(c in rank for c in n.children)]
                if ready:
                    keys[eclass] = min(ready)
            for eclass in sorted(keys, key=keys.__getitem__):
                rank[eclass] = len(rank)
            frontier = {user for eclass in keys for user in users[eclass]}
        own = {(n.op, tuple(self._originals[x] for x in n.inputs)) for n in self._graph.nodes}
        for nodes in self.nodes:
            if len(nodes) > 1:
                nodes.sort(key=lambda node: (node[:2] not in own, key(node)))

    def type_of(self, eclass: int) -> TensorType:
        return self._types[eclass]

    def title(self, eclass: int, node: ENode) -> str:
        """A node's operation, with the role of its result's encoding."""
        name = name_of(node.op, [self._types[child] for child in node.children])
        encoding = self._types[eclass].encoding
        return f"{name}<{encoding.role}>" if encoding else name

    def is_constant(self, eclass: int) -> bool:
        return eclass in self._constant

    def is_written(self, eclass: int) -> bool:
        """Whether the source computes it."""
        return eclass in self._written

    def between(self, nodes: Iterable[int], others: Iterable[int]) -> set[int]:
        """The e-classes of some of the source's nodes, and what follows, short of some others."""
        found, ends = ({self._originals[at] for at in side} for side in (nodes, others))
        users: dict[int, list[int]] = defaultdict(list)
        for eclass, own in enumerate(self.nodes) if found else ():
            for child in (x for node in own if eclass not in ends for x in node.children):
                users[child].append(eclass)
        return set(reachable(found, users.__getitem__))

    def node(self, eclass: int, position: int, inputs: tuple[int, ...]) -> Node:
        """A member of an e-class as a node of a graph."""
        op = self.nodes[eclass][position].op
        return Node(op, inputs, self._types[eclass], eclass in self._sensitive)

    def _folds(self, eclass: int, node: ENode) -> bool:
        """A view stays a view of what is folded, so that a broadcast is never stored."""
        computes = bool(node.children) and not isinstance(node.op, core.View)
        return computes and eclass in self._folded and self._constant.issuperset(node.children)

    def _is_weights(self, eclass: int, user: ENode) -> bool:
        """Whether an operand is a constant. A table that is only broadcast takes no memory."""
        views = (node.op for node in self.nodes[eclass] if isinstance(node.op, core.View))
        is_repeated = isinstance(user.op, core.Gather) and any(x.map.is_broadcast for x in views)
        return eclass in self._constant and not is_repeated

    def _trimmed(self) -> set[int]:
        """The classes that a `Before` chooses for."""
        before, where = core.Elementwise("Before"), core.Elementwise("Where")
        nodes = [(eclass, node) for eclass, found in enumerate(self.nodes) for node in found]
        flags = {eclass for eclass, node in nodes if node.op == before}
        return {eclass for eclass, x in nodes if x.op == where and x.children[0] in flags}

    @cached_property
    def kinds(self) -> list[list[NodeKind]]:
        """For each node. Equal kinds are one object."""
        trimmed, known = self._trimmed(), dict[tuple[Any, ...], NodeKind]()
        # A product or a lookup pays for a plain constant that it reads, and a fold needs none held.
        held = {
            child
            for eclass, nodes in enumerate(self.nodes)
            for node in nodes
            if not (isinstance(node.op, core.Contract | core.Gather) or self._folds(eclass, node))
            for child in node.children
        }
        held.update(self._originals[root] for root in self._graph.roots)

        def kind(eclass: int, node: ENode) -> NodeKind:
            types = tuple(self._types[x] for x in (eclass, *node.children))
            constant = tuple(self._is_weights(child, node) for child in node.children)
            folds, trims = self._folds(eclass, node), not trimmed.isdisjoint(node.children[:1])
            is_held = folds and (eclass in held or types[0].encoding is not None)
            key = node.op, types, constant, folds, is_held, trims
            return known.get(key) or known.setdefault(key, NodeKind(*key))

        return [[kind(eclass, node) for node in nodes] for eclass, nodes in enumerate(self.nodes)]

    @cached_property
    def subsumed(self) -> set[Pick]:
        nodes = enumerate(self.nodes)
        return {(c, at) for c, own in nodes for at, node in enumerate(own) if node.subsumed}

    def problem(
        self, model: CostModel, target: Target, sizes: Symbols, growth: Growth | None = None
    ) -> Problem:
        return self.priced(Guesses(model, target, sizes, growth))

    def priced(self, guesses: Guesses) -> Problem:
        classes = [
            [
                Option(guesses.likely(kind) * (_SUBSUMED if node.subsumed else 1), self.needs(node))
                for node, kind in zip(nodes, kinds, strict=True)
            ]
            for nodes, kinds in zip(self.nodes, self.kinds, strict=True)
        ]
        roots = dict.fromkeys(self._originals[root] for root in self._graph.roots)
        return Problem(classes, tuple(roots))

    def needs(self, node: ENode) -> tuple[int, ...]:
        """The e-classes that count the sizes in a node's attributes, and its operands."""
        counted = self._graph.behind(node.op.symbols()) if self._graph.counts else ()
        return tuple(dict.fromkeys([*(self._originals[at] for at in counted), *node.children]))

    def _needed(self, problem: Problem, choice: Choice) -> tuple[list[int], list[int]]:
        """The classes of the chosen program in order, and the asserts that still guard one."""
        graph, originals = self._graph, self._originals
        outputs = [originals[port.node] for port in graph.outputs]
        live = set(problem.needed(choice, outputs))
        used = set(graph.needed(port.node for port in graph.outputs)) if graph.asserts else ()
        asserts = [
            originals[x]
            for x in graph.asserts
            if originals[graph.guarded(x)] in live or graph.guarded(x) not in used
        ]
        # A check stays even if nothing reads its count any longer: `x[:a][:b]` rests on a's.
        checked = [originals[x] for x in graph.checked]
        return problem.needed(choice, [*asserts, *checked, *outputs]), asserts

    def chosen(self, problem: Problem, choice: Choice) -> Optimised:
        graph = self._graph
        nodes = [graph.nodes[port.node] for port in graph.inputs]
        classes = [self._originals[port.node] for port in graph.inputs]
        position = {eclass: at for at, eclass in enumerate(classes)}
        constant: set[int] = set()
        folded: set[int] = set()
        needed, asserts = self._needed(problem, choice)
        for eclass in needed:
            node = self.nodes[eclass][choice[eclass]]
            if isinstance(node.op, core.Input):
                position[eclass] = node.op.position
                continue
            inputs = tuple(position[child] for child in node.children)
            position[eclass] = at = len(nodes)
            nodes.append(self.node(eclass, choice[eclass], inputs))
            classes.append(eclass)
            if eclass in self._constant and constant.issuperset(inputs):
                constant.add(at)
                if self._folds(eclass, node):
                    folded.add(at)
        counts = tuple(self._counts(nodes, classes, position))
        outputs: list[Port] = []
        taken: set[int] = set()
        for number, port in enumerate(graph.outputs):
            at = position[self._originals[port.node]]
            is_given = (
                isinstance(nodes[at].op, core.Input | core.Constant | lists.At) or at in folded
            )
            if is_given or at in taken:
                nodes.append(Node(core.Copy(number), (at,), nodes[at].type))
                classes.append(classes[at])
                at = len(nodes) - 1
            taken.add(at)
            outputs.append(Port(port.name, at))
        digests = {node.op.digest for node in nodes if isinstance(node.op, core.Constant)}
        optimised = replace(
            graph,
            nodes=tuple(nodes),
            inputs=tuple(Port(port.name, at) for at, port in enumerate(graph.inputs)),
            outputs=tuple(outputs),
            constants={name: array for name, array in graph.constants.items() if name in digests},
            sources=self._sources(nodes, classes),
            counts=counts,
            asserts=tuple(dict.fromkeys(position[eclass] for eclass in asserts)),
        )
        return Optimised(optimised, frozenset(folded), tuple(classes))

    def _counts(
        self, nodes: list[Node], classes: list[int], position: dict[int, int]
    ) -> list[Count]:
        """The counts that are left. A task's result is added if only its size is used."""
        counts = []
        for count in self._graph.counts:
            eclass, node = self._originals[count.node], self._graph.nodes[count.node]
            is_result = count.axis is not None and eclass not in position
            if is_result and (host := position.get(self._originals[node.inputs[0]])) is not None:
                position[eclass] = len(nodes)
                nodes.append(replace(node, inputs=(host,)))
                classes.append(eclass)
            if eclass in position:
                counts.append(replace(count, node=position[eclass]))
        return sorted(counts, key=lambda count: count.node)

    def _sources(self, nodes: list[Node], classes: list[int]) -> tuple[tuple[str, ...], ...]:
        """A node has the sources of its e-class, encoded or not, or else those of its user."""
        by_class: dict[int, tuple[str, ...]] = defaultdict(tuple)
        for eclass, names in zip(self._originals, self._graph.sources, strict=True):
            by_class[eclass] += names
        for eclass in list(by_class):
            for node in self.nodes[eclass]:
                if isinstance(node.op, core.UnsetEncoding):
                    by_class[node.children[0]] += by_class[eclass]
        sources = [tuple(dict.fromkeys(by_class[eclass])) for eclass in classes]
        for at in reversed(range(len(nodes))):
            for operand in nodes[at].inputs:
                if nodes[operand].inputs and not sources[operand]:
                    sources[operand] = sources[at][:1]
        return tuple(sources)


def tensor_nodes(snapshot: Snapshot) -> Iterator[tuple[int, ENode]]:
    """Every tensor node, named operations too, with its e-class."""
    items: dict[int, dict[int, int]] = {row.result: {} for row in snapshot.rows("Pack")}
    for (eclass, position, item), _, _ in snapshot.rows("item"):
        items[eclass][position] = item
    for eclass, found in items.items():
        yield eclass, ENode(lists.Pack(len(found)), tuple(map(found.__getitem__, sorted(found))))
    for name, symbol in vocab.TENSOR_CONSTRUCTORS.items():
        if name == "Pack":
            continue
        assert symbol.call is not None
        count, make = len(symbol.sorts) - symbol.sorts.count(Sort.Tensor), cache(symbol.call)
        for args, eclass, subsumed in snapshot.rows(name):
            yield eclass, ENode(make(*args[:count]), args[count:], subsumed)
