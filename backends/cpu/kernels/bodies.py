"""The steps and stores of a loop body."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from llvmlite import ir

from saturant.backends.cpu import scalar
from saturant.backends.cpu.kernels import division, tables
from saturant.backends.cpu.kernels.flow import I64, ScopedValue
from saturant.backends.cpu.kernels.lanes import Lanes, assemble, intrinsic, load_at, shuffle, splat
from saturant.backends.cpu.kernels.loops import POINTER, Loops, call
from saturant.graph.dtypes import FLOATS, SIGNED, DType, Scalar
from saturant.graph.plan import Apply, Locate
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Lookup, Size, as_atom
from saturant.lowering.ir import (
    MULTIPLY_ADD,
    CodeRead,
    Const,
    Instruction,
    LoopBody,
    Rank,
    Read,
    Total,
)


def constant(code: Loops, value: Scalar) -> ScopedValue:
    return code.constant(value, lambda: scalar.constant(value, 1))


def apply(
    code: Loops, function: str, dtype: DType, *operands: ScopedValue, result: DType | None = None
) -> ScopedValue:
    """An elementwise function whose last operand has `dtype`. Scalars join vectors as splats."""
    lanes = max(operand.lanes for operand in operands)
    if quotient := division.by_one_divisor(code, function, dtype, operands):
        return quotient

    def make(builder: ir.IRBuilder, *values: Any) -> Any:
        if function == MULTIPLY_ADD:
            return scalar.multiply_add(builder, dtype, *values)
        return scalar.apply(builder, code.target, function, values, dtype, result or dtype)

    return code.pure((function, dtype, result), [splat(code, x, lanes) for x in operands], make)


def run(
    lanes: Lanes,
    body: LoopBody,
    total: ScopedValue | None = None,
    given: Mapping[int, ScopedValue] | None = None,
) -> list[ScopedValue]:
    """Computes the steps, but for those that are `given`, and does the stores."""
    code = lanes.code
    values: list[ScopedValue] = []
    for position, step in enumerate(body.steps):
        match step:
            case _ if given and position in given:
                value = given[position]
            case CodeRead():
                value = _code(lanes, step)
            case Read(args=(pick,)) if _is_register(lanes, step, values[pick]):
                value = _permuted(lanes, step, values[pick])
            case Read():
                value = lanes.load(step.buffer, step.address)
            case Const(_, Scalar() as element):
                value = constant(code, element)
            case Const(_, size):
                assert not isinstance(size, Scalar)
                value = _from_bits(code, lanes.index(size), step.dtype)
            case Total():
                assert total is not None
                value = total
            case Apply(dtype, function, args):
                operands = (values[arg] for arg in args)
                value = apply(code, function, body.steps[args[-1]].dtype, *operands, result=dtype)
            case Locate(_, lookup, _, (arg,)) if _is_inside(body.steps[arg], lookup.extent):
                value = apply(code, "Cast", DType.u8, values[arg], result=DType.i64)
                code.values[lookup] = value
            case Locate(_, lookup, _, (arg,)):
                value = code.values[lookup] = _locate(
                    lanes, step, values[arg], body.steps[arg].dtype
                )
            case Rank():
                value = _rank(code, step, values[step.args[0]])
        values.append(value)
    for store in body.stores:
        lanes.store(store.buffer, store.address, values[store.value])
    return values


def _code(lanes: Lanes, step: CodeRead) -> ScopedValue:
    code, word = lanes.code, DType.u32

    def number(size: Size) -> ScopedValue:
        if isinstance(size, int):
            return constant(code, Scalar.of(size, word))
        return apply(code, "Cast", DType.i64, lanes.index(size), result=word)

    def bitwise(name: str, a: ScopedValue, b: ScopedValue) -> ScopedValue:
        return code.instruction(name, *(splat(code, x, max(a.lanes, b.lanes)) for x in (a, b)))

    planes = []
    for part in step.parts:
        bits = lanes.load(step.buffer, part.address)
        for name, operand in (("lshr", part.shift), ("and_", part.mask), ("shl", part.place)):
            bits = bits if operand == 0 else bitwise(name, bits, number(operand))
        planes.append(bits)
    return apply(code, "Cast", word, reduce(partial(bitwise, "or_"), planes), result=step.dtype)


def _is_inside(index: Instruction, extent: Size) -> bool:
    """Whether an index has too few bits to be out of range."""
    return isinstance(index, CodeRead) and ar.at_most(1 << index.bits, extent)


def _is_register(lanes: Lanes, step: Read, picks: ScopedValue) -> bool:
    """Whether a lookup is in a vector that is short enough for its elements to be permuted."""
    lookup = as_atom(step.address)
    if not isinstance(lookup, Lookup) or not isinstance(lookup.extent, int):
        return False
    return tables.fits(lanes.code.target, step.dtype, lookup.extent, picks.lanes)


def _permuted(lanes: Lanes, step: Read, picks: ScopedValue) -> ScopedValue:
    lookup = as_atom(step.address)
    assert isinstance(lookup, Lookup)
    assert isinstance(lookup.extent, int)
    return tables.look_up(lanes.code, step.buffer, lookup.extent, picks)


def _rank(code: Loops, step: Rank, x: ScopedValue) -> ScopedValue:
    """A binary search with no branch on the data, for all lanes in step."""
    dtype, table = step.buffer.dtype, code.pointer(step.buffer, 0)

    def precedes(positions: list[ScopedValue]) -> ScopedValue:
        pointers = (code.offset(table, code.name(at), dtype) for at in positions)
        loaded = [load_at(code, pointer, dtype, 1) for pointer in pointers]
        bound = assemble(code, loaded) if x.lanes > 1 else loaded[0]
        low, high = (x, bound) if step.right else (bound, x)
        less = apply(code, "Less", dtype, low, high)
        if dtype in FLOATS:
            is_nan, other = (apply(code, "IsNaN", dtype, y) for y in (high, low))
            only = code.instruction("and_", is_nan, code.instruction("not_", other))
            less = code.instruction("or_", less, only)
        return code.instruction("not_", less) if step.right else less

    # Each lane's answer is from its base to `left` beyond. The last halving leaves none.
    state = [splat(code, code.integer(0), x.lanes), code.index(step.count)]
    for _ in code.halvings(step.count, state):
        base, left = state[0], code.name(state[1])
        half = splat(code, code.index(call("div", left + 1, 2)), x.lanes)
        beyond = code.instruction("add", base, half)
        probe = code.instruction("sub", beyond, splat(code, code.integer(1), x.lanes))
        each = [shuffle(code, [lane], probe) for lane in range(x.lanes)] if x.lanes > 1 else [probe]
        moved = code.instruction("select", precedes(each), beyond, base)
        state[:] = moved, code.index(call("div", left, 2))
    return state[0]


def _from_bits(code: Loops, word: ScopedValue, dtype: DType) -> ScopedValue:
    """The element whose bits are the low ones of an i64."""
    if dtype is DType.i64:
        return word

    def make(builder: ir.IRBuilder, bits: Any) -> Any:
        width = 1 if dtype is DType.bool else 8 * dtype.bytes
        return builder.bitcast(builder.trunc(bits, ir.IntType(width)), scalar.value_type(dtype, 1))

    return code.pure(("bits", dtype), (word,), make)


def _locate(lanes: Lanes, step: Locate, index: ScopedValue, dtype: DType) -> ScopedValue:
    """A checked position. The function returns if a real lane has none."""
    code = lanes.code
    if dtype.bytes < 8:
        index = apply(code, "Cast", dtype, index, result=DType.i64)
    extent = code.index(step.lookup.extent)
    bound, position = splat(code, extent, index.lanes), index
    if dtype in SIGNED:
        negative = code.less(index, splat(code, code.integer(0), index.lanes))
        position = code.instruction(
            "select", negative, code.instruction("add", index, bound), index
        )
    bad = code.pure(">=", (position, bound), lambda b, x, y: b.icmp_unsigned(">=", x, y))
    if index.lanes > 1 and not lanes.is_full:
        bad = code.instruction("and_", bad, lanes.mask())

    def check(
        builder: ir.IRBuilder, record: Any, bad: Any, index: Any, size: Any, result: Any
    ) -> Any:
        return_if_bad(builder, record, bad, (I64(step.gather + 1), index, size))
        return result

    # The result is as deep as the check, so no load through it can be hoisted above the check.
    operands = (code.word(0, POINTER), bad, index, extent, position)
    return code.pure(("check", step.gather), operands, check, safe=False)


def return_if_bad(builder: ir.IRBuilder, record: Any, bad: Any, words: tuple[Any, ...]) -> None:
    """Leaves the function if any lane is bad, and fills the fault record if it is the first to."""
    fault, index, extent = words
    is_vector = isinstance(bad.type, ir.VectorType)
    bits = builder.bitcast(bad, ir.IntType(bad.type.count)) if is_vector else bad
    failed, claimed, done, fine = (builder.append_basic_block("b") for _ in range(4))
    builder.cbranch(builder.icmp_unsigned("!=", bits, bits.type(0)), failed, fine).set_weights(
        [1, 1 << 20]
    )

    builder.position_at_end(failed)
    exchange = builder.cmpxchg(record, I64(0), fault, "monotonic")
    builder.cbranch(builder.extract_value(exchange, 1), claimed, done)

    builder.position_at_end(claimed)
    if is_vector:
        lane = intrinsic(builder, f"cttz.{bits.type}", bits.type, bits, ir.IntType(1)(0))
        index = builder.extract_element(index, lane)
    for position, word in enumerate((index, extent), 1):
        builder.store(word, builder.gep(record, [I64(position)], source_etype=I64))
    builder.branch(done)

    builder.position_at_end(done)
    builder.ret_void()
    builder.position_at_end(fine)
