"""Proofs trust the prover's account of operations and helpers. This holds it to the real ones."""

import itertools
import operator
import random
from functools import reduce

import numpy as np
import pytest
import z3

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.model import Sort
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.ops import row_steps
from saturant.graph.ops.base import infer
from saturant.graph.ops.elementwise import neutral
from saturant.graph.sizes.expr import fold
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import Contraction, Encoding, TensorType
from saturant.tools.prove.pattern import Hidden
from saturant.tools.prove.solving import EFFORT, SmtSolver
from saturant.tools.prove.tensors import elements, jagged
from saturant.tools.prove.tensors.attributes import (
    GROUPS,
    LEAST_RANK,
    AxisList,
    SymbolicContraction,
)
from saturant.tools.prove.tensors.elements import Spot, SymbolicTensor, Uniform, Whole
from saturant.tools.prove.tensors.helpers import SPECIFICATIONS
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.maps import SymbolicMap
from saturant.tools.prove.tensors.operations import MEANINGS, Building
from saturant.tools.prove.tensors.vectors import Vector, all_of, either, greater_of, lesser_of

FUNCTIONS = {"Add": operator.add, "Mul": operator.mul, "Max": greater_of, "Sub": operator.sub}
ROW_VARIABLES = {"n": jagged.LENGTH, "p": jagged.PARAMETER, "j": jagged.POSITION}


def looked_up(array, index):
    found = 0
    for at in np.ndindex(array.shape):
        there = all_of(*(index(k) == i for k, i in enumerate(reversed(at))))
        found = either(there, int(array[at]), found)
    return found


def in_row_terms(size):
    def value_of(atom):
        if atom.key in ROW_VARIABLES:
            return ROW_VARIABLES[atom.key]
        return {"min": lesser_of}[atom.function](*map(in_row_terms, atom.operands))

    return fold(size, value_of)


def describe(logic, number, encoding):
    axes = [axis for group in encoding.groups for axis in group]
    logic.assume(number != 0, LEAST_RANK(number) == max(axes, default=-1) + 1)
    logic.assume(*(GROUPS(number, axis) == (axis in axes) for axis in range(-1, 8)))
    return number


def lifted(logic, sort, x):
    """A real value, as the prover holds it."""
    if sort is Sort.Tensor:
        return SymbolicTensor(
            logic.number().sexpr(),
            Vector.of(*x.shape),
            lambda at: Whole(None, looked_up(x, at.index)),
            describe(logic, logic.number(), x.encoding) if getattr(x, "encoding", None) else 0,
        )
    if sort is Sort.Map:
        arrays = x.positions({})
        shapes = Vector.of(*x.domain), Vector.of(*x.source)
        return SymbolicMap(logic, *shapes, lambda i: Vector.of(*(looked_up(a, i) for a in arrays)))
    lifts = {
        Sort.Shape: lambda: Vector.of(*x),
        Sort.Axes: lambda: AxisList.of(logic, Vector.of(*x)),
        Sort.Contraction: lambda: SymbolicContraction.of(x),
        Sort.Encoding: lambda: describe(logic, logic.number(), x),
        Sort.Function: lambda: elements.function_named(x),
        Sort.Scalar: lambda: Uniform(None, None, int(x.value)),
        Sort.Step: lambda: jagged.SymbolicStep(in_row_terms(x.length), in_row_terms(x.index)),
    }
    return lifts.get(sort, lambda: x)()


def computed(logic, x):
    """An element of integers."""
    if isinstance(x, Whole | Uniform):
        return x.number
    if isinstance(x, elements.Either):
        return either(x.condition, *(computed(logic, arg) for arg in x.args))
    if isinstance(x, elements.Applied):
        return FUNCTIONS[x.function.value](*(computed(logic, arg) for arg in x.args))
    start = int(neutral(x.function.value, DType.i64).value)
    if isinstance(x, elements.Neutral):
        return start
    sizes = [n if isinstance(n, int) else 4 for n in x.extents.numbers]
    points = (Vector.of(*at) for at in np.ndindex(*sizes))
    terms = (either(logic.inside(j, x.extents), computed(logic, x.body(j)), start) for j in points)
    return reduce(FUNCTIONS[x.function.value], terms, start)


def numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape)


ROWS, SEVEN = np.array([0, 3, 3, 5]), Scalar.of(7, DType.i64)
TURN = IndexMap.transpose((2, 3), (1, 0))
BATCHED = Contraction("b1km", "nbk", "mbn")
OPERATIONS = [
    ("Splat", SEVEN, (2, 1)),
    ("Index", IndexMap.slice((9,), 0, 7, -2, 3)),
    ("Binary", "Sub", numbers(2, 2), numbers(4).reshape(2, 2)),
    ("View", TURN, numbers(2, 3)),
    ("FromPanels", IndexMap.reshape((3, 2), (6,)), TURN, numbers(2, 3)),
    ("Transpose", (1, 2, 0), numbers(1, 2, 3)),
    ("Broadcast", (2, 2, 3), numbers(2, 1)),
    ("Slice", 1, 4, -2, 2, numbers(2, 5)),
    ("Reshape", (3, 1, 2), numbers(2, 3)),
    ("Reshape", (2, 2, 2), numbers(4, 2)),
    ("Window", (2,), (2,), (3,), numbers(1, 2, 7)),
    ("Concat", 1, numbers(2, 1, 1), numbers(2, 2, 1)),
    ("Reduce", "Max", (0, 2), numbers(2, 3, 2)),
    ("Reduce", "Mul", (1,), numbers(2, 0)),
    ("Contract", BATCHED, numbers(2, 1, 3, 2), numbers(1, 2, 3)),
    ("MatMul", numbers(2, 1, 1, 3), numbers(2, 3, 2)),
    ("MatMul", numbers(1, 2), numbers(2, 2, 1)),
    ("Conv", (2, 1), (1, 2), 1, numbers(1, 2, 4, 3), numbers(2, 2, 2, 2)),
    ("Conv", (1,), (1,), 2, numbers(2, 4, 2), numbers(4, 2, 2)),
    ("Gather", 1, numbers(2, 3, 1), np.array([[2, -3], [0, -1]])),
    ("Gather", 0, numbers(3, 2), np.array(1)),
    ("Pad", "constant", (1, -1), (0, 2), numbers(1, 3), np.array(5)),
    ("Tile", (2, 2), numbers(1, 3)),
    ("MaxPool", (2,), (2,), (1,), (1,), (1,), numbers(1, 2, 4)),
    ("Head", row_steps.DROP, np.array([3, 0, 2]), np.array([1, 4, -2])),
    (
        "Take",
        row_steps.FLIPS["flip_before"],
        3,
        ROWS,
        np.array([0, 2, 2, 3]),
        np.array([2, 5, 1]),
        numbers(5),
    ),
    ("Fit", SEVEN, 6, ROWS, np.array([0, 2, 4, 6]), numbers(5)),
    ("Positions", 5, ROWS),
    ("Pool", "Add", ROWS, numbers(5, 2)),
]


@pytest.mark.parametrize("case", OPERATIONS, ids=lambda case: case[0])
def test_an_operation_has_its_numpy_meaning(case):
    name, *args = case
    symbol, solver = vocab.TABLES[name], SmtSolver(EFFORT)
    count = len(args) - symbol.sorts.count(Sort.Tensor)
    op, arrays = symbol.call(*args[:count]), args[count:]
    infer(op, [TensorType(DType.i64, x.shape) for x in arrays])
    expected, logic = op.evaluate({}, *arrays), Logic(solver, bound=6)
    values = map(lambda sort, x: lifted(logic, sort, x), symbol.sorts, args)
    result = MEANINGS[name](Building(logic, None, True, logic.assume, []), *values)
    assert logic.holds(logic.equal(result.shape, Vector.of(*expected.shape)))
    for at in np.ndindex(expected.shape):
        with logic.assuming():
            element = computed(logic, result.read(Spot(Vector.of(*at))))
            assert logic.holds(element == int(expected[at])), at
            assert solver.example(logic.facts) is not None


