"""Programs in the notation of the rules, and what the engine makes of them.

A word is a tensor: `x` is f32[4, 6], `x:i8` and `x:nx3` give it a dtype or a shape, and `x:i8:3`
both. A capital makes it a constant. Attributes come first, and a list of them is in parentheses.
"""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pytest

from saturant.engine import search
from saturant.engine.costs.models import cost_model
from saturant.engine.extraction.extractors import extract
from saturant.engine.language.rulebook import builtin_rules, is_required
from saturant.engine.language.scope import FOLDER
from saturant.engine.language.syntax import Group, Literal, Word, read_commands
from saturant.engine.logical.space import tensor_nodes
from saturant.graph.budget import Budget
from saturant.graph.builder import Builder
from saturant.graph.definitions import fourier, norms, transposed
from saturant.graph.dtypes import FLOATS, UNSIGNED, DType, Scalar
from saturant.graph.interpreter import interpret
from saturant.graph.ops import core, lines, named, windows
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes.expr import evaluate_shape, symbol
from saturant.graph.target import TARGETS
from saturant.graph.types import Contraction, TensorType

SYMBOLS = {"n": 5}
TARGET = TARGETS["cpu:avx2"]


class Program:
    """A graph with one output for each expression, and values for its inputs."""

    def __init__(self, text):
        self.inputs = []
        self._builder, self._tensors = Builder(), {}
        self._random = np.random.default_rng(0)
        roots = [self._build(command.form) for command in read_commands(text, "case")]
        self.graph = self._builder.finish((f"out{i}", root) for i, root in enumerate(roots))

    def _values(self, name, type):
        shape = evaluate_shape(type.shape, SYMBOLS)
        if type.dtype in FLOATS:
            return self._random.uniform(0.5, 1.5, shape).astype(type.dtype.numpy)
        if name == "at":
            return self._random.integers(-2, 2, shape, type.dtype.numpy)
        if type.dtype is DType.bool:
            return self._random.random(shape) < 0.5
        limits = np.iinfo(type.dtype.numpy)
        values = self._random.integers(limits.min, limits.max, shape, type.dtype.numpy)
        special = [limits.min, limits.max, 1 if type.dtype in UNSIGNED else -1][: values.size]
        values.flat[: len(special)] = special
        return values

    def _tensor(self, word):
        name, *details = word.split(":")
        if name not in self._tensors:
            dtype = DType[details.pop(0)] if details and details[0] in DType.__members__ else None
            sizes = details[0].split("x") if details else ["4", "6"]
            shape = tuple(int(size) if size.isdigit() else symbol(size) for size in sizes if size)
            type = TensorType(dtype or DType.f32, shape)
            values = self._values(name, type)
            if name[0].isupper():
                self._tensors[name] = self._builder.constant(values)
            else:
                self._tensors[name] = self._builder.input(name, type)
                self.inputs.append(values)
        return self._tensors[name]

    def _build(self, syntax):
        if isinstance(syntax, Word):
            return self._tensor(syntax.text)
        name, args = syntax.head.text, syntax.items[1:]
        if name in FUNCTIONS:
            return self._builder.apply(name, *self._operands(args))
        if name == "splat":
            like = self._builder.type(self._build(args[1]))
            return self._builder.splat(args[0].value, like.dtype, like.shape)
        if name == "iota":
            return self._builder.iota(_attribute(args[0]))
        modules = core, lines, named, windows, transposed, norms, fourier
        cls = next(getattr(x, name) for x in modules if hasattr(x, name))
        count = len(dataclasses.fields(cls))
        attributes = list(map(_attribute, args[:count]))
        if cls in (named.LayerNorm, named.RmsNorm):
            attributes[1] = Scalar.of(attributes[1], DType.f32)
        add = self._builder.apply if issubclass(cls, named.Composite) else self._builder.add
        return add(cls(*attributes), *self._operands(args[count:]))

    def _operands(self, args):
        built = {i: self._build(x) for i, x in enumerate(args) if not isinstance(x, Literal)}
        dtype = self._builder.type(built[max(built)]).dtype
        return [
            built[i] if i in built else self._builder.splat(x.value, dtype)
            for i, x in enumerate(args)
        ]

    def saturate(self, math="rounding"):
        """The search space, which must be complete."""
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return search.saturate(self.graph, builtin_rules().select((), math), Budget(seconds=20))

    def choose(self, cost="roofline", math="rounding"):
        """The cheapest program, before fusion, which must give the reference's values."""
        space = self.saturate(math).logical
        problem = space.problem(cost_model(cost, TARGET, 2)[1], TARGET, SYMBOLS)
        graph = space.chosen(problem, extract(problem, "auto", 20).choice).graph
        for actual, expected in zip(self._run(graph), self._run(self.graph), strict=True):
            assert_same(actual, expected)
        return graph

    def _run(self, graph):
        return interpret(graph, [port.node for port in graph.outputs], self.inputs, SYMBOLS)

    def assert_classes_agree(self, space):
        """Every node of the e-graph gives the value of its class, whether or not it is cheap."""
        snapshot, everything = space.run.snapshot, range(len(space.graph.nodes))
        reference = interpret(space.graph, everything, self.inputs, SYMBOLS)
        values = dict(zip(snapshot.classes, reference, strict=True))
        leaves = core.Input | core.Constant
        waiting = [pair for pair in tensor_nodes(snapshot) if not isinstance(pair[1].op, leaves)]
        while ready := [pair for pair in waiting if values.keys() >= set(pair[1].children)]:
            waiting = [pair for pair in waiting if not values.keys() >= set(pair[1].children)]
            for eclass, node in ready:
                with np.errstate(all="ignore"):
                    value = np.asarray(node.op.evaluate(SYMBOLS, *map(values.get, node.children)))
                assert_same(value, values.setdefault(eclass, value))
        assert not waiting


