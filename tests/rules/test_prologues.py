"""Operands that are computed in their product's kernel."""

import numpy as np
import pytest

import saturant as st
from tests.engine.planning import kinds, layer_norm, normal, plan_of, softmax

X, W, UP, DOWN = normal(50, 24) / 4, normal(24, 40), normal(24, 72) / 4, normal(72, 24) / 8

ONE_KERNEL = {
    "left": lambda x: np.tanh(x) @ W,
    "right": lambda x: x @ np.tanh(x[:24]),
    "both": lambda x: np.exp(x).T @ np.tanh(x),
    "gathered": lambda x: x[np.array([3, 1, -2, 7])] @ W,
    "norm": lambda x: layer_norm(x) @ W,
    "two layers": lambda x: np.maximum(x @ UP, 0) @ DOWN,
    "gated": lambda x: (np.tanh(x @ UP) * (x @ -UP[::-1])) @ DOWN + x,
    "attention": lambda x: softmax(x @ x.T) @ x,
    "attention with no softmax": lambda x: np.maximum(x @ x.T, 0) ** 2 @ x,
    "one row": lambda x: np.tanh(x[:1] @ UP) @ DOWN,
}


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name, target):
    function = ONE_KERNEL[name]
    program = st.compile(function, (X,), cost="launches", target=target)
    assert program.plan.summary.kernels == 1
    np.testing.assert_allclose(program(X), function(X), rtol=2e-4, atol=5e-5)


def test_without_prologues_every_operand_is_stored():
    plan = plan_of(ONE_KERNEL["both"], X, cost="launches", without=["fuse-prologue"])
    assert kinds(plan) == ["map", "map", "contract"]


def test_rows_that_differ_do_not_share_a_kernel():
    assert len(plan_of(lambda x: softmax(x, 0) @ W, X, cost="launches").kernels) == 2
    assert len(plan_of(lambda x: np.tanh(x @ W).T @ x, X, cost="launches").kernels) == 2


def test_a_prologue_that_blocks_would_repeat_is_stored():
    weights = normal(512, 1024)
    assert len(plan_of(lambda a: np.arcsin(a) @ weights, normal(96, 512)).kernels) == 2
    assert len(plan_of(lambda a: np.arcsin(a) @ weights, normal(4096, 512)).kernels) == 1


def test_rows_pay_for_reading_large_weights_again():
    def mlp(width):
        up, down = normal(width, 4 * width), normal(4 * width, width)
        return plan_of(lambda x: np.maximum(x @ up, 0) @ down, normal(1152, width))

    assert (len(mlp(32).kernels), len(mlp(512).kernels)) == (1, 2)


def test_a_stack_of_layers_is_solved_exactly():
    def stack(x):
        for _ in range(24):
            x = softmax(x @ W[:, :24])
        return x

    plan = plan_of(stack, X)
    assert plan.search.lower_bound == pytest.approx(plan.search.cost)
