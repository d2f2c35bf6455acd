"""The workloads on a GPU: each is a saturant program and its peers, on tensors that are there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import saturant as st
from benchmarks.workloads import fusion, jagged_columns, minilm, models
from benchmarks.workloads.exports import Recipe, _module
from benchmarks.workloads.jagged_peers import torch_by_column
from saturant.backends.cuda.emulator import DeviceArray
from saturant.graph.dtypes import Array

OURS, EAGER, COMPILED, COPY = "saturant", "PyTorch eager", "torch.compile", "copy"

Call = Callable[[], Any]


class Contest(NamedTuple):
    """Calls that give the same results, but for the copy, which only moves as many bytes."""

    name: str
    calls: dict[str, Call]
    plan: st.PlanReport


@dataclass(frozen=True)
class Machine:
    """A GPU, or for a rehearsal the emulator beside PyTorch's CPU, at tiny sizes."""

    is_real: bool

    @property
    def device(self) -> str:
        return "cuda" if self.is_real else "cpu"

    def tensor(self, array: Array) -> Any:
        return torch.from_numpy(array).to(self.device)

    def ours(self, array: Array) -> Any:
        return self.tensor(array) if self.is_real else DeviceArray(array)

    def compile(self, source: Any, *examples: Any, **options: Any) -> st.Program:
        target = "cuda" if self.is_real else "cuda-emulated"
        return st.compile(source, examples or None, target=target, **options)

    def peers(self, function: Callable[..., Any], arrays: Sequence[Array]) -> dict[str, Call]:
        tensors = list(map(self.tensor, arrays))
        compiled = torch.compile(function, backend="inductor" if self.is_real else "eager")
        return {EAGER: partial(function, *tensors), COMPILED: partial(compiled, *tensors)}

    def copy(self, count: int) -> Call:
        source = torch.zeros(count, dtype=torch.uint8, device=self.device)
        return partial(torch.empty_like(source).copy_, source)

    def contest(
        self, name: str, ours: Callable[..., Array], peer: Callable[..., Any], *arrays: Array
    ) -> Contest:
        """Of a NumPy function and the same in PyTorch."""
        program = self.compile(ours, *arrays)
        calls = {OURS: partial(program, *map(self.ours, arrays)), **self.peers(peer, arrays)}
        return Contest(name, calls | {COPY: self.copy(calls[EAGER]().nbytes)}, program.plan)


def gathers(machine: Machine) -> Iterator[Contest]:
    """Rows of a table far larger than any cache, and long jagged rows that are flipped and cut."""
    random, rows = np.random.default_rng(0), 1 << 20 if machine.is_real else 64
    table, indices = random.random((rows, 128), np.float32), random.permutation(rows)
    yield machine.contest("gather of rows", lambda x, i: x[i], lambda x, i: x[i], table, indices)

    def flip(column: st.Jagged) -> Array:
        return st.jagged.flip_and_truncate([column], 4096, "flip_before")[0].values

    def flip_in_torch(values: Any, lengths: Any) -> Any:
        kept = lengths.clamp(max=4096)
        lasts = (lengths.cumsum(0) - 1 + kept.cumsum(0) - kept).repeat_interleave(kept)
        return values[lasts - torch.arange(len(lasts), device=lasts.device)]

    lengths = random.integers(300, 10_000, 16_384 if machine.is_real else 3)
    column = st.Jagged(random.integers(0, 2**62, lengths.sum()), lengths)
    program, parts = machine.compile(flip, column), (column.values, column.lengths)
    calls = {OURS: partial(program, st.Jagged(*map(machine.ours, parts)))}
    calls |= machine.peers(flip_in_torch, parts)
    calls[COPY] = machine.copy(calls[EAGER]().nbytes)
    yield Contest("gather of long rows", calls, program.plan)


def fusions(machine: Machine) -> Iterator[Contest]:
    functional, random = torch.nn.functional, np.random.default_rng(0)
    shape = fusion.SHAPE if machine.is_real else (5, fusion.COLUMNS)
    x, residual = random.standard_normal((2, *shape), np.float32)
    vectors = random.standard_normal((3, fusion.COLUMNS), np.float32)

    def gelu_norm(x: Any, residual: Any, bias: Any, scale: Any, shift: Any) -> Any:
        summed = functional.gelu(x + bias, approximate="tanh") + residual
        return functional.layer_norm(summed, scale.shape, scale, shift)

    def masked_softmax(x: Any, mask: Any) -> Any:
        return torch.where(mask, x * 0.125, -1e9).softmax(-1)

    yield machine.contest("gelu-norm", fusion._gelu_norm, gelu_norm, x, residual, *vectors)
    mask = random.random(shape) < 0.8
    yield machine.contest("masked-softmax", fusion._masked_softmax, masked_softmax, x, mask)


def jagged(machine: Machine) -> Iterator[Contest]:
    for rows, columns in [(32, 200), (1024, 200)] if machine.is_real else [(8, 3)]:
        ids, flags = batch = jagged_columns.batch(rows, columns)
        program = machine.compile(jagged_columns.preprocess, ids, flags)
        there = [st.Jagged(machine.ours(x.values), machine.ours(x.lengths)) for x in ids]
        calls = {
            OURS: partial(program, there, list(map(machine.ours, flags))),
            EAGER: torch_by_column(batch, torch.get_num_threads(), machine.device),
        }
        yield Contest(f"jagged, batch {rows}", calls, program.plan)


def _minilm(machine: Machine) -> Iterator[Contest]:
    create = partial(models.pretrained, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    recipe = Recipe("minilm", create, partial(minilm.sentences, 2, 9), {}, ("last_hidden_state",))
    for size in minilm.TIMED_SIZES if machine.is_real else [(1, 4)]:
        yield _network(machine, recipe, minilm.download(), minilm.sentences(*size))


def _exported(name: str, machine: Machine) -> Iterator[Contest]:
    model = models.MODELS[name]
    yield _network(machine, model.recipe, model.file(), dict(model.feeds()))


def _network(machine: Machine, recipe: Recipe, path: Any, feeds: dict[str, Array]) -> Contest:
    shape = next(iter(feeds.values())).shape
    sizes = dict(zip(("batch_size", "sequence_length"), shape, strict=False))
    program = machine.compile(path, shapes=sizes if recipe.name == "minilm" else None)
    module = _module(recipe, list(feeds)).to(machine.device)
    ours = partial(program, **{name: machine.ours(x) for name, x in feeds.items()})
    calls = {OURS: ours, **machine.peers(module, list(feeds.values()))}
    return Contest(f"{recipe.name}, {'x'.join(map(str, shape))}", calls, program.plan)


WORKLOADS: dict[str, Callable[[Machine], Iterator[Contest]]] = {
    "gathers": gathers,
    "fusions": fusions,
    "jagged": jagged,
    "minilm": _minilm,
    **{name: partial(_exported, name) for name in models.MODELS},
}
