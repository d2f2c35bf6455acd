"""Branches and loops: tasks that hold graphs of their own.

A body sees nothing of the graph around it. Whatever it uses from there, constants too, is an
operand of the region, so it stays live until the region has run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph, Port
from saturant.graph.interpreter import describe, interpret, require_check
from saturant.graph.ops.lists import At, Host, Task
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Shape, evaluate_shape, format_shape, symbol_name, symbols_of
from saturant.graph.sizes.valuation import Valuation

#: The trip count of a loop that has none.
UNBOUNDED = 2**63 - 1


class Runner(Protocol):
    def run(self, arrays: Sequence[Array], /) -> Sequence[Array]:
        """A body's outputs for its inputs."""


@dataclass(frozen=True, eq=False)
class Body:
    """A graph whose inputs are what its region hands it, and then some of the region's operands."""

    name: str
    graph: Graph
    captures: tuple[int, ...]
    """The positions of those operands."""

    compiled: ClassVar[Runner | None] = None
    """What runs it in place of the interpreter. It is no part of the body's value."""

    def link(self, compiled: Runner) -> None:
        vars(self)["compiled"] = compiled

    def run(self, arguments: Sequence[Array], operands: Sequence[Array]) -> Sequence[Array]:
        inputs = [*arguments, *(operands[position] for position in self.captures)]
        return self.compiled.run(inputs) if self.compiled else self._interpret(inputs)

    @property
    def captured(self) -> list[tuple[int, Port]]:
        """Each captured operand's position, with the input that it is."""
        ports = self.graph.inputs
        return list(zip(self.captures, ports[len(ports) - len(self.captures) :], strict=True))

    @cached_property
    def origins(self) -> dict[str, tuple[int, int]]:
        """For each symbol, an input and an axis whose size it is."""
        return {
            name: (position, axis)
            for position, port in enumerate(self.graph.inputs)
            for axis, size in enumerate(self.graph.nodes[port.node].type.shape)
            if (name := symbol_name(size)) is not None
        }

    def _interpret(self, inputs: Sequence[Array]) -> Sequence[Array]:
        graph = self.graph
        symbols = {name: inputs[at].shape[axis] for name, (at, axis) in self.origins.items()}
        for check in graph.checks:
            if symbols_of(check.left, check.right) <= symbols.keys():
                require_check(check, Valuation(symbols))
        for position, node in enumerate(graph.nodes):
            is_known = symbols_of(*node.type.shape) <= symbols.keys()
            if is_known and min(evaluate_shape(node.type.shape, symbols), default=0) < 0:
                raise InputError(f"{describe(graph, position)} would have a negative size")
        return interpret(graph, graph.roots, inputs, symbols)[: len(graph.outputs)]


@dataclass(frozen=True)
class ControlFlow(Task):
    """A task whose first operands are its own, and whose others are captured by its bodies."""

    bodies: tuple[Body, ...]
    is_continuous = True
    device = "region"

    @property
    def own_operands(self) -> int:
        raise NotImplementedError

    def input_shapes(self, body: Body, operands: Sequence[Shape]) -> list[Shape]:
        """The shapes with which it would first run a body, given those of its operands."""
        return [operands[position] for position in body.captures]

    def passed(self, result: int) -> list[int]:
        """The positions of the operands in whose memory a result may be left, with no copy."""
        return []


@dataclass(frozen=True)
class If(ControlFlow):
    """The outputs of the first body if the first operand is true, otherwise of the second."""

    own_operands = 1

    def passed(self, result: int) -> list[int]:
        found: dict[int, None] = {}
        for body in self.bodies:
            sources = with_passed(body.graph, [body.graph.outputs[result].node])
            found |= {at: None for at, port in body.captured if port.node in sources}
        return list(found)

    def run(self, *operands: Array) -> Sequence[Array]:
        body = self.bodies[0 if operands[0] else 1]
        try:
            return body.run((), operands)
        except InputError as error:
            raise type(error)(f"in its {body.name}: {error}") from None


@dataclass(frozen=True)
class OnCpu(ControlFlow):
    """A part of a program for a GPU that the CPU runs."""

    device = "cpu"
    own_operands = 0

    def run(self, *operands: Array) -> Sequence[Array]:
        return self.bodies[0].run((), operands)


