"""The kernel e-graph as an extraction problem."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from functools import cache
from typing import Any, NamedTuple

from saturant.engine import loops
from saturant.engine.costs.candidate import Candidate, CostModel, price
from saturant.engine.costs.kernel import KernelWork
from saturant.engine.costs.nests import KernelLoops
from saturant.engine.costs.operands import Feed, operand_types, product_loops
from saturant.engine.costs.streams import Role, StreamForm
from saturant.engine.egraph.egraph import FoldedNode, Snapshot
from saturant.engine.extraction.problem import Option, Problem
from saturant.engine.kernels.constants import at_stake, passed_weights, unfoldable
from saturant.engine.kernels.needs import Needs, stored_for_the_host
from saturant.engine.kernels.results import Precedence
from saturant.engine.kernels.streams import Outline, Streams, Survey
from saturant.engine.kernels.vectors import vectorised
from saturant.engine.logical.space import Optimised
from saturant.graph.errors import RuleError
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core, lists
from saturant.graph.plan import Frame
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Size
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import TensorType

_FRAMES = tuple(Frame)
#: The frames that are another one's loops, cut along a long axis.
_FORMS = {
    StreamForm.Streams: Frame.Rows,
    StreamForm.Pieces: Frame.Rows,
    StreamForm.ScanPieces: Frame.Scans,
}
_ALIASES = (core.View, core.SetEncoding, core.UnsetEncoding)
_VALUES = ("Load", "Compute0", "Compute1", "Compute2", "Compute3")
_MEMORIES = ("Buffer", "Region", "Given", "Resident", "Both", "Launch")
_RESULTS = ("Results", "Started", "StoreResult")
#: The frames whose loops can be regrouped, and so can store several results.
_OPEN_FRAMES = (Frame.Flat, Frame.Tiles, Frame.Rows)


def kernel_input(program: Optimised) -> list[Node]:
    """The nodes that the kernel e-graph starts from, where most folded nodes are constants.

    So is whatever only those need, which keeps every node's position, and what a task gives.
    """
    formulas = unfoldable(program, _running(program, ()) & program.folded)
    running = _running(program, formulas)

    def shown(at: int, node: Node) -> Node:
        if at in formulas:
            return FoldedNode(node.op, node.inputs, node.type, node.is_sensitive)
        if at in running and at not in program.folded and not is_hosted(node):
            return node
        return Node(core.Constant(f"t{at}", node.type), (), node.type)

    return [shown(at, node) for at, node in enumerate(program.graph.nodes)]


def _running(program: Optimised, unfolded: Container[int]) -> set[int]:
    """The nodes that a call computes or reads."""
    nodes = program.graph.nodes
    running = {*(port.node for port in program.graph.inputs), *kernel_outputs(program.graph)}
    for at in reversed(range(len(nodes))):
        if at in running and (at not in program.folded or at in unfolded):
            running.update(nodes[at].inputs)
    return running


def kernel_outputs(graph: Graph) -> list[int]:
    """The tensors that are in memory if anything needs them: the outputs, and counts too."""
    return list(dict.fromkeys([*stored_for_the_host(graph), *graph.count_nodes.values()]))


def is_hosted(node: Node) -> bool:
    """Whether it is a task's list of operands or of results, or one of those results."""
    return node.type.is_list or isinstance(node.op, lists.At)


class Destination(NamedTuple):
    """`tensor` written into `dest`, through `place`."""

    dest: int
    place: IndexMap
    tensor: int


@dataclass(frozen=True, eq=False)
class KernelCandidate:
    """A candidate kernel."""

    region: Destination
    origin: IndexMap
    nest: KernelLoops
    contraction: int
    """The tensor whose tiles it loops over, or -1."""
    offsets: int | None = None
    """The tensor whose rows it loops over."""
    is_joint: bool = False
    """Whether it has several results, each a choice. It `writes` the first that it may have."""
    length: Size = 0
    """That of the folds which it takes in tiles."""

    @property
    def writes(self) -> int:
        return self.region.dest

    def outline(self, roots: Iterable[int]) -> Outline:
        return Outline(self.nest.form, self.length, frozenset(self.nest.rows), tuple(roots))

    @property
    def order(self) -> tuple[Any, ...]:
        """Sorts the kernels of one region by content."""
        frame, rows = _FRAMES.index(self.nest.frame), sorted(self.nest.row_set)
        cut = self.nest.form, repr(self.length)
        return frame, -self.contraction, self.offsets or 0, rows, repr(self.origin.index), cut


