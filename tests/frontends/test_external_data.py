"""External data may lie where the Hugging Face cache puts it, and nowhere else outside."""

import os

import numpy as np
import onnx
import pytest

import saturant as st
from tests.api import models

W, X = models.normal(3, 3), models.normal(2, 3)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def snapshot(hub, inner, location="model.onnx_data"):
    """The path of a model that links to its blob, and the folder of blobs."""
    model = models.parse("g (float[n, 3] x) => (float[n, 3] y) { y = MatMul (x, w) }", w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    blobs, path = hub / "repo" / "blobs", hub / "repo" / "snapshots" / "rev" / inner / "model.onnx"
    link(path, write(blobs / "graph", model.SerializeToString()))
    return path, blobs


@pytest.mark.parametrize(("inner", "is_shared"), [("", False), ("onnx", False), ("onnx", True)])
def test_a_model_and_its_data_may_both_be_links_to_blobs(tmp_path, inner, is_shared):
    path, blobs = snapshot(tmp_path, inner)
    data = tmp_path / "blobs" / "ab" / "abcd" if is_shared else blobs / "data"
    if is_shared:
        link(blobs / "data", data)
    link(path.with_name("model.onnx_data"), blobs / "data")
    for weight, is_cached in ((W, False), (W, True), (W + 1, False)):
        write(data, weight.tobytes())
        program = st.compile(path)
        assert program.plan.cached == is_cached
        np.testing.assert_allclose(program(X), X @ weight, atol=1e-5)


@pytest.mark.parametrize(
    "location", ["../../blobs/data", "{blobs}/data", "away", "twice", "up/data"]
)
def test_any_other_way_out_is_refused(tmp_path, location):
    path, blobs = snapshot(tmp_path, "", location.format(blobs=tmp_path / "repo" / "blobs"))
    write(blobs / "data", W.tobytes())
    secret = write(tmp_path / "secret", W.tobytes())
    link(path.with_name("away"), secret)
    link(blobs / "away", secret)
    link(path.with_name("twice"), blobs / "away")
    link(path.with_name("up"), blobs)
    with pytest.raises(st.ModelError, match="outside the model's folder"):
        st.compile(path)
