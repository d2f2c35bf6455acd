import json

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.cli.app import execute
from saturant.graph.ops import core
from saturant.tools.verify.report import Fault, VerifyReport
from tests.api import models

X = np.random.default_rng(0).standard_normal((6, 40), np.float32)
W = np.random.default_rng(1).standard_normal((40, 40), np.float32)
ROWS = st.Spec(np.float32, ("n", 40))


@pytest.fixture
def rules(tmp_path):
    def write(*lines):
        path = tmp_path / "mine.egg"
        path.write_text("\n".join(lines))
        return path

    return write


def network(x):
    h = np.tanh(x @ W)
    weights = np.exp(h - h.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True), (h - h.mean(0)).sum()


def test_an_honest_program_passes_at_several_sizes():
    report = st.verify(network, (ROWS,))
    assert report
    assert not report.faults
    assert len({trial.sizes["n"] for trial in report.trials}) == 3
    assert "matches the reference in 3 trials" in str(report)


def test_given_inputs_are_the_only_trial_unless_more_are_asked_for():
    def given(**options):
        return [trial.given for trial in st.verify(lambda x: x + 1, (X,), **options).trials]

    assert given() == [True]
    assert given(trials=2) == [True, False, False]


def test_generated_inputs_are_valid_indices_and_inside_the_domain(rules):
    def f(at, x):
        return np.take(W, at, axis=0) + np.log(x).sum()

    inputs = st.Spec(np.int64, ("n",)), ROWS
    assert st.verify(f, inputs)
    assert not st.verify(f, inputs, rules=rules("(rewrite (Log x) (Sub (Sqrt x) 1))"), trials=1)


def test_the_rule_and_the_first_value_are_named(rules):
    path = rules('(rewrite (Neg (Neg x)) x :name "fine")', '(rewrite (Abs x) x :name "wrong")')
    report = st.verify(lambda x: np.exp(np.abs(np.negative(-x))), (X,), rules=path)
    (fault,) = report.faults
    assert (fault.rule, fault.file, fault.line) == ("wrong", str(path), 2)
    first, at = fault.first_difference, tuple(np.argwhere(X < 0)[0])
    assert (first.operation, first.index) == ("Abs", at)
    assert (first.actual, first.expected) == (X[at], -X[at])
    assert "test_verify.py" in first.source


def test_a_small_fault_is_caught_and_a_tolerance_admits_it(rules):
    path = rules('(rewrite (Mul x 1.0001) x :name "near")')

    def f(x):
        return np.tanh(x @ W / 8) * 1.0001

    assert st.verify(f, (X,), rules=path).faults[0].rule == "near"
    assert st.verify(f, (X,), rules=path, rtol=1e-3)


def test_a_mask_does_not_widen_the_tolerance(rules):
    def f(x, mask):
        weights = np.exp(x * 1.001 + (1 - mask) * np.finfo(np.float32).min)
        return weights / weights.sum(-1, keepdims=True)

    inputs = X, np.ones_like(X)
    assert not st.verify(f, inputs, rules=rules("(rewrite (Mul x 1.001) x)"))


def test_nan_against_a_number_is_a_mismatch_at_any_tolerance(rules):
    path = rules("(rewrite (Exp (Log x)) x)")
    report = st.verify(lambda x: np.exp(np.log(x)), (X,), rules=path, rtol=1e9, atol=1e9)
    data = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert not data["ok"]
    assert data["faults"][0]["first_difference"]["expected"] == "nan"


