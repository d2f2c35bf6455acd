"""Generated programs are varied, and their ranges admit every right result and few wrong ones."""

import math

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from saturant.engine.tolerance.compare import assert_all_match, assert_matches
from saturant.engine.tolerance.estimates import EITHER_ZERO, Estimate
from saturant.graph.dtypes import FLOATS, DType, Scalar
from saturant.graph.graph import Node
from saturant.graph.interpreter import interpret
from saturant.graph.ops import core, named
from saturant.graph.ops.base import infer
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes.expr import as_atom
from saturant.graph.types import TensorType
from saturant.tools.generate.draft import Unpredictable, predict
from saturant.tools.generate.strategies import dtypes, programs, shapes, tensors

any_program = st.booleans().flatmap(lambda special: programs(special=special))


def f32(*values):
    return np.array(values, np.float32)


def symbols_in(graph, feeds):
    found = {}
    for port in graph.inputs:
        sizes = zip(graph.nodes[port.node].type.shape, feeds[port.name].shape, strict=True)
        found |= {as_atom(size).name: n for size, n in sizes if not isinstance(size, int)}
    return found


def reference(graph, feeds):
    inputs = [feeds[port.name] for port in graph.inputs]
    return interpret(graph, [port.node for port in graph.outputs], inputs, symbols_in(graph, feeds))


def variant(graph, feeds, evaluate):
    """The outputs when `evaluate(node, symbols, operands)` computes each operation."""
    symbols, values = symbols_in(graph, feeds), []
    for node in graph.nodes:
        if isinstance(node.op, core.Input):
            value = feeds[graph.inputs[node.op.position].name]
        elif isinstance(node.op, core.Constant):
            value = graph.constants[node.op.digest]
        else:
            with np.errstate(all="ignore"):
                value = evaluate(node, symbols, [values[x] for x in node.inputs])
                value = np.asarray(value, node.type.dtype.numpy)
        values.append(value)
    return [values[port.node] for port in graph.outputs]


def rounded_otherwise(node, symbols, operands):
    """As right as the reference: it folds backwards, uses f64, and picks the other zero."""
    op = node.op
    if node.type.dtype not in FLOATS or isinstance(op, core.Cast | core.Gather):
        return op.evaluate(symbols, *operands)
    if isinstance(op, core.Reduce):
        return op.evaluate(symbols, np.flip(operands[0], op.axes))
    if op.name in ("Max", "Min"):
        return op.evaluate(symbols, *operands[::-1])
    if op.name not in ("FloorDiv", "Mod"):
        operands = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands]
    return op.evaluate(symbols, *operands)


@given(st.data(), dtypes(), shapes(), st.booleans())
def test_tensors_have_their_type(data, dtype, shape, special):
    array = data.draw(tensors(dtype, shape, special))
    assert (array.dtype, array.shape) == (dtype.numpy, shape)
    assert special or np.isfinite(array).all()


@settings(max_examples=settings().max_examples * 2)
@given(any_program)
def test_right_results_are_admitted(case):
    assert not case.graph.checks
    case.check(lambda feeds: reference(case.graph, feeds))
    case.check(lambda feeds: variant(case.graph, feeds, rounded_otherwise))


def test_programs_are_varied_and_their_ranges_narrow():
    cases = []
    settings(max_examples=300)(given(programs())(lambda case: cases.append(case)))()
    nodes = [node for case in cases for node in case.graph.nodes]
    names = {node.op.name for node in nodes}
    wanted = {"Cast", "Splat", "Constant", "Index", "Reduce", "Contract", "Gather", "Concat"}
    assert names >= wanted | {"MatMul", "Reshape", "Transpose", "Slice", "Broadcast", "Softmax"}
    assert len(names & FUNCTIONS.keys()) > len(FUNCTIONS) / 2
    assert len({node.type.dtype for node in nodes}) > len(DType) / 2
    assert {0, 1} <= {size for node in nodes for size in node.type.shape}
    assert any(len(case.runs) == 2 for case in cases)
    assert np.median([len(case.graph.nodes) for case in cases]) >= 10

    outputs = [x for case in cases for x in case.runs[0].expected if x.value.dtype.kind == "f"]
    widths = [x.radii.max() / np.abs(x.value).max() for x in outputs if x.value.any()]
    assert np.median(widths) < 1e-5


