"""Checks the family `chains`: a chain that its rules offer must compute what its kernels do alone.

The rules are plain egglog, and act only together. So they are tried on drawn networks, and share
one verdict.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from saturant.driver import pipeline
from saturant.driver.choosing import chooser
from saturant.driver.options import Options
from saturant.driver.stages import Chosen
from saturant.engine.chains.space import Manner, Offer
from saturant.engine.language.model import Rule
from saturant.engine.objectives.chains import Chains
from saturant.graph.dtypes import Array
from saturant.graph.plan import KernelPlan
from saturant.tools.check.verdict import Verdict
from saturant.tools.generate.networks import network

#: The chains that are run for each network.
_TRIALS = 4
#: The share of the networks for which none of them runs in turn.
_SIDE_BY_SIDE = 0.5
#: Blocks in turn may each have routines of their own. These many have both edges and a middle.
_MOST_IN_TURN = 4
#: Compiling a chain takes as long as this many examples of another rule.
_EFFORT = 5
#: A block may sum in another order than the whole kernel does.
_TOLERANCE = 1e-4


def check_chain_rules(rules: Sequence[Rule], examples: int, seed: int) -> list[Verdict]:
    tried = networks = 0
    for number in range(examples):
        if _EFFORT * tried >= examples:
            break
        model, feeds = network(draws := random.Random(f"{seed} {number}"))
        networks += 1
        for fault in faults(model, feeds, draws):
            tried += 1
            if fault:
                nodes = (f"  {onnx.printer.to_text(x).strip()}" for x in model.graph.node)
                detail = "\n".join([f"{fault}, on x of {feeds['x'].shape} in", *nodes])
                return [Verdict(rule, "failed", tried, detail, None, networks) for rule in rules]
    detail = "" if tried else "no chain was offered"
    return [
        Verdict(x, "passed" if tried else "untested", tried, detail, None, networks) for x in rules
    ]


def faults(
    model: onnx.ModelProto, feeds: dict[str, Array], draws: random.Random, target: str = "cpu"
) -> Iterator[str]:
    """For some of a model's chains, mostly long ones, what is wrong with each, if anything."""
    options = Options(target=target, threads=draws.choice((2, 3)), cache=False)
    loaded = pipeline.load(model, ((), feeds), options)
    space = pipeline.saturate(loaded).space
    request = chooser(loaded, space).request
    solution = space.solve(request)
    chains = Chains(solution, request, frugal=True, least_block=1)

    def run(plan: KernelPlan) -> list[Array]:
        scheduled = pipeline.lower(Chosen(loaded, plan, {}))
        return list(map(np.asarray, pipeline.generate(scheduled).run(None, feeds)))

    def forks(offer: Offer) -> int:
        """The halo of its members that several others read."""
        shared = (x for x in offer.members if len(chains.space.readers[x.producer]) > 1)
        return sum(bool(x.before) + bool(x.after) for x in shared)

    def oddness(offer: Offer) -> int:
        return (
            len(offer.ends)
            + (offer.manner is Manner.Accumulating)
            + sum(end.axis < 0 for end in offer.ends)
        )

    every = draws.sample(chains.space.offers, len(chains.space.offers))
    every = [x for x in every if not x.in_turn or chains.space.blocks(x) <= _MOST_IN_TURN]
    if every and not loaded.target.gpu and draws.random() < _SIDE_BY_SIDE:
        every = [offer for offer in every if not offer.in_turn] or every
    longest = sorted(every[: 3 * _TRIALS], key=lambda offer: -len(offer.members))
    offers = [*sorted(every, key=forks)[-1:], *sorted(every, key=oddness)[-1:], *longest]
    expected = run(solution.plan) if offers else []
    for offer in list(dict.fromkeys(offers))[:_TRIALS]:
        pairs = zip(run(chains.solution((offer,)).final), expected, strict=True)
        errors = ((np.abs(a - b).max(initial=0), np.abs(b).max(initial=0)) for a, b in pairs)
        wrong = [error for error, most in errors if not error <= _TOLERANCE * most]
        name = f"the chain {list(map(tuple, offer.members))} of {offer.manner}"
        yield f"{name} is off by {wrong[0]:.3g}" if wrong else ""
