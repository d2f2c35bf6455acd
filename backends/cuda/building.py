"""From a lowered plan to source, to machine code and to an executable."""

from __future__ import annotations

from functools import cached_property

from saturant.backends.cuda import gpu, nvrtc
from saturant.backends.cuda.device import Device
from saturant.backends.cuda.emulator import Emulator
from saturant.backends.cuda.executable import CudaExecutable
from saturant.backends.cuda.source import Recall, Source, generate
from saturant.graph.errors import OptionError
from saturant.graph.plan import KernelPlan
from saturant.graph.target import CUDA, EMULATED, GPU_TARGETS, Target
from saturant.lowering.constants import packed_constants
from saturant.lowering.schedule import Lowered


def resolve_target(name: str) -> Target:
    """The target called `name`, where "cuda" is the current device."""
    return gpu.present_target() if name == CUDA else GPU_TARGETS[name]


def open_device(target: Target, recall: Recall | None = None) -> Device:
    """What runs a target's code here. Raises `OptionError` if nothing can."""
    return Emulator(recall) if target.name == EMULATED else gpu.CupyDevice(target, recall)


class Build:
    """One plan's code. Only `executable` needs a device."""

    def __init__(self, plan: KernelPlan, lowered: Lowered, recall: Recall | None = None) -> None:
        assert plan.target.gpu
        if "memory" in lowered.schedule.policy.debug:
            raise OptionError(
                f"debug='memory' is for the CPU; {EMULATED!r} always poisons and guards its "
                "memory, and on a GPU compute-sanitizer does that"
            )
        self.plan, self.lowered, self.gpu, self._recall = plan, lowered, plan.target.gpu, recall
        self._is_emulated = plan.target.name == EMULATED

    @cached_property
    def source(self) -> Source:
        source = generate(self.lowered)
        return source if self._is_emulated else nvrtc.fit(source, self.gpu.capability, self._recall)

    @cached_property
    def binaries(self) -> dict[int, nvrtc.Binary]:
        """The code of each class. The emulator has none."""
        if self._is_emulated:
            return {}
        return nvrtc.compile_source(self.source, self.gpu.capability, recall=self._recall)

    def executable(self) -> CudaExecutable:
        plan, schedule = self.plan, self.lowered.schedule
        device = open_device(plan.target, self._recall)
        constants = packed_constants(plan, schedule)
        return CudaExecutable(plan.graph, schedule, self.source, constants, device)
