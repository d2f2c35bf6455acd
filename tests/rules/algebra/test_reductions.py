"""Rules about reductions."""

from tests.rules.cases import table_test

CASES = {
    "merge-reductions": [
        '(Reduce "Max" (0) (Reduce "Max" (1) x))',
        '(Reduce "Add" (0) (Reduce "Max" (1) x))',
    ],
    "merge-reductions-over-reshape": [
        '(Reduce "Add" (1) (Reshape (2 4) (Reduce "Add" (1) x:2x3x4)))',
        '(Reduce "Add" (1) (Reshape (4 2) (Reduce "Add" (1) x:2x3x4)))',
    ],
    "drop-unit-reduction": ['(Reduce "Mul" (1) x:4x1)', '(Reduce "Mul" (1) x:4xn)'],
    "drop-reduction-of-copies": [
        '(Reduce "Min" (0) (Broadcast (4 6) x:6))',
        '(Reduce "Min" (0) (Broadcast (n 6) x:6))',
    ],
    "multiply-for-sum-of-copies": [
        '(Reduce "Add" (1) (Broadcast (4 6) x:4x1))',
        '(Reduce "Add" (0) (Broadcast (4 6) x:4x1))',
    ],
    "pull-splat-out-of-sum": ['(Reduce "Add" (1) (Mul x 3))', '(Reduce "Add" (1) (Mul x 1e-30))'],
    "pull-scale-out-of-sum": ['(Reduce "Add" (0) (Mul x s:6))', '(Reduce "Add" (1) (Mul x s:6))'],
    "pull-sign-out-of-sum": ['(Reduce "Add" (1) (Neg x:i8))'],
    "pull-sign-out-of-extreme": ['(Reduce "Max" (1) (Neg x))', '(Reduce "Max" (1) (Neg x:i8))'],
    "pull-increasing-out-of-extreme": [
        '(Reduce "Min" (1) (Tanh x))',
        '(Reduce "Min" (1) (Log x)) (Reduce "Max" (0) (Exp y:nx6))',
    ],
    "join-reductions": [
        '(Max (Reduce "Max" (1) a) (Reduce "Max" (1) b))',
        '(Max (Reduce "Max" (1) a) (Reduce "Max" (1) b:4x3))',
    ],
    "sum-rows-before-product": [
        '(Reduce "Add" (0) (MatMul x:nx6 w:6x5))',
        '(Reduce "Add" (0) (MatMul x w:2x6x5))',
    ],
    "sum-columns-before-product": [
        '(Reduce "Add" (2) (MatMul x:2x4x6 w:6x5))',
        '(Reduce "Add" (0) (MatMul x w:6x5))',
    ],
}

test_rule = table_test("reductions", CASES)
