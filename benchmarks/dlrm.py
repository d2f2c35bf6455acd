"""TorchRec's DLRM, from a KeyedJaggedTensor to its scores, run by TorchRec and by saturant."""

from __future__ import annotations

import argparse
import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM
from torchrec.modules.fused_embedding_modules import fuse_embedding_optimizer

import saturant as st
from benchmarks.report import processor, table
from saturant.backends.cpu.host import default_threads
from saturant.tools.bench.contest import OURS
from saturant.tools.bench.timing import Method, difference, race

#: The layers of the published model for Criteo's click logs, which have 13 dense features.
DENSE, BOTTOM, TOP = 13, (512, 256), (512, 256, 1)
#: The batches that a contender goes through in turn, so that its ids are not all in cache.
REQUESTS = 16
MAX_ERROR = 1e-5


@dataclass(frozen=True)
class Recommender:
    features: int = 26
    rows: int = 100_000
    width: int = 64
    ids: int = 20
    """A feature of a sample has from none to this many."""

    @property
    def keys(self) -> list[str]:
        return [f"feature{at}" for at in range(self.features)]

    def model(self) -> Any:
        config = partial(EmbeddingBagConfig, self.rows, self.width)
        bags = EmbeddingBagCollection([config(name=key, feature_names=[key]) for key in self.keys])
        return DLRM(bags, DENSE, [*BOTTOM, self.width], [*TOP]).eval()

    def request(self, batch: int) -> tuple[Any, Any, Any]:
        """The dense features, the ids and their lengths."""
        lengths = torch.randint(self.ids + 1, (self.features * batch,), dtype=torch.int32)
        return torch.rand(batch, DENSE), torch.randint(self.rows, (int(lengths.sum()),)), lengths


def arguments(keys: list[str], dense: Any, ids: Any, lengths: Any) -> tuple[Any, Any]:
    """Each call gets a new KeyedJaggedTensor, since one remembers how it was split."""
    return dense, KeyedJaggedTensor(keys, ids, lengths=lengths)


def fused(model: Any) -> Any:
    """The same model with all its tables in one of fbgemm's batched operators."""
    twin = copy.deepcopy(model)
    fuse_embedding_optimizer(twin, torch.optim.SGD, {"lr": 0.0}, torch.device("cpu"))
    weights = dict(twin.named_parameters())
    for name, weight in model.named_parameters():
        weights[name].copy_(weight)
    return twin


def serving(run: Any, keys: list[str], requests: Sequence[Any]) -> Callable[[], list[Any]]:
    return lambda: [run(*arguments(keys, *request)) for request in requests]


def contests(setup: Recommender, batches: Sequence[int], threads: int, method: Method) -> Iterator:
    """For each batch size: the timings of a round of requests, and saturant's error."""
    model, keys = setup.model(), setup.keys
    program = st.compile(model, arguments(keys, *setup.request(max(batches))), threads=threads)
    runners = {OURS: program, "TorchRec": model, "TorchRec, fused tables": fused(model)}
    for batch in batches:
        requests = [setup.request(batch) for _ in range(REQUESTS)]
        calls = {name: serving(run, keys, requests) for name, run in runners.items()}
        ours, *others = ([x.numpy() for x in call()] for call in calls.values())
        yield batch, race(calls, method), max(difference(ours, scores) for scores in others)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dlrm", description=__doc__)
    for field in fields(Recommender):
        parser.add_argument(f"--{field.name}", type=int, default=field.default)
    parser.add_argument("--batches", type=int, nargs="+", default=(32, 1024))
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="turns for each runtime")
    given = parser.parse_args()
    setup = Recommender(*(getattr(given, field.name) for field in fields(Recommender)))
    torch.manual_seed(0)
    torch.set_num_threads(given.threads)
    torch.set_grad_enabled(False)
    results = list(contests(setup, given.batches, given.threads, Method(given.rounds)))
    rows = [
        (
            str(batch),
            name,
            f"{timing.minimum / REQUESTS * 1e3:.3f} / {timing.median / REQUESTS * 1e3:.3f}",
            f"{timing.minimum / timings[OURS].minimum:.2f}x",
        )
        for batch, timings, _ in results
        for name, timing in timings.items()
    ]
    error = max(error for *_, error in results)
    print(f"{setup} on {processor()}, {given.threads} threads; scores differ by {error:.1e}\n")
    print(table(("batch", "runtime", "minimum / median, ms", "over saturant's"), rows))
    return int(error >= MAX_ERROR)


if __name__ == "__main__":
    raise SystemExit(main())
