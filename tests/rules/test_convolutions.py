"""Batch norms that go into convolutions."""

import pytest

from tests.rules.cases import Program, operations, table_test

CONV = "(Conv (1 2) (1 1) 1 x:nx3x7x7 W:5x3x2x3)"
GROUPED = "(Conv (1) (1) 2 x:2x4x7 W:6x2x3)"
CASES = {
    "fold-scale-into-filters": [
        f"(Mul {CONV} S:5x1x1)",
        f"(Mul {CONV} S:5x6x1)",
        f"(Mul {CONV} s:5x1x1)",
        "(Mul (Conv (1) (1) 1 x:0x1x3 W:2x1x2) (Broadcast (0 2 2) S:0x1x1))",
    ],
    "fold-scale-into-filters-and-bias": [
        f"(Mul (Add {GROUPED} B:6x1) S:6x1)",
        f"(Mul (Add {GROUPED} B:5) S:6x1)",
    ],
}

test_rule = table_test("convolutions", CASES)


@pytest.mark.parametrize("layer", [CONV, f"(Add {CONV} B:5x1x1)"])
def test_one_convolution_and_one_bias_remain(layer):
    norm = f"(Add (Mul {layer} (Div G:5x1x1 (Sqrt V:5x1x1))) H:5x1x1)"
    assert operations(Program(norm).choose()) == ["Add", "Contract"]
