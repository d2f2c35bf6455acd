import itertools
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as strategy

import saturant as st
from saturant.runtime.reports.formatting import duration, memory, printable
from saturant.runtime.reports.text import Repeat, runs
from tests.api import models

SUMMARY = {
    *("launches", "kernels", "distinct_kernels", "flops", "pool_bytes", "live_peak_bytes"),
    *("unpooled_bytes", "constant_bytes", "copied_bytes", "scratch_bytes"),
}


@pytest.fixture(scope="module", params=["reference", "cpu"])
def target(request):
    return request.param


@pytest.fixture(scope="module")
def plan(target):
    return st.compile(models.layers(8), target=target, without="fuse-prologue").plan


def kernels(data):
    return [kernel for launch in data["launches"] for kernel in launch["kernels"]]


def test_the_data_is_json_with_the_promised_fields(plan):
    data = plan.to_dict()
    assert json.loads(json.dumps(data)) == data
    assert data["format"] == 1
    assert set(data["cost"]) >= {"model", "extractor", "value"}
    assert set(data["summary"]) == SUMMARY
    assert set(data["buffers"][0]) >= {"name", "pool", "offset", "bytes", "live"}
    assert set(kernels(data)[0]) >= {"name", "kind", "sources", "reads", "writes"}


def test_the_summary_adds_up(plan):
    data, total = plan.to_dict(), plan.summary
    assert (total.launches, total.kernels) == (len(data["launches"]), len(kernels(data)))
    assert total.distinct_kernels < total.kernels
    assert total.flops >= 8 * 2 * 128 * 24 * 24
    assert total.constant_bytes >= 8 * 24 * 24 * 4
    assert 0 < total.live_peak_bytes <= total.pool_bytes <= total.unpooled_bytes


def test_buffers_live_from_their_writer_to_their_last_reader_and_do_not_overlap(plan):
    for buffer in plan.buffers:
        uses = [
            number
            for number, launch in enumerate(plan.launches)
            if any(buffer.name in kernel.reads + kernel.writes for kernel in launch.kernels)
        ]
        assert buffer.live == (uses[0], uses[-1])
    for a, b in itertools.combinations(plan.buffers, 2):
        if b.overwrites == a.name or a.overwrites == b.name:
            assert (a.offset, a.bytes) == (b.offset, b.bytes)
        elif a.live[0] <= b.live[1] and b.live[0] <= a.live[1]:
            assert a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset


def test_two_compiles_give_equal_plans(plan, target):
    assert (
        st.compile(models.layers(8), target=target, without="fuse-prologue").plan.to_dict()
        == plan.to_dict()
    )


def test_a_plan_is_plain_data(plan):
    stored = pickle.dumps(plan)
    assert b"numpy" not in stored
    assert pickle.loads(stored) == plan


def test_repeated_layers_are_shown_once_unless_all_are_asked_for(plan):
    names = {kernel["name"] for kernel in kernels(plan.to_dict())}
    assert "repeat" in str(plan)
    assert len(names & set(str(plan).split())) < len(names)
    assert names <= set(plan.format(full=True).split())


def test_users_names_neither_collide_with_ours_nor_reach_the_terminal(target):
    inputs, outputs = ["b0", "b0_", "\x1b[31m[red]\n"], ["c0", "b1", "b2"]
    plan = st.compile(models.named(inputs, outputs), target=target).plan
    names = [tensor.name for tensor in plan.tensors]
    assert names[:6] == inputs + outputs
    assert len(set(names)) == len(names) > 6
    assert "\x1b" not in str(plan)
    assert r"\x1b[31m[red]\n" in plan.format(full=True)


@given(strategy.text("abc", max_size=40))
def test_runs_spell_out_what_they_cover(text):
    assert "".join(text[r.start : r.start + r.period] * r.times for r in runs(text)) == text


def test_runs_find_the_shortest_period_and_leave_short_repeats_alone():
    assert list(runs("xababababyy")) == [
        Repeat(0, 1, 1),
        Repeat(1, 2, 4),
        Repeat(9, 1, 1),
        Repeat(10, 1, 1),
    ]


def test_quantities_and_names_are_readable():
    assert [duration(s) for s in (0, 2.5e-6, 0.9999, 75)] == ["0 ns", "2.5 us", "1000 ms", "75 s"]
    assert [memory(n) for n in (0, 1023, 3 << 19)] == ["0 B", "1023 B", "1.5 MiB"]
    assert printable("größe\x9b\u202e") == r"größe\x9b\u202e"
