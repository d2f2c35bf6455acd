"""Labels mutants of kernel rules, by means that share nothing with `saturant check`.

A fixed corpus is planned under several cost models, and each plan's steps are interpreted with
NumPy. Nothing is generated, forced, validated, lowered or compiled.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from saturant.engine import search
from saturant.engine.costs.candidate import CostModel
from saturant.engine.costs.kernel import KernelWork
from saturant.engine.costs.models import cost_model
from saturant.engine.egraph import saturation
from saturant.engine.extraction.extractors import extract
from saturant.engine.kernels.assembly import assemble
from saturant.engine.kernels.space import KernelSpace, kernel_input
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, RuleBook, builtin_rules
from saturant.engine.logical.space import Optimised
from saturant.graph import plan
from saturant.graph.budget import Budget
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType, Scalar, cast
from saturant.graph.graph import Graph
from saturant.graph.interpreter import interpret
from saturant.graph.ops import core, named
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes.expr import (
    Atom,
    Axis,
    Lookup,
    Size,
    SizeCall,
    evaluate,
    evaluate_shape,
    fold,
)
from saturant.graph.target import TARGETS
from saturant.graph.types import TensorType

_TARGET = TARGETS["cpu:avx2"]
_BUDGET = Budget(nodes=50_000, seconds=120.0)
_CALLS = {"div": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}


class Wrong(Exception):
    """A plan does not compute its program."""


def kernel_mutant_is_unsound(book: RuleBook, rule: Rule) -> bool | None:
    """Whether the book, which holds the mutant `rule`, fails a program. None if it never fires."""
    fired, book = False, book.select(math="fast")
    for program, inputs, expected in _corpus():
        outputs = [port.node for port in program.graph.outputs]
        try:
            run = saturation.saturate(
                kernel_input(program), outputs, book, KERNEL, _BUDGET, KernelSpace.TABLES, [rule]
            )
            fired |= bool(run.snapshot.firings.get(rule.name))
            for kernels in _plans(KernelSpace(program.graph, run.snapshot)):
                _compare(run_kernels(program.graph, kernels, inputs), expected)
        except Exception:  # The built-in rules plan the whole corpus, so the mutant is the cause.
            return True
    return False if fired else None


def _compare(actual: Sequence[Array], expected: Sequence[Array]) -> None:
    for have, want in zip(actual, expected, strict=True):
        if not np.allclose(have, want, rtol=1e-9, atol=1e-9):
            raise Wrong("the values differ")


def _models() -> Iterator[CostModel]:
    yield from (cost_model(name, _TARGET, 1)[1] for name in ("roofline", "launches", "flops"))
    yield lambda node: float(node.kind not in ("load", "store"))
    for seed in range(4):
        yield lambda node, seed=seed: random.Random(f"{seed}{node}").lognormvariate(0, 3)


def _plans(space: KernelSpace) -> set[tuple[plan.Kernel, ...]]:
    work, found = KernelWork(_TARGET, {}, threads=1, growth=None, weight_bytes=0), set()
    for model in _models():
        problem = space.problem(model, work)
        kernels = assemble(space, problem, extract(problem, "greedy", 10.0).choice, work)
        found.add(tuple(replace(kernel, cost=0.0) for kernel in kernels))
    return found


def run_kernels(
    graph: Graph, kernels: Sequence[plan.Kernel], inputs: Sequence[Array]
) -> list[Array]:
    """The outputs of a plan with no symbols. Raises `Wrong` for any access that is undefined."""
    memory: dict[int, Array] = {}
    written: dict[int, Array] = {}

    def read(tensor: int) -> Array:
        if tensor not in memory:
            leaves = (graph.nodes[at].op for at in graph.needed([tensor])[:-1])
            if any(isinstance(op, core.Input) for op in leaves):
                raise Wrong(f"t{tensor} is read, but no kernel wrote it")
            (memory[tensor],) = interpret(graph, [tensor], inputs)
        if tensor in written and not written[tensor].all():
            raise Wrong(f"t{tensor} is not whole")
        return memory[tensor]

    for kernel, result in [(x, result) for x in kernels for result in x.results]:
        tensor, type = result.tensor, graph.nodes[result.tensor].type
        if tensor not in written:
            memory[tensor] = np.zeros(evaluate_shape(type.shape, {}), type.dtype.numpy)
            written[tensor] = np.zeros(memory[tensor].shape, bool)
        body = _Body(kernel, read)
        value = body.values[result.value]
        *index, value = np.broadcast_arrays(*body.index(result.index, type.shape), value)
        if value.dtype != type.dtype.numpy or not body.varies_within(value, kernel.axes):
            raise Wrong(f"the value stored in t{tensor} is not one of its elements")
        memory[tensor][*index] = value if index else value.item()
        written[tensor][*index] = True
    if not all(port.node in written for port in graph.outputs):
        raise Wrong("an output is not written")
    return [read(port.node) for port in graph.outputs]


class _Body:
    """A kernel's steps as arrays with one axis for each of its loop variables."""

    def __init__(self, kernel: plan.Kernel, read: Callable[[int], Array]) -> None:
        self._kernel, self._read = kernel, read
        bound = (axis for step in kernel.steps for axis in _bound(step))
        self._axes = list(dict.fromkeys([*kernel.axes, *bound]))
        grid = np.indices([evaluate(axis.extent, {}) for axis in self._axes], sparse=True)
        self._atoms: dict[Atom, Array] = dict(zip(self._axes, grid, strict=True))
        self.values: list[Array] = []
        with np.errstate(all="ignore"):
            for step in kernel.steps:
                value = np.asarray(self._step(step, [self.values[x] for x in step.args]))
                self.values.append(value.reshape(value.shape or (1,) * len(self._axes)))

    def varies_within(self, value: Array, axes: Sequence[Axis]) -> bool:
        return all(n == 1 or x in axes for n, x in zip(value.shape, self._axes, strict=True))

    def index(self, index: Sequence[Size], shape: Sequence[Size]) -> list[Array]:
        arrays = [np.asarray(self._size(i)) for i in index]
        for array, extent in zip(arrays, evaluate_shape(shape, {}), strict=True):
            if ((array < 0) | (array >= extent)).any():
                raise Wrong("an index is out of range")
        return arrays

    def _size(self, size: Size) -> Any:
        def value_of(atom: Atom) -> Any:
            if isinstance(atom, SizeCall):
                return _CALLS[atom.function](*map(self._size, atom.operands))
            assert isinstance(atom, Axis | Lookup)
            return self._atoms[atom]

        return fold(size, value_of)

    def _step(self, step: plan.KernelOp, args: list[Array]) -> Any:
        match step:
            case plan.Load():
                source = self._read(step.tensor)
                return source[*self.index(step.index, source.shape)]
            case plan.Immediate(_, value):
                return value.array if isinstance(value, Scalar) else self._size(value)
            case plan.Apply(dtype, "Cast"):
                return cast(args[0], dtype)
            case plan.Apply():
                return FUNCTIONS[step.function].meaning(*args)
            case plan.Locate(_, lookup):
                extent = evaluate(lookup.extent, {})
                self._atoms[lookup] = np.where(args[0] < 0, args[0] + extent, args[0])
                return self._atoms[lookup]
            case plan.Accumulate():
                total = self._fold(step.function, step.axes, args[0])
                if not self.varies_within(total, self._kernel.rows):
                    raise Wrong("a reduction varies with more than its kernel's rows")
                return total
        return self._fold("Add", step.k, args[0] * args[1])

    def _fold(self, function: str, axes: Sequence[Axis], terms: Array) -> Any:
        whole = np.broadcast_arrays(terms, *(self._atoms[axis] for axis in axes))[0]
        return core.Reduce(function, tuple(map(self._axes.index, axes))).evaluate({}, whole)


