"""Has NumPy run a function that has no translation, as a task.

To learn the types of its results, it is first run on arrays of made-up numbers.
"""

from __future__ import annotations

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from saturant.frontends.common import tasks
from saturant.frontends.numpy.values import NumpyValue, TraceScope, size_of
from saturant.graph.dtypes import ANY_FLOATS, Array, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size, evaluate, evaluate_shape, symbols_of
from saturant.graph.tasks.numpy_calls import COUNTED, UFUNC_HOMES, NumpyCall, items_of
from saturant.graph.types import TensorType

#: The sizes that symbols are given in the trials.
_TRIAL_SIZES = (2, 9, 40)


def ufunc_name(ufunc: np.ufunc, method: str) -> str:
    """What a task calls one of a ufunc's methods."""
    for home in UFUNC_HOMES:
        if getattr(sys.modules.get(home), ufunc.__name__, None) is ufunc:
            return f"{home}.{ufunc.__name__}.{method}".removesuffix(".__call__")
    raise ModelError("it is not supported; write it with NumPy's or SciPy's ufuncs")


class _Call:
    """A call's arguments, as a task and its operands."""

    def __init__(
        self, scope: TraceScope, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._scope = scope
        self.operands: list[Tensor] = []
        self._known: list[Array | Size | None] = []
        """For each, the constant or the size that it is."""
        keywords = {key: self._written(x) for key, x in kwargs.items()}
        self.task = NumpyCall(name, json.dumps([self._written(list(args)), keywords]))
        sizes = [size for x in self.operands for size in x.shape]
        sizes += [x for x in self._known if not isinstance(x, np.ndarray | None)]
        self.sizes = list(dict.fromkeys(sizes))

    def _written(self, x: Any) -> Any:
        if isinstance(x, NumpyValue):
            kind = "number" if x.weak else "scalar" if x.is_scalar else "array"
            return {kind: self._operand(x, None if x.expr is None else size_of(x))}
        if isinstance(x, np.ndarray | np.generic):
            return {
                "array" if isinstance(x, np.ndarray) else "scalar": self._operand(x, np.array(x))
            }
        if isinstance(x, list | range | tuple):
            items = [self._written(item) for item in x]
            return {"tuple": items} if isinstance(x, tuple) else items
        if isinstance(x, slice):
            return {"slice": self._written([x.start, x.stop, x.step])}
        if isinstance(x, np.dtype | type):
            return {"dtype": DType.of(np.dtype(x)).value}
        is_plain = isinstance(x, int | float | str | None)
        require(is_plain, f"a {type(x).__name__} is not supported as its argument")
        return x

    def _operand(self, x: Any, known: Array | Size | None) -> int:
        self.operands.append(self._scope.tensor(x))
        self._known.append(known)
        return len(self.operands) - 1

    def _valuations(self) -> Iterator[dict[str, int]]:
        """Sizes for the symbols: all different, and all alike in case they must be."""
        names = sorted(symbols_of(*self.sizes))
        if not names:
            yield {}
            return
        yield dict.fromkeys(names, 1)
        fixed = sorted({size for size in self.sizes if isinstance(size, int) and size > 1})
        for base in dict.fromkeys([*_TRIAL_SIZES, *fixed]):
            yield dict.fromkeys(names, base)
            if len(names) > 1:
                yield {name: base + at for at, name in enumerate(names)}
                yield {name: base + at for at, name in enumerate(reversed(names))}

    def _made_up(self, symbols: Mapping[str, int], is_varied: bool) -> Iterator[Array]:
        for x, known in zip(self.operands, self._known, strict=True):
            if known is None:
                yield _harmless(evaluate_shape(x.shape, symbols), x.dtype.numpy, is_varied)
            else:
                yield known if isinstance(known, np.ndarray) else np.array(evaluate(known, symbols))

    def trials(self) -> list[tuple[dict[str, int], Any]]:
        """What the function returns, for each choice of sizes and of integers that it takes."""
        found, problems = [], []
        pairs = zip(self.operands, self._known, strict=True)
        has_integers = any(known is None and x.dtype not in ANY_FLOATS for x, known in pairs)
        for symbols, is_varied in product(self._valuations(), (False, True)[: 1 + has_integers]):
            try:
                with warnings.catch_warnings(action="ignore"):
                    found.append((symbols, self.task.call([*self._made_up(symbols, is_varied)])))
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                problems.append(f"NumPy raised {type(error).__name__}: {error}")
        require(len(found) > 0, "".join(problems[-1:]))
        return found


def _harmless(shape: tuple[int, ...], dtype: np.dtype[Any], is_varied: bool) -> Array:
    """Rising positive floats, or else zeros and perhaps ones. A square matrix is invertible."""
    count = math.prod(shape)
    places = np.arange(1, count + 1).reshape(shape)
    x = places % 2 * is_varied if dtype.kind in "biu" else places / (count + 1)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        x = x + np.eye(shape[-1]) * (shape[-1] if dtype.kind == "f" else 1)
    return np.array(x).astype(dtype)


def run(
    scope: TraceScope,
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    wrap: Callable[[Tensor, Any], Any],
) -> Any:
    """The function's results. `wrap` makes each of a tensor and of what NumPy gave in its place."""
    call = _Call(scope, name, args, kwargs)
    trials = call.trials()
    found = [(symbols, list(map(np.asarray, items_of(result)))) for symbols, result in trials]
    examples = found[-1][1]
    ranks = [x.ndim for x in examples]  # Some functions drop an axis of size 1.
    found = [(symbols, xs) for symbols, xs in found if [x.ndim for x in xs] == ranks]
    counted = range(len(examples))[COUNTED.get(name, slice(0))]

    def size(at: int, axis: int, unknown: Callable[[Size], Size]) -> Size:
        """An operand's size or a number that every trial agrees with, or else a count."""
        last = examples[at].shape[axis]
        for guess in () if at in counted else (last, *call.sizes):
            if all(evaluate(guess, symbols) == xs[at].shape[axis] for symbols, xs in found):
                return guess
        return unknown(last)

    def types(unknown: Callable[[Size], Size]) -> list[TensorType]:
        return [
            TensorType(DType.of(x.dtype), tuple(size(at, axis, unknown) for axis in range(x.ndim)))
            for at, x in enumerate(examples)
        ]

    tensors = iter(tasks.run(call.task, call.operands, types))

    def nested(x: Any) -> Any:
        if not isinstance(x, tuple | list):
            return wrap(next(tensors), x)
        return getattr(type(x), "_make", type(x))(map(nested, x))

    return nested(trials[-1][1])
