"""A file that is not supported, or that lies, gets an error that names the cause."""

import re
import struct
import sys

import numpy as np
import pytest

import saturant as st
from tests.frontends.gguf.tiny import encoded, tiny

WORDS = {"tokenizer.ggml.tokens": ["a", "bc", "def"], "tokenizer.ggml.scores": [0.5, 1.5, 2.5]}


def assert_refused(path, problem):
    with pytest.raises(st.ModelError, match=f"^{re.escape(str(path))}: .*{problem}"):
        st.compile(path, target="reference")


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("expert_count", 8, "'llama.expert_count' is 8; that is not supported"),
        ("attention.sliding_window", 16, "sliding_window' is 16"),
        ("attention.causal", False, "causal' is False"),
        ("logit_scale", 2.0, "logit_scale' is 2.0"),
        ("pooling_type", 3, "pooling_type' is 3"),
        ("rope.scaling.type", "longrope", "'longrope'; only none, linear, yarn"),
        ("rope.dimension_count", 4, "dimension_count' is 4"),
        ("rope.freq_base", float("nan"), "freq_base' is nan"),
        ("rope.scaling.factor", 1e-30, "frequencies are out of range"),
        ("attention.layer_norm_rms_epsilon", -1.0, "epsilon' is -1.0"),
        ("attention.head_count", 0, "head_count' is 0; it must be a whole number"),
        ("attention.head_count", [4, 4], "head_count' is a list of 2"),
        ("attention.head_count_kv", 3, "must divide 4 heads"),
        (
            "attention.head_count_kv",
            4,
            r"attn_k.weight' has the shape \[16, 32\], but .*\[32, 32\]",
        ),
        ("embedding_length", "wide", "embedding_length' is 'wide'"),
        ("vocab_size", 41, "'token_embd.weight' has the shape"),
        ("block_count", 1, "'blk.1.attn_norm.weight' is not supported in a llama model of 1 layer"),
        ("block_count", 2**32 - 1, "'blk.2.attn_norm.weight' is missing"),
        ("context_length", None, "lacks 'llama.context_length'"),
    ],
)
def test_settings(tmp_path, key, value, problem):
    model = tiny(layers=2)
    model.settings = {k: x for k, x in (model.settings | {key: value}).items() if x is not None}
    assert_refused(model.write(tmp_path / "model.gguf"), problem)


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("general.architecture", "gemma3", "'gemma3' is not supported; .* llama, qwen2, qwen3"),
        ("general.type", "adapter", "'adapter', and not a model"),
        ("split.count", 3, "one of 3 parts of a split model"),
        ("prism.hadamard.version", 1, "Hadamard"),
        ("general.alignment", 3, "power of two"),
    ],
)
def test_kinds_of_file(tmp_path, key, value, problem):
    assert_refused(tiny().write(tmp_path / "model.gguf", **{key: value}), problem)


@pytest.mark.parametrize(
    ("name", "stored", "problem"),
    [
        ("token_embd.weight", None, "'token_embd.weight' is missing"),
        ("blk.0.ffn_up.weight", None, "'blk.0.ffn_up.weight' is missing"),
        ("blk.0.attn_q_norm.weight", np.ones(8, "f4"), "'blk.0.attn_q_norm.weight' is not supp"),
        ("blk.0.attn_q.bias", np.ones(1, "f4"), r"'blk.0.attn_q.bias' has the shape \[1\]"),
        ("rope_freqs.weight", np.zeros(4, "f4"), "'rope_freqs.weight' must be positive"),
        ("output_norm.weight", np.ones(32, "i4"), "'output_norm.weight' has the format I32"),
        ("output.weight", encoded(np.ones((40, 32), "f4"), "Q4_1", None), "format Q4_1"),
    ],
)
def test_tensors(tmp_path, name, stored, problem):
    model = tiny()
    model.tensors = {k: x for k, x in (model.tensors | {name: stored}).items() if x is not None}
    assert_refused(model.write(tmp_path / "model.gguf"), problem)


