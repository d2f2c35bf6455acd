"""Checks the family `chains`: a chain that its rules offer must compute what its kernels do alone.

The rules are plain egglog, and act only together. So they are tried on drawn networks, and share
one verdict.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import onnx

from saturant.driver import pipeline
from saturant.driver.choosing import chooser
from saturant.driver.options import Options
from saturant.driver.stages import Chosen
from saturant.engine.chains.space import RULES, Offer
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import CHAINS
from saturant.engine.language.syntax import Literal, read_commands, read_file
from saturant.engine.objectives.chains import Chains
from saturant.graph.dtypes import Array
from saturant.graph.plan import KernelPlan
from saturant.tools.check.verdict import Verdict
from saturant.tools.generate.networks import network

#: The chains that are run for each network.
_TRIALS = 4
#: Compiling a chain takes as long as this many examples of another rule.
_EFFORT = 2
#: A block may sum in another order than the whole kernel does.
_TOLERANCE = 1e-4


@cache
def chain_rules() -> list[Rule]:
    """Their names and places. They have no query or actions in the rule language."""
    return [
        Rule(str(item.value), CHAINS, "exact", command.comment, (), (), command.form.span, True)
        for command in read_commands(read_file(RULES), str(RULES))
        for item in command.form.items
        if isinstance(item, Literal)
    ]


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

    def run(plan: KernelPlan) -> Array:
        program = pipeline.generate(pipeline.lower(Chosen(loaded, plan, {})))
        return np.asarray(program.run(None, feeds)[0])

    def forks(offer: Offer) -> int:
        """The halo of its members that several others read."""
        shared = (x for x in offer[:-1] if len(chains.space.readers[x.producer]) > 1)
        return sum(bool(x.before) + bool(x.after) for x in shared)

    every = draws.sample(chains.space.offers, len(chains.space.offers))
    offers = [*sorted(every, key=forks)[-1:], *sorted(every[: 3 * _TRIALS], key=len, reverse=True)]
    expected = run(solution.plan) if offers else np.zeros(0)
    for offer in list(dict.fromkeys(offers))[:_TRIALS]:
        actual = run(chains.solution((offer,)).final)
        error = np.abs(actual - expected).max(initial=0)
        is_right = error <= _TOLERANCE * np.abs(expected).max(initial=0)
        yield "" if is_right else f"the chain {list(map(tuple, offer))} is off by {error:.3g}"
