"""An objective as one function from a candidate node to its cost."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from saturant.engine.costs.candidate import Candidate, CostModel, price
from saturant.engine.costs.counts import TIE_BREAKS, flops, launches
from saturant.engine.costs.roofline import Roofline, nominal_profile
from saturant.graph.errors import OptionError
from saturant.graph.objective import MEASURED, MEMORY, ROOFLINE, UNITS, Objective, Term
from saturant.graph.records import dataclass
from saturant.graph.target import Target


def _roofline(term: Term, target: Target, threads: int) -> CostModel:
    return Roofline(term.profile or nominal_profile(target, threads))


#: `measured` starts from the roofline's estimates. `memory` is no sum over nodes, and has no row.
MODELS: dict[str, Callable[[Term, Target, int], CostModel]] = {
    ROOFLINE: _roofline,
    MEASURED: _roofline,
    "flops": lambda *_: flops,
    "launches": lambda *_: launches,
}


@dataclass(frozen=True)
class Weighted:
    """A sum of models, each of whose costs is checked by itself."""

    parts: tuple[tuple[float, CostModel], ...]

    def __call__(self, node: Candidate) -> float:
        return sum(weight * price(model, node) for weight, model in self.parts)


def cost_model(
    cost: str | CostModel | Objective, target: Target, threads: int
) -> tuple[str, CostModel]:
    """The name of a cost, and the part of it that adds up over nodes.

    For `memory` alone that is the roofline, which decides between plans with equal pools.
    """
    objective = as_objective(cost)
    terms = objective.without(MEMORY).terms or Objective.of(ROOFLINE).terms
    parts = tuple((t.weight, _model(t, target, threads)) for t in terms)
    is_plain = len(parts) == 1 and parts[0][0] == 1
    return objective.name, parts[0][1] if is_plain else Weighted(parts)


def with_tie_break(objective: Objective) -> Objective:
    """An objective that only counts, with a trace of the roofline. Any other is left as it is."""
    terms = objective.without(MEMORY).terms
    if not terms or any(term.kind not in TIE_BREAKS for term in terms):
        return objective
    weight = min(term.weight * TIE_BREAKS[term.kind] for term in terms)
    return Objective((*objective.terms, Term(ROOFLINE, ROOFLINE, weight)))


def _model(term: Term, target: Target, threads: int) -> CostModel:
    if (function := term.function) is None:
        return MODELS[term.kind](term, target, threads)
    if target.gpu is None:
        return function
    return lambda node: function(
        node if node.stage == "placement" else replace(node, device="cuda")
    )


def as_objective(cost: str | CostModel | Objective) -> Objective:
    if isinstance(cost, Objective):
        return cost
    if not callable(cost) and cost not in UNITS:
        raise OptionError(f"cost is a callable or one of {', '.join(UNITS)}, not {cost!r}")
    return Objective.of(cost)
