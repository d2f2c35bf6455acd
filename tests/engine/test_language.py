"""Rule files as people write and save them, and what is said of their mistakes."""

import codecs
import importlib.metadata
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from saturant.engine.language import rulebook
from saturant.engine.language.reference import reference_page
from saturant.engine.language.rulebook import all_rules, builtin_rules
from saturant.system.entry_points import RULE_PACKS
from tests.engine.planning import book_with, count, normal, plan_of, softmax, use_of

FROM_THE_CONTRACT = """\
; Subtracting a negation is adding.
(rewrite (Sub a (Neg b)) (Add a b) :name "sub-neg" :ruleset exact)

; One product is cheaper than two.
(rewrite (Add (MatMul a b) (MatMul a c)) (MatMul a (Add b c))
  :when ((= (shape b) (shape c))) :name "factor-matmul" :ruleset rounding)
"""
X = normal(20, 20)


def load_rules(paths=(), **options):
    return all_rules(paths).select(**options)


def mine(book):
    return [rule for rule in book.rules if not rule.builtin]


def alone(text):
    """A book in which no built-in algebra does the rule's work for it."""
    book = book_with(text)
    return book.select([r.name for r in book.rules if r.builtin and r.family == "algebra"])


def test_the_contracts_examples_work_as_written():
    plan = plan_of(lambda a, b, c: (a @ b + a @ c) - -a, X, X, X, book=alone(FROM_THE_CONTRACT))
    assert (count(plan, "Product"), count(plan, "Neg"), count(plan, "Sub")) == (1, 0, 0)
    assert use_of(plan, "sub-neg").used
    assert use_of(plan, "factor-matmul").matches == 1


def test_a_guard_that_is_unknown_for_symbolic_sizes_fails():
    book = alone('(rewrite (Abs (Abs x)) (Abs x) :when ((!= (dim x 0) 3)) :name "r")')
    for shape, matches in [((4,), True), ((3,), False), (("n",), False)]:
        plan = plan_of(lambda x: abs(abs(x)), st.Spec("float32", shape), book=book)
        assert bool(use_of(plan, "r").matches) == matches


@pytest.mark.parametrize(
    ("guard", "holds"),
    [
        ('(= (dtype x) "f32")', True),
        ('(= "float64" (dtype x))', False),
        ("(= (rank x) 2) (= (shape x) (dims 20 20))", True),
        ("(is-constant c) (not (is-constant x))", True),
        ("(is-constant x)", False),
        ("(= (splat-value c) 3.0) (> (splat-value c) 2.5)", True),
        ("(< (splat-value c) 0)", False),
    ],
)
def test_guards(guard, holds):
    book = alone(f'(rewrite (Max x c) (Max c x) :when ({guard}) :name "r")')
    assert bool(use_of(plan_of(lambda x: np.maximum(x, 3), X, book=book), "r").matches) == holds


def test_a_declared_operation_matches_and_builds():
    book = alone("""
        (operation (Square x) (Mul x x))
        (operation (Twice x) (Mul x 2))
        (rewrite (Square (Exp x)) (Exp (Twice x)) :name "r")
        (rewrite (Add (Square x) (Square x)) (Twice (Square x)))
    """)
    plan = plan_of(lambda x: np.exp(x) * np.exp(x), X, book=book, cost=lambda n: n.op == "Exp")
    assert use_of(plan, "r").matches == 1
    assert [rule.name for rule in mine(book)] == ["r", "mine.egg:5"]
    assert mine(book)[1].promise == "rounding"


def test_what_a_rule_builds_is_expanded_encoded_and_fused():
    weights = normal(20, 32)
    book = alone('(rewrite (Neg (MatMul (Neg a) b)) (MatMul a b) :name "r")')
    plan = plan_of(lambda x: np.tanh(-(-x @ weights)), X, book=book)
    assert (len(plan.kernels), count(plan, "Neg")) == (1, 0)
    assert use_of(plan, "pack-constant").used


def test_a_rule_that_matches_but_loses_is_not_used():
    book = alone("""
        (rewrite (Neg (Neg x)) x :name "wins" :ruleset exact)
        (rewrite (Tanh x) (Div (Sinh x) (Cosh x)) :name "loses")
    """)
    plan = plan_of(lambda x: np.tanh(np.negative(-x)), X, book=book)
    assert use_of(plan, "wins").used
    assert (use_of(plan, "loses").matches, use_of(plan, "loses").used) == (1, False)