def _bound(step: plan.KernelOp) -> tuple[Axis, ...]:
    if isinstance(step, plan.Product):
        return step.k
    return step.axes if isinstance(step, plan.Accumulate) else ()


class _Program(Builder):
    """Builds in f64, where any order of summation agrees closely."""

    def new(self, *shape: int, dtype: DType = DType.f64) -> int:
        return self.input(f"x{len(self.nodes)}", TensorType(dtype, shape))

    def weights(self, *shape: int) -> int:
        return self.constant(np.cos(np.arange(math.prod(shape)) + len(self.nodes)).reshape(shape))

    def matmul(self, a: int, b: int) -> int:
        return self.add(named.MatMul(), a, b)

    def transpose(self, x: int, *order: int) -> int:
        return self.add(named.Transpose(order), x)


def _epilogues(p: _Program) -> list[int]:
    x = p.new(5, 5)
    hidden = p.apply("Sub", p.matmul(x, p.weights(5, 5)), p.weights(5))
    mixed = p.matmul(p.apply("Tanh", hidden), p.transpose(p.new(5, 5), 1, 0))
    return [p.transpose(p.apply("Sub", mixed, hidden), 1, 0), p.apply("Neg", hidden), x]


def _norms(p: _Program) -> list[int]:
    y = p.apply("Sin", p.new(4, 4, 3))
    y = p.apply("Sub", y, p.transpose(y, 1, 0, 2))
    norm = p.add(named.LayerNorm((2,), Scalar.of(0.1, DType.f64)), y)
    return [p.reshape(norm, (16, 3)), p.add(core.Reduce("Max", (0,)), y)]