@pytest.mark.parametrize(
    ("after", "skip", "layout", "value", "problem"),
    [
        (b"GGUF", 0, "<I", 9, "version 9"),
        (b"GGUF", 0, ">I", 3, "big-endian"),
        (b"GGUF", 4, "<Q", 2**63, "claims 9,223,372,036,854,775,808 tensors"),
        (b"GGUF", 12, "<Q", 2**40, "claims .* keys"),
        (b"GGUF", 20, "<Q", 2**64 - 1, "a name has"),
        (b"general.architecture", 0, "<I", 77, "corrupt: .*77"),
        (b"general.architecture", 4, "<Q", 2**64 - 1, "truncated or corrupt"),
        (b"ggml.tokens", 4, "<I", 9, "a list of lists"),
        (b"ggml.tokens", 8, "<Q", 2**62, "lists claim .* strings"),
        (b"ggml.tokens", 8, "<Q", 2**21, "truncated or corrupt"),
        (b"ggml.scores", 8, "<Q", 2**62, "truncated or corrupt"),
        (b"ggml.", 0, "6s", b"scores", "Duplicate tokenizer.ggml.scores"),
        (b"blk.0.attn_q.weight", 0, "<I", 2**32 - 1, "truncated or corrupt"),
        (b"blk.0.attn_q.weight", 4, "<Q", 0, "'blk.0.attn_q.weight' is empty"),
        (b"blk.0.attn_q.weight", 4, "<Q", 2**63, "'blk.0.attn_q.weight' ends at byte"),
        (b"blk.0.attn_q.weight", 20, "<I", 999, "'blk.0.attn_q.weight' has the unknown format 999"),
        (b"blk.0.attn_q.weight", 20, "<I", 12, "rows of 32, but Q4_K has blocks of 256"),
        (b"blk.0.attn_q.weight", 20, "<I", 1, "but the tensor 'blk.0.attn_q.weight' ends at"),
        (b"blk.0.attn_q.weight", 24, "<Q", 0, "'blk.0.attn_q.weight' starts at byte"),
        (b"blk.0.attn_q.weight", 24, "<Q", 2**64 - 32, "starts at byte"),
        (b"blk.0.attn_q.weight", -8, "1s", b"k", "two tensors named 'blk.0.attn_k.weight'"),
    ],
)
def test_lies(tmp_path, after, skip, layout, value, problem):
    data = bytearray((path := tiny().write(tmp_path / "model.gguf", **WORDS)).read_bytes())
    struct.pack_into(layout, data, data.index(after) + len(after) + skip, value)
    path.write_bytes(data)
    assert_refused(path, problem)


def test_a_file_that_is_cut_anywhere(tmp_path):
    data = (path := tiny().write(tmp_path / "model.gguf", **WORDS)).read_bytes()
    for size in (*range(4, 1400, 23), len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        assert_refused(path, "truncated")


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_header_with_a_random_byte_is_read_or_refused(tmp_path):
    data = (path := tiny().write(tmp_path / "model.gguf", **WORDS)).read_bytes()
    random, refused = np.random.default_rng(0), 0
    for at in (places := range(0, data.index(b"ffn_down.weight") + 48, 3)):
        path.write_bytes(data[:at] + random.bytes(1) + data[at + 1 :])
        try:
            st.compile(path, target="reference")
        except st.ModelError:
            refused += 1
    assert refused > 0.8 * len(places)


def test_what_is_no_gguf_file(tmp_path):
    assert_refused(path := tmp_path / "model.gguf", "there is no such file")
    path.write_bytes(b"")
    assert_refused(path, "not a GGUF file")
    path.unlink()
    path.mkdir()
    assert_refused(path, "it is a folder")


def test_the_extra_is_named_if_it_is_missing(tmp_path, monkeypatch):
    path = tiny().write(tmp_path / "model.gguf")
    for name in [x for x in sys.modules if x.startswith("saturant.frontends.gguf")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(st.ModelError, match=re.escape("pip install 'saturant[gguf]'")):
        st.compile(path)
