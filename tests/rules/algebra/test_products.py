"""The order of matrix products, and sums of them."""

from functools import cache, reduce

import numpy as np
import pytest

import saturant as st
from saturant.graph.ops.core import Contract
from tests.rules.cases import Program, table_test

CASES = {
    "associate-products-right": [
        "(MatMul (MatMul a:2x1x4x6 b:3x6x5) c:5x2)",
        "(MatMul (Relu (MatMul a b:6x5)) c:5x2)",
    ],
    "associate-products-left": ["(MatMul a:nx6 (MatMul b:6x5 c:3x5x2))"],
    "associate-symbolic-products-right": [
        "(MatMul (MatMul a b:6xn) c:nx2)",
        "(MatMul (MatMul a:nx6 b:6x5) c:5x2)",
    ],
    "associate-symbolic-products-left": [
        "(MatMul a:4xn (MatMul b:nx5 c:5x2))",
        "(MatMul a (MatMul b:6x5 c:5xn))",
    ],
    "factor-left-matrix": [
        "(Sub (MatMul a b:6x5) (MatMul a c:6x5))",
        "(Add (MatMul a:2x4x6 b:6x5) (MatMul a c:2x6x5))",
    ],
    "factor-right-matrix": [
        "(Add (MatMul a c:6x5) (MatMul b c))",
        "(Mul (MatMul a c:6x5) (MatMul b c))",
    ],
    "distribute-over-update": [
        "(MatMul x (Add w:6x5 (MatMul u:6x1 v:1x5)))",
        "(MatMul x (Add w:6x5 u:6x5))",
    ],
    "move-scale-to-left-operand": [
        "(MatMul q:2x1x6 (Mul k:2x6xn 0.25))",
        "(MatMul q:2x1x6 (Mul k:2x6xn 1e-30))",
        "(MatMul q:2x1x6 (Mul k:6x5 0.25))",
    ],
    "fold-zero-matrix": ["(MatMul a (splat 0 b:6x5))", "(MatMul a (splat 1 b:6x5))"],
    "drop-batch-broadcast": [
        "(MatMul a:2x4x6 (Broadcast (2 6 5) w:6x5))",
        "(MatMul a (Broadcast (2 6 5) w:6x5))",
    ],
}

test_rule = table_test("products", CASES)


@pytest.mark.parametrize("shape", [(64,), (64, 1)])
def test_a_vector_is_multiplied_first(shape):
    a, b, v = (np.ones(size, np.float32) for size in [(64, 64), (64, 64), shape])
    program = st.compile(lambda a, b, v: (a @ b) @ v, (a, b, v), cache=False)
    assert program.plan.to_dict()["summary"]["flops"] == 2 * (2 * 64 * 64)
    np.testing.assert_array_equal(program(a, b, v), (a @ b) @ v, strict=True)


@pytest.mark.parametrize(
    ("text", "flops"),
    [
        ("(Reshape (9) (MatMul (Reshape (1 9) v:9) (MatMul a:9x9 b:9x9)))", 4 * 9 * 9),
        ("(MatMul (MatMul x:7x9x9 a:9x9) b:9x9)", 16 * 9**3),
        ('(Contract "ik,kl->il" (Contract "ij,jk->ik" a:9x9 b:9x9) v:9x1)', 4 * 9 * 9),
        ("(MatMul x:1x9 (Add w:9x9 (MatMul u:9x1 v:1x9)))", 2 * 9 * 9 + 4 * 9),
    ],
)
def test_other_spellings_are_reordered(text, flops):
    assert product_flops(Program(text).choose("flops")) == flops


def product_flops(graph):
    products = [node for node in graph.nodes if isinstance(node.op, Contract)]
    return sum(n.op.flops(n.type, *(graph.nodes[x].type for x in n.inputs)) for n in products)


def fewest_flops(sizes):
    @cache
    def best(first, last):
        ends = 2 * sizes[first] * sizes[last]
        splits = range(first + 1, last)
        return min(
            (best(first, at) + best(at, last) + ends * sizes[at] for at in splits), default=0
        )

    return best(0, len(sizes) - 1)


def chain(sizes, random):
    """The product of matrices with these sizes, in a random bracketing."""
    terms = [f"m{i}:{sizes[i]}x{sizes[i + 1]}" for i in range(len(sizes) - 1)]
    while len(terms) > 1:
        at = random.integers(len(terms) - 1)
        terms[at : at + 2] = [f"(MatMul {terms[at]} {terms[at + 1]})"]
    return Program(terms[0])


@pytest.mark.parametrize("limit", [8, 64, 400])
@pytest.mark.slow
def test_six_matrices_get_the_order_of_dynamic_programming(limit):
    random = np.random.default_rng(limit)
    for sizes in random.integers(1, limit, (8, 7)).tolist():
        assert product_flops(chain(sizes, random).choose()) == fewest_flops(sizes), sizes


def test_so_do_thin_ones():
    random = np.random.default_rng(0)
    for sizes in (2 ** random.uniform(0, 10, (8, 7))).astype(int).tolist():
        assert product_flops(chain(sizes, random).choose()) == fewest_flops(sizes), sizes


def test_the_plan_of_the_textbook_chain_reports_its_flops():
    sizes = [30, 35, 15, 5, 10, 20, 25]
    matrices = [np.ones(sizes[i : i + 2], np.float32) for i in range(6)]
    program = st.compile(
        lambda *ms: reduce(np.matmul, ms), tuple(matrices), cost="flops", cache=False
    )
    assert program.plan.to_dict()["summary"]["flops"] == 2 * 15125
