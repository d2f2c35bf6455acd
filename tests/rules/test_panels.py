"""Weights that products decode from panels, and the products of bytes that `Coarse` permits."""

import os
import pickle

import numpy as np
import pytest

import saturant as st
from saturant.backends.cpu import host
from saturant.driver import pipeline
from saturant.driver.options import Options
from saturant.graph.substitution import Substitution
from saturant.graph.target import EXTENDED_TARGETS, TARGETS
from saturant.lowering.codes import CodeLayout
from saturant.lowering.ir import DecodingPhase
from tests import emulation

RANDOM = np.random.default_rng(0)
KNOWN = TARGETS | EXTENDED_TARGETS
LEVELS = np.int8([-127, -88, -67, -50, -36, -23, -12, 0, 10, 20, 31, 43, 56, 71, 92, 127])
COLUMNS = 1043


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def stored(name, depth=512, columns=COLUMNS):
    """Any bytes with small scales, and a function that decodes them."""
    encoding = st.encoding(name)
    format, blocks = encoding._format, columns * depth // encoding.block
    fields = format.split(RANDOM.integers(256, size=blocks * encoding.block_bytes, dtype=np.uint8))
    fields = [(normal(*x.shape) / 64).astype(x.dtype) if x.dtype.kind == "f" else x for x in fields]
    data = format.join(fields).reshape(columns, -1)
    return data, lambda coarse=False: encoding.decode(data, coarse=coarse)


def rounded(x, block=32):
    blocks = x.reshape(*x.shape[:-1], -1, block)
    step = np.maximum(np.abs(blocks).max(-1, keepdims=True) * np.float32(1 / 127), 1.2e-38)
    return (np.rint(blocks * (1 / step)) * step.astype(float)).reshape(x.shape)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def planned(function, *inputs, **options):
    """A program, and whether each phase that decodes its weights multiplies bytes."""
    plan = st.saturate(function, inputs or None, threads=2, **options).extract()
    phases = (phase for routine in plan.scheduled.lowered.routines for phase in routine.phases)
    return plan.compile(), [bool(x.narrow) for x in phases if isinstance(x, DecodingPhase)]


@pytest.mark.parametrize("bits", range(1, 9))
def test_codes_take_their_bits_and_come_back(bits):
    codes = RANDOM.integers(1 << bits, size=(70, 21), dtype=np.uint8)
    layout = CodeLayout(70, 21, bits, 8)
    layout.pack_into(packed := np.empty(layout.bytes, np.uint8), codes)
    assert packed.nbytes == layout.bytes == 96 * 24 * bits // 8
    np.testing.assert_array_equal(layout.unpack(packed.reshape(-1)), codes)


@pytest.mark.parametrize(
    "name",
    ["q4_k", "q6_k"]
    + [pytest.param(x, marks=pytest.mark.slow) for x in ("q4_0", "q5_0", "q8_0", "q5_k")],
)
@pytest.mark.parametrize("coarse", [False, True])
def test_one_program_serves_any_rows_and_rounds_only_where_permitted(name, coarse):
    data, decode = stored(name, columns=128)
    rows = st.Spec(np.float32, ("rows", 512))
    program, phases = planned(lambda x: x @ decode(coarse).T, rows)
    assert phases == [coarse]
    assert program.plan.summary.constant_bytes <= 1.05 * data.nbytes
    for x in map(normal, (1, 2, 5, 6, 7, 50), [512] * 6):
        left = rounded(x, 16 if name == "q6_k" else 32) if coarse else x
        assert error(program(x), left @ decode().T.astype(float)) < 2e-6
    assert program(normal(0, 512)).shape == (0, 128)


def test_products_that_differ_in_width_and_epilogue_share_their_sums():
    (_, narrow), (_, wide) = stored("q4_0", 64, 192), stored("q4_0", 64, 128)

    def both(x, y):
        return x @ narrow().T, np.maximum(y @ wide().T, 0)

    for _ in range(2):
        program = st.compile(both, (st.Spec(np.float32, ("rows", 64)),) * 2)
        assert len(program.executable.objects) == program.plan.summary.distinct_kernels + 1
        for x, y in (normal(2, rows, 64) for rows in (1, 5, 14)):
            for actual, expected in zip(program(x, y), both(x, y), strict=True):
                assert error(actual, expected) < 2e-6


