"""Where the bits of codes lie: bytes of weights of which only the lowest few bits count.

Each column's codes go in runs of 32 rows, which take one 32-bit word for each bit. A code is cut
into *planes* of 8, 4, 2 or 1 bits, so a 5-bit code has one of 4 and one of 1. Four neighbouring
rows take the same bits in each byte of a word. One shift and one mask then give all four as bytes,
which is what a dot product takes. The words are `[columns / w][runs][bits][w]` for panels of w.
A run's words lie in the order in which a product needs them, so that it reads memory in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, evaluate, total
from saturant.graph.sizes.maps import flatten
from saturant.lowering.ir import BitField, CodeRead, Slot

_RUN, _GROUP, _BYTE = 32, 4, 8
#: So many codes are packed at a time, so that the steps between stay in a cache.
_CACHED_CODES = 1 << 19
#: A number times this has it in each byte of a word.
EACH_BYTE = 0x01010101


class _Plane(NamedTuple):
    place: int
    """That of its lowest bit in a code."""
    width: int


def _planes(bits: int) -> Iterator[_Plane]:
    place = 0
    for width in (8, 4, 2, 1):
        if bits & width:
            yield _Plane(place, width)
            place += width


def _word(bits: int, width: int, quad: Size) -> Size:
    """Which word of a run has one plane of a group of four rows. Narrow planes go first."""
    own = ar.floordiv(quad, _BYTE // width)
    wider = sum(x.width // width for x in _planes(bits) if x.width >= width)
    narrower = (x.width for x in _planes(bits) if x.width < width)
    return own * wider + total(ar.floordiv(own, width // x) + 1 for x in narrower)


class CodeLayout(NamedTuple):
    """That of one matrix, in panels of `width` columns."""

    rows: int
    columns: int
    bits: int
    width: int

    @property
    def _shape(self) -> tuple[int, int, int, int]:
        return -(-self.columns // self.width), -(-self.rows // _RUN), self.bits, self.width

    @property
    def bytes(self) -> int:
        return int(np.prod(self._shape)) * DType.u32.bytes

    def read(self, slot: int, row: Size, column: Size) -> CodeRead:
        """One code, from the tensor in a slot."""
        run, quad = ar.floordiv(row, _RUN), ar.floordiv(ar.mod(row, _RUN), _GROUP)
        panel, lane = ar.floordiv(column, self.width), ar.mod(column, self.width)
        parts = []
        for place, width in reversed([*_planes(self.bits)]):
            word = _word(self.bits, width, quad)
            shift = ar.mod(quad, _BYTE // width) * width + ar.mod(row, _GROUP) * _BYTE
            address = flatten((panel, run, word, lane), self._shape)
            parts.append(BitField(address, shift, (1 << width) - 1, place))
        return CodeRead(DType.u8, Slot(DType.u32, slot), parts[0].address, (), tuple(parts))

    def _places(self) -> Iterator[tuple[int, int, int, _Plane]]:
        """For each plane of each four rows of a run: their number, their word and their shift."""
        for plane in _planes(self.bits):
            for quad in range(_RUN // _GROUP):
                word = evaluate(_word(self.bits, plane.width, quad), {})
                yield quad, word, quad * plane.width % _BYTE, plane

    def pack_into(self, memory: Array, matrix: Array) -> None:
        """Fill the bytes in memory. Padding holds the code 0."""
        panels, runs, bits, width = self._shape
        words, places = memory.view(np.uint32).reshape(self._shape), list(self._places())
        step = max(_CACHED_CODES // max(width * runs * _RUN, 1), 1)
        for first in range(0, panels, step):
            part, codes = words[first : first + step], matrix.T[first * width :][: step * width]
            if codes.shape != (shape := (len(part) * width, runs * _RUN)):
                codes = np.pad(codes, [(0, a - b) for a, b in zip(shape, codes.shape, strict=True)])
            codes = np.ascontiguousarray(codes)
            assert not int(codes.max(initial=0)) >> bits, "a code has too many bits"
            quads = codes.view(np.uint32).reshape(len(part), width, runs, _RUN // _GROUP)
            # With each quad of every run side by side, NumPy's loops are long.
            quads = np.ascontiguousarray(quads.transpose(3, 0, 2, 1))
            planes = np.zeros((bits, len(part), runs, width), np.uint32)
            for quad, word, shift, (place, count) in places:
                mask = ((1 << count) - 1) * EACH_BYTE
                planes[word] |= (
                    quads[quad] if count == bits else quads[quad] >> place & mask
                ) << shift
            part[...] = planes.transpose(1, 2, 0, 3)

    def unpack(self, data: Array) -> Array:
        """The matrix that was packed."""
        panels, runs, _, width = self._shape
        words = data.view(np.uint32).reshape(self._shape)
        padded = np.zeros((panels * width, runs * _RUN), np.uint8)
        quads = padded.view(np.uint32).reshape(panels, width, runs, -1).transpose(0, 2, 3, 1)
        for quad, word, shift, (place, count) in self._places():
            mask = ((1 << count) - 1) * EACH_BYTE
            quads[:, :, quad] |= (words[:, :, word] >> shift & mask) << place
        return padded[: self.columns, : self.rows].T
