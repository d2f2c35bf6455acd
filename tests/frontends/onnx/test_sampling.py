"""The operators that sample, select and transform, against onnxruntime, with symbolic sizes."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.regions import expected
from tests.frontends.onnx.test_windows import normal
from tests.frontends.running import assert_same

IMAGES = normal((2, 3, 7, 9))
GRID = "float[n, c, h, w] x, float[n, a, b, 2] grid", [IMAGES, normal((2, 4, 5, 2))]
ROIS = (
    "float[n, c, h, w] x, float[r, 4] rois, int64[r] images",
    [IMAGES, np.float32([[0, 1, 8, 6], [-3, 2.5, 3, 12], [4, 4, 4.5, 5]]), np.int64([1, 0, 1])],
)
LIMITS = f"{ints(most=[7])} overlap = Constant<value_floats = [0.1]>()"
CASES = [
    *(
        (f'y = GridSample<mode = "{m}", padding_mode = "{p}", align_corners = {a}>(x, grid)', *GRID)
        for m in ("nearest", "linear", "cubic")
        for p in ("zeros", "border", "reflection")
        for a in (0, 1)
    ),
    ("y = RoiAlign<output_height = 2, output_width = 3>(x, rois, images)", *ROIS),
    ("y = RoiAlign<sampling_ratio = 2, spatial_scale = 0.5>(x, rois, images)", *ROIS),
    *(
        (
            f"y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = {scale}>(x, rois)",
            "float[n, c, h, w] x, float[r, 5] rois",
            [IMAGES, np.float32([[1, 0, 1, 8, 6], [0, -3, 2.5, 3, 12], [1, 30, 4, 4.5, 5]])],
        )
        for scale in (1.0, 0.3)
    ),
    (
        f"{LIMITS} y = NonMaxSuppression(boxes, scores, most, overlap)",
        "float[n, b, 4] boxes, float[n, c, b] scores",
        [normal((2, 30, 4)), normal((2, 3, 30))],
    ),
    (
        f"{ints(image=[5, 6], block=[2, 3])} "
        "y = Col2Im<strides = [2, 1], pads = [1, 0, 0, 1], dilations = [1, 2]>(x, image, block)",
        "float[n, 12, 9] x",
        [normal((2, 12, 9))],
    ),
    (
        f"{ints(step=3)} y = STFT(x, step, w)",
        "float[n, t, 1] x, float[8] w",
        [normal((2, 30, 1)), normal((8,))],
    ),
    (
        "y = ReverseSequence<batch_axis = 0, time_axis = 1>(x, lengths)",
        "float[n, t, 2] x, int64[n] lengths",
        [normal((3, 4, 2)), np.int64([4, 0, 2])],
    ),
]


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("body", "inputs", "arrays"), CASES, ids=range(len(CASES)))
def test_against_onnxruntime(body, inputs, arrays, target):
    built = model(inputs, body, opset=20)
    assert_same(st.compile(built, target=target)(*arrays), expected(built, arrays)[0], atol=2e-5)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_a_scattered_mean_of_integers_does_not_overflow(dtype):
    limits, body = np.iinfo(dtype), 'y = ScatterElements<reduction = "mean">(x, i, u)'
    x = np.array([limits.max, limits.min], dtype)
    updates = np.array([limits.max, limits.max - 1, limits.min + 1], dtype)
    built = model(f"{dtype}[2] x, int64[3] i, {dtype}[3] u", body, opset=29)
    y = st.compile(built, target="reference")(x, np.int64([0, 0, 1]), updates)
    assert y.tolist() == [limits.max - 1, limits.min]
