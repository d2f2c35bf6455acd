"""Rules about signs."""

from tests.rules.cases import table_test

CASES = {
    "cancel-double-negation": ["(BitwiseNot (BitwiseNot x:u8))", "(Exp (Exp x))"],
    "add-negated-subtrahend": ["(Sub a:i8 (Neg b:i8))"],
    "subtract-negated-right": ["(Add a (Neg b))"],
    "subtract-negated-left": ["(Add (Neg a) b)"],
    "swap-negated-difference": ["(Neg (Sub a b))"],
    "negate-from-zero": ["(Sub 0 x)"],
    "negate-by-product": ["(Mul x:i8 -1)"],
    "cancel-signs-in-product": ["(Mul (Neg a:i8) (Neg b:i8))"],
    "fold-sign-after-scale": ["(Neg (Mul x:i8 -128))"],
    "drop-sign-under-even": ["(Cos (Neg x))", "(Sin (Neg x)) (Abs (Neg y:u8))"],
    "cancel-signs-around-odd": ["(Neg (Tanh (Neg x)))", "(Neg (Floor (Neg x)))"],
}

test_rule = table_test("negation", CASES)
