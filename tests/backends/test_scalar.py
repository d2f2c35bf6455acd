"""The IR of every elementwise function, against its NumPy meaning."""

import ctypes
import itertools
import math
import re

import numpy as np
import pytest
from llvmlite import ir

from saturant.backends.cpu import host, jit
from saturant.backends.cpu.scalar import apply, constant, multiply_add, value_type
from saturant.backends.cpu.scalar.table import EMITTERS
from saturant.graph.dtypes import COMPUTED, FLOATS, HALVES, INTEGERS, DType, Scalar, cast
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.target import TARGETS

RUNNABLE = [target for target in TARGETS.values() if host.can_run(target)]
F32, F64, I64 = DType.f32, DType.f64, ir.IntType(64)

#: The most units in the last place by which a polynomial may miss the true value.
POLYNOMIALS = {"Exp": 1, "Expm1": 2.2, "Log": 1, "Log1p": 1, "Erf": 2.3, "Tanh": 2.6}
POLYNOMIALS |= {"Sin": 1, "Cos": 1, "Atan": 1}


def add_loop(module, name, emit, dtypes, result, lanes):
    """Define `name(count, out, *operands)`, which applies `emit` to `lanes` elements at a time."""
    signature = ir.FunctionType(ir.VoidType(), [I64] + [ir.PointerType()] * (len(dtypes) + 1))
    function = ir.Function(module, signature, name)
    count, out, *pointers = function.args
    entry, loop, done = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(loop)
    ir.IRBuilder(done).ret_void()
    builder = ir.IRBuilder(loop)
    i = builder.phi(I64)

    def address(pointer, dtype):
        return builder.gep(pointer, [i], source_etype=ir.IntType(8 * dtype.bytes))

    def load(pointer, dtype):
        stored = value_type(DType.u8 if dtype is DType.bool else dtype, lanes)
        value = builder.load(address(pointer, dtype), typ=stored, align=1)
        return builder.trunc(value, value_type(dtype, lanes))

    value = emit(builder, *map(load, pointers, dtypes))
    assert builder.block is loop
    assert value.type == value_type(result, lanes)
    if result is DType.bool:
        value = builder.zext(value, value_type(DType.u8, lanes))
    builder.store(value, address(out, result), align=1)
    following = builder.add(i, I64(lanes))
    i.add_incoming(I64(0), entry)
    i.add_incoming(following, loop)
    builder.cbranch(builder.icmp_signed("<", following, count), loop, done)


def native(target, emit, dtypes, result, lanes):
    """`emit` as a function of arrays."""
    module = jit.new_module(target, "test")
    add_loop(module, "loop", emit, dtypes, result, lanes)
    library = jit.link([jit.compile_module(module, target)], ["loop"])

    def run(*arrays):
        count = len(arrays[0])
        padded = [np.pad(array, (0, -count % lanes)) for array in arrays]
        out = np.empty(len(padded[0]), result.numpy)
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (len(arrays) + 1))
        prototype(library["loop"])(count, *(x.ctypes.data for x in (out, *padded)))
        return out[:count]

    return run


def typed(target, name, dtype, result=None):
    """A function's emitter, operand dtypes and result dtype."""
    dtypes = [dtype] if name == "Cast" else [dtype] * FUNCTIONS[name].arity
    if name == "Where":
        dtypes[0] = DType.bool
    result = result or (DType.bool if FUNCTIONS[name].predicate else dtype)
    return lambda b, *xs: apply(b, target, name, xs, dtype, result), dtypes, result


def dtypes_of(name):
    return [dtype for dtype in COMPUTED if dtype in FUNCTIONS[name].dtypes]


def samples(dtype):
    rng = np.random.default_rng(0)
    if dtype is DType.bool:
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype.numpy)
        small = np.array([*range(-3, 4), 7, 8, 15, 16, 31, 32, 63, 64, 65]).astype(dtype.numpy)
        ends = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype.numpy)
        return np.concatenate([small, ends, rng.integers(limits.min, limits.max, 12, dtype.numpy)])
    if dtype in HALVES:
        return np.arange(0, 1 << 16, 127, np.uint16).view(dtype.numpy)
    limits = np.finfo(dtype.numpy)
    edges = [0, math.inf, math.nan, limits.max, limits.smallest_normal, limits.smallest_subnormal]
    edges += [0.1, 0.5, 1, 1.5, 2, 2.5, 3, 88.7, 89, 100, 104, 180, 709.7, 710, 745, 1e4]
    powers = np.array([2.0**n for n in (7, 8, 15, 16, 23, 31, 32, 52, 63, 64)], dtype.numpy)
    sizes = np.concatenate([edges, powers, np.nextafter(powers, 0), rng.lognormal(0, 2, 12)])
    return np.concatenate([sizes, -sizes]).astype(dtype.numpy)


def meaning(name, *operands):
    with np.errstate(all="ignore"):
        return np.asarray(FUNCTIONS[name].meaning(*operands))


