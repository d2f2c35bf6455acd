"""Verdicts on rules over lists, and on rules that are guarded by a constant's elements."""

import pytest

from saturant.tools.check.logical.lengths import check_any_length
from saturant.tools.prove import prove
from tests.engine.planning import book_with


def written(sides, promise="exact", more=""):
    book = book_with(f'{more}(rewrite {sides} :name "it" :ruleset {promise})')
    return book.written[-1], book


def verdict(*text, examples=24):
    return check_any_length(*written(*text), examples, 0)


def test_a_true_rule_over_lists_passes_on_as_many_examples_as_were_asked_for():
    found = verdict("(Neg (Concat axis x ...)) (Concat axis (Neg x) ...)")
    assert (found.status, found.examples, found.rule.name) == ("passed", 24, "it")


def test_a_rule_that_is_true_of_pairs_alone_fails_at_a_greater_length():
    found = verdict(
        """(Slice 0 start 1 extent (Concat 0 x ...))
           (Slice 0 start 1 extent (Concat 0 (Mul x (splat (max 1 (part-index)) x)) ...))""",
        "fast",
    )
    assert found.status == "failed"
    assert found.detail.startswith("with 3 parts, the two sides differ")
    assert "x[2]: " in found.detail


def test_a_length_that_a_guard_asks_for_is_tried():
    found = verdict("(Concat 0 x ...) (Concat 0 (Neg x) ...) :when ((> (part-count) 6))")
    assert (found.status, found.detail[:12]) == ("failed", "with 7 parts")


@pytest.mark.slow
def test_lists_of_jagged_columns_are_drawn():
    sides = (
        "(SelectAll count rows out mask (Pack x ...)) (Pack (Select count rows out mask {}) ...)"
    )
    assert verdict(sides.format("x")).status == "passed"
    assert verdict(sides.format("(Add x x)")).status == "failed"


@pytest.mark.parametrize(
    ("sides", "true", "false"),
    [
        ("(Abs c) c", "(is-positive c)", "(>= (least-element c) 0)"),
        ("(Min c 7) c", "(<= (greatest-magnitude c) 7)", "(< (greatest-magnitude c) 9)"),
        ("(Add x (Abs c)) x :when ((is-integer c) {})", "(= (density c) 0)", "(< (density c) 0.3)"),
    ],
)
def test_a_guard_on_elements_makes_a_rule_true_only_if_it_is_strict_enough(sides, true, false):
    sides = sides if "{}" in sides else sides + " :when ({})"
    assert verdict(sides.format(true)).status == "passed"
    assert verdict(sides.format(false), examples=100).status == "failed"


def test_elements_reach_a_rule_through_a_fact_and_through_its_result():
    facts = """(function top (Tensor) Number :merge old)
               (rule ((= n (greatest-element (contents c)))) ((set (top c) n)))"""
    sides = "(Max c x) (Max c (Max x (splat n c))) :when ((= n (top c)) (is-integer c))"
    assert verdict(sides, "exact", facts).status == "failed"
    assert verdict(sides, "exact", facts.replace("greatest", "least")).status == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "status", "detail"),
    [
        ("(Neg (Concat 0 x ...)) (Concat 0 (Neg x) ...)", "bounded", "lists of 2 and 3 parts"),
        ("(Neg (Concat 0 x ...)) (Concat 0 (Abs x) ...)", "refuted", "with 2 parts"),
        ("(At 0 (Pack x ...)) 0", "unknown", "with 2 parts"),
        ("(Abs c) c :when ((is-positive c))", "proved", "the same bits"),
        ("(Abs c) c :when ((< (least-element c) 0))", "refuted", "the left side is"),
    ],
)
def test_a_proof_says_what_it_covers(sides, status, detail):
    pytest.importorskip("z3")
    proof = prove(*written(sides))
    assert proof.status == status, proof.detail
    assert detail in proof.detail
