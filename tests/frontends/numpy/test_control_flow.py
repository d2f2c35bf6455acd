"""`st.cond` and `st.while_loop`, traced and on plain arrays."""

from types import SimpleNamespace

import numpy as np
import pytest

import saturant as st
from saturant.frontends.numpy import Spec, trace, trees
from tests.frontends.running import assert_same

W = np.array([1.0, -2.0, 0.5])


def root(x):
    def step(state):
        count, y = state
        return count + 1, (y + abs(x) / y) / 2

    return st.while_loop(lambda s: abs(s[1] ** 2 - abs(x)).max() > 1e-4, step, (0, abs(x) + 1))


def running(x):
    """It writes to its state, and to an array of its own."""

    def step(state):
        at, pair = state["at"], np.zeros(2)
        pair[0] = x[at]
        state["sums"][at] = total = state["total"] + pair.sum().astype(x.dtype)
        return state | {"at": at + 1, "total": total}

    start = {"at": 0, "total": 0.0, "sums": np.zeros_like(x), "name": None}
    return st.while_loop(lambda state: state["at"] < x.shape[0], step, start)["sums"], start["sums"]


def never(x):
    return st.while_loop(lambda y: y.sum() > 1e9, lambda y: y + 1, x)


def nested(x):
    kept = x[x > 0]

    def step(y):
        return st.cond(y.sum() < 20, lambda: y * 2 + kept.shape[0], lambda: y + (W * kept.sum())[0])

    return st.while_loop(lambda y: y.sum() < 90, step, np.ones(3))


def branches(x):
    def changes(y):
        y[0] = 5
        return y[y > 0], 0

    # The second branch would raise, for the values that take the first.
    return st.cond(x[0] > 0, changes, lambda y: (y[1:], x[(x[0] > 0) * 99]), x), x


def known(x):
    return st.cond(x.ndim == 1, lambda: x + 1, lambda: x[5, 5])


FUNCTIONS = [root, running, never, nested, branches, known]


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_program_does_what_plain_arrays_do(function, target):
    program = st.compile(function, Spec("f4", ("n",)), target=target, threads=1)
    for x in (np.array([4, 9, -2], "f4"), np.array([-1, 2, 3, 0.5], "f4")):
        pairs = zip(trees.leaves(program(x), ""), trees.leaves(function(x), ""), strict=True)
        for (_, actual), (_, expected) in pairs:
            np.testing.assert_allclose(actual, expected, 1e-5)


def test_results_have_their_kinds():
    count, y = st.compile(root, np.ones(2, "f4"), threads=1)(np.array([4, 9], "f4"))
    assert type(count) is int
    assert_same(y, np.array([2, 3], "f4"))


def test_jit_follows_the_state_that_a_body_reads():
    state = SimpleNamespace(rate=np.array([1.0, 2.0]))

    @st.jit(target="reference")
    def function(x):
        return st.while_loop(lambda y: y[0] < 6, lambda y: y + state.rate, x)

    for rate in (1, 2, 3):
        state.rate[0] = rate
        assert function(np.zeros(2)).tolist() == [6, 12 / rate]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("st.cond(x > 0, lambda: x, lambda: x)", "must be one value"),
        ("st.cond(p, lambda: x, lambda: x.astype('f4'))", "float64 of rank 1 and float32"),
        ("st.cond(p, lambda: (x, x), lambda: (x,))", r"result\[1\] comes and goes"),
        ("st.cond(p, lambda: y.fill(0), lambda: None)", "an array from outside"),
        ("st.cond(p, lambda: np.negative(x[1:], out=y[1:]), lambda: x)", "an array from outside"),
        ("st.cond(p, lambda: kept.append(x + 1) or x, lambda: x) + kept[0]", "outside the branch"),
        ("st.while_loop(lambda y: p, lambda y: y[1:], x)", r"shape of state from \[3\] to \[2\]"),
        ("st.while_loop(lambda y: p, lambda y: y + x, 0.0)", "a Python float and float64 of rank"),
        ("st.while_loop(lambda y: True, lambda y: y, x)", "always holds"),
        ("st.while_loop(lambda y: None, lambda y: y, x)", "gives a NoneType"),
        ("x if p else -x", "st.cond .* st.while_loop"),
    ],
)
def test_refusals(text, message):
    inner = eval(f"lambda x, y, p, kept: {text}", {"np": np, "st": st})
    with pytest.raises(st.ModelError, match=rf"^<string>:1: .*{message}"):
        trace(lambda x: inner(x, x + 1, x[0] > 0, []), (W,), {})
