"""Where NumPy would put a function's result: in an operand's memory, or in new memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturant.frontends.common.updates import Steps, steps_between
from saturant.frontends.numpy.memory.storage import Storage
from saturant.frontends.numpy.memory.strides import C_ORDER, Order, Strided, elementwise_order
from saturant.frontends.numpy.operators import shaping
from saturant.frontends.numpy.values import NumpyValue
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require

#: The functions whose views NumPy does not let anyone write to.
_READ_ONLY = (np.broadcast_to, np.diagonal, np.lib.stride_tricks.sliding_window_view)
#: Those that lay out a result as a ufunc does.
_ELEMENTWISE = (np.clip, np.where)
#: Those that keep the layout of their first argument.
_LIKE = (np.empty_like, np.full_like, np.nan_to_num, np.ones_like, np.sort, np.zeros_like)
#: Those whose result is row-major, whatever their operands are.
_ROW_MAJOR = (np.compress, np.dot, np.repeat, np.take, np.tensordot)
#: Those whose result need not be, even if their operands are.
_IRREGULAR = (np.argwhere, np.einsum, np.unique)


class Residence(NamedTuple):
    """Where an array lies."""

    memory: Storage
    steps: Steps = ()
    is_read_only: bool = False


def layout_of(x: Any) -> Strided:
    if isinstance(x, NumpyValue):
        return x.layout
    return Strided(x.shape, tuple(stride // x.itemsize for stride in x.strides))


def _matrices(operands: Sequence[Any]) -> Iterator[Any]:
    """The arrays with several axes, among some arguments and the items of those that are lists."""
    for operand in operands:
        for x in operand if type(operand) in (list, tuple) else [operand]:
            if isinstance(x, NumpyValue | np.ndarray) and x.ndim > 1:
                yield x


def _is_plain(x: Any) -> bool:
    """Whether it is row-major, as is quickly seen of most arrays."""
    if isinstance(x, NumpyValue):
        return not x.steps and x.memory.order == C_ORDER
    return bool(x.flags.c_contiguous)


def are_row_major(operands: Sequence[Any]) -> bool:
    return all(_is_plain(x) or layout_of(x).order == C_ORDER for x in _matrices(operands))


def new(result: Tensor, order: Order) -> Storage:
    """New memory. An array with one long axis has only one layout."""
    return Storage(order=order if sum(size != 1 for size in result.shape) > 1 else C_ORDER)


def named_order(name: Any, rank: int, like: Any = None) -> Order:
    """What an argument `order` asks for. "K" keeps the layout of another array."""
    require(name in ("C", "F", "K", None), f"order={name!r} is not supported")
    if name == "F":
        return tuple(reversed(range(rank)))
    keeps = name != "C" and isinstance(like, NumpyValue | np.ndarray) and like.ndim == rank
    return layout_of(like).order if keeps else C_ORDER


def of_ufunc(result: Tensor, operands: Sequence[Any], ufunc: np.ufunc | None) -> Storage:
    """The memory of what a ufunc gives, or with None one of its methods."""
    if result.rank < 2 or are_row_major(operands):
        return Storage()
    if ufunc is None or ufunc.signature:
        return new(result, None)
    arrays = (x for x in operands if isinstance(x, NumpyValue | np.ndarray))
    rest = [Strided.packed(np.shape(x), C_ORDER) for x in operands if type(x) in (list, tuple)]
    return new(result, elementwise_order([*map(layout_of, arrays), *rest]))


def view(base: NumpyValue, steps: Steps, is_read_only: bool = False) -> Residence:
    return Residence(base.memory, base.steps + steps, base.is_read_only or is_read_only)


def copy_unless_proven(base: NumpyValue, result: Tensor, order: Order) -> Storage:
    """The memory of what NumPy copies if it must, where it is not proven that it need not.

    An argument is taken to be row-major, but may not be, so a write to its copy is refused too.
    """
    if base.layout.is_exact and not base.memory.is_input:
        return new(result, order)
    return base.memory.perhaps_shared(order if base.layout.is_exact else None)


def of_function(
    function: Any, result: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Residence:
    """Where a function's result lies, given its arguments in order and by name."""
    if function in shaping.VIEWS or (function == np.einsum and len(args) == 2):
        base = args[function == np.einsum]
        if isinstance(base, np.ndarray):
            return Residence(Storage(constant=base, order=None))
        if isinstance(base, NumpyValue) and not base.is_scalar:
            base = base.scope.local(base)
            if (steps := steps_between(base.tensor, result)) is not None:
                return _of_view(function, base, result, steps, kwargs.get("order") or "C")
    if function in _ELEMENTWISE:
        return Residence(of_ufunc(result, args, np.add))
    if function in _LIKE or "order" in kwargs:
        like = args[0] if function in _LIKE else None
        return Residence(new(result, named_order(kwargs.get("order"), result.rank, like)))
    is_regular = function not in _IRREGULAR and are_row_major(args)
    return Residence(new(result, C_ORDER if is_regular or function in _ROW_MAJOR else None))


def _of_view(
    function: Any, base: NumpyValue, result: Tensor, steps: Steps, order: str
) -> Residence:
    if function not in (np.ravel, np.reshape):
        return view(base, steps, function in _READ_ONLY)
    layout, shape = base.layout, result.shape
    if order == "F":
        layout, shape = layout.transposed, shape[::-1]
    if layout.is_contiguous if function == np.ravel else layout.reshaped(shape):
        return view(base, steps)
    return Residence(copy_unless_proven(base, result, named_order(order, result.rank)))
