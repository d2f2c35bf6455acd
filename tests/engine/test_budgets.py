"""Whatever runs out, the rule is named and the program is right."""

import numpy as np
import psutil
import pytest

import saturant as st
from saturant.engine.egraph import saturation
from saturant.graph.errors import BudgetWarning
from tests.engine.planning import book_with, count, layer_norm, normal, plan_of, softmax, use_of

X, W = normal(9, 33), normal(33, 33) / 6
TERMS = tuple(normal(33, seed=seed) for seed in range(6))
SMALL = {"memory_bytes": 120 << 20}
REORDER = """
    (rewrite (Add a b) (Add b a) :name "commute")
    (birewrite (Add (Add a b) c) (Add a (Add b c)) :name "associate")"""


def total(*terms):
    return sum(terms[1:], terms[0])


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
    ("guard", "budget", "spent"),
    [
        ("", {"seconds": 8}, "time"),
        ("(< (+ (position a) (position b)) (- (position c) (position d)))", SMALL, "memory"),
    ],
)
def test_a_join_that_cannot_finish_one_iteration(guard, budget, spent, tmp_path):
    rule = f"""
        (relation seen (Tensor Tensor Tensor Tensor))
        (rule ((= a (Add _ _)) (= b (Add _ _)) (= c (Add _ _)) (= d (Add _ _)) {guard})
          ((seen a b c d)) :name "join")"""
    message = compile_with(rule, long_sum, tmp_path, **{"seconds": 600} | budget)
    assert f"'join' ({tmp_path / 'mine.egg'}:3) met the budget of {spent}, and was left" in message


def test_a_rule_that_grows_fast_is_paused_and_then_finishes():
    plan = plan_of(total, *TERMS, book=book_with(REORDER))
    associate, commute = use_of(plan, "associate"), use_of(plan, "commute")
    # The ways to deal some of six terms into three or two sums, none of them empty.
    assert associate.matches == 4**6 - 3 * 3**6 + 3 * 2**6 - 1
    assert commute.matches == 3**6 - 2 * 2**6 + 1
    assert (associate.pauses > 0, associate.is_stopped, plan.search.limits) == (True, False, ())
    assert count(plan, "Add") == 5


def test_a_rule_that_spends_its_allowance_keeps_what_it_found(tmp_path):
    (tmp_path / "mine.egg").write_text(REORDER)

    def far_apart(a, b, c, d, e, f):
        return total(X[0], a, X[1], b, c, d, e, f)

    with pytest.warns(
        BudgetWarning, match=r"'associate.*budget of [\d,]+ matches, and was stopped"
    ):
        program = st.compile(far_apart, TERMS, rules=tmp_path, budget=st.Budget(matches=500))
    np.testing.assert_allclose(program(*TERMS), far_apart(*TERMS), atol=1e-5)
    use = next(rule for rule in program.plan.rules if rule.name == "associate")
    assert (0 < use.matches < 1000, use.pauses, use.is_stopped) == (True, 3, True)
    assert "associate was paused 3 times, and stopped" in str(program.plan)
    (kernel,) = program.plan.launches[0].kernels
    assert len(kernel.reads) == 7  # The two constants were brought together, and folded.


def test_a_rule_is_held_before_an_iteration_that_would_pass_its_allowance():
    rules = """
        (rule ((= a (Atan2 _ _)) (= b (Atan2 _ _))) ((Atan2 a b)) :name "pairs")
        (relation deep (Tensor Number))
        (rule ((= t (Input _ _))) ((deep t 0)))
        (rule ((deep t n) (< n 20)) ((deep t (+ n 1))) :name "slow")"""
    with pytest.warns(BudgetWarning, match="'pairs'.*stopped with [\\d,]+ more waiting"):
        plan = plan_of(lambda x: np.arctan2(x, 1), X, book=book_with(rules))
    assert use_of(plan, "slow").matches == 20
    assert use_of(plan, "pairs").matches == 26**2  # The next iteration would have had 677**2.


@pytest.mark.slow
def test_a_rule_that_floods_the_built_in_rules_leaves_time_for_the_later_stages():
    rules = """
        (birewrite (Mul a (Add b c)) (Add (Mul a b) (Mul a c)) :name "distribute")
        (rewrite (Mul a b) (Mul b a))
        (rewrite (Add a b) (Sub (Add (Add a b) b) b) :name "pad")"""

    def layer(x):
        return ((x + 2) * W[0] + W[1]) * 3 @ W

    with pytest.warns(BudgetWarning) as warnings:
        plan = plan_of(layer, X, book=book_with(REORDER + rules), budget=st.Budget(matches=2000))
    assert any("the rules that it fed, and was stopped" in str(x.message) for x in warnings)
    assert not any("reached its budget" in limit for limit in plan.search.limits)
    assert use_of(plan, "pack-right-operand").matches


def test_no_rule_takes_a_stopped_rules_silence_for_proof():
    rules = """
        (relation counts (Tensor Number))
        (relation signed (Tensor))
        (rule ((= t (Input _ _))) ((counts t 0)))
        (rule ((counts t n) (< n 500)) ((counts t (+ n 1))) :name "slow")
        (rule ((counts t 500)) ((signed t)))
        (family late :after algebra)
        (rewrite (Abs x) x :when ((not (signed x))) :name "drop-abs")"""
    with pytest.warns(BudgetWarning) as warnings:
        plan = plan_of(lambda x: abs(x), X, book=book_with(rules))
    assert "needs facts that are incomplete, since 'slow' met" in str(warnings[1].message)
    assert count(plan, "Abs") == 1


def test_a_rule_that_spoils_a_sensitive_tensor_is_reported_with_its_matches():
    book = book_with('(rewrite (Div x 41) (Mul x 0.024390243) :name "mine")')
    use = use_of(plan_of(lambda x: (np.floor(x.T / 41), (x / 41).T), X, book=book), "mine")
    assert (use.matches > 0, use.is_stopped, use.used) == (True, True, False)


def test_a_restart_for_a_sensitive_tensor_gets_no_more_time(monkeypatch):
    real, deadlines = saturation.Scheduler, []

    def scheduler(egraph, rules, budget, deadline):
        deadlines.extend([deadline] * any(rule.family == "algebra" for rule in rules))
        return real(egraph, rules, budget, deadline)

    monkeypatch.setattr(saturation, "Scheduler", scheduler)
    plan_of(lambda x: (np.floor(x.T / 41), (x / 41).T), X)
    assert len(deadlines) > 1 and len(set(deadlines)) == 1
