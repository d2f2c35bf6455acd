"""Published models at full size. Run them with `pytest -m models`."""

import pytest

import saturant as st
from benchmarks.workloads import detection, minilm, transcription
from benchmarks.workloads.exports import EXPORTERS, exported
from benchmarks.workloads.models import HELD_OUT, MODELS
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


def assert_one_program_serves(path, *cases):
    """It is compiled with no hint of the sizes, as a client's session is."""
    program = st.InferenceSession(path, cache=False).program
    oracle = open_onnxruntime(path, program.plan.threads, optimise=False)
    assert program.plan.limits == program.plan.python_tasks == ()
    for feeds in cases:
        outputs = program.executable.run([feeds[x.name] for x in program.inputs])
        assert relative_error(outputs, oracle(feeds)) < MAX_ERROR


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_detr(exporter):
    cases = (detection.pictures(*size) for size in detection.SIZES[:2])
    assert_one_program_serves(exported(detection.RECIPE, None, exporter), *cases)


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_whisper(exporter):
    encoder = HELD_OUT["whisper-tiny-encoder"]
    assert_one_program_serves(encoder.file(exporter, dynamic=True), encoder.feeds())
    first, later = (exported(x, None, exporter) for x in (transcription.FIRST, transcription.LATER))
    assert_one_program_serves(first, *map(transcription.prompt, (1, 3)))
    assert_one_program_serves(later, transcription.step(1, 4), transcription.step(3, 37))
