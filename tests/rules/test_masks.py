"""Attention that stops at the end of each row of its mask."""

import numpy as np
import pytest

import saturant as st
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import core
from saturant.graph.ops.named import MatMul
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import TensorType
from saturant.lowering import schedule
from tests.rules.cases import table_test

SCORES = "(MatMul q:2x3x4 k:2x4x130)"
PROJECTED = SCORES.replace("k:", "K:")
ADDED, FLAGS = f"(Add {SCORES} m:3x130)", "p:bool:3x130"
PADDED, WEIGHTS = f"(Add {SCORES} m:130)", f"(Softmax (2) {ADDED})"
CASES = {
    "find-score-product": [SCORES, PROJECTED],
    "follow-scaled-scores": [f"(Mul {SCORES} 0.5)", f"(Mul {SCORES} 3)"],
    "find-added-mask": [ADDED, f"(Mul {SCORES} m:3x130)"],
    "find-leading-mask": [f"(Add m:3x130 {SCORES})", f"(Sub m:3x130 {SCORES})"],
    "find-keeping-mask": [f"(Where {FLAGS} {SCORES} -1e9)", f"(Where {FLAGS} {SCORES} m:130)"],
    "find-filling-mask": [f"(Where {FLAGS} -1e9 {SCORES})", f"(Where {FLAGS} m:130 {SCORES})"],
    "find-second-mask": [f"(Add {ADDED} o:130)", ADDED],
    "share-mask-of-flags": [f"(Where {FLAGS} {SCORES} -1e9)", ADDED],
    "find-padding-mask": [PADDED, ADDED],
    "share-row-ends": [ADDED, PADDED, f"(Add {SCORES} m:3x1)"],
    "trim-softmax": [
        WEIGHTS,
        f"(Softmax (1) {ADDED})",
        f"(Softmax (2) {PADDED})",
        WEIGHTS.replace("130", "128"),
    ],
    "trim-guarded-softmax": [
        f"(Where (IsNaN {WEIGHTS}) 0 {WEIGHTS})",
        f"(Where (IsNaN {WEIGHTS}) 1 {WEIGHTS})",
    ],
    "skip-masked-tiles": [f"(MatMul {WEIGHTS} v:2x130x4)", f"(MatMul v:2x4x3 {WEIGHTS})"],
}

test_rule = table_test("attention", CASES, "masks")

LOWEST = np.finfo(np.float32).min


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def scores(q, k):
    return q @ k.swapaxes(-1, -2) / 8


def added(q, k, v, mask):
    return softmax(scores(q, k) + mask) @ v


def guarded(q, k, v, mask):
    weights = softmax(np.where(mask == 0, scores(q, k), -np.inf))
    return np.where(np.isnan(weights), 0, weights) @ v


def twice(q, k, v, mask):
    return softmax(np.where(mask < 0, LOWEST, scores(q, k)) + mask * 2) @ v


def causal(queries, keys, low=-np.inf):
    return np.triu(np.full((queries, keys), low, np.float32), 1 + keys - queries)


def operands(queries, keys, heads=(3,), dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal((*heads, n, 64)).astype(dtype) for n in (queries, keys, keys)]


@pytest.fixture
def limited(monkeypatch):
    """How many phases stop early, in each program that is lowered."""
    counts, lower = [], schedule.lower

    def counting(*arguments, **options):
        lowered = lower(*arguments, **options)
        phases = (phase for routine in lowered.routines for phase in routine.phases)
        counts.append(sum(bool(getattr(phase, "limit", None)) for phase in phases))
        return lowered

    monkeypatch.setattr(schedule, "lower", counting)
    return counts


def assert_agrees(program, function, *arguments):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(program(*arguments), function(*arguments), 1e-4, 1e-5)


def flexible(function, queries=512, keys=512, **options):
    specs = [st.Spec("float32", (3, n, 64)) for n in ("queries", "keys", "keys")]
    shapes = {"queries": (0, queries, 9999), "keys": (1, keys, 9999)}
    mask = st.Spec("float32", ("queries", "keys"))
    return st.compile(function, (*specs, mask), shapes=shapes, **options)


