"""Chooses the sets of values, and of symbolic sizes, on which each firing is judged."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from saturant.engine.judging.filling import Filler, at_points, filled
from saturant.engine.judging.sides import is_pointwise
from saturant.engine.tolerance.columns import ON_ROWS
from saturant.engine.tolerance.estimates import Undefined
from saturant.engine.tolerance.promises import Assignment
from saturant.graph.dtypes import FLOATS
from saturant.graph.sizes.expr import evaluate
from saturant.tools.check.instances import samples
from saturant.tools.check.instances.palette import MAX_ELEMENTS, SYMBOLS, Typical
from saturant.tools.check.logical.matching import Match

BINDINGS = [
    dict(zip(SYMBOLS, n, strict=True)) for n in ((2, 3), (0, 4), (5, 1), (2, 0), (1, 2), (3, 3))
]

#: A rule's first firings meet every kind of values. Each later one meets a few, in turn.
_THOROUGH = 5

#: Along an axis of more elements than this, one of them can hide among the others.
_SHORT = 8

#: A firing with more elements than this gets only the values that need its size.
_LARGE = 20_000

#: One with more is not judged.
_MOST = 9 * MAX_ELEMENTS


def _has_rows(match: Match) -> bool:
    return any(isinstance(node.op, ON_ROWS) for node in match.nodes)


class Trials:
    """The trials of one rule's firings under one promise."""

    def __init__(self, promise: str, rng: np.random.Generator) -> None:
        self._promise, self._rng = promise, rng
        self._firings, self._turns = itertools.count(), itertools.count()

    def of(self, match: Match, *roots: int, again: bool = False) -> Iterator[Assignment]:
        """Those for some of a firing's tensors or, `again`, one more."""
        if is_pointwise(match, *roots):
            yield self._points(match, again)
            return
        for fill, symbols, length in self._plan(match, again):
            with suppress(Undefined):
                yield filled(match, fill, symbols, self._rng, length)

    def _points(self, match: Match, again: bool) -> Assignment:
        dtypes = [match.nodes[at].type.dtype for at in match.leaves]
        columns = (
            samples.random_points(dtypes, self._rng)
            if again
            else samples.points(dtypes, match.numbers, self._rng)
        )
        return at_points(match, columns, BINDINGS[0], self._rng)

    def _plan(self, match: Match, again: bool) -> Iterator[tuple[Filler, dict[str, int], int]]:
        """Kinds of values, each with the symbols' sizes and the length of a long row, or 0."""
        sizes = Typical(BINDINGS[0])
        elements = max(evaluate(node.type.elements, sizes) for node in match.nodes)
        turn, length = next(self._turns), match.instance.length
        if again:
            kinds = [fill for group in self._kinds(match) for fill in group]
            if elements <= _LARGE:
                yield kinds[turn % len(kinds)], BINDINGS[self._rng.integers(len(BINDINGS))], 0
            return
        if elements <= _LARGE:
            is_thorough = next(self._firings) < _THOROUGH
            fillers = [
                fill
                for group in self._kinds(match)
                for fill in (group if is_thorough else [group[turn % len(group)]])
            ]
            if match.symbols or _has_rows(match):  # Each trial has other sizes.
                fillers += fillers[: not is_thorough]
            later = [*BINDINGS[2:] * 2][turn % 4 :]
            yield from zip(fillers, [*BINDINGS[:2], *later], itertools.repeat(0))
        if length:
            sizes[SYMBOLS[0]] = length
            elements = max(evaluate(node.type.elements, sizes) for node in match.nodes)
        longest = max(
            evaluate(n, sizes) for node in match.nodes for n in (length, *node.type.shape)
        )
        if (longest > _SHORT or elements > _LARGE) and elements <= _MOST:
            folds = any(node.op.kind in ("reduce", "contract", "scan") for node in match.nodes)
            gathers = any(node.op.kind == "gather" for node in match.nodes)
            count = 1 if elements > 4 * MAX_ELEMENTS else None
            fillers = [*samples.ADDING_UP[:count]] if folds or gathers or _has_rows(match) else []
            if not fillers or gathers or (length and elements <= _LARGE):
                fillers.append(samples.MODERATE[1])
            yield from ((fill, dict(sizes), length) for fill in fillers)

    def _kinds(self, match: Match) -> list[Sequence[Filler]]:
        """The ordinary values and the awkward ones that the promise has a say on."""
        numbers = [x for x in match.numbers if abs(x) > 1]
        beside = [partial(samples.beside, numbers)] * bool(numbers)
        if not any(node.type.dtype in FLOATS for node in match.nodes):
            return [samples.MODERATE[:2], [samples.EXTREME[-1], *beside]]
        if self._promise == "fast":
            return [samples.MODERATE[::2], [samples.MODERATE[1], *beside]]
        return [samples.MODERATE, [*samples.EXTREME, *beside]]
