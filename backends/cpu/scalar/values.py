"""LLVM types and constants, and values whose Python operators emit instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

from llvmlite import ir

from saturant.backends.cpu.writer import TextBuilder, TextConstant, vector
from saturant.graph.dtypes import FLOATS, SIGNED, DType, Scalar
from saturant.graph.records import dataclass
from saturant.graph.target import Target

_ELEMENTS = {DType.bool: ir.IntType(1), DType.f32: ir.FloatType(), DType.f64: ir.DoubleType()}


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM's `bfloat`, which llvmlite lacks. Only intrinsics see it: a bf16 is held as its bits."""

    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = _BFloat()


@cache
def value_type(dtype: DType, lanes: int) -> ir.Type:
    """The type of `lanes` elements in registers. One lane is a scalar, and a bool is an i1."""
    element = _ELEMENTS.get(dtype) or ir.IntType(8 * dtype.bytes)
    return element if lanes == 1 else vector(element, lanes)


class _Splat(TextConstant):
    """A constant that remembers the element in each of its lanes."""

    def __init__(self, scalar: Scalar, lanes: int) -> None:
        element, text = value_type(scalar.dtype, 1), str(scalar.bits)
        if scalar.dtype in FLOATS:
            text = f"bitcast (i{8 * scalar.dtype.bytes} {text} to {element})"
        if lanes > 1:
            text = f"splat ({element} {text})"
        super().__init__(value_type(scalar.dtype, lanes), text)
        self.scalar = scalar


def constant(scalar: Scalar, lanes: int) -> ir.Constant:
    """`scalar` in every lane, bit for bit."""
    return _Splat(scalar, lanes)


def _suffix(type: ir.Type) -> str:
    """How the name of an overloaded function spells a type, such as `v8f32`."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{_suffix(type.element)}"
    return str(type.intrinsic_name)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, args: Sequence[ir.Value]) -> ir.Value:
    """Call an external function, declaring it if the module has not yet."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def _intrinsic(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    return call(builder, f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, args)


def multiply_add(
    builder: ir.IRBuilder, dtype: DType, a: ir.Value, b: ir.Value, c: ir.Value
) -> ir.Value:
    """`a * b + c`, rounded once where the target has an instruction for it."""
    if dtype in FLOATS:
        return _intrinsic(builder, "fmuladd", a, b, c)
    return builder.add(builder.mul(a, b), c)


Operand: TypeAlias = "Value | float"


