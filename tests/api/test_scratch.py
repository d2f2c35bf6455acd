"""A temporary folder that is missing or full stops nothing that can do without it."""

import shutil
import tempfile

import pytest

import saturant as st
from saturant import scratch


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
