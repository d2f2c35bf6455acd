"""Why a rule does not fire: the partial match that gets furthest, and what stops it there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from saturant.engine.egraph.egraph import Row, Snapshot
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.lists.unrolling import SHORTEST, unrolled
from saturant.engine.language.model import ConstantTerm, Kind, Rule, RuleAtom, Sort, Term, Variable
from saturant.engine.language.stages import guarded_terms, step
from saturant.engine.logical.space import tensor_nodes
from saturant.graph.graph import Graph
from saturant.graph.ops.lists import Pack
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import format_shape

#: The partial matches that are tried before the best so far is reported.
_MAX_ATTEMPTS = 200_000

Bindings = dict[Term, Any]


@dataclass(frozen=True)
class NearMiss:
    matched: int
    """How many of the rule's conditions held before `atom`."""
    atom: RuleAtom
    reason: str
    bindings: dict[str, str]
    """What the author's variables stood for."""
    place: str
    """The tensor at which the pattern starts."""


def tables_of(rule: Rule) -> set[str]:
    """The tables that `nearest_miss` needs."""
    own = _conditions(unrolled(rule.written, SHORTEST, any_tree=True) if rule.origin else rule)
    return {"type", *vocab.TENSOR_CONSTRUCTORS, *(atom.symbol.name for atom in own)}


def _conditions(rule: Rule) -> list[RuleAtom]:
    """The query, the helpers that act as guards, and the guard that every inexact rule has."""
    unsaid = (RuleAtom(vocab.SENSITIVE, (t,), None, rule.span, True) for t in guarded_terms(rule))
    return [*rule.query, *(atom for atom in rule.actions if _needs_only(atom, rule)), *unsaid]


def nearest_miss(rule: Rule, graph: Graph, snapshot: Snapshot) -> NearMiss | None:
    """The best partial match in a saturated e-graph, or None if the whole rule matches."""
    if rule.origin:
        return _nearest_list(rule.origin, graph, snapshot)
    matcher = _Matcher(rule, graph, snapshot)
    atoms = _conditions(rule)
    best: tuple[int, Bindings] = (0, {})
    stack = [best]
    for _ in range(_MAX_ATTEMPTS):
        if not stack:
            break
        count, bindings = state = stack.pop()
        if count == len(atoms):
            return None
        best = max(best, state, key=lambda state: state[0])
        stack += [(count + 1, more) for more in matcher.extend(atoms[count], bindings)][::-1]
    count, bindings = best
    atom = atoms[count]
    named = {v.name: v for v in bindings if isinstance(v, Variable) and v.name not in ("", "_")}
    results = (a.result for a in atoms[:count] if a.result)
    root = next((term for term in results if term.sort is Sort.Tensor), None)
    return NearMiss(
        count,
        atom,
        matcher.reason(atom, bindings),
        {name: matcher.show(bindings[v], v.sort) for name, v in named.items()},
        matcher.show(bindings[root], Sort.Tensor) if root else "",
    )


def _nearest_list(rule: Rule, graph: Graph, snapshot: Snapshot) -> NearMiss | None:
    """The best over the lengths of the lists that the e-graph holds."""
    lengths = {len(row.args[2]) for row in snapshot.rows(vocab.PART.name)}
    lengths.update(len(node.inputs) for node in graph.nodes if isinstance(node.op, Pack))
    misses = []
    for length in sorted(n for n in lengths if n >= SHORTEST) or [SHORTEST]:
        written_out = unrolled(rule, length, any_tree=True)
        if (miss := nearest_miss(written_out, graph, snapshot)) is None:
            return None
        is_other_length = miss.atom.symbol.name == "length"
        misses.append((not is_other_length, miss.matched / len(written_out.query), miss))
    miss = max(misses, key=lambda found: found[:2])[2]
    # Of a long list's variables, those of the part that failed say enough.
    parts = {x.name.partition("[")[2] for x in miss.atom.variables()} | {""}
    own = {name: x for name, x in miss.bindings.items() if name.partition("[")[2] in parts}
    return replace(miss, bindings=own)


def _needs_only(atom: RuleAtom, rule: Rule) -> bool:
    """Whether an action is a helper that sees no built term, and so acts as one more guard."""
    built = {a.result for a in rule.actions if a.symbol.kind is Kind.CONSTRUCTOR}
    for action in rule.actions:
        if action.symbol.kind is Kind.HELPER and built & set(action.args):
            built.add(action.result)
    return atom.symbol.kind is Kind.HELPER and not built & set(atom.args)


def _value(term: Term, bindings: Bindings) -> Any:
    return term.value if isinstance(term, ConstantTerm) else bindings.get(term)


