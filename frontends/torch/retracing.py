"""Has PyTorch trace a program again, without writes in place or operators that it can spell out."""

from __future__ import annotations

import copy
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SymExprPrinter

from saturant.frontends.torch import mutation
from saturant.frontends.torch.export import quietly
from saturant.frontends.torch.operators.table import converter_for
from saturant.frontends.torch.walk import is_built_in, live_nodes
from saturant.graph.errors import ModelError


def _graphs(program: Any) -> list[Any]:
    return [x for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule)]


def lacks_converter(target: Any, mapped: Container[str]) -> bool:
    """Whether it is one of ATen's operators that PyTorch would have to run."""
    if not isinstance(target, torch._ops.OpOverload) or target.namespace != "aten":
        return False
    is_mapped = target.name() in mapped or target._schema.name in mapped
    return not (is_mapped or is_built_in(target) or converter_for(target))


def environment_of(program: Any) -> Any:
    """The `ShapeEnv` in which PyTorch notes each guard, if any. That of a file starts empty."""
    for node in program.graph.find_nodes(op="placeholder"):
        if mode := getattr(node.meta.get("val"), "fake_mode", None):
            return mode.shape_env
    return None


def _with_declared_views(program: Any) -> Any:
    """A copy whose schemas tell of its views. The user's program is left as it is."""
    module, result = program.graph_module, copy.copy(program)
    graph = copy.deepcopy(module.graph)
    mutation.declare_views(graph)
    result._graph_module = torch.fx.GraphModule(module, graph)
    result._graph_module.meta.update(module.meta)
    return result


def _retraced(program: Any, table: Mapping[Any, Callable[..., Any]]) -> Any:
    """What the new trace assumes about sizes joins the program's guards."""
    guards = getattr(environment_of(program), "guards", [])
    count = len(guards)
    if any(map(mutation.needs_tracing, _graphs(program))):
        known = torch.export.default_decompositions()
        views = (x for module in _graphs(program) for x in mutation.undeclared_views(module.graph))
        table = {**table, **{x: known[x] for x in views if x in known}}
        program = _with_declared_views(program)
    with quietly():
        result = program.run_decompositions(dict(table))
    added = [SymExprPrinter().doprint(guard.expr) for guard in guards[count:]]
    result._guards_code = [*getattr(program, "_guards_code", []), *added]
    return result


def _spelled_out(program: Any, mapped: Container[str]) -> Any:
    """The same program, if PyTorch has no other way to write any of the operators."""
    nodes = (node for module in _graphs(program) for node in live_nodes(module.graph))
    missing = {node.target for node in nodes if lacks_converter(node.target, mapped)}
    if missing:
        known = torch.export.default_decompositions()
        if any(target in known for target in missing):
            table = {op: f for op, f in known.items() if lacks_converter(op, mapped)}
            with suppress(Exception):  # PyTorch then runs those operators.
                spelled = _retraced(program, table)
                # A token orders the operators that have effects, for which a graph has no place.
                if not spelled.graph_signature.input_tokens:
                    return spelled
    return program


def _arguments(program: Any) -> list[Any]:
    nodes, specs = program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs
    return [node for node, x in zip(nodes, specs, strict=True) if x.kind.name == "USER_INPUT"]


def simplified(program: Any, mapped: Container[str]) -> Any:
    """The program with few operators that lack a converter, and only simple writes in place."""
    names = [node.name for node in _arguments(program)]
    program = _spelled_out(program, mapped)
    if any(map(mutation.needs_tracing, _graphs(program))):
        try:
            program = _retraced(program, {})
        except Exception as error:  # PyTorch's errors share no narrower base class.
            raise ModelError(
                f"PyTorch could not functionalise the program's writes in place: {error}"
            ) from error
    for spec in program.graph_signature.output_specs:
        if spec.kind.name.endswith("_MUTATION"):
            kind = spec.kind.name.removesuffix("_MUTATION").removeprefix("USER_").lower()
            raise ModelError(
                f"the program changes the {kind} {spec.target!r} in place, which a compiled "
                "program never does; return the new value instead, or call eval() on the module"
            )
    for node, name in zip(_arguments(program), names, strict=True):
        node.name = name  # A new trace names them by their paths, which a stand-in may not know.
    return program
