"""The operands of a concatenation are computed in their bands of the result."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.jagged.running import agree, kernels, lists

X = np.arange(5 * 6 * 7, dtype=np.float32).reshape(5, 6, 7) % 17
W = np.arange(7 * 9, dtype=np.float32).reshape(7, 9) % 5


def assert_in_place(plan):
    assert (plan.summary.copied_bytes, plan.summary.unpooled_bytes) == (0, 0)


@pytest.mark.parametrize("join", [np.concatenate, np.stack])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_axis(join, axis):
    def function(x):
        return join([x + 1, np.abs(x - 9), x - x.max(-1, keepdims=True)], axis)

    plan = agree(function, (X,))
    assert_in_place(plan)
    assert "write-in-bands" in plan.rules_fired


def test_without_the_family_they_are_copied():
    plan = agree(lambda x: np.concatenate([x + 1, np.abs(x)], 1), (X,), without="concat")
    assert plan.summary.copied_bytes == 2 * X.nbytes


def test_nested_on_different_axes():
    def function(x):
        top = np.concatenate([x @ W, x.sum(-1, keepdims=True)], 2)
        return np.concatenate([top, np.concatenate([x * 2, np.abs(x[..., :3])], 2)], 1)

    assert_in_place(agree(function, (X,)))


def test_extents_that_depend_on_data():
    def function(x):
        return np.concatenate([x[x[:, 0] > 8] * 2, x + 1, -x[x[:, 1] < 5]])

    program = st.compile(function, (st.Spec("float32", ("n", 7)),))
    for x in (X.reshape(-1, 7), X[0, :0], X[0, :1]):
        assert lists(program(x)) == lists(function(x))
    assert program.plan.summary.copied_bytes == 0


def test_hundreds_of_operands():
    arrays = [X[0, :, : 1 + at % 3] + at for at in range(300)]
    plan = agree(lambda xs: np.concatenate([np.abs(x - 50) for x in xs], 1), (arrays,))
    assert_in_place(plan)
    assert plan.summary.launches == 1


def dear(x):
    """What costs more to compute again than to copy."""
    return np.maximum(x @ np.tile(W, 400), 30) @ np.tile(W, 400).T


def twice(x):
    y = dear(x)
    return np.concatenate([y, np.abs(x), y], 2)


def in_two(x):
    y = dear(x)
    return np.concatenate([y, np.abs(x)], 2), np.concatenate([x + 1, y], 2)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.concatenate([x, np.abs(x)]), "a graph input"),
        (twice, "used twice"),
        (in_two, "in another concatenation"),
    ],
)
def test_a_copy_is_shown_with_its_cause(function, cause):
    plan = agree(function, (np.tile(X % 2, (20, 1, 1)),))
    assert {kernel.cause for kernel in kernels(plan) if kernel.kind == "copy"} == {cause}
    assert cause in str(plan)
