"""`torch.compile` runs whatever eager PyTorch runs, and raises what that raises."""

import math
import weakref

import pytest

import saturant as st
from tests.frontends.torch.checking import Function, assert_same, needed, torch
from tests.frontends.torch.test_dynamo import EagerWarning, compiled, compiles, dynamo  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")
slow = pytest.mark.slow


@slow
def test_a_slice_of_a_strided_slice_broadcasts():
    def function(x):
        y = x[:, ::2]
        return y / y[:, -1:]

    fast, calls = compiled(function), [torch.randn(3, n) for n in (16, 20, 7)]
    sizes = (({1: torch.export.Dim.AUTO},),)
    program = st.compile(Function(function), calls[0], dynamic_shapes=sizes, target="reference")
    for x in calls:
        assert_same([fast(x), program(x)], [function(x)] * 2)
    assert_same(fast(x := torch.randn(3, 2)), function(x))


def test_a_size_that_comes_to_one_broadcasts():
    def function(x, y):
        return x.view(-1, 4) * y.view(-1, 4)

    fast = compiled(function, dynamic=True)
    for sizes in ((4, 8), (12, 12), (8, 4)):
        args = [torch.randn(n) for n in sizes]
        assert_same(fast(*args), function(*args))


NAMES = "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "log2"
REAL = [getattr(torch, f"_sym_{name}") for name in NAMES]


def whole(x):
    n, m = x.shape
    count = torch.sym_sum([n, m, 3]) + (n << 1) + torch.sym_ite(n > m, n, m) + round(m / 2)
    count += math.ceil(n / 3) + math.floor(m * 0.3) + torch.sym_int((n - m) * 1.5)
    return x.new_ones(count) + x.t().stride(1)


def real(x):
    return whole(x) * sum(function(1 / len(x)) for function in REAL) + (len(x) & x.shape[1])


@slow
def test_arithmetic_on_sizes(compiles):  # noqa: F811
    example, sizes = torch.randn(5, 3), dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    exported = st.compile(Function(whole), example, dynamic_shapes=((sizes,),), target="reference")
    fast = compiled(real, dynamic=True)
    for x in (example, torch.randn(4, 9), torch.randn(12, 10)):
        assert_same([fast(x), exported(x)], [real(x), whole(x)])


def test_a_node_that_can_be_no_task_leaves_the_rest_compiled(compiles):  # noqa: F811
    def function(x):
        spectrum = torch.fft.rfft((x * 2).sin()[:, ::2])
        return (spectrum * 1j).abs().cos() + x[:, :1]

    fast = compiled(function, dynamic=True)
    with pytest.warns(EagerWarning, match="_fft_r2c.* complex64"):
        assert_same(fast(x := torch.randn(3, 8)), function(x))
    assert len(compiles) == 2
    assert_same(fast(x := torch.randn(5, 16)), function(x))


@torch.library.custom_op("saturant_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x += 1


def bumped(x):
    y = x.sin()
    bump(y)
    return y.cos()


@slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        bumped,
        lambda x: torch.linalg.inv(x @ x.t() + 9 * torch.eye(len(x))).exp(),
        lambda x: (x * 2).to(torch.complex64).real.sin() / x.shape[1],
    ],
)
def test_other_nodes_that_pytorch_runs(compiles, function, dynamic):  # noqa: F811
    fast = compiled(function, dynamic)
    with pytest.warns(EagerWarning, match="these operators"):
        for x in (torch.randn(3, 4), torch.randn(5, 7)):
            assert_same(fast(x), function(x))
    assert compiles


@slow
def test_a_view_of_memory_sees_pytorchs_strides(compiles):  # noqa: F811
    def function(x):
        return (x.t() * 2).as_strided((2, 3), (1, 2), 1).exp()

    assert_same(compiled(function, dynamic=True)(x := torch.randn(3, 4)), function(x))
    assert len(compiles) == 2


