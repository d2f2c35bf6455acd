"""`force` gives the best plan that uses a rule, or says why there is none."""

import json

import numpy as np
import pytest

import saturant as st
from tests.api.models import normal

MINE = """
(rewrite (Tanh x) (Sub (Div (splat 2 x) (Add (Exp (Mul x -2)) 1)) 1)
  :name "tanh-by-exp" :ruleset fast)
(rewrite (Cos x) (Neg (Neg (Cos x))) :name "negate-twice" :ruleset exact)
(rewrite (Sin (Sin x)) (Neg (Sin (Sin (Neg x)))) :name "flip-sines" :ruleset exact)
; family: fusion
(rule ((= t (Tanh x)) (= x (Abs _))) ((border x)) :name "offer-before-tanh" :ruleset exact)
"""
X, Y, W = normal(64, 32), normal(64, 48), normal(32, 48) / 6


def layer(x, y):
    return np.tanh(np.abs(x @ W)) + 1, np.cos(y)


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    (path := tmp_path_factory.mktemp("rules") / "mine.egg").write_text(MINE)
    return st.saturate(layer, (X, Y), rules=path, math="fast", threads=2)


def used(plan):
    return {rule.name for rule in plan.rules if rule.used}


@pytest.mark.parametrize("rule", ["tanh-by-exp", "offer-before-tanh", "tile-contraction"])
def test_a_rule_that_the_cost_model_declines_is_used_when_forced(space, rule):
    usual, forced = space.extract(), space.extract(force=rule)
    assert rule in used(forced) - used(usual)
    assert forced.cost.value > usual.cost.value
    np.testing.assert_allclose(forced.compile()(X, Y), layer(X, Y), atol=1e-5)


@pytest.mark.slow
def test_a_forced_kernel_rule_costs_no_more_than_it_must(space):
    rule = "offer-before-tanh"
    first = next(plan for plan in space.best(12) if rule in used(plan))
    forced = space.extract(force=rule)
    assert forced.cost.value == pytest.approx(first.cost.value)
    assert forced.cost.lower_bound == pytest.approx(space.extract().cost.value)


@pytest.mark.slow
def test_rules_of_both_egraphs_are_forced_together_and_under_a_limit(space):
    rules = ["offer-before-tanh", "tile-contraction"]
    assert used(space.extract(force=rules)) >= set(rules)
    for rule in rules:
        assert rule in used(space.extract("memory", force=rule))
    assert all(rules[1] in used(plan) for plan in space.best(2, force=rules[1]))


@pytest.mark.slow
def test_a_chain_is_forced_though_its_tensors_fit_the_cache():
    def mlp(x):
        return np.maximum(x @ up, 0) @ down

    x, up, down = normal(1024, 512), normal(512, 512) / 22, normal(512, 512) / 22
    space = st.saturate(mlp, (x,), threads=2, without=("fuse-prologue", "multiply-in-prologue"))
    for name in ("chains", "offer-chain", "offer-chain-in-turn"):
        plan = space.extract(force=name)
        assert any(x.used and name in (x.name, x.family) for x in plan.rules)
    np.testing.assert_allclose(plan.compile()(x), mlp(x), atol=1e-4)


def test_forcing_what_is_used_anyway_changes_nothing(space):
    usual = space.extract().to_dict()
    assert space.extract(force=["fuse-epilogue", "encoding"]).to_dict() == usual


@pytest.mark.parametrize(
    ("force", "message"),
    [
        ("negate-twice", "no plan uses 'negate-twice': it matches, but"),
        ("flip-sines", "no plan uses 'flip-sines': it matches nothing here.*--why-not"),
        ("fuse-gather", "no plan uses 'fuse-gather': it matches nothing here"),
        ("chains", "no block can pass through two kernels"),
        ("tanh-by-ex", "did you mean 'tanh-by-exp'"),
        ("force-tiling", "other options let run is called 'force-tiling'"),
        ("core", "defines the language"),
        (3, "force takes names of rules or families"),
    ],
)
def test_what_cannot_be_forced_is_named(space, force, message):
    with pytest.raises(st.OptionError, match=message):
        space.extract(force=force)


def test_the_commands_take_it(saturant):
    rule = "fuse-prologue"
    plan = json.loads(
        saturant("plan", "products.onnx", "--force", "tile-contraction", "--json").out
    )
    assert any(x["name"] == "tile-contraction" and x["used"] for x in plan["rules"])
    refusal = saturant("plan", "products.onnx", "--force", rule, "--without", rule, status=2)
    assert f"is called '{rule}'" in refusal.err
