"""Kernels with several results: which programs get one, and that every such plan is right."""

import numpy as np
import pytest

import saturant as st
from saturant.tools.explain.alternatives import alternatives
from saturant.tools.verify.schedules import check_schedule
from tests.backends.cuda.targets import planned
from tests.engine.planning import book_with, count, layer_norm, normal, plan_of, softmax

X, Y, W, BIAS = normal(96, 80), normal(96, 80, seed=1), normal(80, 64) / 8, normal(64)


def siblings(x):
    e = np.exp(x)
    return e + 1, e * 2


def residual(x, y):
    return x + y, layer_norm(x + y)


def normalised(x):
    mean, variance = x.mean(1, keepdims=True), x.var(1, keepdims=True)
    return mean, variance, (x - mean) / np.sqrt(variance + 1e-5)


def quantised(x):
    value = x * 3
    scale = np.abs(value).max(1, keepdims=True) / 127
    steps = np.round(value / scale)
    return value, scale, steps.astype(np.int8), steps * scale


def epilogues(x):
    y = x @ W + BIAS
    return np.maximum(y, 0), np.tanh(y)


def attention(x):
    y = softmax(x @ x.T / 9) @ x
    return y + 1, y * 2


def chain(x):
    return [x := np.tanh(x) + step for step in range(10)]


def optimiser(weights, gradient):
    first, second = 0.9 * weights + 0.1 * gradient, weights * weights + gradient * gradient
    return weights - first / (np.sqrt(second) + 1), first, second


ONE_KERNEL = {
    "siblings": siblings,
    "a residual sum with its norm": residual,
    "a mean with its variance": lambda x: (x.mean(1), x.var(1)),
    "those of columns": lambda x: (x.mean(0), x.var(0)),
    "those with the norm": normalised,
    "extremes": lambda x: (x.min(), x.max()),
    "a sum beside a map": lambda x: (np.exp(x).sum(1), np.exp(x) * 2),
    "a quantised copy": lambda x: (x * 30, np.round(x * 30).astype(np.int16)),
    "a copy with a scale for each row": quantised,
    "two epilogues": epilogues,
    "a product with its transposed epilogue": lambda x: (x @ W, np.tanh(x @ W + BIAS).T),
    "attention": attention,
    "layouts and dtypes": lambda x: ((np.exp(x) + 1).T, np.exp(x).reshape(-1), np.exp(x) > 2),
    "a chain": chain,
    "two forks": lambda x, y: (np.exp(x) + np.tanh(y), np.exp(x) * 2, np.tanh(y) * 2),
    "an optimiser's step": optimiser,
    "a lookup": lambda x: siblings(x[np.array([3, 1, -2])]),
    "many": lambda x: [np.exp(x) * (factor + 2) for factor in range(20)],
}


def arguments(function):
    return (X, Y)[: function.__code__.co_argcount]


def results(program):
    return [len(kernel.writes) for launch in program.plan.launches for kernel in launch.kernels]


