"""Finds runs of layers that are equal but for their weights and their own inputs.

No front end says what a layer is. Two nodes that look alike are paired, then their operands, and
so on backwards. If they lay one layer apart, that pairs each layer with the one before it.
"""

from __future__ import annotations

import heapq
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from typing import NamedTuple

from saturant.graph.graph import Graph
from saturant.graph.ops import core

#: Two nodes look alike if all within so many operands of them does.
_SIGHT = 4
#: How many of the earlier nodes that look like one are tried as its counterpart.
_TRIES = 8


class LayerRun(NamedTuple):
    tracks: list[list[int]]
    """Each has one node of the first layer, and then its counterpart in each of the others."""
    entries: frozenset[int]
    """What the first layer is given in place of an earlier one's results. Each starts a track."""

    @property
    def layers(self) -> int:
        return min(len(track) - (track[0] in self.entries) for track in self.tracks)


def runs_of(graph: Graph, marks: Sequence[Hashable]) -> Iterator[LayerRun]:
    """Those of three layers or more. Counterparts have equal `marks`."""
    likeness, paired, inside = _Likeness(graph, marks), set[tuple[int, int]](), set[int]()
    retries = iter(range(_TRIES))  # A start that is no part of a layer spoils a good pairing.
    for at in reversed(range(len(graph.nodes))):
        for other in likeness.earlier(at):
            if at not in inside and (at, other) not in paired:
                pairing = _Pairing(likeness, {}, {})
                if run := pairing.run(at, other):
                    inside.update(x for track in run.tracks for x in track)
                    yield run
                elif not pairing.is_long or next(retries, None) is None:
                    paired.update(pairing.previous.items())


class _Likeness:
    """Numbers that nodes share if they differ only in their weights and inputs."""

    def __init__(self, graph: Graph, marks: Sequence[Hashable]) -> None:
        self.graph, numbers = graph, dict[object, int]()
        self.kinds: list[int] = []
        """By a node itself, and the whole of its constant operands."""
        self.constant: set[int] = set()
        for at, (node, mark) in enumerate(zip(graph.nodes, marks, strict=True)):
            op = type(node.op) if isinstance(node.op, core.Input | core.Constant) else node.op
            weights = [self.kinds[x] if x in self.constant else -1 for x in node.inputs]
            key = at if node.type.is_list else (op, node.type, mark, *weights)
            self.kinds.append(numbers.setdefault(key, len(numbers)))
            if op is not core.Input and -1 not in weights:
                self.constant.add(at)
        looks = self.kinds
        for _ in range(_SIGHT):
            numbers, each = {}, zip(looks, graph.nodes, strict=True)
            keys = [(own, *map(looks.__getitem__, node.inputs)) for own, node in each]
            looks = [numbers.setdefault(key, len(numbers)) for key in keys]
        self._alike: dict[int, tuple[list[int], int]] = {}
        groups: dict[int, list[int]] = defaultdict(list)
        for at, node in enumerate(graph.nodes):
            if node.inputs and at not in self.constant:
                self._alike[at] = (group := groups[looks[at]]), len(group)
                group.append(at)

    def earlier(self, at: int) -> list[int]:
        """The nearest nodes that look like one."""
        group, place = self._alike.get(at, ([], 0))
        return group[max(place - _TRIES, 0) : place][::-1]


class _Pairing:
    """Pairs nodes with their counterparts a layer earlier. What layers share is its own."""

    def __init__(
        self,
        likeness: _Likeness,
        previous: MutableMapping[int, int],
        following: MutableMapping[int, int],
    ) -> None:
        self._likeness, self._nodes = likeness, likeness.graph.nodes
        self.previous, self._following = previous, following

    @property
    def is_long(self) -> bool:
        """Whether it spans more than two layers."""
        return any(at != other and other in self.previous for at, other in self.previous.items())

    def run(self, last: int, before: int) -> LayerRun | None:
        """The run that ends at a node, back to the last place where two layers differ."""
        self.previous[last], self._following[before] = before, last
        waiting = [-last]
        while waiting and (new := self._operands(-waiting[0])) is not None:
            heapq.heappop(waiting)
            for at in new:
                heapq.heappush(waiting, -at)
        if not self.is_long or (ends := self._closed([-x for x in waiting])) is None:
            return None
        self._pair_outputs(min(map(self.previous.__getitem__, ends), default=0))
        onward = {at: later for at, later in self._following.items() if at != later}
        tracks = [[at] for at in sorted(onward) if at not in self.previous]
        for track in tracks:
            while track[-1] in onward:
                track.append(onward[track[-1]])
        if sum(map(len, tracks)) - len(tracks) != len(onward):  # Some go round in a circle.
            return None
        run = LayerRun(tracks, frozenset(self.previous[at] for at in ends))
        return run if run.layers > 2 else None

    def _closed(self, ends: list[int]) -> list[int] | None:
        """Go on from the ends that cannot stay so: weights, inputs, and any within a track."""

        def is_open(at: int) -> bool:
            other = self.previous[at]
            is_input = isinstance(self._nodes[at].op, core.Input)
            return is_input or other in self._likeness.constant or other in self.previous

        while due := set(filter(is_open, ends)):
            ends = [at for at in ends if at not in due]
            for at in due:
                if (new := self._operands(at)) is None:
                    return None
                ends += new
        return ends

    def _pair_outputs(self, start: int) -> None:
        """Take in each layer's outputs that no later layer needs."""
        kinds, alike = self._likeness.kinds, defaultdict[int, list[int]](list)
        for at in sorted(
            {port.node for port in self._likeness.graph.outputs if port.node >= start}
        ):
            for other in () if at in self.previous else alike[kinds[at]][: -_TRIES - 1 : -1]:
                previous, following = {at: other}, {other: at}
                maps = ChainMap(previous, self.previous), ChainMap(following, self._following)
                if other not in self._following and _Pairing(self._likeness, *maps)._joins(at):
                    self.previous.update(previous)
                    self._following.update(following)
                    break
            alike[kinds[at]].append(at)

    def _joins(self, root: int) -> bool:
        """Whether a pair is equal all the way down to nodes that are paired, and meets some."""
        found = [root]
        for at in found:
            if (new := self._operands(at)) is None:
                return False
            found += new
        met = {x for at in found for x in self._nodes[at].inputs}.difference(found)
        return any(self.previous[x] != x for x in met)

    def _operands(self, at: int) -> list[int] | None:
        """Pair the operands of a pair, and give those that are new. None if the two differ."""
        previous, following, other = self.previous, self._following, self.previous[at]
        if self._likeness.kinds[at] != self._likeness.kinds[other]:
            return None
        pairs = set(zip(self._nodes[at].inputs, self._nodes[other].inputs, strict=True))
        is_one_to_one = len(dict(pairs)) == len({y for _, y in pairs}) == len(pairs)
        if not is_one_to_one or any(
            previous.get(x, y) != y or following.get(y, x) != x for x, y in pairs
        ):
            return None
        new = [x for x, y in pairs if x not in previous and x != y]
        for x, y in pairs:
            previous[x], following[y] = y, x
        return new
