"""Extraction by a count, such as of flops, where many choices are equal and time decides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from saturant.engine.extraction.extractors import Extraction
from saturant.engine.extraction.problem import Problem

#: What all of the time weighs in the second try, as a share of the whole count.
_SHARE = 0.01


def least_then_fastest(
    counts: Problem, times: Problem, trace: float, extract: Callable[[Problem], Extraction]
) -> Extraction:
    """The two problems differ only in their costs, and `trace` is the weight of a second.

    Beside a large count that is below a solver's tolerance. So a second try gives time more weight,
    and is kept if its count is no higher.
    """
    found = extract(_summed(counts, times, trace))
    count, time = counts.cost(found.choice), times.cost(found.choice)
    if _SHARE * count <= trace * time or not time:
        return found
    other = extract(_summed(counts, times, _SHARE * count / time))
    is_better = (counts.cost(other.choice), times.cost(other.choice)) < (count, time)
    choice = other.choice if is_better else found.choice
    return replace(found, choice=choice, timed_out=found.timed_out or other.timed_out)


def _summed(counts: Problem, times: Problem, weight: float) -> Problem:
    classes = [
        [a._replace(cost=a.cost + weight * b.cost) for a, b in zip(*options, strict=True)]
        for options in zip(counts.classes, times.classes, strict=True)
    ]
    return Problem(classes, counts.roots)
