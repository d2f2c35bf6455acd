"""Whatever runs out, the rule is named and the program is right."""

import numpy as np
import psutil
import pytest

import saturant as st
from saturant.engine.egraph import saturation
from saturant.graph.errors import BudgetWarning
from tests.engine.planning import layer_norm, normal, plan_of, softmax

X, W = normal(9, 33), normal(33, 33) / 6


def block(x):
    return layer_norm(softmax(x @ W).T.reshape(9, 33) + x)


def long_sum(x):
    total = x
    for number in range(300):
        total = total + np.maximum(x, number)
    return total


def compile_with(text, function, tmp_path, **budget):
    (tmp_path / "mine.egg").write_text(text + '\n(rewrite (Min x x) x :name "innocent")')
    others = set(psutil.Process().children())
    with pytest.warns(BudgetWarning) as warnings:
        program = st.compile(function, (X,), rules=[tmp_path], budget=st.Budget(**budget))
    np.testing.assert_allclose(program(X), function(X), rtol=1e-4, atol=1e-5)
    assert set(psutil.Process().children()) <= others
    assert "innocent" not in " ".join(program.plan.limits)
    return str(warnings[0].message)


@pytest.mark.parametrize("budget", [{"nodes": 1}, {"nodes": 60}, {"nodes": 300}, {"seconds": 0}])
def test_a_spent_budget_ends_in_a_valid_plan(budget):
    with pytest.warns(BudgetWarning, match="reached its budget"):
        program = st.compile(block, (X,), budget=st.Budget(**budget))
    assert program.plan.limits
    np.testing.assert_allclose(program(X), block(X), atol=1e-4)


def test_a_rule_that_grows_without_end(tmp_path):
    rule = '(rewrite (Tanh x) (Tanh (Atan (Tan x))) :name "grow")'
    message = compile_with(rule, lambda x: np.tanh(x), tmp_path)
    assert "'grow'" in message
    assert "iterations" in message


def test_a_rule_that_matches_without_end(tmp_path):
    rule = '(rule ((= a (Atan2 _ _)) (= b (Atan2 _ _))) ((Atan2 a b)) :name "pairs")'
    assert "'pairs'" in compile_with(rule, lambda x: np.arctan2(x, 1), tmp_path)


@pytest.mark.parametrize(
    ("budget", "spent"), [({"seconds": 8}, "time"), ({"memory_bytes": 300 << 20}, "memory")]
)
def test_a_join_that_cannot_finish_one_iteration(budget, spent, tmp_path):
    rule = """
        (relation seen (Tensor Tensor Tensor Tensor))
        (rule ((= a (Add _ _)) (= b (Add _ _)) (= c (Add _ _)) (= d (Add _ _))) ((seen a b c d))
          :name "join")"""
    message = compile_with(rule, long_sum, tmp_path, **{"seconds": 600} | budget)
    assert f"'join' ({tmp_path / 'mine.egg'}:3) met the budget of {spent}" in message


def test_a_restart_for_a_sensitive_tensor_gets_no_more_time(monkeypatch):
    real, deadlines = saturation._Run, []

    def run(egraph, schedule, budget, deadline, size):
        deadlines.extend([deadline] * (schedule.name == "logical"))
        return real(egraph, schedule, budget, deadline, size)

    monkeypatch.setattr(saturation, "_Run", run)
    plan_of(lambda x: (np.floor(x.T / 41), (x / 41).T), X)
    assert len(deadlines) > 1 and len(set(deadlines)) == 1
