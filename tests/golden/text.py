"""A plan as text, for one target whatever the machine.

Nothing is numbered, and whatever has no order is sorted, so a diff shows only what changed.
"""

import difflib
import re
from collections import Counter
from pathlib import Path

from benchmarks.compiles import generate
from saturant.graph.plan import Accumulate, Frame, Product
from tests.golden.architectures import ARCHITECTURES

TARGET, THREADS = "cpu:avx2", 2
#: Code varies with LLVM's version, and with the processor that it is tuned for.
CODE_TOLERANCE = 0.15


def path(name):
    return Path(__file__).with_name("plans") / f"{name}.txt"


def compare(name):
    """The text of a case's plan, and its diff from the file, which is empty if they agree."""
    golden = path(name).read_text() if path(name).exists() else ""
    scheduled, objects = generate(*ARCHITECTURES[name](), target=TARGET, threads=THREADS)
    report, code = scheduled.report, sum(map(len, objects))
    recorded = re.search(r"code_bytes: about (\d+)", golden)
    if recorded and abs(code / int(recorded[1]) - 1) <= CODE_TOLERANCE:
        code = recorded[1]
    lines = [*summary(report), f"code_bytes: about {code}"]
    lines += launches(report, scheduled.plan, scheduled.lowered)
    diff = difflib.unified_diff(golden.splitlines(), lines, str(path(name)), "now", lineterm="")
    return "\n".join(lines) + "\n", "\n".join(diff)


def summary(report):
    yield f"plan for {report.target} on {report.threads} threads"
    yield "kinds: " + tally(kernel.kind for launch in report.launches for kernel in launch.kernels)
    yield from (f"{figure}: {value}" for figure, value in vars(report.summary).items())


def launches(report, plan, lowered):
    tensors = {tensor.name: tensor_text(tensor) for tensor in report.tensors}
    for launch, scheduled in zip(report.launches, lowered.schedule.launches, strict=True):
        yield from ("", f"launch of {launch.blocks} blocks on {launch.workers} workers")
        kernels = [
            kernel_lines(x, plan.kernels[call.kernel], lowered.routines[call.routine], tensors)
            for x, call in zip(launch.kernels, scheduled.calls, strict=True)
        ]
        yield from (line for lines in sorted(kernels) for line in lines)


def kernel_lines(report, kernel, routine, tensors):
    phases = (next(phase.lines()).split()[0] for phase in routine.phases)
    return [
        f"  {report.kind} in {frame(kernel)} -> {tally(map(tensors.get, report.writes))}",
        f"    reads     {tally(map(tensors.get, report.reads))}",
        f"    computes  {tally(report.ops)}",
        f"    phases    {tally(phases)}",
    ]


def frame(kernel):
    """A kernel names its frame only where its steps do not tell it."""
    steps = set(map(type, kernel.steps))
    if Accumulate in steps or kernel.rows != kernel.axes:
        return kernel.frame or Frame.Rows
    return kernel.frame or (Frame.Tiles if Product in steps else Frame.Flat)


def tensor_text(tensor):
    role = tensor.name if tensor.role == "input" else tensor.role
    encoding = f" as {tensor.encoding}" if tensor.encoding else ""
    return f"{role} {tensor.dtype}[{'x'.join(map(str, tensor.shape))}]{encoding}"


def tally(items):
    counts = sorted(Counter(items).items())
    return ", ".join(item if n == 1 else f"{item} *{n}" for item, n in counts) or "nothing"
