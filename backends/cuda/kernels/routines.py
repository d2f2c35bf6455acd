"""A routine as a device function of one work item."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from saturant.backends.cuda.kernels import rows
from saturant.backends.cuda.kernels.code import AxisRange, Code, Number, add
from saturant.backends.cuda.kernels.folds import emit_reduce, emit_scan
from saturant.backends.cuda.kernels.lines import emit_scatter, emit_sort
from saturant.backends.cuda.kernels.maps import emit_map
from saturant.backends.cuda.kernels.products import emit_product
from saturant.graph.records import dataclass
from saturant.graph.schedule import align
from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import product
from saturant.graph.target import THREADS
from saturant.lowering.ir import (
    BlockSpan,
    LoopBody,
    MapPhase,
    Phase,
    Read,
    ReducePhase,
    Routine,
    Scratch,
    Slot,
    Store,
)
from saturant.lowering.kernels.gpu_phases import StagedProduct
from saturant.lowering.kernels.lines import ScatterPhase, SortPhase
from saturant.lowering.kernels.row_phases import Compress, CountPhase, Each, Let, RunPhase
from saturant.lowering.kernels.scans import ScanPhase
from saturant.lowering.kernels.streams.loop import LoopPhase

#: The shared memory that a block may have without asking the driver for more.
MAX_SHARED_BYTES = 48 << 10
#: How many blocks of each occupancy class should fit a multiprocessor.
LIGHT, MEDIUM, HEAVY = 4, 2, 1
#: The costliest phases, in additions, that are expected to fit the light class's registers.
_LIGHT_COST = 400
#: The totals in a tile above which a product needs the registers of the heavy class.
_LARGE_TILE = 64 * 64

_EMITTERS: Mapping[type, Callable[[Code, Any], None]] = {
    MapPhase: emit_map,
    ReducePhase: emit_reduce,
    StagedProduct: emit_product,
    ScanPhase: emit_scan,
    ScatterPhase: emit_scatter,
    SortPhase: emit_sort,
    Each: lambda code, phase: rows.emit_each(code, phase, _emit_phases),
    LoopPhase: lambda code, phase: _emit_loop(code, phase),
    Let: rows.emit_let,
    RunPhase: rows.emit_run,
    CountPhase: rows.emit_count,
    Compress: rows.emit_compress,
}


@dataclass(frozen=True)
class DeviceFunction:
    """A routine's source, and what a launch must know of it."""

    text: str
    teams: int
    """How many of the routine's blocks make one work item. Each has its own scratch."""
    fixed_bytes: int
    """Its shared memory before any scratch: the arguments, then a workspace."""
    narrowed: frozenset[int]
    """The sizes that must fit an `Index`."""
    occupancy: int
    """Its class."""


def emit_routine(
    routine: Routine, name: str, sizes: int, scratch_bytes: int | None
) -> DeviceFunction:
    """`sizes` is how many it takes, and `scratch_bytes` the most that it needs, if known."""
    each = next((phase for phase in routine.phases if isinstance(phase, Each)), None)
    code = Code(is_wide=each is not None)
    code.team = rows.team_of(each) if each else THREADS
    teams, words = THREADS // code.team, 2 + routine.tensors + sizes
    code.line("const u32 own = thread_number();")
    code.line(f"const int thread = own % {code.team}, team = own / {code.team};")
    for slot in sorted(set(_found(routine, Slot)), key=lambda slot: slot.position):
        address = f"tensor<{slot.dtype}>({2 + slot.position})"
        code.line(f"{slot.dtype}* const t{slot.position} = {address};")
    for position in range(sizes):
        code.line(f"const i64 s{position} = argument({2 + routine.tensors + position});")
    code.line(f"char* const workspace = SHARED + {align(8 * words, 16)};")
    declarations = len(code.lines)
    code.line(f"const {code.index_type} block = item.number * {teams} + team;")
    if teams > 1:
        blocks = code.index(product(span.block.extent for span in routine.grid))
        code.line(f"if (block >= {blocks}) return;")
    _place_block(code, routine.grid)
    _emit_phases(code, routine.phases)
    fixed = align(8 * words, 16) + align(code.workspace_bytes, 16)
    fits = scratch_bytes is not None and fixed + teams * scratch_bytes <= MAX_SHARED_BYTES
    start = f"SHARED + {fixed}" if fits else f"(item.spill ? item.spill : SHARED + {fixed})"
    code.lines.insert(declarations, f"    char* const scratch = {start} + team * argument(1);")
    text = "\n".join([f"DEVICE void {name}(const Item& item) {{", *code.lines, "}", ""])
    return DeviceFunction(text, teams, fixed, frozenset(code.narrowed), _occupancy(routine))


def _emit_phases(code: Code, phases: Sequence[Phase]) -> None:
    """A barrier follows each phase that writes scratch or what is read back.

    So does the last, since scratch is reused.
    """
    read = {step.buffer for step in _found(tuple(phases), Read)}
    for phase in phases:
        if isinstance(phase, Let | CountPhase | Compress):  # What they name must outlive them.
            _EMITTERS[type(phase)](code, phase)
        else:
            with code.when([f"{code.index(size)} > 0" for size in phase.guard]):
                _EMITTERS[type(phase)](code, phase)
        writes = any(
            isinstance(x.buffer, Scratch) or x.buffer in read for x in _found(phase, Store)
        )
        is_last = phase is phases[-1] and _found(tuple(phases), Scratch)
        if not isinstance(phase, Each) and (writes or is_last or isinstance(phase, Compress)):
            code.barrier()


def _emit_loop(code: Code, phase: LoopPhase) -> None:
    """All threads find the same condition: a barrier lies between its store and each trip."""
    trips, flag = code.range(phase.axis), phase.condition
    with code.loop("trip", 0, trips.count, 1) as trip:
        code.define(phase.axis, add(trips.start, trip))
        with code.when([code.element(flag.buffer, flag.address)] if flag else []):
            _emit_phases(code, phase.phases)


def _place_block(code: Code, grid: Sequence[BlockSpan]) -> None:
    """Finds the block's coordinates, and its part of each parallel axis."""
    coordinates = code.coordinates("block", [code.number(span.block.extent) for span in grid])
    for span, coordinate in zip(grid, coordinates, strict=True):
        code.define(span.block, coordinate)
        extent, tile = span.axis.extent, span.tile
        if span.block.extent == 1:
            code.ranges[span.axis] = AxisRange(0, code.name("count", code.number(extent)))
            continue
        start = code.name("start", code.index(span.start))
        count: Number = code.number(tile)
        if not isinstance(tile, int) or content(extent) % tile:
            count = f"Min<{code.index_type}>({code.index(extent)} - {start}, {count})"
        code.ranges[span.axis] = AxisRange(start, code.name("count", count), content(tile))


def _found(value: object, kind: type[Any]) -> list[Any]:
    """The parts of a piece of IR that have some type."""
    if isinstance(value, kind):
        return [value]
    is_record = hasattr(value, "__dataclass_fields__")
    parts = vars(value).values() if is_record else value if isinstance(value, tuple) else ()
    return [found for part in parts for found in _found(part, kind)]


def _occupancy(routine: Routine) -> int:
    """A guess at the registers that it needs. The compiler's count corrects a whole class."""
    if products := _found(routine, StagedProduct):
        totals = max(x.height * x.width * max(x.dtype.bytes // 4, 1) for x in products)
        return HEAVY if totals > _LARGE_TILE else MEDIUM
    bodies = _found(routine, LoopBody)
    return LIGHT if max((body.cost for body in bodies), default=0) <= _LIGHT_COST else MEDIUM
