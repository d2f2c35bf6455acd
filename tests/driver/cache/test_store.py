import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import saturant as st
from saturant.cli.app import execute
from saturant.driver.cache import store as stores
from saturant.driver.cache.store import CacheStore, open_store

A, B, C = (letter * 64 for letter in "abc")


def put(store, key, size=1000):
    store.write("object", key, (), [memoryview(key[0].encode() * size)])
    store.trim()


def get(store, key):
    return store.read("object", key, lambda reader: reader.read(0))


def test_the_least_recently_used_entry_goes_first(tmp_path):
    store = CacheStore(tmp_path, 3000)
    put(store, A)
    put(store, B)
    assert get(store, A)
    put(store, C)
    assert [bool(get(store, key)) for key in (A, B, C)] == [True, False, True]
    put(store, B, 2990)
    assert [bool(get(store, key)) for key in (A, B, C)] == [True, False, True]


def test_only_the_caches_own_files_are_removed(tmp_path):
    store = CacheStore(tmp_path, 3000)
    put(store, A)
    foreign = [tmp_path / "notes.txt", tmp_path / f"{B}.object", store.folder / "my.program"]
    for path in foreign:
        path.write_bytes(bytes(9000))
    (store.folder / f"{B}.object").symlink_to(foreign[0])
    abandoned, active = (store.folder / f"{C}.{digit * 16}.partial" for digit in "01")
    abandoned.touch()
    active.touch()
    os.utime(abandoned, (0, 0))
    store.trim()
    assert (abandoned.exists(), active.exists(), bool(get(store, A))) == (False, True, True)
    store.clear()
    assert all(path.stat().st_size == 9000 for path in foreign)
    assert sorted(os.listdir(store.folder)) == [f"{B}.object", "my.program"]


def test_what_others_could_have_written_is_not_read(tmp_path):
    store = CacheStore(tmp_path / "new", 3000)
    put(store, A)
    entry = store.entries()[0].path
    for path, mode in ((entry, 0o600), (store.folder, 0o700)):
        assert stat.S_IMODE(path.stat().st_mode) == mode
        path.chmod(mode | 0o002)
        assert get(store, A) is None
        path.chmod(mode)
        assert get(store, A)


def test_a_pipe_or_folder_in_an_entrys_place_is_a_miss(tmp_path):
    store = CacheStore(tmp_path, 9000)
    put(store, A)
    os.mkfifo(store.folder / f"{B}.object")
    (store.folder / f"{C}.object").mkdir()
    assert (get(store, B), get(store, C)) == (None, None)
    put(store, C)
    assert len(os.listdir(store.folder)) == 3


def test_a_write_that_runs_out_of_room_leaves_nothing(tmp_path):
    script = (
        "import resource, sys, pathlib; from saturant.driver.cache.store import CacheStore\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))\n"
        "store = CacheStore(pathlib.Path(sys.argv[1]), 10**6)\n"
        "store.write('object', 'a' * 64, (), [memoryview(bytes(9000))])"
    )
    subprocess.run([sys.executable, "-B", "-c", script, tmp_path], check=True)
    assert os.listdir(CacheStore(tmp_path, 0).folder) == []


def test_readers_writers_and_evictions_may_overlap(tmp_path):
    def work(number):
        store, key = CacheStore(tmp_path, 250_000), (A, B, C)[number % 3]
        put(store, key, 100_000)
        return get(store, key) in (None, key[0].encode() * 100_000)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(120)))
    assert {entry.kind for entry in CacheStore(tmp_path, 0).entries()} == {"object"}


def test_the_environment_names_the_folder_and_size(monkeypatch, tmp_path):
    monkeypatch.delenv("SATURANT_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert stores.cache_folder().is_relative_to(tmp_path)
    assert open_store().capacity == 4 << 30
    monkeypatch.setenv("SATURANT_CACHE_BYTES", "1 GB")
    with pytest.raises(st.OptionError, match="SATURANT_CACHE_BYTES"):
        open_store()


def test_the_command_shows_and_clears(cache_folder, capsys):
    put(open_store(), A)
    assert execute(["cache"]) == 0
    shown = capsys.readouterr().out
    assert str(cache_folder) in shown
    assert ["kernels", "1"] in [line.split()[:2] for line in shown.splitlines()]
    assert execute(["cache", "--clear"]) == 0
    assert open_store().entries() == []
