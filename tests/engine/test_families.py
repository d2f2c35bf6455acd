"""Families that rule files declare."""

import json

import numpy as np
import pytest

import saturant as st
from saturant.cli.app import execute
from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.search import saturate
from saturant.frontends.numpy import trace
from saturant.graph.budget import Budget
from tests.engine.planning import book_with, normal, plan_of

X = normal(4, 8) / 4
MAKES = '(rewrite (Div (Sin x) (Cos x)) (Tan x) :name "make-tangent")'
READS = '(rewrite (Atan (Tan x)) x :name "cancel-tangent")'


def angle(x):
    return np.arctan(np.sin(x) / np.cos(x))


def fired(book):
    return saturate(trace(angle, (X,), {}).graph, book.select(), Budget()).run.matches.keys()


@pytest.mark.parametrize(
    ("maker", "reader", "is_read"),
    [
        ("; family: algebra", "(family b)", True),
        ("; family: algebra", "(family b :before algebra)", False),
        ("(family a :after algebra)", "; family: algebra", False),
        ("(family a :after algebra)", "(family b :before masks)", True),
        ("(family a :after b)", "(family b :after algebra)", False),
        ("(family a :before b)", "(family b :before algebra)", True),
        ("(family a :with b)", "(family b :after encoding)", True),
    ],
)
def test_a_family_sees_what_was_made_before_it_or_with_it(maker, reader, is_read):
    names = fired(book_with("\n".join([maker, MAKES, reader, READS])))
    assert "make-tangent" in names
    assert ("cancel-tangent" in names) == is_read


def test_a_family_may_run_with_the_kernel_rules():
    book = book_with("(family spills :with fusion)\n(rule ((= t (Sin _))) ((stored t)))")
    assert len(plan_of(angle, X, book=book).kernels) == 2
    assert len(plan_of(angle, X, book=book, without=["spills"]).kernels) == 1


def test_a_declaration_holds_until_the_next_line_and_any_file_may_join():
    files = {
        "a.egg": f"(rule () ())\n; family: trig\n{READS}",
        "b.egg": f"; family: masks\n(family trig)\n{MAKES}\n; family: slices\n(rule () ())",
    }
    rules = [rule for rule in builtin_rules().extended(files).rules if not rule.builtin]
    assert [rule.family for rule in rules] == ["algebra", "trig", "trig", "slices"]


@pytest.mark.parametrize(
    ("text", "culprit", "message"),
    [
        ("(family)", "(family", "expected (family name)"),
        ('(family "a")', '"a"', "expected a family's name"),
        ("(family :after algebra)", ":after", "expected a family's name"),
        ("(family a :afer algebra)", ":afer", "did you mean ':after'"),
        ("(family a :after)", ":after", "expected (family name)"),
        ("(family a :after algebra :before masks)", ":before", "with one of"),
        ("(family a :after algebr)", "algebr)", "did you mean 'algebra'"),
        ("(family a :after fusion)", "fusion", "write :with fusion"),
        ("(family a :before core)", "core", "core has no stage"),
        ("(family masks)", "masks", "is built in"),
        ("(family chains)", "chains", "is built in"),
        ("(family a) (family a :after masks)", "a :after", "already declared, at mine.egg:2"),
        ("(family c :with a) (family a :after b) (family b :with a)", "b)", "a -> b -> a"),
        ("(family fuse-epilogue)", "fuse-epilogue", "is the name of a rule"),
        ("(famly a)", "famly", "did you mean 'family'"),
        ("; family: trig\n(rule () ())", "; family", "(family trig)"),
        ("(family a :after masks) (rule ((root v)) ((compute v)))", "(root", "kernel e-graph"),
    ],
)
def test_a_mistake_is_shown_in_the_file(text, culprit, message):
    with pytest.raises(st.Error) as raised:
        book_with(f"\n{text}\n")
    problem, line, caret = str(raised.value).split("\n")
    assert problem.startswith("mine.egg:2:")
    assert message in problem
    assert line[caret.index("^") :].startswith(culprit)


def test_it_serves_wherever_a_built_in_family_does(tmp_path, capsys):
    (path := tmp_path / "trig.egg").write_text(f"(family trig :after algebra)\n{MAKES}")
    assert execute(["rules", str(path), "--family", "trig", "--json"]) == 0
    assert [rule["name"] for rule in json.loads(capsys.readouterr().out)] == ["make-tangent"]
    assert execute(["check", str(path), "--only", "trig", "--examples", "4", "--json"]) == 0
    assert [rule["family"] for rule in json.loads(capsys.readouterr().out)] == ["trig"]
    with pytest.raises(st.OptionError, match="did you mean 'trig'"):
        st.compile(angle, (X,), rules=path, without="trug")

    assert (
        "make-tangent" not in st.compile(angle, (X,), rules=path, without="trig").plan.rules_fired
    )
    st.saturate(angle, (X,), rules=path).extract().save(tmp_path / "plan.json")
    saved = st.compile(tmp_path / "plan.json")
    assert {rule.name: rule.family for rule in saved.plan.rules}["make-tangent"] == "trig"
    np.testing.assert_allclose(saved(X), angle(X), atol=1e-6)


def test_moving_a_family_misses_the_cache(tmp_path):
    plans = []
    for when in ("before", "after", "before"):
        (tmp_path / "trig.egg").write_text(f"{READS}\n(family trig :{when} algebra)\n{MAKES}")
        plans.append(st.compile(angle, (X,), rules=tmp_path / "trig.egg", check_rules=False).plan)
    assert [plan.cached for plan in plans] == [False, False, True]
    assert ["cancel-tangent" in plan.rules_fired for plan in plans] == [True, False, True]