@pytest.mark.parametrize("faulty", ["MatMul", "Mul"])
def test_a_small_fault_is_found_and_shrunk(faulty):
    def evaluate(node, symbols, operands):
        value = node.op.evaluate(symbols, *operands)
        return value * 1.001 if node.op.name == faulty and node.type.dtype in FLOATS else value

    def fails(case):
        try:
            case.check(lambda feeds: variant(case.graph, feeds, evaluate))
        except AssertionError:
            return True
        return False

    phases = [Phase.generate, Phase.shrink]
    case = find(programs(), fails, settings=settings(phases=phases))
    assert len(case.graph.nodes) <= 12
    assert f"= {faulty}(" in repr(case)


def test_a_changed_input_is_reported():
    case = find(programs(), lambda case: case.runs[0].feeds["x0"].size)

    def careless(feeds):
        outputs = [output.copy() for output in reference(case.graph, feeds)]
        feeds["x0"][...] = 99
        return outputs

    with pytest.raises(AssertionError, match="the input 'x0' was changed"):
        case.check(careless)


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        (f32(1, 0, 5), r"1 of 3 elements: \[2\] is 5.0, but should be nan exactly"),
        (f32(1, -0.0, math.nan), r"\[1\] is -0.0, but should be 0.0 exactly"),
        (f32(math.nan, 1, math.nan), r"2 of 3 elements: \[0\] is nan, but should be 1.0 to within"),
        (f32(1.6, 0, math.nan), r"is 1.6, but should be 1.0 to within 0.5"),
        (f32(1, 0), r"is float32\[2\], but should be float32\[3\]"),
        (np.zeros(3), r"is float64\[3\]"),
    ],
)
def test_a_mismatch_is_described(actual, message):
    expected = Estimate(f32(1, 0, math.nan), np.array([0.5, 0, 0]))
    assert_matches(f32(1.5, 0, -math.nan), expected)
    with pytest.raises(AssertionError, match=message):
        assert_matches(actual, expected)


def test_large_integers_are_compared_exactly():
    expected = [Estimate(np.array(2**62))]
    with pytest.raises(AssertionError, match="output 0 is wrong"):
        assert_all_match([np.array(2**62 + 1)], expected)
    with pytest.raises(AssertionError, match="there are 0 outputs"):
        assert_all_match([], expected)


def predicted(op, operands, exact=True):
    types = [TensorType(DType.of(x.value.dtype), x.value.shape) for x in operands]
    nodes = [Node(core.Input(at, x), (), x) for at, x in enumerate(types)]
    nodes.append(Node(op, tuple(range(len(types))), infer(op, types)))
    return predict(nodes, len(types), operands, {}, exact)


def near(value):
    return Estimate(f32(value), np.array([1e-4]))


def exactly(*values):
    return Estimate(f32(*values))


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        (core.Elementwise("Less"), [near(1), exactly(1)]),
        (core.Elementwise("Equal"), [near(1), exactly(1.00005)]),
        (core.Elementwise("Mod"), [near(3), exactly(1)]),
        (core.Elementwise("Div"), [exactly(1), Estimate(f32(0), np.array([EITHER_ZERO]))]),
        (core.Elementwise("Sqrt"), [near(0)]),
        (core.Elementwise("Tan"), [near(math.pi / 2)]),
        (core.Cast(DType.i32), [near(2)]),
        (core.Reduce("Add", (0,)), [exactly(3e38, 3e38, -3e38)]),
        (core.Reduce("Mul", (0,)), [exactly(1e30, 1e30, 1e-30)]),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_a_result_that_hangs_on_rounding_is_refused(op, operands):
    with pytest.raises(Unpredictable):
        predicted(op, operands)


def test_exact_math_leaves_room_only_for_a_fused_product():
    add, operands = core.Elementwise("Add"), [exactly(0.1), exactly(-0.1)]
    assert not predicted(add, operands).radii.any()
    assert predicted(add, [x._replace(fusable=True) for x in operands]).radii.all()
    assert predicted(add, operands, exact=False).radii.all()


def test_cancellation_widens_a_normalisation():
    op = named.LayerNorm((0,), Scalar.of(1e-5, DType.f32))
    calm, offset = (predicted(op, [exactly(n, n + 1, n + 3)]) for n in (0, 1000))
    assert calm.radii.max() < 1e-5 < 1e-4 < offset.radii.max()


def test_a_sigmoid_may_be_denormal_where_its_exponential_overflows():
    assert_matches(f32(math.exp(-99)), predicted(named.Sigmoid(), [exactly(-99)]))
