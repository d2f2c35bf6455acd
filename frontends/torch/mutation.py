"""Finds the operators that write in place.

Writing to a whole intermediate of which there is no view only gives its name a new value, which
the walk does as it goes. For anything else PyTorch traces the program again, functionalised.
"""

from __future__ import annotations

import operator
from typing import Any

import torch

aten = torch.ops.aten
#: Operators that may return their operand, though their schemas do not say so.
_UNDECLARED_VIEWS = frozenset(
    f"aten::{name}"
    for name in """
    _unsafe_view alpha_dropout atleast_1d atleast_2d atleast_3d broadcast_tensors cartesian_prod
    dropout einsum feature_alpha_dropout feature_dropout meshgrid sum_to_size type_as unsafe_chunk
    unsafe_split unsafe_split_with_sizes
    """.split()  # noqa: SIM905
)
#: Functionalising takes the results of the first for copies. The second gives the same views.
_DECLARED = {
    aten.unsafe_chunk.default: aten.chunk.default,
    aten.unsafe_split.Tensor: aten.split.Tensor,
    aten.unsafe_split_with_sizes.default: aten.split_with_sizes.default,
}


def _parameters(node: Any) -> list[Any]:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return list(node.target._schema.arguments) if is_operator else []


def _is_written(parameter: Any) -> bool:
    return parameter.alias_info is not None and bool(parameter.alias_info.is_write)


def written(node: Any) -> list[Any]:
    """The arguments that a node changes."""
    if not isinstance(node.target, torch._ops.OpOverload) or not node.target._schema.is_mutable:
        return []
    given = [
        node.args[at] if at < len(node.args) else node.kwargs.get(parameter.name)
        for at, parameter in enumerate(_parameters(node))
        if _is_written(parameter)
    ]
    return [x for x in given if x is not None]


def returns_operand(node: Any) -> bool:
    """Whether a node's one result is its first operand, changed in place."""
    results = node.target._schema.returns if written(node) else []
    return len(results) == 1 and _is_written(results[0]) and _is_written(_parameters(node)[0])


def may_be_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return may_be_view(node.args[0])
    if not isinstance(node.target, torch._ops.OpOverload):
        return bool(node.op != "output")
    schema = node.target._schema
    is_declared = any(result.alias_info is not None for result in schema.returns)
    return (is_declared and not returns_operand(node)) or schema.name in _UNDECLARED_VIEWS


def undeclared_views(graph: Any) -> set[Any]:
    """Its operators that have to be spelled out for a trace to see their views."""
    calls = (x for x in graph.nodes if isinstance(x.target, torch._ops.OpOverload))
    products = graph.find_nodes(op="call_function", target=aten.einsum.default)
    copies = {x for x in products if len(x.args[1]) > 1}
    return {
        x.target for x in calls if x.target._schema.name in _UNDECLARED_VIEWS and x not in copies
    }


def declare_views(graph: Any) -> None:
    """Replaces the operators that would hide their views even if they were spelled out."""
    for node in graph.nodes:
        if node.target is aten.dropout.default and not all(node.args[1:]):
            node.target, node.args = aten.alias.default, node.args[:1]
        elif node.target in _DECLARED:
            node.target = _DECLARED[node.target]


def _is_simple(node: Any, owners: dict[Any, Any], viewed: set[Any]) -> bool:
    """Whether a node writes only to whole intermediates that have no views so far."""
    if torch.Tag.inplace_view in node.target.tags and node.target != aten.detach_.default:
        return False
    if any(_is_written(p) and p.kwarg_only for p in _parameters(node)):
        return False
    targets = [owners.get(x, x) if isinstance(x, torch.fx.Node) else None for x in written(node)]
    return not any(x is None or x in viewed or may_be_view(x) for x in targets)


def needs_tracing(module: Any) -> bool:
    """Whether a graph module has a write in place that is not simple."""
    owners: dict[Any, Any] = {}
    viewed: set[Any] = set()
    for node in module.graph.nodes:
        if written(node) and not _is_simple(node, owners, viewed):
            return True
        if returns_operand(node):
            owners[node] = owners.get(node.args[0], node.args[0])
        elif may_be_view(node):
            viewed.update(owners.get(x, x) for x in node.all_input_nodes)
    return False