@dataclass(frozen=True, eq=False)
class Value:
    """An LLVM value with its dtype. A Python number beside it is a constant of the same type.

    The operators are the machine's: `/`, `%`, `<<` and `>>` do not guard their right side.
    """

    builder: ir.IRBuilder
    target: Target
    dtype: DType
    llvm: ir.Value

    @property
    def lanes(self) -> int:
        return int(self.llvm.type.count) if isinstance(self.llvm.type, ir.VectorType) else 1

    @property
    def width(self) -> int:
        """Bits in one element."""
        return 1 if self.dtype is DType.bool else 8 * self.dtype.bytes

    @property
    def known(self) -> float | None:
        """The number in every lane, if this is a constant."""
        return self.llvm.scalar.value if isinstance(self.llvm, _Splat) else None

    def wrap(self, llvm: ir.Value, dtype: DType | None = None) -> Value:
        """Another value of the same function, by default of the same dtype."""
        return Value(self.builder, self.target, dtype or self.dtype, llvm)

    def like(self, other: Operand) -> Value:
        """A number as a constant of this type; a value as it is."""
        if isinstance(other, Value):
            return other
        return self.wrap(constant(Scalar.of(other, self.dtype), self.lanes))

    def convert(self, instruction: str, dtype: DType) -> Value:
        """The result of one of LLVM's conversion instructions."""
        emit = getattr(self.builder, instruction)
        return self.wrap(emit(self.llvm, value_type(dtype, self.lanes)), dtype)

    def view(self, dtype: DType) -> Value:
        """The same bits as another dtype."""
        return self.convert("bitcast", dtype)

    @property
    def bits(self) -> Value:
        """The same bits as a signed integer."""
        return self.view(DType[f"i{self.width}"])

    def intrinsic(self, name: str, *others: Operand) -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        args = (self.like(other).llvm for other in others)
        return self.wrap(_intrinsic(self.builder, name, self.llvm, *args))

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        b, c = self.like(factor).llvm, self.like(addend).llvm
        return self.wrap(multiply_add(self.builder, self.dtype, self.llvm, b, c))

    def where(self, condition: Value, other: Operand) -> Value:
        """This value, replaced by `other` in the lanes where the condition holds."""
        return self.wrap(self.builder.select(condition.llvm, self.like(other).llvm, self.llvm))

    def any(self) -> ir.Value:
        """An i1 that says whether any lane of this bool is true."""
        mask = self.builder.bitcast(self.llvm, ir.IntType(self.lanes))
        return self.builder.icmp_unsigned("!=", mask, mask.type(0))

    def at_most(self, limit: Operand) -> Value:
        """This value, lowered to the limit. It stays as it is if either is NaN."""
        return self.where(self.like(limit) < self, limit)

    def at_least(self, limit: Operand) -> Value:
        """This value, raised to the limit. It stays as it is if either is NaN."""
        return self.where(self.like(limit) > self, limit)

    def _binary(self, other: Operand, floating: str, signed: str, unsigned: str = "") -> Value:
        integer = signed if self.dtype in SIGNED else unsigned or signed
        emit = getattr(self.builder, floating if self.dtype in FLOATS else integer)
        return self.wrap(emit(self.llvm, self.like(other).llvm))

    def _compare(self, relation: str, other: Operand) -> Value:
        if self.dtype in FLOATS:
            kind = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        else:
            kind = "icmp_signed" if self.dtype in SIGNED else "icmp_unsigned"
        emit = getattr(self.builder, kind)
        return self.wrap(emit(relation, self.llvm, self.like(other).llvm), DType.bool)

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "fsub", "sub")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Value:
        return self._binary(other, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        return self._binary(other, "frem", "srem", "urem")

    def __and__(self, other: Operand) -> Value:
        return self.wrap(self.builder.and_(self.llvm, self.like(other).llvm))

    def __or__(self, other: Operand) -> Value:
        return self.wrap(self.builder.or_(self.llvm, self.like(other).llvm))

    def __xor__(self, other: Operand) -> Value:
        return self.wrap(self.builder.xor(self.llvm, self.like(other).llvm))

    def __lshift__(self, other: Operand) -> Value:
        return self.wrap(self.builder.shl(self.llvm, self.like(other).llvm))

    def __rshift__(self, other: Operand) -> Value:
        emit = self.builder.ashr if self.dtype in SIGNED else self.builder.lshr
        return self.wrap(emit(self.llvm, self.like(other).llvm))

    def __neg__(self) -> Value:
        return self.wrap(self.builder.fneg(self.llvm)) if self.dtype in FLOATS else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        if self.dtype in FLOATS:
            return self.intrinsic("fabs")
        return self.where(self < 0, -self)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    def differs(self, other: Operand) -> Value:
        """The opposite of `equals`, and so true of NaN."""
        return self._compare("!=", other)


def outlined(name: str, body: Callable[..., Value], *operands: Value) -> Value:
    """Call `body` as a function of the module, so that it may branch. It keeps the type."""
    first = operands[0]
    module, type = first.builder.module, first.llvm.type
    name = f"scalar.{name}.{_suffix(type)}"
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(type, [type] * len(operands)), name)
        function.linkage = "internal"
        builder = TextBuilder(function.append_basic_block("entry"))
        result = body(*(Value(builder, first.target, first.dtype, x) for x in function.args))
        builder.ret(result.llvm)
    return first.wrap(first.builder.call(module.globals[name], [x.llvm for x in operands]))
