"""`precision=`, from the rules down to each target's instructions."""

import os
import pickle
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import saturant as st
from saturant.backends.cpu import host
from saturant.graph.target import EXTENDED_TARGETS, TARGETS
from tests import emulation
from tests.frontends.onnx.models import model

RANDOM = np.random.default_rng(0)
PRECISIONS = ("bf16", "int8")
KNOWN = TARGETS | EXTENDED_TARGETS


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


X, W, V = normal(29, 44), normal(44, 83), normal(84, 20)


def in_bf16(x, w):
    a, b = (y.astype(ml_dtypes.bfloat16).astype(np.float64) for y in (x, w))
    return a @ b


def in_int8(x, w):
    low, high = np.minimum(x.min(-1, keepdims=True), 0), np.maximum(x.max(-1, keepdims=True), 0)
    step, unit = high / 255 - low / 255, np.abs(w).max(0) / 127
    zero = np.rint(-low / step)
    steps = np.clip(np.floor(x * (1 / step).astype(np.float64) + zero + 0.5), 0, 255)
    return (steps - zero) @ np.rint(w / unit) * unit * step


EXPECTED = {"bf16": in_bf16, "int8": in_int8}


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def linear(x):
    return x @ W


def compiled(source, *inputs, **options):
    return st.compile(source, inputs or None, cache=False, threads=2, **options)


def with_products(source, *inputs, **options):
    """A program, and the precision of each contraction in its routines."""
    plan = st.saturate(source, inputs, threads=2, **options).extract()
    program, scheduled = plan.compile(), plan.scheduled
    phases = (phase for routine in scheduled.lowered.routines for phase in routine.phases)
    return program, [x.narrow.name if x.narrow else "wide" for x in phases if hasattr(x, "narrow")]


@pytest.mark.parametrize("math", ["rounding", "fast"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_an_operand_is_narrowed_after_it_is_normalised(precision, math):
    random = np.random.default_rng(1)
    z, w = (random.standard_normal(shape, np.float32) for shape in ((256, 64), (64, 8)))
    mean = random.uniform(200, 2000, 64).astype(np.float32)
    scale = (10 ** random.uniform(-2, 3, 64)).astype(np.float32)

    def layers(a, b, c):
        return (a * scale + -mean * scale) @ w, (b - mean) @ w, (c / scale) @ w

    inputs = z / scale * 50 + mean, z + mean, z * scale
    program = compiled(layers, *inputs, precision=precision, math=math)
    for actual, expected in zip(program(*inputs), layers(*inputs), strict=True):
        assert error(actual, expected) < 0.02


def with_weights(inputs, nodes, **weights):
    built = model(inputs, nodes)
    built.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return built


@pytest.mark.parametrize(
    ("target", "precision"),
    [(name, x) for name in KNOWN for x in PRECISIONS if KNOWN[name].extensions in ((), (x,))],
)
def test_every_target_computes_the_same(target, precision, tmp_path):
    if host.can_run(KNOWN[target]):
        actual = compiled(linear, X, target=target, precision=precision)(X)
    elif not target.startswith("cpu:neon"):
        pytest.skip(f"this machine lacks {target}")
    elif missing := emulation.missing_tools():
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"not installed: {missing}")
    else:
        run = emulation.compile_emulated(linear, (X,), tmp_path, target, precision=precision)
        (actual,) = run(X)
    assert error(actual, EXPECTED[precision](X, W)) < 1e-6


@pytest.mark.parametrize("precision", PRECISIONS)
def test_one_program_serves_any_rows_and_a_long_sum(precision):
    w = normal(4100, 130)
    source = with_weights("float[n, 4100] x", "y = MatMul(x, w)", w=w)
    program = compiled(source, precision=precision)
    for rows in (1, 2, 7, 50):
        x = normal(rows, 4100)
        assert error(program(x), EXPECTED[precision](x, w)) < 2e-4
    assert program(normal(0, 4100)).shape == (0, 130)
    assert program.plan.summary.constant_bytes < w.nbytes * {"bf16": 0.8, "int8": 0.4}[precision]


FORMS = {
    "a vector": (lambda x: x[0] @ W, 1),
    "a transposed operand": (lambda x: np.einsum("km,kn->mn", x.reshape(44, 29), W), 1),
    "weights on the left": (lambda x: W.T @ x.T, 1),
    "two summed axes": (lambda x: np.tensordot(x.reshape(29, 4, 11), W.reshape(4, 11, 83)), 1),
    "weights after a softmax": (lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True) @ W, 1),
    "16-bit weights": (lambda x: x @ W.astype(np.float16), 1),
    "shared weights": (lambda x: np.tanh(x @ W[:, :44]) @ W[:, :44].T, 2),
}


