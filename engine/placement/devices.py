"""Chooses the device of each operation in a program for a GPU, and so its transfers.

It comes before the other e-graphs. What stays on the CPU becomes a region, which is compiled as a
program of its own, with the CPU's encodings and a pool in its memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing

from saturant.engine.costs.candidate import CostModel, price
from saturant.engine.egraph.isolation import trusted_session
from saturant.engine.extraction.extractors import extract
from saturant.engine.extraction.problem import Option, Problem
from saturant.engine.language.plain import PLACEMENT
from saturant.engine.language.scope import FOLDER
from saturant.engine.placement.costs import CPU, GPU, DeviceWork
from saturant.engine.placement.partition import partition
from saturant.graph.graph import Graph
from saturant.graph.ops import core, lists

RULES = FOLDER / PLACEMENT / "devices.egg"


def place(
    graph: Graph,
    models: Sequence[CostModel],
    sizes: Mapping[str, int],
    extractor: str,
    seconds: float,
) -> Graph:
    """The program, with regions for the CPU. `models` are the GPU's and the CPU's."""
    facts = _Facts(graph)
    if not facts.tasks:  # Arguments and results are on the GPU, so nothing else is worth a trip.
        return graph
    rows = facts.saturate()
    work = DeviceWork(graph, sizes)
    places = {eclass: (args[0], args[1]) for args, eclass, _ in (*rows["At"], *rows["Made"])}
    numbers = {(args[0], args[1]): eclass for args, eclass, _ in rows["At"]}
    classes: list[list[Option]] = [[] for _ in places]
    for (tensor, device), eclass, _ in rows["Made"]:
        cost = price(models[device], work.compute(tensor, device)) * (tensor not in facts.fixed)
        operands = (numbers[x, device] for x in facts.operands(tensor))
        classes[eclass].append(Option(cost, tuple(operands)))
    for (made,), eclass, _ in rows["Kept"]:
        classes[eclass].append(Option(0.0, (made,)))
    for (made, device), eclass, _ in rows["Transfer"]:
        cost = price(models[GPU], work.transfer(places[made][0], device))
        classes[eclass].append(Option(cost, (made,)))
    for options in classes:  # The GPU wins a tie, and egglog's order of rows breaks none.
        options.sort(key=lambda option: [places[child][1] for child in option.children])
    problem = Problem(classes, tuple(numbers[x] for x in facts.wanted))
    found = extract(problem, extractor, seconds).choice
    choice = min([0] * len(classes), found, key=problem.cost)
    makers = {
        places[eclass]: places[classes[eclass][choice[eclass]].children[0]][1]
        for eclass in set(numbers.values()).intersection(problem.needed(choice))
    }
    moved = any(device == CPU and x not in facts.tasks for (x, _), device in makers.items())
    return partition(graph, makers, facts.constant) if moved else graph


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

    def _is_portable(self, tensor: int) -> bool:
        node = self._graph.nodes[tensor]
        has_list = node.type.is_list or node.op.lists
        return not (has_list or tensor in self.fixed or tensor in self._pinned)

    def saturate(self) -> Mapping[str, list[tuple[list[int], int, bool]]]:
        tensors = [x for x in range(len(self._graph.nodes)) if x not in self.constant]
        relations: dict[str, Sequence[Sequence[int]]] = {
            "uses": [(t, x) for t in tensors for x in self.operands(t)],
            "able": [
                *((t, GPU) for t in tensors if t not in self.tasks),
                *((t, CPU) for t in tensors if self._is_portable(t)),
            ],
            "wanted": self.wanted,
            "task": [(t,) for t in sorted(self.tasks)],
        }
        with closing(trusted_session()) as session:
            session.execute([RULES.read_text("utf-8")])
            for name, rows in relations.items():
                session.insert(name, rows)
            while session.iterate(PLACEMENT)[0]:
                pass
            return session.rows(["At", "Made", "Kept", "Transfer"])
