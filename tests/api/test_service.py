"""A program in a long-lived process: threads, forks, signals and memory."""

import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import saturant as st
from tests.api import models

WEIGHTS = models.normal(32, 32) / 6


def serve(x):
    y = np.tanh(x @ WEIGHTS)
    return y[y[:, 0] > 0].sum(0), y - y.max(-1, keepdims=True)


@pytest.fixture(scope="module")
def program():
    return st.compile(serve, (st.Spec("float32", ("n", 32)),), threads=2)


def test_eight_threads_with_changing_shapes_get_right_answers_in_flat_memory(program):
    whole = np.random.default_rng(0).standard_normal((1500, 32), np.float32)
    whole = whole[np.abs(whole @ WEIGHTS[:, 0]) > 1e-3]
    y, centred = np.tanh(whole @ WEIGHTS), serve(whole)[1]
    sums = np.cumsum(np.where(y[:, :1] > 0, y, 0), 0, dtype=float)

    def caller(seed, calls):
        for rows in np.random.default_rng(seed).integers(1, len(whole), calls):
            total, result = program(whole[:rows])
            assert np.abs(total - sums[rows - 1]).max() < 1e-2
            assert np.abs(result - centred[:rows]).max() < 1e-5

    def growth(calls):
        before = psutil.Process().memory_info().rss
        list(callers.map(caller, range(calls, calls + 8), [calls] * 8))
        return psutil.Process().memory_info().rss - before

    with ThreadPoolExecutor(8) as callers:
        growth(150)
        # Keeping one output in a hundred would take more, in every round. The pools of calls that
        # overlap for the first time are made only once.
        assert any(growth(1250) < 8 << 20 for _ in range(2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_goes_on_serving(program):
    x = models.normal(4000, 32)
    expected, context = program(x)[1], multiprocessing.get_context("fork")
    child = context.Process(target=lambda: sys.exit(not np.array_equal(program(x)[1], expected)))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def interrupted(script):
    """What a script prints after it was sent Ctrl-C, a moment after its first line."""
    head = "import numpy as np, saturant as st\n"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", head + script], stdout=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            return child.communicate(timeout=30)[0].decode().split()
        finally:
            child.kill()


def test_ctrl_c_ends_a_run_of_hours_and_the_program_stays_usable():
    script = """
vector = st.Spec("float32", ("n",))
program = st.compile(lambda x: np.sin(x[:, None] * x).sum(1), (vector,), threads=2)
try:
    print("running")
    program(np.ones(3_000_000, np.float32))
except KeyboardInterrupt:
    print(*program(np.zeros(2, np.float32)))
"""
    assert interrupted(script) == ["0.0", "0.0"]


@pytest.mark.slow
def test_ctrl_c_ends_a_compile():
    script = """
def deep(x):
    for step in range(6000):
        x = np.tanh(x @ x) + step
    return x
try:
    st.compile(deep, (np.ones((4, 4)),), progress=lambda stage: stage == "saturate" and print())
except KeyboardInterrupt:
    print(st.compile(np.abs, (np.ones(1),))(-np.ones(1))[0])
"""
    assert interrupted(script) == ["1.0"]


def test_a_handler_that_returns_leaves_the_call_right():
    ticks, x = [], np.linspace(0, 1, 20_000, dtype=np.float32)
    program = st.compile(lambda x: np.exp(-x[:, None] * x).max(1), (x,))
    previous = signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.02)
    try:
        np.testing.assert_array_equal(program(x), np.ones_like(x))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert ticks
