"""Checks a choice in the kernel e-graph before any code is made from it.

Rules may call the kernel constructors directly, and one that misuses them could make a kernel
read outside a buffer. This holds each chosen node to what `graph.plan` requires. A rule may still
unite two well-formed values that differ: only running the plan can find that.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from saturant.engine import loops, segments
from saturant.engine.extraction.problem import Choice
from saturant.engine.kernels.needs import stored_for_the_host
from saturant.engine.kernels.space import (
    Destination,
    KernelCandidate,
    KernelNode,
    KernelSpace,
    is_hosted,
)
from saturant.engine.language.model import Rule
from saturant.engine.language.syntax import RuleFileError
from saturant.engine.logical.space import Optimised
from saturant.graph.graph import Node
from saturant.graph.ops import core, jagged, lines, lists, mixes
from saturant.graph.ops.base import Op
from saturant.graph.ops.blocks import BlockReduce
from saturant.graph.plan import Frame
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Shape, atoms_of, product
from saturant.graph.sizes.maps import IndexMap, shape_axes

_NAMED_RULES = 8
_IN_ROWS = (*segments.COLUMNS, *segments.FOLDS, jagged.Scan, jagged.Offsets)


class _Malformed(Exception):
    pass


def _require(condition: object, tensor: int, problem: str) -> None:
    if not condition:
        raise _Malformed(tensor, problem)


def validate(
    program: Optimised,
    space: KernelSpace,
    choice: Choice,
    rules: Iterable[Rule],
    matches: Mapping[str, int],
) -> None:
    """Raise `RuleError`, naming the outside rules that matched, if a chosen node is malformed."""
    try:
        _Walk(program, space, choice).run()
    except _Malformed as error:
        tensor, problem = error.args
        node = program.graph.nodes[tensor]
        fired = (rule for rule in rules if matches.get(rule.name))
        outside = [f"{rule.name!r} ({rule.span})" for rule in fired if not rule.builtin]
        listed = ", ".join(outside[:_NAMED_RULES]) + ", ..." * (len(outside) > _NAMED_RULES)
        blame = f"; the kernel rules from outside the package that fired are {listed}"
        problem = f"the plan is malformed at t{tensor} ({node.op.name}, {node.type}): {problem}"
        raise RuleFileError(problem + blame * bool(outside), problem) from None


class _Need(NamedTuple):
    """An element that its user needs, and the e-class that is said to give it."""

    eclass: int
    at: IndexMap
    tensor: int


class _Walk:
    """Goes from the outputs down, with what each e-class has to be."""

    def __init__(self, program: Optimised, space: KernelSpace, choice: Choice) -> None:
        self._nodes, self._folded = program.graph.nodes, program.folded
        self._space, self._choice = space, choice
        self._memories: list[tuple[int, Destination]] = []
        self._require_stored(stored_for_the_host(program.graph))

    def _require_stored(self, tensors: Iterable[int]) -> None:
        self._memories += ((self._space.buffers[x], self._whole(x)) for x in tensors)

    def run(self) -> None:
        seen = set()
        while self._memories:
            if (pair := self._memories.pop()) not in seen:
                seen.add(pair)
                self._memory(*pair)

    def _chosen(self, eclass: int) -> KernelNode:
        return self._space.ways[eclass][self._choice[eclass]]

    def _whole(self, tensor: int) -> Destination:
        return Destination(tensor, _identity(self._nodes[tensor].type.shape), tensor)

    def _memory(self, eclass: int, region: Destination) -> None:
        way, tensor = self._chosen(eclass), region.tensor
        if way.constructor == "Given":
            is_leaf = isinstance(self._nodes[tensor].op, core.Input | core.Constant)
            is_leaf = is_leaf or is_hosted(self._nodes[tensor])
            _require(region.dest == tensor == way.tensor, tensor, "its memory is another tensor's")
            _require(is_leaf or tensor in self._folded, tensor, "it is computed, not given")
            return
        _require(region in self._space.regions[eclass], tensor, "its memory is another region")
        if way.constructor == "Resident":
            _require(self._is_resident(region), tensor, "it does not lie in its region")
        if way.site is None:
            self._memories += self._bands(eclass, way, region)
            return
        if way.place:
            self._result(way, way.site, way.place, region)
            return
        own = way.site.region
        is_launch = way.constructor in ("Launch", "Resident") and not way.site.is_joint
        _require(is_launch and own[:2] == region[:2], tensor, "its kernel writes elsewhere")
        _require(self._dtypes_agree(own.tensor, tensor), tensor, "its kernel writes another dtype")
        _require(_covers(way.site.origin), tensor, "its kernel does not store each element once")
        fits = way.site.origin.source == self._nodes[own.tensor].type.shape
        _require(fits, tensor, "its kernel's loops do not fit its shape")
        nest = way.site.nest
        _require(nest.row_set <= set(nest.axes), tensor, "its kernel's rows are not its loops")
        if way.site.offsets is not None:
            is_cut = isinstance(self._nodes[way.site.offsets].op, jagged.Offsets)
            _require(is_cut and len(nest.store.domain) == 1, tensor, "its kernel has no such rows")
        self._require_stored(self._space.needed_by(way))
        self._kernel(way.site, _Need(way.children[0], way.site.origin, own.tensor))

    def _is_resident(self, region: Destination) -> bool:
        tensor = region.tensor
        while isinstance(op := self._nodes[tensor].op, core.View) and op.map.is_corner:
            (tensor,) = self._nodes[tensor].inputs
        return region.place.is_corner and (region.dest, tensor) in self._space.graph.aliased

    def _result(
        self, way: KernelNode, site: KernelCandidate, at: IndexMap, region: Destination
    ) -> None:
        """One of a kernel's several results."""
        tensor, nest, start = region.tensor, site.nest, self._chosen(way.children[0])
        is_own = site.is_joint and (start.constructor, start.site) == ("Started", site)
        _require(is_own, tensor, "its kernel is not started as one with several results")
        is_whole = region == self._whole(tensor) and way.tensor == tensor
        _require(is_whole, tensor, "its kernel writes elsewhere")
        fits = (at.domain, at.source) == (site.origin.domain, self._nodes[tensor].type.shape)
        _require(fits, tensor, "its kernel's loops do not fit its shape")
        _require(nest.row_set <= set(nest.axes), tensor, "its kernel's rows are not its loops")
        is_once = _covers(at) or _covers_rows(at, nest.rows)
        _require(is_once, tensor, "its kernel does not store each element once")
        self._require_stored(self._space.needed_by(way))
        self._kernel(site, _Need(way.children[1], at, tensor))

    def _dtypes_agree(self, first: int, second: int) -> bool:
        return self._nodes[first].type.dtype is self._nodes[second].type.dtype

    def _bands(
        self, eclass: int, way: KernelNode, region: Destination
    ) -> list[tuple[int, Destination]]:
        """Each child with the band that it fills. They may come in either order."""
        for dest, place, tensor in self._space.regions[eclass]:
            node = self._nodes[tensor]
            if (dest, place) == region[:2] and isinstance(node.op, core.Concat):
                axis, bands = node.op.axis, []
                first, second = (self._nodes[x].type.shape[axis] for x in node.inputs)
                for x, start, extent in zip(node.inputs, (0, first), (first, second), strict=True):
                    band = IndexMap.slice(node.type.shape, axis, start, 1, extent).then(place)
                    bands += [Destination(dest, band, x)] if band else []
                for children in (way.children, way.children[::-1]):
                    pairs = list(zip(children, bands, strict=False))
                    if sum(band in self._space.regions[child] for child, band in pairs) == 2:
                        _require(self._dtypes_agree(dest, tensor), dest, "a band has another dtype")
                        return pairs
        raise _Malformed(region.tensor, "its two bands are not the parts of a concatenation")

    def _kernel(self, site: KernelCandidate, root: _Need) -> None:
        seen, stack = set(), [root]
        while stack:
            if (need := stack.pop()) not in seen:
                seen.add(need)
                way = self._element(site, need)
                self._require_stored(self._space.needed_by(way))
                if way.constructor == "Load":
                    self._memories.append((way.children[0], self._whole(way.tensor)))
                elif isinstance(self._nodes[way.tensor].op, _IN_ROWS):
                    stack += self._in_rows(site, way, need is root)
                elif isinstance(self._nodes[way.tensor].op, lines.OnLines):
                    stack += self._on_lines(site, way, root)
                else:
                    stack += self._operands(site, way)

    def _on_lines(self, site: KernelCandidate, way: KernelNode, root: _Need) -> Iterator[_Need]:
        """A scatter or a sort is what its kernel stores, at most through a view."""
        at, node, first = way.at, self._nodes[way.tensor], self._chosen(root.eclass)
        assert at is not None
        assert isinstance(node.op, lines.OnLines)
        is_view = isinstance(self._nodes[first.tensor].op, core.View)
        is_placed = way is first or (is_view and way is self._chosen(first.children[0]))
        suits = site.nest.frame == Frame.Lines and is_placed and at.is_identity
        _require(suits, way.tensor, "its kernel's loops are not over its lines")
        each = loops.enter_line(at, node.op.axis, self._nodes[node.inputs[-1]].type.shape)[1]
        operands = [(each, x) for x in node.inputs]
        if isinstance(node.op, lines.Scatter):
            operands = [*operands[1:], (at, node.inputs[0])]
        count = len(operands)
        _require(count == len(way.children), way.tensor, f"it takes {count} operands")
        return (_Need(child, *pair) for child, pair in zip(way.children, operands, strict=True))

    def _in_rows(self, site: KernelCandidate, way: KernelNode, is_root: bool) -> Iterator[_Need]:
        """A jagged operation is computed only where its kernel's loops are in its rows."""
        at, op, columns = way.at, self._nodes[way.tensor].op, self._space.needs.columns
        assert at is not None
        if isinstance(op, jagged.Scan | jagged.Offsets):
            suits = site.nest.frame == Frame.Scans and is_root and at.is_identity
        elif isinstance(op, segments.FOLDS):
            suits = site.nest.frame == Frame.Folds and at.is_identity
        elif place := segments.place_of(at):
            suits = place.rows == columns.out(way.tensor)
        else:
            suits = site.offsets == columns.out(way.tensor) and at.is_identity
        _require(suits, way.tensor, "its kernel's loops are not in its rows")
        inputs = self._nodes[way.tensor].inputs
        is_scan = isinstance(op, jagged.Scan)
        operands = [(at, inputs[0])] if is_scan else columns.operands(way.tensor, at)
        _require(operands is not None, way.tensor, "its rows are not offsets")
        assert operands is not None
        _require(
            len(operands) == len(way.children), way.tensor, f"it takes {len(operands)} operands"
        )
        return (_Need(child, *pair) for child, pair in zip(way.children, operands, strict=True))

    def _element(self, site: KernelCandidate, need: _Need) -> KernelNode:
        """The chosen way, which is to the needed element or to one that a rule united with it."""
        way, tensor = self._chosen(need.eclass), need.tensor
        _require(way.site is site, tensor, "its element comes from another kernel")
        if (way.tensor, way.at) != (tensor, need.at):
            assert way.at is not None
            ways = self._space.ways[need.eclass]
            is_united = any((x.site, x.tensor, x.at) == (site, tensor, need.at) for x in ways)
            _require(is_united, tensor, f"another element stands for its element {need.at}")
            _require(self._dtypes_agree(way.tensor, tensor), tensor, "it is given another dtype")
            fits = _fits(way.at, need.at, self._nodes[way.tensor].type.shape)
            _require(fits, way.tensor, f"the map {way.at} does not fit it in this kernel")
        return way

    def _operands(self, site: KernelCandidate, way: KernelNode) -> Iterator[_Need]:
        node, at = way.node(self._space.graph), way.at
        assert at is not None
        shapes = tuple(self._nodes[x].type.shape for x in node.inputs)
        is_gather = isinstance(node.op, core.Gather)
        maps = _operand_maps(node.op, at, shapes, way.tensor if is_gather else 0)
        _require(maps is not None, way.tensor, "a kernel cannot compute it")
        assert maps is not None
        _require(len(maps) == len(way.children), way.tensor, f"it takes {len(maps)} operands")
        if isinstance(node.op, core.Reduce | core.Contract):
            suits = _suits(site, self._nodes, node.op, at, way.tensor)
            _require(suits, way.tensor, "its kernel's loops do not suit it")
        if isinstance(node.op, mixes.Mix):
            suits = site.nest.frame == Frame.Flat and mixes.can_unroll(at.index, node.op.axes)
            _require(suits, way.tensor, "its kernel's loops do not suit it")
        tensors = node.inputs[::-1] if is_gather else node.inputs[len(node.inputs) - len(maps) :]
        return map(_Need, way.children, maps, tensors)


