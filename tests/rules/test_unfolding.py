"""Constants that kernels compute from smaller ones, and halves that are never joined."""

import numpy as np
import pytest

import saturant as st
from tests.engine.planning import count, normal, plan_of

DEPTH, WIDTH, GROUP = 64, 72, 16
BYTES = np.random.default_rng(0).integers(0, 256, (DEPTH, WIDTH), np.uint8)
NIBBLES = BYTES[: DEPTH // 2].copy()
SCALES, CODES = normal(DEPTH // GROUP, 1, WIDTH), normal(16)
#: A product with one matrix would decode it from panels instead, as in test_panels.py.
PANELS = ["decode-in-product", "decode-in-lookup"]


def nibbles(q, axis=1):
    return np.stack([q & 15, q >> 4], axis)


def scaled(digits, scales):
    groups = digits.reshape(len(scales), GROUP, -1).astype("f4")
    return ((groups - 8) * scales).reshape(len(scales) * GROUP, -1)


def four_bits(x, q, s):
    return x @ scaled(nibbles(q), s)


FORMATS = {
    "int8": (lambda x, q, s: x @ (q.astype("f4") * s), BYTES.view("i1"), SCALES[0]),
    "4 bits down the columns": (four_bits, NIBBLES, SCALES),
    "4 bits along the rows": (
        lambda x, q, s: x @ (nibbles(q, -1).reshape(WIDTH, DEPTH).astype("f4").T * s),
        NIBBLES.T.copy(),
        SCALES[0],
    ),
    "a book of codes": (
        lambda x, q, s: x @ s[nibbles(q).reshape(DEPTH, WIDTH).astype("i4")],
        NIBBLES,
        CODES,
    ),
    "a table": (lambda x, q, s: (q.astype("f4") * s)[(x > 0).sum(1)], BYTES, SCALES[0]),
}


def held(node):
    return node.constant_bytes + 1e-6 * node.launches


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max(initial=0))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.slow
def test_the_cost_model_folds_weights_or_decodes_them(name):
    function, q, s = FORMATS[name]
    x = normal(13, DEPTH)
    small, large = (
        st.compile(function, (x, q, s), cost=cost, without=PANELS).bind(q=q, s=s)
        for cost in (held, "flops")
    )
    assert small.plan.summary.constant_bytes < q.nbytes + s.nbytes + 256
    assert large.plan.summary.constant_bytes >= DEPTH * WIDTH * 4
    for program in (small, large):
        assert_close(program(x), function(x, q, s))


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
def test_decoded_weights_serve_any_number_of_rows(target):
    program = st.compile(
        four_bits,
        (st.Spec("f4", ("rows", DEPTH)), NIBBLES, SCALES),
        cost=held,
        target=target,
        without=PANELS,
    ).bind(q=NIBBLES, s=SCALES)
    assert program.plan.summary.kernels == 1
    assert program.plan.summary.constant_bytes < DEPTH * WIDTH
    for rows in (0, 1, 50):
        assert_close(program(x := normal(rows, DEPTH)), four_bits(x, NIBBLES, SCALES))


def test_by_default_one_row_decodes_and_many_rows_fold():
    q, s = np.resize(BYTES, (512, 1024)), normal(64, 1, 1024)

    def function(x):
        return four_bits(x, np.zeros_like(x, "u1", shape=q.shape) | q, s)

    assert count(plan_of(function, normal(1, 1024), without=PANELS), "Cast")
    assert not count(plan_of(function, normal(256, 1024), without=PANELS), "Cast")
    assert not count(
        plan_of(function, normal(1, 1024), without=[*PANELS, "unfold-constant"]), "Cast"
    )


def test_a_program_that_decodes_can_be_saved_and_bound_again(tmp_path):
    x = normal(3, DEPTH)
    program = st.compile(four_bits, (x, NIBBLES, SCALES), cost=held).bind(q=NIBBLES, s=SCALES)
    program.save(tmp_path / "small.sat")
    loaded, expected = st.load(tmp_path / "small.sat"), four_bits(x, NIBBLES, SCALES)
    assert_close(loaded(x), expected)
    assert_close(program.bind(x=x)(), expected)


def test_packed_weights_that_are_inputs_are_decoded_as_they_are_read():
    x = normal(7, DEPTH)
    program = st.compile(four_bits, (x, NIBBLES, SCALES), cost="launches")
    assert (program.plan.summary.kernels, program.plan.summary.pool_bytes) == (1, 0)
    assert_close(program(x, NIBBLES, SCALES), four_bits(x, NIBBLES, SCALES))


@pytest.mark.parametrize(("cut", "kernels"), [(20, 1), (15, 3)])
def test_only_equal_halves_are_chosen_between(cut, kernels):
    def rotate(x):
        return x + np.tanh(x) * np.concatenate([-x[:, cut:], x[:, :cut]], 1)

    program = st.compile(rotate, (x := normal(9, 40),), cost="launches")
    assert program.plan.summary.kernels == kernels
    assert_close(program(x), rotate(x))
