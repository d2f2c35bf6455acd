"""What becomes of a file that is written over."""

import os
import resource
import stat
import struct
import threading

import numpy as np
import pytest

import saturant as st
from saturant.cli.archives import read_arrays, write_arrays
from saturant.system.writing import write_file, writing

ACL = "system.posix_acl_access"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").write_bytes(b"old")
    return tmp_path / "old"


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755, 0o666])
def test_it_keeps_its_mode_and_its_draft_is_private(old, mode):
    old.chmod(mode)
    with writing(old) as file:
        file.write(b"new")
        assert mode_of(file.fileno()) == 0o600
    assert (old.read_bytes(), mode_of(old), os.listdir()) == (b"new", mode, ["old"])


def test_a_new_file_follows_the_umask(old):
    usual = os.umask(0o027)
    try:
        write_file("new", b"new")
    finally:
        os.umask(usual)
    assert mode_of("new") == 0o640


def acl(user):
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_it_keeps_its_acl_and_gets_none_from_its_folder(old):
    try:
        os.setxattr(".", "system.posix_acl_default", acl(1234))
    except (AttributeError, OSError):
        pytest.skip("this file system has no ACLs")
    write_file(old, b"new")
    assert ACL not in os.listxattr(old)
    os.setxattr(old, ACL, acl(4321))
    write_file(old, b"newer")
    assert os.getxattr(old, ACL) == acl(4321)


@as_root
def test_it_keeps_its_owner_and_no_other_group_gains_by_it(old):
    os.chown(old, 1234, 5678)
    old.chmod(0o640)
    write_file(old, b"new")
    assert (old.stat().st_uid, old.stat().st_gid, mode_of(old)) == (1234, 5678, 0o640)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fchown", lambda *given: None)
        write_file(old, b"newer")
    assert mode_of(old) == 0o600


def test_a_read_only_file_is_refused(old, monkeypatch):
    old.chmod(0o444)
    if os.geteuid() == 0:
        monkeypatch.setattr(os, "access", lambda *given, **named: False)
    with pytest.raises(st.OptionError, match="read-only"):
        write_file(old, b"new")
    assert old.read_bytes() == b"old"


def test_a_link_stays_a_link(old):
    old.chmod(0o600)
    for link, target in (("link", "old"), ("dangling", "new"), ("loop", "loop")):
        os.symlink(target, link)
    write_file("link", b"new"), write_file("dangling", b"new")
    with pytest.raises(st.OptionError, match="'loop'"):
        write_file("loop", b"new")
    assert all(map(os.path.islink, ("link", "dangling", "loop")))
    assert (old.read_bytes(), mode_of(old), os.path.getsize("new")) == (b"new", 0o600, 3)


def test_a_full_disk_loses_nothing(old):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(st.OptionError, match="cannot write"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, usual[1]))
        try:
            write_file(old, bytes(100))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (old.read_bytes(), os.listdir()) == (b"old", ["old"])


@pytest.mark.parametrize("name", ["pipe.npz", "pipe.npy"])
def test_a_pipe_and_a_device_are_written_in_place(old, name):
    os.mkfifo(pipe := old.with_name(name))
    arrays = {"x": np.arange(3)}
    threading.Thread(target=write_arrays, args=(pipe, arrays), daemon=True).start()
    np.testing.assert_equal(read_arrays(pipe), arrays if name == "pipe.npz" else arrays["x"])
    write_arrays(type(old)(os.devnull), arrays)
    assert pipe.is_fifo() and stat.S_ISCHR(os.stat(os.devnull).st_mode)


def test_a_descriptor_that_appends_to_a_file_is_appended_to(old):
    with old.open("ab") as file:
        os.symlink(f"/dev/fd/{file.fileno()}", "stdout")
        write_file("stdout", b" and new")
    assert old.read_bytes() == b"old and new"
