"""The kernels that the fusion and encoding rules make of common programs."""

import numpy as np
import pytest

import saturant as st
from saturant.engine.language.rulebook import builtin_rules
from tests.engine.planning import count, kinds, layer_norm, normal, plan_of, softmax

X, W, BIAS = normal(96, 80), normal(80, 80), normal(80)


def chain_of_diamonds(x):
    for _ in range(30):
        x = np.tanh(x) * x + x
    return x


def attention(x):
    q, k, v = (
        (x @ normal(64, 64, seed=seed)).reshape(2, 50, 4, 16).transpose(0, 2, 1, 3)
        for seed in range(3)
    )
    weights = softmax(q @ k.swapaxes(-1, -2) / 4)
    weights = np.where(np.isnan(weights), 0, weights)
    return (weights @ v).transpose(0, 2, 1, 3).reshape(2, 50, 64)


ONE_KERNEL = {
    "diamonds": (chain_of_diamonds, "map"),
    "views": (lambda x: np.exp(x.reshape(4, 24, 80).transpose(2, 0, 1)[::2, 1:]).T + 1, "map"),
    "softmax": (softmax, "reduce"),
    "softmax over columns": (lambda x: softmax(x, 0), "reduce"),
    "masked softmax": (lambda x: softmax(np.where(x > -1, x * 0.5, -1e9)), "reduce"),
    "layer norm": (lambda x: layer_norm(np.tanh(x + BIAS) + x) * BIAS + BIAS, "reduce"),
    "reshaped norm": (lambda x: layer_norm(x).reshape(-1), "reduce"),
    "reduction's producer and consumer": (lambda x: np.sqrt((x * x).sum(1)) + 1, "reduce"),
    "epilogue": (lambda x: np.tanh(x @ W + BIAS) + x, "contract"),
    "epilogue after a view": (
        lambda x: np.tanh((x @ W).reshape(96, 5, 16).swapaxes(0, 1)),
        "contract",
    ),
    "gather": (lambda x: np.exp(x[np.array([3, 1, -2])]), "gather"),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    function, kind = ONE_KERNEL[name]
    program = st.compile(function, (X / 8,))
    assert [k.kind for launch in program.plan.launches for k in launch.kernels] == [kind]
    np.testing.assert_allclose(program(X / 8), function(X / 8), rtol=2e-4, atol=2e-5)


def test_a_softmax_takes_each_exponential_once():
    assert count(plan_of(softmax, X), "Exp") == 1


def test_attention_stores_no_scores():
    x = normal(2, 50, 64) / 8
    program = st.compile(attention, (x,))
    assert all(t.shape[-2:] != (50, 50) for t in program.plan.tensors)
    assert program.plan.summary.copied_bytes == 0
    np.testing.assert_allclose(program(x), attention(x), atol=2e-5)


def test_attention_may_divide_after_its_second_product():
    def late(x):
        scores = x @ x.mT
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights @ x / weights.sum(-1, keepdims=True)

    x = normal(4, 128, 16) / 4
    program = st.compile(late, (x,))
    assert (program.plan.summary.kernels, program.plan.summary.pool_bytes) == (1, 0)
    np.testing.assert_allclose(program(x), late(x), atol=2e-5)


def test_row_and_column_sums_do_not_share_loops():
    plan = plan_of(lambda x: x / x.sum(0) / x.sum(1, keepdims=True), normal(300, 400))
    assert kinds(plan) == ["reduce", "reduce"]
    assert sum(kernel.flops for kernel in plan.kernels) < 25 * 300 * 400


def test_a_costly_shared_value_is_stored_and_a_cheap_one_recomputed():
    def shared(inner):
        return lambda x: (np.abs(inner(x)), inner(x) * x)

    x = normal(1024, 1024)
    assert count(plan_of(shared(np.arcsin), x), "Asin") == 1
    apart = ["fuse-results"]
    assert count(plan_of(shared(np.arcsin), x, without=apart), "Asin") == 1
    cheap = plan_of(shared(lambda x: x + 2), x, without=apart)
    assert (len(cheap.kernels), count(cheap, "Add")) == (2, 2)


def test_a_value_that_is_read_through_two_maps_is_charged_for_both():
    assert count(plan_of(lambda x: np.arcsin(x) + np.arcsin(x).T, normal(512, 512)), "Asin") == 1


def test_what_is_broadcast_is_not_computed_for_each_repeat():
    plan = plan_of(lambda x, v: x * np.arcsin(v), normal(512, 512), normal(512))
    assert sum(kernel.flops for kernel in plan.kernels) < 2 * 512 * 512


def test_concatenated_parts_are_computed_in_their_bands():
    plan = plan_of(lambda x: np.concatenate([np.exp(x), x @ W, np.tanh(x)], 1), X)
    assert kinds(plan) == ["map", "contract", "map"]
    assert len({kernel.writes for kernel in plan.kernels}) == 1


def test_constants_are_evaluated_and_packed_at_compile_time():
    def function(x):
        return x @ np.tanh(np.zeros_like(x, shape=(80, 80)) + W).T

    plan = plan_of(function, X)
    assert (kinds(plan), count(plan, "Tanh")) == (["contract"], 0)
    assert any(plan.graph.nodes[t].type.encoding for t in plan.kernels[0].reads)
    plain = plan_of(function, X, without=["encoding"])
    assert not any(node.type.encoding for node in plain.graph.nodes)


def test_without_fusion_each_operation_is_a_kernel_and_views_are_still_free():
    assert kinds(plan_of(lambda x: np.exp(x.T[1:]) * 3, X, without=["fusion"])) == ["map", "map"]


def test_an_empty_product_has_a_plan():
    assert st.compile(lambda x: x @ normal(80, 0), (X,))(X).shape == (96, 0)


@pytest.mark.parametrize(
    "layer", [layer_norm, lambda x: softmax(x @ W), lambda x: x + layer_norm(x) @ W]
)
@pytest.mark.slow
def test_the_kernel_e_graph_grows_linearly(layer):
    def nodes(depth):
        def function(x):
            for _ in range(depth):
                x = layer(x)
            return x

        return plan_of(function, X, extractor="greedy").search.nodes["kernel"]

    assert nodes(16) < 2.5 * nodes(8)


def matches_of(rule, function, *arguments):
    uses = plan_of(function, *arguments, extractor="greedy").search.rules
    return sum(use.matches for use in uses if use.name == rule)


@pytest.mark.parametrize(("terms", "sums"), [(2, 0), (4, 2)])
def test_a_running_sum_of_products_may_be_stored(terms, sums):
    def function(x, *weights):
        first, *rest = (np.tanh(x @ w) for w in weights)
        return sum(rest, first)

    assert matches_of("offer-running-sum", function, X, *[W] * terms) == sums


@pytest.mark.parametrize(("views", "offers"), [(1, 0), (12, 1)])
def test_a_value_with_many_views_is_offered_once(views, offers):
    def function(x):
        return [np.cumsum(x, 1)[:, at] for at in range(views)]

    assert matches_of("offer-viewed-twice", function, X) == offers


@pytest.mark.parametrize("name", ["fuse-elementwise", "fuse-reduction", "inline-within-reach"])
def test_a_renamed_copy_of_a_fusion_rule_restores_the_plan(name, tmp_path):
    rule = next(rule for rule in builtin_rules().rules if rule.name == name)
    copy = tmp_path / "copy.egg"
    copy.write_text("; family: fusion\n" + rule.span.text.replace(name, "my-copy"))
    whole = st.compile(softmax, (X,)).plan
    assert st.compile(softmax, (X,), without=[name]).plan.launches != whole.launches
    assert st.compile(softmax, (X,), without=[name], rules=[copy]).plan.launches == whole.launches
