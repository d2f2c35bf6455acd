"""Each operation's type rule: what it gives, that its meaning agrees, and what it refuses."""

import dataclasses

import numpy as np
import pytest

from saturant.engine.language.vocabulary import COMPOSITES
from saturant.graph.dtypes import COMPUTED, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op, infer
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes.expr import evaluate_shape, symbol
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import Contraction, Encoding, TensorType

N = symbol("n")
PRODUCT = Contraction("mk", "kn", "mn")
LHS, RHS, RESULT = Encoding.lhs(PRODUCT), Encoding.rhs(PRODUCT), Encoding.result(PRODUCT)
FLIP = IndexMap.transpose((3, 2), (1, 0))
EPSILON = Scalar.of(1e-5, DType.f32)


def f32(*shape, encoding=None):
    return TensorType(DType.f32, shape, encoding)


def i64(*shape):
    return TensorType(DType.i64, shape)


def bools(*shape):
    return TensorType(DType.bool, shape)


ATTRIBUTES = {"axes": (1,), "epsilon": EPSILON}
ACTIVATIONS_AND_NORMS = [
    cls(*(ATTRIBUTES[field.name] for field in dataclasses.fields(cls)))
    for cls in COMPOSITES.values()
]

WELL_TYPED = [
    (core.Splat(EPSILON, (N, 2)), [], f32(N, 2)),
    (core.Index(IndexMap.identity((N,))), [], i64(N)),
    (core.Elementwise("Less"), [f32(N), f32(N)], bools(N)),
    (core.Elementwise("Where"), [bools(2), i64(2), i64(2)], i64(2)),
    (core.Cast(DType.i64), [f32(N)], i64(N)),
    (core.BitCast("f64"), [i64(N)], TensorType(DType.f64, (N,))),
    (core.View(IndexMap.transpose((N, 2), (1, 0))), [f32(N, 2)], f32(2, N)),
    (core.Reduce("Max", (0, 2)), [i64(0, N, 3)], i64(1, N, 1)),
    (core.Contract(Contraction("b1k", "nkb", "nb")), [f32(N, 1, 3), f32(2, 3, N)], f32(2, N)),
    (
        core.TiledContract(PRODUCT, RESULT),
        [f32(N, 3, encoding=LHS), f32(3, 2, encoding=RHS)],
        f32(N, 2, encoding=RESULT),
    ),
    (core.EncodedView(FLIP, RHS), [f32(3, 2)], f32(2, 3, encoding=RHS)),
    (core.DecodedView(FLIP), [f32(3, 2, encoding=RHS)], f32(2, 3)),
    (core.SetEncoding(RHS), [f32(3, 2)], f32(3, 2, encoding=RHS)),
    (core.UnsetEncoding(RHS), [f32(3, 2, encoding=RHS)], f32(3, 2)),
    (core.Gather(1), [f32(2, 3, 4), i64(N, 6)], f32(2, N, 6, 4)),
    (core.Concat(0), [f32(N, 2), f32(3, 2)], f32(N + 3, 2)),
    (core.Copy(0), [f32(N)], f32(N)),
    (named.Reshape((2 * N, 3)), [f32(N, 6)], f32(2 * N, 3)),
    (named.Transpose((2, 0, 1)), [f32(N, 2, 3)], f32(3, N, 2)),
    (named.Slice(1, 6, -3, 3), [f32(N, 7)], f32(N, 3)),
    (named.Broadcast((2, N, 3)), [f32(1, 3)], f32(2, N, 3)),
    (named.ReduceLogSumExp((1,)), [f32(N, 2)], f32(N, 1)),
    (named.MatMul(), [f32(N, 1, 2, 3), f32(4, 3, 6)], f32(N, 4, 2, 6)),
    (named.ReduceMean((0,)), [f32(N, 2)], f32(1, 2)),
    (named.Coarse(), [f32(N)], f32(N)),
    (named.Relu(), [i64(N)], i64(N)),
    *[(op, [f32(N, 2)] * op.arity(), f32(N, 2)) for op in ACTIVATIONS_AND_NORMS],
]

