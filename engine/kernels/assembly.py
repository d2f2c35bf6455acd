"""Turns a choice in the kernel e-graph into the plan's kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from saturant.engine import loops, segments
from saturant.engine.costs.kernel import KernelWork
from saturant.engine.costs.streams import Role, StreamForm
from saturant.engine.extraction.problem import Choice, Problem
from saturant.engine.kernels.copies import Causes
from saturant.engine.kernels.passes import Cascade
from saturant.engine.kernels.space import KernelCandidate, KernelNode, KernelSpace
from saturant.graph import plan
from saturant.graph.dtypes import DType
from saturant.graph.graph import Graph
from saturant.graph.ops import core, jagged, lines, mixes, row_steps
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Size, SizeCall, as_atom, terms_of
from saturant.graph.sizes.maps import IndexMap, shape_axes

_FREE = (core.Splat, core.Index, core.View, core.SetEncoding)
_HEAVIEST: tuple[tuple[type, plan.Kind], ...] = (
    (plan.Product, "contract"),
    (plan.Update, "scatter"),
    (plan.Ordered, "sort"),
    (plan.Running, "scan"),
    (plan.Accumulate, "reduce"),
    (plan.Move, "gather"),
    (plan.Bisect, "gather"),
    (plan.Locate, "gather"),
    (plan.MixSum, "map"),
    (plan.Apply, "map"),
    (plan.Immediate, "map"),
)
_INDEXED = (core.Gather, jagged.Pick, lines.Scatter)
_CALLS = {"div": "FloorDiv", "mod": "Mod", "min": "Min", "max": "Max"}


def launched(space: KernelSpace, problem: Problem, choice: Choice) -> dict[int, list[int]]:
    """For the e-class that starts each chosen kernel, those of the memory that it fills.

    Kernels are in the order of the tensors that they write. The bands of a concatenation are then
    adjacent, and its memory is taken no sooner than needed.
    """
    filled: dict[int, list[int]] = {}
    places: dict[int, int] = {}
    for eclass in problem.needed(choice):
        way = space.ways[eclass][choice[eclass]]
        if way.site and way.at is None and way.constructor != "Started":
            start = way.children[0] if way.place else eclass
            filled.setdefault(start, []).append(eclass)
            places[start] = way.site.writes
    return {start: filled[start] for start in sorted(filled, key=places.__getitem__)}


def assemble(
    space: KernelSpace, problem: Problem, choice: Choice, work: KernelWork
) -> Iterator[plan.Kernel]:
    """The chosen kernels, in the order in which they are `launched`."""
    starts = {
        start: (filled, _stores(space, [space.ways[eclass][choice[eclass]] for eclass in filled]))
        for start, filled in launched(space, problem, choice).items()
    }
    causes = Causes(space.graph, {x.tensor for _, stores in starts.values() for x in stores})
    for start, (filled, stores) in starts.items():
        launch = space.ways[start][choice[start]]
        site = launch.site
        assert site is not None
        cascade = _cascade(space, choice, site, (store.value for store in stores))
        body = _Body(space, choice, cascade.estimates if cascade else {})
        first, *also = (plan.KernelResult(x.tensor, x.at.index, body.add(x.value)) for x in stores)
        written = [store.tensor for store in stores]
        members = [*dict.fromkeys([start, *filled]), *body.positions]
        ways = [space.ways[member][choice[member]] for member in members]
        computed = sorted({way.tensor for way in ways if way.constructor == "Compute"})
        # Splats and views are shared far and wide, and their names would mislead.
        working = (t for t in computed if not isinstance(space.graph.nodes[t].op, _FREE))
        sources = (name for t in (*working, *written) for name in space.graph.sources[t])
        nest = site.nest
        kernel = plan.Kernel(
            kind=_kind(space.graph, site, body.steps, written),
            axes=nest.rows if _is_for_rows(site, stores[0].at) else nest.axes,
            rows=nest.rows,
            steps=tuple(body.steps),
            result=first.value,
            writes=first.tensor,
            index=first.index,
            sources=tuple(dict.fromkeys(sources)),
            flops=sum(space.flops(way, work) for way in ways),
            cost=sum(problem.classes[member][choice[member]].cost for member in members),
            frame=nest.frame if nest.frame.is_in_order else "",
            segments=_segments(space, site),
            after=tuple(dict.fromkeys(x for way in ways for x in space.needed_by(way))),
            also=tuple(also),
            is_resident=launch.constructor == "Resident",
        )
        is_copied = (
            kernel.kind == "copy" and not site.is_joint and site.region.tensor != site.writes
        )
        kernel = _cut(kernel, body, cascade, launch.role, work)
        yield replace(kernel, cause=causes.of(kernel.reads[0])) if is_copied else kernel


class _Stored(NamedTuple):
    """Where a kernel stores the e-class `value`."""

    tensor: int
    at: IndexMap
    value: int


def _stores(space: KernelSpace, ways: list[KernelNode]) -> list[_Stored]:
    """What one kernel stores. Its loops follow the first, so that one lies as they were priced."""
    site = ways[0].site
    assert site is not None
    if not site.is_joint:
        return [_Stored(site.writes, site.nest.store, ways[0].children[0])]

    def rank(store: _Stored) -> tuple[bool, bool, int]:
        encoding = space.graph.nodes[store.tensor].type.encoding
        is_scattered = site.nest.is_scattered(store.at, encoding)
        return _is_for_rows(site, store.at), is_scattered, store.tensor

    return sorted((_Stored(x.tensor, x.place, x.children[1]) for x in ways if x.place), key=rank)


def _is_for_rows(site: KernelCandidate, at: IndexMap) -> bool:
    return site.is_joint and at.is_broadcast


def _cascade(
    space: KernelSpace, choice: Choice, site: KernelCandidate, roots: Iterable[int]
) -> Cascade | None:
    if site.nest.form not in (StreamForm.Streams, StreamForm.Pieces):
        return None
    return space.streams.cascade(site.outline(roots), lambda x: space.ways[x][choice[x]])


def _cut(
    kernel: plan.Kernel, body: _Body, cascade: Cascade | None, role: Role | None, work: KernelWork
) -> plan.Kernel:
    """A kernel with the passes and the pieces that its frame calls for."""
    passes = cascade.planned(body, body.positions) if cascade else ()
    kernel = replace(kernel, steps=tuple(body.steps))
    is_scan = isinstance(kernel.steps[kernel.result], plan.Running)
    if role and role.axis.form.is_split and (is_scan or len(passes) == 1):
        return replace(kernel, passes=passes, pieces=work.pieces(role.axis))
    return replace(kernel, passes=passes)


def _segments(space: KernelSpace, site: KernelCandidate) -> plan.Segments | None:
    if site.offsets is None:
        return None
    row = Axis(segments.ROW, space.graph.nodes[site.offsets].type.shape[0] - 1)
    return plan.Segments(site.offsets, row, space.needs.columns.width(site.offsets))


def _kind(
    graph: Graph, site: KernelCandidate, steps: list[plan.KernelOp], written: list[int]
) -> plan.Kind:
    if site.nest.frame == plan.Frame.Folds and any(isinstance(step, plan.Move) for step in steps):
        return "reduce"
    for step_type, kind in _HEAVIEST:
        if any(isinstance(step, step_type) for step in steps):
            return kind
    touched = [*written, *(step.tensor for step in steps if isinstance(step, plan.Load))]
    return "encode" if len({graph.nodes[t].type.encoding for t in touched}) > 1 else "copy"


class _Body:
    """The steps of one kernel."""

    def __init__(self, space: KernelSpace, choice: Choice, estimates: Mapping[int, bool]) -> None:
        self._estimates = estimates
        self.steps: list[plan.KernelOp] = []
        self.positions: dict[int, int] = {}
        """The step that gives each of the kernel's e-classes."""
        self._space = space
        self._choice = choice
        self._known: dict[plan.KernelOp, int] = {}
        self._located: dict[tuple[int, IndexMap], int] = {}

    def add(self, root: int) -> int:
        """Add a value after all that it needs, and return its step."""
        stack = [root]
        while stack:
            eclass = stack[-1]
            way = self._space.ways[eclass][self._choice[eclass]]
            operands = way.children if way.constructor == "Compute" else ()
            if eclass in self.positions:
                stack.pop()
            elif missing := [child for child in operands if child not in self.positions]:
                if missing[0] != operands[0]:
                    self._locate(way)
                stack.append(missing[0])
            else:
                self._locate(way)
                step = self._step(way, [self.positions[c] for c in operands])
                if eclass in self._estimates:  # A step of its own, which lowering can replace.
                    copy = plan.Apply(self.steps[step].dtype, "Cast", (step,))
                    step = self.append(copy, is_own=self._estimates[eclass])
                self.positions[eclass] = step
        return self.positions[root]

    def append(self, step: plan.KernelOp, is_own: bool = False) -> int:
        """A step's position. Equal steps share one, unless it `is_own`."""
        if is_own:
            self.steps.append(step)
            return len(self.steps) - 1
        if step not in self._known:
            self._known[step] = len(self.steps)
            self.steps.append(step)
        return self._known[step]

    def _locate(self, way: KernelNode) -> None:
        """The index of a gather or a scatter is its first operand, and is checked at once."""
        nodes = self._space.graph.nodes
        node = nodes[way.tensor]
        if way.constructor != "Compute" or not isinstance(node.op, _INDEXED):
            return
        assert way.at is not None
        if isinstance(node.op, core.Gather):
            table, indices = (nodes[x].type for x in node.inputs)
            found = loops.lookup(way.at, node.op.axis, table.shape, indices.rank, way.tensor)
        elif isinstance(node.op, lines.Scatter):
            each = loops.enter_line(way.at, node.op.axis, nodes[node.inputs[1]].type.shape)[1]
            found = Lookup(way.tensor, each.index, node.type.shape[node.op.axis])
        else:
            row = segments.row_map(way.at, nodes[node.inputs[2]].type.shape[0]).index[0]
            found = segments.picked_row(row, nodes[node.inputs[0]].type.shape[0] - 1, way.tensor)
        index = self.positions[way.children[0]]
        self._located[way.tensor, way.at] = self.append(
            plan.Locate(DType.i64, found, way.tensor, (index,))
        )

    def _step(self, way: KernelNode, args: list[int]) -> int:
        nodes, at = self._space.graph.nodes, way.at
        assert at is not None
        node = way.node(self._space.graph)
        dtype, op = node.type.dtype, node.op
        if way.constructor == "Load":
            return self.append(plan.Load(dtype, way.tensor, at.index))
        match op:
            case core.Splat():
                return self.append(plan.Immediate(dtype, op.value))
            case core.Index():
                return self.append(plan.Immediate(dtype, op.map.at(at.index)[0]))
            case core.Elementwise() | core.Cast() | core.BitCast():
                rounds = node.is_sensitive and op.name == "Mul"
                return self.append(plan.Apply(dtype, op.name, tuple(args), rounds))
            case core.Concat():
                half = ar.floordiv(at.index[op.axis], nodes[node.inputs[0]].type.shape[op.axis])
                which = self.append(plan.Immediate(DType.i64, half))
                is_second = self.append(plan.Apply(DType.bool, "Cast", (which,)))
                return self.append(plan.Apply(dtype, "Where", (is_second, args[1], args[0])))
            case core.Reduce():
                axes, _ = loops.enter_reduction(at, op.axes, nodes[node.inputs[0]].type.shape)
                return self.append(plan.Accumulate(dtype, op.function, axes, (args[0],)))
            case mixes.Mix():
                axes, _ = loops.enter_reduction(at, op.axes, nodes[node.inputs[0]].type.shape)
                rows = tuple(at.index[axis] for axis in op.axes)
                return self.append(plan.MixSum(dtype, op.rows, rows, axes, (args[0],)))
            case core.Contract():
                groups = loops.result_groups(at, op.contraction)
                assert groups is not None
                k = loops.summed_axes(at, op.contraction, nodes[node.inputs[0]].type.shape)
                batch, m, n = groups
                operands = (self._widened(args[0], dtype), self._widened(args[1], dtype))
                return self.append(plan.Product(dtype, batch, m, n, tuple(k.values()), operands))
            case lines.OnLines():
                along, _ = loops.enter_line(at, op.axis, nodes[node.inputs[-1]].type.shape)
                line = shape_axes(at.domain)[op.axis], along
                if isinstance(op, lines.Scatter):
                    own = self._located[way.tensor, at], args[1], args[2]
                    return self.append(plan.Update(dtype, op.reduction, *line, own))
                assert isinstance(op, lines.Sorted)
                how = op.descends, isinstance(op, lines.ArgSort)
                return self.append(plan.Ordered(dtype, *how, *line, way.tensor, (args[0],)))
            case jagged.Head():
                return self._computed(op.step.kept, args)
            case jagged.Search():
                return self.append(plan.Bisect(dtype, node.inputs[0], bool(op.right), (args[0],)))
            case jagged.Scan():
                axis = as_atom(at.index[op.axis])
                if isinstance(axis, Axis):
                    running = plan.Running(dtype, op.function, axis, None, way.tensor, (args[0],))
                    return self.append(running)
            case jagged.Offsets():
                row = Axis(segments.ROW, node.type.shape[0] - 1)
                return self.append(
                    plan.Running(dtype, "Add", row, op.total, way.tensor, (args[0],))
                )
            case _ if isinstance(op, (*segments.COLUMNS, *segments.FOLDS)):
                return self._move(way.tensor, at, args)
        return args[-1]  # A view, an encoding or a gather only changes which element is needed.

    def _widened(self, step: int, dtype: DType) -> int:
        is_wide = self.steps[step].dtype is dtype
        return step if is_wide else self.append(plan.Apply(dtype, "Cast", (step,)))

    def _move(self, tensor: int, at: IndexMap, args: list[int]) -> int:
        node, columns = self._space.graph.nodes[tensor], self._space.needs.columns
        op, dtype = node.op, node.type.dtype
        operands = columns.operands(tensor, at)
        place = segments.place_of(operands[-1][0]) if operands else None
        if isinstance(op, jagged.Pick):
            args = [self._located[tensor, at], args[1]]
        if isinstance(op, jagged.Fit):
            # Pads that are equal in one column may differ in the next, so each has its own step.
            self.steps.append(plan.Immediate(dtype, op.pad))
            args = [*args, len(self.steps) - 1]
        how = next((getattr(op, x) for x in ("step", "function", "order") if hasattr(op, x)), None)
        longest = (
            0 if isinstance(op, jagged.Pick | jagged.Positions) else columns.longest(tensor)[0]
        )
        move = plan.Move(dtype, op.name, how, at.index[0], place, longest, (*args,))
        return self.append(replace(move, node=tensor) if isinstance(op, jagged.SortRows) else move)

    def _computed(self, size: Size, args: list[int]) -> int:
        """A step's length as elementwise functions of `args`: the old length and the parameter."""
        terms = []
        for atoms, coefficient in terms_of(size):
            scale = [self._number(coefficient)] if coefficient != 1 or not atoms else []
            factors = [*(self._factor(atom, args) for atom in atoms), *scale]
            terms.append(reduce(partial(self._apply, "Mul"), factors))
        return reduce(partial(self._apply, "Add"), terms) if terms else self._number(0)

    def _factor(self, atom: Atom, args: list[int]) -> int:
        if isinstance(atom, SizeCall):
            operands = (self._computed(operand, args) for operand in atom.operands)
            return self._apply(_CALLS[atom.function], *operands)
        return self._apply("Max", args[atom.expr == row_steps.PARAMETER], self._number(0))

    def _apply(self, function: str, *operands: int) -> int:
        return self.append(plan.Apply(DType.i64, function, operands))

    def _number(self, value: int) -> int:
        return self.append(plan.Immediate(DType.i64, value))