@slow
def test_numbers_and_sizes_from_data_cross_a_cut(compiles):  # noqa: F811
    def function(x, n, scale):
        kept = x[x > 0] * scale
        count, mean = kept.shape[0], x.mean().item()
        turned = torch.polar(kept, kept).real
        return (turned * mean).repeat(n) + count, x[: n // 2] * scale

    options = {"target": "reference"}
    fast = torch.compile(
        function, backend="saturant", dynamic=True, fullgraph=True, options=options
    )
    with pytest.warns(EagerWarning, match="between compiled parts"):
        for args in ((torch.randn(9), 4, 0.5), (torch.randn(14), 7, 1.5), (-torch.ones(5), 6, 2.5)):
            assert_same(fast(*args), function(*args))
    assert len(compiles) >= 2


def test_a_converter_that_fails_costs_one_task(compiles, monkeypatch):  # noqa: F811
    walk = needed("saturant.frontends.torch.walk")
    original = walk.converter_for
    broken = {torch.ops.aten.sin.default: lambda *_: 1 / 0}
    monkeypatch.setattr(walk, "converter_for", lambda op: broken.get(op) or original(op))
    x = torch.randn(4)
    with pytest.warns(EagerWarning, match="lacks: aten::sin$"):
        assert_same(compiled(lambda x: x.exp().sin() + 1)(x), x.exp().sin() + 1)
    assert len(compiles) == 1


def test_pytorch_is_the_last_resort(monkeypatch):
    def fail(*_):
        raise failure

    x, failure = torch.randn(4), AssertionError("a bug")
    monkeypatch.setattr(dynamo, "compile_source", fail)
    fast = compiled(torch.sin)
    with pytest.warns(EagerWarning, match="whole graph.*AssertionError: a bug"):
        assert_same(fast(x), x.sin())
    assert_same(fast(x), x.sin())
    failure = st.OptionError("no plan fits")
    with pytest.raises(st.OptionError):
        compiled(torch.cos)(x)


def test_a_call_that_only_saturant_refuses_runs_in_pytorch():
    ids = torch.tensor([1, 7])
    fast = compiled(lambda ids: ids.sign() * 2, ops={"aten::sign": lambda ids: ids[ids]})
    with pytest.warns(EagerWarning, match="refuses.*index 7"):
        assert fast(ids).tolist() == [2, 2]
    assert fast(ids).tolist() == [2, 2]


def test_a_bad_call_raises_what_eager_raises():
    fast = compiled(lambda table, ids: (table[ids], 6 // ids))
    table = torch.randn(3, 2)
    with pytest.raises(IndexError, match="index 3 is out of range") as raised:
        fast(table, torch.tensor([1, 3]))
    assert isinstance(raised.value, st.InputError)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fast(table, torch.tensor([1, 0]))
    assert fast(table, torch.tensor([1, 2]))[1].tolist() == [6, 3]


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=slow)])
def test_outputs_can_be_resized(target):
    def function(x):
        return x * 2, x[:3].sum(0), x.bfloat16()

    x = torch.randn(300, 300)
    for way in (
        compiled(function, target=target),
        st.compile(Function(function), x, target=target),
    ):
        for actual, expected in zip(way(x), function(x), strict=True):
            count = actual.numel()
            assert_same(actual.resize_(2 * count)[:count], expected.flatten())


@slow
def test_only_memory_that_nothing_holds_is_reused():
    fast, x = compiled(lambda x: x + 1, target="cpu"), torch.zeros(1 << 16)
    storage = weakref.ref(fast(x).untyped_storage())
    assert fast(x).untyped_storage() is storage()
    for hold in (lambda y: y[1:], torch.Tensor.numpy, torch.Tensor.untyped_storage):
        held = hold(fast(x))
        before = held[8]
        for _ in range(3):
            fast(x + 0.3)
        assert held[8] == before
    fast(x).share_memory_()
    assert not any(fast(x).is_shared() for _ in range(3))


@slow
def test_the_error_for_a_fixed_axis_says_how_to_free_it():
    module = Function(lambda x, rest, n: x.sum() + rest["y"][0] * n)
    args = torch.ones(2, 3), {"y": [torch.ones(4)]}, 2
    other = torch.ones(5, 6), {"y": [torch.ones(7)]}, 2

    class Named(torch.nn.Module):
        def forward(self, x, rest, n):
            return module(x, rest, n)

    with pytest.raises(st.InputError, match="axis 1 of input 'x'") as raised:
        st.compile(Named(), args, target="reference")(*other)
    advice = str(raised.value).partition("dynamic_shapes=")[2].partition(" (Dim")[0]
    sizes = eval(advice, {"Dim": torch.export.Dim})
    program = st.compile(Named(), args, target="reference", dynamic_shapes=sizes)
    assert_same(program(*other), module(*other))
