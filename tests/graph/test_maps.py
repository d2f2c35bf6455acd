"""Index maps and the arithmetic beneath them agree with NumPy and with Python's integers."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as hs

from saturant.graph.ops.core import View
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import evaluate, evaluate_shape, symbol
from saturant.graph.sizes.maps import MAX_INDEX_TEXT, IndexMap, shape_index

B, S = symbol("B"), symbol("S")
FUNCTIONS = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a - b,) * 2,
    (lambda a, b: a * b,) * 2,
    (ar.minimum, min),
    (ar.maximum, max),
    (ar.floordiv, lambda a, b: a // b),
    (ar.mod, lambda a, b: a % b),
]
trees = hs.recursive(
    hs.sampled_from(["B", "S"]) | hs.integers(-4, 12),
    lambda inner: hs.tuples(hs.sampled_from(FUNCTIONS), inner, inner),
    max_leaves=8,
)


def both(tree, symbols):
    if isinstance(tree, tuple):
        (symbolic, plain), left, right = tree
        (a, x), (b, y) = both(left, symbols), both(right, symbols)
        return symbolic(a, b), plain(x, y)
    return (symbol(tree), symbols[tree]) if isinstance(tree, str) else (tree, tree)


@given(trees, trees, hs.integers(0, 9), hs.integers(0, 9))
def test_simplification_keeps_values_and_proofs_hold(first, second, batch, length):
    symbols = {"B": batch, "S": length}
    try:
        (a, x), (b, y) = both(first, symbols), both(second, symbols)
    except ZeroDivisionError:
        return
    assert evaluate(a, symbols) == x
    assert x <= y or not ar.at_most(a, b)


@hs.composite
def view_chains(draw):
    """A shape, and views of it with their NumPy meanings."""
    factors = draw(hs.lists(hs.sampled_from([1, 2, 3, 4, B, S, S + 1]), max_size=4))
    shape = start = tuple(factors)
    steps = []
    for kind in draw(hs.lists(hs.sampled_from("rrttb"), min_size=1, max_size=4)):
        if kind == "t":
            order = draw(hs.permutations(range(len(shape))))
            view = IndexMap.transpose(shape, order)
            steps.append((view, lambda x, _, order=order: x.transpose(order)))
        elif kind == "b":
            factors = [2, *factors]
            view = IndexMap.broadcast(shape, (2, *shape))
            steps.append((view, np.broadcast_to))
        else:
            groups = [[]]
            for factor in draw(hs.permutations(factors)):
                groups += [[]] * draw(hs.booleans())
                groups[-1] = [*groups[-1], factor]
            view = IndexMap.reshape(shape, tuple(math.prod(group) for group in groups))
            steps.append((view, np.reshape))
        shape = view.domain
    return start, steps


@given(view_chains(), hs.integers(0, 3), hs.integers(0, 5))
def test_composed_views_and_their_inverses_match_numpy(chain, batch, length):
    start, steps = chain
    symbols = {"B": batch, "S": length}
    shape = evaluate_shape(start, symbols)
    expected = x = np.arange(math.prod(shape)).reshape(shape)
    composed = IndexMap.identity(start)
    for view, meaning in steps:
        expected = meaning(expected, evaluate_shape(view.domain, symbols))
        composed = view.then(composed)
        if composed is None:
            return
    np.testing.assert_array_equal(View(composed).evaluate(symbols, x), expected, strict=True)
    if inverse := composed.inverse():
        np.testing.assert_array_equal(View(inverse).evaluate(symbols, expected), x, strict=True)


def test_splitting_heads_needs_no_division():
    split = IndexMap.reshape((B, S, 384), (B, S, 12, 32))
    heads = IndexMap.transpose((B, S, 12, 32), (0, 2, 1, 3)).then(split)
    assert str(heads) == "[B, 12, S, 32] -> [i3, i1, i0 + 32*i2]"
    assert heads.is_strided


def test_joining_heads_has_a_strided_inverse():
    join = IndexMap.reshape((B, S, 12, 32), (B, S, 384))
    joined = join.then(IndexMap.transpose((B, 12, S, 32), (0, 2, 1, 3)))
    assert not joined.is_strided
    assert joined.inverse().is_strided


@pytest.mark.parametrize("middle", [(B * S, 6), (B, S * 6), (B * S * 6,), (B, S, 2, 3)])
def test_a_reshape_and_its_reverse_cancel(middle):
    there, back = IndexMap.reshape((B, S, 6), middle), IndexMap.reshape(middle, (B, S, 6))
    assert there.is_reshape
    assert back.then(there).is_identity
    assert there.then(back).is_identity
    assert there.inverse() == back


def test_a_broadcast_or_slice_has_no_inverse():
    assert IndexMap.broadcast((3,), (2, 3)).inverse() is None
    assert IndexMap.slice((6,), 0, 1, 2, 2).inverse() is None


def test_a_large_view_with_a_product_of_loop_variables_has_no_strides():
    row, column = shape_index((80, 80))
    view = View(IndexMap((80, 80), (6400,), (row * column,)))
    np.testing.assert_array_equal(view.evaluate({}, np.arange(6400)), np.outer(*[range(80)] * 2))


@given(trees, trees, trees, hs.integers(0, 9), hs.integers(0, 9))
def test_a_minimum_and_its_maximum_add_up(first, second, third, batch, length):
    symbols = {"B": batch, "S": length}
    try:
        a, b, c = (both(tree, symbols)[0] for tree in (first, second, third))
    except ZeroDivisionError:
        return
    for size in (ar.minimum(a, b) + ar.maximum(a + c, b + c), ar.minimum(a, b) + ar.maximum(a, c)):
        assert evaluate(ar.without_opposites(size), symbols) == evaluate(size, symbols)
    assert ar.without_opposites(ar.minimum(S, 3) + ar.maximum(S - 3, 0)) == S


def test_a_view_can_be_computed_however_long_its_index():
    view = IndexMap.reshape((B, symbol("n" * MAX_INDEX_TEXT)), (S, 2))
    assert IndexMap.identity(view.domain).then(view) == view
    assert IndexMap.transpose(view.domain, (1, 0)).then(view) is None
