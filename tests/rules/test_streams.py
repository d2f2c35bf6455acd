"""Long reductions in tiles and in pieces: which folds share a pass, and that results are right."""

import numpy as np
import pytest

import saturant as st
from saturant.driver import saved_plans
from saturant.driver.options import Options
from saturant.driver.pipeline import choose, load, lower
from saturant.engine.costs.streams import StreamForm
from saturant.tools.check.suite import Suite
from tests.engine.planning import normal, softmax
from tests.frontends.onnx.models import model
from tests.lowering.chains import planned

N = 70_003


def top(x):
    return x.max(-1, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)


def log_sum_exp(x, y):
    return top(x) + np.log(total(np.exp(x - top(x))))


def careful_log_sum_exp(x, y):
    shift = np.where(np.isinf(top(x)), 0, top(x))
    return shift + np.log(total(np.exp(x - shift)))


def scaled_norm(x, y):
    m = top(abs(x))
    return m * np.sqrt(total((x / m) ** 2))


def cubic_norm(x, y):
    m = top(abs(x))
    return m * total((abs(x) / m) ** 3) ** (1 / 3)


def guarded(weights):
    return np.where(np.isnan(weights), 0, weights)


#: Each with its passes.
CASCADES = {
    "log-sum-exp": (log_sum_exp, 1),
    "careful log-sum-exp": (careful_log_sum_exp, 1),
    "softmax": (lambda x, y: softmax(x), 1),
    "scaled norm": (scaled_norm, 1),
    "cubic norm": (cubic_norm, 1),
    "weighted mean": (lambda x, y: total(softmax(x) * y), 1),
    "guarded mean": (lambda x, y: total(guarded(softmax(x)) * y), 2),
    "mean by log-sum-exp": (lambda x, y: total(np.exp(x - log_sum_exp(x, y)) * y), 1),
    "masked after": (lambda x, y: total(np.where(y > 0, np.exp(x - top(x)), 0)), 1),
    "temperature": (lambda x, y: total(np.exp((top(x) - x) / -3)), 1),
    "soft minimum": (lambda x, y: total(np.exp(x.min(-1, keepdims=True) - x)), 1),
    "another's maximum": (lambda x, y: total(np.exp(y - top(x))), 1),
    "a falling shift": (lambda x, y: total(np.exp(y - x.min(-1, keepdims=True))), 1),
    "signed shares": (lambda x, y: total(x / total(x) * x), 1),
    "greatest weight": (lambda x, y: top(softmax(x) * y), 1),
    "shifted extreme": (lambda x, y: top(y * y - top(x)), 1),
    "variance": (lambda x, y: x.var(-1, keepdims=True), 1),
    "soft cross-entropy": (lambda x, y: total(y * y * (log_sum_exp(x, y) - x)), 1),
    "tanh of a shift": (lambda x, y: total(np.tanh(x - top(x))), 2),
}


