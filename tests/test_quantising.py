"""`precision=` with an encoding of weights, and `saturant.encoding`."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants

import saturant as st
from saturant.driver import pipeline
from saturant.driver.formats import Formats
from saturant.driver.options import Options
from saturant.graph.formats import quantising
from saturant.graph.ops.named import Coarse

NF4 = Path(__file__).parents[1] / "examples" / "nf4.egg"
RANDOM = np.random.default_rng(0)
INT4 = st.encoding("int4")
#: Rounding the other operand to 8 bits costs less than this, and int4 costs five times as much.
COARSE = 0.015


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


X, W, IDS = normal(5, 64), normal(40, 64), np.array([3, 0, 39, 3])


def rounded(w, encoding=INT4):
    """With blocks along the last axis."""
    padded = np.pad(w.astype("f4"), [(0, 0)] * (w.ndim - 1) + [(0, -w.shape[-1] % encoding.block)])
    return encoding.decode(encoding.encode(padded))[..., : w.shape[-1]]


def error(actual, expected):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def quantised(function, *inputs, name="int4"):
    """The graph that the rules would be given, and its result by the reference target."""
    source = pipeline.load(function, (inputs, {}), Options()).model.graph
    graph = quantising.quantised(source, Formats({})[name], None)
    return graph, st.compile(graph, target="reference")(*inputs)


def held(graph):
    return sum(x.nbytes for x in graph.constants.values())


def linear(x):
    return x @ W.T


ODD, CUBE, HALF = normal(24, 50), normal(6, 4, 16), W.astype(np.float16)
WIDE, BRAIN = np.ascontiguousarray(W.T), W.astype(ml_dtypes.bfloat16)
FLAT = rounded(CUBE.reshape(6, 64))


@pytest.mark.parametrize(
    ("function", "expected", "blocks"),
    [
        (linear, X @ rounded(W).T, 80),
        (lambda x: x @ WIDE, X @ rounded(W).T, 80),
        (lambda x: W @ x.T, rounded(W) @ X.T, 80),
        (lambda x: x[None] @ W.T[None], X[None] @ rounded(W).T, 80),
        (lambda x: x @ HALF.T, X @ rounded(HALF).T, 80),
        (lambda x: x @ BRAIN.T, X @ rounded(BRAIN).T, 80),
        (lambda x: x[:, :50] @ ODD.T, X[:, :50] @ rounded(ODD).T, 48),
        (lambda x: ODD @ x[0, :50], rounded(ODD) @ X[0, :50], 48),
        (lambda x: np.einsum("mab,nab->mn", x.reshape(5, 4, 16), CUBE), X @ FLAT.T, 12),
        (lambda x: x[:0] @ W.T, np.zeros((0, 40)), 80),
    ],
)
def test_weights_are_quantised_along_the_sum(function, expected, blocks):
    graph, actual = quantised(function, X)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert held(graph) == blocks * INT4.block_bytes
    assert sum(isinstance(node.op, Coarse) for node in graph.nodes) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x @ x.T,
        lambda x: x @ W[0],
        lambda x: x[:, :3] @ W[:3],
        lambda x: x[:, :32].reshape(2, 5, 16) @ CUBE.reshape(2, 16, 12),
        lambda x: x.astype(np.float64) @ W.T.astype(np.float64),
        lambda x: x + W[:5],
    ],
)
def test_what_is_no_matrix_of_weights_or_would_not_shrink_stays(function):
    np.testing.assert_allclose(quantised(function, X)[1], function(X), atol=1e-4)


def test_a_tied_table_is_quantised_once():
    graph, actual = quantised(lambda ids: np.take(W, ids, axis=0) @ WIDE, IDS)
    np.testing.assert_allclose(actual, rounded(W)[IDS] @ rounded(W).T, atol=1e-4)
    assert held(graph) == 80 * INT4.block_bytes


def test_a_plain_table_is_quantised_and_a_table_of_factors_is_not():
    graph, actual = quantised(lambda ids: np.take(ODD, ids, axis=0) * 2, IDS % 24)
    assert np.array_equal(actual, rounded(ODD)[IDS % 24] * 2) and held(graph) < ODD.nbytes / 5
    _, actual = quantised(lambda x, ids: x[:4, None] * np.take(W, ids, axis=0)[:, None], X, IDS)
    assert np.array_equal(actual[:, 0], X[:4] * W[IDS])


@pytest.mark.parametrize(
    "use",
    [
        lambda rows, x: rows * (1 / np.sqrt((rows**2).mean(-1, keepdims=True))),
        lambda rows, x: rows * np.tanh(rows),
        lambda rows, x: rows * (x[:4, :1] > 0).astype(np.float32),
    ],
    ids=["normalised", "gated", "masked"],
)
def test_an_embedding_that_is_scaled_is_no_table_of_factors(use):
    graph, actual = quantised(lambda x, ids: use(np.take(W, ids, axis=0), x) @ W.T, X, IDS)
    np.testing.assert_allclose(actual, use(rounded(W)[IDS], X) @ rounded(W).T, atol=1e-4)
    assert held(graph) == 80 * INT4.block_bytes


@pytest.mark.parametrize(("name", "is_kept"), [("q4_0", True), ("q5_0", True), ("q8_0", False)])
def test_quantised_weights_are_rounded_again_only_if_they_shrink_by_much(name, is_kept):
    stored = st.encoding(name)
    weights = stored.decode(data := stored.encode(W))
    graph, actual = quantised(lambda x: x @ stored.decode(data)[:10].T, X)
    expected = X @ (weights if is_kept else rounded(weights))[:10].T
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert any(isinstance(node.op, Coarse) for node in graph.nodes)


@pytest.mark.parametrize(
    ("factor", "odd", "problem"),
    [
        (1, np.nan, "are not all finite"),
        (1, -np.inf, "are not all finite"),
        (1, 1e7, "are too large or too small for q4_0"),
        (1e-12, 0, "are too large or too small for q4_0"),
    ],
)
def test_weights_that_an_encoding_cannot_hold_stay_with_a_warning(factor, odd, problem):
    weights = W * np.float32(factor)
    weights[2, 3] = odd
    with pytest.warns(UserWarning, match=rf"weights \[64, 40\] of 'test_q.*' {problem}"):
        _, actual = quantised(lambda x: x @ weights.T, X, name="q4_0")
    np.testing.assert_allclose(actual, X @ weights.T, rtol=1e-3)
    with pytest.raises(st.InputError, match=problem):
        st.encoding("q4_0").encode(weights)


def test_int4_is_closer_than_q4_0_at_any_magnitude():
    weights, kind = normal(200, 64), GGMLQuantizationType.Q4_0
    theirs = error(quants.dequantize(quants.quantize(weights, kind), kind), weights)
    for factor in np.float32([1, 1e-30, 1e30]):
        assert error(rounded(weights * factor), weights * factor) < theirs


def tied(ids):
    return np.tanh(np.take(W, ids, axis=0)) @ W.T


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda-emulated", marks=pytest.mark.slow)])
def test_a_compiled_program_has_the_quantised_weights(target):
    program, weights = st.compile(tied, (IDS,), precision="int4", target=target), rounded(W)
    assert program.plan.summary.constant_bytes < W.nbytes / 4
    assert error(program(IDS), np.tanh(weights[IDS]) @ weights.T) < COARSE


@pytest.mark.slow
def test_a_large_model_is_encoded_by_compiled_code(monkeypatch):
    monkeypatch.setattr(quantising, "_WORTH_COMPILING", 0)
    assert error(st.compile(linear, (X,), precision="int4")(X), X @ rounded(W).T) < COARSE


@pytest.mark.slow
def test_a_plan_and_a_bound_program_keep_the_quantised_weights(tmp_path):
    plan = st.saturate(linear, (X,), precision="nf4", rules=NF4).extract()
    plan.save(tmp_path / "plan.json", weights=False)
    again = st.load_plan(tmp_path / "plan.json", linear, (X,)).compile()
    assert np.array_equal(again(X), plan.compile()(X))
    assert error(again(X), X @ rounded(W, st.encoding("nf4", NF4)).T) < COARSE
    other = normal(40, 40)
    program = st.compile(lambda x, v: linear(x) @ v.T, (X, other), precision="int4")
    assert error(program.bind(v=other)(X), X @ rounded(W).T @ rounded(other).T) < COARSE


@pytest.mark.slow
def test_verify_reports_the_cost_in_accuracy():
    report = st.verify(linear, (X,), precision="int4")
    assert report and "in int4" in str(report)
    assert report.losses[0].relative_l2 == pytest.approx(error(X @ rounded(W).T, X @ W.T), rel=0.1)
    data = INT4.encode(W)
    report = st.verify(lambda x: x @ INT4.decode(data, coarse=True).T, (X,))
    assert report and "with 8-bit operands" in str(report) and report.losses[0].relative_l2 < COARSE


def test_a_traced_function_keeps_stored_bytes_and_sees_them_change():
    q8 = st.encoding("q8_0")
    data = q8.encode(W)
    function = st.jit(lambda x: x @ q8.decode(data).T, target="reference")
    assert data.shape == (40, 68) and held(function.program(X).origin.graph) == data.size
    for weights in (W, W[::-1]):
        data[:] = q8.encode(weights)
        np.testing.assert_allclose(function(X), X @ rounded(weights, q8).T, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: st.compile(linear, (X,), precision="q4_1"), "are f32, bf16, int8, int4, q8_0"),
        (lambda: st.compile(linear, (X,), precision="q4_k"), r"gguf.egg:\d+ has no :encode"),
        (lambda: st.compile(linear, (X,), precision=4), "there is no precision 4"),
        (lambda: st.encoding("Q4_0"), "did you mean 'q4_0'"),
        (lambda: st.encoding("q6_k").encode(W), "q6_k can only be decoded"),
        (lambda: INT4.encode(ODD), r"has 32 weights, so .* the shape is \[24, 50\]"),
        (lambda: INT4.encode(["a"] * 32), "must be real numbers"),
        (lambda: INT4.decode(bytes(19)), "has 18 bytes"),
        (lambda: INT4.decode(W), "must be uint8, not float32"),
        (lambda: st.compile(INT4.decode, (INT4.encode(W),)), "must be constant"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(st.Error, match=message):
        call()
