"""What the page shows of where each kernel came from."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from saturant.driver.stages import Scheduled


def derivations(scheduled: Scheduled) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """For each of the plan's kernels its rules, values and fusion, and the values for all.

    A saved plan has lost those: each kernel's rules are None, and so are the derivations.
    """
    if scheduled.chosen.search is None:
        return [{"rules": None} for _ in scheduled.plan.kernels], {"derivations": None}
    from saturant.engine.explain.derivations import Narrator
    from saturant.engine.explain.surroundings import Surroundings

    narrator = Narrator(*scheduled.search)
    narrator.name_inner_values()
    surroundings = Surroundings(*scheduled.search, narrator)
    places: dict[int, int] = {}
    told: list[dict[str, Any]] = []
    kernels = []
    for values, fusion in narrator.by_kernel():
        for value in values:
            if value not in places and (found := narrator.derivation(value)):
                places[value] = len(told)
                egraph = [asdict(eclass) for eclass in surroundings.around(value)]
                told.append({**asdict(found), "egraph": egraph})
        kernels.append(
            {
                "rules": sorted({*narrator.rules(values), *(step.rule for step in fusion)}),
                "values": [places[value] for value in values if value in places],
                "fusion": [asdict(step) for step in fusion],
            }
        )
    return kernels, {"derivations": told}
