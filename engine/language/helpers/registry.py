"""Makes an annotated Python function a helper of the rule language."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from saturant.engine.language.model import Declaration, Kind, Sort
from saturant.graph.dtypes import DType
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.sizes.expr import Axis, Size
from saturant.graph.types import TensorType

# A helper's annotations are read as sorts, by these names and those of `Sort`.
Tensor: TypeAlias = TensorType
Number: TypeAlias = Size | float
Axes: TypeAlias = tuple[int, ...]
Function: TypeAlias = str | DType
Steps: TypeAlias = tuple[RowStep, ...]
Loops: TypeAlias = frozenset[Axis]
_SORTS = {**Sort.__members__, "IndexMap": Sort.Map, "RowStep": Sort.Step, "str": Sort.Text}
_SORTS |= {"int": Sort.Number, "Size": Sort.Number, "Any": Sort.Number}

HELPERS: dict[str, Declaration] = {}

F = TypeVar("F", bound=Callable[..., Any])


def helper(name: str = "", *, cached: bool = False) -> Callable[[F], F]:
    """Register a function under `name`, by default its own with hyphens.

    One that returns `bool` is a guard. Any other may return None, and the rule does not fire.
    It also does not fire where a parameter annotated `int` or `Size` is given another number.
    """

    def register(function: F) -> F:
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        annotations = [p.annotation for p in parameters]
        result = signature.return_annotation.removesuffix(" | None")
        meaning = lru_cache(1 << 12)(function) if cached else function

        def call(*args: Any) -> Any:
            for position, value in enumerate(args):
                wanted = annotations[min(position, len(annotations) - 1)]
                if wanted == "int" and not isinstance(value, int):
                    return None
                if wanted == "Size" and isinstance(value, float):
                    return None
            return meaning(*args)

        spelled = name or function.__name__.strip("_").replace("_", "-")
        HELPERS[spelled] = Declaration(
            spelled,
            Kind.HELPER,
            tuple((p.name, _SORTS[p.annotation]) for p in parameters),
            None if result == "bool" else _SORTS[result],
            inspect.getdoc(function) or "",
            call,
            variadic=any(p.kind is p.VAR_POSITIONAL for p in parameters),
        )
        return function

    return register
