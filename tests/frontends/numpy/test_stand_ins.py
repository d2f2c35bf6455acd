"""A test of a traced value's type takes the branch that it would on the value, or is refused."""

import contextlib
import copy
import functools
import numbers
import pickle
from collections import abc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import saturant as st
from saturant.frontends.numpy import trace
from tests.frontends.numpy.test_functions import EXPRESSIONS, INDEX, TABLE, Y
from tests.frontends.numpy.test_functions import X as CUBE

X = np.arange(6, dtype=np.float32).reshape(2, 3)
CLASSES = (
    *(np.ndarray, np.generic, np.number, np.floating, np.integer, np.float32, np.bool_, np.matrix),
    *(float, int, bool, list, numbers.Number, numbers.Real, numbers.Integral),
    *(abc.Iterable, abc.Sized, abc.Container, abc.Hashable, abc.Sequence, abc.Callable),
)
NAMES = """
    shape dtype ndim sum dot item tolist astype is_integer bit_length tensor values scope call
    __len__ __iter__ __array__ __array_ufunc__ __getitem__ __index__ __iadd__ __round__ __dict__
"""


@functools.singledispatch
def dispatched(x):
    return "other"


for _kind in (np.ndarray, np.floating, float, numbers.Integral):
    dispatched.register(_kind, lambda x, name=_kind.__name__: name)


def matched(x):
    match x:
        case [*_]:
            return "sequence"
        case np.ndarray(ndim=0):
            return "0-d"
        case np.ndarray() | np.generic():
            return "NumPy's"
        case float(_):
            return "float"
    return "other"


def answers(x):
    return {
        "isinstance": [isinstance(x, kind) for kind in CLASSES],
        "hasattr": [hasattr(x, name) for name in NAMES.split()],
        "type": [
            type(x).__name__,
            x.__class__.__name__,
            type(x) is np.ndarray,
            type(x) in (float,),
        ],
        "numpy": [np.isscalar(x), np.ndim(x), np.iterable(x), np.ma.isMaskedArray(x)],
        "others": [dispatched(x), matched(x), callable(x), type(copy.copy(x)).__name__],
    }


VALUES = """
    x, x[0], x[0, 0], x[0, 0, ...], x.sum(), x.argmax(), (x > 0).any(), x.mean(dtype=float), x.T
    a, a * 2, a > 0, -a, np.sqrt(a), s, s * a, s.copy(), s.astype(int), s.reshape(()), s[...]
    z, z + 1, z[()], z.copy(), z.T, z.astype(int), np.copy(s), np.squeeze(s), np.flip(z)
    x.shape[0], x.size, x.shape[0] / 2, x.shape[0] > 1, x.shape[0] // 2, x.shape[1]
    x[0] @ x[0], np.dot(x[0], x[0]), np.inner(x[0], x[0]), np.tensordot(x[0], x[0], 1)
    np.einsum("ij->", x), np.take(x, 4), np.where(s > 0, s, a), np.round(z), np.nan_to_num(z)
    np.clip(z, 0, 1), np.isin(s, x), np.zeros_like(s), x[0, :1].squeeze(), np.searchsorted(x[0], s)
"""


@pytest.mark.parametrize("line", VALUES.strip().splitlines())
def test_each_test_of_a_type_has_the_real_answer(line):
    values = eval(f"lambda x, a, s, z: ({line})", {"np": np})
    args = X, 1.5, np.float32(2), np.array(3.0)

    def function(*args):
        return args[0], [answers(value) for value in values(*args)]

    traced = trace(function, (st.Spec("f4", ("n", 3)), *args[1:]), {})
    assert traced.result[1] == function(*args)[1]


def test_every_function_gives_the_class_that_numpy_does():
    for line in EXPRESSIONS.strip().splitlines():
        text = f"lambda x, y, i: (x, [type(z).__name__ for z in ({line},)])"
        function = eval(text, {"np": np, "TABLE": TABLE})
        with np.errstate(all="ignore"):
            assert trace(function, (CUBE, Y, INDEX), {}).result[1] == function(CUBE, Y, INDEX)[1]


def test_type_is_itself_for_everything_else():
    def function(x):
        class Meta(type):
            pass

        made = type("Made", (), {})
        facts = int is int, type(int) is type, isinstance(made, type), issubclass(Meta, type)
        return x, all(facts), [kind.__name__ for kind in map(type, (x, ""))]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: trace(function, (X,), {}).result[1:], range(8)))
    assert results == [(True, ["ndarray", "str"])] * 8
    assert "type" not in globals()


def by_kind(x, a):
    if isinstance(a, np.ndarray):
        return x + a
    return x - a if type(a) is float else x * a


KINDS = [2.0, np.float64(2), np.float32(2), np.array(2, np.float32), np.array(2.0), 2]


