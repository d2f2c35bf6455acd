from hypothesis import given
from hypothesis import strategies as st

from saturant.graph.schedule import Launch, RoutineCall
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.work_sharing import WORKER_TIME, deal, simulate, utilisation

MICROSECOND = 1_000_000


def dealt(calls, threads):
    """`calls` has the blocks of each call, and the time of one."""
    made = (RoutineCall(0, 0, (), (), blocks, picoseconds=time) for blocks, time in calls)
    return deal(Launch(tuple(made)), Valuation({}), threads)


@given(
    st.lists(st.tuples(st.integers(0, 50), st.integers(1, 10**8)), min_size=1, max_size=20),
    st.integers(1, 200),
)
def test_each_block_is_in_one_share_and_all_shares_are_run(calls, threads):
    found = dealt(calls, threads)
    blocks = [(x.call, block) for share in found.shares for x in share for block in x.blocks]
    assert blocks == [(at, block) for at, (count, _) in enumerate(calls) for block in range(count)]
    assert 1 <= found.workers <= threads
    assert sum(simulate(found)) == sum(map(found.time, found.shares))


def test_shares_follow_cost_and_small_calls_are_packed():
    found = dealt([(640, 14 * MICROSECOND), *[(1, 5 * MICROSECOND)] * 200], threads=2)
    heavy = [share for share in found.shares if share[0].call == 0]
    assert round(len(heavy) / len(found.shares), 1) == 0.9
    assert len(found.shares[-1]) > 20


def test_work_that_does_not_repay_a_worker_stays_on_one():
    assert dealt([(8, WORKER_TIME // 8)], threads=4).workers == 1
    assert dealt([(8, WORKER_TIME // 4)], threads=4).workers == 2
    assert dealt([(8, WORKER_TIME)], threads=4).workers == 4


def test_utilisation_is_busy_time_over_the_slowest_times_the_workers():
    assert utilisation([4, 2, 0, 2]) == 0.5
    assert utilisation([0, 0]) == 1
