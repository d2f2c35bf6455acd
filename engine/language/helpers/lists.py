"""Helpers for lists of axes, sizes, steps and tensors."""

from __future__ import annotations

from dataclasses import replace

from saturant.engine.language.helpers.registry import HELPERS, Axes, Number, helper
from saturant.engine.language.model import Declaration, Sort
from saturant.graph.ops.lists import ListType
from saturant.graph.types import TensorType


@helper()
def nth(list: Axes, position: int) -> Number:
    """An element of a list of axes, a shape or a list of steps. Negative positions count back."""
    return list[position]


@helper()
def length(list: Axes) -> int | None:
    """How many elements a list of axes, a shape, a list of steps or a list of tensors has."""
    if isinstance(list, TensorType):
        return len(list.items) if isinstance(list, ListType) else None
    return len(list)


def _overloads(name: str, results: dict[Sort, Sort]) -> dict[Sort, Declaration]:
    symbol = HELPERS[name]
    return {
        sort: replace(symbol, parameters=(("list", sort), *symbol.parameters[1:]), result=result)
        for sort, result in results.items()
    }


_ELEMENTS = {Sort.Axes: Sort.Number, Sort.Shape: Sort.Number, Sort.Steps: Sort.Step}
LENGTH = _overloads("length", dict.fromkeys([*_ELEMENTS, Sort.Tensor], Sort.Number))
#: The helpers that take several sorts of list, and what each means by its first argument's sort.
OVERLOADS = {HELPERS["nth"]: _overloads("nth", _ELEMENTS), HELPERS["length"]: LENGTH}
