"""A wrong rule from outside the package reaches no result, and a sound one raises no alarm."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.cli.app import execute
from saturant.engine.judging import audit
from saturant.graph.errors import OptionError, RuleError

EXAMPLES = Path(__file__).parents[2] / "examples"
RNG = np.random.default_rng(0)
DROP_EXP = '(rewrite (Exp x) x :name "it" :ruleset exact)'
FIRST_ROWS = """
(rewrite (ReduceSum ax x) (ReduceSum ax (Slice 0 0 1 (min 16 (dim x 0)) x))
  :when ((has-axis ax 0)) :name "it" :ruleset rounding)
"""
SIGNS = """
(relation nonnegative (Tensor))
(rule ((= t (Abs x))) ((nonnegative t)) :name "know-abs")
(rule ((= t (Exp x))) ((nonnegative t)) :name "know-exp")
(rule ((= t (%s a b)) (nonnegative a) (nonnegative b)) ((nonnegative t)) :name "know-pair")
(rewrite (Abs x) x :when ((nonnegative x)) :name "it" :ruleset exact)
"""


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


WEIGHTS = floats(300, 200)
#: What is said of the rules that no cost model would pick.
FORCED = ("against", "loses digits or range")


def exp(x):
    return np.exp(x) + 1


@pytest.fixture
def rules(tmp_path):
    def write(text):
        (path := tmp_path / "mine.egg").write_text(text)
        return path

    return write


@pytest.fixture
def tests(monkeypatch):
    """The firings that were tested, and not found in a cache."""
    found, real = [], audit.counterexample
    monkeypatch.setattr(audit, "counterexample", lambda *x: found.append(x) or real(*x))
    return found


def plan(function, inputs, path, **options):
    return st.saturate(function, inputs, rules=path, threads=1, **options).extract()


def uses(found, name="it"):
    return any(rule.name == name and rule.used for rule in found.rules)


def test_the_error_has_the_place_the_counterexample_and_the_way_round(rules):
    with pytest.raises(RuleError) as caught:
        st.compile(exp, (floats(3),), rules=rules(DROP_EXP))
    lines = str(caught.value).splitlines()
    assert "mine.egg:1:1: rule 'it' (exact) is wrong where it fired" in lines[0]
    x, left, right = (float(line.rpartition(" ")[2]) for line in lines[1:4])
    assert (left, right) == pytest.approx((np.exp(x), x))
    assert "check_rules=False" in lines[4]


@pytest.mark.slow
@pytest.mark.parametrize(
    "way",
    [
        lambda x, **o: st.jit(exp, **o)(x),
        lambda x, **o: st.saturate(exp, (x,), **o).best(2),
        lambda x, **o: st.saturate(exp, (x,), **o).pareto(),
        lambda x, **o: st.optimize(exp, (x,), **o),
    ],
    ids=["jit", "best", "pareto", "optimize"],
)
def test_every_way_to_a_result_tests_the_rule(rules, way):
    with pytest.raises(RuleError, match="'it'"):
        way(floats(3), rules=rules(DROP_EXP))


def test_a_program_that_skipped_the_test_is_not_served_from_the_cache(rules):
    x, path = floats(3), rules(DROP_EXP)
    np.testing.assert_array_equal(st.compile(exp, (x,), rules=path, check_rules=False)(x), x + 1)
    with pytest.raises(RuleError):
        st.compile(exp, (x,), rules=path)
    with pytest.raises(OptionError, match="check_rules must be True or False"):
        st.compile(exp, (x,), check_rules="no")


@pytest.mark.parametrize(
    ("sides", "function"),
    [
        ("(ArgMax k tie (Tanh x)) (ArgMax k tie x)", lambda x: np.tanh(x).argmax(1)),
        ("(Ceil (Div x 60)) (Ceil (Mul x 0.016666666666666666))", lambda x: np.ceil(x / 60)),
    ],
    ids=["tie", "ceiling"],
)
def test_a_rule_that_moves_a_step_is_refused(rules, sides, function):
    with pytest.raises(RuleError, match="wrong where it fired"):
        plan(function, (floats(8, 64),), rules(f'(rewrite {sides} :name "it")'), force="it")


def test_a_verdict_is_kept_for_its_instance_and_shared_by_layers(rules, tests):
    path = rules(FIRST_ROWS.replace("16", "400"))

    def sums(a, b):
        return a.sum(0), b.sum(0)

    for _ in range(2):
        with pytest.raises(RuleError):
            plan(sums, (floats(500, 2), floats(500, 2)), path)
    assert len(tests) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "limit"), [(17, "(min 16 (dim x 0))"), ("n", "(% (dim x 0) 300)")]
)
def test_a_rule_is_tested_at_the_real_sizes(rules, rows, limit):
    path = rules(FIRST_ROWS.replace("(min 16 (dim x 0))", limit))
    with pytest.raises(RuleError, match=r"x: f32\["):
        plan(lambda x: x.sum(0), (st.Spec("f4", (rows, 3)),), path, force="it")


@pytest.mark.slow
def test_a_rule_that_is_right_where_it_fired_is_let_through(rules, tests):
    path = rules('(rewrite (Pow x c) (Mul (Mul x x) (Mul (Mul x x) x)) :name "it")')
    assert uses(plan(lambda x: x**5, (floats(8),), path))
    with pytest.raises(RuleError):
        plan(lambda x: x**6, (floats(8),), path)


def test_a_rule_that_the_plan_does_not_use_is_not_tested(rules, tests):
    found = plan(exp, (floats(3),), rules('(rewrite (Exp x) (Tan (Tan x)) :name "it")'))
    assert [rule.matches for rule in found.rules if rule.name == "it"] == [1]
    assert not tests


@pytest.mark.parametrize(
    ("text", "function", "inputs", "named"),
    [
        (DROP_EXP + DROP_EXP.replace('"it"', '"twin"'), exp, (floats(3),), "it|twin"),
        (
            '(rule ((= t (Sub a b))) ((union a b)) :name "it" :ruleset exact)',
            lambda a, b: np.exp(a) - np.tanh(b),
            (floats(3), floats(3)),
            "'it'",
        ),
        (
            '(rule ((= t (Tanh x))) ((set (splat-value t) 1)) :name "it" :ruleset exact)'
            '(rewrite (Mul x c) x :when ((= (splat-value c) 1)) :name "reader" :ruleset exact)',
            lambda a, b: a * np.tanh(b),
            (floats(3), floats(3)),
            "'it'",
        ),
        (
            '(rule ((= t (Tanh x))) ((set (splat-value t) 0)) :name "it" :ruleset exact)',
            lambda a, b: a @ np.tanh(b),
            (floats(3, 3), floats(3, 3)),
            "not every element is 0",
        ),
        (SIGNS % "Sub", lambda a: np.abs(np.exp(a) - np.exp(-a)), (floats(3),), "'know-pair'"),
        (
            '(rewrite (Unary f (Concat 0 x ...)) (Concat 0 x ...) :name "it" :ruleset exact)',
            lambda *x: np.exp(np.concatenate(x)),
            (floats(1), floats(2), floats(3)),
            r"x\[2\]: f32\[3\]",
        ),
        (
            '(rewrite (ReduceSum ax (Cast "i64" m)) (Cast "i64" (ReduceSum ax (Cast "u8" m)))'
            ' :when ((is-bool m)) :name "it" :ruleset exact :subsume)',
            lambda m: m.sum(),
            (np.ones(256, bool),),
            "left side: .256.",
        ),
        (
            '(rewrite (Softmax ax x) (Div (Exp x) (spread (ReduceSum ax (Exp x)) x)) :name "it")',
            lambda x: (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True),
            (floats(300, 200),),
            "loses digits or range",
        ),
        (
            "(rewrite (MatMul a b) (MatMul (Slice 1 0 1 299 a) (Slice 0 0 1 299 b))"
            ' :when ((= (dim b 0) 300)) :name "it")',
            lambda a: a @ WEIGHTS,
            (floats(40, 300),),
            "against",
        ),
    ],
    ids=[
        "twins",
        "poison",
        "fact",
        "built-in-reader",
        "own-fact",
        "list",
        "narrow",
        "unstable",
        "large",
    ],
)
def test_wrong_rules_are_found(rules, text, function, inputs, named):
    with pytest.raises(RuleError, match=named):
        plan(function, inputs, rules(text), math="fast", force=["it"] * (named in FORCED))


@pytest.mark.slow
def test_a_fact_is_followed_as_far_back_as_it_goes(rules):
    def chain(a):
        total = term = np.exp(a)
        for _ in range(40):
            total = total + term
        return np.abs(total)

    assert uses(plan(chain, (floats(3),), rules(SIGNS % "Add")))


@pytest.mark.slow
def test_a_rule_may_rest_on_two_forms_of_one_tensor(rules):
    text = """
    (rewrite (Tan x) (Div (Sin x) (Cos x)) :name "expand")
    (rule ((= u (Mul t c)) (= t (Tan x)) (= t (Div s c))) ((union u %s)) :name "it")
    """
    assert uses(plan(lambda x: np.tan(x) * np.cos(x), (floats(3),), rules(text % "s")))
    with pytest.raises(RuleError, match="'it'"):
        plan(lambda x: np.tan(x) * np.cos(x), (floats(3),), rules(text % "c"))


@pytest.mark.slow
def test_a_guard_on_a_constant_is_tested_with_its_elements(rules):
    bases, text = np.float32([2, 3, 10]), (EXAMPLES / "constant_base.egg").read_text()
    found = plan(lambda x: bases**x, (st.Spec("f4", ("n", 3)),), rules(text))
    assert uses(found, "raise-large-bases")
    bases[1] = -3
    with pytest.raises(RuleError, match=r"c: f32\[3\] = \[2.0, -3.0, 10.0\]"):
        plan(
            lambda x: bases**x,
            (floats(4, 3),),
            rules(text.replace("element c) 1)", "element c) -9)")),
        )


@pytest.mark.slow
def test_kernel_rules_run_as_native_code(rules):
    text = """; family: fusion
    (rule ((= v (Value k at (Abs x)))) ((union v (Value k at x))) :name "it")"""
    assert uses(plan(lambda x: np.abs(np.exp(x)) + x, (floats(9),), rules(text)))
    with pytest.raises(RuleError, match=r"wrong with rule 'it' \(\S+\): on inputs of float32\[9\]"):
        plan(lambda x: np.abs(np.sin(x)) + x, (floats(9),), rules(text))


@pytest.mark.slow
def test_a_kernel_rule_is_blamed_alone(rules):
    sound = "(rule ((= v (Value k at (Abs e))) (= e (Exp _))) ((union v (Value k at e))))"
    false = '(rule ((= v (Value k at (Tanh x)))) ((union v (Value k at x))) :name "it")'
    path = rules(f"; family: fusion\n{sound}\n{false}")
    with pytest.raises(RuleError, match=r"egg:3:1: the plan is wrong with rule 'it' \(\S+\): on"):
        plan(lambda x: np.tanh(np.abs(np.exp(x))) + x, (floats(9),), path)


@pytest.mark.slow
def test_a_long_sum_does_not_hide_an_unstable_variance(rules):
    text = """
    (rewrite (ReduceMean ax (Mul d d)) (Sub (ReduceMean ax (Mul x x)) (Mul mean mean))
      :when ((= d (Sub x (Broadcast _ mean))) (= mean (ReduceMean ax x))) :name "it")
    """

    def variance(x):
        return ((d := x - x.mean(-1, keepdims=True)) * d).mean(-1, keepdims=True)

    with pytest.raises(RuleError, match="loses digits"):
        plan(variance, (floats(16, 4096),), rules(text), force="it")


@pytest.mark.slow
def test_a_fast_rule_is_tested_with_weights_that_have_tiny_elements(rules):
    weights = WEIGHTS.copy()
    weights[0, 0] = 1e-9
    path = rules('(rewrite (Exp (MatMul a b)) (MatMul a b) :name "it" :ruleset fast)')
    with pytest.raises(RuleError, match="'it'"):
        plan(lambda a: np.exp(a @ weights), (floats(2, 300),), path, math="fast")


@pytest.mark.slow
def test_the_body_of_a_branch_is_tested(rules):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        g (bool p, float[3] x) => (float[3] y) {
            y = If <then_branch = a () => (float[3] u) { u = Exp(x) },
                    else_branch = b () => (float[3] v) { v = Neg(x) }> (p)
        }""")
    with pytest.raises(RuleError, match="'it'"):
        st.compile(model, rules=rules(DROP_EXP))


