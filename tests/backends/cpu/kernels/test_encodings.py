import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import Encoding
from saturant.lowering.ir import ContractPhase, Slot
from tests.backends.cpu.kernels.harness import SHAPES_OF_TARGET, Writer, grid, packed
from tests.backends.cpu.kernels.images import IMAGE, convolution, windows

B, M, S = map(symbol, "BMS")
FIRST = SHAPES_OF_TARGET[:1]
TILES = Encoding("activation", (), (0,), (1,))
WEIGHTS = packed("mk,kn->mn")


def slide(x, size, stride):
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def in_place(kernel):
    first, *others = kernel.lower().routine.phases
    return not others and isinstance(first, ContractPhase) and isinstance(first.left.buffer, Slot)


@pytest.mark.parametrize(
    ("batch", "channels", "filters", "side", "size", "stride"),
    [
        (1, 3, 64, 9, 7, 2),
        (B, 128, 128, 7, 3, 1),
        (1, 128, 40, 5, 1, 2),
        (2, 24, 20, 4, 3, 2),
        (1, 512, 32, 7, 3, 1),
        (1, 2560, 16, 3, 2, 1),
        (B, 64, 64, S, 3, 2),
    ],
)
def test_a_convolution_reads_its_image_in_place(batch, channels, filters, side, size, stride):
    def expected(x, weights, bias, residual):
        y = np.einsum("bchirs,fcrs->bfhi", slide(x, size, stride), weights, optimize=True)
        return np.maximum(y + bias[:, None, None] + residual, 0)

    kernel = convolution(batch, channels, filters, side, size, stride, residual=True)
    assert in_place(kernel)
    kernel.check(expected, grid(B=[1, 3], S=[5]), SHAPES_OF_TARGET if channels == 128 else FIRST)


def test_a_convolution_leaves_its_halo_alone():
    kernel = convolution(2, 32, 128, 5, 1, halo=1)
    x, weights, bias = arrays = kernel.random()
    y = kernel(arrays)
    wanted = np.einsum("bchi,fc->bfhi", x, weights[..., 0, 0]) + bias[:, None, None]
    np.testing.assert_allclose(y[..., 1:-1, 1:-1], np.maximum(wanted, 0), atol=1e-4)
    assert np.isnan(y).sum() == y.size - wanted.size


def test_a_depth_of_several_axes_may_be_empty():
    w = Writer()
    m, n, j, k = w.axes(7, 20, B, S)
    y = w.product(
        w.input(j, m, k), w.input(j, k, n, encoding=packed("jmk,jkn->mn")), (), [m], [n], [j, k]
    )
    cases = grid(B=[0, 1, 5], S=[0, 3, 700, 2100])
    w.finish(y, [m, n]).check(lambda a, b: np.einsum("jmk,jkn->mn", a, b), cases, FIRST)


@pytest.mark.parametrize("channels", [3, 20, 128])
def test_pooling(channels):
    w = Writer()
    (b, c, h, i, r, s), x = windows(w, B, channels, 5, 3, 2)
    kernel = w.finish(w.fold("Max", x, r, s), [b, c, h, i], encoding=IMAGE)
    assert kernel.lower().routine.phases[0].partial is not None or channels == 3
    kernel.check(lambda x: slide(x, 3, 2).max((4, 5)), grid(B=[1, 2]))


@pytest.mark.parametrize("size", [3, 7])
def test_a_depthwise_convolution(size):
    w = Writer()
    (b, c, h, i, r, s), x = windows(w, 2, 128, S, size, 1)
    weights = w.input(c, r, s, encoding=Encoding("image", (), (1, 2), (0,)))
    y = w.apply("Add", w.fold("Add", w.apply("Mul", x, weights), r, s), w.input(c))

    def expected(x, weights, bias):
        return np.einsum("bchirs,crs->bchi", slide(x, size, 1), weights) + bias[:, None, None]

    w.finish(y, [b, c, h, i], encoding=IMAGE).check(expected, grid(S=[1, 6]))


@pytest.mark.parametrize("side", [7, S])
def test_global_pooling(side):
    w = Writer()
    b, c, h, i = w.axes(B, 128, side, side)
    kernel = w.finish(w.fold("Add", w.input(b, c, h, i, encoding=IMAGE), h, i), [b, c])
    kernel.check(lambda x: x.sum((2, 3)), grid(B=[2], S=[0, 13]))


@pytest.mark.parametrize(("source", "result"), [(None, True), (True, None), (True, True)])
@pytest.mark.parametrize(
    ("encoding", "shape"),
    [(IMAGE, (2, 3, 9, S)), (IMAGE, (2, 128, S, 9)), (TILES, (S, 70)), (WEIGHTS, (S, 70))],
)
def test_maps_between_layouts(encoding, shape, source, result):
    w = Writer()
    axes = w.axes(*shape)
    y = w.apply("Neg", w.input(*axes, encoding=source and encoding))
    w.finish(y, axes, encoding=result and encoding).check(np.negative, grid(S=[1, 13]), FIRST)


def test_a_map_between_images_is_one_loop():
    w = Writer()
    axes = w.axes(B, 128, S, 9)
    kernel = w.finish(w.apply("Neg", w.input(*axes, encoding=IMAGE)), axes, encoding=IMAGE)
    assert len(kernel.lower().routine.grid) == 1


@pytest.mark.parametrize("shape", [(M, 128, 64), (13, 70, 4160), (M, 20, 70), (2, 64, 128)])
def test_a_product_of_tiles(shape):
    w = Writer()
    m, n, k = w.axes(*shape)
    y = w.product(w.input(m, k, encoding=TILES), w.input(k, n, encoding=WEIGHTS), (), [m], [n], [k])
    kernel = w.finish(w.apply("Add", y, w.input(m, n, encoding=TILES)), [m, n], encoding=TILES)
    assert in_place(kernel) or shape[2] % 16
    kernel.check(lambda a, b, r: a @ b + r, grid(M=[1, 20]))


@pytest.mark.parametrize("shape", [(M, 40, 64), (1, 70, 37), (7, 64, 21)])
def test_a_product_with_transposed_panels(shape):
    w = Writer()
    m, n, k = w.axes(*shape)
    y = w.product(w.input(m, k), w.input(n, k, encoding=WEIGHTS), (), [m], [n], [k])
    w.finish(y, [m, n]).check(lambda a, b: a @ b.T, grid(M=[1, 20]))


@pytest.mark.parametrize("width", [64, 37])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_gather_from_panels(width, transposed):
    w = Writer()
    i, j = w.axes(S, width)
    order = -1 if transposed else 1
    table = w.tensor([50, width][::order], encoding=WEIGHTS)
    row = w.locate(w.input(i, dtype=DType.i64), 50, [i])
    kernel = w.finish(w.load(table, *(row, j)[::order]), [i, j])
    values, indices = kernel.random(S=9)[0], np.array([0, 49, 16, 15, -1, -50, 31, 7, 7])
    for target in SHAPES_OF_TARGET:
        wanted = (values.T if transposed else values)[indices]
        np.testing.assert_array_equal(kernel([values, indices], target, S=9), wanted)
