"""Tiny seeded models, and their logits by a plain loop in NumPy."""

from dataclasses import dataclass

import gguf
import numpy as np

from benchmarks.workloads.gguf_files import write

VOCABULARY, HEADS, GROUPS, CONTEXT = 40, 4, 2, 48
#: Where the f16 scales lie in a block, for the formats that the package cannot encode.
SCALES = {"Q4_K": slice(0, 4), "Q5_K": slice(0, 4), "Q6_K": slice(208, 210), "IQ4_NL": slice(0, 2)}


def encoded(matrix, format, random):
    kind = gguf.GGMLQuantizationType[format]
    if format not in SCALES:
        return gguf.quantize(matrix, kind), kind
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(matrix.size // elements, size), dtype=np.uint8)
    scales = blocks[:, SCALES[format]].view(np.float16)
    scales[:] = random.uniform(0.5, 1, scales.shape) * random.choice([-1, 1], (len(scales), 1))
    scales *= matrix.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(matrix), -1), kind


@dataclass
class Tiny:
    architecture: str
    settings: dict
    tensors: dict

    def write(self, path, **others):
        own = {f"{self.architecture}.{key}": value for key, value in self.settings.items()}
        return write(path, {"general.architecture": self.architecture} | own | others, self.tensors)

    def __getitem__(self, name):
        stored = self.tensors[name]
        return (gguf.dequantize(*stored) if isinstance(stored, tuple) else stored).astype(float)

    def logits(self, ids):
        """After each of a list of tokens."""
        size = len(self["blk.0.attn_q.weight"]) // HEADS
        scale = self.settings.get("attention.scale", size**-0.5)
        x = self["token_embd.weight"][ids]
        for block in (f"blk.{n}" for n in range(self.settings["block_count"])):
            normed = self._norm(x, f"{block}.attn_norm")
            q, k = (self._rotated(normed, f"{block}.attn_{name}", size) for name in "qk")
            v = self._linear(normed, f"{block}.attn_v").reshape(len(ids), GROUPS, -1)
            k, v = (np.repeat(y, HEADS // GROUPS, 1) for y in (k, v))
            weights = np.exp(np.einsum("ihd,jhd->hij", q, k) * scale) * np.tri(len(ids))
            mixed = np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), v)
            x = x + self._linear(mixed.reshape(len(ids), -1), f"{block}.attn_output")
            normed = self._norm(x, f"{block}.ffn_norm")
            gate, up = (self._linear(normed, f"{block}.ffn_{name}") for name in ("gate", "up"))
            x = x + self._linear(gate / (1 + np.exp(-gate)) * up, f"{block}.ffn_down")
        head = "output" if "output.weight" in self.tensors else "token_embd"
        return self._linear(self._norm(x, "output_norm"), head)

    def _norm(self, x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-3) * self[f"{name}.weight"]

    def _linear(self, x, name):
        bias = self[f"{name}.bias"] if f"{name}.bias" in self.tensors else 0
        return x @ self[f"{name}.weight"].T + bias

    def _rotated(self, x, name, size):
        x = self._linear(x, name).reshape(len(x), -1, size)
        if self.architecture == "qwen3":
            x = self._norm(x, f"{name}_norm")
        speeds = 100 ** (-np.arange(0, size, 2) / size) / self.settings.get(
            "rope.scaling.factor", 1
        )
        if "rope_freqs.weight" in self.tensors:
            speeds /= self["rope_freqs.weight"]
        real, imaginary = np.split(np.arange(size), 2)
        if self.architecture == "llama":
            real, imaginary = 2 * real, 2 * real + 1
        turns = np.exp(1j * np.arange(len(x))[:, None, None] * speeds)
        turned = (x[..., real] + 1j * x[..., imaginary]) * turns
        return np.concatenate([turned.real, turned.imag], -1)


def tiny(architecture="llama", format="F32", layers=1, width=32, size=8, tied=True, biases=()):
    random = np.random.default_rng(0)
    settings = {
        "block_count": layers,
        "context_length": CONTEXT,
        "embedding_length": width,
        "feed_forward_length": 2 * width,
        "attention.head_count": HEADS,
        "attention.head_count_kv": GROUPS,
        "attention.layer_norm_rms_epsilon": 1e-3,
        "rope.freq_base": 100.0,
    }
    if size * HEADS != width:
        settings |= {"attention.key_length": size, "attention.value_length": size}
    block = {"attn_norm": [width], "attn_q": [HEADS * size, width]}
    block |= {"attn_k": [GROUPS * size, width], "attn_v": [GROUPS * size, width]}
    block |= {"attn_output": [width, HEADS * size], "ffn_norm": [width]}
    block |= {"ffn_gate": [2 * width, width], "ffn_up": [2 * width, width]}
    block |= {"ffn_down": [width, 2 * width]}
    if architecture == "qwen3":
        block |= {"attn_q_norm": [size], "attn_k_norm": [size]}
    shapes = {"token_embd": [VOCABULARY, width], "output_norm": [width]}
    shapes |= {} if tied else {"output": [VOCABULARY, width]}
    shapes |= {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    tensors = {}
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32)
        if len(shape) == 1:
            tensors[f"{name}.weight"] = 1 + values / 4
        else:
            tensors[f"{name}.weight"] = encoded(values / shape[1] ** 0.5, format, random)
        if name.rpartition(".")[2] in biases:
            tensors[f"{name}.bias"] = random.standard_normal(shape[0], np.float32)
    return Tiny(architecture, settings, tensors)


def tokens(batch, length):
    return np.random.default_rng(1).integers(VOCABULARY, size=(batch, length))


def stepped(program, ids, ends):
    """A session's logits for tokens that come in pieces, which end at these positions."""
    session = program.session()
    return np.concatenate([session(piece) for piece in np.split(ids, ends[:-1], 1)], 1)


def assert_agrees(program, model, tolerance=2e-5, ends=(9, 10, 11, 14)):
    ids = tokens(2, ends[-1])
    expected = np.stack([model.logits(row) for row in ids])[:, np.subtract(ends, 1)]
    found = stepped(program, ids, ends)
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