def test_subsume_keeps_a_node_out_of_the_plan():
    book = alone("(rewrite (Abs x) (Max x (Neg x)) :subsume)")
    assert count(plan_of(lambda x: abs(x), X, book=book), "Abs") == 0


def test_a_rule_can_build_nan():
    book = alone('(rewrite (Log (Neg (Exp x))) (splat NaN x) :name "r")')
    assert count(plan_of(lambda x: np.log(-np.exp(x)), X, book=book), "Log") == 0


def test_a_family_line_may_end_in_a_comment():
    book = book_with("; family: encoding ; layouts\n(rewrite (Neg (Neg x)) x)")
    assert mine(book)[0].family == "encoding"


@pytest.mark.parametrize(
    ("guard", "holds"),
    [
        ("(= (splat-value c) 3)", True),
        ("(is-constant c) (not (is-constant x))", True),
        ("(not (is-constant c))", False),
    ],
)
def test_a_fusion_rule_has_the_guards_about_constants(guard, holds):
    book = book_with(f'; family: fusion\n(rule ((= t (Max x c)) {guard}) ((stored t)) :name "r")')
    plan = plan_of(lambda x: np.tanh(np.maximum(x, 3)), X, book=book)
    assert len(plan.kernels) == 1 + holds


def test_a_fusion_rule_cannot_read_what_only_algebra_derives():
    with pytest.raises(st.Error, match=r"mine\.egg:2:24: only rules of the other e-graph read big"):
        book_with(
            "(relation big (Tensor))\n(rule ((= t (Exp x))) ((big t)))\n"
            "; family: fusion\n(rule ((big t)) ((stored t)))"
        )


def test_a_fusion_rule_cannot_match_a_name_that_was_expanded():
    with pytest.raises(st.Error, match=r"egg:2:13: Relu is expanded before"):
        book_with("; family: fusion\n(rule ((= t (Relu x))) ((stored t)))")


def test_tabs_and_no_break_spaces_do_not_change_a_comment():
    book = book_with(";\tTwo\xa0signs\n;\n; cancel.\n(rewrite (Neg (Neg x)) x)")
    assert mine(book)[0].comment == "Two signs cancel."


