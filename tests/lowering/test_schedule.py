import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import saturant as st
from saturant.graph.dtypes import DType
from saturant.graph.ops import core
from saturant.graph.schedule import PackedConstant, Policy
from saturant.graph.target import TARGETS
from saturant.graph.types import TensorType
from saturant.lowering.constants import packed_constants
from saturant.lowering.schedule import lower
from tests.lowering.chains import plan_of, start

TARGET = TARGETS["cpu:avx2"]


def lifetimes(schedule):
    return {buffer.tensor: (buffer.first, buffer.last) for buffer in schedule.buffers}


def test_a_chain_shares_its_code_and_overwrites_one_place():
    b, x = start()
    for function in ["Neg", "Abs"] * 5:
        x = b.apply(function, x)
    lowered = lower(plan_of(b, [x], TARGET), threads=2)
    schedule = lowered.schedule
    assert [(call.kernel, call.routine) for call in schedule.calls] == [
        (number, number % 2) for number in range(10)
    ]
    assert len(lowered.routines) == 2
    for n in (0, 1, 16, 1000):
        assert schedule.pool_bytes({"n": n}) == schedule.live_peak_bytes({"n": n}) == 128 * n
        assert schedule.unpooled_bytes({"n": n}) == 9 * 128 * n


def test_a_buffer_lives_from_its_first_band_to_its_last_read_and_outputs_are_not_pooled():
    b, x = start()
    kept, shown = b.apply("Neg", x), b.apply("Abs", x)
    joined = b.add(core.Concat(0), kept, shown)
    schedule = lower(plan_of(b, [shown, b.apply("Neg", joined)], TARGET), threads=1).schedule
    assert lifetimes(schedule) == {kept: (0, 1), joined: (1, 2)}


def test_buffers_that_are_empty_at_the_example_sizes_are_apart_at_others():
    b, x = start()
    y = b.apply("Add", b.apply("Neg", x), b.apply("Abs", x))
    schedule = lower(plan_of(b, [y], TARGET, n=0), threads=1).schedule
    assert schedule.offsets({"n": 3}) == [0, 3 * 128]


def test_only_what_kernels_read_of_a_constant_subgraph_is_held():
    b, _ = start()
    weights = np.arange(6, dtype="f4")
    x = b.input("z", TensorType(DType.f32, (6,)))
    folded = b.apply("Neg", b.constant(weights))
    plan = plan_of(b, [b.apply("Add", x, folded)], TARGET)
    schedule = lower(plan, threads=1).schedule
    assert schedule.constants == (PackedConstant(folded, 24),)
    assert [(t, data.tobytes()) for t, data in packed_constants(plan, schedule)] == [
        (folded, (-weights).tobytes())
    ]


def test_lowering_does_not_load_llvm():
    script = "import sys, saturant.lowering.schedule; sys.exit('llvmlite' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_independent_kernels_share_a_launch_unless_debugged():
    b, x = start()
    plan = plan_of(b, [b.apply(function, x) for function in ("Neg", "Exp", "Abs")], TARGET)
    (launch,) = lower(plan, 2).schedule.launches
    assert [call.kernel for call in launch.calls] == [1, 0, 2]
    alone = lower(plan, 2, Policy(debug=("launches",))).schedule.launches
    assert [len(launch.calls) for launch in alone] == [1, 1, 1]


@pytest.mark.parametrize(("n", "launches", "held"), [(16, 9, 8), (100_000, 14, 2)])
def test_small_branches_run_together_and_large_ones_in_turn(n, launches, held):
    b, x = start()
    functions = ("Neg", "Abs", "Exp", "Log", "Sqrt", "Tanh", "Sin", "Cos")
    total, *branches = (b.apply(function, x) for function in functions)
    for branch in branches:
        total = b.apply("Sub", total, branch)
    schedule = lower(plan_of(b, [total], TARGET, n), 2).schedule
    assert len(schedule.launches) <= launches
    assert schedule.pool_bytes({"n": n}) <= held * 128 * n


def test_a_band_that_could_be_written_at_once_waits_for_the_others():
    b, x = start()
    late = b.apply("Neg", b.apply("Exp", b.apply("Abs", x)))
    joined = b.add(core.Concat(0), x, late)
    schedule = lower(plan_of(b, [b.apply("Abs", joined)], TARGET), 2).schedule
    assert lifetimes(schedule)[joined] == (3, 4)


def test_what_another_kernel_of_the_launch_reads_is_not_overwritten():
    b, x = start()
    shared = b.apply("Exp", x)
    y = b.apply("Sub", b.apply("Neg", shared), b.apply("Abs", shared))
    schedule = lower(plan_of(b, [y], TARGET), 2).schedule
    assert len(schedule.launches) == 3
    assert [buffer.overwrites for buffer in schedule.buffers] == [None] * 3


def test_a_buffer_that_is_never_written_has_no_range_and_a_warning():
    b, x = start()
    lost = b.apply("Neg", x)
    plan = plan_of(b, [b.apply("Abs", lost)], TARGET)
    with pytest.warns(UserWarning, match="Neg.* is read but never written"):
        schedule = lower(replace(plan, kernels=plan.kernels[1:]), 1).schedule
    assert lifetimes(schedule) == {lost: (0, -1)}


def test_an_output_without_bytes_waits_for_its_count():
    x = np.array([1, -2, 3], "f4")
    program = st.compile(lambda x: x[x > 0][:, None][:, :0] + 1, (x,), cache=False)
    assert program(x).shape == (2, 0)
