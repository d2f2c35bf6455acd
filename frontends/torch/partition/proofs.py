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
from saturant.graph.notation.tensor import Tensor
from saturant.graph.sizes.expr import Size, atoms_of


def _is_backed(traced: Any) -> bool:
    """Whether it is a symbolic int that follows from the arguments' sizes, and not from data."""
    return isinstance(traced, torch.SymInt) and traced.node.hint is not None


def _is_degenerate(traced: Any) -> bool:
    """Whether it is a formula that came to 0 or 1 in the trace."""
    return _is_backed(traced) and traced.node.hint in (0, 1) and not traced.node.expr.is_Atom


def _traced_values(module: Any) -> Iterator[Any]:
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            yield from pytree.tree_leaves(node.meta.get("val"))


def ranges(module: Any) -> Mapping[Any, Any]:
    """The bounds of the symbols of a graph."""
    modes = (getattr(x, "fake_mode", None) for x in _traced_values(module))
    return next((x.shape_env.var_to_range for x in modes if x and x.shape_env), {})


def guard_degenerate_sizes(module: Any) -> None:
    """Have PyTorch trace again when an axis of size 0 or 1 gets another, as it does for an input's.

    Its operators have nearly always asked already, but not always in a form that says the size.
    """
    tensors = (x for x in _traced_values(module) if isinstance(x, torch.Tensor))
    sizes = {n.node.expr: n for x in tensors for n in x.shape if _is_degenerate(n)}
    for size in sizes.values():
        if not size.node.shape_env.frozen:
            int(size)


def _simplest(size: Size, traced: Any, symbols: Mapping[str, Size]) -> Size:
    if _is_degenerate(traced):
        return int(traced.node.hint)
    known = formulas.known_size(traced, symbols)
    if known is None or len([*atoms_of(known)]) >= len([*atoms_of(size)]):
        return size
    return known


def simplified(value: Any, traced: Any, symbols: Mapping[str, Size]) -> Any:
    """A node's value, with the trace's sizes where they are simpler. A call checks each."""
    if isinstance(value, tuple | list) and isinstance(traced, tuple | list):
        return [simplified(*pair, symbols) for pair in zip(value, traced, strict=False)]
    if isinstance(value, Number) and value.size is None and _is_backed(traced):
        return replace(value, size=formulas.known_size(traced, symbols))
    if not isinstance(value, Tensor) or not isinstance(traced, torch.Tensor):
        return value
    notes = value.builder.notes.setdefault(simplified, {})
    for axis, (size, dimension) in enumerate(zip(value.shape, traced.shape, strict=True)):
        formula = formulas.expression(dimension)
        if not isinstance(size, int) and (isinstance(formula, int) or _is_backed(dimension)):
            if (size, formula) not in notes:
                notes[size, formula] = _simplest(size, dimension, symbols)
            value = value.resize(axis, notes[size, formula])
    return value
