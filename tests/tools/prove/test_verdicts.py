"""What the prover says of true rules, of false ones, and of those that it cannot decide."""

import json
import random

import pytest

import saturant as st
from benchmarks.mutation.mutants import mutants
from benchmarks.proofs import rewrites
from saturant.cli.app import execute
from saturant.engine.language.rulebook import builtin_rules
from saturant.tools.check.logical.lengths import check_any_length
from saturant.tools.prove import Proof, prove

slow = pytest.mark.slow


def attempt(text, promise="exact", before="", effort=None):
    book = builtin_rules().extended({"mine.egg": f"{before} (rewrite {text} :ruleset {promise})"})
    return prove(book.written[-1], book, effort)


def transposed(times):
    left = "(Transpose p " * times + "x" + ")" * times
    return f"{left} x :when ((= (shape x) (shape (Transpose p x))))"


@pytest.mark.parametrize(
    ("text", "promise", "words"),
    [
        ("(Sub a (Neg b)) (Add a b)", "exact", "same bits up to NaN, for i8 i16 i32 i64 u8"),
        ("(Max a b) (Max b a)", "exact", "f32 f64; every rank"),
        ("(Add (Add a b) c) (Add a (Add b c))", "rounding", "equal as reals"),
        ("(Mul (Exp a) (Exp b)) (Exp (Add a b))", "fast", "finite, for f32 f64"),
        ("(Abs c) c :when ((> (splat-value c) 0))", "exact", "i8"),
        ("(Abs x) x :when ((is-unsigned x))", "exact", "for u8 u16 u32 u64;"),
        ("(Slice k 0 1 (dim a k) (Concat k a b)) a", "exact", "every rank"),
        ("(Reshape s (Reshape t x)) (Reshape s x) :when ((= (rank x) 1))", "exact", "all extents"),
        ("(Unary f (View m x)) (View m (Unary f x))", "exact", "bool"),
        ("(Gather k (Asinh x) i) (Asinh (Gather k x i))", "exact", "expand to: Asinh"),
        ("(Gather k (Neg x) i) (Neg (Gather k x i))", "exact", "indices are in range"),
        ("(View m (View n x)) (View (compose m n) x)", "exact", "as they are specified: compose"),
    ],
)
def test_proved(text, promise, words):
    proof = attempt(text, promise)
    assert proof.status == "proved", proof.detail
    assert words in str(proof)


@pytest.mark.parametrize(
    ("text", "promise", "words"),
    [
        ("(Add (Add a b) c) (Add a (Add b c))", "exact", "c = "),
        ("(Neg (Sub a b)) (Sub b a)", "exact", "0.0 and the right side"),
        ("(Exp (Log x)) x", "rounding", "the left side is nan"),
        ("(Sub (Add a b) b) a", "rounding", "b = "),
        ("(Div x x) 1 :when ((is-integer x))", "fast", "x = 0:i8"),
        ("(Less (Abs x) 0) (Less x x) :when ((is-signed x))", "exact", "x = -128:i8"),
        ("(Div x 2) (ShiftRight x 1) :when ((is-integer x))", "exact", "x = -"),
        ("(Concat axis a b) (Concat axis b a)", "exact", "axis = 0"),
        (
            "(View m x) x :when ((= (domain m) (shape x)) (= (rank x) 1) (is-bool x))",
            "exact",
            "m = ",
        ),
        ("(Neg x) (Sqrt x)", "exact", "ill-typed"),
        ("(MatMul a b) (MatMul b a)", "exact", "a = [["),
        ("(Abs x) (Mul (Sqrt x) (Sqrt x)) :when ((is-float x))", "fast", "right side nan"),
    ],
)
def test_refuted(text, promise, words):
    proof = attempt(text, promise)
    assert proof.status == "refuted", proof.detail
    assert words in proof.detail


@slow
@pytest.mark.parametrize(
    ("text", "promise"),
    [
        (
            "(ReduceSum ax x) (ReduceSum ax (Slice 0 0 1 (min 16 (dim x 0)) x))"
            " :when ((has-axis ax 0))",
            "rounding",
        ),
        (
            '(ReduceSum ax (Cast "i32" m)) (Cast "i32" (ReduceSum ax (Cast "u8" m)))'
            " :when ((is-bool m))",
            "exact",
        ),
        ("(Tanh x) (Sub (Add x 1e30) 1e30)", "fast"),
        ("(Max (ReduceMax ax x) (ReduceMin ax x)) (ReduceMax ax x)", "rounding"),
        ("(LessOrEqual (ReduceMin k x) (ReduceMax k x)) 1 :when ((is-integer x))", "exact"),
        # A narrow accumulator, an order that the left side does not allow, and a lost -0.
        (
            '(ReduceSum ax x) (Cast "f64" (ReduceSum ax (Cast "f32" x)))'
            ' :when ((= (dtype x) "f64"))',
            "rounding",
        ),
        ("(ReduceSum ax (Add x y)) (Add (ReduceSum ax x) (ReduceSum ax y))", "exact"),
        ("(ReduceSum ax x) x :when ((= (elements-along x ax) 1))", "exact"),
        # A NaN that is lost, one that is made, and an infinity that becomes one under a Relu.
        ("(ReduceSum ax (Sub (Add x y) y)) (ReduceSum ax x)", "rounding"),
        (
            "(ReduceSum ax (Mul x (Splat c _))) (Mul (ReduceSum ax x) (Splat c (shape t)))"
            " :when ((= t (ReduceSum ax x)))",
            "rounding",
        ),
        ("(Relu (MatMul a (Add b c))) (Relu (Add (MatMul a b) (MatMul a c)))", "rounding"),
        # A guard that fails on a symbolic size says nothing of it.
        ("(ReduceMax ax (Relu x)) (Relu (ReduceMax ax x)) :when ((not (is-empty x)))", "rounding"),
    ],
)
def test_a_false_rule_is_not_proved(text, promise):
    proof = attempt(text, promise)
    assert not proof.holds, str(proof)


