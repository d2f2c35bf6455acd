"""The same program with other sizes in place of some symbols, or constants for some inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, Scalar
from saturant.graph.graph import Count, Graph, Node
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op
from saturant.graph.ops.lists import Task
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Expr, Shape, Size, Sum, Symbol, as_atom
from saturant.graph.sizes.maps import IndexMap, shape_axes


class Substitution:
    """Replaces symbols. If the result is ill-typed, `builder.source` says where."""

    def __init__(self, sizes: Mapping[str, Size]) -> None:
        self.builder = Builder()
        self._values: dict[Atom, Size] = {Symbol(name): size for name, size in sizes.items()}
        self._memo: dict[Expr, Size] = {}

    def of(self, value: Any) -> Any:
        """An operation, a type or a size, in the new terms."""
        if isinstance(value, Expr):
            if value not in self._memo:
                self._memo[value] = self._size(value)
            return self._memo[value]
        if isinstance(value, tuple):
            return tuple(map(self.of, value))
        if isinstance(value, IndexMap):
            return self._map(value)
        if isinstance(value, int | str | Task | RowStep | Scalar) or not is_dataclass(value):
            return value
        old = {field.name: getattr(value, field.name) for field in fields(value)}
        new = {name: self.of(x) for name, x in old.items()}
        return value if new == old else replace(value, **new)  # type: ignore[type-var]

    def _size(self, size: Expr) -> Size:
        if isinstance(atom := as_atom(size), Symbol):
            return self._values.get(atom, size)
        return ar.substitute(size, self._values)

    def _map(self, map: IndexMap) -> IndexMap:
        units: dict[Atom, Size] = {x: 0 for x in shape_axes(map.domain) if self.of(x.extent) == 1}
        index = tuple(ar.substitute(i, units) for i in map.index) if units else map.index
        return IndexMap(self.of(map.domain), self.of(map.source), self.of(index))

    def graph(
        self,
        graph: Graph,
        constants: Mapping[str, Array] | None = None,
        result: Callable[[str, int], int] = lambda name, node: node,
    ) -> Graph:
        """The program in the new terms, in which the inputs named in `constants` are those.

        `result` may put another tensor in the place of an output.
        """
        builder, new = self.builder, self._inputs(graph, constants or {})
        builder.constants.update(graph.constants)
        counts: dict[int, list[Count]] = defaultdict(list)
        for count in graph.counts:
            counts[count.node].append(count)
        for position, node in enumerate(graph.nodes):
            if position not in new:
                builder.source = next(iter(graph.sources[position]), "")
                new[position] = self._node(node, [new[x] for x in node.inputs])
            for count in counts.get(position, ()):
                moved = replace(count, node=new[position], typical=self.of(count.typical))
                if (size := builder.adopt(moved)) != Symbol(count.name).expr:
                    self._values[Symbol(count.name)] = size
        for position in graph.asserts:
            builder.require_valid(new[position], always=True)
        for check in graph.checks:
            builder.source = check.source
            require = builder.require_equal if check.equal else builder.require_at_most
            if (left := self.of(check.left)) != (right := self.of(check.right)):
                require(left, right)
        return builder.finish([(p.name, result(p.name, new[p.node])) for p in graph.outputs])

    def _inputs(self, graph: Graph, constants: Mapping[str, Array]) -> dict[int, int]:
        new = {}
        for port in graph.inputs:
            self.builder.source = port.name
            if port.name in constants:
                new[port.node] = self.builder.constant(constants[port.name])
            else:
                new[port.node] = self.builder.input(port.name, self.of(graph.nodes[port.node].type))
        return new

    def _node(self, node: Node, inputs: list[int]) -> int:
        op = self.of(node.op)
        if inputs and _only_renames(op, self.builder.shape(inputs[0])):
            return inputs[0]
        position = self.builder.add(op, *inputs)
        if isinstance(op, core.Concat) or not op.core:
            # The terms of a new sum may have merged, and then it has another form.
            for old, new in zip(node.type.shape, self.builder.shape(position), strict=True):
                if isinstance(atom := as_atom(old), Sum):
                    self._values[atom] = new
        return position


def _only_renames(op: Op, shape: Shape) -> bool:
    """Whether it was there to give a size another form, which is now the same."""
    if isinstance(op, named.Slice):
        return (op.start, op.step, op.extent) == (0, 1, shape[op.axis])
    return isinstance(op, named.Reshape) and op.shape == shape
