"""The workers' scratch is reported, priced and held to a limit."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import settings

import saturant as st
from saturant.backends.cpu.runtime.frame import new_pool
from saturant.driver import pipeline
from saturant.tools.generate.strategies import programs
from tests.api.models import normal

W1, W2 = normal(64, 512) / 8, normal(512, 64)


def gated(x, w1=W1, w2=W2):
    e = np.exp(x @ w1)
    return (e / e.sum(-1, keepdims=True)) @ w2


def softmax(x, axis=-1):
    e = np.exp(np.sin(x))
    return e / e.sum(axis, keepdims=True)


def test_the_summary_has_all_that_a_call_allocates():
    def staged(x):
        kept = x[x[:, 0] > -100]
        return gated(x), np.tanh(kept @ W1)

    x, sizes = normal(96, 64), []
    program = st.compile(staged, (x,), threads=3)
    built, total = program.executable, program.plan.summary
    frame = built.new_frame(lambda size, purpose: sizes.append(size) or new_pool(size, purpose))
    built.run_in(frame, [x])
    symbols = {name: frame[name] for name in program.plan.sizes}
    schedule = built.schedule
    assert sum(sizes) == schedule.pool_bytes(symbols) + schedule.scratch_bytes(symbols, 3)
    assert total.scratch_bytes == schedule.scratch_bytes(program.plan.sizes, 3) > 0
    assert "scratch" in str(program.plan)


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize("given", [(), (W1, W2)])
def test_blocks_shrink_until_their_scratch_fits(threads, given):
    x = normal(2048, 64)
    space = st.saturate(gated, (x, *given), threads=threads)
    limit = 20_000 * threads
    usual, small = space.extract(), space.extract(max_memory=limit)
    assert small.summary.memory_bytes <= limit < usual.summary.memory_bytes
    assert small.cost.value > usual.cost.value
    assert small.cost.value == pytest.approx(small.cost_under("roofline"))
    np.testing.assert_allclose(small.compile()(x, *given), gated(x), atol=1e-4)


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("width", "classes"), [(256, 256), (784, 10)])
@pytest.mark.slow
def test_a_perceptron_never_holds_its_hidden_layer(threads, given, width, classes):
    weights = normal(width, 512) / 16, normal(512, classes) / 16

    def perceptron(x, w1=weights[0], w2=weights[1]):
        return np.maximum(x @ w1, 0) @ w2

    arguments = normal(8192, width), *weights * given
    program = st.compile(perceptron, arguments, threads=threads, max_memory="1MiB")
    assert program.plan.summary.memory_bytes <= 1 << 20
    np.testing.assert_allclose(program(*arguments), perceptron(*arguments), atol=1e-3)


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_row_is_computed_again_where_it_cannot_be_kept(target, axis):
    x = normal(*[(30_000, 3), (3, 30_000)][axis])
    program = st.compile(lambda x: softmax(x, axis), (x,), target=target, max_memory="16KiB")
    assert program.plan.summary.memory_bytes <= 16 << 10
    np.testing.assert_allclose(program(x), softmax(x.astype("f8"), axis), rtol=1e-4)


def test_a_gpu_counts_the_scratch_that_is_in_device_memory():
    space = st.saturate(gated, (st.Spec("float32", (8192, 64)),), target="cuda-emulated")
    usual, small = space.extract("launches"), space.extract("launches", max_memory=0)
    assert usual.summary.scratch_bytes >= max(grid.scratch_bytes for grid in usual.gpu.grids) > 0
    assert not any(grid.scratch_bytes for grid in small.gpu.grids)


def test_the_front_and_the_cost_count_scratch():
    space = st.saturate(gated, (normal(2048, 64),), threads=2)
    sizes = [plan.summary.memory_bytes for plan in space.pareto()]
    assert len(sizes) > 3 and sizes == sorted(set(sizes), reverse=True)
    assert space.extract("memory").cost.value == sizes[-1]


def test_a_cost_function_sees_scratch_and_what_outgrows_the_cache():
    def seen(length):
        nodes = []
        space = st.saturate(softmax, (st.Spec("float32", (4, length)),), target="cpu:avx2")
        space.extract(lambda node: nodes.append(node) or node.launches)
        return max((node.scratch_bytes, node.spilled_bytes) for node in nodes)

    assert seen(8192) == (4 * 8192, 0)
    assert seen(1 << 20) == (4 << 20, 32 << 20)


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 3)
@for_all(programs())
def test_any_program_is_right_with_the_least_scratch(case):
    chosen = st.saturate(case.graph, threads=3, without="chains").extract().scheduled.chosen
    kernels = tuple(replace(kernel, strips=1, sparing=True) for kernel in chosen.plan.kernels)
    plan = replace(chosen.plan, kernels=kernels, frugal=True)
    program = pipeline.generate(pipeline.lower(replace(chosen, plan=plan)))
    case.check(lambda feeds: program.run(None, feeds))
