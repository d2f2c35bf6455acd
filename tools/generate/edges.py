"""A step of a drawn program whose values land exactly where its result jumps.

Elsewhere a result has room for rounding, and a floor of it could be either neighbour. Here the
arithmetic is arranged to give whole numbers, so the only right result is the reference's.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from saturant.graph.dtypes import FLOATS, Array, DType
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import Shape, evaluate_shape
from saturant.tools.generate import arrays
from saturant.tools.generate.draft import Draft

#: Multiplying by the reciprocals of these misses some whole quotients, in f32 or in f64.
_DIVISORS = (49, 60, 41, 47, 55, 98, 103, 3)
_LARGEST = 12

_Form = Callable[[Draft, int, int], int]


def _quotient(d: Draft, x: int, c: int) -> int:
    return d.apply("Div", x, d.number(c, x))


def _quotient_by_table(d: Draft, x: int, c: int) -> int:
    """Each of two copies has a divisor of its own."""
    divisors = d.constant(np.array([c, -c], d.dtype(x).numpy))
    return d.apply("Div", d.reshape(x, (*d.shape(x), 1)), divisors)


def _transposed_quotient(d: Draft, x: int, c: int) -> int:
    return _quotient(d, d.add(named.Transpose(tuple(range(d.type(x).rank))[::-1]), x), c)


def _scaled_twice(d: Draft, x: int, c: int) -> int:
    return d.apply("Mul", d.apply("Mul", x, d.number(10 / c, x)), d.number(0.1, x))


def _sum_of_quotients(d: Draft, x: int, c: int) -> int:
    parts = d.apply("Add", x, d.number(1, x)), d.number(-1, x)
    return d.apply("Add", *(_quotient(d, part, c) for part in parts))


def _multiply_add(d: Draft, x: int, c: int) -> int:
    return d.apply("Add", d.apply("Mul", x, d.number(1 / c, x)), d.number(-_LARGEST // 2, x))


def _mean(d: Draft, x: int, c: int) -> int:
    """Of c terms, all 0 but one."""
    is_first = d.apply("Equal", d.iota(c), d.splat(0, DType.i64))
    terms = d.apply("Where", is_first, d.reshape(x, (*d.shape(x), 1)), d.number(0, x))
    return d.add(named.ReduceMean((d.type(x).rank,)), terms)


def _product(d: Draft, x: int, c: int) -> int:
    """With whole weights, which add up alike in any order."""
    weights = d.constant(np.array([[1, 2, -1]], d.dtype(x).numpy))
    return d.add(named.MatMul(), _quotient(d, d.reshape(x, (1, *d.shape(x), 1)), c), weights)


_FORMS: list[_Form] = [
    _quotient,
    _quotient_by_table,
    _transposed_quotient,
    _scaled_twice,
    _sum_of_quotients,
    _multiply_add,
    _mean,
    _product,
]


def _consumer(d: Draft, y: int) -> int:
    """A rounding, a cast, a comparison, an index or a cancellation."""
    kind, whole = d.choose(["rounding", "cast", "comparison", "index", "Sub"]), d.between(1, 8)
    if kind == "rounding":
        return d.apply(d.choose(["Floor", "Ceil", "Trunc"]), y)
    if kind == "comparison":
        return d.apply(d.choose(["Equal", "Less", "GreaterOrEqual"]), y, d.number(whole, y))
    if kind == "Sub" and d.nodes[y].op.name != "MatMul":
        return d.apply("Sub", y, d.number(whole, y))
    if kind == "index":
        table = d.constant(np.arange(4 * _LARGEST, dtype=np.int32))
        return d.add(core.Gather(0), table, d.cast(y, DType.i64))
    return d.cast(y, DType.i32)


def on_edge(d: Draft, like: int) -> int:
    """Takes a new input of whole multiples, with the shape of `like`, to the edge of a step."""
    dtype, c = d.draw(arrays.dtypes(FLOATS)), d.choose(_DIVISORS)
    random = np.random.default_rng(d.between(0, 255))

    def multiples(binding: int, shape: Shape) -> Array:
        return np.asarray(c * random.integers(0, _LARGEST, evaluate_shape(shape, {})), dtype.numpy)

    x = d.variable(dtype, d.shape(like), multiples)
    result = _consumer(d, d.choose(_FORMS)(d, x, c))
    d.settle(result, as_written=True)
    if d.chance(3):  # The same arithmetic may be free to round otherwise for another user.
        d.attempt(lambda d, x: d.choose(_FORMS)(d, x, c), x)
    return result