def assert_same(actual, expected, ulps=0, zero_signs=True):
    if expected.dtype.name == "bfloat16":  # NumPy's tests do not know its NaNs.
        assert actual.dtype == expected.dtype
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    if ulps:
        floor = ulps * np.finfo(actual.dtype).smallest_subnormal
        np.testing.assert_allclose(actual, expected, ulps * np.finfo(actual.dtype).eps, floor)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
    if actual.dtype.kind == "f" and zero_signs:
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def test_every_function_has_a_row():
    assert EMITTERS.keys() == FUNCTIONS.keys()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_matches_numpy_at_every_width(name):
    for target, dtype in itertools.product(RUNNABLE, dtypes_of(name)):
        emit, dtypes, result = typed(target, name, dtype)
        operands = [grid.ravel() for grid in np.meshgrid(*map(samples, dtypes))]
        scalar = native(target, emit, dtypes, result, 1)(*operands)
        ulps = 4 if dtype in FLOATS and FUNCTIONS[name].is_approximate else 0
        assert_same(scalar, meaning(name, *operands), ulps, name not in ("Max", "Min"))
        for lanes in (2, 16) if dtype in FLOATS else (8,):
            assert_same(native(target, emit, dtypes, result, lanes)(*operands), scalar)


@pytest.mark.parametrize("source", DType)
def test_casts_match_numpy(source):
    for target, result, lanes in itertools.product(RUNNABLE, DType, (1, 8)):
        run = native(target, *typed(target, "Cast", source, result), lanes)
        assert_same(run(samples(source)), cast(samples(source), result))


@pytest.mark.parametrize("target", [t for t in TARGETS.values() if t not in RUNNABLE], ids=str)
def test_other_processors_have_every_instruction(target):
    cases = [typed(target, name, dtype) for name in FUNCTIONS for dtype in dtypes_of(name)]
    cases += [typed(target, "Cast", a, b) for a in COMPUTED for b in COMPUTED]
    module = jit.new_module(target, "test")
    for number, (case, lanes) in enumerate(itertools.product(cases, (1, 8))):
        add_loop(module, f"loop{number}", *case, lanes)
    assert jit.compile_module(module, target)


def sweep(dtype, count):
    """Floats from every binade, and more of them where the functions bend or overflow."""
    rng = np.random.default_rng(1)
    anywhere = np.frombuffer(rng.bytes(count * dtype.bytes), dtype.numpy)
    spans = [rng.uniform(-limit, limit, count) for limit in (0.5, 2, 6.5, 110, 750)]
    return np.concatenate([anywhere[np.isfinite(anywhere)], *spans], dtype=dtype.numpy)


def worst_error(name, x, actual):
    """In units in the last place, against a wider dtype where there is one."""
    wider = np.float64 if x.dtype == np.float32 or name == "Erf" else np.longdouble
    true = meaning(name, x.astype(wider))
    with np.errstate(all="ignore"):
        rounded = true.astype(x.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(actual[~finite], rounded[~finite])
        errors = np.abs(actual - true)[finite] / np.spacing(np.abs(rounded[finite]))
    own_error = np.finfo(wider).eps == np.finfo(x.dtype).eps
    return float(errors.max(initial=0)) - own_error


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_are_accurate(name, dtype):
    x = sweep(dtype, 50_000)
    for target in RUNNABLE:
        actual = native(target, *typed(target, name, dtype), 8)(x)
        unfused = 0.5 * (target.name == "cpu:sse2")
        assert worst_error(name, x, actual) <= POLYNOMIALS[name] + unfused


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("name", ["Erf", "Tanh"])
def test_sigmoid_curves_reach_one_and_never_pass_it(name, dtype):
    target = host.host_target()
    x = np.linspace(3, 30, 100_000, dtype=dtype.numpy)
    values = native(target, *typed(target, name, dtype), 8)(x)
    assert values.max() == values[-1] == 1


@pytest.mark.parametrize("name", ["Div", "FloorDiv", "Mod", "Fmod"])
@pytest.mark.parametrize("dtype", [DType.i8, DType.i32, DType.i64, DType.u64])
def test_a_constant_divisor_needs_no_division(name, dtype):
    target, x = host.host_target(), samples(dtype)
    for number, lanes in itertools.product((0, -1, 7, -10, np.iinfo(dtype.numpy).min), (1, 8)):
        divisor = Scalar.of(number, dtype)

        def emit(builder, a, b=constant(divisor, lanes)):  # noqa: B008
            return apply(builder, target, name, [a, b], dtype, dtype)

        expected = meaning(name, x, np.full_like(x, divisor.array))
        assert_same(native(target, emit, [dtype], dtype, lanes)(x), expected)
        module = jit.new_module(target, "test")
        add_loop(module, "loop", emit, [dtype], dtype, lanes)
        assert not re.search(r"\t[isu]?div", jit.assembly(module, target))


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize(
    "scalar",
    [
        Scalar(F32, 0x7FA00001),
        Scalar(F64, 0xFFF0000000000123),
        Scalar.of(-0.0, F32),
        Scalar.of(2**64 - 1, DType.u64),
        Scalar.of(-128, DType.i8),
        Scalar.of(True, DType.bool),
    ],
    ids=str,
)
def test_constants_keep_their_bits(scalar, lanes):
    run = native(host.host_target(), lambda *_: constant(scalar, lanes), [F32], scalar.dtype, lanes)
    assert run(np.zeros(4, np.float32)).tobytes() == scalar.array.tobytes() * 4


@pytest.mark.parametrize("dtype", [F32, F64, DType.i8])
def test_multiply_add(dtype):
    a = np.arange(-20, 20).astype(dtype.numpy)

    def emit(builder, *operands):
        return multiply_add(builder, dtype, *operands)

    assert_same(native(host.host_target(), emit, [dtype] * 3, dtype, 4)(a, a, a), a * a + a)
