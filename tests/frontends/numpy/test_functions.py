"""Traced expressions against NumPy, with static and with symbolic shapes."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from saturant.frontends.numpy import Spec, trace
from saturant.frontends.numpy.operators.ufuncs import UFUNCS
from saturant.graph.dtypes import DType
from saturant.graph.errors import InputError, ModelError
from tests.frontends.running import assert_same, run

RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(7, 3)).astype(np.float32)
X, Y = RNG.normal(size=(2, 3, 4, 5)).astype(np.float32)
INDEX = RNG.integers(-3, 3, (3, 4), dtype=np.int32)

EXPRESSIONS = """
x.sum(), x.sum(-1), x.sum((0, 2), keepdims=True), i.sum(0), (x > 0).sum(1), i.sum(dtype=np.int8)
x.mean(1), i.mean(), x.var(-1), x.std(0, ddof=1), i.var(), np.mean(x, dtype=np.float64)
x.max(1), i.min(), (x > 0).max(0), x.prod(0), i.any(1), np.all(x > -1, axis=(0, 1))
x.max(-1, initial=1), np.add.reduce(x), np.maximum.reduce(i, axis=1), np.count_nonzero(i, axis=0)
x.argmax(), x.argmin(1), i.argmax(0, keepdims=True), x.argmax(keepdims=True), (x > 0).argmax(-1)
np.where(x > 1, np.nan, x).argmax(-1), np.nan_to_num(np.where(x > 0, np.inf, np.nan * x), nan=2)
np.linalg.norm(x), np.linalg.norm(i, 1, 1), np.linalg.norm(x, np.inf, 0), np.linalg.norm(x, 3, 2)
x.T, x.mT, x.transpose(1, 0, 2), x.transpose((2, 0, 1)), x.swapaxes(0, -1), np.moveaxis(x, 0, -1)
x.reshape(-1), x.reshape(x.shape[0], -1), x.reshape((x.shape[0] * x.shape[1], 5)), x.flatten()
np.expand_dims(x, (0, -1)), x[:1].squeeze(0), np.broadcast_to(i, (2, *i.shape)), x.ravel()
x.astype(int), i.astype("f4"), x.astype(bool), np.atleast_2d(x.sum()), x.copy()
x[1], x[-1, 2], x[..., None, 1:], x[::-1, ::2], x[:, -2:0:-1], x[5:], x[: x.shape[0] // 2], x[()]
x[i], x[:, i], x[i, i], x[i, :, i], x[0, :, i], x[:, 0, i], x[[0, 2], ..., [1, 1]]
x[[]], x[i[0, 0]], x - x[:1], x[:, -1:] * y, x[:1] @ y.mT, x[1:] - x[:-1]
x[:, i, ..., i], x[None, i, 1:], x[x.shape[0] - 1], x[np.arange(x.shape[0], like=x), i[:, 0]]
np.take(x, i), x.take(i, 1), np.take(TABLE, i, axis=0), np.asarray(TABLE, like=i)[i]
np.take(x, i * 9, 1, mode="wrap"), np.take(x, i * 9, 1, mode="clip")
np.take_along_axis(x, i[..., None], 2), np.take_along_axis(x, i[:1, :, None], 0)
x @ y.mT, x[0] @ y.mT, x @ y[0, 0], x[0, :, 0] @ y, x[0, 0] @ y[0, 0]
TABLE @ i, (i > 0) @ (i.T < 0)
np.dot(x, y.mT), x.dot(y[0].T), np.dot(x, 2), np.inner(x, y), np.outer(i, x), np.add.outer(i, x)
np.tensordot(x, y, ([0, 2], [0, 2])), np.tensordot(i.T, x, 1), np.tensordot(i, i, 0)
np.einsum("bij,bkj->bik", x, y), np.einsum("...j,...j", x, y), np.einsum("ijk->ki", x)
np.einsum("ij,ijk,ijl->lk", i, x, y), np.einsum("ii", i @ i.T), np.einsum("iji->ij", x[..., :3])
np.einsum("ij,ij->i", i[:, :1], i), np.einsum("ij,kl->", i, i), np.einsum(",ij", x.sum(), i)
np.concatenate([x, y, x], -1), np.concatenate([i, x[..., 0]]), np.concatenate([i, x], None)
np.stack([x, y, x], 1), np.hstack([i, i]), np.vstack([i[0], i]), np.column_stack([i[:, 0], i])
*np.split(x, 2, 1), *np.split(x, [1, 3], -1), *np.array_split(x, 3, 1), *np.array_split(x, 4)
np.pad(i, 1), np.pad(x, ((0, 1), (2, 0), (1, 1)), constant_values=(7, 8))
np.pad(i, (1, 5), "edge")
np.pad(i, 9, "reflect"), np.pad(i, 9, "symmetric"), np.pad(i, 9, "wrap"), np.pad(i, [[1], [2]])
np.tile(i, 2), np.tile(i, (2, 1, 3)), np.repeat(i, 2), x.repeat(3, 1), np.flip(x), np.flip(x, 1)
np.roll(i, 5), np.roll(x, (1, -7), (0, 2)), np.roll(x, 4, 0), np.diff(x), np.diff(i > 0, 2, 0)
np.triu(x), np.tril(x, -1), np.triu(i[0], 1), x.diagonal(1, 1, 2), i.diagonal(-1), np.trace(i)
np.clip(x, -1, 1), i.clip(0), np.clip(i, -0.5, y[..., 0]), i.clip(max=2**40), x.round(), x.round(1)
np.where(i, 1, 2.0), np.where(x > 0, x, 0), np.where(i > 0, i, x[..., 0]), np.where(i, True, i)
np.zeros_like(x), np.ones_like(x, int), np.full_like(i, 2.5)
np.zeros_like(x, shape=(x.shape[0], 2))
np.zeros(3, like=x), np.ones(x.shape[0], "i1", like=x), np.full(i.shape, 3, like=i)
x**2, abs(x) ** 0.5, 2**x, i**3, (i > 0) ** 2, i // 2, i % -2, x // 0.3, 7 % i, i / 2, -x, +i, ~i
(i > 0) + (i < 0), (i > 0) * 3, ~(i > 0) ^ True, i << 2, i < 2**40, i == -1, i.astype("u1") > -1
x / x.shape[0], x * x.shape[1] ** -0.5, x / np.sqrt(x.shape[0]), i + x.size, x[-x.shape[0] + 1 :]
x * np.float64(2), x + [1, 2, 3, 4, 5], np.add(i, 1, dtype=float)
"""


def check(function, *args, examples=None):
    traced = trace(function, examples or args, {})
    outputs = traced.unflatten(run(traced.graph, traced.flatten(args, {})))
    with np.errstate(all="ignore"):
        expected = function(*args)
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_same(actual, wanted, atol=1e-5)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_expressions(line, symbolic):
    function = eval(f"lambda x, y, i: ({line},)", {"np": np, "TABLE": TABLE})
    specs = (Spec("f4", ("a", "b", 5)), Spec("f4", ("a", "c", 5)), Spec("i4", ("a", "b")))
    check(function, X, Y, INDEX, examples=specs if symbolic else None)


def sample(dtype):
    if dtype.kind == "f":
        return np.array([0, -0.0, 0.3, -0.7, 1, 2.5, -3, 1e30, np.inf, -np.inf, np.nan], dtype)
    return np.array([0, 1, 2, 3, -1, -2, 7, 100, -128, 5, 4]).astype(dtype)


@pytest.mark.parametrize("name", sorted(name for name in UFUNCS if hasattr(np, name)))
def test_ufuncs_promote_and_compute_as_numpy_does(name):
    ufunc = getattr(np, name)
    dtypes = [DType[name].numpy for name in ("bool", "i8", "i64", "u8", "u64", "f32", "f64")]
    firsts = [sample(dtype)[:, None] for dtype in dtypes]
    seconds = [*(sample(dtype)[None] for dtype in dtypes), 3, 1.5, True]
    for args in itertools.product(*[firsts, seconds][: ufunc.nin]):
        if name == "reciprocal" and args[0].dtype.kind != "f":
            args = (args[0][1:],)  # NumPy's integer 1/0 depends on the processor.
        try:
            with np.errstate(all="ignore"):
                dtype = ufunc(*args).dtype
        except TypeError:
            dtype = None
        except ValueError:
            continue
        if dtype == np.float16:
            traced = trace(lambda *xs: [ufunc(*xs)], args, {})
            (found,) = run(traced.graph, traced.flatten(args, {}))
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(found, ufunc(*args), rtol=2e-3, strict=True)
        elif dtype is not None:
            check(lambda *xs: [ufunc(*xs)], *args)
        else:
            with pytest.raises(ModelError):
                trace(ufunc, args, {})


@given(st.data(), arrays.array_shapes(min_side=0, max_side=4))
def test_basic_indexing(data, shape):
    x = np.arange(np.prod(shape)).reshape(shape)
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    check(lambda x: [x[key]], x)
    check(lambda x: [x[key]], x, examples=(Spec(x.dtype, tuple("abc"[: x.ndim])),))


@pytest.mark.parametrize("step", [1, 2, -1, -3, 2**63 - 1])
def test_slices_of_a_symbolic_axis_stay_inside_it(step):
    def slices(x, y):
        bounds = [None, 0, 2, -1, -3, 2**63 - 1, -(2**63), y.shape[0], y.shape[0] - 2]
        return [x[start:stop:step] for start in bounds for stop in bounds]

    traced = trace(slices, (Spec(int, ("n",)), Spec(int, ("m",))), {})
    for n, m in itertools.product(range(5), repeat=2):
        args = np.arange(n), np.arange(m)
        assert [x.tolist() for x in run(traced.graph, args)] == [x.tolist() for x in slices(*args)]


@pytest.mark.parametrize(
    "function",
    [lambda x, i: x[0 * i, i], lambda x, i: np.take_along_axis(x, i[None], 1)],
)
def test_each_axis_is_range_checked_by_itself(function):
    args = np.zeros((3, 4)), np.array([4])
    with pytest.raises(InputError, match="index 4 is out of range for an axis of size 4"):
        run(trace(function, args, {}).graph, args)


def test_a_position_on_a_symbolic_axis_is_checked():
    graph = trace(lambda x: x[-3], (Spec(int, ("n",)),), {}).graph
    with pytest.raises(InputError):
        run(graph, [np.arange(2)])
