"""Models of onnxruntime's own operators, and onnxruntime as their oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import saturant as st
from tests.frontends.running import assert_same

TARGETS = ["reference", pytest.param("cpu", marks=pytest.mark.slow)]
_STANDARD = {schema.name for schema in onnx.defs.get_all_schemas()}
_STANDARD -= {"Attention", "DequantizeLinear", "Gelu", "QuantizeLinear", "RotaryEmbedding"}
_STANDARD.add("SimplifiedLayerNormalization")


def normal(*shape, dtype="f", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def octets(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype="u1")


def node(operator, inputs, outputs="y", **attributes):
    """The names are words, of which "-" is one that is omitted."""
    sides = ([name.strip("-") for name in side.split()] for side in (inputs, outputs))
    domain = "" if operator in _STANDARD else "com.microsoft"
    return helper.make_node(operator, *sides, domain=domain, **attributes)


def graph(nodes, feeds, weights=(), outputs=None, **shapes):
    """The inputs are as `feeds` has them, but for the `shapes` that are given."""
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), shapes.get(name, x.shape)
        )
        for name, x in feeds.items()
    ]
    names = outputs.split() if outputs else filter(None, nodes[-1].output)
    results = [onnx.ValueInfoProto(name=name) for name in names]
    constants = [numpy_helper.from_array(np.asarray(x), name) for name, x in dict(weights).items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    whole = helper.make_graph(nodes, "test", inputs, results, constants)
    return helper.make_model(whole, opset_imports=opsets, ir_version=10)


def oracle(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_agrees(program, model, feeds, tolerance=1e-5):
    """Gives onnxruntime's outputs."""
    expected = oracle(model).run(None, feeds)
    for ours, theirs in zip(program.run(None, feeds), expected, strict=True):
        assert_same(ours, theirs, 0, tolerance * np.abs(theirs).max(initial=1))
    return expected


def check(model, feeds, target="reference", tolerance=1e-5):
    return assert_agrees(st.compile(model, target=target), model, feeds, tolerance)
