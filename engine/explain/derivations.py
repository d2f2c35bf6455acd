"""How the rules got from the source to a plan, in words: for one value, and for each kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from saturant.engine.egraph.egraph import DefiningNode
from saturant.engine.kernels.space import KernelNode
from saturant.engine.language.model import Rule
from saturant.engine.provenance import roles
from saturant.engine.provenance.derivations import Derivations, Rewrite, Side
from saturant.engine.provenance.ledger import Fact
from saturant.engine.search import Saturated
from saturant.engine.solution import Solution
from saturant.graph import chains
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.ops.base import Op
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.types import TensorType

#: How deep an operand that has no name is spelled, and how deep the source's and the chosen form.
_OPERAND_DEPTH, _WHOLE_DEPTH = 2, 7
_LISTED_FACTS = 4


@dataclass(frozen=True)
class DerivationStep:
    """One use of a rule, which turns a part of the expression into an equal one."""

    rule: str
    promise: str
    before: str
    after: str
    kind: str = "rewrite"
    """"reversed" if the rule is read from right to left, and "fold" if it changes nothing but has
    the expression evaluated at compile time."""


@dataclass(frozen=True)
class FusionStep:
    """A kernel rule that some kernels could not do without, and what it derived for them."""

    rule: str
    promise: str
    facts: tuple[str, ...]


@dataclass(frozen=True)
class Derivation:
    """From a value's expression in the source to its form in the plan, down to other values."""

    name: str
    source: str
    chosen: str
    steps: tuple[DerivationStep, ...]


def source_names(graph: Graph) -> dict[int, str]:
    """The nodes that the source names: its inputs, and the last node of each of its operations."""
    # The nodes of definitions come after the program's own, and no root needs them.
    own = sorted(graph.needed(graph.roots))
    last = {name: at for at in own for name in graph.sources[at]}
    found = {at: name for name, at in reversed(last.items()) if graph.nodes[at].inputs}
    return found | {port.node: port.name for port in graph.inputs}


def title(op: Op, type: TensorType) -> str:
    """An operation in a word, with the role of its result's encoding."""
    if isinstance(op, core.Splat):
        return str(op.value).partition(":")[0]
    if isinstance(op, core.Constant):
        return "constant"
    name = op.name + op.function if isinstance(op, core.Reduce) else op.name
    return f"{name}<{type.encoding.role}>" if type.encoding else name


