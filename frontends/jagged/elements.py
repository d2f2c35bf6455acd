"""The operations that map a column's values, or fold its rows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.common.columns import Column
from saturant.frontends.jagged.arguments import as_jagged, for_values, one_column, operation, pad_of
from saturant.frontends.numpy import Jagged
from saturant.frontends.numpy.jagged import from_foreign, unchecked
from saturant.frontends.numpy.lifting import Lifter, as_array
from saturant.frontends.numpy.operators.sequences import drops
from saturant.frontends.numpy.values import NumpyValue, dtype_of
from saturant.graph.dtypes import INTEGERS, DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require


def _mapped(lift: Lifter, x: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """An elementwise function of an array, or of a column's values."""
    x = from_foreign(x, "x")
    if not isinstance(x, Jagged):
        return lift.array(function(lift.tensor(x, "x", np.int64)))
    return unchecked(lift.array(function(lift.column(x, "x").values)), x.lengths)


def bucketize(x: Any, boundaries: Any, right: bool = False) -> Any:
    """For each value of an array or a column, how many of the boundaries are less, as int64.

    With `right`, equal ones count too. The boundaries must ascend. NaN is above them all.
    """
    with operation("bucketize", x, boundaries) as lift:
        bounds = as_array(boundaries, "boundaries")
        require(bounds.ndim == 1, f"boundaries must have one axis, not {bounds.ndim}")
        if isinstance(bounds, NumpyValue):
            sparse.forbid(drops(lift.tensor(bounds, "boundaries")), "boundaries must ascend")
        else:
            require(np.array_equal(np.sort(bounds), bounds, True), "boundaries must ascend")

        def search(values: Tensor) -> Tensor:
            common = DType.of(np.result_type(values.dtype.numpy, dtype_of(bounds)))
            table = lift.tensor(bounds, "boundaries").cast(common)
            return sparse.bucketize(values.cast(common), table, right=right)

        return _mapped(lift, x, search)


def hash(x: Any, buckets: Any = None, seed: int = 0) -> Any:
    """A hash of each integer of an array or a column, as an int64 below `buckets` or 2**63.

    It is the top 63 bits of output number `seed` of SplitMix64, from the state x, modulo `buckets`.
    So it is the same for equal integers of any dtype, on any machine and in any version.

    For one of Arrow's strings, x is the sum of `hash(256 * j + byte)` over its bytes, from j = 0.
    """
    with operation("hash", x, buckets) as lift:
        modulus = None if buckets is None else lift.number(buckets, "buckets")
        if isinstance(modulus, Tensor):
            require(modulus.dtype in INTEGERS and modulus.rank == 0, "buckets must be one integer")
            modulus = modulus.cast(DType.i64)
            sparse.forbid(modulus < 1, "buckets must be 1 or more")
        elif isinstance(modulus, int | float):
            is_valid = isinstance(modulus, int) and 0 < modulus < 2**63
            require(is_valid, f"buckets must be an integer from 1 to 2**63 - 1, not {buckets!r}")

        def bucket(values: Tensor) -> Tensor:
            hashes = sparse.hashed(values, operator.index(seed))
            return hashes if modulus is None else hashes.apply("Mod", modulus)

        return _mapped(lift, _fingerprinted(lift, from_foreign(x, "x")), bucket)


def _fingerprinted(lift: Lifter, x: Any) -> Any:
    """With an integer in place of each string."""
    if not isinstance(x, Jagged) or not x.holds_text:
        return x
    if x.is_text:
        return lift.array(sparse.fingerprints(lift.rows(x, "x")))
    return unchecked(_fingerprinted(lift, x.values), x.lengths)


def softmax(column: Jagged) -> Jagged:
    """The softmax of each row, or of each component along a row of vectors.

    Floats keep their dtype, and anything else gives float64.
    """
    with operation("softmax", column) as lift:
        given, source = one_column(lift, column)
        return as_jagged(lift, Column(sparse.softmax(source), source.rows), given.lengths)


def pool(column: Jagged, mode: str = "sum", empty: Any = 0) -> Any:
    """The "sum", "mean", "max" or "min" of each row. An empty one sums to 0, and else is `empty`.

    The result has the values' dtype, but bools add up as int64 and integers average as float64.
    """
    with operation("pool", column, empty) as lift:
        _, source = one_column(lift, column)
        return lift.array(sparse.pool(source, mode, pad_of(lift, empty, "empty")))


def segment_sum(column: Jagged) -> Any:
    """The sum of each row."""
    with operation("segment_sum", column) as lift:
        return lift.array(sparse.pool(one_column(lift, column)[1], "sum"))


def embedding_bag(table: Any, column: Jagged, mode: str = "sum", weights: Any = None) -> Any:
    """For each row of ids, `table[ids]` pooled as by `pool`. An empty row gives zeros.

    `weights` has a factor for each id, as a vector or a column. It takes the table's dtype.
    """
    with operation("embedding_bag", table, column, weights) as lift:
        vectors, (_, ids) = lift.tensor(table, "table"), one_column(lift, column)
        factors = None
        if weights is not None:
            factors = for_values(lift, weights, "weights", ids.rows, "column", vectors.dtype.numpy)
            is_safe = np.can_cast(factors.dtype.numpy, vectors.dtype.numpy, "same_kind")
            require(
                is_safe, f"{factors.dtype.value} weights do not suit a {vectors.dtype.value} table"
            )
            factors = factors.cast(vectors.dtype)
        return lift.array(sparse.embedding_bag(vectors, ids, mode, factors))
