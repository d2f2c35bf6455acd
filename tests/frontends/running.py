"""Runs a Graph as a program does: binds its symbols, makes its checks and interprets it."""

import numpy as np

from saturant.graph.errors import InputError
from saturant.graph.interpreter import walk
from saturant.graph.ops import named
from saturant.graph.sizes.expr import as_atom, evaluate, evaluate_shape, symbols_of


def run(graph, arrays):
    """The outputs. Also asserts what compiled code trusts: each shape, and each slice's bounds."""
    symbols = {}
    for port, array in zip(graph.inputs, arrays, strict=True):
        for size, actual in zip(graph.nodes[port.node].type.shape, array.shape, strict=True):
            if not isinstance(size, int):
                symbols[as_atom(size).name] = actual
    for check in graph.checks:
        if not symbols_of(check.left, check.right) <= symbols.keys():
            continue
        left, right = evaluate(check.left, symbols), evaluate(check.right, symbols)
        if left > right or (check.equal and left != right):
            raise InputError(f"{check.source}: {left} against {right}")
    values = dict(walk(graph, graph.roots, arrays, symbols))
    for count in graph.counts:
        if count.axis is None and count.node in values:
            symbols[count.name] = int(values[count.node].flat[-1])
        elif count.axis is not None:
            at = graph.nodes[count.node]
            symbols[count.name] = values[at.inputs[0]][at.op.position].shape[count.axis]
    for position, value in values.items():
        node = graph.nodes[position]
        if node.type.is_list:
            continue
        assert value.shape == evaluate_shape(node.type.shape, symbols)
        if isinstance(node.op, named.Slice) and value.size:
            first, axis = evaluate(node.op.start, symbols), node.op.axis
            last = first + (value.shape[axis] - 1) * node.op.step
            assert 0 <= min(first, last) <= max(first, last) < values[node.inputs[0]].shape[axis]
    return [values[port.node] for port in graph.outputs]


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol, atol, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
