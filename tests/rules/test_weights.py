"""Scales and biases that go into weights."""

import numpy as np
import pytest

import saturant as st
from tests.rules.cases import Program, operations, table_test

CASES = {
    "flatten-constant-row": ["(Add x B:1x6)", "(Add x B:4x1) (Add x c:1x6)"],
    "fold-splat-after-product": ["(Div (MatMul x W:6x5) 3)", "(Mul (MatMul x W:6x5) -3.4e38)"],
    "fold-splat-before-product": ["(MatMul (Mul x 3) W:6x5)", "(MatMul (Mul x 3) w:6x5)"],
    "fold-scale-after-product": ["(Mul S:5 (MatMul x:nx6 W:6x5))", "(Mul (MatMul x W:6x5) S:4x1)"],
    "fold-scale-before-product": ["(MatMul (Mul x S:6) W:2x6x5)", "(MatMul (Mul x s:6) W:6x5)"],
    "push-bias-through-product": [
        "(MatMul (Add (Mul x S:6) B:6) W:6x5)",
        "(MatMul (Add x B:6) W:6x5)",
    ],
    "push-offset-through-product": ["(MatMul (Sub x B:6) W:6x5)", "(MatMul (Sub x B:4x1) W:6x5)"],
    "push-scale-under-bias": [
        "(Mul (Add (MatMul x W:6x5) B:5) S:5)",
        "(Mul (Add x B:6) S:6)",
        "(Div (Mul (Add (MatMul x W:6x5) B:5) S:5) (Add (MatMul x W) B))",
    ],
    "push-splat-under-bias": [
        "(Mul (Add (MatMul x W:6x5) B:5) 3)",
        "(Mul (Add (MatMul x W:6x5) B:5) -3.4e38)",
    ],
    "add-negated-constant": ["(Sub x M:6)", "(Sub x m:6)"],
}

test_rule = table_test("weights", CASES)


@pytest.mark.parametrize(
    "text",
    [
        "(Add (Mul (Sub (Add (MatMul x:64x6 W:6x16) B:16) M:16) (Div G:16 (Sqrt V:16))) H:16)",
        "(Add (MatMul (Add (Mul x:64x6 G:6) H:6) W:6x16) B:16)",
        "(Add (MatMul (Add (MatMul x:64x6 V:6x32) A:32) W:32x16) B:16)",
    ],
    ids=["batch norm after", "scale and shift before", "two layers"],
)
def test_one_product_and_one_bias_remain(text):
    assert operations(Program(text).choose()) == ["Add", "Contract"]


def test_a_centring_offset_stays_ahead_of_the_product():
    space = Program("(MatMul (Sub x M:6) W:6x5)").saturate()
    assert not {"push-bias-through-product", "push-offset-through-product"} & set(space.run.matches)


RANDOM = np.random.default_rng(0)
WHOLE = RANDOM.integers(-3, 4, (16, 8)).astype(np.float32)
DEVIATIONS = RANDOM.uniform(0.9, 1.1, 8).astype(np.float32)
SMALL = RANDOM.uniform(0.001, 0.002, 8).astype(np.float32)
#: Inputs around 1e5 / 16, whose products with whole weights are exact, and the means of those.
FAR = RANDOM.integers(-2, 3, (32, 16)).astype(np.float32) + 6250
MEANS = 6250 * WHOLE.sum(0)

ILL_CONDITIONED = {
    "batch norm": lambda x: (x @ WHOLE - MEANS) / DEVIATIONS,
    "large weights": lambda x: ((x / 4096) @ (WHOLE * 4096) - MEANS) / DEVIATIONS,
    "a small scale": lambda x: (x @ WHOLE - MEANS) * (SMALL / 100),
    "a number": lambda x: (x @ WHOLE - MEANS) * np.float32(1e-4),
    "a shift after the mean": lambda x: x @ WHOLE - MEANS + SMALL,
    "the next layer": lambda x: (x @ WHOLE - MEANS) @ np.diag(DEVIATIONS),
    "two numbers": lambda x: x - 6250 - np.float32(0.001),
    "a tiny divisor": lambda x: (x[:, :8] * np.float32(1e-44)) / (DEVIATIONS * np.float32(1e-40)),
}


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_a_fold_that_would_lose_digits_is_declined(name):
    function = ILL_CONDITIONED[name]
    np.testing.assert_allclose(st.compile(function, (FAR,))(FAR), function(FAR), rtol=1e-6)


def test_a_large_mean_stays_out_of_a_convolutions_filters():
    fold = "fold-scale-into-filters-and-bias"
    text = "(Mul (Add (Conv (1 1) (1 1) 1 x:1x3x6x6 W:4x3x3x3) (Mul B:4x1x1 %s)) S:4x1x1)"
    assert fold in Program(text % 2).saturate().run.matches
    assert fold not in Program(text % 1e5).saturate().run.matches
