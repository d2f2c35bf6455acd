import numpy as np

from saturant.graph.ops.windows import Conv


def test_a_single_zero_weight_keeps_an_infinity_from_being_finite():
    x, weights = np.array([[[1.0, np.inf]]]), np.zeros((1, 1, 1))
    with np.errstate(invalid="ignore"):
        result = Conv((1,), (1,), 1).evaluate({}, x, weights)
    np.testing.assert_array_equal(result, [[[0, np.nan]]])
