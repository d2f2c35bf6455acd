"""Rules over the operations that have a definition: they build them, and `check` tests them."""

import numpy as np
import pytest

import saturant as st
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.rulebook import builtin_rules
from saturant.graph.builder import Builder
from saturant.graph.definitions.norms import BatchNorm
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.sensitivity import with_sensitivity
from saturant.graph.types import TensorType
from saturant.tools.check.suite import Suite
from tests.frontends.onnx.models import ints, model
from tests.rules.cases import assert_same

#: How the names of the operations that give integers begin.
INTEGRAL = ("Arg", "Quantize", "Unpack")
RESIZE = '(Resize "nearest" coordinates along sizes how {})'
EARLY_SINE = f"""
(rewrite (Sin {RESIZE.format("x")}) {RESIZE.format("(Sin x)")} :name "resize-last" :ruleset exact)
"""


@pytest.mark.parametrize("size", ["7", pytest.param("n", marks=pytest.mark.slow)])
def test_a_rule_builds_one_and_the_plan_holds_its_definition(size, tmp_path):
    (rules := tmp_path / "mine.egg").write_text(EARLY_SINE)
    way = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "ceil"'
    scale = "s = Constant<value_floats = [1.0, 49.0]>()"
    built = model(f"float[64,{size}] x", f"{scale} r = Resize<{way}>(x, , s) y = Sin(r)")
    program, x = st.compile(built, rules=rules), np.arange(448, dtype="f").reshape(64, 7)
    assert "resize-last" in program.plan.rules_fired
    kernels = [kernel for launch in program.plan.launches for kernel in launch.kernels]
    assert [kernel.ops[-1] for kernel in kernels] == ["Sin", "Gather"]
    assert_same(program(x), st.compile(built, target="reference")(x))


@pytest.mark.slow
def test_a_rule_moves_a_transpose_onto_quantised_bytes(tmp_path):
    rule = """
    (rewrite (Transpose order (DequantizeLinear form _ 0 q scale zero))
             (DequantizeLinear form 0 0 (Transpose order q) scale zero)
      :when ((= 1 (elements scale)) (= 1 (elements zero))) :name "move-bytes" :ruleset exact)
    """
    assert [x.verdict.status for x in verdicts(rule, tmp_path)] == ["passed"]
    given = "s = Constant<value_float = 0.3>() z = Constant<value = int8 {0}>()"
    built = model("int8[n,5] q", f"{given} x = DequantizeLinear(q, s, z) y = Transpose(x)")
    program, q = st.compile(built, rules=tmp_path / "mine.egg"), np.int8([range(-2, 3)] * 3)
    assert "move-bytes" in program.plan.rules_fired
    assert_same(program(q), q.T * np.float32(0.3))


def test_a_file_may_declare_such_a_name_itself(tmp_path):
    rules = tmp_path / "mine.egg"
    rules.write_text('(operation (Pad a) (Sin a)) (rewrite (Pad a) a :name "mine" :ruleset fast)')
    x = np.float32([0.5, 2])
    program = st.compile(
        lambda x: np.pad(np.sin(x), 1), (x,), rules=rules, math="fast", check_rules=False
    )
    assert_same(program(x), np.pad(x, 1))


@pytest.mark.parametrize(("form", "is_sensitive"), [("centred", True), ("folded", False)])
def test_a_cancellation_inside_a_definition_makes_its_operand_sensitive(form, is_sensitive):
    builder = Builder()
    x, v = (builder.input(n, TensorType(DType.f32, s)) for n, s in (("x", (2, 3)), ("v", (3,))))
    third = builder.apply("Mul", x, builder.splat(1 / 3, DType.f32))
    norm = builder.add(BatchNorm(form, Scalar.of(0, DType.f32)), third, v, v, v, v)
    graph = with_sensitivity(builder.finish([("y", norm)]))
    assert [node.is_sensitive for node in graph.nodes if node.op.name == "Mul"] == [is_sensitive]


def test_sizes_pass_through_a_definition_while_loading():
    body = f"{ints(ends=[0, 1], one=1)} s = Shape(x) p = Pad(s, ends, one) y = Reshape(x, p)"
    program = st.compile(model("float[n,3] x", body), target="reference")
    assert program(np.ones((5, 3), "f")).shape == (5, 3, 1)
    assert str(program.outputs[0].shape[0]) == "n"


