"""Turns a recorded firing into a program that holds its two sides.

A false rule has put different values in one e-class, so the sides are built again from the rule's
own patterns. Their variables are free, except for what the rule was told about them: a fact that it
read is replaced by the patterns of the firing that asserted it, and a constant keeps its elements.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.judging.firings import FactRow, Occasion, Reason
from saturant.engine.judging.sides import Sides
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, RuleAtom, Sort, Term
from saturant.engine.language.scope import is_built_in
from saturant.engine.logical.space import ENode, tensor_nodes
from saturant.engine.tolerance.definitions import operation, value_of
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core, lists
from saturant.graph.ops.base import Op, infer
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import TensorType

#: How many firings are followed back from a fact: at first, and to confirm a failure.
_STEPS, _THOROUGH_STEPS = 32, 10_000
#: A larger constant is free at first, so that the layers of a model share one test.
_SMALL = 4096
#: How many tensors are opened in search of what two forms of one tensor have in common.
_OPENINGS = 64


class Forms:
    """For each e-class a node that needs no cycle, which is the source's own where it has one."""

    def __init__(self, graph: Graph, snapshot: Snapshot) -> None:
        self.constants = graph.constants
        self.types: dict[int, TensorType] = {x.args[0]: x.result for x in snapshot.rows("type")}
        classes = snapshot.classes
        written = (ENode(x.op, tuple(classes[at] for at in x.inputs)) for x in graph.nodes)
        self._nodes = [*zip(classes, written, strict=True), *tensor_nodes(snapshot)]

    @cached_property
    def usual(self) -> dict[int, ENode]:
        """Operands come before their users. What only a task gives has none."""
        return self._grounded(lists.Host)

    @cached_property
    def constant(self) -> dict[int, ENode]:
        """Likewise from constants alone."""
        return self._grounded(lists.Host, core.Input)

    @cached_property
    def varying(self) -> set[int]:
        """The e-classes in which some node depends on an input."""
        users: dict[int, list[int]] = defaultdict(list)
        for eclass, node in self._nodes:
            for child in node.children:
                users[child].append(eclass)
        given = (c for c, node in self._nodes if isinstance(node.op, core.Input | lists.Host))
        return set(reachable(given, users.__getitem__))

    def _grounded(self, *barred: type[Op]) -> dict[int, ENode]:
        found: dict[int, ENode] = {}
        waiting, count = [x for x in self._nodes if not isinstance(x[1].op, barred)], -1
        while count != (count := len(found)):
            for eclass, node in waiting:
                if eclass not in found and all(child in found for child in node.children):
                    found[eclass] = node
            waiting = [x for x in waiting if x[0] not in found]
        return found


@dataclass(frozen=True, eq=False)
class RecordedSides(Sides):
    """The sides of a recorded firing."""

    equal: tuple[tuple[int, int], ...] = ()
    """The tensors that the rule was told are equal. It says nothing of values where they differ."""


@dataclass(eq=False)
class _Tensor:
    """Without an operation it is free, or else another name for its one operand."""

    type: TensorType | None
    eclass: int | None = None
    op: Op | None = None
    operands: Sequence[_Tensor] = ()
    items: dict[int, _Tensor] = field(default_factory=dict)

    @property
    def is_free(self) -> bool:
        return self.op is None and not self.operands


def _beneath(tensors: Iterable[_Tensor]) -> list[_Tensor]:
    return reachable(tensors, lambda tensor: tensor.operands)


