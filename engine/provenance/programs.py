"""What a program of the logical e-graph owes to the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Declaration, Rule
from saturant.engine.language.rulebook import is_required
from saturant.engine.logical.space import ENode, Optimised
from saturant.engine.provenance import roles
from saturant.engine.provenance.ledger import Fact, Ledger
from saturant.engine.provenance.necessity import Necessity
from saturant.engine.provenance.replay import DEFINITION, Cue, Link, Replay, Script, TermMatch
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass

#: How many matches are replayed to find out that a program can do without built-in rules.
_ALLOWANCE = 2000


@dataclass(frozen=True)
class ProgramProof:
    """That a chosen program equals the source."""

    replay: Replay
    terms: list[int]
    """For each node of the chosen program."""
    roots: list[Link]
    """From each of the source's results to the chosen program's."""
    folds: dict[int, int]
    """For each folded node, the row that says so."""
    program: Optimised
    stages: Sequence[frozenset[Rule]]

    def links(self, at: int) -> Iterator[Link]:
        """From the operands that a chosen node's term was built with, to those that were chosen."""
        node = self.program.graph.nodes[at]
        if not isinstance(node.op, core.Copy):
            chosen = map(self.terms.__getitem__, node.inputs)
            yield from zip(self.replay.operands[self.terms[at]], chosen, strict=True)
        if at in self.folds:
            yield self.replay.operands[self.folds[at]][0], self.terms[at]

    @property
    def rules(self) -> set[Rule]:
        """All that it passes through, down to what made the terms that they matched."""
        return set(self._walked[0])

    @property
    def classes(self) -> set[int]:
        """The e-classes that the matches of those rules named."""
        return self._walked[1]

    @property
    def is_in_order(self) -> bool:
        """Whether each match could have come about before those that it feeds."""
        return min(self._walked[0].values(), default=0) >= 0

    @cached_property
    def _walked(self) -> tuple[dict[Rule, int], set[int]]:
        """For each rule the stage by which it has to run, and the e-classes on the way.

        Below 0, a rule has no stage that early.
        """
        replay, origins, found = self.replay, self.replay.origins, dict[Rule, int]()
        links = [*self.roots, *(x for at in range(len(self.terms)) for x in self.links(at))]
        instances = [origins[x] for x in (*self.folds.values(), *self.terms)]
        seen, classes = set[object](), set[int]()
        # What is due by the end of each stage. Early stages go first, as far as they are known.
        due: dict[int, tuple[list[TermMatch | None], list[Link]]] = defaultdict(lambda: ([], []))
        due[len(self.stages) - 1] = instances, links
        while due:
            instances, links = due[stage := min(due)]
            if instances:
                if (instance := instances.pop()) and (id(instance), stage) not in seen:
                    seen.update((id(instance), at) for at in range(stage, len(self.stages)))
                    rule, own = instance.script.rule, stage
                    classes.update(instance.script.classes[instance.number])
                    while own >= 0 and rule not in self.stages[own]:
                        own -= 1
                    found[rule] = min(own, found.get(rule, own))
                    due[own][0].extend(origins[x] for x in (*instance.matched, *instance.terms))
                    due[own][1].extend((*instance.before, *instance.after))
            elif not links:
                del due[stage]
            elif (link := links.pop())[0] != link[1] and (link, stage) not in seen:
                seen.update((link, at) for at in range(stage, len(self.stages)))
                for (source, target, instance, union), _ in replay.path(*link):
                    instances += instance, origins[source], origins[target]
                    if instance is None and union != DEFINITION:
                        links += zip(replay.operands[source], replay.operands[target], strict=True)
        return found, classes


