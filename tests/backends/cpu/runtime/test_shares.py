from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from saturant.backends.cpu.runtime import tracing
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.work_sharing import deal
from tests.backends.cpu.runtime import programs as p
from tests.backends.cpu.runtime.programs import X, Y


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(1, 10**8)), min_size=1, max_size=8),
    st.integers(1, 4),
)
def test_native_code_deals_as_the_model_says(sizes, threads):
    calls = [
        replace(p.call(p.increment, [X, Y], [30 * at], blocks), picoseconds=time)
        for at, (blocks, time) in enumerate(sizes)
    ]
    program = p.program(p.vector_graph(), [calls], threads)
    trace = program.trace([np.arange(240)])
    model = deal(program.schedule.launches[0], Valuation({}), threads)
    assert trace.workers == [model.workers]
    assert sorted((run.share, run.call, run.block) for run in trace.blocks) == [
        (number, piece.call, block)
        for number, share in enumerate(model.shares)
        for piece in share
        for block in piece.blocks
    ]


def test_a_trace_holds_every_block_and_shows_the_barriers(monkeypatch):
    monkeypatch.setattr(tracing, "_FIRST_CAPACITY", 7)
    trace = p.chain(3, threads=2).trace([np.arange(100)])
    assert len(trace.blocks) == 300
    assert np.diff(np.ravel(trace.launches)).min() >= 0
    for run in trace.blocks:
        start, end = trace.launches[run.launch]
        assert start <= run.started <= run.ended <= end
