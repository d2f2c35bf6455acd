import os
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.backends.cpu import executable, jit
from saturant.cli.app import execute
from saturant.driver import pipeline
from saturant.driver.cache.store import open_store
from saturant.lowering import constants
from saturant.system import version
from tests.api import models
from tests.api.models import normal

X = normal(5, 24)
RULE = '(rewrite (Sub a (Neg b)) (Add a b) :name "mine" :ruleset exact)'


@pytest.fixture
def path(tmp_path):
    onnx.save(models.layers(1), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def entries(kind):
    return [entry.path for entry in open_store().entries() if entry.kind == kind]


def replace_in_place(path, old, new):
    """Change a file's bytes, and keep its size and time."""
    before, data = path.stat(), path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_hit_is_the_program_that_was_compiled():
    ids = np.array([[0, 6, 3]])
    cold, warm = (st.compile(models.embedding()) for _ in range(2))
    assert (cold.plan.cached, warm.plan.cached) == (False, True)
    assert ("from the cache" in str(cold.plan), "from the cache" in str(warm.plan)) == (False, True)
    assert (warm.plan, warm.plan.to_dict()) == (cold.plan, cold.plan.to_dict())
    assert (warm.inputs, warm.outputs) == (cold.inputs, cold.outputs)
    np.testing.assert_array_equal(warm(ids, ids), cold(ids, ids))
    for bad in (ids + 1, np.zeros((1, 65), np.int64)):
        with pytest.raises(st.InputError) as expected:
            cold(bad, bad)
        with pytest.raises(st.InputError) as found:
            warm(bad, bad)
        assert str(found.value) == str(expected.value)


def test_a_hit_on_a_file_loads_no_stage_of_the_compiler(path):
    script = (
        "import sys, numpy as np, saturant as st, saturant.system.version as v\n"
        "v._imported_at, v.fingerprint = float('inf'), lambda: 'settled'\n"
        "program = st.compile(sys.argv[1])\n"
        "print(program(np.ones((2, 24), 'f')).sum(), *sys.modules)"
    )
    command = [sys.executable, "-c", script, path]
    cold, warm = (subprocess.check_output(command, text=True).split() for _ in range(2))
    stages = {
        "saturant.engine.egraph.bindings",
        "onnx",
        "highspy",
        "saturant.lowering.kernels.kernel",
        "saturant.engine.language.rulebook",
    }
    assert cold[0] == warm[0]
    assert "saturant.engine.egraph.bindings" in cold
    assert not stages & set(warm)


def test_a_file_is_known_by_its_content(path, tmp_path):
    before = st.compile(path)(X)
    assert st.compile(path.rename(tmp_path / "moved.onnx")).plan.cached
    replace_in_place(tmp_path / "moved.onnx", normal(24).tobytes(), (-normal(24)).tobytes())
    changed = st.compile(tmp_path / "moved.onnx")
    assert not changed.plan.cached
    assert not np.allclose(changed(X), before)


def test_external_data_is_part_of_the_content(tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "data"
    onnx.save(models.layers(1), path, save_as_external_data=True, location="data", size_threshold=0)
    before = st.compile(path)(X)
    assert st.compile(path).plan.cached
    replace_in_place(data, normal(24).tobytes(), (-normal(24)).tobytes())
    assert not np.allclose(st.compile(path)(X), before)
    data.unlink()
    with pytest.raises(st.ModelError, match="missing"):
        st.compile(path)


def test_a_function_is_known_by_its_graph_and_constants():
    def f(x):
        return {key: x * scale}

    scale, key = normal(24), "y"
    assert not st.compile(f, X).plan.cached
    key = "z"
    renamed = st.compile(f, X)
    assert (renamed.plan.cached, list(renamed(X))) == (True, ["z"])
    scale[0] += 1
    changed = st.compile(f, X)
    assert not changed.plan.cached
    np.testing.assert_array_equal(changed(X)["z"], X * scale)


def test_every_option_is_in_the_key(tmp_path):
    onnx.save(models.pair(), path := tmp_path / "pair.onnx")
    variants = [
        {},
        {"inputs": {"left": normal(7, 3)}},
        {"shapes": {"n": 128}},
        {"shapes": {"n": (1, 128, 128)}},
        {"cost": "flops"},
        {"extractor": "greedy"},
        {"without": "fusion"},
        {"math": "exact"},
        {"threads": 511},
        {"budget": st.Budget(nodes=99_999)},
    ]
    for expected in (False, True):
        assert {st.compile(path, **options).plan.cached for options in variants} == {expected}


def test_rules_version_and_processor_are_in_the_key(tmp_path, monkeypatch):
    def is_hit():
        return st.compile(np.negative, X, rules=tmp_path / "mine.egg").plan.cached

    (tmp_path / "mine.egg").write_text(RULE)
    assert [is_hit(), is_hit()] == [False, True]
    replace_in_place(tmp_path / "mine.egg", b"mine", b"ours")
    assert not is_hit()
    assert not st.compile(np.negative, X).plan.cached
    triple, cpu, features = jit.processor()
    monkeypatch.setattr(jit, "processor", lambda: (triple + "2", cpu, features))
    assert not st.compile(np.negative, X).plan.cached
    monkeypatch.setattr(version, "fingerprint", lambda: "another")
    assert not st.compile(np.negative, X).plan.cached


def test_the_fingerprint_covers_source_and_rules(tmp_path, monkeypatch):
    names = {name for name, _ in version._source_files()}
    assert {"/driver/pipeline.py", "/backends/cpu/jit.py", "/rules/schedule.toml"} <= names
    assert any(name.endswith(".egg") for name in names)
    assert all(version._library_versions())
    monkeypatch.setattr(version, "_source_files", lambda: [("a.py", str(tmp_path / "a.py"))])
    found = set()
    for text in ("x = 1", "x = 2"):
        (tmp_path / "a.py").write_text(text)
        found.add(version.fingerprint.__wrapped__())
    assert len(found) == 2
    monkeypatch.setattr(version, "_imported_at", time.time() - 60)
    st.compile(np.negative, X)
    assert open_store().entries() == []


def test_programs_share_their_kernels(monkeypatch):
    first, second = normal(2, 24)
    st.compile(lambda x: x * first, X)
    monkeypatch.setattr(executable, "compile_routine", None)
    program = st.compile(lambda x: x * second, X)
    assert not program.plan.cached
    np.testing.assert_array_equal(program(X), X * second)


@pytest.mark.parametrize("damage", ["weights", "code", "truncated", "swapped"])
def test_damaged_entries_are_rebuilt(damage, path):
    expected = st.compile(path)(X)
    files = [entry.path for entry in open_store().entries()]
    contents = [bytearray(file.read_bytes()) for file in files]
    for file, data, other in zip(files, contents, [*contents[1:], contents[0]], strict=True):
        if damage in ("weights", "code"):
            data[data.find(normal(24).tobytes()) if damage == "weights" else -200] ^= 1
        file.write_bytes({"truncated": data[:-1], "swapped": other}.get(damage, data))
    for is_hit in (False, True):
        program = st.compile(path)
        assert program.plan.cached == is_hit
        np.testing.assert_array_equal(program(X), expected)


def test_what_must_not_be_cached_is_not(path, cache_folder):
    st.compile(path, cache=False)
    st.compile(path, cost=lambda node: node.flops)
    assert execute(["run", str(path), "--no-cache"]) == 0
    assert not cache_folder.exists()
    with pytest.warns(st.BudgetWarning):
        st.compile(path, budget=st.Budget(seconds=0))
    assert entries("program") == []
    st.compile(path)
    assert not st.compile(path, cache=False).plan.cached


def test_a_hit_repeats_the_warnings_of_its_budget(path):
    found = []
    for is_hit in (False, True):
        with pytest.warns(st.BudgetWarning) as caught:
            assert st.compile(path, budget=st.Budget(nodes=1)).plan.cached == is_hit
        found.append([str(warning.message) for warning in caught])
    assert found[0] == found[1]


@pytest.mark.parametrize("name", ["SATURANT_CACHE", "SATURANT_CACHE_BYTES"])
def test_a_cache_that_can_hold_nothing_fails_no_compile(name, path, monkeypatch):
    monkeypatch.setenv(name, "0" if name.endswith("BYTES") else str(path / "under a file"))
    np.testing.assert_array_equal(st.compile(np.negative, X)(X), -X)
    assert open_store().entries() == []


def test_threads_may_fill_one_cache(path):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: st.compile(path)(X), range(4)))
    assert all(np.array_equal(result, results[0]) for result in results)
    assert len(entries("program")) == 1


def test_run_gives_the_same_from_the_cache(tmp_path, capsys):
    onnx.save(models.embedding(), tmp_path / "model.onnx")
    outputs = []
    for _ in range(2):
        assert execute(["run", str(tmp_path / "model.onnx")]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert len(entries("program")) == 1


@pytest.mark.parametrize("cache", [False, True])
def test_a_files_weights_are_freed_as_they_are_packed(cache, path, monkeypatch):
    alive, fill = [], constants._fill
    weights = weakref.WeakValueDictionary()

    def noted(graph, *others):
        alive.append(len(weights.keys() - graph.constants.keys()))
        fill(graph, *others)

    def planned(plan, places):
        weights.update(plan.graph.constants)
        return jobs(plan, places)

    jobs = constants.packing_jobs
    for name, value in {"_fill": noted, "packing_jobs": planned, "_JOB_BYTES": 1}.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(pipeline, "_WORTH_COLLECTING", 0)
    found = st.compile(path, threads=1, cache=cache)(X)
    assert alive[0] > alive[-1] == 0
    np.testing.assert_allclose(found, st.compile(path, target="reference")(X), atol=1e-4)