def _attribute(syntax):
    if isinstance(syntax, Group):
        return tuple(map(_attribute, syntax.items))
    if isinstance(syntax, Word):
        return DType.__members__.get(syntax.text) or symbol(syntax.text)
    if isinstance(syntax.value, str) and "->" in syntax.value:
        return Contraction(*syntax.value.replace("->", ",").split(","))
    return syntax.value


def assert_same(actual, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def operations(graph):
    """The names of the operations that compute at run time."""
    idle = (core.Input, core.View, core.SetEncoding, core.UnsetEncoding)
    varying = {port.node for port in graph.inputs}
    for at, node in enumerate(graph.nodes):
        if varying.intersection(node.inputs):
            varying.add(at)
    computing = [graph.nodes[at].op for at in varying if not isinstance(graph.nodes[at].op, idle)]
    return sorted(op.name.removeprefix("Tiled") for op in computing)


def kernels(program):
    return [kernel for launch in program.plan.launches for kernel in launch.kernels]


def saving_test(cases):
    """A test that each rule lowers the predicted time of its first program."""

    def cost(graph, without):
        space = search.saturate(graph, builtin_rules().select(without), Budget()).logical
        problem = space.problem(cost_model("roofline", TARGET, 2)[1], TARGET, SYMBOLS)
        return problem.cost(extract(problem, "auto", 20).choice)

    @pytest.mark.parametrize("name", cases)
    def test(name):
        graph = Program(cases[name][0]).graph
        assert cost(graph, []) < cost(graph, [name])

    return test


def table_test(file, cases, folder="algebra"):
    """A test that each rule of a file fires on its first program, and on none of the others."""
    path = FOLDER / folder / f"{file}.egg"
    rules = [rule for rule in builtin_rules().rules if Path(rule.span.file) == path]
    names = [rule.name for rule in rules if not is_required(rule)]
    promises = {rule.name: rule.promise for rule in rules}

    @pytest.mark.parametrize("name", dict.fromkeys([*names, *cases]))
    def test(name):
        fires, *near_misses = cases[name]
        math = "fast" if promises[name] == "fast" else "rounding"
        program = Program(fires)
        space = program.saturate(math)
        assert name in space.run.matches
        program.assert_classes_agree(space)
        for text in near_misses:
            assert name not in Program(text).saturate(math).run.matches, text

    return test
