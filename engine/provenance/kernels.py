"""What a choice of kernels owes to the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from string import digits

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.kernels.space import KernelNode, KernelSpace
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Declaration, Rule, Sort
from saturant.engine.language.rulebook import RuleBook, is_required
from saturant.engine.provenance import roles
from saturant.engine.provenance.fallbacks import Blocked, Fallbacks
from saturant.engine.provenance.ledger import Fact, Ledger
from saturant.engine.provenance.necessity import Necessity
from saturant.graph.graph import Node

#: The constructors that say what an e-class stands for, and are no way to get it.
_NAMES = ("Value", "Kernel", "Region", "Buffer", "Results")

Ways = Iterable[tuple[int, KernelNode]]
"""Nodes of the kernel e-graph, each after its e-class."""


class KernelHistory:
    """How a kernel e-graph came about, from the nodes that it started with."""

    def __init__(
        self, book: RuleBook, snapshot: Snapshot, nodes: Sequence[Node], space: KernelSpace
    ) -> None:
        rules, compute = book.rules, book.scope["compute"]
        assert isinstance(compute, Declaration)
        self.ledger, self._space, self._compute = Ledger(rules, snapshot, nodes), space, compute
        # Only another search could tell what these held back, so they are taken for granted.
        granted = roles.restrainers(rules) - roles.deciders(rules)
        self._judged = [rule for rule in rules if not is_required(rule) and rule not in granted]
        self._fallbacks = Fallbacks(self.ledger, rules, compute)
        self._kernels = {site: eclass for eclass, site in space.sites.items()}

    def only_by(self, rule: Rule) -> set[tuple[int, int]]:
        """The ways that exist only thanks to a rule, by e-class and position."""
        ways = self._space.ways
        places = [(c, at) for c, own in enumerate(ways) for at in range(len(own))]
        necessity = Necessity(self.ledger, [rule], self._fallbacks)
        owed = necessity.owed(rule, (self.fact(c, ways[c][at]) for c, at in places))
        return {place for place, is_owed in zip(places, owed, strict=True) if is_owed}

    @cached_property
    def necessity(self) -> Necessity:
        """For questions about whole kernels.

        A value is there if the way that needs it is, and a supporting function has some value for
        whatever is there. To take those for granted spares a walk through every kernel.
        """
        traces, judged = self.ledger.traces, set(self._judged)
        functions = {x.symbol for own in traces for x in own.writes if x.symbol.merge}
        functions -= {x.symbol for own in traces if own.rule in judged for x in own.writes}
        return Necessity(self.ledger, judged, self._fallbacks, {vocab.TABLES["Value"], *functions})

    def held(self, ways: Ways) -> list[Fact]:
        """Some ways, and what the engine reads about them. What is given needs no rule."""
        nodes = self.ledger.nodes
        reads = "Load", "Given"
        ways = [(c, x) for c, x in ways if x.constructor not in reads or nodes[x.tensor].inputs]
        corrections = (fact for c, _ in ways for fact in self._corrections.get(c, ()))
        return [*(self.fact(*pair) for pair in ways), *corrections]

    def withheld(self, ways: Ways) -> list[Fact]:
        """For each load among some ways, the leave to compute that value instead."""
        nodes = self.ledger.nodes
        loads = (c for c, way in ways if way.constructor == "Load" and nodes[way.tensor].inputs)
        return [(self._compute, eclass) for eclass in loads]

    def blocked(self, ways: Ways) -> Iterator[Blocked]:
        """The matches that would have given that leave."""
        makers = self.ledger.makers(self._compute)
        return (
            x for fact in self.withheld(ways) for x in self._fallbacks.blocked(fact, fact in makers)
        )

    def fact(self, eclass: int, way: KernelNode) -> Fact:
        """The row that a way was read from."""
        members = self._members[eclass, way.constructor]
        return members[0] if len(members) == 1 else next(x for x in members if self._is(x, way))

    def _is(self, fact: Fact, way: KernelNode) -> bool:
        at = way.at or way.place
        wanted = {
            Sort.Kernel: way.site and self._kernels[way.site],
            Sort.Map: at and self.ledger.values.encode(at),
            Sort.Tensor: self.ledger.classes[way.tensor] if way.tensor >= 0 else None,
        }
        cells = list(zip(fact[0].sorts, fact[1:], strict=True))
        children = tuple(x for sort, x in cells if sort in (Sort.Memory, Sort.Element))
        own = dict(cells)
        return children == way.children and all(
            x in (None, own.get(s, x)) for s, x in wanted.items()
        )

    def tensor(self, fact: Fact) -> int | None:
        """The position of the tensor that a fact is about, if it is about one."""
        cells = dict(zip(fact[0].sorts, fact[1:], strict=False))
        if Sort.Tensor in cells:
            return self._positions[cells[Sort.Tensor]]
        inner = (x for sort, x in cells.items() if sort.is_class)
        names = (self._members.get((x, name)) for x in inner for name in _NAMES)
        return next((self.tensor(members[0]) for members in names if members), None)

    def uniters(self) -> Iterator[Rule]:
        """The optimising rules that found two values, or two regions, to be the same."""
        for trace in self.ledger.traces:
            ways = {x.result for x in trace.writes if x.symbol.name not in _NAMES}
            if not is_required(trace.rule) and any(ways.isdisjoint(x) for x in trace.unions):
                yield trace.rule

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {eclass: at for at, eclass in enumerate(self.ledger.classes)}

    @cached_property
    def _members(self) -> dict[tuple[int, str], list[Fact]]:
        """By e-class and constructor, whatever its number of operands."""
        members = defaultdict(list)
        for trace in self.ledger.traces:
            for atom in trace.writes:
                if atom.is_constructor and atom.result:
                    name = atom.symbol.name.rstrip(digits)
                    pairs = zip(trace.facts(atom), trace.column(atom.result), strict=True)
                    for fact, eclass in dict(pairs).items():
                        members[eclass, name].append(fact)
        return members

    @cached_property
    def _corrections(self) -> dict[int, list[Fact]]:
        found = defaultdict(list)
        for fact in (x for table in roles.ABOUT_VALUES for x in self.ledger.makers(table)):
            found[fact[1]].append(fact)
        return found
