"""Stands in for onnxruntime's `IOBinding`: the inputs and outputs of a call, given beforehand."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, OptionError
from saturant.runtime.calling import unknown_name


class IOBinding:
    """Binds memory of the CPU's. It is read or written at each run, so it must stay alive."""

    def __init__(self, session: Any) -> None:
        inputs = (*session.get_inputs(), *session.get_overridable_initializers())
        self._names = {
            "input": [x.name for x in inputs],
            "output": [x.name for x in session.get_outputs()],
        }
        self._inputs: dict[str, Array] = {}
        self._outputs: dict[str, Array | None] = {}
        self._results: list[Array] = []
        self._owners: dict[tuple[str, str], Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[self._known("input", name)] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no address, each run allocates the output."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[self._known("output", name)] = None
        elif element_type is None or shape is None:
            raise OptionError(f"the output {name!r} has an address, so it needs a type and a shape")
        else:
            self._outputs[self._known("output", name)] = _array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self.bind_input(name, *_described(ortvalue))
        self._owners["input", name] = ortvalue

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        self.bind_output(name, *_described(ortvalue))
        self._owners["output", name] = ortvalue

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """A run is over when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def copy_outputs_to_cpu(self) -> list[Array]:
        """The last run's outputs, in the order in which they were bound."""
        return [x.copy() for x in self._results]

    def get_outputs(self) -> list[Any]:
        """The same as onnxruntime's `OrtValue`s, with no copy."""
        return as_ort_values(self._results)

    def run(self, run: Callable[[list[str], Mapping[str, Array]], list[Array]]) -> None:
        """Call a session's `run`, and put the results where they were bound."""
        if not self._outputs:
            raise InputError("no output is bound")
        results = dict(zip(self._outputs, run([*self._outputs], self._inputs), strict=True))
        bound = {name: x for name, x in self._outputs.items() if x is not None}
        for name, place in bound.items():
            if (x := results[name]).shape != place.shape or x.dtype != place.dtype:
                raise InputError(
                    f"the output {name!r} is {x.dtype}{list(x.shape)}, "
                    f"but was bound as {place.dtype}{list(place.shape)}"
                )
        for name, place in bound.items():
            place[...] = results[name]
        self._results = list((results | bound).values())

    def _known(self, kind: str, name: str) -> str:
        if name not in self._names[kind]:
            raise unknown_name(kind, name, self._names[kind])
        return name


def as_ort_values(arrays: Sequence[Array]) -> list[Any]:
    from onnxruntime import OrtValue

    return list(map(OrtValue.ortvalue_from_numpy, arrays))


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise OptionError(f"only memory of the CPU's can be bound, not of {device_type!r}")


def _described(value: Any) -> tuple[str, int, int, list[int], int]:
    return value.device_name(), 0, value.element_type(), value.shape(), value.data_ptr()


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """The type is NumPy's, or ONNX's number."""
    if isinstance(element_type, int):
        import onnx

        element_type = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    size = math.prod(shape) * np.dtype(element_type).itemsize
    if min(shape, default=0) < 0 or (size and not address):
        raise InputError(f"there is no tensor of shape {list(shape)} at the address {address}")
    memory = (ctypes.c_char * size).from_address(address) if size else None
    return np.ndarray(tuple(shape), element_type, memory)
