"""Large programs compile, impossible ones are refused, and a damaged file is never a crash."""

import json
import re
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies

import saturant as st
from saturant.driver.devices import load_profile
from saturant.engine.egraph.runs import LONG_RUN
from saturant.engine.language.rulebook import all_rules
from saturant.graph.types import MAX_RANK

ROOT = Path(__file__).parents[1]
X = np.linspace(0, 1, 100, dtype=np.float32)


def capped(script, seconds=120):
    """What a script prints when it may have 6 GiB of addresses."""
    head = "import resource; resource.setrlimit(resource.RLIMIT_AS, (6 << 30,) * 2)\n"
    head += "import numpy as np, saturant as st\n"
    command = [sys.executable, "-c", head + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def chain(count):
    def function(x):
        for _ in range(count // 4):
            x = np.sqrt(np.abs(x * 1.01 - 0.5))
        return x

    return function


def test_a_long_run_is_cut_into_kernels_that_share_code():
    program = st.compile(function := chain(4 * LONG_RUN), (X,))
    np.testing.assert_allclose(program(X), function(X), rtol=1e-3)
    assert (program.plan.summary.kernels, program.plan.summary.distinct_kernels) == (4, 1)
    assert st.compile(chain(LONG_RUN), (X,)).plan.summary.kernels == 1


@pytest.mark.slow
def test_a_chain_of_20000_nodes_compiles():
    script = """
        def chain(x):
            for _ in range(5000):
                x = np.abs(x * 3 - 7) >> 1
            return x
        x = np.arange(100)
        program = st.compile(chain, (x,))
        print((program(x) == chain(x)).all(), program.plan.limits)
    """
    assert capped(script, 600) == ["True ()"]


def test_memory_that_cannot_be_had_is_an_error_and_the_program_goes_on():
    script = """
        def attempt(function, *arguments):
            try:
                print(np.shape(function(*arguments)))
            except st.Error as error:
                print(type(error).__name__)

        vector = st.Spec("float32", ("n",))
        outer = st.compile(lambda x: x[:, None] * x, (vector,))
        pooled = st.compile(lambda x: (x[:, None] * x).cumsum(0).sum(1), (vector,))
        square = lambda x: np.multiply.outer(x, x)
        fourth = st.compile(lambda x: square(square(x)), (vector,))
        for program in (outer, pooled, fourth):
            attempt(program, np.ones(100_000, np.float32))
            attempt(program, np.ones(2, np.float32))
        attempt(st.compile(square, (np.ones(2**20),)), np.ones(2**20))
        wide = lambda x: x + square(np.arange(10**5, like=x)).cumsum(0)[-1, 5]
        attempt(lambda x: st.compile(wide, (x,))(x), np.ones(2))
    """
    refused = "AllocationError"
    assert capped(script) == [
        *(refused, "(2, 2)", refused, "(2,)", "InputError", "(2, 2, 2, 2)"),
        *(refused, refused),
    ]


def test_rank_and_nesting():
    x = np.ones((1,) * (MAX_RANK - 2) + (2, 3))
    np.testing.assert_array_equal(st.compile(lambda x: x.T + 1, (x,))(x), x.T + 1)
    with pytest.raises(st.Error, match=str(MAX_RANK)):
        st.compile(lambda x: x + 1, (x[None],))
    nest = [X]
    for _ in range(100):
        nest = [nest]
    with pytest.raises(st.Error, match="more than 64 deep"):
        st.compile(lambda nest: X, (nest,))


ODD = [
    "",
    "(",
    ")",
    '"',
    ";",
    "\n",
    "\0",
    "-1",
    "0",
    "1e999",
    "NaN",
    "9" * 30,
    "é",
    "_",
    "[]",
    "null",
]


@strategies.composite
def mutated(draw, text):
    """The text with a few of its tokens dropped, repeated, swapped or replaced."""
    tokens = re.findall(r'\s+|"[^"]*"|[\w.:+-]+|.', text)
    places = strategies.sampled_from([at for at, token in enumerate(tokens) if token.strip()])
    for _ in range(draw(strategies.integers(1, 3))):
        at = draw(places)
        others = [tokens[at] * 2, *(tokens[draw(places)] for _ in range(4))]
        tokens[at] = draw(strategies.sampled_from(others) | strategies.sampled_from(ODD))
    return "".join(tokens)


RULES = """
(relation small (Tensor))
(rule ((= t (Add a b)) (< (dim t 0) 200)) ((small t)) :name "see" :ruleset exact)
(rewrite (Sub a (Neg b)) (Add a b) :when ((is-float a) (small b)) :name "flip" :ruleset exact)
(rewrite (Mul x 2) (Add x x) :name "double")
"""
PROFILE = json.dumps(
    json.loads((ROOT / "driver/profiles/graviton3.json").read_text()) | {"sources": []}
)


def sample(x):
    return (x - -(x + x)) * 2


@given(text=mutated(RULES))
def test_a_mutated_rule_file_gives_rules_or_an_error(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "mutated.egg").write_text(text)
    try:
        book = all_rules([path])
    except st.RuleError as error:
        assert "mutated.egg" in str(error)
    else:
        assert book.rules


@pytest.mark.slow
@given(text=mutated(RULES))
def test_a_mutated_rule_file_gives_a_program_or_an_error(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "mutated.egg").write_text(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            assert st.compile(sample, (X,), rules=[path], cache=False)(X).shape == X.shape
    except st.RuleError as error:
        assert "mutated.egg" in str(error)


@pytest.fixture(scope="module")
def space():
    return st.saturate(sample, (X,))


@given(text=mutated(PROFILE))
def test_a_mutated_profile_gives_a_plan_or_an_error(tmp_path_factory, space, text):
    (path := tmp_path_factory.getbasetemp() / "mutated.json").write_text(text)
    try:
        load_profile(path)
    except st.OptionError as error:
        assert "mutated.json" in str(error)
    else:
        assert np.isfinite(space.extract(cost=path).to_dict()["cost"]["value"])
