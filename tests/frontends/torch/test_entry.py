"""What `torch.compile` spares a later process, a later graph and a later call."""

import warnings
from functools import partial

import numpy as np
import pytest

from saturant.backends.cpu.executable import CpuExecutable
from saturant.backends.cpu.runtime import guests
from tests.frontends.torch.checking import assert_same, needed, torch
from tests.frontends.torch.test_dynamo import compiled, compiles  # noqa: F401

nn, entry = torch.nn, needed("saturant.frontends.torch.entry.backend")
pytestmark = pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """One item for each graph that AOTAutograd traced."""
    seen, original = [], entry.Capture.traced
    monkeypatch.setattr(entry.Capture, "traced", lambda *x: seen.append(1) or original(*x))
    with torch.no_grad():
        yield seen


def afresh(function, dynamic=None, **options):
    """As a new process would have it, which shares only the compile cache."""
    torch.compiler.reset()
    return compiled(function, dynamic, target="cpu", **options)


def step(cache, count, x, n):
    cache.index_copy_(0, count + torch.arange(x.shape[0]), x * torch.tensor([1.0, 2.0]))
    count.add_(x.shape[0])
    return cache, cache.sum(0), x[1:], x.t() * 2, x.shape[0] * n


def test_a_graph_that_was_traced_before_writes_and_returns_the_same(traces):
    x = torch.randn(3, 2)
    for _ in range(2):
        fast, mine, theirs = afresh(step), *([torch.ones(7, 2), torch.tensor(0)] for _ in "ab")
        for _ in range(2):
            actual, expected = fast(*mine, x, 2), step(*theirs, x, 2)
            assert_same([actual, mine], [expected, theirs])
        assert actual[0] is mine[0]
        assert actual[2].data_ptr() == x[1].data_ptr()
        assert actual[3].stride() == expected[3].stride()
        with pytest.raises(IndexError):
            fast(*mine, x, 2)
    assert len(traces) == 1


@pytest.mark.slow
def test_what_an_earlier_trace_assumed_of_sizes_is_guarded_again(traces, monkeypatch, compiles):  # noqa: F811
    original = entry.take_epilogue

    def assuming(module, *rest):
        bool(module.graph.find_nodes(op="placeholder")[0].meta["val"] < 5)
        return original(module, *rest)

    monkeypatch.setattr(entry, "take_epilogue", assuming)
    for lengths, counts in (([3], (1, 1)), ([4, 3, 9], (2, 3)), ([8], (2, 4)), ([2], (3, 5))):
        fast = afresh(lambda x: x * 2, True)
        for x in map(torch.randn, lengths):
            assert_same(fast(x), x * 2)
        assert (len(traces), len(compiles)) == counts


@pytest.mark.slow
def test_a_trace_serves_no_other_graph(traces):
    def scaled(factor):
        return lambda x, y: x.add_(y * factor) + y

    x = torch.arange(4)
    cases = [(2, x.clone(), x), (3, x.clone(), x), (2, x.int(), x.int()), (2, x.clone(), x)]
    for factor, a, b in cases:
        expected = scaled(factor)(a.clone(), b)
        assert_same(afresh(scaled(factor))(a, b), expected)
    assert len(traces) == 3
    with warnings.catch_warnings(action="ignore"):
        assert afresh(scaled(2))(x, x.view(4)).tolist() == [0, 6, 12, 18]


@pytest.mark.slow
def test_a_function_from_outside_pytorch_is_traced_each_time(traces):
    for factor in (2, 3):
        opaque = torch.compiler.allow_in_graph(lambda x, factor=factor: x * factor)
        assert afresh(lambda x, f=opaque: f(x))(torch.ones(2)).tolist() == [factor] * 2
    assert len(traces) == 2


def in_place(x, y):
    z = x * 2
    z += y
    y.mul_(z).add_(1)
    z[1:] = x[:-1]
    return z.contiguous().relu_(), y, z


def of_sizes(x, y):
    rows, (a, b) = x.shape[0], torch.cat([x, y]).chunk(2, 1)
    return a.reshape(rows, -1)[: rows - 1] * torch.tensor(2.0), b.t(), x[0], rows * 2, None


def alike_but_for_a_number(x, y):
    whole = x.long()
    return whole * 2, whole * 2.0, whole * True, whole * 1, x * 0.0, 1 / (x * -0.0), x * x, x * y


def under_a_view(x, y):
    view = x.t()
    x.add_(y)
    return view * 2


def through_a_view(x, y):
    y.t().mul_(2)
    return x + y


def viewing_what_it_wrote(x, y):
    return x.add_(y)[1:]


def turning_in_place(x, y):
    return (x + y).t_() * 2


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("function", "is_abridged"),
    [
        (in_place, True),
        (of_sizes, True),
        (alike_but_for_a_number, True),
        (under_a_view, False),
        (through_a_view, False),
        (viewing_what_it_wrote, False),
        (turning_in_place, False),
    ],
)
def test_a_graph_is_traced_call_by_call_where_that_is_right(
    monkeypatch, function, is_abridged, dynamic
):
    wholes, whole = [], entry.Capture._whole
    monkeypatch.setattr(entry.Capture, "_whole", lambda *x: wholes.append(1) or whole(*x))
    monkeypatch.setattr(entry, "_LONG", 0)
    fast, mine = compiled(function, dynamic), [torch.randn(5, 4), torch.randn(5, 4)]
    theirs = [x.clone() for x in mine]
    actual, expected = fast(*mine), function(*theirs)
    assert_same([actual, mine], [expected, theirs])

    def places(results, given):
        tensors = [x for x in (*given, *results) if isinstance(x, torch.Tensor)]
        addresses = [x.untyped_storage().data_ptr() for x in tensors]
        return [*map(addresses.index, addresses)], [x.stride() for x in tensors]

    assert places(actual, mine) == places(expected, theirs)
    assert bool(wholes) != is_abridged


