import sys
import threading
import weakref
from functools import partial

import numpy as np
import pytest

from saturant.system import parallel


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 4)


def test_jobs_run_at_once_and_give_their_results_in_order():
    barrier, before = threading.Barrier(4), (threading.active_count(), sys.getswitchinterval())

    def job(number):
        barrier.wait(60)
        return number

    assert parallel.together(partial(job, number) for number in range(8)) == list(range(8))
    assert (threading.active_count(), sys.getswitchinterval()) == pytest.approx(before, abs=2e-6)


def test_one_thread_is_the_callers_even_inside_a_job():
    def job():
        return parallel.together([threading.get_ident] * 3)

    with parallel.limited(1), parallel.limited(None):
        assert parallel.together([job] * 3) == [[threading.get_ident()] * 3] * 3


def test_the_caller_does_everything_if_no_thread_starts(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert parallel.together([threading.get_ident] * 3) == [threading.get_ident()] * 3


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("threads", [1, 4])
def test_the_first_error_is_raised_and_leaves_no_thread(error, threads):
    started, count = [], threading.active_count()

    def job(number):
        started.append(number)
        if number >= 2:
            raise error(number if error is ValueError else 2)

    with parallel.limited(threads), pytest.raises(error, match=r"^2$"):
        parallel.together(partial(job, number) for number in range(20))
    assert threading.active_count() == count
    assert threads > 1 or started == [0, 1, 2]


def test_a_job_that_has_ended_holds_nothing():
    first = weakref.ref((arrays := [np.ones(3)])[0])
    with parallel.limited(1), parallel.shared([arrays.pop().sum, first]) as results:
        assert list(results) == [3, None]
