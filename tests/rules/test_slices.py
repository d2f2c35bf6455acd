"""Slices that move toward the inputs."""

import numpy as np
import pytest

import saturant as st
from saturant.graph.ops.core import Contract
from tests.rules.cases import Program, kernels, table_test

CASES = {
    "slice-before-unary": [
        "(Slice 0 0 1 1 (Exp x:nx6))",
        "(Slice 0 1 1 3 (Exp x))",
        "(Slice 0 0 1 1 (Exp x)) (Slice 0 1 1 1 (Exp x))",
    ],
    "slice-before-binary": ["(Slice 1 5 -2 3 (Sub a b))", "(Slice 1 0 1 5 (Sub a b))"],
    "slice-before-ternary": [
        "(Slice 0 1 1 2 (Where c:bool a b))",
        "(Slice 0 1 1 3 (Where c:bool a b))",
    ],
    "slice-before-transpose": [
        "(Slice 0 1 2 2 (Transpose (2 0 1) x:2x3x6))",
        "(Slice 0 1 1 4 (Transpose (2 0 1) x:2x3x6))",
    ],
    "slice-before-reshape": [
        "(Slice 1 3 1 1 (Reshape (n 4 2 3) x:nx4x6))",
        "(Slice 2 1 1 1 (Reshape (n 4 2 3) x:nx4x6))",
        "(Slice 0 1 1 1 (Reshape (4 6) x:6x4))",
    ],
    "slice-rows-before-products": [
        "(Slice 1 3 1 1 (MatMul x w:2x6x5))",
        "(Slice 2 3 1 1 (MatMul x w:2x6x5))",
    ],
    "slice-before-reduction": [
        '(Slice 0 1 1 2 (Reduce "Add" (1) x))',
        '(Slice 1 0 1 0 (Reduce "Add" (1) x))',
    ],
    "slice-before-broadcast": [
        "(Slice 1 1 1 2 (Broadcast (4 6) x:6))",
        "(Slice 0 1 1 2 (Broadcast (4 6) x:6))",
    ],
    "shrink-broadcast": [
        "(Slice 0 1 1 2 (Broadcast (4 6) x:6))",
        "(Slice 1 1 1 2 (Broadcast (4 6) x:6))",
    ],
    "slice-rows-before-product": [
        "(Slice 1 3 1 1 (MatMul x:2x4x6 w:6x5))",
        "(Slice 0 0 1 1 (MatMul x w:2x6x5))",
    ],
    "slice-columns-before-product": [
        "(Slice 1 0 2 2 (MatMul x w:6x5))",
        "(Slice 0 0 2 2 (MatMul x w:6x5))",
    ],
}

test_rule = table_test("slices", CASES, "slices")


def test_only_the_last_row_of_a_head_is_computed():
    head = "(Softmax (1) (Add (MatMul (Gelu x:64x32) W:32x48) B:48))"
    graph = Program(f"(Slice 0 63 1 1 {head})").choose()
    assert [n.type.shape for n in graph.nodes if isinstance(n.op, Contract)] == [(1, 48)]


def transformer(x):
    """Two causal layers with the rows merged around each product, as exporters write GPT-2."""
    random, (batch, length, width) = np.random.default_rng(0), x.shape

    def dense(y, columns):
        rows = y.reshape(-1, y.shape[-1])
        weights = random.standard_normal((rows.shape[1] + 1, columns), np.float32) / 8
        return (rows @ weights[1:] + weights[0]).reshape(batch, length, columns)

    def heads(y):
        return dense(y, width).reshape(batch, length, 2, -1).transpose(0, 2, 1, 3)

    for _ in range(2):
        y = x / np.sqrt((x * x).mean(-1, keepdims=True))
        scores = np.exp(heads(y) @ heads(y).transpose(0, 1, 3, 2) / 8)
        scores = np.where(np.tri(length, dtype=bool), scores, 0)
        attended = scores / scores.sum(-1, keepdims=True) @ heads(y)
        x = x + dense(attended.transpose(0, 2, 1, 3).reshape(x.shape), width)
        x = x + dense(np.tanh(dense(x, 4 * width)), width)
    return x


@pytest.mark.parametrize(
    ("part", "share"),
    [
        (lambda y, at: y[:, -1], 0.65),
        (lambda y, at: np.take(y.reshape(-1, y.shape[-1]), at, 0), 0.75),
    ],
    ids=["last token", "looked up"],
)
def test_the_last_layer_computes_only_the_rows_that_are_wanted(part, share):
    def model(x, at):
        return part(transformer(x), at)

    inputs = np.random.default_rng(1).standard_normal((2, 24, 64), np.float32), np.array([5, -1])
    program = st.compile(model, inputs)
    np.testing.assert_allclose(program(*inputs), model(*inputs), rtol=1e-3, atol=1e-4)
    rows, layer = 2 * 24, 2 * (12 * 64 * 64 + 2 * 24 * 64)
    assert sum(kernel.flops for kernel in kernels(program)) < share * 2 * rows * layer
