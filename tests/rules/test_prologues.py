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
    for side in ("left", "right"):
        plan = plan_of(ONE_KERNEL[side], X, cost="launches", without=["fuse-prologue"])
        assert kinds(plan) == ["map", "contract"]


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


def test_a_costly_factor_is_computed_once_for_all_of_a_row_s_sums():
    def attend(q, k, v):
        return np.tanh(softmax(q @ k.mT)) @ v

    arrays = normal(3, 1, 16), normal(3, 40, 16), normal(3, 40, 24)
    program = st.compile(attend, arrays, cost="launches")
    assert program.plan.summary.kernels == 1
    np.testing.assert_allclose(program(*arrays), attend(*arrays), atol=2e-5)


def llama_block(x):
    tokens, width, heads = *x.shape, 4

    def linear(x, columns, seed):
        return x @ (normal(x.shape[1], columns, seed=seed) / 16)

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def rotary(x):
        angles, half = normal(*x.shape[1:]), x.shape[2] // 2
        turned = np.concatenate([-x[..., half:], x[..., :half]], -1)
        return x * np.cos(angles) + turned * np.sin(angles)

    h = norm(x)
    q, k, v = (linear(h, width, i).reshape(tokens, heads, -1).swapaxes(0, 1) for i in range(3))
    mixed = softmax(rotary(q) @ rotary(k).mT / 8) @ v
    x = x + linear(mixed.swapaxes(0, 1).reshape(tokens, width), width, 3)
    gate, up = (linear(norm(x), 3 * width, i) for i in (4, 5))
    return x + linear(gate / (1 + np.exp(-gate)) * up, width, 6)


@pytest.mark.slow
def test_cost_models_disagree_about_a_llama_block():
    x = normal(64, 256)
    space = st.saturate(llama_block, (x,), target="cpu:avx2", threads=2)
    fast, few, least, small = (
        space.extract(cost).summary for cost in ("roofline", "launches", "flops", "memory")
    )
    assert few.kernels < fast.kernels < least.kernels
    assert small.pool_bytes < 0.7 * fast.pool_bytes
    program = st.compile(llama_block, (x,), cost="launches")
    np.testing.assert_allclose(program(x), llama_block(x), atol=1e-4)


@pytest.mark.parametrize(("target", "threads"), [("cpu:avx512", 1), ("cpu:avx2", 16)])
@pytest.mark.parametrize("length", [16, 512, 1500])
def test_attention_is_one_kernel_by_default(length, target, threads):
    heads = st.Spec("f4", (12, length, 64))
    space = st.saturate(
        lambda q, k, v: softmax(q @ k.mT / 8) @ v, (heads,) * 3, target=target, threads=threads
    )
    *packing, (attention,) = (launch.kernels for launch in space.extract().launches)
    assert attention.ops.count("Contract") == 2
    assert all(kernel.kind == "encode" for kernels in packing for kernel in kernels)
