"""Greedy decoding with distilgpt2 and its key-value cache, beside onnxruntime."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import saturant as st
from benchmarks.compiles import fresh
from benchmarks.report import table
from benchmarks.workloads.exports import EXPORTERS, cache_folder, require_exporter
from benchmarks.workloads.models import prompts
from saturant.graph.dtypes import Array
from saturant.tools.bench.peers import open_onnxruntime
from saturant.tools.bench.timing import Method, race

LAYERS, HEADS, HEAD_WIDTH = 6, 12, 64
PROMPT, NEW_TOKENS = 32, 128
STATE = {f"present.{n}.{x}": f"past.{n}.{x}" for n in range(LAYERS) for x in ("key", "value")}
#: One program serves the prompt and each later token. It is planned for the latter.
SHAPES = {"batch": (1, 1, 64), "length": (1, 1, 1024), "past": (0, 96, 1024)}

Step = Callable[[dict[str, Array]], Array]


def _export(path: Path) -> None:
    import torch
    import transformers

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

        def forward(self, ids: Any, positions: Any, *past: Any) -> Any:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            is_seen = torch.arange(past[0].shape[2] + ids.shape[1]) <= positions[:, None, :, None]
            result = self.model(
                ids, past_key_values=cache, position_ids=positions, attention_mask=is_seen
            )
            return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    past = [torch.zeros(2, HEADS, 5, HEAD_WIDTH) for _ in STATE]
    example = torch.ones(2, 3, dtype=torch.int64), torch.arange(5, 8).repeat(2, 1), *past
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "position_ids")}
    axes |= {name: {0: "batch", 2: "past"} for name in STATE.values()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, torch.no_grad():
        torch.onnx.export(
            Decoder().eval(),
            example,
            draft := Path(folder) / path.name,
            input_names=list(axes),
            output_names=["logits", *STATE],
            dynamic_axes=axes,
            opset_version=EXPORTERS["legacy"],
            dynamo=False,
        )
        draft.replace(path)


def model_file() -> Path:
    path = cache_folder() / "distilgpt2-with-cache.onnx"
    if not path.exists():
        require_exporter()
        fresh(_export, path)
    return path


def decode(start: Callable[[], Step], count: int = NEW_TOKENS) -> list[int]:
    """The greedy tokens after the prompt. `start` gives a step whose cache is empty."""
    step, ids, seen, tokens = start(), prompts(1, PROMPT)["input_ids"], 0, []
    for _ in range(count):
        logits = step({"input_ids": ids, "position_ids": np.arange(ids.size)[None] + seen})
        seen += ids.size
        tokens.append(int(logits[0, -1].argmax()))
        ids = np.array([tokens[-1:]])
    return tokens


def in_place(program: st.Program) -> Step:
    session = program.session(state=STATE)
    return lambda feeds: session(**feeds)


def fed_back(run: Callable[[dict[str, Array]], list[Array]]) -> Step:
    past = dict.fromkeys(STATE.values(), np.zeros((1, HEADS, 0, HEAD_WIDTH), np.float32))

    def step(feeds: dict[str, Array]) -> Array:
        logits, *present = run(feeds | past)
        past.update(zip(STATE.values(), present, strict=True))
        return logits

    return step


def compare(threads: int, rounds: int) -> bool:
    """Prints the times, and says whether all runtimes wrote the same tokens."""
    program = st.compile(model_file(), shapes=SHAPES, threads=threads)
    starts = {
        "saturant, in a session": partial(in_place, program),
        "saturant, outputs fed back": partial(fed_back, partial(program.run, None)),
        "onnxruntime": partial(fed_back, open_onnxruntime(model_file(), threads)),
    }
    tokens = {name: decode(start) for name, start in starts.items()}
    calls = {name: partial(decode, start) for name, start in starts.items()}
    timings = race(calls, Method(rounds, turn_calls=1))
    ours = next(iter(timings.values())).minimum
    rows = [
        (
            name,
            f"{timing.minimum * 1e3:.0f} / {timing.median * 1e3:.0f}",
            f"{timing.minimum / ours:.2f}x",
            "yes" if tokens[name] == tokens["onnxruntime"] else "NO",
        )
        for name, timing in timings.items()
    ]
    print(f"distilgpt2 in f32: a prompt of {PROMPT} tokens, then {NEW_TOKENS}.\n")
    print(table(("runtime", "minimum / median, ms", "ratio", "onnxruntime's tokens"), rows))
    return all(found == tokens["onnxruntime"] for found in tokens.values())
