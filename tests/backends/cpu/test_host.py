import os
import subprocess
import sys

import pytest

from saturant.backends.cpu import host
from saturant.graph.errors import OptionError
from saturant.graph.target import TARGETS


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_the_host_is_the_widest_target_that_runs():
    runnable = [target for target in TARGETS.values() if host.can_run(target)]
    assert host.resolve_target("cpu").name == max(runnable, key=lambda t: t.vector_bytes).name
    assert host.can_run(TARGETS["cpu:sse2"]) != host.can_run(TARGETS["cpu:neon"])


def test_an_unknown_target_is_refused_with_a_suggestion():
    with pytest.raises(OptionError, match="did you mean 'cpu:avx512'"):
        host.resolve_target("cpu:avx-512")


def test_caches_are_the_data_caches(tmp_path):
    caches = [(1, "Data", "48K"), (1, "Instruction", "32K"), (2, "Unified", "2048K")]
    files = {
        f"sys/devices/system/cpu/cpu0/cache/index{index}/{name}": str(value)
        for index, cache in enumerate(caches)
        for name, value in zip(("level", "type", "size"), cache, strict=True)
    }
    assert host.linux_caches(write(tmp_path, files)) == {1: 48 << 10, 2: 2 << 20}


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"}, [8, 3]),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, [1]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
        ("2:memory:/", {"cpu.max": "100 100"}, []),
    ],
)
def test_quotas_come_from_every_enclosing_cgroup(tmp_path, groups, files, quotas):
    write(tmp_path / "sys/fs/cgroup", files)
    assert list(host.cgroup_quotas(write(tmp_path, {"proc/self/cgroup": groups}))) == quotas


def test_default_threads_follow_affinity_and_quota(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4}, raising=False)
    for quotas, threads in (([], 3), ([8], 3), ([8, 2], 2)):
        monkeypatch.setattr(host, "cgroup_quotas", quotas.copy)
        assert host.default_threads() == threads


def under_ceiling(name):
    script = (
        "import numpy as np, saturant as st\n"
        "program = st.compile(np.exp, (np.zeros(99, np.float32),))\n"
        "print(program.plan.target, program(np.zeros(99, np.float32)).sum())"
    )
    environment = os.environ | {host.CEILING: name}
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )


def test_the_environment_can_hold_the_host_to_a_lesser_target():
    least = "cpu:sse2" if host.architecture() == "x86_64" else "cpu:neon"
    assert under_ceiling(least).stdout.split() == [least, "99.0"]
    assert "SATURANT_MAX_TARGET is 'avx2', and must be" in under_ceiling("avx2").stderr
