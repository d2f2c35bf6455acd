"""The task in which NumPy runs one of its own functions.

A saved program names the function. So that a file can make nothing else run, only the functions
that are listed here, and ufuncs, are ever looked up. None of them touches a file or calls back.
"""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import ModelError, raised_by
from saturant.graph.ops.lists import Task
from saturant.graph.records import dataclass

#: These give new arrays, whose types follow from those of their arguments.
_SHAPED = """
    all amax amin angle any argpartition array_equiv block choose corrcoef cov cross cumulative_prod
    cumulative_sum delete diagflat ediff1d fix geomspace gradient histogram2d histogramdd i0 insert
    interp iscomplex isneginf isposinf isreal kron lexsort linspace logspace max mean min nanmax
    nanmean nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar packbits pad partition
    percentile polyadd polyder polyfit polyint polysub polyval prod quantile ravel_multi_index
    resize sinc std sum trapezoid unpackbits unravel_index unwrap vander var
    fft.fftshift fft.hfft fft.ifftshift fft.irfft fft.irfft2 fft.irfftn
    linalg.cholesky linalg.cond linalg.cross linalg.det linalg.eigh linalg.eigvalsh linalg.inv
    linalg.matrix_norm linalg.matrix_power linalg.matrix_rank linalg.multi_dot linalg.norm
    linalg.pinv linalg.qr linalg.slogdet linalg.solve linalg.svd linalg.svdvals linalg.tensordot
    linalg.tensorinv linalg.tensorsolve linalg.trace linalg.vecdot linalg.vector_norm
"""
#: For each function whose results' sizes may depend on the data, those results.
COUNTED = {
    **{
        f"numpy.{name}": slice(None)
        for name in (
            "histogram",
            "histogram_bin_edges",
            "intersect1d",
            "polymul",
            "setdiff1d",
            "setxor1d",
            "union1d",
            "unique_counts",
            "unique_values",
        )
    },
    "numpy.linalg.lstsq": slice(1, 2),
}
FUNCTION_NAMES = frozenset({*(f"numpy.{name}" for name in _SHAPED.split()), *COUNTED})

#: The modules whose ufuncs may be called, and their methods that write to no operand.
UFUNC_HOMES = ("numpy", "scipy.special")
UFUNC_METHODS = ("accumulate", "outer", "reduce", "reduceat")


def resolve(name: str) -> Callable[..., Any]:
    """The function of this name, if a task may run it."""
    path, _, last = name.rpartition(".")
    if name in FUNCTION_NAMES:
        found = getattr(importlib.import_module(path), last, None)
    else:
        method = last if last in UFUNC_METHODS else "__call__"
        home, _, own = (path if last in UFUNC_METHODS else name).rpartition(".")
        try:
            ufunc = vars(importlib.import_module(home)).get(own) if home in UFUNC_HOMES else None
        except ImportError as error:
            raise ModelError(f"the task {name} needs a library: {error}") from None
        found = getattr(ufunc, method) if isinstance(ufunc, np.ufunc) else None
    if not callable(found):
        raise ModelError(f"{name!r} is not one of the functions that a program may call")
    return cast(Callable[..., Any], found)


@dataclass(frozen=True)
class NumpyCall(Task):
    """The arrays and numbers that a function returns, in order."""

    function: str
    """Its full name, such as `numpy.linalg.solve` or `numpy.add.reduceat`."""
    arguments: str
    """`[args, kwargs]` as JSON. `{"array": i}`, `{"scalar": i}` and `{"number": i}` stand for
    operand i, and `{"tuple": items}`, `{"slice": items}` and `{"dtype": name}` for those."""

    @property
    def name(self) -> str:
        return self.function.removeprefix("numpy.")

    def call(self, operands: Sequence[Array]) -> Any:
        """What the function returns. It cannot write to an operand."""
        function, (args, kwargs) = self._parsed
        views = [np.asarray(x).view() for x in operands]
        for view in views:
            view.flags.writeable = False
        with np.errstate(all="ignore"):
            keywords = {name: _filled(x, views) for name, x in kwargs.items()}
            return function(*_filled(args, views), **keywords)

    def run(self, *operands: Array) -> Sequence[Array]:
        try:
            results = list(map(np.asarray, items_of(self.call(operands))))
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise raised_by(self.function, error) from None
        return [
            x.copy() if any(np.may_share_memory(x, y) for y in operands) else x for x in results
        ]

    @cached_property
    def _parsed(self) -> tuple[Callable[..., Any], Any]:
        return resolve(self.function), json.loads(self.arguments)


def items_of(result: Any) -> Iterator[Any]:
    """What a function's nested results hold."""
    if isinstance(result, tuple | list):
        for part in result:
            yield from items_of(part)
    else:
        yield result


def _filled(template: Any, operands: Sequence[Array]) -> Any:
    match template:
        case list():
            return [_filled(part, operands) for part in template]
        case {"array": position}:
            return operands[position]
        case {"scalar": position}:
            return operands[position][()]
        case {"number": position}:
            return operands[position].item()
        case {"tuple": items}:
            return tuple(_filled(items, operands))
        case {"slice": items}:
            return slice(*_filled(items, operands))
        case {"dtype": name}:
            return DType(name).numpy
    return template
