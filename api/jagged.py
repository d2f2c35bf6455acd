"""Operations on `Jagged` columns.

In a traced function they become part of its program. On plain columns NumPy computes them at
once, with nothing compiled.
"""

from saturant.frontends.jagged.elements import (
    bucketize,
    embedding_bag,
    hash,
    pool,
    segment_sum,
    softmax,
)
from saturant.frontends.jagged.layouts import (
    chunks,
    from_keyed,
    from_padded_dense,
    lengths_to_offsets,
    offsets_to_lengths,
    offsets_to_ranges,
    positions,
    to_padded_dense,
)
from saturant.frontends.jagged.orders import sort, top_k, unique
from saturant.frontends.jagged.rows import (
    flip_and_truncate,
    length_guard,
    masked_select,
    permute,
    repeat_interleave,
    slice,
)
from saturant.frontends.jagged.steps import step

__all__ = [
    "bucketize",
    "chunks",
    "embedding_bag",
    "flip_and_truncate",
    "from_keyed",
    "from_padded_dense",
    "hash",
    "length_guard",
    "lengths_to_offsets",
    "masked_select",
    "offsets_to_lengths",
    "offsets_to_ranges",
    "permute",
    "pool",
    "positions",
    "repeat_interleave",
    "segment_sum",
    "slice",
    "softmax",
    "sort",
    "step",
    "to_padded_dense",
    "top_k",
    "unique",
]