class _Matcher:
    """A plain join over a snapshot, which unlike egglog's can say where it stops."""

    def __init__(self, rule: Rule, graph: Graph, snapshot: Snapshot) -> None:
        self._rule = rule
        self._snapshot = snapshot
        self._types = {row.args[0]: row.result for row in snapshot.rows("type")}
        self._indexes: dict[tuple[str, int], dict[Any, list[Row]]] = {}
        self._operations: dict[int, set[str]] = defaultdict(set)
        for eclass, node in tensor_nodes(snapshot):
            self._operations[eclass].add(node.op.name)
        pairs = list(zip(snapshot.classes, graph.sources, strict=True))
        self._names = {eclass: names[0] for eclass, names in reversed(pairs) if names}
        self._names |= {snapshot.classes[port.node]: port.name for port in graph.inputs}

    def extend(self, atom: RuleAtom, bindings: Bindings) -> Iterator[Bindings]:
        if atom.symbol is vocab.DISTINCT:
            yield from [bindings] * (bindings[atom.args[0]] != bindings[atom.args[1]])
        elif atom.symbol.kind is Kind.HELPER:
            values = self._typed(bindings)
            if step(self._rule, atom, values):
                yield values | bindings
        elif atom.negated:
            yield from [bindings] * (not any(True for _ in self._join(atom, bindings)))
        else:
            yield from self._join(atom, bindings)

    def _typed(self, bindings: Bindings) -> Bindings:
        return {t: self._types[x] if t.sort is Sort.Tensor else x for t, x in bindings.items()}

    def _join(self, atom: RuleAtom, bindings: Bindings) -> Iterator[Bindings]:
        known = [i for i, t in enumerate(atom.terms) if t in bindings and t.sort.is_class]
        rows = self._snapshot.rows(atom.symbol.name)
        if known:
            rows = self._having(atom, known[-1], bindings[atom.terms[known[-1]]])
        for row in rows:
            more = dict(bindings)
            if not row.subsumed and self._conflict(atom, row, more) is None:
                yield more

    def _having(self, atom: RuleAtom, column: int, value: Any) -> list[Row]:
        key = (atom.symbol.name, column)
        if key not in self._indexes:
            self._indexes[key] = defaultdict(list)
            for row in self._snapshot.rows(atom.symbol.name):
                self._indexes[key][(*row.args, row.result)[column]].append(row)
        return self._indexes[key][value]

    def _conflict(self, atom: RuleAtom, row: Row, bindings: Bindings) -> int | None:
        """Bind the atom to a row. Returns the first column that does not fit."""
        cells = zip(atom.terms, (*row.args, row.result), strict=False)
        for column, (term, found) in enumerate(cells):
            if isinstance(term, Variable):
                bindings.setdefault(term, found)
            if _value(term, bindings) != found:
                return column
        return None

    def show(self, value: Any, sort: Sort) -> str:
        if sort is Sort.Tensor:
            name = f" {self._names[value]!r}" if value in self._names else ""
            return f"{' or '.join(sorted(self._operations[value]))}{name} ({self._types[value]})"
        if sort.is_class:
            return str(sort.value)
        return format_shape(value) if isinstance(value, tuple) else str(value)

    def reason(self, atom: RuleAtom, bindings: Bindings) -> str:
        text = " ".join(atom.span.text.split())
        if atom.symbol.kind is Kind.CONSTRUCTOR:
            return self._operand_reason(atom, bindings, text)
        if atom.symbol is vocab.PART:
            if (whole := bindings.get(atom.args[0])) is None:
                return f"nothing in the program matches {text}"
            return f"the operand has to match {text}, but is {self.show(whole, Sort.Tensor)}"
        if atom.symbol is vocab.CONTENTS and atom.args[0] in bindings:
            guard = next((x for x in self._rule.query if atom.result in x.args), atom)
            shown = self.show(bindings[atom.args[0]], Sort.Tensor)
            return (
                f"the guard {' '.join(guard.span.text.split())} takes a constant, but the elements"
                f" of {shown} depend on an input or on a symbolic size"
            )
        if atom.span is self._rule.span:
            return (
                f"{self.show(bindings[atom.args[0]], Sort.Tensor)} reaches a step or a "
                f"cancellation, where a rule must be exact, and this one is {self._rule.promise}"
            )
        known = [(t, _value(t, bindings)) for t in atom.args if _value(t, bindings) is not None]
        given = " and ".join(self.show(value, term.sort) for term, value in known)
        wanted = None if atom.result is None else _value(atom.result, bindings)
        if atom.result is None or wanted is None:
            verdict = "does not hold" if atom.result is None else "has no value"
            return f"the guard {text} {verdict}" + (f" for {given}" if given else "")
        free = Variable(0, atom.result.sort)
        loose = next(self.extend(RuleAtom(atom.symbol, atom.args, free, atom.span), bindings), None)
        found = f"is {self.show(loose[free], free.sort)}" if loose else f"has no value for {given}"
        return f"the guard fails: {text} {found}, and has to equal {self.show(wanted, free.sort)}"

    def _operand_reason(self, atom: RuleAtom, bindings: Bindings, text: str) -> str:
        assert atom.result is not None
        if atom.result not in bindings:
            return f"nothing in the program matches {text}"
        shown = self.show(bindings[atom.result], atom.result.sort)
        for row in self._having(atom, len(atom.args), bindings[atom.result]):
            bound = dict(bindings)
            column = self._conflict(atom, row, bound)
            if column is not None and isinstance(term := atom.args[column], Variable):
                has, needs = (self.show(x, term.sort) for x in (row.args[column], bound[term]))
                return f"in {text}, {term.name or 'an operand'} has to be {needs}, but is {has}"
        return f"the operand has to match {text}, but is {shown}"
