"""Folds along a long concatenation, as folds of its parts."""

import numpy as np

import saturant as st
from tests.rules.cases import table_test

ROWS, COLUMNS = "(Concat 1 a:4xn b:4x2)", "(Concat 0 a:nx4 b:2x4)"
SHORT = "(Concat 1 a:4x3 b:4x2)"
PADDED = "(Exp (Concat 1 a:4xn (splat 0 b:4x2)))"

CASES = {
    "know-returned-join": [f"(Transpose (1 0) {ROWS})", f"(Exp {ROWS})"],
    "know-padded-before": ["(Exp (Concat 1 (splat 0 b:4x2) a:4xn))", f"(Exp {ROWS})"],
    "know-padded-after": [PADDED, f"(Exp {ROWS})"],
    "cut-at-join": [f"(Exp {ROWS})", f"(Exp {SHORT})", ROWS, f"(Transpose (1 0) {ROWS})", PADDED],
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


def test_so_many_symbolic_parts_that_their_sum_is_one_size():
    specs = tuple(st.Spec("f4", (f"n{number}", 2)) for number in range(40))
    program = st.compile(lambda *parts: np.concatenate(parts).max(0), specs)
    parts = [np.full((number % 3, 2), number, "f4") for number in range(40)]
    np.testing.assert_array_equal(program(*parts), [38, 38])
