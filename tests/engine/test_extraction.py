"""Extractors against brute force, and costs as users give them."""

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as hs

import saturant as st
from saturant.engine.components import components
from saturant.engine.costs.nests import KernelLoops
from saturant.engine.extraction.extractors import extract
from saturant.engine.extraction.problem import Option, Problem
from saturant.engine.extraction.ranking import ranked
from saturant.graph.plan import Frame
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import Encoding
from tests.engine.planning import count, layer_norm, normal, plan_of


@hs.composite
def problems(draw):
    size = draw(hs.integers(1, 6))
    children = hs.lists(hs.integers(0, size - 1), max_size=2, unique=True).map(tuple)
    options = hs.lists(hs.builds(Option, hs.integers(0, 20), children), min_size=1, max_size=3)
    roots = draw(hs.lists(hs.integers(0, size - 1), min_size=1, max_size=3, unique=True))
    return Problem([draw(options) for _ in range(size)], tuple(roots))


def true_cost(problem, choice):
    """The cost of a choice, or infinity if it has a cycle."""
    done = set()
    for number in problem.needed(choice):
        if not done.issuperset(problem.classes[number][choice[number]].children):
            return math.inf
        done.add(number)
    return problem.cost(choice)


@given(problems())
def test_ilp_equals_brute_force_and_greedy_is_valid(problem):
    choices = itertools.product(*(range(len(options)) for options in problem.classes))
    best = min(true_cost(problem, choice) for choice in choices)
    if best == math.inf:
        with pytest.raises(st.Error, match="no way to compute"):
            extract(problem, "ilp", 10)
        return
    assert true_cost(problem, extract(problem, "ilp", 10).choice) == best
    assert best <= true_cost(problem, extract(problem, "greedy", 10).choice) < math.inf


@settings(max_examples=60)
@given(problems())
def test_ranking_lists_every_answer_from_the_cheapest_up(problem):
    def picks(choice):
        return frozenset((number, choice[number]) for number in problem.needed(choice))

    def solve(part):
        return extract(part, "ilp", 10).choice

    choices = itertools.product(*(range(len(options)) for options in problem.classes))
    costs = {picks(x): cost for x in choices if (cost := true_cost(problem, x)) < math.inf}
    assert problem.is_solvable == bool(costs)
    if costs:
        found = [picks(choice) for choice in ranked(problem, solve(problem), solve)]
        assert set(found) == costs.keys()
        assert [costs[x] for x in dict.fromkeys(found)] == sorted(costs.values())


def tangled(seed):
    """Cheap options need much and dear ones little, so sharing decides, and cycles tempt."""
    draw, size = random.Random(seed), 7
    classes = [
        [
            Option(draw.uniform(1, 9) * 4.0**-arity, tuple(draw.sample(range(size), arity)))
            for arity in (0, draw.randint(1, 2), draw.randint(1, 3))
        ]
        for _ in range(size)
    ]
    return Problem(classes, tuple(draw.sample(range(size), 3)))


def test_every_bound_holds_and_ilp_closes_the_gap_that_greedy_leaves():
    misses = 0
    for problem in map(tangled, range(settings().max_examples // 4)):
        choices = itertools.product(*(range(len(options)) for options in problem.classes))
        best = min(true_cost(problem, choice) for choice in choices)
        for extractor, patient in itertools.product(("greedy", "auto", "ilp"), (False, True)):
            found = extract(problem, extractor, 10, patient)
            cost = true_cost(problem, found.choice)
            assert cost - found.slack <= best * (1 + 1e-5) and not found.timed_out
            assert extractor != "ilp" or (cost, found.slack) == (pytest.approx(best), 0)
            misses += extractor == "greedy" and cost > best * 1.001
    assert misses


def test_ilp_with_no_time_gives_greedy_s_answer_and_says_so():
    for problem in map(tangled, range(10)):
        late, greedy = extract(problem, "ilp", 0), extract(problem, "greedy", 0)
        assert late.timed_out
        assert true_cost(problem, late.choice) <= true_cost(problem, greedy.choice)


@pytest.mark.parametrize("extractor", ["greedy", "ilp"])
def test_a_shared_class_is_paid_once(extractor):
    user = [Option(7, ()), Option(1, (3,))]
    problem = Problem([user, user, user, [Option(12, ())]], (0, 1, 2))
    assert problem.cost(extract(problem, extractor, 10).choice) == 15


def test_a_deep_problem_needs_no_recursion():
    classes = [[Option(3, (n + 1,)), Option(2, (n + 1,))] for n in range(20_000)] + [
        [Option(0, ())]
    ]
    problem = Problem(classes, (0,))
    assert problem.cost(extract(problem, "auto", 10).choice) == 40_000


def test_components_put_successors_first():
    assert components([[1], [2], [1, 3], []]) == [2, 1, 1, 0]


def test_a_callable_steers_both_e_graphs():
    seen = set()

    def no_products(node):
        seen.add(node.stage)
        return 1000.0 * (node.op == "Mul") + 1

    x = normal(8, 8)
    assert count(plan_of(lambda x: x / 3, x), "Mul") == 1
    assert count(plan_of(lambda x: x / 3, x, cost=no_products), "Mul") == 0
    assert seen == {"logical", "kernel"}


@pytest.mark.parametrize(
    "cost", [lambda n: -1, lambda n: math.nan, lambda n: 10**400, lambda n: "1", lambda n: 1 / 0]
)
def test_a_bad_cost_names_the_node(cost):
    with pytest.raises(st.Error, match=r"the logical node \w+ of shape"):
        plan_of(lambda x: x + 1, normal(3), cost=cost)


def test_plans_repeat():
    first, second = (plan_of(lambda x: layer_norm(x @ x) / 3, normal(40, 40)) for _ in range(2))
    assert (first.kernels, first.search.rules) == (second.kernels, second.search.rules)


def test_a_map_of_the_wrong_rank_is_costed_and_left_to_validation():
    at = IndexMap.identity((4,))
    assert KernelLoops(Frame.Flat, at).is_scattered(at, Encoding.image(4))
