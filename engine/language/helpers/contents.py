"""Helpers that look at the elements of constants."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from saturant.engine.language.helpers.numbers import normal
from saturant.engine.language.helpers.registry import Function, Number, helper
from saturant.engine.language.vocabulary import elementwise_op
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import InputError
from saturant.graph.ops.base import Op
from saturant.graph.ops.named import Reshape
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Shape
from saturant.graph.types import TensorType

_SAMPLES = 4096


@dataclass(frozen=True, eq=False)
class ConstantFormula:
    """How a constant is computed from the program's own."""

    op: Op
    operands: tuple[ConstantFormula, ...]
    type: TensorType

    def flattened(self) -> ConstantFormula:
        shape = (self.type.elements,)
        return ConstantFormula(Reshape(shape), (self,), TensorType(self.type.dtype, shape))


class Contents:
    """A constant's elements. Only its statistics are kept, since weights are large."""

    def __init__(
        self,
        evaluate: Callable[[], Any],
        spread: Shape | None = None,
        bytes: int = 0,
        least_bytes: int = 0,
        formula: ConstantFormula | None = None,
    ) -> None:
        self._evaluate = evaluate
        self.formula = formula
        self.bytes = bytes
        self.least_bytes = least_bytes
        """Its own bytes, or those of what it is computed from element by element, if fewer."""
        self.spread = spread
        """Its shape, if that is symbolic. It repeats along such axes, and `array` has them as 1."""

    def __repr__(self) -> str:
        return "a constant's elements"

    def under(self, formula: ConstantFormula | None) -> Contents:
        """The same elements, and what is known of them, as those of a formula."""
        other = copy.copy(self)
        other.formula = formula
        return other

    def array(self) -> Array:
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._evaluate())
        except InputError as error:  # The fault is reported where the program is built.
            raise ValueError(str(error)) from None

    @cached_property
    def range(self) -> tuple[float, float]:
        """The least magnitude that is not 0, and the greatest."""
        sizes = np.abs(self.array().astype(np.float64))
        return float(sizes.min(initial=np.inf, where=sizes != 0)), float(sizes.max(initial=0))

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest element. Integers keep every digit."""
        values = self.array()
        if not values.size:
            return np.inf, -np.inf
        if values.dtype.kind in "biu":
            return int(values.min()), int(values.max())
        with np.errstate(invalid="ignore"):
            return float(values.min()), float(values.max())

    @cached_property
    def density(self) -> float:
        values = self.array()
        return int(np.count_nonzero(values)) / max(values.size, 1)

    @cached_property
    def median(self) -> float:
        values = self.array()
        if values.size > _SAMPLES:
            values = values.flat[np.random.default_rng(0).integers(values.size, size=_SAMPLES)]
        sizes = np.sort(np.abs(values.astype(np.float64)), None)
        return float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


def _number(value: float) -> Number | None:
    return None if value != value else normal(value)


@helper()
def is_positive(x: Contents) -> bool:
    """Every element is above 0, so none is NaN."""
    return x.extremes[0] > 0


@helper()
def least_element(x: Contents) -> Number | None:
    """The least element, or inf if there is none. A NaN has no answer."""
    return _number(x.extremes[0])


@helper()
def greatest_element(x: Contents) -> Number | None:
    """The greatest element, or -inf if there is none. A NaN has no answer."""
    return _number(x.extremes[1])


@helper()
def density(x: Contents) -> Number | None:
    """The share of the elements that are not 0, from 0 to 1. It is low for sparse weights."""
    return _number(x.density)


@helper()
def greatest_magnitude(x: Contents) -> Number | None:
    """The greatest magnitude of an element. A NaN has no answer."""
    return _number(x.range[1])


@helper()
def least_magnitude(x: Contents) -> Number | None:
    """The least magnitude of an element that is not 0. A NaN has no answer."""
    return _number(x.range[0])


@helper()
def typical_magnitude(x: Contents) -> Number | None:
    """The median magnitude, of a fixed sample where there are over 4,096 elements."""
    return _number(x.median)


@helper()
def combine(function: Function, a: Contents, b: Contents) -> Contents | None:
    """An elementwise function of two constants with as many elements, whatever their shapes."""
    if a.spread != b.spread:
        return None
    op, formula = elementwise_op(function), None
    if a.formula and b.formula:
        flat = a.formula.flattened(), b.formula.flattened()
        with np.errstate(all="ignore"):
            dtype = op.evaluate({}, *(np.zeros(0, x.type.dtype.numpy) for x in flat)).dtype
        formula = ConstantFormula(op, flat, TensorType(DType.of(dtype), flat[0].type.shape))
    evaluate = partial(_combined, op, a, b)
    return Contents(evaluate, a.spread, formula=formula)


def _combined(op: Op, a: Contents, b: Contents) -> Any:
    return op.evaluate({}, a.array().ravel(), b.array().ravel())
