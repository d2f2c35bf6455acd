import numpy as np
import pytest

from saturant.graph.dtypes import DType
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import symbol
from tests.backends.cpu.kernels.harness import (
    SHAPES_OF_TARGET,
    BadIndex,
    Writer,
    gelu,
    grid,
    packed,
)

M, N = symbol("M"), symbol("N")
SIZES = grid(M=[0, 1, 9, 70], N=[0, 1, 7, 8, 45, 1100])


@pytest.mark.parametrize("shape", [(M, N), (M, 3), (5, 37), (300, 129), (1, 1)])
def test_broadcasts(shape):
    w = Writer()
    i, j = w.axes(*shape)
    y = w.apply("Add", w.apply("Mul", w.input(i, j), w.input(j)), w.input(i))
    cases = SIZES if M in shape else [{}]
    w.finish(w.gelu(y), [i, j]).check(lambda x, a, b: gelu(x * a + b[:, None]), cases)


def test_rank_zero():
    w = Writer()
    w.finish(w.apply("Neg", w.input()), []).check(lambda x: np.asarray(-x))


@pytest.mark.parametrize("dtype", list(DType))
@pytest.mark.parametrize("length", [N, 77])
def test_mixed_dtypes(dtype, length):
    w = Writer()
    (i,) = w.axes(length)
    mask, x, y = w.input(i, dtype=DType.bool), w.input(i, dtype=dtype), w.input(i, dtype=DType.i8)
    kernel = w.finish(w.apply("Where", mask, x, w.cast(y, dtype)), [i])
    kernel.check(lambda m, x, y: np.where(m, x, y.astype(x.dtype)), grid(N=[1, 31, 200]))


def test_any_byte_but_zero_is_true():
    w = Writer()
    (i,) = w.axes(256)
    kernel = w.finish(w.apply("Not", w.input(i, dtype=DType.bool)), [i])
    found = kernel([np.arange(256, dtype=np.uint8).view(bool)])
    assert found.view(np.uint8).tolist() == [1] + [0] * 255


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64, DType.u8, DType.bool])
@pytest.mark.parametrize("shape", [(M, N), (67, 130), (4, 16), (32, 80)])
def test_transposes(shape, dtype):
    w = Writer()
    b, i, j = w.axes(2, *shape)
    kernel = w.finish(w.input(j, b, i, dtype=dtype), [b, i, j])
    kernel.check(lambda x: x.transpose(1, 2, 0), SIZES if M in shape else [{}])


@pytest.mark.parametrize("heavy", [False, True])
@pytest.mark.parametrize("length", [N, 21])
@pytest.mark.parametrize(
    "index",
    [
        lambda i, n: n - 1 - i,
        lambda i, n: 3 * i,
        lambda i, n: ar.mod(i - 5, n),
        lambda i, n: ar.floordiv(i - 7, 3) + 3,
        lambda i, n: ar.mod(i, 16) + 2 * ar.floordiv(i, 16),
        lambda i, n: ar.minimum(i + 2, n - 1),
    ],
)
def test_index_expressions(index, length, heavy):
    w = Writer()
    (i,) = w.axes(length)
    at = index(i.expr, length)
    x = w.load(w.tensor([3 * length]), at)
    y = w.apply("Add", w.apply("Tanh", x) if heavy else x, w.cast(w.position(at), DType.f32))

    def expected(x):
        n = len(x) // 3
        where = np.array([index(i, n) for i in range(n)], int)
        return (np.tanh(x) if heavy else x)[where] + where

    w.finish(y, [i]).check(expected, grid(N=[0, 1, 13, 64]), tolerance=1e-6)


@pytest.mark.parametrize("step", [-1, 2])
def test_a_strided_store_leaves_the_rest_alone(step):
    w = Writer()
    (i,) = w.axes(N)
    index = i.expr * step + (N - 1 if step < 0 else 0)
    kernel = w.finish(w.apply("Tanh", w.input(i)), [i], shape=[N * abs(step)], index=[index])

    def expected(x):
        result = np.full(len(x) * abs(step), np.nan)
        result[::step] = np.tanh(x)
        return result

    kernel.check(expected, grid(N=[3, 43]))


@pytest.mark.parametrize("target", SHAPES_OF_TARGET)
@pytest.mark.parametrize("equation", ["mk,kn->mn", "mk,nk->mn"])
@pytest.mark.parametrize("width", [N, 37, 128])
def test_packs_and_unpacks(target, equation, width):
    w, r = Writer(), Writer()
    axes = w.axes(20, width) if "kn" in equation else w.axes(width, 20)
    kernel = w.finish(w.input(*axes), axes, encoding=packed(equation))
    (x,) = kernel.random(N=70)
    np.testing.assert_array_equal(kernel([x], target, N=70), x)
    back = r.finish(r.input(*axes, encoding=packed(equation)), axes)
    np.testing.assert_array_equal(back([x], target, N=70), x)


def gather(width, dtype, used=True):
    w = Writer()
    i, j = w.axes(N, width)
    table = w.tensor([M, width])
    row = w.locate(w.input(i, dtype=dtype), M, [i])
    return w.finish(w.apply("Tanh", w.load(table, row if used else 0, j)), [i, j])


@pytest.mark.parametrize("width", [1, 19])
@pytest.mark.parametrize("dtype", [DType.i64, DType.i8, DType.u32])
def test_gathers(width, dtype):
    kernel = gather(width, dtype)
    table = np.linspace(-2, 2, 11 * width, dtype=np.float32).reshape(11, width)
    for n in (0, 3, 29):
        indices = (
            np.arange(n) * 7 % 11 - (0 if dtype is DType.u32 else 11 * (np.arange(n) % 2))
        ).astype(dtype.numpy)
        for target in SHAPES_OF_TARGET:
            found = kernel([table, indices], target, M=11, N=n)
            np.testing.assert_allclose(found, np.tanh(table[indices]), atol=1e-6)


@pytest.mark.parametrize("used", [True, False])
@pytest.mark.parametrize("width", [1, 19])
@pytest.mark.parametrize(
    ("dtype", "bad"), [(DType.i64, 11), (DType.i64, -12), (DType.i64, -(2**63)), (DType.u8, 255)]
)
def test_a_bad_index_is_reported(width, dtype, bad, used):
    for place in (0, 13, 28):
        indices = np.zeros(29, dtype.numpy)
        indices[place] = bad
        with pytest.raises(BadIndex) as caught:
            gather(width, dtype, used)([np.zeros((11, width), np.float32), indices], M=11, N=29)
        assert caught.value.args == (99, bad, 11)


def test_a_long_chain():
    w = Writer()
    (i,) = w.axes(8)
    x = y = w.input(i, dtype=DType.i32)
    for step in range(1500):
        y = w.apply("Add" if step % 2 else "BitwiseXor", y, x)

    def expected(x):
        y = x
        for _ in range(750):
            y = (y ^ x) + x
        return y

    w.finish(y, [i]).check(expected, targets=SHAPES_OF_TARGET[:1])


@pytest.mark.parametrize("dtype", [DType.f32, DType.i64])
@pytest.mark.parametrize("step", [2, 3, 4])
def test_interleaved_elements(step, dtype):
    w = Writer()
    (i,) = w.axes(N)
    last = w.load(w.tensor([N * step], dtype), i.expr * step + step - 1)
    w.finish(last, [i]).check(lambda x: x[step - 1 :: step], grid(N=[1, 4, 16, 64, 203]))