@pytest.mark.parametrize("precision", [slow("bf16"), "int8"])
@pytest.mark.parametrize("form", FORMS)
def test_a_product_with_weights_is_narrowed(form, precision):
    function, count = FORMS[form]
    program, products = with_products(function, X, precision=precision)
    assert 1e-4 < error(program(X), function(X)) < 0.03 * count
    assert set(products) == {precision}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("channels", [3, 8])
def test_a_convolution_is_narrowed(channels, precision):
    nodes = "a = Relu(x) y = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(a, w)"
    source = with_weights(f"float[n, {channels}, 9, 8] x", nodes, w=normal(10, channels, 2, 2))
    x = normal(2, channels, 9, 8) * np.float32([1, 1e4]).reshape(2, 1, 1, 1)
    actual = compiled(source, precision=precision)(x)
    for pair in zip(actual, compiled(source, target="reference")(x), strict=True):
        assert 1e-4 < error(*pair) < 0.02


def test_three_colours_are_padded_to_whole_words():
    source = with_weights("float[1, 3, 90, 90] x", "y = Conv(x, w)", w=normal(64, 3, 7, 7))
    x = normal(1, 3, 90, 90)
    program, products = with_products(source, x, precision="bf16")
    assert products == ["bf16"]
    assert error(program(x), compiled(source, target="reference")(x)) < 0.005


def test_other_products_keep_their_precision():
    def others(x, y):
        return x[:, :43] @ W[:43], x @ y, x @ W[:, 0], x.astype(np.float64) @ W

    program = compiled(others, X, W, precision="int8")
    assert "+" not in program.plan.target
    assert max(map(error, program(X, W), others(X, W))) < 1e-6


def test_rows_are_quantised_apart():
    x = X * np.logspace(-20, 20, 29, dtype=np.float32)[:, None]
    x[3], x[4, 5], x[5, 6] = 0, np.nan, -np.inf
    actual = compiled(linear, x, precision="int8")(x)
    assert not actual[3].any() and not np.isfinite(actual[4:6]).any()
    rest = [0, 1, 2, *range(6, 29)]
    assert max(map(error, actual[rest], x[rest].astype(np.float64) @ W)) < 0.02


def test_a_conversion_joins_its_producer():
    def layers(x):
        return np.tanh(x @ W[:, :40]) @ V[:40]

    apart, fused = (compiled(layers, X, precision="bf16", without=x) for x in ("fuse-prologue", ()))
    kinds = [kernel.kind for launch in apart.plan.launches for kernel in launch.kernels]
    assert kinds == ["map", "contract", "contract"]
    assert fused.plan.summary.kernels == 1
    assert error(fused(X), apart(X)) < 1e-2


@pytest.mark.parametrize(
    "options",
    [{"without": ["algebra", "encoding", "fusion"]}, {"math": "exact", "cost": "memory"}],
    ids=["no other rules", "exact and frugal"],
)
def test_other_options_leave_the_precision_as_it_is(options):
    assert error(compiled(linear, X, precision="int8", **options)(X), in_int8(X, W)) < 1e-6


def test_the_cache_tells_precisions_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("SATURANT_CACHE", str(tmp_path))
    st.compile(linear, (X,), precision="bf16")
    assert error(st.compile(linear, (X,))(X), X @ W) < 1e-6


