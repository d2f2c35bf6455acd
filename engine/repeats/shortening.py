"""A model with only the first few layers of a run, and with no names for its weights.

With a *shift* of n, a node of those layers stands for its counterpart n layers later.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from saturant.engine.repeats.runs import LayerRun, runs_of
from saturant.graph.definitions.unfolding import unfolded
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.sensitivity import with_sensitivity

#: No kernel or layout spans a layer of so many nodes, so two of those show all that can be done.
_LARGE_LAYER = 32
#: Of smaller layers, enough are kept to have so many nodes.
_LEAST_KEPT = 96
#: The share of a model that has to go. The search may be in vain, and the whole then follows it.
_WORTH = 1 / 3

Marks = list[tuple[bool, ...]]
"""For each node, whether it is sensitive, or which nodes of its definition are."""


@dataclass(frozen=True, eq=False)
class Shortened:
    whole: Graph
    graph: Graph
    """Its constants are numbered, so it is the same for any weights."""
    marks: Marks
    origins: Sequence[Sequence[int]]
    """For each of its nodes, the whole's at each shift. Outside the run there is only one."""
    outputs: Sequence[Sequence[tuple[int, int]]]
    """For each of the whole's, the outputs that stand for it with their shifts, greatest first."""
    kept: int = 0
    dropped: int = 0
    """How many layers. It is also the greatest shift."""
    hidden: frozenset[int] = frozenset()
    """What only the first layer knows: how the tensors that it is given were computed."""
    moving: frozenset[int] = frozenset()
    """The nodes of the run, and all that follow from them."""

    def origin(self, at: int, shift: int) -> int:
        return self.origins[at][shift if len(self.origins[at]) > 1 else 0]

    @cached_property
    def following(self) -> dict[int, int]:
        """For each node of the run but for its last layer, the counterpart in the next."""
        inside = {x[0]: at for at, x in enumerate(self.origins) if len(x) > 1}
        onward = ((at, self.origins[at][1]) for at in inside.values())
        return {at: inside[x] for at, x in onward if x in inside}

    def digests(self, shift: int) -> dict[str, str]:
        """By the name of each constant that has a shift, the whole's digest there."""
        return {name: digests[shift] for name, digests in self._digests if shift < len(digests)}

    @cached_property
    def _digests(self) -> list[tuple[str, list[str]]]:
        def digests(at: int) -> list[str]:
            shifts = range(1 if at in self.hidden else self.dropped + 1)
            return [vars(self.whole.nodes[self.origin(at, x)].op)["digest"] for x in shifts]

        nodes = enumerate(self.graph.nodes)
        return [(x.op.digest, digests(at)) for at, x in nodes if isinstance(x.op, core.Constant)]


def shortened(whole: Graph, odd: Container[str] = ()) -> Shortened:
    """With as few nodes as any one run leaves. A weight with an `odd` digest is like no other."""
    marks, least = _marks(whole), _WORTH * len(whole.nodes)
    digests = (vars(node.op).get("digest", "") for node in whole.nodes)
    runs = runs_of(whole, [x if x in odd else mark for x, mark in zip(digests, marks, strict=True)])
    gains = [(len(x.tracks) * (x.layers - _kept(x)), x) for x in runs]
    for gain, run in sorted(gains, key=lambda pair: -pair[0]):
        if gain >= least and (short := _without(whole, run, marks)):
            return short
    positions = {at: at for at in range(len(whole.nodes))}
    graph, outputs = _part(whole, positions, whole.outputs), range(len(whole.outputs))
    return Shortened(whole, graph, marks, [[at] for at in positions], [[(x, 0)] for x in outputs])


def _marks(graph: Graph) -> Marks:
    written, places = unfolded(graph)
    flags = [node.is_sensitive for node in with_sensitivity(written).nodes]
    return [tuple(flags[a + 1 : b + 1]) for a, b in zip([-1, *places], places, strict=False)]


def _kept(run: LayerRun) -> int:
    size = len(run.tracks)
    return 2 if size >= _LARGE_LAYER else max(4, math.ceil(_LEAST_KEPT / size))