class Unfolding:
    """Each fact has its first reason, unless `choices` has another for when it is first read."""

    def __init__(
        self,
        occasion: Occasion,
        forms: Forms,
        reasons: Mapping[FactRow, Sequence[Reason]],
        choices: Mapping[FactRow, Reason],
        is_thorough: bool = False,
    ) -> None:
        self.facts: dict[FactRow, None] = {}
        """Those that it rests on."""
        self.informants: dict[Rule, None] = {}
        """The rules that asserted them."""
        self._occasion, self._forms, self._is_thorough = occasion, forms, is_thorough
        self._shared: dict[int, _Tensor] = {}
        self._equal: list[tuple[_Tensor, _Tensor]] = []
        self._read: list[_Tensor] = []
        """The constants whose elements a rule looked at."""
        self._unremarked: list[_Tensor] = []
        """Those of which a rule was told that a fact of its author's does not hold."""
        self._due: deque[tuple[FactRow, tuple[_Tensor, ...]]] = deque()
        self._own = self._enter(occasion, {})
        chosen, seen = dict(choices), set[object]()
        while self._due and len(seen) < (_THOROUGH_STEPS if is_thorough else _STEPS + len(choices)):
            row, tensors = self._due.popleft()
            self.facts[row] = None
            reason = chosen.pop(row, None) or reasons[row][0]
            if (key := (reason[0], id(reason[1]), tensors)) not in seen:
                seen.add(key)
                self._follow(reason, tensors)
        self.is_whole = not self._due
        """Whether every fact was followed to its end. If not, a failure proves nothing."""

    @property
    def has_conditions(self) -> bool:
        """Whether it needs two different forms to be equal."""
        return bool(self._equal)

    def case(self) -> RecordedSides | None:
        """None if it holds a task, which has no meaning apart from its program."""
        roots = [*self._own.values(), *(x for pair in self._equal for x in pair)]
        for pair in list(self._equal):
            self._reconcile(*pair)
        self._expose(self._unremarked if self._is_thorough else [])
        real = self._settle(roots)
        tensors = _beneath(roots)
        if any(isinstance(x.op, lists.Host) or (x.is_free and _is_list(x)) for x in tensors):
            return None
        nodes: list[Node] = []
        elements: dict[int, Array] = {}
        at: dict[_Tensor, int] = {}
        for tensor in graphlib.TopologicalSorter({x: x.operands for x in tensors}).static_order():
            op, inputs = tensor.op, tuple(at[x] for x in tensor.operands)
            if op is None and inputs:
                at[tensor] = inputs[0]
                continue
            at[tensor] = len(nodes)
            if op is None:
                assert tensor.type is not None
                op = core.Input(len(nodes), tensor.type)
            elif isinstance(op, core.Constant):
                array = self._forms.constants[op.digest]
                if self._is_thorough or tensor in real or array.size <= _SMALL:
                    elements[len(nodes)] = array
                else:
                    op = replace(op, digest=str(len(nodes)))
            nodes.append(Node(op, inputs, infer(op, [nodes[x].type for x in inputs])))
        values = {**self._occasion.values, **{x: at[tensor] for x, tensor in self._own.items()}}
        found = {values[x] for x in _tensors(self._occasion.rule.query)}
        equal = tuple((at[a], at[b]) for a, b in self._equal)
        return RecordedSides(tuple(nodes), values, tuple(sorted(found)), elements, equal)

    def _follow(self, reason: Reason, tensors: Sequence[_Tensor]) -> None:
        occasion, atom = reason
        self.informants[occasion.written] = None
        bound: dict[Term, _Tensor] = {}
        for term, tensor in zip(_columns(atom), tensors, strict=True):
            if bound.setdefault(term, tensor) is not tensor:
                self._define(tensor, None, [bound[term]])
        self._enter(occasion, bound)

    def _enter(self, occasion: Occasion, bound: dict[Term, _Tensor]) -> dict[Term, _Tensor]:
        """Give a firing's tensors the forms that its rule matched and built."""
        rule, values = occasion.rule, occasion.values
        matched, taken = _tensors(rule.query), set(bound.values())
        for term in _tensors(rule.query + rule.actions):
            if term not in bound:
                eclass = values.get(term)
                bound[term] = self._tensor(eclass, taken if term in matched else None)
                taken.add(bound[term])
        for atom in rule.query + rule.actions:
            tensors = [bound[term] for term in _columns(atom)]
            if atom.is_constructor and atom.symbol.name not in ("Input", "Pack"):
                self._define(tensors[-1], operation(atom, values), tensors[:-1])
            elif atom.symbol is vocab.CONTENTS:
                self._read += tensors
            elif atom.negated and atom.symbol.span and not is_built_in(atom.symbol.span.file):
                self._unremarked += tensors
            elif atom.symbol is vocab.ITEM and not atom.negated:
                self._list(tensors[0], value_of(atom.args[1], values), tensors[1])
        for atom in (x for x in rule.query if x.symbol is vocab.PART and not x.negated):
            whole, part = (bound[term] for term in _columns(atom))
            self._place(whole, part, *(value_of(term, values) for term in atom.attributes))
        for atom, row in occasion.premises:
            self._due.append((row, tuple(bound[term] for term in _columns(atom))))
        return bound

    def _tensor(self, eclass: int | None, users: Iterable[_Tensor] | None) -> _Tensor:
        """Firings share an e-class's tensor, unless that is among its `users` or made from one."""
        if eclass is None:
            return _Tensor(None)
        new = _Tensor(self._forms.types[eclass], eclass)
        if users is None:
            return new
        shared = self._shared.setdefault(eclass, new)
        return shared if set(_beneath([shared])).isdisjoint(users) else new

    def _define(self, tensor: _Tensor, op: Op | None, operands: Sequence[_Tensor]) -> None:
        if (tensor.op, list(tensor.operands)) == (op, list(operands)):
            return
        if tensor.is_free and tensor not in _beneath(operands):
            tensor.op, tensor.operands = op, operands
        else:
            self._equal.append((tensor, _Tensor(tensor.type, None, op, operands)))

    def _list(self, whole: _Tensor, position: int, item: _Tensor) -> None:
        if not whole.is_free:
            self._define(item, lists.At(position), [whole])
        elif whole.items.setdefault(position, item) is not item:
            self._define(item, None, [whole.items[position]])

    def _place(self, whole: _Tensor, part: _Tensor, axis: int, extents: Any, at: int) -> None:
        """A part of a concatenation is a slice of it."""
        assert whole.type is not None
        band = IndexMap.slice(whole.type.shape, axis, sum(extents[:at]), 1, extents[at])
        self._define(part, core.View(band), [whole])

    def _open(self, tensor: _Tensor, form: ENode) -> None:
        operands = [
            tensor.items.get(at) or self._tensor(child, [tensor])
            for at, child in enumerate(form.children)
        ]
        self._define(tensor, form.op, operands)

    def _reconcile(self, a: _Tensor, b: _Tensor) -> None:
        """Open what only one of two equal forms depends on, the latest first."""
        forms = self._forms.usual
        order = {eclass: at for at, eclass in enumerate(forms)}
        for _ in range(_OPENINGS):
            left, right = ([x for x in _beneath([y]) if x.is_free] for y in (a, b))
            known = ((x.eclass, x) for x in left + right if (x in left) != (x in right))
            apart = [(c, x) for c, x in known if c is not None and c in forms and forms[c].children]
            if not apart:
                return
            eclass, tensor = max(apart, key=lambda pair: order[pair[0]])
            self._open(tensor, forms[eclass])

    def _expose(self, tensors: Sequence[_Tensor]) -> None:
        """Open them down to the inputs. That no rule derived a fact rests on all that they are."""
        forms, found = self._forms.usual, _beneath(tensors)
        for tensor in found:
            form = forms.get(tensor.eclass) if tensor.eclass is not None else None
            if tensor.is_free and form and not isinstance(form.op, core.Input):
                self._open(tensor, form)
                found += tensor.operands

    def _settle(self, roots: Sequence[_Tensor]) -> set[_Tensor]:
        """Open the lists and the constants. Returns what the constants that were read come from."""
        forms = self._forms
        while True:
            real, is_settled = set(_beneath(self._read)), True
            for tensor in _beneath(roots):
                is_constant = tensor in real or tensor.eclass not in forms.varying
                known = forms.constant if is_constant else forms.usual if _is_list(tensor) else {}
                if tensor.is_free and tensor.eclass in known:
                    self._open(tensor, known[tensor.eclass])
                    is_settled &= tensor.is_free
            if is_settled:
                return real


def _is_list(tensor: _Tensor) -> bool:
    return tensor.type is not None and tensor.type.is_list


def _columns(atom: RuleAtom) -> list[Term]:
    return [term for term in atom.terms if term.sort is Sort.Tensor]


def _tensors(atoms: Iterable[RuleAtom]) -> dict[Term, None]:
    return dict.fromkeys(term for atom in atoms for term in _columns(atom))
