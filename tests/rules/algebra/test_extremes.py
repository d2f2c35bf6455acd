"""Max, Min, Abs and rounding."""

from tests.rules.cases import table_test

CASES = {
    "drop-repeated-operand": ["(Min x x)", "(Add x x)"],
    "drop-neutral-operand": ["(Max x -inf) (BitwiseAnd y:u8 255)", "(Max x inf) (Equal y:i8 1)"],
    "fold-absorbing-operand": [
        "(Mul x:i8 0) (Or p:bool 1) (Max y:u8 255)",
        "(Mul x 0) (Max x inf)",
    ],
    "absorb-dual": ["(Min (Max a:i8 b:i8) a)", "(Min (Max a b) a)"],
    "hoist-sign-over-extreme": ["(Max (Neg a) (Neg b))", "(Max (Neg a:i8) (Neg b:i8))"],
    "take-abs-for-max": ["(Max x:i8 (Neg x))", "(Max x:u8 (Neg x))"],
    "drop-repeated-abs": ["(Abs (Abs x:i8))"],
    "drop-unsigned-abs": ["(Abs x:u8)", "(Abs x:i8)"],
    "drop-relu-of-abs": ["(Relu (Abs x))", "(Relu (Abs x:i8))"],
    "drop-repeated-rounding": ["(Floor (Round x))", "(Floor (Abs x))"],
}

test_rule = table_test("extremes", CASES)
