"""`saturant discover`."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest

import saturant as st
from benchmarks import discovery as benchmark
from saturant.cli.app import execute
from saturant.engine import search
from saturant.engine.language.rulebook import builtin_rules
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.types import TensorType
from saturant.tools.discover import selection, wording
from saturant.tools.discover.domains import LITERALS, domains
from saturant.tools.discover.enumeration import Conjecture, Enumeration
from saturant.tools.discover.generalising import Generaliser
from saturant.tools.discover.operations import signature
from saturant.tools.discover.terms import Call, parse
from tests.rules.cases import Program

SCOPE = builtin_rules().scope


def tree(text):
    def split(x):
        if isinstance(x, str):
            return x
        count = len(signature(x.head, SCOPE).parameters)
        return Call(x.head, x.operands[:count], tuple(map(split, x.operands[count:])))

    return split(parse(text))


def identity(left, right, dtype="f32", shape=(24,), c=None):
    values = dict.fromkeys((x for x in "xyz" if f" {x}" in left), TensorType(DType[dtype], shape))
    values |= {} if c is None else {"c": Scalar.of(c, DType[dtype])}
    conjecture = Conjecture(tree(left), tree(right), values, 0, 3, False)
    generaliser = Generaliser(SCOPE, 0)
    promise = generaliser.promise(conjecture, ("rounding", "fast"))
    return promise and generaliser.identity(conjecture, promise)


@functools.cache
def guesses(ops):
    found = domains([signature(name, SCOPE) for name in ops.split()], LITERALS, SCOPE)
    enumeration = Enumeration(next(found), SCOPE, 3, 0, lambda: False)
    return {(str(x.left), str(x.right)) for x in enumeration.conjectures()}


@pytest.mark.parametrize(
    ("ops", "left", "right"),
    [
        ("Max Min Neg Abs", "(Max (Neg x) (Neg y))", "(Neg (Min x y))"),
        ("Max Min Neg Abs", "(Max (Abs x) c)", "(Abs x)"),
        ("Max Min Neg Abs", "(Max x lowest)", "x"),
        ("Exp Log Neg Tanh", "(Exp (Log x))", "x"),
        ("Exp Log Neg Tanh", "(Neg (Tanh (Neg x)))", "(Tanh x)"),
        ("Pow Mul Neg", "(Pow x 3)", "(Mul (Mul x x) x)"),
        ("Pow Mul Neg", "(Neg (Mul x c))", "(Mul x (Neg c))"),
        ("Less Greater", "(Greater x y)", "(Less y x)"),
        ("Transpose Abs", "(Abs (Transpose (axes 1 0) x))", "(Transpose (axes 1 0) (Abs x))"),
    ],
)
def test_a_guess_leads_to_less_work_or_to_the_usual_form(ops, left, right):
    assert (left, right) in guesses(ops)
    assert (right, left) not in guesses(ops)


def test_no_guess_commutes_or_regroups():
    lefts = {left for left, _ in guesses("Max Min Neg Abs")}
    assert not lefts & {"(Max x y)", "(Max (Max x y) z)", "(Max x (Max y z))"}


@pytest.mark.parametrize(
    ("left", "right", "seen", "promise", "guards"),
    [
        ("(Max (Abs x) x)", "(Abs x)", {}, "exact", ""),
        ("(Max x (Neg x))", "(Abs x)", {}, "exact", "(not (is-unsigned x))"),
        ("(Neg (Sub x y))", "(Sub y x)", {}, "rounding", ""),
        ("(Sub (Add x y) y)", "x", {}, "fast", ""),
        ("(Sub (Add x y) y)", "x", {"dtype": "i32"}, "exact", "(is-integer x)"),
        ("(Max (Tanh x) c)", "(Tanh x)", {"c": -2.75}, "exact", "(<= (number c) -1)"),
        ("(Abs (Max x c))", "(Max x c)", {"c": 2.75}, "rounding", "(>= (number c) 0)"),
        ('(Cast "f32" x)', "x", {}, "exact", "(= to (dtype x))"),
    ],
)
def test_the_strongest_promise_and_the_weakest_guards(left, right, seen, promise, guards):
    found = identity(left, right, **seen)
    assert (found.promise, " ".join(guard.text for guard in found.guards)) == (promise, guards)


@pytest.mark.parametrize(
    ("left", "right"),
    [("(Less (Sin x) 1)", "(Equal (Sin x) (Sin x))"), ("(Equal x 4)", "0"), ("(IsNaN x)", "0")],
)
def test_a_step_that_is_wrong_at_rare_values_is_no_rule(left, right):
    assert identity(left, right) is None


def test_attributes_become_variables_and_formulas():
    left = "(ReduceMax (axes 0) (Transpose (axes 1 0) x))"
    found = identity(left, "(Transpose (axes 1 0) (ReduceMax (axes 1) x))", shape=(3, 3))
    assert str(found.left) == "(ReduceMax axes (Transpose order x))"
    assert str(found.right) == "(Transpose order (ReduceMax (axes-before-transpose axes order) x))"
    assert not found.guards


def test_a_rule_that_joins_links_keeps_a_chain_linear():
    text = wording.rule_text(identity("(Div (Div x y) z)", "(Div x (Mul y z))"), "join")
    book = builtin_rules().extended({"found.egg": text}, builtin=True).select()
    chain = functools.reduce(lambda x, n: f"(Div {x} x{n})", range(40), "x")
    run = search.saturate(Program(chain).graph, book, st.Budget()).run
    assert run.matches["join"] < 2 * 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a model or some operations"),
        ({"ops": "Maxx"}, "no operation 'Maxx'; did you mean 'Max'"),
        ({"ops": "Max,Gather"}, "cannot use 'Gather'"),
        ({"ops": "View"}, "cannot use 'View'.*an index map"),
        ({"ops": "Pad"}, "cannot use 'Pad'"),
        ({"ops": "rank"}, "cannot use 'rank': it makes no tensor"),
        ({"ops": [3]}, "names of operations"),
        ({"ops": "Max", "size": 9}, "size is a whole number from 1 to 5"),
        ({"ops": "Max", "constants": ["1"]}, "constants is a list"),
        ({"ops": "Max", "max_seconds": 0}, "max_seconds is a number above 0"),
        ({"ops": "Max", "without": "negatoin.egg"}, "did you mean 'algebra/negation.egg'"),
        ({"ops": "Max", "without": "products.egg"}, "may be algebra/products.egg or precision"),
        ({"ops": "Max", "without": "core/names.egg"}, "defines the language"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(st.OptionError, match=message):
        st.discover(**options)


def test_what_the_rules_derive_is_found_only_without_them(tmp_path):
    options = {"ops": "Not", "size": 2}
    assert not st.discover(**options).rules
    found = st.discover(**options, without="algebra/negation.egg")
    assert [rule.statement for rule in found.rules] == ["(not (not p)) = p."]
    found.save(path := tmp_path / "found.egg")
    again = st.discover(**options, without="algebra/negation.egg", rules=path)
    assert not again.rules
    with pytest.raises(st.OptionError, match="would overwrite"):
        again.save(path)


def test_the_checker_has_the_last_word(monkeypatch):
    monkeypatch.setattr(selection.wording, "rule_text", lambda found, name: WRONG % name)
    found = st.discover(ops="Not", size=2, without="algebra")
    assert not found.rules
    assert found.guesses["refused"] == 1


WRONG = '(rewrite (Not (Not p)) (Not p) :name "%s" :ruleset exact)'


def test_the_command_writes_the_rules_of_the_manual(tmp_path, capsys):
    path = tmp_path / "found.egg"
    arguments = ["discover", "--ops", "Max,Min", "--ops", "Neg,Abs", "--size=2", "--max-rules=1"]
    assert execute([*arguments, "-o", str(path)]) == 0
    assert "stopped at 1 rule," in capsys.readouterr().err
    manual = (Path(__file__).parents[2] / "docs" / "discovering.md").read_text("utf-8")
    assert path.read_text().split("\n\n")[1] in manual
    assert execute([*arguments, "--rules", str(path), "-o", str(path)]) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_the_time_limit_is_reported():
    found = st.discover(ops="Add,Mul", max_seconds=1e-9)
    assert not found.rules
    assert "before it had finished" in str(found)


@pytest.mark.slow
def test_a_seed_repeats_and_its_file_passes_the_check(tmp_path):
    first, second = (st.discover(ops="Abs,Max,Concat", max_rules=4, seed=3) for _ in range(2))
    assert first.text == second.text
    first.save(tmp_path / "found.egg")
    assert len(st.testing.check_rules(tmp_path / "found.egg")) == 4


@pytest.mark.slow
def test_a_model_keeps_the_rules_that_lower_its_cost(tmp_path, capsys):
    def gate(a, b):
        return np.maximum(np.tanh(a), np.tanh(b))

    a, b = np.random.default_rng(0).standard_normal((2, 256, 256), "f4")
    found = st.discover(gate, (a, b), threads=1)
    assert [rule.name for rule in found.rules] == ["rewrite-max-tanh-x-tanh-y"]
    assert found.costs[1] < found.costs[0]
    onnx.save(st.optimize(gate, (a, b)), model := tmp_path / "gate.onnx")
    path = tmp_path / "found.egg"
    assert execute(["discover", str(model), "-o", str(path)]) == 0
    assert "% less" in capsys.readouterr().err
    np.testing.assert_allclose(st.compile(gate, (a, b), rules=path)(a, b), gate(a, b), atol=1e-6)
    assert "no rule lowers" in str(st.discover(gate, (a, b), rules=path))


@pytest.mark.slow
def test_the_benchmark_derives_part_of_a_file_again():
    _, rules, before, after, *_ = benchmark.measure("comparisons", max_rules=8)
    assert int(before) + 3 <= int(after) < int(rules)
