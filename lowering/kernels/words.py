"""Narrow operands as 32-bit words, each of which holds neighbours along k.

A dot-product instruction multiplies two such words and adds to a 32-bit sum. So a contraction of
narrow operands has the loops of an f32 one over fewer steps, and only its product differs.
"""

from __future__ import annotations

from dataclasses import replace

from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Size, product
from saturant.lowering.codes import EACH_BYTE
from saturant.lowering.ir import CodeRead, Read
from saturant.lowering.kernels.axes import Variables, substitute
from saturant.lowering.kernels.nest import Dot


class Words:
    """A product whose last axis of k counts words. Unless it is narrow, those are its elements."""

    spare: Size = 0
    """The elements by which k ends short of a whole word."""

    def __init__(self, dot: Dot, variables: Variables) -> None:
        self.dot = dot
        if dot.narrow is None:
            return
        self._group = group = dot.narrow.group
        runs = (product(axis.extent for axis in dot.k[at:]) for at in range(len(dot.k)))
        cuts = [at for at, run in enumerate(runs) if ar.exact_quotient(run, group) is not None]
        cut = max(cuts, default=0)
        run, self._joining = variables.join(dot.k[cut:])
        word, self._part = variables.new(ar.ceildiv(run.extent, group)), variables.new(group)
        self.spare = word.extent * group - run.extent
        first = word.expr * group if word.extent != 1 else 0
        self._splitting: dict[Atom, Size] = {run: first + self._part.expr}
        self.dot = replace(dot, k=(*dot.k[:cut], word))

    def read(self, operand: Read) -> Read | None:
        """The operand's words, if each lies whole in memory."""
        if self.dot.narrow is None:
            return operand
        if isinstance(operand, CodeRead):
            first = substitute(substitute(operand, self._splitting), {self._part: 0})
            parts = tuple(replace(x, mask=x.mask * EACH_BYTE) for x in first.parts)
            return replace(first, dtype=self.dot.dtype, parts=parts)
        address = substitute(substitute(operand.address, self._joining), self._splitting)
        if ar.stride(address, self._part) != 1:
            return None
        word = ar.exact_quotient(address - self._part.expr, self._group)
        dtype = self.dot.dtype
        return None if word is None else Read(dtype, replace(operand.buffer, dtype=dtype), word)
