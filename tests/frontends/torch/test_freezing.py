"""With `freeze`, a call gives the current result however a parameter was changed."""

import io

import numpy as np
import pytest

from tests.frontends.torch.checking import assert_same, needed, torch
from tests.frontends.torch.test_dynamo import compiled, compiles  # noqa: F401

nn, freezing = torch.nn, needed("saturant.torch.freezing")
pytestmark = pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")
X = torch.arange(8.0).view(2, 4)


def assert_current(fast, model, x=X):
    with torch.no_grad():
        assert_same(fast(x), model(x))


def load_in_inference_mode(model):
    with torch.inference_mode():
        model.load_state_dict(nn.Linear(4, 3).state_dict())


def fused_step(model):
    model.weight.grad = torch.ones(3, 4)
    torch.optim.AdamW([model.weight], lr=1, fused=True).step()


WRITES = [
    load_in_inference_mode,
    fused_step,
    lambda model: model.weight.data.add_(1),
    lambda model: model.weight.data[1].t().zero_(),
    lambda model: model.weight.detach().numpy().fill(2),
    lambda model: torch._foreach_mul_([model.bias.data], 3),
    lambda model: setattr(model.weight, "data", torch.randn(3, 4)),
    lambda model: model.load_state_dict(nn.Linear(4, 3).state_dict(), assign=True),
    lambda model: model.weight.untyped_storage().fill_(0),
    lambda model: torch.randn(3, out=model.bias.data),
]


@pytest.mark.parametrize("in_inference_mode", [False, True])
def test_every_write_is_seen_and_frozen_again(compiles, monkeypatch, in_inference_mode):  # noqa: F811
    monkeypatch.setattr(needed("saturant.torch.dynamo"), "MAX_FROZEN", 99)
    with torch.inference_mode(in_inference_mode):
        model = nn.Linear(4, 3)
        fast = compiled(model, freeze=True)
        assert_current(fast, model)
        for write in WRITES:
            write(model)
            assert_current(fast, model)
    assert [len(graph.inputs) for graph in compiles] == [1] * (len(WRITES) + 1)


def from_numpy(model):
    model.weight.data = torch.from_numpy(array := np.ones((3, 4), np.float32))
    return array


VIEWS = {
    "numpy": lambda model: model.weight.detach().numpy(),
    "dlpack": lambda model: np.from_dlpack(model.weight.requires_grad_(False)),
    "tensor": lambda model: model.state_dict()["weight"],
    "foreign memory": from_numpy,
}


@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_that_was_made_earlier_stays_a_view_and_is_seen(kind):
    model = nn.Linear(4, 3)
    view, fast = VIEWS[kind](model), compiled(model, freeze=True)
    for value in (5, 6):
        assert_current(fast, model)
        view[0] = value
        assert model.weight[0, 0] == value
    assert_current(fast, model)


def test_a_view_that_is_made_later_is_seen_for_as_long_as_it_lives(compiles):  # noqa: F811
    model = nn.Linear(4, 3)
    assert_current(fast := compiled(model, freeze=True), model)
    view = model.weight.detach().numpy()
    for value in (5, 6):
        assert_current(fast, model)
        view[0] = value
    del view
    assert_current(fast, model)
    assert [len(graph.inputs) for graph in compiles] == [1, 2, 1]


def test_each_graph_sees_a_write_that_another_saw_first():
    model = nn.Linear(4, 3)
    fast = compiled(model, dynamic=False, freeze=True)
    for _ in range(2):
        assert_current(fast, model)
        assert_current(fast, model, X[:1])
        model.weight.data.add_(1)


def test_a_buffer_is_read_in_each_call():
    model = nn.BatchNorm1d(4).eval()
    assert_current(fast := compiled(model, freeze=True), model)
    model.running_mean.numpy()[0] = 9
    assert_current(fast, model)


def test_a_call_reads_no_parameter_even_of_a_mapped_checkpoint(compiles, monkeypatch, tmp_path):  # noqa: F811
    torch.save(nn.Linear(4, 3).state_dict(), tmp_path / "m.pt")
    model = nn.Linear(4, 3)
    model.load_state_dict(torch.load(tmp_path / "m.pt", mmap=True), assign=True)
    assert_current(fast := compiled(model, freeze=True), model)
    torch.save(model.state_dict(), io.BytesIO())  # It takes the addresses, and writes nothing.
    assert_current(fast, model)
    monkeypatch.delattr(freezing, "_mark")
    assert_current(fast, model)
    assert [len(graph.inputs) for graph in compiles] == [1]
