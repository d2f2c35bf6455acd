"""Predicts seconds from a device's arithmetic rates and the bandwidth of each cache."""

from __future__ import annotations

import math

from saturant.engine.costs.candidate import Candidate
from saturant.graph.objective import DeviceProfile, Level
from saturant.graph.records import dataclass
from saturant.graph.target import Gpu, Target

_CYCLES_PER_SECOND = 3e9
_VECTOR_OPERATIONS_PER_CYCLE = 2
#: Bytes a cycle for one core, from each of its caches and then from memory.
_BYTES_PER_CYCLE = (48, 16, 8, 6)
_LAUNCH_SECONDS = 1.5e-6
_GPU_CYCLES_PER_SECOND, _GPU_LAUNCH_SECONDS = 1.4e9, 4e-6
#: A copy between the host's pageable memory and a GPU's, and the wait for it.
_TRANSFER_SECONDS, _LINK_BYTES_PER_SECOND = 1e-5, 12e9
#: It only breaks ties, toward fewer nodes.
_NODE_SECONDS = 1e-11
#: The price of memory: a second copy of a weight must save a millisecond for each megabyte.
_CONSTANT_BYTE_SECONDS = 1e-9
#: The same where weights are held wider, and not twice. Decoding them may take about this long.
_WIDENED_BYTE_SECONDS = _CONSTANT_BYTE_SECONDS / 128
#: The share of the time to fetch a product's packed weights that its arithmetic never hides.
_EXPOSED = 1 / 3
#: The share of the time to read an operand again that prefetching does not hide.
_REREAD_SHARE = 0.25
#: Sizes with no hint may be far larger than is assumed. So work that grows twice as fast as the
#: program's inputs and outputs costs this power of 2 more, and a buffer pays for what it gains.
_GROWTH_POWER, _GROWING_BYTE_SECONDS = 1 / 8, 2.5e-10
#: Memory that a stream would spare is priced as if it were read so many times.
_HOARDING = 16
_F32_BYTES = 4


def nominal_profile(target: Target, threads: int) -> DeviceProfile:
    """Typical rates for a kind of processor, so that default plans repeat across machines."""
    if target.gpu:
        return _gpu_profile(target, target.gpu)
    cycles = _CYCLES_PER_SECOND * threads
    additions = cycles * _VECTOR_OPERATIONS_PER_CYCLE * target.vector_bytes / _F32_BYTES
    *cached, memory = (cycles * width for width in _BYTES_PER_CYCLE)
    first, second, shared = target.caches
    caches = tuple(map(Level, (first * threads, second * threads, shared), cached))
    return DeviceProfile(
        target.name, threads, 2 * additions, additions, cycles, caches, memory, _LAUNCH_SECONDS
    )


def _gpu_profile(target: Target, gpu: Gpu) -> DeviceProfile:
    cycles = _GPU_CYCLES_PER_SECOND * gpu.multiprocessors
    additions = cycles * (64 if gpu.capability == 80 else 128)
    caches = (Level(target.caches[-1], cycles * _BYTES_PER_CYCLE[0]),)
    rates = 2 * additions, additions, cycles, caches, gpu.memory_bytes_per_second
    return DeviceProfile(target.name, gpu.multiprocessors, *rates, _GPU_LAUNCH_SECONDS)


@dataclass(frozen=True)
class Roofline:
    """A node takes as long as its arithmetic or its traffic, whichever is slower."""

    profile: DeviceProfile

    def __call__(self, node: Candidate) -> float:
        if node.kind == "transfer":
            return _TRANSFER_SECONDS + node.bytes_read / _LINK_BYTES_PER_SECOND
        device = self.profile
        width = max(x.itemsize for x in (node.dtype, *(x.dtype for x in node.operands)))
        if node.kind == "contract" and node.operands:  # Narrow operands have wide sums.
            width = node.operands[-1].dtype.itemsize
        peak = device.product_flops if node.kind == "contract" else device.map_flops
        arithmetic = node.flops * width / _F32_BYTES / peak
        # A product's traffic depends on what is fused with it. Until then, arithmetic orders it.
        is_unfused = node.stage == "logical" and node.kind == "contract"
        traffic = 0 if is_unfused else node.bytes_read + node.bytes_written
        workers = node.workers or device.cores
        share, crowd = max(min(workers, node.parallelism), 1) / workers, workers / device.cores
        held = node.working_set * device.cores or traffic / share / crowd
        moving = traffic / self._bandwidth(max(held, node.reuse_distance))
        if node.cover:
            moving = max(moving - traffic * node.cover / device.product_flops, moving * _EXPOSED)
        busy = max(arithmetic, moving) / node.efficiency
        launches = min(node.launches, 1) + max(node.launches - 1, 0) * crowd
        if node.spilled_bytes:
            busy += node.spilled_bytes / self._bandwidth(node.scratch_bytes * device.cores)
        cached = node.bytes_packed + node.bytes_reread * _REREAD_SHARE
        if node.bytes_reread and all(node.bytes_read > x.bytes for x in device.caches):
            busy += node.bytes_reread * _EXPOSED / device.memory_bytes_per_second
        if cached:
            busy += cached / self._bandwidth(max((x.bytes for x in device.caches[:2]), default=0))
        work = (busy + node.scattered / device.scattered_per_second) / share
        gained = node.bytes_written * max(node.growth - 1, 0) * (node.kind == "store")
        holding = _WIDENED_BYTE_SECONDS if node.kind == "load" else _CONSTANT_BYTE_SECONDS
        return (
            work * math.pow(node.growth, _GROWTH_POWER)
            + (gained + node.scratch_gained) * _GROWING_BYTE_SECONDS
            + node.hoarded_bytes * _HOARDING / device.memory_bytes_per_second
            + launches * device.launch_seconds
            + node.constant_bytes * holding
            + _NODE_SECONDS
        )

    def _bandwidth(self, held: float) -> float:
        """That of the first level which has room for so many bytes, over all cores."""
        holding = (x.bytes_per_second for x in self.profile.caches if held <= x.bytes)
        return next(holding, self.profile.memory_bytes_per_second)
