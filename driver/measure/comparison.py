"""When two arrays count as equal.

No fixed tolerance suits both a deep model and one addition. So the reference is run a few more
times with every rounding disturbed, and each element may be off by a multiple of how far it moved.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from saturant.graph.dtypes import FLOATS, Array
from saturant.graph.errors import InputError, OptionError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import interpret
from saturant.graph.ops import core, jagged, lines, named
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.records import dataclass
from saturant.graph.tasks.control_flow import with_bodies

#: The default relative tolerance, in multiples of the dtype's epsilon.
_EPSILONS = 16
#: The default absolute tolerance, in multiples of how far rounding moves an element.
_SPREADS = 8
#: How much wider both are under `math="fast"`.
_FAST = 256
_DISTURBED_RUNS = 3
_FEW_BITS = 8
_FOLDS = (core.Reduce, jagged.Pool, jagged.Scan)

#: The kinds of operation that only move elements, and the functions that are exact.
_MOVING = ("view", "copy", "encode", "gather", "sort")
_UNROUNDED = {"Relu", "BitCast", lines.REPLACE}
_UNROUNDED |= {name for name, function in FUNCTIONS.items() if not function.ulps}

#: Computes, when asked, how far rounding can move each element.
Spread = Callable[[], Array]


@dataclass(frozen=True)
class Difference:
    """How an array differs from the expected one."""

    max_abs: float
    max_rel: float
    """Relative to the largest finite magnitude that is expected."""
    wrong: int
    """How many elements are out of tolerance. The rest of the fields describe the first."""
    index: tuple[int, ...] = ()
    actual: Any = None
    expected: Any = None


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * |expected|`. None is the default for either.

    NaN equals only NaN, and an infinity only itself. Integers get no more than the spread.
    """

    rtol: float | None = None
    atol: float | None = None
    math: str = "rounding"

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, Real) and 0 <= value < math.inf):
                raise OptionError(f"{name} must be a finite number from 0 up, not {value!r}")

    def compare(self, actual: Array, expected: Array, spread: Spread) -> Difference:
        """Of arrays with one shape and dtype."""
        error = distance(actual, expected)
        size = np.where(np.isfinite(expected), np.abs(expected.astype(float)), 0)
        allowed = np.zeros(expected.shape)
        width = _FAST if self.math == "fast" else 1
        if is_float := expected.dtype.kind == "f":
            default = _EPSILONS * width * float(np.finfo(expected.dtype).eps)
            allowed = (default if self.rtol is None else self.rtol) * size + (self.atol or 0)
        if self.atol is None and (error > allowed).any():
            moved = spread()
            # A few runs can leave an element still by chance, so it also gets the typical spread.
            typical = np.median(moved[moved > 0]) if is_float and moved.any() else 0
            allowed = allowed + (_SPREADS * width * (moved + typical) if is_float else moved)
        return difference(actual, expected, (error > allowed) | np.isinf(error))


def distance(a: Array, b: Array) -> Array:
    """|a - b| in f64. It is infinite where they differ and either is not finite."""
    with np.errstate(all="ignore"):
        apart = np.abs(a.astype(float) - b.astype(float))
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.maximum(apart, 1))
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(apart), np.inf, apart))


def difference(actual: Array, expected: Array, wrong: Array) -> Difference:
    """The summary of a comparison in which these elements were wrong."""
    worst = float(distance(actual, expected).max(initial=0))
    scale = float(np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0))
    found = Difference(worst, worst / scale if scale else math.inf if worst else 0.0, 0)
    if not wrong.any():
        return found
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    return replace(
        found, wrong=int(wrong.sum()), index=at, actual=actual[at], expected=expected[at]
    )


def disturb(x: Array, random: np.random.Generator, epsilons: float = 1) -> Array:
    """x with each float moved by about so many roundings.

    A number with few digits, such as the 1 of a mask, was not rounded and stays as it is.
    """
    if x.dtype.kind != "f":
        return x
    noise = random.uniform(-2, 2, x.shape) * (epsilons * float(np.finfo(x.dtype).eps))
    with np.errstate(all="ignore"):
        moved = np.asarray(x * (1 + noise), x.dtype)
        digits = np.frexp(x)[0] * 2**_FEW_BITS
    return np.where(np.isfinite(moved) & (digits != np.rint(digits)), moved, x)


def spread_of(
    run: Callable[[np.random.Generator], Sequence[Array]], base: Sequence[Array]
) -> list[Array]:
    """How far each element moves from `base` in a few disturbed runs."""
    spreads = [np.zeros(x.shape) for x in base]
    for seed in range(_DISTURBED_RUNS):
        try:
            results = run(np.random.default_rng(seed))
        except InputError:  # An index that is computed from floats has left its table.
            continue
        for at, (x, y) in enumerate(zip(results, base, strict=True)):
            moved = distance(x, y) if x.shape == y.shape else np.zeros(y.shape)
            spreads[at] = np.maximum(spreads[at], np.where(np.isinf(moved), 0, moved))
    return spreads


@dataclass(frozen=True)
class _Disturbed(Op):
    """An operation whose result, and operands other than constants, are rounded at random."""

    op: Op
    is_constant: tuple[bool, ...]
    random: np.random.Generator

    def symbols(self) -> set[str]:
        return self.op.symbols()

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        pairs = zip(operands, self.is_constant, strict=True)
        moved = [x if fixed else disturb(x, self.random) for x, fixed in pairs]
        result = np.asarray(self.op.evaluate(symbols, *moved))
        if isinstance(self.op, named.Gelu | named.GeluTanh):  # 1 + erf(x) cancels.
            result = result + np.nan_to_num(moved[0] - operands[0])
        terms = max(x.size for x in operands) / max(result.size, 1)
        return disturb(result, self.random, max(1, math.sqrt(terms) / 8))


def _disturbed(graph: Graph, random: np.random.Generator) -> Graph:
    constant: list[bool] = []
    nodes = []
    for node in graph.nodes:
        fixed = tuple(constant[x] for x in node.inputs)
        constant.append(all(fixed) and not isinstance(node.op, core.Input))
        name = node.op.function if isinstance(node.op, _FOLDS) else node.op.name
        name = node.op.reduction if isinstance(node.op, lines.Scatter) else name
        computes = node.inputs and node.op.kind not in _MOVING
        rounds = computes and node.type.dtype in FLOATS and name not in _UNROUNDED
        nodes.append(replace(node, op=_Disturbed(node.op, fixed, random)) if rounds else node)
    disturbed = replace(graph, nodes=tuple(nodes))
    return with_bodies(disturbed, lambda body: replace(body, graph=_disturbed(body.graph, random)))


class Reference:
    """Some of a graph's values, with their spreads, which are computed only if they are needed."""

    def __init__(
        self,
        graph: Graph,
        roots: Sequence[int],
        inputs: Sequence[Array],
        symbols: Mapping[str, int],
    ) -> None:
        self.values = interpret(graph, roots, inputs, symbols)

        def run(random: np.random.Generator) -> list[Array]:
            return interpret(_disturbed(graph, random), roots, inputs, symbols)

        self.spreads = cache(lambda: spread_of(run, self.values))

    def compare(self, number: int, actual: Array, tolerance: Tolerance) -> Difference:
        """How `actual` differs from the value of the root with this number."""
        return tolerance.compare(actual, self.values[number], lambda: self.spreads()[number])
