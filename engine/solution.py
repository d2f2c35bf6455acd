"""A choice in each e-graph, and the plan that they make."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from functools import cached_property
from typing import Any

from saturant.engine.chains.assembly import Chained
from saturant.engine.costs.candidate import CostModel, price
from saturant.engine.costs.growth import Growth
from saturant.engine.costs.kernel import KernelWork
from saturant.engine.costs.scratch import Thrift
from saturant.engine.egraph.saturation import Saturation
from saturant.engine.extraction.extractors import Extraction
from saturant.engine.extraction.problem import Choice, Pick, Problem
from saturant.engine.kernels.assembly import assemble, launched
from saturant.engine.kernels.constants import weight_bytes
from saturant.engine.kernels.space import KernelNode, KernelSpace, kernel_input
from saturant.engine.kernels.validation import validate
from saturant.engine.language.rulebook import RuleBook
from saturant.engine.logical.space import Optimised
from saturant.engine.provenance.kernels import KernelHistory
from saturant.graph.ops.narrow import encoded_for
from saturant.graph.plan import Kernel, KernelPlan, RuleUse
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.target import Target


@dataclass(frozen=True, eq=False)
class Fusions:
    """One program of the logical e-graph, and every way to split it into kernels."""

    program: Optimised
    run: Saturation
    space: KernelSpace
    book: RuleBook
    omitted_bytes: int = 0
    """The weights of the layers that the program was shortened by."""

    @cached_property
    def weight_bytes(self) -> int:
        return weight_bytes(self.program.graph) + self.omitted_bytes

    @cached_property
    def history(self) -> KernelHistory:
        return KernelHistory(self.book, self.run.snapshot, kernel_input(self.program), self.space)


@dataclass(frozen=True, eq=False)
class Solution:
    """All that lies behind a plan."""

    logical: Problem
    first: Extraction
    """The choice in `logical`."""
    fusions: Fusions
    problem: Problem
    """The kernel e-graph with its costs."""
    second: Extraction
    """The cheapest choice in `problem`, which `choice` leaves to save memory or measured time."""
    choice: Choice
    target: Target
    sizes: Mapping[str, int]
    seconds: Mapping[str, float]
    frugal: bool = False
    """Whether it was chosen for its pool."""
    growth: Growth | None = None
    thrifts: Mapping[int, Thrift] = field(default_factory=dict)
    """By position in the plan, how kernels save scratch."""
    threads: int = 1
    chained: Chained | None = None
    """`plan` with its chains, if it has any."""
    chain_rules: tuple[RuleUse, ...] = ()
    pins: tuple[Pick, ...] = ()
    """The part of `choice` that is there because a rule was forced."""

    def noting(self, **changes: Any) -> Solution:
        """With other chains or accounts of the search. What follows from the choice is kept."""
        solution = replace(self, **changes)
        vars(solution).update(vars(self) | changes)
        return solution

    @property
    def final(self) -> KernelPlan:
        return self.chained.plan if self.chained else self.plan

    def final_costs(self, model: CostModel) -> list[float]:
        """What each of the final plan's kernels costs under another model."""
        return self.chained.kernel_costs(model) if self.chained else self.kernel_costs(model)

    @cached_property
    def ways(self) -> dict[int, KernelNode]:
        """The chosen node of each kernel e-class that the plan needs."""
        ways = self.fusions.space.ways
        return {c: ways[c][self.choice[c]] for c in self.problem.needed(self.choice)}

    @cached_property
    def cost(self) -> float:
        nodes = sum(self.problem.classes[c][self.choice[c]].cost for c in self.ways)
        return nodes + sum(thrift.cost for thrift in self.thrifts.values())

    @cached_property
    def work(self) -> KernelWork:
        weights = self.fusions.weight_bytes
        return KernelWork(self.target, self.sizes, self.threads, self.growth, weights)

    @cached_property
    def plan(self) -> KernelPlan:
        """The kernels, with no account of the search."""
        fusions = self.fusions
        program, space = fusions.program, fusions.space
        validate(program, space, self.choice, fusions.book.rules, fusions.run.matches)
        assembled = enumerate(assemble(space, self.problem, self.choice, self.work))
        kernels = tuple(with_thrift(kernel, self.thrifts.get(at)) for at, kernel in assembled)
        narrow = filter(None, (encoded_for(node.type) for node in program.graph.nodes))
        target = self.target.keeping({product.name for product in narrow})
        return KernelPlan(program.graph, kernels, target, self.sizes, frugal=self.frugal)

    @cached_property
    def filled(self) -> dict[int, list[int]]:
        """For each of `launches`, the e-classes of the memory that its kernel fills."""
        return launched(self.fusions.space, self.problem, self.choice)

    @cached_property
    def launches(self) -> list[int]:
        """The e-class that starts each of the plan's kernels: its memory, if it has one result."""
        return list(self.filled)

    def members(self, launch: int) -> dict[int, KernelNode]:
        """The chosen nodes of one kernel, by e-class: its launch, its memory and its values."""

        def values(eclass: int) -> Iterator[int]:
            return (
                child for child in self.ways[eclass].children if self.ways[child].at is not None
            )

        members = [launch, *reachable(self.filled[launch], values)]
        return {eclass: self.ways[eclass] for eclass in members}

    def kernel_costs(self, model: CostModel) -> list[float]:
        """What each of the plan's kernels costs under another model."""
        return [
            self.kernel_cost(at, model, self.thrifts.get(at)) for at in range(len(self.launches))
        ]

    def kernel_cost(self, position: int, model: CostModel, thrift: Thrift | None) -> float:
        ways = self.members(self.launches[position]).values()
        nodes = filter(None, (self.fusions.space.candidate(way, self.work) for way in ways))
        return sum(price(model, thrift.of(node, self.target) if thrift else node) for node in nodes)


def with_thrift(kernel: Kernel, thrift: Thrift | None) -> Kernel:
    return replace(thrift.applied(kernel), cost=kernel.cost + thrift.cost) if thrift else kernel
