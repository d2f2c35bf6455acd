"""Proves that no launch of a schedule races, and that no live buffers overlap.

It shares no code with the planners and takes nothing on their word. What a call reads and writes
is found in its routine, and what a task reads in the graph. That buffers are apart is proved for
all sizes. That bands and a chain's stripes are apart is proved at the plan's example sizes.
"""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass, replace
from typing import NamedTuple, TypeAlias

from saturant.graph.chains import chain_of
from saturant.graph.ops import lists
from saturant.graph.plan import Chain, Kernel, KernelPlan, Link, Load
from saturant.graph.schedule import Buffer, RoutineCall, Schedule
from saturant.graph.sizes.arithmetic import substitute
from saturant.graph.sizes.expr import CALLS, Atom, Axis, Lookup, Shape, Size, axes_of, terms_of
from saturant.graph.sizes.maps import flatten
from saturant.graph.sizes.valuation import Latest, Valuation
from saturant.graph.tasks.control_flow import with_passed
from saturant.lowering.ir import CallPhase, LoopBody, Read, ReducePhase, Routine, Slot, Store
from saturant.lowering.kernels.lines import ScatterPhase

_Interval: TypeAlias = tuple[int, int]

#: A chain's stripes move steadily, so these many blocks stand for all.
_BLOCKS_TRIED = 3


class ScheduleFault(AssertionError):
    """A schedule can give wrong results."""


class _Use(NamedTuple):
    """A call or a task that touches a tensor."""

    launch: int
    call: RoutineCall | None

    def __str__(self) -> str:
        return (
            f"{f'kernel {self.call.kernel}' if self.call else 'the task'} of launch {self.launch}"
        )


def check_schedule(plan: KernelPlan, schedule: Schedule, routines: Sequence[Routine]) -> None:
    """Raises `ScheduleFault` unless the schedule is a safe way to run the plan."""
    uses = _Accesses(plan, schedule, routines)
    for problem in itertools.chain(
        _missing_kernels(plan, uses),
        _early_reads(uses),
        _early_sizes(plan, schedule, uses),
        _shared_bands(plan, uses),
        _stripes(plan),
        _bad_buffers(plan, schedule, uses),
        _overlaps(plan, schedule, uses, routines),
    ):
        raise ScheduleFault(problem)


class _Accesses:
    """The readers and writers of each tensor, in the order of the launches."""

    def __init__(self, plan: KernelPlan, schedule: Schedule, routines: Sequence[Routine]) -> None:
        self.readers: dict[int, list[_Use]] = defaultdict(list)
        self.writers: dict[int, list[_Use]] = defaultdict(list)
        nodes, slots = plan.graph.nodes, [set(_slots(routine)) for routine in routines]
        results = defaultdict(list)
        for position, node in enumerate(nodes):
            if isinstance(node.op, lists.At):
                results[node.inputs[0]].append(position)
        for number, launch in enumerate(schedule.launches):
            for call in launch.calls:
                # A kernel with no elements has no phases, and still counts as a writer.
                written = range(-len(plan.kernels[call.kernel].written), 0)
                for slot, stores in slots[call.routine] or {(slot, True) for slot in written}:
                    side = self.writers if stores else self.readers
                    uses = side[call.tensors[slot]]  # Totals have a slot for each dtype.
                    uses += [] if uses and uses[-1].call is call else [_Use(number, call)]
            if launch.host is not None:
                for tensor in nodes[nodes[launch.host].inputs[0]].inputs:
                    self.readers[tensor].append(_Use(number, None))
                for tensor in results[launch.host]:
                    self.writers[tensor].append(_Use(number, None))
        for result, uses in [(x, list(uses)) for x, uses in self.readers.items()]:
            for operand in with_passed(plan.graph, [result])[1:]:
                self.readers[operand] += uses

    def of(self, tensor: int) -> list[_Use]:
        return [*self.writers.get(tensor, ()), *self.readers.get(tensor, ())]


