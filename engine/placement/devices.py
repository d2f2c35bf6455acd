"""Chooses the device of each operation in a program for a GPU, and so its transfers.

It comes before the other e-graphs. What stays on the CPU becomes a region, which is compiled as a
program of its own, with the CPU's encodings and a pool in its memory.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from saturant.engine.costs.candidate import CostModel, price
from saturant.engine.egraph.egraph import EGraph
from saturant.engine.extraction.extractors import extract
from saturant.engine.extraction.problem import Choice, Option, Problem
from saturant.engine.language.model import Declaration, Rule
from saturant.engine.placement import language
from saturant.engine.placement.costs import CPU, DEVICES, GPU, DeviceWork
from saturant.engine.placement.language import KEPT, MADE, ON, TRANSFER, placement_rules
from saturant.engine.placement.partition import partition
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core, lists

Price = Callable[[int, int], float]
"""Of a tensor, by its position, and a device."""


def place(
    graph: Graph,
    models: Sequence[CostModel],
    sizes: Mapping[str, int],
    extractor: str,
    seconds: float,
) -> Graph:
    """The program, with regions for the CPU. `models` are the GPU's and the CPU's."""
    if not any(isinstance(node.op, lists.Host) for node in graph.nodes):
        return graph  # Arguments and results are on the GPU, so nothing else is worth a trip.
    space, work = DeviceSpace(graph, placement_rules()), DeviceWork(graph, sizes)
    problem = space.problem(
        lambda tensor, device: price(models[device], work.compute(tensor, device)),
        lambda tensor, device: price(models[GPU], work.transfer(tensor, device)),
    )
    found = extract(problem, extractor, seconds).choice
    return space.placed(problem, min([0] * len(problem.classes), found, key=problem.cost))


class DeviceSpace:
    """Every way that some rules offer to spread a program over the two devices."""

    def __init__(self, graph: Graph, rules: Sequence[Rule], is_traced: bool = False) -> None:
        self._graph, self._facts = graph, _Facts(graph)
        # The rules ask nothing of an operation, and two equal tasks must stay two.
        nodes = [Node(core.Input(at, x.type), (), x.type) for at, x in enumerate(graph.nodes)]
        with EGraph(nodes, (), rules if is_traced else (), facts=self._facts.rows()) as egraph:
            while egraph.step(rules, rules):
                pass
            tables = (*language.CONSTRUCTORS, language.OFFERED)
            self.snapshot = egraph.snapshot([symbol.name for symbol in tables])
        self.positions = {eclass: at for at, eclass in enumerate(self.snapshot.classes)}
        """Of each tensor, by its e-class."""
        # The GPU wins a tie, and egglog's order of rows breaks none.
        self._places = sorted(
            (self.positions[row.args[0]], DEVICES.index(row.args[1]), symbol is ON, row.result)
            for symbol in (ON, MADE)
            for row in self.snapshot.rows(symbol.name)
            if row.args[1] in DEVICES
        )
        """By class of a problem: its tensor, its device, whether it is an `On`, its e-class."""

    def is_able(self, tensor: int, device: str) -> bool:
        """Whether a device has a kernel or a task for a tensor."""
        return device in self._facts.able(tensor) or (
            device == DEVICES[CPU] and tensor in self._facts.tasks
        )

    def problem(self, computing: Price, sending: Price) -> Problem:
        """Raises `LookupError` if the rules never asked for a tensor where it is needed."""
        facts, places = self._facts, self._places
        numbers = {place[-1]: at for at, place in enumerate(places)}
        held = {(x, device): at for at, (x, device, is_on, _) in enumerate(places) if is_on}

        def on(tensor: int, device: int) -> int:
            if (tensor, device) not in held:
                raise LookupError(f"nothing puts t{tensor} on {DEVICES[device]!r}")
            return held[tensor, device]

        classes: list[list[Option]] = [[] for _ in places]
        for options, (tensor, device, is_on, _) in zip(classes, places, strict=True):
            if not is_on:
                cost = computing(tensor, device) * (tensor not in facts.fixed)
                options.append(Option(cost, tuple(on(x, device) for x in facts.operands(tensor))))
        for symbol in (KEPT, TRANSFER):
            for args, eclass, _ in self.snapshot.rows(symbol.name):
                cost = sending(*places[numbers[eclass]][:2]) if symbol is TRANSFER else 0.0
                classes[numbers[eclass]].append(Option(cost, (numbers[args[0]],)))
        for options in classes:
            options.sort(key=lambda option: option.children)
        return Problem(classes, tuple(on(*x) for x in facts.wanted))

    def placed(self, problem: Problem, choice: Choice) -> Graph:
        """The program, with regions for what a choice leaves to the CPU."""
        places, facts = self._places, self._facts
        makers = {
            places[at][:2]: places[problem.classes[at][choice[at]].children[0]][1]
            for at in problem.needed(choice)
            if places[at][2]
        }
        moved = any(device == CPU and x not in facts.tasks for (x, _), device in makers.items())
        return partition(self._graph, makers, facts.constant) if moved else self._graph


class _Facts:
    """What the rules are told of a program."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        nodes = graph.nodes
        self.constant: set[int] = set()
        self.tasks: set[int] = set()
        for at, node in enumerate(nodes):
            if isinstance(node.op, lists.Host):
                self.tasks |= {at, node.inputs[0]}
            elif isinstance(node.op, lists.At) and isinstance(nodes[node.inputs[0]].op, lists.Host):
                self.tasks.add(at)
            elif node.type.is_static and not (isinstance(node.op, core.Input) or node.op.symbols()):
                is_known = self.constant.issuperset(node.inputs) and not node.type.is_list
                self.constant.update([at] * is_known)
        self.fixed = self.tasks | {port.node for port in graph.inputs}
        # A count's symbol and an assert's error belong to the outer program.
        self._pinned = {*graph.asserts, *(count.node for count in graph.counts)}
        needed = [port.node for port in graph.outputs]
        self.wanted = [(x, GPU) for x in dict.fromkeys(needed) if x not in self.constant]
        self.wanted += [(x, int(x in self.tasks)) for x in sorted(self._pinned - self.constant)]

    def operands(self, tensor: int) -> list[int]:
        inputs = dict.fromkeys(self._graph.nodes[tensor].inputs)
        return [x for x in inputs if x not in self.constant]

    def able(self, tensor: int) -> Sequence[str]:
        """The devices that have a kernel for a tensor."""
        if tensor in self.tasks:
            return ()
        node = self._graph.nodes[tensor]
        has_list = node.type.is_list or node.op.lists
        stays = has_list or tensor in self.fixed or tensor in self._pinned
        return [DEVICES[GPU]] if stays else DEVICES

    def rows(self) -> Mapping[Declaration, Sequence[Sequence[object]]]:
        tensors = [x for x in range(len(self._graph.nodes)) if x not in self.constant]
        return {
            language.HAS_OPERAND: [(t, x) for t in tensors for x in self.operands(t)],
            language.CAN_COMPUTE: [(t, device) for t in tensors for device in self.able(t)],
            language.IS_WANTED: [(t, DEVICES[device]) for t, device in self.wanted],
            language.IS_TASK: [(t,) for t in sorted(self.tasks)],
            language.CROSSES: [DEVICES, DEVICES[::-1]],
        }
