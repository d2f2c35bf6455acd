"""Native code takes arrays that kernels can read, and leaves all others to `Binder`."""

import numpy as np
import pytest

from saturant.backends.binding import Binder
from saturant.graph.errors import InputError
from tests.backends.cpu.runtime import programs as p
from tests.backends.test_binding import misaligned

X = np.arange(6)


def test_ready_arrays_never_reach_python(monkeypatch):
    program, frozen = p.chain(2, threads=1), np.frombuffer(X.tobytes(), np.int64)
    for method in ("bind", "convert"):
        monkeypatch.delattr(Binder, method)
    for x in (X, X[2:], X[:0], frozen, misaligned(X)):
        np.testing.assert_array_equal(program.run([x])[0], x + 2)


@pytest.mark.parametrize(
    "disguise",
    [
        memoryview,
        np.ndarray.tolist,
        lambda x: x.astype(">i8"),
        lambda x: x.astype(np.longlong),
        lambda x: x.repeat(2)[::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.view(np.recarray),
    ],
)
def test_other_forms_are_converted(disguise):
    np.testing.assert_array_equal(p.chain(2, threads=1).run([disguise(X)])[0], X + 2, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "takes 1 input"),
        ([X, X], "takes 1 input"),
        ([None], "not NoneType"),
        ([X.astype("u8")], "has dtype uint64"),
        ([X.astype("m8[s]")], "has dtype timedelta"),
        ([X.reshape(2, 3)], "must have rank 1"),
        ([np.int64(3)], "must have rank 1"),
        ([np.ma.array(X)], "masked array"),
    ],
)
def test_bad_arguments_are_named_and_the_next_call_works(arguments, message):
    program = p.chain(2, threads=1)
    with pytest.raises(InputError, match=message):
        program.run(arguments)
    np.testing.assert_array_equal(program.run([X])[0], X + 2)
