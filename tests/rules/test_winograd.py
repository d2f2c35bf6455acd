"""Convolutions in Winograd's tiles."""

import operator
from functools import reduce

import numpy as np
import pytest

import saturant as st
from saturant.frontends.common.windows import Sweep, convolve
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.core import Gather, Reduce
from saturant.graph.ops.mixes import Mix
from saturant.graph.ops.named import Reshape
from saturant.graph.ops.windows import Conv
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType
from tests.rules.cases import Program, kernels, table_test

DENSE = [
    "(Conv (1 1) (1 1) 1 x:nx2x7x8 W:3x2x3x3)",
    "(Conv (1 1) (1 1) 1 x:nx2x7x8 W:3x2x3x2)",
    "(Conv (1 2) (1 1) 1 x:nx2x7x8 W:3x2x3x3)",
    "(Conv (1 1) (2 1) 1 x:nx2x7x8 W:3x2x3x3)",
    "(Conv (1 1) (1 1) 2 x:nx4x7x8 W:2x2x3x3)",
    "(Conv (1 1) (1 1) 1 x:i32:1x2x7x8 W:i32:3x2x3x3)",
]
VOLUME = "(Conv (1 1 1) (1 1 1) 1 x:1x2x5x4x6 W:3x2x3x3x3)"
CASES = {
    "convolve-in-tiles-of-two": DENSE,
    "convolve-strided-in-tiles-of-two": ["(Conv (2 2) (1 1) 1 x:nx2x7x10 W:3x2x3x3)", DENSE[2]],
    "convolve-in-tiles-of-three": [DENSE[0], VOLUME],
    "convolve-in-tiles-of-four": [DENSE[0], VOLUME],
}
STRIDES = {name: 2 if "strided" in name else 1 for name in CASES}
LINE = "(Conv (1) ({}) 1 x:nx2x40 W:3x2x{})".format
PAIRS = {
    "convolve-dilated-in-pairs": ["(Conv (1 1) (2 2) 1 x:nx2x9x8 W:3x2x3x3)", DENSE[0], DENSE[3]],
    "convolve-long-filters-in-pairs": [
        LINE(3, 7),
        LINE(3, 8),
        "(Conv (2) (1) 1 x:nx2x40 W:3x2x5)",
        "(Conv (1 1) (1 1) 1 x:nx2x7x8 W:3x2x5x5)",
    ],
    "convolve-halved-filters-in-pairs": [LINE(2, 11), LINE(2, 7), LINE(2, 15)],
}
FILTERS = {"mix-constant-filters": [DENSE[0], DENSE[0].replace("W", "w")]}

test_rule = table_test("winograd", CASES | PAIRS | FILTERS, "encoding")


def mixes(text, math="rounding"):
    return [n.op for n in Program(text).choose(math=math).nodes if isinstance(n.op, Mix)]


def test_larger_tiles_need_fast_math():
    layer = "(Conv (1 1) (1 1) 1 x:1x64x26x26 W:64x64x3x3)"
    assert [len(mixes(layer, math)[-1].rows) for math in ("rounding", "fast")] == [2, 4]
    assert not mixes(layer, "exact")


@pytest.mark.parametrize(
    "operands", ["x:1x3x34x34 W:64x3x3x3", "x:1x64x4x4 W:64x64x3x3", "x:1x8x99x99 W:8x8x3x3"]
)
def test_few_channels_or_few_tiles_are_convolved_directly(operands):
    assert not mixes(f"(Conv (1 1) (1 1) 1 {operands})")


def network(shape, stride=1, after=lambda builder, y: y):
    builder, rank = Builder(), len(shape) - 2
    x = builder.input("x", TensorType(DType.f32, shape))
    weights = np.random.default_rng(0).standard_normal((19, shape[1], *[3] * rank), np.float32)
    y = builder.add(Conv((stride,) * rank, (1,) * rank, 1), x, builder.constant(weights))
    return builder.finish([("y", after(builder, y))])


def tiled(graph, rule="convolve-in-tiles-of-two", **options):
    """The program with one rule's tiles, however few channels it has."""

    def cost(node):
        is_direct = node.kind == "contract" and len(node.shape) == len(graph.nodes[0].type.shape)
        return 1000.0 if is_direct else 1.0

    others = [name for name in CASES if name != rule]
    program = st.compile(graph, cost=cost, math="fast", without=others, **options)
    assert sum("Mix" in kernel.ops for kernel in kernels(program)) >= 2
    return program