def test_two_faulty_rules_are_both_named(rules):
    path = rules('(rewrite (Abs x) x :name "one")', '(rewrite (Floor x) x :name "two")')
    report = st.verify(lambda x: np.abs(x) + np.floor(x * 3), (X,), rules=path)
    assert {fault.rule for fault in report.faults} == {"one", "two"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_sound_rule_that_enables_the_faulty_one_is_not_blamed(rules, order):
    lines = [
        '(rewrite (Sinh x) (Mul (Tanh x) (Cosh x)) :name "sound")',
        '(rewrite (Mul (Tanh x) (Cosh x)) (Neg x) :name "faulty")',
    ]
    (fault,) = st.verify(lambda x: np.sinh(x), (X,), rules=rules(*lines[::order])).faults
    assert (fault.rule, fault.needs) == ("faulty", ("sound",))


def test_a_rule_that_states_a_false_fact_is_blamed(rules):
    path = rules('(rule ((= t (Cosh x))) ((set (splat-value t) 1)) :name "liar")')
    use = '(rewrite (Mul x c) x :when ((= (splat-value c) 1)) :name "user")'
    path.write_text(path.read_text() + use)
    (fault,) = st.verify(lambda x: x * np.cosh(x), (X,), rules=path).faults
    assert (fault.rule, fault.needs) == ("liar", ("user",))


def test_a_rule_that_makes_a_bad_index_is_blamed(rules):
    path = rules('(rewrite (Min x 5) x :name "unclipped")')
    report = st.verify(lambda x, i: x[np.minimum(i, 5)], (X, np.array([1, 9])), rules=path)
    assert "out of range" in report.trials[0].error
    assert report.faults[0].rule == "unclipped"


def test_without_a_faulty_rule_the_first_kernel_is_named(monkeypatch):
    honest = core.Elementwise.evaluate

    def skewed(op, symbols, *operands):
        return honest(op, symbols, *operands) + (op.function == "Tanh")

    monkeypatch.setattr(core.Elementwise, "evaluate", skewed)
    report = st.verify(lambda x: np.tanh(x @ W) @ W, (X,))
    (fault,) = report.faults
    assert (fault.rule, fault.first_difference.operation) == (None, "Tanh")
    assert "no rule is at fault" in str(report)
    assert f"in kernel {fault.first_difference.kernel} at [0, 0]" in str(report)


def test_a_rule_whose_small_error_is_magnified_is_blamed(rules):
    path = rules('(rewrite (Div x 41) (Mul x 0.024390243) :name "near" :ruleset exact)')
    report = st.verify(lambda x: np.floor(x / 41), (np.float32([41, 82]),), rules=path)
    assert [fault.rule for fault in report.faults] == ["near"]
    assert "no rule" not in str(report)


def test_no_report_says_that_no_rule_is_at_fault_and_names_one():
    named = Fault("mine", "mine.egg", 1, None)
    for faults in [
        (named, Fault(None, None, None, None)),
        (Fault(None, None, None, None, ("a",)),),
    ]:
        assert "no rule" not in str(VerifyReport((), faults))


@pytest.mark.parametrize(
    "options", [{"trials": -1}, {"rtol": np.nan}, {"target": "reference"}, {"rule": "x"}]
)
def test_bad_options(options):
    with pytest.raises(st.OptionError):
        st.verify(network, (X,), **options)


def test_the_command(tmp_path, rules, capsys):
    model, feeds = str(tmp_path / "pair.onnx"), str(tmp_path / "in.npz")
    onnx.save(models.pair(), model)
    np.savez(feeds, left=X[:4, :3], right=X[:4, 3:6])
    assert execute(["verify", model, "--input", feeds]) == 0
    assert "1: given" in capsys.readouterr().out
    path = rules('(rewrite (Binary f a b) a :name "left")')
    assert execute(["verify", model, "--json", "--rules", str(path)]) == 1
    assert json.loads(capsys.readouterr().out)["faults"][0]["rule"] == "left"
    assert execute(["verify", model, "--trials", "0"]) == 2


def test_generated_columns_are_valid():
    def pooled(ids, weights, values, starts, offsets):
        kept = st.jagged.masked_select([ids, weights], ids.values > 0)
        lengths = st.jagged.offsets_to_lengths(starts, values)
        columns = [*kept, st.Jagged(values, lengths), st.Jagged.from_offsets(values, offsets)]
        return [st.jagged.segment_sum(column) for column in columns]

    column = st.Jagged.from_rows([[1, 2, 3], [], [4, 5, 6, 7]])
    inputs = column, column, column.values, column.offsets[:-1], column.offsets
    report = st.verify(pooled, inputs, trials=3)
    assert report
    assert len({str(trial.sizes) for trial in report.trials}) == 3
    uneven = st.Jagged(column.values, [7, 0, 0])
    with pytest.raises(st.InputError, match="must have the lengths of"):
        st.verify(pooled, (column, uneven, *inputs[2:]))
