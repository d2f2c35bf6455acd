"""Foresees along which loop each candidate kernel's vectors will run, as lowering settles it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Protocol

from saturant.engine.costs.accesses import address
from saturant.engine.costs.nests import KernelLoops
from saturant.engine.costs.operands import ProductLoops, product_loops
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.plan import Frame
from saturant.graph.reachability import reachable
from saturant.graph.sizes import strides
from saturant.graph.sizes.expr import Axis, Size, axes_of
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import TensorType


class _Site(Hashable, Protocol):
    @property
    def nest(self) -> KernelLoops: ...


class _Placed(Protocol):
    @property
    def constructor(self) -> str: ...
    @property
    def children(self) -> tuple[int, ...]: ...
    @property
    def site(self) -> _Site | None: ...
    @property
    def at(self) -> IndexMap | None: ...
    @property
    def tensor(self) -> int: ...
    def node(self, graph: Graph) -> Node: ...


def vectorised(
    graph: Graph, types: Sequence[TensorType], ways: Mapping[int, Sequence[_Placed]]
) -> dict[_Site, KernelLoops]:
    """The loops of each kernel that has register tiles or folds across rows, with that noted."""
    terms: dict[_Site, list[int]] = defaultdict(list)
    products: dict[_Site, list[ProductLoops | None]] = defaultdict(list)
    for way in (way for own in ways.values() for way in own if way.constructor == "Compute"):
        node = way.node(graph)
        if way.site and isinstance(node.op, core.Reduce):
            terms[way.site] += way.children
        elif way.site and way.at and isinstance(node.op, core.Contract):
            left, right = (types[x] for x in node.inputs)
            product = product_loops(way.at, node.op.contraction, left, right, node.type.dtype)
            products[way.site].append(product)
    # Equal layers share their loops, by which their costs are remembered.
    noted, across = cache(replace), cache(_across)
    found: dict[_Site, KernelLoops] = {}
    for site, own in products.items():
        tiled, axes = (x for x in own if x and x.has_tiles), set(site.nest.axes)
        if last := next((x for x in tiled if _spans(x, site.nest.frame, axes)), None):
            found[site] = noted(site.nest, product=last)
        elif site.nest.frame == Frame.Tiles and own[0]:
            found[site] = noted(site.nest, summed=own[0].k)
    for site in terms.keys() - products.keys():
        is_rows = site.nest.frame == Frame.Rows
        if is_rows and (axis := across(site.nest, _reads(graph, ways, terms[site]))):
            found[site] = noted(site.nest, across=axis)
    return found


def _spans(product: ProductLoops, frame: Frame, axes: set[Axis]) -> bool:
    """Whether a product's tiles cover a kernel's loops. Tiles may also sum along their batch."""
    batch = product.batch & axes if frame == Frame.Tiles else product.batch
    return batch | product.m | product.n == axes


def _reads(
    graph: Graph, ways: Mapping[int, Sequence[_Placed]], terms: list[int]
) -> tuple[Size, ...]:
    """The addresses that some terms are computed from, if all else is loaded where it can be."""
    found: list[Size] = []

    def operands(eclass: int) -> Iterable[int]:
        own = {way.constructor: way for way in ways.get(eclass, ())}
        load, compute = own.get("Load"), own.get("Compute")
        if load and load.at and not (compute and eclass in terms):
            found.append(address(load.at, graph.nodes[load.tensor].type.encoding))
            return ()
        return compute.children if compute else ()

    reachable(terms, operands)
    return tuple(found)


def _across(nest: KernelLoops, reads: tuple[Size, ...]) -> Axis | None:
    """Between loops that are equally good, a folded one wins, and then that of the stores."""
    rows = strides.move_last(nest.rows, *nest.innermost)
    folded = sorted(axes_of(*reads).difference(rows))
    best = strides.fastest((*rows, *folded), reads) if folded else None
    return best if best in rows else None
