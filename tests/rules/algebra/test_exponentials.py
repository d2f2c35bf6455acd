"""Exponentials and logarithms."""

from tests.rules.cases import table_test

CASES = {
    "cancel-exp-of-log": ["(Exp (Log x))"],
    "cancel-log-of-exp": ["(Log (Exp x))"],
    "add-exponents": ["(Mul (Exp a) (Exp b))"],
    "subtract-exponents": ["(Div (Exp a) (Exp b))"],
    "divide-under-log": ["(Sub (Log a) (Log b))"],
    "join-log-softmax": ["(Log (Softmax (0) x))"],
}

test_rule = table_test("exponentials", CASES)
