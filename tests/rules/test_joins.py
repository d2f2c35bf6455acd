"""Folds along a long concatenation, as folds of its parts."""

from tests.rules.cases import table_test

ROWS, COLUMNS = "(Concat 1 a:4xn b:4x2)", "(Concat 0 a:nx4 b:2x4)"
SHORT = "(Concat 1 a:4x3 b:4x2)"

CASES = {
    "know-returned-join": [f"(Transpose (1 0) {ROWS})", f"(Exp {ROWS})"],
    "cut-at-join": [f"(Exp {ROWS})", f"(Exp {SHORT})", ROWS, f"(Transpose (1 0) {ROWS})"],
    "cut-view": [f"(Exp (Transpose (1 0) {ROWS}))", f"(Exp (Slice 1 0 1 2 {ROWS}))"],
    "cut-product": [f"(MatMul x:3x4 {ROWS})", f"(MatMul {COLUMNS} x:4x3)"],
    "cut-unary": [f"(Exp {ROWS})"],
    "join-from-left": [f"(Sub {ROWS} x:4x1)", f"(Sub x:4x1 {ROWS})"],
    "join-from-right": [f"(Sub x:4x1 {ROWS})"],
    "cut-binary": [f"(Sub {ROWS} x:4x1)"],
    "join-from-kept": [f"(Where c:bool:4x1 {ROWS} x:4x1)", f"(Where c:bool:4x1 x:4x1 {ROWS})"],
    "join-from-unhidden": [f"(Where c:bool:4x1 x:4x1 {ROWS})"],
    "cut-choice": [f"(Where c:bool:4x1 {ROWS} x:4x1)"],
    "fold-joined-parts": [f'(Reduce "Max" (1) (Sin {ROWS}))', f'(Reduce "Max" (0) (Sin {ROWS}))'],
    "multiply-joined-left": [
        f"(MatMul {ROWS} (Concat 0 c:nx4 d:2x4))",
        f"(MatMul {COLUMNS} x:4x3)",
    ],
    "multiply-joined-right": [
        f"(MatMul (Concat 1 c:4xn d:4x2) {COLUMNS})",
        f"(MatMul x:3x4 {ROWS})",
    ],
}

test_rule = table_test("joins", CASES, folder="slices")
