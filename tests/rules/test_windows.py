"""Convolutions and pooling, compiled, against the definition."""

import itertools

import numpy as np
import pytest

import saturant as st
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops.core import Reduce
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType
from tests.engine.planning import normal


def by_definition(x, w, strides, dilations, groups):
    spans = [(size - 1) * d + 1 for size, d in zip(w.shape[2:], dilations, strict=True)]
    starts = [
        range(0, n - span + 1, s) for n, span, s in zip(x.shape[2:], spans, strides, strict=True)
    ]
    result = np.zeros((len(x), len(w), *map(len, starts)), x.dtype)
    for f, place in itertools.product(range(len(w)), np.ndindex(result.shape[2:])):
        first = f // (len(w) // groups) * w.shape[1]
        window = [
            slice(start[p], start[p] + span, d)
            for start, p, span, d in zip(starts, place, spans, dilations, strict=True)
        ]
        patch = x[:, first : first + w.shape[1], *window]
        result[:, f, *place] = (patch * w[f]).reshape(len(x), -1).sum(1)
    return result


@pytest.mark.parametrize(
    ("x", "w", "strides", "dilations", "groups"),
    [
        ((2, 5, 9, 11), (19, 5, 3, 2), (1, 2), (2, 1), 1),
        ((1, 20, 6, 6), (33, 20, 1, 1), (2, 2), (1, 1), 1),
        ((2, 6, 13), (9, 2, 3), (2,), (1,), 3),
        ((1, 10, 7, 8), (20, 1, 3, 3), (1, 1), (1, 2), 10),
        ((1, 3, 4, 5, 6), (4, 3, 2, 2, 3), (1, 1, 2), (1, 1, 1), 1),
        ((1, 3, 2), (4, 3, 3), (1,), (1,), 1),
    ],
)
def test_convolution(x, w, strides, dilations, groups):
    builder = Builder()
    image = builder.input("x", TensorType(DType.f32, (symbol("n"), x[1], symbol("h"), *x[3:])))
    result = builder.add(Conv(strides, dilations, groups), image, builder.constant(normal(*w)))
    expected = by_definition(normal(*x), normal(*w), strides, dilations, groups)
    for target in ("reference", "cpu"):
        program = st.compile(builder.finish([("y", result)]), target=target)
        np.testing.assert_allclose(program(normal(*x)), expected, atol=2e-5, strict=True)


def test_pooling_is_one_kernel():
    builder, x = Builder(), normal(2, 3, 7, 9)
    windows = builder.add(
        Window((3, 2), (2, 2), (1, 1)), builder.input("x", TensorType(DType.f32, x.shape))
    )
    program = st.compile(builder.finish([("y", builder.add(Reduce("Max", (4, 5)), windows))]))
    every = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 3))
    np.testing.assert_array_equal(program(x), every[:, :, ::2, ::2].max((4, 5), keepdims=True))
    assert program.plan.summary.kernels == 1
