"""The cost model keeps work on the CPU where that spares transfers."""

import numpy as np
import pytest

import saturant as st
from tests.backends.cuda.targets import TARGET, compiled, planned
from tests.frontends.onnx.regions import CASES
from tests.frontends.running import assert_same

pytestmark = pytest.mark.usefixtures("sorts_are_tasks")
X = np.random.default_rng(0).normal(size=300).astype(np.float32)
SCALES = np.linspace(1, 2, 300, dtype=np.float32)


def between_sorts(x):
    return np.sort(np.abs(np.sort(x * 2) * SCALES) + 1) - x


def devices(program):
    return [launch.device for launch in program.plan.launches]


def test_small_work_between_tasks_stays_on_the_cpu():
    program = compiled(between_sorts, X)
    np.testing.assert_allclose(program(X), between_sorts(X), rtol=1e-6)
    assert "cuda" not in devices(program)[1:-1] and "cpu" in devices(program)
    assert {region.plan.target[:4] for region in program.plan.regions} == {"cpu:"}


@pytest.mark.slow
def test_binding_recovers_the_constants_of_both_devices():
    program = compiled(between_sorts, X)
    np.testing.assert_allclose(program.bind(x=X)(), between_sorts(X), rtol=1e-6)


@pytest.mark.slow
def test_it_can_be_left_out():
    program = compiled(between_sorts, X, without="placement")
    np.testing.assert_allclose(program(X), between_sorts(X), rtol=1e-6)
    assert "cpu" not in devices(program) and devices(program).count("cuda") >= 3


def test_heavy_work_between_tasks_goes_to_the_gpu():
    x = np.zeros((1024, 1024), np.float32)
    report = planned(lambda x: np.sort(np.sort(x) @ x), x, target="cuda-emulated").report
    heavy = [x.device for x in report.launches for k in x.kernels if k.kind == "contract"]
    assert heavy == ["cuda"]


@pytest.mark.slow
def test_a_cost_function_sees_devices_and_transfers():
    seen = set()

    def cost(node):
        seen.add((node.stage, node.device, node.kind == "transfer"))
        return node.flops * (1000 if node.device == "cpu" else 1)

    assert "cpu" not in devices(compiled(between_sorts, X, cost=cost))
    assert {
        ("placement", "cpu", True),
        ("placement", "cpu", False),
        ("kernel", "cuda", False),
    } <= seen


@pytest.mark.slow
def test_sizes_from_data_reach_the_cpu():
    def function(x):
        kept = np.sort(x[x > 0])
        ranked = np.sort(np.abs(kept - 1) * x.shape[0])
        return ranked + 1, kept.sum()

    program = st.compile(function, (st.Spec(np.float32, ("n",)),), target="cuda-emulated")
    assert "cpu" in devices(program)
    for size in (0, 1, 77):
        for found, wanted in zip(program(X[:size]), function(X[:size]), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_branches_and_loops(name):
    model, calls = CASES[name]
    program = st.compile(model, target=TARGET)
    reference = st.compile(model, target="reference")
    for inputs in calls:
        feeds = {info.name: x for info, x in zip(program.inputs, inputs, strict=True)}
        for found, wanted in zip(program.run(None, feeds), reference.run(None, feeds), strict=True):
            assert_same(found, wanted, atol=1e-5)
