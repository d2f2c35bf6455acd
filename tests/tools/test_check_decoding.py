"""`saturant check`, and the test of outside rules in a compile, where weights are decoded."""

import numpy as np
import pytest

import saturant as st
from benchmarks.mutation.mutants import Mutant
from benchmarks.mutation.tally import is_caught, label
from saturant.engine.language.rulebook import builtin_rules

slow = pytest.mark.slow
MISTAKES = [
    ("pack-codes", "(Add codes (splat least codes))", "(Sub codes (splat least codes))"),
    pytest.param("decode-binary", "(FromPanels at m b))", "(FromPanels at m a))", marks=slow),
    pytest.param("round-by-blocks", "(Div 1 step)", "(Div 1.02 step)", marks=slow),
    pytest.param("offset-block-sums", "(union t (Binary f", '(union t (Binary "Add"', marks=slow),
    pytest.param("know-binary-rows", "(= steady (gcd", "(= steady (max", marks=slow),
]


@pytest.mark.parametrize(("name", "before", "after"), MISTAKES)
def test_a_mistake_is_caught(name, before, after):
    book = builtin_rules()
    (rule,) = (x for x in book.rules if x.name == name)
    assert before in rule.span.text
    mutant = Mutant(rule, "", before, after, rule.span.text.replace(before, after, 1)).load(book)
    assert is_caught(*mutant)
    if name == "pack-codes":
        assert label(*mutant) == "unsound"
        assert label(book, rule) == "sound"


#: A rule, and what stands for `{}` in it: to be right, and to be wrong.
OUTSIDE = {
    "the sum of blocks": (
        """(rule ((= t (BlockReduce "Add" axes (Mul a b))) (= a (Mul _ _)))
                 ((union t (BlockReduce "Add" axes (Mul b {})))
                  (subsume (BlockReduce "Add" axes (Mul a b))))
             :name "mine" :ruleset rounding)""",
        "a",
        "(Abs a)",
    ),
    "a part of the weights": (
        """(rule ((= t (FromPanels at m (Abs x))))
                 ((let w (FromPanels at m x)) (union t (Max w {})) (subsume (Abs w)))
             :name "mine" :ruleset rounding)""",
        "(Neg w)",
        "(Mul w 0.5)",
    ),
    "the sums of a block": (
        """(rule ((sums-blocks t q (Neg a))) ((union t {}))
             :name "mine" :ruleset rounding)""",
        "(Neg (block-sums q a))",
        "(block-sums q a)",
    ),
    "the operand that is rounded": (
        """(rule ((= t (Round (Mul a b))) (= a (View _ (Input _ _))))
                 ((union t (Round (Mul b {}))) (subsume (Round (Mul a b))))
             :name "mine" :ruleset exact)""",
        "a",
        "(Abs a)",
    ),
}


def written(tmp_path, name, is_right):
    text, right, wrong = OUTSIDE[name]
    path = tmp_path / f"{is_right}.egg"
    path.write_text("; family: precision\n" + text.format(right if is_right else wrong))
    return path


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * ("sum of" not in x)) for x in OUTSIDE]
)
def test_a_compile_tests_outside_rules_on_these_operations(name, tmp_path):
    rng, encoding = np.random.default_rng(0), st.encoding("q4_0")
    data = encoding.encode(rng.standard_normal((256, 256)).astype("f4"))
    x = rng.standard_normal((3, 256)).astype("f4")
    varied = {"a part of the weights": np.abs, "the sums of a block": np.negative}.get(
        name, np.positive
    )

    def layer(x):
        return x @ varied(encoding.decode(data)).T

    options = {"precision": "int8", "without": "multiply-in-int8", "force": "mine", "cache": False}
    program = st.compile(layer, (x,), rules=written(tmp_path, name, True), **options)
    assert any(rule.used for rule in program.plan.rules if rule.name == "mine")
    expected = layer(x)
    assert np.linalg.norm(program(x) - expected) < 0.01 * np.linalg.norm(expected)
    with pytest.raises(st.RuleError, match=r"'mine' .* is wrong where it fired"):
        st.compile(layer, (x,), rules=written(tmp_path, name, False), **options)


@slow
def test_check_tests_outside_rules_on_these_operations(tmp_path):
    st.testing.check_rules(written(tmp_path, "the sum of blocks", True), 20)
    with pytest.raises(AssertionError, match="the two sides differ"):
        st.testing.check_rules(written(tmp_path, "the sum of blocks", False), 20)
