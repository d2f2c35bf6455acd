"""What one case of a rule claims, as a formula whose models are counterexamples."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import z3

from saturant.engine.language.model import RuleAtom, Term
from saturant.engine.language.vocabulary import spelling
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.ops import core
from saturant.graph.ops.base import Op
from saturant.graph.types import TensorType
from saturant.tools.prove import indexing
from saturant.tools.prove.bits import Bits
from saturant.tools.prove.geometry import Geometry
from saturant.tools.prove.guards import Scalars
from saturant.tools.prove.indexing import Numbers
from saturant.tools.prove.pattern import GENERIC, VIEWS, Pattern
from saturant.tools.prove.reals import Real, Reals
from saturant.tools.prove.typings import Typing
from saturant.tools.tolerance.definitions import definition, operation

#: Past this many Max and Min on the left, the rest may not choose their zero to suit the right.
_MAX_TIES = 4
_MAX_ELEMENTS = 4096

_ELEMENT = z3.DeclareSort("Element")


class Reading:
    """Follows views down to the leaves, with elements and functions all uninterpreted.

    If the sides of a union agree here, they hold the same bits in every dtype.
    """

    def __init__(self, pattern: Pattern, geometry: Geometry, union: RuleAtom) -> None:
        self.pattern, self.geometry, self.union = pattern, geometry, union
        self.facts: list[Any] = []
        self._read: dict[tuple[Term, tuple[Any, ...]], tuple[Numbers, Any]] = {}
        shape = geometry.values[union.args[0]]
        self.index = () if pattern.is_elementwise else indexing.fresh(len(shape))
        if self.index:
            self.facts.append(indexing.inside(self.index, shape))

    def failure(self) -> Any:
        """Holds where the two sides differ."""
        left, right = (self.read(side, self.index) for side in self.union.args)
        return z3.And(*self.geometry.assumptions, *self.facts, left != right)

    def read(self, tensor: Term, index: Numbers) -> Any:
        key = tensor, tuple(i.get_id() if z3.is_expr(i) else str(i) for i in index)
        if key not in self._read:
            self._read[key] = index, self._element(tensor, index)
        return self._read[key][1]

    def _element(self, tensor: Term, index: Numbers) -> Any:
        atom, values = self.pattern.definitions.get(tensor), self.geometry.values
        if tensor in self.pattern.uniform:
            return self._scalar(tensor)
        if atom is None:
            # Where the rule reshapes, a leaf is a function of its row-major position.
            flat = index and self.pattern.reshapes
            return self._leaf(tensor, (indexing.flatten(index, values[tensor]),) if flat else index)
        name, sources = atom.symbol.name, atom.operands
        if name == "Splat":
            return self._scalar(atom.args[0])
        if name in VIEWS:
            return self.read(sources[0], self.geometry.maps[tensor](index, self.facts.append))
        if name == "Concat":
            axis = values[atom.args[0]]
            beyond = index[axis] - values[sources[0]][axis]
            second = self.read(sources[1], indexing.replaced(index, axis, beyond))
            return self._select(beyond < 0, self.read(sources[0], index), second)
        return self._apply(atom, [self.read(source, index) for source in sources])

    def _scalar(self, term: Term) -> Any:
        return z3.Const(repr(term), _ELEMENT)

    def _leaf(self, leaf: Term, index: Numbers) -> Any:
        return indexing.function_of(repr(leaf), index, _ELEMENT)

    def _select(self, condition: Any, a: Any, b: Any) -> Any:
        return z3.If(condition, a, b)

    def _apply(self, atom: RuleAtom, args: list[Any]) -> Any:
        name = repr(atom.args[0]) if atom.symbol.name in GENERIC else atom.symbol.name
        return z3.Function(name, *[_ELEMENT] * (len(args) + 1))(*args)


class Claim(Reading):
    """A reading in which elements have their dtypes, and functions their meanings."""

    def __init__(
        self, pattern: Pattern, geometry: Geometry, union: RuleAtom, typing: Typing, meaning: Bits
    ) -> None:
        super().__init__(pattern, geometry, union)
        self.typing, self.meaning = typing, meaning
        self.scalars = Scalars(pattern, typing, meaning)
        self._inputs: list[tuple[Any, DType]] = []

    def guards(self) -> Any:
        """Holds wherever the rule fires."""
        return z3.And(*self.geometry.assumptions, *self.scalars.assumptions, *self.meaning.facts)

    def premises(self) -> Any:
        """Holds wherever the rule promises something about the element that has been read."""
        finite = [
            z3.Implies(indexing.inside(index, self.geometry.values[tensor][: len(index)]), x.finite)
            for (tensor, _), (index, x) in self._read.items()
            if isinstance(x, Real) and self.pattern.rule.promise == "fast"
        ]
        return z3.And(self.guards(), *self.facts, *finite)

    def failure(self) -> Any:
        """Holds where the right side differs, whichever zero each Max and Min on the left gives."""
        left = self.read(self.union.args[0], self.index)
        ties = list(self.meaning.ties.values())[:_MAX_TIES]
        right = self.read(self.union.args[1], self.index)
        differ = z3.And(self.premises(), z3.Not(self.meaning.agree(left, right)))
        if isinstance(self.meaning, Reals) and self.meaning.facts:
            return differ  # Its facts name fresh variables, which hold for one choice only.
        choices = itertools.product(map(z3.BoolVal, (False, True)), repeat=len(ties))
        return z3.And([z3.substitute(differ, *zip(ties, c, strict=True)) for c in choices])

    def among(self, numbers: tuple[float, ...]) -> Any:
        """That each float that is read is one of these numbers."""
        scalars = [(x, self.typing.values[t].dtype) for t, x in self.scalars.free.items()]
        return z3.And(
            [
                z3.Or([self.meaning.same(x, self.meaning.number(n, dtype)) for n in numbers])
                for x, dtype in self._inputs + scalars
                if dtype in FLOATS
            ]
        )

    def witness(self, model: Any) -> dict[Term, Any] | None:
        """The rule's free variables in a model, or None if they cannot be written down."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(plain, value))
            return model.eval(value, True).as_long() if z3.is_expr(value) else value

        found = {term: self.typing.values.get(term) for term in self.typing.chosen}
        for term in self.typing.chosen:
            if hasattr(found[term], "dtype"):
                dtype = self.typing.values[term].dtype
                found[term] = self.meaning.decode(model, self.scalars.element(term), dtype)
        for term in self.geometry.chosen:
            value = self.geometry.values[term]
            if isinstance(value, indexing.SymbolicMap):
                if not value.recipe:
                    return None
                found[term] = value.recipe[0](plain(value.source), *plain(value.recipe[1:]))
            else:
                found[term] = plain(value)
        for leaf in self.pattern.leaves:
            shape = () if self.pattern.is_elementwise else plain(self.geometry.values[leaf])
            if math.prod(shape) > _MAX_ELEMENTS:
                return None
            dtype = self.typing.dtypes[leaf]
            found[leaf] = array = np.empty(shape, dtype.numpy)
            for index in np.ndindex(shape):
                array[index] = self.meaning.decode(model, self._element(leaf, index), dtype).array
        return found

    def _scalar(self, term: Term) -> Any:
        return self.scalars.element(term)

    def _leaf(self, leaf: Term, index: Numbers) -> Any:
        dtype = self.typing.dtypes[leaf]
        self._inputs.append((self.meaning.variable(repr(leaf), dtype, index), dtype))
        return self._inputs[-1][0]

    def _select(self, condition: Any, a: Any, b: Any) -> Any:
        return self.meaning.select(condition, a, b)

    def _apply(self, atom: RuleAtom, args: list[Any]) -> Any:
        dtype = self.typing.dtypes[atom.args[-1]]
        if atom.symbol.name in GENERIC:
            return self.meaning.apply(self.typing.values[atom.args[0]], dtype, *args)
        return self._expanded(operation(atom, {}), dtype, args)

    def _expanded(self, op: Op, dtype: DType, args: list[Any]) -> Any:
        """An operation's element, where its last operand has this dtype."""
        if isinstance(op, core.Splat):
            return self.meaning.constant(op.value)
        if op.core:
            return self.meaning.apply(spelling(op)[1][0], dtype, *args)
        nodes = definition(op, *[TensorType(dtype, ())] * len(args))
        for node in nodes[len(args) :]:
            last = nodes[node.inputs[-1]] if node.inputs else node
            args = [*args, self._expanded(node.op, last.type.dtype, [args[x] for x in node.inputs])]
        return args[-1]


class LooseClaim(Claim):
    """Takes each element that is read for a new variable, and forgets the extents.

    Its failures need not be real. But it spares the solver arithmetic on indices beside that on
    elements, and is mostly the same formula at every rank.
    """

    def guards(self) -> Any:
        return z3.And(*self.scalars.assumptions, *self.meaning.facts)

    def premises(self) -> Any:
        return self.guards()

    def _leaf(self, leaf: Term, index: Numbers) -> Any:
        dtype = self.typing.dtypes[leaf]
        self._inputs.append((self.meaning.variable(f"read{len(self._inputs)}", dtype), dtype))
        return self._inputs[-1][0]
