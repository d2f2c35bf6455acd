"""Programs as files and as pickles."""

import enum
import os
import pickle
import shutil
import struct
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, strategies

import saturant as st
from saturant.backends.cpu import host
from saturant.cli.app import execute
from saturant.graph.schedule import Policy
from saturant.runtime.formats import codec, programs
from tests.api import models
from tests.frontends.jagged.running import column, lists

X = models.normal(5, 24)
Pair = namedtuple("Pair", "low high")


class Mode(enum.Enum):
    up = 1
    down = 2


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    program, path = (
        st.compile(models.layers()),
        tmp_path_factory.mktemp("saved") / "layers.saturant",
    )
    program.save(path)
    return program, path


@pytest.mark.parametrize("options", [{}, {"mmap": False}, {"mmap": True}, {"threads": 3}])
def test_a_loaded_program_is_the_saved_one(layers, options):
    program, path = layers
    loaded = st.load(path, **options)
    np.testing.assert_array_equal(loaded(h0=X), program(X))
    assert (loaded.inputs, loaded.outputs) == (program.inputs, program.outputs)
    assert loaded.plan.launches == program.plan.launches


def test_loading_imports_no_compiler(layers):
    script = (
        "import sys, numpy as np, saturant as st\n"
        "print(st.load(sys.argv[1])(np.ones((2, 24), np.float32)).shape)\n"
        "print(*sorted({'egglog', 'onnx', 'torch', 'saturant.engine'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, layers[1]], capture_output=True, text=True)
    assert done.stdout == "(2, 24)\n\n", done.stderr


def test_a_mapped_file_may_be_replaced_and_saved_again(layers, tmp_path):
    layers[0].save(path := tmp_path / "program")
    loaded = st.load(path, mmap=True)
    st.compile(models.pair()).save(path)
    loaded.save(path)
    np.testing.assert_array_equal(st.load(path)(X), layers[0](X))
    assert os.listdir(tmp_path) == ["program"]


def test_a_loaded_program_binds(tmp_path):
    st.compile(models.pair()).save(tmp_path / "pair")
    total, _ = st.load(tmp_path / "pair").bind(right=np.ones((2, 3), np.float32))(X[:2, :3])
    np.testing.assert_array_equal(total, X[:2, :3] + 1)


def test_a_loaded_program_is_compiled_again_with_its_cost_and_budget(tmp_path):
    options = {"cost": "memory + 2*flops", "budget": st.Budget(seconds=np.inf), "debug": "memory"}
    st.compile(models.pair(), **options).save(tmp_path / "pair")
    bound = st.load(tmp_path / "pair").bind(right=np.ones((2, 3), np.float32))
    kept = bound.origin.options
    assert kept["cost"] == {"memory": 1, "flops": 2}
    assert (kept["budget"]["seconds"], kept["debug"]) == (np.inf, ("memory",))


def test_a_function_keeps_its_way_of_being_called():
    unused = object()

    def function(ids, limits, *, scale=2.0, mode=Mode.up, fold=np.sum, spare=unused):
        cut = st.jagged.flip_and_truncate(ids["clicks"], limits.high, "flip_before")
        order = np.argsort(cut.values * (1 if mode is Mode.up else -1))
        return {"cut": cut, "both": Pair(order, fold(limits.low) * scale), "note": "text"}

    example = {"clicks": column(6)}, Pair(np.arange(3), 2)
    program = pickle.loads(pickle.dumps(st.compile(function, example)))
    call = {"clicks": column(40, 1)}, Pair(np.arange(4), 2)
    result = program(*call, mode=Mode.up, fold=np.sum)
    assert lists(result) == lists(st.compile(function, example, target="reference")(*call))
    assert result["both"].high == 12
    for wrong in ({"mode": Mode.down}, {"fold": np.max}, {"spare": None}):
        with pytest.raises(st.InputError, match="was fixed as"):
            program(*call, **wrong)


def test_a_module_keeps_its_way_of_being_called(tmp_path):
    torch = pytest.importorskip("torch")

    class Module(torch.nn.Module):
        def forward(self, x, more):
            return {"sum": x + more["y"], "pair": Pair(x * 2, torch.igamma(x, x))}

    x = torch.arange(1.0, 7)
    st.compile(Module(), (x, {"y": x + 1})).save(tmp_path / "module")
    result = st.load(tmp_path / "module")(x, {"y": x})
    torch.testing.assert_close(result["sum"], x * 2)
    torch.testing.assert_close(result["pair"].high, torch.igamma(x, x))


def test_regions_are_saved():
    model = models.parse(
        """branch (bool c, float[n, 24] x) => (float[n, 24] y) {
            y = If (c) <then_branch = a () => (float[n, 24] p) { p = MatMul (x, w) },
                        else_branch = b () => (float[n, 24] q) { q = Add (x, v) }>
        }""",
        w=(w := models.normal(24, 24)),
        v=(v := models.normal(24)),
    )
    program = pickle.loads(pickle.dumps(st.compile(model)))
    np.testing.assert_allclose(program(np.array(True), X), X @ w, atol=1e-5)
    np.testing.assert_array_equal(program(np.array(False), X), X + v)


@given(strategies.data())
def test_a_damaged_file_is_refused(layers, data):
    whole = bytearray(layers[1].read_bytes())
    at = data.draw(strategies.integers(0, len(whole) - 1))
    if data.draw(strategies.booleans()):
        whole[at] ^= data.draw(strategies.integers(1, 255))
    else:
        del whole[at : at + data.draw(strategies.sampled_from([1, 64, len(whole)]))]
    (damaged := layers[1].with_name("damaged")).write_bytes(whole)
    with pytest.raises(st.ModelError, match=r"cannot load .*damaged'"):
        st.load(damaged)


def test_a_newer_format_is_refused(layers, tmp_path, monkeypatch):
    whole = layers[1].read_bytes()
    (tmp_path / "newer").write_bytes(whole[:8] + struct.pack("<Q", 99) + whole[16:])
    with pytest.raises(st.ModelError, match="has format 99; this saturant reads 1 to 2"):
        st.load(tmp_path / "newer")
    monkeypatch.setattr(programs, "FORMAT", 0)
    with pytest.raises(st.ModelError, match="upgrade to load it"):
        st.load(layers[1])


def test_another_processor_is_refused(layers, monkeypatch):
    monkeypatch.setattr(host, "can_run", lambda target: False)
    with pytest.raises(st.ModelError, match=f"another processor.*{layers[0].plan.target}"):
        st.load(layers[1])


def test_what_is_no_program_is_refused(layers, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "absent", tmp_path, tmp_path / "pipe", __file__):
        with pytest.raises(st.ModelError, match=Path(path).name):
            st.load(path)
    with pytest.raises(st.ModelError, match="is a compiled program"):
        st.compile(layers[1])
    with pytest.raises(st.OptionError, match="only programs for a CPU"):
        st.compile(models.pair(), target="reference").save(tmp_path / "reference")


def test_a_field_that_is_newer_than_a_file_takes_its_default():
    older = {"classes": {"saturant.graph.schedule:Policy": ["planner"]}}
    older["table"] = [["saturant.graph.schedule:Policy", "groups"]]
    assert codec.from_document(older) == Policy("groups")


def test_the_commands(layers, tmp_path, capsys):
    import onnx

    model, saved, inputs, outputs = (
        str(tmp_path / x) for x in ("m.onnx", "m.bin", "i.npz", "o.npz")
    )
    onnx.save(models.layers(), model)
    np.savez(inputs, h0=X)
    assert execute(["compile", model, "-o", saved]) == 0
    assert execute(["run", saved, "-i", inputs, "-o", outputs]) == 0
    np.testing.assert_array_equal(np.load(outputs)["h2"], layers[0](X))
    assert execute(["run", saved, "--threads", "1"]) == 0
    assert execute(["run", saved, "--math", "fast"]) == 2
    assert "compiled already" in capsys.readouterr().err
    assert execute(["compile", model, "-o", model]) == 2


def test_no_write_to_its_file_changes_a_loaded_program(layers, tmp_path):
    live = Path(shutil.copy(layers[1], tmp_path / "live"))
    program = st.load(live)
    for data in (bytes(live.stat().st_size), b""):
        live.write_bytes(data)
        np.testing.assert_array_equal(program(X), layers[0](X))


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_no_write_to_a_model_or_the_cache_changes_a_program(tmp_path, cache_folder, target):
    model = models.parse("g (float[5, 24] x) => (float[5, 24] y) { y = Mul (x, w) }", w=X)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    fresh, recalled = (st.compile(tmp_path / "m.onnx", target=target) for _ in range(2))
    assert recalled.plan.cached == (target == "cpu")
    for path in filter(Path.is_file, [*tmp_path.iterdir(), *cache_folder.rglob("*")]):
        path.write_bytes(b"")
    for program in (fresh, recalled, recalled.bind()):
        np.testing.assert_array_equal(program(X), X * X)


def test_no_write_to_a_mapped_array_changes_a_program_that_closed_over_it(tmp_path):
    np.save(tmp_path / "w.npy", X)
    mapped = np.load(tmp_path / "w.npy", mmap_mode="r")
    program = st.compile(lambda x: x * mapped, (X,), target="reference")
    np.save(tmp_path / "w.npy", X + 1)
    np.testing.assert_array_equal(program(X), X * X)
