"""A plan as plain data, which holds no weights and no part of the compiler."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, field
from typing import Any

from saturant.graph.plan import RuleUse
from saturant.graph.records import dataclass

FORMAT = 1
NATIVE = "native"
"""The device of a branch or a loop whose control is in machine code."""


@dataclass(frozen=True)
class KernelReport:
    """One loop nest. `reads` and `writes` name entries of the plan's `tensors`."""

    name: str
    kind: str
    shape: tuple[int, ...]
    """The shape of the tensor that it writes."""
    ops: tuple[str, ...]
    """The operations fused into it, in order."""
    sources: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    flops: int
    cost: float
    cause: str = ""
    """Why it copies an operand of a concatenation."""


@dataclass(frozen=True)
class LaunchReport:
    """What runs between two barriers."""

    device: str
    kernels: tuple[KernelReport, ...]
    stage: int = 0
    blocks: int = 1
    """What the workers claim: a large kernel has many, and small ones share one."""
    workers: int = 1
    utilisation: float = 1.0
    """How evenly those would be loaded, if the estimates held."""


@dataclass(frozen=True)
class BufferReport:
    """Where an intermediate lies, and its first and last launch."""

    name: str
    pool: str
    offset: int
    bytes: int
    live: tuple[int, ...]
    """Empty if it is never written."""
    group: int | None = None
    """Its group, under that planner."""
    overwrites: str | None = None
    """The buffer whose place it takes, in its first launch."""


@dataclass(frozen=True)
class PoolReport:
    """The memory of the buffers whose sizes are first known in one stage."""

    name: str
    stage: int
    bytes: int
    lower_bound_bytes: int
    unpooled_bytes: int
    reuse_ratio: float
    """How many times over its bytes are used."""


@dataclass(frozen=True)
class TensorReport:
    """A tensor in memory: an input, output, constant, buffer or task's result."""

    name: str
    role: str
    dtype: str
    shape: tuple[int, ...]
    encoding: str | None


@dataclass(frozen=True)
class CostReport:
    model: str
    extractor: str
    value: float
    unit: str = ""
    """It is "seconds", "bytes" or empty."""
    lower_bound: float = 0.0
    gap: float = 0.0
    """The share of `value` that lies above the bound."""
    timed_out: bool = False
    layers: tuple[tuple[int, int], ...] = ()
    """For each run of equal layers that was shortened, how many the search saw, and of how many."""


@dataclass(frozen=True)
class Summary:
    launches: int
    kernels: int
    distinct_kernels: int
    flops: int
    pool_bytes: int
    live_peak_bytes: int
    unpooled_bytes: int
    constant_bytes: int
    copied_bytes: int
    """What the kernels of kind `copy` write."""
    scratch_bytes: int = 0
    """What all the workers have for themselves. On a GPU, the part that is in device memory."""

    @property
    def memory_bytes(self) -> int:
        """What `max_memory` limits, and the cost `memory` counts."""
        return self.pool_bytes + self.scratch_bytes


@dataclass(frozen=True)
class GridReport:
    """One launch of a CUDA kernel, which may run several of the plan's launches as its steps."""

    form: str
    kernels: tuple[str, ...]
    steps: int
    blocks: int
    work_items: int
    waves: int
    registers: int | None
    """For each thread. It and the next are None for the emulator."""
    spill_bytes: int | None
    shared_bytes: int
    scratch_bytes: int
    """What does not fit shared memory, and is in device memory."""
    lost_occupancy: float
    """The share of the device's threads that has no work, over its waves."""


@dataclass(frozen=True)
class GpuReport:
    architecture: str
    grids: tuple[GridReport, ...]
    one_block_kernels: tuple[str, ...]
    read_backs: int
    """How often a call waits for sizes or faults."""


@dataclass(frozen=True)
class RegionReport:
    """One body of a branch or a loop, which is compiled as a program of its own."""

    region: str
    body: str
    plan: PlanRecord


@dataclass(frozen=True, repr=False)
class PlanRecord:
    """What the compiler decided. Every size is at the example `sizes`."""

    target: str
    threads: int
    sizes: Mapping[str, int]
    assumed: tuple[str, ...]
    """The symbols whose size was chosen with no hint."""
    cost: CostReport
    rules: tuple[RuleUse, ...]
    launches: tuple[LaunchReport, ...]
    buffers: tuple[BufferReport, ...]
    tensors: tuple[TensorReport, ...]
    summary: Summary
    limits: tuple[str, ...]
    """The budgets that ran out."""
    seconds: Mapping[str, float] = field(compare=False)
    """The time of each stage of the compile."""
    search_seconds: Mapping[str, float] = field(default_factory=dict, compare=False)
    """The time of the engine's own stages, which is part of that of `saturate` and `extract`."""
    cached: bool = field(default=False, compare=False)
    """Whether the program came from the compile cache."""
    regions: tuple[RegionReport, ...] = ()
    pools: tuple[PoolReport, ...] = ()
    gpu: GpuReport | None = None

    @property
    def rules_fired(self) -> dict[str, int]:
        """The matches of each optimising rule that had any."""
        return {rule.name: rule.matches for rule in self.rules if rule.matches}

    @property
    def python_tasks(self) -> tuple[str, ...]:
        """The name of each task for which a call stops in Python, those in bodies included."""
        launches = (launch for launch in self.launches if launch.device != NATIVE)
        own = (k.ops[0] for launch in launches for k in launch.kernels if k.kind == "task")
        return (*own, *(name for region in self.regions for name in region.plan.python_tasks))

    def to_dict(self) -> dict[str, Any]:
        """The plan as JSON's types. It holds no timings, so equal plans give equal dicts."""
        fields = asdict(self)
        for timed in (fields, *fields["rules"]):
            del timed["seconds"]
        del fields["search_seconds"], fields["cached"]
        fields["regions"] = [{**vars(x), "plan": x.plan.to_dict()} for x in self.regions]
        return {"format": FORMAT, "rules_fired": self.rules_fired, **as_json(fields)}


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, tuple) else value