@pytest.mark.slow
def test_a_variant_of_a_program_is_tested_unless_the_program_skipped_that(rules):
    path = rules('(rewrite (Mul x c) x :when ((is-constant c)) :name "it" :ruleset exact)')
    x, scale = floats(3), floats(3)
    with pytest.raises(RuleError, match="'it'"):
        st.compile(lambda x, s: x * s, (x, scale), rules=path).bind(s=scale)
    trusting = st.compile(lambda x, s: x * s, (x, scale), rules=path, check_rules=False)
    np.testing.assert_array_equal(trusting.bind(s=scale)(x), x)


@pytest.mark.slow
def test_torch_compile_tests_the_rule(rules):
    torch = pytest.importorskip("torch")
    function = torch.compile(torch.exp, backend="saturant", options={"rules": rules(DROP_EXP)})
    with pytest.raises(Exception, match=r"'it' \(exact\) is wrong where it fired"):
        function(torch.ones(3))


@pytest.mark.slow
def test_the_flag_skips_the_test(rules, tmp_path, capsys):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        g (float[3] x) => (float[3] y) { y = Exp(x) }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    command = ["plan", str(path), "--rules", str(rules(DROP_EXP))]
    assert execute(command) == 2
    assert "is wrong where it fired" in capsys.readouterr().err
    assert execute([*command, "--no-check-rules"]) == 0