def test_a_saved_program_needs_only_the_extensions_that_it_uses(monkeypatch):
    if "int8" not in host.resolve_target("cpu").extensions:
        pytest.skip("this machine has no int8 dot products")
    plain, narrow = (pickle.dumps(compiled(linear, X, precision=x)) for x in ("f32", "int8"))
    assert pickle.loads(narrow).origin.options["precision"] == "int8"
    lacking = host.features() | dict.fromkeys(host.EXTENSIONS[host.host_target().name].values())
    monkeypatch.setattr(host, "features", lambda: lacking)
    assert error(pickle.loads(plain)(X), X @ W) < 1e-6
    with pytest.raises(st.ModelError, match=r"another processor.*\+int8"):
        pickle.loads(narrow)
    assert "+" not in compiled(linear, X, precision="int8").plan.target


@pytest.mark.parametrize("precision", PRECISIONS)
def test_binding_an_input_keeps_the_precision(precision):
    program = compiled(lambda x, scale: x @ W * scale, X, np.float32(2), precision=precision)
    assert error(program.bind(scale=np.float32(2))(X), EXPECTED[precision](X, W) * 2) < 1e-6


def test_verify_reports_the_error():
    report = st.verify(linear, (X,), precision="int8")
    assert report and not report.faults
    assert report.losses[0].relative_l2 == pytest.approx(error(in_int8(X, W), X @ W), rel=1e-3)
    assert "in int8" in str(report) and report.to_dict()["precision"] == "int8"
    limited = st.verify(linear, (X,), precision="bf16", atol=1e-4)
    assert not limited and not limited.faults and "BEYOND" in str(limited)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_gpu_computes_the_same(precision):
    actual = st.compile(linear, (X,), target="cuda-emulated", precision=precision)(X)
    assert error(actual, EXPECTED[precision](X, W)) < 1e-6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(st.compile, precision="fp8"), "no precision 'fp8'; the choices are f32, bf16"),
        (partial(st.compile, target="cpu:sse2+int8"), "there is no target"),
        (partial(st.optimize, precision="bf16"), "ONNX cannot hold"),
    ],
)
def test_what_cannot_be_done_is_refused(call, message):
    with pytest.raises(st.OptionError, match=message):
        call(linear, (X,))


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape):
    return np.asarray(RANDOM.uniform(0.01, 0.02, shape), np.float32)


def quantised(inputs, nodes, x, shape, dtype, channels=(), zero=np.uint8):
    weights = {"w": integers(dtype, *shape), "wz": integers(dtype, *channels)}
    weights |= {"ws": scales(*channels), "xz": np.asarray(77, zero), "xs": scales()}
    used = {name: np.asarray(x) for name, x in weights.items() if f" {name}" in nodes}
    return with_weights(inputs, nodes, **used), x


