"""Writes to arrays, and what their views then hold."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import saturant as st
from saturant.frontends.numpy import Spec, trace
from saturant.graph.ops import core, lines
from tests.frontends.numpy import programs
from tests.frontends.running import assert_same, run

X = np.arange(12.0).reshape(3, 4) - 4
W = np.ones(4)


def traced_call(function, args, examples=None):
    traced = trace(function, examples or args, {})
    return lambda *args: traced.unflatten(run(traced.graph, traced.flatten(args, {})))


def assert_agree(compiled, function, args, note=""):
    for actual, expected in zip(compiled(*args), function(*args), strict=True):
        np.testing.assert_array_equal(actual, expected, note, strict=True)


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.mark.parametrize("batch", seeds(3, 40))
def test_random_programs(batch):
    for seed in range(10 * batch, 10 * batch + 10):
        function = programs.function_of(lines := programs.program(seed))
        args = programs.arguments(np.random.default_rng(seed))
        assert_agree(traced_call(function, args), function, args, "\n".join(lines))


@pytest.mark.parametrize("batch", seeds(1, 15))
def test_random_programs_at_symbolic_sizes(batch):
    """Sizes may decide whether a reshape is a view, or whether an axis broadcasts."""
    served = 0
    for seed in range(10 * batch, 10 * batch + 10):
        function = programs.function_of(lines := programs.program(seed, 6))
        rng = np.random.default_rng(seed)
        try:
            compiled = traced_call(function, (), (Spec(float, ("n", "m")), Spec(int, (3,))))
        except st.ModelError:
            continue
        for shape in (programs.SHAPE, (5, 7), (2, 2), (1, 3), (0, 2)):
            args = programs.arguments(rng, shape)
            try:
                function(*args)
                compiled(*args)
            except (IndexError, ValueError, st.InputError):
                continue
            assert_agree(compiled, function, args, "\n".join([*lines, str(shape)]))
            served += 1
    assert served >= 10


@pytest.mark.parametrize("seed", seeds(1, 30))
def test_random_programs_compile(seed):
    function = programs.function_of(lines := programs.program(seed, 8))
    args = programs.arguments(np.random.default_rng(seed))
    assert_agree(st.compile(function, args, threads=1), function, args, "\n".join(lines))


def fill(out, x):
    for at, row in enumerate(x):
        out[at] = row * at


class Buffers:
    def __init__(self):
        self.sizes, self.total = np.array([2, 1]), np.zeros(4)


def in_a_helper(x):
    out = np.empty((3, 4))
    alias = out.T
    fill(out, x)
    return out, alias


def in_containers(x):
    rows, named, buffers = [np.zeros(4) for _ in x], {"a": W.copy()}, Buffers()
    for at in range(buffers.sizes[0]):
        rows[at] += x[at]
        named["a"][at] = x[at, 0]
        buffers.total += x[at]
    return *rows, named["a"], buffers.total


def in_a_closure(x):
    best = (np.ones(6) * np.inf).reshape(2, 3)

    def offer(row):
        best[0] = np.minimum(best[0], row[:3])

    for row in x:
        offer(row)
    return (best,)


def by_traced_indices(x):
    counts, flags, hot = np.zeros(4, int), np.ones(4, bool), np.zeros((3, 4), "f4")
    np.add.at(counts, x.argmax(1), 1)
    flags[x[1].argmin()] = False
    hot[np.arange(3), x.argmin(1)] = 1
    table = np.arange(4) * 10
    return counts, flags, hot, table[x.argmax(1)]


def in_no_variable(x):
    pair = np.zeros(4), np.ones(4)
    pair[0][1:] = x[0, 1:]
    return *pair, np.divide(1, x, out=np.zeros(x.shape), where=x != 0)


def by_pivots(x):
    y, pivot = x.copy(), x[:, 0].argmax()
    y[[0, pivot]] = y[[pivot, 0]]
    y[:2, :2] = [[x[0, 0], 1], [2, x[1, 1]]]
    return (y,)


def by_functions(x):
    a, b, c, d = np.zeros((3, 4)), x.copy(), x.T * 1, np.zeros(3, "i4")
    np.put_along_axis(a, x.argmax(1)[:, None], 9, 1)
    np.putmask(b, x > 0, x[0, :3])
    np.put(c, [1, -1], x[2, :2])
    np.fill_diagonal(c, x[0, :3])
    np.sum(x, 1, out=a[:, 0])
    np.clip(b, -2, 2, out=b)
    d[:] = x[None, :, 0] / 3
    c[::-1].sort(0)
    return a, b, c, d, np.divide(1, x, out=np.zeros_like(x), where=x != 0)


@pytest.mark.parametrize(
    "function",
    [
        in_a_helper,
        in_containers,
        in_a_closure,
        in_no_variable,
        by_pivots,
        by_traced_indices,
        by_functions,
    ],
)
def test_arrays_that_the_function_made(function):
    hook = sys.gettrace()
    assert_agree(traced_call(function, (X,)), function, (X,))
    assert sys.gettrace() is hook


def test_statements_on_one_line():
    function = programs.function_of(["s = np.zeros(4); s += x[0]; s[1] = x[1, 1]; return [s]"])
    assert_agree(traced_call(function, (X, W)), function, (X, W))


def test_an_array_that_takes_no_traced_value_stays_real():
    def function(x):
        kernel, out = np.zeros(4), np.zeros(4)
        kernel[1] = 2
        if kernel.sum() > 1:
            out += x[0] * kernel
        return (out,)

    assert_agree(traced_call(function, (X,)), function, (X,))


def test_jit_remembers_which_arrays_to_replace():
    runs, state = [], SimpleNamespace(scale=1.0)

    @st.jit(target="reference")
    def function(x):
        runs.append(1)
        out = np.zeros(4)
        out[1:] = x[0, 1:] * state.scale
        return out

    assert function(X)[1] == -3
    state.scale = 2.0
    assert function(X)[1] == -6 and len(runs) == 3


STATE = SimpleNamespace(total=np.zeros(4), rows=[np.zeros(4)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x[0] = 1", "an argument is never changed"),
        ("x[x > 0] = 1", "an argument is never changed"),
        ("np.asarray(x).T[0] += 1", "an argument is never changed"),
        ("x.T.reshape(-1)[0] = 1", "an argument is never changed"),
        ("np.add.at(x, [0], 1)", "an argument is never changed"),
        ("np.cumsum(x, 0, out=x)", "an argument is never changed"),
        ("x.sort()", "an argument is never changed"),
        ("W[:] = x[0]", "an array that the function made"),
        ("W[0] = x[0, 0]", "an array that the function made"),
        ("W[x[0] > 0] = 2", "an array that the function made"),
        ("w = W; w += x[0]", "an array that the function made"),
        ("w = W[1:]; w[0] = x[0, 0]", "an array that the function made"),
        ("S.total += x[0]", "an array that the function made"),
        ("s = S; s.rows[0][:] = x[0]", "an array that the function made"),
        ("np.copyto(W, x[0])", "an array that the function made"),
        ("np.atleast_2d(x + 1).diagonal()[0] = 1", "read-only"),
        ("(x + 1)[:, :2] = x", "the sizes 4 and 2 differ"),
        ("np.random.default_rng(0).shuffle(x + 1)", "native code cannot write"),
        ("(x + 1)[3] = 0", "index 3 is out of range"),
        ("x.astype('i1')[0] = 300", "out of bounds"),
        ("np.add.at(x.astype(int), [0], 0.5)", "cannot be stored in place"),
        ("y = x[:, [0, 1]]; y.reshape(-1)[0] = 1; x = y + 1", "may share memory"),
    ],
)
@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_write_is_refused_and_never_lost(text, message):
    function = programs.function_of([text, "return x"])
    function.__globals__.update(W=W, S=STATE)
    with pytest.raises(st.ModelError, match=rf"^<string>:2: .*{message}"):
        trace(function, (X, W), {})
    assert W.sum() == 4 and type(STATE.total) is type(STATE.rows[0]) is np.ndarray


@pytest.mark.parametrize("text", ["y[picks + 4] = 1", "y[y > 0] = x[0]", "y[y > 0] = y[y > 1]"])
def test_a_call_checks_indices_and_counts(text):
    args = X, np.array([0])
    function = programs.function_of(["y = x.copy()", text, "return y"])
    with pytest.raises(st.InputError):
        st.compile(function, args, target="reference")(*args)


def test_slices_and_masks_need_no_scatter():
    def function(x):
        y = np.zeros(x.shape)
        y[1:-1, ::2] = x[:1, :2]
        y.T[3] += x[:, 0]
        y[x > 0] += np.sqrt(x[x > 0]) * x.max()
        y[1, x[0] < -2] = 7
        return y

    graph = trace(function, (X,), {}).graph
    assert not graph.counts
    assert not any(isinstance(node.op, lines.Scatter | core.Gather) for node in graph.nodes)
    assert_same(run(graph, [X])[0], function(X))


def test_a_loop_over_rows_joins_them_once():
    def function(x):
        y = np.zeros_like(x)
        for at in range(1, len(x)):
            y[at] = y[at - 1] / 2 + x[at]
        return y

    x = np.arange(200.0).reshape(100, 2)
    graph = trace(function, (x,), {}).graph
    assert sum(isinstance(node.op, core.Concat) for node in graph.nodes) == 99
    assert_same(run(graph, [x])[0], function(x))


def test_other_ways_to_write():
    def function(x, i):
        pairs, flat, clipped, finite = np.zeros((3, 3)), x.T.copy().T, x.copy(), x * np.inf
        np.add.at(pairs, (i, i[::-1]), 1)
        flat.flat[::5] += 1
        flat.flat[i] = 9
        cycled = np.empty_like(x)
        cycled.flat = i
        np.clip(clipped, 0, 2, clipped)
        np.nan_to_num(finite[1:], copy=False)
        return pairs, flat, cycled, clipped, finite

    args = X + 0.5, np.array([0, 2, 2, 1, 0])
    assert_agree(traced_call(function, args), function, args)
