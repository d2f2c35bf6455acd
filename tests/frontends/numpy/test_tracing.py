"""Arguments, results, in-place operators and refusals."""

import math
from collections import namedtuple

import numpy as np
import pytest

from saturant.frontends.numpy import Spec, is_traced, signature_key, trace
from saturant.graph.errors import InputError, ModelError, OptionError
from tests.frontends.running import assert_same, run

Pair = namedtuple("Pair", "w b")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def call(traced, *args, **kwargs):
    return traced.unflatten(run(traced.graph, traced.flatten(args, kwargs)))


def model(x, layers, p, scale=2, *, rate=0.5):
    y = (x * layers[0].w + layers[0].b) * scale - p["w"] * (1 - rate)
    return {"y": y, "rest": [Pair(y.sum(), None), (x, rate * 2, "text")]}


ARGS = (X, [Pair(X, np.float32(3))], {"w": X})


def test_names_and_nests():
    traced = trace(model, ARGS, {"rate": 0.25})
    inputs = [port.name for port in traced.graph.inputs]
    assert inputs == ["x", "layers[0].w", "layers[0].b", "p['w']", "rate"]
    assert [port.name for port in traced.graph.outputs] == [f"output{at}" for at in range(4)]
    assert any(name.startswith("test_tracing.py:") for x in traced.graph.sources for name in x)
    actual, expected = (
        call(traced, p=ARGS[2], x=X, layers=ARGS[1], rate=0.25),
        model(*ARGS, rate=0.25),
    )
    np.testing.assert_equal(actual, expected)
    assert type(actual["rest"][0]) is Pair
    assert (type(actual["rest"][0].w), type(actual["rest"][1][1])) == (np.float32, float)


def test_a_float_is_a_weak_input():
    traced = trace(model, ARGS, {"rate": 0.25})
    assert_same(call(traced, *ARGS, rate=9.0)["y"], model(*ARGS, rate=9.0)["y"])
    assert_same(call(traced, *ARGS)["y"], model(*ARGS)["y"])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (ARGS[:2], {}, "missing a required argument: 'p'"),
        (ARGS, {"scales": 2}, "did you mean 'scale'"),
        ((*ARGS, 3), {}, "scale was fixed as 2"),
        (ARGS, {"rate": 0.1}, "rate was fixed as 0.5"),
        ((X, [], ARGS[2]), {}, "layers must be a list of 1, not a list of 0"),
        ((*ARGS[:2], {"v": X}), {}, r"p must be a dict with the keys \['w'\]"),
        (([1.0], *ARGS[1:]), {}, "x must be a NumPy array"),
    ],
)
def test_a_call_that_does_not_fit(args, kwargs, message):
    with pytest.raises(InputError, match=message):
        trace(model, ARGS, {}).flatten(args, kwargs)


def test_signature_keys():
    def key(*args, **kwargs):
        return signature_key(lambda x, y=0: x, args, kwargs)

    assert key(X, 1.0) == key(X + 1, y=2.0) == key(y=3.0, x=X)
    others = [1, 2, True, 1.0, np.float64(1), np.array(1.0), None, "a", [X], (X,), {"a": X}, X, X.T]
    assert len({key(X, other) for other in others}) == len(others)


def test_bad_arguments():
    loop = []
    loop.append(loop)
    for bad in (object(), X.astype("c8"), np.ma.array(X), loop):
        with pytest.raises(InputError):
            trace(lambda x: x, (bad,), {})
    for dtype, shape in (("f4", (-1,)), ("f4", "n"), ("c8", ()), ("nothing", ())):
        with pytest.raises(InputError, match="Spec"):
            Spec(dtype, shape)


def test_symbols_can_be_pinned():
    specs = (Spec("f4", ("n", "m")),)
    assert trace(np.exp, specs, {}, {"n": 2}).graph.symbols == ["m"]
    with pytest.raises(OptionError, match="they are 'm', 'n'"):
        trace(np.exp, specs, {}, {"k": 2})


def test_in_place_operators_reach_every_name_of_an_array():
    def function(x):
        y = alias = x * 2
        total = kept = y.sum()
        y += np.ones(3)
        np.maximum(y, 4, out=y)
        total += 1
        return y, alias, total, kept

    for actual, expected in zip(call(trace(function, (X,), {}), X), function(X), strict=True):
        assert_same(actual, expected)


def changes_its_input(x):
    view = x[0]
    view += 1


def changes_the_kind(x):
    y = x.astype(int)
    y += 0.5


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_its_input, "never changed in place"),
        (changes_the_kind, "cannot be stored in place"),
        (lambda x: x if x.sum() > 0 else -x, "use np.where"),
        (lambda x: math.sqrt(x.sum()), "float"),
        (lambda x: np.float32(x), "conversion to a NumPy array"),
        (lambda x: X[x.argmax(1)], r"np.take\(table, indices\)"),
        (lambda x: x[x[0] > 0], "the sizes 2 and 3 differ"),
        (lambda x: x[2], "index 2 is out of range"),
        (lambda x: np.roots(x), "numpy.roots: it is not supported"),
        (lambda x: x.tobytes(), "tobytes is not supported"),
        (lambda x: x.cumsum(where=True), "'where'"),
        (lambda x: x.sum(2), "axis 2 is out of range"),
        (lambda x: x + x.T, r"\[2, 3\] and \[3, 2\] do not broadcast"),
        (lambda x: x @ x, "cannot multiply"),
        (lambda x: x.astype("i1") + 300, "out of bounds"),
        (lambda x: {}["key"], "KeyError"),
    ],
)
def test_refusals_name_the_line(function, message):
    with pytest.raises(ModelError, match=rf"^test_tracing.py:\d+: .*{message}"):
        trace(function, (X,), {})


def test_a_trace_leaves_nothing_behind():
    names, leaked = dict(vars(np)), []
    trace(lambda x: leaked.append(x) or x, (X,), {})
    assert all(getattr(np, name) is x for name, x in names.items())
    assert is_traced([leaked], {}) and not is_traced(ARGS, {})
    with pytest.raises(ModelError, match="outside its own trace"):
        trace(lambda x: x + leaked[0], (X,), {})


def test_a_long_chain():
    def chain(x):
        for _ in range(3000):
            x = -x
        return x

    assert_same(call(trace(chain, (X,), {}), X), X)