SHAPES = [(), (3,), (1, 3), (2, 3), (3, 2), (0, 3), (2, 1, 3), (1, 2, 3), (1, 3, 2), (2, 2, 2)]
ARGUMENTS = {
    Sort.Number: [-2, -1, 0, 1, 1, 2, 3],
    Sort.Shape: SHAPES,
    Sort.Tensor: [
        *(TensorType(DType.f32, shape) for shape in SHAPES),
        TensorType(DType.f32, (2, 3), Encoding("rhs", (), (0,), (1,))),
    ],
    Sort.Axes: [(), (0,), (1,), (1,), (2,), (0, 1), (1, 0), (0, 2), (1, 2, 0)],
    Sort.Encoding: [Encoding("activation", (), (0,), (1,)), Encoding.image(3)],
    Sort.Contraction: [Contraction("mk", "kn", "mn"), Contraction("1mk", "bkn", "bmn"), BATCHED],
    Sort.Step: [row_steps.DROP],
    Sort.Map: [
        TURN,
        IndexMap.identity((2, 3)),
        IndexMap.reshape((2, 3), (3, 2)),
        IndexMap.broadcast((3,), (2, 3)),
        IndexMap.broadcast((2, 1), (1, 2, 3)),
        IndexMap.slice((2, 3), 0, 1, -1, 2),
        IndexMap((2,), (4,), (3,)),
    ],
}
#: These give a step's own variables, which the operations above are tested with.
OF_STEPS = ("step", "step-length", "step-index", "row-length", "row-parameter", "row-position")


def answered(symbol, count=12):
    """Arguments for which a real helper answers, and its answers."""
    sorts = symbol.sorts * (2 if symbol.variadic else 1)
    choices = list(itertools.product(*(ARGUMENTS[sort] for sort in sorts)))
    random.Random(0).shuffle(choices)
    for args in choices:
        try:
            answer = symbol.call(*args)
        except (ArithmeticError, LookupError, ValueError):
            continue
        if (
            answer is not None
            and answer is not False
            and min(getattr(answer, "domain", (0,)) or (0,)) >= 0
        ):
            yield list(zip(sorts, args, strict=True)), answer
            if not (count := count - 1):
                return


def agreement(logic, sort, own, real):
    """That the prover's answer is the real one."""
    if sort is None:
        return own
    if sort is Sort.Shape:
        return logic.equal(own, Vector.of(*real))
    if sort is Sort.Axes:
        in_order = own.ordered is None or logic.equal(own.ordered, Vector.of(*real))
        return all_of(in_order, *(own.has(axis) == (axis in real) for axis in range(-2, 6)))
    if sort is Sort.Encoding:
        return describe(logic, own, real) != 0
    if sort is Sort.Contraction:
        other = SymbolicContraction.of(real)
        pairs = [(a.letters, b.letters) for a, b in ((own.lhs, other.lhs), (own.rhs, other.rhs))]
        kept = [
            [Vector(x.length, lambda k, x=x: greater_of(x(k), -2)) for x in pair] for pair in pairs
        ]
        return all_of(own.rank == other.rank, *(logic.equal(*pair) for pair in kept))
    if sort is not Sort.Map:
        return own == real
    other = lifted(logic, sort, real)
    points = [Vector.of(*at) for at in np.ndindex(*real.domain)]
    shapes = logic.equal(own.domain, other.domain), logic.equal(own.source, other.source)
    return all_of(*shapes, *(logic.equal(own(at), other(at)) for at in points))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(SPECIFICATIONS).difference(OF_STEPS)))
def test_a_helper_is_specified_as_it_answers(name):
    symbol, solver, compared = HELPERS[name], SmtSolver(EFFORT), 0
    for args, answer in answered(symbol):
        logic = Logic(solver, bound=6)
        values = [lifted(logic, sort, x) for sort, x in args]
        try:
            own = SPECIFICATIONS[name](logic, *values)
        except Hidden:
            continue
        logic.assume(agreement(logic, symbol.result, own, answer))
        for (sort, real), value in zip(args, values, strict=True):
            for at in np.ndindex(*real.domain) if sort is Sort.Map else ():
                value(Vector.of(*at))
        assert solver.example([z3.BoolVal(True), *logic.facts]) is not None, args
        compared += 1
    assert compared
