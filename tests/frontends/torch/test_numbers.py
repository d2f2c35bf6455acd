"""Where a rounding error would show, or PyTorch raises, a program does as PyTorch does."""

# ruff: noqa: E501

import math

import pytest

import saturant as st
from tests.frontends.torch.checking import TARGETS, Function, check, check_each, torch
from tests.frontends.torch.test_dynamo import compiled, compiles  # noqa: F401

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_long_cumsum_does_not_drift(target):
    x = torch.full((200_000,), 0.01)
    assert check(lambda x: x.cumsum(0), (x,), target=target, tolerance=0)(x)[-1] == 2000


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_running_results_are_as_wide_as_pytorchs(dtype, target):
    lines = """
        x.view(-1, 2).cumsum(0), (1 + x / 1024).cumprod(0), x.double().cumsum(0, dtype=x.dtype)
        x.var() == 0, x.view(-1, 5).std(0) == 0
    """
    x = torch.full((50_000,), 0.01, dtype=dtype)
    check_each(lines, "x", [(x,)], target, max(2 * torch.finfo(dtype).eps, 1e-12))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_long_logcumsumexp_does_not_drift():
    x, module = torch.full((200_000,), 0.01), Function(lambda x: x.logcumsumexp(0))
    check(module, (x,), tolerance=1e-7, dynamic_shapes=((None,),))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_values_that_land_on_a_step(dtype, target):
    lines = """
        [x.div(d, rounding_mode=mode) for d in (41, 0.1, y, y[1].double()) for mode in ("trunc", "floor")]
        x // 0.7, 41 // x, x % y, x % 0.1, 0.7 % x, x.fmod(0.1), x.fmod(y), (x / 49).floor(), (x * 0.1).ceil()
        (x.round(decimals=2) - x).sign(), x.round(decimals=-1), x - 0.1 == 0, x == 0.1, x > 0.7, torch.isin(x, 0.1)
        (x**-1 == 1 / x), F.hardswish(x).floor(), x.int() * 7 < x * 7, x.short(), x.char()
    """
    steps = torch.arange(-300.0, 300, dtype=torch.float64)
    x = torch.cat([steps * unit for unit in (1, 41, 49, 0.1, 0.7, 0.005, 0.3)])
    y = torch.tensor([41, 0.1, 0.7, 3, -0.3, 49, 0]).repeat(600)
    check_each(lines, "x, y", [(x.to(dtype), y.to(dtype))], target, 0)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_a_logarithm_of_a_power_is_whole(dtype, target):
    def powers(base):
        most = int(-math.log(torch.finfo(dtype).tiny, base))
        return torch.tensor([float(base) ** n for n in range(-most, most)], dtype=dtype)

    check_each("x.log2(), y.log10()", "x, y", [(powers(2), powers(10))], target, 0)


def test_evenly_spaced_points_are_pytorchs():
    lines = """
        [torch.linspace(a, b, n, dtype=d) for a, b, n in ((0, 49, 148), (-7.5, 9.5, 101)) for d in (torch.half, torch.float, torch.double, torch.long)]
        [torch.arange(a, b, s, dtype=d) for a, b, s in ((0, 30, 0.1), (1, 1.3, 0.1)) for d in (torch.float, torch.double)]
        torch.arange(0.5, 7, 1.5, dtype=torch.int32), x + 1
    """
    check_each(lines, "x", [(torch.ones(2),)], "reference", 0)


@pytest.mark.parametrize("target", TARGETS)
def test_points_that_are_spaced_by_a_size(target):
    lines = """
        [torch.linspace(0, x.shape[0] - 1, n).long() for n in (16, 22, 64)]
        torch.arange(0, x.shape[0], 0.1).shape[0], x * round(x.shape[0] / 2)
    """
    check_each(lines, "x", [(torch.ones(n),) for n in (5, *range(1, 130))], target, 0)


def written(text):
    return Function(eval(f"lambda a, b: {text}", {"torch": torch}))


A, B = torch.tensor([4, -5, 6]), torch.tensor([1, 0, 2])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "text",
    [
        "a // b",
        "a % b",
        "a.fmod(b.int())",
        "a.div(b, rounding_mode='trunc')",
        "5 // b",
        "torch.where(b != 0, a // b, 0)",
        "a.byte() // (b + 256).byte()",
        "a * (7 // b.prod().item())",
    ],
)
def test_an_integer_divided_by_zero_raises(text, target):
    program = check(written(text), (A, A), (A[:0], B[:0]), target=target)
    with pytest.raises(st.InputError, match="divisor must not be 0"):
        program(A, B)


def test_a_divisor_that_is_a_size_or_a_constant():
    program = check(written("a // (b.shape[0] - 2)"), (A, B), (A[:0], B[:2]))
    with pytest.raises(st.InputError, match="divisor must not be 0"):
        program(A, B[:2])
    program = st.compile(written("a % torch.tensor([[1], [0]])"), (A, B), target="reference")
    with pytest.raises(st.InputError, match="divisor must not be 0"):
        program(A, B)


def test_a_zero_that_divides_no_integer_does_not_raise():
    check(written("(a / b, a.float() // b, a[b != 0] // b[b != 0])"), (A, A), (A, B))


def test_torch_compile_raises_at_a_zero():
    fast = compiled(written("a // b + 1"))
    assert fast(A, A).tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match=r"(?s)ZeroDivisionError.*divisor must not be 0"):
        fast(A, B)


def test_an_empty_index_may_have_any_shape():
    lines = """
        x.gather(0, none), x.gather(1, none.view(0, 2, 3)), x.gather(0, none.view(0, 9)), x.sum().gather(0, none.view(2, 0))
        x.scatter(0, none, x), x.scatter(1, none.view(9, 0), 1.0), x.scatter_add(1, none.view(0, 2, 3), x)
        x.scatter_reduce(1, none, x, "mean", include_self=False)
    """
    none = torch.zeros(0, dtype=torch.int64)
    check_each(lines, "x, none", [(torch.randn(n, 2), none) for n in (3, 1)], "reference")


def test_a_converter_that_fails_names_its_node(monkeypatch):
    monkeypatch.setattr("saturant.frontends.common.gathers.take_along_axis", lambda *_: [][0])
    with pytest.raises(st.ModelError, match=r"node 'gather' \(aten::gather\).*IndexError"):
        st.compile(written("a.gather(0, b)"), (A, B), target="reference")
