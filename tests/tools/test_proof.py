import itertools

import numpy as np
import pytest
import z3

import saturant as st
from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.language.vocabulary import elementwise_op
from saturant.graph.dtypes import COMPUTED, FLOATS, NUMBERS, DType, Scalar
from saturant.graph.ops.elementwise import FUNCTIONS, Function
from saturant.tools.generate.arrays import special_values
from saturant.tools.prove import bits, prove, reals
from saturant.tools.prove.bits import Bits
from saturant.tools.prove.reals import Reals


def attempt(text, promise="exact", seconds=60):
    book = builtin_rules().extended({"mine.egg": f"(rewrite {text} :ruleset {promise})"})
    return prove(book.rules[-1], book, seconds)


@pytest.mark.parametrize(
    ("text", "promise", "words"),
    [
        ("(Sub a (Neg b)) (Add a b)", "exact", "same bits up to NaN, for i8 i16 i32 i64 u8"),
        ("(Max a b) (Max b a)", "exact", "f32 f64; any shape"),
        ("(Add (Add a b) c) (Add a (Add b c))", "rounding", "equal over the reals"),
        ("(Mul (Exp a) (Exp b)) (Exp (Add a b))", "fast", "finite, for f32 f64"),
        ("(Abs c) c :when ((> (splat-value c) 0))", "exact", "i8"),
        ("(Abs x) x :when ((is-unsigned x))", "exact", "for u8 u16 u32 u64;"),
        ("(Slice k 0 1 (dim a k) (Concat k a b)) a", "exact", "ranks up to 3"),
        ("(Reshape s (Reshape t x)) (Reshape s x) :when ((= (rank x) 1))", "exact", "any extents"),
        ("(Unary f (View m x)) (View m (Unary f x))", "exact", "bool"),
    ],
)
def test_proved(text, promise, words):
    proof = attempt(text, promise)
    assert proof.status == "proved", proof.detail
    assert words in proof.detail


@pytest.mark.parametrize(
    ("text", "promise", "words"),
    [
        ("(Add (Add a b) c) (Add a (Add b c))", "exact", "c = "),
        ("(Neg (Sub a b)) (Sub b a)", "exact", "0.0 and the right side"),
        ("(Exp (Log x)) x", "rounding", "the left side is nan"),
        ("(Sub (Add a b) b) a", "rounding", "b = "),
        ("(Div x x) 1 :when ((is-integer x))", "fast", "x = 0:i8"),
        ("(Less (Abs x) 0) (Less x x) :when ((is-signed x))", "exact", "x = -128:i8"),
        ("(Div x 2) (ShiftRight x 1) :when ((is-integer x))", "exact", "x = -"),
        ("(Concat axis a b) (Concat axis b a)", "exact", "axis = 0"),
        (
            "(View m x) x :when ((= (domain m) (shape x)) (= (rank x) 1) (is-bool x))",
            "exact",
            "m = ",
        ),
        ("(Neg x) (Sqrt x)", "exact", "ill-typed"),
    ],
)
def test_refuted(text, promise, words):
    proof = attempt(text, promise)
    assert proof.status == "refuted", proof.detail
    assert words in proof.detail


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("(Cos (Neg x)) (Cos x)", 60), ("(Sqrt x) x :when ((is-integer x))", 60), ("(Neg x) x", 0)],
)
def test_what_is_not_shown_is_unknown(text, seconds):
    assert attempt(text, seconds=seconds).status == "unknown"


def test_other_rules_and_bad_limits():
    assert attempt("(MatMul a b) (MatMul b a)").status == "not applicable"
    with pytest.raises(st.OptionError):
        attempt("(Neg x) x", seconds=-1)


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
