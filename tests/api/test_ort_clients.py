"""What onnxruntime's clients ask of a session, beside `run`."""

import queue
import sys
from types import ModuleType

import numpy as np
import onnx
import onnxruntime
import pytest

import saturant as st
from tests.frontends.onnx.contrib.nodes import normal, oracle
from tests.frontends.onnx.models import model
from tests.frontends.running import assert_same

X = normal(2, 3)
METADATA = "producer_name graph_name domain description graph_description version"


def described():
    body = "y = Mul(x, w) z = Concat<axis = 0>(x, x) t = Transpose(x)"
    built = model("float[batch, ?] x, float[3] w", body, outputs="y z t")
    built.graph.initializer.append(onnx.numpy_helper.from_array(normal(3), "w"))
    built.graph.output[1].CopyFrom(onnx.helper.make_tensor_value_info("z", 1, ["twice", None]))
    built.producer_name, built.domain, built.model_version = "exporter", "org.example", 3
    built.doc_string, built.graph.doc_string = "a model", "a graph"
    onnx.helper.set_model_props(built, {"vocabulary": "abc"})
    return built


def report(session):
    sides = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()[1:]
    metadata = session.get_modelmeta()
    return (
        [[(x.name, x.type, x.shape) for x in side] for side in sides],
        [getattr(metadata, name) for name in (*METADATA.split(), "custom_metadata_map")],
    )


def test_it_reports_a_model_as_onnxruntime_does(tmp_path):
    onnx.save(built := described(), path := tmp_path / "model.onnx")
    session = st.InferenceSession(path, None, ["CPUExecutionProvider"], target="reference")
    path.unlink()
    assert report(session) == report(oracle(built))
    assert session._model_path == str(path)
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    session.set_providers(["CPUExecutionProvider"], [{}])


@pytest.mark.slow
def test_a_saved_program_keeps_that(tmp_path):
    st.compile(built := described()).save(path := tmp_path / "model.saturant")
    assert report(st.InferenceSession(path)) == report(oracle(built))


def test_inputs_and_outputs_may_be_bound():
    session = st.InferenceSession(described().SerializeToString(), target="reference")
    binding, x, z = session.io_binding(), X.copy(), np.zeros((4, 3), "f")
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("t")
    binding.bind_output("z", "cpu", 0, onnx.TensorProto.FLOAT, z.shape, z.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same(z, np.tile(x, (2, 1)))
        assert_same(binding.copy_outputs_to_cpu()[0], x.T)
    binding.bind_ortvalue_input("x", binding.get_outputs()[1])
    with pytest.raises(st.InputError, match=r"'z' is float32\[8, 3\], but was bound as float32\[4"):
        session.run_with_iobinding(binding)
    with pytest.raises(st.InputError, match="there is no output 'x'"):
        binding.bind_output("x")
    with pytest.raises(st.OptionError, match="not of 'cuda'"):
        binding.bind_output("t", "cuda")


def test_one_call_makes_a_client_use_saturant(monkeypatch):
    monkeypatch.setitem(sys.modules, "client", client := ModuleType("client"))
    exec("from onnxruntime import InferenceSession, IOBinding", vars(client))
    theirs, data = client.InferenceSession, described().SerializeToString()
    with st.replace_onnxruntime(target="reference"):
        session = client.InferenceSession(data, onnxruntime.SessionOptions())
        assert isinstance(session, onnxruntime.InferenceSession)
        assert session.program.plan.target == "reference"
        (binding := client.IOBinding(session)).bind_cpu_input("x", X)
        binding.bind_output("t")
        session.run_with_iobinding(binding, onnxruntime.RunOptions())
        assert_same(binding.copy_outputs_to_cpu()[0], X.T)
    assert client.InferenceSession is onnxruntime.InferenceSession is theirs
    with pytest.raises(st.OptionError, match="did you mean 'threads'"):
        st.replace_onnxruntime(thread=1)


def test_the_other_ways_to_run():
    built = model("float[n, 3] x, float s", "y = Mul(x, s)")
    session = st.InferenceSession(built.SerializeToString(), target="reference")
    for scale in (np.float32([2]), [2.0]):
        assert_same(session.run(None, {"x": X, "s": scale})[0], X * 2)
    feeds = {"x": X, "s": np.array(2, "f")}
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in feeds.items()}
    assert_same(session.run_with_ort_values(None, values)[0].numpy(), X * 2)
    answers = queue.SimpleQueue()
    session.run_async(None, feeds, lambda *answer: answers.put(answer), "mine")
    (y,), *rest = answers.get()
    assert_same(y, X * 2)
    assert rest == ["mine", ""] and session.end_profiling() == ""
    session.run_async(None, {"x": X}, lambda *answer: answers.put(answer), None)
    assert answers.get() == ([], None, "missing input 's'")


def test_a_file_in_onnxruntimes_own_format_is_named(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.ort"), 4
    onnxruntime.InferenceSession(model("float[3] x", "y = Relu(x)").SerializeToString(), options)
    with pytest.raises(st.ModelError, match="onnxruntime's own format"):
        st.InferenceSession(tmp_path / "m.ort")
