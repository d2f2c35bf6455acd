"""Where NumPy gives a defined value, so does a program. Where NumPy raises, so does a program."""

import numpy as np
import pytest

import saturant as st

STEPS = np.arange(-300, 300)
SPECIAL = np.array([-np.inf, -0.0, 0, 4, np.inf, np.nan, -1, 1])
BYTES = np.array([-128, -1, 0, 1, 2, 127], np.int8)


def function_of(text):
    return eval(f"lambda x, a=None: {text}", {"np": np})


def compiled(text, x, *more):
    example = st.Spec(x.dtype, ("n", *x.shape[1:]))
    return st.compile(function_of(text), (example, *more), target="reference")


def assert_exact(text, *args):
    with np.errstate(all="ignore"):
        expected = function_of(text)(*args)
    np.testing.assert_array_equal(compiled(text, *args)(*args), expected, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "text",
    [
        "x // 0.1, x % 0.1, (x * 49) // 49, np.fmod(x, 0.3)",
        "np.round(x / 200, 2), np.round(x * 5, -1)",
        "np.rad2deg(x), np.degrees(x), np.deg2rad(x), np.radians(x)",
        "np.tile(x, (49, 1)).mean(0), np.tile(x, (49, 1)).var(0)",
        "np.arange(2**24 + 1, 2**24 + 19, dtype=x.dtype, like=x)",
    ],
)
def test_formulas_are_numpys(text, dtype):
    assert_exact(f"np.stack([{text}])", STEPS.astype(dtype))


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_logarithm_is_whole_at_each_power_of_its_base(target):
    twos, tens = np.arange(-1074, 1024), np.arange(-307, 309)
    short_twos, short_tens = np.arange(-149, 128), np.arange(11)
    powers = (
        np.ldexp(1.0, twos),
        np.array([float(f"1e{n}") for n in tens]),
        np.ldexp(np.float32(1), short_twos),
        (10**short_tens).astype(np.float32),
    )

    def logarithms(a, b, c, d):
        return np.log2(a), np.log10(b), np.log2(c), np.log10(d)

    found = st.compile(logarithms, powers, target=target)(*powers)
    assert [x.tolist() for x in found] == [x.tolist() for x in (twos, tens, short_twos, short_tens)]


@pytest.mark.parametrize(
    "power",
    ["np.power(x, 0.5)", "np.power(x, a)", "x**a", "x**0.5", "x ** np.float32(0.5)", "x[0] ** a"],
)
def test_a_power_of_one_half_is_a_root_where_numpy_takes_one(power):
    assert_exact(f"1 / {power}", SPECIAL, 0.5)


@pytest.mark.parametrize(
    "text",
    [
        "np.isin(x.astype('i8') + 2**60, np.array([2**60], 'u8'))",
        "np.isin(x.astype('i8'), np.array([2**64 - 1, 2], 'u8'))",
        "np.roll(x, 1, axis=())",
        "np.stack([x == None, x != None])",
        "np.digitize(x, x[::-1])",
        "x ** abs(x[1:2])",
    ],
)
def test_integers_are_exact(text):
    assert_exact(text, BYTES)


@pytest.mark.parametrize(
    ("text", "good", "bad", "message"),
    [
        ("x * (1 / a)", 2.0, 0.0, "divided by 0"),
        ("x * (1 // a)", 0.3, -0.0, "divided by 0"),
        ("x * (1 % a)", 0.3, 0.0, "divided by 0"),
        ("x * a**-1", 2.0, 0.0, "real and finite"),
        ("x * a**0.5", np.inf, -1.0, "real and finite"),
        ("x * a**400", 1.0, 10.0, "real and finite"),
        ("x + (a > 0) * 300", -1.0, 1.0, "must fit int8"),
        ("x * 1.0 * ((a > 0) << 70)", -1.0, 1.0, "fit 64 bits"),
        ("x ** (np.sign(a).astype(int) * abs(x // 64))", 1.0, -1.0, "must not be negative"),
        ("np.digitize(x, np.stack([a, a * a, a * 3]))", 2.0, 4.0, "monotonic"),
    ],
)
def test_a_value_at_which_python_or_numpy_raises(text, good, bad, message):
    assert_exact(text, BYTES, good)
    with pytest.raises(st.InputError, match=message):
        compiled(text, BYTES, good)(BYTES, bad)


@pytest.mark.parametrize(
    ("text", "bad"),
    [
        ("x.sum() + 1 / x.shape[0]", 0),
        ("x.sum() + 7 // (x.shape[0] - 3)", 3),
        ("x.sum() + x.shape[0] ** -0.5", 0),
        ("x.sum() / x.shape[0] ** 8", 300),
        ("x.sum() / 2 ** x.shape[0]", 70),
        ("x.sum() + 2 ** (9 - x.shape[0])", 10),
        ("x.sum() + (1 << 9 - x.shape[0])", 10),
        ("x.astype('u1') + (x.shape[0] - 5)", 3),
        ("np.linalg.norm(x, -np.inf)", 0),
    ],
)
def test_a_size_at_which_python_raises_or_outgrows_64_bits(text, bad):
    assert_exact(text, np.ones(6))
    with pytest.raises(st.InputError):
        compiled(text, np.ones(6))(np.ones(bad))


@pytest.mark.parametrize(
    "text",
    [
        "np.concatenate([x / 2, x], dtype=int)",
        "np.stack([x / 2], dtype=int)",
        "np.einsum('i->', x / 2, dtype=int)",
        "np.arange(3, dtype=bool, like=x)",
        "np.searchsorted(x, x, sorter=x * 0 - 1)",
        "x * (x.shape[0] // 0)",
    ],
)
def test_what_numpy_refuses_is_refused(text):
    with pytest.raises((TypeError, ValueError, ZeroDivisionError)):
        function_of(text)(BYTES)
    with pytest.raises(st.Error):
        compiled(text, BYTES)(BYTES)
