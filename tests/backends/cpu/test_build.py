import gc
import weakref

import numpy as np
import pytest

from saturant.backends.cpu import host
from saturant.backends.cpu.executable import build
from saturant.graph.errors import OptionError
from saturant.graph.ops import core
from saturant.graph.target import TARGETS
from saturant.lowering.schedule import lower
from tests.lowering.chains import plan_of, start

WEIGHTS = np.arange(64, dtype="f4").reshape(2, 32)


def example(target):
    b, x = start()
    shown = b.apply("Abs", x)
    joined = b.add(core.Concat(0), b.apply("Mul", x, shown), b.apply("Neg", b.constant(WEIGHTS)))
    return plan_of(b, [shown, b.apply("Abs", joined)], target)


@pytest.mark.parametrize("threads", [1, 3])
def test_one_build_serves_every_size(threads):
    plan, reports = example(host.host_target()), []
    lowered = lower(plan, threads)
    program = build(plan, lowered, threads, lambda *report: reports.append(report))
    count = len(lowered.routines)
    assert reports == [(done + 1, count) for done in range(count)]
    for n in (3, 0, 20_001, 1):
        x = np.random.default_rng(n).standard_normal((n, 32), "f4")
        shown, joined = program.run([x])
        np.testing.assert_array_equal(shown, abs(x), strict=True)
        np.testing.assert_array_equal(joined, np.concatenate([x * x, WEIGHTS]), strict=True)


def test_the_original_constants_are_not_kept():
    plan = example(host.host_target())
    (original,) = map(weakref.ref, plan.graph.constants.values())
    program = build(plan, lower(plan, 1), 1)
    del plan
    gc.collect()
    assert original() is None
    np.testing.assert_array_equal(program.run([np.ones((0, 32), "f4")])[1], WEIGHTS)


def test_a_target_that_cannot_run_here_is_refused():
    plan = example(next(target for target in TARGETS.values() if not host.can_run(target)))
    with pytest.raises(OptionError, match=f"cannot run code for target '{plan.target.name}'"):
        build(plan, lower(plan, 1), 1)
