"""Libraries that make onnxruntime's sessions themselves. They need the `clients` extra."""

import numpy as np
import pytest

import saturant as st
from benchmarks.workloads import minilm, speech, transcription
from benchmarks.workloads.workload import MAX_ERROR, relative_error

pytestmark = pytest.mark.models

TEXTS = ["A short one.", "The second sentence is longer, so that the first is padded.", "Hi"]


@pytest.fixture
def both(monkeypatch):
    """Runs a client as it is and then on saturant, none of whose tasks may be in Python."""
    served, run = set(), st.InferenceSession.run

    def noting(session, *arguments, **keywords):
        served.add(session)
        return run(session, *arguments, **keywords)

    def compare(client):
        expected = client()
        assert not served
        with st.replace_onnxruntime():
            actual = client()
        assert served and not any(x.program.plan.python_tasks for x in served)
        assert relative_error(actual, expected) < MAX_ERROR

    monkeypatch.setattr(st.InferenceSession, "run", noting)
    return compare


def test_fastembed(both, tmp_path):
    fastembed = pytest.importorskip("fastembed")
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=minilm.REPOSITORY)
    fastembed.TextEmbedding.add_custom_model(
        minilm.REPOSITORY, PoolingType.MEAN, True, source, 384, minilm.FILE
    )
    both(lambda: list(fastembed.TextEmbedding(minilm.REPOSITORY, tmp_path).embed(TEXTS, 2)))


def test_sentence_transformers(both):
    pytest.importorskip("optimum.onnxruntime")
    create = pytest.importorskip("sentence_transformers").SentenceTransformer
    settings = {"backend": "onnx", "model_kwargs": {"file_name": minilm.FILE}}
    both(lambda: [create(minilm.REPOSITORY, **settings).encode(TEXTS, batch_size=2)])


def test_optimum_with_fused_operators_and_bound_memory(both, tmp_path):
    optimum = pytest.importorskip("optimum.onnxruntime")
    import transformers

    load = optimum.ORTModelForFeatureExtraction.from_pretrained
    plain = load(minilm.REPOSITORY, subfolder="onnx", file_name="model.onnx")
    level = optimum.AutoOptimizationConfig.O3()
    optimum.ORTOptimizer.from_pretrained(plain).optimize(level, tmp_path, file_suffix="")
    tokenizer = transformers.AutoTokenizer.from_pretrained(minilm.REPOSITORY)
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    both(lambda: [load(tmp_path, use_io_binding=True)(**tokens).last_hidden_state.numpy()])


def test_optimum_transcribes_with_its_merged_decoder(both, tmp_path):
    load = pytest.importorskip("optimum.onnxruntime").ORTModelForSpeechSeq2Seq.from_pretrained
    import torch
    from optimum.exporters.onnx import main_export

    task = "automatic-speech-recognition-with-past"
    main_export(transcription.REPOSITORY, tmp_path, task, do_validation=False)
    frames = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (2, 80, 3000)).astype("f"))
    settings = {"min_new_tokens": 6, "max_new_tokens": 6, "language": "en", "output_logits": True}

    def client():
        model = load(tmp_path, use_merged=True)
        result = model.generate(frames, return_dict_in_generate=True, **settings)
        return [x.numpy() for x in (result.sequences, *result.logits)]

    both(client)


def test_piper_tts(both):
    piper, voice = pytest.importorskip("piper"), "en/en_US/john/medium/en_US-john-medium.onnx"
    files = [minilm.download(speech.PIPER, voice + suffix) for suffix in ("", ".json")]
    calm = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0, length_scale=1.1)

    def client():
        sentences = piper.PiperVoice.load(*files).synthesize(" ".join(TEXTS), calm)
        return [sentence.audio_float_array for sentence in sentences]

    both(client)
