"""A right side cannot excuse itself, and ordinary algebra needs no excuse."""

import numpy as np
import pytest

from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.tolerance import promises
from saturant.tools.check.logical.checker import check_rule

MACROS = """
(operation (centred ax x) (Sub x (spread (ReduceMean ax x) x)))
(operation (variance ax x) (ReduceMean ax (Mul (centred ax x) (centred ax x))))
(operation (moments ax x)
  (Sub (ReduceMean ax (Mul x x)) (Mul (ReduceMean ax x) (ReduceMean ax x))))
(operation (f32 x) (Cast "f32" x))
"""
FLOAT, SINGLE = " :when ((is-float a))", ' :when ((= (dtype a) "f32"))'
TABLE = " :when ((is-float t) (>= (dim t 0) (dim a k)) (>= (dim a k) 2))"
SINGLES = ' :when ((= (dtype a) "f32") (= (dtype c) "f32"))'


def verdict(sides, promise):
    text = f'{MACROS}(rewrite {sides} :name "it" :ruleset {promise})'
    book = builtin_rules().extended({"mine.egg": text})
    return check_rule(next(r for r in book.rules if r.name == "it"), book, 12, 0)


@pytest.mark.parametrize(
    "sides",
    [
        "(variance ax a) (moments ax a)",
        "(Mul (Sub a b) (Sub a b)) (Add (Sub (Mul a a) (Mul (Mul a b) 2)) (Mul b b))" + FLOAT,
        "(Pow (Sub a 3) 2) (Add (Sub (Mul a a) (Mul a 6)) 9)" + FLOAT,
        "(Log1p a) (Log (Add a 1))",
        "(ReduceSum ax (Expm1 a)) (ReduceSum ax (Sub (Exp a) 1))",
        "(Tanh a) (Sub (Add (Tanh a) 100) 100)",
        '(Tanh a) (f32 (Cast "f16" (Tanh a)))' + SINGLE,
        '(Tanh a) (Cast (dtype a) (f32 (Tanh a))) :when ((= (dtype a) "f64"))',
        '(Tanh a) (Div (f32 (Cast "i32" (Mul (Tanh a) 1e9))) 1e9)' + SINGLE,
    ],
)
def test_a_formula_that_loses_digits_is_only_fast(sides):
    found = verdict(sides, "rounding")
    assert (found.status, found.weaker) == ("failed", "fast"), found.detail


@pytest.mark.parametrize("promise", ["rounding", "fast"])
@pytest.mark.parametrize(
    "sides",
    [
        "(Tanh a) (Sub (Add a 1e30) 1e30)",
        "(Tanh a) (Sub (Add (Tanh a) 1e30) 1e30)",
        "(Softmax ax a) (Div (Exp a) (spread (ReduceSum ax (Exp a)) a))",
        "(Tanh a) (Div (Expm1 (Mul a 2)) (Add (Exp (Mul a 2)) 1))",
        "(Exp (Add a b)) (Mul (Exp a) (Exp b))",
        "(Neg a) (Div (Mul a -1e34) 1e34)" + SINGLE,
        "(Abs a) (Log (Sqrt (Square (Exp (Abs a)))))" + SINGLE,
        "(Floor a) (Floor (Sub (Add a 1e30) 1e30))",
        "(Less a b) (Less (Add a 1e30) (Add b 1e30))" + FLOAT,
        "(Less a b) (Less (Div a 3) (Div b 3))" + FLOAT,
        "(Less a (Add a 1)) (Equal a a)" + FLOAT,
        "(Add a 1e-12) (Max a 0)" + FLOAT,
    ],
)
def test_a_right_side_that_loses_its_value_keeps_no_promise(sides, promise):
    found = verdict(sides, promise)
    assert (found.status, found.weaker) == ("failed", None), found.detail


