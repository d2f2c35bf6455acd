"""LLVM modules to object code, and object code into this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import llvmlite.binding as llvm
from llvmlite import ir

from saturant.backends.cpu import host
from saturant.graph.target import Target

_T = TypeVar("_T")

Recall: TypeAlias = Callable[[object, Callable[[int], bytes]], tuple[int, bytes]]
"""Gives a number that stands for a subject, and its object code: as kept, or else made now.

The function that makes the code is given that number, to name a symbol by.
"""


@cache
def processor() -> tuple[str, str, str]:
    """This process's triple, and the processor and features that its code is tuned for."""
    features = ",".join("-+"[has] + name for name, has in sorted(host.features().items()))
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


@cache
def _machine(target_name: str, extensions: tuple[str, ...] = ()) -> Any:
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


@cache
def _triple_and_layout(target_name: str) -> tuple[str, str]:
    """Asking takes LLVM's one lock, which another thread may hold for a whole module."""
    machine = _machine(target_name)
    return machine.triple, str(machine.target_data)


def new_module(target: Target, name: str) -> ir.Module:
    """An empty module with the triple and data layout of `target`."""
    module = ir.Module(name, context=ir.Context())
    module.triple, module.data_layout = _triple_and_layout(target.name)
    return module


def _generate(module: ir.Module, emit: Callable[[Any], _T]) -> _T:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.verify()
        return emit(parsed)


def compile_module(module: ir.Module, target: Target) -> bytes:
    """Object code, by code generation alone: no pass improves the IR, or even inlines it."""
    machine = _machine(target.name, host.extension_features(target))
    return bytes(_generate(module, machine.emit_object))


def assembly(module: ir.Module, target: Target) -> str:
    """What `compile_module` gives, as text."""
    machine = _machine(target.name, host.extension_features(target))
    return str(_generate(module, machine.emit_assembly))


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
