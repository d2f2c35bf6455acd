"""Operators and ufuncs on columns, and the operations that take a column for their values."""

import numpy as np
import pytest

import saturant as st
from saturant import jagged
from saturant.driver import pipeline
from saturant.driver.options import Options
from tests.frontends.jagged.running import (
    agree,
    column,
    every_way_in_time,
    gathers,
    lists,
    runner,
    stored,
)

X = st.Jagged.from_rows([[1, 2, 3], [], [4, 5, 6, 7], [8]])
lightly = pytest.mark.parametrize("way", ["plain", "reference"])


def rows(x):
    return np.split(x.values, x.offsets[1:-1]) if len(x) else []


def formulas(x, y, each):
    return [
        x * 2,
        7 - x,
        -(x**2) // 3 % 5,
        np.log1p(x) / (y + 1),
        (x > 2) & ~(y == 4),
        np.where(x > y, x, 0.5),
        np.clip(x, 2, y + 2),
        np.round(x / 7, decimals=1),
        np.maximum(each, x),
        np.isin(x, [2, 5]),
        np.digitize(x, [2, 5], right=True),
        np.searchsorted([2, 5], x),
        np.interp(x, [0, 8], [1, 2]),
        each * x - each,
        np.float32(2) ** x.astype(np.float32),
    ]


@lightly
def test_a_column_computes_as_each_of_its_rows_would(way):
    run = runner(way, lambda x, y, n: formulas(x, y, n[:, None]), X, X, X.lengths)
    for x in (X, column(7), column(0)):
        y, each = st.Jagged(x.values[::-1] // 2, x.lengths.copy()), np.arange(len(x))
        wanted = [*map(formulas, rows(x), rows(y), each[:, None])]
        for at, found in enumerate(run(x, y, each)):
            for row, expected in zip(rows(found), wanted, strict=True):
                np.testing.assert_allclose(row, expected[at], rtol=1e-12, strict=True)


@lightly
def test_rows_of_vectors_broadcast(way):
    def scaled(v, weights, scale):
        return (v - jagged.pool(v, "mean")[:, None]) * weights * [1, 10] * scale

    v, weights = st.Jagged([[1.0, 2], [3, 6], [5, 5]], [2, 0, 1]), st.Jagged([1, 2, 3], [2, 0, 1])
    found = runner(way, scaled, v, weights, 1.0)(v, weights, 2.0)
    assert found.tolist() == [[[-2, -40], [4, 80]], [], [[0, 0]]]


@lightly
def test_operands_must_have_the_same_rows(way):
    run = runner(way, lambda x, y: x + y, X, X)
    with pytest.raises(st.InputError, match=r"operand 1 must have the lengths of operand 0.*on 1"):
        run(X, st.Jagged(X.values, [3, 1, 3, 1]))


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (lambda: X + X.values, "does not broadcast with rows of any length"),
        (lambda: X + np.ones((3, 1)), "has 3 elements, but there are 4 rows"),
        (lambda: np.sum(X), "numpy.sum does not take a column"),
        (lambda: np.add.reduce(X), "add.reduce does not take a column"),
        (lambda: np.where(X), "numpy.where does not take a column"),
        (lambda: bool(X == X), "neither true nor false"),
    ],
)
def test_what_is_not_elementwise_is_refused(refused, message):
    with pytest.raises(st.InputError, match=message):
        refused()


def test_arithmetic_joins_a_chain():
    def chain(x):
        x = jagged.slice(x * 3, -4)
        return jagged.flip_and_truncate(np.abs(x - 50) % 7, 2, "flip_before")

    plan = agree(chain, (column(300, dtype=np.int32),), (column(5, 1, dtype=np.int32),))
    assert len(gathers(plan)) == 1 and not stored(plan)


@every_way_in_time
def test_weights_negative_starts_and_the_longest_row(way):
    table = np.arange(200.0).reshape(100, 2)

    def features(x, starts):
        bags = jagged.embedding_bag(table, x, weights=x / 4)
        slices = jagged.slice(x, -3, 2), jagged.slice(x, starts), jagged.slice(x, -starts.shape[0])
        return bags, slices, jagged.to_padded_dense(x, pad_value=-1)

    run = runner(way, features, X, X.lengths)
    for x in (X, column(9), column(3, longest=0), column(0)):
        starts, each = np.arange(len(x)) * 2 - 7, x.tolist()
        width = max(x.lengths, default=0)
        bags, slices, padded = run(x, starts)
        assert bags.tolist() == [(row / 4 @ table[row]).tolist() for row in rows(x)]
        assert lists(slices) == [
            [row[-3:][:2] for row in each],
            [row[start:] for row, start in zip(each, starts, strict=True)],
            [row[-len(x) :] for row in each],
        ]
        assert padded.shape == (len(x), width)
        assert padded.tolist() == [row + [-1] * (width - len(row)) for row in each]


@every_way_in_time
def test_softmax(way):
    def shares(x):
        vectors = st.Jagged(x.values[:, None] * np.float32([1, -1]), x.lengths)
        return jagged.slice(jagged.softmax(jagged.slice(x, 1)), -4), jagged.softmax(vectors)

    def softmax(row):
        powers = np.exp(row - row.max(0, initial=-np.inf))
        return powers / powers.sum(0)

    run = runner(way, shares, column(4, dtype=np.float32))
    for x in (column(30, 1, 40, np.float32) * 3 + 1000, column(0, dtype=np.float32)):
        for row, first, second in zip(rows(x), *map(rows, run(x)), strict=True):
            np.testing.assert_allclose(first, softmax(row[1:])[-4:], 1e-5, 1e-30, strict=True)
            np.testing.assert_allclose(second, softmax(np.outer(row, [1, -1])), 1e-5, 1e-30)


def test_a_bag_prefetches_from_a_large_table_and_reads_no_id_past_the_last():
    table = np.arange(2**20, dtype=np.float32).reshape(-1, 32) % 7

    def bags(x):
        return jagged.embedding_bag(table, x * 311 % len(table))

    calls = [(column(rows, longest=50, dtype=np.int32),) for rows in (40, 1, 0)]
    agree(bags, *calls, debug="memory")
    loaded = pipeline.load(bags, (calls[0], {}), Options())
    scheduled = pipeline.lower(pipeline.extract(pipeline.saturate(loaded)))
    assert any("fetch" in str(routine) for routine in scheduled.lowered.routines)


@lightly
def test_the_counts_of_a_repeat_may_be_a_column(way):
    run = runner(way, lambda x: jagged.repeat_interleave(x, x % 3), X)
    assert run(X).tolist() == [[1, 2, 2], [], [4, 5, 5, 7], [8, 8]]
