"""Vectors along one axis: loads, stores and shuffles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir

from saturant.backends.cpu.kernels.flow import I64, ScopedValue
from saturant.backends.cpu.kernels.loops import Loops, call
from saturant.backends.cpu.scalar import value_type
from saturant.backends.cpu.writer import TextConstant, lane_numbers, vector
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Axis, Size
from saturant.graph.sizes.strides import is_interleaved, run_stride
from saturant.lowering.ir import Buffer

I32 = ir.IntType(32)
#: Processors with vectors this wide have registers for masks.
_FREE_MASK_BYTES = 64


def _stored_dtype(dtype: DType) -> DType:
    return DType.u8 if dtype is DType.bool else dtype


def picks_lanes(buffer: Buffer, address: Size, axis: Axis) -> bool:
    """Whether a read along an axis shuffles a few whole vectors, and so need not gather."""
    return buffer.dtype.bytes >= 4 and is_interleaved(address, axis)


def intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: Any) -> Any:
    """A call of `llvm.name`."""
    module, name = builder.module, f"llvm.{name}"
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, [x.type for x in operands]), name)
    return builder.call(module.globals[name], operands)


def shuffle(
    code: Loops, picks: Sequence[int], a: ScopedValue, b: ScopedValue | None = None
) -> ScopedValue:
    """The lanes `picks` of `a` followed by `b`. One lane is a scalar."""
    if len(picks) == 1:
        return code.instruction("extract_element", a, code.integer(picks[0]))
    return code.pure(
        (*picks,), (a, b or a), lambda w, x, y: w.shuffle_vector(x, y, lane_numbers(picks))
    )


def assemble(code: Loops, scalars: Sequence[ScopedValue]) -> ScopedValue:
    """The vector of some scalars."""
    type = vector(scalars[0].llvm.type, len(scalars))
    whole = code.constant(str(type), lambda: TextConstant(type, "zeroinitializer"))
    for lane, scalar in enumerate(scalars):
        whole = code.instruction("insert_element", whole, scalar, code.integer(lane))
    return whole


def splat(code: Loops, value: ScopedValue, lanes: int) -> ScopedValue:
    """`value` with this many lanes, which it has already unless it is a scalar."""
    if value.lanes == lanes:
        return value
    if isinstance(value.llvm, ir.Constant):
        type, text = value.llvm.type, value.llvm.get_reference()
        return code.constant(
            (value, lanes), lambda: TextConstant(vector(type, lanes), f"splat ({type} {text})")
        )
    return shuffle(code, [0] * lanes, assemble(code, [value]))


def transpose(code: Loops, rows: Sequence[ScopedValue]) -> list[ScopedValue]:
    """The columns of a square of vectors.

    Each round but the last interleaves within groups of four lanes, which processors do fastest.
    """
    rows, side = list(rows), len(rows)
    group = min(side, 4)
    step = 1
    while step < side:
        # Pairs of rows `step` apart exchange runs of `step` lanes.
        unit = group if step < group else 2 * step
        halves: list[list[int]] = [[], []]
        for half, picks in enumerate(halves):
            for start in range(half * unit // 2, side, unit):
                for run in range(start, start + unit // 2, step):
                    picks += [*range(run, run + step), *range(side + run, side + run + step)]
        following = []
        for base in range(0, side, 2 * step):
            pairs = [(rows[base + i], rows[base + step + i]) for i in range(step)]
            if step < group:
                following += [shuffle(code, picks, a, b) for a, b in pairs for picks in halves]
            else:
                following += [shuffle(code, picks, a, b) for picks in halves for a, b in pairs]
        rows, step = following, 2 * step
    return rows


def load_at(code: Loops, pointer: ScopedValue, dtype: DType, lanes: int) -> ScopedValue:
    """Adjacent elements as they are stored, read here and now."""
    return code.here(_load(code.builder, pointer.llvm, dtype, lanes))


def store_at(code: Loops, pointer: ScopedValue, dtype: DType, value: ScopedValue) -> None:
    code.builder.store(value.llvm, pointer.llvm, align=dtype.bytes)


def _load(builder: ir.IRBuilder, pointer: Any, dtype: DType, lanes: int) -> Any:
    return builder.load(pointer, typ=value_type(_stored_dtype(dtype), lanes), align=dtype.bytes)


def _suffix(dtype: DType, lanes: int) -> str:
    return f"v{lanes}{'f' if dtype in FLOATS else 'i'}{8 * dtype.bytes}.p0"


@dataclass(frozen=True)
class Lanes:
    """`count` consecutive values of `axis`, of which the first `active` are real.

    A value that is the same in every lane is held as a scalar.
    """

    code: Loops
    axis: Axis | None = None
    count: int = 1
    active: Size = 1
    aligned: bool = False
    """Whether the first value is a multiple of `count`."""

    @property
    def is_full(self) -> bool:
        return self.active == self.count

    @property
    def _is_ragged(self) -> bool:
        """Whether a known number of lanes takes several moves, where a mask costs nothing."""
        is_odd = isinstance(self.active, int) and self.active.bit_count() > 1 and not self.is_full
        return is_odd and self.code.target.vector_bytes >= _FREE_MASK_BYTES

    def stride(self, size: Size) -> Size | None:
        if self.axis is None or self.count == 1:
            return 0
        return run_stride(size, self.axis, self.count if self.aligned else 1)

    def spread(self, value: ScopedValue) -> ScopedValue:
        return splat(self.code, value, self.count)

    def _numbers(self) -> ScopedValue:
        type = ir.VectorType(I64, self.count)
        return self.code.constant(("0..", self.count), lambda: type(list(range(self.count))))

    def mask(self) -> ScopedValue:
        """Which lanes are real."""
        code, type = self.code, ir.VectorType(I32, self.count)
        numbers = code.constant(("lanes", self.count), lambda: type(list(range(self.count))))
        active = code.pure("i32", (code.index(self.active),), lambda b, x: b.trunc(x, I32))
        return code.less(numbers, self.spread(active))

    def _each_lane(self, lanes: int) -> Iterator[Size]:
        """Stands at each lane in turn. A lane that is not real repeats the last that is."""
        code = self.code
        assert self.axis is not None
        first = code.at[self.axis]
        for lane in range(lanes):
            code.lane = call("min", lane, self.active - 1) if lane else 0
            code.at[self.axis] = first + code.lane
            yield code.lane
        code.at[self.axis], code.lane = first, 0

    def index(self, size: Size) -> ScopedValue:
        """The value of an index expression."""
        code, stride = self.code, self.stride(size)
        if stride is None:
            return assemble(code, [code.index(size) for _ in self._each_lane(self.count)])
        if stride == 0:
            return code.index(size)
        steps = code.instruction("mul", self._numbers(), self.spread(code.index(stride)))
        return code.instruction("add", steps, self.spread(code.index(size)))

    def load(self, buffer: Buffer, address: Size) -> ScopedValue:
        """Elements of an array that the running loops do not write."""
        code, dtype, stride = self.code, buffer.dtype, self.stride(address)
        if stride == 0:
            value = self._read(buffer, address, 1)
        elif stride == 1:
            value = self._read_adjacent(buffer, address)
        elif stride == -1 and self.is_full:
            value = self._reverse(self._read(buffer, address + 1 - self.count, self.count))
        elif self.is_full and self.axis and picks_lanes(buffer, address, self.axis):
            assert isinstance(stride, int)
            value = self._read_interleaved(buffer, address, stride)
        else:
            value = assemble(
                code, [self._read(buffer, address, 1) for _ in self._each_lane(self.count)]
            )
        if dtype is DType.bool:
            return code.pure("bool", (value,), lambda b, x: b.icmp_unsigned("!=", x, x.type(None)))
        return value

    def _reverse(self, value: ScopedValue) -> ScopedValue:
        return shuffle(self.code, range(self.count - 1, -1, -1), value)

    def _read(self, buffer: Buffer, address: Size, lanes: int) -> ScopedValue:
        operands = (self.code.pointer(buffer, address),)
        return self.code.pure(
            ("load", lanes), operands, lambda b, x: _load(b, x, buffer.dtype, lanes), safe=False
        )

    def _read_interleaved(self, buffer: Buffer, address: Size, stride: int) -> ScopedValue:
        """Picks lanes from whole vectors, the last of which ends at the last element."""
        count, value = self.count, self._read(buffer, address, self.count)
        places = [lane * stride for lane in range(count)]
        picks = [min(place, count - 1) for place in places]
        for start in range(count, places[-1] + 1, count):
            start = min(start, places[-1] + 1 - count)
            pairs = zip(places, picks, strict=True)
            picks = [count + x - start if 0 <= x - start < count else pick for x, pick in pairs]
            value = shuffle(self.code, picks, value, self._read(buffer, address + start, count))
            picks = list(range(count))
        return value

    def _read_adjacent(self, buffer: Buffer, address: Size) -> ScopedValue:
        code, dtype = self.code, _stored_dtype(buffer.dtype)
        if isinstance(self.active, int) and not self._is_ragged:
            value = self._read(buffer, address, self.active)
            if self.is_full or self.active == 1:
                return self.spread(value)
            return shuffle(code, [min(lane, self.active - 1) for lane in range(self.count)], value)
        type, name = value_type(dtype, self.count), f"masked.load.{_suffix(dtype, self.count)}"

        def make(builder: ir.IRBuilder, pointer: Any, mask: Any) -> Any:
            return intrinsic(builder, name, type, pointer, I32(dtype.bytes), mask, type(None))

        return code.pure(name, (code.pointer(buffer, address), self.mask()), make, safe=False)

    def store(self, buffer: Buffer, address: Size, value: ScopedValue) -> None:
        code, dtype, stride = self.code, _stored_dtype(buffer.dtype), self.stride(address)
        if buffer.dtype is DType.bool:
            type = value_type(dtype, value.lanes)
            value = code.pure("byte", (value,), lambda builder, x: builder.zext(x, type))
        value = self.spread(value)
        if self.count == 1 or stride == 1:
            self._store_adjacent(code.pointer(buffer, address), dtype, value)
        elif stride == -1 and self.is_full:
            last = code.pointer(buffer, address + 1 - self.count)
            store_at(code, last, dtype, self._reverse(value))
        else:
            for lane in self._each_lane(
                self.active if isinstance(self.active, int) else self.count
            ):
                element = code.instruction("extract_element", value, code.index(lane))
                store_at(code, code.pointer(buffer, address), dtype, element)

    def _store_adjacent(self, pointer: ScopedValue, dtype: DType, value: ScopedValue) -> None:
        code = self.code
        if isinstance(self.active, int) and not self._is_ragged:
            real = value if self.is_full else shuffle(code, range(self.active), value)
            store_at(code, pointer, dtype, real)
        else:
            name, mask = f"masked.store.{_suffix(dtype, self.count)}", self.mask()
            operands = (value.llvm, pointer.llvm, I32(dtype.bytes), mask.llvm)
            intrinsic(code.builder, name, ir.VoidType(), *operands)


def prefetch(code: Loops, pointer: ScopedValue, level: int = 2, writes: bool = False) -> None:
    """Asks for a line to be brought into a level of cache. Any address will do."""
    operands = (pointer.llvm, I32(int(writes)), I32(4 - level), I32(1))
    intrinsic(code.builder, "prefetch.p0", ir.VoidType(), *operands)


def release_vectors(code: Loops) -> None:
    """Emits nothing, but no value stays in a vector register across this point.

    LLVM lifts a later loop's constants out of every loop around it. It would then keep them in
    registers through an earlier loop too, and spill that one's sums to make room.
    """
    prefix = "v" if code.function.module.triple.startswith(("aarch64", "arm64")) else "xmm"
    clobbers = ",".join(f"~{{{prefix}{number}}}" for number in range(code.target.registers))
    code.builder.barrier(clobbers)


def settled(code: Loops, value: ScopedValue) -> ScopedValue:
    """The same vector, computed here and in a register. LLVM moves no work or load across this.

    It would otherwise regroup a long run of sums, and spill the terms that it then holds.
    """
    is_arm = code.function.module.triple.startswith(("aarch64", "arm64"))
    return code.here(code.builder.barrier(f"={'w' if is_arm else 'v'},0,~{{memory}}", value.llvm))
