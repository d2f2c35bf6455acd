"""LLVM modules to object code, and object code into this process."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import llvmlite.binding as llvm
from llvmlite import ir

from saturant.backends.cpu import host
from saturant.graph.target import Target
from saturant.system import forks

Recall: TypeAlias = Callable[[object, Callable[[int], bytes]], tuple[int, bytes]]
"""Gives a number that stands for a subject, and its object code: as kept, or else made now.

The function that makes the code is given that number, to name a symbol by.
"""


@cache
def processor() -> tuple[str, str, str]:
    """This process's triple, and the processor and features that its code is tuned for."""
    features = ",".join("-+"[has] + name for name, has in sorted(host.features().items()))
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _new_machine(target_name: str, extensions: tuple[str, ...] = ()) -> Any:
    wanted = host.INSTRUCTION_SETS[target_name]
    if native := wanted.architecture == host.architecture():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    triple = llvm.get_process_triple() if native else f"{wanted.architecture}-unknown-linux-gnu"
    cpu, features = wanted.cpu, ",".join(f"+{name}" for name in extensions)
    if target_name == host.host_target().name and wanted.architecture == "x86_64":
        # Tuned for this processor, but with no instruction that another of its target lacks.
        allowed, cpu = {*wanted.features, *extensions, *host.BASELINE}, processor()[1]
        features = ",".join("-+"[name in allowed] + name for name in sorted(host.features()))
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2, reloc="pic", codemodel="small"
    )


_machine = cache(_new_machine)
#: Machines that no thread is generating code with, by the arguments that made them.
_idle: defaultdict[tuple[str, tuple[str, ...]], list[Any]] = defaultdict(list)


@cache
def _triple_and_layout(target_name: str) -> tuple[str, str]:
    machine = _machine(target_name)
    return machine.triple, str(machine.target_data)


def new_module(target: Target, name: str) -> ir.Module:
    """An empty module with the triple and data layout of `target`."""
    module = ir.Module(name, context=ir.Context())
    module.triple, module.data_layout = _triple_and_layout(target.name)
    return module


@contextmanager
def _parsed(module: ir.Module | str) -> Iterator[Any]:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.verify()
        yield parsed


def compile_module(module: ir.Module | str, target: Target) -> bytes:
    """Object code, by code generation alone: no pass improves the IR, or even inlines it."""
    kind = target.name, host.extension_features(target)
    try:
        machine = _idle[kind].pop()
    except IndexError:
        machine = _new_machine(*kind)
    with _parsed(module) as parsed:
        code = _emit_object(machine, parsed)
    _idle[kind].append(machine)
    return code


def _emit_object(machine: Any, module: Any) -> bytes:
    """llvmlite's `emit_object` without its lock, which would let only one core compile.

    LLVM needs none between threads that share no context and no machine.
    """
    library = llvm.ffi.lib
    with llvm.ffi.OutputString() as error:
        with forks.postponed():
            buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    try:
        start, size = library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def assembly(module: ir.Module, target: Target) -> str:
    """What `compile_module` gives, as text."""
    with _parsed(module) as parsed:
        return str(_machine(target.name, host.extension_features(target)).emit_assembly(parsed))


class Library:
    """Linked code. Its addresses are valid for as long as this object lives."""

    def __init__(self, linker: Any, tracker: Any) -> None:
        self._tracker = tracker
        self._linker = linker

    def __getitem__(self, name: str) -> int:
        address: int = self._tracker[name]
        return address


def link(objects: Sequence[bytes], names: Sequence[str]) -> Library:
    """Load objects, resolving what they lack in this process, and look up `names`."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name in names:
        builder.export_symbol(name)
    # A linker never forgets a library, so each gets its own. JITLink keeps an object's sections
    # together, as the small code model needs.
    linker = llvm.create_lljit_compiler(_machine(host.host_target().name), use_jit_link=True)
    return Library(linker, builder.link(linker, "library"))
