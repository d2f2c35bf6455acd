"""Plans for small NumPy functions, with no code generation."""

import numpy as np

from saturant.engine.language.rulebook import builtin_rules
from saturant.engine.search import saturate
from saturant.frontends.numpy import trace
from saturant.graph.budget import Budget
from saturant.graph.plan import Accumulate, Apply, Product
from saturant.graph.target import TARGETS


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def book_with(text):
    return builtin_rules().extended({"mine.egg": text})


def plan_of(function, *args, book=None, without=(), budget=None, cost="roofline", extractor="auto"):
    graph = trace(function, args, {}).graph
    space = saturate(graph, (book or builtin_rules()).select(without), budget or Budget())
    sizes = dict.fromkeys(graph.symbols, 64)
    return space.extract(cost, extractor, TARGETS["cpu:avx2"], sizes, 2)


def kinds(plan):
    return [kernel.kind for kernel in plan.kernels]


def count(plan, name):
    """How many steps apply a function, reduce with `Reduce<function>`, or are a `Product`."""
    labels = {Apply: "{0.function}", Accumulate: "Reduce{0.function}", Product: "Product"}
    steps = (step for kernel in plan.kernels for step in kernel.steps)
    return sum(labels.get(type(step), "").format(step) == name for step in steps)


def use_of(plan, name):
    return next(rule for rule in plan.search.rules if rule.name == name)


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