class ProgramHistory:
    """How a saturated logical e-graph came about. `rules` are those that it was saturated with."""

    def __init__(self, rules: tuple[Rule, ...], snapshot: Snapshot, source: Graph) -> None:
        outputs = [port.node for port in source.outputs]
        self.ledger, self.source = Ledger(rules, snapshot, source.nodes, outputs), source
        self.necessity = Necessity(self.ledger, (x.written for x in rules if not is_required(x)))
        self.stages = roles.stages(rules)

    def only_by(self, rule: Rule, classes: Sequence[Sequence[ENode]]) -> set[tuple[int, int]]:
        """The members of some e-classes that exist only thanks to a rule, by class and position.

        A rule that only finds two nodes equal has none, nor has one that only folds.
        """
        places = [(c, at) for c, nodes in enumerate(classes) for at in range(len(nodes))]
        facts = (self.ledger.fact(c, *classes[c][at][:2]) for c, at in places)
        owed = self.necessity.owed(rule, facts)
        return {place for place, is_owed in zip(places, owed, strict=True) if is_owed}

    def used(self, program: Optimised) -> set[Rule]:
        """The optimising rules without any one of which the e-graph would not hold a program.

        A rule is one if a node or a fold is owed to it. Any other that a proof passes through is
        put to the test, by a replay without it. In a large program the built-in ones that are left
        when the allowance is spent count as used.
        """
        prover = _Prover(self, program)
        used, proof = set(prover.certain), prover.prove()
        doubtful = {x for x in (proof.rules if proof else prover.allowed) if not is_required(x)}
        for rule in sorted(doubtful - used, key=lambda rule: (rule.builtin, rule.name)):
            is_tested = proof is not None and (not rule.builtin or prover.work < _ALLOWANCE)
            if rule in doubtful:
                if is_tested and (other := prover.prove(rule)):
                    doubtful &= other.rules
                else:
                    used.add(rule)
        return used

    def proof(self, program: Optimised) -> ProgramProof | None:
        """A proof that strays as little as it can into what the program does not hold."""
        return _Prover(self, program).prove()

    def builders(self, facts: Iterable[Fact]) -> list[Rule]:
        """The rules that first built some nodes, and then the forms that they built those from."""
        replay, found = self._everything, []
        for term in map(replay.first_form, facts):
            while term is not None and (origin := replay.origins[term]):
                found.append(origin.script.rule)
                root = origin.matched[0] if origin.matched else None
                # A change of layout is only asked for, by a rule about some other value.
                is_form = root is not None and replay.facts[root][0].name != "SetEncoding"
                term = root if is_form else None
        return found

    @cached_property
    def _everything(self) -> Replay:
        return self.replayed()

    def replayed(
        self, hidden: Set[int] = frozenset(), doubts: Mapping[Rule, Set[Any]] | None = None
    ) -> Replay:
        """Without knowing some of the source's nodes, or any match that names a rule's `doubts`."""
        replay, cues = Replay(self.ledger, hidden), list[Cue]()
        for trace in self.ledger.traces:
            script, own = self.scripts[trace.rule], doubts and doubts.get(trace.rule)
            rows = enumerate(trace.matches)
            cues += ((script, number) for number, row in rows if not own or own.isdisjoint(row))
        replay.run(cues)
        return replay

    def nodes(self, program: Optimised) -> list[Fact]:
        """Each node of a program. A copy is the node that it copies."""
        found: list[Fact] = []
        for node, eclass in zip(program.graph.nodes, program.classes, strict=True):
            children = [program.classes[x] for x in node.inputs]
            is_copy = isinstance(node.op, core.Copy)
            found += [
                found[node.inputs[0]] if is_copy else self.ledger.fact(eclass, node.op, children)
            ]
        return found

    @cached_property
    def scripts(self) -> dict[Rule, Script]:
        return {trace.rule: Script(trace) for trace in self.ledger.traces}

    def withdrawers(self) -> set[Rule]:
        """The optimising rules that alone subsumed some node, which no program can then hold."""
        alone = (x for rules in self.withdrawn.values() if len(rules) == 1 for x in rules)
        return {rule for rule in alone if not is_required(rule)}

    @cached_property
    def withdrawn(self) -> dict[Fact, set[Rule]]:
        """The rules that subsumed each node."""
        found: dict[Fact, set[Rule]] = {}
        for trace in self.ledger.traces:
            rule = trace.rule
            for target in (x.args[0] for x in rule.actions if x.symbol is vocab.SUBSUME):
                atoms = (x for x in rule.query + rule.actions if x.is_constructor)
                for fact in trace.facts(next(x for x in atoms if x.result == target)):
                    found.setdefault(fact, set()).add(rule.written)
        return found


