"""The translations that scatter and sort, against NumPy and the tasks that saved files hold."""

import numpy as np
import pytest

import saturant as st
from saturant.frontends.common import scatters
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import InputError
from saturant.graph.interpreter import interpret
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops import lines
from saturant.graph.tasks import released
from saturant.graph.types import TensorType
from tests.frontends.onnx.models import model

RANDOM = np.random.default_rng(0)
TARGETS = ["reference", pytest.param("cpu", marks=pytest.mark.slow)]


def given(builder, arrays, array):
    arrays.append(array)
    type = TensorType(DType.of(array.dtype), array.shape)
    return Tensor(builder, builder.input(f"x{len(arrays)}", type))


def some_index(builder, arrays, points, size):
    """A range along one axis of the points, a constant, or data; and its values."""
    axis, kind = RANDOM.integers(len(points)), RANDOM.integers(4)
    if kind < 2 and points[axis] <= size:
        trailing, start = len(points) - 1 - int(axis), -size * int(kind)
        values = np.arange(points[axis]).reshape((-1, *[1] * trailing)) + start
        return iota(builder, points[axis], trailing) + start, values
    values = RANDOM.integers(-size, size, [RANDOM.choice([1, n]) for n in points])
    is_constant = kind == 2
    return Tensor(builder, builder.constant(values)) if is_constant else given(
        builder, arrays, values
    ), values


def test_a_scatter_on_any_axes_is_numpys():
    for _ in range(200):
        builder, arrays = Builder(), []
        shape, points = (RANDOM.integers(1, 4, RANDOM.integers(1, n)).tolist() for n in (5, 4))
        axis, stop = sorted(RANDOM.choice(len(shape) + 1, 2, replace=False).tolist())
        pairs = [some_index(builder, arrays, points, size) for size in shape[axis:stop]]
        indices, places = zip(*pairs, strict=True)
        x, function = RANDOM.normal(size=shape), RANDOM.choice([None, "Add", "Max"])
        updates = RANDOM.normal(size=x[*[slice(None)] * axis, *places].shape)
        base, new = given(builder, arrays, x), given(builder, arrays, updates)
        graph = builder.finish([("y", scatters.scatter(base, axis, indices, new, function).node)])
        (wanted,) = released.ScatterTask(axis, function).run(x, updates, *places)
        np.testing.assert_array_equal(interpret(graph, graph.roots, arrays)[0], wanted, strict=True)


def test_axes_that_the_indices_only_count_along_are_not_indexed():
    builder, arrays = Builder(), []
    x, indices = (given(builder, arrays, np.zeros((2, n, 3), "i8")) for n in (9, 4))
    y = scatters.scatter_along_axis(x, indices, indices, 1)
    assert builder.nodes[y.node].op == lines.Scatter("none", 1)
    assert builder.nodes[y.node].inputs == (x.node, indices.node, indices.node)


@pytest.mark.parametrize("target", TARGETS)
def test_bincount_refuses_what_has_no_bin(target):
    program = st.compile(lambda x: np.bincount(x), [st.Spec("int64", ("n",))], target=target)
    for values in ([], [0], [3, 1, 3]):
        x = np.array(values, np.int64)
        np.testing.assert_array_equal(program(x), np.bincount(x), strict=True)
    for values in ([-1], [4, -2], [2**63 - 1], [2**62]):
        with pytest.raises(InputError, match=f"index {values[-1]} is out of range|more than any"):
            program(np.array(values))


@pytest.mark.parametrize("target", TARGETS)
def test_distinct_rows_of_any_width(target):
    def distinct(x):
        return np.unique(x, True, True, True, axis=0)

    program = st.compile(distinct, [st.Spec("float32", ("n", "w"))], target=target)
    for shape in ((0, 2), (1, 1), (3, 0), (40, 3), (200, 7)):
        x = RANDOM.choice(np.float32([-0.0, 0, 1, np.nan]), shape)
        for pair in zip(program(x), released.UniqueTask(False, False, True).run(x), strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_determinants_pivot(target):
    program = st.compile(model("float[b, n, n] x", "y = Det(x)"), target=target)
    awkward = [np.zeros((3, 3)), np.eye(3)[::-1], np.ones((3, 3)), np.diag([1e30, 1e30, 1e-30])]
    for x in (awkward, *(RANDOM.normal(size=(4, n, n)) for n in (0, 1, 2, 30))):
        x = np.array(x, np.float32)
        np.testing.assert_allclose(program(x), np.linalg.det(x), rtol=1e-5, strict=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("least", [", least", ""])
def test_suppression_is_greedy_in_each_class(least, target):
    inputs = "float[i, n, 4] boxes, float[i, c, n] scores, int64 most, float overlap, float least"
    built = model(inputs, f"y = NonMaxSuppression(boxes, scores, most, overlap{least})")
    program = st.compile(built, target=target)
    for sizes in ((1, 1, 0), (0, 2, 5), (2, 0, 5), (1, 1, 1), (2, 3, 90)):
        lows = RANDOM.random((sizes[0], sizes[2], 2), "f4")
        highs, scores = lows + RANDOM.random(lows.shape, "f4"), RANDOM.random(sizes, "f4").round(1)
        for most, threshold in ((-1, 0), (0, 0), (4, 0.5), (2**63 - 1, 0.2), (9, 2)):
            limits = np.array(most), np.array(0.3, "f4"), np.array(threshold, "f4")
            qualifies = (scores > limits[2]) | (not least)
            (wanted,) = released.SuppressTask().run(lows, highs, scores, qualifies, *limits[:2])
            found = program(np.concatenate([lows, highs], 2), scores, *limits)
            np.testing.assert_array_equal(found, wanted, strict=True)
