"""`saturant.onnx_backend`, where a call decides what a program must know."""

import numpy as np
import onnx
import pytest

import saturant as st
from saturant import onnx_backend
from tests.frontends.onnx.models import model
from tests.frontends.onnx.regions import branch
from tests.frontends.onnx.test_loader import W, with_weight
from tests.frontends.running import assert_same

X = np.arange(6, dtype=np.float32)


def prepare(built, compiles=None):
    progress = None if compiles is None else lambda step: compiles.extend([step] * (step == "load"))
    return onnx_backend.prepare(built, target="reference", progress=progress)


def test_inputs_and_outputs_by_position_or_by_name():
    prepared = prepare(model("float[n] x", "y = Neg(x) z = Abs(x)", outputs="y z"))
    for inputs in (X, [X], {"x": X}):
        assert_same(prepared.run(inputs)[0], -X)
        assert_same(prepared.run(inputs)["z"], X)
    for inputs, message in (([], "missing input 'x'"), ({"x": X, "w": X}, "no input 'w'")):
        with pytest.raises(st.InputError, match=message):
            prepared.run(inputs)


def test_each_shape_is_compiled_once():
    prepared = prepare(model("float[6] x, int64[2] s", "y = Reshape(x, s)"), compiles := [])
    for shape in ([2, -1], [-1, 2], [2, -1]):
        assert_same(prepared.run([X, np.int64(shape)]).y, X.reshape(shape))
    assert len(compiles) == 2


def test_a_shape_inside_a_branch():
    body = f"y = {branch('a = ReduceSum(x, s)', 'b = Neg(x)')}(c)"
    prepared = prepare(model("float[2, 3] x, int64[1] s, bool c", body))
    x = X.reshape(2, 3)
    assert_same(prepared.run([x, np.int64([1]), np.True_]).y, x.sum(1, keepdims=True))


def test_an_initialiser_that_is_an_input_may_be_fed():
    prepared = prepare(with_weight())
    assert_same(prepared.run({"x": W, "w": W + 1}).y, 2 * W + 1)
    assert_same(prepared.run([W]).y, 2 * W)
    with pytest.raises(st.InputError, match="'w' must have dtype float32, but has dtype float64"):
        prepared.run({"x": W, "w": np.ones(3)})


def test_an_input_with_no_rank():
    prepared = prepare(model("float[] x", "y = Transpose(x)"))
    for x in (X, X.reshape(2, 3), X[0]):
        assert_same(prepared.run([x]).y, x.T)


def test_one_node():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_same(onnx_backend.run_node(node, [X, np.float32(2)]).y, X.clip(None, 2))


def test_what_it_supports():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:0")
    assert onnx_backend.is_compatible(with_weight())
    assert not onnx_backend.is_compatible(model("float[3] x", "y = ImageDecoder(x)"))
