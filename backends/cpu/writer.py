"""A builder that writes LLVM's commonest instructions straight as text.

llvmlite makes an object of each, and names and prints it later, which takes as long as all else in
emitting a routine. LLVM's parser checks the types that llvmlite would have.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_BIT, _I32, _VOID = ir.IntType(1), ir.IntType(32), ir.VoidType()
_vectors: dict[tuple[str, int], ir.Type] = {}


def vector(element: ir.Type, lanes: int) -> ir.Type:
    """One object for each vector type, which then works out its text once."""
    if (key := (str(element), lanes)) not in _vectors:
        _vectors[key] = ir.VectorType(element, lanes)
    return _vectors[key]


class TextConstant(ir.FormattedConstant):  # type: ignore[misc]
    """A constant as its text. The base class would make an object of each lane."""

    def __init__(self, type: ir.Type, text: str) -> None:
        self.type, self.constant = type, text

    def get_reference(self) -> str:
        return str(self.constant)


def lane_numbers(picks: Sequence[int]) -> TextConstant:
    """The mask of a shuffle."""
    text = f"<i32 {', i32 '.join(map(str, picks))}>" if any(picks) else "zeroinitializer"
    return TextConstant(vector(_I32, len(picks)), text)


class Line(ir.Value):  # type: ignore[misc]
    """An instruction, which stands for its result."""

    def __init__(self, type: ir.Type, name: str, text: str) -> None:
        self.type, self.name, self.text = type, name, text

    def get_reference(self) -> str:
        return self.name

    def add_incoming(self, value: Any, block: ir.Block) -> None:
        """Give a phi one more way to arrive."""
        comma = "," if self.text.endswith("]") else ""
        self.text += f"{comma} [{value.get_reference()}, {block.get_reference()}]"

    def __str__(self) -> str:
        return f"{self.name} = {self.text}" if self.name else self.text


def _typed(value: Any) -> str:
    return f"{value.type} {value.get_reference()}"


def _binary(opcode: str) -> Callable[..., Line]:
    def write(self: TextBuilder, a: Any, b: Any, name: str = "", flags: Sequence[str] = ()) -> Line:
        words = " ".join((opcode, *flags))
        return self.line(a.type, f"{words} {a.type} {a.get_reference()}, {b.get_reference()}")

    return write


def _comparison(opcode: str, prefix: str) -> Callable[..., Line]:
    def write(self: TextBuilder, relation: str, a: Any, b: Any) -> Line:
        type = vector(_BIT, a.type.count) if isinstance(a.type, ir.VectorType) else _BIT
        plain = _RELATIONS.get(relation)
        has_prefix = plain and (opcode == "fcmp" or plain not in ("eq", "ne"))
        test = f"{prefix}{plain}" if has_prefix else plain or relation
        return self.line(type, f"{opcode} {test} {_typed(a)}, {b.get_reference()}")

    return write


def _conversion(opcode: str) -> Callable[..., Any]:
    def write(self: TextBuilder, x: Any, type: ir.Type) -> Any:
        return x if x.type == type else self.line(type, f"{opcode} {_typed(x)} to {type}")

    return write


class TextBuilder(ir.IRBuilder):  # type: ignore[misc]
    """Its lines mix freely with the instructions that it inherits."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(block)
        self._numbers = vars(block.parent).setdefault("line_numbers", itertools.count())

    def line(self, type: ir.Type, text: str) -> Line:
        """Any instruction but a terminator."""
        name = "" if type.__class__ is ir.VoidType else f"%v{next(self._numbers)}"
        self._block.instructions.insert(self._anchor, line := Line(type, name, text))
        self._anchor += 1
        return line

    add, sub, mul, udiv = map(_binary, ("add", "sub", "mul", "udiv"))
    fadd, fsub, fmul, fdiv = map(_binary, ("fadd", "fsub", "fmul", "fdiv"))
    and_, or_, xor, shl, lshr, ashr = map(_binary, ("and", "or", "xor", "shl", "lshr", "ashr"))
    icmp_signed, icmp_unsigned = _comparison("icmp", "s"), _comparison("icmp", "u")
    fcmp_ordered, fcmp_unordered = _comparison("fcmp", "o"), _comparison("fcmp", "u")
    bitcast, sext, zext, trunc = map(_conversion, ("bitcast", "sext", "zext", "trunc"))

    def not_(self, x: Any) -> Line:
        is_vector = isinstance(x.type, ir.VectorType)
        ones = f"splat ({x.type.element} -1)" if is_vector else "-1"
        return self.line(x.type, f"xor {_typed(x)}, {ones}")

    def freeze(self, x: Any) -> Line:
        return self.line(x.type, f"freeze {_typed(x)}")

    def phi(self, type: ir.Type) -> Line:
        return self.line(type, f"phi {type}")

    def select(self, condition: Any, a: Any, b: Any) -> Line:
        return self.line(a.type, f"select {_typed(condition)}, {_typed(a)}, {_typed(b)}")

    def insert_element(self, into: Any, x: Any, lane: Any) -> Line:
        return self.line(into.type, f"insertelement {_typed(into)}, {_typed(x)}, {_typed(lane)}")

    def extract_element(self, x: Any, lane: Any) -> Line:
        return self.line(x.type.element, f"extractelement {_typed(x)}, {_typed(lane)}")

    def shuffle_vector(self, a: Any, b: Any, picks: Any) -> Line:
        text = f"shufflevector {_typed(a)}, {_typed(b)}, {_typed(picks)}"
        return self.line(vector(a.type.element, picks.type.count), text)

    def gep(self, base: Any, indices: Sequence[Any], source_etype: ir.Type | None = None) -> Any:
        if source_etype is None:
            return super().gep(base, indices)
        steps = ", ".join(map(_typed, indices))
        return self.line(base.type, f"getelementptr {source_etype}, {_typed(base)}, {steps}")

    def load(self, pointer: Any, typ: ir.Type, align: int | None = None) -> Line:
        return self.line(typ, f"load {typ}, {_typed(pointer)}{_aligned(align)}")

    def store(self, x: Any, pointer: Any, align: int | None = None) -> Line:
        return self.line(_VOID, f"store {_typed(x)}, {_typed(pointer)}{_aligned(align)}")

    def call(self, callee: Any, args: Sequence[Any], name: str = "", **options: Any) -> Any:
        """LLVM checks the operands of an intrinsic, but those of no other function."""
        if options or not callee.name.startswith("llvm."):
            return super().call(callee, args, name, **options)
        type, operands = callee.ftype.return_type, ", ".join(map(_typed, args))
        return self.line(type, f"call {type} {callee.get_reference()}({operands})")

    def barrier(self, constraints: str, x: Any = None) -> Line:
        """Empty inline assembly, which gives back any operand and is never moved or dropped."""
        type, operand = (_VOID, "") if x is None else (x.type, _typed(x))
        return self.line(type, f'call {type} asm sideeffect "", "{constraints}"({operand})')


def _aligned(align: int | None) -> str:
    return "" if align is None else f", align {align}"
