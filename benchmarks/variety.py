"""Many different plans for one model, picked with no regard to how well they are predicted."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from saturant.driver import pipeline
from saturant.driver.stages import Chosen, Loaded
from saturant.engine.costs.candidate import Candidate, CostModel
from saturant.engine.costs.roofline import Roofline, nominal_profile

#: The most by which a price is multiplied or divided. Seeds take these in turn.
_REACHES = (2, 4, 8, 16, 32, 64)
_MOST_SEEDS = 120
_OTHER_COSTS = ("flops", "launches", "h100")
_LEFT_OUT = ("encoding", "fusion")


def distorted(model: CostModel, seed: int) -> CostModel:
    """A model whose price for each kind of node is off by a random factor of its own."""
    reach = _REACHES[seed % len(_REACHES)]

    def cost(node: Candidate) -> float:
        kind = node.stage, node.op, node.shape, node.encoding, node.operands, node.parallelism
        return model(node) * reach ** random.Random(repr((seed, kind))).uniform(-1, 1)

    return cost


def varied_plans(loaded: Loaded, with_smallest: bool) -> Iterator[tuple[str, Chosen]]:
    """Plans with their labels, in a fixed order. Some may be equal.

    First come the plan that the loaded options choose, and the default one. Then come
    those of other cost models, those without a family of rules, and those of distorted prices.
    The later ones are extracted greedily, which is quick and leaves them their faults.
    """
    explored = pipeline.saturate(loaded)

    def changed(**options: Any) -> Loaded:
        return replace(loaded, options=replace(loaded.options, **options))

    def extract(**options: Any) -> Chosen:
        return pipeline.extract(replace(explored, loaded=changed(**options)))

    yield "chosen", extract()
    yield "default", extract(cost="roofline")
    for cost in ("memory",) * with_smallest + _OTHER_COSTS:
        yield cost, extract(cost=cost, extractor="greedy")
    for family in _LEFT_OUT:
        yield f"without {family}", pipeline.choose(changed(without=(family,), extractor="greedy"))
    nominal = Roofline(nominal_profile(loaded.target, loaded.threads))
    for seed in range(_MOST_SEEDS):
        yield f"seed {seed}", extract(cost=distorted(nominal, seed), extractor="greedy")
