"""The functions that are formulas in others, and those that NumPy runs as tasks."""

import itertools
import json
import warnings

import numpy as np
import pytest

import saturant as st
from saturant.frontends.numpy import Spec, trace
from saturant.graph.ops import lists
from saturant.graph.tasks.numpy_calls import FUNCTION_NAMES, NumpyCall, items_of, resolve
from tests.frontends.running import assert_same, run

FORMULAS = """
np.asarray(x) + 1, np.asarray(v, "f4"), np.array([v[0], 2, v[1]]), np.array([[s, s], [1, 2]])
np.array(v, ndmin=3), np.asarray(s), np.concatenate([[v[0]], v]), np.asfortranarray(x)
np.zeros((len(x.shape), x.shape[0])), np.full(x.shape, s), np.arange(x.shape[0]), np.eye(x.shape[0])
np.linspace(v[0], s, 5), np.linspace(0, s, v.shape[0], endpoint=False), np.linspace(s, 2, 1)
np.histogram(v), np.histogram(x, 4, (-1, 1), True), np.histogram(i, 3), np.histogram(v * 0, 2)
np.histogram(v, [-1, 0, 0.5, 2], weights=v), np.histogram(x, np.sort(v)), np.histogram(v[:0], 2)
np.histogram(x, 3, (-s, s)), np.histogram(i, 4, (0, 4), weights=i), np.histogram_bin_edges(x)
np.median(x), np.median(x, 0), np.median(holed, 1, keepdims=True), np.median(i), np.median(v[1:])
np.percentile(x, 30), np.percentile(x, [0, 45, 100], 1), np.percentile(holed, 50, 0)
np.quantile(v, s / 2), np.quantile(i, [[0.1], [0.9]], keepdims=True), np.quantile(x, 0.2, (0, 1))
[np.quantile(i, 0.3, method=m) for m in ("lower", "higher", "nearest", "midpoint")]
np.nanmedian(holed, 1), np.nanpercentile(holed, [10, 80], 0), np.nanquantile(holed, 0.4)
np.nansum(holed, 1), np.nanprod(holed), np.nancumsum(holed, 0), np.nancumprod(holed), np.nansum(i)
np.nanmean(holed, 1), np.nanvar(holed, 0, ddof=1), np.nanstd(holed, keepdims=True), np.nanmean(i)
np.nanmax(holed, 1), np.nanmin(holed), np.nanargmax(holed, 0), np.nanargmin(holed), np.nanmax(i)
np.average(x), np.average(x, 0, v * v), np.average(i, weights=i + 1, returned=True), np.ptp(x, 1)
np.average(x, 1, x * x, True, keepdims=True), np.average(x, 1, returned=True)
np.cov(x), np.cov(v), np.cov(v, i, bias=True), np.corrcoef(x), np.corrcoef(v, i)
[np.convolve(a, b, m) for m in MODES for a, b in ((v, [1, 2, -1]), (i, i[:2]), (x[0], v))]
[np.correlate(a, b, m) for m in MODES for a, b in ((v, x[0]), (x[0], v), (i[:3], i))]
np.interp(x, np.sort(v), i), np.interp(holed, [-1, 0, 1], [3, 5, np.inf], -7, s)
np.interp(s, [0], [2]), np.isclose(s, v), np.vdot(x, x)
np.isclose(x, x + 1e-6), np.isclose(holed, holed, equal_nan=True), np.isclose(i, 2)
np.allclose(x, x + 1e-9), np.array_equal(i, i + 1), np.array_equal(holed, holed, equal_nan=True)
np.diag(v), np.diag(i, -2), np.diag(v, 1), np.diag(x, 1), np.select([x > 1, x > 0], [x, 2], s)
np.meshgrid(v, i[:3]), np.meshgrid(v, i, indexing="ij", sparse=True), np.broadcast_arrays(x, s)
np.dstack([x, x]), np.hsplit(x, 2), np.vsplit(x, [1]), np.rot90(x, 3), np.rollaxis(x, 1)
np.lib.stride_tricks.sliding_window_view(x, (2, 3)), np.real(x), np.imag(x), x.ravel("F")
np.r_[0, v, 1:3, s], np.r_[x, x], np.c_[v, i], np.c_[x, v], x[np.ix_(v > 0, [0, 2])], np.ix_(i, i)
np.tri(x.shape[0], 3, -1), np.indices(x.shape), np.indices(x.shape, sparse=True), x.flat[1::3]
np.triu_indices(x.shape[0], 1), np.tril_indices_from(x), np.diag_indices_from(x @ x.T), x.conj()
np.prod(x.shape), np.mean([v, v * 2], 0), np.max([v.sum(), 0]), np.ravel([v, v]), v * x.nbytes
divmod(i, 2), divmod(7, i + 1), round(v[0], 1), round(v[0] * 9), round(s), x.max(0, None, True)
np.median(x[:0], 0), np.median(v[v > 9]), np.median(i[i > 9]), np.nanpercentile(v[v > 9], 30)
"""
TASKS = """
np.linalg.solve(x @ x.T + np.eye(x.shape[0]), v) + v, np.linalg.pinv(x), np.linalg.slogdet(x.T @ x)
np.linalg.svd(x, full_matrices=False).S, np.linalg.eigh(x.T @ x)[0], np.linalg.norm(x, 2)
np.linalg.lstsq(x, v)[:3], np.linalg.cholesky(x.T @ x), np.polyfit(v, i, 2), np.gradient(x, s)
np.hypot(x, s), np.divmod(i, 2), np.add.reduceat(v, [0, 2]), np.logaddexp.reduce(x, 1)
np.kron(x, v), np.union1d(i, [7]), np.histogram(v, "auto"), np.pad(v, 2, "mean"), x.sum(where=x > 0)
np.delete(v, i), np.delete(v, i[0]), np.insert(v, 1, s), np.linalg.qr(x[:, :2]).R, np.cbrt(i)
np.percentile(v, 30, method="hazen"), np.delete(x, slice(1, 3), 0), np.cov(x.T, aweights=v * v)
"""


