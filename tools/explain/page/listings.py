"""The generated code of a plan's routines, as text."""

from __future__ import annotations

import re

from saturant.driver.stages import Scheduled
from saturant.graph.target import Target
from saturant.lowering.ir import Routine

#: Assembler directives, which say nothing of what a kernel does.
_DIRECTIVE = re.compile(
    r"^\t\.(?:cfi_|file|globl|p2align|section|size|text|type).*\n", re.MULTILINE
)


def listings(plan: Scheduled) -> list[dict[str, str]]:
    """For each distinct routine, its text in each language."""
    found, routines = [], plan.lowered.routines
    for number, routine in enumerate(routines):
        plan.loaded.progress(f"listing {number + 1} of {len(routines)} kernels")
        if plan.loaded.target.gpu:
            native = {"CUDA": plan.gpu_code.source.functions[number].text}
        else:
            native = {"assembly": _assembly(routine, plan.loaded.target)}
        found.append({"kernel IR": str(routine), **native})
    return found


def _assembly(routine: Routine, target: Target) -> str:
    from saturant.backends.cpu import jit
    from saturant.backends.cpu.kernels import emit_routine

    module = jit.new_module(target, "kernel")
    emit_routine(module, routine, target, "kernel")
    return _DIRECTIVE.sub("", jit.assembly(module, target))
