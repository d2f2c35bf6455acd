"""Identities of sums and products."""

from tests.rules.cases import table_test

CASES = {
    "drop-times-one": ["(Mul 1 x)", "(Mul x 1.5)"],
    "drop-over-one": ["(Div x:i32 1)", "(Div 1 x)"],
    "drop-minus-zero": ["(Sub x 0)", "(Sub x -0.0)"],
    "drop-plus-zero": ["(Add x 0)"],
    "drop-plus-negative-zero": ["(Add x:u8 0)", "(Add x 0)"],
    "fold-times-zero": ["(Mul x 0)"],
    "cancel-integer-difference": ["(Sub x:i8 x)", "(Sub x x)"],
    "cancel-integer-addend": ["(Sub (Add a:i8 b:i8) b)", "(Sub (Add a b) b)"],
    "cancel-addend": ["(Sub (Add a b) b)"],
    "factor-right-multiplier": ["(Sub (Mul a c) (Mul b c))", "(Max (Mul a c) (Mul b c))"],
}

test_rule = table_test("arithmetic", CASES)
