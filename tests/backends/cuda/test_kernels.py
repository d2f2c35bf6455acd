"""Each kind of kernel, at sizes that reach all its tiles, teams and edges."""

import numpy as np
import onnx.parser
import pytest

import saturant as st
from saturant.backends.cuda import segments
from tests.backends.cuda.targets import TARGET, compiled
from tests.rules import test_results

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def agrees(function, *arguments, **options):
    program = compiled(function, *arguments, **options)
    for found, wanted in zip(program(*arguments), function(*arguments), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-4, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)
    return program


def source_of(program):
    return "".join(function.text for function in program.executable.source.functions)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v):
    return (softmax(q @ k.transpose(0, 2, 1) * 0.25) @ v,)


def test_maps_gathers_and_bands():
    def function(x, i):
        return x[:, 1:] * 2, x.T + 1, x[i], np.concatenate([x[:, :7] - 1, x, -x[:, ::-1]], 1)

    program = agrees(function, normal(70, 133), RANDOM.integers(-70, 70, 41))
    assert "load<4>" in source_of(program)


def test_reductions_and_scans_by_lanes_warps_and_blocks():
    def function(a, b, c):
        folds = [f(x, axis) for x in (a, b, c) for axis in (0, 1) for f in (np.sum, np.cumsum)]
        return (*folds, c.max())

    agrees(function, normal(300, 3), RANDOM.integers(-9, 9, (37, 70)), normal(2, 5000))


@pytest.mark.parametrize(
    ("rows", "columns", "tile"),
    [
        (5, 9, "16, 16"),
        pytest.param(40, 70, "16, 32", marks=pytest.mark.slow),
        pytest.param(30, 7000, "32, 64", marks=pytest.mark.slow),
        pytest.param(60, 7000, "64, 64", marks=pytest.mark.slow),
        (1400, 650, "128, 64"),
    ],
)
def test_each_tile_of_a_product(rows, columns, tile):
    def function(a, b, bias):
        return (np.maximum(a @ b + bias, 0).T,)

    program = agrees(function, normal(rows, 19), normal(19, columns), normal(columns))
    assert program.plan.summary.kernels == 1
    assert TARGET != "cuda-emulated" or f"Tile<f32, {tile}>" in source_of(program)


def test_attention_is_one_kernel():
    program = agrees(attention, normal(2, 21, 16), normal(2, 150, 16), normal(2, 150, 70))
    assert program.plan.summary.kernels == 1


@pytest.mark.slow
def test_scratch_that_outgrows_shared_memory_goes_to_device_memory():
    arguments = normal(3, 40, 8), normal(3, 1500, 8), normal(3, 1500, 8)
    program = agrees(attention, *arguments, cost="launches", without="streams")
    assert any(grid.scratch_bytes for grid in program.plan.gpu.grids)


def test_a_padded_strided_convolution():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[2, 5, 13, 11] x, float[7, 5, 3, 3] w) => (float[2, 7, 7, 6] y) {
            c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
            y = Relu(c)
        }""")
    x, w = normal(2, 5, 13, 11), normal(7, 5, 3, 3)
    wanted = st.compile(model, target="reference")(x, w)
    np.testing.assert_allclose(st.compile(model, target=TARGET)(x, w), wanted, atol=1e-4)


@pytest.mark.slow
def test_a_long_scan_and_a_long_selection_take_many_blocks():
    x = RANDOM.integers(-9, 9, 300_000)
    agrees(lambda x: (np.cumsum(x), x[:20_000][x[:20_000] > 0]), x)


def test_a_long_reduction_is_cut_into_pieces():
    def function(x):
        return x.sum(), x.max(0), x.T.min(1), (x * x).sum(0)

    program = compiled(function, st.Spec(np.float32, ("n", 70)), shapes={"n": (1, 9001, 99999)})
    kernels = [call.kernel for call in program.executable.schedule.calls]
    assert {kernels.count(kernel) for kernel in kernels} == {2}
    for x in normal(9001, 70), normal(1, 70):
        for found, wanted in zip(program(x), function(x.astype(np.float64)), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-3)


def test_large_sizes_get_wide_indices(monkeypatch):
    def function(x, i):
        return (softmax(x @ x.T)[i],)

    shapes = st.Spec(np.float32, ("n", 9)), st.Spec(np.int64, (3,))
    program, i = compiled(function, *shapes), np.array([0, -1, 2])
    for rows, limit, modules in [(20, 1 << 30, [False]), (33, 1000, [False, True])]:
        monkeypatch.setattr(segments, "NARROW_ELEMENTS", limit)
        x = normal(rows, 9)
        np.testing.assert_allclose(program(x, i)[0], function(x, i)[0], atol=1e-5)
        assert list(program.executable._modules) == modules


def test_an_index_past_32_bits_is_not_truncated():
    def function(x):
        return (np.broadcast_to(x, (2**31, 5)).reshape(-1)[2**33 + 1 :: 2**29 + 1],)

    x = np.arange(5)
    wanted = np.arange(2**33 + 1, 5 * 2**31, 2**29 + 1) % 5
    np.testing.assert_array_equal(compiled(function, x)(x)[0], wanted)


def test_kernels_with_several_results():
    names = ("those with the norm", "a sum beside a map", "two epilogues", "layouts and dtypes")
    functions = [test_results.ONE_KERNEL[name] for name in (*names, "those of columns")]

    def function(*inputs):
        return [y for each, x in zip(functions, inputs, strict=True) for y in each(x)]

    program = agrees(function, *(normal(75, 80) for _ in functions))
    assert sorted(test_results.results(program)) == [2, 2, 2, 3, 3]
