"""Layouts that the e-graph holds, and that the cost model chooses."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.search import saturate
from saturant.frontends.numpy import trace
from saturant.graph.budget import Budget
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import core, named
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.sizes.expr import symbol
from saturant.graph.target import TARGETS
from saturant.graph.types import TensorType
from saturant.lowering.schedule import lower
from tests.api.models import inverted_residual
from tests.engine.planning import layer_norm, normal, softmax
from tests.rules.cases import Program, assert_same

X = normal(37, 50)
#: Layers this small would share a kernel, and pass no encoded tensor from one to the next.
APART = {"without": "multiply-in-prologue"}


def weights(rows, columns, seed):
    return normal(rows, columns, seed=seed) / np.float32(np.sqrt(rows))


def perceptron(x):
    for layer in range(24):
        x = np.maximum(x @ weights(50, 50, layer) + normal(50, seed=layer), 0)
    return x


def transformer(x):
    for layer in range(0, 12, 6):
        q, k, v = (
            (x @ weights(50, 50, layer + i)).reshape(37, 5, 10).swapaxes(0, 1) for i in range(3)
        )
        mixed = (softmax(q @ k.swapaxes(1, 2)) @ v).swapaxes(0, 1).reshape(37, 50)
        x = layer_norm(x + mixed @ weights(50, 50, layer + 3))
        x = x + np.tanh(x @ weights(50, 70, layer + 4)) @ weights(70, 50, layer + 5)
    return x


def space_of(function, *args, **options):
    return saturate(trace(function, args, {}).graph, builtin_rules().select(**options), Budget())


def kinds(program):
    return [kernel.kind for launch in program.plan.launches for kernel in launch.kernels]


def compiled(function, *args, **options):
    program = st.compile(function, args, **options)
    np.testing.assert_allclose(program(*args), function(*args), rtol=1e-3, atol=1e-4)
    return program


def test_a_fully_tiled_perceptron_encodes_once_and_decodes_once():
    plan = space_of(perceptron, X, tiling="full").extract(
        "roofline", "auto", TARGETS["cpu:avx2"], {}, 2
    )
    nodes = [n for n in plan.graph.nodes if not (n.type.encoding and n.type.encoding.role == "rhs")]
    counts = Counter(node.op.name for node in nodes)
    assert [counts[op] for op in ("SetEncoding", "TiledContract", "UnsetEncoding")] == [1, 24, 1]
    assert kinds(compiled(perceptron, X, tiling="full", **APART)) == ["encode", *["contract"] * 24]


def test_late_materialisation_needs_fewer_kernels_than_early():
    late, early = (
        compiled(transformer, X, tiling="full", materialize=m) for m in ("late", "early")
    )
    assert len(kinds(late)) < 0.6 * len(kinds(early))


def test_by_default_only_weights_are_packed():
    program = compiled(transformer, X)
    assert not {"encode", "copy"} & set(kinds(program))
    assert {tensor.role for tensor in program.plan.tensors if tensor.encoding} == {"constant"}


def test_a_cost_model_can_prefer_full_tiling():
    def likes_tiles(node):
        return node.launches + 10 * (node.kind == "contract" and node.encoding is None)

    program = compiled(
        lambda x: np.tanh(x @ weights(50, 50, 0)) @ weights(50, 50, 1), X, cost=likes_tiles, **APART
    )
    assert kinds(program) == ["encode", "contract", "contract"]


def test_one_e_graph_lowers_to_each_targets_tiles():
    space = space_of(lambda x: x @ weights(50, 72, 0), X)
    plans = [
        space.extract("roofline", "auto", TARGETS[f"cpu:{t}"], {}, 2) for t in ("avx2", "neon")
    ]
    space = space_of(lambda x: x @ weights(50, 72, 0), X, tiling="full")
    plans += [
        space.extract("roofline", "auto", TARGETS[t], {}, 2) for t in ("cpu:avx2", "cpu:avx512")
    ]
    assert [lower(plan, 2).schedule.constant_bytes // 200 for plan in plans] == [80, 80, 80, 128]


@pytest.mark.parametrize("inner", [np.exp, lambda y: y / y, lambda y: np.log(y * y)])
def test_padding_never_reaches_a_sum(inner):
    def function(x):
        hidden = inner(x @ weights(50, 19, 0))
        return hidden @ weights(19, 3, 1), hidden.sum(0), hidden.sum(1)

    for actual, expected in zip(
        st.compile(function, (X,), tiling="full")(X), function(X), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def test_an_encoding_passes_through_reshapes_and_transposes():
    def function(x):
        hidden = np.tanh(x @ weights(48, 48, 0)).reshape(4, 9, 48).transpose(1, 0, 2) * 2
        return hidden.transpose(1, 0, 2).reshape(36, 48) @ weights(48, 20, 1)

    assert kinds(compiled(function, normal(36, 48), tiling="full", **APART)) == [
        "encode",
        "contract",
        "contract",
    ]


TABLE = weights(640, 64, 0)
SHARING = {
    "two contractions": lambda x, ids: np.tanh(x @ TABLE) * (np.abs(x)[None] @ TABLE),
    "a contraction and its transpose": lambda x, ids: np.tanh(x @ TABLE) @ TABLE.T,
    "a right and a left operand": lambda x, ids: TABLE @ np.tanh(x @ TABLE).T,
    "a transposed left operand": lambda x, ids: (x @ TABLE) + (TABLE.T @ np.tanh(x.T)).T,
    "a lookup": lambda x, ids: np.take(TABLE, ids, 0) + x @ TABLE,
    "tied embeddings": lambda x, ids: np.take(TABLE, ids, 0) @ TABLE.T,
}


@pytest.mark.parametrize("name", SHARING)
def test_a_shared_weight_is_held_once(name):
    program = compiled(SHARING[name], normal(30, 640), np.arange(30) * 21 - 5)
    assert program.plan.summary.constant_bytes == TABLE.nbytes


def network(batch):
    """A stem, pooling, a residual block with a depthwise layer, and a mean over pixels."""
    b = Builder()

    def padded(x):
        for axis in (3, 2):
            edge = b.splat(0, DType.f32, (*b.shape(x)[:axis], 1, *b.shape(x)[axis + 1 :]))
            x = b.add(core.Concat(axis), b.add(core.Concat(axis), edge, x), edge)
        return x

    def layer(x, filters, size, groups=1):
        w = normal(filters, b.shape(x)[1] // groups, size, size) / (4 * size)
        y = b.add(Conv((1, 1), (1, 1), groups), padded(x) if size > 1 else x, b.constant(w))
        y = b.apply("Mul", y, b.constant(normal(filters, 1, 1, seed=1)))
        return b.apply("Add", y, b.constant(normal(filters, 1, 1)))

    x = b.add(named.Relu(), layer(b.input("x", TensorType(DType.f32, (batch, 3, 30, 26))), 48, 3))
    pooled = b.add(core.Reduce("Max", (4, 5)), b.add(Window((2, 2), (2, 2), (1, 1)), x))
    x = b.reshape(pooled, b.shape(pooled)[:4])
    y = b.add(named.Relu(), layer(b.add(named.Relu(), layer(x, 32, 1)), 32, 3))
    y = layer(b.add(named.Relu(), layer(y, 32, 3, groups=32)), 48, 1)
    x = layer(b.add(named.Relu(), b.apply("Add", x, y)), 64, 1)
    return b.finish([("y", b.add(named.ReduceMean((2, 3)), x))])


@pytest.mark.slow
def test_a_convolutional_network_stays_in_the_image_encoding():
    x, counts = normal(2, 3, 30, 26), set()
    expected = st.compile(network(2), target="reference")(x)
    for batch in (2, symbol("batch")):
        space = st.saturate(network(batch), (x,), threads=2, without="fuse-prologue")
        np.testing.assert_allclose(space.extract().compile()(x), expected, rtol=1e-3, atol=1e-4)
        for target in TARGETS:
            plan = space.extract(target=target)
            found = [kernel.kind for launch in plan.launches for kernel in launch.kernels]
            assert not {"encode", "copy"} & set(found[found.index("contract") :])
            # Where a target takes Winograd's tiles, those have further axes and are no images.
            images = [t for t in plan.tensors if t.role == "buffer" and len(t.shape) == 4]
            assert len(images) >= 5 and all("image" in t.encoding for t in images)
            counts.add((target, len(found)))
    assert len(counts) == len(TARGETS)


def test_large_depthwise_filters_are_packed():
    b = Builder()
    x = b.input("x", TensorType(DType.f32, (1, 256, 9, 9)))
    y = b.add(Conv((1, 1), (1, 1), 256), x, b.constant(normal(256, 1, 5, 5)))
    tensors = st.compile(b.finish([("y", y)])).plan.tensors
    assert [t.encoding for t in tensors if t.role == "constant"] == ["image(; 2,3; 0)"]


@pytest.mark.slow
def test_a_users_rule_carries_an_encoding_through_a_concatenation():
    b = Builder()

    def layer(x, seed):
        w = b.constant(normal(32, b.shape(x)[1], 3, 3, seed=seed) / 16)
        return b.add(named.Relu(), b.add(Conv((1, 1), (1, 1), 1), x, w))

    x = normal(1, 16, 30, 30)
    stem = layer(b.input("x", TensorType(DType.f32, x.shape)), 0)
    branches = b.add(core.Concat(1), layer(stem, 1), layer(stem, 2))
    graph = b.finish([("y", layer(branches, 3))])
    rule = Path(__file__).parents[2] / "examples" / "concat_encoding.egg"
    direct = ["convolve-in-tiles-of-two", "fuse-halves", "sink-unset-under-channels"]
    before, after = (st.compile(graph, rules=rules, without=direct) for rules in ([], [rule]))
    assert kinds(before) == ["encode", *["contract"] * 3, "encode", "contract"]
    assert kinds(after) == ["encode", *["contract"] * 4]
    np.testing.assert_allclose(after(x), st.compile(graph, target="reference")(x), atol=1e-4)


@pytest.mark.parametrize("height", [64, 1024, 4096])
def test_a_depthwise_result_stays_an_image_beyond_the_caches(height):
    plan = st.saturate(inverted_residual(height), threads=2, without="chains").extract()
    assert all(tensor.encoding for tensor in plan.tensors if tensor.role == "buffer")


@pytest.mark.parametrize(
    ("rule", "fires", "near_miss"),
    [
        (
            "absorb-crop-into-view",
            "(Conv (1) (1) 1 (Slice 2 1 1 5 x:1x2x9) W:3x2x2)",
            "(Conv (1) (1) 1 (Slice 2 1 2 4 x:1x2x9) W:3x2x2)",
        ),
        (
            "see-image-in-input",
            "(Relu (Transpose (0 3 1 2) x:2x4x5x3))",
            "(Relu (Transpose (0 3 2 1) x:2x4x5x3))",
        ),
        (
            "absorb-set-into-decoded-view",
            "(Conv (1) (1) 1 (Slice 2 1 2 4 (Conv (1) (1) 1 x:1x2x9 V:2x2x1)) W:3x2x2)",
            "(Conv (1) (1) 1 (Slice 2 1 2 4 x:1x2x9) W:3x2x2)",
        ),
        (
            "sink-unset-under-channels",
            "(Concat 1 (Conv (1) (1) 1 x:2x2x5 V:3x2x2) (Conv (1) (1) 1 x W:3x2x2))",
            "(Concat 0 (Conv (1) (1) 1 x:2x2x5 V:3x2x2) (Conv (1) (1) 1 x W:3x2x2))",
        ),
    ],
)
def test_images_are_read_and_joined_as_they_lie(rule, fires, near_miss):
    space = (program := Program(fires)).saturate()
    program.assert_classes_agree(space)
    assert rule in space.run.matches
    assert rule not in Program(near_miss).saturate().run.matches


def test_a_single_filter_is_packed_in_the_order_of_its_windows():
    layer = Program("(Conv (1) (1) 1 (Relu (Conv (1) (1) 1 x:1x32x999 V:32x32x1)) W:1x32x7)")
    program = st.compile(layer.graph)
    (single,) = (x for x in program.plan.tensors if x.shape == (1, 32, 7))
    assert "rhs" in single.encoding
    assert_same(program(*layer.inputs), st.compile(layer.graph, target="reference")(*layer.inputs))
