"""`plan --why-not` and `rules`."""

import json

import onnx
import pytest

from saturant.cli.app import execute

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
g (float[4, 6] a, float[6, 5] b, float[4, 6] other, float[6, 5] c) => (float[4, 5] y) {
    p = MatMul(a, b)
    q = MatMul(other, c)
    s = Add(p, q)
    y = Tanh(s)
}"""
RULES = """\
(rewrite (Add (MatMul a b) (MatMul a c)) (MatMul a (Add b c)) :name "operands-differ")
(rewrite (Tanh (Neg x)) (Neg (Tanh x)) :name "wrong-operand")
(rewrite (Tanh x) x :when ((= (rank x) 3)) :name "wrong-rank")
(rewrite (Tanh x) x :when ((is-constant x)) :name "not-constant")
(rewrite (Cos x) x :name "absent")
; A slow way to say the same.
(rewrite (Tanh x) (Div (Sinh x) (Cosh x)) :name "dearer")
(rewrite (Tanh x) x :name "too-weak" :ruleset fast)
(relation odd (Tensor))
(rule ((= t (Tanh x))) ((odd t)) :name "unread")
(rewrite (Tanh x) (Neg (Neg (Tanh x))) :name "detour")
(rewrite (Add a b) (Add a b) :name "nothing")
; family: fusion
(rule ((= t (Unary _ x)) (given x)) ((stored t)) :name "not-given")
(rule ((= t (Add _ _))) ((fusible t)) :name "fusible-anyway")
(rule ((= t (Add _ _))) ((border t)) :name "declined-border")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    (tmp_path / "mine.egg").write_text(RULES)
    return lambda line: (execute(line.split()), "".join(capsys.readouterr()))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("operands-differ", "mine.egg:1:28: in (MatMul a c), a has to be Input 'a'"),
        ("wrong-operand", "mine.egg:2:16: the operand has to match (Neg x), but is Add"),
        ("wrong-rank", "(rank x) is 2, and has to equal 3"),
        ("not-constant", "the guard (is-constant x) does not hold for Add"),
        ("absent", "nothing in the program matches (Cos x)"),
        ("dearer", "matched 1 time, but the roofline cost model declined what it made: the best"),
        ("detour", "each form that it made needs the value that it stands for"),
        ("nothing", "the program had all that it made already"),
        ("fusible-anyway", "all that it made is also made by 'fuse-elementwise'"),
        ("declined-border", "s more"),
        ("pay-at-border", "supports others: without it the plan costs the same"),
        ("unread", "matched 1 time, but no rule reads what it asserts"),
        ("too-weak", "it promises fast, and math is rounding"),
        ("not-given", "the guard (given x) does not hold"),
        ("fuse-epilogue", "is in the plan"),
    ],
)
def test_why_not(run, rule, expected):
    status, printed = run(f"plan m.onnx --rules mine.egg --why-not {rule}")
    assert status == 0
    assert expected in printed


def test_why_not_suggests_a_name(run):
    status, printed = run("plan m.onnx --why-not fuse-epilog")
    assert status == 2
    assert "did you mean 'fuse-epilogue'?" in printed


def test_rules_lists_name_family_promise_and_comment(run):
    listed = {rule["name"]: rule for rule in json.loads(run("rules mine.egg --json")[1])}
    assert listed["dearer"] == {
        "name": "dearer",
        "family": "algebra",
        "promise": "rounding",
        "comment": "A slow way to say the same.",
        "file": "mine.egg",
        "line": 7,
    }
    status, printed = run("rules --family fusion")
    assert (status, "fuse-elementwise" in printed, "compose-views" in printed) == (0, True, False)