@pytest.mark.slow
def test_a_rule_may_rest_on_the_absence_of_a_fact(rules):
    text = """
    (relation signed (Tensor))
    (rule ((= t (Input _ _))) ((signed t)))
    (rule ((= t (Neg _))) ((signed t)))
    (rewrite (Abs x) x :when ((not (signed x))) :name "it" :ruleset exact)
    """
    assert uses(plan(lambda x: np.abs(np.exp(x) + 1), (floats(3),), rules(text)))
    with pytest.raises(RuleError, match="'it'"):
        plan(lambda x: np.abs(np.exp(x) - 1), (floats(3),), rules(text))


@pytest.mark.slow
def test_vast_tensors_are_tested_on_a_scale_model(rules):
    matrices = (st.Spec("f4", (2**16, 2**16)),) * 2
    found = plan(np.matmul, matrices, EXAMPLES / "strassen.egg", math="fast")
    assert uses(found, "multiply-by-strassen")
    half = '(Slice 1 0 1 32768 a) (Slice 0 0 1 32768 b)) :when ((= (dim b 0) 65536)) :name "it")'
    with pytest.raises(RuleError, match="On smaller ones the two sides differ"):
        plan(np.matmul, matrices, rules(f"(rewrite (MatMul a b) (MatMul {half}"))


def test_a_rule_that_subsumes_a_new_node_is_tested_too(rules):
    path = rules(
        "(rule ((= t (Exp x))) ((union t x) (union t (Abs x)) (subsume (Abs x)))"
        ' :name "it" :ruleset exact)'
    )
    with pytest.raises(RuleError, match="is wrong where it fired"):
        st.compile(exp, (floats(4, 6),), rules=path)
