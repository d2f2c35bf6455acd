"""Chains of steps become one gather, where their rows line up."""

from pathlib import Path

import numpy as np
import pytest

import saturant as st
from benchmarks.workloads import jagged_columns
from saturant import jagged
from tests.frontends.jagged.running import agree, column, gathers, kernels, lists, stored

EVERY_NTH = Path(__file__).parents[2] / "examples" / "every_nth.egg"
CALLS = [(column(rows, rows, 40, np.int32),) for rows in (300, 0, 1)]


def cut(x, cap, mode="flip_before", pad=None):
    return jagged.flip_and_truncate(x, cap, mode, pad)


def changed(x, function):
    return st.Jagged(function(x.values), x.lengths)


CHAINS = {
    "ranges": lambda x: cut(cut(cut(x, 30), 9, "flip_after"), 4, "flip_before_and_after"),
    "selections": lambda x: jagged.masked_select(y := cut(x, 20), y.values % 2 == 0),
    "pads": lambda x: cut(cut(x, 6, pad=-1), 9, pad=-2),
    "elementwise": lambda x: changed(cut(changed(cut(changed(x, abs), 9), np.square), 4), np.sign),
    "guard": lambda x: cut(jagged.length_guard([cut(x, 9), cut(x, 20, "none")])[0], 5),
    "rows": lambda x: cut(
        jagged.permute(cut(x, 9), np.arange(x.lengths.size, like=x.values) // 2), 3
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_stores_no_values(name):
    plan = agree(CHAINS[name], *CALLS)
    assert not stored(plan)
    assert "compose-steps" in plan.rules_fired
    assert stored(agree(CHAINS[name], *CALLS, without="gather"))


def test_equal_totals_prove_nothing():
    def function(x, lengths):
        return cut(st.Jagged(cut(x, 3).values, lengths), 1, "none").values

    x, lengths = st.Jagged(np.arange(1, 9, dtype=np.int32), [3, 0, 4, 1]), np.array([2, 2, 2, 1])
    program = st.compile(function, (x, lengths))
    assert program(x, lengths).tolist() == [3, 1, 6, 8]
    assert len(stored(program.plan)) == 1


def test_the_order_within_a_row_does_not_part_the_rows():
    def function(x):
        return cut(st.Jagged(cut(x, 9).values, cut(x, 9, "flip_after").lengths), 4)

    assert not stored(agree(function, *CALLS))


def test_a_chain_of_any_depth_is_right():
    def function(x):
        for cap in range(40, 15, -1):
            x = cut(x, cap, "flip_before" if cap % 3 else "flip_after")
        return x

    assert 0 < len(stored(agree(function, *CALLS))) <= 4


def test_the_cost_model_decides_whether_a_shared_chain_is_stored():
    def function(x):
        shared = cut(x, 20)
        return cut(shared, 9), cut(shared, 5, "flip_after")

    def repeats_are_dear(node):
        return 1000 * (node.op == "Take") + 1

    assert not stored(agree(function, *CALLS, cost="memory"))
    assert len(stored(agree(function, *CALLS, cost=repeats_are_dear))) == 1


def test_a_size_stores_nothing_and_splits_nothing():
    def function(x):
        inner = jagged.masked_select(x, x.values > 50)
        return cut(inner, 3).values * inner.values.size, inner.values.size, inner.lengths.shape[0]

    plan = agree(function, *CALLS)
    assert not stored(plan)
    assert len(gathers(plan)) == 1


def test_a_dead_check_of_sizes_is_no_user():
    def function(x):
        inner = cut(x, 9)
        inner.values + cut(x, 9, "none").values
        return cut(inner, 3)

    assert len(gathers(agree(function, *CALLS))) == 1


def every_third(x):
    x = cut(x, 30)
    return cut(jagged.masked_select(x, jagged.positions(x) % 3 == 0), 5, "flip_after")


def test_a_rule_file_adds_a_step():
    plan = agree(every_third, *CALLS, rules=[EVERY_NTH])
    (gather,) = gathers(plan)
    assert gather.ops.count("Take") == 3
    assert not {"Select", "Tally"} & {op for kernel in kernels(plan) for op in kernel.ops}
    assert not stored(plan)
    st.testing.check_rules([EVERY_NTH])


def test_a_wrong_step_fails_its_check(tmp_path):
    wrong = tmp_path / "wrong.egg"
    wrong.write_text(EVERY_NTH.read_text().replace("(* (row-position) k)", "(row-position)"))
    with pytest.raises(AssertionError, match="take-every-nth"):
        st.testing.check_rules([wrong])


def test_the_workload_stores_no_values_and_copies_nothing():
    program = st.compile(jagged_columns.preprocess, jagged_columns.batch(1024, 6))
    for rows in (1024, 32, 0):
        data = jagged_columns.batch(rows, 6, seed=1)
        assert lists(program(*data)) == lists(jagged_columns.preprocess(*data))
    plan = program.plan
    assert max(x.shape for x in plan.tensors if x.role == "buffer") <= (1025,)
    assert plan.summary.copied_bytes == 0
    assert plan.summary.launches <= 6
