"""Spares a decoder the graphs that differ only in the length of its cache of keys and values.

Such a cache is a concatenation that starts from an empty tensor, and that later calls extend.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch

#: A cache has an axis for its batch or its heads, besides its length and its width.
_LEAST_RANK = 3


def _value(node: Any) -> Any:
    return node.meta.get("example_value")


def _extensions(module: Any) -> Iterator[tuple[int, Any, int]]:
    """For each output of Dynamo's graph that extends a tensor: its position, that and the axis."""
    for at, node in enumerate(module.graph.output_node().args[0]):
        if getattr(node, "target", None) is not torch.cat or not node.args:
            continue
        parts, axis = node.args[0], node.args[1] if node.args[1:] else node.kwargs.get("dim", 0)
        is_pair = isinstance(parts, list | tuple) and len(parts) == 2 and isinstance(axis, int)
        if is_pair and (rank := getattr(_value(node), "ndim", 0)) >= _LEAST_RANK:
            yield at, parts[0], axis % rank


def new_caches(module: Any) -> dict[int, int]:
    """The axis along which each output that starts a cache will grow.

    Dynamo would first compile a graph for its next length, and only then one for any.
    """
    if not torch._dynamo.config.automatic_dynamic_shapes:
        return {}
    starts = ((at, _value(first).shape, axis) for at, first, axis in _extensions(module))
    return {at: axis for at, shape, axis in starts if any(type(n) is int and not n for n in shape)}


def equate_lengths(module: Any) -> None:
    """Have PyTorch guard that the caches which are as long as each other now stay so.

    It gives each a symbol of its own, so no two layers of the graph would be equal.
    """
    lengths = defaultdict(list)
    for _, first, axis in _extensions(module):
        if first.op == "placeholder" and _value(first).ndim >= _LEAST_RANK:
            length = _value(first).shape[axis]
            if isinstance(length, torch.SymInt) and length.node.hint is not None:
                lengths[length.node.hint].append(length)
    for first, *others in lengths.values():
        for other in others:
            bool(other == first)
