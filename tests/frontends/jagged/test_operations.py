"""Each operation's meaning, on worked examples."""

import numpy as np
import pytest

import saturant as st
from saturant import jagged
from tests.frontends.jagged.running import agree, column, every_way, lists, runner

X = st.Jagged(np.arange(1, 9), np.array([3, 0, 4, 1]))
Y = st.Jagged(np.arange(11, 17), np.array([1, 2, 2, 1]))
MASK = np.array([1, 0, 1, 1, 0, 0, 1, 0], bool)
MODES = ["none", "flip_before", "flip_after", "flip_before_and_after"]


@every_way
def test_flips(way):
    def flips(x, flags):
        return (
            jagged.flip_and_truncate([x] * 4, 2, MODES),
            jagged.flip_and_truncate([x, x], [0, 3], "flip_before"),
            jagged.flip_and_truncate(x, 2, "flip_before", pad_value=0),
            jagged.flip_and_truncate(x, 3, MODES[3], None, 1, flags),
            jagged.flip_and_truncate(x, 3, MODES[3], -1, 1, flags),
        )

    flags = np.array([0, 0, 1, 0], bool)
    modes, limits, padded, adaptive, both = lists(runner(way, flips, X, flags)(X, flags))
    assert modes == [
        [[1, 2], [], [4, 5], [8]],
        [[3, 2], [], [7, 6], [8]],
        [[2, 1], [], [5, 4], [8]],
        [[2, 3], [], [6, 7], [8]],
    ]
    assert limits == [[[], [], [], []], [[3, 2, 1], [], [7, 6, 5], [8]]]
    assert padded == [[3, 2], [0, 0], [7, 6], [8, 0]]
    assert adaptive == [[1, 2, 3], [], [7], [8]]
    assert both == [[1, 2, 3], [-1, -1, -1], [7], [8, -1, -1]]


@every_way
def test_selections_and_guards(way):
    def steps(x, y, mask):
        tens = st.Jagged(x.values * 10, x.lengths)
        return jagged.masked_select([x, tens], mask), jagged.length_guard([x, y]), x.values[mask]

    selected, guarded, flat = lists(runner(way, steps, X, Y, MASK)(X, Y, MASK))
    assert selected == [[[1, 3], [], [4, 7], []], [[10, 30], [], [40, 70], []]]
    assert guarded == [[[1], [], [4, 5], [8]], [[11], [], [14, 15], [16]]]
    assert flat == [1, 3, 4, 7]


@every_way
def test_descriptions_of_rows(way):
    def describe(x, starts):
        return (
            jagged.offsets_to_lengths(starts, x.values),
            jagged.offsets_to_ranges(starts, x.values),
            x.offsets,
            jagged.positions(x),
            jagged.to_padded_dense(x, 2, -1),
            jagged.from_padded_dense(x.values[:8].reshape(4, 2), x.lengths),
        )

    starts = np.array([0, 3, 3, 7], np.int32)
    results = runner(way, describe, X, starts)(X, starts)
    assert [x.dtype for x in results[:3]] == [np.int32, np.int32, np.int64]
    assert lists(results) == [
        [3, 0, 4, 1],
        [[[0, 3]], [[3, 0]], [[3, 4]], [[7, 1]]],
        [0, 3, 3, 7, 8],
        [0, 1, 2, 0, 1, 2, 3, 0],
        [[1, 2], [-1, -1], [4, 5], [8, -1]],
        [[1, 2, 0], [], [5, 6, 0, 0], [7]],
    ]


@every_way
def test_pools_and_embedding_bags(way):
    table = np.arange(27, dtype=np.float32).reshape(9, 3)

    def folds(x, weights):
        pools = [jagged.pool(x, mode, empty=-1) for mode in ("mean", "max", "min")]
        bags = [jagged.embedding_bag(table, x, mode) for mode in ("sum", "mean", "max")]
        return jagged.segment_sum(x), pools, bags, jagged.embedding_bag(table, x, "sum", weights)

    weights = np.arange(8, dtype=np.float32) % 2
    sums, pools, bags, weighted = lists(runner(way, folds, X, weights)(X, weights))
    assert sums == [6, 0, 22, 8]
    assert pools == [[2, -1, 5.5, 8], [3, -1, 7, 8], [1, -1, 4, 8]]
    for bag, fold in zip(bags, (np.sum, np.mean, np.max), strict=True):
        assert bag == [fold(table[row], 0).tolist() if row else [0, 0, 0] for row in X.tolist()]
    assert weighted == lists([table[2], [0, 0, 0], table[4] + table[6], table[8]])


