"""Each runtime behind one interface, with a cache that can be cut back."""

from __future__ import annotations

import json
import os
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import saturant as st
from benchmarks.compiles import seconds
from saturant.graph.dtypes import Array

#: The most tokens that are given at once.
BATCH = 512


class Decoder(ABC):
    @abstractmethod
    def feed(self, tokens: Array, every: bool = False) -> Array:
        """The logits after the last token, or after `every` one, as rows until the next call.

        A runtime that follows a graph gives those that its file does, whatever is asked.
        """

    @abstractmethod
    def rewind(self, length: int) -> None:
        """Forget all but so many tokens."""

    def write(self, logits: Array, count: int) -> None:
        """Go on from the last call's logits with the likeliest token, so many times."""
        for _ in range(count):
            logits = self.feed(logits[-1:].argmax(1))


class Saturant(Decoder):
    def __init__(self, file: Path, **options: Any) -> None:
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, SATURANT_CACHE=cache),
        ):
            self.cold_seconds = seconds(lambda: st.compile(file, **options).session())
            self.open_seconds = seconds(self._open, file, options)

    def _open(self, file: Path, options: dict[str, Any]) -> None:
        self.program = st.compile(file, **options)
        self._session = self.program.session()

    def feed(self, tokens: Array, every: bool = False) -> Array:
        return self._session(input_ids=tokens[None])[0]

    def rewind(self, length: int) -> None:
        self._session.truncate(length)


class LlamaCpp(Decoder):
    def __init__(
        self, file: Path, threads: int, context: int, flash_attention: bool, f32_cache: bool = False
    ) -> None:
        import llama_cpp

        cache = llama_cpp.GGML_TYPE_F32 if f32_cache else llama_cpp.GGML_TYPE_F16
        self._library, self._length = llama_cpp, 0
        settings = {"n_ctx": context, "n_batch": BATCH, "flash_attn": flash_attention}
        settings |= {
            "n_threads": threads,
            "n_threads_batch": threads,
            "type_k": cache,
            "type_v": cache,
        }
        self.open_seconds = seconds(self._open, file, settings)

    def _open(self, file: Path, settings: dict[str, Any]) -> None:
        self._model = self._library.Llama(str(file), verbose=False, no_perf=True, **settings)
        self._batch = self._library.llama_batch_init(BATCH, 0, 1)
        self._vocabulary = self._model.n_vocab()

    def feed(self, tokens: Array, every: bool = False) -> Array:
        batch = self._batch
        batch.n_tokens = count = len(tokens)
        for at, token in enumerate(tokens.tolist()):
            batch.token[at], batch.pos[at] = token, self._length + at
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, 0
            batch.logits[at] = every or at == count - 1
        if code := self._library.llama_decode(self._model.ctx, batch):
            raise RuntimeError(f"llama_decode returned {code}")
        self._length += count
        logits = self._library.llama_get_logits(self._model.ctx)
        return np.ctypeslib.as_array(logits, (count if every else 1, self._vocabulary))

    def rewind(self, length: int) -> None:
        library, self._length = self._library, length
        library.llama_memory_seq_rm(library.llama_get_memory(self._model.ctx), 0, length, -1)


class Genai(Decoder):
    def __init__(self, file: Path, threads: int, context: int) -> None:
        import onnxruntime_genai

        onnxruntime_genai.disable_telemetry_events()
        self._library, self._context = onnxruntime_genai, context
        self.open_seconds = seconds(self._open, file, threads)

    def _open(self, file: Path, threads: int) -> None:
        config = self._library.Config(str(file.parent))
        session = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": session}}))
        self._model = self._library.Model(config)
        self._settings = self._library.GeneratorParams(self._model)
        self._settings.set_search_options(min_length=self._context, max_length=self._context)
        self._generator = self._library.Generator(self._model, self._settings)

    def feed(self, tokens: Array, every: bool = False) -> Array:
        """It computes every row that its file does, but copying them out is not held against it."""
        self._generator.append_tokens(tokens.astype(np.int32))
        return self._generator.get_logits()[0]

    def rewind(self, length: int) -> None:
        if length < self._generator.token_count():
            self._generator.rewind_to(length)

    def write(self, logits: Array, count: int) -> None:
        """By its own loop, whose first step only picks from the logits that it has."""
        for _ in range(count + 1):
            self._generator.generate_next_token()
