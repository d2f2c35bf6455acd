"""Files mean what they mean to llama.cpp, where that is installed."""

import numpy as np
import pytest

import saturant as st
from benchmarks.decoding import files, measures
from benchmarks.decoding.runtimes import LlamaCpp, Saturant
from tests.frontends.gguf.tiny import VOCABULARY, tiny, tokens

YARN = {"type": "yarn", "factor": 3.0, "original_context_length": 16}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def _peer():
    pytest.importorskip("llama_cpp")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "scaling"),
    [
        ("llama", {}),
        ("llama", {"factor": 2.0, "attn_factor": 1.25}),
        ("qwen2", {"type": "none", "factor": 2.0}),
        ("qwen2", YARN),
        ("qwen3", YARN | {"attn_factor": 0.75}),
    ],
)
def test_rotary_settings(tmp_path, architecture, scaling):
    model, ids = tiny(architecture, layers=2, width=64, size=16), tokens(1, 40)
    model.settings |= {f"rope.scaling.{key}": value for key, value in scaling.items()}
    model.settings["vocab_size"] = VOCABULARY
    path = model.write(tmp_path / "model.gguf", **{"tokenizer.ggml.model": "none"})
    peer = LlamaCpp(path, 1, 48, flash_attention=False, f32_cache=True)
    found = st.compile(path, target="reference").session()(ids)[0]
    np.testing.assert_allclose(found, peer.feed(ids[0]), atol=1e-4)


@pytest.mark.models
@pytest.mark.parametrize("format", ["Q4_0", "Q4_K_M"])
def test_a_published_model_is_as_near_to_f32_as_in_llama_cpp(format):
    path, text = files.model_file(SMOL, format), files.prose(SMOL, 256)
    exact, peer = files.exact_logits(path, text, 2), LlamaCpp(path, 2, 256, flash_attention=False)
    ours, theirs = (measures.divergence(x, text, exact) for x in (Saturant(path), peer))
    assert ours < 1.1 * theirs
