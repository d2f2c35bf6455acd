"""Runs a graph as it stands, through the kernel e-graph, lowering and the cpu back end.

On the reference an encoding or a fusion is the identity. Only a lowered run says anything of it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

from saturant.backends.binding import Binder
from saturant.backends.cpu.host import host_target
from saturant.engine.costs.kernel import KernelWork
from saturant.engine.costs.models import cost_model
from saturant.engine.egraph import saturation
from saturant.engine.extraction.greedy import estimate, improve
from saturant.engine.extraction.problem import Choice, Option, Problem
from saturant.engine.kernels.assembly import assemble
from saturant.engine.kernels.space import KernelSpace, kernel_input, kernel_outputs
from saturant.engine.kernels.validation import validate
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, LOGICAL, RuleBook, builtin_rules, is_required
from saturant.engine.logical.definitions import for_rules
from saturant.engine.logical.sensitivity import sensitive_classes
from saturant.engine.logical.space import LogicalSpace, Optimised
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.errors import RuleError
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.ops import core
from saturant.graph.ops.base import Op, infer
from saturant.graph.plan import KernelPlan
from saturant.graph.reachability import reachable
from saturant.graph.target import Target
from saturant.tools.check.lowered.memory import PoisonedProgram
from saturant.tools.check.opt_in import usual


def _budget(book: RuleBook) -> Budget:
    """A busy machine must not change a verdict, so only outside rules meet a limit of time."""
    is_trusted = all(rule.builtin for rule in book.rules)
    return Budget(nodes=50_000, seconds=86_400.0 if is_trusted else 120.0)


def run_lowered(
    graph: Graph, inputs: Sequence[Array], folded: Collection[int] = frozenset()
) -> list[Array]:
    """The graph's outputs, computed natively with no logical rule but the expansion of names.

    The nodes `folded` are evaluated at compile time. Buffers, scratch, outputs and padding start
    as poison, so an unwritten element or a leaking lane is a wrong answer. A store outside a
    tensor raises `MemoryFault`.
    """
    symbols = Binder(graph).bind(inputs)[1].symbols
    is_core = all(node.op.core for node in graph.nodes)
    program = as_program(graph, folded) if is_core else expand(graph, _definitions(), folded)
    plans = Plans(program, usual(builtin_rules()), host_target(), symbols)
    return PoisonedProgram(plans.plan(improve(plans.problem, plans.any_choice()))).run(inputs)


@cache
def _definitions() -> RuleBook:
    return replace(builtin_rules(), rules=tuple(filter(is_required, builtin_rules().rules)))


def as_program(graph: Graph, folded: Collection[int]) -> Optimised:
    """A graph of core operations, with a row-major tensor of its own for each output."""
    nodes, outputs = list(graph.nodes), list[Port]()

    def add(op: Op, x: int) -> int:
        nodes.append(Node(op, (x,), infer(op, [nodes[x].type])))
        return len(nodes) - 1

    for number, port in enumerate(graph.outputs):
        at = port.node
        is_given = isinstance(nodes[at].op, core.Input | core.Constant) or at in folded
        if encoding := nodes[at].type.encoding:
            unset = Node(
                core.UnsetEncoding(encoding), (at,), replace(nodes[at].type, encoding=None)
            )
            at = nodes.index(unset) if unset in nodes else add(unset.op, at)
            is_given = True
        if is_given or any(earlier.node == at for earlier in outputs):
            at = add(core.Copy(number), at)
        outputs.append(Port(port.name, at))
    sources = graph.sources + ((),) * (len(nodes) - len(graph.nodes))
    graph = replace(graph, nodes=tuple(nodes), outputs=tuple(outputs), sources=sources)
    return Optimised(graph, frozenset(folded), tuple(range(len(nodes))))


def with_aliases(program: Optimised) -> Optimised:
    """The program, in which each output that has an input for a part starts out with that input.

    It does so in its first corner, which need not be where the part belongs.
    """
    graph, aliases = program.graph, []
    names = {port.node: port.name for port in graph.inputs}

    def parts(at: int) -> tuple[int, ...]:
        return graph.nodes[at].inputs if isinstance(graph.nodes[at].op, core.Concat) else ()

    for port in graph.outputs:
        given = sorted(names.keys() & reachable([port.node], parts))
        aliases += [(port.name, names[at]) for at in given[-1:]]
    return replace(program, graph=replace(graph, aliases=tuple(aliases)))


def expand(
    graph: Graph,
    book: RuleBook,
    folded: Collection[int] = frozenset(),
    price: Callable[[Op], float] = lambda op: 1.0,
) -> Optimised:
    """The program of core operations that a book's logical rules give, at these prices."""
    graph = for_rules(as_program(graph, folded).graph)
    outputs = [port.node for port in graph.outputs]
    run = saturation.saturate(
        graph.nodes, outputs, book, LOGICAL, _budget(book), LogicalSpace.TABLES
    )
    space = LogicalSpace(graph, run.snapshot, sensitive_classes(graph, run.snapshot))
    classes = [[Option(price(n.op), space.needs(n)) for n in nodes] for nodes in space.nodes]
    problem = Problem(classes, tuple(run.snapshot.classes[at] for at in graph.roots))
    program = space.chosen(problem, estimate(problem))
    wanted = {run.snapshot.classes[at] for at in folded}
    kept = {port.node for port in program.graph.outputs}
    also = {at for at, eclass in enumerate(program.classes) if eclass in wanted} - kept
    return replace(program, folded=program.folded | also)


class Plans:
    """The kernel e-graph of one program, from which any plan can be taken."""

    def __init__(
        self,
        program: Optimised,
        book: RuleBook,
        target: Target,
        sizes: Mapping[str, int],
        traced: Collection[Rule] = (),
    ) -> None:
        self.program, self._book, self._target, self._sizes = program, book, target, sizes
        self.run = saturation.saturate(
            kernel_input(program),
            kernel_outputs(program.graph),
            book,
            KERNEL,
            _budget(book),
            KernelSpace.TABLES,
            traced,
            aliases=program.graph.aliased,
        )
        self.space = KernelSpace(program.graph, self.run.snapshot)
        self._work = KernelWork(target, sizes, threads=1, growth=None, weight_bytes=0)
        self.problem = self.space.problem(cost_model("roofline", target, 1)[1], self._work)

    def any_choice(self) -> Choice:
        """A way for every e-class that can be built."""
        start = estimate(self.problem)
        if any(start[root] < 0 for root in self.problem.roots):
            raise RuleError("the rules leave no way to compute an output")
        return start

    def plan(self, choice: Choice) -> KernelPlan:
        validate(self.program, self.space, choice, self._book.rules, self.run.matches)
        kernels = tuple(assemble(self.space, self.problem, choice, self._work))
        return KernelPlan(self.program.graph, kernels, self._target, self._sizes)
