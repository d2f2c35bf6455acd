"""Finds the tensors in which a rounding error could grow to a whole unit, or to a whole result.

A tensor is sensitive if its value reaches a step, such as a floor or a comparison, or a
cancellation. Such a tensor is computed as the program wrote it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from saturant.graph.definitions.unfolding import unfolded
from saturant.graph.dtypes import ANY_FLOATS, HALVES, DType
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph, Node
from saturant.graph.interpreter import interpret
from saturant.graph.ops import core, jagged, lists, named
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.tasks.control_flow import ControlFlow
from saturant.graph.types import TensorType

_VIEWS = (core.View, named.Reshape, named.Transpose, named.Slice, named.Broadcast)

#: A sum rounds differently in each order once it has so many terms, with so many binary digits.
_DENSE_TERMS, _DENSE_DIGITS = 8, 16
_SAMPLES = 4096


def with_sensitivity(graph: Graph) -> Graph:
    """The graph with its sensitive nodes marked. A node that is marked already stays so."""
    return _marked(graph, _sensitive(graph))


def with_sensitive_outputs(graph: Graph) -> Graph:
    """The graph of a body whose region is sensitive."""
    return _marked(graph, {port.node for port in graph.outputs})


def _sensitive(graph: Graph) -> set[int]:
    """A defined operation is judged by its definition."""
    whole, places = unfolded(graph)
    found = _Analysis(whole).sensitive()
    return {at for at, place in enumerate(places) if place in found}


def _marked(graph: Graph, positions: set[int]) -> Graph:
    """A leaf is not computed, and stays as it is."""
    nodes = list(graph.nodes)
    for at in positions:
        if nodes[at].inputs and has_floats(nodes[at].type):
            nodes[at] = replace(nodes[at], is_sensitive=True)
    return replace(graph, nodes=tuple(nodes))


def has_floats(type: TensorType) -> bool:
    """Whether it is a tensor of floats, or a list with one."""
    items = type.items if isinstance(type, lists.ListType) else (type,)
    return any(item.dtype in ANY_FLOATS for item in items)


class _Analysis:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes = graph, graph.nodes
        self._varying = self._after(lambda x: isinstance(x.op, core.Input | lists.Host))

    def sensitive(self) -> set[int]:
        nodes = self._nodes
        # A loop feeds its results back, so a region that is sensitive inside is so as a whole.
        given = [at for at, x in enumerate(nodes) if x.is_sensitive or _has_sensitive_body(x)]
        steps = [at for at, node in enumerate(nodes) if self._is_step(node)]
        operands = [x for at in (*steps, *given) for x in nodes[at].inputs]
        # A negative number has only whole powers.
        powers = (x.inputs for x in nodes if x.op.name == "Pow")
        operands += (exponent for base, exponent in powers if not self._number(base) >= 0)
        cancelled, sums, alone = list[int](), list[int](), set[int]()
        # A cancellation is exact only of values whose last digits the source decides.
        approximated = self._after(self._is_approximated)
        rounded = approximated | self._after(lambda x: x.op.kind == "contract")
        for at, node in enumerate(nodes):
            place = self._cancellation(at)
            if mean := self._centring(node):
                alone.update(mean)
                # An element cancels its row's extreme, whatever its digits are.
                if not any(getattr(nodes[x].op, "function", "") in ("Max", "Min") for x in mean):
                    cancelled.append(node.inputs[0])
            elif place is not None and approximated.isdisjoint(nodes[place].inputs):
                cancelled += nodes[place].inputs
                sums.append(place)
            elif node.op.name == "Add" and approximated.isdisjoint(node.inputs):
                # Any term may be negative, and a quotient is exact wherever it can be.
                cancelled += (x for x in node.inputs if self._source(x).op.name == "Div")
            if isinstance(node.op, named.LayerNorm) and node.type.dtype is DType.f64:
                alone.add(at)  # Its mean has no wider dtype to be exact in.
            if node.op.name == "Div" and _is_whole(self._source(node.inputs[0])):
                alone.add(at)  # A rounding to decimals has to give the float that 0.07 does.
        found = self._before([*operands, *given], self._is_dense_product)
        found |= self._before(cancelled, rounded.__contains__) | alone
        found.update(at for at in sums if at not in rounded and self._follows_fraction(at))
        # Arithmetic on numbers alone is done once. Done two ways, it would unite two numbers.
        data = self._after(lambda x: isinstance(x.op, core.Input | core.Constant | lists.Host))
        found.update(
            at for at, x in enumerate(nodes) if at not in data and not isinstance(x.op, _VIEWS)
        )
        return found

    def _after(self, starts: Callable[[Node], bool]) -> set[int]:
        """The nodes that pass a test, and all that depend on their elements."""
        found: set[int] = set()
        for at, node in enumerate(self._nodes):
            is_empty = 0 in node.type.shape and not node.type.is_list
            if not is_empty and (starts(node) or not found.isdisjoint(node.inputs)):
                found.add(at)
        return found

    def _before(self, seeds: list[int], stops: Callable[[int], bool]) -> set[int]:
        """The floats that some nodes are computed from, themselves included, up to a stop."""
        found, wanted = set(), set(seeds)
        for at in range(max(wanted, default=-1), -1, -1):
            node = self._nodes[at]
            if at in wanted and has_floats(node.type) and not stops(at):
                found.add(at)
                wanted.update(node.inputs)
        return found

    def _shown(self, at: int) -> int:
        """The node whose elements a chain of views shows."""
        while isinstance(self._nodes[at].op, _VIEWS):
            (at,) = self._nodes[at].inputs
        return at

    def _source(self, at: int) -> Node:
        return self._nodes[self._shown(at)]

    def _number(self, at: int) -> float:
        """A splat's value. Anything else gives NaN, which no comparison holds of."""
        op = self._source(at).op
        return float(op.value.value) if isinstance(op, core.Splat) else math.nan

    def _is_step(self, node: Node) -> bool:
        """Whether its result can jump while its float operands move by a rounding."""
        if isinstance(node.op, lists.Host):
            return not node.op.task.is_continuous
        if node.type.is_list or isinstance(node.op, lists.At):
            return False
        if isinstance(node.op, jagged.SortRows):
            return has_floats(self._nodes[node.inputs[1]].type)
        if node.op.name == "IsNaN":  # Exporters ask this of attention, to find rows all hidden.
            return not isinstance(self._source(node.inputs[0]).op, named.Softmax)
        return _may_jump(node) or not has_floats(node.type)

    def _cancellation(self, at: int) -> int | None:
        """The node at which leading digits may cancel, if this one is or shows such a node."""
        node = self._nodes[at]
        row = FUNCTIONS.get(name := node.op.name)
        if name == "Sub" or (row and row.bounded):
            return at
        if isinstance(node.op, core.Cast) and node.op.dtype in HALVES:
            return at  # Likewise a tie between two halves needs an exact operand.
        if name == "Add":
            negative = (
                self._source(x).op.name == "Neg" or self._number(x) < 0 for x in node.inputs
            )
            return at if any(negative) else None
        if row and row.pole is not None:
            operand = self._nodes[at := self._shown(node.inputs[row.pole])]
            if operand.op.name == "Add" and not any(self._number(x) > 0 for x in operand.inputs):
                return at
        return None

    def _follows_fraction(self, at: int) -> bool:
        """Whether an operand was rounded as a constant was added, other than a whole number."""
        operands = (self._nodes[x] for x in self._nodes[at].inputs)
        terms = (x for sum in operands if sum.op.name in ("Add", "Sub") for x in sum.inputs)
        return any(x not in self._varying and not self._number(x).is_integer() for x in terms)

    def _centring(self, node: Node) -> list[int]:
        """For x less a reduction of itself, the nodes that lead from x to what is subtracted."""
        if node.op.name != "Sub":
            return []
        (x, at), path = node.inputs, []
        while at != x:
            step = self._nodes[at]
            if not isinstance(step.op, (*_VIEWS, core.Reduce, named.ReduceMean, core.Cast)) and (
                step.op.name != "Div" or step.inputs[1] in self._varying
            ):
                return []
            path.append(at)
            at = step.inputs[0]
        folds = (isinstance(self._nodes[at].op, core.Reduce | named.ReduceMean) for at in path)
        return path if any(folds) else []

    def _is_approximated(self, node: Node) -> bool:
        if _may_jump(node):
            return False
        if node.op.name == "Pow":
            return not self._number(node.inputs[1]).is_integer()
        if isinstance(node.op, named.Composite):
            return node.op.approximate
        if isinstance(node.op, named.ReduceLogSumExp):
            return True
        return isinstance(node.op, core.Elementwise) and FUNCTIONS[node.op.name].is_approximate

    def _is_dense_product(self, at: int) -> bool:
        """Whether it is a long sum with weights such as training gives.

        Each order of adding rounds that differently, so no input lands its result on a step.
        """
        if (node := self._nodes[at]).op.kind != "contract":
            return False
        each = node.op.flops(
            replace(node.type, shape=()), *(self._nodes[x].type for x in node.inputs)
        )
        if not isinstance(each, int) or (terms := each // 2) < _DENSE_TERMS:
            return False
        for weights in (x for x in node.inputs if x not in self._varying):
            try:
                (values,) = interpret(self._graph, [weights])
            except (InputError, LookupError):  # They have a bad index, or a symbolic size.
                continue
            if not values.size:
                continue
            places = np.random.default_rng(0).integers(values.size, size=_SAMPLES)
            sample = np.abs(values.flat[places].astype(np.float64))
            with np.errstate(all="ignore"):
                grid = 2.0 ** min(np.frexp(sample.max())[1] - _DENSE_DIGITS, 0)
                is_fine = (sample % grid > 0).any()
            if is_fine and np.count_nonzero(sample) * terms >= _DENSE_TERMS * _SAMPLES:
                return True
        return False


def _may_jump(node: Node) -> bool:
    """Whether it is a function or an activation that does not say that it is continuous."""
    laws = node.op if isinstance(node.op, named.Composite) else FUNCTIONS.get(node.op.name)
    return laws is not None and not laws.continuous


def _is_whole(node: Node) -> bool:
    return node.op.name in FUNCTIONS and FUNCTIONS[node.op.name].whole


def _has_sensitive_body(node: Node) -> bool:
    """Whether it is a region, and an input of one of its bodies is sensitive."""
    if not (isinstance(node.op, lists.Host) and isinstance(node.op.task, ControlFlow)):
        return False
    graphs = (body.graph for body in node.op.task.bodies)
    return any(_sensitive(x) & {port.node for port in x.inputs} for x in graphs)
