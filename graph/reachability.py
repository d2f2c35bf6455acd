"""The search that every stage makes of some graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(roots: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[T]:
    """The roots and all that they lead to, once each and breadth first."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for vertex in found:
        for successor in successors(vertex):
            if successor not in seen:
                seen.add(successor)
                found.append(successor)
    return found
