"""Runs a plan natively in poisoned memory, where a kernel cannot be wrong unnoticed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from saturant.backends.cpu.executable import CpuExecutable, compile_routine, routine_name
from saturant.backends.cpu.guards import poison
from saturant.graph.dtypes import Array
from saturant.graph.plan import KernelPlan
from saturant.graph.schedule import GUARD_BYTES, Policy, Schedule
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.target import Target
from saturant.lowering.constants import packed_constants
from saturant.lowering.ir import Routine
from saturant.lowering.layouts import code_layout, pack
from saturant.lowering.schedule import lower

_numbers = itertools.count()


@lru_cache(1 << 12)
def _object(routine: Routine, target: Target) -> tuple[str, bytes]:
    name = routine_name(next(_numbers))
    return name, compile_routine(routine, target, name)


def _apart(schedule: Schedule) -> Schedule:
    """The schedule with a guard after each constant too."""
    constants = tuple(replace(c, bytes=c.bytes + GUARD_BYTES) for c in schedule.constants)
    return replace(schedule, constants=constants)


def _constants(plan: KernelPlan, schedule: Schedule) -> Iterator[tuple[int, Array]]:
    """Each constant's bytes, with poison in its padding and after it."""
    for tensor, data in packed_constants(plan, schedule):
        type = plan.graph.nodes[tensor].type
        held = poison(len(data) + GUARD_BYTES)
        if code_layout(type, plan.target):  # Codes share their bytes with the padding.
            held[: len(data)] = data
        else:
            real = pack(np.ones(evaluate_shape(type.shape, {}), bool), type, plan.target)
            np.copyto(held[: len(data)], data, where=np.repeat(real, type.dtype.bytes))
        yield tensor, held


class PoisonedProgram:
    """A compiled plan. Its work is split as for `threads`, and one thread does all of it."""

    def __init__(self, plan: KernelPlan, threads: int = 1) -> None:
        lowered = lower(plan, threads, Policy(debug=("memory",)))
        objects = dict(_object(routine, plan.target) for routine in lowered.routines)
        constants = _constants(plan, lowered.schedule)
        self._executable = CpuExecutable(
            plan.graph,
            _apart(lowered.schedule),
            list(objects.values()),
            constants,
            1,
            list(objects),
        )

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """The outputs, with poison wherever nothing was stored. Raises `MemoryFault`."""
        return self._executable.run(arrays)
