from collections import namedtuple

import numpy as np
import onnx
import pytest

import saturant as st
from tests.api import models
from tests.api.models import normal

X, W, BIAS = normal(40, 48), normal(48, 50), normal(50)
TARGETS = pytest.mark.parametrize("target", ["cpu", "reference"])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def dense():
    return models.parse("""
        dense (float[n, k] x, float[k, m] w, float[m] "odd:0") => (float[n, m] y) {
            product = MatMul (x, w)
            y = Add (product, "odd:0")
        }""")


@TARGETS
def test_bound_inputs_are_copied_and_pin_their_symbols(target):
    program, w = st.compile(dense(), {"x": X}, target=target), W.copy()
    view = w.view()
    view.flags.writeable = False
    bound = program.bind(w=view)
    w[:] = 0
    assert [(x.name, x.shape) for x in bound.inputs] == [("x", ("n", 48)), ("odd:0", (50,))]
    assert (bound.plan.sizes, bound.plan.assumed) == ({"n": 40}, ())
    close(bound(X, BIAS), X @ W + BIAS)
    chained = bound.bind({"odd:0": BIAS})
    close(chained(x=X[:3]), X[:3] @ W + BIAS)
    close(chained.run(None, {"x": X})[0], X @ W + BIAS)
    close(chained.bind(x=X)(), X @ W + BIAS)
    close(program(X[:, :7], W[:7], BIAS), X[:, :7] @ W[:7] + BIAS)


def test_binding_gives_the_plan_of_closing_over():
    bound = st.compile(lambda x, w: np.tanh(x @ (w * w)), (X, W)).bind(w=W)
    closed = st.compile(lambda x: np.tanh(x @ (W * W)), X)
    assert bound.plan.summary == closed.plan.summary
    assert bound.plan.summary.kernels == 1
    np.testing.assert_array_equal(bound(X), closed(X))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ww": W}, "no input 'ww'.*did you mean 'w'"),
        ({"w": W.astype(float)}, "'w' must have dtype float32"),
        ({"w": BIAS}, "'w' must have rank 2"),
        ({"w": W, "odd:0": BIAS[:3]}, "'odd:0' must have size m"),
        ({"w": None}, "'w' must be an array"),
        ({3: W}, "no input 3"),
        ([W], "by name"),
    ],
)
def test_what_does_not_fit_is_refused(values, message):
    with pytest.raises(st.InputError, match=message):
        st.compile(dense(), target="reference").bind(values)


@TARGETS
def test_the_conditions_of_a_model_hold_for_bound_inputs(target):
    program, ids = st.compile(models.embedding(), target=target), np.array([[1], [6]])
    close(program.bind(mask=ids)(ids), program(ids, ids))
    with pytest.raises(st.InputError, match="'mask'"):
        program.bind(mask=np.ones((1, 65), np.int64))
    with pytest.raises(st.InputError, match="out of range"):
        program.bind(ids=ids + 1)(ids)
    with pytest.raises(st.InputError, match="twice"):
        program.bind({"ids": ids}, ids=ids)


@pytest.mark.parametrize("size", [0, 1, 3])
def test_any_size_may_be_pinned(size):
    def f(x, y):
        return np.concatenate([x.T.reshape(-1), (x * y[:, None]).sum(0)]) * np.float32(0.5)

    specs = st.Spec("float32", ("n", 4)), st.Spec("float32", ("n",))
    x, y = normal(size, 4), normal(size)
    close(st.compile(f, specs).bind(y=y)(x), f(x, y))


def test_a_traced_function_loses_the_bound_arguments():
    def f(p, x, scale, flip=False):
        return {"y": (x @ p["w"] + p["biases"][0] - p["biases"][1]) * scale}

    p = {"w": W, "biases": [BIAS, -BIAS]}
    program, expected = st.compile(f, (p, X, 2.0), target="reference"), f(p, X, 2.0)["y"]
    close(program.bind(p=p)(X, 2.0)["y"], expected)
    close(program.bind(p=p).bind(scale=2.0)(x=X, flip=False)["y"], expected)
    part = program.bind({"p['w']": W, "p['biases'][0]": BIAS})
    close(part({"biases": [-BIAS]}, X, 2.0)["y"], expected)
    close(part.bind({"p['biases'][1]": -BIAS})(X, 2.0)["y"], expected)
    for values in ({"flip": True}, {"p": {"w": W}}, {"p": p, "p['w']": W}, {"x": 1.0}):
        with pytest.raises(st.InputError):
            program.bind(values)


def test_a_named_tuple_takes_none_for_a_bound_field():
    Pair = namedtuple("Pair", "x w")
    program = st.compile(lambda pair: pair.x @ pair.w, (Pair(X, W),), target="reference")
    close(program.bind({"pair.w": W})(Pair(X, None)), X @ W)


def test_later_changes_to_a_closure_do_not_reach_a_bound_program():
    weights = W.copy()
    program = st.compile(lambda x, bias: x @ weights + bias, (X, BIAS))
    weights[:] = 0
    close(program.bind(bias=BIAS)(X), X @ W + BIAS)


@pytest.mark.parametrize("folded", ["Identity", "Tanh"])
def test_binding_needs_neither_the_file_nor_a_cold_compile(folded, tmp_path):
    text = f"""g (float[n, 48] x, float[50] bias) => (float[n, 50] y) {{
        v = {folded} (w)
        product = MatMul (x, v)
        biased = Add (product, bias)
        y = Softmax (biased)
    }}"""
    onnx.save(models.parse(text, w=W), path := tmp_path / "model.onnx")
    programs = [st.compile(path), st.compile(path)]
    path.unlink()
    for program in programs:
        bound = program.bind(bias=BIAS)
        close(bound(X), program(X, BIAS))
        assert bound.plan.summary.kernels == program.plan.summary.kernels


def test_layers_that_share_a_lowering_keep_their_own_tensors():
    model, x = models.layers(4), normal(3, 24) / 8
    program = st.compile(model, without="multiply-in-prologue")
    assert program.plan.summary.distinct_kernels < program.plan.summary.kernels
    expected = st.compile(model, target="reference")(x)
    close(program(x), expected)
    close(program.bind(h0=x)(), expected)


def test_a_program_with_folded_constants_keeps_its_counts_and_its_checks_of_lengths():
    def scaled(column, table, shift):
        kept = st.jagged.flip_and_truncate(column, 2, "flip_before")
        return np.tanh(table)[kept.values] + shift, kept.lengths

    column, table = st.Jagged.from_rows([[1, 2, 3], [], [4]]), BIAS[:5]
    once = st.compile(scaled, (column, table, np.float32(0))).bind(table=table)
    twice = once.bind(shift=np.float32(2))
    values, lengths = twice(st.Jagged.from_rows([[0], [4, 1, 2]]))
    close(values, np.tanh(table)[[0, 2, 1]] + 2)
    assert lengths.tolist() == [1, 2]
    with pytest.raises(st.InputError, match="add up to 3, but there are 2 values"):
        twice(st.Jagged([1, 2], [3]))
