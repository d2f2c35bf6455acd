"""Batch norms that go into convolutions, and the phases of transposed ones."""

import random

import numpy as np
import pytest

import saturant as st
from saturant.graph.definitions.transposed import ConvTranspose, PhasedConvTranspose
from saturant.graph.errors import InputError
from tests.rules.cases import Program, assert_same, kernels, operations, table_test

CONV = "(Conv (1 2) (1 1) 1 x:nx3x7x7 W:5x3x2x3)"
GROUPED = "(Conv (1) (1) 2 x:2x4x7 W:6x2x3)"
CASES = {
    "fold-scale-into-filters": [
        f"(Mul {CONV} S:5x1x1)",
        f"(Mul {CONV} S:5x6x1)",
        f"(Mul {CONV} s:5x1x1)",
        "(Mul (Conv (1) (1) 1 x:0x1x3 W:2x1x2) (Broadcast (0 2 2) S:0x1x1))",
    ],
    "fold-scale-into-filters-and-bias": [
        f"(Mul (Add {GROUPED} B:6x1) S:6x1)",
        f"(Mul (Add {GROUPED} B:5) S:6x1)",
    ],
    "split-into-phases": [
        "(ConvTranspose (2) (1) 1 (1) (0) x:1x2xn W:2x3x3)",
        "(ConvTranspose (1) (2) 1 (1) (0) x:1x2x5 W:2x3x3)",
        "(ConvTranspose (9 9) (2 2) 1 (0 0) (0 0) x:1x1x2x2 W:1x1x9x9)",
    ],
}

test_rule = table_test("convolutions", CASES)


@pytest.mark.parametrize("layer", [CONV, f"(Add {CONV} B:5x1x1)"])
def test_one_convolution_and_one_bias_remain(layer):
    norm = f"(Add (Mul {layer} (Div G:5x1x1 (Sqrt V:5x1x1))) H:5x1x1)"
    assert operations(Program(norm).choose()) == ["Add", "Contract"]


def test_the_phases_equal_the_convolution_over_zeros():
    draw, values, compared = random.Random(0), np.random.default_rng(0), 0
    while compared < 60:
        rank, groups = draw.choice((1, 1, 2, 2, 3)), draw.choice((1, 1, 2))
        limits = (1, 4), (1, draw.choice((1, 3))), (-2, 4), (-2, 4), (1, 4), (1, 5)
        strides, dilations, before, after, extents, sizes = (
            tuple(draw.randint(*own) for _ in range(rank)) for own in limits
        )
        x = values.normal(size=(2, groups * draw.randint(1, 2), *extents))
        w = values.normal(size=(x.shape[1], draw.randint(1, 2), *sizes))
        attributes = strides, dilations, groups, before, after
        try:
            expected = ConvTranspose(*attributes).evaluate({}, x, w)
        except InputError:  # More is cut than there is.
            continue
        assert_same(PhasedConvTranspose(*attributes).evaluate({}, x, w), expected)
        compared += 1


def test_an_upsampling_layer_is_one_product_that_stores_its_phases_interleaved():
    layer = Program("(Relu (ConvTranspose (2 2) (1 1) 1 (0 0) (0 0) x:1x32x9x9 W:32x16x2x2))")
    program = st.compile(layer.graph)
    assert [kernel.kind for kernel in kernels(program)][-1] == "contract"
    assert sum(kernel.flops for kernel in kernels(program)) < 1.05 * 2 * 32 * 81 * 16 * 4
    assert_same(program(*layer.inputs), st.compile(layer.graph, target="reference")(*layer.inputs))


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize(
    "layer",
    [
        "(8) (1) 1 (4) (4) x:2x24xn W:24x20x16",
        "(2) (1) 1 (1) (0) x:2x24xn W:24x20x3",
        "(2) (1) 24 (1) (0) x:2x24xn W:24x1x3",
        "(2) (1) 2 (1) (1) x:2x24xn W:24x20x4",
        "(4) (6) 1 (2) (-3) x:2x24xn W:24x20x3",
        "(2 3) (1 1) 1 (1 2) (0 1) x:1x24x5xn W:24x20x3x4",
    ],
)
def test_one_program_has_the_phases_of_every_length(layer, target):
    built = Program(f"(Relu (ConvTranspose {layer}))")
    program = st.compile(built.graph, target=target, force="split-into-phases")
    reference = st.compile(built.graph, target="reference")
    for length in (1, 2, 7, 70):
        x = np.random.default_rng(0).standard_normal((*built.inputs[0].shape[:-1], length), "f4")
        assert_same(program(x), reference(x))
