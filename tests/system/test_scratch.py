"""A temporary folder that is missing or full stops nothing that can do without it."""

import os
import shutil
import tempfile

import numpy as np
import pytest

import saturant as st
from saturant.system import scratch
from tests.api.scripts import printed


@pytest.fixture
def missing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "gone"))


def test_another_folder_takes_its_place_and_is_removed(missing, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_PARENTS", (None, tmp_path))
    with scratch.scratch_folder("this") as folder:
        assert folder.parent == tmp_path
        (folder / "file").write_text("text")
    assert not folder.exists()


def test_with_no_room_anywhere_the_error_says_what_to_do(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    refusal = pytest.raises(st.OptionError, match=r"this needs the temporary folder.*TMPDIR")
    with refusal, scratch.scratch_folder("this"):
        pass


def test_the_emulator_names_the_folder_that_it_lacks(missing, monkeypatch):
    from saturant.backends.cuda import emulator

    monkeypatch.setattr(scratch, "_PARENTS", (None,))
    with pytest.raises(st.OptionError, match="'cuda-emulated' needs the temporary folder"):
        emulator._library("int unseen;", "-O1", None)


@pytest.mark.parametrize("has_memory_files", [True, False])
def test_a_compile_needs_none(missing, monkeypatch, tmp_path, has_memory_files):
    monkeypatch.setattr(scratch, "_PARENTS", (None,))
    rules = [tmp_path / "mine.egg"] * has_memory_files
    for path in rules:
        path.write_text('(rewrite (Neg (Neg x)) x :name "my-negations" :ruleset exact)')
    if not has_memory_files:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    x = np.arange(4, dtype="f").reshape(2, 2)
    program = st.compile(lambda x: x @ x + 1, (x,), rules=rules)
    np.testing.assert_array_equal(program(x), x @ x + 1)


@pytest.mark.usefixtures("sorts_are_tasks")
def test_placing_work_beside_a_gpu_needs_none(missing):
    plan = st.saturate(lambda x: np.sort(-x) + 1, (np.ones(4, "f"),), target="cuda-emulated")
    assert {launch.device for launch in plan.extract().launches} == {"cuda", "numpy"}


@pytest.mark.slow
def test_pytorch_is_given_another(tmp_path):
    pytest.importorskip("torch")
    script = """
        import os, tempfile, torch, saturant as st
        from saturant.system import scratch
        os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)
        tempfile.tempdir, scratch._PARENTS = os.devnull, (None, os.getcwd())
        x = torch.ones(2)
        print(st.compile(torch.nn.ReLU(), (x,), target="reference")(x).sum().item())
    """
    assert printed(script, cwd=tmp_path) == ["2.0"]