@dataclass(frozen=True)
class Loop(ControlFlow):
    """Runs a body some number of times at most, and while it asks to go on.

    Its operands are that number, the carried tensors, the scanned ones, and an empty tensor for
    each stacked result, which is that result if no iteration runs. The body takes the iteration's
    number, the carried tensors and a slice of each scanned one. It gives the carried tensors, a
    slice of each stacked one and, if the loop `stops`, whether to go on.

    Of two bodies, the first runs the first iteration alone.
    """

    carried: int
    scanned: int
    stacked: int
    stops: bool
    numbers_by_size: bool
    """Whether the number i comes as an empty tensor of the shape [i, 0], and so is a size."""

    @property
    def own_operands(self) -> int:
        return 1 + self.carried + self.scanned + self.stacked

    def input_shapes(self, body: Body, operands: Sequence[Shape]) -> list[Shape]:
        state, scanned = operands[1 : 1 + self.carried], operands[1 + self.carried :]
        number, slices = (0, 0) * self.numbers_by_size, [x[1:] for x in scanned[: self.scanned]]
        return [number, *state, *slices, *super().input_shapes(body, operands)]

    def passed(self, result: int) -> list[int]:
        return [1 + result] * (result < self.carried)

    def run(self, *operands: Array) -> Sequence[Array]:
        trips, *rest = operands[: self.own_operands]
        state: Sequence[Array] = rest[: self.carried]
        scanned, empties = rest[self.carried :][: self.scanned], rest[self.carried + self.scanned :]
        if trips <= 0:
            return [x.copy() for x in (*state, *empties)]
        stacks: list[list[Array]] = [[] for _ in empties]
        for number in range(int(trips)):
            body = self.bodies[-1 if number else 0]
            arguments = [self._numbered(number), *state, *[x[number, ...] for x in scanned]]
            try:
                results = body.run(arguments, operands)
                for position, stack in enumerate(stacks, self.carried):
                    _push(stack, results[position], body, position)
            except InputError as error:
                raise type(error)(f"in iteration {number}: {error}") from None
            state = results[: self.carried]
            if self.stops and not results[-1]:
                break
        return [*state, *map(np.array, stacks)]

    def _numbered(self, number: int) -> Array:
        return np.empty((number, 0), np.bool_) if self.numbers_by_size else np.array(number, "i8")


def _push(stack: list[Array], x: Array, body: Body, output: int) -> None:
    if stack and x.shape != stack[0].shape:
        raise uneven_stack(body, output, x.shape, stack[0].shape)
    stack.append(x)


def uneven_stack(body: Body, output: int, shape: Shape, earlier: Shape) -> InputError:
    """The error for a slice that cannot be stacked on the earlier ones."""
    return InputError(
        f"the scan output {body.graph.outputs[output].name!r} has the shape "
        f"{format_shape(shape)}, but had {format_shape(earlier)} before"
    )


def with_passed(graph: Graph, tensors: Iterable[int]) -> tuple[int, ...]:
    """Some tensors, and then each in whose memory a region may have left one of them."""
    found, passed = list(tensors), set[int]()
    for tensor in found:
        if tensor < len(graph.nodes) and isinstance(op := graph.nodes[tensor].op, At):
            host = graph.nodes[tensor].inputs[0]
            if isinstance(region := getattr(graph.nodes[host].op, "task", None), ControlFlow):
                operands = {graph.task_operands(host)[at] for at in region.passed(op.position)}
                found += sorted(operands - passed)
                passed |= operands
    return tuple(found)


def regions_of(graph: Graph) -> Iterator[tuple[int, ControlFlow]]:
    """The graph's own regions, each with the position of its node."""
    for position, node in enumerate(graph.nodes):
        if isinstance(node.op, Host) and isinstance(node.op.task, ControlFlow):
            yield position, node.op.task


def bodies_of(graph: Graph) -> list[Body]:
    """The bodies of the graph's own regions."""
    return [body for _, region in regions_of(graph) for body in region.bodies]


def with_bodies(graph: Graph, change: Callable[[Body], Body]) -> Graph:
    """The graph with each body of its own regions replaced."""
    nodes = list(graph.nodes)
    for position, region in regions_of(graph):
        op = nodes[position].op
        assert isinstance(op, Host)
        task = replace(region, bodies=tuple(map(change, region.bodies)))
        nodes[position] = replace(nodes[position], op=replace(op, task=task))
    return replace(graph, nodes=tuple(nodes))
