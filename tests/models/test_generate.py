"""Published models' `generate` under `torch.compile`, with no fallback."""

import pytest

from benchmarks.generate import TimedBackend, generator
from tests.frontends.torch.checking import torch

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")]


@pytest.mark.parametrize(
    ("name", "cache", "options", "graphs"),
    [
        ("distilgpt2", "dynamic", {}, 2),
        ("distilgpt2", "static", {}, 2),
        ("distilgpt2", "dynamic", {"freeze": True}, 2),
        ("smollm2", "dynamic", {}, 2),
        ("t5", "dynamic", {}, 3),
    ],
)
def test_gives_eagers_tokens_from_few_graphs(name, cache, options, graphs):
    expected = generator(name, None, cache, 12)()
    for _ in ("traced", "recalled"):
        torch.compiler.reset()
        backend = TimedBackend("saturant", options)
        assert generator(name, backend, cache, 12)() == expected
        assert backend.graphs == graphs
