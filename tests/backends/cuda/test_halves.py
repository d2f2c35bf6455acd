"""f16 and bf16 on the reference, the CPU and the device."""

import ml_dtypes
import numpy as np
import pytest

import saturant as st
from saturant.backends.cpu.host import host_target
from saturant.graph.dtypes import DType
from tests.backends.cuda.targets import TARGET, compiled, needs_cupy, planned

HALVES = [np.float16, ml_dtypes.bfloat16]
TARGETS = ["reference", "cpu", TARGET]


def same(found, wanted):
    """Bit for bit, but for the payloads of NaN."""
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    nan, bits = np.isnan(wanted.astype(np.float32)), f"u{wanted.itemsize}"
    np.testing.assert_array_equal(np.isnan(found.astype(np.float32)), nan)
    np.testing.assert_array_equal(found.view(bits)[~nan], wanted.view(bits)[~nan])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("half", HALVES)
def test_every_value_widens_and_every_tie_rounds(half, target):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        ties = (exact[:-1] / 2 + exact[1:] / 2).view(np.uint32)
        near = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
        wide = np.concatenate([exact, near, np.float32([65519.99, 65520, 3.4e38, -1e-45])])

        def convert(every, wide):
            return every.astype(np.float32), wide.astype(half), np.where(every > 1, every, -every)

        program = compiled(convert, every, wide, target=target)
        for found, wanted in zip(program(every, wide), convert(every, wide), strict=True):
            same(found, wanted)


def layer(half, rows):
    random = np.random.default_rng(0)
    x, w, b = (random.normal(size=shape).astype(half) for shape in [(rows, 75), (75, 70), 70])

    def function(x):
        y = np.tanh((x @ w).astype(half) + b)
        return y, y.mean(-1), y[::-1, [3, 1]]

    return function, x, (x, w, b)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("half", HALVES)
def test_a_layer_sums_in_f32_and_keeps_its_weights_small(half, target):
    function, x, arrays = layer(half, 37)
    x32, w32, b32 = (array.astype(np.float32) for array in arrays)
    wanted = np.tanh((x32 @ w32).astype(half).astype(np.float32) + b32)
    program = compiled(function, x, target=target)
    y, mean, picked = program(x)
    assert y.dtype == mean.dtype == half
    unit = float(ml_dtypes.finfo(half).eps)
    np.testing.assert_allclose(y.astype(np.float32), wanted, atol=2 * unit)
    np.testing.assert_allclose(mean.astype(np.float32), wanted.mean(-1), atol=unit)
    same(picked, y[::-1, [3, 1]])
    depth, width = arrays[1].shape
    width += -width % host_target().panel(DType.f32) if target == "cpu" else 0
    assert program.plan.summary.constant_bytes < 1.1 * depth * width * arrays[1].itemsize
    if target == TARGET:
        assert any("TensorTile" in x.text for x in program.executable.source.functions)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "columns"), [(5, 9), (32, 7000), (64, 7000), (1400, 650)])
def test_each_tile_of_the_tensor_cores(rows, columns):
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, x).astype(np.float16) for x in [(rows, 35), (35, columns)])
    wanted = a.astype(np.float32) @ b.astype(np.float32)
    same(compiled(np.matmul, a, b)(a, b), wanted.astype(np.float16))


@needs_cupy
@pytest.mark.parametrize(
    ("half", "target"), list(zip(HALVES, ["cuda:sm_80", "cuda:sm_90"], strict=True))
)
def test_tensor_cores_compile(half, target):
    function, x, _ = layer(half, 16384)
    scheduled = planned(function, x, target=target)
    assert any("TensorTile" in x.text for x in scheduled.gpu_code.source.functions)
    assert not any(grid.spill_bytes for grid in scheduled.report.gpu.grids)


def test_mixed_halves_are_refused_by_the_graph():
    from saturant.graph.builder import Builder
    from saturant.graph.dtypes import DType

    builder = Builder()
    with pytest.raises(st.ModelError, match="dtypes differ"):
        builder.apply("Add", builder.splat(1, DType.f16), builder.splat(1, DType.bf16))
