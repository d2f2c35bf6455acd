"""Chooses kernels by their times on this machine.

There are too many candidates to time them all. So one that has not been timed is taken to be
somewhat faster than its estimate, the best plan on those terms is timed, and so on until the best
plan holds nothing new. Equal kernels of different layers share one time.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from saturant.engine.costs.models import cost_model
from saturant.engine.extraction.extractors import extract
from saturant.engine.objectives.chains import Chains
from saturant.engine.objectives.variants import Variant, Variants
from saturant.engine.search import Request
from saturant.engine.solution import Solution
from saturant.graph.objective import MEASURED, Objective
from saturant.graph.plan import KernelPlan
from saturant.system.progress import timed

Timer = Callable[[KernelPlan], Sequence[float]]
"""The seconds of each of a plan's kernels."""

_ROUNDS = 5
_OPTIMISM = 0.8
#: A kernel displaces the estimate's choice only if it is faster by more than noise.
_MARGIN = 1.05


def measured(base: Solution, request: Request, timer: Timer, seconds: float) -> Solution:
    """The best solution among the kernels that were timed, with their times as its costs."""
    stages = dict(base.seconds)
    with timed("timing kernels", stages, request.progress):
        race = _Race(Variants(base), request, seconds)
        chosen = race.first
        for _ in range(_ROUNDS):
            if race.knows(chosen):
                break
            race.record(chosen, timer)
            chosen = race.best(is_hopeful=True)
        solution = race.variants.solved(race.best(is_hopeful=False), seconds=stages)
        both = solution, Chains(solution, request).cheapest()
        return min((with_times(x, request, timer) for x in both), key=_final_cost)


def _final_cost(solution: Solution) -> float:
    return sum(kernel.cost for kernel in solution.final.kernels)


def with_times(solution: Solution, request: Request, timer: Timer) -> Solution:
    """The same choice, where each kernel's time stands in for the estimate of it."""
    weight, classes = request.objective.weight(MEASURED), list(solution.problem.classes)
    estimates = solution.final_costs(_estimator(request))
    if chained := solution.chained:
        rows = zip(chained.plan.kernels, estimates, timer(chained.plan), strict=True)
        kernels = (replace(x, cost=x.cost + weight * (time - guess)) for x, guess, time in rows)
        plan = replace(chained.plan, kernels=tuple(kernels))
        return replace(solution, chained=replace(chained, plan=plan))
    for launch, estimate, time in zip(
        solution.launches, estimates, timer(solution.plan), strict=True
    ):
        options, position = list(classes[launch]), solution.choice[launch]
        own = options[position]
        options[position] = own._replace(cost=own.cost + weight * (time - estimate))
        classes[launch] = options
    return replace(solution, problem=replace(solution.problem, classes=classes))


def _estimator(request: Request) -> Callable[..., float]:
    return cost_model(Objective.of(MEASURED), request.target, request.threads)[1]


class _Race:
    def __init__(self, variants: Variants, request: Request, seconds: float) -> None:
        self.variants, self._request, self._seconds = variants, request, seconds
        base = variants.solution
        self._space = base.fusions.space
        self._estimates = self._space.problem(_estimator(request), base.work)
        self._forms: dict[Hashable, int] = {}
        self._form = {v.picks: self._form_of(v) for own in variants.of.values() for v in own}
        self._times: dict[int | None, float] = {None: 0.0}
        self._ratios: dict[str, float] = {}
        self.first = [variants.of[memory][0] for memory in base.ways if memory in variants.of]

    def knows(self, chosen: list[Variant]) -> bool:
        return all(self._form[variant.picks] in self._times for variant in chosen)

    def record(self, chosen: list[Variant], timer: Timer) -> None:
        solution = self.variants.solved(chosen)
        by_memory = {variant.picks[0][0]: variant for variant in chosen}
        samples: dict[int | None, list[float]] = defaultdict(list)
        ratios: dict[str, list[float]] = defaultdict(list)
        for launch, time in zip(solution.launches, timer(solution.plan), strict=True):
            variant = by_memory[launch]
            samples[self._form[variant.picks]].append(time)
            ratios[self._frame(variant)].append(time / self._estimate(variant))
        self._times |= {form: statistics.median(times) for form, times in samples.items()}
        # A mean would let one slow kernel make all its rivals seem slow too.
        for frame, own in ratios.items():
            self._ratios.setdefault(frame, statistics.median_low(own))

    def best(self, is_hopeful: bool) -> list[Variant]:
        weight = self._request.objective.weight(MEASURED)
        usual = {self._form[variant.picks] for variant in self.first}

        def cost(variant: Variant) -> float | None:
            form, estimate = self._form[variant.picks], self._estimate(variant)
            if form in self._times:
                time = self._times[form] * (1 if form in usual else _MARGIN)
            elif is_hopeful:
                time = estimate * self._ratios.get(self._frame(variant), 1.0) * _OPTIMISM
            else:
                return None
            return max(variant.cost + weight * (time - estimate), 0.0)

        costs = {memory: list(map(cost, own)) for memory, own in self.variants.of.items()}
        problem, priced = self.variants.problem(costs)
        choice = extract(problem, self._request.extractor, self._seconds).choice
        return [priced[number][choice[number]] for number in problem.needed(choice)]

    def _estimate(self, variant: Variant) -> float:
        return sum(self._estimates.classes[c][position].cost for c, position in variant.picks)

    def _frame(self, variant: Variant) -> str:
        site = self._space.ways[variant.picks[0][0]][variant.picks[0][1]].site
        return site.nest.frame if site else ""

    def _form_of(self, variant: Variant) -> int | None:
        """A number that kernels share if they differ only in their tensors.

        Bands have none, and nor has a result, which is timed with its kernel.
        """
        nodes = self._space.graph.nodes
        launch, *values = (self._space.ways[c][position] for c, position in variant.picks)
        if launch.site is None or launch.place:
            return None
        steps = sorted(
            self._number(
                (way.at, way.constructor == "Load" or nodes[way.tensor].op, nodes[way.tensor].type)
                if way.at
                else (way.place, nodes[way.tensor].type)
            )
            for way in values
        )
        return self._number((launch.site.nest, *steps))

    def _number(self, form: Hashable) -> int:
        return self._forms.setdefault(form, len(self._forms))
