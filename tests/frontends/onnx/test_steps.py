"""No formula of the front end's turns a rounding error into a whole unit."""

import itertools

import numpy as np
import onnx
import pytest

import saturant as st
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.regions import expected, with_weights

F, U8 = np.float32, np.uint8
TARGETS = ["reference", "cpu"]


def run(built, *arrays, target="reference"):
    return st.compile(built, target=target)(*arrays)


def assert_as_onnxruntime(built, *arrays, target="reference"):
    np.testing.assert_array_equal(run(built, *arrays, target=target), *expected(built, arrays))


def nearest(length, coordinates, rounding, given="scales", **constants):
    modes = f'coordinate_transformation_mode = "{coordinates}", nearest_mode = "{rounding}"'
    body = f"y = Resize<{modes}>(x, , {given})"
    return with_weights(model(f"float[{length}] x", body, 19), **constants)


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "half_pixel_symmetric"])
def test_a_scale_that_is_no_float_picks_onnxruntimes_neighbours(coordinates):
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    for rounding, scale in itertools.product(roundings, [0.3, 0.53, 0.6, 1.3, 2.6]):
        built = nearest(100, coordinates, rounding, scales=F([scale]))
        assert_as_onnxruntime(built, np.arange(100, dtype=F))


@pytest.mark.parametrize("scale", [0.53, 0.6])
def test_and_gives_its_sizes_on_a_symbolic_axis(scale):
    built = nearest("n", "asymmetric", "floor", scales=F([scale]))
    program = st.compile(built)
    for x in (np.arange(length, dtype=F) for length in (30, 100, 300)):
        np.testing.assert_array_equal(program(x), *expected(built, [x]))


@pytest.mark.parametrize("target", TARGETS)
def test_sizes_give_exact_neighbours(target):
    built = nearest("n", "asymmetric", "floor", ", sizes", sizes=np.array([82]))
    program = st.compile(built, target=target)
    for n in (2, 41, 574):
        np.testing.assert_array_equal(program(np.arange(n, dtype=F)), np.arange(82) * n // 82)


@pytest.mark.parametrize("target", TARGETS)
def test_a_range_of_integers_has_its_exact_length(target):
    program = st.compile(model("int64 a, int64 b, int64 c", "y = Range(a, b, c)"), target=target)
    for bounds in [(2**60, 2**60 + 7, 2), (5, -4, -3), (0, 1, 9), (3, 3, 1), (3, 2, 5), (2, 3, -5)]:
        assert program(*map(np.array, bounds)).tolist() == list(range(*bounds))
    with pytest.raises(st.InputError):
        program(*map(np.array, (1, 1, 0)))


def test_a_range_of_floats_has_onnxruntimes_length():
    built = model("float a, float b, float c", "y = Range(a, b, c)")
    for bounds in F([(0, 0.3, 0.1), (0, 2.1, 0.3), (1, 1.3, 0.1), (0.1, 3, 0.01)]):
        arrays = [np.array(x) for x in bounds]
        np.testing.assert_allclose(run(built, *arrays), *expected(built, arrays), rtol=1e-4)


@pytest.mark.parametrize("scale", [0.1, 1 / 41, 49])
@pytest.mark.parametrize("body", ["y = QuantizeLinear(x, s, z)", "y = Mod<fmod = 1>(x, s)"])
def test_multiples_of_a_scale_land_on_their_steps(body, scale):
    built = with_weights(model("float[600] x", body), s=F(scale), z=U8(127))
    assert_as_onnxruntime(built, np.arange(-300, 300, dtype=F) * F(0.5) * F(scale))


@pytest.mark.parametrize(
    "body",
    [
        "QLinearAdd(x, s, z, w, s, z, t, odd)",
        "QLinearMul(x, s, z, w, tenth, z, t, odd)",
        "QLinearGlobalAveragePool(x, s, z, s, odd)",
        "QLinearAveragePool<kernel_shape = [2, 1]>(x, s, z, s, odd)",
        "QLinearAveragePool<kernel_shape = [2, 2]>(x, s, z, s, odd)",
        "QGemm(rows, s, z, columns, tenth, z, , t, odd)",
    ],
)
def test_a_quantised_operator_breaks_ties_as_onnxruntime_does(body):
    x, w = np.random.default_rng(0).integers(120, 137, (2, 1, 64, 2, 2), U8)
    built = model("uint8[1, 64, 2, 2] x", f"rows = Flatten<axis = 2>(x) y = com.microsoft.{body}")
    built.opset_import.add(domain="com.microsoft", version=1)
    scales = {"s": F(0.3), "t": F(0.6), "tenth": F(0.1), "z": U8(128), "odd": U8(127)}
    assert_as_onnxruntime(with_weights(built, w=w, columns=w.reshape(4, 64), **scales), x)


def test_a_mel_filter_starts_at_an_edge_that_lies_on_a_bin():
    body = f"{ints(count=8, length=399, rate=8000)} y = MelWeightMatrix(count, length, rate, a, b)"
    assert_as_onnxruntime(with_weights(model("", body), a=F(300), b=F(3800)))


@pytest.mark.parametrize("target", TARGETS)
def test_a_batch_norm_with_large_means_centres_first(target):
    random = np.random.default_rng(0)
    mean, (scale, variance) = F(1e5 + random.random(8)), F(1 + random.random((2, 8)))
    built = model("float[5, 8] x", "y = BatchNormalization<epsilon = 0.0>(x, g, b, m, v)")
    built = with_weights(built, g=scale, b=np.zeros(8, F), m=mean, v=variance)
    x = mean + F(random.standard_normal((5, 8)))
    right = (x - mean) / np.sqrt(variance) * scale
    np.testing.assert_allclose(run(built, x, target=target), right, rtol=1e-6)


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_an_integer_over_zero_raises(operator):
    built, x = model("int32[n] a, int32[n] b", f"y = {operator}(a, b)"), np.int32([7, -7])
    program = st.compile(built)
    np.testing.assert_array_equal(program(x, x // 3), *expected(built, [x, x // 3]))
    with pytest.raises(st.InputError, match="a divisor must not be 0"):
        program(x, x - 7)
    onnx.checker.check_model(st.optimize(built))
    by_size = model("float[n] x, int64[1] a", f"n = Shape(x) y = {operator}(a, n)")
    with pytest.raises(st.InputError, match="a divisor must not be 0"):
        run(by_size, F([]), np.array([1]))
