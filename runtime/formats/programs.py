"""A program as one container, which holds machine code and is to be trusted as code.

The record is a dict. The sections are the packed constants of the program and of each body in it,
then their object code, the code of the run time, and the outline that `bind` starts from.
"""

from __future__ import annotations

import json
import os
import stat
import sys
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from saturant.backends.cpu import host
from saturant.backends.cpu.executable import CpuExecutable
from saturant.backends.cpu.runtime import native
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError, OptionError
from saturant.graph.graph import Graph
from saturant.graph.target import EXTENDED_TARGETS, TARGETS
from saturant.runtime.calling import TensorInfo
from saturant.runtime.formats import codec, container, conventions, images
from saturant.runtime.program import CompiledProgram, Origin
from saturant.runtime.reports.record import PlanRecord
from saturant.runtime.seeds import Seeds
from saturant.system.version import __version__
from saturant.system.writing import require_unread, write_file

_NAME = "program"
FORMAT = 1
"""It covers the record, and the way that routines take their arguments."""


def pieces(program: CompiledProgram) -> list[memoryview]:
    """The bytes of a program's file, in order."""
    executable, origin = program.executable, program.origin
    if not isinstance(executable, CpuExecutable):
        raise OptionError(
            f"only programs for a CPU are saved, not one for {program.plan.target!r}; "
            "save its plan, or compile it where it is to run"
        )
    image, sections = images.flatten(executable, program.plan)
    record = {
        "format": FORMAT,
        "saturant": __version__,
        "system": sys.platform,
        "target": _needed_target(program.plan),
        "image": image,
        "inputs": tuple((x.name, x.dtype.name, x.shape) for x in program.inputs),
        "outputs": tuple((x.name, x.dtype.name, x.shape) for x in program.outputs),
        "convention": conventions.as_data(program.convention),
        "options": origin.options,
        "rules": origin.rules,
        "runtime": native.identity(),
    }
    try:
        outline = json.dumps(codec.document(origin.graph)).encode()
        extras = memoryview(native.entry_point().code), memoryview(outline)
        return container.pieces(_NAME, record, [*sections, *extras])
    except TypeError as error:
        raise OptionError(f"the program holds Python code, and cannot be saved: {error}") from None


def _needed_target(report: PlanRecord) -> str:
    """The target, with each extension that the program or a body in it uses."""
    labels = (report.target, *(_needed_target(region.plan) for region in report.regions))
    extensions = {extension for label in labels for extension in label.split("+")[1:]}
    return "+".join((report.target.partition("+")[0], *sorted(extensions)))


def save(program: CompiledProgram, path: str | os.PathLike[str]) -> None:
    require_unread(path, program.origin.files)
    write_file(path, *pieces(program))


def load(
    path: str | os.PathLike[str], threads: int | None, mmap: bool, seed: int | None = None
) -> CompiledProgram:
    name = repr(os.fsdecode(path))
    try:
        with open(path, "rb", opener=lambda at, flags: os.open(at, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise OSError("it is not a regular file")
            program = read(file, name, threads, mmap, seed)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {name}: {getattr(error, 'strerror', 0) or error}") from None
    origin = replace(program.origin, saved_at=os.path.abspath(os.fsdecode(path)))
    return replace(program, origin=origin)


def read(
    file: BinaryIO, name: str, threads: int | None, mmap: bool, seed: int | None = None
) -> CompiledProgram:
    try:
        reader = container.ContainerReader(file, _NAME)
        record = reader.record
        _require_usable(record, name)
        options = record["options"] | ({"threads": threads} if threads else {})
        options |= {} if seed is None else {"seed": seed}
        *_, runtime, outline = range(len(reader.sizes))
        source = partial(_outline, reader.read(outline))
        code = reader.read(runtime)
        if record["runtime"] and record["runtime"] == native.identity():
            native.entry_point(lambda subject, make: (0, code))
        threads = options.get("threads") or host.default_threads()
        executable, report = images.restore(reader, record["image"], threads, mmap)
    except container.Unreadable as error:
        raise ModelError(f"cannot load {name}: {error}") from None
    inputs, outputs = _infos(record["inputs"]), _infos(record["outputs"])
    convention = conventions.from_data(record["convention"], executable.graph)
    origin = Origin(source, options, record.get("rules"))
    report = replace(report, threads=threads)
    seeds = Seeds(options.get("seed")) if executable.graph.is_random else None
    return CompiledProgram(executable, convention, inputs, outputs, report, origin, seeds)


def _require_usable(record: dict[str, Any], name: str) -> None:
    target, known = record["target"], TARGETS | EXTENDED_TARGETS
    if record["format"] > FORMAT or target not in known:
        raise ModelError(f"{name} was saved by saturant {record['saturant']}; upgrade to load it")
    if record["system"] != sys.platform or not host.can_run(known[target]):
        raise ModelError(
            f"{name} is for another processor or system: {target} on {record['system']}, where "
            f"this is {host.resolve_target('cpu').label} on {sys.platform}; compile it again"
            " for that"
        )


def _infos(side: tuple[Any, ...]) -> tuple[TensorInfo, ...]:
    return tuple(TensorInfo(name, DType(dtype).numpy, shape) for name, dtype, shape in side)


def _outline(text: bytes) -> Graph:
    graph: Graph = codec.from_document(json.loads(text))
    return graph