@pytest.mark.parametrize(
    ("sides", "promise"),
    [
        ("(Floor (Div a 60)) (Floor (Mul a 0.016666666666666666))" + FLOAT, "rounding"),
        ("(Round (Mul (Mul a 10) 10)) (Round (Mul a 100))", "fast"),
        ("(Where (Less (Div a 3) (Div b 3)) c d) (Where (Less a b) c d)" + SINGLES, "rounding"),
        ("(ArgMax k tie (Sigmoid a)) (ArgMax k tie a)", "fast"),
        ("(Gather 0 t (ArgMax k tie (Tanh a))) (Gather 0 t (ArgMax k tie a))" + TABLE, "rounding"),
        ("(ArgMin k tie (Exp a)) (ArgMin k tie a)", "fast"),
        ("(ArgMax k tie (Mul a 0.3)) (ArgMax k tie a)" + FLOAT, "fast"),
    ],
)
def test_no_promise_lets_a_step_move(sides, promise):
    found = verdict(sides, promise)
    assert (found.status, found.weaker) == ("failed", None), found.detail


def test_an_operation_with_a_float_attribute_is_judged_in_f32():
    assert verdict("(GroupNorm g e a) a" + SINGLE, "rounding").status == "failed"
    sound = "(GroupNorm g e (Neg a)) (Neg (GroupNorm g e a))" + SINGLE
    assert verdict(sound, "rounding").status == "passed"


@pytest.mark.filterwarnings("error")
def test_a_limit_beyond_an_operands_dtype_raises_no_warning():
    x = np.array([0, 1, 3e38, np.inf], np.float32)
    assert promises._is_extreme(x, 2.0**254).tolist() == [False, False, False, True]


def test_the_free_order_of_a_sum_excuses_no_large_terms_of_its_own():
    terms = "(Concat 0 (Concat 0 a (splat 1e30 a)) (splat -1e30 a))"
    sides = f'(ReduceSum (axes 0) a) (ReduceSum (axes 0) {terms}) :when ((= (dtype a) "f64"))'
    found = verdict(sides, "exact")
    assert (found.status, found.weaker) == ("failed", None), found.detail


def test_the_counterexample_shows_what_the_right_side_really_gives():
    lines = verdict("(Tanh a) (Sub (Add a 1e30) 1e30)" + SINGLE, "fast").detail.splitlines()
    assert "loses digits" in lines[0]
    assert lines[1:] == ["  a: f32 = 1.0", "  left side: 0.7615942", "  right side: 0.0"]


@pytest.mark.parametrize(
    "sides",
    [
        "(Add (Add a b) c) (Add a (Add b c))" + FLOAT,
        "(Mul (Mul (Mul a b) c) d) (Mul (Mul a d) (Mul b c))" + FLOAT,
        "(Mul (Sub a b) 3) (Sub (Mul a 3) (Mul b 3))" + FLOAT,
        "(Mul (Sub (f32 q) (f32 z)) 0.1) (Sub (Mul (f32 q) 0.1) (Mul (f32 z) 0.1))"
        ' :when ((= (dtype q) "u8") (= (dtype z) "u8"))',
        "(Where (Less a b) a (Add (Add a b) c)) (Where (Less a b) a (Add a (Add b c)))" + FLOAT,
        "(Log (Add a 1)) (Log1p a)",
        "(Mul (Mul (Floor (Div a 3)) b) c) (Mul (Floor (Div a 3)) (Mul b c))",
        "(Where (Less (Add (Add a b) c) 0) 0 (Add (Add a b) c)) (Relu (Add a (Add b c)))" + FLOAT,
        "(ReduceMean ax (Sub a b)) (Sub (ReduceMean ax a) (ReduceMean ax b))",
        "(Softplus a) (Add (Max a 0) (Log1p (Exp (Neg (Abs a)))))",
        "(Sigmoid a) (Div 1 (Add (Exp (Neg a)) 1))",
    ],
)
def test_ordinary_algebra_is_rounding(sides):
    found = verdict(sides, "rounding")
    assert found.status == "passed", found.detail
