"""Pools, stages, regions and copies, as a user meets them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import saturant as st
from benchmarks.launches import allocations
from saturant.backends.cpu.runtime import memory
from saturant.cli.app import execute
from saturant.graph.tasks.released import SortTask
from tests.api import models
from tests.api.models import normal
from tests.frontends.onnx.models import model
from tests.frontends.onnx.regions import CASES, branch, expected
from tests.frontends.running import assert_same

STAGED = model(
    "float[n] x",
    "zero = Constant<value_float = 0.0>() axis = Constant<value_int = 0>() "
    "s = CumSum(x, axis) c = Greater(x, zero) kept = Compress(s, c) "
    "t = CumSum(kept, axis) y = CumSum(t, axis)",
)


def staged(x):
    return x.cumsum()[x > 0].cumsum().cumsum()


@pytest.fixture(scope="module")
def program():
    return st.compile(STAGED, threads=2)


@pytest.fixture
def blocks(monkeypatch):
    """The purpose of each block of memory that is allocated from here on."""
    purposes, create = [], memory.Block.__init__

    def noted(self, size, purpose):
        purposes.append(purpose)
        create(self, size, purpose)

    monkeypatch.setattr(memory.Block, "__init__", noted)
    return purposes


def test_a_size_that_a_kernel_computes_starts_a_pool_of_its_own(program):
    plan = program.plan
    assert [pool.name for pool in plan.pools] == ["cpu", "cpu.1"]
    assert sum(pool.bytes for pool in plan.pools) == plan.summary.pool_bytes
    for buffer in plan.buffers:
        assert plan.launches[buffer.live[0]].stage >= (buffer.pool != "cpu")
    for x in (normal(9), normal(0), -abs(normal(50)), normal(70_000), normal(3)):
        np.testing.assert_array_equal(program(x), staged(x), strict=True)


def test_a_later_call_allocates_only_outputs_and_reuses_those_that_were_dropped(program, blocks):
    x = abs(normal(200_000))
    program(x)
    blocks.clear()
    heap, _ = allocations(lambda: program(x[:150_000]))
    assert blocks == [] and heap < 10_000
    kept = [program(x * scale) for scale in (1, 2, 4)]
    assert set(blocks) == {"output 'y'"}
    np.testing.assert_array_equal(kept, [staged(x * scale) for scale in (1, 2, 4)])


@pytest.mark.usefixtures("sorts_are_tasks")
def test_concurrent_callers_have_pools_of_their_own_which_are_kept(blocks, monkeypatch):
    program, x = st.compile(lambda x: np.sort(x.cumsum()) * 2, (normal(99),)), normal(3, 99)
    meeting, sort = threading.Barrier(3, timeout=60), SortTask.run

    def waiting(*arguments):
        """Holds each caller in mid call, with its buffer live, until all are there."""
        meeting.wait()
        return sort(*arguments)

    monkeypatch.setattr(SortTask, "run", waiting)
    with ThreadPoolExecutor(3) as callers:
        for _ in range(3):
            np.testing.assert_array_equal([*callers.map(program, x)], np.sort(x.cumsum(1)) * 2)
    assert sum("pool" in purpose for purpose in blocks) == 3


@pytest.mark.parametrize("name", CASES)
def test_compiled_regions_agree_with_onnxruntime(name):
    built, calls = CASES[name]
    program = st.compile(built, cache=False)
    for inputs in calls:
        actual = program.run(None, {x.name: a for x, a in zip(program.inputs, inputs, strict=True)})
        for ours, theirs in zip(actual, expected(built, inputs), strict=True):
            if theirs.size:
                assert_same(ours, theirs, atol=1e-5)
            assert ours.shape[:1] == theirs.shape[:1]


def test_a_buffer_that_only_an_inner_region_reads_lives_until_the_outer_one():
    inner = branch("p = Neg(h)", "q = Abs(h)", "float[?] p", "float[?] q")
    outer = branch(f"a = {inner}(d)", "b = Identity(x)")
    sums = "axis = Constant<value_int = 0>() s = CumSum(x, axis) t = CumSum(s, axis)"
    test = "m = ReduceMax<keepdims = 0>(t) c = Equal(m, m)"
    built = model("float[n] x, bool d", f"[outside] h = Exp(x) {sums} {test} y = {outer}(c)")
    for _ in ("compiled", "from the cache"):
        program, x = st.compile(built), normal(40)
        np.testing.assert_allclose(program(x, True), -np.exp(x), rtol=1e-6)
    plan = program.plan
    (name,) = (k.writes[0] for x in plan.launches for k in x.kernels if k.ops == ("Exp",))
    (live,) = (buffer.live for buffer in plan.buffers if buffer.name == name)
    assert plan.cached and plan.launches[live[1]].kernels[0].ops == ("If",)


@pytest.mark.parametrize(("planner", "column"), [("offsets", "offset"), ("groups", "group")])
def test_the_command_shows_each_pool_and_buffer(planner, column, tmp_path, capsys):
    onnx.save(STAGED, path := tmp_path / "staged.onnx")
    assert execute(["plan", str(path), "--pools", "--planner", planner]) == 0
    lines, plan = capsys.readouterr().out.splitlines(), st.compile(path, planner=planner).plan
    heads = [line for line in lines if line.startswith("pool ")]
    assert len(heads) == 2 and all("lower bound" in x and "reuse ratio" in x for x in heads)
    assert lines[1].split() == ["buffer", "live", column, "bytes"]
    rows = {line.split()[0]: line.split() for line in lines if line}
    for buffer in plan.buffers:
        _, live, _, place, size = rows[buffer.name][:5]
        assert live == "{}-{}".format(*buffer.live)
        assert (place, size) == (f"{getattr(buffer, column):,}", f"{buffer.bytes:,}")


def test_both_planners_give_the_same_results():
    offsets, groups = (st.compile(models.layers(4), planner=x) for x in ("offsets", "groups"))
    x = normal(37, 24)
    np.testing.assert_array_equal(offsets(x), groups(x))
    assert offsets.plan.summary.pool_bytes == offsets.plan.summary.live_peak_bytes


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.concatenate([x, -x]), "a graph input"),
        (lambda x: np.concatenate([np.sort(x), -x]), "a task's result"),
        (lambda x: (np.concatenate([(y := x.cumsum()), -x]), y), "also an output"),
    ],
)
@pytest.mark.usefixtures("sorts_are_tasks")
def test_a_copy_says_why_it_is_made(function, cause):
    plan = st.compile(function, (normal(64),)).plan
    kernels = [kernel for launch in plan.to_dict()["launches"] for kernel in launch["kernels"]]
    assert [kernel["cause"] for kernel in kernels if kernel["kind"] == "copy"] == [cause]
    assert f"copied: {cause}" in str(plan)