def arguments(rows, dtype):
    rng = np.random.default_rng(rows)
    x, v = rng.normal(size=(rows, 4)).astype(dtype), rng.normal(size=rows).astype(dtype)
    holed = np.where(x > 1, np.nan, x)
    holed[1] = np.nan
    return x, v, rng.integers(0, 5, rows), holed, 0.75


def function_of(line):
    space = {"np": np, "MODES": ("full", "same", "valid")}
    return eval(f"lambda x, v, i, holed, s: [{line}]", space)


def assert_agree(compiled, function, args):
    with warnings.catch_warnings(action="ignore"):
        expected = list(items_of(function(*args)))
    for at, (a, b) in enumerate(zip(items_of(compiled(*args)), expected, strict=True)):
        assert type(a) is type(b), at
        assert_same(a, b, 1e-4, 1e-5)


def check(line, dtype, rows):
    """The names of its tasks."""
    function, args = function_of(line), arguments(6, dtype)
    specs = [Spec(x.dtype, (rows, *x.shape[1:])) for x in args[:-1]]
    traced = trace(function, (*specs, 0.5), {})

    def compiled(*args):
        return traced.unflatten(run(traced.graph, traced.flatten(args, {})))

    for count in (6, 9) if rows == "n" else (6,):
        assert_agree(compiled, function, arguments(count, dtype))
    hosts = (node.op for node in traced.graph.nodes if isinstance(node.op, lists.Host))
    return {op.task.name for op in hosts if isinstance(op.task, NumpyCall)}


FORMS = [("f4", 6), pytest.param("f8", "n", marks=pytest.mark.slow)]


@pytest.mark.parametrize(("dtype", "rows"), FORMS)
@pytest.mark.parametrize("line", FORMULAS.strip().splitlines())
def test_formulas(line, dtype, rows):
    assert not check(line, dtype, rows)


@pytest.mark.parametrize("rows", [6, "n"])
@pytest.mark.parametrize("line", TASKS.strip().splitlines())
def test_tasks(line, rows):
    assert len(check(line, "f8", rows)) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("line", (FORMULAS + TASKS.lstrip()).strip().splitlines())