def assert_right(program, function, *args):
    for actual, expected in zip(program(*args), function(*args), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    function = ONE_KERNEL[name]
    program = st.compile(function, arguments(function), threads=1)
    assert results(program) == [len(function(*arguments(function)))]
    assert program.plan.summary.pool_bytes == 0
    assert_right(program, function, *arguments(function))


def test_a_shared_value_is_computed_once_and_not_stored():
    plan = plan_of(siblings, X)
    assert (count(plan, "Exp"), [len(kernel.results) for kernel in plan.kernels]) == (1, [2])


def test_results_that_share_nothing_have_kernels_of_their_own():
    assert len(plan_of(lambda x, y: (np.exp(x), np.exp(y)), X, Y).kernels) == 2
    scaled = plan_of(lambda x, y, z: (x * z, y * z), X, Y, normal(80))
    assert len(scaled.kernels) == 2


def test_the_cost_model_may_decline():
    def dislikes_sharing(node):
        return 1e9 if node.op == "Start" else 1.0

    assert not any(kernel.also for kernel in plan_of(siblings, X, cost=dislikes_sharing).kernels)
    assert not any(kernel.also for kernel in plan_of(siblings, X, without=["fuse-results"]).kernels)


def test_a_rule_that_stores_the_shared_value_is_obeyed():
    book = book_with('; family: fusion\n(rule ((= t (Exp _))) ((stored t)) :name "cut")')
    plan = plan_of(siblings, X, book=book)
    assert [plan.graph.nodes[x].op.name for x in plan.kernels[0].written] == ["Exp"]
    assert count(plan, "Exp") == 1


def through_a_product(x):
    e = np.exp(x / 4)
    return e + 1, e * ((e + 1) @ W @ W.T)


def through_a_task(x):
    e = np.exp(x)
    return e + 1, e * np.sort(e + 1, axis=1)


def through_other_loops(x):
    first = np.exp(x) + 1
    return first, first / first.sum(0), first / first.sum(1, keepdims=True), first + first[::-1]


def crossed(x, y):
    e, f = np.exp(x), np.tanh(y.T)
    return e + 1, f + 1, e * (f + 1).sum(1), f * (e + 1).sum(1)


def through_a_count(x):
    flat = np.exp(x).reshape(-1)
    chosen = flat[flat > 2]
    return flat + 1, chosen + 1, chosen * 2


@pytest.mark.parametrize("cost", ["roofline", "launches"])
@pytest.mark.usefixtures("sorts_are_tasks")
@pytest.mark.parametrize(
    "function", [through_a_product, through_a_task, through_other_loops, crossed, through_a_count]
)
def test_no_kernel_waits_for_its_own_result(function, cost):
    args = arguments(function)
    assert_right(st.compile(function, args, cost=cost), function, *args)


@pytest.mark.parametrize("shape", [(5, 33), (1, 1), (0, 7), (7, 0), (0, 0)])
def test_a_result_for_each_row_is_stored_at_any_sizes(shape):
    def function(x):
        e = np.exp(x)
        return e.sum(1) + 1, e * 2, e / (e.sum(1, keepdims=True) + 1)

    program = st.compile(function, (st.Spec("f4", ("rows", "columns")),), threads=1)
    assert results(program) == [3]
    x = normal(*shape)
    assert_right(program, function, x)
    assert_right(st.compile(function, (x,)), function, x)


def test_rows_stay_together_though_they_share_a_divisor():
    def function(x):
        return x.mean(1), x.std(1)

    program = st.compile(function, (st.Spec("f4", ("rows", "columns")),), threads=1)
    assert results(program) == [2]
    assert_right(program, function, X)


def log_softmax_parts(x):
    largest = x.max(1, keepdims=True)
    total = np.exp(x - largest).sum(1, keepdims=True)
    return np.exp(x - largest) / total, np.log(total) + largest, largest


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.min(1), x.max(1), (x * x).mean(1)),
        log_softmax_parts,
        lambda x: (x / x.max(1, keepdims=True), x * x / x.max(1, keepdims=True)),
    ],
)
def test_long_rows_are_cut_into_pieces_that_all_results_share(function):
    x = normal(2, 600_000)
    (kernel,) = planned(function, x, threads=2).plan.kernels
    assert kernel.also and kernel.pieces
    assert_right(st.compile(function, (x,), threads=2), function, x)


@pytest.mark.parametrize("function", [normalised, residual])
def test_long_rows_have_results_for_rows_and_columns(function):
    args = (normal(2, 300_000), normal(2, 300_000, seed=1))[: len(arguments(function))]
    assert_right(st.compile(function, args, cost="launches"), function, *args)


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
def test_one_piece_stores_the_result_of_a_row_however_short(target):
    def function(x):
        total = (x * x).sum(1, keepdims=True) + 1
        return x / total, total

    spec, hints = st.Spec("f4", (2, "columns")), {"columns": (1, 1 << 21, 1 << 22)}
    assert planned(function, spec, target=target, shapes=hints).plan.kernels[0].pieces
    program = st.compile(function, (spec,), target=target, shapes=hints)
    assert results(program) == [1, 2]
    for columns in (0, 1, 700, 600_000 if target == "cpu" else 70_000):
        assert_right(program, function, normal(2, columns))


