"""`interpolate` reads the elements that PyTorch reads, at scales that no float holds."""

import math
import subprocess
import sys

import pytest

import saturant as st
from tests.frontends.torch.checking import TARGETS, assert_same, check, check_each, torch
from tests.frontends.torch.test_dynamo import compiled, compiles  # noqa: F401

F = torch.nn.functional
NEAREST = ("'nearest'", "'nearest-exact'")
BLENDS = {3: ["linear"], 4: ["bilinear", "bicubic"], 5: ["trilinear"]}
SCALES = (0.3, 0.7, 1, 1.1, 1.3, 1.5, 2, 2.05, 7 / 3, 3.3)


def image(*shape, dtype=torch.float32):
    return (torch.arange(math.prod(shape)) * 37 % 251).view(shape).to(dtype)


def sweep(x, modes, tolerance, operand="x"):
    scales = [f"scale_factor={s}" for s in SCALES if s * min(x.shape[2:]) >= 1]
    ways = [*scales, *(f"size={n}" for n in (1, 14, 41))]
    lines = (f"F.interpolate({operand}, {way}, mode={mode})" for way in ways for mode in modes)
    check_each("\n".join(lines), "x", [(x,)], "reference", tolerance)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_small_image_that_keeps_its_size_keeps_its_pixels(target):
    x = torch.tensor([[[[0.0, 1.0]]]])
    program = check(lambda x: F.interpolate(x, scale_factor=1.3), (x,), target=target)
    assert program(x).tolist() == [[[[0, 1]]]]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 2, 10), torch.float32),
        ((1, 2, 2, 7), torch.float32),
        slow((1, 2, 2), torch.float32),
        slow((1, 2, 30, 47), torch.float32),
        slow((1, 2, 4, 5, 10), torch.float32),
        slow((1, 2, 30, 47), torch.float64),
        slow((1, 2, 47), torch.bfloat16),
        slow((1, 2, 30, 47), torch.uint8),
    ],
)
def test_nearest(shape, dtype):
    sweep(image(*shape, dtype=dtype), NEAREST, 0)


@pytest.mark.slow
def test_nearest_with_the_channels_last():
    sweep(image(1, 30, 47, 5).permute(0, 3, 1, 2), NEAREST, 0)


@pytest.mark.parametrize("shape", [(1, 2, 2), slow((1, 2, 2, 47)), slow((1, 2, 4, 3, 10))])
def test_blends(shape):
    modes = [f"'{m}', align_corners={a}" for m in BLENDS[len(shape)] for a in (False, True)]
    sweep(image(*shape), modes, 2e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_an_axis_that_is_dynamic(target):
    lines = """
        [F.interpolate(x.mT, scale_factor=s) for s in (1.3, 1.5)]
        F.interpolate(x.mT, scale_factor=2.05, mode="nearest-exact"), F.interpolate(x.mT, size=41)
        F.interpolate(x.mT, scale_factor=1.3, mode="linear")
    """
    calls = [(image(2, n, 3),) for n in (9, *range(1, 50))]
    program = check_each(lines, "x", calls, target, 2e-4)
    with pytest.raises(st.InputError):
        program(image(2, 0, 3))


@pytest.mark.filterwarnings("error::saturant.torch.EagerWarning")
@pytest.mark.parametrize("dynamic", [False, slow(True)])
def test_torch_compile_reads_what_a_plain_run_does(dynamic):
    def function(x):
        modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
        rows = [F.interpolate(x[0], scale_factor=1.3, mode=m) for m in ("nearest", "linear")]
        return rows, [F.interpolate(x, scale_factor=1.3, mode=m) for m in modes]

    x = image(1, 2, 2, 3)
    assert_same(compiled(function, dynamic)(x), function(x), 2e-4)


@pytest.mark.slow
def test_a_compile_leaves_pytorchs_own_export_working():
    script = """
import torch
layer, x = torch.nn.Linear(2, 2), torch.ones(3, 2)
torch.compile(layer, backend="saturant")(x).sum().backward()
torch.export.export(layer, (x,)).run_decompositions()
torch.onnx.export(layer, (x,), dynamo=True, verbose=False)
"""
    pytest.importorskip("onnxscript")
    subprocess.run([sys.executable, "-c", script], check=True)