def test_they_compile(line):
    function, args = function_of(line), arguments(6, "f4")
    assert_agree(st.compile(function, args, threads=1), function, args)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("np.histogram(holed)", "the range must be finite"),
        ("np.quantile(v, s * 2)", "q must be between 0 and 1"),
        ("np.quantile(v[v > 9], 0.5)", "an empty axis has no quantile"),
        ("round(holed[1, 0])", "must fit 64 bits"),
        ("np.nanargmax(holed, 1)", "must not be all NaN"),
        ("np.average(v, weights=v * 0)", "must not add up to 0"),
        ("np.linalg.inv(x.T @ x * 0)", "Singular matrix"),
    ],
)
def test_a_call_raises_where_numpy_does(line, message):
    args = arguments(6, "f8")
    with pytest.raises(st.InputError, match=message):
        st.compile(function_of(line), args, target="reference")(*args)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("np.linalg.solve(x, v)", "must be square"),
        ("np.sqrt(np.fft.irfft(v)), np.fft.fft(v)", "numpy.fft.fft: it is not supported"),
        ("np.apply_along_axis(np.sum, 0, x)", "not supported"),
        ("np.pad(v, 1, print)", "a builtin_function_or_method is not supported"),
        ("np.save('nowhere', x)", "not supported"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(st.ModelError, match=message):
        trace(function_of(line), arguments(6, "f8"), {})


@pytest.mark.slow
def test_an_element_on_an_edge_is_in_numpys_bin():
    for dtype in ("f4", "f8"):
        x = np.linspace(0.1, 0.9, 57, dtype=dtype)
        program = st.compile(lambda x: np.histogram(x, 28), x, threads=1)
        np.testing.assert_equal(program(x), np.histogram(x, 28))


def test_native_code_gets_no_stand_in_for_an_array():
    with pytest.raises(st.ModelError, match="symbolic"):
        trace(
            lambda x: x + np.random.default_rng(0).normal(size=x.shape), (Spec(float, ("n",)),), {}
        )


def test_a_function_that_is_replaced_equals_itself():
    scales = {np.zeros: 2}
    assert (
        st.compile(lambda x: x * scales[np.zeros], np.ones(1), target="reference")(np.ones(1)) == 2
    )


def test_a_task_is_shown_and_saved(tmp_path):
    def function(a, b):
        return np.linalg.solve(a + 1, b) * 2

    args = np.eye(3), np.arange(3.0)
    program = st.compile(function, args, threads=1)
    assert program.plan.python_tasks == ("linalg.solve",) and "linalg.solve" in str(program.plan)
    program.save(tmp_path / "solve.sat")
    assert_same(st.load(tmp_path / "solve.sat")(*args), function(*args))


@pytest.mark.parametrize(
    "name",
    ["print", "math.sqrt", "numpy.load", "numpy.add.at", "numpy.sum.reduce", "numpy.ndarray"],
)
def test_a_file_can_name_no_other_function(name):
    with pytest.raises(st.ModelError, match="not one of the functions"):
        NumpyCall(name, json.dumps([[], {}])).run()


def test_each_listed_function_exists():
    newer = {"numpy.cumulative_prod", "numpy.cumulative_sum"}
    assert all(callable(resolve(name)) for name in FUNCTION_NAMES - newer)


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_a_size_may_come_from_data(target):
    def function(x, a, b):
        y = x.copy()
        y[a:b] += 1
        slices = x[a:], x[:b], x[a:b:2], x[a::-1], x[b:a:-2], x[a : a + 2]
        return y, slices, np.zeros(abs(a)), np.arange(a % 9 - 4, b), np.roll(x, b)

    program = st.compile(function, (Spec(float, ("n",)), np.int8(0), np.int64(0)), target=target)
    for n, a, b in itertools.product((0, 1, 5), (-7, -5, -1, 0, 2, 5, 9), (-6, -2, 0, 3, 8)):
        assert_agree(program, function, (np.arange(n) * 1.5, np.int8(a), np.int64(b)))


def test_a_size_from_data_must_not_be_negative():
    program = st.compile(lambda n: np.zeros(n), (np.int64(2),), target="reference")
    with pytest.raises(st.InputError):
        program(np.int64(-1))


def test_a_function_is_itself_unless_it_is_given_a_list():
    def function(x, fold):
        return np.mean([x, x]) + (fold is np.max)

    assert st.compile(function, (np.ones(2), np.max), target="reference")(np.ones(2), np.max) == 2
