"""A proof as the rewrites that lead from each of the source's values to its chosen form."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, Term
from saturant.engine.language.rulebook import LOGICAL
from saturant.engine.language.syntax import SourceSpan
from saturant.engine.provenance.ledger import Ledger
from saturant.engine.provenance.programs import ProgramProof
from saturant.engine.provenance.replay import DEFINITION, Edge, Link, TermMatch
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Op
from saturant.graph.reachability import reachable

CONVERSIONS = (core.SetEncoding, core.UnsetEncoding)


class Side(NamedTuple):
    """One side of a rewrite: a term's operation on other sides, or with none the whole term."""

    term: int
    operands: tuple[Side, ...] | None = None


class Rewrite(NamedTuple):
    rule: Rule
    before: Side
    after: Side | None
    """None if the rule has it evaluated at compile time."""
    is_reversed: bool = False
    """Whether `before` is what the rule built, and `after` what it matched."""


_Task: TypeAlias = Link | int | Rewrite
"""Two terms to lead from one to the other, a chosen node to derive the operands of, or a result."""


class Derivations:
    """A *value* is an e-class of the source that the chosen program computes, in any layout.

    Each rewrite belongs to the value that it is about. One of a constant, or of a tensor that only
    the source or only the chosen program has, belongs to each value that needs it.
    """

    def __init__(self, ledger: Ledger, proof: ProgramProof) -> None:
        self.proof, self._ledger, self._replay = proof, ledger, proof.replay
        self._plain = dict(self._layouts())
        program, source = proof.program, ledger.nodes
        self._varying = _varying(program.graph.nodes)
        idle = (core.Input, *CONVERSIONS)
        working = (at for at in self._varying if not isinstance(program.graph.nodes[at].op, idle))
        held = {self.plain(program.classes[at]) for at in working}
        varying = {ledger.classes[at] for at in _varying(source) if source[at].inputs}
        self.values = held & varying | {ledger.classes[at] for at, _ in proof.roots}
        self.steps: dict[int, list[Rewrite]] = defaultdict(list)
        """By value, in order."""
        self._users: dict[int, dict[int, None]] = defaultdict(dict)
        self._seen: set[tuple[int, object]] = set()
        self._queue: deque[tuple[int, _Task]] = deque()
        places = {term: at for at, term in reversed(list(enumerate(proof.terms)))}
        for link in proof.roots:
            self._queue += ((ledger.classes[link[0]], task) for task in (link, places[link[1]]))
        while self._queue:
            self._work(*self._queue.popleft())

    def plain(self, eclass: int) -> int:
        """The e-class that holds the same elements with no encoding."""
        return self._plain.get(eclass, eclass)

    def op(self, term: int) -> Op:
        nodes = self._ledger.nodes
        return nodes[term].op if term < len(nodes) else self._ledger.op(self._replay.facts[term])

    def values_of(self, nodes: Iterable[int]) -> list[int]:
        """The values that some nodes of the chosen program are, or are steps toward."""
        program = self.proof.program
        nodes = sorted(self._varying.intersection(nodes))
        # To change a value's layout is not to compute it.
        working = [at for at in nodes if not isinstance(program.graph.nodes[at].op, CONVERSIONS)]
        found: dict[int, None] = {}
        for at in working or nodes:
            value = self.plain(program.classes[at])
            found |= {value: None} if working and value in self.values else self._users[at]
        return list(found)

    def _layouts(self) -> Iterator[tuple[int, int]]:
        for fact, eclass in zip(self._replay.facts, self._replay.classes, strict=True):
            if fact[0] is vocab.TABLES["SetEncoding"]:
                yield eclass, fact[-1]
            elif fact[0] is vocab.TABLES["UnsetEncoding"]:
                yield fact[-1], eclass

    def _work(self, value: int, first: _Task) -> None:
        program, stack = self.proof.program, [first]
        while stack:
            task = stack.pop()
            if isinstance(task, Rewrite):
                self.steps[value].append(task)
                continue
            own = self.plain(
                program.classes[task] if isinstance(task, int) else self._replay.classes[task[0]]
            )
            if isinstance(task, int) and task is not first:
                self._users[task][value] = None
            if own != value and own in self.values:
                self._queue.append((own, task))
            elif (value, task) not in self._seen:
                self._seen.add((value, task))
                parts = self._operands(task) if isinstance(task, int) else self._path(value, task)
                stack += reversed(list(parts))

    def _operands(self, at: int) -> Iterator[_Task]:
        proof = self.proof
        links = list(proof.links(at))
        for number, operand in enumerate(proof.program.graph.nodes[at].inputs):
            yield from links[number : number + 1]
            yield operand
        if at in proof.folds and (origin := self._replay.origins[proof.folds[at]]):
            yield Rewrite(origin.script.rule, Side(proof.terms[at]), None)

    def _path(self, value: int, link: Link) -> Iterator[_Task]:
        operands = self._replay.operands
        for edge, is_forward in self._replay.path(*link):
            if (value, key := frozenset(edge[:2])) in self._seen:
                continue
            self._seen.add((value, key))
            if (instance := edge.instance) is None:
                start, end = edge[:2] if is_forward else edge[1::-1]
                if edge.union == DEFINITION:
                    rule = _definition(self.op(edge.source).name)
                    yield Rewrite(rule, Side(start), Side(end), not is_forward)
                else:
                    yield from zip(operands[start], operands[end], strict=True)
                continue
            before, after = _sides(edge, instance)
            matched = [link for part in self._phases(instance) for link in part.before]
            if is_forward:
                yield from matched
                yield Rewrite(instance.script.rule, before, after)
                yield from instance.after
            else:
                yield from ((b, a) for a, b in reversed(instance.after))
                yield Rewrite(instance.script.rule, after, before, True)
                yield from ((b, a) for a, b in reversed(matched))

    def _phases(self, last: TermMatch) -> list[TermMatch]:
        """A rule over lists matches its parts in earlier phases, which leave rows for the last."""
        replay, rule = self._replay, last.script.rule

        def earlier(term: int) -> Sequence[int]:
            origin = replay.origins[term]
            is_tensor = replay.facts[term][0].name in vocab.TENSOR_CONSTRUCTORS
            return origin.matched if origin and origin.script.rule is rule and not is_tensor else ()

        rows = filter(earlier, reachable(last.matched, earlier)) if rule.each else ()
        return [*filter(None, map(replay.origins.__getitem__, rows)), last]


@cache
def _definition(name: str) -> Rule:
    """What stands for a rule, where an operation is loaded with its expansion."""
    span = SourceSpan(__file__, "", 0, 0)
    return Rule(f"expand-{name}", LOGICAL.required, "exact", "", (), (), span, builtin=True)


def _sides(edge: Edge, instance: TermMatch) -> tuple[Side, Side]:
    """The terms of a union, spelled out as far as the rule spells them."""
    script = instance.script
    atoms = {x.result: x for x in script.reads + script.writes if x.is_constructor and x.operands}
    built = {x.result for x in script.writes}

    def side(term: Term, is_result: bool, above: tuple[Term, ...]) -> Side:
        own = instance.terms[script.slots[term]]
        if term not in atoms or term in above or (is_result and above and term not in built):
            return Side(own)
        return Side(own, tuple(side(x, is_result, (*above, term)) for x in atoms[term].operands))

    source, target = script.sides[edge.union]
    return side(source, False, ()), side(target, True, ())


def _varying(nodes: Iterable[Node]) -> set[int]:
    """The nodes that depend on an input."""
    found: set[int] = set()
    for at, node in enumerate(nodes):
        if isinstance(node.op, core.Input) or not found.isdisjoint(node.inputs):
            found.add(at)
    return found