def in_blocks(codes, scales, zero=0):
    blocks = codes.reshape(len(scales), -1, COLUMNS).astype("f4") - zero
    return (blocks * scales).reshape(-1, COLUMNS)


SCALES = normal(3, 1, COLUMNS)
BYTES = RANDOM.integers(256, size=(96, COLUMNS), dtype=np.uint8)
FORMULAS = {
    "three bits": lambda q, s: in_blocks(q & 7, s, 4),
    "seven bits and an offset": lambda q, s: in_blocks(q >> 1, s) + np.repeat(s[:, 0], 32, 0),
    "signed bytes": lambda q, s: in_blocks(q.astype("i1"), s),
    "a table of bytes": lambda q, s: in_blocks(np.take(LEVELS, q & 15), s),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.slow
def test_plain_arithmetic_gets_the_same_kernels(name, precision):
    formula, x = FORMULAS[name], normal(2, 3, 96)
    model = pipeline.load(
        lambda x, q, s: x @ formula(q, s), ((x, BYTES, SCALES), {}), Options()
    ).model
    graph = Substitution({}).graph(model.graph, {"q": BYTES, "s": SCALES})
    program, phases = planned(graph, precision=precision, without="multiply-in-int8")
    assert phases == [precision == "int8"]
    assert program.plan.summary.constant_bytes < 1.3 * BYTES.nbytes
    left = x if precision == "f32" else rounded(x)
    assert error(program(x), left @ formula(BYTES, SCALES).astype(float)) < 2e-6


@pytest.mark.parametrize(
    ("target", "size"),
    [("cpu:avx2", 7)]
    + [
        pytest.param(x, n, marks=pytest.mark.slow)
        for x in KNOWN
        if "bf16" not in x
        for n in (1, 13)
    ],
)
def test_every_target_computes_the_same_and_no_sum_saturates(target, size, tmp_path):
    nf4 = st.encoding("nf4", rules="examples/nf4.egg")
    encodings = [*map(st.encoding, ("q4_0", "q5_0", "q8_0")), nf4]
    w = normal(219, 128)
    w[0], w[0, ::32] = 7.4, -8  # The greatest codes, for the greatest steps.
    w[1] = 1
    pairs = [(encoding, encoding.encode(w)) for encoding in encodings]
    cases = [(*pair, True) for pair in pairs] + [(*pairs[-1], False)]
    x = normal(size, 128)
    x[0] = 3

    def products(x):
        return [x @ encoding.decode(data, coarse=coarse).T for encoding, data, coarse in cases[:4]]

    def exact(x):
        return [x @ nf4.decode(pairs[-1][1]).T]

    def results(function):
        if host.can_run(KNOWN[target]):
            return st.compile(function, (x,), target=target, cache=False)(x)
        if not target.startswith("cpu:neon"):
            pytest.skip(f"this machine lacks {target}")
        if missing := emulation.missing_tools():
            (pytest.fail if "CI" in os.environ else pytest.skip)(f"not installed: {missing}")
        return emulation.compile_emulated(function, (x,), tmp_path, target)(x)

    found = [*results(products), *results(exact)]
    for actual, (encoding, data, coarse) in zip(found, cases, strict=True):
        assert error(actual, (rounded(x) if coarse else x) @ encoding.decode(data).T) < 2e-6


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
def test_a_lookup_and_a_tied_head_share_one_table(target):
    data, decode = stored("q5_0", 64, 192)
    ids, w = np.array([[191, 0, 64], [-1, 5, 5]]), decode()

    def tied(ids):
        table = decode(coarse=True)
        return table[ids], np.tanh(table[ids]) @ table.T

    program = st.compile(tied, (ids,), target=target, cache=False)
    rows, logits = program(ids)
    assert program.plan.summary.constant_bytes <= 1.05 * data.nbytes
    np.testing.assert_array_equal(rows, w[ids])
    assert error(logits, np.tanh(w[ids]) @ w.T) < (1e-2 if target == "cpu" else 1e-6)
    with pytest.raises(st.InputError, match="192 is out of range"):
        program(ids + 1)


def test_weights_on_the_left_with_an_epilogue_survive_a_pickle():
    (_, decode), x, bias = stored("q4_0", 96), normal(96, 7), normal(COLUMNS, 1)
    program, phases = planned(lambda x: np.maximum(decode(coarse=True) @ x + bias, 0), x)
    assert phases == [True]
    expected = np.maximum(decode() @ rounded(x.T).T + bias, 0)
    assert error(pickle.loads(pickle.dumps(program))(x), expected) < 2e-6


def test_a_row_that_is_not_finite_spoils_only_itself():
    (_, decode), x = stored("q4_0", 64), normal(5, 64)
    x[1, 3], x[2, 40], x[3], x[4] = np.nan, np.inf, 0, x[4] * 1e30
    x[0] *= 1e-32
    y = planned(lambda x: x @ decode(coarse=True).T, x)[0](x)
    assert not np.isfinite(y[1:3]).any()
    assert not y[3].any()
    for row in (0, 4):
        assert error(y[row].astype(float), rounded(x[row]) @ decode().T) < 1e-5


@pytest.mark.parametrize("options", [{"math": "exact"}, {"without": "round-by-blocks"}])
def test_rounding_can_be_refused(options):
    (_, decode), x = stored("q4_0", 64), normal(3, 64)
    program, phases = planned(lambda x: x @ decode(coarse=True).T, x, **options)
    assert phases == [False]
    assert error(program(x), x @ decode().T) < 1e-6


def test_the_sums_of_blocks_are_right_without_fusion():
    (_, decode), x = stored("q4_k", 256), normal(3, 256)
    program, _ = planned(lambda x: x @ decode(coarse=True).T, x, without="fusion")
    assert error(program(x), rounded(x) @ decode().T) < 2e-6


def test_nothing_is_rounded_for_weights_that_are_no_whole_numbers(tmp_path):
    levels = " ".join(map(str, LEVELS / 128))
    (path := tmp_path / "levels.egg").write_text(
        f"""(encoding levels :block 32 :storage ((d "f16" 1) (qs "u8" 16))
              :tables ((table "f32" {levels}))
              :decode (scaled d (Gather 0 table (unpack-bits 4 1 qs))))"""
    )
    (data, _), encoding = stored("q4_0"), st.encoding("levels", rules=path)
    x = normal(1, 512)
    program, phases = planned(lambda x: x @ encoding.decode(data, coarse=True).T, x)
    assert phases == [False]
    assert error(program(x), x @ encoding.decode(data).T) < 1e-6


def test_halves_are_read_as_they_are_stored():
    w, x = normal(70, 128).astype("f2"), normal(1, 70)
    program = st.compile(lambda x, w: x @ w.astype("f4"), (x, w)).bind(w=w)
    assert program.plan.summary.constant_bytes == w.nbytes
    assert error(program(x), x @ w.astype(float)) < 1e-6


@pytest.mark.parametrize("coarse", [pytest.param(False, marks=pytest.mark.slow), True])
def test_weights_stay_packed_when_another_input_is_bound(coarse):
    (data, decode), x, bias = stored("q4_k", 256, 128), normal(3, 256), normal(128)
    options = {"force": "decode-in-product", "cache": False}
    program = st.compile(lambda x, bias: x @ decode(coarse).T + bias, (x, bias), **options)
    bound = program.bind(bias=bias)
    assert bound.plan.summary.constant_bytes <= 1.05 * data.nbytes + bias.nbytes
    assert [x.kind for y in bound.plan.launches for x in y.kernels].count("contract") == 1
    assert error(bound(x), (rounded(x) if coarse else x) @ decode().T + bias) < 2e-6


@pytest.mark.slow
@pytest.mark.parametrize("coarse", [False, True])
@pytest.mark.parametrize("name", ["nf4", "iq4_nl"])
def test_shared_sums_look_up_tables_and_serve_a_transposed_result(name, coarse):
    encoding = st.encoding(name, rules="examples/nf4.egg")
    format, blocks = encoding._format, 128 * 128 // encoding.block
    fields = format.split(RANDOM.integers(256, size=blocks * encoding.block_bytes, dtype=np.uint8))
    fields = [normal(*x.shape).astype(x.dtype) if x.dtype.kind == "f" else x for x in fields]
    data = format.join(fields).reshape(128, -1)

    def product(x):
        return (np.tanh(x) @ encoding.decode(data, coarse=coarse).T).swapaxes(1, 2)

    program = st.compile(product, st.Spec(np.float32, ("batch", "rows", 128)))
    for x in (normal(2, rows, 128) for rows in (1, 4, 45)):
        assert error(program(x), product(x)) < (2e-2 if coarse else 2e-6)
