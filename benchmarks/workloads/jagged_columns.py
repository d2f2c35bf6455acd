"""A recommender's preprocessing of many columns of ids, and data for it."""

from __future__ import annotations

import math

import numpy as np

import saturant as st
from saturant.graph.dtypes import Array

COLUMNS = 200
MAX_COLUMNS = 2000
#: A row's last `RECENT` ids are filtered by their flags, and the last `KEPT` of those are kept.
RECENT, KEPT = 64, 32
TABLE_SIZES = [int(10**power) for power in np.random.default_rng(0).uniform(4, 7, MAX_COLUMNS)]

Batch = tuple[list[st.Jagged], list[Array]]


def preprocess(ids: list[st.Jagged], flags: list[Array]) -> tuple[Array, Array]:
    keep = [st.Jagged(f, c.lengths) for c, f in zip(ids, flags, strict=True)]
    ids = st.jagged.flip_and_truncate(ids, RECENT, "flip_before_and_after")
    keep = st.jagged.flip_and_truncate(keep, RECENT, "flip_before_and_after")
    ids = [st.jagged.masked_select([c], k.values)[0] for c, k in zip(ids, keep, strict=True)]
    ids = st.jagged.flip_and_truncate(ids, KEPT, "flip_before")
    return (
        np.concatenate([c.values % n for c, n in zip(ids, TABLE_SIZES, strict=False)]),
        np.stack([c.lengths for c in ids]),
    )


def batch(rows: int, columns: int = COLUMNS, seed: int = 0) -> Batch:
    """Log-normal lengths with the mean 30, or 300 in every fortieth column, and 80% flagged."""
    random, ids = np.random.default_rng(seed), []
    for column in range(columns):
        mean = 300 if column % 40 == 0 else 30
        lengths = np.rint(random.lognormal(math.log(mean) - 0.5, 1, rows)).astype(np.int64)
        ids.append(st.Jagged(random.integers(0, 2**62, lengths.sum()), lengths))
    return ids, [random.random(len(column.values)) < 0.8 for column in ids]


def long_rows() -> st.Jagged:
    """1,024 rows of 300 to 10,000 ids."""
    random = np.random.default_rng(0)
    lengths = random.integers(300, 10_000, 1024, endpoint=True)
    return st.Jagged(random.integers(0, 2**62, lengths.sum()), lengths)
