import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from saturant.graph.sizes.arithmetic import floordiv
from tests.backends.cpu.runtime import programs as p
from tests.backends.cpu.runtime.programs import N, X, Y


def in_new_process(script):
    head = "import os, threading, numpy as np\nfrom tests.backends.cpu.runtime.programs import *\n"
    done = subprocess.run(
        [sys.executable, "-c", head + textwrap.dedent(script)],
        cwd=Path(__file__).parents[4],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("threads", [1, 2, 3, 32])
def test_every_block_runs_exactly_once(threads):
    steps = [[p.call(p.increment, [X if step == 0 else Y, Y], [0], N)] for step in range(20)]
    program = p.program(p.vector_graph(), steps, threads)
    for n in (0, 1, 2, 3, 31, 33, 1000, 20_000):
        x = np.arange(n) * 100
        np.testing.assert_array_equal(program.run([x])[0], x + 20)


@pytest.mark.parametrize("threads", [1, 3])
def test_calls_share_a_launch(threads):
    third = floordiv(N, 3)
    parts = [(0, third), (0, 0), (third, third), (0, -N), (third * 2, N - third * 2)]
    launch = [p.call(p.increment, [X, Y], [start], count) for start, count in parts]
    program = p.program(p.vector_graph(), [launch, []], threads)
    for n in (0, 1, 4, 1001):
        np.testing.assert_array_equal(program.run([np.arange(n)])[0], np.arange(n) + 1)


def test_workers_take_part_even_after_sleeping_and_never_exceed_the_limit():
    program = p.program(p.vector_graph(), [[p.call(p.report_thread, [Y], [2000], N)]], threads=3)
    for _ in range(2):
        teams = (len(set(program.run([np.arange(30)])[0])) for _ in range(200))
        assert next(size for size in teams if size >= 3) == 3
        time.sleep(0.02)


def test_a_sleeping_worker_is_woken_only_by_work_that_repays_it():
    counts = in_new_process("""
        import dataclasses, time
        slow = call(report_thread, [Y], [2000], N)
        small, large = (
            program(vector_graph(), [[dataclasses.replace(slow, picoseconds=estimate)]], threads=2)
            for estimate in (1_000_000, 100_000_000)
        )

        def teams(program):
            for _ in range(100):
                time.sleep(0.01)
                yield len(set(program.run([np.arange(8)])[0]))

        print(2 in teams(large), 1 in teams(small), 2 in teams(large))
    """)
    assert counts == ["True"] * 3


def test_many_callers_of_several_programs():
    programs = [(length, p.chain(length, threads)) for length, threads in ((3, 1), (4, 2), (7, 5))]

    def caller(seed):
        generator = np.random.default_rng(seed)
        for step in range(300):
            length, program = programs[step % 3]
            x = generator.integers(1 << 40, size=generator.integers(400))
            assert (program.run([x])[0] == x + length).all()

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(caller, range(8)))


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads through /proc")
def test_threads_start_only_for_launches_of_several_blocks_and_are_shared():
    counts = in_new_process("""
        before = len(os.listdir("/proc/self/task"))
        for n in (0, 1, 2, 50, 50):
            chain(3, threads=4).run([np.arange(n)])
            print(len(os.listdir("/proc/self/task")) - before)
    """)
    assert counts == ["0", "0", "1", "3", "3"]


def test_a_fork_gets_its_own_workers_and_exit_does_not_wait_for_a_running_call():
    statuses = in_new_process("""
        adder, x = chain(5, threads=3), np.arange(300)
        sleeper = program(vector_graph(), [[call(report_thread, [Y], [1000], N)]], threads=2)

        def forever():
            while True:
                adder.run([x])

        threading.Thread(target=forever, daemon=True).start()
        for _ in range(5):
            adder.run([x])
            if (child := os.fork()) == 0:
                right = (adder.run([x])[0] == x + 5).all()
                helped = any(len(set(sleeper.run([x[:20]])[0])) == 2 for _ in range(200))
                os._exit(0 if right and helped else 1)
            print(os.waitpid(child, 0)[1])
    """)
    assert statuses == ["0"] * 5
