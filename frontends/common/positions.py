"""Reads the integers that a program makes from ranges and sizes as formulas in their own index.

An exporter writes `x[:, 2:5] = y` as a tensor of every element's coordinates, which it builds by
broadcasting and joining ranges, or else stores whole.
"""

from __future__ import annotations

import operator
from functools import cache

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, total
from saturant.graph.sizes.maps import IndexMap, shape_index

_ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
#: The most operations that are looked through.
_DEPTH = 24
#: An index is given up at this many characters: nested reshapes can double it at each step.
_LONGEST_TEXT = 400


def formula_of(x: Tensor) -> Size | None:
    """Each element of an i64 tensor in terms of `shape_index(x.shape)`, if that is known."""
    builder = x.builder

    @cache
    def element(at: int, index: Shape, depth: int) -> Size | None:
        node = builder.nodes[at]
        if node.type.dtype is not DType.i64 or depth == 0 or len(repr(index)) > _LONGEST_TEXT:
            return None
        op, inputs = node.op, node.inputs
        match op:
            case core.Splat(value):
                return int(value.value)
            case core.Index(map):
                return map.at(index)[0]
            case core.Constant(digest):
                return _affine(builder.constants[digest], index)
            case core.Elementwise(name) if name in _ARITHMETIC:
                a, b = (element(operand, index, depth - 1) for operand in inputs)
                return None if a is None or b is None else _ARITHMETIC[name](a, b)
            case core.Concat(axis):
                split, own = builder.shape(inputs[0])[axis], index[axis]
                if ar.at_most(own + 1, split):
                    return element(inputs[0], index, depth - 1)
                later = (*index[:axis], own - split, *index[axis + 1 :])
                return element(inputs[1], later, depth - 1) if ar.at_most(split, own) else None
        view = _map_of(op, builder.shape(inputs[0])) if inputs else None
        return element(inputs[0], view.at(index), depth - 1) if view else None

    return element(x.node, shape_index(x.shape), _DEPTH)


def _map_of(op: Op, source: Shape) -> IndexMap | None:
    match op:
        case named.Reshape(shape):
            return IndexMap.reshape(source, shape)
        case named.Transpose(order):
            return IndexMap.transpose(source, order)
        case named.Slice(axis, start, step, extent):
            return IndexMap.slice(source, axis, start, step, extent)
        case named.Broadcast(shape):
            return IndexMap.broadcast(source, shape)
    return None


def _affine(array: Array, index: Shape) -> Size | None:
    """The element of a constant at an index, if each axis that it moves along has a fixed step."""
    part = np.asarray(array[tuple(i if isinstance(i, int) else slice(None) for i in index)])
    first, terms = int(part.flat[0]), []
    for axis, position in enumerate(i for i in index if not isinstance(i, int)):
        steps = np.unique(np.diff(part, axis=axis))
        if steps.size > 1:
            return None
        terms += [position * int(step) for step in steps]
    return first + total(terms)
