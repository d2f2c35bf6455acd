import numpy as np
import pytest

from saturant.backends.binding import Binder
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import InputError
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType

N, M = symbol("n"), symbol("m")


def binder(shape=(M, N)):
    b = Builder()
    b.input("x", TensorType(DType.f32, (N, 3)))
    b.input("ids", TensorType(DType.u8, (M, N)))
    b.source = "/Slice"
    b.require_at_most(M, 4)
    return Binder(b.finish([("y", b.splat(0, DType.i64, shape))]))


def arguments(n=2, m=4):
    return [np.arange(n * 3, dtype="f4").reshape(n, 3), np.ones((m, n), "u1")]


def misaligned(x):
    moved = np.zeros(x.nbytes + 1, "u1")[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def test_symbols_and_outputs_follow_the_shapes():
    bound = binder()
    for n, m in [(2, 4), (0, 1), *((n, 2) for n in range(600)), (2, 4)]:
        _, binding = bound.bind(arguments(n, m))
        assert list(binding.symbols.items()) == [("m", m), ("n", n)]
        assert binding.outputs == (((m, n), np.int64, 8 * m * n),)


def test_ready_arrays_are_not_copied_even_if_read_only():
    given = arguments()
    given[0].flags.writeable = False
    assert list(map(id, binder().bind(given)[0])) == list(map(id, given))


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        misaligned,
        memoryview,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: x.view(np.recarray),
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(int).tolist(),
    ],
)
def test_other_forms_are_made_ready(disguise):
    x, ids = arguments()
    ready = binder().bind([disguise(x), ids])[0][0]
    assert type(ready) is np.ndarray and ready.flags.c_contiguous and ready.flags.aligned
    np.testing.assert_array_equal(ready, x, strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(DType.u64, (1 << 64) - 1), (DType.f32, np.nan), (DType.bool, True), (DType.i8, np.int8(3))],
)
def test_scalars_are_arrays_of_rank_zero(dtype, value):
    b = Builder()
    graph = b.finish([("y", b.input("x", TensorType(dtype, ())))])
    (ready,), _ = Binder(graph).bind([value])
    np.testing.assert_array_equal(ready, np.array(value, dtype.numpy), strict=True)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, np.ones((2, 3)), "input 'x' must have dtype float32, but has dtype float64"),
        (0, np.ones(6, "f4"), r"input 'x' must have rank 2, as in \[n, 3\], but has the shape \[6"),
        (0, np.ones((2, 4), "f4"), "axis 1 of input 'x' must have size 3, but has size 4"),
        (1, np.ones((4, 5), "u1"), r"axis 1 of input 'ids' .* \(n is 2, from axis 0 of input 'x'"),
        (1, np.ones((5, 2), "u1"), r"'/Slice' needs m <= 4.*m is 5, from axis 0 of input 'ids'"),
        (0, np.ma.ones((2, 3), "f4"), "input 'x' is a masked array"),
        (0, None, "input 'x' must be an array of float32, not NoneType"),
        (0, [[0.1] * 3] * 2, "input 'x' holds 0.1, which float32 cannot represent exactly"),
        (0, [[(1 << 60) + 1] * 3] * 2, "cannot represent"),
        (1, [[1, 256]], "input 'ids' holds a number that uint8 cannot represent"),
        (1, [[1, 1.5]], "input 'ids' holds 1.5"),
        (1, [[1, 2], [3]], "in rows of one length"),
        (1, [["1", "2"]], "only numbers"),
    ],
)
def test_a_bad_argument_is_named(position, value, message):
    given = arguments()
    given[position] = value
    with pytest.raises(InputError, match=message):
        binder().bind(given)


def test_the_count_must_match():
    with pytest.raises(InputError, match=r"takes 2 inputs \('x', 'ids'\), but got 1"):
        binder().bind(arguments()[:1])


@pytest.mark.parametrize(
    ("shape", "problem"), [((N - 3,), "negative size"), ((0, N * (1 << 59)), "too large")]
)
def test_impossible_sizes_are_refused(shape, problem):
    with pytest.raises(InputError, match=f"Splat '/Slice' would have .* {problem}.*n is 2"):
        binder(shape).bind(arguments())
