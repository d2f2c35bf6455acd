"""The blocks of contractions as candidates for the measured cost."""

import numpy as np

import saturant as st
from saturant.driver.measure.stopwatch import Stopwatch


def test_each_contraction_takes_the_blocks_that_are_clearly_fastest(monkeypatch):
    first, second = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    x = np.ones((700, 64), np.float32)

    def seconds(self, plan):
        times = [{0: 1.0, 8: 0.5, 96: 0.7}, {0: 1.0, 8: 0.99, 96: 2.0}]
        return [times[min(at, 1)][kernel.strips] for at, kernel in enumerate(plan.kernels)]

    def layers(x):
        return np.maximum(x @ first, 0) @ second

    plan = st.saturate(layers, (x,), threads=1, without="fusion").extract()
    monkeypatch.setattr(Stopwatch, "__call__", seconds)
    tiled = plan.scheduled.loaded.stopwatch.retiled(plan.scheduled.plan)
    assert [kernel.strips for kernel in tiled.kernels if kernel.kind == "contract"] == [8, 0]


def test_the_chosen_blocks_are_the_ones_that_run(monkeypatch):
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    x = np.random.default_rng(1).standard_normal((700, 64), np.float32)
    usual = st.compile(lambda x: x @ weights, (x,), threads=1)
    monkeypatch.setattr(
        Stopwatch, "__call__", lambda _, plan: [1 - (k.strips == 8) / 2 for k in plan.kernels]
    )
    timed = st.compile(lambda x: x @ weights, (x,), threads=1, cost="measured")
    assert [p.executable.schedule.calls[0].blocks for p in (usual, timed)] == [5, 15]
    np.testing.assert_array_equal(timed(x), usual(x))
