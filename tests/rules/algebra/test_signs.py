"""Magnitudes and signs."""

from tests.rules.cases import saving_test, table_test

CASES = {
    "take-abs-for-sign-times": ["(Mul (Sign x) x)", "(Mul (Sign x) y)"],
    "drop-repeated-sign": ["(Sign (Sign x:i8))", "(Sign (Neg (Sign x)))"],
    "hoist-abs-over-product": ["(Mul (Abs a) (Abs b))", "(Mul (Abs a:i8) (Abs b:i8))"],
    "hoist-abs-over-quotient": ["(Div (Abs a) (Abs b))", "(Div (Abs a:i8) (Abs b:i8))"],
    "cancel-signs-in-quotient": ["(Div (Neg a) (Neg b))", "(Div (Neg a:i8) (Neg b:i8))"],
    "drop-abs-of-square": ["(Abs (Mul x x))", "(Abs (Mul x y)) (Abs (Mul z:i8 z))"],
    "drop-abs-under-even": ["(Cos (Abs x))", "(Sin (Abs x))"],
}

test_rule = table_test("signs", CASES)
test_saving = saving_test(CASES)
