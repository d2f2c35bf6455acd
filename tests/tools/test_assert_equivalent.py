import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as hs

import saturant as st
from saturant.graph.dtypes import DType
from saturant.tools.generate.strategies import tensors
from saturant.tools.verify.equivalence import assert_equivalent
from tests.api import models

X, Y, Z = np.random.default_rng(0).standard_normal((3, 4, 5), np.float32)
QUICK = {"target": "reference", "examples": 40}


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        assert_equivalent(*args, **{**QUICK, **options})
    return str(caught.value)


def test_rounding_is_allowed_unless_math_is_exact():
    sides = (lambda a, b, c: (a + b) + c), (lambda a, b, c: a + (b + c))
    assert_equivalent(*sides, (X, Y, Z))
    assert "elements differ" in failure(*sides, (X, Y, Z), math="exact")


def test_cancelling_sums_pass_and_a_small_fault_does_not():
    w = np.random.default_rng(1).standard_normal((5, 300), np.float32)
    assert_equivalent(lambda x: (x @ w).sum(), lambda x: x.sum(0) @ w.sum(1), (X,), **QUICK)
    assert_equivalent(lambda x: np.exp(x) - 1, lambda x: np.expm1(x), (X[0, :1],), **QUICK)
    failure(lambda x: x @ w, lambda x: x @ w * 1.0002, (X,))
    assert_equivalent(lambda x: x, lambda x: x * 1.0002, (X,), rtol=1e-3, **QUICK)


def test_exact_sees_signed_zeros_and_special_values():
    message = failure(lambda a, b: -(a - b), lambda a, b: b - a, (X, Y), math="exact")
    assert "is -0.0 for f, but 0.0 for g" in message
    assert "nan for f" in failure(lambda a: a - a, lambda a: np.zeros_like(a), (X,), math="exact")
    assert_equivalent(lambda a, b: a - -b, lambda a, b: a + b, (X, Y), math="exact", **QUICK)


def test_the_counterexample_is_shrunk_and_repeats():
    arguments = (lambda x: np.abs(x), lambda x: x, {"x": st.Spec(np.float32, ("n", "m"))})
    message = failure(*arguments)
    assert re.search(r"\(1 of [1-4] elements differ\)\nx = array", message)
    assert failure(*arguments) == message
    assert "1 of 20 elements" in failure(lambda x: np.abs(x), lambda x: x, (X,))


def test_ties_tell_comparisons_apart():
    failure(lambda a, b: np.where(a > b, a, 7), lambda a, b: np.where(a >= b, a, 7), (X, Y))


def test_examples_are_tried_first_and_integers_stay_in_their_range():
    seen = []

    def untraceable(table, at):
        seen.append(np.array(at.tolist(), at.dtype))
        return table[at]

    at = np.array([1, 3, 2])
    assert_equivalent(untraceable, lambda table, at: table[at], (X, at), **QUICK)
    assert seen[0].tolist() == [1, 3, 2]
    assert set(np.concatenate(seen).tolist()) == {1, 2, 3}


@pytest.mark.parametrize(
    ("g", "words"),
    [
        (lambda x: (x,), "g returns (float32[4, 5],)"),
        (lambda x: x[:1], "g returns float32[1, 5]"),
        (lambda x: x.astype(np.float64), "g returns float64[4, 5]"),
        (lambda x: x * np.nan, "but nan for g"),
        (lambda x: x.missing, "only g raises AttributeError"),
    ],
)
def test_results_of_another_kind_fail(g, words):
    assert words in failure(lambda x: x, g, (X,))


def test_two_sides_that_always_raise_do_not_pass():
    assert "nothing was compared" in failure(lambda x: x.a, lambda x: x.b, (X,))


def test_every_kind_of_side():
    def f(x):
        return {"sum": x.sum(-1), "both": [np.tanh(x), x > 0]}

    assert_equivalent(st.compile(f, (X,)), st.jit(f), (X,), examples=10)
    model, feeds = models.pair(), dict(zip(("left", "right"), models.normal(2, 4, 3), strict=True))
    assert_equivalent(model, st.compile(model, target="reference"), feeds, examples=10)


def test_strategies_are_drawn_from():
    sides = (lambda x, k: x * k), (lambda x, k: x * min(k, 5))
    assert_equivalent(*sides, (tensors(DType.f32, (3,)), hs.integers(0, 5)), **QUICK)
    assert "inputs[1] = 6" in failure(*sides, hs.tuples(hs.just(X), hs.integers(0, 9)))


def test_a_rule_that_changes_both_sides_alike_is_caught(tmp_path):
    path = tmp_path / "bad.egg"
    path.write_text("(rewrite (Abs x) x)")
    sides = [lambda x: np.abs(x) + 1] * 2
    assert "for f with the rules" in failure(*sides, (X,), rules=path, target="cpu")


@settings(max_examples=3)
@given(hs.integers(2, 9))
def test_inside_a_hypothesis_test(k):
    assert_equivalent(lambda x: x * k, lambda x: k * x, (X,), target="reference", examples=5)
    failure(lambda x: np.minimum(x, 3), lambda x: x + k * 0, (X,))


@pytest.mark.parametrize("options", [{"examples": -1}, {"rtol": -1}, {"math": "x"}, {"rule": "a"}])
def test_bad_options(options):
    with pytest.raises(st.OptionError):
        assert_equivalent(np.abs, np.abs, (X,), **options)


def test_outside_pytest_it_writes_nothing(tmp_path):
    code = (
        "import numpy as np, saturant as st\n"
        "st.testing.assert_equivalent(lambda x: x + x, lambda x: 2 * x, (np.ones(3),), "
        "target='reference')"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=120)
    assert not list(tmp_path.iterdir())


def test_columns_are_compared_and_drawn_with_other_rows():
    cut, column = st.jagged.flip_and_truncate, st.Jagged.from_rows([[1, 2], [3, 4], [5, 6]])
    assert_equivalent(lambda c: cut(cut(c, 3), 2), lambda c: cut(c, 2), (column,), **QUICK)
    # No row of the example is long enough to tell these apart.
    with pytest.raises(AssertionError, match=r"f returns Jagged\(int64\[\d\], int64\[3\]\), but g"):
        assert_equivalent(lambda c: cut(c, 2), lambda c: cut(c, 3), (column,), **QUICK)
    with pytest.raises(AssertionError, match=r"result\.values at"):
        assert_equivalent(
            lambda c: cut(c, 2), lambda c: cut(c, 2, "flip_before_and_after"), (column,), **QUICK
        )


def test_tensors_serve_as_examples():
    torch = pytest.importorskip("torch")
    with pytest.raises(AssertionError, match="for f, but"):
        assert_equivalent(torch.nn.ReLU(), torch.nn.Identity(), (torch.ones(2, 3),), **QUICK)
