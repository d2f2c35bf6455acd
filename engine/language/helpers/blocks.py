"""Helpers for weights that are stored by blocks: their panels, and the blocks of their products."""

from __future__ import annotations

import math

from saturant.engine.language.helpers.contents import Contents
from saturant.engine.language.helpers.registry import Tensor, helper
from saturant.graph.dtypes import ANY_FLOATS, DType
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Axis, Shape, Size, SizeCall, atoms_of, axes_of, product
from saturant.graph.sizes.maps import IndexMap, flatten, shape_axes, shape_index, unflatten
from saturant.graph.types import LETTERS, Contraction, Encoding

#: The terms in a block of rounded operands, and the fewest that are worth a scale of their own.
_BLOCK, _SHORTEST_BLOCK = 32, 8
#: Codes lie four to a word, as a dot product takes them.
_GROUP = 4


def _part(letters: str, sizes: Shape, group: str) -> Shape:
    return tuple(sizes[letters.index(letter)] for letter in group)


def _placed(domain: Shape, letters: str, shape: Shape, *groups: tuple[str, Shape]) -> IndexMap:
    """The map to an operand, given the index along each group of its letters."""
    index = {c: i for group, own in groups for c, i in zip(group, own, strict=True)}
    return IndexMap(domain, shape, tuple(index.get(letter, 0) for letter in letters))


@helper()
def is_decoded(x: Contents) -> bool:
    """What the constant is computed from, element by element, has less than 2/3 of its bytes."""
    return 0 < 3 * x.least_bytes < 2 * x.bytes


@helper(cached=True)
def matrix_map(contraction: Contraction, weights: Tensor) -> IndexMap | None:
    """The right operand as one matrix with a row for each term, if the sum is along one axis."""
    c = contraction
    k, n = (_part(c.rhs, weights.shape, group) for group in (c.k, c.n))
    domain = product(k), product(n)
    if c.batch or len(c.k) != 1 or not all(isinstance(size, int) and size > 1 for size in domain):
        return None
    row, column = shape_index(domain)
    groups = (c.k, unflatten(row, k)), (c.n, unflatten(column, n))
    return _placed(domain, c.rhs, weights.shape, *groups)


@helper()
def lookup_contraction(table: Tensor) -> Contraction | None:
    """The contraction of a head that is tied to a table: it has a column for each of its rows."""
    return Contraction("k", "nk", "n") if table.rank == 2 else None


