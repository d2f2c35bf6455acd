"""Tensor types, contractions and encodings."""

from __future__ import annotations

import string
from dataclasses import field, replace
from typing import ClassVar, Literal

from saturant.graph.dtypes import DType
from saturant.graph.records import dataclass, hashed_once
from saturant.graph.sizes.expr import Shape, Size, format_shape, product

MAX_RANK = 24
LETTERS = string.ascii_lowercase + string.ascii_uppercase


@dataclass(frozen=True)
class Contraction:
    """A sum of products, with a letter for each axis as in einsum.

    A letter is in two or three of the fields, and once in each. An operand's axis of size 1 that
    takes no part is written `1`.
    """

    lhs: str
    rhs: str
    result: str

    @property
    def batch(self) -> str:
        return "".join(c for c in self.result if c in self.lhs and c in self.rhs)

    @property
    def m(self) -> str:
        return "".join(c for c in self.result if c not in self.rhs)

    @property
    def n(self) -> str:
        return "".join(c for c in self.result if c not in self.lhs)

    @property
    def k(self) -> str:
        return "".join(c for c in self.lhs if c != "1" and c not in self.result)

    @property
    def turned(self) -> Contraction:
        """The one that gives the same result from the operands in the other order."""
        return Contraction(self.rhs, self.lhs, self.result)

    def extents(self, lhs: Shape, rhs: Shape) -> dict[str, Size]:
        """The size behind each letter."""
        return dict(zip(self.lhs + self.rhs, lhs + rhs, strict=True))

    def __str__(self) -> str:
        return f"{self.lhs},{self.rhs}->{self.result}"


@dataclass(frozen=True)
class Encoding:
    """What a tensor is for. It keeps its logical shape, and lowering chooses the tiles.

    The axes form three groups, each outermost first. An axis in none of them has size 1.

    - `rhs`: a contraction's right operand. The rows are summed over.
    - `activation`: a contraction's left operand or its result. The two are one encoding, since
      one layer's result is the next one's operand.
    - `image`: a convolution's operand or result. The rows are pixels and the columns channels.

    In a right operand with a `group` above 1, that many rows are interleaved for dot products.
    With `bits`, it is a constant that a product decodes in registers, and each element takes so
    many bits. Where it has both, it holds *codes*: bytes whose other bits are all 0.
    Interleaved bytes are of *reduced range* if the magnitudes in each pair total at most 128.
    """

    role: Literal["rhs", "activation", "image"]
    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    group: int = field(default=1, kw_only=True)
    bits: int = field(default=0, kw_only=True)
    is_reduced: bool = field(default=False, kw_only=True)

    @classmethod
    def lhs(cls, c: Contraction) -> Encoding:
        return cls("activation", *_positions(c.lhs, c.batch, c.m, c.k))

    @classmethod
    def rhs(cls, c: Contraction) -> Encoding:
        return cls("rhs", *_positions(c.rhs, c.batch, c.k, c.n))

    @classmethod
    def result(cls, c: Contraction) -> Encoding:
        return cls("activation", *_positions(c.result, c.batch, c.m, c.n))

    @classmethod
    def image(cls, rank: int) -> Encoding:
        """For a tensor [batch, channels, spatial...]."""
        return cls("image", (0,), tuple(range(2, rank)), (1,))

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        return self.batch, self.rows, self.columns

    @property
    def has_codes(self) -> bool:
        return self.bits > 0 and self.group > 1

    def fits(self, shape: Shape) -> bool:
        axes = [axis for group in self.groups for axis in group]
        units = [axis for axis, size in enumerate(shape) if size == 1 and axis not in axes]
        return sorted(axes + units) == list(range(len(shape)))

    def without_units(self, shape: Shape) -> Encoding:
        """The same encoding with no axis of size 1, which has no bearing on a layout."""
        batch, rows, columns = (tuple(x for x in axes if shape[x] != 1) for axes in self.groups)
        return replace(self, batch=batch, rows=rows, columns=columns)

    def __str__(self) -> str:
        axes = "; ".join(",".join(map(str, group)) for group in self.groups)
        details = f" by {self.group}" * (self.group > 1) + f" in {self.bits} bits" * (self.bits > 0)
        return f"{self.role}({axes}){details}" + " of reduced range" * self.is_reduced


def _positions(letters: str, *groups: str) -> list[tuple[int, ...]]:
    return [tuple(map(letters.index, group)) for group in groups]


@hashed_once
@dataclass(frozen=True)
class TensorType:
    """Element type, shape and, for an encoded tensor, the encoding."""

    dtype: DType
    shape: Shape
    encoding: Encoding | None = None
    is_list: ClassVar[bool] = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> Size:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def element_bytes(self) -> float:
        """What an element takes in memory."""
        return self.encoding.bits / 8 if self.encoding and self.encoding.bits else self.dtype.bytes

    def __str__(self) -> str:
        encoding = f" as {self.encoding}" if self.encoding else ""
        return f"{self.dtype}{format_shape(self.shape)}{encoding}"
