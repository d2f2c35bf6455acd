"""An exported program as a Graph, with the way that it is called."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from saturant.frontends.numpy.spec import Spec
from saturant.frontends.torch import dimensions, dropped_branches, retracing, scalars
from saturant.frontends.torch.call import constant, dtype_of, new_input
from saturant.frontends.torch.convention import ArgumentLeaf, Calling, ResultLeaf
from saturant.frontends.torch.export import Exported
from saturant.frontends.torch.fallback import scalar_dtype
from saturant.frontends.torch.guards import require_guards
from saturant.frontends.torch.walk import Walk, live_nodes
from saturant.graph.builder import Builder
from saturant.graph.errors import ModelError
from saturant.graph.graph import Check, Graph
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size
from saturant.graph.types import TensorType


@dataclass(frozen=True)
class TranslatedProgram:
    graph: Graph
    calling: Calling
    examples: Mapping[str, Spec]
    """By input, the sizes at which it was traced."""
    branches: tuple[Check, ...]
    """The sides that the example took, which are not yet among the graph's checks."""


def load(
    exported: Exported,
    pinned: Mapping[str, int],
    ops: Mapping[str, Callable[..., Any]],
    absent: Container[str] = (),
) -> TranslatedProgram:
    """Translate an exported program. `absent` names the operators that only have stand-ins."""
    translation = ProgramTranslation(exported, ops, absent)
    loaded = translation.run(Builder(), pinned, {})
    if units := dimensions.units(loaded.graph):
        loaded = translation.run(Builder(), pinned, units)
    # Export gives a column's values and flags a symbol each. With one, rules see that they line up.
    merged = dimensions.equated(loaded.graph, pinned.values())
    return translation.run(Builder(), pinned, units | merged) if merged else loaded


class ProgramTranslation:
    """With `is_outline`, parameters and buffers become inputs, so that they are not read."""

    def __init__(
        self,
        exported: Exported,
        ops: Mapping[str, Callable[..., Any]],
        absent: Container[str] = (),
        *,
        is_outline: bool = False,
    ) -> None:
        self._doubtful = frozenset(() if exported.is_watched else exported.program._guards_code)
        branches = [*exported.branches, *dropped_branches.unused_shapes(exported.program.graph)]
        program = retracing.simplified(exported.program, ops)
        self._exported = exported._replace(program=program, branches=branches)
        self._ops, self._absent, self._is_outline = ops, absent, is_outline

    def run(
        self, builder: Builder, pinned: Mapping[str, int], merged: Mapping[str, Size]
    ) -> TranslatedProgram:
        program = self._exported.program
        specs = program.graph_signature.input_specs
        pairs = list(zip(program.graph.find_nodes(op="placeholder"), specs, strict=True))
        given = {n.name: n.meta.get("val") for n, spec in pairs if spec.kind.name == "USER_INPUT"}
        tensors = {name: x for name, x in given.items() if isinstance(x, torch.Tensor)}
        sizes = dimensions.declare(builder, tensors, pinned, merged)
        walk = Walk(
            builder, sizes.symbols, {}, program.range_constraints, self._ops, self._absent, []
        )
        live, operands, inputs = live_nodes(program.graph), [], dict[str, Any]()
        for node, spec in pairs:
            builder.source = spec.target or node.name
            try:
                if node.name in given:
                    operands.append(input_of(walk, node, sizes.shapes.get(node.name)))
                    inputs[node.name] = operands[-1]
                else:
                    operands.append(self._constant(builder, spec) if node in live else None)
            except ModelError as error:
                kind = spec.kind.name.lower().removeprefix("user_").replace("_", " ")
                raise ModelError(f"the {kind} {builder.source!r}: {error}") from None
        parameters = _parameter_names(program)
        branches = require_guards(walk, self._exported, self._doubtful, inputs, parameters)
        results = walk.run(program.graph_module, operands)
        kinds = (spec.kind.name for spec in program.graph_signature.output_specs)
        results = [x for x, kind in zip(results, kinds, strict=True) if kind == "USER_OUTPUT"]
        graph, outputs = finish(walk, results)
        leaves = [_leaf(name, value) for name, value in inputs.items()]
        calling = Calling.of(program.call_spec, parameters, leaves, outputs)
        return TranslatedProgram(graph, calling, dimensions.examples(graph, tensors), (*branches,))

    def _constant(self, builder: Builder, spec: Any) -> Tensor:
        program = self._exported.program
        held = program.state_dict.get(spec.target, program.constants.get(spec.target))
        require(isinstance(held, torch.Tensor), "only tensors are supported")
        if self._is_outline and spec.kind.name != "CONSTANT_TENSOR":
            return new_input(builder, spec.target, TensorType(dtype_of(held.dtype), (*held.shape,)))
        return constant(builder, held)


def _parameter_names(program: Any) -> Sequence[str]:
    """The names of the positional arguments, and then of those that were given by keyword."""
    args, kwargs = program.call_spec.in_spec.children()
    names = program.module_call_graph[0].signature.forward_arg_names
    return names or [*(f"arg{at}" for at in range(args.num_children)), *kwargs.context]


def input_of(walk: Walk, node: Any, shape: tuple[Size, ...] | None) -> Any:
    """A tensor, a number that the trace left dynamic, or the constant that it fixed."""
    builder, traced = walk.builder, node.meta.get("val")
    if shape is not None:
        return new_input(builder, node.name, TensorType(dtype_of(traced.dtype), shape))
    if not isinstance(traced, torch.SymInt | torch.SymFloat | torch.SymBool):
        return traced
    held = builder.input(node.name, TensorType(scalar_dtype(traced), ()))
    number = walk.item(Tensor(builder, held), traced)
    if isinstance(traced, torch.SymInt):
        walk.require_size(number, traced)
    return number


def _leaf(name: str, value: Any) -> ArgumentLeaf:
    is_fixed = not isinstance(value, Tensor | scalars.Number)
    return ArgumentLeaf(name, is_fixed, value if is_fixed else None)


def finish(walk: Walk, results: Sequence[Any]) -> tuple[Graph, list[ResultLeaf]]:
    """The graph of some results, and where each of them is."""
    builder, nodes, outputs = walk.builder, list[int](), list[ResultLeaf]()
    builder.source = "output"
    for x in results:
        if isinstance(x, Tensor | Expr | scalars.Number):
            outputs.append(ResultLeaf(len(nodes), not isinstance(x, Tensor)))
            nodes.append((x if isinstance(x, Tensor) else scalars.as_tensor(builder, x)).node)
        else:
            outputs.append(ResultLeaf(None, False, x))
    if not nodes:  # A graph needs an output, even if pinning left only constants to return.
        nodes.append(builder.constant(np.zeros(0, np.bool_)))
    names = ["output"] if len(nodes) == 1 else [f"output{at}" for at in range(len(nodes))]
    # As outputs, the kept counts keep their checks, and those then keep them.
    graph = builder.finish([*zip(names, nodes, strict=True), *(("", x) for x in walk.kept)])
    return replace(graph, outputs=graph.outputs[: len(nodes)]), outputs
