"""Runs a plan's `cpu:neon` object code under qemu.

The routines are linked with a memory image and a driver that calls each block in turn and then
prints the image. There is no C library, so a kernel may not call one.
"""

import shutil
import subprocess

import numpy as np

from benchmarks.compiles import generate
from saturant.backends.binding import Binder
from saturant.backends.cpu.executable import routine_name
from saturant.graph.interpreter import index_error, interpret
from saturant.graph.ops import core
from saturant.graph.schedule import align
from saturant.graph.sizes.expr import evaluate, evaluate_shape
from saturant.lowering.constants import packed_constants

ASSEMBLER, LINKER, QEMU = TOOLS = ("aarch64-linux-gnu-as", "aarch64-linux-gnu-ld", "qemu-aarch64")

#: A row of `blocks` is a routine, its arguments, a block's number and the scratch.
DRIVER = """
    .text
    .global _start
_start:
    ldr x19, =blocks
next:
    ldp x9, x20, [x19], #16
    cbz x9, finish
    ldp x1, x2, [x19], #16
    mov x0, x20
    blr x9
    ldr x9, [x20]           // The call's fault record.
    ldr x9, [x9]
    cbz x9, next
finish:
    mov x0, #1
    ldr x1, =image
    ldr x2, =image_end
    sub x2, x2, x1
    mov x8, #64             // write
    svc #0
    mov x0, #0
    mov x8, #93             // exit
    svc #0

    .data
    .balign 64
image:
    .incbin "image"
image_end:
    .balign 8
"""


def missing_tools():
    return [tool for tool in TOOLS if shutil.which(tool) is None]


class Image:
    """Memory in which whatever has not been written reads as NaN."""

    def __init__(self):
        self.bytes = bytearray()

    def place(self, data):
        offset = len(self.bytes)
        self.bytes += bytes(data).ljust(align(len(data)), b"\xff")
        return offset

    def reserve(self, count):
        return self.place(b"\xff" * count)


def _with_counts(graph, inputs, symbols):
    """The driver cannot allocate, so the sizes that depend on data come from the reference."""
    values = interpret(graph, [count.node for count in graph.counts], inputs, symbols)
    return symbols | {c.name: int(x.flat[-1]) for c, x in zip(graph.counts, values, strict=True)}


def _outputs(graph, symbols):
    types = [graph.nodes[port.node].type for port in graph.outputs]
    return [np.empty(evaluate_shape(x.shape, symbols), x.dtype.numpy) for x in types]


def _place_tensors(image, scheduled, inputs, symbols):
    graph, schedule = scheduled.plan.graph, scheduled.lowered.schedule
    at = {tensor: image.place(data) for tensor, data in packed_constants(scheduled.plan, schedule)}
    at |= {p.node: image.place(x.tobytes()) for p, x in zip(graph.inputs, inputs, strict=True)}
    for port, output in zip(graph.outputs, _outputs(graph, symbols), strict=True):
        at[port.node] = image.reserve(output.nbytes)
    pools = {pool.stage: image.reserve(pool.bytes) for pool in schedule.pools(symbols)}
    offsets = zip(schedule.buffers, schedule.offsets(symbols), strict=True)
    return at | {buffer.tensor: pools[buffer.pool] + offset for buffer, offset in offsets}


def _tables(image, calls, faults, at, symbols):
    """The assembly of each call's arguments, and of the list of blocks."""
    arguments, blocks = [], []
    for number, (call, fault) in enumerate(zip(calls, faults, strict=True)):
        addresses = [f"image + {offset}" for offset in (fault, *map(at.get, call.tensors))]
        words = [*addresses, *(str(evaluate(size, symbols)) for size in call.sizes)]
        arguments.append(f"call{number}: .quad {', '.join(words)}")
        scratch = image.reserve(evaluate(call.scratch_bytes, symbols))
        blocks += [
            f".quad {routine_name(call.routine)}, call{number}, {block}, image + {scratch}"
            for block in range(evaluate(call.blocks, symbols))
        ]
    return "\n".join([*arguments, "blocks:", *blocks, ".quad 0, 0", ""])


def _execute(folder, assembly, image, objects, cpu):
    """The image after the run."""
    files = {f"{routine_name(number)}.o": code for number, code in enumerate(objects)}
    for name, data in {"driver.s": assembly.encode(), "image": image, **files}.items():
        (folder / name).write_bytes(data)
    with (folder / "result").open("wb") as result:
        for command in (
            [ASSEMBLER, "driver.s", "-o", "driver.o"],
            [LINKER, "-z", "noexecstack", "driver.o", *files, "-o", "program"],
            [QEMU, "-cpu", cpu, "program"],
        ):
            subprocess.run(command, cwd=folder, stdout=result, check=True, timeout=120)
    return (folder / "result").read_bytes()


def compile_emulated(source, inputs, folder, target="cpu:neon", **options):
    """A function from the graph's inputs to the list of its outputs."""
    scheduled, objects = generate(source, inputs, target=target, **options)
    cpu = (
        "max" if scheduled.plan.target.extensions else "cortex-a53"
    )  # That has NEON and nothing later.
    graph, calls = scheduled.plan.graph, scheduled.lowered.schedule.calls

    def run(*arrays):
        (ready, binding), image = Binder(graph).bind(arrays), Image()
        symbols = scheduled.lowered.schedule.unshared(_with_counts(graph, ready, binding.symbols))
        at = _place_tensors(image, scheduled, ready, symbols)
        faults = [image.place(np.zeros(3, np.int64).tobytes()) for _ in calls]
        assembly = DRIVER + _tables(image, calls, faults, at, symbols)
        memory = _execute(folder, assembly, image.bytes, objects, cpu)
        for call, fault in zip(calls, faults, strict=True):
            number, index, extent = np.ndarray(3, np.int64, memory, fault).tolist()
            if number:
                raise index_error(graph, call.faults[number - 1], core.out_of_range(index, extent))
        return [
            np.ndarray(spec.shape, spec.dtype, memory, at[port.node])
            for port, spec in zip(graph.outputs, _outputs(graph, symbols), strict=True)
        ]

    return run
