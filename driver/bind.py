"""Makes some of a program's inputs constants, in its graph and in the way that it is called."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from saturant.backends.binding import Binder
from saturant.driver.recompile import recompile, whole_graph
from saturant.frontends.numpy import Jagged, Traced, trees
from saturant.frontends.numpy.arguments import InputSlot, match
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, ModelError
from saturant.graph.graph import Graph
from saturant.graph.sizes.expr import Symbol, as_atom, symbol
from saturant.graph.substitution import Substitution
from saturant.graph.tasks.pytorch import on_host
from saturant.runtime.calling import ByName, Convention, unknown_name
from saturant.runtime.program import CompiledProgram

_BOUND = object()


def bind(program: CompiledProgram, given: Mapping[str, Any]) -> CompiledProgram:
    values, convention = _split_call(program.convention, [x.name for x in program.inputs], given)
    arrays = _check_values(program.origin.graph, values)
    return recompile(program, _bind_inputs(whole_graph(program), arrays), convention)


def _split_call(
    convention: Convention, names: Sequence[str], given: Mapping[str, Any]
) -> tuple[dict[str, Any], Convention]:
    """The given values by the name of their input, and the convention for the other inputs.

    A traced function's parameter stands for all the inputs that are nested in it.
    """
    if not isinstance(convention, Traced):
        named = ByName(names).match((), given)
        if hasattr(convention, "without"):  # A PyTorch module's, whose results keep their nest.
            return named, convention.without(given)
        return named, ByName(n for n in names if n not in given)
    values: dict[str, Any] = {}
    known, remaining, unread = list(names), {}, iter(names)
    for parameter, pattern in convention.arguments.items():
        slots = {next(unread): x for _, x in trees.leaves(pattern, "") if isinstance(x, InputSlot)}
        known += [parameter] * (bool(slots) and parameter not in slots)
        parts = [name for name in slots if name in given and name != parameter]
        if slots and parameter in given:
            if parts:
                raise InputError(f"the input {parts[0]!r} is given twice, also in {parameter!r}")
            values |= zip(slots, match(pattern, given[parameter], parameter), strict=True)
        else:
            values |= {name: next(match(slots[name], given[name], name)) for name in parts}
            remaining[parameter] = _prune(pattern, (name in given for name in slots))
    for name in given:
        if name not in known:
            raise unknown_name("input", name, known)
    arguments = {name: pattern for name, pattern in remaining.items() if pattern is not _BOUND}
    gone = convention.arguments.keys() - arguments.keys()
    parameters = [p for p in convention.signature.parameters.values() if p.name not in gone]
    signature = convention.signature.replace(parameters=parameters)
    return values, replace(convention, signature=signature, arguments=arguments)


def _prune(pattern: Any, is_bound: Iterator[bool]) -> Any:
    """A nest without its bound slots.

    A named tuple cannot lose a field, and takes None there. Half a column is an array.
    """
    if isinstance(pattern, InputSlot):
        return _BOUND if next(is_bound) else pattern
    if not (children := trees.children(pattern)):
        return pattern
    items = {key: _prune(child, is_bound) for key, child in children.items()}
    kept = {key: item for key, item in items.items() if item is not _BOUND}
    if not kept:
        return _BOUND
    if isinstance(pattern, Jagged):
        parts = [*kept.values()]
        return trees.refilled(pattern, parts) if len(parts) == len(items) else parts[0]
    if hasattr(pattern, "_fields"):
        return pattern._make(map(kept.get, items))
    return type(pattern)(kept if isinstance(pattern, dict) else kept.values())


def _check_values(graph: Graph, values: Mapping[str, Any]) -> dict[str, Array]:
    """Read-only copies of some inputs' values, which must fit those inputs and each other."""
    builder = Builder()
    for port in graph.inputs:
        if port.name in values:
            type = graph.nodes[port.node].type
            # A formula may need the symbols of other inputs, and is checked with the graph.
            shape = tuple(
                n if isinstance(n, int) or isinstance(as_atom(n), Symbol) else symbol(f"({n})")
                for n in type.shape
            )
            builder.input(port.name, replace(type, shape=shape))
    inputs = builder.finish([])
    arrays, _ = Binder(inputs).bind([on_host(values[port.name]) for port in inputs.inputs])
    copies = {port.name: np.array(x) for port, x in zip(inputs.inputs, arrays, strict=True)}
    for copy in copies.values():
        copy.flags.writeable = False
    return copies


def _bind_inputs(graph: Graph, arrays: Mapping[str, Array]) -> Graph:
    """The graph with constants for these inputs, and with the symbols that they fix pinned."""
    sizes = [
        pair
        for port in graph.inputs
        if port.name in arrays
        for pair in zip(graph.nodes[port.node].type.shape, arrays[port.name].shape, strict=True)
    ]
    pins = {a.name: n for size, n in sizes if isinstance(a := as_atom(size), Symbol)}
    substitution = Substitution(pins)
    try:
        for size, actual in sizes:
            substitution.builder.require_equal(substitution.of(size), actual)
        return substitution.graph(graph, arrays)
    except ModelError as error:
        source = substitution.builder.source
        place = f"node {source!r}" if source else "the program"
        listed = ", ".join(map(repr, arrays))
        raise InputError(f"the shape of {listed} does not suit {place}: {error}") from None
