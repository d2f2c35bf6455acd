"""Cascades beyond a softmax along rows: polynomials, searches, columns, joins and samples."""

import numpy as np
import pytest

import saturant as st
from saturant.engine.costs.streams import StreamForm
from tests.engine.planning import normal, softmax
from tests.lowering.chains import planned
from tests.rules.test_streams import (
    assert_agrees,
    awkward_rows,
    early,
    footprint,
    log_sum_exp,
    passes,
    specs,
    top,
    total,
)

FORMS = [StreamForm.Streams, StreamForm.Pieces]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def centred(x):
    return x - x.mean(-1, keepdims=True)


def entropy(x, y):
    return -total(softmax(x) * (x - log_sum_exp(x, y)))


def weighted_variance(x, y):
    return total(softmax(x) * (y - total(softmax(x) * y)) ** 2)


def moments(x, y):
    """A fourth moment, a covariance, a mask and a divisor, in one polynomial of two estimates."""
    d = centred(x)
    return total(np.where(y > 0, d * d * d * d / (1 + y * y), 0) - d * centred(y))


def at_the_top(x, y):
    return total(np.where(x == top(x), y, 0)) + x.argmin(-1, keepdims=True).astype(x.dtype)


@pytest.mark.parametrize(
    ("function", "form"),
    [
        (entropy, StreamForm.Streams),
        (at_the_top, StreamForm.Pieces),
        slow(at_the_top, StreamForm.Streams),
        slow(weighted_variance, StreamForm.Pieces),
        slow(moments, StreamForm.Streams),
    ],
)
def test_one_pass_over_awkward_rows(function, form, force):
    """A row that needs more passes takes its block with it, so plain ones are tried alone too."""
    x, y = awkward_rows()
    force(form)
    assert passes(function, x, y) == [1]
    program = assert_agrees(function, (x, y))
    for row in (0, 7, 13):
        alike = x[[row] * 14] / (20 if row == 7 else 1), y[[0] * 14]
        expected = function(*(z.astype(np.float64) for z in alike))
        np.testing.assert_allclose(program(*alike), expected, rtol=2e-4)


@pytest.mark.parametrize("form", [StreamForm.Pieces, slow(StreamForm.Streams)])
def test_a_variance_keeps_its_digits(form, force):
    x = normal(4, 70_003)
    x[0] += 3000
    x[1, :20_000] += 1e4
    x[2] = 0.5
    x[3, 0] = 1e6
    force(form)
    found = st.compile(lambda x: x.var(-1), (x,), cache=False)(x)
    np.testing.assert_allclose(found, x.astype(np.float64).var(-1), rtol=1e-5)


def test_a_sum_that_its_corrections_would_cancel_is_taken_again(force):
    def function(x, y):
        return total((y - top(x)) ** 2)

    x, y = normal(2, 20_011), normal(2, 20_011, seed=1)
    x[:, :9000] = -1e6
    force(StreamForm.Streams)
    assert_agrees(function, (x, y))


def all_scores(q, k, v):
    scores = q @ k.T
    return (scores.max() + np.log(np.exp(scores - scores.max()).sum()))[None]


def columns(q, k, v):
    return softmax(k @ q.T, 0).T @ v


def columns_last(q, k, v):
    return v.T @ softmax(k @ q.T, 0)


def appended(q, k, v):
    return early(q, np.concatenate([k, q], -2), np.concatenate([v, 2 * q], -2))


def sink(q, k, v):
    return softmax(np.concatenate([q @ k.T, q[:, :1]], -1))[:, :-1] @ v


def difference(q, k, v):
    return (softmax(q @ k.T) - softmax(q @ v.T) / 3) @ v


def cross_entropy(q, k, v):
    labels = (abs(q[:, :1]) * 100).astype(np.int64)
    return log_sum_exp(q @ k.T, None) - np.take_along_axis(q @ k.T, labels, 1)


def smoothed_cross_entropy(q, k, v):
    labels = (abs(q[:, :1]) * 100).astype(np.int64)
    shifted = q @ k.T - top(q @ k.T)
    logs = shifted - np.log(total(np.exp(shifted)))
    return (np.take_along_axis(logs, labels, 1)[:, 0].mean() + logs.mean() / 10)[None]


def product_variance(q, k, v):
    return (q @ k.T).var(-1)


def product_argmax(q, k, v):
    return (q @ k.T).argmax(-1)


def product_entropy(q, k, v):
    return -total(softmax(q @ k.T) * np.log(softmax(q @ k.T)))


OF_PRODUCTS = [all_scores, columns, cross_entropy, difference]
MORE = [appended, product_variance, columns_last, sink, product_argmax, product_entropy]


