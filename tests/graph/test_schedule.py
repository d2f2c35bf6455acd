from saturant.graph.schedule import Buffer, Launch, PackedConstant, Schedule
from saturant.graph.sizes.expr import symbol

N = symbol("n")
SCHEDULE = Schedule(
    (Launch(()),) * 4,
    (Buffer(5, N * 4, 0, 1), Buffer(7, 100, 2, 3), Buffer(6, 64, 1, 2, below=(0, 1))),
    (PackedConstant(1, 12), PackedConstant(2, 40)),
)


def test_a_buffer_rests_on_the_highest_end_beneath_it():
    assert SCHEDULE.offsets({"n": 0}) == [0, 0, 128]
    assert SCHEDULE.offsets({"n": 33}) == [0, 0, 192]


def test_totals():
    assert SCHEDULE.pool_bytes({"n": 33}) == SCHEDULE.live_peak_bytes({"n": 33}) == 256
    assert SCHEDULE.unpooled_bytes({"n": 33}) == 384
    assert SCHEDULE.constant_bytes == 52


def test_an_empty_schedule_needs_no_memory():
    empty = Schedule((), (), ())
    assert empty.pool_bytes({}) == empty.live_peak_bytes({}) == empty.unpooled_bytes({}) == 0
