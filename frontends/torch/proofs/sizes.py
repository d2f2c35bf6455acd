"""What PyTorch has proved about sizes, which under `torch.compile` holds in every call.

A translation by itself allows for any size. So it has `min(n, 512)` where PyTorch has guarded that
this is `n`, and cannot tell that `n // 4` is a 1 which broadcasts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from saturant.frontends.torch import formulas
from saturant.frontends.torch.scalars import Number
from saturant.graph.builder import Builder
from saturant.graph.notation.tensor import Tensor
from saturant.graph.sizes.expr import Expr, Size


def _is_backed(traced: Any) -> bool:
    """Whether it is a symbolic int that follows from the arguments' sizes, and not from data."""
    return isinstance(traced, torch.SymInt) and traced.node.hint is not None


def _is_degenerate(traced: Any) -> bool:
    """Whether it is a formula that came to 0 or 1 in the trace."""
    return _is_backed(traced) and traced.node.hint in (0, 1) and not traced.node.expr.is_Atom


def _nodes(module: Any) -> Iterator[Any]:
    parts = (x for x in module.modules() if isinstance(x, torch.fx.GraphModule))
    return (node for part in parts for node in part.graph.nodes)


def _traced_values(module: Any) -> Iterator[Any]:
    return (x for node in _nodes(module) for x in pytree.tree_leaves(node.meta.get("val")))


def ranges(module: Any) -> Mapping[Any, Any]:
    """The bounds of the symbols of a graph."""
    modes = (getattr(x, "fake_mode", None) for x in _traced_values(module))
    return next((x.shape_env.var_to_range for x in modes if x and x.shape_env), {})


def guard_sizes(module: Any) -> None:
    """Have PyTorch trace again when a size changes that a program takes to be a constant.

    One kind is an axis of size 0 or 1. The operators have nearly always asked about it, but not
    always in a form that says the size. The other is a convolution's filter and its steps.
    """
    tensors = (x for x in _traced_values(module) if isinstance(x, torch.Tensor))
    sizes = [n for x in tensors for n in x.shape if _is_degenerate(n)]
    for node in _nodes(module):
        if node.target is torch.ops.aten.convolution.default:
            _, filters, *rest = torch.fx.node.map_arg(node.args, lambda x: x.meta["val"])
            sizes += filter(_is_backed, pytree.tree_leaves([[*filters.shape], rest]))
    for size in {n.node.expr: n for n in sizes}.values():
        if not size.node.shape_env.frozen:
            int(size)


def unified(builder: Builder, value: Any, traced: Any, symbols: Mapping[str, Size]) -> Any:
    """A node's value, in which sizes that the trace holds to be equal have one form.

    That is a constant, a symbol, or else the size of the first axis that had the trace's formula.
    The formula itself would serve less well, since nothing shows that it is never negative.
    """
    forms: dict[Any, Size] = builder.notes.setdefault(unified, {})

    def form_of(dimension: Any) -> Size | None:
        if _is_degenerate(dimension):
            return int(dimension.node.hint)
        formula = formulas.expression(dimension)
        if isinstance(formula, int):
            return formula
        return forms.get(formula, symbols.get(str(formula)) if formula.is_Symbol else None)

    if isinstance(value, tuple | list) and isinstance(traced, tuple | list):
        return [unified(builder, *pair, symbols) for pair in zip(value, traced, strict=False)]
    if isinstance(value, Tensor) and isinstance(traced, torch.Tensor):
        for axis, dimension in enumerate(traced.shape):
            if isinstance(formulas.expression(dimension), int) or _is_backed(dimension):
                if (size := form_of(dimension)) is None:
                    forms[formulas.expression(dimension)] = value.shape[axis]
                elif not isinstance(value.shape[axis], int):
                    value = value.resize(axis, size)
    elif _is_backed(traced) and isinstance(value, Expr | Number):
        size = None if _is_degenerate(traced) else form_of(traced)
        if isinstance(value, Expr):
            return value if size is None else size
        if size is None and value.size is None:
            size = formulas.known_size(traced, symbols)
        return value if size is None else replace(value, size=size)
    return value
