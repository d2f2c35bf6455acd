"""Verdicts on rules that are known to be true or false."""

import numpy as np
import pytest

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.tolerance.estimates import Estimator, Undefined
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import named
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType
from saturant.tools.check.instances.proposals import PROPOSALS
from saturant.tools.check.logical.checker import check_rule

ASSOCIATE = "(Add (Add a b) c) (Add a (Add b c))"
CHAIN = "(MatMul (MatMul a b) c) (MatMul a (MatMul b c))"
FACTOR = "(Add (MatMul a b) (MatMul a c)) (MatMul a (Add b c))"


def verdict(text, name="it", examples=30, seed=0):
    book = builtin_rules().extended({"mine.egg": text})
    return check_rule(next(r for r in book.rules if r.name == name), book, examples, seed)


def rewrite(sides, promise, **options):
    return verdict(f'(rewrite {sides} :name "it" :ruleset {promise})', **options)


@pytest.mark.parametrize(
    ("sides", "strongest"),
    [
        (ASSOCIATE, "rounding"),
        ("(Neg (Sub a b)) (Sub b a)", "rounding"),
        ("(Exp (Log x)) x", "fast"),
        ("(Sub (Add a b) b) a", "fast"),
        ("(Mul x 0) 0", "fast"),
        ("(Gelu x) (GeluTanh x)", "fast"),
        ("(Log (Exp x)) x", "rounding"),
        ("(Mul (Exp a) (Exp b)) (Exp (Add a b))", "rounding"),
        ("(Div x 3) (Mul x 0.3333333333333333) :when ((is-float x))", "rounding"),
        ("(Add x c) x :when ((= (splat-value c) 0))", "rounding"),
        ("(Abs x) (Max x (Neg x)) :when ((is-float x))", "rounding"),
        (CHAIN, "rounding"),
        (FACTOR + " :when ((= (shape b) (shape c)))", "rounding"),
        ("(ReduceSum axes (Neg x)) (Neg (ReduceSum axes x))", "rounding"),
        ("(Softmax axes (Add x 1)) (Softmax axes x)", "rounding"),
        ("(Mul (Where c x 0) y) (Where c (Mul x y) 0)", "rounding"),
    ],
)
def test_a_rule_fails_the_ruleset_above_its_own_and_is_told_which_holds(sides, strongest):
    found = rewrite(sides, {"rounding": "exact", "fast": "rounding"}[strongest])
    assert (found.status, found.weaker) == ("failed", strongest), found.detail


@pytest.mark.parametrize(
    "sides",
    [
        "(Sub a (Neg b)) (Add a b)",
        "(Max a b) (Max b a)",
        "(Neg (Max a b)) (Min (Neg a) (Neg b)) :when ((is-float a))",
        ASSOCIATE + " :when ((is-integer a))",
        "(Transpose p (MatMul a b)) (MatMul (Transpose p b) (Transpose p a))"
        " :when ((= p (axes 1 0)))",
        "(ReduceSum axes x) x :when ((= (elements-along x axes) 1))",
        "(Unary f (Gather axis x i)) (Gather axis (Unary f x) i)",
        "(Gather 0 (Gather 0 x i) j) (Gather 0 x (Gather 0 i j)) :when ((= (rank i) 1))",
        "(Reshape outer (Reshape inner x)) (Reshape outer x)",
        "(Concat axis (Slice axis 0 1 k x) (Slice axis k 1 rest x)) x"
        " :when ((= (dim x axis) (+ k rest)))",
        '(Cast "f32" (Cast "f64" x)) x :when ((= (dtype x) "f32"))',
        "(Neg (Neg x)) x :when ((= (rank x) 3) (>= (dim x 1) 64) (= (% (dim x 1) 8) 0))",
        "(Mul x c) (Add x x) :when ((= (splat-value c) 2))",
        "(Mul w x) (Mul x w) :when ((is-constant w) (not (is-constant x)))",
        "(UnsetEncoding e (SetEncoding e x)) x",
    ],
)
def test_exact_rules_pass(sides):
    found = rewrite(sides, "exact")
    assert found.status == "passed", found.detail
    assert found.examples >= 20


@pytest.mark.parametrize(
    ("sides", "complaint"),
    [
        ("(MatMul a b) (MatMul b a) :when ((= (shape a) (shape b)) (= (dim a -1) 2))", "differ"),
        ("(MatMul a b) (MatMul b a)", ""),
        (FACTOR, "ill-typed"),
        ("(Neg x) (Reshape (dims (elements x)) (Neg x))", "but the right side is"),
        ("(Div (Mul x 2) 2) x", "differ"),
        ("(Binary f a b) (Binary f b a)", "differ"),
        ("(Div x 4) (ShiftRight x 2) :when ((is-integer x))", "differ"),
        ("(Less (Add x 1) x) 0", "differ"),
        ("(Softmax axes x) (Softmax (axes 0) x) :when ((> (rank x) 0))", "differ"),
        ("(ReduceMax axes (Neg x)) (Neg (ReduceMax axes x))", "differ"),
        ("(Slice axis start step 2 x) (Slice axis start 1 2 x) :when ((= (abs step) 1))", ""),
        ("(Exp x) (Exp (Neg x)) :when ((> (dim x 0) 100))", "differ"),
        ("(Gather axis x i) (Gather axis x (Abs i))", ""),
    ],
)
def test_false_rules_fail_every_ruleset(sides, complaint):
    found = rewrite(sides, "rounding")
    assert (found.status, found.weaker) == ("failed", None)
    assert complaint in found.detail