MISTAKES = [
    ("(rewrite (Subb a b) a)", "Subb", "unknown constructor 'Subb'; did you mean 'Sub'?"),
    ("(rewrite (matmul a b) a)", "matmul", "did you mean 'MatMul'?"),
    ("(rewrite (Sub a) a)", "Sub", "Sub takes 2 arguments, not 1"),
    ("(rewrite (Softmax x) x)", "Softmax", "Softmax takes 2 arguments (axes x), not 1"),
    ("(rewrite (Neg left) lef)", "lef)", "unbound variable 'lef'"),
    ("(rewrite (Neg a) a :when ((is-float q)))", "q", "unbound variable 'q'"),
    ("(rewrite (Neg a) (shape a))", "(shape", "expected a tensor, but shape is a shape"),
    ("(rewrite (Neg a) a", "(rewrite", "never closed"),
    ("(rewrite (Neg a) a) )", ")$", "closes nothing"),
    ('(rewrite (Neg a) a :name "x)', '"x', "string is never closed"),
    ("(rewrite (Neg a) a :rulset exact)", ":rulset", "did you mean ':ruleset'?"),
    ("(rewrite (Neg a) a :ruleset exakt)", "exakt", "unknown ruleset 'exakt'"),
    ("(rewrite (Neg a) a :when (= a a))", "(= a", "each in parentheses of its own"),
    ('(rewrite (Cast "f31" a) a)', '"f31"', "unknown dtype 'f31'"),
    ('(rewrite (Neg a) a :name "compose-views")', "(rewrite", "duplicate rule name"),
    ("(rewrite (Mul x 0,5) x)", "0,5", "0,5 is not a number"),
    ("(rewrite (Mul x 1/2) x)", "1/2", "1/2 is not a number"),
    ("(rewrite (Mul x \u22121) (Neg x))", "\u22121", "is not a number"),
    ("(rewrite (Max x -Inf) x)", "-Inf", "-Inf is not a number"),
    ("(rewrite (Max x nan) x)", "nan", "nan is not a number"),
    ("(rewrite (And x true) x)", "true", "true is written as the number 1"),
    ("(rewrite (Abs x) x :when ((= (dtype x) u8)))", "u8", 'write "u8" in quotes'),
    ("(rewrite (Reduce Max over x) x)", "Max", 'write "Max" in quotes'),
    ("(rewrite (Add a, b) b)", "a,", "expected a tensor or a variable, not 'a,'"),
    ("(rewrite (Abs x) x :when ((or (is-float x) (is-bool x))))", "or ", "a rule for each case"),
    ("(rule ((= t (Abs x))) ((= t x)))", "= t x", "use union"),
    ('(rule ((= t (Abs x))) ((panic "no")))', "panic", "not among the actions"),
    ('(rewrite (Add a b) (Add b a :name "r"))', ":name", "is a parenthesis missing?"),
    ("(operation (Square x) (Mull x x))", "Mull", "did you mean 'Mul'?"),
    ("(operation (Square x) (Mul x))", "Mul", "Mul takes 2 arguments, not 1"),
    ("(operation (Square x) (Mul x y))", "y", "unbound variable 'y'"),
    ("; family: fusion rules\n(rule () ())", "; family", "unknown family 'fusion rules'"),
    ("(rule ((= t (Exp x))) ((fusible t)))", "(fusible", "; family: fusion"),
    ("(rewrite (Exp x) x :when ((given x)))", "(given", "; family: fusion"),
    ("(rewrite (Neg a) (Add 1 2))", "(Add", "no type to take"),
    ("(rewrite (Neg a) (Input 0 t) :when ((= t (type a))))", "(Input", "cannot create it"),
    ("(rule ((compute v)) ((root v)))", "(compute", "; family: fusion"),
    ("(operation (Loop x) (Neg (Loop x))) (rewrite (Loop a) a)", "(Loop", "nested more than"),
    ("(operation (Add x y) (Sub x y))", "(Add", "already declared"),
    ('(include "/etc/passwd")', "include", "cannot hold 'include'"),
    ('(output "stolen.txt" x)', "output", "cannot hold 'output'"),
    ("(run 1000)", "run", "cannot hold 'run'"),
    ('(rewrite (Neg a) a :when ((py-eval "1")))', "py-eval", "unknown name 'py-eval'"),
    ("; family: fusoin\n(rule () ())", "; family", "unknown family 'fusoin'"),
]


@pytest.mark.parametrize(("text", "culprit", "message"), MISTAKES)
def test_a_mistake_is_shown_with_file_line_and_caret(text, culprit, message):
    with pytest.raises(st.Error) as raised:
        book_with(f"; first line\n\n{text}\n")
    problem, line, caret = str(raised.value).split("\n")
    assert problem.startswith("mine.egg:3:")
    assert message in problem
    assert (line + "$")[caret.index("^") :].startswith(culprit)


def test_nesting_and_size_are_limited(tmp_path):
    with pytest.raises(st.Error, match="nested more than 64 deep"):
        book_with("(rewrite " + "(Neg " * 100_000)
    (tmp_path / "big.egg").write_text(";" * (2 << 20))
    with pytest.raises(st.Error, match="at most 1,048,576 bytes"):
        load_rules([tmp_path / "big.egg"])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("(Transpose (axes 1 0) x)", r"'bad' unites f32\[3, 5\] with f32\[5, 3\]"),
        ('(Cast "f64" x)', r"'bad' unites f32\[3, 5\] with f64\[3, 5\]"),
        ("(MatMul x x)", "'bad' builds an ill-typed MatMul"),
    ],
)
def test_an_ill_typed_rewrite_is_stopped_and_named(result, message):
    book = book_with(f'(rewrite (Tanh x) {result} :name "bad")')
    with pytest.raises(st.Error, match=message):
        plan_of(lambda x: np.tanh(x), normal(3, 5), book=book)


