"""A user's own operation on rows, from a length and an index."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, overload

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.common.columns import Rows, per_row, take
from saturant.frontends.jagged.arguments import ColumnGroup, for_rows, operation
from saturant.frontends.numpy import Jagged
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Operand, Tensor
from saturant.graph.ops import jagged
from saturant.graph.ops.base import require
from saturant.graph.ops.row_steps import LENGTH, PARAMETER, POSITION, RowStep, written
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Size

_ALLOWED = "a step is written with integers, +, -, *, //, %, np.minimum and np.maximum"
_LARGEST = 2**60


_FUNCTIONS: Mapping[np.ufunc, Callable[..., Size]] = {
    np.add: operator.add,
    np.floor_divide: lambda a, b: ar.floordiv(a, ar.maximum(b, 1)),
    np.maximum: ar.maximum,
    np.minimum: ar.minimum,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.remainder: lambda a, b: ar.mod(a, ar.maximum(b, 1)),
    np.subtract: operator.sub,
}


class _Term(np.lib.mixins.NDArrayOperatorsMixin):
    """What a step's functions compute with. It notes each divisor."""

    def __init__(self, size: Size, divisors: list[Size]) -> None:
        self.size, self._divisors = size, divisors

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        options.pop("out", None)  # `j += 1` makes a new term, as it makes a new int.
        require(ufunc in _FUNCTIONS and method == "__call__" and not options, _ALLOWED)
        sizes = [*map(_size, operands)]
        if ufunc in (np.floor_divide, np.remainder):
            divisor = sizes[1]
            require(not ar.at_most(divisor, 0), f"a step's divisor must be positive, not {divisor}")
            self._divisors.append(divisor)
        return _Term(_FUNCTIONS[ufunc](*sizes), self._divisors)

    def __bool__(self) -> NoReturn:
        raise ModelError(_ALLOWED)


def _size(x: Any) -> Size:
    if isinstance(x, _Term):
        return x.size
    require(isinstance(x, int | np.integer), f"{_ALLOWED}, not with a {type(x).__name__}")
    require(abs(int(x)) <= _LARGEST, f"{x} is too large for a step")
    return int(x)


def _require_positive(divisor: Size, rows: Rows, parameter: Operand, used: Tensor) -> None:
    """Have each call raise unless a divisor is positive in the rows in which it is `used`."""
    lack = RowStep(1 - divisor)
    require(lack.is_valid, f"the divisor {divisor} may not be positive; use np.maximum(..., 1)")
    is_short = rows.lengths.then(jagged.Head(lack), per_row(rows, parameter)) > 0
    sparse.forbid(is_short & used, "a step's divisor must be positive")


@overload
def step(columns: Jagged, length: Any, index: Any = None, parameter: Any = 0) -> Jagged: ...
@overload
def step(
    columns: Sequence[Jagged], length: Any, index: Any = None, parameter: Any = 0
) -> list[Jagged]: ...
def step(columns: Any, length: Any, index: Any = None, parameter: Any = 0) -> Any:
    """Each row of n elements becomes one of `length(n, p)`, whose j-th is its `index(n, p, j)`-th.

    p is `parameter`: one number, or one for each row, and not negative. By default the index is j.
    A step cannot leave its row: an empty row stays empty, a negative length counts as 0, and an
    index outside reads the nearest end. A divisor must be positive, but for an empty row.
    """
    with operation("step", columns, parameter) as lift:
        divisors: list[Size] = []
        n, p, j = (_Term(size, divisors) for size in (LENGTH, PARAMETER, POSITION))
        kept = _size(length(n, p))
        in_length = len(divisors)
        own = RowStep(kept, POSITION if index is None else _size(index(n, p, j)))
        require(own.is_valid, "a step's length cannot depend on the position j")
        group = ColumnGroup(lift, columns)
        group.require_rows()
        given = (for_rows(lift, parameter, "parameter", column) for column in group.columns)
        parameters = [sparse.extent(x, "parameter") for x in given]
        taken = take(group.columns, [own] * len(parameters), parameters)
        for old, new, value in zip(group.columns, taken, parameters, strict=True):
            for at, divisor in enumerate(divisors):
                known = PARAMETER if isinstance(value, Tensor | Expr) else int(value)
                if not ar.at_most(1, written(divisor, LENGTH + 1, known, POSITION)):
                    used = (old if at < in_length else new).rows.lengths > 0
                    _require_positive(divisor, old.rows, value, used)
        return group.result(taken, grown=not own.shrinks)
