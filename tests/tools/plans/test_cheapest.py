"""The plan that a cost picks is the cheapest by that cost, and the runners-up follow it."""

from pathlib import Path

import numpy as np
import pytest

import saturant as st
from tests.api.models import normal
from tests.tools.plans import programs

LORA = Path(__file__).parents[3] / "examples" / "lora.egg"
W, A, B = normal(512, 512) / 20, normal(512, 64) / 20, normal(64, 512) / 8


def adapted(x):
    return x @ W + (x @ A) @ B


def test_an_adapter_is_merged_and_costs_what_merging_by_hand_does():
    x, merged = normal(512, 512), W + A @ B
    plan = st.saturate(adapted, (x,), rules=LORA, threads=2).extract()
    by_hand = st.saturate(lambda x: x @ merged, (x,), threads=2).extract()
    assert (plan.summary.kernels, plan.summary.constant_bytes) == (1, W.nbytes)
    assert plan.cost.value == pytest.approx(by_hand.cost.value)
    np.testing.assert_allclose(plan.compile()(x), adapted(x), atol=1e-4)


def test_the_best_plans_are_distinct_right_and_in_order(space):
    plans = space.best(4)
    costs = [plan.cost.value for plan in plans]
    assert plans[0].to_dict() == space.extract().to_dict()
    assert costs == pytest.approx(sorted(costs))
    assert len({plan.scheduled.plan.kernels for plan in plans}) == 4
    programs.assert_computes_shared(plans[-1].compile())


def test_a_program_may_have_fewer_plans_than_are_asked_for():
    assert len(st.saturate(np.tanh, (normal(8),)).best(5)) == 1


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (0, {}, "from 1 up, not 0"),
        (2.0, {}, "from 1 up, not 2.0"),
        (2, {"cost": "memory"}, "pareto does that"),
        (2, {"max_memory": "1GiB"}, "pareto does that"),
        (2, {"cost": "measured"}, "by an estimate"),
        (2, {"rules": "x.egg"}, "best has no option 'rules'"),
    ],
)
def test_best_names_what_it_cannot_do(space, k, options, message):
    with pytest.raises(st.OptionError, match=message):
        space.best(k, **options)
