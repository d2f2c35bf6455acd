"""Exponentials and logarithms."""

from tests.rules.cases import saving_test, table_test

CASES = {
    "cancel-exp-of-log": ["(Exp (Log x))"],
    "cancel-log-of-exp": ["(Log (Exp x))"],
    "add-exponents": ["(Mul (Exp a) (Exp b))"],
    "subtract-exponents": ["(Div (Exp a) (Exp b))"],
    "divide-under-log": ["(Sub (Log a) (Log b))"],
    "join-log-softmax": ["(Log (Softmax (0) x))"],
}

SAVINGS = {
    "cancel-exp-of-log-softmax": ["(Exp (LogSoftmax (1) x))", "(Exp (Softmax (1) x))"],
    "drop-repeated-log-softmax": [
        "(LogSoftmax (1) (LogSoftmax (1) x))",
        "(LogSoftmax (0) (LogSoftmax (1) x))",
    ],
    "drop-log-softmax-under-softmax": [
        "(Softmax (1) (LogSoftmax (1) x))",
        "(Softmax (0) (LogSoftmax (1) x))",
    ],
    "halve-exponent": ["(Sqrt (Exp x))", "(Sqrt (Expm1 x))"],
}

test_rule = table_test("exponentials", CASES | SAVINGS)
test_saving = saving_test(SAVINGS)
