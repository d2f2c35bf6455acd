"""Saturation once more, from some of the recorded matches, keeping why any two terms are equal.

A record names e-classes as they ended up. Here each starts as separate *terms*, and only a replayed
union, or congruence, joins them. The unions that joined something form a forest, and the path
between two terms in it is the proof that they are equal (Nieuwenhuis and Oliveras, 2005).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from saturant.engine.egraph.egraph import DefiningNode
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, RuleAtom, Term
from saturant.engine.provenance.ledger import Fact, Ledger, RuleTrace

#: Without the rules that collapse them, forms of one node can feed each other for ever. This is
#: how many such repeats one term may descend from.
_MAX_REPEATS = 3
#: How many ways of matching are followed at once, beyond one for each node of the program.
_MAX_WAYS = 256

DEFINITION = -1

Link = tuple[int, int]
"""Two terms that had to be equal."""


class Script:
    """A rule's matches, ready to be replayed. A *slot* holds the term of one of its variables."""

    def __init__(self, trace: RuleTrace) -> None:
        self.rule = trace.rule.written
        self.reads = sorted(trace.reads, key=lambda atom: not atom.is_constructor)
        bound = {term for atom in self.reads for term in atom.terms}
        # A variable that only the engine's tables bind stands for any term of its class.
        free = {x: None for atom in trace.rule.query for x in atom.terms if x.sort.is_class}
        span = self.rule.span
        self.reads += (RuleAtom(vocab.TYPE, (x,), None, span) for x in free if x not in bound)
        self.writes = trace.writes
        atoms = self.reads + self.writes
        terms = dict.fromkeys(x for atom in atoms for x in atom.terms if x.sort.is_class)
        self.slots: dict[Term, int] = {term: at for at, term in enumerate(terms)}
        self.read_slots, self.write_slots = (
            [self._slots(atom) for atom in side] for side in (self.reads, self.writes)
        )
        self.sides = trace.unions
        self.unions = [(self.slots[a], self.slots[b]) for a, b in trace.unions]
        self.read, self.written = (trace.rows(side, True) for side in (self.reads, self.writes))
        self.classes = list(zip(*map(trace.column, terms), strict=True)) or [()] * trace.count

    def _slots(self, atom: RuleAtom) -> tuple[tuple[int, ...], int]:
        result = self.slots[atom.result] if atom.is_constructor and atom.result else -1
        operands = atom.args if atom.is_constructor else atom.terms
        return tuple(self.slots[x] for x in operands if x.sort.is_class), result


Cue = tuple[Script, int]
"""One match of a script."""


class TermMatch(NamedTuple):
    """A match, on particular terms."""

    script: Script
    number: int
    terms: list[int]
    """By slot."""
    matched: tuple[int, ...]
    """The term or row for each of the script's `reads`."""
    before: tuple[Link, ...]
    """From a matched term's operand to what the pattern takes it for."""
    after: list[Link]
    """From an operand that the rule gave, to that of the equal term which was there already."""


class Edge(NamedTuple):
    """A union, from the side that a rule rewrites. One by congruence has no instance.

    Nor has one from a named operation to its definition, whose `union` is `DEFINITION`.
    """

    source: int
    target: int
    instance: TermMatch | None
    union: int = 0