_identity = lru_cache(1 << 10)(IndexMap.identity)


@lru_cache(1 << 10)
def _covers(origin: IndexMap) -> bool:
    """Whether the loops have as many points as the tensor, and each loop moves the element."""
    own = {axis for axis in shape_axes(origin.domain) if axis.extent != 1}
    if product(origin.domain) != product(origin.source) or _variables(origin) - own:
        return False
    return 0 in origin.domain or all(ar.at_most(axis.extent, 1) for axis in own - origin.axes)


def _covers_rows(at: IndexMap, rows: tuple[Axis, ...]) -> bool:
    """The same for the rows alone. A kernel that is known to have no columns does nothing."""
    count = product(axis.extent for axis in rows)
    return 0 not in at.domain and _variables(at) == set(rows) and count == product(at.source)


def _variables(at: IndexMap) -> set[Atom]:
    return {atom for atom in atoms_of(*at.index) if isinstance(atom, Axis | Lookup)}


def _fits(at: IndexMap, needed: IndexMap, shape: Shape) -> bool:
    """Whether `at` can be evaluated, and stays inside the shape, wherever `needed` is used."""
    if at.source != shape or at.domain != needed.domain or _variables(at) - _variables(needed):
        return False
    known = set(zip(needed.index, needed.source, strict=True))
    return 0 in at.domain or all(
        (index, extent) in known or (ar.at_most(0, index) and ar.at_most(index + 1, extent))
        for index, extent in zip(at.index, shape, strict=True)
    )


