"""Either e-graph of a solution in the egraph-serialize format, with the costs that chose it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from saturant.engine.extraction import exchange
from saturant.engine.search import Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import OptionError
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.ops.base import Op

STAGES = ("logical", "kernel")


def serialise(space: Saturated, solution: Solution, stage: str) -> dict[str, Any]:
    if stage not in STAGES:
        raise OptionError(f"the stage is {' or '.join(STAGES)}, not {stage!r}")
    return _logical(space, solution) if stage == "logical" else _kernel(solution)


def _spelled(op: Op, graph: Graph) -> str:
    """An operation with its attributes."""
    if isinstance(op, core.Input):
        return f"Input({graph.inputs[op.position].name})"
    if isinstance(op, core.Constant):
        return f"Constant({op.digest[:12]})"
    is_plain = isinstance(op, core.Elementwise) or op.lists or not is_dataclass(op)
    attributes = [] if is_plain else [str(getattr(op, x.name)) for x in fields(op)]  # type: ignore[arg-type]
    return f"{op.name}({', '.join(attributes)})" if attributes else op.name


def _logical(space: Saturated, solution: Solution) -> dict[str, Any]:
    problem = solution.logical

    def label(eclass: int, position: int) -> tuple[str, Sequence[int]]:
        node = space.logical.nodes[eclass][position]
        counts = [c for c in problem.classes[eclass][position].children if c not in node.children]
        return _spelled(node.op, space.graph), (*node.children, *counts)

    types = {row.args[0]: str(row.result) for row in space.run.snapshot.rows("type")}
    return exchange.write(problem, label, types)


def _kernel(solution: Solution) -> dict[str, Any]:
    space, problem = solution.fusions.space, solution.problem

    def label(eclass: int, position: int) -> tuple[str, Sequence[int]]:
        way = space.ways[eclass][position]
        if way.site and way.tensor < 0:
            detail = f"({way.site.nest.name}, t{way.site.writes})"
        elif way.constructor == "Compute":
            detail = f"({space.graph.nodes[way.tensor].op.name}, t{way.tensor})"
        else:
            detail = f"(t{way.tensor})" * (way.tensor >= 0)
        return way.constructor + detail, problem.classes[eclass][position].children

    types = {
        c: "Memory" if own[0].at is None else "Value" for c, own in enumerate(space.ways) if own
    }
    return exchange.write(problem, label, types)
