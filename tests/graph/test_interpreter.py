"""The interpreter, and the meanings that NumPy leaves open."""

import weakref

import numpy as np
import pytest

from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import InputError
from saturant.graph.interpreter import interpret, walk
from saturant.graph.ops import core
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType

N = symbol("n")


def evaluate(b, x, *inputs, **symbols):
    graph = b.finish([("y", x)])
    return interpret(graph, [graph.outputs[0].node], inputs, symbols)[0]


@pytest.mark.parametrize("n", [0, 1, 4])
def test_one_graph_serves_every_size(n):
    b = Builder()
    x = b.input("x", TensorType(DType.i64, (N,)))
    y = b.apply("Add", b.apply("Mul", x, b.size(N)), b.iota(N))
    assert evaluate(b, y, np.full(n, 2), n=n).tolist() == [2 * n + i for i in range(n)]


@pytest.mark.parametrize(
    ("function", "left", "right", "result"),
    [
        ("Div", [-7, 7, -128], [2, 0, -1], [-3, 0, -128]),
        ("FloorDiv", [-7, 7, -128], [2, 0, -1], [-4, 0, -128]),
        ("Mod", [-7, 7, -128], [2, 0, -1], [1, 0, 0]),
        ("Pow", [2, -1, 0, 2], [-1, -3, -1, 7], [0, -1, 0, -128]),
        ("ShiftLeft", [1, 1, 1], [7, 8, -1], [-128, 0, 0]),
        ("ShiftRight", [-8, -8, 8], [1, 9, -1], [-4, -1, 0]),
    ],
)
def test_integer_functions_are_total(function, left, right, result):
    b = Builder()
    operands = [b.constant(np.array(values, np.int8)) for values in (left, right)]
    assert evaluate(b, b.apply(function, *operands)).tolist() == result


def test_a_float_saturates_when_cast():
    b = Builder()
    x = b.constant(np.array([np.nan, -np.inf, -1.9, 1.9, 2.0**31], np.float32))
    assert evaluate(b, b.cast(x, DType.i32)).tolist() == [0, -(2**31), -1, 1, 2**31 - 1]


@pytest.mark.parametrize(("reducer", "result"), [("Add", 0), ("Mul", 1), ("Max", -np.inf)])
def test_an_empty_reduction_is_neutral(reducer, result):
    b = Builder()
    y = b.add(core.Reduce(reducer, (0,)), b.splat(5, DType.f32, (0,)))
    assert evaluate(b, y).tolist() == [result]


def test_a_bad_index_names_its_source():
    b = Builder()
    indices = b.input("i", TensorType(DType.i64, (2,)))
    b.source = "embed"
    y = b.add(core.Gather(0), b.constant(np.arange(3)), indices)
    assert evaluate(b, y, np.array([-3, 2])).tolist() == [0, 2]
    with pytest.raises(InputError, match="Gather 'embed': index -4 is out of range"):
        evaluate(b, y, np.array([-4, 2]))


def test_a_long_chain_holds_few_values_at_once():
    b = Builder()
    x = b.input("x", TensorType(DType.f32, (2,)))
    for _ in range(20_001):
        x = b.apply("Neg", x)
    seen = []
    for _, value in walk(b.finish([("y", x)]), [x], [np.ones(2, np.float32)], {}):
        seen.append(weakref.ref(value))
        assert len(seen) < 4 or seen[-3]() is None
    assert value.tolist() == [-1, -1]