def test_jit_traces_each_kind_by_itself():
    def with_column(column, a):
        return by_kind(column.values, a)

    for function, x in ((by_kind, X), (with_column, st.Jagged(X, [2]))):
        jitted = st.jit(function, target="reference")
        for a in KINDS * 2:
            np.testing.assert_array_equal(jitted(x, a), function(x, a), strict=True)


@pytest.mark.parametrize("example", KINDS[:-1], ids=repr)
def test_a_program_that_branched_on_a_kind_takes_no_other(example):
    program = st.compile(by_kind, (X, example), target="reference")
    np.testing.assert_array_equal(program(X, example), by_kind(X, example), strict=True)
    for other in (a for a in KINDS if type(a) is not type(example)):
        with pytest.raises(st.InputError, match="looks at its type"):
            program(X, other)


def test_a_program_that_did_not_look_takes_any():
    def function(x, a, s):
        assert isinstance(x, np.ndarray)
        return np.where(X > 1, a, x) * np.clip(X, s, x.sum().astype("f4")) + np.float32(2) * X**a

    program = st.compile(function, (X, 1.0, np.float32(1)), target="reference")
    args = X, 2, np.array(2, np.float32)
    np.testing.assert_allclose(program(*args), function(*args))


def test_a_memmap_is_known_as_one(tmp_path):
    def function(x):
        return x * 2 if isinstance(x[:1], np.memmap) else x * 3

    np.save(tmp_path / "x.npy", X)
    mapped, jitted = np.load(tmp_path / "x.npy", "r"), st.jit(function, target="reference")
    assert [jitted(x)[0, 1] for x in (mapped, X, mapped)] == [2, 3, 2]


class Weight(np.ndarray):
    pass


class Doubling(np.ndarray):
    def __rmul__(self, other):
        return other * np.asarray(self) * 2


@pytest.mark.parametrize(
    "special", [np.ma.array(X, mask=X > 2), X.view(np.matrix), X.view(Doubling)]
)
def test_a_subclass_that_computes_in_its_own_way_is_refused(special):
    with pytest.raises(st.InputError):
        trace(lambda x: x, (special,), {})
    with pytest.raises(st.ModelError, match="not supported"):
        trace(lambda x: x * special, (X,), {})


def test_a_subclass_that_does_not_is_a_constant():
    weight = X.view(Weight)
    np.testing.assert_array_equal(st.compile(lambda x: x * weight, X, target="reference")(X), X * X)
    with pytest.raises(st.ModelError, match="subclass"):
        trace(lambda x: x * isinstance(x * weight, Weight), (X,), {})


@pytest.mark.parametrize(
    "attempt",
    [
        *(
            float,
            int,
            hash,
            bool,
            complex,
            pickle.dumps,
            np.asarray,
            np.float32,
            np.real_if_close,
        ),
        lambda a: f"{a:.2f}",
        lambda a: round(a, 2),
        lambda a: np.kron([a, a], [1, 2]),
        lambda a: np.sqrt(a).item(),
        lambda a: np.sqrt(a).astype(int, casting="unsafe"),
        lambda a: a.is_integer(),
    ],
)
def test_a_refusal_that_is_caught_is_still_a_refusal(attempt):
    def function(x, a):
        with contextlib.suppress(Exception):
            attempt(a)
            return x
        return -x

    assert function(X, 1.5) is X
    with pytest.raises(st.ModelError, match=r"^test_stand_ins.py:\d+: "):
        trace(function, (X, 1.5), {})


def test_an_error_that_the_real_value_raises_too_may_be_caught():
    def function(x, a):
        try:
            return x * len(a)
        except TypeError:
            return x * a

    for a in (1.5, np.float32(3), np.array(2.0), np.ones(4)):
        program = st.compile(function, (X, a), target="reference")
        np.testing.assert_array_equal(program(X, a), function(X, a))


def test_matching_a_traced_bool_is_refused():
    def function(x, a):
        match a > 0:
            case True:
                return x
        return -x

    def harmless(x, a, flag):
        return np.where(a > 0, x, -x) if flag is True else x

    with pytest.raises(st.ModelError, match="case True"):
        trace(function, (X, 1.5), {})
    program = st.compile(harmless, (X, 1.5, True), target="reference")
    np.testing.assert_array_equal(program(X, -1.0, True), -X)


def test_an_array_of_rank_0_changes_in_place_and_a_broadcast_does_not():
    def function(x):
        total = alias = np.copy(x.sum())
        total += 1
        return alias

    def writes_a_broadcast(x):
        view = np.broadcast_to(x + 1, (2, 2, 3))[0]
        view += 1
        return view

    assert st.compile(function, X, target="reference")(X) == 16
    with pytest.raises(st.ModelError, match="read-only"):
        trace(writes_a_broadcast, (X,), {})
