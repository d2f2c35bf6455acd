"""The options of onnxruntime's sessions that change results are honoured, or else refused."""

import numpy as np
import onnx
import onnxruntime
import pytest

import saturant as st
from tests.api import models

W, OTHER = models.normal(3, 3), models.normal(3, 3) + 1
FEEDS = {"x": models.normal(2, 3)}
both = pytest.mark.parametrize("library", [st, onnxruntime])


def product():
    model = models.parse("g (float[n, 3] x) => (float[n, 3] y) { y = MatMul (x, w) }", w=W)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


@pytest.fixture
def path(tmp_path):
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(product(), tmp_path / "m.onnx", **external)
    return tmp_path / "m.onnx"


def value(array):
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def assert_multiplies_by(weight, source, options, target="reference"):
    (y,) = st.InferenceSession(source, options, target=target).run(None, FEEDS)
    np.testing.assert_allclose(y, FEEDS["x"] @ weight, atol=1e-5)


@both
def test_an_added_initialiser_replaces_the_models(library, path):
    options, held = library.SessionOptions(), value(OTHER)
    options.add_initializer("w", held)
    options.add_initializer("of another model", held)
    model = product()
    for source in (path, model.SerializeToString(), model):
        assert_multiplies_by(OTHER, source, options)
    assert model == product()


def test_an_added_initialiser_and_the_models_own_are_cached_apart(path):
    options = st.SessionOptions()
    options.add_initializer("w", OTHER)
    for weight, given in ((W, None), (OTHER, options), (W, onnxruntime.SessionOptions())):
        assert_multiplies_by(weight, path, given, "cpu")


@both
def test_external_data_comes_from_arrays_from_memory_or_from_a_folder(library, path):
    arrays, memory, folder = (library.SessionOptions() for _ in range(3))
    held, data = value(OTHER), OTHER.tobytes()
    arrays.add_external_initializers(["w"], [held])
    memory.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])
    key = "session.model_external_initializers_file_folder_path"
    folder.add_session_config_entry(key, str(path.parent))
    for weight, options in ((OTHER, arrays), (OTHER, memory), (W, folder)):
        assert_multiplies_by(weight, path.read_bytes(), options)
    assert_multiplies_by(OTHER, path, arrays)


@both
@pytest.mark.parametrize(("by", "key"), [("name", "n"), ("denotation", "data_batch")])
def test_a_free_dimension_is_pinned(library, by, key):
    options = library.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{by}")(key, 5)
    session = st.InferenceSession(product().SerializeToString(), options, target="reference")
    assert session.get_inputs()[0].shape == [5, 3]
    with pytest.raises(st.InputError):
        session.run(None, FEEDS)


@both
def test_what_cannot_be_replaced_is_refused(library, path, tmp_path):
    st.compile(path).save(tmp_path / "saved")
    st.InferenceSession(tmp_path / "saved", library.SessionOptions())
    options, held = library.SessionOptions(), value(OTHER[:2].copy())
    options.add_initializer("w", held)
    with pytest.raises(st.OptionError, match=r"'w' is float32\[3, 3\].*float32\[2, 3\]"):
        st.InferenceSession(path, options)
    with pytest.raises(st.OptionError, match="replace 'w', which needs the ONNX model"):
        st.InferenceSession(tmp_path / "saved", options)
    options = library.SessionOptions()
    options.add_external_initializers(["absent"], [held])
    with pytest.raises(st.OptionError, match="absent"):
        st.InferenceSession(path, options)


@both
def test_options_that_only_tune_are_accepted_and_left_as_they_were(library, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    options = library.SessionOptions()
    options.optimized_model_filepath, options.enable_profiling = "optimised.onnx", True
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CUDAExecutionProvider", {"gpu_mem_limit": 1}), "CPUExecutionProvider"]
    session = st.InferenceSession(
        path, options, providers, target="reference", disabled_optimizers=["ConstantFolding"]
    )
    session.run(None, FEEDS, onnxruntime.RunOptions())
    assert (options.optimized_model_filepath, options.enable_profiling) == ("optimised.onnx", True)
    assert sorted(x.name for x in path.parent.iterdir()) == ["m.onnx", "w.bin"]


def test_a_run_that_is_terminated_or_has_an_adapter_is_refused(path, tmp_path):
    session, options = st.InferenceSession(path, target="reference"), onnxruntime.RunOptions()
    options.terminate = True
    with pytest.raises(st.Error, match="terminate"):
        session.run(None, FEEDS, options)
    written, adapter = onnxruntime.AdapterFormat(), onnxruntime.LoraAdapter()
    written.set_parameters({"w": value(OTHER)})
    written.export_adapter(str(tmp_path / "adapter"))
    adapter.Load(str(tmp_path / "adapter"))
    options.terminate = False
    options.add_active_adapter(adapter)
    with pytest.raises(st.OptionError, match="LoRA adapter"):
        session.run(None, FEEDS, options)