class KernelNode(NamedTuple):
    """A node of the kernel e-graph: one way to have a tensor in memory, or a value in a kernel."""

    constructor: str
    children: tuple[int, ...]
    site: KernelCandidate | None = None
    at: IndexMap | None = None
    tensor: int = -1
    feed: Feed | None = None
    """The product that its value is on the way into, where the work follows that one's blocks."""
    place: IndexMap | None = None
    """Where in `tensor` a `StoreResult` goes. Its children are its kernel's start and its value."""
    role: Role | None = None
    """Its place in a kernel that has a long axis."""

    def node(self, graph: Graph) -> Node:
        """Its tensor's. A stream takes a product turned if its own rows are that one's columns."""
        node = graph.nodes[self.tensor]
        if self.site and self.site.nest.form and self.at and isinstance(node.op, core.Contract):
            return loops.along_rows(node, self.at, self.site.nest.row_set)
        return node


class KernelSpace:
    """Every way that the rules found to split a program into kernels."""

    TABLES = (*_MEMORIES, *_RESULTS, "Kernel", "is-folded", *_FRAMES, *_VALUES, *Streams.TABLES)

    def __init__(self, graph: Graph, snapshot: Snapshot) -> None:
        self.graph = graph
        position = {eclass: at for at, eclass in enumerate(snapshot.classes)}
        self._at_stake = at_stake(graph, {position[x.args[0]] for x in snapshot.rows("is-folded")})
        self.regions: dict[int, list[Destination]] = defaultdict(list)
        """What each e-class of memory holds. Only a rule that unites regions gives it several."""
        for (dest, place, tensor), eclass, _ in snapshot.rows("Region"):
            self.regions[eclass].append(Destination(position[dest], place, position[tensor]))
        sites = self.sites = _sites(graph, snapshot, position, self.regions)
        found: dict[int, list[KernelNode]] = defaultdict(list)
        for row in snapshot.rows("Given"):
            found[row.result].append(KernelNode("Given", (), tensor=position[row.args[0]]))
        for row in snapshot.rows("Both"):
            found[row.result].append(KernelNode("Both", row.args))
        launches = [row for row in snapshot.rows("Launch") if row.args[0] in sites]
        for (kernel, root), eclass, _ in sorted(launches, key=lambda r: sites[r.args[0]].order):
            found[eclass].append(KernelNode("Launch", (root,), sites[kernel]))
        # A call that lacks it there runs the same copy, so no timing could tell the two apart.
        for row in snapshot.rows("Resident"):
            found[row.result] = [
                way._replace(constructor="Resident") if way.constructor == "Launch" else way
                for way in found[row.result]
            ]
        for (kernel,), eclass, _ in snapshot.rows("Started"):
            if kernel in sites:
                found[eclass].append(KernelNode("Started", (), sites[kernel]))
        stores = [row for row in snapshot.rows("StoreResult") if row.args[0] in sites]
        stores.sort(key=lambda row: (sites[row.args[0]].order, repr(row.args[1].index)))
        for (kernel, at, tensor, start, value), eclass, _ in stores:
            way = KernelNode("StoreResult", (start, value), sites[kernel], None, position[tensor])
            found[eclass].append(way._replace(place=at))
        for name in _VALUES:
            for (kernel, at, tensor, *children), eclass, _ in snapshot.rows(name):
                if kernel in sites:
                    way = KernelNode(
                        name.rstrip("0123"), tuple(children), sites[kernel], at, position[tensor]
                    )
                    found[eclass].append(way)
        self._types = operand_types(graph)
        _mark_feeds(graph, self._types, found)
        self.streams = Streams(graph, snapshot, position)
        _mark_roles(self.streams, found)
        self._nests = vectorised(graph, self._types, found)
        buffers = {position[row.args[0]]: row.result for row in snapshot.rows("Buffer")}
        roots = stored_for_the_host(graph)
        if not all(root in buffers for root in roots):
            raise RuleError("the rules leave no way to compute an output")
        self.buffers = buffers
        """The e-class of each tensor's memory."""
        self.roots = tuple(buffers[root] for root in roots)
        self.needs = Needs(graph)
        given = (position[row.args[0]] for row in snapshot.rows("Given"))
        ready = {x for x in given if not is_hosted(graph.nodes[x])}
        self._precedence = Precedence(graph, ready)
        self._weights = ready.difference(port.node for port in graph.inputs) | passed_weights(graph)
        users = Counter(operand for node in graph.nodes for operand in set(node.inputs))
        self._shared = {tensor for tensor, count in users.items() if count > 1}
        used = (child for ways in found.values() for way in ways for child in way.children)
        self.ways = [
            found.get(c, []) for c in range(max((-1, *found, *used, *buffers.values())) + 2)
        ]
        """By e-class. The last has none, and stands for memory that no rule offered."""

    def needed_by(self, way: KernelNode) -> list[int]:
        """The tensors that must be in memory for a way, other than the one that it loads."""
        if way.site is None:
            return []
        if way.at is None:
            return self.needs.launch(way.site.origin, way.site.offsets)
        if way.constructor == "Load":
            return self.needs.load(way.at)
        return self.needs.compute(way.tensor, way.at)

    def _keeps_order(self, way: KernelNode) -> bool:
        """Whether a way keeps to its kernel's place among the others."""
        if way.site is None or not way.site.is_joint:
            return True
        first, order = way.site.writes, self._precedence
        read = self.needed_by(way) + [way.tensor] * (way.constructor == "Load")
        may_store = way.place is None or order.may_store(first, way.tensor)
        return may_store and all(order.may_read(first, tensor) for tensor in read)

    def candidate(self, way: KernelNode, work: KernelWork) -> Candidate | None:
        """A way's own work. Memory that is there already, or is two bands, has none."""
        if (own := self._candidate(way, work)) is None or work.larger is None:
            return own
        growth, larger = work.larger
        later = self._candidate(way, larger) or own
        if way.role and way.role.axis.is_hidden:
            own = own.but(scratch_gained=max(later.scratch_bytes - own.scratch_bytes, 0))
        return growth.marked(own, later)

    def _candidate(self, way: KernelNode, work: KernelWork) -> Candidate | None:
        node = self._plain_candidate(way, work)
        node = work.in_role(node, way.role) if node and way.role else node
        tensor = way.site.writes if way.site and way.tensor < 0 else way.tensor
        return work.hoarding(node) if node and tensor in self.streams.spared else node

    def _plain_candidate(self, way: KernelNode, work: KernelWork) -> Candidate | None:
        if way.site is None:
            return None
        nest = self._nests.get(way.site, way.site.nest)
        if way.place:
            return work.store(nest, way.place, self.graph.nodes[way.tensor].type)
        if way.constructor == "Started":
            return work.start(nest, self.graph.nodes[way.site.region.tensor].type)
        if way.at is None:
            nodes, offsets = self.graph.nodes, way.site.offsets
            rows = None if offsets is None else nodes[offsets].type
            store = work.launch(nest, nodes[way.site.writes].type, rows)
            return store.but(launches=0) if way.constructor == "Resident" else store
        node = way.node(self.graph)
        if way.constructor == "Load":
            load = work.load(nest, way.at, node.type, way.feed, way.tensor in self._weights)
            held = math.prod(load.shape) * load.dtype.itemsize
            return load.but(constant_bytes=held) if way.tensor in self._at_stake else load
        operands = tuple(self._types[x] for x in node.inputs)
        own = work.compute(nest, way.at, node.op, node.type, operands, way.feed)
        return work.with_scratch(own, nest, way.at, node.op, way.tensor in self._shared)

    def flops(self, way: KernelNode, work: KernelWork) -> int:
        """The arithmetic of a way's candidate."""
        if way.site is None or way.at is None or way.constructor == "Load":
            return 0
        node = way.node(self.graph)
        operands = tuple(self._types[x] for x in node.inputs)
        once = work.flops(way.site.nest, way.at, node.op, node.type, operands, way.feed)
        return once * (way.role.times if way.role and way.role.axis.form else 1)

    def problem(self, model: CostModel, work: KernelWork) -> Problem:
        # Layers repeat, so most ways do the same work as an earlier one.
        kinds: dict[object, int] = {}
        nodes = self.graph.nodes
        kind = [
            kinds.setdefault(
                (bool(n.inputs) and n.op, n.type, *(self._types[x] for x in n.inputs)), at
            )
            for at, n in enumerate(nodes)
        ]
        costs: dict[object, float] = {}
        impossible = len(self.ways) - 1

        def option(way: KernelNode) -> Option:
            tensor = way.site.writes if way.site and way.tensor < 0 else way.tensor
            marks = tensor in self._shared, tensor in self._at_stake, tensor in self.streams.spared
            nest = way.site and self._nests.get(way.site, way.site.nest)
            like = kind[tensor], marks, tensor in self._weights, way.feed, way.role
            key = (way.constructor, id(nest), id(way.at or way.place), like)
            if key not in costs:
                candidate = self.candidate(way, work)
                costs[key] = price(model, candidate) if candidate else 0.0
            if not self._keeps_order(way):
                return Option(costs[key], (impossible,))
            needed = [self.buffers.get(tensor, impossible) for tensor in self.needed_by(way)]
            return Option(costs[key], tuple(dict.fromkeys((*needed, *way.children))))

        return Problem([list(map(option, ways)) for ways in self.ways], self.roots)


