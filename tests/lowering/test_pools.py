import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import saturant
from benchmarks import pools as problems
from saturant.graph.errors import OptionError
from saturant.graph.schedule import Buffer, Schedule
from saturant.lowering.memory import pools
from saturant.lowering.memory.pools import plan_groups, plan_memory, stack

LIFETIME = st.builds(
    lambda first, length, size: (first, first + length, size),
    st.integers(-3, 10),
    st.integers(0, 6),
    st.integers(0, 200),
)


def assert_disjoint(buffers, offsets):
    for (a, at), (b, bt) in itertools.combinations(zip(buffers, offsets, strict=True), 2):
        if a[0] <= b[1] and b[0] <= a[1] and a[2] and b[2]:
            assert at + a[2] <= bt or bt + b[2] <= at


def pool(buffers):
    offsets = plan_memory(buffers)
    assert_disjoint(buffers, offsets)
    return max(offset + size for offset, (_, _, size) in zip(offsets, buffers, strict=True))


def cut_rectangle(seed, pieces):
    """Buffers that tile 1,000 bytes over 60 launches exactly."""
    generator, buffers = random.Random(seed), [(0, 59, 1000)]
    while len(buffers) < pieces:
        first, last, size = buffers.pop(generator.randrange(len(buffers)))
        if first < last and generator.random() < 0.5:
            cut = generator.randrange(first, last)
            buffers += [(first, cut, size), (cut + 1, last, size)]
        else:
            cut = generator.randint(0, size)
            buffers += [(first, last, part) for part in (cut, size - cut) if part]
    return buffers


@given(st.lists(LIFETIME, max_size=14), st.sampled_from([1, 3, 64]))
def test_live_buffers_are_aligned_and_disjoint(buffers, alignment):
    offsets = plan_memory(buffers, alignment)
    assert all(offset >= 0 and offset % alignment == 0 for offset in offsets)
    assert_disjoint(buffers, offsets)


def test_lifetimes_that_touch_do_not_share_and_those_that_follow_do():
    assert pool([(1, 3, 10), (3, 5, 10)]) == 20
    assert pool([(1, 3, 10), (4, 5, 10)]) == 10


@pytest.mark.parametrize("seed", range(12))
def test_a_perfect_packing_is_found(seed):
    assert pool(cut_rectangle(seed, 30)) == 1000


def test_plans_repeat():
    assert plan_memory(cut_rectangle(0, 150)) == plan_memory(cut_rectangle(0, 150))


def test_a_long_chain_takes_two_places():
    assert set(plan_memory([(i, i + 1, 64) for i in range(20_000)])) == {0, 64}


@pytest.mark.parametrize(("launches", "longest"), [(4, 4), (6, 2), (6, 6)])
def test_a_crowd_over_few_launches_is_placed_in_bundles(launches, longest, monkeypatch):
    placed = []
    best_fit = pools._best_fit
    monkeypatch.setattr(
        pools, "_best_fit", lambda items, order: placed.append(len(items)) or best_fit(items, order)
    )
    buffers = problems.random_buffers(10_000, launches, longest)
    offsets = plan_memory(buffers, 64)
    assert problems.is_valid(buffers, offsets)
    assert problems.height(buffers, offsets) <= 1.005 * problems.live_peak(buffers)
    assert max(placed) < 400


def test_the_benchmark_sees_an_overlap():
    buffers = [(1, 3, 10), (3, 5, 10), (6, 7, 10)]
    assert problems.is_valid(buffers, [0, 10, 0])
    assert not problems.is_valid(buffers, [0, 9, 0])


@pytest.mark.skipif(not problems.FOLDER.is_dir(), reason="needs the MiniMalloc problems")
def test_the_minimalloc_problems_come_near_their_capacity():
    ratios = []
    for _, buffers, capacity in problems.minimalloc(problems.FOLDER):
        offsets = plan_memory(buffers)
        assert problems.is_valid(buffers, offsets)
        ratios.append(problems.height(buffers, offsets) / capacity)
    assert np.mean(ratios) <= 1.12


@pytest.mark.parametrize(
    ("spans", "groups"),
    [
        ([(0, 1), (2, 3), (4, 5), (6, 7)], [0, 0, 0, 0]),
        ([(0, 2), (1, 4), (3, 6), (5, 7)], [0, 1, 0, 1]),
        ([(0, 4), (1, 5), (2, 6)], [0, 1, 2]),
        ([(1, 3), (3, 5)], [0, 1]),
        ([(5, 6), (0, 3), (0, 1)], [0, 0, 1]),
    ],
    ids=["disjoint", "interleaved", "pairwise", "touching", "first-free"],
)
def test_buffers_join_the_first_free_group(spans, groups):
    assert plan_groups([(*span, 8) for span in spans]).group == groups


@given(st.lists(LIFETIME, max_size=14), st.sampled_from([1, 3, 64]))
def test_groups_are_as_their_definition_gives_them(buffers, alignment):
    members, found = [], plan_groups(buffers, alignment)
    for number in sorted(range(len(buffers)), key=lambda i: buffers[i][0]):
        first, last, _ = buffers[number]
        free = (all(b < first or last < a for a, b in group) for group in [*members, []])
        joined = list(free).index(True)
        members += [[]] * (joined == len(members))
        members[joined].append((first, last))
        assert found.group[number] == joined
        assert found.offsets[number] == sum(found.sizes[:joined])
        assert found.offsets[number] % alignment == 0
    assert_disjoint(buffers, found.offsets)


def test_sizes_beyond_a_word():
    assert pool([(0, 1, 1 << 70), (1, 2, 1 << 62), (2, 3, 5)]) == (1 << 70) + (1 << 62)


@given(st.lists(st.tuples(LIFETIME, st.integers(0, 500)), max_size=14))
def test_a_stack_stays_valid_at_other_sizes_and_is_no_taller_at_its_own(pairs):
    examples = [example for example, _ in pairs]
    planned = plan_memory(examples, 64)
    beneath = stack(examples, planned)
    order = list(beneath)

    def offsets(buffers):
        rows = [Buffer(i, buffers[i][2], 0, 0, tuple(map(order.index, beneath[i]))) for i in order]
        found = Schedule((), tuple(rows), ()).offsets({})
        return [found[order.index(i)] for i in range(len(order))]

    resized = [(first, last, size) for (first, last, _), size in pairs]
    assert_disjoint(resized, offsets(resized))
    assert all(a <= b for a, b in zip(offsets(examples), planned, strict=True))


@pytest.mark.parametrize(
    ("buffers", "alignment", "message"),
    [
        ([(0, 1, 8), (3, 2, 8)], 1, "buffer 1 ends at 2, before it starts at 3"),
        ([(0, 1, -8)], 1, "negative size"),
        ([(0, 1)], 1, "not three integers"),
        ([(0, 1, 2.5)], 1, "not three integers"),
        (7, 1, "must be .* triples"),
        ([], 0, "alignment must be a positive integer"),
    ],
)
def test_bad_requests_are_refused(buffers, alignment, message):
    with pytest.raises(OptionError, match=message):
        plan_memory(buffers, alignment)


def test_a_gather_of_one_element_may_write_in_place_and_check_its_index():
    x, index = np.ones((), np.float32), np.zeros((), np.int64)
    program = saturant.compile(lambda x, i: (-x).reshape(1)[i] + 3, (x, index), without="fusion")
    assert program(x, index) == 2
    with pytest.raises(saturant.InputError):
        program(x, index + 1)
