"""The checker accepts what the planners make, and catches each rule that is broken on purpose."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as strategy

from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import core
from saturant.graph.schedule import PLANNERS, Launch, Policy
from saturant.graph.target import TARGETS
from saturant.graph.types import TensorType
from saturant.lowering.memory import buffers, liveness, pools
from saturant.lowering.memory.overwriting import Overwriting
from saturant.lowering.schedule import lower
from saturant.tools.verify.schedules import ScheduleFault, check_schedule
from tests.frontends.onnx.models import model
from tests.frontends.onnx.regions import branch
from tests.lowering.chains import plan_of, planned, start

TARGET = TARGETS["cpu:avx2"]


def check(plan, change=lambda schedule: schedule, policy=Policy()):  # noqa: B008
    lowered = lower(plan, 2, policy)
    check_schedule(plan, change(lowered.schedule), lowered.routines)
    return lowered.schedule


@pytest.fixture(scope="module")
def transposing():
    """Four elementwise kernels in a row, of which the third reads its operand transposed."""
    b = Builder()
    x = b.input("x", TensorType(DType.f32, (40, 40)))
    for function in ("Exp", "Neg", "Abs", "Sin"):
        x = b.apply(function, x)
    plan = plan_of(b, [x], TARGET)
    kernels = list(plan.kernels)
    load, applied = kernels[2].steps
    kernels[2] = replace(kernels[2], steps=(replace(load, index=load.index[::-1]), applied))
    return replace(plan, kernels=tuple(kernels))


@pytest.fixture(scope="module")
def branching():
    """`h` is read only inside a region, after other buffers have come and gone."""
    body = branch("a = Neg(h)", "b = Abs(h)")
    statements = "h = Exp(x) s = Softmax(x) t = ReduceSum<keepdims = 0>(s) c = IsNaN(t)"
    return planned(model("float[n] x", f"{statements} y = {body}(c)"), without="fusion")


@pytest.fixture(scope="module")
def selecting():
    return planned(lambda x: np.cumsum(x[x > 0]) * 2, np.ones(40, np.float32))


@given(
    strategy.lists(strategy.tuples(*[strategy.integers(0, 99)] * 3), min_size=1, max_size=14),
    strategy.sampled_from(PLANNERS),
    strategy.sampled_from([(), ("launches",), ("memory",)]),
    strategy.sampled_from([0, 16, 50_000]),
)
def test_any_graph_gets_a_safe_schedule(steps, planner, debug, n):
    b, x = start()
    values, outputs = [x], []
    for kind, *picks in steps:
        left, right = (values[-1 - pick % len(values)] for pick in picks)
        if kind % 4:
            values.append(b.apply(("Sub", "Mul", "Max")[kind % 3], left, right))
        else:
            outputs.append(b.apply("Abs", b.add(core.Concat(0), left, right)))
    outputs = dict.fromkeys([*outputs, b.apply("Exp", values[-1])])
    check(plan_of(b, outputs, TARGET, n), policy=Policy(planner, debug))


@pytest.mark.parametrize("name", ["transposing", "branching", "selecting"])
def test_every_barrier_is_needed(name, request):
    plan = request.getfixturevalue(name)
    made = check(plan).launches
    joinable = [at for at in range(1, len(made)) if made[at - 1].calls and made[at].calls]
    assert joinable
    for at in joinable:
        first, second = made[at - 1 : at + 1]
        joined = Launch(first.calls + second.calls, first.counts + second.counts)
        broken = (*made[: at - 1], joined, Launch(()), *made[at + 1 :])
        with pytest.raises(ScheduleFault, match=r"no barrier|not yet known"):
            check(plan, lambda schedule, broken=broken: replace(schedule, launches=broken))


@pytest.mark.parametrize("planner", PLANNERS)
def test_ranges_that_touch_must_not_share(transposing, planner, monkeypatch):
    def half_open(plan):
        return lambda items, more: plan([(a, max(a, b - 1), size) for a, b, size in items], more)

    for name in ("plan_memory", "plan_groups", "stack"):
        monkeypatch.setattr(buffers, name, half_open(getattr(pools, name)))
    with pytest.raises(ScheduleFault, match="can overlap"):
        check(transposing, policy=Policy(planner))


def test_a_use_inside_a_region_must_count(branching, monkeypatch):
    def blind(grouped, lifetimes=liveness.lifetimes):
        return lifetimes([[job for job in launch if job.work] for launch in grouped])

    monkeypatch.setattr(liveness, "lifetimes", blind)
    with pytest.raises(ScheduleFault, match=r"the task of launch \d uses"):
        check(branching)


def test_only_a_read_index_for_index_may_be_overwritten(transposing, monkeypatch):
    overwritten = {buffer.tensor: buffer.overwrites for buffer in check(transposing).buffers}
    assert overwritten == {1: None, 2: 1, 3: None}
    monkeypatch.setattr(
        Overwriting, "operands", lambda _, kernel, __: {kernel.writes: kernel.reads}
    )
    with pytest.raises(ScheduleFault, match="can overlap"):
        check(transposing)


def test_a_pool_must_wait_for_its_sizes(selecting):
    def early(schedule):
        return replace(schedule, buffers=tuple(replace(b, pool=0) for b in schedule.buffers))

    with pytest.raises(ScheduleFault, match="allocated before its size is known"):
        check(selecting, early)


def test_bands_must_be_apart():
    b, x = start()
    plan = plan_of(b, [b.add(core.Concat(0), x, b.apply("Neg", x))], TARGET)
    *others, last = plan.kernels
    moved = replace(last, index=(last.index[0] - 1, *last.index[1:]))
    with pytest.raises(ScheduleFault, match="write one part"):
        check(replace(plan, kernels=(*others, moved)))


def test_a_kernel_must_run(transposing):
    with pytest.raises(ScheduleFault, match="in no launch"):
        check(transposing, lambda schedule: replace(schedule, launches=schedule.launches[1:]))
