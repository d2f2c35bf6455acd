"""Integer functions, defined on all the operands where LLVM's instructions are not."""

from __future__ import annotations

from saturant.backends.cpu.scalar.values import Value, outlined
from saturant.graph.dtypes import SIGNED, DType
from saturant.graph.ops.elementwise import threefry


def sign(a: Value) -> Value:
    return a.at_least(-1).at_most(1) if a.dtype in SIGNED else a.at_most(1)


def _safe_divisor(b: Value) -> Value:
    """`b`, with 1 for the divisors that can trap. A constant stays one, so LLVM multiplies."""
    if b.known is not None:
        return b.like(1) if b.known in (0, -1) else b
    return b.where(b.equals(0) | b.equals(-1) if b.dtype in SIGNED else b.equals(0), 1)


def divide(a: Value, b: Value) -> Value:
    quotient = (a / _safe_divisor(b)).where(b.equals(0), 0)
    return quotient.where(b.equals(-1), -a) if a.dtype in SIGNED else quotient


def remainder(a: Value, b: Value) -> Value:
    return a % _safe_divisor(b)


def _rounded_up(rest: Value, b: Value) -> Value:
    """Whether the truncating division that left `rest` gave more than the true quotient."""
    return rest.differs(0) & ((rest ^ b) < 0)


def floor_divide(a: Value, b: Value) -> Value:
    return divide(a, b) - _rounded_up(remainder(a, b), b).convert("zext", a.dtype)


def modulo(a: Value, b: Value) -> Value:
    rest = remainder(a, b)
    return rest.where(_rounded_up(rest, b), rest + b)


def _unsigned(a: Value) -> Value:
    return a.view(DType[f"u{a.width}"])


def shift_left(a: Value, b: Value) -> Value:
    return (a << (b & (a.width - 1))).where(_unsigned(b) >= a.width, 0)


def shift_right(a: Value, b: Value) -> Value:
    if a.dtype in SIGNED:
        return a >> _unsigned(b).at_most(a.width - 1)
    return (a >> (b & (a.width - 1))).where(b >= a.width, 0)


def random_bits(a: Value, b: Value) -> Value:
    counter, key = ([y.convert("trunc", DType.u32) for y in (x, x >> 32)] for x in (a, b))
    low, high = (x.convert("zext", DType.u64) for x in threefry(counter, key))
    return high << 32 | low  # type: ignore[no-any-return]


def power(a: Value, b: Value) -> Value:
    # The powers of 1 and -1 depend only on the exponent's parity; other negative powers are 0.
    exponent = b.where(b < 0, b & 1)
    result = outlined("power", _square_and_multiply, _unsigned(a), exponent).view(a.dtype)
    return result.where((b < 0) & abs(a).differs(1), 0)


def _square_and_multiply(a: Value, b: Value) -> Value:
    """Loops until every lane's exponent is spent."""
    builder, entry = a.builder, a.builder.block
    loop, done = builder.append_basic_block("loop"), builder.append_basic_block("done")
    builder.branch(loop)
    builder.position_at_end(loop)
    result, base, exponent = state = [a.wrap(builder.phi(a.llvm.type)) for _ in range(3)]
    product, rest = result.where((exponent & 1).differs(0), result * base), exponent >> 1
    following = (product, base * base, rest)
    for phi, first, later in zip(state, (a.like(1), a, b), following, strict=True):
        phi.llvm.add_incoming(first.llvm, entry)
        phi.llvm.add_incoming(later.llvm, loop)
    builder.cbranch(rest.differs(0).any(), loop, done)
    builder.position_at_end(done)
    return product
