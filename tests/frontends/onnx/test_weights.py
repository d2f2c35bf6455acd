"""Large initialisers are read past protobuf, to the same effect."""

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16, int4

from saturant.frontends.onnx import load
from saturant.frontends.onnx.files import read_model
from saturant.graph.errors import ModelError
from tests.frontends.onnx.models import model

COUNT = 40_000


def with_weights(*dtypes):
    casts = " ".join(f"c{n} = Cast<to=1>(w{n})" for n in range(len(dtypes)))
    terms = ", ".join(f"c{n}" for n in range(len(dtypes)))
    built = model(f"float[2, {COUNT // 2}] x", f"{casts} y = Sum(x, {terms})")
    for number, dtype in enumerate(dtypes):
        values = np.random.default_rng(number).integers(0, 4, (2, COUNT // 2)).astype(dtype)
        built.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{number}"))
    return built


def test_a_file_gives_the_graph_that_its_model_gives(tmp_path):
    built = with_weights(np.float32, np.int8, np.bool_, bfloat16, int4)
    onnx.save(built, path := tmp_path / "model.onnx")
    assert read_model(path, weights := []).ByteSize() < 1000
    assert len(weights) == 5
    assert load(path).nodes == load(built).nodes  # A constant's node holds its digest.


@pytest.mark.parametrize("kept", [1, 50, COUNT, -1])
def test_a_truncated_file_is_refused(kept, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(with_weights("f").SerializeToString()[:kept])
    with pytest.raises(ModelError, match="truncated"):
        load(path)


def test_bytes_that_do_not_fit_the_shape_are_refused(tmp_path):
    built = with_weights("f")
    built.graph.initializer[0].raw_data += b"\0"
    onnx.save(built, path := tmp_path / "model.onnx")
    with pytest.raises(ModelError, match=r"initialiser 'w0'.*cannot be read"):
        load(path)
