import numpy as np
import pytest

import saturant as st
from saturant.graph.dtypes import DType
from saturant.graph.ops.elementwise import FUNCTIONS, neutral
from saturant.graph.sizes.expr import symbol
from tests.backends.cpu.kernels.harness import SHAPES_OF_TARGET, Writer, grid, normalise, softmax

M, N = symbol("M"), symbol("N")
SIZES = grid(M=[0, 1, 9, 150], N=[0, 1, 7, 32, 45, 4500])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        ("Add", DType.f32),
        ("Max", DType.f32),
        ("Min", DType.f64),
        ("Add", DType.i8),
        ("Mul", DType.i64),
        ("Max", DType.u16),
        ("And", DType.bool),
        ("Or", DType.bool),
    ],
)
def test_folds(function, dtype, axis):
    w = Writer()
    axes = w.axes(M, N)
    kernel = w.finish(w.fold(function, w.input(*axes, dtype=dtype), axes[axis]), [axes[1 - axis]])
    start, ufunc = neutral(function, dtype).value, FUNCTIONS[function].meaning
    kernel.check(lambda x: ufunc.reduce(x, axis, x.dtype, initial=start), SIZES)


@pytest.mark.parametrize("over", [(0, 1, 2), (0, 2), (1,), (0, 1), (2,)])
@pytest.mark.parametrize("shape", [(5, 19, 3), (4, 0, 9), (3, 1, 70)])
def test_several_axes(shape, over):
    w = Writer()
    axes = w.axes(*shape)
    total = w.fold("Add", w.input(*axes), *(axes[i] for i in over))
    kernel = w.finish(total, [axis for i, axis in enumerate(axes) if i not in over])
    kernel.check(lambda x: np.asarray(x.sum(over)), targets=SHAPES_OF_TARGET[:1])


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_stay_accurate(axis):
    w = Writer()
    axes = w.axes(N, 2) if axis == 0 else w.axes(2, N)
    kernel = w.finish(w.fold("Add", w.input(*axes), axes[axis]), [axes[1 - axis]])
    x = np.full((3_000_000, 2) if axis == 0 else (2, 3_000_000), 0.1, np.float32)
    np.testing.assert_allclose(kernel([x], N=3_000_000), 300_000, rtol=3e-6)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(M, N), (70, 21)])
def test_softmax(shape, axis):
    w = Writer()
    axes = w.axes(*shape)
    kernel = w.finish(w.softmax(w.input(*axes), axes[axis]), axes, [axes[1 - axis]])
    kernel.check(lambda x: softmax(x, axis), SIZES if M in shape else [{}])


def test_layer_norm_of_gathered_rows():
    w = Writer()
    b, s, d = w.axes(M, N, 50)
    table = w.tensor([1000, 50])
    row = w.load(table, w.locate(w.input(b, s, dtype=DType.i64), 1000, [b, s]), d)
    x = w.apply("Add", w.apply("Add", row, w.input(s, d)), w.input(d))
    kernel = w.finish(w.normalise(x, d), [b, s, d], [b, s])
    kernel.check(lambda t, i, p, c: normalise(t[i] + p + c), grid(M=[0, 1, 3], N=[1, 70]))


def test_a_value_is_found_equal_to_its_maximum():
    w = Writer()
    i, j = w.axes(200, 37)
    x = w.apply("Add", w.apply("Mul", w.input(i, j), w.input(j)), w.input(j))
    kernel = w.finish(w.apply("Equal", x, w.fold("Max", x, j)), [i, j], [i])
    assert kernel(kernel.random()).sum(1).tolist() == [1] * 200


def test_nothing_inside_an_empty_fold_is_read():
    w = Writer()
    i, j, k = w.axes(3, N, 20)
    inner = w.fold("Max", w.load(w.tensor([N, 3, 20]), 0, i, k), k)
    first = w.load(w.tensor([N]), 0)
    kernel = w.finish(
        w.fold("Add", w.apply("Add", w.apply("Add", inner, first), w.input(j)), j), [i]
    )

    def expected(x, y, z):
        return (x[:1].max(-1) + y[:1, None]).sum(0) * len(z) + z.sum()

    kernel.check(expected, grid(N=[0, 5]))


@pytest.mark.parametrize("function", [np.max, np.min])
@pytest.mark.parametrize("length", [13, 77, 200])
def test_an_extreme_is_nan_only_for_a_nan(function, length):
    x = np.random.default_rng(0).standard_normal((length + 2, length), np.float32) * 1e30
    x[np.arange(length), np.arange(length)] = np.nan
    x[-1, :2] = np.inf, -np.inf
    np.testing.assert_array_equal(st.compile(lambda x: function(x, 1), (x,))(x), function(x, 1))
