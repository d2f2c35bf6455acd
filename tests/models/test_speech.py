"""The published speech models. Run them with `pytest -m models`."""

import numpy as np
import onnx
import pytest

import saturant as st
from benchmarks.workloads import speech
from benchmarks.workloads.workload import relative_error
from saturant.tools.bench.peers import open_onnxruntime

pytestmark = pytest.mark.models

GENERATOR = "/decoder/decoder/generator"
PITCH = "/decoder/decoder/Unsqueeze_output_0"
SPECTRA, PHASES = (f"{GENERATOR}/{node}_output_0" for node in ("STFT", "Concat_3"))


def agreeing(workload):
    program = st.compile(workload.model, workload.cases[0].feeds)
    oracle = open_onnxruntime(workload.model, program.plan.threads, optimise=False)
    assert program.plan.python_tasks == program.plan.limits == ()
    for case in workload.cases:
        error = workload.error(program.run(None, case.feeds), oracle(case.feeds))
        assert error < workload.max_error
    return program


@pytest.mark.parametrize("voice", speech.VOICES.values(), ids=speech.VOICES)
def test_piper(voice, tmp_path):
    program = agreeing(speech.piper(voice, tmp_path))
    feeds = speech.piper_feeds(voice, speech.TEXTS["short"])
    feeds["input"] = np.stack([feeds["input"][0], feeds["input"][0, ::-1]])
    feeds["input_lengths"] = feeds["input_lengths"] - [0, 9]
    oracle = open_onnxruntime(speech.piper(voice, tmp_path).model, 2, optimise=False)
    assert relative_error(program.run(None, feeds), oracle(feeds)) < 1e-3
    noisy = speech.piper_feeds(voice, speech.TEXTS["short"], noise=(0.667, 0.8))
    first, second = (program.run(None, noisy)[0] for _ in range(2))
    assert 0.01 < first.std() < 0.3 and not np.array_equal(first, second)


@pytest.mark.parametrize("name", speech.KOKORO_FILES)
def test_kokoro(name, tmp_path):
    agreeing(speech.kokoro(name, tmp_path))


def test_kokoro_on_either_side_of_its_phases(tmp_path):
    """They jump by a whole turn with the sign of a rounding error, so both are given the same."""
    workload, path = speech.kokoro("kokoro", tmp_path), tmp_path / "opened.onnx"
    model, feeds = onnx.load(workload.model), workload.cases[0].feeds
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in (PITCH, SPECTRA, PHASES))
    onnx.save(model, path)
    *expected, phases = open_onnxruntime(path, 2, optimise=False)(feeds)
    model.graph.node.remove(next(x for x in model.graph.node if PHASES in x.output))
    model.graph.input.append(onnx.helper.make_tensor_value_info(PHASES, 1, [1, 22, "frames"]))
    del model.graph.output[-1]
    actual = st.compile(model, feeds := {**feeds, PHASES: phases}).run(None, feeds)
    sound, pitch, spectra = (
        relative_error([a], [e]) for a, e in zip(actual, expected, strict=True)
    )
    # The spectra are of sines whose angles sum the pitch, to some 10,000 radians.
    assert sound < 1e-4 and pitch < 1e-5 and spectra < 1e-2


def test_kokoros_own_client(tmp_path):
    client = pytest.importorskip("kokoro_onnx")
    workload, voices = speech.kokoro("kokoro", tmp_path), tmp_path / "voices.npz"
    np.savez(voices, own=np.tile(workload.cases[0].feeds["style"], (510, 1, 1)))

    def speak():
        speaker = client.Kokoro(str(workload.model), str(voices))
        return speaker.sess, speaker.create("The train leaves at noon.", "own", trim=False)[:1]

    _, expected = speak()
    with st.replace_onnxruntime():
        session, actual = speak()
    assert session.program.plan.python_tasks == ()
    assert workload.error(actual, expected) < workload.max_error
