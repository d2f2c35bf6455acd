import numpy as np
import pytest

from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import infer
from saturant.graph.ops.mixes import Mix
from saturant.graph.types import TensorType


def test_a_mix_multiplies_along_each_axis():
    x, matrix = np.random.default_rng(0).random((3, 5, 3)), np.array([[1, 0, -1], [0.5, 2, 0]])
    actual = Mix((0, 2), "1 0 -1; 1/2 2 0").evaluate({}, x)
    np.testing.assert_allclose(actual, np.einsum("ai,bk,ijk->ajb", matrix, matrix, x))


def test_a_zero_makes_no_term():
    assert Mix((0,), "1 0; 0 1").evaluate({}, np.array([2, np.inf])).tolist() == [2, np.inf]


@pytest.mark.parametrize(
    ("axes", "matrix", "problem"),
    [
        ((0,), "1 0 x", "not a whole number or a fraction"),
        ((0,), "1 0 1/0", "not a whole number or a fraction"),
        ((0,), "1 0 1; 1 1", "differ in length"),
        ((0,), "1 0 1; 0 0 0", "a row of zeros"),
        ((0,), "", "one column"),
        ((0,), "1 1", "takes axes of size 2"),
        ((), "1 1 1", "at least one axis"),
        ((0, 1, 2, 3), "1 1 1", "81 elements, over the limit of 64"),
    ],
)
def test_a_bad_mix_is_refused(axes, matrix, problem):
    with pytest.raises(ModelError, match=problem):
        infer(Mix(axes, matrix), [TensorType(DType.f32, (3, 3, 3, 3))])