QDQ = (
    "q = QuantizeLinear(x, xs, xz) a = DequantizeLinear(q, xs, xz) "
    "b = DequantizeLinear<axis = {}>( w, ws, wz) y = {}(a, b)"
)
ROWS, IMAGE = "float[n, 44] x", "float[n, 4, 6, 7] x"
QUANTISED = {
    "MatMulInteger": quantised(
        "uint8[n, 44] x", "y = MatMulInteger(x, w)", integers("u1", 9, 44), (44, 70), "i1"
    ),
    "signed by unsigned": quantised(
        "int8[n, 44] x",
        "y = MatMulInteger(x, w, xz, wz)",
        integers("i1", 9, 44),
        *((44, 70), "u1", (70,), np.int8),
    ),
    "DynamicQuantizeLinear": quantised(
        ROWS, "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z, wz)", X, (44, 70), "i1"
    ),
    "QLinearMatMul": quantised(
        "uint8[n, 44] x",
        "big = Constant<value_float = 0.3>() y = QLinearMatMul(x, xs, xz, w, ws, wz, big, xz)",
        *(integers("u1", 9, 44), (44, 70), "i1"),
    ),
    "QDQ MatMul": quantised(ROWS, QDQ.format(1, "MatMul"), X, (44, 70), "i1", (70,), np.int8),
    "QDQ Gemm": quantised(ROWS, QDQ.format(0, "Gemm<transB = 1>"), X, (70, 44), "i1", (70,)),
    "QDQ Conv": quantised(
        IMAGE,
        QDQ.format(0, "Conv<pads = [1, 1, 1, 1]>"),
        *(normal(2, 4, 6, 7), (10, 4, 3, 3), "i1", (10,)),
    ),
    "QLinearConv": quantised(
        "uint8[n, 4, 6, 7] x",
        "big = Constant<value_float = 0.25>() "
        "y = QLinearConv<pads = [1, 1, 1, 1]>(x, xs, xz, w, ws, wz, big, xz)",
        *(integers("u1", 2, 4, 6, 7), (10, 4, 3, 3), "i1", (10,)),
    ),
    "a sum that ends inside a word": quantised(
        "uint8[n, 43] x", "y = MatMulInteger(x, w, xz, wz)", integers("u1", 9, 43), (43, 70), "u1"
    ),
    "three colours": quantised(
        "uint8[n, 3, 6, 7] x",
        "y = ConvInteger<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w, xz, wz)",
        *(integers("u1", 2, 3, 6, 7), (10, 3, 3, 3), "u1", (10,)),
    ),
    "ConvInteger": quantised(
        IMAGE,
        "q, s, z = DynamicQuantizeLinear(x) y = ConvInteger<pads = [1, 0, 0, 1]>(q, w, z, wz)",
        *(normal(2, 4, 6, 7), (10, 4, 3, 3), "u1"),
    ),
}


@pytest.mark.parametrize("name", QUANTISED)
def test_a_quantised_model_takes_the_int8_kernels(name):
    source, x = QUANTISED[name]
    program, products = with_products(source, x)
    actual, expected = program(x), compiled(source, target="reference")(x)
    assert products == ["int8"]
    if expected.dtype.kind == "f":
        assert error(actual, expected) < 1e-6
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.slow
def test_a_gpu_takes_a_sum_that_ends_inside_a_word():
    source, x = QUANTISED["three colours"]
    actual = st.compile(source, target="cuda-emulated")(x)
    np.testing.assert_array_equal(actual, compiled(source, target="reference")(x))


def test_a_scale_that_varies_along_the_sum_stays_inside_it():
    source, x = quantised(ROWS, QDQ.format(0, "MatMul"), X, (44, 70), "i1", (44,))
    assert error(compiled(source, x)(x), compiled(source, target="reference")(x)) < 1e-6


def test_extreme_bytes_do_not_saturate_without_the_instruction():
    w, x = np.full((64, 40), -128, np.int8), np.full((7, 64), 255, np.uint8)
    w[::5] = 127
    source = with_weights("uint8[7, 64] x", "y = MatMulInteger(x, w)", w=w)
    actual = compiled(source, target=host.host_target().name)(x)
    np.testing.assert_array_equal(actual, x.astype(np.int32) @ w)


@pytest.mark.parametrize(
    ("weights", "zero", "fits"),
    [
        ((0, 255), 128, True),
        ((0, 255), 127, False),
        slow((0, 127), 69, True),
        slow((0, 9), 129, False),
    ],
)
def test_weights_lose_their_zero_point_if_signed_bytes_hold_them(weights, zero, fits):
    w, z = np.resize(np.uint8(weights), (9, 5)), np.asarray(zero, np.uint8)
    nodes = "none = Constant<value = uint8 {0}>() y = MatMulInteger(x, w, none, z)"
    source, x = with_weights("uint8[3, 9] x", nodes, w=w, z=z), integers("u1", 3, 9)
    program = compiled(source)
    assert (program.plan.summary.kernels == 1) == fits  # Otherwise another sums the rows of x.
    np.testing.assert_array_equal(program(x), x.astype(np.int32) @ (w.astype(np.int32) - zero))


