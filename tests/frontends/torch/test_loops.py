"""Recurrent layers and PyTorch's loops, which become regions."""

import pytest

import saturant as st
from saturant.graph.tasks.control_flow import bodies_of
from tests.frontends.torch.checking import Function, assert_same, needed, torch

nn = torch.nn
TARGETS = ["reference", pytest.param("cpu", marks=pytest.mark.slow)]


def assert_runs_as_regions(module, calls, target, source=None):
    program = st.compile(source or module, None if source else calls[0], target=target, threads=1)
    assert bodies_of(program.origin.graph)
    assert target == "reference" or program.plan.python_tasks == ()
    for arguments in calls:
        with torch.no_grad():
            assert_same(program(*arguments), module(*arguments))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        pytest.param("LSTM", {"proj_size": 2, "bias": False}, marks=pytest.mark.slow),
        pytest.param("GRU", {"bidirectional": True}, marks=pytest.mark.slow),
        pytest.param("RNN", {"nonlinearity": "relu"}, marks=pytest.mark.slow),
    ],
)
def test_a_layer_takes_any_length(kind, options, target):
    calls = [(torch.randn(*shape, 3),) for shape in ((5, 4), (2, 9), (1, 1))]
    assert_runs_as_regions(getattr(nn, kind)(3, 4, **options).eval(), calls, target)


@pytest.mark.slow
def test_a_layer_in_an_exported_program_is_not_written_out():
    layer, call = nn.GRU(3, 4).eval(), (torch.randn(6, 2, 3), torch.randn(1, 2, 4))
    assert_runs_as_regions(layer, [call], "reference", torch.export.export(layer, call))


def halve(x):
    def step(count, y):
        return count + 1, y / 2 + x.mean() / x.shape[0] / 99

    return torch.while_loop(lambda count, y: y.abs().max() > 1, step, (0, x))[1]


def running(x):
    def step(total, row):
        return total + row * x.shape[0], (total * row).sin()

    return needed("torch._higher_order_ops.scan").scan(step, x.new_zeros(3), x, reverse=True)


def by_rows(x):
    return needed("torch._higher_order_ops.map").map(lambda row, w: row.cos() * w, x, x.sum(0))


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("function", [halve, running, by_rows])
def test_a_loop(function, target):
    calls = [(torch.randn(4, 3) * 9,), (torch.randn(7, 3) / 9,)]
    assert_runs_as_regions(Function(function), calls, target)
