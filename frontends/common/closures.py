"""Builds the body of a region, and brings into it what it uses of the graph around it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Shape, Size, Symbol, as_atom, symbol, symbols_of
from saturant.graph.tasks.control_flow import Body
from saturant.graph.types import TensorType


class Closure:
    """A body under construction, `depth` regions deep, which keeps its symbols apart."""

    def __init__(self, outer: Builder, depth: int) -> None:
        self.builder = Builder()
        self._outer, self._depth = outer, depth
        self._outer_names: dict[str, str] = {}
        self._captured: dict[int, int] = {}
        """The outer node behind each captured input, by its provisional, negative position."""

    def symbol(self, name: str) -> Size:
        """A size that only the body knows."""
        return symbol(f"{name}^{self._depth}")

    def inside(self, size: Size) -> Size:
        """An outer size in the body's terms. Counts are renamed, as the body has its own."""
        names: dict[Atom, Size] = {}
        for name in symbols_of(size):
            inner = names[Symbol(name)] = self.symbol(name) if name[:1] == "#" else symbol(name)
            self._outer_names.update(dict.fromkeys(symbols_of(inner), name))
        return ar.substitute(size, names)

    def outside(self, size: Size) -> Size | None:
        """A size of the body in outer terms, or None if only running the body can tell it."""
        inner = symbols_of(size)
        if not inner <= self._outer_names.keys():
            return None
        return ar.substitute(size, {Symbol(n): symbol(self._outer_names[n]) for n in inner})

    def argument(self, name: str, dtype: DType, shape: Shape) -> Tensor:
        """The next of the inputs that the region hands to the body."""
        self.builder.source = name
        return Tensor(self.builder, self.builder.input(name, TensorType(dtype, shape)))

    def capture(self, x: Tensor) -> Tensor:
        """An outer tensor in the body. It becomes an operand only if its elements are used.

        What follows from constants, such as a tied weight, is built again, to be folded and packed.
        """
        nodes = self._outer.nodes
        steps = sorted(reachable([x.node], lambda at: nodes[at].inputs))
        if not all(_is_fixed(nodes[at]) for at in steps):
            self._captured[~x.node] = x.node
            type = TensorType(x.dtype, tuple(map(self.inside, x.shape)))
            return Tensor(self.builder, self.builder.add(core.Input(~x.node, type)))
        inner: dict[int, int] = {}
        for at in steps:
            if isinstance(op := nodes[at].op, core.Constant):
                self.builder.constants[op.digest] = self._outer.constants[op.digest]
            inner[at] = self.builder.add(op, *(inner[operand] for operand in nodes[at].inputs))
        return Tensor(self.builder, inner[x.node])

    def close(self, name: str, outputs: Iterable[tuple[str, Tensor]], operands: list[int]) -> Body:
        """The finished body. What it captures is appended to the region's `operands`."""
        graph = self.builder.finish((port, x.node) for port, x in outputs)
        nodes, sources, ports = list(graph.nodes), list(graph.sources), list(graph.inputs)
        found = {at: x for at, n in enumerate(nodes) if (x := self._source(n, graph)) is not None}
        for lacking in self._lacking(graph, [*(port.node for port in ports), *found]):
            # A size comes in as the shape of an empty tensor.
            found[len(nodes)] = self._outer.splat(
                0, DType.bool, (symbol(self._outer_names[lacking]), 0)
            )
            type = TensorType(DType.bool, (symbol(lacking), 0))
            nodes.append(Node(core.Input(0, type), (), type))
            sources.append((lacking,))
        for at in found:
            nodes[at] = replace(nodes[at], op=core.Input(len(ports), nodes[at].type))
            ports.append(Port(_unused(next(iter(sources[at]), "captured"), ports), at))
        known = {node: position for position, node in enumerate(operands)}
        operands += [node for node in dict.fromkeys(found.values()) if node not in known]
        closed = replace(
            graph, nodes=tuple(nodes), inputs=tuple(ports), constants={}, sources=tuple(sources)
        )
        return Body(name, closed, tuple(map(operands.index, found.values())))

    def _source(self, node: Node, graph: Graph) -> int | None:
        """The outer node behind a captured input or a constant."""
        if isinstance(node.op, core.Constant):
            self._outer.constants.setdefault(node.op.digest, graph.constants[node.op.digest])
            return self._outer.add(node.op)
        return self._captured.get(node.op.position) if isinstance(node.op, core.Input) else None

    def _lacking(self, graph: Graph, inputs: Sequence[int]) -> list[str]:
        """The symbols that the body uses, and that no axis of an input gives."""
        sizes = [size for node in graph.nodes for size in node.type.shape]
        sizes += [side for check in graph.checks for side in (check.left, check.right)]
        used = symbols_of(*sizes).union(*(node.op.symbols() for node in graph.nodes))
        atoms = (as_atom(size) for at in inputs for size in graph.nodes[at].type.shape)
        given = {atom.name for atom in atoms if isinstance(atom, Symbol)}
        return sorted(used - given - graph.count_nodes.keys())


def _is_fixed(node: Node) -> bool:
    """Whether a node of constant operands is a constant."""
    return not (isinstance(node.op, core.Input) or node.type.is_list or node.op.symbols())


def _unused(name: str, ports: Sequence[Port]) -> str:
    taken = {port.name for port in ports}
    while name in taken:
        name += "'"
    return name
