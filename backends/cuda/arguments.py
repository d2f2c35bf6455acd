"""The arguments of a call, each of which is on the host or on the device."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from saturant.backends.binding import Binder
from saturant.backends.cuda.formulas import Formulas, formulas
from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError, InputError

Shapes = Sequence[tuple[int, ...]]


def interface(array: Any) -> tuple[int, tuple[int, ...], str]:
    """The address, the shape and the type string of a device array."""
    fields = array.__cuda_array_interface__
    return fields["data"][0], tuple(fields["shape"]), fields["typestr"]


class DeviceBinder(Binder):
    """It tests sizes by formulas, and leaves it to its base to word what fails."""

    def on_host(self, arrays: Sequence[Any], on_device: Container[int]) -> list[Array]:
        """The arguments, converted. An empty array stands for each that is on the device."""
        if len(arrays) == len(self._dtypes):
            arrays = [self._empty[at] if at in on_device else x for at, x in enumerate(arrays)]
        return self.convert(arrays)

    @cached_property
    def _empty(self) -> list[Array]:
        return [np.empty(0, dtype) for dtype in self._dtypes]

    def locate(self, position: int, array: Any) -> tuple[int, tuple[int, ...]]:
        """The address and the shape of an argument that is on the device."""
        (address, shape, found), dtype = interface(array), self._dtypes[position]
        if found != dtype.str:
            name = self._input(position)
            raise InputError(f"{name} must have dtype {dtype}, but has dtype {array.dtype}")
        if address % dtype.itemsize:
            raise InputError(f"{self._input(position)} is not aligned for its dtype {dtype}")
        return address, shape

    @cached_property
    def _input_sizes(self) -> Formulas:
        return formulas(size for type in self._types for size in type.shape)

    def symbols(self, shapes: Shapes) -> dict[str, int]:
        """The symbols' values, with which the inputs' shapes must agree."""
        if any(len(shape) != type.rank for shape, type in zip(shapes, self._types, strict=True)):
            self.refuse(shapes, {})
        symbols = {name: shapes[at][axis] for name, (at, axis) in self._origins.items()}
        if self._input_sizes(symbols) != [size for shape in shapes for size in shape]:
            self.refuse(shapes, {})
        return symbols

    def refuse(self, shapes: Shapes, symbols: Mapping[str, int]) -> NoReturn:
        """Find the condition that failed, and word it."""
        self.require_counts({**self.solve(shapes).symbols, **symbols})
        raise AllocationError("the program's sizes overflow 64 bits")
