"""An operation over a list of columns is planned column by column."""

import numpy as np

import saturant as st
from saturant import jagged
from tests.frontends.jagged.running import agree, column, gathers, kernels, stored


def batch(count, rows=50):
    return ([column(rows, seed, dtype=np.int32) for seed in range(count)],)


def test_a_column_fuses_with_its_own_neighbours():
    def function(columns):
        doubled = [st.Jagged(c.values * 2, c.lengths) for c in columns]
        return [c.values + 1 for c in jagged.flip_and_truncate(doubled, 3, "flip_before")]

    plan = agree(function, batch(3), batch(3, 0))
    assert not stored(plan)
    assert "take-by-column" in plan.rules_fired
    assert len(stored(agree(function, batch(3), without="lists"))) == 6


def test_an_unused_column_costs_nothing():
    def first(columns):
        return jagged.flip_and_truncate(columns, 3)[0].values

    plan = agree(first, batch(5))
    read = {name for kernel in kernels(plan) for name in kernel.reads}
    assert {name for name in read if name.startswith("columns")} == {
        "columns[0].values",
        "columns[0].lengths",
    }


def test_equal_columns_are_shared():
    def function(columns):
        a, b, c = jagged.flip_and_truncate([columns[0]] * 3, [3, 3, 4])
        return a.values + jagged.flip_and_truncate(columns[0], 3).values + b.values, c.values

    plan = agree(function, batch(1))
    assert [kernel.ops.count("Take") for kernel in gathers(plan)] == [1, 1]


def test_columns_that_differ_in_parameters_share_code():
    def function(columns):
        cut = jagged.flip_and_truncate(columns, range(2, len(columns) + 2), "flip_after")
        return [c.values % (7 + 2 * at) + at + 5 for at, c in enumerate(cut)]

    few, many = (agree(function, batch(count)).summary for count in (3, 12))
    assert (many.kernels, many.distinct_kernels) == (4 * few.kernels, few.distinct_kernels)


def test_columns_that_differ_in_meaning_do_not():
    def function(modes):
        return lambda columns: [c.values for c in jagged.flip_and_truncate(columns, 3, modes)]

    same = agree(function(["flip_before"] * 3), batch(3)).summary
    mixed = agree(function(["flip_before", "flip_after", "none"]), batch(3)).summary
    assert mixed.distinct_kernels == same.distinct_kernels + 2


def test_columns_under_one_mask_share_their_head():
    def function(x, mask):
        others = [st.Jagged(x.values + at, x.lengths) for at in range(1, 4)]
        return jagged.masked_select([x, *others], mask)

    x = column(50, dtype=np.int32)
    plan = agree(function, (x, x.values % 3 == 0))
    assert "select-by-column" in plan.rules_fired
    assert not stored(plan)
    assert sum("Tally" in kernel.ops for kernel in kernels(plan)) == 1
