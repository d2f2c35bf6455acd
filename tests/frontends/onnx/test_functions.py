"""A model's own functions, sequences, and the less usual ways to write a graph."""

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.frontends.onnx import load
from tests.frontends.onnx.models import ints, model
from tests.frontends.running import assert_same, run

X = np.float32([-2, 1, 5])


def with_functions(body, *functions, opset=18):
    built = model("float[n] x", body)
    built.opset_import.add(domain="my", version=1)
    header = f'<domain: "my", opset_import: ["": {opset}, "my": 1]>'
    built.functions.extend(onnx.parser.parse_function(f"{header} {text}") for text in functions)
    return built


LEAK = "Leak<slope: float = 0.5>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"
TWICE = "Twice<s>(x) => (y, x2) { x2 = my.Leak<slope: float = @s>(x) y = my.Leak(x2) }"
LIMIT = "Limit(x, low, high) => (y) { y = Clip(x, low, high) }"
CHOOSE = """Choose<s>(x, c) => (y) { y = If(c) <
    then_branch = t () => (a) { a = LeakyRelu<alpha: float = @s>(x) },
    else_branch = e () => (b) { b = Neg(x) }> }"""
TWO = "two = Constant<value_float = 2.0>()"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = my.Leak(x)", [-1, 1, 5]),
        ("y = my.Twice<s = 2.0>(x)", [-2, 1, 5]),
        ("y = my.Twice(x)", [-0.5, 1, 5]),
        ('"", y = my.Twice<s = 3.0>(x)', [-6, 1, 5]),
        (f'{TWO} y = my.Limit(x, "", two)', [-2, 1, 2]),
        (f"{TWO} y = my.Limit(x, two)", [2, 2, 5]),
        (f"{TWO} s = ReduceSum(x) c = Less(two, s) y = my.Choose<s = 4.0>(x, c)", [-8, 1, 5]),
    ],
)
def test_calls(body, expected):
    graph = load(with_functions(body, LEAK, TWICE, LIMIT, CHOOSE))
    assert_same(run(graph, [X])[0], np.float32(expected))


def test_a_function_has_its_own_opset():
    built = with_functions("y = my.F(x)", "F(x) => (y) { y = Clip<min = 0.0>(x) }", opset=9)
    assert_same(run(load(built), [X])[0], np.float32([0, 1, 5]))


def test_overloads():
    built = with_functions(
        "y = my.F:b(x)", "F(x) => (y) { y = Abs(x) }", "F(x) => (y) { y = Neg(x) }"
    )
    built.functions[1].overload = "b"
    assert_same(run(load(built), [X])[0], -X)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = my.Leak<slop = 1.0>(x)", "Leak node 'y': the attribute 'slop' is not supported"),
        ("y = my.Leak(x, x)", "it has 2 inputs, but its function has 1"),
        ("y = my.Leak<slope = 1>(x)", "Leak node 'y': LeakyRelu node 'y': .* not of type FLOAT"),
        ("y = my.Again(x)", "functions call each other more than 32 deep"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(st.ModelError, match=message):
        load(with_functions(body, LEAK, "Again(x) => (y) { y = my.Again(x) }"))


def test_a_sequence_of_known_length():
    body = f"""{ints(two=2, last=-1, first=0)}
        s = SplitToSequence(x, two) end = SequenceAt(s, last) rest = SequenceErase(s)
        same = Identity(rest) turned = SequenceInsert(same, end, first)
        y = ConcatFromSequence<axis = 0>(turned) n = SequenceLength(turned)"""
    y, n = run(load(model("float[3] x", body, outputs="y n")), [X])
    assert (y.tolist(), n) == ([5, -2, 1], 2)
    y, n = run(load(model("float[n] x", body, outputs="y n")), [X])
    assert (y.tolist(), n) == ([5, -2, 1], 2)


def test_odd_names():
    names = ["0", "a b/c:0", 'x"); (panic', "名前", "%s{}"]
    built = model("float[3] x", "a = Neg(x) b = Abs(a) c = Add(a, b) y = Add(c, x)")
    rename = dict(zip("xabcy", names, strict=True))
    for node in built.graph.node:
        node.input[:], node.output[:] = (
            [rename[n] for n in ns] for ns in (node.input, node.output)
        )
    built.graph.input[0].name, built.graph.output[0].name = names[0], names[-1]
    assert_same(st.compile(built).run([names[-1]], {"0": X})[0], np.abs(X))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initialiser(indices):
    built = model("float[3] x", "y = Mul(x, w)")
    parts = map(onnx.numpy_helper.from_array, (np.float32([2, 3]), np.int64(indices)), "wi")
    built.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    assert_same(run(load(built), [X])[0], np.float32([[0, 2, 0], [0, 0, 15]]))


def test_an_old_opset_serves_for_operators_that_have_not_changed():
    assert_same(run(load(model("float[3] x", "y = Neg(x)", opset=6)), [X])[0], -X)
    with pytest.raises(st.ModelError, match="Add node 'y': opset 6 is not supported"):
        load(model("float[3] x", "y = Add(x, x)", opset=6))
