"""Reductions over several axes, in two stages."""

from tests.rules.cases import table_test

SCORES = "(MatMul q:4x3 k:3xn)"
RANGE = '(Sub (Reduce "Max" {0}) (Reduce "Min" {0}))'

CASES = {
    "find-range": [
        RANGE.format("(0 1) x:nx64"),
        RANGE.format("(0 1) x:nx8"),
        RANGE.format("(1) x:nx64"),
        RANGE.format("(0 1) x:4x64"),
    ],
    "find-range-by-rows": [RANGE.format("(0 1) x:3xn"), '(Reduce "Max" (0 1) x:3xn)'],
    "find-wide-fold": ['(Reduce "Add" (0 1) x:4xn)', '(Reduce "Add" (0 1) x:1xn)'],
    "fold-through-unary": [f'(Reduce "Add" (0 1) (Exp {SCORES}))'],
    "fold-through-binary": [f'(Reduce "Add" (0 1) (Sub x:4xn {SCORES}))'],
    "fold-through-choice": [f'(Reduce "Max" (0 1) (Where c:bool:4xn x:4xn {SCORES}))'],
    "fold-product-in-stages": [
        f'(Reduce "Max" (0 1) {SCORES})',
        '(Reduce "Max" (0 1) (Exp x:4xn))',
        '(Reduce "Max" (0 1) (MatMul q:4x3 k:3x9))',
    ],
    "fold-each-image-first": [
        '(Reduce "Add" (0 2 3) x:nx3x4x5)',
        '(Reduce "Add" (0 2 3) x:2x3x4x5)',
        '(Reduce "Add" (0 2 3) x:1x3xnx5)',
        '(Reduce "Add" (0 1 2) x:nx3x4x5)',
    ],
}

test_rule = table_test("stages", CASES)
