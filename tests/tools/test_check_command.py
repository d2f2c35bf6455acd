"""`saturant check`, `st.testing.check_rules` and the mutation benchmark."""

import json

import pytest

import saturant as st
from benchmarks.mutation.mutants import EDGE_KINDS, mutants
from benchmarks.mutation.tally import is_caught, label
from saturant.cli.app import execute
from saturant.engine.language.rulebook import builtin_rules
from saturant.tools.check import suite

TRUE = '(rewrite (Sub a (Neg b)) (Add a b) :name "true" :ruleset exact)\n'
FALSE = '(rewrite (Neg (Sub a b)) (Sub b a) :name "false" :ruleset exact)\n'
IDLE = '(rewrite (Exp x) x :when ((is-integer x)) :name "idle")\n'


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "mine.egg"
        path.write_text(text)
        return str(path)

    return write


def test_only_the_files_rules_are_checked(write, capsys):
    assert execute(["check", write(TRUE), "--examples", "10"]) == 0
    assert capsys.readouterr().out.splitlines()[-1] == "1 rule: 1 passed"


def test_a_failure_shows_its_place_and_the_weaker_ruleset(write, capsys):
    assert execute(["check", write(TRUE + FALSE), "--only", "false"]) == 1
    out, err = capsys.readouterr()
    assert "mine.egg:2: rule 'false' (exact) failed" in out
    assert "left side: -0.0" in out and ":ruleset rounding" in out
    assert err == "error: 1 rule did not pass: 'false'\n"


def test_json_holds_every_verdict(write, capsys):
    assert execute(["check", write(TRUE + FALSE + IDLE), "--json", "--examples", "10"]) == 1
    rows = json.loads(capsys.readouterr().out)
    assert [(row["status"], row["weaker"]) for row in rows] == [
        ("passed", None),
        ("failed", "rounding"),
        ("untested", None),
    ]


def test_what_was_covered_is_shown(write, capsys):
    rule = '(rewrite (Neg (Neg x)) x :when ((is-float x) (> (rank x) 0)) :name "it" :ruleset exact)'
    assert execute(["check", write(rule)]) == 0
    header, row = (line.split()[4:] for line in capsys.readouterr().out.splitlines()[:2])
    assert header == ["ranks", "sizes", "dtypes", "verdict"]
    assert row == ["1-6", "0-70000,n", "floats", "passed"]
    assert execute(["check", write(rule), "--json"]) == 0
    covered = json.loads(capsys.readouterr().out)[0]["coverage"]
    assert (covered["ranks"], covered["dtypes"]) == ([1, 2, 3, 4, 5, 6], ["f32", "f64"])
    assert covered["symbolic"] and {0, 1, 300, 70_000} <= {*covered["sizes"]}


def test_a_refutation_fails_a_rule_that_testing_passed(write, capsys):
    pytest.importorskip("z3")
    needle = '(rewrite (Equal (Mul x 77) 95061659) 0 :when ((= (dtype x) "i32")) :ruleset exact)'
    assert execute(["check", write(needle), "--examples", "5"]) == 0
    assert execute(["check", write(needle), "--examples", "5", "--prove"]) == 1
    assert "is refuted" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "flags", "complaint"),
    [
        ("(rewrite (Neg x)", [], "never closed"),
        ("; nothing\n", [], "no rule to check"),
        (TRUE, ["--examples", "0"], "examples is a whole number"),
        (TRUE, ["--seed", "-1"], "seed is a whole number"),
        (TRUE, ["--only", "tru"], "did you mean 'true'"),
    ],
)
def test_bad_input(write, capsys, text, flags, complaint):
    assert execute(["check", write(text), *flags]) == 2
    assert complaint in capsys.readouterr().err


def test_processes_change_no_verdict(write, monkeypatch):
    monkeypatch.setattr(suite, "_EXAMPLES_PER_PROCESS", 1)
    checks = suite.Suite((write(TRUE + FALSE),), examples=10)
    assert checks.run(2) == checks.run(1)


def test_check_rules(write):
    (verdict,) = st.testing.check_rules(write(TRUE), examples=10)
    assert (verdict.status, verdict.examples) == ("passed", 10)
    with pytest.raises(AssertionError, match=r"(?s)'false'.*right side: 0\.0.*'idle'.*untested"):
        st.testing.check_rules([write(TRUE + FALSE + IDLE)], examples=10)
    with pytest.raises(st.Error):
        st.testing.check_rules([])
    assert st.testing.strategies.programs


def test_the_oracle_and_the_checker_agree_on_a_rules_mutants():
    book = builtin_rules()
    rule = next(rule for rule in book.rules if rule.name == "expand-relu")
    loaded = [mutant.load(book) for mutant in mutants(rule) if mutant.kind not in EDGE_KINDS]
    labels = [label(*pair) for pair in loaded]
    assert {"sound", "unsound"} <= set(labels) and label(book, rule) == "sound"
    assert [is_caught(*pair) for pair in loaded] == [found == "unsound" for found in labels]