@lru_cache(1 << 12)
def _operand_maps(
    op: Op, at: IndexMap, shapes: tuple[Shape, ...], position: int
) -> tuple[IndexMap, ...] | None:
    """The map to each element that `op` needs, in the order of a `Compute`'s children."""
    match op:
        case core.Input() | core.Constant() | lists.At():
            return None
        case core.Concat(axis):
            half = loops.half_map(at, axis, shapes[0]) if shapes[0] == shapes[1] else None
            return (half, half) if half else None
        case jagged.Search():
            return (at,)
        case core.View() | core.Copy() | core.SetEncoding() | core.UnsetEncoding() | lists.Stored():
            inner = at.then(op.map if isinstance(op, core.View) else _identity(shapes[0]))
            return (inner,) if inner else None
        case core.Reduce() | mixes.Mix():
            return (loops.enter_reduction(at, op.axes, shapes[0])[1],)
        case core.Contract(c):
            operands = zip((c.lhs, c.rhs), shapes, strict=True)
            return tuple(loops.operand_map(at, c, shapes[0], *operand) for operand in operands)
        case core.Gather(axis):
            table, indices = shapes
            end = axis + len(indices)
            found = loops.lookup(at, axis, table, len(indices), position).expr
            return (
                IndexMap(at.domain, indices, at.index[axis:end]),
                IndexMap(at.domain, table, (*at.index[:axis], found, *at.index[end:])),
            )
    return (at,) * len(shapes)


def _suits(
    site: KernelCandidate,
    nodes: Sequence[Node],
    op: core.Reduce | core.Contract,
    at: IndexMap,
    tensor: int,
) -> bool:
    """Whether a kernel's frame can hold a reduction or contraction at this element."""
    nest = site.nest
    if nest.frame == Frame.Tiles:
        own = nodes[site.contraction]
        if isinstance(own.op, BlockReduce) and isinstance(op, core.Contract):
            whole, terms = _identity(own.type.shape), nodes[own.inputs[0]].type.shape
            return at == loops.enter_reduction(whole, own.op.axes, terms)[1]
        is_tiled = isinstance(op, core.Contract | BlockReduce)
        return is_tiled and site.contraction == tensor and at.is_identity
    if isinstance(op, core.Reduce):
        return nest.frame == Frame.Rows and at.axes == nest.row_set
    groups = loops.result_groups(at, op.contraction)
    rows = None if groups is None else frozenset(groups[0] + groups[1])
    return nest.frame == Frame.Rows and rows == nest.row_set
