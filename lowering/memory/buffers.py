"""Places a schedule's intermediates in pools, in a way that holds at any sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from saturant.graph.schedule import ALIGNMENT, GUARD_BYTES, Buffer, Policy
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.memory.pools import Lifetime, plan_groups, plan_memory, stack


class _Place(NamedTuple):
    below: tuple[int, ...]
    group: int | None = None


_Planner: TypeAlias = Callable[[Sequence[Lifetime]], dict[int, _Place]]
"""Gives the place of each item by its number, those beneath it first."""


def place(buffers: Sequence[Buffer], value: Valuation, policy: Policy) -> tuple[Buffer, ...]:
    """The buffers, given in the order of their first launches, each with those that it rests on."""
    planner = _PLANNERS[policy.planner]
    if "memory" in policy.debug:
        buffers = [replace(b, bytes=b.bytes + GUARD_BYTES, overwrites=None) for b in buffers]
        planner = _apart
    placed = [buffer for buffer in buffers if buffer.last < buffer.first]
    buffers = [buffer for buffer in buffers if buffer.last >= buffer.first]
    for _, members in itertools.groupby(sorted(buffers, key=_pool), _pool):
        chains = _chains(list(members))
        # Example sizes need not meet the graph's checks, and a size may then come out negative.
        items = [(c[0].first, c[-1].last, max(value(c[0].bytes), 0)) for c in chains]
        positions: dict[int, int] = {}
        for number, (below, group) in planner(items).items():
            positions[number] = len(placed)
            beneath = tuple(sorted(positions[item] for item in below))
            placed += [replace(buffer, below=beneath, group=group) for buffer in chains[number]]
    return tuple(placed)


def _pool(buffer: Buffer) -> int:
    return buffer.pool


def _chains(buffers: Sequence[Buffer]) -> list[list[Buffer]]:
    """Runs of buffers of which each overwrites the one before. A run is placed as one."""
    by_last: dict[int | None, list[Buffer]] = {}
    chains = []
    for buffer in buffers:
        if buffer.overwrites is None:
            chains.append(by_last.setdefault(None, []))
        by_last[buffer.tensor] = by_last.pop(buffer.overwrites)
        by_last[buffer.tensor].append(buffer)
    return chains


def _by_offsets(items: Sequence[Lifetime]) -> dict[int, _Place]:
    beneath = stack(items, plan_memory(items, ALIGNMENT))
    return {number: _Place(below) for number, below in beneath.items()}


def _by_groups(items: Sequence[Lifetime]) -> dict[int, _Place]:
    """A group rests on every member of the one before."""
    members: dict[int, list[int]] = {}
    for number, group in enumerate(plan_groups(items, ALIGNMENT).group):
        members.setdefault(group, []).append(number)
    return {
        number: _Place(tuple(members.get(group - 1, ())), group)
        for group in sorted(members)
        for number in members[group]
    }


def _apart(items: Sequence[Lifetime]) -> dict[int, _Place]:
    return {number: _Place((number - 1,) if number else ()) for number in range(len(items))}


_PLANNERS: Mapping[str, _Planner] = {"offsets": _by_offsets, "groups": _by_groups}