def test_a_sum_stores_the_map_beside_it_in_its_own_loop():
    function = ONE_KERNEL["a sum beside a map"]
    assert st.compile(function, (X,), threads=1).plan.summary.scratch_bytes == 0


def test_later_phases_read_a_result_back():
    scheduled = planned(residual, X, Y)
    (routine,) = scheduled.lowered.routines
    assert str(routine).count("arg0[") == 1
    check_schedule(scheduled.plan, scheduled.lowered.schedule, [routine])


@pytest.mark.parametrize("inner", [np.tanh, layer_norm, softmax, lambda x: x @ normal(300, 70) / 9])
def test_a_result_that_lies_across_the_others_is_transposed_from_scratch(inner):
    def function(x):
        return inner(x) + 1, inner(x) > 0, (inner(x) * 2).T

    x = normal(270, 300)
    program = st.compile(function, (x,), threads=2, cost="launches")
    assert results(program) == [3] and program.plan.summary.scratch_bytes
    assert_right(program, function, x)


def test_no_loop_stores_many_tensors():
    (routine,) = planned(ONE_KERNEL["many"], X).lowered.routines
    assert len(routine.phases) == 3 and str(routine).count("Exp") == 1


@pytest.mark.usefixtures("sorts_are_tasks")
def test_a_result_may_take_the_place_of_what_the_kernel_reads():
    def function(x):
        return [np.sort(y) for y in siblings(np.cumsum(x, 1) / 9)]

    scheduled = planned(function, X)
    assert any(kernel.also for kernel in scheduled.plan.kernels)
    assert any(buffer.overwrites is not None for buffer in scheduled.lowered.schedule.buffers)
    check_schedule(scheduled.plan, scheduled.lowered.schedule, scheduled.lowered.routines)
    assert_right(st.compile(function, (X,)), function, X)


def test_results_part_to_save_memory():
    def function(x):
        return [y @ y.T for y in siblings(np.tanh(x) - 3)]

    x = normal(256, 64)
    fastest = st.compile(function, (x,), threads=1, without=["fuse-prologue"])
    assert max(results(fastest)) == 2
    smaller = st.compile(function, (x,), threads=1, without=["fuse-prologue"], cost="memory")
    assert smaller.plan.summary.pool_bytes == fastest.plan.summary.pool_bytes // 2
    assert_right(smaller, function, x)


def test_why_says_what_a_kernel_of_its_own_would_cost():
    scheduled = planned(siblings, X)
    name = scheduled.report.launches[0].kernels[0].writes[1]
    chosen, other = (x for x in alternatives(scheduled, name).options if x.stage == "kernel")
    assert "with 1 other result" in chosen.text and "fuse-results" in chosen.rules
    assert other.kernels > chosen.kernels == 1 and other.extra > 0


def test_a_kernel_with_several_results_is_timed_against_kernels_of_their_own():
    program = st.compile(residual, (X, Y), cost="measured", cache=False)
    assert_right(program, residual, X, Y)


@pytest.mark.parametrize(
    "grow",
    [
        lambda x, n: [np.exp(x) * (factor + 2) for factor in range(n)],
        lambda x, n: [x := np.tanh(x) for _ in range(n)],
        lambda x, n: [x := (x + layer_norm(x)).T for _ in range(n)],
        lambda x, n: [siblings(x := np.tanh(x @ x)) for _ in range(n)],
    ],
)
def test_the_e_graph_grows_linearly(grow):
    def nodes(n):
        plan = plan_of(lambda x: grow(x, n), normal(32, 32), extractor="greedy")
        return plan.search.nodes["kernel"]

    assert nodes(16) < 2.5 * nodes(8)


def test_a_saved_plan_keeps_every_result(tmp_path):
    st.saturate(normalised, (X,)).extract().save(tmp_path / "plan.json")
    program = st.compile(tmp_path / "plan.json")
    assert results(program) == [3]
    assert_right(program, normalised, X)
