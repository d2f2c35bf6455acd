"""Rebuilds a program so that what was placed on the CPU is in regions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from saturant.engine.placement.costs import CPU, GPU
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.graph import Graph
from saturant.graph.sizes.expr import Symbol, as_atom, symbol, symbols_of
from saturant.graph.tasks.control_flow import Body, OnCpu
from saturant.graph.types import TensorType

_Place = tuple[int, int]


def partition(graph: Graph, makers: Mapping[_Place, int], constant: Collection[int]) -> Graph:
    """`makers` has the device that computes each tensor that is needed on each device."""
    return _Partition(graph, makers, constant).graph()


class _Partition:
    """A node's level counts the regions before it. One region holds all the work of a level."""

    def __init__(
        self, graph: Graph, makers: Mapping[_Place, int], constant: Collection[int]
    ) -> None:
        self._graph, self._makers, self._builder = graph, makers, Builder()
        self._new: dict[_Place, int] = {}
        made = {(tensor, device) for (tensor, _), device in makers.items()}
        made |= {(tensor, GPU) for tensor in (*constant, *(port.node for port in graph.inputs))}
        self._made = made
        self._levels: dict[int, list[_Place]] = defaultdict(list)
        levels: dict[_Place, int] = {}
        for place in sorted(made):
            # Regions are at odd levels, and everything else at even ones.
            level = max((levels[x] for x in self._needs(place)), default=0)
            levels[place] = level + (level % 2 != self._is_in_region(place))
            self._levels[levels[place]].append(place)
        self._exported = {x for p in made for x in self._operands(p) if levels[x] != levels[p]}
        self._exported.update(self._source(port.node, GPU) for port in graph.outputs)

    def _source(self, tensor: int, device: int) -> _Place:
        return tensor, self._makers.get((tensor, device), GPU)

    def _home(self, tensor: int) -> _Place:
        """Where a tensor is made that only one device can make."""
        return tensor, GPU if (tensor, GPU) in self._made else CPU

    def _operands(self, place: _Place) -> list[_Place]:
        return [self._source(x, place[1]) for x in self._graph.nodes[place[0]].inputs]

    def _needs(self, place: _Place) -> list[_Place]:
        node = self._graph.nodes[place[0]]
        counters = self._graph.behind(node.op.symbols())
        return [*self._operands(place), *(self._home(x) for x in counters)]

    def _is_in_region(self, place: _Place) -> bool:
        node = self._graph.nodes[place[0]]
        return place[1] == CPU and not (node.type.is_list or node.op.lists)

    def graph(self) -> Graph:
        graph, builder = self._graph, self._builder
        builder.constants.update(graph.constants)
        for port in graph.inputs:
            builder.source = port.name
            self._new[port.node, GPU] = builder.input(port.name, graph.nodes[port.node].type)
        for level in sorted(self._levels):
            if level % 2:
                self._region(self._levels[level])
                continue
            for place in self._levels[level]:
                if place not in self._new:
                    self._new[place] = self._copy(builder, place, self._new)
        for count in graph.counts:
            builder.adopt(replace(count, node=self._new[self._home(count.node)]))
        for position in graph.asserts:
            builder.require_valid(self._new[self._home(position)], always=True)
        outputs = [(x.name, self._new[self._source(x.node, GPU)]) for x in graph.outputs]
        return replace(builder.finish(outputs), checks=graph.checks)

    def _copy(self, builder: Builder, place: _Place, new: Mapping[_Place, int]) -> int:
        builder.source = next(iter(self._graph.sources[place[0]]), "")
        return builder.add(self._graph.nodes[place[0]].op, *(new[x] for x in self._operands(place)))

    def _region(self, members: Sequence[_Place]) -> None:
        nodes, outer, inner = self._graph.nodes, self._builder, Builder()
        taken = dict.fromkeys(x for p in members for x in self._operands(p) if x not in members)
        types = [nodes[tensor].type for tensor, _ in taken]
        operands = [self._new[place] for place in taken]
        # A body learns each size from an input, so one that no operand shows comes as an empty one.
        sizes = [size for type in types for size in type.shape]
        used = symbols_of(*sizes).union(*(nodes[tensor].op.symbols() for tensor, _ in members))
        shown = {atom.name for atom in map(as_atom, sizes) if isinstance(atom, Symbol)}
        for name in sorted(used - shown):
            types.append(TensorType(DType.bool, (symbol(name), 0)))
            operands.append(outer.splat(0, DType.bool, types[-1].shape))
        ports = [inner.input(f"operand{at}", type) for at, type in enumerate(types)]
        new = dict(zip(taken, ports, strict=False))
        for place in members:
            new[place] = self._copy(inner, place, new)
        results = [place for place in members if place in self._exported]
        body = inner.finish((f"result{at}", new[place]) for at, place in enumerate(results))
        task = OnCpu((Body("body", body, tuple(range(len(operands)))),))
        outer.source = inner.source
        given = outer.host(task, operands, lambda _: [nodes[tensor].type for tensor, _ in results])
        self._new.update(zip(results, given, strict=True))
