"""`torch.compile(model, backend="saturant")`."""

import pytest

from tests.frontends.torch.checking import assert_same, needed, torch

nn, dynamo = torch.nn, needed("saturant.torch.dynamo")
EagerWarning = needed("saturant.torch").EagerWarning
pytestmark = pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The graphs that saturant was given."""
    graphs, original = [], dynamo.compile_source

    def record(model, *rest):
        graphs.append(model.graph)
        return original(model, *rest)

    monkeypatch.setattr(dynamo, "compile_source", record)
    torch.compiler.reset()
    return graphs


def compiled(model, dynamic=None, **options):
    options = {"target": "reference", **options}
    return torch.compile(model, backend="saturant", dynamic=dynamic, options=options)


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3))


@torch.no_grad()
def test_one_native_program_serves_all_sizes(compiles):
    model = network()
    fast = torch.compile(model, backend="saturant", dynamic=True)
    for x in (torch.randn(5, 4), torch.randn(9, 4)):
        assert_same(fast(x), model(x))
    assert len(compiles) == 1


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_changed_parameters_are_seen(compiles, freeze):
    model, x = network(), torch.randn(5, 4)
    fast = compiled(model, freeze=freeze)
    for _ in range(dynamo.MAX_FROZEN + 3):
        assert_same(fast(x), model(x))
        model[0].weight.add_(torch.randn(8, 4))
    assert len(compiles) == (dynamo.MAX_FROZEN + 1 if freeze else 1)
    assert len(compiles[0].inputs) == (1 if freeze else 7)


@torch.no_grad()
def test_filters_are_constants_until_anything_changes_them(compiles):
    model, x = nn.Conv2d(2, 3, 2), torch.randn(1, 2, 4, 4)
    fast = compiled(model)
    for change in (0, 0, 1, 1):
        model.weight.data[2, 1, 1, 1] += change
        assert_same(fast(x), model(x))
    assert [len(graph.inputs) for graph in compiles] == [2, 3]


def test_one_warning_names_what_stays_in_pytorch(compiles):
    def function(x):
        return torch.igamma(x.exp(), x.abs()) + torch.special.airy_ai(x)

    x = torch.randn(5)
    with pytest.warns(EagerWarning, match="aten::igamma, aten::special_airy_ai") as caught:
        assert_same(compiled(function)(x), function(x))
    assert [w.category for w in caught].count(EagerWarning) == len(compiles) == 1
    with pytest.warns(EagerWarning, match="whole graph.*complex64"):
        assert_same(compiled(torch.sin)(x * 1j), (x * 1j).sin())


def test_bfloat16_crosses(compiles):
    x = torch.randn(5).bfloat16()
    assert_same(compiled(lambda x: x * 3 + 1)(x), x * 3 + 1, 1e-2)
    assert compiles


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_strides_and_writes_are_pytorchs(dynamic):
    def function(x, y, n):
        y.add_(n)
        z = x.t() * 2
        return x[1:, ::2], z, z[1], (x + y).t(), x.shape[0] * n

    x, y = torch.randn(2, 5, 4)
    mine, theirs = y.clone(), y.clone()
    *actual, count = compiled(function, dynamic)(x, mine, 3)
    *expected, _ = function(x, theirs, 3)
    assert_same([actual, mine, count], [expected, theirs, 15])
    assert [t.stride() for t in actual] == [t.stride() for t in expected]
    assert actual[0].data_ptr() == expected[0].data_ptr()


@pytest.mark.slow
def test_graph_breaks_and_sizes_that_depend_on_data(compiles):
    def function(x):
        kept = x[x > 0] * 2
        return kept.cumsum(0) if kept.sum() > 1 else -kept

    fast = compiled(function)
    for x in (torch.randn(9) + 1, torch.randn(12) + 1, -torch.ones(3)):
        assert_same(fast(x), function(x))
    assert compiles


@pytest.mark.parametrize("fullgraph", [False, True])
@torch.no_grad()
def test_a_jagged_operator_is_compiled_whole_or_run_whole(compiles, fullgraph):
    def recent(lengths, ids):
        flip = torch.ops.saturant.batch_flip_and_truncate_sparse
        return flip([lengths], [ids], [2], ["flip_before"])[1][0] % 5

    options = {"target": "reference"}
    fast = torch.compile(recent, backend="saturant", fullgraph=fullgraph, options=options)
    assert fast(torch.tensor([3, 0, 4]), torch.arange(1, 8)).tolist() == [3, 2, 2, 1]
    (graph,) = compiles
    assert any(node.op.name == "Take" for node in graph.nodes) == fullgraph