def _mark_feeds(graph: Graph, types: list[TensorType], ways: dict[int, list[KernelNode]]) -> None:
    """Give each way that is part of a product's prologue its `feed`.

    In a kernel over rows, what leads to a left operand is computed once for each row like any
    other value, so only the operand itself is marked.
    """
    nodes = graph.nodes
    pending: list[tuple[int, Feed]] = []
    for way in (way for own in ways.values() for way in own if len(way.children) == 2):
        node = way.node(graph)
        if way.site and way.at and isinstance(node.op, core.Contract):
            left, right = (types[x] for x in node.inputs)
            product = product_loops(way.at, node.op.contraction, left, right, node.type.dtype)
            if product and (product.has_tiles or way.site.nest.frame == Frame.Tiles):
                pending += [(x, Feed(product, bool(i), True)) for i, x in enumerate(way.children)]
    seen = set()
    for eclass, feed in pending:
        if eclass in seen:
            continue
        seen.add(eclass)
        inner = feed._replace(is_operand=False)
        for position, way in enumerate(ways.get(eclass, ())):
            is_computed = way.constructor == "Compute"
            is_alias = is_computed and isinstance(nodes[way.tensor].op, _ALIASES)
            ways[eclass][position] = way._replace(feed=inner if is_alias else feed)
            if is_alias:
                source = nodes[nodes[way.tensor].inputs[0]].type
                pending += [(child, feed.through(source)) for child in way.children]
            elif is_computed and way.site and (feed.is_right or way.site.nest.frame == Frame.Tiles):
                pending += [(child, inner) for child in way.children]