class Narrator:
    """Tells of one solution. It does its work when it is first asked."""

    def __init__(self, space: Saturated, solution: Solution) -> None:
        self._space, self._solution, self._program = space, solution, solution.fusions.program
        self._deciders = roles.deciders(space.book.rules)
        self._classes = space.run.snapshot.classes
        self._node_names = source_names(space.graph)
        self.names = {self._classes[at]: x for at, x in sorted(self._node_names.items())[::-1]}
        """By e-class."""
        nodes = space.graph.nodes
        self._definitions = {x.defines: [x] for x in nodes if isinstance(x, DefiningNode)}

    @cached_property
    def derivations(self) -> Derivations | None:
        proof = self._space.history.proof(self._program)
        return Derivations(self._space.history.ledger, proof) if proof else None

    def name_inner_values(self) -> None:
        """Name each value inside a source operation too, so that it has a derivation to itself."""
        graph, counts = self._space.graph, Counter[str]()
        unnamed = self.derivations.values - self.names.keys() if self.derivations else ()
        for at, value in sorted((self._sources[value][0], value) for value in unnamed):
            name = ".".join([*graph.sources[at][:1], graph.nodes[at].op.name.lower()])
            counts[name] += 1
            self.names[value] = name + f"{counts[name]}" * (counts[name] > 1)

    def derivation(self, eclass: int) -> Derivation | None:
        """That of the value which an e-class is, or is a step toward, if the plan has any.

        It takes in those of the inner steps of the same source operation, which have no names.
        """
        if (found := self.derivations) is None:
            return None
        value, graph = found.plain(eclass), self._space.graph
        if value not in found.values:
            held = (at for at, own in enumerate(self._program.classes) if found.plain(own) == value)
            value = next(iter(found.values_of(held)), value)
        places = self._held.get(value)
        if not places or value not in self._sources:
            return None
        # Of several source operations that turn out equal, the last has the most to explain.
        start = self._sources[value][-1]

        def unnamed(at: int) -> Iterator[int]:
            nodes = graph.nodes[at], *self._definitions.get(at, ())
            return (x for node in nodes for x in node.inputs if self._classes[x] not in self.names)

        inner = reachable([start], unnamed)
        values = dict.fromkeys(self._classes[at] for at in sorted(inner))
        rewrites = dict.fromkeys(x for own in values for x in found.steps.get(own, ()))
        name = self.names.get(value) or next(iter(graph.sources[start]), f"t{start}")
        source = self._operation(start, value, _WHOLE_DEPTH)
        steps = dict.fromkeys(self._step(rewrite, value) for rewrite in rewrites)
        return Derivation(name, source, self._chosen(places[0], value, _WHOLE_DEPTH), (*steps,))

    def fusion(self, solution: Solution, launches: Iterable[int]) -> list[FusionStep]:
        """The rules behind some kernels of a solution, each after those that it builds on."""
        necessity = solution.fusions.history.necessity
        held, withheld = self._claims(solution, launches)
        steps = []
        for rule in necessity.behind(held, withheld) & self._deciders:
            causes = necessity.causes(rule, held, withheld)
            facts = sorted({self.stated(solution, fact) for fact in causes})
            facts[_LISTED_FACTS:] = ["…"] * (len(facts) > _LISTED_FACTS)
            order = len(necessity.behind(causes)), rule.name
            steps.append((order, FusionStep(rule.name, rule.promise, tuple(facts))))
        return [step for _, step in sorted(steps, key=lambda pair: pair[0])]

    def by_kernel(self) -> list[tuple[list[int], list[FusionStep]]]:
        """For each of the final plan's kernels, its values and how it was fused."""
        solution, found = self._solution, self.derivations
        groups = [[launch] for launch in solution.launches]
        chained: list[FusionStep] = []
        if solution.chained is not None:
            plan, by_tensor = solution.chained.plan, defaultdict(list)
            for kernel, launch in zip(solution.plan.kernels, solution.launches, strict=True):
                by_tensor[kernel.writes].append(launch)
            whole = chains.whole_tensors(plan, len(self._program.graph.nodes))
            links = ([whole[x.writes] for x in chains.members(kernel)] for kernel in plan.kernels)
            groups = [[launch for x in own for launch in by_tensor[x]] for own in links]
            chained = [FusionStep(x.name, "exact", ()) for x in solution.chain_rules if x.used]
        result = []
        for kernel, launches in zip(solution.final.kernels, groups, strict=True):
            ways = [way for launch in launches for way in solution.members(launch).values()]
            nodes = {way.tensor for way in ways if way.constructor == "Compute"}
            nodes.update(x for way in ways for x in _written(way))
            is_chain = list(chains.members(kernel)) != [kernel]
            steps = self.fusion(solution, launches) + chained * is_chain
            result.append((found.values_of(nodes) if found else [], steps))
        return result

    def rules(self, values: Iterable[int]) -> list[str]:
        """The optimising rules in the derivations of some values."""
        steps = self.derivations.steps if self.derivations else {}
        rules: set[Rule] = {step.rule for value in values for step in steps.get(value, ())}
        return sorted(rule.name for rule in rules & self._deciders)

    def _claims(self, solution: Solution, launches: Iterable[int]) -> tuple[list[Fact], list[Fact]]:
        """What kernels hold, and what keeps others from computing their results.

        That a tensor can be loaded is the doing of the kernel that stores it.
        """
        history = solution.fusions.history
        ways = [pair for launch in launches for pair in solution.members(launch).items()]
        written = {x for _, way in ways for x in _written(way)}
        loads = (pair for pair in solution.ways.items() if pair[1].tensor in written)
        return history.held(x for x in ways if x[1].constructor != "Load"), history.withheld(loads)

    def stated(self, solution: Solution, fact: Fact) -> str:
        """A row of the kernel e-graph, with the tensor that it is about for all its arguments."""
        at = solution.fusions.history.tensor(fact)
        if at is None:
            return f"({fact[0].name})"
        node, eclass = self._program.graph.nodes[at], self._program.classes[at]
        return f"({fact[0].name} {self.names.get(self.plain(eclass)) or title(node.op, node.type)})"

    @cached_property
    def _held(self) -> dict[int, list[int]]:
        """For each plain e-class, the chosen nodes that hold it."""
        found = defaultdict(list)
        for at, eclass in enumerate(self._program.classes) if self.derivations else ():
            found[self.plain(eclass)].append(at)
        return found

    @cached_property
    def _sources(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for at, eclass in enumerate(self._classes):
            if not isinstance(self._space.graph.nodes[at], DefiningNode):
                found[eclass].append(at)
        return found

    def plain(self, eclass: int) -> int:
        return self.derivations.plain(eclass) if self.derivations else eclass

    def name(self, eclass: int) -> str | None:
        name, encoding = self.names.get(self.plain(eclass)), self._type(eclass).encoding
        return f"{name} as {encoding.role}" if name and encoding else name

    def _type(self, eclass: int) -> TensorType:
        return self._space.logical.type_of(eclass)

    def _step(self, rewrite: Rewrite, value: int) -> DerivationStep:
        rule, before, after, is_reversed = rewrite
        first, second = (self._side(side, value, True) for side in (before, after or before))
        kind = "fold" if after is None else "reversed" if is_reversed else "rewrite"
        return DerivationStep(rule.name, rule.promise, first, second, kind)

    def _side(self, side: Side, value: int, is_whole: bool = False) -> str:
        if side.operands is None:
            return self._term(side.term, value, _OPERAND_DEPTH + is_whole)
        return self._call(side.term, (self._side(x, value) for x in side.operands))

    def _term(self, term: int, value: int, depth: int) -> str:
        """A term by the source's name for it, unless it is a form of the value being derived."""
        assert self.derivations
        eclass = self.derivations.proof.replay.classes[term]
        is_other = self.plain(eclass) != value
        if (name := self._node_names.get(term)) and (is_other or term < self._sources[value][-1]):
            return name
        return (is_other and self.name(eclass)) or self._operation(term, value, depth)

    def _operation(self, term: int, value: int, depth: int) -> str:
        assert self.derivations
        operands = self.derivations.proof.replay.operands[term]
        if operands and not depth:
            return "…"
        if not operands and term in self._node_names:
            return self._node_names[term]
        return self._call(term, (self._term(x, value, depth - 1) for x in operands))

    def _call(self, term: int, operands: Iterable[str]) -> str:
        assert self.derivations
        eclass = self.derivations.proof.replay.classes[term]
        return _applied(title(self.derivations.op(term), self._type(eclass)), operands)

    def _chosen(self, at: int, value: int, depth: int) -> str:
        node, eclass = self._program.graph.nodes[at], self._program.classes[at]
        is_other = self.plain(eclass) != value or isinstance(node.op, core.Input)
        if is_other and (name := self.name(eclass)):
            return name
        if node.inputs and not depth:
            return "…"
        operands = (self._chosen(x, value, depth - 1) for x in node.inputs)
        return _applied(title(node.op, node.type), operands)


def _applied(name: str, operands: Iterable[str]) -> str:
    listed = list(operands)
    listed[8:] = ["…"] * (len(listed) > 8)
    return f"{name}({', '.join(listed)})" if listed else name


def _written(way: KernelNode) -> Iterator[int]:
    if way.site and way.at is None and way.constructor != "Started":
        yield way.tensor if way.place else way.site.writes
