"""The builder shares equal nodes, broadcasts, and turns what it cannot prove into checks."""

import numpy as np
import pytest

from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.graph import Check
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core
from saturant.graph.sizes.arithmetic import floordiv, maximum, minimum
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType

N, M = symbol("n"), symbol("m")


def with_inputs(*shapes):
    b = Builder()
    return b, *(b.input(f"x{i}", TensorType(DType.f32, shape)) for i, shape in enumerate(shapes))


def test_equal_nodes_are_one():
    b, x, y = with_inputs((2,), (2,))
    assert b.apply("Sub", x, y) == b.apply("Sub", x, y) != b.apply("Sub", y, x)
    assert b.splat(0.0, DType.f32) != b.splat(-0.0, DType.f32)
    assert b.splat(np.nan, DType.f32) == b.splat(np.nan, DType.f32)


def test_a_step_that_changes_nothing_adds_no_node():
    b, x = with_inputs((N, 2))
    assert b.cast(x, DType.f32) == b.reshape(x, (N, 2)) == b.broadcast(x, (N, 2)) == x


def test_constants_are_named_by_content_and_copied():
    b, array = Builder(), np.arange(6, dtype=np.int32)
    first = b.constant(array)
    assert b.constant(array.astype(">i4")) == first
    assert len({first, b.constant(array.reshape(2, 3)), b.constant(array.view(np.uint32))}) == 3
    array[0] = 9
    held = b.constants[b.nodes[first].op.digest]
    assert held[0] == 0 and not held.flags.writeable


@pytest.mark.parametrize(
    ("values", "kind"),
    [([3.0, 3.0], core.Splat), ([], core.Splat), ([0.0, -0.0, 0.0], core.Constant)],
)
def test_a_constant_of_one_bit_pattern_is_a_splat(values, kind):
    b = Builder()
    node = b.nodes[b.constant(np.array(values))]
    assert (type(node.op), node.type.shape) == (kind, (len(values),))


def test_operands_broadcast():
    b, x, y = with_inputs((N, 1), (3,))
    assert b.shape(b.apply("Add", x, y)) == (N, 3)
    scaled = b.nodes[b.apply("Mul", y, b.splat(2, DType.f32))]
    assert isinstance(b.nodes[scaled.inputs[1]].op, core.Splat)
    assert b.finish([]).checks == ()


def test_shapes_that_cannot_broadcast_are_refused():
    b, x, y = with_inputs((2,), (N, 3))
    with pytest.raises(ModelError, match=r"the shapes \[2\] and \[n, 3\] do not broadcast"):
        b.apply("Add", x, y)


def test_an_unproven_equality_becomes_a_check():
    b, x, y = with_inputs((N,), (3,))
    b.source = "sum"
    assert b.shape(b.apply("Add", x, y)) == (3,)
    assert b.finish([]).checks == (Check(N, 3, True, "sum"),)


def test_an_inequality_is_proven_refused_or_checked():
    b = Builder()
    b.require_at_most(N, N + 1)
    b.require_at_most(N, M)
    with pytest.raises(ModelError, match="is more than"):
        b.require_at_most(N + 1, N)
    assert b.finish([]).checks == (Check(N, M, False, ""),)


def test_finishing_keeps_the_inputs_and_what_the_outputs_need():
    b, x, _ = with_inputs((N,), (M,))
    b.constant(np.arange(3))
    b.apply("Exp", x)
    b.source = "negate"
    y = b.apply("Neg", x)
    graph = b.finish([("y", y), ("again", y), ("same", x)])
    assert [node.op.name for node in graph.nodes] == ["Input", "Input", "Neg"]
    assert [port.node for port in graph.outputs] == [2, 2, 0]
    assert (graph.constants, graph.sources[2], graph.symbols) == ({}, ("negate",), ["m", "n"])
    assert "t2: f32[n] = Neg(t0)" in str(graph)


def test_a_size_that_is_at_most_one_stretches():
    first = minimum(N, 1)
    b, row, table = with_inputs((first, 3), (M, 3))
    graph = b.finish([("y", b.apply("Add", row, table))])
    assert graph.nodes[-1].type.shape == (M, 3)
    assert graph.checks == (Check(first, 1, True, ""),)


def test_the_last_row_stretches_whatever_the_size():
    rows = maximum(floordiv(N - 1, 2) + 1, 0)
    b, table = with_inputs((rows, 3))
    last = layout.slice_axis(Tensor(b, table), 0, -1, None)
    graph = b.finish([("y", b.apply("Div", table, last.node))])
    assert graph.checks == (Check(last.shape[0], 1, True, ""),)


def test_an_equality_is_checked_once():
    b = Builder()
    assert b.require_equal(N, M) == b.require_equal(M, N)
    assert len(b.finish([]).checks) == 1


@pytest.mark.parametrize("shape", [(3, 5), (4, 4), (300, 520)])
def test_the_transpose_of_an_earlier_matrix_shares_its_data(shape):
    b, matrix = Builder(), np.random.default_rng(0).standard_normal(shape)
    first = b.constant(matrix)
    node = b.nodes[b.constant(matrix.T)]
    assert (node.op.name, node.inputs, len(b.constants)) == ("Transpose", (first,), 1)
    assert b.constant(matrix) == first


def test_a_matrix_that_differs_in_one_bit_or_is_symmetric_is_no_transpose():
    b, matrix = Builder(), np.random.default_rng(0).standard_normal((300, 520))
    matrix[299, 519] = 0.0
    other = matrix.T.copy()
    other[519, 299] = -0.0
    assert {b.nodes[b.constant(x)].op.name for x in (matrix, other)} == {"Constant"}
    assert b.constant(np.eye(3)) == b.constant(np.eye(3))
