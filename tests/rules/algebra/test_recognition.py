"""Names that are found in their primitives."""

from tests.rules.cases import table_test

CUBIC = "(Add x (Mul 0.044715 (Pow x 3)))"
SHIFTED = '(Sub x (Reduce "Max" (1) x))'
WEIGHTS = f"(Exp {SHIFTED})"
ROOT = "(Sqrt (Add (ReduceMean (1) (Pow x 2)) 1e-5))"
CENTRED = "(Sub x (ReduceMean (1) x))"
DEVIATION = f"(Sqrt (Add (ReduceMean (1) (Pow {CENTRED} 2)) 1e-5))"

CASES = {
    "recognise-relu": ["(Max 0 x)", "(Max x 1)"],
    "recognise-sigmoid": ["(Div 1 (Add 1 (Exp (Mul x -1))))"],
    "recognise-silu": ["(Mul x (Sigmoid x))", "(Mul y (Sigmoid x))"],
    "recognise-softsign": ["(Div x (Add 1 (Abs x)))", "(Div x (Add 2 (Abs x)))"],
    "recognise-clip": ["(Min 1 (Max 0.7 x))", "(Max (Min x 1) 0.7)"],
    "recognise-hard-swish": [
        "(Mul x (HardSigmoid x 0.16666667 0.5))",
        "(Mul x (HardSigmoid x 0.2 0.5))",
    ],
    "recognise-divided-hard-sigmoid": [
        "(Div (Clip (Add x 3) 0 6) 6)",
        "(Div (Clip (Add x 3) 0 5) 6) (Div (Clip (Add y:i8 3) 0 6) 6)",
    ],
    "recognise-divided-hard-swish": [
        "(Div (Mul x (Clip (Add x 3) 0 6)) 6)",
        "(Div (Mul y (Clip (Add x 3) 0 6)) 6)",
    ],
    "recognise-log-softmax": [
        f'(Sub {SHIFTED} (Log (Reduce "Add" (1) {WEIGHTS})))',
        f'(Sub x (Log (Reduce "Add" (1) {WEIGHTS})))',
    ],
    "recognise-precise-log-softmax": ["(PreciseLogSoftmax (1) x)", "(LogSoftmax (1) x)"],
    "recognise-rms-norm": [f"(Mul x (Div 1 {ROOT}))", f"(Mul y (Div 1 {ROOT}))"],
    "recognise-divided-rms-norm": [f"(Div x {ROOT})", "(LayerNorm (1) 1e-5 x)"],
    "recognise-gelu-halved-last": [
        "(Mul (Mul x (Add (Erf (Div x 1.4142135)) 1)) 0.5)",
        "(Mul (Mul x (Add (Erf (Div x 1.414)) 1)) 0.5)",
    ],
    "recognise-gelu-halved-first": [
        "(Mul (Mul 0.5 x) (Add 1 (Erf (Mul x 0.70710678))))",
        "(Mul (Mul 0.5 x) (Add 1 (Erf x)))",
    ],
    "recognise-gelu-halved-gate": [
        "(Mul x (Div (Add 1 (Erf (Mul x 0.70710678))) 2))",
        "(Mul x (Div (Add 1 (Erf (Mul x 0.7))) 2))",
    ],
    "recognise-gelu-tanh-halved-first": [
        f"(Mul (Mul 0.5 x) (Add 1 (Tanh (Mul 0.79788456 {CUBIC}))))",
        f"(Mul (Mul 0.5 x) (Add 1 (Tanh (Mul 0.8 {CUBIC}))))",
    ],
    "recognise-gelu-tanh-halved-gate": [
        f"(Mul x (Mul 0.5 (Add 1 (Tanh (Mul 0.79788456 {CUBIC})))))",
        f"(Mul x (Mul 0.5 (Add 1 (Tanh (Mul 0.8 {CUBIC})))))",
    ],
    "recognise-softmax": [
        f'(Div {WEIGHTS} (Reduce "Add" (1) {WEIGHTS}))',
        f'(Div {WEIGHTS} (Reduce "Add" (0) {WEIGHTS}))',
    ],
    "recognise-unshifted-softmax": ['(Div (Exp x) (Reduce "Add" (1) (Exp x)))'],
    "recognise-mean": [
        '(Div (Reduce "Add" (1) x) 6)',
        '(Div (Reduce "Add" (1) x) 5) (Div (Reduce "Add" (1) y:i8) 6)',
    ],
    "recognise-layer-norm": [f"(Div {CENTRED} {DEVIATION})", f"(Div x {DEVIATION})"],
    "recognise-scaled-layer-norm": [
        f"(Mul {CENTRED} (Div 1 {DEVIATION}))",
        f"(Mul x (Div 1 {DEVIATION}))",
    ],
    "recognise-matmul": ['(Contract "ij,jk->ik" a b:6x5)', '(Contract "ij,jk->ki" a b:6x5)'],
}

test_rule = table_test("recognition", CASES)
