"""Rules that divide less often."""

from tests.rules.cases import table_test

CASES = {
    "divide-by-reciprocal": ["(Div x 3)", "(Div x 3e38) (Div y:i32 3)"],
    "divide-by-exact-reciprocal": ["(Div x -8)", "(Div x 3)"],
    "scale-by-inverse-constant": ["(Div x C:6)", "(Div x c:6) (Div y:i32 D:i32:6)"],
    "scale-by-inverse-root": ["(Div x (Sqrt v:4x1))", "(Div x (Transpose (1 0) (Sqrt v:6x4)))"],
    "scale-by-inverse-sum": ["(Softmax (1) x)", '(Div (Exp x) (Reduce "Add" (1) (Exp x)))'],
    "factor-divisor": ["(Add (Div a c) (Div b c))", "(Add (Div a:i8 c:i8) (Div b:i8 c))"],
    "cancel-reciprocals": ["(Div 1 (Div 1 x))", "(Div 1 (Div 1 x:i8))"],
}

test_rule = table_test("quotients", CASES)
