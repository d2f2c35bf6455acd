"""Gives buffers offsets in one pool, so that those which are live together share no byte."""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from saturant.graph.errors import OptionError
from saturant.graph.schedule import align
from saturant.lowering.memory.skyline import Interval, loads, pool_size, search

Lifetime: TypeAlias = tuple[int, int, int]
"""`(first, last, bytes)`, with both ends included."""

_ORDERS: tuple[Callable[[Interval], tuple[int, ...]], ...] = (
    lambda item: (-item.size, item.start),
    lambda item: (item.start - item.stop, -item.size),
    lambda item: (item.size * (item.start - item.stop),),
    lambda item: (item.start, -item.size),
    lambda item: (-item.stop, -item.size),
)
_ORDER_WORK = 200_000_000
"""Best fit is quadratic. Further orders are tried while their squares of the count stay below."""
_CROWD = 256
"""With fewer items, bundling saves no time."""
_PIECES = (1, 4, 16)
"""Into how many bundles, in turn, the items of one lifetime go."""
_BUNDLE_EFFORT = 0.1
_NEAR = 200
"""Bundles that exceed the peak by one part in this many are not taken apart."""


class Groups(NamedTuple):
    """Each buffer's group and offset, and the bytes of each group."""

    group: list[int]
    offsets: list[int]
    sizes: list[int]


def plan_groups(buffers: Iterable[Lifetime], alignment: int = 1) -> Groups:
    """In order of their starts, buffers join the first group whose members are all dead.

    The members of a group share an offset, and a group is as large as its largest.
    """
    lifetimes = _all_checked(buffers, alignment)
    group = [0] * len(lifetimes)
    sizes: list[int] = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for number in sorted(range(len(lifetimes)), key=lambda i: lifetimes[i][0]):
        first, last, size = lifetimes[number]
        while busy and busy[0][0] < first:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(sizes))
            sizes.append(0)
        joined = group[number] = heapq.heappop(free)
        sizes[joined] = max(sizes[joined], align(size, int(alignment)))
        heapq.heappush(busy, (last, joined))
    starts = list(itertools.accumulate(sizes, initial=0))
    return Groups(group, [starts[joined] for joined in group], sizes)


def plan_memory(buffers: Iterable[Lifetime], alignment: int = 1) -> list[int]:
    """The offset of each buffer: a multiple of `alignment`, and the same on every run.

    The pool cannot be smaller than the live peak. Best fit is tried in several orders, then a
    search of bounded length; the first layout to reach the peak is taken.
    """
    lifetimes = _all_checked(buffers, alignment)
    occupied = [number for number, (_, _, size) in enumerate(lifetimes) if size]
    items = _items([lifetimes[number] for number in occupied], int(alignment))
    offsets = dict(zip(occupied, _place(items), strict=True))
    return [offsets.get(number, 0) for number in range(len(lifetimes))]


def stack(buffers: Sequence[Lifetime], offsets: Sequence[int]) -> dict[int, tuple[int, ...]]:
    """Each buffer, lowest first, with those that lie directly beneath it at some time.

    Empty buffers go at the bottom, where they push nothing up until they grow.
    """
    items = _items(buffers, 1)
    top = np.full(max((item.stop for item in items), default=0), -1)
    beneath = {}
    for number in sorted(range(len(items)), key=lambda i: (offsets[i], items[i].size > 0)):
        span = top[items[number].start : items[number].stop]
        runs = {int(span[0]), *span[1:][span[1:] != span[:-1]].tolist()}
        beneath[number] = tuple(sorted(runs - {-1}))
        span[:] = number
    return beneath


def _all_checked(buffers: Iterable[Lifetime], alignment: int) -> list[Lifetime]:
    if not isinstance(alignment, int | np.integer) or alignment < 1:
        raise OptionError(f"alignment must be a positive integer, not {alignment!r}")
    if not isinstance(buffers, Iterable):
        raise OptionError(f"buffers must be (first, last, bytes) triples, not {buffers!r}")
    return [_checked(number, buffer) for number, buffer in enumerate(buffers)]


