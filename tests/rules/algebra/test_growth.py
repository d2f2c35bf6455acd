"""Long and repetitive programs saturate, in an e-graph that is linear in their size."""

import numpy as np
import pytest

from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.search import saturate
from saturant.frontends.numpy import trace
from saturant.graph.budget import Budget
from tests.rules.cases import Program

VIEWS = [np.transpose, lambda x: x[1:], lambda x: x[::-1], lambda x: x[:, 1:], lambda x: x[None][0]]


def weights(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def layer(x, i):
    return x @ weights(i, 8, 8) + weights(i, 8)


#: The step of each chain, its length, and the shape at its start.
CHAINS = {
    "sum of terms": (lambda x, i: x + np.sin(x), 200, (8,)),
    "sum of numbers": (lambda x, i: x + (i + 1), 200, (8,)),
    "sum of biases": (lambda x, i: x + weights(i, 8), 200, (4, 8)),
    "product of numbers": (lambda x, i: x * (1 + i / 1000), 200, (8,)),
    "perceptron": (lambda x, i: np.maximum(layer(x, i), 0), 24, (4, 8)),
    "linear layers": (layer, 24, (4, 8)),
    "transposed products": (lambda x, i: (x @ weights(i, 8, 8)).T, 24, (8, 8)),
    "ten matrices": (lambda x, i: x @ weights(i, 3 + i, 4 + i), 9, (2, 3)),
    "views": (lambda x, i: VIEWS[i % 5](x), 100, (90, 80)),
    "last row": (lambda x, i: np.sin(x) if i < 199 else x[-1], 200, (8, 8)),
    "stencil": (lambda x, i: x[1:] + x[:-1], 60, (200,)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_saturates(name):
    step, length, shape = CHAINS[name]

    def chain(x):
        for i in range(length):
            x = step(x, i)
        return x

    graph = trace(chain, (weights(0, *shape),), {}).graph
    assert saturate(graph, builtin_rules().select(), Budget()).run.nodes < 70 * len(graph.nodes)


def test_a_class_that_holds_its_own_operand_is_not_unrolled():
    zeros = " ".join(f"(Add (Mul a{i}:i32 0) (Mul b{i}:i32 0))" for i in range(40))
    assert Program(zeros).saturate().run.nodes < 1000
