"""The single-block and the multi-block form of a scan."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.models import ints, model

RANDOM = np.random.default_rng(0)
LONG = 1 << 19


def scans(program):
    """The operations of each launch that scans."""
    kernels = (kernel for launch in program.plan.launches for kernel in launch.kernels)
    return [kernel.ops[-1] for kernel in kernels if kernel.kind == "scan"]


def cumsum(dims, axis=0, dtype="int64", **options):
    built = model(f"{dtype}[{dims}] x", f"{ints(axis=axis)} h = Neg(x) y = CumSum(h, axis)")
    return st.compile(built, **{"threads": 3, "debug": "memory"} | options)


@pytest.mark.parametrize(
    ("dims", "options", "is_long"),
    [
        (LONG, {}, True),
        (1000, {}, False),
        (LONG, {"threads": 1}, False),
        (LONG, {"dtype": "float"}, False),
        (f"3, {LONG}", {"axis": 1}, False),
    ],
)
def test_the_form_is_chosen_by_size(dims, options, is_long):
    assert scans(cumsum(dims, **options)) == ["BlockTotals"] * is_long + ["ScanAdd"]


@pytest.mark.parametrize(("dims", "axis"), [("n", 0), ("2, n", 1), ("n, 5", 0), ("m, n, 3", 1)])
def test_the_long_form_is_right_at_every_size(dims, axis):
    hints = {"n": (0, LONG, LONG)} | ({"m": (0, 2, 2)} if "m" in dims else {})
    program = cumsum(dims, axis, shapes=hints)
    assert scans(program) == ["BlockTotals", "ScanAdd"]
    for m, n in [(2, 0), (0, 9), (1, 1), (40, 1000), (1, 16_384), (2, 16_385), (3, 200_003)]:
        shape = [
            {"m": m, "n": n}.get(size) if size in "mn" else int(size) for size in dims.split(", ")
        ]
        x = RANDOM.integers(-(2**62), 2**62, shape)
        np.testing.assert_array_equal(program(x), np.cumsum(-x, axis), strict=True)


def test_a_long_running_maximum_keeps_a_nan():
    x = RANDOM.standard_normal(LONG, np.float32) - 9
    x[LONG // 2 + 5] = np.nan
    program = st.compile(lambda x: np.maximum.accumulate(x), (x,), threads=2)
    assert len(scans(program)) == 2
    np.testing.assert_array_equal(program(x), np.maximum.accumulate(x), strict=True)


def test_many_lengths_are_added_up_and_checked_in_pieces():
    def column(rows):
        lengths = RANDOM.integers(4, size=rows)
        return st.Jagged(np.arange(lengths.sum()), lengths)

    def last(x):
        return st.jagged.flip_and_truncate([x], 1, "flip_before")[0]

    program = st.compile(last, (column(LONG),), threads=3, debug="memory")
    assert "BlockTotals" in scans(program)
    for rows in (0, 1, 70_001, 200_003):
        x = column(rows)
        np.testing.assert_array_equal(program(x).values, last(x).values)
    x.lengths[50_000] += 1
    with pytest.raises(st.InputError, match=f"{len(x.values) + 1}"):
        program(x)
    x.lengths[50_000] = -2
    with pytest.raises(st.InputError, match=r"(?=.*-2)(?=.*50,?000)"):
        program(x)