def _mark_roles(streams: Streams, ways: dict[int, list[KernelNode]]) -> None:
    """Give each way in a kernel with a long axis its `role`, and drop those that it cannot take."""
    roots: dict[KernelCandidate, list[int]] = defaultdict(list)
    long = set()
    for way in (way for own in ways.values() for way in own):
        if way.site and way.at is None:
            roots[way.site] += way.children[-1:]
        elif way.site and way.constructor == "Compute":
            is_long = way.tensor in streams.lengths or way.site.nest.frame == Frame.Scans
            long.update([way.site] * is_long)
    surveys: dict[KernelCandidate | None, Survey | None] = {
        site: streams.survey(site.outline(own), ways)
        for site, own in roots.items()
        if site in long and own
    }

    def marked(eclass: int, way: KernelNode) -> list[KernelNode]:
        if (survey := surveys.get(way.site)) is None:
            return [way]
        role = survey.stores if way.at is None else survey.roles.get(eclass, Role(survey.axis))
        if way.place:
            role = role._replace(is_along=not way.place.is_broadcast)
        return [] if (eclass, way.constructor) in survey.barred else [way._replace(role=role)]

    for eclass, own in ways.items() if surveys else ():
        own[:] = [new for way in own for new in marked(eclass, way)]


def _sites(
    graph: Graph,
    snapshot: Snapshot,
    position: dict[int, int],
    regions: dict[int, list[Destination]],
) -> dict[int, KernelCandidate]:
    """By e-class, the kernels that have a region, and whose loops reach its memory."""
    frames: dict[int, tuple[Any, ...]] = {
        row.result: (name, *row.args) for name in (*_FRAMES, *_FORMS) for row in snapshot.rows(name)
    }

    @cache
    def nest(frame: Frame, origin: IndexMap, place: IndexMap, *details: Any) -> KernelLoops | None:
        store = origin.then(place)
        return None if store is None else KernelLoops(frame, store, *details)

    joint = {row.result: row.args for row in snapshot.rows("Results")}
    sites = {}
    for (memory, origin, frame), eclass, _ in snapshot.rows("Kernel"):
        name, *detail = frames[frame]
        form, name = (name, _FORMS[name]) if name in _FORMS else (StreamForm.Whole, name)
        length = detail[1] if len(detail) > 1 else 0
        rows = detail[0] if name in (Frame.Rows, Frame.Lines) else frozenset()
        own, is_joint = regions.get(memory, []), memory in joint
        if is_joint:
            first, like = (position[tensor] for tensor in joint[memory])
            whole = IndexMap.identity(graph.nodes[like].type.shape)
            own = [Destination(first, whole, like)] * (name in _OPEN_FRAMES)
        for region in own:
            encoding = graph.nodes[region.tensor if is_joint else region.dest].type.encoding
            if own_loops := nest(name, origin, region.place, rows, encoding, form):
                contraction = position[detail[0]] if name == Frame.Tiles else -1
                offsets = position[detail[0]] if name == Frame.Segments else None
                sites[eclass] = KernelCandidate(
                    region, origin, own_loops, contraction, offsets, is_joint, length
                )
    return sites
