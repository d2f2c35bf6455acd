"""Bad columns raise an error that names them, and leave the program usable."""

import numpy as np
import pytest

import saturant as st
from saturant import jagged
from tests.frontends.jagged.running import column, every_way, lists, runner

GOOD = st.Jagged(np.arange(8), np.array([3, 0, 4, 1]))
HUGE = 2**62
BAD = {
    "row 1 is negative": [5, -2, 4, 1],
    "add up to 9, but there are 8": [3, 1, 4, 1],
    "add up to 7, but there are 8": [3, 0, 3, 1],
    "add up to 1000000000000, but": [10**12, 0, 0, 0],
    "more than any column holds": [HUGE, HUGE, HUGE, HUGE + 8],
}


def chain(clicks, views):
    clicks, views = jagged.length_guard([clicks, views])
    views = jagged.masked_select(views, views.values > 1)
    return jagged.flip_and_truncate([clicks, views], 2, "flip_before")


def only_counts(clicks, views):
    return clicks.values, jagged.masked_select(views, views.values > 1).lengths


@every_way
@pytest.mark.parametrize("function", [chain, only_counts])
def test_bad_lengths(way, function):
    run = runner(way, function, GOOD, GOOD)
    name = r"columns\[1\]|column" if way == "plain" else "views"
    for problem, lengths in BAD.items():
        with pytest.raises(st.InputError, match=f"({name}).*{problem}"):
            run(GOOD, st.Jagged(GOOD.values, np.array(lengths)))
    assert lists(run(GOOD, GOOD)) == lists(function(GOOD, GOOD))


def test_a_bad_length_among_many():
    program, bad = st.compile(chain, (GOOD, GOOD)), column(200_000)
    bad.lengths[[150_000, 150_001]] += -50, 50
    with pytest.raises(st.InputError, match=r"clicks.*row 150000 is negative"):
        program(bad, column(200_000))


@every_way
def test_unequal_row_counts(way):
    with pytest.raises(st.InputError, match=r"columns\[1\]" if way == "plain" else "views"):
        runner(way, chain, GOOD, GOOD)(GOOD, column(5))


@every_way
@pytest.mark.parametrize("starts", [[0, 4, 3, 7], [1, 3, 3, 7], [0, 3, 3, 9]])
def test_offsets_out_of_order(way, starts):
    run = runner(way, jagged.offsets_to_lengths, np.array([0, 3, 3, 7]), GOOD.values)
    with pytest.raises(st.InputError, match="offsets must ascend from 0"):
        run(np.array(starts), GOOD.values)


@every_way
def test_a_mask_of_the_wrong_size(way):
    run = runner(way, lambda x, mask: jagged.masked_select(x, mask), GOOD, np.ones(8, bool))
    with pytest.raises(st.InputError, match="mask"):
        run(GOOD, np.ones(9, bool))


@every_way
def test_indices_out_of_range(way):
    table = np.eye(8, dtype=np.float32)

    def look_up(x, rows):
        return jagged.embedding_bag(table, jagged.permute(x, rows))

    run = runner(way, look_up, GOOD, np.array([1, 2]))
    with pytest.raises(st.InputError, match="index 4 is out of range"):
        run(GOOD, np.array([1, 4]))
    with pytest.raises(st.InputError, match="index 8 is out of range"):
        run(st.Jagged(GOOD.values + 1, GOOD.lengths), np.array([3, 2]))


@every_way
def test_a_result_too_large_for_memory(way):
    run = runner(way, lambda x, times: jagged.repeat_interleave(x, times), *[np.arange(2)] * 2)
    with pytest.raises(st.Error, match=r"memory|allocate"):
        run(np.arange(2), np.array([2**55, 1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jagged.flip_and_truncate([GOOD], 2, "flip_befor"), "did you mean 'flip_before'"),
        (lambda: jagged.flip_and_truncate([GOOD], -1), "0 or more"),
        (lambda: jagged.flip_and_truncate([GOOD], [1, 2]), "2 items, for 1 columns"),
        (lambda: jagged.flip_and_truncate([GOOD], 2, pad_value=0.5), "cannot hold the pad"),
        (lambda: jagged.length_guard([GOOD, GOOD.values]), r"columns\[1\] must be a Jagged"),
        (lambda: jagged.bucketize(GOOD, [2, 1]), "must ascend"),
        (lambda: jagged.hash(GOOD, 0), "buckets"),
        (lambda: st.Jagged([1.0], [1.0]), "vector of integers"),
        (lambda: st.Jagged.from_offsets([1, 2], [0, 1]), "last offset"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(st.Error, match=message):
        call()


@every_way
def test_an_unmet_condition_is_not_called_a_negative_length(way):
    def kept(a, b, caps):
        return jagged.slice(jagged.masked_select([a, b], a.values > 1), 0, caps)

    caps = np.array([0, 0, 1, 0])
    run = runner(way, kept, GOOD, GOOD, caps)
    with pytest.raises(st.InputError, match=r"lengths of columns\[0\].*not so at position 1"):
        run(GOOD, st.Jagged(GOOD.values, np.array([3, 1, 3, 1])), caps)
    with pytest.raises(st.InputError, match=r"length must be 0 or more.*not so at position 2"):
        run(GOOD, GOOD, -caps)


@pytest.mark.parametrize("way", ["plain", "reference"])
@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (lambda x, a: jagged.bucketize(x, a), [2, 5, 5], [2, 5, 3], "must ascend"),
        (lambda x, a: jagged.bucketize(x, a), [2, np.nan], [np.nan, 2], "must ascend"),
        (lambda x, a: jagged.to_padded_dense(x, 3, a), 2.0, 0.5, "hold the pad"),
        (lambda x, a: jagged.pool(x, "max", a), -1.0, np.nan, "hold the pad"),
        (
            lambda x, a: jagged.step(x, lambda n, p: n // p, parameter=a),
            [1, 0, 2, 1],
            [1, 1, 0, 1],
            "divisor must be positive",
        ),
        (
            lambda x, a: jagged.step(x, lambda n, p: n, lambda n, p, j: j % (p - 1), a),
            2,
            0,
            "divisor must be positive",
        ),
    ],
)
def test_what_only_a_call_gives_is_checked_too(way, function, good, bad, message):
    run = runner(way, function, GOOD, np.array(good))
    assert lists(run(GOOD, np.array(good))) == lists(function(GOOD, np.array(good)))
    with pytest.raises(st.InputError, match=message):
        run(GOOD, np.array(bad))


def test_a_divisor_that_depends_on_the_position_must_be_proven_positive():
    with pytest.raises(st.InputError, match="may not be positive"):
        jagged.step(GOOD, lambda n, p: n, lambda n, p, j: n // j)
    halved = jagged.step(GOOD, lambda n, p: n, lambda n, p, j: (n - 1) // (j + 1))
    assert halved.tolist() == [[2, 1, 0], [], [6, 4, 4, 3], [7]]


def test_keyed_columns_are_views_in_a_trace_too():
    def function(x):
        whole = x.values + 1
        jagged.from_keyed(whole, x.lengths, ["a", "b"])["a"].values += 1
        return whole

    with pytest.raises(st.ModelError, match="since changed in place"):
        st.compile(function, GOOD, target="reference")
