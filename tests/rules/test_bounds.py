"""The rules that keep the search for kernels small, and where the cost model decides instead."""

import numpy as np
import pytest

import saturant as st
from saturant.engine.language.rulebook import BOUNDS, builtin_rules
from tests.api.models import normal


def test_each_bound_is_a_rule():
    assert set(BOUNDS) <= {rule.name for rule in builtin_rules().rules}


@pytest.mark.parametrize(("terms", "is_stored"), [(4, False), (64, True)])
def test_a_large_result_of_a_short_product_may_be_computed_twice(terms, is_stored):
    w, left, right = normal(terms, 512), normal(512, 32), normal(512, 48)

    def heads(x):
        hidden = np.maximum(x @ w, 0)
        return (hidden * hidden) @ left, np.minimum(hidden, 3) @ right

    x = normal(4096, terms)
    program = st.compile(heads, x, threads=2, without="chains")
    assert ("store-shared-epilogue" in program.plan.rules_fired) == is_stored
    assert (program.plan.summary.pool_bytes > 0) == is_stored
    for actual, expected in zip(program(x), heads(x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.slow
def test_a_shared_mask_is_computed_again_where_memory_is_short():
    def layers(x, row, column):
        mask = np.where(row[:, None] < column, np.float32(-1e9), np.float32(0))
        for _ in range(2):
            scores = x @ x.mT + mask
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            x = weights / weights.sum(-1, keepdims=True) @ x
        return x

    arrays = normal(4, 768, 32) / 4, normal(768) + 9, normal(768) * 9
    space = st.saturate(layers, arrays, threads=2, without=("masks", "chains"))
    assert space.extract().summary.pool_bytes > 768 * 768 * 4
    program = space.extract(max_memory="900KiB").compile()
    np.testing.assert_allclose(program(*arrays), layers(*arrays), atol=1e-4)


@pytest.mark.parametrize(("rows", "is_stored"), [("n", True), (5, False)])
def test_a_scale_from_a_product_is_stored_for_a_symbolic_length(rows, is_stored):
    w = normal(32, 8)
    specs = st.Spec("float32", (rows, 8)), st.Spec("float32", (1, 32))
    plan = st.saturate(lambda x, style: x * np.tanh(style @ w), specs).extract()
    assert ("store-repeated-epilogue" in plan.report.rules_fired) == is_stored
