"""The multi-block form of a reduction."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.models import ints, model

RANDOM = np.random.default_rng(0)
LONG = 1 << 20


def is_cut(program):
    return any("BlockTotals" in k.ops for launch in program.plan.launches for k in launch.kernels)


@pytest.mark.parametrize(
    ("function", "shape", "cut"),
    [
        (lambda x: np.sqrt((x * x).sum()), (1031, 1001), True),
        (lambda x: x[:, :900].max(), (1031, 1001), True),
        (lambda x: x.mean(0) > 0, (200_003, 5), True),
        (lambda x: x.min((0, 2)), (1000, 3, 400), True),
        (lambda x: x @ x, (LONG + 3,), True),
        (lambda x: x.sum(1), (1031, 1001), False),
        (lambda x: x.sum(), (1000,), False),
    ],
)
def test_long_reductions_with_few_results_are_cut(function, shape, cut):
    x = RANDOM.standard_normal(shape, np.float32)
    program = st.compile(function, (x,), threads=3, debug="memory")
    assert is_cut(program) == cut
    np.testing.assert_allclose(program(x), function(x.astype(np.float64)), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("function", "costly"), [(np.sum, 0), (np.cumsum, 1)])
def test_the_estimate_is_on_the_pass_that_does_the_work(function, costly):
    plan = st.compile(lambda x: function(x), (st.Spec("int64", (4 * LONG,)),), threads=3).plan
    costs = [kernel.cost for launch in plan.launches for kernel in launch.kernels]
    assert costs[costly] > 0 == costs[1 - costly]


@pytest.mark.parametrize(("dims", "axis"), [("n", 0), ("m, n", 1), ("n, m", 0)])
def test_the_long_form_is_right_at_every_size(dims, axis):
    built = model(f"int64[{dims}] x", f"{ints(axes=[axis])} y = ReduceSum<keepdims=0>(x, axes)")
    hints = {"n": (0, LONG, LONG)} | ({"m": (0, 2, 2)} if "m" in dims else {})
    program = st.compile(built, shapes=hints, threads=3, debug="memory")
    assert is_cut(program)
    for m, n in [(2, 0), (0, 9), (1, 1), (3000, 300), (1, 65_536), (3, 200_003)]:
        x = RANDOM.integers(-(2**62), 2**62, [{"m": m, "n": n}[x] for x in dims.split(", ")])
        np.testing.assert_array_equal(program(x), x.sum(axis))


def test_a_sum_rounds_alike_on_any_number_of_threads():
    x = RANDOM.standard_normal(LONG + 77, np.float32)
    assert len({float(st.compile(lambda x: x.sum(), (x,), threads=n)(x)) for n in (1, 5)}) == 1
