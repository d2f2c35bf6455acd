"""The program as it is compiled with only some of the rules."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from saturant.backends.cpu.executable import build
from saturant.driver.choosing import request_of
from saturant.driver.measure.comparison import Difference, Tolerance
from saturant.driver.measure.trials import Trial
from saturant.driver.stages import Loaded
from saturant.engine.language.rulebook import RuleBook
from saturant.engine.logical.space import Optimised
from saturant.engine.search import saturate
from saturant.engine.solution import Solution
from saturant.graph.dtypes import Array
from saturant.graph.errors import BudgetWarning, InputError, OptionError
from saturant.graph.graph import Graph, Port
from saturant.graph.interpreter import interpret
from saturant.graph.plan import KernelPlan
from saturant.lowering.schedule import lower
from saturant.system.progress import quiet
from saturant.tools.verify.report import WrongValue

#: How many tensors are compared, and so held in memory, at once.
_BATCH = 128


@contextmanager
def _quietly() -> Iterator[None]:
    """The first compile has already warned of any budget."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BudgetWarning)
        yield


class RuleSubset:
    """Code is generated only if the optimised graph, evaluated in NumPy, is right."""

    def __init__(self, loaded: Loaded, book: RuleBook, trial: Trial, tolerance: Tolerance) -> None:
        self._loaded, self._trial, self._tolerance = loaded, trial, tolerance
        with _quietly():
            self.space = saturate(loaded.model.graph, book, loaded.options.budget)

    @cached_property
    def _solution(self) -> Solution:
        """What is forced stays so, for as long as the subset lets a plan use it."""
        request = replace(request_of(self._loaded), progress=quiet)
        with suppress(OptionError):
            return self.space.solve(request)
        return self.space.solve(replace(request, force=()))

    @property
    def _optimised(self) -> Optimised:
        return self._solution.fusions.program

    @property
    def _plan(self) -> KernelPlan:
        return self._solution.plan

    @cached_property
    def is_graph_wrong(self) -> bool:
        graph = self._optimised.graph
        try:
            return self._mismatch(self._values(graph, [port.node for port in graph.outputs]))
        except InputError:
            return True

    @cached_property
    def is_wrong(self) -> bool:
        try:
            return self.is_graph_wrong or self._mismatch(self._run(self._plan))
        except InputError:
            return True

    def first_difference(self) -> WrongValue | None:
        """The first wrong value of the source, or else the first wrong result of a kernel."""
        try:
            return self._first_in_graph() if self.is_graph_wrong else self._first_in_kernels()
        except InputError:
            return None

    def _values(self, graph: Graph, roots: Sequence[int]) -> list[Array]:
        return interpret(graph, roots, self._trial.inputs, self._trial.symbols)

    def _run(self, plan: KernelPlan) -> list[Array]:
        threads = self._loaded.threads
        return build(plan, lower(plan, threads), threads).run(self._trial.inputs)

    def _mismatch(self, outputs: Sequence[Array]) -> bool:
        compare = self._trial.reference.compare
        return any(compare(at, x, self._tolerance).wrong for at, x in enumerate(outputs))

    def _first(
        self, graph: Graph, nodes: Sequence[int], actual: Sequence[Array]
    ) -> tuple[int, WrongValue] | None:
        reference = self._trial.evaluate(graph, nodes)
        for number, (node, x) in enumerate(zip(nodes, actual, strict=True)):
            if (found := reference.compare(number, x, self._tolerance)).wrong:
                return node, _wrong_value(graph, node, found)
        return None

    def _first_in_graph(self) -> WrongValue | None:
        original, optimised = self._loaded.model.graph, self._optimised
        stand_ins = {eclass: at for at, eclass in reversed(list(enumerate(optimised.classes)))}
        classes = self.space.run.snapshot.classes
        kept = [
            at for at, node in enumerate(original.nodes) if node.inputs and classes[at] in stand_ins
        ]
        for start in range(0, len(kept), _BATCH):
            nodes = kept[start : start + _BATCH]
            actual = self._values(optimised.graph, [stand_ins[classes[at]] for at in nodes])
            if found := self._first(original, nodes, actual):
                return found[1]
        return None

    def _first_in_kernels(self) -> WrongValue | None:
        """Every kernel's result is made an output. If that hides the fault, only the real ones."""
        plan, graph = self._plan, self._plan.graph
        writers = {x: f"k{at}" for at, kernel in enumerate(plan.kernels) for x in kernel.written}
        encodings = {node: graph.nodes[node].type.encoding for node in writers}
        stored = [node for node, e in encodings.items() if e is None]
        for nodes in (stored, [port.node for port in graph.outputs]):
            exposed = replace(graph, outputs=tuple(Port(f"t{node}", node) for node in nodes))
            if found := self._first(graph, nodes, self._run(replace(plan, graph=exposed))):
                return replace(found[1], kernel=writers[found[0]])
        return None


def _wrong_value(graph: Graph, node: int, found: Difference) -> WrongValue:
    source = next(iter(graph.sources[node]), "")
    return WrongValue(graph.nodes[node].op.name, source, found.index, found.actual, found.expected)
