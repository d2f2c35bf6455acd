"""Optimised models are standard ONNX, and onnxruntime computes the same from them."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import assume, given, reject, settings

import saturant as st
from benchmarks.workloads.workload import relative_error
from saturant.tools.generate.strategies import programs
from tests.api import models
from tests.api.models import normal
from tests.golden.architectures import ARCHITECTURES

Unimplemented = onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented


def runner(model, is_written=True):
    if is_written:
        onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} <= {""}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda feeds: session.run(None, feeds)


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("minilm", "resnet") else pytest.param(name, marks=pytest.mark.slow)
        for name in ARCHITECTURES
    ],
)
def test_architectures_keep_their_answers_and_their_heavy_operators(name):
    model, feeds = ARCHITECTURES[name]()
    written = st.optimize(model, feeds)
    assert relative_error(runner(written)(feeds), runner(model, False)(feeds)) < 1e-5
    for kind in ("Conv", "Softmax", "MaxPool"):
        assert operators(written)[kind] == operators(model)[kind]


def test_a_rule_of_the_user_serves_another_runtime(tmp_path):
    rules = tmp_path / "mine.egg"
    rules.write_text('(rewrite (Div (Sin a) (Cos a)) (Tan a) :name "make-tan" :ruleset rounding)')
    model = models.parse("f (float[n] x) => (float[n] y) { s = Sin(x) c = Cos(x) y = Div(s, c) }")
    assert operators(st.optimize(model)) == {"Sin": 1, "Cos": 1, "Div": 1}
    assert operators(st.optimize(model, rules=rules)) == {"Tan": 1}


def test_names_and_symbolic_dimensions_stay():
    model = models.embedding()
    written = st.optimize(model)
    assert written.graph.input == model.graph.input
    for batch, length in ((1, 1), (3, 9)):
        ids = np.arange(batch * length).reshape(batch, length) % 7
        feeds = {"ids": ids, "mask": ids % 2}
        np.testing.assert_allclose(runner(written)(feeds), runner(model, False)(feeds), rtol=1e-6)


def test_an_output_may_be_an_input_a_constant_or_another_output():
    x = normal(3)
    written = st.optimize(lambda x: (x * 1, np.ones(2, np.float32), x + x, x + x), (x,))
    for actual, expected in zip(runner(written)({"x": x}), (x, [1, 1], x + x, x + x), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("options", [{"cost": "memory"}, {"cost": "measured"}, {"max_memory": 1}])
def test_costs_that_belong_to_saturant_are_refused(options):
    with pytest.raises(st.OptionError, match="another runtime"):
        st.optimize(models.pair(), **options)


def test_what_onnx_cannot_say_is_named():
    with pytest.raises(st.ModelError, match=r"Sorted .* cannot be written"):
        st.optimize(lambda x: np.sort(x), (normal(3),))


def test_atan2_is_written_with_its_zeros_and_infinities():
    sizes = np.float32([0, 1e-42, 1e-20, 0.5, 1, 3, 1e30, np.inf, np.nan])
    y, x = map(np.ravel, np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2))
    (actual,) = runner(st.optimize(lambda y, x: np.arctan2(y, x), (y, x)))({"y": y, "x": x})
    expected = np.arctan2(y, x)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-37)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_metadata_and_declared_sizes_stay():
    text = "net (float[?, n] x) => (float[?, twice] y) { y = Concat <axis = 1> (x, x) }"
    model = models.parse(text)
    model.doc_string, model.model_version = "a classifier", 7
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    written = st.optimize(model)
    assert (written.doc_string, written.model_version) == ("a classifier", 7)
    assert written.metadata_props == model.metadata_props
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    assert runner(written)({"x": normal(2, 3)})[0].shape == (2, 6)
    (pinned,) = st.optimize(model, shapes={"n": 3}).graph.output
    assert pinned.type.tensor_type.shape.dim[1].dim_value == 6


def is_undefined(graph):
    """ONNX says nothing of a float too large for an integer, an integer over 0, or 0 ** -1."""
    kinds = [node.type.dtype.numpy.kind for node in graph.nodes]
    return any(
        kind in "iu"
        and (
            node.op.name in ("Div", "FloorDiv", "Mod", "Fmod", "Pow")
            or (node.op.name == "Cast" and kinds[node.inputs[0]] == "f")
        )
        for node, kind in zip(graph.nodes, kinds, strict=True)
    )


@pytest.mark.slow
@settings(max_examples=max(settings().max_examples, 150))
@given(programs())
def test_generated_programs_keep_their_meaning(case):
    assume(not is_undefined(case.graph))
    try:
        run = runner(st.optimize(case.graph))
    except (st.ModelError, Unimplemented):
        reject()
    case.check(run)


@pytest.mark.parametrize(
    "body",
    [
        "q, s, z = DynamicQuantizeLinear(x) y = Cast<to = 1>(q)",
        "q = QuantizeLinear(x, one) y = Cast<to = 1>(q)",
        "z = Constant<value = int8 {-3}>() q = QuantizeLinear(x, one, z) y = Cast<to = 1>(q)",
    ],
)
def test_quantising_saturates_in_another_runtime(body):
    one = "one = Constant<value = float {1}>()"
    model = models.parse(f"g (float[3] x) => (float[3] y) {{ {one} {body} }}")
    original, written = runner(model, is_written=False), runner(st.optimize(model))
    for x in np.float32([[-3, 3, 1], [-500, 256, 300]]):
        np.testing.assert_array_equal(written({"x": x}), original({"x": x}))


@pytest.mark.parametrize(
    "name",
    ["q4_0", *(pytest.param(x, marks=pytest.mark.slow) for x in ("int4", "q8_0", "q4_k", "q6_k"))],
)
def test_weights_in_blocks_stay_small(name):
    encoding, ids = st.encoding(name), np.array([3, 0, 127])
    data = np.random.default_rng(0).integers(
        0, 256, (128, 256 // encoding.block * encoding.block_bytes), np.uint8
    )
    data[:, 1::2] &= 0x3F  # So every scale is below 2.
    weights = encoding.decode(data)

    def tied(ids):
        table = encoding.decode(data, coarse=True)
        return np.take(table, ids, axis=0) @ table.T

    written = st.optimize(tied, (ids,))
    assert sum(len(x.raw_data) for x in written.graph.initializer) < 1.1 * data.size
    assert relative_error(runner(written)({"ids": ids}), [weights[ids] @ weights.T]) < 1e-5