@pytest.mark.parametrize(
    "text",
    [
        "(Sqrt x) x :when ((is-integer x))",
        "(Neg x) x :when ((< (dim x 0) 0))",
        "(Neg c) c :when ((> (splat-value c) 1) (< (splat-value c) 0))",
        "(Neg (Transpose p x)) (Transpose p x) :when ((= (rank x) 2) (= (nth p 0) (nth p 1)))",
    ],
)
def test_a_rule_that_never_fires_is_not_proved(text):
    assert attempt(text) == Proof("unknown", "no instance was found on which it fires")


def test_a_fact_means_what_it_was_derived_from():
    facts = "(relation is-size (Tensor)) (rule ((= t (Abs x)) (is-float x)) ((is-size t)))"
    rule = "(Abs t) t :when ((is-size t))"
    assert "no rules but the present ones" in str(attempt(rule, before=facts))
    assert not attempt(rule, before=f"{facts} (rule ((= t (Neg x))) ((is-size t)))").holds


def test_a_name_of_the_users_is_not_taken_for_a_helper():
    own = "(function rank (Tensor) Number :merge old) (rule ((= t (Abs x))) ((set (rank x) 1)))"
    assert not attempt("(Transpose p x) x :when ((= (rank x) 1))", before=own).holds


def test_limits():
    assert attempt("(Neg x) x", effort=0).status == "unknown"
    assert attempt('(Scan "Add" 0 x) x').status == "not applicable"
    with pytest.raises(st.OptionError):
        attempt("(Neg x) x", effort=-1)


@slow
def test_a_rule_that_is_true_of_small_ranks_is_never_plainly_proved():
    assert "p = [" in attempt(transposed(6)).detail
    assert attempt(transposed(12)).label in ("proved up to rank 3", "refuted")


@slow
def test_a_bound_is_said_wherever_a_proof_is(tmp_path, capsys):
    rule = "(rewrite (Neg (Concat 0 x ...)) (Concat 0 (Neg x) ...) :ruleset exact)"
    (path := tmp_path / "mine.egg").write_text(rule)
    command, bound = (
        ["check", str(path), "--examples", "3", "--prove"],
        "for lists of 2 and 3 parts",
    )
    assert execute(command) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "proved" in line]
    assert [f"proved {bound}" in line for line in lines] == [True] * 3
    assert execute([*command, "--json"]) == 0
    (proof,) = (rule["proof"] for rule in json.loads(capsys.readouterr().out))
    assert (proof["status"], proof["bound"]) == ("bounded", bound)


def test_what_fails_a_test_is_not_called_proved():
    unstable = attempt("(Neg x) (Sub 1e30 (Add x 1e30)) :when ((is-float x))", "rounding")
    assert unstable.status == "refuted"
    proof = attempt("(Neg x) (Sub 0 x)", "rounding")
    assert proof.label == "proved over the reals"
    assert {proof.beside(tested).status for tested in ("failed", "untested")} == {"unknown"}


@slow
@pytest.mark.parametrize(
    "name",
    ["fold-reduced-parts", "join-adjacent-slices", "sink-first-unset-under-rows"],
)
def test_no_mutant_that_fails_is_proved(name):
    (rule,) = (rule for rule in rewrites() if rule.name == name)
    assert prove(rule, builtin_rules()).status == "proved"
    # An unstable formula is true of the reals. Its test fails it, and that overrides a proof.
    false = (mutant for mutant in mutants(rule) if mutant.kind != "unstable right side")
    loaded = [x for mutant in false if (x := mutant.load(builtin_rules()))]
    failed = 0
    for book, mutant in random.Random(0).sample(loaded, min(len(loaded), 4)):
        if prove(mutant, book, effort=1_500_000).holds:
            assert check_any_length(mutant, book, 10, 0).status != "failed", mutant.span.text
        else:
            failed += 1
    assert failed
