"""Checkpoints with small random weights, written as GGUF, against `transformers`."""

import numpy as np
import pytest

import saturant as st
from benchmarks.workloads.gguf_files import metadata_of, tensors_of, write
from tests.frontends.gguf.tiny import VOCABULARY, tokens
from tests.frontends.torch.checking import needed, torch

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": VOCABULARY}
SIZES |= {"max_position_embeddings": 256}
STRETCHED = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {**STRETCHED, "rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {**STRETCHED, "rope_type": "yarn"}
TUNED = {**YARN, "attention_factor": 1.5, "beta_fast": 4.0, "beta_slow": 0.5}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 12}),
        ("llama", {"rope_parameters": LLAMA3, "head_dim": 16}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 2.0}}),
        ("qwen2", {}),
        ("qwen2", {"rope_parameters": YARN}),
        ("qwen3", {"head_dim": 16, "num_key_value_heads": 1, "tie_word_embeddings": True}),
        ("qwen3", {"head_dim": 32, "rope_parameters": TUNED}),
    ],
)
def test_the_logits_and_the_cache_agree(tmp_path, name, settings):
    transformers = needed("transformers")
    config = transformers.AutoConfig.for_model(name, **SIZES | settings)
    model, ids = transformers.AutoModelForCausalLM.from_config(config).eval(), tokens(2, 90)
    torch.manual_seed(0)
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            parameter.normal_(float("norm" in key), 0.2)
        expected = model(torch.from_numpy(ids))
    path = write(tmp_path / "model.gguf", metadata_of(config), tensors_of(model))
    session = st.compile(path, target="reference").session()
    found = np.concatenate([session(piece) for piece in np.split(ids, [80, 81], 1)], 1)
    np.testing.assert_allclose(found, expected.logits[:, [79, 80, 89]], atol=1e-4)
    keys = expected.past_key_values.layers[1].keys
    np.testing.assert_allclose(session.state["past_key_values.1.key"], keys, atol=1e-4)
