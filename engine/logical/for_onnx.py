"""The logical e-graph as another runtime sees it: names stay, and each operator is a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from saturant.engine.costs.candidate import Candidate, CostModel, Operand, name_of, price
from saturant.engine.costs.growth import Growth
from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.extraction.greedy import estimate
from saturant.engine.extraction.problem import Option, Problem
from saturant.engine.logical.space import ENode, LogicalSpace, tensor_nodes
from saturant.graph.definitions.base import Defined
from saturant.graph.errors import ModelError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import describe
from saturant.graph.ops import core, lists, named
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.target import Target
from saturant.graph.types import TensorType

Passes = Callable[[Op, TensorType, Sequence[TensorType]], int | None]
"""How many of the runtime's operators pass over the data for a node, or None if it has none."""

_SUBSUMED = 1e6
#: Each pass costs this share of the dearest node more, so that ties go to fewer operators.
_TIE = 1e-9


class PortableSpace(LogicalSpace):
    """The programs that are equal to a graph, and that a runtime has the operators for."""

    def __init__(self, graph: Graph, snapshot: Snapshot, passes: Passes) -> None:
        super().__init__(graph, snapshot)
        self._passes = cache(passes)
        self.nodes = [[] for _ in self.nodes]
        for eclass, node in tensor_nodes(snapshot):
            if self._passes_of(eclass, node) is not None:
                self.nodes[eclass].append(node)
        for nodes in self.nodes:
            # A reshape is free, but one that ends a definition would hide a broadcast's copy.
            if any(isinstance(node.op, Defined) for node in nodes):
                nodes[:] = (node for node in nodes if not _is_reshape(node.op))
        self._sort()

    def _folds(self, eclass: int, node: ENode) -> bool:
        is_constant = eclass in self._constant and self._constant.issuperset(node.children)
        return is_constant and bool(node.children) and eclass in self._folded

    def _passes_of(self, eclass: int, node: ENode) -> int | None:
        result, *operands = (self._types[x] for x in (eclass, *node.children))
        if any(x.is_list or x.encoding for x in (result, *operands)):
            return None
        folds = self._folds(eclass, node)
        if folds and node.op.core:
            return 0
        # A name that the runtime lacks is folded by its parts, which can then decode weights.
        passes = self._passes(node.op, result, tuple(operands))
        return passes and (0 if folds else passes)

    def problem(
        self, model: CostModel, target: Target, sizes: Symbols, growth: Growth | None = None
    ) -> Problem:
        value, larger = Valuation(sizes), Valuation(growth.sizes if growth else sizes)

        @cache
        def cost(op: Op, types: tuple[TensorType, ...], passes: int, folds: bool) -> float:
            at = partial(_candidate, op, types, passes, folds)
            return price(model, growth.marked(at(value), at(larger)) if growth else at(value))

        def own(eclass: int, node: ENode) -> tuple[float, int]:
            types = tuple(self._types[x] for x in (eclass, *node.children))
            passes = self._passes_of(eclass, node) or 0
            plain = cost(node.op, types, passes, self._folds(eclass, node))
            return plain * (_SUBSUMED if node.subsumed else 1), passes

        costs = [[own(eclass, n) for n in nodes] for eclass, nodes in enumerate(self.nodes)]
        tie = _TIE * (max((min(options)[0] for options in costs if options), default=0) or 1)
        classes = [
            [
                Option(plain + tie * (passes + 0.125), tuple(dict.fromkeys(node.children)))
                for node, (plain, passes) in zip(nodes, options, strict=True)
            ]
            for nodes, options in zip(self.nodes, costs, strict=True)
        ]
        outputs = [port.node for port in self._graph.outputs]
        problem = Problem(classes, tuple(dict.fromkeys(self._originals[x] for x in outputs)))
        self._require_a_way(problem, outputs)
        return problem

    def _require_a_way(self, problem: Problem, outputs: list[int]) -> None:
        choice, graph = estimate(problem), self._graph
        stuck = [x for x in outputs if choice[self._originals[x]] < 0]
        for at in graph.needed(stuck):
            if choice[self._originals[at]] < 0 and graph.nodes[at].op.name != "Pack":
                op, name = graph.nodes[at].op, describe(graph, at)
                name = name.replace("Host", op.task.name, 1) if isinstance(op, lists.Host) else name
                raise ModelError(f"{name} cannot be written as standard operators")

    def _needed(self, problem: Problem, choice: list[int]) -> tuple[list[int], list[int]]:
        """Another runtime makes its own checks, so no assert is kept."""
        return problem.needed(choice), []


def _is_reshape(op: Op) -> bool:
    return isinstance(op, named.Reshape) or (isinstance(op, core.View) and op.map.is_reshape)


def _candidate(
    op: Op, types: tuple[TensorType, ...], passes: int, folds: bool, value: Valuation
) -> Candidate:
    type, *inputs = types
    result, *operands = (Operand.of(x, value) for x in types)
    read = sum(x.bytes for x in operands)
    flops = max(value(op.flops(type, *inputs)), 0)
    node = Candidate.of("logical", op.kind, name_of(op, inputs), result, *operands)
    if folds:
        return replace(node, kind="constant", constant_bytes=max(result.bytes - read, 0))
    if op.kind in ("gather", "view"):
        read = result.bytes
    traffic = {"bytes_read": read * passes, "bytes_written": result.bytes * passes}
    return replace(node, flops=flops, launches=passes, **traffic)  # type: ignore[arg-type]
