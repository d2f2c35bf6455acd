"""Sorts, top-k and distinct values of each row."""

import numpy as np
import pytest

import saturant as st
from saturant import jagged
from tests.frontends.jagged.running import (
    agree,
    column,
    every_way_in_time,
    gathers,
    kernels,
    lists,
    runner,
    stored,
)


def skewed(seed, dtype=np.int64):
    """Empty rows, rows that fit a few vectors, and one that spans several blocks."""
    random = np.random.default_rng(seed)
    lengths = random.permutation([0, 0, 1, 2, 9000, *random.integers(0, 200, 60)])
    return st.Jagged(random.integers(-300, 300, lengths.sum()).astype(dtype), lengths)


def in_order(values, keys, descending=False):
    pairs = sorted(zip(keys, values, strict=True), key=lambda x: x[0], reverse=descending)
    return [value for _, value in pairs]


def firsts(values, keys):
    found = {}
    for key, value in zip(keys, values, strict=True):
        found.setdefault(key, value)
    return found


@every_way_in_time
@pytest.mark.parametrize("dtype", [np.int64, np.uint8, np.float32, np.float64])
def test_rows_come_in_order(way, dtype):
    def ordered(x, k):
        places = st.Jagged(jagged.positions(x), x.lengths)
        return (
            jagged.sort(x),
            jagged.sort([places, x], by=x, descending=True),
            jagged.top_k(places, k, by=x.values),
            jagged.top_k(x, 3, largest=False),
            jagged.unique(x),
            jagged.unique(places, by=x),
            jagged.unique(x, sorted=False),
        )

    def wanted(row, k):
        places = range(len(row))
        best, seen = in_order(places, row, True), firsts(places, row)
        found = best, [row[at] for at in best], best[:k], sorted(row)[:3], sorted(seen)
        return sorted(row), *found, [seen[key] for key in sorted(seen)], [*seen]

    run = runner(way, ordered, column(4, dtype=dtype), np.arange(4))
    for x in (skewed(0, dtype), column(3, longest=0, dtype=dtype), column(0, dtype=dtype)):
        first, pair, *others = lists(run(x, np.arange(len(x))))
        is_right = [*zip(first, *pair, *others, strict=True)] == [
            wanted(row, k) for k, row in enumerate(x.tolist())
        ]
        assert is_right


@every_way_in_time
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_nans_are_greatest_and_zeros_tie(way, dtype):
    x = st.Jagged.from_rows([[np.nan, 0.0, np.inf, -0.0, -np.nan, -1], [-0.0, 0.0]], dtype)
    found = runner(way, lambda x: (jagged.sort(x), jagged.top_k(x, 3), jagged.unique(x)), x)(x)
    assert [str(y.tolist()) for y in found] == [
        "[[-1.0, 0.0, -0.0, inf, nan, nan], [-0.0, 0.0]]",
        "[[nan, nan, inf], [-0.0, 0.0]]",
        "[[-1.0, 0.0, inf, nan], [-0.0]]",
    ]


def test_vectors_need_keys():
    vectors = st.Jagged([[1, 2], [3, 4], [5, 6]], [2, 1])
    assert jagged.top_k(vectors, 1, by=[0, 1, 0]).tolist() == [[[3, 4]], [[5, 6]]]
    with pytest.raises(st.InputError, match="holds vectors, so it needs keys"):
        jagged.sort(vectors)
    with pytest.raises(st.InputError, match="by must have the lengths of column"):
        jagged.sort(vectors, by=st.Jagged([0, 1, 0], [1, 2]))
    with pytest.raises(st.InputError, match="k must be an integer, 0 or more"):
        jagged.top_k(vectors, -1, by=[0, 1, 0])


def best_recent(x):
    recent = jagged.flip_and_truncate(x, 150, "flip_before")
    best = jagged.top_k(recent * 3, 20, by=recent % 7)
    return jagged.flip_and_truncate(best + 1, 16, "flip_after", pad_value=-1)


def test_a_top_k_joins_the_steps_on_both_sides():
    plan = agree(best_recent, (skewed(1, np.int32),), (column(5, dtype=np.int32),))
    assert len(gathers(plan)) == 1 and not stored(plan)
    assert "SortRows" in gathers(plan)[0].ops and not plan.python_tasks


def nested(x):
    kept = jagged.masked_select(x, x % 3 != 0)
    twice = jagged.sort(jagged.top_k(kept, 90))
    picked = jagged.permute(twice, np.arange(x.lengths.shape[0], like=x.values) // 2)
    return jagged.step(picked, lambda n, p: n // 2, lambda n, p, j: 2 * j + 1)


@pytest.mark.slow
def test_sorts_nest_in_selections_and_pools():
    agree(nested, (skewed(2),), (column(7),), (column(0),))
    table = np.arange(1200.0).reshape(600, 2)
    plan = agree(lambda x: jagged.embedding_bag(table, jagged.top_k(x, 5)), (skewed(3),))
    assert any({"SortRows", "Pool"} <= set(kernel.ops) for kernel in kernels(plan))