def without_dot_products(*names):
    """Those of some x86 targets that this machine runs."""
    unable = pytest.mark.skip("this machine lacks the target")
    return [pytest.param(x, marks=() if host.can_run(KNOWN[x]) else unable) for x in names]


def of_reduced_range(depth, width):
    """Pairs of rows total at most 128 in magnitude, and the first columns just that."""
    w = RANDOM.integers(-64, 64, (depth, width), np.int8, endpoint=True)
    worst = [(64,), (-64,), (-128, 0), (0, -128), (127, 1), (64, -64), (64, 64, 0, 0, -64, -64)]
    w[:, : len(worst)] = np.transpose([np.resize(column, depth) for column in worst])
    return w


@pytest.mark.parametrize("target", without_dot_products("cpu:avx2", "cpu:avx512"))
@pytest.mark.parametrize("depth", [28, slow(8203)])
def test_pairs_of_reduced_range_are_summed_exactly_in_16_bits(depth, target):
    w = of_reduced_range(depth, 70)
    source = with_weights(f"uint8[n, {depth}] x", "y = MatMulInteger(x, w)", w=w)
    program = compiled(source, target=target)
    assert "multiply-in-pairs" in program.plan.rules_fired
    x = integers("u1", 40, depth)
    x[0], x[1], x[2:12] = 255, 0, 255 * (w[:, :10].T > 0)
    for rows in (1, 2, 5, 40):
        np.testing.assert_array_equal(program(x[:rows]), x[:rows].astype(np.int32) @ w)


@pytest.mark.parametrize("target", without_dot_products("cpu:avx2"))
def test_one_larger_pair_is_widened(target):
    w, x = of_reduced_range(28, 16), np.full((7, 28), 255, np.uint8)
    w[26, 0] = 65
    program = compiled(
        with_weights("uint8[7, 28] x", "y = MatMulInteger(x, w)", w=w), target=target
    )
    assert "multiply-in-pairs" not in program.plan.rules_fired
    np.testing.assert_array_equal(program(x), x.astype(np.int32) @ w)


@pytest.mark.parametrize("target", without_dot_products("cpu:avx2"))
@pytest.mark.parametrize("channels", [20, slow(6)])
def test_a_dilated_convolution_is_summed_in_pairs(channels, target):
    w = of_reduced_range(3 * channels, 18).reshape(3, channels, 18).T.copy()
    nodes = "y = ConvInteger<pads = [3, 3], dilations = [3]>(x, w, z)"
    source = with_weights(f"uint8[1, {channels}, n] x", nodes, w=w, z=np.asarray(250, np.uint8))
    program, x = compiled(source, target=target), integers("u1", 1, channels, 23)
    assert "convolve-in-pairs" in program.plan.rules_fired
    np.testing.assert_array_equal(program(x), compiled(source, target="reference")(x))


def test_a_norm_finds_the_range_of_each_row_that_it_stores():
    nodes = (
        "a = LayerNormalization(x, g) q, s, z = DynamicQuantizeLinear(a) "
        "p = MatMulInteger(q, w, z) wide = Cast<to = 1>(p) y = Mul(wide, s)"
    )
    source = with_weights("float[n, 256] x", nodes, g=normal(256), w=integers("i1", 256, 16))
    program, x = compiled(source, shapes={"n": (1, 512, 4096)}), normal(40, 256)
    first = program.plan.launches[0].kernels[0]
    assert {"ReduceAdd", "ReduceMin", "ReduceMax"} <= set(first.ops) and len(first.writes) == 3
    assert {"store-ranged", "store-range-scale"} <= program.plan.rules_fired.keys()
    # A byte or two may round the other way.
    assert error(program(x), compiled(source, target="reference")(x)) < 2e-3


def test_the_range_of_each_row_alone_stores_nothing():
    fired = compiled(linear, X, precision="int8").plan.rules_fired
    assert not fired.keys() & {"keep-row-ranges", "store-ranged", "store-range-scale"}
