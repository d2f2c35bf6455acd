"""Convolution, pooling and resizing against onnxruntime, with symbolic and with fixed sizes."""

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.frontends.onnx import load
from saturant.graph.errors import ModelError
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.test_symbolic import reference
from tests.frontends.running import assert_same, run

WEIGHTS = {"w": (6, 4, 3, 2), "halves": (4, 2, 2, 3), "singles": (4, 1, 3, 3), "bias": (6,)}
SHAPES = ((1, 4, 7, 8), (2, 4, 10, 5), (1, 4, 6, 13))
POOL = "kernel_shape = [3, 2], strides = [2, 3]"


def scaled(attributes, rows, columns):
    scales = f"s = Constant<value_floats = [1.0, 1.0, {rows}, {columns}]>()"
    return f'{scales} y = Resize<{attributes}>(x, "", s)'


def sized(attributes):
    return f'{ints(s=[4, 9])} y = Resize<axes = [2, 3], {attributes}>(x, "", "", s)'


BODIES = [
    "y = Conv<pads = [1, 0, 2, 3], strides = [2, 1], dilations = [1, 2]>(x, w, bias)",
    'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3], group = 2>(x, halves)',
    'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 1], group = 4>(x, singles)',
    "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 4], group = 2>(x, halves)",
    "y = ConvTranspose<strides = [3, 2], output_padding = [2, 1], dilations = [2, 1]>(x, singles)",
    'y = ConvTranspose<strides = [2, 2], auto_pad = "SAME_LOWER">(x, singles)',
    f"y = MaxPool<{POOL}, pads = [1, 1, 1, 0], dilations = [2, 1]>(x)",
    f"y = MaxPool<{POOL}, pads = [0, 1, 1, 1], ceil_mode = 1>(x)",
    f"y = AveragePool<{POOL}, pads = [1, 1, 2, 0]>(x)",
    f"y = AveragePool<{POOL}, pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
    f"y = AveragePool<{POOL}, pads = [1, 1, 1, 1], ceil_mode = 1, count_include_pad = 1>(x)",
    f"y = AveragePool<{POOL}, dilations = [2, 2], ceil_mode = 1>(x)",
    f"z, y = MaxPool<{POOL}, pads = [1, 1, 1, 0], ceil_mode = 1>(x)",
    f"z, y = MaxPool<{POOL}, dilations = [2, 1], storage_order = 1>(x)",
    "y = LRN<size = 3, alpha = 0.3>(x)",
    'y = AveragePool<kernel_shape = [3, 4], strides = [2, 3], auto_pad = "SAME_LOWER">(x)',
    f"y = LpPool<{POOL}, p = 3, pads = [1, 0, 0, 1]>(x)",
    "y = GlobalLpPool(x)",
    scaled('coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', 2.0, 3.0),
    scaled('mode = "linear"', 0.7, 1.5),
    scaled('mode = "linear", coordinate_transformation_mode = "align_corners"', 0.7, 1.5),
    scaled('mode = "linear", antialias = 1, exclude_outside = 1', 0.4, 0.5),
    sized('mode = "cubic"'),
    sized('mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5'),
    sized('mode = "linear", coordinate_transformation_mode = "align_corners"'),
    sized('mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"'),
]


def normal(shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def with_weights(body):
    built = model("float[n, 4, h, m] x", body, opset=19)
    for name, shape in WEIGHTS.items():
        built.graph.initializer.append(onnx.numpy_helper.from_array(normal(shape), name))
    return built


@pytest.mark.parametrize("body", BODIES)
def test_against_onnxruntime(body):
    built = with_weights(body)
    graph, program = load(built), st.compile(built, cache=False)
    for shape in SHAPES:
        x, pinned = normal(shape), load(built, {"n": shape[0], "h": shape[2], "m": shape[3]})
        for actual in (run(graph, [x])[0], run(pinned, [x])[0], program(x)):
            assert_same(actual, reference(built, x)[0], atol=2e-5)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Conv(x, halves)", "differ"),
        ("y = Conv<group = 0>(x, w)", "at least one group"),
        ("y = Conv<strides = [0, 1]>(x, w)", "'strides' must be at least 1"),
        ("y = Conv<pads = [1, 1]>(x, w)", "'pads' has 2 entries, not 4"),
        ("y = Conv<kernel_shape = [3]>(x, w)", "'kernel_shape' is not that of its weights"),
        ('y = Conv<auto_pad = "VALID", pads = [1, 1, 1, 1]>(x, w)', "both pads and auto_pad"),
        ("y = Conv<group = 2>(x, halves, bias)", "element count"),
        ("y = ConvTranspose<group = 3>(x, halves)", "3 groups do not divide 4 channels"),
        ("y = MaxPool<kernel_shape = [2]>(x)", "does not fit rank 4"),
        ("y = MaxPool<kernel_shape = [2, 0]>(x)", "at least 1"),
        (f"y = AveragePool<{POOL}, dilations = [1, {2**62}]>(x)", "'dilations' must be below"),
        (f"b = Cast<to = 9>(x) y = MaxPool<{POOL}>(b)", "takes numbers"),
        ("y = Resize(x)", "either 4 sizes or as many scales"),
        (scaled('mode = "area"', 1.0, 1.0), "mode='area' is not supported"),
        (scaled('mode = "linear"', -1.0, 1.0), "out of range"),
    ],
)
def test_bad_nodes_are_refused(body, cause):
    with pytest.raises(ModelError, match=f"node 'y': .*{cause}"):
        load(with_weights(body))