def assert_agrees(program, graph, *shapes):
    reference = st.compile(graph, target="reference")
    for shape in shapes:
        x = np.random.default_rng(1).standard_normal(shape, np.float32)
        np.testing.assert_allclose(program(x), reference(x), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("rule", CASES)
def test_one_program_serves_every_size(rule):
    graph = network((symbol("b"), 5, symbol("h"), symbol("w")), STRIDES[rule])
    sizes = [(2, 5, side, 14 - side) for side in range(1, 13)]
    assert_agrees(tiled(graph, rule), graph, *sizes, (0, 5, 6, 6), (1, 5, 41, 70))


@pytest.mark.parametrize("shape", [(2, 5, 12), (1, 18, 3, 4), (1, 5, 5, 4, 7)], ids=str)
def test_any_number_of_axes(shape):
    graph = network(shape)
    assert_agrees(tiled(graph), graph, shape)


def looked_up(builder, y):
    indices = builder.constant(np.arange(35).reshape(5, 7) % 4)
    table = builder.add(Reduce("Add", (0, 2, 3)), builder.add(Reshape((1, 5, 7, 9)), 0))
    return builder.apply(
        "Add", y, builder.add(Gather(0), builder.add(Reshape((5,)), table), indices)
    )


USERS = {
    "flattened": lambda builder, y: builder.add(Reshape((19 * 35,)), y),
    "pooled": lambda builder, y: builder.add(Reduce("Max", (2, 3)), y),
    "gathered": lambda builder, y: builder.add(Gather(2), y, builder.constant(np.array([4, 0, 3]))),
    "beside a lookup": looked_up,
}


@pytest.mark.parametrize("user", USERS)
def test_any_kernel_can_follow(user):
    graph = network((1, 5, 7, 9), after=USERS[user])
    assert_agrees(tiled(graph), graph, (1, 5, 7, 9))


@pytest.mark.parametrize("rule", list(CASES)[:2])
def test_an_infinity_spoils_only_the_results_that_read_it(rule):
    graph = network((1, 5, 11, 12), STRIDES[rule])
    program, reference = tiled(graph, rule), st.compile(graph, target="reference")
    for row, column in np.ndindex(11, 12):
        x = np.ones((1, 5, 11, 12), np.float32)
        x[0, 2, row, column] = np.inf
        np.testing.assert_array_equal(np.isfinite(program(x)), np.isfinite(reference(x)))


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda-emulated", marks=pytest.mark.slow)])
def test_filters_that_are_inputs_are_mixed_in_each_call(target):
    builder, shapes = Builder(), {"x": (2, 5, 7, 10), "w": (19, 5, 3, 3)}
    x, w = (builder.input(name, TensorType(DType.f32, shape)) for name, shape in shapes.items())
    graph = builder.finish([("y", builder.add(Conv((1, 1), (1, 1), 1), x, w))])
    arrays = [np.random.default_rng(1).standard_normal(s, np.float32) for s in shapes.values()]
    expected = st.compile(graph, target="reference")(*arrays)
    np.testing.assert_allclose(tiled(graph, target=target)(*arrays), expected, 1e-4, 1e-4)


def test_on_the_emulated_gpu():
    graph = network((2, 8, 7, 10))
    assert_agrees(tiled(graph, target="cuda-emulated"), graph, (2, 8, 7, 10))


def lines(*layers):
    """The sum of convolutions of one input of any length, each with its taps and its dilation."""
    builder, random = Builder(), np.random.default_rng(0)
    x, results = Tensor(builder, builder.input("x", TensorType(DType.f32, (2, 5, symbol("n"))))), []
    for taps, dilation in layers:
        weights = Tensor(builder, builder.constant(random.standard_normal((19, 5, taps), "f4")))
        sweep = Sweep(taps, 1, dilation).padded_by((taps - 1) * dilation, more_after=True)
        results.append(convolve(x, weights, [sweep], 1))
    return builder.finish([("y", reduce(operator.add, results).node)])


def paired(graph, **options):
    def cost(node):
        return 1000.0 if node.kind == "contract" and len(node.shape) == 3 else 1.0 + node.launches

    program = st.compile(graph, cost=cost, extractor="greedy", **options)
    assert sum("Mix" in kernel.ops for kernel in kernels(program)) >= 2
    return program


@pytest.mark.parametrize(
    "layers",
    [
        pytest.param([(7, 3)]),
        *(
            pytest.param(layers, marks=pytest.mark.slow)
            for layers in ([(3, 5)], [(4, 1)], [(11, 5)], [(14, 2)], [(3, 2), (5, 6), (7, 1)])
        ),
    ],
    ids=str,
)
def test_pairs_serve_every_length_and_keep_an_infinity_to_its_windows(layers):
    graph = lines(*layers)
    program, reference = paired(graph), st.compile(graph, target="reference")
    assert_agrees(program, graph, *((2, 5, n) for n in (*range(26), 301)))
    for position in range(37):
        x = np.ones((2, 5, 37), np.float32)
        x[0, 2, position] = np.inf
        np.testing.assert_array_equal(np.isfinite(program(x)), np.isfinite(reference(x)))


def test_a_mixed_image_is_stored_before_it_is_transposed():
    graph = Program("(Conv (1) (1) 1 x:1x128x4010 W:128x128x11)").graph
    plan = st.saturate(graph, threads=2).extract()
    assert "Mix" not in plan.launches[-1].kernels[0].ops
    assert "offer-mixed-image" in [rule.name for rule in plan.rules if rule.matches]


@pytest.mark.slow
def test_pairs_on_the_emulated_gpu():
    graph = lines((5, 3), (11, 2))
    assert_agrees(paired(graph, target="cuda-emulated"), graph, (2, 5, 1), (2, 5, 29))
