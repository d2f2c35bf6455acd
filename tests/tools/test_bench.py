import itertools
import math

import numpy as np
import pytest

from benchmarks.workloads import fusion
from saturant.driver.measure.samples import sample_inputs
from saturant.frontends.onnx import load
from saturant.tools.bench.peers import open_onnxruntime
from saturant.tools.bench.timing import Method, difference, race
from tests.api import models


@pytest.mark.parametrize(
    ("actual", "expected", "result"),
    [
        ([1.0, 2.5], [1.0, 2.0], 0.5),
        ([np.nan, np.inf], [np.nan, np.inf], 0),
        ([np.nan], [1.0], math.inf),
        ([1.0], [np.nan], math.inf),
        ([np.inf], [-np.inf], math.inf),
        ([2**60 + 1], [2**60], math.inf),
        ([[1.0]], [1.0], math.inf),
        ([], [], 0),
        (1.0, 3.0, 2),
    ],
)
def test_difference(actual, expected, result):
    assert difference([np.array(actual)], [np.array(expected)]) == result


def test_a_scaled_difference_is_relative_only_above_one():
    assert difference([np.array([100.0, 1])], [np.array([100.0, 0])], scaled=True) == 0.01
    assert difference([np.array([0.5])], [np.array([0.25])], scaled=True) == 0.25


def test_contenders_take_turns_and_warm_up():
    calls = []
    contenders = {name: lambda name=name: calls.append(name) for name in "ab"}
    timings = race(contenders, Method(rounds=2, turn_seconds=0, turn_calls=3, pause_seconds=0))
    assert [(name, len(list(turn))) for name, turn in itertools.groupby(calls)] == [
        ("a", 4),
        ("b", 4),
    ] * 2
    assert [timing.calls for timing in timings.values()] == [6, 6]


def test_generated_indices_span_their_table_and_masks_are_full():
    graph, sizes = load(models.embedding()), {"batch": 3, "length": 50}
    feeds = sample_inputs(graph, sizes)
    assert set(feeds["ids"].flat) == set(range(7))
    np.testing.assert_array_equal(feeds["mask"], np.ones((3, 50), np.int64), strict=True)
    np.testing.assert_equal(sample_inputs(graph, sizes), feeds)


@pytest.mark.parametrize("create", [fusion.gelu_norm, fusion.masked_softmax])
def test_both_forms_of_a_fusion_workload_compute_the_same(create, tmp_path):
    workload = create(tmp_path)
    feeds = workload.cases[0].feeds
    (expected,) = open_onnxruntime(workload.model, threads=1, optimise=False)(feeds)
    np.testing.assert_allclose(workload.function(**feeds), expected, atol=1e-4, strict=True)
