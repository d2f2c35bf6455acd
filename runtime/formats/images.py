"""A compiled program as a record and the first sections of a container, and back."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from saturant.backends.cpu.executable import CpuExecutable, constant_block
from saturant.backends.cpu.runtime.memory import Block
from saturant.graph.tasks.control_flow import bodies_of
from saturant.runtime.formats.container import ContainerReader
from saturant.runtime.reports.report import PlanReport


class _Mapped(Block):
    """Constants that are read where they lie in a file."""

    def __init__(self, memory: memoryview) -> None:
        self.bytes = np.frombuffer(memory, np.uint8)
        self.size, self.address = self.bytes.size, self.bytes.ctypes.data


def flatten(executable: CpuExecutable, report: PlanReport) -> tuple[object, list[memoryview]]:
    """The record, the constants of the program and of each body in it, and then their code.

    Each block of constants is a multiple of 64 bytes long, so all of them can be mapped.
    """
    parts = _with_bodies(executable)
    record = [(part.graph, part.schedule, part.names) for part in parts], report
    objects = (memoryview(code) for part in parts for code in part.objects)
    return record, [*(part.constants.bytes.data for part in parts), *objects]


def restore(
    reader: ContainerReader, record: Any = None, threads: int | None = None, mapped: bool = False
) -> tuple[CpuExecutable, PlanReport]:
    """What `flatten` was given. No code is linked until every byte has been checked."""
    parts, report = record or reader.record
    sections, read = itertools.count(len(parts)), []
    for number, (graph, schedule, names) in enumerate(parts):
        if mapped:
            constants: Block = _Mapped(reader.map(number))
        else:
            constants = constant_block(reader.sizes[number])
            reader.read_into(number, constants.bytes.data)
        objects = [reader.read(next(sections)) for _ in names]
        read.append((graph, schedule, objects, constants, threads or report.threads, names))
    bodies = [body for graph, *_ in parts for body in bodies_of(graph)]
    for body, arguments in zip(bodies[::-1], read[:0:-1], strict=True):  # Inner ones first.
        body.link(CpuExecutable(*arguments))
    return CpuExecutable(*read[0]), report


def _with_bodies(executable: CpuExecutable) -> list[CpuExecutable]:
    """A program and the bodies of its regions, outer ones first."""
    parts = [executable]
    for part in parts:
        for body in bodies_of(part.graph):
            assert isinstance(body.compiled, CpuExecutable)
            parts.append(body.compiled)
    return parts