def verdicts(text, tmp_path):
    (rules := tmp_path / "mine.egg").write_text(text)
    suite = Suite([rules], examples=20)
    return suite.check([rule.name for rule in suite.rules if not rule.builtin])


def test_check_tells_a_sound_rule_from_a_wrong_one(tmp_path):
    wrong = """
    (rewrite (Exp (Pad "constant" a b x v)) (Pad "constant" a b (Exp x) v) :name "forget-value")
    (rewrite (Neg (MaxPool k s d a b x)) (MaxPool k s d a b (Neg x)) :name "negate-first")
    """
    reports = verdicts(EARLY_SINE + wrong, tmp_path)
    assert [report.ok for report in reports] == [True, False, False]
    assert all(report.verdict.instances for report in reports)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*vocab.DEFINED, "ReduceLogSumExp"])
def test_check_draws_each_alone_and_as_an_operand(name, tmp_path):
    call = f"({name} {' '.join(f'{x}1' for x, _ in vocab.TABLES[name].parameters)})"
    rules = f"""
    (rewrite {call} (Neg (Neg {call})) :when ((is-float {call})) :name "alone" :ruleset exact)
    (rewrite (Neg (Neg {call})) {call} :name "inner" :ruleset exact)
    """
    if name.startswith(INTEGRAL):
        rules = rules.replace("is-float", "is-integer")
    for report in verdicts(rules, tmp_path):
        assert report.ok and report.verdict.instances > 0, report.explain()


def spellings():
    """A call of each name, and one for each word that it takes."""
    for name, cls in vocab.DEFINED.items():
        parameters = [x for x, _ in vocab.TABLES[name].parameters]
        words = [{x: f'"{word}"'} for x, choices in cls.choices.items() for word in choices]
        for given in words or [{}]:
            call = f"({name} {' '.join(given.get(x, f'{x}1') for x in parameters)})"
            marks = () if (name, given) == ("Resize", {"mode": '"linear"'}) else pytest.mark.slow
            yield pytest.param(call, id="-".join([name, *given.values()]), marks=marks)


@pytest.mark.parametrize("call", list(spellings()))
def test_check_has_a_say_on_each_name_in_each_mode(call, tmp_path):
    guard = f":when (({'is-integer' if call[1:].startswith(INTEGRAL) else 'is-float'} {call}))"
    rules = f"""
    (rewrite {call} (Neg (Neg {call})) {guard} :name "true" :ruleset rounding)
    (rewrite {call} (Add {call} {call}) {guard} :name "false" :ruleset rounding)
    """
    (path := tmp_path / "mine.egg").write_text(rules)
    reports = Suite([path], examples=6).check(["true", "false"])
    assert [report.verdict.status for report in reports] == ["passed", "failed"]


def test_a_rule_that_holds_of_one_mode_fails_if_it_takes_any(tmp_path):
    rules = """
    (rewrite (Cos (Resize m c a n s x)) (Resize m c a n s (Cos x)) :name "any-mode")
    (rewrite (Resize m c a n s (Mul x 3)) (Mul (Resize m c a n s x) 3) :name "scale-last")
    """
    assert [x.verdict.status for x in verdicts(rules, tmp_path)] == ["failed", "passed"]


@pytest.mark.parametrize(
    ("rule", "place", "choice"),
    [
        ('(Pad "reflct" b a x v) x', "1:10", "reflect"),
        ('(Neg (Resize "bilinear" c a s p x)) x', "1:15", "linear"),
        ('(Resize m "half" a s p x) x', "1:10", "half_pixel"),
        ('(ArgMax a t x) (ArgMax a "frist" x)', "1:25", "first"),
        ('(Trilu s x k) x :when ((= s "up"))', "1:10", "upper"),
        ('(Trilu s x k) x :when ((!= s "up"))', "1:33", "upper"),
        ('(Resize m c a s (sampling "flor") x) x', "1:26", "floor"),
    ],
)
def test_a_misspelt_mode_is_refused_with_the_choices(rule, place, choice):
    with pytest.raises(st.Error, match=f'mine.egg:{place}.* can be .*"{choice}".*, but not "'):
        builtin_rules().extended({"mine.egg": f"(rewrite {rule})"})
