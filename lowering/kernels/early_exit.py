"""Loops that end early: where a `Before` leaves nothing of a row past its end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from saturant.graph.dtypes import Scalar
from saturant.graph.ops.elementwise import neutral
from saturant.graph.plan import Apply, Locate
from saturant.graph.sizes.expr import Axis, as_atom, axes_of
from saturant.lowering.ir import Const, Limit, Read
from saturant.lowering.kernels.axes import substitute
from saturant.lowering.kernels.dataflow import Dataflow
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest, Node


def trimmed(nest: LoopNest) -> tuple[LoopNest, Limit | None]:
    """A nest of products with the limit of one of its inner axes, if nothing past that counts.

    Folds then stop at the limit, and need no choice. A product's left operand keeps its zeros,
    since all the rows of a register tile run as far as the longest.
    """
    if nest.dots and not any(isinstance(step, Locate) for step in nest.steps):
        for flag, limit in _limits(nest):
            choices = {i: x.args[1:] for i, x in enumerate(nest.steps) if _chooses(x, flag)}
            if all(_stops(step, limit.axis, choices, nest) for step in nest.steps):
                steps = tuple(_unguarded(step, choices) for step in nest.steps)
                if _folds_each_row(bare := replace(nest, steps=steps), limit):
                    return bare, limit
    return nest, None


def _limits(nest: LoopNest) -> Iterator[tuple[int, Limit]]:
    """The steps that compare an inner axis with a number in memory for each row."""
    for position, step in enumerate(nest.steps):
        if isinstance(step, Apply) and step.function == "Before":
            place, end = (nest.steps[arg] for arg in step.args)
            if not isinstance(place, Const) or isinstance(place.value, Scalar):
                continue
            start = substitute(place.value, dict.fromkeys(axes_of(place.value) - nest.fixed, 0))
            axis = as_atom(place.value - start)
            is_inner = isinstance(axis, Axis) and axis not in (*nest.rows, *nest.columns)
            if is_inner and isinstance(end, Read) and axes_of(end.address) <= {*nest.rows[:2]}:
                assert isinstance(axis, Axis)
                yield position, Limit(axis, end, nest.rows[1], start=start)


def _chooses(step: Node, flag: int) -> bool:
    return isinstance(step, Apply) and step.function == "Where" and step.args[0] == flag


def _stops(step: Node, axis: Axis, choices: dict[int, tuple[int, ...]], nest: LoopNest) -> bool:
    """Whether a step has no loop over the axis, or has one that may stop at the limit."""

    def is_idle(term: int, function: str) -> bool:
        filling = nest.steps[choices[term][1]] if term in choices else None
        return filling == Const(step.dtype, neutral(function, step.dtype))

    if isinstance(step, Fold) and axis in step.over:
        return len(step.over) == len(step.args) == 1 and is_idle(step.args[0], step.function)
    if isinstance(step, Dot) and axis in step.k:
        return len(step.k) == 1 and not step.narrow and is_idle(step.args[0], "Add")
    return not isinstance(step, Dot) or axis not in step.n or len(step.n) == 1


def _folds_each_row(nest: LoopNest, limit: Limit) -> bool:
    """Whether the folds that the limit stops are computed apart for rows whose ends may differ."""
    flow, rows = Dataflow(nest), axes_of(limit.end.address)
    steps = ((flow.varies[anchor], nest.steps[anchor]) for anchor in flow.anchors)
    return all(rows <= axes for axes, x in steps if isinstance(x, Fold) and limit.axis in x.over)


def _unguarded(step: Node, choices: dict[int, tuple[int, ...]]) -> Node:
    def kept(arg: int) -> int:
        while arg in choices:
            arg = choices[arg][0]
        return arg

    if isinstance(step, Apply | Fold):
        return replace(step, args=tuple(map(kept, step.args)))
    return step
