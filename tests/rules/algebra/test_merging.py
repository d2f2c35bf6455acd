"""Products that share an operand, or have joined ones."""

import pytest

from tests.rules.cases import Program, operations, table_test

CASES = {
    "pair-outer-products": ["(MatMul x V:6x2) (MatMul x W:6x3)", "(MatMul x V:6x2) (MatMul y V)"],
    "merge-two-products": [
        "(MatMul x V:6x2) (MatMul x W:6x3)",
        "(MatMul x V:6x2) (MatMul x w:6x3)",
    ],
    "merge-three-products": [
        "(MatMul x U:6x2) (MatMul x V:6x3) (MatMul x W:6x4)",
        "(MatMul x U:6x2) (MatMul x V:2x6x3) (MatMul x W:6x4)",
    ],
    "join-product-columns": [
        "(Concat 1 (MatMul x v:6x2) (MatMul x w:6x3))",
        "(Concat 0 (MatMul x v:6x2) (MatMul x w:6x2))",
    ],
    "join-product-rows": [
        "(Concat 0 (MatMul a w:6x2) (MatMul b:nx6 w))",
        "(Concat 1 (MatMul a w:6x2) (MatMul b w))",
    ],
    "split-product-over-concat": [
        "(MatMul (Concat 1 a b:4x2) W:8x3)",
        "(MatMul (Concat 0 a b) W:6x3)",
    ],
}

test_rule = table_test("merging", CASES)


@pytest.mark.parametrize(("columns", "products"), [(4, 1), (128, 3)])
def test_products_merge_only_where_they_are_narrow(columns, products):
    text = " ".join(f"(MatMul x:2048x256 {name}:256x{columns})" for name in "UVW")
    assert operations(Program(text).choose()).count("Contract") == products