SAVED = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "non-ASCII comment": lambda text: (text + '; größer ≥ 0 "(').encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_how_a_file_was_saved_changes_nothing(form, tmp_path):
    def essence(book):
        atoms = [[(a.symbol, a.terms) for a in rule.query + rule.actions] for rule in mine(book)]
        return [(rule.name, rule.promise, rule.span.line) for rule in mine(book)], atoms

    (tmp_path / "mine.egg").write_bytes(SAVED[form](FROM_THE_CONTRACT))
    assert essence(load_rules([tmp_path])) == essence(book_with(FROM_THE_CONTRACT))


@pytest.mark.parametrize(
    ("encoding", "place"), [("utf-16", "1: the byte 0xff"), ("cp1252", "2: the byte 0xf6")]
)
def test_a_file_that_is_not_utf8_is_refused_with_the_remedy(encoding, place, tmp_path):
    (tmp_path / "mine.egg").write_text("(rewrite (Neg (Neg x)) x)\n; größer", encoding)
    with pytest.raises(st.Error, match=f"mine.egg:{place} is not UTF-8; save .* as UTF-8"):
        load_rules([tmp_path])


def test_a_rules_name_stays_text():
    name = 'x") (panic \\"no\\") ; ünï-1'
    book = alone('(rewrite (Neg (Neg x)) x :name "{}")'.format(name.replace('x"', 'x\\"')))
    assert use_of(plan_of(lambda x: np.negative(-x), X, book=book), mine(book)[0].name).used


def test_folders_and_repeated_paths(tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "r.egg").write_text("(rewrite (Neg (Neg x)) x)")
    (tmp_path / "a" / "._r.egg").write_bytes(b"\0\5\26\7")
    book = load_rules([tmp_path, tmp_path / "a" / "r.egg"])
    assert [rule.name for rule in mine(book)] == ["r.egg:1", "r.egg:1#2"]
    with pytest.raises(st.Error, match=r"missing\.egg: cannot read"):
        load_rules([tmp_path / "missing.egg"])


def test_a_rule_pack_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_pack").mkdir()
    (tmp_path / "my_pack" / "__init__.py").touch()
    (tmp_path / "my_pack" / "rules.egg").write_text(FROM_THE_CONTRACT)
    (tmp_path / "my_pack-1.dist-info").mkdir()
    (tmp_path / "my_pack-1.dist-info" / "METADATA").write_text("Name: my_pack\nVersion: 1\n")
    entries = f"[{RULE_PACKS}]\nmine = my_pack\n"
    (tmp_path / "my_pack-1.dist-info" / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.metadata.entry_points(group=RULE_PACKS)
    assert [rule.name for rule in mine(load_rules())] == ["sub-neg", "factor-matmul"]


def test_options_select_rules():
    assert {rule.promise for rule in load_rules(math="exact").rules} == {"exact"}
    assert "fusion" not in {rule.family for rule in load_rules(without=["fusion"]).rules}
    with pytest.raises(st.Error, match="did you mean 'fusion'"):
        load_rules(without=["fusoin"])
    with pytest.raises(st.Error, match="defines the language"):
        load_rules(without=["expand-softmax"])
    assert len(plan_of(softmax, X, without=rulebook.FAMILIES).kernels) == 5


def test_every_built_in_rule_is_named_explained_and_documented():
    book = builtin_rules()
    assert [r.name for r in book.rules if ":" in r.name or not r.comment] == []
    assert [name for name, symbol in book.scope.items() if not symbol.doc] == []
    page = Path(__file__).parents[2] / "docs" / "rule-reference.md"
    hint = "run: saturant rules --reference > docs/rule-reference.md"
    assert page.read_text("utf-8") == reference_page(book.scope) + "\n", hint


def test_a_declaration_hides_a_built_in_name_from_users_files_alone():
    text = """
        (relation is-float (Tensor))
        (operation (all-axes x) (Sin x))
        (rule ((= t (Cos x))) ((is-float x)) :name "note")
        (rewrite (all-axes x) (Tan x) :when ((is-float x)) :name "mine")
        (rewrite (Tan x) (peak-of x) :when ((= (rank x) 0)) :name "expands-to-all-axes")
    """
    book = book_with(text)
    assert use_of(plan_of(lambda x: np.sin(x) + np.cos(x), X, book=book), "mine").matches
    assert not use_of(plan_of(lambda x: np.sin(x), X, book=book), "mine").matches
    with pytest.raises(st.RuleError, match=r"already declared, at mine\.egg"):
        book_with(text + "(relation is-float (Tensor))")
