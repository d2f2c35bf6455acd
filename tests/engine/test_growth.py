"""Where a size has no hint, a plan that grows more slowly wins a close race."""

import numpy as np
import pytest

import saturant as st
from tests.api.models import normal


def pairs(a):
    return np.tanh(a[:, None] * a).sum()


def extracted(function, *shapes, **options):
    specs = tuple(st.Spec("float32", shape) for shape in shapes)
    return st.saturate(function, specs, **options).extract()


@pytest.mark.parametrize(
    "where", [{"threads": 2}, {"threads": 64}, {"target": "cpu:sse2"}, {"target": "cuda-emulated"}]
)
@pytest.mark.parametrize(
    "function", [pairs, lambda a: np.exp(-np.square(a[:, None] - a)).max() * a]
)
def test_no_square_of_pairs_is_stored(function, where):
    schedule = extracted(function, ("n",), **where).scheduled.lowered.schedule
    assert schedule.pool_bytes({"n": 50_000}) < 50_000 * 64


def test_the_sum_is_right_far_from_the_assumed_size():
    program, a = extracted(pairs, ("n",)).compile(), np.abs(normal(1500))
    np.testing.assert_allclose(program(a), pairs(a.astype("f8")), rtol=1e-4)


def test_of_two_orders_that_tie_the_linear_one_is_taken():
    plan = extracted(lambda q, k, v: q @ k.T @ v, *[("n", 128)] * 3)
    assert plan.scheduled.lowered.schedule.pool_bytes({"n": 50_000}) < 50_000 * 1024


def test_growth_is_judged_only_where_there_is_no_hint():
    def growths(**options):
        seen = set()
        space = st.saturate(pairs, (st.Spec("float32", ("n",)),), **options)
        space.extract(lambda node: seen.add(round(node.growth, 1)) or node.flops)
        return seen

    assert max(growths()) == 2
    assert growths(shapes={"n": (1, 128, 4096)}) == {1}
