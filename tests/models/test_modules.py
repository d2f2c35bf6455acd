"""Published PyTorch modules through `torch.compile`, at several sizes and with no fallback."""

import pytest

from benchmarks.workloads.modules import MODULES
from saturant.tools.bench.timing import TOLERANCE, difference
from tests.frontends.torch.checking import torch

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")]


@pytest.mark.parametrize("name", ["minilm", "wav2vec2", "detr"])
@torch.no_grad()
def test_agrees_with_eager(name):
    torch.compiler.reset()
    published = MODULES[name]
    module = published.create().eval()
    fast = torch.compile(module, backend="saturant", fullgraph=True)
    for feeds in published.calls().values():
        results = fast(**feeds), module(**feeds)
        outputs = ([x[key].numpy() for key in published.outputs] for x in results)
        assert difference(*outputs, scaled=True) < TOLERANCE
