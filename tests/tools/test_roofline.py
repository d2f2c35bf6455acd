"""The roofline table, on a machine whose limits are given."""

import numpy as np
import pytest

import saturant as st
from saturant.tools.bench.roofline import roofline, roofline_table


class Machine:
    def flops(self):
        return 1e11

    def bandwidth(self, footprint):
        return 1e10


def rows_of(function, *arguments, seconds):
    plan = st.compile(function, arguments, without="encoding").plan
    return roofline(plan, [seconds] * len(plan.launches), Machine()).rows


def test_a_product_is_bound_by_arithmetic():
    x = np.ones((256, 256), np.float32)
    (row,) = rows_of(np.matmul, x, x, seconds=1e-3)
    assert (row.bound, row.bytes) == ("compute", 3 * x.nbytes)
    assert row.fraction == pytest.approx(2 * 256**3 / 1e11 / 1e-3)


def test_a_lookup_reads_only_its_rows():
    table, ids = np.ones((10_000, 100), np.float32), np.arange(10)
    (row,) = rows_of(lambda table, ids: table[ids], table, ids, seconds=1e-6)
    assert (row.bound, row.bytes) == ("memory", 2 * 4000 + ids.nbytes)
    assert row.fraction == pytest.approx(0.808)


def test_without_limits_there_are_only_times():
    plan = st.compile(np.exp, (np.ones(9),)).plan
    _, line = roofline_table(roofline(plan, [0.002], None), 0.002)
    assert line.split()[:8] == ["0", "1", "2", "ms", "100.0%", "-", "-", "-"]