def _slots(part: object) -> Iterator[tuple[int, bool]]:
    """Each slot that a piece of a routine names, and whether it stores there."""
    if isinstance(part, Slot):
        yield part.position, False
    elif isinstance(part, Store):
        if isinstance(part.buffer, Slot):
            yield part.buffer.position, True
    elif isinstance(part, Routine):
        folded: set[int] = set()  # What a fold stores as it goes, its block may then read back.
        for phase in part.phases:
            yield from (
                (slot, stores) for slot, stores in _slots(phase) if stores or slot not in folded
            )
            if isinstance(phase, ReducePhase):
                folded.update(slot for slot, _ in _slots(phase.term.stores))
            elif isinstance(phase, CallPhase):  # Likewise a link, which `_stripes` checks.
                folded.update(slot for slot, stores in _slots(phase) if stores)
    elif isinstance(part, CallPhase):
        passed = ((part.tensors[slot], stores) for slot, stores in _slots(part.routine))
        yield from ((x.position, stores) for x, stores in passed if isinstance(x, Slot))
    elif isinstance(part, tuple) or is_dataclass(part):
        for item in part if isinstance(part, tuple) else vars(part).values():
            yield from _slots(item)


def _missing_kernels(plan: KernelPlan, uses: _Accesses) -> Iterator[str]:
    stored = {(x.call.kernel, t) for t, writers in uses.writers.items() for x in writers if x.call}
    for number, kernel in enumerate(plan.kernels):
        if (number, kernel.writes) not in stored:
            yield f"kernel {number} is in no launch"
        for tensor in (x for x in kernel.written if (number, x) not in stored):
            yield f"kernel {number} does not store t{tensor}"


def _early_reads(uses: _Accesses) -> Iterator[str]:
    """A barrier must follow each write that a reader needs: all, or the bands before it."""
    for tensor, readers in uses.readers.items():
        writers = uses.writers.get(tensor, [])
        for reader in (x for x in readers if writers and x.launch <= writers[-1].launch):
            kernel = reader.call.kernel if reader.call else -1
            before = [x for x in writers if x.call and x.call.kernel < kernel]
            for writer in (x for x in before or writers if x.launch >= reader.launch):
                yield f"{reader} reads t{tensor} with no barrier after {writer} writes it"


def _early_sizes(plan: KernelPlan, schedule: Schedule, uses: _Accesses) -> Iterator[str]:
    """A count is read once its tensor is whole, and before any size that holds it is needed."""
    never, nodes = len(schedule.launches) + 1, plan.graph.count_nodes
    times = {name: never for name, node in nodes.items() if node in uses.writers}
    for number, launch in enumerate(schedule.launches):
        for name in launch.counts:
            times[name] = number + 1
            if any(x.launch > number for x in uses.writers.get(nodes[name], ())):
                yield f"the count {name!r} is read after launch {number}, before it is written"
    if not times:
        return
    known = Latest(times, 0)
    for number, launch in enumerate(schedule.launches):
        stage = schedule.stages[bisect.bisect_right(schedule.stages, number) - 1]
        for call in launch.calls:
            if known(call.blocks, *call.sizes) > number or known(call.scratch_bytes) > stage:
                yield f"{_Use(number, call)} needs a size that is not yet known"
    for buffer in schedule.buffers:
        if known(buffer.bytes) > schedule.stages[buffer.pool]:
            yield f"the pool of t{buffer.tensor} is allocated before its size is known"


def _shared_bands(plan: KernelPlan, uses: _Accesses) -> Iterator[str]:
    """Kernels that write one tensor, in whichever launches, must keep to boxes of their own."""
    value = Valuation(plan.sizes)
    for tensor, writers in uses.writers.items():
        bands = [(x, plan.kernels[x.call.kernel]) for x in writers if x.call and len(writers) > 1]
        boxes = [
            (box, use) for use, kernel in bands if (box := _box(kernel, tensor, value)) is not None
        ]
        if len(boxes) < 2:
            continue
        axes = list(zip(*(box for box, _ in boxes), strict=True))
        sides = max(axes, key=lambda sides: len(set(sides)), default=[(0, 0)] * len(boxes))
        order = sorted(range(len(boxes)), key=sides.__getitem__)
        for at, one in enumerate(order):
            for other in itertools.islice(order, at + 1, None):
                if sides[other][0] > sides[one][1]:
                    break
                pairs = zip(boxes[one][0], boxes[other][0], strict=True)
                if all(a[0] <= b[1] and b[0] <= a[1] for a, b in pairs):
                    yield f"{boxes[one][1]} and {boxes[other][1]} write one part of t{tensor}"


def _box(kernel: Kernel, tensor: int, value: Valuation) -> list[_Interval] | None:
    """The bounds of what a kernel writes of a tensor on each axis, or None if it writes nothing."""
    if any(value(axis.extent) <= 0 for axis in kernel.axes):
        return None
    result = kernel.results[kernel.written.index(tensor)]
    return [_bounds(index, value) for index in result.index]


