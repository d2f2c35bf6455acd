"""The five published models at full size. Run them with `pytest -m models`."""

import pytest

import saturant as st
from benchmarks.workloads import minilm
from benchmarks.workloads.exports import EXPORTERS
from benchmarks.workloads.models import MODELS
from benchmarks.workloads.workload import MAX_ERROR, relative_error
from saturant.tools.bench.peers import open_onnxruntime

pytestmark = pytest.mark.models


def assert_agrees(path, *cases):
    program = st.compile(path, cases[0], cache=False)
    oracle = open_onnxruntime(path, program.plan.threads, optimise=False)
    assert program.plan.limits == ()
    for feeds in cases:
        assert relative_error(program.run(None, feeds), oracle(feeds)) < MAX_ERROR


def test_minilm():
    assert_agrees(minilm.download(), minilm.sentences(1, 128), minilm.sentences(3, 37))


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_fixed_shapes(name, exporter):
    model = MODELS[name]
    assert_agrees(model.file(exporter), model.feeds())


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", MODELS)
def test_symbolic_shapes(name, exporter):
    model = MODELS[name]
    assert_agrees(model.file(exporter, dynamic=True), model.feeds(), model.recipe.example())
