"""What a rule that lowers the precision of a product promises, which is less than `fast` does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from saturant.engine.language.model import Rule
from saturant.engine.tolerance.estimates import Estimator
from saturant.engine.tolerance.promises import Agreement, Assignment
from saturant.graph.dtypes import Array
from saturant.graph.graph import Node

#: Each term of a sum may be off by this share of the largest term that its operands could make.
#: Half a step of each operand in int8 comes to 1/127 of it.
COARSE = 0.01


def is_coarse(rule: Rule) -> bool:
    return rule.builtin and rule.family == "precision" and rule.promise == "fast"


def value(nodes: Sequence[Node], node: int, trial: Assignment) -> Array:
    """A node's value, rounded as written."""
    return Estimator(nodes, trial.symbols, exact=True).run(node, trial.leaves).value


def compare_coarsely(
    nodes: Sequence[Node], product: int, actual: Array, trial: Assignment
) -> Agreement:
    """How an array differs from a contraction or a convolution."""
    node = nodes[product]
    expected, operands = value(nodes, product, trial), [value(nodes, x, trial) for x in node.inputs]
    terms = node.op.evaluate(trial.symbols, *map(np.ones_like, operands))
    with np.errstate(all="ignore"):
        largest = np.prod([np.abs(x).max(initial=0) for x in operands], dtype=np.float64)
        decided = np.asarray(terms * largest < np.finfo(expected.dtype).max)
        wrong = ~(np.abs(actual - expected) <= COARSE * terms * largest)
    return Agreement(expected, actual, decided & wrong, decided)
