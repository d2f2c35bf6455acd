"""The kernels of the e-graph that have a long axis: their nodes' roles, and their passes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from saturant.engine.costs.scratch import WORTH_KEEPING
from saturant.engine.costs.streams import (
    FOLDED_ABREAST,
    SCANNED_ABREAST,
    LongAxis,
    Role,
    StreamForm,
)
from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.kernels.passes import Cascade, Law, Laws, Way
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core, jagged
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Size, axes_of, product, symbols_of, total

_PACKINGS = (core.SetEncoding, core.EncodedView)


class Outline(NamedTuple):
    """What matters here of a candidate kernel."""

    form: StreamForm
    length: Size
    """That of the folds which it goes along, unless it takes them whole."""
    rows: frozenset[Axis]
    roots: tuple[int, ...]


class Survey(NamedTuple):
    """A kernel with a long axis, if it computes all that it can."""

    axis: LongAxis
    roles: dict[int, Role]
    barred: set[tuple[int, str]]
    """The ways that it cannot take, by e-class and constructor."""
    stores: Role


class Streams:
    """What the rules of the family `streams` found."""

    TABLES = (
        *(StreamForm.Streams, StreamForm.Pieces, StreamForm.ScanPieces),
        *("long-fold", "corrects", "expands", "restarts"),
    )

    def __init__(self, graph: Graph, snapshot: Snapshot, position: Mapping[int, int]) -> None:
        self._graph = graph
        self.lengths = {position[t]: n for (t, n), _, _ in snapshot.rows("long-fold")}
        """Those of the long folds, by tensor."""
        self.spared: set[int] = set()
        """The rows of products that some surveyed stream keeps in tiles, and no output needs."""
        self._laws = _laws(snapshot)
        self._trusted: dict[tuple[int, int], Law] = {}
        """The laws whose kernels cannot load a value that those take for provisional."""

    def cascade(self, kernel: Outline, way_of: Callable[[int], Way]) -> Cascade:
        """That of a surveyed kernel, with the ways that were chosen."""
        return self._cascade(kernel, way_of, self._trusted)

    def _cascade(self, kernel: Outline, way_of: Callable[[int], Way], laws: Laws) -> Cascade:
        def is_long(tensor: int) -> bool:
            return tensor in self.lengths and kernel.length in (0, self.lengths[tensor])

        laws = laws if kernel.form else {}
        return Cascade(self._graph, way_of, kernel.roots, kernel.rows, is_long, laws)

    def survey(self, kernel: Outline, ways: Mapping[int, Sequence[Way]]) -> Survey | None:
        """A kernel in pieces makes one pass, and so has to load the totals of any before it."""
        barred: set[tuple[int, str]] = set()

        def way_of(element: int) -> Way:
            own = (x for x in ways.get(element, ()) if (element, x.constructor) not in barred)
            return min(own, key=lambda way: way.constructor != "Compute", default=_Missing())

        if isinstance(self._node(way_of(kernel.roots[0])).op, jagged.Scan | jagged.Offsets):
            return self._scan(kernel, way_of)
        cascade = self._cascade(kernel, way_of, self._laws)
        if kernel.form is StreamForm.Pieces and len(passes := cascade.passes) > 1:
            barred.update((fold, "Compute") for folds in passes[:-1] for fold in folds)
            cascade = self._cascade(kernel, way_of, self._laws)
        if not cascade.carried:
            return None
        barred.update((element, "Load") for element in cascade.provisional())
        for fold, laws in cascade.corrections.items():
            polynomials = (x for x in cascade.term(fold) if x not in cascade.carried)
            keys = itertools.product([fold, *polynomials], laws)
            self._trusted |= {key: self._laws[key] for key in keys if key in self._laws}
        if kernel.form:
            self.spared.update(self._in_tiles(kernel, cascade, way_of))
        axis, times = self._axis(kernel, cascade, way_of), cascade.times()
        roles = {
            x: Role(axis, 1, True, True, bool(cascade.corrections[x]), cascade.sums(x))
            if x in cascade.carried
            else Role(
                axis,
                max(times[x], 1),
                any(y.extent == axis.length for y in cascade.axes(x)) or x in times,
            )
            for x in cascade.elements
        }
        return Survey(axis, roles, barred, Role(axis, is_along=True))

    def _in_tiles(
        self, kernel: Outline, cascade: Cascade, way_of: Callable[[int], Way]
    ) -> set[int]:
        """The tensors along the rows of a product that it computes, such as scores and masks.

        Pieces have few rows, so they can also pack their operands tile by tile.
        """
        found: list[Way] = []
        for axes in set(cascade.carried.values()):
            loops = kernel.rows.union(axes)
            own = [x for x in cascade.elements if {*axes} <= cascade.axes(x) <= loops]
            ways = [way for way in map(way_of, own) if way.constructor == "Compute"]
            found += ways * any(isinstance(self._node(way).op, core.Contract) for way in ways)
            if kernel.form.is_split:
                along = (way_of(x) for x in cascade.elements if {*axes} <= cascade.axes(x))
                found += [x for x in along if isinstance(self._node(x).op, _PACKINGS)]
        return {way.tensor for way in found} - {port.node for port in self._graph.outputs}

    def _node(self, way: Way) -> Node:
        return way.node(self._graph)

    def _axis(self, kernel: Outline, cascade: Cascade, way_of: Callable[[int], Way]) -> LongAxis:
        folds = [self._node(way_of(x)) for x in cascade.carried]
        ways = (way for way in map(way_of, cascade.elements) if way.constructor == "Compute")
        products = [x for x in map(self._node, ways) if isinstance(x.op, core.Contract)]
        operands = {self._graph.nodes[x].type.elements: None for fold in folds for x in fold.inputs}
        length = self.lengths[way_of(next(reversed(cascade.carried))).tensor]
        rows = product(axis.extent for axis in kernel.rows)
        sums = zip(folds, map(cascade.sums, cascade.carried), strict=True)
        totals = total(fold.type.elements * fold.type.dtype.bytes * count for fold, count in sums)
        is_alone = len(folds) == 1 and products in ([], folds)
        is_plain = is_alone or not products
        is_abreast = is_plain and any(_is_abreast(cascade, x, way_of) for x in cascade.carried)
        has_matrices = any(_spans(x, "m") and _spans(x, "n") for x in products)
        is_cache = has_matrices and bool(symbols_of(length) & symbols_of(rows))
        is_cache &= not symbols_of(length) <= symbols_of(rows)
        return LongAxis(
            kernel.form,
            length,
            terms=reduce(ar.maximum, operands),
            totals_bytes=totals + len(cascade.estimates) * rows * folds[0].type.dtype.bytes,
            parts=ar.ceildiv(folds[-1].type.elements, FOLDED_ABREAST) if is_abreast else None,
            is_wide=is_abreast or has_matrices,
            is_steady=is_plain and not self._repeats_much(kernel, cascade, way_of),
            is_hidden=not symbols_of(length) & symbols_of(rows) or is_cache,
            is_cache=is_cache,
            has_tiles=has_matrices or not is_alone,
        )

    def _repeats_much(
        self, kernel: Outline, cascade: Cascade, way_of: Callable[[int], Way]
    ) -> bool:
        """Whether its results need costly terms again, which whole rows would keep.

        Pieces then lose too much on few threads to be chosen for all.
        """
        if all(cascade.axes(x).isdisjoint(cascade.variables) for x in kernel.roots):
            return False
        ways = (way_of(x) for x, times in cascade.times().items() if times > 1)
        ops = (self._node(way).op for way in ways if way.constructor == "Compute")
        functions = (FUNCTIONS[x.function] for x in ops if isinstance(x, core.Elementwise))
        return any(function.flops > WORTH_KEEPING for function in functions)

    def _scan(self, kernel: Outline, way_of: Callable[[int], Way]) -> Survey:
        """Both calls compute each term. The first adds in vectors, unless it checks lengths."""
        (root,) = kernel.roots
        node = self._node(way_of(root))
        along, shape = getattr(node.op, "axis", 0), node.type.shape
        rows = product(size for axis, size in enumerate(shape) if axis != along)
        is_abreast = any(size != 1 for size in shape[along + 1 :])
        parts = ar.ceildiv(rows, SCANNED_ABREAST) if is_abreast else rows
        sizes = shape[along], node.type.elements, rows * node.type.dtype.bytes, parts
        axis = LongAxis(kernel.form, *sizes, is_scan=True)

        def operands(element: int) -> Sequence[int]:
            return way.children if (way := way_of(element)).constructor == "Compute" else ()

        times = 2 if kernel.form else 1
        roles = dict.fromkeys(reachable([root], operands), Role(axis, times, is_along=True))
        roles[root] = Role(axis, times if isinstance(node.op, jagged.Offsets) else 1, is_along=True)
        return Survey(axis, roles, set(), Role(axis, is_along=True))


def _laws(snapshot: Snapshot) -> Laws:
    """Where the rules found several, a plain correction is the cheapest."""

    def rows(table: str) -> list[tuple[Any, ...]]:
        return sorted((row.args for row in snapshot.rows(table)), reverse=True)

    return {
        **{(x, u): Law(rate=rate, degree=d) for x, u, rate, d in rows("expands") if d},
        **{(fold, u): Law(rest=rest) for fold, u, rest in rows("restarts")},
        **{(fold, u): Law(*numbers) for fold, u, *numbers in rows("corrects")},
    }


def _spans(product: Node, group: str) -> bool:
    """Whether a product's result has more than one row, for "m", or column, for "n"."""
    assert isinstance(product.op, core.Contract)
    c = product.op.contraction
    return any(product.type.shape[c.result.index(letter)] != 1 for letter in getattr(c, group))


def _is_abreast(cascade: Cascade, fold: int, way_of: Callable[[int], Way]) -> bool:
    """Whether the terms of a fold's results lie side by side in memory, as columns do."""
    bound = cascade.carried[fold]
    loads = (way.at for way in map(way_of, cascade.term(fold)) if way.constructor == "Load")
    moving = (at.index for at in loads if at and at.axes.intersection(bound))
    last = (next(filter(None, map(axes_of, reversed(index)))) for index in moving)
    return any(axes.isdisjoint(bound) for axes in last)


class _Missing(NamedTuple):
    """Stands for the way to an element that has none."""

    constructor: str = ""
    children: tuple[int, ...] = ()
    at: None = None
    tensor: int = 0

    def node(self, graph: Graph) -> Node:
        return graph.nodes[self.tensor]
