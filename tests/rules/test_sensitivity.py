"""A rounding error never becomes a whole unit: inexact rules stay away from steps."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as hs

import saturant as st
from saturant.cli.app import execute
from saturant.engine.tolerance.compare import assert_all_match
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.ops import core, named
from saturant.graph.ops.elementwise import FUNCTIONS, Function
from saturant.graph.sensitivity import with_sensitivity
from saturant.tools.generate import edges
from saturant.tools.generate.draft import Draft
from tests.frontends.onnx.models import model
from tests.frontends.onnx.regions import branch, expected, loop
from tests.rules.cases import Program

F32, F64 = np.float32, np.float64
RANDOM = np.random.default_rng(0)
DENSE = RANDOM.standard_normal((16, 16)).astype(F32)
WHOLE = np.arange(256, dtype=F32).reshape(16, 16) % 5


def multiples(c, dtype=F32, shape=(16, 16)):
    return (c * (np.arange(np.prod(shape)) % 23)).astype(dtype).reshape(shape)


def used(program):
    return {rule.name for rule in program.plan.rules if rule.used}


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + F32(1e-12))


EXACT = {
    "ceil": (lambda x: np.ceil(x / 60), F32([180, 300, 600])),
    "floor": (lambda x: np.floor(x / 49), F64([49, 98])),
    "mean": (lambda x: x.mean() == 1, np.ones(41, F32)),
    "decimals": (lambda x: np.round(x, 2), np.linspace(0, 3, 500, dtype=F32)),
    "cast": (lambda x: (x / 41).astype(np.int32), multiples(41)),
    "index": (lambda x: np.take(np.arange(30), (x / 41).astype(np.int64)), multiples(41)),
    "size": (lambda x: x[x / 41 < 1], multiples(41)),
    "remainder": (lambda x: x / 41 % 1, multiples(41)),
    "sign": (lambda x: np.sign(x / 41 + F32(-1)), multiples(41)),
    "order": (lambda x: np.argsort(np.concatenate([x / 41, x / 41 * 0 + 1])), F32([41, 82, 41])),
    "through views": (lambda x: np.floor(x.T[::2].reshape(-1) / 41), multiples(41)),
    "through a sum": (lambda x: np.floor((x / 41).sum(0)), multiples(41)),
    "through whole weights": (lambda x: np.floor((x / 41) @ WHOLE), multiples(41)),
    "two scales": (lambda x: np.floor(x * 0.1 * 10), multiples(1)),
    "multiply-add": (lambda x: np.floor(x * 0.7 + -7), multiples(10)),
    "square": (lambda x: ((x / 41) ** 2).astype(np.int32), multiples(41)),
    "difference": (lambda x: x / 41 - 1, multiples(41)),
    "two differences": (lambda x: (x + 1) / 49 - F32(1 / 49) - 2, multiples(49)),
    "negative terms": (lambda x: x / 41 + F32([-100001, -1]), F32([4100041, 41])),
    "exponent": (lambda x: (-1) ** (x / 41), F32([41, 82, 123])),
    "logarithm of 1": (lambda x: np.sqrt(np.log(x / 41)), F32([41])),
    "tie of halves": (lambda x: (x / 41).astype(np.float16), F32([3279, 3283]) * 41),
    "root of a sum": (lambda x: np.sqrt(x / 41 + x * 0 + F32(-1)), F32([41, 82])),
    "end of a domain": (lambda x: np.arccos(x / 60 / 3) == 0, F32([180, 0])),
    "level row": (lambda x: standardised(x / 41), np.full((2, 896), 123, F32)),
    "variance": (lambda x: (x * x).mean(-1) - x.mean(-1) ** 2, np.full((2, 41), 3, F32)),
    "its own peak": (lambda x: np.floor((y := x @ DENSE) / y.max() * 255).max(), multiples(1)),
}


@pytest.mark.parametrize("name", EXACT)
def test_numpys_result_on_a_step(name):
    function, x = EXACT[name]
    np.testing.assert_array_equal(st.compile(function, (x,))(x), function(x), strict=True)


class Threshold(named.Composite):
    work = 2


@pytest.mark.parametrize("op", [core.Elementwise("RoundAway"), Threshold()], ids=["row", "named"])
def test_an_operation_that_states_no_laws_is_taken_to_jump(op, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "RoundAway", Function("RoundAway", 1, FLOATS, np.rint, 1, ""))
    graph = Program("(Sub (Div (Exp (Div x 82)) 3) y)").graph
    nodes = [replace(x, op=op) if x.op.name == "Exp" else x for x in graph.nodes]
    for each, is_marked in ((graph, False), (replace(graph, nodes=tuple(nodes)), True)):
        quotients = [x for x in with_sensitivity(each).nodes if x.op.name == "Div"]
        assert [x.is_sensitive for x in quotients] == [is_marked] * 2


def test_fast_math_and_optimize_keep_the_steps_too():
    function, x = EXACT["ceil"]
    assert st.compile(function, (x,), math="fast")(x).tolist() == [3, 5, 10]
    written = st.optimize(function, (x,))
    assert [node.op_type for node in written.graph.node] == ["Div", "Ceil"]
    assert expected(written, [x])[0].tolist() == [3, 5, 10]


def test_a_saved_plan_keeps_its_products_rounded(tmp_path):
    function, x = EXACT["multiply-add"]
    st.saturate(function, (x,)).extract().save(tmp_path / "plan")
    np.testing.assert_array_equal(st.load_plan(tmp_path / "plan").compile()(x), function(x))


def test_pytorchs_truncated_quotient():
    torch = pytest.importorskip("torch")

    class Quotient(torch.nn.Module):
        def forward(self, a):
            return torch.div(a, 41, rounding_mode="trunc")

    a = torch.tensor([41.0, 82.0])
    assert st.compile(Quotient(), (a,))(a).tolist() == [1, 2]


@pytest.mark.parametrize(("kind", "dtype"), [("float", F32), ("double", F64)])
def test_a_level_row_is_normalised_to_zero(kind, dtype):
    built = model(
        f"{kind}[n, 896] x, {kind}[896] g",
        "y = LayerNormalization<epsilon = 1e-12>(x, g)",
    )
    levels = [3, 41, -1000] + [0.1, 7.3, 1e-3] * (dtype is F32)
    x = np.repeat(np.array(levels, dtype)[:, None], 896, 1)
    assert not st.compile(built)(x, np.ones(896, dtype)).any()


def test_a_zero_point_on_a_tie():
    built = model("float[3] x", "y, s, z = DynamicQuantizeLinear(x)", outputs="y s z")
    y, _, zero = st.compile(built)(F32([-3, 3, 1]))
    assert zero == 128
    np.testing.assert_array_equal(y, expected(built, [F32([-3, 3, 1])])[0])


@pytest.mark.parametrize(
    "body",
    [
        f"q = Div(x, c)\n y = {branch('a = Floor(q)', 'b = Neg(q)')}(p)",
        f"q = {branch('a = Div(x, c)', 'b = Neg(x)')}(p)\n y = Floor(q)",
        "n = Constant<value = int64 {2}>()\n q, y = "
        + loop(
            "float[?] v, float[?] w",
            "float[?] a, float[?] b",
            "on = Identity(go)\n a = Div(v, c)\n b = Floor(v)",
        )
        + "(n, p, x, x)",
    ],
    ids=["into a branch", "out of a branch", "round a loop"],
)
def test_a_step_is_seen_across_a_region(body):
    text = "c = Constant<value = float {41}>()\n" + body
    program = st.compile(model("float[3] x, bool p", text))
    assert program(F32([41, 82, 164]), np.array(True)).tolist() == [1, 2, 4]


def test_only_what_reaches_the_step_is_held_back():
    x = multiples(41)
    program = st.compile(lambda x, y: (np.floor(x / 41), np.tanh(y / 41), np.floor(y / 8)), (x, x))
    assert {"divide-by-reciprocal", "divide-by-exact-reciprocal"} <= used(program)
    np.testing.assert_array_equal(program(x, x)[0], x // 41)


def test_trained_weights_free_what_comes_before_them():
    program = st.compile(lambda x: (np.tanh(x / 41) @ DENSE).argmax(-1), (multiples(1),))
    assert "divide-by-reciprocal" in used(program)


def test_a_free_twin_of_a_sensitive_tensor_does_not_spoil_it():
    def twins(x):
        return x / 41, np.floor(x.T / 41), (x[::2] / 41).T, np.floor((x / 41 * 1)[::2])

    x = multiples(41)
    for actual, wanted in zip(st.compile(twins, (x,))(x)[1::2], twins(x)[1::2], strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_an_inexact_rule_unites_no_two_numbers():
    program = Program("(Div (Pow x 0) 0.024390243) (Div (Mul (Pow x 0) 41) 41) (Floor (Pow x 0))")
    nodes = program.saturate().logical.nodes
    assert max(sum(node.op.name == "Splat" for node in forms) for forms in nodes) == 1


def test_a_users_inexact_rule_is_held_back_and_told_why(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.egg").write_text(
        '(rewrite (Pow x 0.75) (Mul (Sqrt x) (Sqrt (Sqrt x))) :name "roots")\n'
        '(rule ((= t (Pow x c)) (is-sensitive t)) ((union t (Pow x (Neg (Neg c))))) :name "sees"\n'
        "  :ruleset exact)"
    )
    body = "c = Constant<value = float {0.75}>()\n p = Pow(x, c)\n y = %s(p)"
    for last, fired in (("Floor", "sees"), ("Neg", "roots")):
        onnx.save(model("float[9] x", body % last), f"{last}.onnx")
        plan = st.compile(f"{last}.onnx", rules="mine.egg").plan
        assert {"roots", "sees"} & set(plan.rules_fired) == {fired}
    assert execute(["plan", "Floor.onnx", "--rules", "mine.egg", "--why-not", "roots"]) == 0
    assert "reaches a step or a cancellation" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "marked"),
    [
        ("(Floor (Exp (Div x 3)))", ["Div", "Exp"]),
        ("(Sub (Exp (Div x 3)) (Mul x 3))", []),
        ("(Sub (MatMul (Div x 3) w:6x6) (Mul x 3))", ["Mul"]),
        ("(Sub (Div x 3) y)", ["Div"]),
        ("(Sub (Add x 0.1) y)", ["Add", "Sub"]),
        ("(Asin (Div x 3))", ["Div"]),
        ("(Add (Div x 3) (Mul y 3))", ["Div"]),
        ("(Add (Div x 3) (Exp y))", []),
        ("(Log (Add (Div x 3) y))", ["Add", "Div"]),
        ("(Sqrt (Add (Mul x 3) 1))", []),
        ("(Sqrt (Add (Mul x 3) y))", ["Mul"]),
        ("(Pow 2 (Div x 3))", []),
        ('(Sub (Div x 3) (Reduce "Max" (1) (Div x 3)))', ["Broadcast", "Reduce"]),
        ("(Less (MatMul (Div x:4x8 3) W:8x5) 0)", []),
        ("(Less (MatMul (Div x:4x8 3) w:8x5) 0)", ["Div", "MatMul"]),
        ("(Less (MatMul (Div x:4x3 3) W:3x5) 0)", ["Div", "MatMul"]),
        ("(IsNaN (Softmax (1) (Div x 3)))", []),
        ("(IsNaN (Div x 3))", ["Div"]),
    ],
)
def test_what_is_sensitive(text, marked):
    graph = with_sensitivity(Program(text).graph)
    assert sorted(node.op.name for node in graph.nodes if node.is_sensitive) == marked


@hs.composite
def edge_programs(draw):
    """Several steps side by side, since a compile costs more than they do."""
    draft = Draft(draw, [{}], special=False)
    like = draft.variable(DType.f32, (draft.between(2, 5), 7))
    for _ in range(6):
        draft.attempt(edges.on_edge, like)
    return draft


@settings(max_examples=settings().max_examples // 10)
@given(edge_programs())
def test_values_that_land_on_steps(draft):
    graph = draft.finish((f"y{number}", x) for number, x in enumerate(draft.results))
    outputs = st.compile(graph).run(None, {name: x for name, (x,) in draft.feeds.items()})
    assert_all_match(outputs, [draft.ranges[x][0] for x in draft.results])