@pytest.mark.parametrize("function", [*OF_PRODUCTS, *map(slow, MORE)])
def test_a_cascade_of_long_scores_takes_a_mebibyte(function):
    assert footprint(function, specs((64, 64), *[(200_000, 64)] * 2), threads=2) <= 1 << 20


@pytest.mark.slow
@pytest.mark.parametrize(("threads", "target"), [(1, "cpu:avx2"), (2, "cpu:avx512")])
def test_so_does_exact_attention(threads, target):
    arguments = specs((64, 64), *[(200_000, 64)] * 2)
    assert footprint(early, arguments, threads=threads, math="exact", target=target) <= 1 << 20


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "form", "target"),
    [
        *((x, FORMS[number % 2], "cpu") for number, x in enumerate(OF_PRODUCTS + MORE)),
        (smoothed_cross_entropy, StreamForm.Pieces, "cpu"),
        (appended, StreamForm.Pieces, "cuda-emulated"),
        (columns, StreamForm.Pieces, "cuda-emulated"),
        (product_variance, StreamForm.Streams, "cuda-emulated"),
        (product_argmax, StreamForm.Pieces, "cuda-emulated"),
    ],
)
def test_a_cascade_of_long_scores_is_right(function, form, target, force):
    rows = 300 if function in (all_scores, smoothed_cross_entropy) else 13
    q, k, v = normal(rows, 16) / 2, normal(17_011, 16, seed=1), normal(17_011, 16, seed=2)
    force(form)
    scores = rows * len(k) * 4  # So few may be cheapest to store, which the limit rules out.
    options = {"target": target, "max_memory": scores - 1, "without": "chains"}
    assert assert_agrees(function, (q, k, v), **options).plan.summary.pool_bytes < scores


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 1 << 20])
def test_a_masked_cache_of_any_length_is_not_copied(limit):
    """The scores of so few queries are smaller than the keys, and may be stored."""

    def function(q, k, v, mask):
        scores = q @ np.concatenate([k, q]).T + np.concatenate([mask, q[:, :7]], 1)
        return softmax(scores) @ np.concatenate([v, 2 * q])

    arguments = specs((7, 16), ("n", 16), ("n", 16), (7, "n"))
    options = {"shapes": {"n": (0, 200_000, 400_000)}, "threads": 2, "max_memory": limit}
    program = st.compile(function, arguments, cache=False, debug="memory", **options)
    assert program.plan.summary.copied_bytes == 0
    assert program.plan.summary.memory_bytes < (limit or 200_000 * 16 * 4 // 2)
    for n in (0, 1, 20_011):
        q, k, v = normal(7, 16), normal(n, 16, seed=1), normal(n, 16, seed=2)
        mask = np.zeros((7, n), np.float32)
        mask[1] = mask[2, : n // 2] = mask[3, n // 2 :] = -np.inf
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(program(q, k, v, mask), function(q, k, v, mask), atol=2e-5)


@pytest.mark.slow
def test_a_mask_may_name_the_length_otherwise():
    def function(q, k, mask):
        return softmax(q @ k.T + mask) @ k

    shapes = {"n": (0, 200_000, 400_000), "m": (0, 200_000, 400_000)}
    arguments = specs((32, 16), ("n", 16), (32, "m"))
    program = st.compile(function, arguments, shapes=shapes, threads=2, cache=False, debug="memory")
    assert program.plan.summary.memory_bytes < 1 << 20
    q, k, mask = normal(32, 16), normal(9_011, 16), normal(32, 9_011)
    mask[3] = mask[4, :5000] = -np.inf
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(program(q, k, mask), function(q, k, mask), atol=2e-5)


def test_a_long_softmax_is_cut_only_where_workers_would_be_idle():
    for threads in (1, 16):
        (kernel,) = planned(lambda x: softmax(x), *specs((4, 100_000)), threads=threads).kernels
        assert bool(kernel.pieces) == (threads == 16)


@pytest.mark.slow
def test_a_mask_that_heads_share_is_read_as_flags():
    def function(q, k, flags):
        mask = np.where(flags, np.float32(0), np.float32(-np.inf))
        return np.where(top(mask) == -np.inf, 0, softmax(q @ k.mT + mask) @ k)

    arguments = *specs((4, 64, 64), (4, 200_000, 64)), st.Spec("bool", (64, 200_000))
    assert footprint(function, arguments, threads=2) <= 1 << 20


@pytest.mark.parametrize(("heads", "keys", "threads"), [(1, 2000, 2), slow(2, 1024, 4)])
def test_one_query_over_a_short_cache_is_one_kernel(heads, keys, threads):
    arguments = specs((heads, 1, 64), *[(heads, keys, 64)] * 2)
    assert len(planned(early, *arguments, threads=threads).kernels) == 1