@helper(cached=True)
def period(matrix: IndexMap) -> int:
    """The most rows of the matrix that read the same elements, from each multiple of it on."""
    (row, _), rows = shape_axes(matrix.domain), matrix.domain[0]
    assert isinstance(rows, int)
    if row not in matrix.axes:
        return rows
    calls = (atom for atom in atoms_of(*matrix.index) if isinstance(atom, SizeCall))
    divisors = {x.operands[1] for x in calls if x.function == "div" and row in x.axes}
    for size in sorted((x for x in divisors if isinstance(x, int)), reverse=True):
        block, within = Axis(2, -(-rows // size)), Axis(3, size)
        split: dict[Atom, Size] = {row: block.expr * size + within.expr}
        if within not in axes_of(*(ar.substitute(i, split) for i in matrix.index)):
            return size
    return 1


@helper(cached=True)
def distinct_map(matrix: IndexMap) -> IndexMap | None:
    """The first row of each period of a matrix."""
    rows, columns = matrix.domain
    domain = ar.ceildiv(rows, period(matrix)), columns
    row, column = shape_index(domain)
    return IndexMap(domain, matrix.domain, (row * period(matrix), column)).then(matrix)


@helper(cached=True)
def period_map(at: IndexMap, matrix: IndexMap) -> IndexMap:
    """For the elements `at` of a matrix, their places among its distinct rows."""
    (row, column), (rows, columns), size = at.index, matrix.domain, period(matrix)
    return IndexMap(at.domain, (ar.ceildiv(rows, size), columns), (ar.floordiv(row, size), column))


@helper()
def has_columns(matrix: IndexMap) -> bool:
    """The columns of the matrix read different elements."""
    return shape_axes(matrix.domain)[1] in matrix.axes


@helper()
def least_code(x: Contents) -> int | None:
    """What to take from whole numbers to leave bytes of the fewest bits; 0 if that will do."""
    least, greatest = x.extremes
    if not (isinstance(least, int) and isinstance(greatest, int)) or greatest - least > 0xFF:
        return None
    count = 1 << (greatest - least).bit_length()
    starts = (0, -count // 2, least)
    return next(start for start in starts if start <= least and greatest < start + count)


@helper()
def code_panels(matrix: IndexMap, greatest: int) -> Encoding:
    """The encoding of a matrix's distinct rows of bytes: codes, if all its rows differ."""
    if period(matrix) > 1:
        return Encoding("rhs", (), (0,), (1,), bits=8)
    bits = max(greatest.bit_length(), 1)
    return Encoding("rhs", (), (0,), (1,), group=_GROUP, bits=bits)


@helper()
def float_panels(matrix: IndexMap, x: Tensor) -> Encoding | None:
    """The same for floats, if they take at most two bytes for each element of the matrix."""
    is_small = x.dtype in ANY_FLOATS - {DType.f64} and x.dtype.bytes <= 2 * period(matrix)
    return Encoding("rhs", (), (0,), (1,), bits=8 * x.dtype.bytes) if is_small else None


@helper()
def gcd(a: int, b: int) -> int:
    """The greatest common divisor. That of a and 0 is a."""
    return math.gcd(a, b)


@helper()
def block_size(matrix: IndexMap, steady: int) -> int | None:
    """The terms in each of a sum's blocks, where its scales stay the same for `steady` rows."""
    rows = matrix.domain[0]
    assert isinstance(rows, int)
    size = math.gcd(_BLOCK, steady, rows)
    return size if _SHORTEST_BLOCK <= size < rows else None


@helper(cached=True)
def left_blocks_map(contraction: Contraction, x: Tensor, size: int) -> IndexMap:
    """The left operand as [rows..., blocks, terms], for blocks of this size along the sum."""
    c = contraction
    m, k = (_part(c.lhs, x.shape, group) for group in (c.m, c.k))
    domain = (*m, ar.floordiv(product(k), size), size)
    *rows, block, term = shape_index(domain)
    groups = (c.m, tuple(rows)), (c.k, unflatten(block * size + term, k))
    return _placed(domain, c.lhs, x.shape, *groups)


@helper(cached=True)
def right_blocks_map(matrix: IndexMap, size: int) -> IndexMap:
    """The matrix as [blocks, terms, columns]."""
    rows, columns = matrix.domain
    return IndexMap.reshape(matrix.domain, (ar.floordiv(rows, size), size, columns))


@helper()
def block_contraction(x: Tensor) -> Contraction | None:
    """The contraction of such operands that leaves the sum of each block: [rows..., blocks, n]."""
    rows = LETTERS[-x.rank : -2]
    return Contraction(f"{rows}bk", "bkn", f"{rows}bn") if x.rank >= 2 else None


@helper(cached=True)
def first_term_map(sums: Tensor, at: IndexMap, steady: int) -> IndexMap | None:
    """For each of those sums, its first weight, if `steady` rows are a multiple of its terms."""
    size = at.domain[1] if len(at.domain) == 3 else None
    if not isinstance(size, int) or size < 1 or steady % size:
        return None
    if at.domain[2:] != at.source[1:] or at != IndexMap.reshape(at.source, at.domain):
        return None
    *_, block, column = shape_index(sums.shape)
    return IndexMap(sums.shape, at.source, (block * size, column))


@helper(cached=True)
def result_map(contraction: Contraction, t: Tensor, sums: Tensor) -> IndexMap:
    """The contraction's result t, from sums of the shape [rows..., 1, columns]."""
    c, index = contraction, shape_index(t.shape)
    column = flatten(_part(c.result, index, c.n), _part(c.result, t.shape, c.n))
    return IndexMap(t.shape, sums.shape, (*_part(c.result, index, c.m), 0, column))


@helper()
def is_for_decoding(encoding: Encoding) -> bool:
    """The encoding is that of narrow constants which a product decodes in registers."""
    return encoding.bits > 0
