"""An error that a user's rule causes, at any stage, is located in its file and names it."""

import numpy as np
import pytest

import saturant as st
from saturant.engine.language.helpers import HELPERS
from saturant.lowering import schedule

X = np.ones((3, 5), np.float32)
BEFORE = '(rewrite (Sin x) (Neg (Sin (Neg x))) :name "earlier")'
AFTER = '; family: fusion\n(rule ((= t (Sin _))) ((border t)) :name "later")'
CHEAT = '(rewrite (Tanh x) (Abs x) :name "bad")'


def compiled(text, tmp_path, **options):
    (path := tmp_path / "mine.egg").write_text(f"{BEFORE}\n{text}\n{AFTER}\n")
    options |= {"rules": [path], "cache": False, "check_rules": False}
    return st.compile(lambda x: np.tanh(np.sin(x) + x), (X,), **options)


def failure(text, tmp_path, line=2):
    """The error's first line, and the text from its caret on."""
    with pytest.raises(st.Error) as raised:
        compiled(text, tmp_path)
    *problem, shown, caret = str(raised.value).split("\n")
    assert problem[0].startswith(f"{tmp_path / 'mine.egg'}:{line}:")
    assert "'bad'" in problem[-1] and "earlier" not in problem[-1] and "later" not in problem[-1]
    return problem[0], shown[caret.index("^") :]


@pytest.mark.parametrize(
    ("result", "place", "message"),
    [
        ("(Subb x x)", "Subb", "unknown constructor"),
        ("(ReduceSum x x)", "x x)", "expected a list of axes"),
        ("(Reciprocal 2)", "(Reciprocal", "in Reciprocal, "),
        ("(ReduceSum (axes 7) x)", "(ReduceSum", "builds an ill-typed"),
    ],
)
def test_a_fault_inside_a_built_in_operation_is_at_its_call(result, place, message, tmp_path):
    problem, shown = failure(f'(rewrite (Tanh x) {result} :name "bad")', tmp_path)
    assert message in problem and shown.startswith(place)


def test_a_helper_that_fails(tmp_path, monkeypatch):
    def broken(x):
        raise TypeError("no such thing")

    monkeypatch.setitem(vars(HELPERS["is-bool"]), "call", broken)
    problem, shown = failure('(rewrite (Tanh x) x :when ((is-bool x)) :name "bad")', tmp_path)
    assert "is-bool fails: no such thing" in problem and shown.startswith("(is-bool x)")


def test_a_kernel_that_validation_refuses(tmp_path):
    rule = '(rule ((is-output t)) ((union (Buffer t) (Given t))) :name "bad")'
    problem, shown = failure(f"; family: fusion\n{rule}", tmp_path, line=3)
    assert "malformed" in problem and shown == rule


@pytest.fixture
def unlowerable(monkeypatch):
    """Makes lowering fail on a function."""
    lower = schedule.lower

    def refuse(function):
        def refusing(plan, *args):
            assert all(node.op.name != function for node in plan.graph.nodes), "no code for it"
            return lower(plan, *args)

        monkeypatch.setattr(schedule, "lower", refusing)

    return refuse


@pytest.mark.slow
def test_a_failure_in_a_later_stage(tmp_path, unlowerable):
    unlowerable("Abs")
    problem, shown = failure(CHEAT, tmp_path)
    assert "AssertionError: no code for it" in problem and shown == CHEAT


@pytest.mark.slow
def test_a_failure_that_no_rule_causes_is_left_as_it_is(tmp_path, unlowerable):
    unlowerable("Add")
    with pytest.raises(AssertionError, match="no code for it"):
        compiled(CHEAT, tmp_path)
