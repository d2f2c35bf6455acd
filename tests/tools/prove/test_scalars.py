"""The solver's account of elementwise functions, against NumPy."""

import itertools

import numpy as np
import pytest
import z3

from saturant.engine.language.vocabulary import elementwise_op
from saturant.graph.dtypes import COMPUTED, FLOATS, INTEGERS, NUMBERS, DType, Scalar
from saturant.graph.ops.elementwise import FUNCTIONS, Function
from saturant.tools.generate.arrays import special_values
from saturant.tools.prove.scalars import bits, integers, reals
from saturant.tools.prove.scalars.bits import Bits
from saturant.tools.prove.scalars.integers import Integers
from saturant.tools.prove.scalars.reals import Reals

DEFINED_BY_OTHERS = ("Max", "Min", "Greater", "GreaterOrEqual", "Sqrt")
ENCODINGS = [
    (Bits, DType.i8, bits._SIGNED),
    (Bits, DType.u16, bits._UNSIGNED),
    (Bits, DType.f32, bits._FLOATS),
    (Reals, DType.f64, reals._ALGEBRAIC),
]


@pytest.mark.parametrize(("meaning", "dtype"), [row[:2] for row in ENCODINGS])
def test_a_function_without_an_encoding_is_uninterpreted(meaning, dtype, monkeypatch):
    row = Function("Heaviside", 1, NUMBERS, lambda a: np.heaviside(a, 0.5), 2, "a step")
    monkeypatch.setitem(FUNCTIONS, row.name, row)
    algebra = meaning()
    x, y = (algebra.apply(row.name, dtype, algebra.number(n, dtype)) for n in (2, 3))
    for claim in (algebra.same(x, y), z3.Not(algebra.same(x, y))):
        assert z3.Solver().check(*algebra.facts, claim) == z3.sat


@pytest.mark.parametrize(("meaning", "dtype", "table"), ENCODINGS)
def test_encodings_agree_with_numpy(meaning, dtype, table):
    values = [-0.0, 0.0, 0.5, -2.0, np.inf, -np.inf, np.nan]
    scalars = [Scalar.of(x, dtype) for x in values]
    if dtype not in FLOATS:
        scalars = list({Scalar.of(x, dtype) for x in (3, *special_values(dtype))})
    rows = [(f.name, f.arity) for f in FUNCTIONS.values() if dtype in f.dtypes and f.arity < 3]
    for function, arity in rows + [(to, 1) for to in COMPUTED if meaning is Bits]:
        if isinstance(function, str) and function not in {*table, *DEFINED_BY_OTHERS}:
            continue
        algebra, same = meaning(), []
        for args in itertools.product(scalars, repeat=arity):
            if function == "Sqrt" and meaning is Reals and args[0].value == 0.5:
                continue
            if function in ("Max", "Min") and not any(x.value for x in args):
                continue
            with np.errstate(all="ignore"):
                value = elementwise_op(function).evaluate({}, *(x.array for x in args))
            expected = algebra.constant(Scalar.of(value, DType.of(value.dtype)))
            encoded = algebra.apply(function, dtype, *map(algebra.constant, args))
            same.append(algebra.same(encoded, expected))
        assert z3.Solver().check(*algebra.facts, z3.Not(z3.And(same))) == z3.unsat, function


@pytest.mark.parametrize("dtype", [DType.i8, DType.u64])
def test_whole_numbers_wrap_and_divide_as_in_numpy(dtype):
    limits = np.iinfo(dtype.numpy)
    values = [np.array(x).astype(dtype.numpy) for x in (limits.min, limits.max, 0, -1, 7)]
    for function in (*integers.DIVISIONS, "Mul", "Sub", "Abs", *INTEGERS):
        algebra, op, same = Integers(), elementwise_op(function), []
        for args in itertools.product(values, repeat=op.arity()):
            with np.errstate(all="ignore"):
                expected = int(op.evaluate({}, *args))
            same.append(algebra.apply(function, dtype, *map(z3.IntVal, map(int, args))) == expected)
        assert z3.Solver().check(*algebra.facts) == z3.sat
        assert z3.Solver().check(*algebra.facts, z3.Not(z3.And(same))) == z3.unsat, function


@pytest.mark.parametrize("exponent", [2, -1, 0.5])
def test_the_known_powers_are_numpys(exponent):
    algebra, y = Bits(), np.float32(exponent)
    for x in np.float32([-0.0, 0.0, 0.1, 3, -2, 1e30, np.inf, -np.inf, np.nan]):
        with np.errstate(all="ignore"):
            expected = FUNCTIONS["Pow"].meaning(np.array(x), np.array(y))
        power = algebra.apply("Pow", DType.f32, *(algebra.number(n, DType.f32) for n in (x, y)))
        assert z3.is_true(z3.simplify(power == algebra.number(expected, DType.f32))), x


def test_the_one_function_of_three_is_a_choice():
    """The prover splits a `Ternary` into cases without asking which function it is."""
    assert [f.name for f in FUNCTIONS.values() if f.arity == 3] == ["Where"]
