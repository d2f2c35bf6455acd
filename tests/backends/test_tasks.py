"""Both back ends check a task's results, and name the task in its errors."""

import numpy as np
import pytest

import saturant as st
from saturant.graph.errors import AllocationError
from saturant.graph.tasks.released import SortTask
from tests.backends.cuda.targets import TARGET

X = np.float32([[3, 1, 2], [6, 5, 4]])


def raising(error):
    def run(x):
        raise error

    return run


WRONG = r"the task .*Sort.* must give list\[f32\[2, 3\]\], but gave \["
FAULTS = [
    (lambda x: [], st.ModelError, WRONG + r"\]"),
    (lambda x: [x.ravel()], st.ModelError, WRONG + r"float32\[6\]"),
    (lambda x: [x.T], st.ModelError, WRONG + r"float32\[3, 2\]"),
    (lambda x: [x.astype(float)], st.ModelError, WRONG + r"float64\[2, 3\]"),
    (raising(st.InputError("no good")), st.InputError, "Host .*: no good"),
    (raising(MemoryError("9 TiB")), AllocationError, "Sort.* ran out of memory: 9 TiB"),
]


@pytest.mark.usefixtures("sorts_are_tasks")
@pytest.mark.parametrize("target", ["cpu", TARGET])
def test_results_are_checked_and_made_contiguous(target, monkeypatch):
    program = st.compile(lambda x: np.sort(x) + 1, (X,), target=target)
    for run, error, message in FAULTS:
        monkeypatch.setattr(SortTask, "run", staticmethod(run))
        with pytest.raises(error, match=message):
            program(X)
    monkeypatch.setattr(SortTask, "run", staticmethod(lambda x: [x[:, ::-1]]))
    np.testing.assert_array_equal(program(X), X[:, ::-1] + 1)
