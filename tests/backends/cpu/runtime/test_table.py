import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from saturant.graph.errors import AllocationError
from saturant.graph.schedule import Buffer, Schedule
from saturant.graph.sizes import expr
from tests.backends.cpu.runtime import programs as p
from tests.backends.cpu.runtime.programs import N, X, Y

M = expr.symbol("m")


def compound(parts):
    calls = st.builds(
        lambda function, a, b: expr.SizeCall(function, a, b, False).expr,
        st.sampled_from(sorted(expr.CALLS)),
        parts,
        parts,
    )
    return calls | st.builds(lambda a, b, c: a * b - c, parts, parts, parts)


SIZES = st.recursive(st.sampled_from([N, M]) | st.integers(-9, 9), compound, max_leaves=8)


def reporter(expressions):
    launch = [p.call(p.report_sizes, [Y], expressions, len(expressions))]
    return p.program(p.vector_graph(len(expressions), (N, M)), [launch])


def native_values(program, n, m):
    return program.run([np.empty((n, m), np.int64)])[0].tolist()


@given(st.lists(SIZES, min_size=1, max_size=5))
def test_native_sizes_are_pythons(expressions):
    program = reporter(expressions)
    for n, m in [(0, 0), (1, 0), (7, 3), (2, 11)]:
        expected = [expr.evaluate(size, {"n": n, "m": m}) for size in expressions]
        assert native_values(program, n, m) == expected


def test_division_floors_for_every_sign_and_gives_zero_for_zero():
    program = reporter([expr.SizeCall(f, N - 5, M - 3, False).expr for f in ("div", "mod")])
    for a in range(-5, 6):
        for b in range(-3, 4):
            assert native_values(program, a + 5, b + 3) == (list(divmod(a, b)) if b else [0, 0])


@pytest.mark.parametrize("size", [N * N * N, expr.SizeCall("div", -(1 << 63), M - 1, False).expr])
def test_overflow_is_an_error(size):
    with pytest.raises(AllocationError, match=r"overflow 64 bits.*'n' is 1073741824"):
        native_values(reporter([size]), 1 << 30, 0)


def test_a_static_size_must_fit_a_word():
    with pytest.raises(AllocationError, match="overflows 64 bits"):
        reporter([1 << 63])


def test_buffers_lie_where_the_schedule_says_with_scratch_above():
    buffers = (
        Buffer(2, N * 8, 0, 0),
        Buffer(3, 100, 0, 0),
        Buffer(4, N * N, 0, 0, (0, 1)),
        Buffer(5, N * 64, 0, 0, (2,)),
    )
    launch = [p.call(p.report_addresses, [Y, 2, 3, 4, 5], [0], 5)]
    program = p.program(p.vector_graph(5), [launch], buffers=buffers)
    schedule = Schedule((), buffers, ())
    for n in (0, 1, 13, 500, 9):
        (addresses,) = program.run([np.zeros(n, np.int64)])
        expected = [*schedule.offsets({"n": n}), schedule.pool_bytes({"n": n})]
        assert (addresses - addresses[0]).tolist() == expected
        assert not (addresses % 64).any()


def test_inputs_and_outputs_are_used_in_place_and_constants_are_aligned():
    constants = {2: np.arange(3), 3: np.arange(5)}
    launch = [p.call(p.report_addresses, [Y, X, Y, 2, 3], [], 4)]
    x = np.zeros(9, np.int64)[1:]
    (y,) = p.program(p.vector_graph(4), [launch], constants=constants).run([x])
    assert y[:2].tolist() == [x.ctypes.data, y.ctypes.data]
    assert (y[2] % 64, y[3] - y[2]) == (0, 64)
