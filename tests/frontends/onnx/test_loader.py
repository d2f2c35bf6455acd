"""Files, graph structure and refusals."""

import contextlib
import random

import numpy as np
import onnx
import pytest

from saturant.frontends.onnx import load
from saturant.graph.errors import ModelError, OptionError
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.test_symbolic import BODIES, PRELUDE
from tests.frontends.running import assert_same, run

W = np.arange(3, dtype=np.float32)


def with_weight():
    built = model("float[3] x, float[3] w", "y = Add(x, w)")
    built.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    return built


def test_an_initialiser_that_is_also_an_input_is_a_constant():
    assert_same(run(load(with_weight()), [W])[0], 2 * W)


def test_nodes_in_any_order():
    assert_same(run(load(model("float[3] x", "y = Neg(a) a = Add(x, x)")), [W])[0], -2 * W)


def test_symbols():
    built = model("float[batch, ?, 3] x", "y = Neg(x)")
    assert load(built).symbols == ["batch", "x.1"]
    assert load(built, {"x.1": 2}).symbols == ["batch"]
    with pytest.raises(OptionError, match=r"they are 'batch', 'x\.1'; did you mean 'batch'"):
        load(built, {"bach": 2})
    with pytest.raises(OptionError, match="whole number"):
        load(built, {"batch": -1})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "a = ImageDecoder(x) b = ImageDecoder(a) [c] y = my.Op(b)",
            r"unsupported operators: ImageDecoder \(node 'a' and 1 more\), my.Op \(node 'c'\)",
        ),
        ("y = Add(x, ghost)", "node 'y' reads the undefined value 'ghost'"),
        ("a = Neg(x)", "the value 'y' is undefined"),
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "a second time"),
        ("y = Add(x)", "Add node 'y': it has 1 inputs"),
        ("y = Neg<flavour = 1>(x)", "the attribute 'flavour' is not supported"),
        ("y = Softmax<axis = 1.5>(x)", "'axis' is not of type INT"),
        ("y = Concat(x, x)", "the attribute 'axis' is missing"),
        ("y = Cast<to = 14>(x)", "dtype complex64 is not supported"),
        (ints(p=[1, 1]) + ' y = Pad<mode = "odd">(x, p)', "mode='odd' is not supported"),
        (ints(i=3) + " y = Gather(x, i)", "index 3 is out of range"),
        (ints(t=[2, -1]) + " y = Reshape(x, t)", "Reshape node 'y'"),
        ("y = Gelu(x)", "opset 18 has no such operator"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(ModelError, match=message):
        load(model("float[3] x", body))


def test_bad_files(tmp_path):
    whole = with_weight().SerializeToString()
    (tmp_path / "folder").mkdir()
    for name, data in {"empty": b"", "cut": whole[:-20], "text": b"hello, world\n"}.items():
        (tmp_path / name).write_bytes(data)
    problems = {
        "absent": "no such file",
        "folder": "a folder",
        "empty": "is empty",
        "cut": "truncated",
        "text": "not an ONNX model",
    }
    for name, problem in problems.items():
        with pytest.raises(ModelError, match=f"{name}: .*{problem}"):
            load(tmp_path / name)


@pytest.mark.parametrize(
    ("location", "problem"),
    [
        ("w.bin", None),
        ("../w.bin", "outside the model's folder"),
        ("{outside}/w.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("short.bin", "truncated"),
        ("absent.bin", "missing"),
    ],
)
def test_external_data(tmp_path, location, problem):
    folder, built = tmp_path / "model", with_weight()
    folder.mkdir()
    for path in (tmp_path / "w.bin", folder / "w.bin"):
        path.write_bytes(W.tobytes())
    (folder / "short.bin").write_bytes(b"1")
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    location = location.format(outside=tmp_path)
    onnx.external_data_helper.set_external_data(built.graph.initializer[0], location)
    built.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(built.SerializeToString())
    with pytest.raises(ModelError, match=problem) if problem else contextlib.nullcontext():
        assert_same(run(load(folder / "m.onnx"), [W])[0], 2 * W)


def test_a_damaged_file_loads_or_is_refused(tmp_path):
    rng, path, refused = random.Random(0), tmp_path / "m.onnx", 0
    for body in BODIES * 10:
        data = bytearray(model("float[n, m, 4] x", PRELUDE + body).SerializeToString())
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 3, 255, rng.randrange(256)])
        path.write_bytes(data)
        try:
            load(path)
        except ModelError:
            refused += 1
    assert 0 < refused < len(BODIES) * 10
