"""Traces the NumPy function that a user gave for an operator, into the program's own graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from saturant.frontends.common.tensor import Tensor
from saturant.frontends.numpy.tracer import Tracer, traced_size
from saturant.frontends.numpy.tracing import run_traced
from saturant.frontends.numpy.values import NumpyValue, Storage, TraceScope
from saturant.frontends.torch import fallback, formulas, scalars
from saturant.frontends.torch.call import AtenCall, dtype_of
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size, format_shape


def _argument(scope: TraceScope, x: Any) -> Any:
    if isinstance(x, tuple | list):
        return [_argument(scope, part) for part in x]
    if isinstance(x, Tensor):
        return Tracer(scope, x, Storage(is_input=True))
    if isinstance(x, scalars.Number):
        size = x.size if isinstance(x.size, Expr) else None
        return Tracer(scope, x.tensor, weak=True, expr=size)
    if isinstance(x, torch.dtype):
        return dtype_of(x).numpy
    return traced_size(scope, x) if isinstance(x, Expr) else x


def _result(scope: TraceScope, given: Any, traced: Any, symbols: Mapping[str, Size]) -> Any:
    """One of the function's results, which must be what export recorded for the operator."""
    if not isinstance(traced, torch.Tensor):
        if isinstance(given, NumpyValue) and given.expr is not None:
            return given.expr
        return scalars.item(scope.tensor(given, fallback.scalar_dtype(traced).numpy))
    x, dtype = scope.tensor(given), dtype_of(traced.dtype)
    require(
        x.dtype is dtype and x.rank == traced.ndim,
        f"its function returned {x.dtype.value}{format_shape(x.shape)}, but the operator gives "
        f"{dtype.value} of rank {traced.ndim}",
    )
    for axis, dimension in enumerate(traced.shape):
        if (size := formulas.known_size(dimension, symbols)) is not None:
            x.builder.require_equal(x.shape[axis], size)
    return x


def apply(
    call: AtenCall,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    symbols: Mapping[str, Size],
) -> Any:
    """The results of a node, by a function that takes and returns what its operator does."""
    scope, traced = TraceScope(), call.node.meta["val"]
    scope.builder = call.builder
    keywords = {name: _argument(scope, x) for name, x in kwargs.items()}
    try:
        given = fallback.leaves(run_traced(function, _argument(scope, args), keywords))
        count = len(fallback.leaves(traced))
        require(len(given) == count, f"its function returned {len(given)} arrays, not {count}")
        results = iter(given)
        return fallback.nested(traced, lambda x: _result(scope, next(results), x, symbols))
    finally:
        scope.is_open = False
