"""Transposes that move outward, or into a product."""

from tests.rules.cases import table_test

CASES = {
    "hoist-transpose-over-unary": ["(Exp (Transpose (1 0) x))"],
    "hoist-transpose-over-binary": [
        "(Sub (Transpose (1 0) a) (Transpose (1 0) b))",
        "(Sub (Transpose (1 0 2) a:2x2x2) (Transpose (0 2 1) a))",
    ],
    "hoist-transpose-over-splat": ["(Less (Transpose (1 0) x) 1)"],
    "hoist-transpose-over-reduction": ['(Reduce "Max" (0 1) (Transpose (2 0 1) x:2x3x4))'],
    "hoist-transpose-over-product": [
        "(MatMul (Transpose (0 2 1) a:2x3x4) (Transpose (1 0) b:5x3))",
        "(MatMul (Transpose (1 0 2) a:2x4x3) (Transpose (1 0) b:5x3))",
    ],
    "push-transpose-into-product": [
        "(Transpose (0 2 1) (MatMul a:2x4x3 b:3x5))",
        "(Transpose (1 0 2) (MatMul a:2x4x3 b:3x5))",
    ],
}

test_rule = table_test("transposes", CASES)