class _Prover:
    """Replays the matches that are likeliest to matter first, until a program appears."""

    def __init__(self, history: ProgramHistory, program: Optimised) -> None:
        self._history, self._program, self._nodes = history, program, history.nodes(program)
        held = [*self._nodes, *((vocab.FOLDED, program.classes[at]) for at in program.folded)]
        self.certain = history.necessity.behind(held)
        self.allowed = {script.rule for script in history.scripts.values()}
        self.work = 0
        self._tiers = self._in_tiers(held)

    def _in_tiers(self, held: Iterable[Fact]) -> list[list[Cue]]:
        """A match comes late if it builds what leads to no node of the program. Among the rest,
        the rules that are needed anyway come first, and those from outside the package last.
        """
        scripts, makers = self._history.scripts, self._history.ledger.makers
        wanted = set(self._program.classes)

        def premises(fact: Fact) -> Iterator[Fact]:
            for trace, number in makers(fact[0]).get(fact, ()):
                script = scripts[trace.rule]
                wanted.update(script.classes[number][at] for _, at in script.read_slots if at >= 0)
                yield from script.read[number]

        reachable(held, premises)
        tables = {x.symbol for script in scripts.values() if script.unions for x in script.reads}
        tables = set(reachable([*tables, vocab.FOLDED], self._sources))
        tiers: list[list[Cue]] = [[] for _ in range(6)]
        for script in scripts.values():
            rule = script.rule
            rank = 0 if rule in self.certain or is_required(rule) else 1 if rule.builtin else 2
            built = [at for _, at in script.write_slots if at >= 0]
            if script.unions or built or any(x.symbol in tables for x in script.writes):
                for number, classes in enumerate(script.classes):
                    is_astray = not wanted.issuperset(map(classes.__getitem__, built))
                    tiers[rank + 3 * is_astray].append((script, number))
        return tiers

    def _sources(self, table: Declaration) -> Iterator[Declaration]:
        return (x.symbol for trace, _ in self._history.ledger.writers(table) for x in trace.reads)

    def prove(self, without: Rule | None = None) -> ProgramProof | None:
        """Stages are heeded only if a proof goes against them, since each tier then starts anew."""
        tiers = [[cue for cue in tier if cue[0].rule is not without] for tier in self._tiers]
        replay, cues, is_staged = Replay(self._history.ledger), list[Cue](), False
        for tier in (tier for tier in tiers if tier or tier is tiers[0]):
            cues += tier
            if not is_staged:
                proof = self._after(replay, tier, [None])
                is_staged = proof is not None and not proof.is_in_order
            if is_staged:
                proof = self._after(Replay(self._history.ledger), cues, self._history.stages)
            if proof:
                return proof
        return None

    def _after(
        self, replay: Replay, cues: list[Cue], stages: Iterable[frozenset[Rule] | None]
    ) -> ProgramProof | None:
        before = replay.work
        for at, stage in enumerate(stages):
            replay.run(() if at else cues, stage)
        self.work += replay.work - before
        return self._found_in(replay)

    def _found_in(self, replay: Replay) -> ProgramProof | None:
        program, source = self._program, self._history.source
        terms: list[int] = []
        for node, fact in zip(program.graph.nodes, self._nodes, strict=True):
            operands = [terms[x] for x in node.inputs]
            term = operands[0] if isinstance(node.op, core.Copy) else replay.form(fact, operands)
            if term is None:
                return None
            terms.append(term)
        folds = {}
        for at in program.folded:
            if (row := replay.form((vocab.FOLDED, program.classes[at]), [terms[at]])) is None:
                return None
            folds[at] = row
        chosen, classes = dict(zip(program.classes, terms, strict=True)), replay.classes
        roots = [(at, chosen[classes[at]]) for at in source.roots if classes[at] in chosen]
        is_equal = all(replay.find(a) == replay.find(b) for a, b in roots)
        stages = self._history.stages
        return ProgramProof(replay, terms, roots, folds, program, stages) if is_equal else None
