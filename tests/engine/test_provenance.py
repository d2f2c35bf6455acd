"""A rule is used only if the plan needs it, and a derivation leads from the source to the plan."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import saturant
from saturant.driver.measure.comparison import Tolerance
from saturant.driver.measure.trials import Trial
from saturant.engine.explain.derivations import Narrator
from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.search import Request, saturate
from saturant.frontends.numpy import trace
from saturant.graph.budget import Budget
from saturant.graph.graph import Node
from saturant.graph.objective import ROOFLINE, Objective
from saturant.graph.ops.base import infer
from saturant.graph.target import TARGETS
from saturant.tools.generate.strategies import programs
from tests.engine.planning import book_with, normal, plan_of, softmax, use_of
from tests.golden import architectures

X, W = normal(64, 64), normal(64, 64, seed=1)
FUSION = "; family: fusion\n"
IS_LONG = not settings().derandomize


def solved(graph, book=None):
    space = saturate(graph, (book or builtin_rules()).select(), Budget())
    sizes = dict.fromkeys(graph.symbols, 64)
    request = Request(Objective.of(ROOFLINE), "auto", TARGETS["cpu:avx2"], sizes, 2)
    return space, request, space.solve(request)


def used(plan):
    return {rule.name for rule in plan.search.rules if rule.used and not rule.is_analysis}


def layer(x, w):
    return np.tanh(np.exp(x - (-w)) @ w)


def test_a_rule_that_changes_nothing_is_not_used():
    book = book_with(f"""
        (rewrite (Exp x) (Neg (Neg (Exp x))) :name "detour")
        (rewrite (Sub a (Neg b)) (Add a b) :name "duplicate")
        {FUSION}
        (rule ((= t (Tanh _))) ((fusible t)) :name "fusible-anyway")
        (rule ((= t (Add _ _))) ((border t)) :name "declined-border")
        (rule ((= t (Tanh _))) ((stored t)) :name "stored-anyway")
    """)
    plan = plan_of(layer, X, W, book=book)
    for rule in book.rules[-5:]:
        assert use_of(plan, rule.name).matches == 1 and rule.name not in used(plan)


@pytest.mark.slow
def test_of_two_rules_that_make_the_same_neither_is_used_until_it_is_alone():
    book = book_with("""
        (rewrite (Pow x 0.75) (Mul (Sqrt x) (Sqrt (Sqrt x))) :name "one")
        (rewrite (Pow x 0.75) (Mul (Sqrt x) (Sqrt (Sqrt x))) :name "other")
    """)
    assert not {"one", "other"} & used(plan_of(lambda x: x**0.75, X, book=book))
    assert "one" in used(plan_of(lambda x: x**0.75, X, book=book, without=["other"]))


@pytest.mark.parametrize("is_fed", [True, False])
def test_a_twin_in_a_later_stage_stands_in_only_for_what_feeds_nothing(is_fed):
    book = book_with("""
        (family late :after algebra)
        (rewrite (ReduceMax (axes 1) (Concat 1 x ...)) (Max (ReduceMax (axes 1) x) ...)
          :name "twin" :ruleset exact)
    """)
    step = np.exp if is_fed else np.sin  # Only an increasing function moves out of a maximum.
    plan = plan_of(lambda x, y: np.concatenate([step(x), y], 1).max(1), X, W[:, :40], book=book)
    assert use_of(plan, "twin").matches and "twin" not in used(plan)
    assert ("pull-increasing-out-of-extreme" in used(plan)) == is_fed
    assert ("fold-reduced-parts" in used(plan)) == is_fed


def test_a_rule_that_only_finds_two_nodes_equal_is_used():
    book = book_with('(rewrite (Max a b) (Max b a) :name "swap")')

    def twice(x, y):
        return np.exp(np.maximum(x, y)), np.sin(np.exp(np.maximum(y, x)))

    assert "swap" in used(plan_of(twice, X, W, book=book))
    assert "drop-times-one" in used(plan_of(lambda x: np.exp(x * 1), X))


@pytest.mark.slow
def test_a_forced_store_is_used_only_where_the_costs_would_have_fused():
    book = book_with(FUSION + '(rule ((= t (Exp _))) ((stored t)) :name "store")')
    assert "store" in used(plan_of(lambda x: np.exp(x) + 1, X, book=book))
    wide = normal(512, 512)
    assert "store" not in used(plan_of(lambda x, w: x @ np.exp(w), wide, wide, book=book))


def test_an_offer_is_not_used_for_a_store_that_would_be_there_without_it():
    wide = normal(512, 512)
    plan = plan_of(lambda x, w: x @ np.exp(w), wide, wide)
    assert len(plan.kernels) == 2 and use_of(plan, "fuse-prologue").matches
    assert "fuse-prologue" not in used(plan)


def test_the_nodes_that_exist_only_thanks_to_a_rule():
    graph = trace(lambda x, v, w: np.tanh(x @ v + x @ w), (X, W, W + 1), {}).graph
    space, _, solution = solved(graph)
    rules = {rule.name: rule for rule in space.book.rules}
    nodes = space.logical.nodes
    owed = space.history.only_by(rules["factor-left-matrix"], nodes)
    plain = (nodes[c][at].op.name for c, at in owed if not space.logical.type_of(c).encoding)
    assert {"Add", "Contract"} <= set(plain)
    assert not any(nodes[c][at].op.name == "Tanh" for c, at in owed)
    kernels = solution.fusions
    ways = [kernels.space.ways[c][at] for c, at in kernels.history.only_by(rules["fuse-epilogue"])]
    assert any(way.site and way.site.nest.name == "Tiles" for way in ways)
    assert not any(way.constructor == "Given" for way in ways)


def test_a_derivation_is_in_order():
    graph = trace(lambda x, v, w: (x @ v + x @ w) * 1, (X, W, W + 1), {}).graph
    space, _, solution = solved(graph)
    found = Narrator(space, solution).derivation(space.run.snapshot.classes[-1])
    assert [(step.rule, step.promise) for step in found.steps][:3] == [
        ("drop-times-one", "exact"),
        ("factor-left-matrix", "rounding"),
        ("expand-matmul", "exact"),
    ]
    assert found.steps[1].after == found.steps[2].before == "MatMul(x, Add(v, w))"


def test_what_turns_out_to_be_an_input_is_derived_for_its_user():
    space, _, solution = solved(trace(lambda x: np.exp(x * 1), (X,), {}).graph)
    narrator = Narrator(space, solution)
    ((values, _),) = narrator.by_kernel()
    assert narrator.rules(values) == ["drop-times-one"]


def assert_steps_are_equal(space, solution, arrays):
    """Both sides of each rewrite agree on the reference, and the rewrites are all that it takes."""
    derivations = Narrator(space, solution).derivations
    replay, nodes = derivations.proof.replay, list(space.graph.nodes)
    places = {term: term for term in range(len(nodes))}

    def node(term, inputs):
        op = derivations.op(term)
        nodes.append(Node(op, tuple(inputs), infer(op, [nodes[x].type for x in inputs])))
        return len(nodes) - 1

    def whole(term):
        if term not in places:
            places[term] = node(term, list(map(whole, replay.operands[term])))
        return places[term]

    def build(side):
        is_whole = side.operands is None
        return whole(side.term) if is_whole else node(side.term, list(map(build, side.operands)))

    steps = [x for own in derivations.steps.values() for x in own if x.after is not None]
    sides = [build(side) for step in steps for side in (step.before, step.after)]
    ends = [(whole(a), whole(b)) for a, b in derivations.proof.roots]
    for at, chosen in enumerate(solution.fusions.program.graph.nodes):
        assert chosen.op.name == "Copy" or chosen.op == derivations.op(derivations.proof.terms[at])
        ends += [(whole(a), whole(b)) for a, b in derivations.proof.links(at)]
    assert_follow(nodes, zip(sides[::2], sides[1::2], strict=True), ends)
    unnamed = ((),) * (len(nodes) - len(space.graph.nodes))
    graph = replace(space.graph, nodes=tuple(nodes), sources=space.graph.sources + unnamed)
    found = Trial(space.graph, arrays, is_given=True).evaluate(graph, sides)
    for number, step in enumerate(steps):
        difference = found.compare(2 * number, found.values[2 * number + 1], Tolerance())
        assert not difference.wrong, step.rule.name
    return len(steps)


def assert_follow(nodes, equations, conclusions):
    """By a plain congruence closure."""
    classes = list(range(len(nodes)))
    waiting = list(equations)
    while True:
        for a, b in waiting:
            old, new = classes[a], classes[b]
            classes = [new if x == old else x for x in classes]
        first = {}
        keys = ((x.op, *(classes[y] for y in x.inputs)) for x in nodes)
        pairs = [(first.setdefault(key, at), at) for at, key in enumerate(keys)]
        if not (waiting := [(a, b) for a, b in pairs if classes[a] != classes[b]]):
            break
    assert all(classes[a] == classes[b] for a, b in conclusions)


def assert_reports_are_true(graph, arrays, pick=list):
    space, request, solution = solved(graph)
    steps = assert_steps_are_equal(space, solution, arrays)
    rules = {rule.name: rule for rule in space.book.written}
    unused = [x.name for x in space.finish(solution, request.objective).search.rules if not x.used]
    for name in pick(unused):
        assert space.without(rules[name]).solve(request).cost == pytest.approx(solution.cost), name
    return steps, unused


@pytest.mark.slow
def test_reports_are_true_of_attention():
    def attention(q, k):
        return softmax((q @ W) @ k.T / 8) @ k * 1 + q

    arrays = X / 8, W / 8
    graph = trace(attention, arrays, {}).graph
    steps, unused = assert_reports_are_true(graph, arrays, list if IS_LONG else lambda x: x[::6])
    assert steps > 4 and len(unused) > 4


def test_empty_outputs_that_turn_out_equal_have_a_derivation():
    arrays = (np.zeros((0, 4), np.float32),)
    graph = trace(lambda x: (np.exp(x), np.sin(x) + 1), arrays, {}).graph
    assert assert_reports_are_true(graph, arrays)[0] == 2


def test_a_derivation_goes_through_a_definition():
    graph = trace(lambda x: np.exp(np.pad(x, 1))[1:], (X,), {}).graph
    space, _, solution = solved(graph)
    assert assert_steps_are_equal(space, solution, (X,))


@pytest.mark.slow
@pytest.mark.parametrize("model", [architectures.resnet, architectures.minilm])
def test_a_model_s_plan_has_a_derivation(model):
    space, solution = saturant.saturate(*model()).extract().scheduled.search
    assert Narrator(space, solution).derivations.steps


def _batches():
    if IS_LONG:
        return range(settings().max_examples // 20)
    return [0, pytest.param(1, marks=pytest.mark.slow)]


@pytest.mark.parametrize("batch", _batches())
def test_an_unused_rule_changes_no_cost_and_each_step_is_equal(batch):
    @seed(random.getrandbits(64) if IS_LONG else f"provenance {batch}")
    @settings(max_examples=10 if IS_LONG else 6 if batch else 3)
    @given(programs(max_steps=9 if batch or IS_LONG else 5), st.randoms())
    def holds(case, drawn):
        def pick(names):
            return names if IS_LONG else drawn.sample(names, min(len(names), 2))

        arrays = [case.runs[0].feeds[port.name] for port in case.graph.inputs]
        assert_reports_are_true(case.graph, arrays, pick)

    holds()