def masks(queries, keys):
    random, low = np.random.default_rng(1), causal(queries, keys)
    yield from (low, causal(queries, keys, LOWEST), causal(queries, keys, -1e9), np.zeros_like(low))
    yield low[::-1].copy()
    yield causal(queries, keys, -5)
    # Some of these rows are all hidden.
    ragged = np.arange(keys) >= random.integers(0, keys + 1, (queries, 1))
    ragged[::5] = True
    yield from (np.where(ragged, np.float32(x), 0) for x in (-np.inf, LOWEST))
    yield np.where(random.random(low.shape) < 0.02, 0, low)
    yield from (np.where(random.random(low.shape) < 0.002, x, low) for x in (np.nan, np.inf))


@pytest.mark.parametrize("function", [added, guarded, twice])
@pytest.mark.slow
def test_any_mask_at_any_size(function, limited):
    program = flexible(function)
    assert limited == [6]  # Five phases, and the second product again for few queries.
    for queries, keys in ((0, 9), (1, 1), (1, 300), (7, 64), (65, 65), (301, 301), (13, 1100)):
        for mask in masks(queries, keys):
            assert_agrees(program, function, *operands(queries, keys), mask)


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "dtype", "target"),
    [
        (256, 256, (), np.float32, "cpu"),
        (259, 259, (2, 2), np.float64, "cpu"),
        (256, 256, (2,), np.float32, "cpu:avx2"),
    ],
)
def test_known_sizes(queries, keys, heads, dtype, target, limited):
    arguments = operands(queries, keys, heads, dtype)
    program = st.compile(added, (*arguments, causal(queries, keys).astype(dtype)), target=target)
    assert limited == [5]
    for mask in masks(queries, keys):
        assert_agrees(program, added, *arguments, mask.astype(dtype))


def test_hidden_scores_count_if_they_are_huge_or_not_finite():
    program = flexible(added)
    for low, odd in ((-np.inf, np.nan), (-np.inf, np.inf), (-1e9, 1e12), (LOWEST, np.nan)):
        q, k, v = operands(200, 200)
        k[1, -1, 5] = odd
        assert_agrees(program, added, q, k, v, causal(200, 200, low))


def test_values_past_a_tile_of_rows_are_not_read():
    q, k, v = operands(200, 200)
    expected = added(q, k, v, causal(200, 200))
    v[:, 100:] = np.nan
    np.testing.assert_allclose(
        flexible(added)(q, k, v, causal(200, 200))[:, :90], expected[:, :90], 1e-4, 1e-5
    )


@pytest.mark.parametrize("options", [{"queries": 1}, {"math": "exact"}, {"without": "masks"}])
def test_decoding_and_exact_math_compute_every_score(options, limited):
    flexible(added, **options)
    assert limited == [0]


def test_without_fusion_the_result_is_the_same():
    assert_agrees(flexible(added, without="fusion"), added, *operands(70, 90), causal(70, 90))


@pytest.mark.parametrize("filling", [0, 2])
def test_a_loop_stops_only_if_nothing_past_the_end_counts(filling, limited):
    builder, shape = Builder(), (20, 150)
    w, v = (builder.input(n, TensorType(DType.f32, s)) for n, s in (("w", shape), ("v", (150, 70))))
    ends = builder.input("ends", TensorType(DType.i64, (20, 1)))
    inside = builder.apply(
        "Before",
        builder.iota(150),
        builder.add(core.View(IndexMap.broadcast((20, 1), shape)), ends),
    )
    exponentials = builder.apply("Exp", w)
    weights = builder.apply("Where", inside, exponentials, builder.splat(filling, DType.f32))
    total = builder.add(core.Reduce("Add", (1,)), weights)
    result = builder.apply("Mul", builder.add(MatMul(), weights, v), total)
    program, reference = (
        st.compile(builder.finish([("y", result)]), target=x) for x in ("cpu", "reference")
    )
    random = np.random.default_rng(0)
    w, v = random.random(shape, np.float32), random.random((150, 70), np.float32)
    assert_agrees(program, reference, w, v, random.integers(-20, 200, (20, 1)))
    assert bool(limited[0]) == (filling == 0)
