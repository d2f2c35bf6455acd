"""Finds the outputs that a model takes back as inputs, such as its key-value cache."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from saturant.graph.dtypes import DType
from saturant.graph.errors import OptionError
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.in_place import appended, first_parts
from saturant.graph.ops import core
from saturant.graph.substitution import Substitution

_PRESENT, _PASTS = re.compile("present(_key_values?)?"), ("past_key_values", "past")


def state_of(graph: Graph) -> dict[str, str]:
    """By output, the input that has its name with past for present, or that it appends to."""
    types = {port.name: graph.nodes[port.node].type for port in graph.inputs}
    fed: dict[str, str] = {}
    for port in (x for x in graph.outputs if _PRESENT.search(x.name)):
        type = graph.nodes[port.node].type
        for name in (_PRESENT.sub(past, port.name, count=1) for past in _PASTS):
            if name in types and (types[name].dtype, types[name].rank) == (type.dtype, type.rank):
                fed.setdefault(name, port.name)
    for position, (input, _) in appended(graph).items():
        if graph.outputs[position].name not in fed.values():
            fed.setdefault(graph.inputs[input].name, graph.outputs[position].name)
    return {output: name for name, output in fed.items()}


def with_aliases(graph: Graph) -> Graph:
    """The graph in which each output that appends to an input may share that input's memory."""
    pairs = appended(graph).items()
    aliases = tuple((graph.outputs[at].name, graph.inputs[x].name) for at, (x, _) in pairs)
    return replace(graph, aliases=aliases) if aliases else graph


def _caches(graph: Graph, dtype: DType) -> list[Port]:
    ports = (graph.outputs[position] for position in appended(graph))
    return [port for port in ports if graph.nodes[port.node].type.dtype is dtype]


def has_f16(graph: Graph) -> bool:
    """Whether it has a cache of f16."""
    return bool(_caches(graph, DType.f16))


def in_f16(graph: Graph) -> Graph:
    """The graph whose caches of f32 are f16: entries are rounded once, and widened where read."""
    if not (wide := _caches(graph, DType.f32)) and not has_f16(graph):
        raise OptionError(
            "kv_cache='f16' needs a cache: an output of f32 that appends to an input, "
            "along an axis whose size is symbolic"
        )
    copy = _Narrowing(graph, {at for port in wide for at in first_parts(graph, port.node)})
    # A graph from the compile cache has no arrays, and none is looked at.
    digests = (node.op.digest for node in graph.nodes if isinstance(node.op, core.Constant))
    outline = replace(graph, constants=dict.fromkeys(digests))  # type: ignore[arg-type]
    names = {port.name for port in wide}
    narrow = copy.graph(outline, result=lambda name, at: copy.narrow[at] if name in names else at)
    return replace(narrow, constants=graph.constants)


class _Narrowing(Substitution):
    """Copies a graph, with some inputs, slices and concatenations in f16."""

    def __init__(self, graph: Graph, nodes: Collection[int]) -> None:
        super().__init__({})
        self._nodes = {graph.nodes[at] for at in nodes}
        self.narrow: dict[int, int] = {}
        """For a tensor of the new graph that was widened, its source."""

    def _widened(self, node: int) -> int:
        self.narrow[wide := self.builder.cast(node, DType.f32)] = node
        return wide

    def _inputs(self, graph: Graph, constants: object) -> dict[int, int]:
        new = {}
        for port in graph.inputs:
            self.builder.source, node = port.name, graph.nodes[port.node]
            is_cache = node in self._nodes
            type = replace(node.type, dtype=DType.f16) if is_cache else node.type
            new[port.node] = self.builder.input(port.name, type)
        for at in (at for at in new if graph.nodes[at] in self._nodes):
            new[at] = self._widened(new[at])
        return new

    def _node(self, node: Node, inputs: list[int]) -> int:
        if node not in self._nodes:
            return super()._node(node, inputs)
        narrow = (self.narrow[x] if x in self.narrow else self._rounded(x) for x in inputs)
        return self._widened(super()._node(node, list(narrow)))

    def _rounded(self, node: int) -> int:
        return self.builder.cast(node, DType.f16)
