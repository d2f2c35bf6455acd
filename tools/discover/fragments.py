"""A model's costliest small subgraphs, each as a term in a domain of small tensors."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from saturant.engine.costs.logical import NodeKind
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Macro, Sort
from saturant.engine.language.scope import Scope
from saturant.graph.dtypes import ALL, DType, Scalar
from saturant.graph.errors import ModelError, OptionError
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Symbols
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes.expr import Size, evaluate
from saturant.graph.types import TensorType
from saturant.tools.discover.building import Assembler, is_pointwise
from saturant.tools.discover.enumeration import MAX_ELEMENTS, Domain, Stencil
from saturant.tools.discover.operations import signature, spell, spell_number
from saturant.tools.discover.terms import CONSTANT, Call, Tree, calls

#: The most operations in a subgraph, and the most tensors that it reads.
_OPERATIONS, _TENSORS = 4, 4

#: What a right side may use besides the left side's own operations.
_ARITHMETIC = ("Neg", "Abs", "Add", "Sub", "Mul", "Div", "Max", "Min")
_NUMBERS = ("0", "1", "-1", "2", "0.5")


class Fragment(NamedTuple):
    tree: Call
    domain: Domain


def fragments(
    graph: Graph,
    sizes: Symbols,
    price: Callable[[NodeKind], float],
    more: Sequence[Stencil],
    scope: Scope,
    expired: Callable[[], bool],
) -> list[Fragment]:
    """By the cost of all their occurrences. A right side may also use the operations in `more`."""
    reader = _FragmentReader(graph, sizes, scope)
    costs: dict[Fragment, float] = defaultdict(float)
    cones: dict[int, list[frozenset[int]]] = {}
    for at, node in enumerate(graph.nodes):
        if expired():
            break
        if reader.is_known[at] or not node.inputs or reader.stencil(node, lambda _: 2) is None:
            continue
        below = itertools.product(*([frozenset[int](), *cones.get(x, ())] for x in node.inputs))
        joined = dict.fromkeys(frozenset([at]).union(*parts) for parts in below)
        cones[at] = [cone for cone in joined if len(cone) <= _OPERATIONS]
        for cone in cones[at]:
            cost = sum(price(reader.kind(x)) for x in sorted(cone))
            for is_general in (True, False):
                if fragment := reader.fragment(at, cone, is_general, more):
                    costs[fragment] += cost
    return sorted(costs, key=lambda fragment: -costs[fragment] / len(calls(fragment.tree)))


class _FragmentReader:
    def __init__(self, graph: Graph, sizes: Symbols, scope: Scope) -> None:
        self._nodes, self._sizes, self._scope = graph.nodes, sizes, scope
        self._fits: dict[Fragment, bool] = {}
        self.is_known: list[bool] = []
        for node in graph.nodes:
            is_leaf = isinstance(node.op, core.Input)
            self.is_known.append(not is_leaf and all(self.is_known[x] for x in node.inputs))

    def kind(self, at: int) -> NodeKind:
        node = self._nodes[at]
        types = tuple(self._nodes[x].type for x in (at, *node.inputs))
        return NodeKind(node.op, types, tuple(self.is_known[x] for x in node.inputs), *[False] * 3)

    def stencil(self, node: Node, small: Callable[[Size], int]) -> Stencil | None:
        """None for an operation that terms cannot have."""
        is_hidden = isinstance(self._scope.get(node.op.name), Macro)
        if is_hidden or node.type.is_list or node.type.dtype not in ALL:
            return None
        values = () if isinstance(node.op, core.Elementwise) else vocab.spelling(node.op)[1]
        try:
            parameters = signature(node.op.name, self._scope).parameters
        except OptionError:
            return None
        pairs = list(zip(values, (x.sort for x in parameters), strict=True))
        if any(sort is Sort.Number and not isinstance(x, int) for x, sort in pairs):
            return None
        spelled = (spell([*map(small, x)] if s is Sort.Shape else x, s) for x, s in pairs)
        return Stencil(node.op.name, tuple(spelled), len(node.inputs))

    def fragment(
        self, root: int, cone: frozenset[int], is_general: bool, more: Sequence[Stencil]
    ) -> Fragment | None:
        """Its sizes are small, but equal and in order as they were. If it `is_general`, its first
        splat but 0 and 1 stands for any.
        """
        members = sorted(cone.union(*(self._nodes[at].inputs for at in cone)))
        if any(self._nodes[at].type.is_list for at in members):
            return None
        sizes = dict.fromkeys(size for at in members for size in self._nodes[at].type.shape)
        ranked = sorted((x for x in sizes if x != 1), key=lambda x: evaluate(x, self._sizes))
        small: dict[Size, int] = {size: at + 2 for at, size in enumerate(ranked)}
        is_flat = all(is_pointwise(self._nodes[at].op) for at in cone)
        tensors: dict[int, tuple[str, Any]] = {}
        splats: dict[Scalar, str] = {}

        def leaf(at: int, takes_splats: bool) -> Tree:
            node = self._nodes[at]
            if isinstance(node.op, core.Splat) and takes_splats:
                word = spell_number(node.op.value)
                stands = is_general and word not in ("0", "1") and CONSTANT not in splats.values()
                return splats.setdefault(node.op.value, CONSTANT if stands else word)
            shape = (24,) if is_flat else tuple(small.get(x, 1) for x in node.type.shape)
            type, name = TensorType(node.type.dtype, shape), f"t{len(tensors)}"
            value = core.Constant(name, type) if self.is_known[at] else type
            return tensors.setdefault(at, (name, value))[0]

        def call(at: int) -> Call:
            stencil = self.stencil(self._nodes[at], lambda size: small.get(size, 1))
            assert stencil is not None
            operands = self._nodes[at].inputs
            trees = (call(x) if x in cone else leaf(x, stencil.takes_splats) for x in operands)
            return Call(stencil.head, stencil.attributes, tuple(trees))

        tree = call(root)
        splat = next((value.dtype for value, word in splats.items() if word == CONSTANT), None)
        if len(tensors) > _TENSORS or (is_general and splat is None) or splat is DType.bool:
            return None
        own = (Stencil(x.head, x.attributes, len(x.operands)) for x in calls(tree))
        plain = (Stencil(name, (), FUNCTIONS[name].arity) for name in _ARITHMETIC)
        stencils = tuple(sorted({*own, *plain, *more}, key=str))
        words = dict.fromkeys([*_NUMBERS, *(x for x in splats.values() if x != CONSTANT)])
        literals = tuple((word, 1) for word in words)
        fragment = Fragment(tree, Domain(tuple(tensors.values()), stencils, literals, splat))
        if fragment not in self._fits:
            self._fits[fragment] = self._is_well_typed(fragment)
        return fragment if self._fits[fragment] else None

    def _is_well_typed(self, fragment: Fragment) -> bool:
        """A reshape or a slice may not be, once its sizes are small."""
        splat = fragment.domain.splat
        values = {**dict(fragment.domain.tensors), CONSTANT: splat and Scalar.of(2, splat)}
        own = Assembler(self._scope, values)
        try:
            own.tensor(fragment.tree)
        except ModelError:
            return False
        types: Any = [node.type for node in own.nodes]
        return all(x.dtype in ALL and 0 < x.elements <= MAX_ELEMENTS for x in types)
