"""Hypothesis strategies for dtypes, shapes, arrays and whole programs.

@given(programs())
def test_agrees(case):
    program = saturant.compile(case.graph)
    case.check(lambda feeds: program.run(None, feeds))
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from hypothesis import strategies as st

from saturant.engine.tolerance.compare import assert_all_match
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.tools.generate.arrays import SIZES, dtypes, shapes, tensors
from saturant.tools.generate.draft import Draft, Run
from saturant.tools.generate.motifs import STEPS

__all__ = ["Case", "Run", "dtypes", "programs", "shapes", "tensors"]


class Case:
    """A well-typed program with one or two runs. It prints as a listing."""

    def __init__(self, graph: Graph, runs: Sequence[Run]) -> None:
        self.graph, self.runs = graph, runs

    def check(self, function: Callable[[dict[str, Array]], Sequence[Array]]) -> None:
        """Raise `AssertionError` unless `function` computes the program and spares its inputs."""
        for number, run in enumerate(self.runs):
            feeds = {name: array.copy() for name, array in run.feeds.items()}
            outputs = function(feeds)
            try:
                assert_all_match(outputs, run.expected)
            except AssertionError as error:
                raise AssertionError(f"run {number}: {error}") from None
            for name, array in feeds.items():
                if array.tobytes() != run.feeds[name].tobytes():
                    raise AssertionError(f"run {number}: the input {name!r} was changed")

    def __repr__(self) -> str:
        arrays = {f"constant {digest[:8]}": x for digest, x in self.graph.constants.items()}
        for number, run in enumerate(self.runs):
            arrays |= {f"run {number}, {name}": array for name, array in run.feeds.items()}
        with np.printoptions(threshold=40, linewidth=100):
            lines = [f"{label} {list(x.shape)} = {x}" for label, x in arrays.items()]
        return "\n".join(["", str(self.graph), *lines])


def _outputs(draft: Draft) -> list[int]:
    """Every result that nothing uses, and sometimes any other tensors, even twice."""
    outputs = list(dict.fromkeys([draft.results[-1], *draft.unused()]))
    return outputs + [draft.choose(sorted(draft.ranges)) for _ in range(draft.choose([0, 0, 1, 2]))]


@st.composite
def programs(
    draw: st.DrawFn,
    *,
    special: bool = False,
    symbolic: bool = True,
    min_steps: int = 4,
    max_steps: int = 9,
) -> Case:
    """Programs of the operations that front ends emit. A step is one operation or a few.

    With `special` the inputs hold NaN, infinities, signed zeros and extremes, and the expected
    ranges are those of `math="exact"`. Otherwise every float is finite, and the ranges leave
    room for rules that rearrange arithmetic. A step is left out if its result would depend too
    much on rounding. Tensors have at most 12,000 elements and rank 5.
    """
    names = draw(st.sampled_from([(), ("n",), (), ("n", "m")])) if symbolic else ()
    bindings = [
        {name: draw(st.sampled_from((*SIZES, 0))) for name in names}
        for _ in range(2 if names else 1)
    ]
    draft = Draft(draw, bindings, special)
    draft.results.append(draft.first_input())
    draft.settle(draft.results[0])
    for _ in range(draft.between(min_steps, max_steps)):
        step = draft.choose(STEPS)
        draft.attempt(step, draft.choose(draft.results) if draft.chance(7) else draft.results[-1])

    outputs = _outputs(draft)
    graph = draft.finish((f"y{position}", x) for position, x in enumerate(outputs))
    runs = [draft.run(outputs, i) for i in range(len(bindings) if graph.symbols else 1)]
    return Case(graph, runs)
