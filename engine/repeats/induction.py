"""Proves that what a search found for a few layers holds for any others of their run.

The recorded matches are replayed with no knowledge of how the first layer's operands came about.
What they then prove holds for any operands, and so at every shift.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers.contents import Contents
from saturant.engine.language.model import Rule
from saturant.engine.logical.space import Optimised
from saturant.engine.provenance.ledger import Fact
from saturant.engine.provenance.replay import Replay
from saturant.engine.repeats.shortening import Shortened
from saturant.engine.search import Saturated
from saturant.graph.graph import Node
from saturant.graph.ops import core

Doubts = Mapping[Rule, Set[Contents]]


class Induction(NamedTuple):
    """About the nodes of a chosen program."""

    general: frozenset[int]
    """Those whose formulas hold at every shift."""
    onward: dict[int, int]
    """For some, the node that has their value at the next shift. What layers share is its own."""


def induction(short: Shortened, space: Saturated, program: Optimised, doubts: Doubts) -> Induction:
    """Nothing is proved of a program that needs a doubtful match."""
    if doubts and not _holds(short, space, program, doubts):
        return Induction(frozenset(), {})
    classes = space.run.snapshot.classes
    is_constant, pairs = space.logical.is_constant, short.following.items()
    if any(is_constant(classes[a]) != is_constant(classes[b]) for a, b in pairs):
        return Induction(frozenset(), {})  # No replay shows what a rule owes to their elements.
    replay = space.history.replayed(short.hidden, doubts)
    find, shifted = replay.find, _shifted(short, replay)
    written: dict[int, set[int]] = defaultdict(set)
    for at in range(len(short.graph.nodes)):
        if at not in short.hidden or at in short.following:
            written[classes[at]].add(find(at))
    # This takes the e-graph's word that a class is one value, which a doubt would put in question.
    others = {} if doubts else {replay.classes[x]: x for x in sorted(shifted, reverse=True)}
    terms: list[int] = []
    general, computing = set[int](), dict[int, int]()
    facts = space.history.nodes(program)
    for at, (node, fact) in enumerate(zip(program.graph.nodes, facts, strict=True)):
        own, eclass = _term(replay, node, fact, terms), program.classes[at]
        # It stands for the source's node if there is one, and else for whatever can be shifted.
        meant = written.get(eclass) or {others.get(eclass, -1) if own < 0 else own}
        terms.append(term := min(meant) if len(meant) == 1 else -1)
        if own == term >= 0:
            general.add(at)
        if term >= 0 and not isinstance(node.op, core.Copy):
            computing[term] = at
    later = ((at, shifted.get(term, -1)) for term, at in computing.items())
    return Induction(frozenset(general), {at: computing[x] for at, x in later if x in computing})


def _holds(short: Shortened, space: Saturated, program: Optimised, doubts: Doubts) -> bool:
    """Whether each of a program's nodes equals those of the source in its e-class, as it stands."""
    replay, terms = space.history.replayed(doubts=doubts), list[int]()
    for node, fact in zip(program.graph.nodes, space.history.nodes(program), strict=True):
        terms.append(_term(replay, node, fact, terms))
    own = dict(zip(program.classes, terms, strict=True))
    written = enumerate(space.run.snapshot.classes[: len(short.graph.nodes)])
    return -1 not in terms and all(replay.find(at) == own[x] for at, x in written if x in own)


def _term(replay: Replay, node: Node, fact: Fact, terms: Sequence[int]) -> int:
    """The leader of a node's formula over those of its operands, or -1 if no match built that."""
    if -1 in (operands := [terms[x] for x in node.inputs]):
        return -1
    own = operands[0] if isinstance(node.op, core.Copy) else replay.form(fact, operands)
    return -1 if own is None else replay.find(own)


def _shifted(short: Shortened, replay: Replay) -> dict[int, int]:
    """For the leaders of some terms, that of the same formula in the next layer's nodes."""
    find, count = replay.find, len(short.graph.nodes)
    shared = set(range(count)) - short.moving - short.hidden
    found = {find(a): find(b) for a, b in (*short.following.items(), *((x, x) for x in shared))}
    waiting = [
        term
        for term in range(count, len(replay.facts))
        if replay.classes[term] >= 0 and replay.facts[term][0] is not vocab.TABLES["Pack"]
    ]
    known = 0
    while known < (known := len(found)):
        for term in (waiting := [x for x in waiting if find(x) not in found]):
            fact, operands = (
                replay.facts[term],
                [found.get(find(x), -1) for x in replay.operands[term]],
            )
            if -1 not in operands:
                head = fact[: len(fact) - len(operands)]
                other = replay.form((*head, *(replay.classes[x] for x in operands)), operands)
                if other is not None:
                    found.setdefault(find(term), find(other))
    return found
