"""The operators that no converter translates.

PyTorch runs one between stages, unless the user gave a NumPy function for it. That is traced into
the program's own graph.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from saturant.frontends.numpy.memory.storage import Storage
from saturant.frontends.numpy.tracer import Tracer, traced_size
from saturant.frontends.numpy.tracing import run_traced
from saturant.frontends.numpy.values import NumpyValue, TraceScope
from saturant.frontends.torch import formulas, mutation, scalars
from saturant.frontends.torch.call import AtenCall, dtype_of
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size, format_shape
from saturant.graph.tasks.pytorch import TorchOperator
from saturant.graph.types import TensorType

#: The guess at a size that an operator of unknown meaning works out, if it has no operand's.
_TYPICAL = 128
_SCALARS: Mapping[DType, Any] = {
    DType.bool: bool | torch.SymBool,
    DType.i64: int | torch.SymInt,
    DType.f64: float | torch.SymFloat,
}


def _leaves(nest: Any) -> list[Any]:
    """The results of an operator, in order."""
    if isinstance(nest, tuple | list):
        return [leaf for part in nest for leaf in _leaves(part)]
    return [] if nest is None else [nest]


def _nested(traced: Any, take: Callable[[Any], Any]) -> Any:
    """The nest of an operator's results, with what `take` makes of each."""
    if isinstance(traced, tuple | list):
        return [_nested(part, take) for part in traced]
    return None if traced is None else take(traced)


def scalar_dtype(traced: Any) -> DType:
    """The dtype that holds a result which is no tensor."""
    for dtype, kinds in _SCALARS.items():
        if isinstance(traced, kinds):
            return dtype
    raise ModelError(f"a result of type {type(traced).__name__} is not supported")


def _described(call: AtenCall, x: Any, operands: list[Tensor]) -> Any:
    """An argument in JSON's types. What is known only in a call joins the operands."""
    if isinstance(x, tuple | list):
        return [_described(call, part, operands) for part in x]
    if isinstance(x, Tensor | Expr | scalars.Number):
        operands.append(x if isinstance(x, Tensor) else scalars.as_tensor(call.builder, x))
        return {"tensor" if isinstance(x, Tensor) else "number": len(operands) - 1}
    if isinstance(x, torch.dtype | torch.layout | torch.memory_format):
        return {"name": str(x).removeprefix("torch.")}
    if isinstance(x, torch.device):
        return "cpu"
    plain = x is None or isinstance(x, bool | int | float | str)
    require(plain, f"an argument of type {type(x).__name__} is not supported")
    return x


def _require_row_major(node: Any) -> None:
    traced = node.args[0].meta["val"]
    is_plain = traced.is_contiguous() and formulas.expression(traced.storage_offset()) == 0
    require(is_plain, "it reads its operand's memory, which must then be contiguous")


def types_of(
    traced: Any,
    operands: Sequence[Tensor],
    symbols: Mapping[str, Size],
    unknown: Callable[[Size], Size],
) -> list[TensorType]:
    """The types that the trace has for a task's results, as `Builder.host` asks for them."""
    guess = next((x.shape[0] for x in operands if x.rank), _TYPICAL)
    found: dict[Any, Size] = {}

    def size_of(dimension: Any) -> Size:
        size, formula = formulas.known_size(dimension, symbols), formulas.expression(dimension)
        if size is None and formula not in found:
            found[formula] = unknown(guess)
        return found[formula] if size is None else size

    return [
        TensorType(dtype_of(x.dtype), tuple(map(size_of, x.shape)))
        if isinstance(x, torch.Tensor)
        else TensorType(scalar_dtype(x), ())
        for x in _leaves(traced)
    ]


def to_pytorch(
    call: AtenCall, args: Sequence[Any], kwargs: Mapping[str, Any], symbols: Mapping[str, Size]
) -> tuple[Any, list[Tensor]]:
    """The results of a node, and the new values of the arguments that it writes."""
    node, operands = call.node, list[Tensor]()
    if node.target._schema.name.startswith("aten::as_strided"):
        _require_row_major(node)
    keywords = {name: _described(call, x, operands) for name, x in kwargs.items()}
    arguments = json.dumps([_described(call, args, operands), keywords])
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    task = TorchOperator(str(node.target), arguments, call.builder.source if is_random else "")
    traced, changed = node.meta.get("val"), [x.meta["val"] for x in mutation.written(node)]
    results = partial(types_of, [traced, changed], operands, symbols)
    nodes = iter(call.builder.host(task, [x.node for x in operands], results))

    def take(x: Any) -> Any:
        tensor = Tensor(call.builder, next(nodes))
        return tensor if isinstance(x, torch.Tensor) else scalars.item(tensor)

    return _nested(traced, take), _nested(changed, take)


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
        return scalars.item(scope.tensor(given, scalar_dtype(traced).numpy))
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


def to_function(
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
        given = _leaves(run_traced(function, _argument(scope, args), keywords))
        count = len(_leaves(traced))
        require(len(given) == count, f"its function returned {len(given)} arrays, not {count}")
        results = iter(given)
        return _nested(traced, lambda x: _result(scope, next(results), x, symbols))
    finally:
        scope.is_open = False