ILL_TYPED = [
    (core.Input(0, f32(-1)), [], "a size is negative"),
    (core.Constant("", f32(*[1] * 25)), [], "over the limit"),
    (core.Splat(EPSILON, ()), [f32()], "takes 0 operands"),
    (core.Index(IndexMap.identity((2, 2))), [], "one index"),
    (core.Elementwise("Add"), [f32(2), f32(1)], "the shapes differ"),
    (core.Elementwise("Add"), [f32(2), i64(2)], "the dtypes differ"),
    (core.Elementwise("Where"), [f32(), f32(), f32()], "the condition is not bool"),
    (core.Copy(0), [f32(3, 2, encoding=RHS)], "no encoded operand"),
    (core.Cast(DType.i64), [f32(3), f32(3)], "takes 1 operands"),
    (core.BitCast("i64"), [f32(3)], "another width"),
    (core.BitCast("u8"), [bools(3)], "cannot take those bits"),
    (core.Elementwise("Add"), [f32(3, 2), f32(3, 2, encoding=RHS)], "the encodings differ"),
    (core.DecodedView(IndexMap.identity((3,))), [f32(3)], "x is not encoded"),
    (core.EncodedView(IndexMap.identity((3,)), RHS), [f32(3)], "does not fit"),
    (core.View(IndexMap.identity((2,))), [f32(3)], "the map reads the shape"),
    (core.Reduce("Sub", (0,)), [f32(2)], "folds with one of"),
    (core.Reduce("And", (0,)), [f32(2)], "takes bool"),
    (core.Reduce("Add", (1, 0)), [f32(2, 2)], "not ascending"),
    (core.Contract(PRODUCT), [f32(2, 3), f32(4, 2)], "the sizes do not fit"),
    (core.Contract(PRODUCT), [f32(2), f32(2, 2)], "the ranks do not fit"),
    (core.Contract(Contraction("mk", "k", "")), [f32(2, 3), f32(3)], "'m' must be once each"),
    (core.TiledContract(PRODUCT, Encoding.image(3)), [f32(2, 3), f32(3, 2)], "does not fit"),
    (core.SetEncoding(RHS), [f32(3)], "does not fit"),
    (core.UnsetEncoding(RHS), [f32(3, 2, encoding=LHS)], "is not encoded as"),
    (core.Gather(0), [f32(2), f32(2)], "not integers"),
    (core.Gather(0), [f32(), i64()], "axes of rank 0"),
    (core.Concat(0), [f32(2, 3), f32(2, N)], "the other axes differ"),
    (core.Copy(0), [], "takes 1 operands"),
    (named.Reshape((4,)), [f32(2, 3)], "another element count"),
    (named.Transpose((0, 0)), [f32(2, 2)], "no axis order"),
    (named.Slice(0, 1, 2, 3), [f32(5)], "position 5 is outside"),
    (named.Slice(0, 0, 0, 1), [f32(5)], "the step is 0"),
    (named.Broadcast((3,)), [f32(N)], "cannot broadcast"),
    (named.MatMul(), [f32(3), f32(3, 2)], "rank 2 or more"),
    (named.MatMul(), [f32(2, 1, 3), f32(4, 3, 2)], "the sizes do not fit"),
    (named.ReduceLogSumExp((1,)), [f32(2)], "not ascending axes"),
    (named.ReduceMean((0,)), [i64(2)], "takes f32, f64"),
    (named.LayerNorm((0,), Scalar.of(0, DType.f64)), [f32(2)], "epsilon has another dtype"),
    (named.Coarse(), [f32(2), f32(2)], "takes 1 operands"),
    (named.Relu(), [bools(2)], "takes i8"),
    (named.Sigmoid(), [i64(2)], "takes f32, f64"),
    (named.LeakyRelu(), [f32(2), f32()], "the shapes or the dtypes differ"),
    *[(op, [bools(2, 2)] * op.arity(), "") for op in ACTIVATIONS_AND_NORMS],
]


def name_of(value):
    return value.name if isinstance(value, Op) else ""


def assert_meaning_fits(op, operands, result):
    symbols = {"n": 5}
    arrays = [np.ones(evaluate_shape(x.shape, symbols), x.dtype.numpy) for x in operands]
    value = np.asarray(op.evaluate(symbols, *arrays))
    assert (value.dtype, value.shape) == (result.dtype.numpy, evaluate_shape(result.shape, symbols))


@pytest.mark.parametrize(("op", "operands", "result"), WELL_TYPED, ids=name_of)
def test_type_rule_and_meaning_agree(op, operands, result):
    assert infer(op, operands) == result
    assert_meaning_fits(op, operands, result)


@pytest.mark.parametrize(("op", "operands", "cause"), ILL_TYPED, ids=name_of)
def test_a_refusal_names_the_operation_and_the_cause(op, operands, cause):
    with pytest.raises(ModelError, match=f"^{op.name}.*{cause}"):
        infer(op, operands)


def test_every_operation_is_in_both_tables():
    public = [x for module in (core, named) for name, x in vars(module).items() if name[0] != "_"]
    public = [x for x in public if isinstance(x, type)]
    every = {x for x in public if dataclasses.is_dataclass(x) and issubclass(x, Op)} - {
        named.Composite
    }
    assert {type(op) for op, *_ in ILL_TYPED} == every
    assert {type(op) for op, *_ in WELL_TYPED} == every - {core.Input, core.Constant}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_takes_just_its_dtypes(function):
    op = core.Elementwise(function.name)
    for dtype in COMPUTED:
        operands = [TensorType(dtype, (N,))] * function.arity
        if function.name == "Where":
            operands[0] = bools(N)
        if dtype in function.dtypes:
            assert_meaning_fits(op, operands, infer(op, operands))
        else:
            with pytest.raises(ModelError, match="takes"):
                infer(op, operands)


@pytest.mark.parametrize("name", [x.name for x in FUNCTIONS.values() if x.parity or x.rising])
def test_a_function_obeys_the_laws_in_its_row(name):
    function, sizes = FUNCTIONS[name], [0.0, *np.geomspace(1e-3, 30, 99), 1e300, np.inf]
    with np.errstate(all="ignore"):
        y = function.meaning(np.concatenate([np.negative(sizes[::-1]), sizes]))
    if function.parity:
        np.testing.assert_allclose(y[::-1], y * function.parity, rtol=1e-14)
    assert not function.rising or (y[:-1] <= y[1:]).all()
