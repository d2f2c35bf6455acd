"""Comparisons and logic."""

from tests.rules.cases import table_test

CASES = {
    "mirror-comparison": ["(GreaterOrEqual a b)", "(Less a b)"],
    "invert-comparison": ["(Not (Less a:i8 b:i8))", "(Not (Less a b))"],
    "fold-less-than-self": ["(Greater x x)"],
    "fold-equal-to-self": ["(Equal x:i8 x)", "(Equal x x)"],
    "test-for-nan": ["(Not (Equal x x))", "(Not (Equal x:i8 x))"],
    "compare-without-difference": ["(Equal (Sub a:i8 b:i8) 0)", "(Equal (Sub a b) 0)"],
    "negate-by-equality": ["(Equal p:bool 0)", "(Equal x:i8 0)"],
    "hoist-not-by-de-morgan": ["(Or (Not p:bool) (Not q:bool))", "(Xor (Not p:bool) (Not q:bool))"],
    "fold-contradiction": ["(And p:bool (Not p))"],
    "cancel-xor": ["(BitwiseXor x:i8 x)"],
}

test_rule = table_test("comparisons", CASES)