def splitmix(state, number):
    z = (state + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@every_way
def test_hashes_and_buckets(way):
    def maps(ids, scores):
        buckets = [jagged.bucketize(scores, [0.0, 0.5, 0.5, 2.0], right) for right in (False, True)]
        return jagged.hash(ids), jagged.hash(ids, 1000, seed=3), buckets

    ids = np.array([0, 1, -1, 2**63 - 1, -(2**63), *range(40)])
    scores = np.array([-np.inf, 0, 0.25, 0.5, 2, 3, np.nan])
    plain, bucketed, buckets = lists(runner(way, maps, ids, scores)(ids, scores))
    assert plain[0] == 0xE220A8397B1DCDAF >> 1  # The generator's published first output.
    assert plain == [splitmix(x, 0) >> 1 for x in ids.tolist()]
    assert bucketed == [(splitmix(x, 3) >> 1) % 1000 for x in ids.tolist()]
    assert buckets == [[0, 0, 1, 1, 3, 4, 4], [0, 1, 1, 3, 4, 4, 4]]


def test_rows_of_vectors():
    def steps(x, picks):
        cut = jagged.flip_and_truncate(x, 3, "flip_after", pad_value=7)
        kept = jagged.masked_select(x, x.values[:, 0] > 40)
        return cut, jagged.permute(kept, picks), jagged.pool(kept, "max")

    def call(rows):
        x = column(rows, rows)
        vectors = np.stack([x.values, x.values * 2, -x.values], 1).astype(np.float32)
        return st.Jagged(vectors, x.lengths), np.arange(rows * 2) // 2

    agree(steps, *map(call, (20, 0, 1, 500)))


def test_a_guard_over_columns_whose_row_counts_are_spelled_apart():
    def guarded(x, y, picks):
        cut = jagged.length_guard([jagged.permute(x, picks), y, jagged.permute(y, picks)])
        return cut, jagged.from_padded_dense(jagged.to_padded_dense(cut[0], 2), y.lengths)

    agree(guarded, *[(column(n), column(n, 1), np.arange(n)[::-1].copy()) for n in (20, 0, 33)])


@pytest.mark.parametrize("size", [0, 1, 77, 300_001])
def test_sizes_that_depend_on_data(size):
    def selections(x, counts):
        kept = x[x > 40]
        return (
            kept.cumsum(),
            kept[kept % 2 == 0] * kept.size,
            np.nonzero(x % 7 == 0),
            np.repeat(x, counts),
            np.maximum.accumulate(x),
        )

    random = np.random.default_rng(size)
    specs = st.Spec("int64", ("n",)), st.Spec("int32", ("n",))
    arguments = random.integers(0, 100, size), random.integers(0, 3, size, np.int32)
    is_same = lists(st.compile(selections, specs)(*arguments)) == lists(selections(*arguments))
    assert is_same


def test_a_new_batch_never_recompiles():
    traces = []

    @st.jit
    def last(x):
        traces.append(x)
        return jagged.flip_and_truncate(x, 1, "flip_before")

    for rows in (4, 0, 1, 1000):
        assert lists(last(x := column(rows))) == [row[-1:] for row in x.tolist()]
    assert len(traces) == 1


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "uint8"])
def test_division_by_one_divisor_is_exact(dtype):
    def divided(x, d):
        return x % d, x // d

    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    edges = [limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max]
    x = np.concatenate(
        [np.array(edges, dtype), random.integers(limits.min, limits.max, 250, dtype)]
    )
    program = st.compile(divided, (x, x[3]))
    powers = [2**bits + step for bits in range(64) for step in (-1, 0, 1)]
    divisors = {*powers, *(-d for d in powers), 3, 7, 10_007, 9_999_991} - {0, -1}
    for d in (np.array(d, dtype)[()] for d in divisors if limits.min <= d <= limits.max):
        x[-30:] = x[-60:-30] // d * d - np.arange(30, dtype=dtype) % 2
        assert lists(program(x, d)) == lists(divided(x, d)), d