def test_a_counterexample_is_small_and_in_the_authors_names():
    detail = rewrite("(Sub (Add first second) second) first", "rounding").detail
    assert detail.splitlines()[1:] == [
        "  first: f32 = 1.0",
        "  second: f32 = inf",
        "  left side: nan",
        "  right side: 1.0",
    ]
    detail = rewrite("(MatMul a b) (MatMul b a) :when ((= (dim a -1) (dim a -2)))", "fast").detail
    assert "a: f32[" in detail and detail.count(",") < 20


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_finds_a_false_reassociation_in_one_float_example(seed):
    found = rewrite(ASSOCIATE + " :when ((is-float a))", "exact", examples=1, seed=seed)
    assert found.status == "failed"


def test_verdicts_repeat():
    first, second = (rewrite(CHAIN, "exact", examples=12) for _ in range(2))
    assert (first.examples, first.detail) == (second.examples, second.detail)


@pytest.mark.parametrize(
    "sides",
    [
        "(Exp x) x :when ((is-integer x))",
        "(Neg x) x :when ((= (rank x) 1) (= (rank x) 2))",
        "(Neg x) x :when ((is-constant x) (not (is-constant x)))",
        "(Log (Sub (Neg (Abs x)) 1)) x",
    ],
)
def test_a_rule_with_no_instance_is_untested(sides):
    found = rewrite(sides, "fast")
    assert (found.status, found.examples) == ("untested", 0)


SIGNS = """
(relation nonnegative (Tensor))
(rule ((= t (Exp x))) ((nonnegative t)) :name "know-exp")
(rule ((= t (%s a b)) (nonnegative a) (nonnegative b)) ((nonnegative t)) :name "know-pair")
(rewrite (Abs x) x :when ((nonnegative x)) :name "it" :ruleset exact)
"""


def test_a_fact_of_the_authors_own_is_tested_through_its_readers():
    for name in ("it", "know-exp", "know-pair"):
        assert verdict(SIGNS % "Add", name).status == "passed"
    assert verdict(SIGNS % "Sub").status == "failed"
    assert "rule 'it' fails" in verdict(SIGNS % "Sub", "know-pair").detail
    unread = (SIGNS % "Add").rpartition("(rewrite")[0]
    assert verdict(unread, "know-exp").status == "untested"


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("((= t (Relu x)) (is-constant x)) ((is-constant t))", "passed"),
        ("((= t (Add a b)) (is-constant a)) ((is-constant t))", "failed"),
        ("((= t (View m x)) (is-constant x)) ((is-constant t))", "failed"),
        ("((= t (Reshape s x)) (= v (splat-value x))) ((set (splat-value t) v))", "passed"),
        ("((= t (Abs x)) (= v (splat-value x))) ((set (splat-value t) v))", "failed"),
    ],
)
def test_builtin_facts_have_a_meaning(rule, status):
    assert verdict(f'(rule {rule} :name "it")').status == status


def test_an_encoding_rule_is_run_as_native_code(monkeypatch):
    from saturant.tools.check.lowered import running

    real = running.run_lowered
    monkeypatch.setattr(running, "run_lowered", lambda *args: [x + 1 for x in real(*args)])
    book = builtin_rules()
    rule = next(rule for rule in book.rules if rule.name == "tile-contraction")
    assert "once it is lowered" in check_rule(rule, book, 8, 0).detail


def test_every_constructor_has_a_generator():
    assert PROPOSALS.keys() == vocab.TENSOR_CONSTRUCTORS.keys() - {"Pack", "Host"}


def test_a_fact_may_be_derived_from_the_rules_own_pattern():
    text = """
    (function lowest (Tensor) Number :merge (min old new))
    (function highest (Tensor) Number :merge (max old new))
    (rule ((= at (position (Sub x _)))) ((set (lowest x) at) (set (highest x) at)))
    (rewrite (Sub a b) (Sub b a) :when ((= (lowest a) (highest a))) :name "it")
    """
    assert verdict(text).status == "failed"


def test_a_fact_that_only_holds_rules_back_is_sound():
    text = """
    (relation seen (Tensor))
    (relation avoided (Tensor))
    (rule ((= t (Exp x))) ((seen t)) :name "it")
    (rule ((seen t)) ((avoided t)))
    (rewrite (Neg (Neg x)) x :when ((not (avoided x))))
    """
    assert verdict(text).status == "passed"


@pytest.mark.parametrize(
    "sides", ["(Neg (Neg x)) x", "(ReduceMax axes (ReduceMax axes x)) (ReduceMax axes x)"]
)
def test_a_long_check_reuses_its_instances_on_new_values(monkeypatch, sides):
    monkeypatch.setattr("saturant.tools.check.logical.checker._OWN_INSTANCES", 20)
    found = rewrite(sides, "exact", examples=200)
    assert (found.status, found.examples) == ("passed", 200)
    assert 20 <= found.instances <= 40  # The survey of its edges may take more than were planned.


def test_a_slice_that_starts_before_its_axis_has_no_value():
    b = Builder()
    x = b.input("x", TensorType(DType.f32, (symbol("n") + 2,)))
    part = b.add(named.Slice(0, symbol("n") - 1, -1, 2), x)
    with pytest.raises(Undefined):
        Estimator(b.nodes, {"n": 0}, exact=True).run(part, {x: np.zeros(2, np.float32)})
