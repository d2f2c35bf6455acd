"""Lays out the arrays of a worker's scratch."""

from __future__ import annotations

from saturant.graph.dtypes import DType
from saturant.graph.sizes.blocks import round_up
from saturant.graph.sizes.expr import Size
from saturant.lowering.ir import Scratch

#: Bytes in a cache line. Every scratch array starts at one.
LINE = 64


class Arena:
    """Scratch that is handed out in order, and never taken back."""

    scratch_bytes: Size = 0

    def scratch(self, dtype: DType, elements: Size) -> Scratch:
        scratch = Scratch(dtype, self.scratch_bytes)
        # The extra line keeps arrays of one power-of-two size out of the same cache sets.
        self.scratch_bytes += round_up(elements * dtype.bytes, LINE) + LINE
        return scratch