def _without(whole: Graph, run: LayerRun, marks: Marks) -> Shortened | None:
    """None if anything needs the layers in the middle, or sees past the start of the first."""
    nodes, dropped = whole.nodes, run.layers - _kept(run)
    places = {at: (track, n) for track in run.tracks for n, at in enumerate(track)}
    before = set(reachable(run.entries, lambda at: nodes[at].inputs))
    moving = set(places)
    for at, node in enumerate(nodes):
        if not moving.isdisjoint(node.inputs):
            moving.add(at)
    after = moving - before - places.keys()
    inside = places.keys() - run.entries
    others = {*whole.asserts, *(count.node for count in whole.counts)} - before
    late = {x for at in after for x in nodes[at].inputs}.union(others)
    needed = late.union(x for at in inside for x in nodes[at].inputs)
    if (
        not before.isdisjoint(inside)
        or not needed.isdisjoint(before & moving - run.entries)
        or any(places[x][1] < dropped for x in late & places.keys())
        or any(not after.isdisjoint(nodes[at].inputs) for at in inside)
    ):
        return None
    gone = {at for track in run.tracks for at in track[-dropped:]}
    kept = [at for at in range(len(nodes)) if at not in gone]
    new = {at: position for position, at in enumerate(kept)}
    moved = new | {at: new[track[n - dropped]] for at, (track, n) in places.items() if n >= dropped}
    if (ports := _ports(whole, places, dropped, after)) is None:
        return None
    numbers = sorted({number for options in ports for number, _ in options})
    position = {number: at for at, number in enumerate(numbers)}
    outputs = [whole.outputs[number] for number in numbers]
    lone = {number for number in numbers if ports[number] == [(number, dropped)]}
    outputs = [
        Port(port.name, (moved if number in lone else new)[port.node])
        for number, port in zip(numbers, outputs, strict=True)
    ]
    graph = _part(whole, new, outputs, moved, after)
    if any(x >= at for at, node in enumerate(graph.nodes) for x in node.inputs):
        return None
    if (own := [marks[at] for at in kept]) != _marks(graph):
        return None
    origins = [x[0][x[1] : x[1] + dropped + 1] if (x := places.get(at)) else [at] for at in kept]
    seen = reachable((needed - moving) | (set(kept) - moving - before), lambda x: nodes[x].inputs)
    return Shortened(
        whole,
        graph,
        own,
        origins,
        [[(position[number], shift) for number, shift in options] for options in ports],
        _kept(run),
        dropped,
        frozenset(new[at] for at in before.difference(seen)),
        frozenset(new[at] for at in moving - gone),
    )


def _ports(
    whole: Graph, places: Mapping[int, tuple[list[int], int]], dropped: int, after: set[int]
) -> list[list[tuple[int, int]]] | None:
    """`Shortened.outputs`, in the whole's numbers. A track gives one for each layer or its end."""
    ports = [[(number, dropped * (x.node in after))] for number, x in enumerate(whole.outputs)]
    by_track: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for number, port in enumerate(whole.outputs):
        if port.node in places:
            by_track[places[port.node][0][0]].append((places[port.node][1], number))
    inputs, aliases = {x.name: x.node for x in whole.inputs}, dict(whole.aliases)

    def alias(layer: int, number: int) -> object:
        if (at := inputs.get(aliases.get(whole.outputs[number].name, ""), -1)) not in places:
            return at
        return places[at][0][0], places[at][1] - layer

    for own in map(sorted, by_track.values()):
        layers, numbers = zip(*own, strict=True)
        shared = {alias(*x) for x in own}
        if len(own) > dropped and list(layers) == list(range(layers[0], layers[-1] + 1)):
            for at, number in enumerate(numbers):
                earlier = range(max(at - dropped, 0), min(at + 1, len(own) - dropped))
                ports[number] = [(numbers[x], at - x) for x in earlier]
        elif layers[0] >= dropped and shared == {-1}:
            for number in numbers:
                ports[number] = [(number, dropped)]
        else:
            return None
        if len(shared) > 1:
            return None
    return ports


def _part(
    whole: Graph,
    new: Mapping[int, int],
    outputs: Iterable[Port],
    moved: Mapping[int, int] | None = None,
    after: Iterable[int] = (),
) -> Graph:
    """Some nodes in `new` positions. Those `after` the run read what has `moved` up."""
    inputs = [Port(port.name, new[port.node]) for port in whole.inputs if port.node in new]
    numbers, constants = {port.node: at for at, port in enumerate(inputs)}, dict[str, Array]()
    late, after = moved or new, set(after)

    def nodes() -> Iterator[Node]:
        for at, position in new.items():
            node, operands = whole.nodes[at], late if at in after else new
            op = node.op
            if isinstance(op, core.Input):
                op = core.Input(numbers[position], node.type)
            elif isinstance(op, core.Constant):
                constants[name := f"w{len(constants)}"] = whole.constants[op.digest]
                op = core.Constant(name, node.type)
            yield Node(op, tuple(operands[x] for x in node.inputs), node.type, node.is_sensitive)

    outputs = tuple(outputs)
    names = {port.name for port in outputs}
    return replace(
        whole,
        nodes=tuple(nodes()),
        inputs=tuple(inputs),
        outputs=outputs,
        constants=constants,
        sources=tuple(whole.sources[at] for at in new),
        counts=tuple(replace(count, node=late[count.node]) for count in whole.counts),
        asserts=tuple(late[at] for at in whole.asserts),
        aliases=tuple(pair for pair in whole.aliases if pair[0] in names),
        header=None,
    )
