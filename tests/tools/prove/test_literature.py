"""Rules of TASO, Tensat and XLA's simplifier, as a user would write them, each with a near miss."""

from pathlib import Path

import pytest

from saturant.engine.language.rulebook import all_rules, builtin_rules
from saturant.tools.prove import prove

#: Enough to prove each rule, and so to go as far with its near miss.
EFFORT = 6_000_000
MATRICES = "(= (rank a) 2) (= (rank b) 2) (= (rank c) 2)"

#: A rule, its promise, and the edit that makes it false.
QUICK = {
    "split-sum-of-product": (
        """(MatMul a b)
           (Add (MatMul (Slice 1 0 1 h a) (Slice 0 0 1 h b))
                (MatMul (Slice 1 h 1 (- k h) a) (Slice 0 h 1 (- k h) b)))
           :when ((= (rank a) 2) (= (rank b) 2) (= k (dim a 1)) (= h (// k 2)))""",
        "exact",
        ("(- k h)", "h"),
    ),
    "merge-products": (
        f"(Concat 1 (MatMul a b) (MatMul a c)) (MatMul a (Concat 1 b c)) :when ({MATRICES})",
        "exact",
        ("(Concat 1 b c)", "(Concat 1 c b)"),
    ),
    "merge-convolutions": (
        "(Concat 1 (Conv s d 1 x v) (Conv s d 1 x w)) (Conv s d 1 x (Concat 0 v w))"
        " :when ((= (shape v) (with-dim w 0 (dim v 0))))",
        "exact",
        ("(Concat 0 v w)", "(Concat 0 w v)"),
    ),
}
RULES = {
    "join-sum-of-products": (
        "(Add (MatMul a b) (MatMul c d)) (MatMul (Concat 1 a c) (Concat 0 b d))"
        f" :when ({MATRICES} (= (rank d) 2))",
        "rounding",
        ("(Concat 0 b d)", "(Concat 0 d b)"),
    ),
    "associate-products": (
        f"(MatMul (MatMul a b) c) (MatMul a (MatMul b c)) :when ({MATRICES} (>= (elements b) 1))",
        "rounding",
        ("(>= (elements b) 1)", ""),
    ),
    "distribute-product": (
        "(MatMul a (Add b c)) (Add (MatMul a b) (MatMul a c))",
        "rounding",
        ("rounding", "exact"),
    ),
    "transpose-product": (
        '(Transpose (axes 1 0) (Contract "ik,kj->ij" a b)) (Contract "kj,ik->ji" b a)',
        "exact",
        ("kj,ik->ji", "jk,ik->ji"),
    ),
    "multiply-and-sum": (
        '(Contract "ij,ij->i" a b) (Reshape (dims (dim a 0)) (ReduceSum (axes 1) (Mul a b)))',
        "exact",
        ("(Mul a b)", "(Mul a a)"),
    ),
    "add-filters": (
        "(Add (Conv s d g x v) (Conv s d g x w)) (Conv s d g x (Add v w))"
        " :when ((= (shape v) (shape w)))",
        "rounding",
        ("(Add v w)", "(Sub v w)"),
    ),
    "join-channels": (
        "(Conv s d 1 (Concat 1 x y) (Concat 1 v w)) (Add (Conv s d 1 x v) (Conv s d 1 y w))"
        " :when ((= (dim x 1) (dim v 1)))",
        "rounding",
        (":when ((= (dim x 1) (dim v 1)))", ""),
    ),
    "join-batches": (
        "(Conv s d 1 (Concat 0 x y) w) (Concat 0 (Conv s d 1 x w) (Conv s d 1 y w))",
        "exact",
        ("(Conv s d 1 y w)", "(Conv s d 1 x w)"),
    ),
    "move-scale-to-filters": (
        "(Conv s d g (Mul x (Splat c _)) w) (Conv s d g x (Mul w (Splat c (shape w))))",
        "rounding",
        ("(Mul w", "(Add w"),
    ),
    "pool-parts": (
        "(MaxPool k s d p q (Concat 1 x y)) (Concat 1 (MaxPool k s d p q x) (MaxPool k s d p q y))",
        "exact",
        ("p q y", "q p y"),
    ),
    "rectify-after-maximum": (
        "(ReduceMax ax (Relu x)) (Relu (ReduceMax ax x)) :when ((>= (elements-along x ax) 1))",
        "rounding",
        (">= (elements-along x ax) 1", ">= (elements-along x ax) 0"),
    ),
    "rectify-parts": (
        "(Concat k (Relu x) (Relu y)) (Relu (Concat k x y))",
        "exact",
        ("(Concat k x y)", "(Concat k x x)"),
    ),
    "sum-reversed": (
        "(ReduceSum ax (Slice k last -1 n x)) (ReduceSum ax x)"
        " :when ((has-axis ax k) (= n (dim x k)) (= last (- n 1)))",
        "exact",
        ("(has-axis ax k)", ""),
    ),
    "sum-padded": (
        '(ReduceSum (axes 0) (Pad "constant" (dims 1) (dims 2) x (Splat z _)))'
        " (ReduceSum (axes 0) x) :when ((= (number z) 0))",
        "rounding",
        ("(dims 1)", "(dims -1)"),
    ),
    "slice-of-slice": (
        "(Slice k i 1 n (Slice k j s _ x)) (Slice k (+ j (* i s)) s n x)",
        "exact",
        ("(* i s)", "i"),
    ),
    "pad-of-pad": (
        '(Pad "constant" (dims a) (dims b) (Pad "constant" (dims 1) (dims 2) x v) v)'
        ' (Pad "constant" (dims 4) (dims 2) x v) :when ((= a 3) (= b 0))',
        "exact",
        ("(dims 4) (dims 2)", "(dims 3) (dims 3)"),
    ),
    "reshape-of-reshape": (
        "(Reshape s (Reshape t x)) (Reshape s x)",
        "exact",
        ("(Reshape t x)", "(Transpose t x)"),
    ),
    "gather-of-gather": (
        "(Gather 0 (Gather 0 x i) j) (Gather 0 x (Gather 0 i j))"
        " :when ((= (rank i) 1) (= (rank j) 1) (= (rank x) 2) (>= (dim x 1) 1))",
        "exact",
        ("(Gather 0 i j)", "(Gather 0 j j)"),
    ),
    "project-table": (
        "(MatMul (Gather 0 t i) w) (Gather 0 (MatMul t w) i)"
        " :when ((= (rank t) 2) (= (rank w) 2) (= (rank i) 1) (>= (dim t 1) 1))",
        "exact",
        ("(>= (dim t 1) 1)", ""),
    ),
    "softmax-of-transpose": (
        "(Softmax (axes 0) (Transpose (axes 1 0) x)) (Transpose (axes 1 0) (Softmax (axes 1) x))",
        "exact",
        ("(Softmax (axes 1)", "(Softmax (axes 0)"),
    ),
    "apply-after-step": (
        "(Take s n rows out p (Unary f x)) (Unary f (Take s n rows out p x))",
        "exact",
        ("(Take s n rows out p x)", "(Take s n out out p x)"),
    ),
    "add-pools": (
        '(Add (Pool "Add" rows x) (Pool "Add" rows y)) (Pool "Add" rows (Add x y))'
        " :when ((= (shape x) (shape y)))",
        "rounding",
        ('"Add"', '"Max"'),
    ),
}


def attempt(text):
    book = builtin_rules().extended({"mine.egg": text})
    return prove(book.rules[-1], book, EFFORT)


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in RULES)]
)
def test_a_rule_is_proved_for_every_rank(name):
    sides, promise, _ = (QUICK | RULES)[name]
    proof = attempt(f"(rewrite {sides} :ruleset {promise})")
    assert proof.status == "proved", proof.detail


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK | RULES)
def test_its_near_miss_is_not(name):
    sides, promise, (old, new) = (QUICK | RULES)[name]
    text = f"(rewrite {sides} :ruleset {promise})"
    assert old in text
    assert attempt(text.replace(old, new)).status in ("refuted", "unknown")


def test_a_low_rank_adapter_is_merged():
    book = all_rules([Path(__file__).parents[3] / "examples" / "lora.egg"])
    proof = prove(next(rule for rule in book.written if rule.name == "merge-low-rank"), book)
    assert proof.label == "proved over the reals", proof.detail
    assert "floats neither round, overflow nor underflow" in proof.assumptions
