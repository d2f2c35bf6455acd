"""The plan that a cost picks is the cheapest by that cost, and the runners-up follow it."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from benchmarks.cheapest import TOLERANCE, savings
from tests.api.models import normal
from tests.golden.architectures import ARCHITECTURES
from tests.tools.plans import programs

LORA = Path(__file__).parents[3] / "examples" / "lora.egg"
W, A, B = normal(512, 512) / 20, normal(512, 64) / 20, normal(64, 512) / 8
PARTS, NARROW = (normal(4096, 128), -normal(4096, 128)), normal(256, 16) / 16


def product_of_parts(a, b):
    return np.concatenate([a, np.tanh(b)], 1) @ NARROW


def adapted(x, a=A, b=B):
    """As PEFT writes it, with each matrix stored transposed."""
    return x @ W.T + W[0] + (x @ b.T) @ a.T * 2


def test_an_adapter_is_merged_and_costs_what_merging_by_hand_does():
    x, merged = normal(512, 512), W + 2 * A @ B
    plan = st.saturate(adapted, (x,), rules=LORA, threads=2).extract()
    by_hand = st.saturate(lambda x: x @ merged.T + W[0], (x,), threads=2).extract()
    assert [rule.used for rule in plan.rules if rule.name == "merge-low-rank"] == [True]
    assert (plan.summary.kernels, plan.summary.constant_bytes) == (1, W.nbytes + W[0].nbytes)
    assert plan.cost.value == pytest.approx(by_hand.cost.value)
    np.testing.assert_allclose(plan.compile()(x), adapted(x), atol=1e-4)


def test_the_best_plans_are_distinct_right_and_in_order(space):
    plans = space.best(4)
    costs = [plan.cost.value for plan in plans]
    assert plans[0].to_dict() == space.extract().to_dict()
    assert costs == pytest.approx(sorted(costs))
    assert len({plan.scheduled.plan.kernels for plan in plans}) == 4
    programs.assert_computes_shared(plans[-1].compile())


def test_plans_that_no_timing_could_tell_apart_are_one():
    def pooled(x):
        e, s = np.exp(np.sin(x)), x @ W[:64, :64]
        return (e * s).sum(0), (e + s).max(1)

    plans = st.saturate(pooled, (normal(600, 64),), threads=2, target="cpu:avx2").best(3)
    assert len(plans) == 3
    for a, b in itertools.combinations(plans, 2):
        ops = [sorted(sorted(k.ops) for x in plan.launches for k in x.kernels) for plan in (a, b)]
        assert ops[0] != ops[1] or a.cost.value != pytest.approx(b.cost.value, rel=1e-5)


@pytest.mark.parametrize("extractor", ["auto", pytest.param("ilp", marks=pytest.mark.slow)])
def test_layouts_change_together_for_a_fusion_that_lost_narrowly(extractor):
    def gated(x):
        h = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
        g = h @ W[:64, :128]
        return x + (g / (1 + np.exp(-g)) * (h @ W[64:128, :128])) @ A[:128]

    space = st.saturate(gated, (normal(600, 64),), threads=2, target="cpu:avx512")
    plan, guessed = space.extract(extractor=extractor), space.extract(extractor="greedy")
    assert (plan.summary.kernels, guessed.summary.kernels) == (2, 4)
    assert plan.cost.value < {"auto": 0.96, "ilp": 0.93}[extractor] * guessed.cost.value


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


@pytest.fixture(scope="module")
def joined():
    """The guesses charge a copy for the concatenation, which the product's kernel can spare."""
    return st.saturate(product_of_parts, PARTS, threads=2, target="cpu:avx2")


def test_no_cost_finds_a_plan_that_is_cheaper_by_another_than_that_ones_own(joined):
    plans = {cost: joined.extract(cost) for cost in ("roofline", "h100", "flops", "launches")}
    assert all(saving <= TOLERANCE for _, _, saving in savings(plans))
    for cost in ("h100", "launches"):
        guessed = joined.extract(cost, extractor="greedy")
        assert plans[cost].cost.value < 0.95 * guessed.cost.value
    np.testing.assert_allclose(plans["h100"].compile()(*PARTS), product_of_parts(*PARTS), atol=1e-4)


def test_why_prices_a_formula_by_its_kernels(joined):
    plan = joined.extract("h100")
    chosen, *others = (x for x in plan.why("output").options if x.stage == "logical")
    guessed = joined.extract("h100", extractor="greedy").cost.value - plan.cost.value
    assert (chosen.chosen, chosen.extra) == (True, 0)
    assert min(x.extra for x in others) >= 0
    assert any(x.extra == pytest.approx(guessed, rel=0.01) for x in others)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet", "gpt2"])
def test_each_cost_gets_its_cheapest_plan_of_a_model(name):
    space = st.saturate(*ARCHITECTURES[name](), threads=2, target="cpu:avx2")
    plans = {cost: space.extract(cost) for cost in ("roofline", "h100", "launches")}
    assert all(saving <= TOLERANCE for _, _, saving in savings(plans))


@pytest.mark.slow
def test_the_example_of_an_adapter_passes_its_check(saturant):
    assert "merge-low-rank" in saturant("check", str(LORA)).out


def test_adapters_that_share_their_weights_are_not_merged():
    def both(x, y):
        return adapted(x), adapted(y, A[::-1], B[::-1])

    plan = st.saturate(both, (normal(8, 512), normal(9, 512)), rules=LORA, threads=2).extract()
    assert plan.summary.constant_bytes == W.nbytes + W[0].nbytes + 2 * (A.nbytes + B.nbytes)