def _attention(p: _Program) -> list[int]:
    scores = p.matmul(p.new(2, 4, 3), p.transpose(p.new(2, 4, 3), 0, 2, 1))
    mask = p.apply("Less", p.new(4), p.splat(0.5, DType.f64))
    masked = p.apply("Where", mask, scores, p.splat(-3, DType.f64))
    weights = p.apply("Where", mask, p.apply("Exp", masked), p.new(4, 4))
    weights = p.apply("Div", weights, p.add(core.Reduce("Add", (2,)), weights))
    return [p.transpose(p.matmul(weights, p.new(2, 4, 5)), 1, 0, 2), p.apply("Not", mask)]


def _lookups(p: _Program) -> list[int]:
    rows = p.add(core.Gather(0), p.apply("Cos", p.new(4, 4)), p.new(4, dtype=DType.i64))
    order = p.add(core.Gather(0), p.new(4, dtype=DType.i64), p.new(4, dtype=DType.i64))
    shifted = p.apply("Sub", rows, p.cast(p.iota(4), DType.f64))
    return [p.add(core.Gather(1), shifted, order)]


def _bands(p: _Program) -> list[int]:
    x, row = p.new(3, 3), p.apply("Sin", p.new(3))
    even = p.add(core.Concat(0), p.apply("Sub", x, row), p.matmul(x, p.weights(3, 3)))
    ragged = p.add(core.Concat(1), even, p.add(named.Softmax((1,)), p.new(6, 2)))
    return [p.apply("Abs", ragged), p.apply("Div", row, x)]


@cache
def _corpus() -> list[tuple[Optimised, list[Array], list[Array]]]:
    """Each program, with and without encodings, with its inputs and its outputs."""
    rng, cases = np.random.default_rng(0), []
    for write in (_epilogues, _norms, _attention, _lookups, _bands):
        builder = _Program()
        graph = builder.finish((f"y{i}", x) for i, x in enumerate(write(builder)))
        types = [graph.nodes[port.node].type for port in graph.inputs]
        shapes = [(evaluate_shape(type.shape, {}), type.dtype.numpy) for type in types]
        inputs = [rng.uniform(-4, 4, shape).astype(dtype) for shape, dtype in shapes]
        expected = interpret(graph, [port.node for port in graph.outputs], inputs)
        space = search.saturate(graph, builtin_rules().select(["algebra"]), Budget()).logical
        programs = {}
        for tiled in (False, True):
            problem = space.problem(_avoiding(tiled), _TARGET, {})
            program = space.chosen(problem, extract(problem, "greedy", 10.0).choice)
            programs[str(program.graph)] = program
        cases += [(program, inputs, expected) for program in programs.values()]
    return cases


def _avoiding(tiled: bool) -> CostModel:
    """A model under which tiled contractions are dear, or plain ones are."""
    return lambda node: 1.0 + 100 * (node.kind == "contract" and bool(node.encoding) == tiled)
