"""Times a plan's kernels where they run: inside the whole program, on its example inputs."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

from saturant.backends import require_runnable
from saturant.backends.cpu.executable import build
from saturant.driver.cache.entries import Cache
from saturant.driver.options import Options
from saturant.graph.errors import OptionError
from saturant.graph.plan import KernelPlan
from saturant.graph.schedule import RoutineCall
from saturant.graph.sizes.expr import evaluate
from saturant.graph.target import Target
from saturant.lowering.kernels.tiling.cpu import OTHER_STRIPS
from saturant.lowering.schedule import Lowered, lower

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 4, 200, 0.25
#: The share of a run that known kernels must take, for their times to tell the machine's load.
_TELLING = 0.25
#: Other tiles displace the usual ones only if they are faster by more than noise.
_MARGIN = 1.05


class Stopwatch:
    """Remembers each distinct kernel's time, in the compile cache too."""

    def __init__(self, inputs: list[Any], target: Target, threads: int, options: Options) -> None:
        if target.gpu:
            raise OptionError(
                "the cost 'measured' times kernels on the CPU, and so is not for a GPU"
            )
        require_runnable(target.label)
        self._inputs, self._threads, self._options = inputs, threads, options
        self._times: dict[Hashable, float] = {}
        self._code: dict[object, tuple[int, bytes]] = {}
        self._numbers = itertools.count()

    def __call__(self, plan: KernelPlan) -> list[float]:
        """The seconds of each kernel. The program runs only if one of them is new."""
        lowered = lower(plan, self._threads)
        forms = {call.kernel: self._form(plan, lowered, call) for call in lowered.schedule.calls}
        for form in set(forms.values()) - self._times.keys():
            if self._cache and (seconds := self._cache.find_timing(form)) is not None:
                self._times[form] = seconds
        if not self._times.keys() >= set(forms.values()):
            self._learn(forms, self._run(plan, lowered))
        return [self._times[forms[k]] if k in forms else 0.0 for k in range(len(plan.kernels))]

    def retiled(self, plan: KernelPlan) -> KernelPlan:
        """The plan with each contraction in the blocks that are fastest for it."""
        kernels, best = list(plan.kernels), [seconds / _MARGIN for seconds in self(plan)]
        for strips in OTHER_STRIPS:
            tried = [replace(k, strips=strips) if k.kind == "contract" else k for k in plan.kernels]
            for at, seconds in enumerate(self(replace(plan, kernels=tuple(tried)))):
                if seconds < best[at]:
                    kernels[at], best[at] = tried[at], seconds
        return replace(plan, kernels=tuple(kernels))

    @cached_property
    def _cache(self) -> Cache | None:
        return Cache.open(self._options)

    def _form(self, plan: KernelPlan, lowered: Lowered, call: RoutineCall) -> Hashable:
        symbols = lowered.schedule.unshared(plan.sizes)
        sizes = tuple(evaluate(size, symbols) for size in (call.blocks, *call.sizes))
        return lowered.routines[call.routine], sizes, plan.target, self._threads

    def _learn(self, forms: dict[int, Hashable], seconds: dict[int, float]) -> None:
        """Scale the new times as the known ones have changed, which cancels the machine's load."""
        known = [kernel for kernel, form in forms.items() if form in self._times]
        now, before = sum(seconds[k] for k in known), sum(self._times[forms[k]] for k in known)
        scale = before / now if now > _TELLING * sum(seconds.values()) else 1.0
        samples: dict[Hashable, list[float]] = defaultdict(list)
        for kernel, form in forms.items():
            if form not in self._times:
                samples[form].append(seconds[kernel] * scale)
        for form, times in samples.items():
            self._times[form] = sum(times) / len(times)
            if self._cache:
                self._cache.keep_timing(form, self._times[form])

    def _run(self, plan: KernelPlan, lowered: Lowered) -> dict[int, float]:
        """Kernels that share a launch share its time, in proportion to their costs."""
        executable = build(plan, lowered, self._threads, None, self._recall)
        times = least_launch_seconds(lambda: executable.profile(self._inputs))
        seconds: dict[int, float] = defaultdict(float)
        for launch, spent in zip(lowered.schedule.launches, times, strict=True):
            costs = {x.kernel: max(plan.kernels[x.kernel].cost, 1e-30) for x in launch.calls}
            whole = sum(costs.values())
            for kernel, cost in costs.items():  # A long scan is in two launches.
                seconds[kernel] += spent * cost / whole
        return seconds

    def _recall(self, subject: object, make: Callable[[int], bytes]) -> tuple[int, bytes]:
        if subject not in self._code:
            self._code[subject] = (number := next(self._numbers)), make(number)
        return self._code[subject]


def least_launch_seconds(profile: Callable[[], list[float]]) -> list[float]:
    """The least time of each launch, over several runs."""
    runs: list[list[float]] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(profile())
    return [min(times) for times in zip(*runs, strict=True)]