def test_growing_caches_take_one_graph_and_one_symbol(compiles):  # noqa: F811
    def extend(caches, x):
        caches = caches or [torch.tensor([])] * 2
        return [torch.cat([cache, x * at], -2) for at, cache in enumerate(caches, 1)]

    fast, mine, theirs = compiled(extend), None, None
    for length in (3, 1, 1, 1):
        x = torch.randn(1, length, 4)
        assert_same(mine := fast(mine, x), theirs := extend(theirs, x))
    assert [len(graph.symbols) for graph in compiles] == [0, 1]
    uneven = [torch.ones(1, 5, 4), torch.ones(1, 8, 4)]
    assert_same(fast(uneven, x), extend(uneven, x))


def test_a_parameter_is_read_where_and_as_it_lies(compiles):  # noqa: F811
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    model.weight.data = torch.from_numpy(array := np.ones((4, 3), np.float32)).t()
    fast = compiled(model)
    changes = (
        lambda: array.fill(2),
        lambda: model.bias.data.add_(1),
        lambda: setattr(model.weight, "data", torch.randn(4, 3).t()),
        lambda: model.load_state_dict(nn.Linear(4, 3).state_dict()),
        lambda: model.bias.untyped_storage().resize_(1 << 20),
        lambda: model.bias.mul_(2),
    )
    for change in changes:
        change()
        assert_same(fast(x), model(x))
    (graph,) = compiles
    assert (4, 3) in [graph.nodes[port.node].type.shape for port in graph.inputs]


@pytest.mark.slow
def test_frozen_graphs_share_their_packed_weights(monkeypatch):
    share, programs = CpuExecutable.sharing, []
    monkeypatch.setattr(
        CpuExecutable, "sharing", lambda x: programs.append(share(x)) or programs[-1]
    )
    model = nn.Linear(64, 128)
    fast = afresh(model, False, freeze=True)
    for rows in (8, 30):
        assert_same(fast(x := torch.randn(rows, 64)), model(x))
    weights = [max(x.packed_constants().values(), key=len).ctypes.data for x in programs]
    assert weights[0] == weights[1]
    model.weight[5, 7] += 1
    assert_same(fast(x), model(x))


@pytest.mark.slow
@pytest.mark.parametrize("ours", [2, 5])
def test_long_calls_run_on_any_number_of_pytorchs_threads(monkeypatch, request, ours):
    if not guests.find_openmp(torch._C.__file__, int):
        pytest.skip("this PyTorch has no OpenMP, or the process came from a fork")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(guests, "_WORTH_A_REGION", 0)
    fast = afresh(lambda x, ids: x[ids].tanh().sum(1), threads=ours)
    x, ids = torch.randn(300, 2000), torch.randint(300, (400,))
    for threads in (2, 4):
        torch.set_num_threads(threads)
        for _ in range(3):
            assert_same(fast(x, ids), x[ids].tanh().sum(1), 1e-3)
        with pytest.raises(IndexError):
            fast(x, ids + 1000)


@pytest.mark.parametrize("long", [0, pytest.param(200, marks=pytest.mark.slow)])
def test_a_dropout_that_drops_nothing_is_its_operand(monkeypatch, long):
    def function(x):
        y = x + 1
        nn.functional.dropout(y, 0.5, training=False).add_(1)
        torch.dropout(y, 0.0, True).mul_(2)
        return y, nn.functional.dropout(x, p=0), nn.functional.dropout(x, 1.0)

    monkeypatch.setattr(entry, "_LONG", long)
    written, same, dropped = compiled(function)(x := torch.ones(2))
    assert (written.tolist(), dropped.tolist()) == ([6, 6], [0, 0])
    assert same is x


@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_write_is_seen_by_an_argument_that_comes_to_overlap(traces, trains):
    def function(x, y, scale):
        x.add_(1)
        return y * scale

    scale = torch.tensor(2.0, requires_grad=trains)
    for _ in range(2):
        fast, both = afresh(function), torch.zeros(6)
        with torch.set_grad_enabled(trains):
            assert fast(torch.zeros(3), torch.zeros(3), scale).tolist() == [0, 0, 0]
            assert fast(both[:3], both[3:], scale).tolist() == [0, 0, 0]
            with pytest.warns(UserWarning, match="arguments which overlap"):
                assert fast(both[:3], both[1:4], scale).tolist() == [4, 4, 0]
    assert len(traces) == 1 + trains


def test_a_write_shows_through_another_storage_of_the_same_buffer():
    def function(x, y):
        x.add_(1)
        return y * 2

    fast, buffer = compiled(function), np.zeros(3, np.float32)
    assert fast(torch.zeros(2), torch.zeros(2)).tolist() == [0, 0]
    with pytest.warns(UserWarning, match="overlap"):
        assert fast(torch.from_numpy(buffer[:2]), torch.from_numpy(buffer[1:])).tolist() == [2, 0]


def test_the_parts_of_an_unsafe_cut_are_views():
    def function(x):
        y = x + 1
        y.unsafe_chunk(2)[0].add_(1)
        torch.unsafe_split(y, 1)[1].mul_(4)
        return y

    assert compiled(function)(torch.ones(2)).tolist() == [3, 8]
    with torch.enable_grad(), pytest.warns(UserWarning, match="unsafe_chunk"):
        assert compiled(function)(torch.ones(2, requires_grad=True)).tolist() == [3, 8]
    with torch.autocast("cpu"), pytest.warns(UserWarning, match="unsafe_chunk"):
        assert compiled(function)(torch.ones(2)).tolist() == [3, 8]
