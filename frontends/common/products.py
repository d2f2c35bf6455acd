"""Translations of matrix products and einsum."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from saturant.frontends.common import fold, gathers
from saturant.graph.builder import stretches
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axes_in
from saturant.graph.ops import core, named
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import format_shape
from saturant.graph.types import LETTERS, Contraction

_SUBSCRIPT = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def _agree(a: Tensor, i: int, b: Tensor, j: int) -> tuple[Tensor, Tensor]:
    """Both tensors, with one size for axis i of the first and axis j of the second."""
    size, other = a.shape[i], b.shape[j]
    differ = isinstance(size, int) and isinstance(other, int) and size != other
    shapes = f"{format_shape(a.shape)} and {format_shape(b.shape)}"
    require(not differ, f"cannot multiply the shapes {shapes}: {size} is not {other}")
    size = a.builder.require_equal(size, other)
    return a.resize(i, size), b.resize(j, size)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `a @ b`."""
    require(min(a.rank, b.rank) > 0, "a matrix product takes no operand of rank 0")
    if a.rank == 1:
        return layout.squeeze(matmul(layout.unsqueeze(a, [0]), b), [-min(b.rank, 2)])
    if b.rank == 1:
        return layout.squeeze(matmul(a, layout.unsqueeze(b, [1])), [-1])
    a, b = _agree(a, a.rank - 1, b, b.rank - 2)
    for back in range(3, min(a.rank, b.rank) + 1):
        i, j = a.rank - back, b.rank - back
        if stretches(a.shape[i], b.shape[j]):
            a = a.resize(i, 1)
        elif stretches(b.shape[j], a.shape[i]):
            b = b.resize(j, 1)
        else:
            a, b = _agree(a, i, b, j)
    return a.then(named.MatMul(), b)


def tensordot(a: Tensor, b: Tensor, a_axes: Sequence[int], b_axes: Sequence[int]) -> Tensor:
    """The sum of products over pairs of axes."""
    require(len(a_axes) == len(b_axes), "the two lists of axes differ in length")
    lhs, rhs = LETTERS[: a.rank], LETTERS[a.rank : a.rank + b.rank]
    for i, j in zip(axes_in(a.rank, a_axes), axes_in(b.rank, b_axes), strict=True):
        a, b = _agree(a, i, b, j)
        rhs = rhs.replace(rhs[j], lhs[i])
    result = "".join(c for c in lhs + rhs if (c in lhs) != (c in rhs))
    return a.then(core.Contract(Contraction(lhs, rhs, result)), b)


class _Factor(NamedTuple):
    """A tensor with a letter for each axis."""

    tensor: Tensor
    letters: str

    def without_repeats(self) -> _Factor:
        x, letters = self
        while twice := next((c for c in letters if letters.count(c) > 1), ""):
            x = gathers.diagonal(x, *[i for i, c in enumerate(letters) if c == twice][:2])
            letters = letters.replace(twice, "", 2) + twice
        return _Factor(x, letters)

    def without(self, letters: set[str]) -> _Factor:
        """Summed over some letters."""
        axes = tuple(i for i, c in enumerate(self.letters) if c in letters)
        long = tuple(axis for axis in axes if self.tensor.shape[axis] != 1)
        summed = fold.drop(fold.reduce("Add", self.tensor, long), axes)
        return _Factor(summed, "".join(c for c in self.letters if c not in letters))

    def facing(self, other: _Factor) -> _Factor:
        """Without the axes that broadcast against the other's."""
        sizes = dict(zip(other.letters, other.tensor.shape, strict=True))
        x, stretched = self.tensor, set()
        for axis, letter in enumerate(self.letters):
            if letter in sizes and stretches(x.shape[axis], sizes[letter]):
                x = x.resize(axis, 1)
                stretched.add(letter)
        return _Factor(x, self.letters).without(stretched)


def _contract(a: _Factor, b: _Factor, wanted: str) -> _Factor:
    """The product of two factors, summed over the letters that are not wanted."""
    a, b = a.facing(b), b.facing(a)
    x, lhs = a.without(set(a.letters) - set(b.letters + wanted))
    y, rhs = b.without(set(b.letters) - set(a.letters + wanted))
    for i, letter in enumerate(lhs):
        if letter in rhs:
            x, y = _agree(x, i, y, rhs.index(letter))
    result = "".join(c for c in dict.fromkeys(wanted) if c in lhs + rhs)
    return _Factor(x.then(core.Contract(Contraction(lhs, rhs, result)), y), result)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with the ellipses spelled out."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, problem = left.split(","), f"the einsum {equation!r}"
    require(all(map(_SUBSCRIPT.fullmatch, [*terms, result])), f"{problem} is malformed")
    require(len(terms) == len(ranks), f"{problem} does not take {len(ranks)} operands")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(c for c in LETTERS if c not in equation)[: max(0, *hidden)]
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    require(list(map(len, terms)) == list(ranks), f"{problem} does not fit the ranks {list(ranks)}")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = result.replace("...", spare)
    fits = len(set(result)) == len(result) and set(result) <= set("".join(terms))
    require(fits, f"the result of {problem} has a repeated or unknown letter")
    return terms, result


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """Einstein summation, contracting the operands from left to right."""
    terms, result = _parse(equation, [x.rank for x in operands])
    factors = [factor.without_repeats() for factor in map(_Factor, operands, terms)]
    total = factors[0]
    for done, factor in enumerate(factors[1:], 2):
        total = _contract(total, factor, result + "".join(terms[done:]))
    x, letters = total.without(set(total.letters) - set(result))
    return layout.transpose(x, [letters.index(c) for c in result])
