"""The products of narrow operands that processors have dot-product instructions for."""

from __future__ import annotations

from dataclasses import replace

from saturant.graph.dtypes import DType
from saturant.graph.records import dataclass
from saturant.graph.types import TensorType


@dataclass(frozen=True)
class NarrowProduct:
    """A product whose operands are widened to `total`, and summed in it."""

    name: str
    """That of the precision, and of the extension of a target that has its instruction."""
    left: DType
    right: DType
    total: DType
    is_reduced: bool = False
    """Whether the weights are of reduced range, so that 16 bits hold a pair of products."""

    @property
    def group(self) -> int:
        """How many neighbours along k one instruction multiplies for each sum."""
        return self.total.bytes // self.right.bytes


BF16 = NarrowProduct("bf16", DType.bf16, DType.bf16, DType.f32)
INT8 = NarrowProduct("int8", DType.u8, DType.i8, DType.i32)
NARROW = {narrow.right: narrow for narrow in (BF16, INT8)}
"""Those whose right operand is encoded for them, by its dtype."""
CODES = NarrowProduct("int8", DType.i8, DType.u8, DType.i32)
"""Whole steps by the codes of weights."""
#: The elements of the longest table that registers hold: one for each 4-bit code.
TABLE_ENTRIES = 16


def encoded_for(right: TensorType) -> NarrowProduct | None:
    """The narrow product that a right operand is encoded for, if any."""
    narrow = CODES if right.encoding and right.encoding.has_codes else NARROW.get(right.dtype)
    if not (narrow and right.encoding and right.encoding.group == narrow.group):
        return None
    return replace(narrow, is_reduced=right.encoding.is_reduced)


def widening(left: DType, right: DType) -> NarrowProduct | None:
    """The narrow product that takes operands of these dtypes, if any."""
    return next((x for x in (BF16, INT8, CODES) if (x.left, x.right) == (left, right)), None)
