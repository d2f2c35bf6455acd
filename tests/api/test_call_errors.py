"""What the error of a bad call tells its caller."""

import pickle

import numpy as np
import pytest

import saturant as st

TABLE = np.arange(6, dtype="f4").reshape(3, 2)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_bad_index_is_also_an_index_error(target):
    program = st.compile(lambda ids: np.take(TABLE, ids, 0), (np.array([0, 1]),), target=target)
    with pytest.raises(IndexError, match="index 3 is out of range") as raised:
        program(np.array([0, 3]))
    assert isinstance(pickle.loads(pickle.dumps(raised.value)), st.InputError)


def test_the_error_for_a_fixed_axis_has_a_spec_that_frees_it():
    with pytest.raises(st.InputError, match="must have size 2") as raised:
        st.compile(lambda x: x + 1, (TABLE,), target="reference")(np.ones((3, 5), "f4"))
    assert "st.Spec('float32', (3, 'x_dim1'))" in str(pickle.loads(pickle.dumps(raised.value)))


def test_the_error_for_a_pinned_axis_names_the_pin():
    spec = st.Spec("float32", ("rows", 2))
    program = st.compile(lambda x: x + 1, (spec,), shapes={"rows": 4}, target="reference")
    with pytest.raises(st.InputError, match="if it is 'rows', leave that out of shapes="):
        program(TABLE)