def awkward_rows():
    """One row for each way in which an estimate can be of no use."""
    x, y = normal(14, N), normal(14, N, seed=1) + 1
    x[1, : N // 2] = -np.inf
    x[2] = -np.inf
    x[3, : N - 5] = 0
    x[4] = 0
    x[5, N // 3] = np.nan
    x[6, N // 3] = np.inf
    x[7] = np.linspace(-200, 60, N)
    x[8] = np.linspace(200, -60, N)
    y[8] = x[8]
    x[9, : N // 2] = -1e9
    x[10, : N // 2], y[10, 5] = -500, np.inf
    x[11, : N // 2] *= 1e-30
    x[12] *= 1e-41
    x[13] += np.linspace(-1, 2, N)
    return x, y


def assert_agrees(function, arguments, **options):
    checks = {} if options.get("target", "cpu") != "cpu" else {"debug": "memory"}
    program = st.compile(function, arguments, threads=2, cache=False, **checks | options)
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    found = program(*arguments)
    scale = np.where(np.isfinite(expected), abs(expected), 0).max(-1, keepdims=True)
    scale = np.maximum(scale, 1e-36)
    np.testing.assert_allclose(found / scale, expected / scale, rtol=2e-4, atol=2e-5)
    return program


def passes(function, *arguments, **options):
    return [len(kernel.passes) for kernel in planned(function, *arguments, **options).kernels]


@pytest.mark.parametrize("name", CASCADES)
def test_a_cascade_in_tiles(name, force):
    (function, count), arguments = CASCADES[name], awkward_rows()
    force(StreamForm.Streams)
    assert passes(function, *arguments) == [count]
    assert_agrees(function, arguments)


@pytest.mark.parametrize("name", CASCADES)
def test_a_cascade_in_pieces(name, force):
    (function, count), arguments = CASCADES[name], awkward_rows()
    force(StreamForm.Pieces)
    kernels = planned(function, *arguments).kernels
    assert all(kernel.pieces for kernel in kernels if kernel.kind == "reduce")
    assert (len(kernels) == 1) == (count == 1)
    assert_agrees(function, arguments)


def early(q, k, v):
    return softmax(q @ k.mT / 4) @ v


def late(q, k, v):
    weights = np.exp((scores := q @ k.mT / 4) - top(scores))
    return weights @ v / total(weights)


def causal(q, k, v):
    queries, keys = np.arange(q.shape[-2]), np.arange(k.shape[-2])
    visible = keys <= queries[:, None] * (k.shape[-2] // q.shape[-2])
    return softmax(np.where(visible, q @ k.mT / 4, -np.inf)) @ v


def padded(q, k, v):
    scores = np.where(k[..., None, :, 0] * q[..., :1] > 0, q @ k.mT, -np.inf)
    return softmax(scores) @ v


def product_log_sum_exp(q, k, v):
    return log_sum_exp(q @ k.mT, None)


def product_softmax(q, k, v):
    return softmax(q @ k.mT)


ATTENTIONS = [early, late, causal, padded, product_log_sum_exp, product_softmax]


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize("form", [StreamForm.Streams, StreamForm.Pieces])
@pytest.mark.parametrize("function", ATTENTIONS)
@pytest.mark.slow
def test_products_in_one_pass(function, form, target, force):
    keys = 17_011 if form.is_split else 1_100
    q, k, v = normal(2, 13, 16), normal(2, keys, 16), normal(2, keys, 20)
    q[0, 3], k[1, :700, 0] = 0, 0
    if function is not causal:  # What a mask hides need not be read.
        v[1, 9, 2] = np.inf
    force(form)
    assert max(passes(function, q, k, v, target=target)) == 1
    assert_agrees(function, (q, k, v), target=target)


def specs(*shapes):
    return tuple(st.Spec("float32", shape) for shape in shapes)


def footprint(function, arguments, **options):
    summary = lower(choose(load(function, (arguments, {}), Options(**options)))).report.summary
    return summary.pool_bytes + summary.scratch_bytes


@pytest.mark.parametrize("function", [early, late])
@pytest.mark.parametrize(("heads", "threads"), [(1, 1), (1, 2), (1, 16), (3, 4), (32, 2), (32, 8)])
@pytest.mark.slow
def test_attention_over_many_keys_takes_a_mebibyte(function, heads, threads):
    arguments = specs((heads, 64, 64), *[(heads, 200_000, 64)] * 2)
    assert footprint(function, arguments, threads=threads) <= 1 << 20


@pytest.mark.parametrize("heads", [1, 12])
@pytest.mark.parametrize("shapes", [None, {"n": (0, 200_000, 400_000)}])
def test_a_symbolic_length_is_streamed_and_right_at_every_size(heads, shapes):
    arguments = specs((heads, 64, 64), *[(heads, "n", 64)] * 2)
    program = st.compile(early, arguments, shapes=shapes, threads=2, debug="memory")
    assert "reduce-in-stream" in [rule.name for rule in program.plan.rules if rule.used]
    q = normal(heads, 64, 64) / 4
    for keys in (1, 128, 129, 9_001):
        k, v = normal(heads, keys, 64), normal(heads, keys, 64, seed=1)
        np.testing.assert_allclose(program(q, k, v), early(q, k, v), atol=2e-5)


@pytest.mark.parametrize("form", [StreamForm.Streams, StreamForm.Pieces])
def test_a_cascade_of_no_terms(form, force):
    def function(x):
        return total(np.exp(x - x.max(-1, keepdims=True, initial=-np.inf)))

    force(form)
    assert passes(function, *specs(("m", "n"))) == [1]
    program = st.compile(function, specs(("m", "n")), debug="memory", cache=False)
    for shape in ((3, 0), (0, 3), (0, 0), (2, 1)):
        x = np.ones(shape, np.float32)
        np.testing.assert_array_equal(program(x), function(x))


def test_one_query_over_a_long_cache_is_shared_out():
    q, k, v = normal(1, 32), normal(N, 32), normal(N, 32, seed=1)
    (kernel,) = planned(early, q, k, v, threads=4).kernels
    assert kernel.pieces > 4
    assert_agrees(early, (q, k, v))


def test_exact_arithmetic_makes_a_pass_for_each_fold(force):
    force(StreamForm.Streams)
    assert passes(log_sum_exp, *awkward_rows(), math="exact") == [2]
    assert_agrees(log_sum_exp, awkward_rows(), math="exact")


def test_a_sensitive_total_is_not_corrected(force):
    force(StreamForm.Streams)
    assert passes(lambda x, y: np.floor(log_sum_exp(x, y)), *awkward_rows()) == [2]


def test_an_exporters_guard_shares_the_pass(force):
    """Each NaN becomes 0, in a row that is all hidden too."""
    body = "w = Softmax<axis=-1>(x) n = IsNaN(w) z = Constant<value_float=0.0>() g = Where(n, z, w)"
    built = model(f"float[14, {N}] x, float[{N}, 3] v", body + " y = MatMul(g, v)")
    (x, _), v = awkward_rows(), normal(N, 3)
    force(StreamForm.Streams)
    assert passes(built) == [1]
    with np.errstate(all="ignore"):
        expected = guarded(softmax(x)) @ v
    np.testing.assert_allclose(st.compile(built, cache=False)(x, v), expected, atol=2e-5)


@pytest.mark.parametrize("form", [StreamForm.Streams, StreamForm.Pieces])
@pytest.mark.parametrize(
    ("shape", "axis"), [((N, 9), 0), ((3, 300, 701), (1, 2)), ((300, 3, 701), (0, 2))]
)
@pytest.mark.slow
def test_folds_down_columns_and_over_several_axes(shape, axis, form, force):
    def function(x):
        peak = x.max(axis, keepdims=True)
        return peak + np.log(np.exp(x - peak).sum(axis, keepdims=True)), softmax(x, axis)

    force(form)
    for part in (0, 1):
        assert max(passes(lambda x, part=part: function(x)[part], normal(*shape))) == 1
        assert_agrees(lambda x, part=part: function(x)[part] * 1e3, (normal(*shape),))


def test_a_cross_entropy_stores_no_logits():
    weights = normal(24, 30_000) / 4

    def loss(x, table, labels):
        logits = x @ weights
        return (log_sum_exp(logits, None)[:, 0] - (x * np.take(table, labels, 0)).sum(-1)).mean(
            keepdims=True
        )

    arguments = normal(200, 24), weights.T.copy(), np.arange(200) * 101
    summary = assert_agrees(loss, arguments).plan.summary
    assert summary.pool_bytes + summary.scratch_bytes < 1 << 20


def test_a_query_is_projected_once_and_not_for_each_tile(force):
    def function(x, k, w):
        return early(np.tanh(x @ w), k, k)

    force(StreamForm.Streams)
    assert_agrees(function, (normal(13, 16), normal(3000, 16), normal(16, 16)))


@pytest.mark.parametrize(
    "function",
    [
        log_sum_exp,
        scaled_norm,
        lambda x, y: total((x - x.mean(-1, keepdims=True)) ** 2),
        lambda x, y: x / total(x),
    ],
)
@pytest.mark.parametrize("shape", [(1, 100_003), (1, 200_003), (5, 600_001), (20, 140_001)])
@pytest.mark.slow
def test_threads_do_not_change_how_a_cascade_rounds(function, shape):
    x = np.abs(normal(*shape))
    results = (st.compile(function, (x, x), threads=n, cache=False)(x, x) for n in (1, 3, 64))
    assert len({result.tobytes() for result in results}) == 1


def test_without_the_family_nothing_is_cut():
    (kernel,) = planned(log_sum_exp, *specs((1, 1 << 20), (1,)), without="streams").kernels
    assert not (kernel.passes or kernel.pieces)


@pytest.mark.parametrize(
    ("function", "dtype", "shape"),
    [
        (np.sum, "float32", (1 << 20,)),
        (lambda x: x[0] @ x.T[:, :1], "float32", (1, 1 << 20)),
        (lambda x: x.max(0), "float32", (N, 9)),
        (np.cumsum, "int64", (1 << 19,)),
    ],
)
def test_an_older_plan_is_still_cut(function, dtype, shape, tmp_path, monkeypatch):
    x = (normal(*shape) * 4).astype(dtype)
    monkeypatch.setattr(saved_plans, "FORMAT", 2)
    whole = st.saturate(lambda x: function(x), (x,), threads=3, without="streams").extract()
    whole.save(tmp_path / "plan.json")
    monkeypatch.undo()
    program = st.load_plan(tmp_path / "plan.json").compile()
    assert any("BlockTotals" in k.ops for launch in program.plan.launches for k in launch.kernels)
    np.testing.assert_allclose(program(x), function(x.astype(np.float64)), rtol=1e-5)


@pytest.mark.slow
def test_check_refuses_a_wrong_factor(tmp_path):
    (tmp_path / "tanh.egg").write_text(
        """; family: streams
        (rule ((applies v "Tanh" a u) (scales a u p c)) ((scales v u p c)) :name "scale-tanh")"""
    )
    (report,) = Suite((tmp_path / "tanh.egg",)).check(["scale-tanh"])
    assert report.verdict.status == "failed"


def two_lengths(x, y):
    return log_sum_exp(x, y) * log_sum_exp(y[:, :9_000] + top(x), x)


def gathered(x, y):
    return total(np.exp(np.take(x, np.arange(x.shape[1])[::-1] // 2, 1) - top(y)))


def rows_and_columns(x, y):
    square = x[:1, :1100].T * y[:1, :1100] @ y[:, :1100].T @ x[:, :1100] / 100
    return total(np.exp(square - top(square) - top(square).T))


UNUSUAL = {
    "two lengths": two_lengths,
    "gathered": gathered,
    "rows and columns": rows_and_columns,
    "a softmax of a softmax": lambda x, y: softmax(softmax(x) * 50 + y),
    "doubles": lambda x, y: log_sum_exp(x.astype(np.float64), y),
    "integers": lambda x, y: top((y * 9).astype(np.int32) - top((x * 9).astype(np.int32))),
    "exponentials that are kept": lambda x, y: np.exp(x - top(x)) + total(np.exp(x - top(x)) ** 2),
    "a shift and a factor": lambda x, y: top((y - top(x)) / total(x * x)),
    "a row's own temperature": lambda x, y: total(np.exp((x - top(x)) * abs(y[:, :1]))),
}


@pytest.mark.parametrize("form", [StreamForm.Streams, StreamForm.Pieces])
@pytest.mark.parametrize("name", UNUSUAL)
@pytest.mark.slow
def test_unusual_cascades_are_right(name, form, force):
    force(form)
    assert_agrees(UNUSUAL[name], (normal(7, 20_011), normal(7, 20_011, seed=1)))


def weighed(q, k):
    """The exponentials of the scores, with their maxima and their sums."""
    weights = np.exp((scores := q @ k.mT) - top(scores))
    return weights, top(scores), total(weights)


def with_log_sum_exp(q, k, v):
    weights, peak, mass = weighed(q, k)
    return weights @ v / mass, np.log(mass) + peak


def log_sum_exp_first(q, k, v):
    weights, peak, mass = weighed(q, k)
    return (np.log(mass) + peak)[..., 0], (weights / mass) @ v


def two_values(q, k, v):
    return softmax(q @ k.mT) @ v, softmax(q @ k.mT) @ k


def three_results(q, k, v):
    weights, peak, mass = weighed(q, k)
    return weights @ v / mass, weights @ k / mass, np.log(mass) + peak


def three_of_one_softmax(q, k, v):
    weights, peak, mass = weighed(q, k)
    return (shares := weights / mass) @ v, shares @ k, np.log(mass) + peak


def with_totals(q, k, v):
    weights, peak, mass = weighed(q, k)
    return weights @ v, peak, mass


def some_rows(q, k, v):
    weights, peak, mass = weighed(q, k)
    return weights[..., :5, :] @ v / mass[..., :5, :], np.log(mass) + peak


def one_needs_the_other(q, k, v):
    weights, peak, mass = weighed(q, k)
    return (logarithm := np.log(mass) + peak), weights @ v / mass * logarithm


TOGETHER = [with_log_sum_exp, log_sum_exp_first, two_values, three_of_one_softmax]


@pytest.mark.parametrize("function", [*TOGETHER, three_results, with_totals])
@pytest.mark.slow
def test_several_results_of_long_scores_take_a_mebibyte(function):
    arguments = specs((64, 64), *[(200_000, 64)] * 2)
    limit = {} if function in TOGETHER else {"max_memory": "1MiB"}
    assert footprint(function, arguments, threads=2, **limit) <= 1 << 20


def assert_all_agree(program, function, *arguments):
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.float64) for x in arguments))
    for found, wanted in zip(program(*arguments), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize("form", [StreamForm.Streams, StreamForm.Pieces])
@pytest.mark.parametrize(
    "function", [*TOGETHER, three_results, with_totals, some_rows, one_needs_the_other]
)
@pytest.mark.slow
def test_several_results_of_long_scores_are_right(function, form, target, force):
    q, k, v = normal(2, 13, 16), normal(2, 9_011, 16, seed=1), normal(2, 9_011, 16, seed=2)
    q[0, 3, 0], v[1, 9, 2] = np.nan, np.inf
    force(form)
    limit = {"max_memory": "800KiB"} if function in TOGETHER else {}  # Less than the scores.
    options = {"debug": "memory"} if target == "cpu" else limit
    program = st.compile(function, (q, k, v), threads=2, cache=False, target=target, **options)
    if function in TOGETHER:
        assert program.plan.summary.kernels == 1 + form.is_split
    assert_all_agree(program, function, q, k, v)


@pytest.mark.parametrize("form", [StreamForm.Streams, StreamForm.Pieces])
def test_a_log_sum_exp_is_stored_beside_an_attention_of_any_size(form, force):
    arguments = specs(("m", 8), ("n", 8), ("n", "d"))
    force(form)
    program = st.compile(with_log_sum_exp, arguments, threads=2, cache=False, debug="memory")
    for m, n, d in (
        (3, 1, 5),
        (0, 9, 5),
        (3, 9, 0),
        (1, 300, 1),
        (14, 20_011, 0),
        (14, 20_011, 70),
    ):
        q, k, v = normal(m, 8), normal(n, 8, seed=1), normal(n, d, seed=2)
        assert_all_agree(program, with_log_sum_exp, q, k, v)


def test_threads_do_not_change_how_a_long_product_rounds():
    x = normal(50_001, 8)
    results = (st.compile(lambda x: x.T @ x, (x,), threads=n, cache=False)(x) for n in (1, 3, 16))
    assert len({result.tobytes() for result in results}) == 1
