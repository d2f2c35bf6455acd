"""The work that the cost models are shown is that of the loops which the back end emits."""

from dataclasses import replace

import numpy as np
import pytest

import saturant as st
from saturant.engine.costs.candidate import Candidate
from saturant.engine.costs.roofline import Roofline, nominal_profile
from saturant.graph.target import TARGETS
from saturant.lowering.ir import ReducePhase
from tests.engine.planning import layer_norm, normal

TARGET = TARGETS["cpu:avx2"]
ROOFLINE = Roofline(nominal_profile(TARGET, 1))
X = normal(96, 128)


def planned(function, *args, **options):
    return st.saturate(function, args, target=TARGET.name, threads=1, **options).extract()


def scattered(function, *args, **options):
    return planned(function, *args, **options).cost_under(lambda node: node.scattered)


def nodes_of(plan):
    seen = []
    plan.cost_under(lambda node: seen.append(node) or 0)
    return seen


@pytest.mark.parametrize(
    ("function", "is_across"),
    [
        (lambda x: x.sum(0), True),
        (lambda x: x.sum(1), False),
        (lambda x: x.T.max(1), True),
        (lambda x: (x.reshape(-1, 3, 32) * normal(3, 32)).sum(1), True),
        (lambda x: (x.reshape(-1, 32, 3) * normal(32, 3)).sum(2), False),
    ],
)
def test_rows_cost_a_finish_each_unless_lowering_folds_them_side_by_side(function, is_across):
    plan = planned(function, X)
    (routine,) = plan.scheduled.lowered.routines
    (fold,) = (phase for phase in routine.phases if isinstance(phase, ReducePhase))
    assert (fold.partial is not None) == is_across
    assert (plan.cost_under(lambda node: node.scattered) == 0) == is_across


def test_shuffles_cost_less_than_single_elements():
    wide = normal(96, 8 * 128)
    adjacent, alternate, transposed, apart = (
        scattered(function, wide)
        for function in (
            lambda x: x[:, :128] + 1,
            lambda x: x[:, :256:2] + 1,
            lambda x: x[:, :128].T + 1,
            lambda x: x[:, ::8] + 1,
        )
    )
    assert 0 == adjacent < alternate < transposed < apart == X.size


def test_a_product_transposes_its_result_only_by_whole_columns():
    w = normal(128, 64)

    def cost(order):
        return scattered(lambda x: (x @ w).reshape(8, 12, 64).transpose(order), X, cost="launches")

    assert 0 == cost((1, 0, 2)) < cost((2, 0, 1)) < cost((2, 1, 0))


def test_a_norm_leaves_its_transposed_copy_to_another_kernel():
    plan = planned(lambda x: (layer_norm(x), layer_norm(x).T), normal(256, 384))
    assert plan.summary.kernels == 2


def test_a_product_hides_its_weights_until_memory_is_the_limit():
    w = normal(512, 512)
    for rows, is_hidden in ((256, True), (1, False)):
        nodes = nodes_of(planned(lambda x: x @ w, normal(rows, 512)))
        (load,) = (node for node in nodes if node.reuse_distance)
        assert (ROOFLINE(load) < ROOFLINE(replace(load, cover=0)) / 2) == is_hidden


def test_weights_come_from_the_cache_that_holds_them_all():
    v, w = normal(128, 64), normal(64, 32)
    loads = [node for node in nodes_of(planned(lambda x: np.tanh(x @ v) @ w, X)) if node.bytes_read]
    distances = {node.shape: node.reuse_distance for node in loads}
    assert distances[v.shape] == distances[w.shape] == v.nbytes + w.nbytes
    assert distances[X.shape] == 0
    load = Candidate("kernel", "load", "Load", (), (1024,), X.dtype, None, bytes_read=4096)
    near, far = (ROOFLINE(replace(load, reuse_distance=x)) for x in (1 << 12, 1 << 30))
    assert far > 4 * near


def test_a_narrow_product_pays_for_its_idle_lanes():
    def efficiency(columns):
        nodes = nodes_of(planned(lambda x: x @ normal(128, columns), X))
        return next(node.efficiency for node in nodes if node.kind == "contract")

    assert (efficiency(16), efficiency(12)) == (1, 0.75)


def test_single_elements_cost_more_beyond_the_caches():
    near, far = (normal(rows, 1024) for rows in (64, 512))
    assert scattered(lambda x: x[:64, ::8] + 1, far) > scattered(lambda x: x[:, ::8] + 1, near)


def test_the_c_library_is_called_for_each_element():
    assert scattered(np.exp, X) == 0
    assert scattered(lambda x: x**x, X) > X.size
