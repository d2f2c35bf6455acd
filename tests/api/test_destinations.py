"""Nothing writes over a file that it read."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.cli.app import execute
from saturant.engine.language.scope import FOLDER
from saturant.system.writing import require_unread
from tests.api import models

COST = """
import rates_of_mine
scale = float(open("scale.txt").read())
def cost(node): return node.flops * scale * rates_of_mine.RATE
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A model whose weight and whose branch's weight are in files of their own, and much else."""
    monkeypatch.chdir(tmp_path)
    model = models.parse(
        """g (float[2, 3] x) => (float[2, 3] y) <bool c = {1}> {
            y = If <then_branch = t () => (float[2, 3] a) { s = Add (x, w)  a = Mul (s, inner) },
                    else_branch = e () => (float[2, 3] b) { b = Neg (x) }> (c)
        }""",
        w=models.normal(3),
    )
    inner = onnx.numpy_helper.from_array(models.normal(2, 3), "inner")
    model.graph.node[0].attribute[0].g.initializer.append(inner)
    model.graph.initializer.append(onnx.numpy_helper.from_array(models.normal(2), "unused"))
    external = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, "m.onnx", save_as_external_data=True, **external)
    np.save("x.npy", models.normal(2, 3))
    Path("rules").mkdir()
    Path("rules/r.egg").write_text('(rewrite (Neg (Neg x)) x :name "mine" :ruleset exact)')
    Path("cost.py").write_text(COST)
    Path("rates_of_mine.py").write_text("RATE = 2")
    Path("scale.txt").write_text("3")
    shutil.copy(Path(__file__).parent / "released" / "profile-1.json", "profile.json")
    os.symlink("w", "symbolic"), os.link("w", "hard")
    yield tmp_path
    sys.modules.pop("rates_of_mine", None)


def contents():
    return {path: path.read_bytes() for path in Path().glob("**/*") if path.is_file()}


def assert_refused(line, capsys):
    before = contents()
    assert execute(line.split()) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert {path: data for path, data in contents().items() if path.suffix != ".pyc"} == {
        path: data for path, data in before.items() if path.suffix != ".pyc"
    }


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx --target reference -o symbolic",
        "run m.onnx --target reference -o hard",
        "run m.onnx --target reference -o inner",
        "run m.onnx --target reference -i x.npy -o x.npy",
        "run m.onnx --target reference --rules rules -o rules/r.egg",
        "run m.onnx --target reference --cost 2*profile.json -o profile.json",
        "run m.onnx --target reference --cost cost.py:cost -o rates_of_mine.py",
        "run m.onnx --target reference --cost cost.py:cost -o scale.txt",
        "run m.onnx --target reference -o unused",
        "compile m.onnx --rules rules -o rules/r.egg",
        "optimize m.onnx -o w",
        "bench m.onnx --trace w",
        "plan m.onnx --save new.json --egraph w",
        "plan m.onnx --no-run --html inner",
    ],
)
def test_no_command_does(line, capsys):
    assert_refused(line, capsys)


def test_nor_does_a_compile_that_the_cache_spares(capsys):
    assert_refused("compile m.onnx -o w", capsys)
    assert_refused("compile m.onnx -o inner", capsys)
    st.compile("m.onnx")
    program = st.compile("m.onnx")
    assert program.plan.cached
    with pytest.raises(st.OptionError, match="would overwrite"):
        program.save("inner")


def test_an_installed_pack_and_the_built_in_rules_are_kept(folder, monkeypatch, capsys):
    shutil.copytree("rules", "site/pack_of_mine")
    Path("site/pack_of_mine-1.dist-info").mkdir()
    Path("site/pack_of_mine-1.dist-info/METADATA").write_text("Name: pack_of_mine\nVersion: 1")
    Path("site/pack_of_mine-1.dist-info/entry_points.txt").write_text(
        "[saturant.rules]\nmine = pack_of_mine"
    )
    monkeypatch.syspath_prepend(folder / "site")
    assert_refused("plan m.onnx --save site/pack_of_mine/r.egg", capsys)
    sys.modules.pop("pack_of_mine")
    with pytest.raises(st.OptionError, match="would overwrite"):
        require_unread(next(FOLDER.glob("*/*.egg")), ())


def test_no_program_or_plan_is_saved_over_what_it_was_made_from(folder, monkeypatch):
    plan = st.saturate("m.onnx", rules="rules", cost="profile.json").extract()
    program, before = plan.compile(), contents()
    for name in ("m.onnx", "hard", "inner", "rules/r.egg", "profile.json"):
        for saved in (plan, program):
            with pytest.raises(st.OptionError, match="would overwrite"):
                saved.save(name)
    assert contents() == before
    plan.save("plan.json")
    loaded = st.load_plan("plan.json")
    loaded.save("plan.json")
    with pytest.raises(st.OptionError, match="would overwrite"):
        loaded.save("plan.json", weights=False)


def test_nor_is_a_trace_or_a_variant_of_a_program():
    options = st.SessionOptions()
    options.add_initializer("w", models.normal(3))
    program, x = st.InferenceSession("m.onnx", options).program, np.load("x.npy")
    program.save("m.saturant")
    loaded, before = st.load("m.saturant"), contents()
    for write, name in [
        (program.save, "w"),
        (pickle.loads(pickle.dumps(program)).save, "w"),
        (program.profile(x).write_trace, "m.onnx"),
        (loaded.profile(x).write_trace, "m.saturant"),
        (loaded.bind(x=x).save, "m.saturant"),
    ]:
        with pytest.raises(st.OptionError, match="would overwrite"):
            write(name)
    assert contents() == before
