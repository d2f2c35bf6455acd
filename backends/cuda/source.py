"""A program's CUDA source: a device function for each routine, and entry points that hold many.

A kernel has one register count, that of its hungriest part. So routines are sorted into occupancy
classes, and each class has an entry point of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from saturant.backends.cuda.kernels.routines import (
    LIGHT,
    MAX_SHARED_BYTES,
    DeviceFunction,
    emit_routine,
)
from saturant.graph.errors import ModelError
from saturant.graph.records import dataclass
from saturant.graph.schedule import RoutineCall, align

if TYPE_CHECKING:
    from saturant.lowering.schedule import Lowered

INCLUDE = Path(__file__).with_name("include")
#: The routine that gathers counts for the host. Every entry point has it.
COLLECT = -1

#: Gives the bytes that were once made for an equal subject, or else makes them.
Recall: TypeAlias = Callable[[object, Callable[[], bytes]], bytes]


@cache
def headers() -> str:
    """What every program starts with. NVRTC gets it as text, and so needs no files."""
    names = ("scalar", "team", "product", "launch")
    return "".join((INCLUDE / f"{name}.cuh").read_text() for name in names)


def entry_name(occupancy: int) -> str:
    return f"saturant_class{occupancy}"


@dataclass(frozen=True)
class Source:
    functions: tuple[DeviceFunction, ...]
    """For each routine."""

    @property
    def classes(self) -> dict[int, list[int]]:
        """The routines of each class that has any, the lightest class first."""
        members: dict[int, list[int]] = defaultdict(list)
        for number, function in enumerate(self.functions):
            members[function.occupancy].append(number)
        return dict(sorted(members.items(), reverse=True)) or {LIGHT: []}

    def moved(self, routines: Sequence[int], occupancy: int) -> Source:
        """With some routines in another class."""
        functions = list(self.functions)
        for number in routines:
            functions[number] = replace(functions[number], occupancy=occupancy)
        return Source(tuple(functions))

    def text(self, classes: Mapping[int, Sequence[int]], is_wide: bool) -> str:
        """A translation unit with an entry point for each of these classes."""
        parts = [headers(), f"typedef {'i64' if is_wide else 'i32'} Index;\n"]
        for occupancy, routines in classes.items():
            parts += [self.functions[number].text for number in routines]
            cases = "".join(f"\n    case {n}: return routine{n}(item);" for n in routines)
            cases += f"\n    case {COLLECT}: return collect(item);"
            parts.append(f"ENTRY({entry_name(occupancy)}, {occupancy},{cases})\n")
        return "\n".join(parts)


def generate(lowered: Lowered) -> Source:
    """The source of a schedule's routines."""
    calls: dict[int, list[RoutineCall]] = defaultdict(list)
    for call in lowered.schedule.calls:
        calls[call.routine].append(call)
    functions = []
    for number, routine in enumerate(lowered.routines):
        sizes = [call.scratch_bytes for call in calls[number]]
        known = [align(size, 16) for size in sizes if isinstance(size, int)]
        scratch = max(known) if len(known) == len(sizes) else None
        function = emit_routine(routine, f"routine{number}", len(calls[number][0].sizes), scratch)
        if function.fixed_bytes > MAX_SHARED_BYTES:
            raise ModelError(
                f"a kernel of {routine.tensors} tensors needs {function.fixed_bytes} bytes of "
                f"shared memory, and a block has {MAX_SHARED_BYTES}; compile without='fusion'"
            )
        functions.append(function)
    return Source(tuple(functions))
