"""A program as a list of typed nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field, fields, is_dataclass
from functools import cached_property

from saturant.graph.dtypes import Array
from saturant.graph.ops.base import Op
from saturant.graph.ops.core import Cast, Elementwise
from saturant.graph.ops.lists import At
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Size, symbols_of
from saturant.graph.types import TensorType

#: The last input of a graph that draws random numbers, which the program gives and not its caller.
#: It is a u64[2]: a seed, and the number of the call.
SEED = "#seed"


@dataclass(frozen=True)
class Node:
    """An operation on earlier nodes, which are given by their positions in the graph."""

    op: Op
    inputs: tuple[int, ...]
    type: TensorType
    is_sensitive: bool = field(default=False, compare=False)
    """Whether it has to be rounded as it is written. `sensitivity` says when."""


@dataclass(frozen=True)
class Port:
    """A named input or output."""

    name: str
    node: int


@dataclass(frozen=True)
class Check:
    """A fact about sizes that the program needs: `left == right`, or `left <= right`."""

    left: Size
    right: Size
    equal: bool
    source: str
    """The source operation that needs it."""


@dataclass(frozen=True)
class Count:
    """A symbol whose value is known once a node has been computed.

    It is the last element of that i64 tensor, and must not be negative. With an `axis` it is
    instead a size of the tensor, which is then one of a `Host`'s results.
    """

    name: str
    node: int
    typical: Size
    """A guess at its value, for costs, in terms of earlier symbols."""
    axis: int | None = None


@dataclass(frozen=True)
class Declared:
    """An input or output as an ONNX model states it. A size with no name is None."""

    name: str
    type: str
    """Such as "float"."""
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class ModelHeader:
    """What an ONNX model says of itself, which its clients ask for."""

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    overridable: tuple[Declared, ...] = ()
    """The constants in whose place a call may feed other values."""
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    metadata: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    """An immutable program. Each symbol is a count or, by itself, a dimension of some input."""

    nodes: tuple[Node, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    checks: tuple[Check, ...]
    constants: Mapping[str, Array]
    """The read-only arrays of the `Constant` nodes, by digest."""
    sources: tuple[tuple[str, ...], ...]
    """For each node, the names of the source operations that it came from."""
    counts: tuple[Count, ...] = ()
    """In the order of their nodes, each of which comes before all that use the count."""
    asserts: tuple[int, ...] = ()
    """The nodes that are computed for the errors that they raise, whether used or not."""
    aliases: tuple[tuple[str, str], ...] = ()
    """Outputs by name, each with an input whose memory it may share, as a session's cache does.

    A call that shares it starts with that input in the output's first corner.
    """
    header: ModelHeader | None = None

    @property
    def is_random(self) -> bool:
        return bool(self.inputs) and self.inputs[-1].name == SEED

    @property
    def arguments(self) -> tuple[Port, ...]:
        """The inputs that a caller gives."""
        return self.inputs[:-1] if self.is_random else self.inputs

    @property
    def aliased(self) -> list[tuple[int, int]]:
        """The nodes of `aliases`."""
        outputs, inputs = ({p.name: p.node for p in side} for side in (self.outputs, self.inputs))
        return [(outputs[output], inputs[name]) for output, name in self.aliases]

    @cached_property
    def count_nodes(self) -> Mapping[str, int]:
        """The node behind each count."""
        return {count.name: count.node for count in self.counts}

    @cached_property
    def item_nodes(self) -> Mapping[int, list[tuple[int, int]]]:
        """For each list whose items are read, the nodes that do so, with their positions in it."""
        found: dict[int, list[tuple[int, int]]] = {}
        for at, node in enumerate(self.nodes):
            if isinstance(node.op, At):
                found.setdefault(node.inputs[0], []).append((at, node.op.position))
        return found

    @property
    def roots(self) -> list[int]:
        """What a call computes: the outputs, the asserts, and the counts that checks need."""
        return [*(port.node for port in self.outputs), *self.asserts, *self.checked]

    @property
    def checked(self) -> list[int]:
        """The nodes behind the counts that checks need."""
        sides = (side for check in self.checks for side in (check.left, check.right))
        return sorted({*self.behind(symbols_of(*sides))})

    def guarded(self, node: int) -> int:
        """The tensor that an assert is about, as it was before any cast."""
        node = self.nodes[node].inputs[0]
        while isinstance(self.nodes[node].op, Cast):
            node = self.nodes[node].inputs[0]
        return node

    def task_operands(self, host: int) -> tuple[int, ...]:
        """The tensors that a `Host` node's task is given."""
        return self.nodes[self.nodes[host].inputs[0]].inputs

    def behind(self, symbols: Iterable[str]) -> list[int]:
        """The nodes behind those of the symbols that are counts."""
        return sorted(self.count_nodes[name] for name in symbols if name in self.count_nodes)

    @property
    def symbols(self) -> list[str]:
        """The symbolic dimensions of the inputs, in order of name."""
        return sorted(symbols_of(*(n for p in self.inputs for n in self.nodes[p.node].type.shape)))

    def needed(self, roots: Iterable[int]) -> list[int]:
        """The nodes that `roots` depend on, themselves included, in order."""
        wanted = set(roots)
        for position in range(max(wanted, default=-1), -1, -1):
            if position in wanted:
                wanted.update(self.nodes[position].inputs)
                if self.counts:
                    wanted.update(self.behind(self.nodes[position].op.symbols()))
        return sorted(wanted)

    def __str__(self) -> str:
        lines = []
        for position, node in enumerate(self.nodes):
            shown = is_dataclass(node.op) and not isinstance(node.op, Elementwise)
            names = [x.name for x in fields(node.op)] if shown else []  # type: ignore[arg-type]
            words = [str(getattr(node.op, name)) for name in names if name != "type"]
            words += [f"t{operand}" for operand in node.inputs]
            lines.append(f"t{position}: {node.type} = {node.op.name}({', '.join(words)})")
        lines += [f"{count.name!r} is counted by t{count.node}" for count in self.counts]
        lines += [f"{port.name!r} = t{port.node}" for port in self.outputs]
        return "\n".join(lines)
