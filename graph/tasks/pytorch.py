"""The task in which PyTorch runs one of its operators. It is plain data, and imports it late."""

from __future__ import annotations

import json
import math
import operator
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array, DType, is_on_device
from saturant.graph.errors import AllocationError, ModelError, raised_by
from saturant.graph.ops.lists import Task
from saturant.graph.records import dataclass


def import_torch(purpose: str) -> Any:
    """PyTorch, which is an optional extra."""
    try:
        import torch
    except ImportError as error:
        raise ModelError(
            f"{purpose} needs PyTorch ({error}); install it with `pip install 'saturant[torch]'`"
        ) from None
    return torch


def is_tensor(x: Any) -> bool:
    """Whether it is one of PyTorch's, which this does not import."""
    return "torch" in sys.modules and isinstance(x, sys.modules["torch"].Tensor)


def array_of(tensor: Any) -> Array:
    """A view of a tensor in main memory. PyTorch does not know NumPy's kind of bfloat16."""
    torch = sys.modules["torch"]
    is_brain = tensor.dtype is torch.bfloat16
    array: Array = (tensor.detach().view(torch.int16) if is_brain else tensor).numpy(force=True)
    return array.view(DType.bf16.numpy) if is_brain else array


def on_host(x: Any) -> Any:
    """A copy in main memory of an array that is on a GPU, and anything else as it is."""
    if not is_on_device(x):
        return x
    if is_tensor(x):
        return array_of(x)
    if not hasattr(x, "get"):
        import cupy

        x = cupy.asarray(x)
    return x.get()


def tensor_of(array: Array) -> Any:
    """A view of an array."""
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _TensorMemory:
    """The base of an array that lies in a tensor. `Tensor.numpy` would forbid resizing that."""

    __slots__ = ("__array_interface__", "tensor")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], storage: Any) -> None:
        empty = partial(sys.modules["torch"].empty, dtype=_torch_dtype(dtype), device="cpu")
        try:
            self.tensor = empty(shape) if storage is None else empty(0).set_(storage, 0, shape)
        except RuntimeError as error:
            raise AllocationError(f"cannot allocate an output: {error}") from None
        data = self.tensor.data_ptr(), False
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": data,
        }


@cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _abandoned(earlier: deque[Any], size: int) -> Any:
    """Takes out a storage of this size that nothing else refers to, if there is one."""
    holders, unshared = sys.modules["torch"]._C._storage_Use_Count, object()
    with suppress(IndexError):
        for _ in range(len(earlier)):
            storage = earlier.pop()
            if holders(storage._cdata) > 1 or sys.getrefcount(storage) > sys.getrefcount(unshared):
                earlier.appendleft(storage)
            elif storage.nbytes() == size and storage.resizable() and not storage.is_shared():
                return storage
    return None


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any], earlier: deque[Any]) -> Array:
    """An array in PyTorch's memory, which `own_tensor` then need not copy.

    It reuses that of an `earlier` one if it can, since fresh pages cost more than most kernels.
    """
    memory = _TensorMemory(shape, dtype, _abandoned(earlier, math.prod(shape) * dtype.itemsize))
    earlier.append(memory.tensor.untyped_storage())
    array = np.asarray(memory)
    return array if array.dtype == dtype else array.view(dtype)  # bf16 has no typestr.


def own_tensor(array: Array) -> Any:
    """An output as a tensor whose memory is PyTorch's, since no other can be resized."""
    owner: Any = array.base
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner.tensor if type(owner) is _TensorMemory else tensor_of(array).clone()


@dataclass(frozen=True)
class TorchOperator(Task):
    """An operator's results, and then the arguments that it wrote, which are copies."""

    operator: str
    """Its place under `torch.ops`, which is looked up when it first runs."""
    arguments: str
    """`[args, kwargs]` as JSON. `{"tensor": i}` and `{"number": i}` stand for operand i, and
    `{"name": name}` for one of PyTorch's dtypes, layouts or memory formats."""
    occurrence: str = ""
    """Tells apart the calls of an operator that draws random numbers."""
    device = "torch"

    @property
    def name(self) -> str:
        return self.operator.removesuffix(".default").replace(".", "::", 1)

    def run(self, *operands: Array) -> Sequence[Array]:
        torch, target = self._resolved()
        args, kwargs = self._template
        args = _filled(torch, args, operands)
        kwargs = {name: _filled(torch, x, operands) for name, x in kwargs.items()}
        changed = []
        for at, parameter in enumerate(target._schema.arguments):
            holder, key = (args, at) if at < len(args) else (kwargs, parameter.name)
            is_given = at < len(args) or key in kwargs
            if is_given and parameter.alias_info and parameter.alias_info.is_write:
                holder[key] = None if holder[key] is None else holder[key].clone()
                changed.append(holder[key])
        try:
            with torch.no_grad():
                results = target(*args, **kwargs)
        except Exception as error:  # An operator may raise anything.
            raise raised_by("PyTorch", error) from error
        arrays = _arrays([results, changed])
        return [x.copy() if any(np.may_share_memory(x, y) for y in operands) else x for x in arrays]

    @cached_property
    def _template(self) -> Any:
        return json.loads(self.arguments)

    def _resolved(self) -> tuple[Any, Any]:
        torch = import_torch(f"the operator {self.name}")
        try:
            return torch, operator.attrgetter(self.operator)(torch.ops)
        except AttributeError:
            raise ModelError(
                f"the operator {self.name} is not registered; import the library that defines it"
            ) from None


def _filled(torch: Any, template: Any, operands: Sequence[Array]) -> Any:
    match template:
        case list():
            return [_filled(torch, part, operands) for part in template]
        case {"tensor": position}:
            # PyTorch has no read-only tensors, and none with negative strides.
            return tensor_of(np.require(operands[position], requirements=["C", "A", "W"]))
        case {"number": position}:
            return operands[position].item()
        case {"name": name}:
            return getattr(torch, name)
    return template


def _arrays(result: Any) -> Iterator[Array]:
    if isinstance(result, tuple | list):
        for part in result:
            yield from _arrays(part)
    elif result is not None:
        yield array_of(result) if hasattr(result, "numpy") else np.array(result)
