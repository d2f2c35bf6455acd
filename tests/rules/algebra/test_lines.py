"""Rules about scatters and sorts."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.models import ints, model
from tests.rules.cases import kernels, table_test

CASES = {
    "sort-only-first": [
        '(Slice 1 0 1 2 (Sorted "descending" 1 6 x))',
        '(Slice 1 1 1 2 (Sorted "descending" 1 6 x)) (Slice 0 0 1 2 (Sorted "ascending" 1 6 x))',
    ],
    "argsort-only-first": [
        '(Slice 0 0 1 3 (ArgSort "ascending" 0 4 x:i8))',
        '(Slice 0 0 2 2 (ArgSort "ascending" 0 4 x:i8))',
    ],
    "find-top-one-by-argmax": ['(ArgSort "descending" 1 1 x)', '(ArgSort "descending" 1 2 x)'],
    "find-least-one-by-argmin": ['(ArgSort "ascending" 1 1 x:u8)', '(ArgSort "ascending" 1 1 x)'],
    "scatter-run-as-concat": [
        '(Scatter "none" 1 x (Broadcast (4 3) (Slice 0 2 1 3 (iota 6))) u:4x3)',
        '(Scatter "none" 1 x (Broadcast (4 3) (Slice 0 0 2 3 (iota 6))) u:4x3)',
        '(Scatter "Add" 1 x (Broadcast (4 3) (iota 3)) u:4x3)',
    ],
    "scatter-one-as-select": [
        '(Scatter "none" 1 x (Broadcast (4 1) (Slice 0 5 1 1 (iota 6))) u:4x1)',
        '(Scatter "none" 1 x (Reshape (4 1) (iota 4)) u:4x1)',
    ],
}

test_rule = table_test("lines", CASES)

#: `x[:, columns] = u`, as PyTorch's exporter writes it.
ASSIGNMENT = """
    all = Shape(u) count = Gather(all, zero) each = Range(zero, count, one)
    down = Unsqueeze(each, last) rows = Expand(down, all) across = Expand(columns, all)
    i = Unsqueeze(rows, last) j = Unsqueeze(across, last) ij = Concat<axis = 2>(i, j)
    h = Neg(x) s = ScatterND(h, ij, u) y = Relu(s)
"""


@pytest.mark.parametrize(
    ("rows", "columns", "scatters"),
    [("n", [-1], 0), (64, [3, 4, 5], 1), pytest.param("n", [4, 0, 4], 1, marks=pytest.mark.slow)],
)
def test_an_exported_assignment_builds_no_coordinates(rows, columns, scatters):
    numbers = ints(zero=0, one=1, last=[-1], columns=columns)
    built = model(f"float[{rows}, 6] x, float[{rows}, {len(columns)}] u", numbers + ASSIGNMENT)
    program = st.compile(built)
    assert sum(kernel.kind == "scatter" for kernel in kernels(program)) == scatters
    assert not any("Gather" in kernel.ops for kernel in kernels(program))
    x, u = (np.random.default_rng(n).normal(size=(64, n)).astype("f4") for n in (6, len(columns)))
    wanted = -x
    wanted[:, columns] = u
    np.testing.assert_array_equal(program(x, u), np.maximum(wanted, 0))


def test_a_product_is_stored_straight_into_the_rows_that_it_replaces():
    body = f"{ints(rows=list(range(64, 128)), last=[1])} i = Unsqueeze(rows, last)"
    body += " u = MatMul(a, w) y = ScatterND(x, i, u)"
    plan = st.saturate(
        model("float[128, 256] x, float[64, 32] a, float[32, 256] w", body)
    ).extract()
    kinds = [kernel.kind for launch in plan.report.launches for kernel in launch.kernels]
    assert sorted(kinds) == ["contract", "copy"]
