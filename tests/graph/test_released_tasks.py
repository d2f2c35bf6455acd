import numpy as np
import pytest

from saturant.graph.errors import InputError
from saturant.graph.tasks import released

X = np.array([[3, np.nan, -0.0, 3, 0.0, -np.inf, -2], [1, 1, 1, -1, np.inf, np.nan, 1]], np.float32)


def test_sorting_is_stable_in_both_directions_with_nan_greatest():
    assert released.ArgSortTask(1, False).run(X)[1][0].tolist() == [5, 6, 2, 4, 0, 3, 1]
    assert released.ArgSortTask(1, True).run(X)[1][0].tolist() == [1, 0, 3, 2, 4, 6, 5]
    for descending in (False, True):
        values, _ = released.ArgSortTask(1, descending).run(X)
        np.testing.assert_array_equal(released.SortTask(1, descending).run(X)[0], values)


@pytest.mark.parametrize("x", [X, X > 0, np.array([[0, 255, 7, 7]], np.uint8), X[:0]], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_top_k_is_the_start_of_the_sorted_axis(x, descending):
    for axis in range(2):
        for k in range(x.shape[axis] + 1):
            found = released.TopKTask(axis, descending).run(x, np.array(k))
            for part, whole in zip(
                found, released.ArgSortTask(axis, descending).run(x), strict=True
            ):
                np.testing.assert_array_equal(part, np.take(whole, range(k), axis))


@pytest.mark.parametrize("x", [X.ravel(), np.array([[2, 1], [1, 3], [2, 1], [1, 0]]), X[0, :0]])
def test_unique_equals_numpy(x):
    expected = np.unique(x, True, True, True, axis=0 if x.ndim > 1 else None)
    for found, wanted in zip(released.UniqueTask(False, True, True).run(x), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(released.UniqueTask(False, True, False).run(x)[0], expected[0])


def test_unique_can_keep_runs_and_tell_nans_apart():
    x = np.array([2, 2, np.nan, np.nan, 2])
    assert released.UniqueTask(True, False, True).run(x)[3].tolist() == [2, 1, 1, 1]
    assert released.UniqueTask(True, True, True).run(x)[3].tolist() == [2, 2, 1]


def test_scatter_replaces_or_combines_and_leaves_its_operand():
    x, index, updates = np.zeros((1, 3)), np.array([2, -1, 0]), np.array([1.0, 2.0, 4.0])
    assert released.ScatterTask(1, None).run(x, updates, index)[0].tolist() == [[4, 0, 2]]
    assert released.ScatterTask(1, "Add").run(x, updates, index)[0].tolist() == [[4, 0, 3]]
    assert not x.any()


def test_bad_indices_and_bins_are_input_errors():
    x = np.zeros(3)
    with pytest.raises(InputError, match="index 3 is out of range"):
        released.ScatterTask(0, None).run(x, x, np.array([0, 3, 1]))
    with pytest.raises(InputError, match="index -1 is out of range"):
        released.ScatterTask(0, None, counts_back=False).run(x, x, np.array([0, -1, 1]))
    with pytest.raises(InputError, match="-2 is negative"):
        released.BincountTask().run(np.array([1, -2]), np.array(0))
    with pytest.raises(InputError, match="bins do not fit in memory"):
        released.BincountTask().run(np.array([2**62]), np.array(0))