def _checked(number: int, buffer: Lifetime) -> Lifetime:
    try:
        first, last, size = map(operator.index, buffer)
    except (TypeError, ValueError):
        raise OptionError(f"buffer {number} is {buffer!r}, not three integers") from None
    if last < first:
        raise OptionError(f"buffer {number} ends at {last}, before it starts at {first}")
    if size < 0:
        raise OptionError(f"buffer {number} has a negative size, {size}")
    return first, last, size


def _items(buffers: Sequence[Lifetime], alignment: int) -> list[Interval]:
    """The buffers over the fewest sections of time that keep the same pairs live together."""
    events = sorted({(b[end], end) for b in buffers for end in (0, 1)})
    opens = (before[1] > after[1] for before, after in itertools.pairwise(events))
    section = dict(zip(events, itertools.accumulate(opens, initial=0), strict=False))
    return [
        Interval(section[first, 0], section[last, 1] + 1, align(size, alignment))
        for first, last, size in buffers
    ]


def _place(items: Sequence[Interval]) -> list[int]:
    peak = max(loads(items), default=0)
    bundled = _lowest(items, _bundled_fits(items), peak)
    if bundled and pool_size(items, bundled) <= peak + peak // _NEAR:
        return bundled
    return search(items, _lowest(items, itertools.chain(_fits(items), [bundled]), peak))


def _lowest(items: Sequence[Interval], layouts: Iterable[list[int]], peak: int) -> list[int]:
    """The first layout to reach the peak, or else the lowest. An empty one does not count."""
    best: list[int] = []
    for layout in filter(None, layouts):
        if not best or pool_size(items, layout) < pool_size(items, best):
            best = layout
        if pool_size(items, best) == peak:
            break
    return best


def _fits(items: Sequence[Interval]) -> Iterator[list[int]]:
    """Best fit in each order that there is time for."""
    for order in _ORDERS[: max(1, _ORDER_WORK // (len(items) ** 2 + 1))]:
        yield _best_fit(items, order)


def _bundled_fits(items: Sequence[Interval]) -> Iterator[list[int]]:
    """Layouts in which items of one lifetime lie side by side, if that leaves few to place."""
    alike: dict[tuple[int, int], list[int]] = {}
    for number, (start, stop, _) in enumerate(items):
        alike.setdefault((start, stop), []).append(number)
    for pieces in _PIECES:
        bundles = [same[at::pieces] for same in alike.values() for at in range(len(same))[:pieces]]
        if len(items) < max(_CROWD, 8 * len(bundles)):
            return
        merged = [items[b[0]]._replace(size=sum(items[i].size for i in b)) for b in bundles]
        offsets = [0] * len(items)
        bases = search(merged, _lowest(merged, _fits(merged), max(loads(merged))), _BUNDLE_EFFORT)
        for bundle, offset in zip(bundles, bases, strict=True):
            for number in bundle:
                offsets[number] = offset
                offset += items[number].size
        yield offsets


def _best_fit(items: Sequence[Interval], order: Callable[[Interval], tuple[int, ...]]) -> list[int]:
    """Put each item in turn into the tightest gap among those live with it, or else on top."""
    fits_a_word = sum(item.size for item in items) < 1 << 63
    starts, stops = np.zeros((2, len(items)), np.int32)
    bottoms, tops = np.zeros((2, len(items)), np.int64 if fits_a_word else object)
    offsets = [0] * len(items)
    for count, number in enumerate(sorted(range(len(items)), key=lambda i: order(items[i]))):
        start, stop, size = items[number]
        rivals = np.flatnonzero((starts[:count] < stop) & (stops[:count] > start))
        floors = np.maximum.accumulate(np.concatenate(([0], tops[rivals])))
        gaps = bottoms[rivals] - floors[:-1]
        roomy = np.flatnonzero(gaps >= size)
        offset = offsets[number] = int(floors[roomy[gaps[roomy].argmin()] if roomy.size else -1])
        # The placed items stay sorted by offset.
        at = bottoms[:count].searchsorted(offset, "right")
        row = ((starts, start), (stops, stop), (bottoms, offset), (tops, offset + size))
        for column, value in row:
            column[at + 1 : count + 1] = column[at:count]
            column[at] = value
    return offsets
