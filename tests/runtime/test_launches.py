"""Shared launches, profiles, rebalancing and the debug modes, as a user meets them."""

import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from benchmarks import launches
from benchmarks.workloads.jagged_columns import batch, preprocess
from saturant.backends.cpu.guards import MemoryFault
from saturant.graph.schedule import DEBUG_MODES
from saturant.runtime import rebalance
from tests.api.models import normal

X, SMALL = normal(600, 600), normal(30)


def mixed(x, small):
    """Two independent kernels, then one that needs the first transposed."""
    y = np.exp(x - x.max(-1, keepdims=True))
    return (y.T @ y[:, :8]) / len(x), np.sin(small)


@pytest.fixture(scope="module")
def program():
    return st.compile(mixed, (X, SMALL), threads=2)


def assert_right(program):
    for actual, expected in zip(program(X, SMALL), mixed(X, SMALL), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_a_skewed_crowd_of_kernels_keeps_108_workers_busy_in_one_launch():
    (launch,) = launches.simulated(launches.skewed(), launches.SIMULATED_WORKERS).launches
    assert (len(launch.kernels), launch.workers) == (272, 108)
    assert launch.utilisation >= 0.85


def test_the_plan_says_how_a_launch_is_shared(program):
    first = program.plan.launches[0]
    assert f"kernels share {first.blocks} blocks for 2 workers, " in str(program.plan)


@pytest.mark.parametrize("rows", [4, 2048])
def test_the_jagged_workload_takes_few_launches(rows):
    assert st.saturate(preprocess, batch(rows, 41)).extract().summary.launches <= 6


def test_a_value_read_transposed_waits_for_a_barrier():
    def function(x):
        chosen = np.where(x > 0, x, 2 * x)
        return chosen, chosen.T * chosen

    program = st.compile(function, (X,), threads=4, without="fusion")
    assert program.plan.summary.launches > 1
    for _ in range(20):
        np.testing.assert_array_equal(program(X), function(X))


def test_a_profile_has_every_launch_kernel_and_block(program):
    profile = program.profile(X, small=SMALL)
    for measured, planned in zip(profile.launches, program.plan.launches, strict=True):
        assert [k.name for k in measured.kernels] == [k.name for k in planned.kernels]
        assert len(measured.busy) == planned.workers
        busy = sum(kernel.seconds for kernel in measured.kernels)
        assert measured.utilisation == pytest.approx(busy / max(measured.busy) / planned.workers)
        for kernel in measured.kernels:
            assert [block.number for block in kernel.blocks] == [*range(len(kernel.blocks))] != []
    assert json.loads(json.dumps(profile.to_dict())) == profile.to_dict()
    assert "utilisation" in str(profile)


def test_the_trace_has_a_track_for_each_worker_on_which_spans_do_not_cross(program, tmp_path):
    profile = program.profile(X, SMALL)
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    assert list(tracks.values()) == ["launches", "worker 0", "worker 1"]
    spans = sorted((x["tid"], x["ts"], x["dur"]) for x in events if x["ph"] == "X")
    blocks = sum(len(kernel.blocks) for launch in profile.launches for kernel in launch.kernels)
    assert len(spans) == blocks + len(profile.launches)
    for (track, start, length), (other, then, _) in itertools.pairwise(spans):
        assert track != other or start + length <= then + 1e-6
    with pytest.raises(st.OptionError, match=r"cannot write .*trace.json"):
        profile.write_trace(tmp_path / "absent" / "trace.json")


@pytest.mark.usefixtures("sorts_are_tasks")
def test_a_profile_times_tasks_too():
    program = st.compile(lambda x: np.sort(np.exp(x)) * 2, (SMALL,))
    kernels = [kernel for launch in program.profile(SMALL).launches for kernel in launch.kernels]
    assert [kernel.seconds > 0 for kernel in kernels if kernel.kind == "task"] == [True]


@pytest.mark.parametrize("page", ["launches.md", "memory.md"])
def test_the_examples_of_the_manual_run(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    (example,) = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(example, {})


def test_the_reference_has_no_profile():
    with pytest.raises(st.OptionError, match="no launches to time"):
        st.compile(mixed, (X, SMALL), target="reference").profile(X, SMALL)


def with_calls(program, change):
    """The program's executable with each call changed."""
    schedule = program.executable.schedule
    changed = (replace(x, calls=tuple(map(change, x.calls))) for x in schedule.launches)
    return program.executable.rescheduled(replace(schedule, launches=tuple(changed)))


def test_measured_times_replace_wrong_estimates(program, monkeypatch):
    wrong = with_calls(program, lambda call: replace(call, picoseconds=1, trips=()))
    assert set(wrong.trace([X, SMALL]).workers) == {1}
    monkeypatch.setattr(rebalance, "is_faster", lambda *arguments: True)
    better, plan = rebalance.rebalanced(wrong, program.plan, [X, SMALL])
    assert better.trace([X, SMALL]).workers == [launch.workers for launch in plan.launches]
    assert plan.launches[0].workers == 2


@pytest.mark.parametrize("wins", [True, False])
def test_a_new_schedule_is_kept_only_if_it_is_faster(program, wins, monkeypatch):
    monkeypatch.setattr(rebalance, "is_faster", lambda *arguments: wins)
    rebalanced = program.rebalance(X, SMALL)
    assert (rebalanced is not program) == wins
    assert_right(rebalanced)


@pytest.mark.parametrize(("ticks", "wins"), [(90, True), (99, False), (120, False)])
def test_the_contest_needs_a_clear_gain(ticks, wins, monkeypatch):
    clock = [0.0]

    class Taking(int):
        def run(self, arrays):
            clock[0] += self / 1e4

    monkeypatch.setattr(rebalance.time, "perf_counter", lambda: clock[0])
    assert rebalance.is_faster(Taking(ticks), Taking(100), []) == wins


@pytest.fixture(scope="module")
def debugged():
    return {x: st.compile(mixed, (X, SMALL), threads=2, debug=x) for x in DEBUG_MODES}


@pytest.mark.parametrize("mode", DEBUG_MODES)
def test_a_debug_mode_changes_no_bit(program, debugged, mode):
    for actual, expected in zip(debugged[mode](X, SMALL), program(X, SMALL), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_one_kernel_in_each_launch(program, debugged):
    total = debugged["launches"].plan.summary
    assert total.launches == total.kernels > program.plan.summary.launches


def test_one_block_at_a_time(debugged):
    first = debugged["blocks"].profile(X, SMALL).launches[0]
    blocks = [block for kernel in first.kernels for block in kernel.blocks]
    assert len(blocks) > 2 and {block.worker for block in blocks} == {0}
    assert [block.start for block in blocks] == sorted(block.start for block in blocks)


def test_debugged_memory_is_not_reused_and_starts_as_poison(debugged):
    program = debugged["memory"]
    assert program.plan.summary.pool_bytes == program.plan.summary.unpooled_bytes
    idle = with_calls(program, lambda call: replace(call, blocks=0))
    assert all(np.isnan(output).all() for output in idle.run([X, SMALL]))


def test_a_store_beyond_a_buffer_hits_its_guard(debugged):
    executable = debugged["memory"].executable
    buffers = tuple(replace(x, bytes=x.bytes - 4) for x in executable.schedule.buffers)
    with pytest.raises(MemoryFault, match="stored outside t"):
        executable.rescheduled(replace(executable.schedule, buffers=buffers)).run([X, SMALL])
