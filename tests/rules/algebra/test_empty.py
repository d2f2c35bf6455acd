"""Tensors with no elements."""

import numpy as np
import pytest

import saturant as st
from tests.rules.cases import Program, operations, table_test

CASES = {
    "fold-empty-tensor": ["(Exp x:0x6)", "(Exp x:nx6)"],
    "fold-empty-reduction": ['(Reduce "Max" (0) x:0x6)', '(Reduce "Max" (0) x:nx6)'],
    "fold-empty-contraction": ["(MatMul a:4x0 b:0x5)", "(MatMul a:4xn b:nx5)"],
    "drop-empty-first-part": ["(Concat 0 a:0x6 b)", "(Concat 0 a:nx6 b)"],
    "drop-empty-second-part": ["(Concat 1 a b:4x0)", "(Concat 1 a b:4xn)"],
}

test_rule = table_test("empty", CASES)


def test_an_empty_batch_goes_through_layers_within_the_budget():
    x = "x:0x6"
    for layer in "ABCDEF":
        x = f"(Add {x} (Mul (Add (MatMul {x} W{layer}:6x6) B{layer}:6) S{layer}:6))"
    assert operations(Program(x).choose()) == []


SUMS_OF_NOTHING = {
    "a scale": lambda x, w, n: (x * (1 / n)).sum(0),
    "rows of a product": lambda x, w, n: (x @ (w / n)).sum(0),
    "columns of a product": lambda x, w, n: ((w / n) @ x.T).sum(1),
    "a chain to the right": lambda x, w, n: ((w / n) @ x.T) @ x[:, :1],
    "a chain to the left": lambda x, w, n: x[:, :1].T @ (x @ (w / n)),
}


@pytest.mark.parametrize("name", SUMS_OF_NOTHING)
def test_a_sum_of_no_rows_is_zero_whatever_its_factors_are(name):
    def function(x, w, mask):
        return SUMS_OF_NOTHING[name](x[mask], w, mask.sum().astype(np.float32))

    x, w = np.ones((500, 64), np.float32), np.ones((64, 64), np.float32)
    program = st.compile(function, (x, w, x[:, 0] > 0))
    for mask in (x[:, 0] > 0, x[:, 0] < 0):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(program(x, w, mask), function(x, w, mask), rtol=1e-5)


def test_empty_outputs_leave_a_variance_of_nothing_nan():
    torch = pytest.importorskip("torch")

    class Statistics(torch.nn.Module):
        def forward(self, x):
            return x.softmax(0), x.clone(), x.var(0), x.mean(0) + x.amax(1).sum()

    x = torch.zeros(0, 3)
    _, _, variance, mean = st.compile(torch.export.export(Statistics(), (x,)))(x)
    assert variance.isnan().all() and mean.isnan().all()