def _bounds(index: Size, value: Valuation) -> _Interval:
    low = high = 0
    for atoms, coefficient in terms_of(index):
        ends = [coefficient]
        for atom in atoms:
            ends = [end * bound for end in ends for bound in _atom_bounds(atom, value)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _atom_bounds(atom: Atom, value: Valuation) -> _Interval:
    if not atom.is_index:
        return value(atom.expr), value(atom.expr)
    if isinstance(atom, Axis | Lookup):
        return 0, value(atom.extent) - 1
    function: str = vars(atom)["function"]
    left, right = (_bounds(operand, value) for operand in atom.operands)
    if function == "mod" and len({CALLS["div"](a, b) for a in left for b in right}) > 1:
        return 0, right[1] - 1
    corners = [CALLS[function](a, b) for a in left for b in right]
    return min(corners), max(corners)


def _stripes(plan: KernelPlan) -> Iterator[str]:
    """A chain's block may read back only what it has stored itself."""
    for number, kernel in enumerate(plan.kernels):
        if chain := chain_of(kernel):
            loaded = {x for link in chain.links for x in link.kernel.reads}
            for tensor in loaded.intersection(kernel.written):
                if not _keeps_to_stripes(plan, chain, tensor, tensor):
                    yield f"a block of kernel {number} reads of t{tensor} what another writes"


def _keeps_to_stripes(plan: KernelPlan, chain: Chain, new: int, old: int) -> bool:
    """Whether on some axis the first blocks each load from `old` only where they store to `new`."""
    value, type = Valuation(plan.sizes), plan.graph.nodes[new].type
    stores = [(x, r.index) for x in chain.links for r in x.kernel.results if r.tensor == new]
    steps = ((link, x) for link in chain.links for x in link.kernel.steps)
    loads = [(link, x.index) for link, x in steps if isinstance(x, Load) and x.tensor == old]

    def covered(accesses: Sequence[tuple[Link, Shape]], along: int, block: int) -> set[int]:
        found: set[int] = set()
        for link, index in accesses:
            stripe = replace(link.stripe, start=value(link.stripe.start))
            if part := stripe.of(block, value(link.extent)):
                loop = Axis(-1, len(part)).expr + part.start
                moved: dict[Atom, Size] = {link.axis: loop} if link.axis else {}
                low, high = _bounds(substitute(index[along], moved), value)
                found.update(range(max(low, 0), min(high + 1, value(type.shape[along]))))
        return found

    def is_own(along: int) -> bool:
        own = [covered(stores, along, block) for block in range(_BLOCKS_TRIED)]
        is_apart = sum(map(len, own)) == len(set().union(*own))
        return is_apart and all(covered(loads, along, at) <= x for at, x in enumerate(own))

    return plan.graph.nodes[old].type == type and any(map(is_own, range(type.rank)))


def _bad_buffers(plan: KernelPlan, schedule: Schedule, uses: _Accesses) -> Iterator[str]:
    graph, value = plan.graph, Valuation(plan.sizes)
    housed = {*(port.node for port in graph.outputs), *(b.tensor for b in schedule.buffers)}
    for tensor, writers in uses.writers.items():
        if writers[0].call and tensor not in housed:
            yield f"{writers[0]} writes t{tensor}, which is neither a buffer nor an output"
    for buffer in schedule.buffers:
        tensor = buffer.tensor
        for use in uses.of(tensor) if tensor in uses.writers else ():
            if not max(buffer.first, schedule.stages[buffer.pool]) <= use.launch <= buffer.last:
                yield f"{use} uses t{tensor}, which lives from {buffer.first} to {buffer.last}"
        if tensor < len(graph.nodes):
            type = graph.nodes[tensor].type
            is_real = min(map(value, type.shape), default=0) >= 0
            if is_real and value(buffer.bytes) < value(type.elements) * type.dtype.bytes:
                yield f"t{tensor} is larger than its buffer"


def _overlaps(
    plan: KernelPlan, schedule: Schedule, uses: _Accesses, routines: Sequence[Routine]
) -> Iterator[str]:
    """Of two buffers that are live together, one must rest on the other. Sets are bit masks."""
    buffers = schedule.buffers
    places: dict[object, int] = defaultdict(int)
    starts, ends = defaultdict(list), defaultdict(list)
    for position, buffer in enumerate(buffers):
        places[_place(buffer)] |= 1 << position
        if buffer.first <= buffer.last:
            starts[buffer.pool, buffer.first].append(position)
            ends[buffer.pool, buffer.last].append(position)
    beneath: list[int] = []
    for buffer in buffers:
        mask = 0
        for lower in buffer.below:
            mask |= beneath[lower] | places[_place(buffers[lower])]
        beneath.append(mask)
    live = 0
    for moment in sorted({*starts, *ends}):
        for position in sorted(starts[moment]):
            for other in _members(live & ~beneath[position]):
                old, new = buffers[other], buffers[position]
                if not (
                    beneath[other] >> position & 1 or _overwrites(plan, new, old, uses, routines)
                ):
                    yield f"t{old.tensor} and t{new.tensor} can overlap in launch {new.first}"
            live |= 1 << position
        for position in ends[moment]:
            live ^= 1 << position


def _place(buffer: Buffer) -> object:
    """Buffers with one place cover the same bytes at all sizes."""
    return buffer.pool, buffer.below, buffer.bytes


def _members(mask: int) -> Iterator[int]:
    while mask:
        yield (last := mask.bit_length() - 1)
        mask ^= 1 << last


def _overwrites(
    plan: KernelPlan, new: Buffer, old: Buffer, uses: _Accesses, routines: Sequence[Routine]
) -> bool:
    """Whether the one launch that both live in reads each element of `old` before it is lost."""
    touching = {x for b in (old, new) for x in uses.of(b.tensor) if x.launch == new.first}
    if _place(new) != _place(old) or old.last != new.first or len(touching) != 1:
        return False
    if (call := touching.pop().call) is None:
        return False
    kernel, routine = plan.kernels[call.kernel], routines[call.routine]
    return _reads_first(plan, kernel, routine, call.tensors, new.tensor, old.tensor)


def _reads_first(
    plan: KernelPlan, kernel: Kernel, routine: Routine, tensors: Sequence[int], new: int, old: int
) -> bool:
    def uses_of(part: object) -> set[int]:
        return {tensors[slot] for slot, _ in _slots(part)} & {old, new}

    phases = [(at, phase) for at, phase in enumerate(routine.phases) if uses_of(phase)]
    if not phases:
        return True
    *earlier, (at, last) = phases
    if any(new in uses_of(phase) for _, phase in earlier):
        return False
    if isinstance(last, CallPhase) and (chain := chain_of(kernel)):
        passed = [tensors[x.position] if isinstance(x, Slot) else -1 for x in last.tensors]
        return _keeps_to_stripes(plan, chain, new, old) and (
            old not in passed
            or _reads_first(plan, chain.links[at].kernel, last.routine, passed, new, old)
        )
    if earlier and not _keeps_to_rows(plan, kernel, new, old):
        return False
    if isinstance(last, ScatterPhase) and not uses_of(last.term):
        last = last.fill
    match [part for part in vars(last).values() if uses_of(part)]:
        case (LoopBody(steps, stores),):
            own = {(x.address, x.buffer.dtype.bytes) for x in stores if uses_of(x)}
            reads = filter(uses_of, steps)
            return all(isinstance(x, Read) and (x.address, x.dtype.bytes) in own for x in reads)
    return False


def _keeps_to_rows(plan: KernelPlan, kernel: Kernel, new: int, old: int) -> bool:
    """Whether no row of a kernel loads from `old` where another row stores to `new`."""
    before, after = (plan.graph.nodes[tensor].type for tensor in (old, new))
    (stored,) = (result.index for result in kernel.results if result.tensor == new)
    loads = [x.index for x in kernel.steps if isinstance(x, Load) and x.tensor == old]
    if (before.dtype.bytes, before.encoding) != (after.dtype.bytes, after.encoding) or not loads:
        return False
    if before.shape != after.shape:
        address = flatten(stored, after.shape)
        return not before.encoding and all(flatten(x, before.shape) == address for x in loads)
    # The axes that tell a row are those with a row's variable, and any that share one with those.
    telling = set(kernel.rows)
    for _ in stored:
        telling.update(*(axes_of(x) for x in stored if axes_of(x) & telling))
    return all(
        x == y
        for index in loads
        for x, y in zip(index, stored, strict=True)
        if axes_of(y) & telling
    )