class Replay:
    """Terms and the rows of relations are numbered alike. The first terms are the program's."""

    def __init__(self, ledger: Ledger, hidden: Set[int] = frozenset()) -> None:
        """Of the `hidden` nodes, no match knows anything but their types."""
        self.facts: list[Fact] = []
        self.operands: list[tuple[int, ...]] = []
        self.classes: list[int] = []
        """The e-class that each term ends up in, or -1 for a row."""
        self.origins: list[TermMatch | None] = []
        self._leaders: list[int] = []
        self._repeats: list[int] = []
        self._edges: list[Edge] = []
        self._forms: dict[Fact, list[int]] = {}
        """The terms of one e-node that are not yet known to be congruent."""
        self._split: dict[int, dict[Fact, None]] = defaultdict(dict)
        """By e-class, the e-nodes over it that have several forms."""
        self._waiting: dict[Fact | int, dict[Cue, None]] = defaultdict(dict)
        """By the fact that needs another form, or the e-class that needs another union."""
        self._queue: dict[Cue, None] = {}
        self._held: dict[Cue, None] = {}
        """The matches that are due, but whose rules are not running."""
        self._changed: dict[int, None] = {}
        self._members: dict[int, list[int]] = defaultdict(list)
        self._typed: dict[Fact, int] = {}
        self._ways = _MAX_WAYS + len(ledger.nodes)
        self.work = 0
        """How many times a match was tried."""
        for at, (fact, node) in enumerate(zip(ledger.given, ledger.nodes, strict=True)):
            known = ((vocab.POSITION, at), ()) if at in hidden else (fact, node.inputs)
            self._add(*known, ledger.classes[at], None, 0)
        for at, node in enumerate(ledger.nodes):
            if isinstance(node, DefiningNode) and node.defines not in hidden:
                self._unite(Edge(node.defines, at, None, DEFINITION))
        for fact, operands in ledger.listed:
            if hidden.isdisjoint(operands):
                self._add(fact, operands, -1, None, 0)
        for fact in [fact for fact, forms in self._forms.items() if len(forms) > 1]:
            self._regroup(fact)

    def find(self, term: int) -> int:
        leaders = self._leaders
        while (leader := leaders[term]) != term:
            leaders[term] = leaders[leader]
            term = leaders[leader]
        return term

    def form(self, fact: Fact, operands: Sequence[int]) -> int | None:
        """The term of an e-node whose operands equal some terms, if there is one."""
        find = self.find
        for term in self._forms.get(fact, ()):
            for own, other in zip(self.operands[term], operands, strict=True):
                if own != other and find(own) != find(other):
                    break
            else:
                return term
        return None

    def first_form(self, fact: Fact) -> int | None:
        return next(iter(self._forms.get(fact, ())), None)

    def run(self, cues: Iterable[Cue], stage: Container[Rule] | None = None) -> None:
        """Allow some more matches, and go on in rounds until none adds anything.

        With a `stage`, the matches of other rules wait for a later run.
        """
        self._queue.update(self._held | dict.fromkeys(cues))
        self._held = {}
        while self._queue or self._changed:
            queue, self._queue = self._queue, {}
            for cue in queue:
                if stage is None or cue[0].rule in stage:
                    self._try(cue)
                else:
                    self._held[cue] = None
            while self._changed:
                eclass, _ = self._changed.popitem()
                self._queue.update(self._waiting.pop(eclass, ()))
                for fact in self._split.pop(eclass, ()):
                    self._regroup(fact)

    def _add(
        self, fact: Fact, operands: tuple[int, ...], eclass: int, by: TermMatch | None, repeats: int
    ) -> int:
        term = len(self.facts)
        self.facts.append(fact)
        self.operands.append(operands)
        self.classes.append(eclass)
        self.origins.append(by)
        self._leaders.append(term)
        self._repeats.append(repeats)
        if forms := self._forms.get(fact):
            forms.append(term)
            self._watch(fact)
        else:
            self._forms[fact] = [term]
        if fact in self._waiting:
            self._queue.update(self._waiting.pop(fact))
        if eclass >= 0:
            self._members[eclass].append(term)
            self._queue.update(self._waiting.pop((vocab.TYPE, eclass), ()))
        return term

    def _watch(self, fact: Fact) -> None:
        for operand in self.operands[self._forms[fact][0]]:
            self._split[self.classes[operand]][fact] = None

    def _regroup(self, fact: Fact) -> None:
        """Unite the forms of an e-node that have become congruent."""
        kept: dict[tuple[int, ...], int] = {}
        for term in self._forms[fact]:
            first = kept.setdefault(tuple(map(self.find, self.operands[term])), term)
            if first != term and self.classes[term] >= 0:
                self._unite(Edge(first, term, None))
        self._forms[fact] = list(kept.values())
        if len(kept) > 1:
            self._watch(fact)

    def _unite(self, edge: Edge) -> None:
        a, b = self.find(edge.source), self.find(edge.target)
        if a != b:
            self._leaders[max(a, b)] = min(a, b)
            self._edges.append(edge)
            self._changed[self.classes[a]] = None

    def _try(self, cue: Cue) -> None:
        script, number = cue
        read, waiting = script.read[number], self._waiting
        for fact in read:
            if fact[0] is vocab.TYPE:
                self._stand_in(fact)
            if fact not in self._forms:
                waiting[fact][cue] = None
                return
        self.work += 1
        ways: list[tuple[list[int], tuple[int, ...], tuple[Link, ...]]]
        ways = [([-1] * len(script.slots), (), ())]
        for fact, (slots, result) in zip(read, script.read_slots, strict=True):
            waiting[fact][cue] = None
            ways = [
                extended
                for way in ways
                for term in self._forms[fact]
                if (extended := self._extend(cue, way, term, slots, result))
            ][: self._ways]
        for terms, matched, links in ways:
            self._apply(TermMatch(script, number, terms, matched, links, []))

    def _stand_in(self, fact: Fact) -> None:
        """Give each new term of an e-class a row, for a variable that can be any of them."""
        members = self._members[fact[1]]
        for term in members[self._typed.get(fact, 0) :]:
            if self.form(fact, [term]) is None:
                self._add(fact, (term,), -1, None, self._repeats[term])
        self._typed[fact] = len(members)

    def _extend(
        self,
        cue: Cue,
        way: tuple[list[int], tuple[int, ...], tuple[Link, ...]],
        term: int,
        slots: tuple[int, ...],
        result: int,
    ) -> tuple[list[int], tuple[int, ...], tuple[Link, ...]] | None:
        """Match one more atom, to a term."""
        terms, matched, links = way
        terms = terms.copy()
        if result >= 0:
            if (held := terms[result]) not in (-1, term):
                if self.find(held) != self.find(term):
                    self._waiting[self.classes[term]][cue] = None
                    return None
                links += ((held, term),)
            terms[result] = term
        for slot, operand in zip(slots, self.operands[term], strict=False):
            if (held := terms[slot]) < 0:
                terms[slot] = operand
            elif held != operand:
                if self.find(held) != self.find(operand):
                    self._waiting[self.classes[held]][cue] = None
                    return None
                links += ((operand, held),)
        return terms, (*matched, term), links

    def _apply(self, instance: TermMatch) -> None:
        script, number, terms, matched, _, after = instance
        for fact, (slots, result) in zip(script.written[number], script.write_slots, strict=True):
            operands = tuple([terms[slot] for slot in slots])
            term = self.form(fact, operands)
            if term is None:
                repeats = max(map(self._repeats.__getitem__, matched), default=0)
                repeats += fact in self._forms
                if repeats > _MAX_REPEATS:
                    for operand in operands:
                        self._waiting[self.classes[operand]][script, number] = None
                    return
                eclass = script.classes[number][result] if result >= 0 else -1
                term = self._add(fact, operands, eclass, instance, repeats)
            elif result >= 0 and operands != self.operands[term]:
                after += zip(operands, self.operands[term], strict=True)
            if result >= 0:
                terms[result] = term
        for at, (source, target) in enumerate(script.unions):
            self._unite(Edge(terms[source], terms[target], instance, at))

    def path(self, start: int, end: int) -> list[tuple[Edge, bool]]:
        """The unions between two equal terms, each with whether it leads that way.

        Ask only once the replay is over.
        """
        upward, depths = self._forest
        rising, falling = [], []
        while start != end:
            if depths[start] >= depths[end]:
                edge = upward[start]
                rising.append((edge, edge.source == start))
                start = edge.source + edge.target - start
            else:
                edge = upward[end]
                falling.append((edge, edge.target == end))
                end = edge.source + edge.target - end
        return rising + falling[::-1]

    @cached_property
    def _forest(self) -> tuple[dict[int, Edge], dict[int, int]]:
        """Each term's edge toward the root of its tree, and its depth."""
        around: dict[int, list[Edge]] = defaultdict(list)
        for edge in self._edges:
            around[edge.source].append(edge)
            around[edge.target].append(edge)
        upward: dict[int, Edge] = {}
        depths: dict[int, int] = {}
        for root in around:
            tree = [] if root in depths else [root]
            depths.setdefault(root, 0)
            for term in tree:
                for edge in around[term]:
                    if (other := edge.source + edge.target - term) not in depths:
                        upward[other], depths[other] = edge, depths[term] + 1
                        tree.append(other)
        return upward, depths
