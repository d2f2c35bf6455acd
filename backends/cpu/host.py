"""What this machine is: its instruction sets, caches and cores."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from saturant.graph.errors import OptionError, suggest
from saturant.graph.records import dataclass
from saturant.graph.target import EXTENDED_TARGETS, TARGETS, Target
from saturant.system import forks, parallel

forks.wait_for(llvm.ffi.lib._lock._lock)  # Every call into LLVM holds it.


@dataclass(frozen=True)
class InstructionSet:
    """A target as LLVM knows it."""

    architecture: str
    cpu: str
    """The least processor that has it."""
    features: tuple[str, ...]
    """What `cpu` has beyond every processor of the architecture."""


CEILING = "SATURANT_MAX_TARGET"
"""The variable that names a target, beyond which the processor's instructions are ignored."""

BASELINE = ("64bit", "cmov", "cx8", "evex512", "fxsr", "mmx", "sse", "sse2")
"""What every x86-64 processor has, or in the case of `evex512` every one that could use it."""
_V2 = ("crc32", "sse3", "ssse3", "sse4.1", "sse4.2", "popcnt")
_V3 = (*_V2, "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "prfchw")

INSTRUCTION_SETS = {
    "cpu:avx512": InstructionSet("x86_64", "x86-64-v4", _V4),
    "cpu:avx2": InstructionSet("x86_64", "x86-64-v3", _V3),
    "cpu:sse2": InstructionSet("x86_64", "x86-64", ()),
    "cpu:neon": InstructionSet("aarch64", "generic", ()),
}
"""By target name, the best of each architecture first."""

EXTENSIONS = {
    "cpu:avx512": {"bf16": "avx512bf16", "int8": "avx512vnni"},
    "cpu:avx2": {"int8": "avxvnni"},
    "cpu:neon": {"bf16": "bf16", "int8": "i8mm"},
}
"""The feature behind each extension of a target."""


def extension_features(target: Target) -> tuple[str, ...]:
    """What code for `target` may use beyond its instruction set."""
    return tuple(EXTENSIONS[target.name][extension] for extension in target.extensions)


@cache
def architecture() -> str:
    """This process's architecture, as `InstructionSet` spells it."""
    name: str = llvm.get_process_triple().split("-")[0]
    return "aarch64" if name.startswith("arm64") else name


@cache
def _ceiling() -> Target | None:
    """The target that the environment has this machine taken for."""
    name, known = os.environ.get(CEILING), TARGETS | EXTENDED_TARGETS
    if name and name not in known:
        raise OptionError(f"{CEILING} is {name!r}, and must be one of {', '.join(known)}")
    return known[name] if name else None


@cache
def features() -> Mapping[str, bool]:
    """Each feature that LLVM knows of, and whether code for this machine may use it."""
    found = dict(llvm.get_host_cpu_features())
    if ceiling := _ceiling():
        allowed = {*BASELINE, *_required(ceiling)}
        return {name: present and name in allowed for name, present in found.items()}
    return found


def _required(target: Target) -> tuple[str, ...]:
    return *INSTRUCTION_SETS[target.name].features, *extension_features(target)


def can_run(target: Target) -> bool:
    """Whether this processor has every instruction that code for `target` may use."""
    is_native = INSTRUCTION_SETS[target.name].architecture == architecture()
    return is_native and all(map(features().get, _required(target)))


@cache
def host_target() -> Target:
    """The best target that this processor runs, with its own cache sizes where they are known."""
    for name in INSTRUCTION_SETS:
        target = TARGETS[name]
        if can_run(target):
            if _ceiling():
                return target
            found = _darwin_caches() if sys.platform == "darwin" else linux_caches()
            first, second, third = (found.get(i + 1) or n for i, n in enumerate(target.caches))
            return replace(target, caches=(first, second, third))
    raise OptionError(f"target 'cpu' needs an x86-64 or 64-bit Arm processor, not {architecture()}")


def resolve_target(name: str) -> Target:
    """The target called `name`, where "cpu" is this machine with all its extensions."""
    if name == "cpu":
        offered = EXTENSIONS.get(host_target().name, {})
        found = tuple(extension for extension in offered if features().get(offered[extension]))
        return replace(host_target(), extensions=found)
    if name in EXTENDED_TARGETS:
        return EXTENDED_TARGETS[name]
    if name not in TARGETS:
        known = ["cpu", *TARGETS]
        listed = f"the CPU targets are {', '.join(known)}"
        raise OptionError(f"unknown target {name!r}: {listed}{suggest(str(name), known)}")
    return TARGETS[name]


def default_threads() -> int:
    """The cores that this process may use, within its affinity and its cgroups' quotas."""
    return min([parallel.cores(), *cgroup_quotas()])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def linux_caches(root: Path = Path("/")) -> dict[int, int]:
    """The bytes of each level of data cache that Linux reports."""
    found = {}
    for index in range(8):
        folder = root / f"sys/devices/system/cpu/cpu0/cache/index{index}"
        level, kibibytes = _read(folder / "level"), _read(folder / "size").removesuffix("K")
        if level.isdecimal() and kibibytes.isdecimal() and _read(folder / "type") != "Instruction":
            found[int(level)] = int(kibibytes) << 10
    return found


def _darwin_caches() -> dict[int, int]:
    def ask(name: str) -> int:
        value, length = ctypes.c_uint64(), ctypes.c_size_t(8)
        arguments = (ctypes.byref(value), ctypes.byref(length), None, ctypes.c_size_t())
        return 0 if ctypes.CDLL(None).sysctlbyname(name.encode(), *arguments) else value.value

    # Apple's own processors share the second cache within a cluster of cores.
    sharers = max(1, ask("hw.perflevel0.cpusperl2"))
    return {
        1: ask("hw.perflevel0.l1dcachesize") or ask("hw.l1dcachesize"),
        2: ask("hw.perflevel0.l2cachesize") // sharers or ask("hw.l2cachesize"),
        3: ask("hw.l3cachesize"),
    }


def cgroup_quotas(root: Path = Path("/")) -> Iterator[int]:
    """The CPU quota, in whole cores, of each cgroup that holds this process and has one."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / level
            match " ".join(_read(folder / name) for name in files).split():
                case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                    yield max(1, math.ceil(int(quota) / int(period)))
