"""Nests of lists, tuples, named tuples, dicts and columns."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from saturant.frontends.numpy.jagged import Jagged, Strings, unchecked
from saturant.graph.errors import InputError

#: Deeper nesting is taken for a container that holds itself.
MAX_DEPTH = 64


def children(tree: Any, depth: int = 0) -> dict[Any, Any] | None:
    """A container's items by key or position, or None for a leaf."""
    if depth > MAX_DEPTH:
        raise InputError(f"containers nest more than {MAX_DEPTH} deep")
    if type(tree) in (dict, OrderedDict):
        return dict(tree)
    if type(tree) in (list, tuple) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        return dict(enumerate(tree))
    if isinstance(tree, Jagged):
        return {"values": tree.values, "lengths": tree.lengths}
    return None


def child_path(path: str, tree: Any, key: Any) -> str:
    """How Python would spell an item of the container at `path`."""
    if isinstance(tree, Jagged):
        return f"{path}.{key}"
    return f"{path}.{tree._fields[key]}" if hasattr(tree, "_fields") else f"{path}[{key!r}]"


def refilled(tree: Any, items: Iterable[Any]) -> Any:
    """A container like this one, with other items."""
    if isinstance(tree, dict):
        return type(tree)(zip(tree, items, strict=True))
    if isinstance(tree, Jagged):
        values, lengths = items
        return unchecked(values, lengths, Strings if tree.is_text else Jagged)
    return tree._make(items) if hasattr(tree, "_fields") else type(tree)(items)


def map_leaves(
    function: Callable[[str, Any], Any], tree: Any, path: str, depth: int = 0, whole: bool = False
) -> Any:
    """The same nest, with `function(path, leaf)` for each leaf. A `whole` column is a leaf."""
    items = None if whole and isinstance(tree, Jagged) else children(tree, depth)
    if items is None:
        return function(path, tree)
    paths = (child_path(path, tree, key) for key in items)
    pairs = zip(items.values(), paths, strict=True)
    return refilled(tree, [map_leaves(function, x, at, depth + 1, whole) for x, at in pairs])


def leaves(tree: Any, path: str, depth: int = 0, whole: bool = False) -> Iterator[tuple[str, Any]]:
    """Each leaf with its path. A `whole` column is a leaf."""
    items = None if whole and isinstance(tree, Jagged) else children(tree, depth)
    if items is None:
        yield path, tree
    for key, x in (items or {}).items():
        yield from leaves(x, child_path(path, tree, key), depth + 1, whole)
