"""The most that this machine can compute and read, as bare loops measure it."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from llvmlite import ir

from saturant.backends.cpu import jit
from saturant.backends.cpu.kernels.bodies import apply
from saturant.backends.cpu.kernels.flow import I64, ScopedValue
from saturant.backends.cpu.kernels.lanes import load_at, store_at
from saturant.backends.cpu.kernels.loops import POINTER, Loops
from saturant.backends.cpu.runtime.memory import Block
from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import Size
from saturant.graph.target import Target
from saturant.lowering.ir import MULTIPLY_ADD

#: Independent sums, which are enough to fill every unit and leave registers to spare.
_CHAINS = 12
#: A trial lasts some milliseconds, and the best of them counts.
_TRIALS, _TRIPS, _STREAMED_BYTES = 12, 1 << 21, 1 << 27
#: The clock of a core drifts, so arithmetic has several rounds of trials.
_ROUNDS = 8
#: Every cache holds the first of these footprints, and none the second.
_FEWEST_BYTES, _MOST_BYTES = 1 << 14, 1 << 29

_Loop = Callable[[int, int, int], None]
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


class Limits:
    """Rates of a target's instructions on so many threads at once."""

    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads = target, threads
        module = jit.new_module(target, "limits")
        for name in ("multiply", "read"):
            _emit(module, target, name)
        self._library = jit.link([jit.compile_module(module, target)], ["multiply", "read"])
        self._stride = _CHAINS * target.vector_bytes
        self._bandwidths: dict[int, float] = {}

    def flops(self) -> float:
        """Operations a second, in f32 multiply-adds of two each."""
        operations = 2 * _CHAINS * self._target.lanes(DType.f32) * _TRIPS
        rates = (self._rate("multiply", 2 * self._stride, _TRIPS, 1) for _ in range(_ROUNDS))
        return operations * max(rates)

    def bandwidth(self, footprint: int) -> float:
        """Bytes a second in reading so many again and again, to the first three bits of that."""
        size = min(max(footprint, _FEWEST_BYTES), _MOST_BYTES)
        size -= size % (1 << size.bit_length() - 3)
        if size not in self._bandwidths:
            trips = max(size // self._threads // self._stride, 2)
            own = trips * self._stride
            repeats = max(_STREAMED_BYTES // own, 1)
            self._bandwidths[size] = own * repeats * self._rate("read", own, trips, repeats)
        return self._bandwidths[size]

    def _rate(self, name: str, size: int, trips: int, repeats: int) -> float:
        """Calls a second of a loop, summed over the threads. Each has `size` bytes of its own."""
        loop: _Loop = _SIGNATURE(self._library[name])
        together = Barrier(self._threads)

        def trials(block: Block) -> list[float]:
            times = []
            for _ in range(_TRIALS):
                together.wait()
                start = time.perf_counter()
                loop(block.address, trips, repeats)
                times.append(time.perf_counter() - start)
            return times

        blocks = [Block(size, "measuring the machine") for _ in range(self._threads)]
        for block in blocks:
            block.bytes[:] = 0x3F  # About 0.75 as an f32, on which the sums settle.
        with ThreadPoolExecutor(self._threads) as pool:
            seconds: Sequence[Sequence[float]] = list(pool.map(trials, blocks))
        return max(sum(1 / own for own in trial) for trial in zip(*seconds, strict=True))


def _emit(module: ir.Module, target: Target, name: str) -> None:
    """Adds `void name(ptr data, i64 trips, i64 repeats)`."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, I64, I64]), name)
    code, dtype, lanes = Loops(function, target, 0), DType.f32, target.lanes(DType.f32)
    data, trips, repeats = map(ScopedValue, function.args)

    def vector(position: Size) -> ScopedValue:
        return load_at(code, code.offset(data, position * lanes, dtype), dtype, lanes)

    factor, *sums = map(vector, range(_CHAINS + 1))
    for _ in code.count(code.name(repeats), sums):
        for trip in code.count(code.name(trips), sums):
            for chain, total in enumerate(sums):
                if name == "read":
                    sums[chain] = apply(code, "Add", dtype, total, vector(trip * _CHAINS + chain))
                else:
                    sums[chain] = apply(code, MULTIPLY_ADD, dtype, total, factor, factor)
    for chain, total in enumerate(sums):
        store_at(code, code.offset(data, chain * lanes, dtype), dtype, total)
    code.builder.ret_void()
