"""Shares jobs that mostly run without the GIL, such as hashing or LLVM's, among the cores."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import Generic, TypeVar

T = TypeVar("T")

#: Between them the jobs need the GIL, so more threads than this only wait for it.
_MAX_THREADS = 8
#: How long a thread waits for the GIL after each native call. Python's own 5 ms would idle a core.
_SWITCH_SECONDS = 2e-4

_limit = ContextVar("limit", default=_MAX_THREADS)


@contextmanager
def limited(threads: int | None) -> Iterator[None]:
    """Work that starts in this block uses at most so many cores."""
    token = _limit.set(min(threads or _MAX_THREADS, _limit.get()))
    try:
        yield
    finally:
        _limit.reset(token)


def cores() -> int:
    """Those that this process may run on."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class _Job(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work = [work]
        self._outcome: list[T] = []
        self._error: BaseException | None = None
        self.done = threading.Event()

    def run(self, caught: type[BaseException]) -> None:
        try:
            self._outcome.append(self._work.pop()())
        except caught as error:
            self._error = error
        finally:
            self.done.set()

    def result(self) -> T:
        self.done.wait()
        if self._error:
            raise self._error
        return self._outcome.pop()


@contextmanager
def shared(work: Iterable[Callable[[], T]], spare: int = 0) -> Iterator[Iterator[T]]:
    """Start jobs in order, and give their results or errors in that order.

    The caller takes jobs too while it waits for a result, so all get done if no thread can start.
    Jobs that have not started by the end of the block never do, and no thread outlives it. There
    is a thread for each core, and `spare` more if some jobs wait for others.
    """
    jobs = [_Job(x) for x in work]
    del work  # What a job holds is freed when it ends.
    waiting, threads = deque(jobs), min(cores(), _limit.get())

    def serve(is_over: Callable[[], bool], caught: type[BaseException]) -> None:
        with suppress(IndexError):
            while not is_over():
                waiting.popleft().run(caught)

    def results() -> Iterator[T]:
        for job in jobs:
            serve(job.done.is_set, Exception)  # Ctrl-C does not wait for its turn.
            yield job.result()

    helpers, interval = list[threading.Thread](), sys.getswitchinterval()
    count = min(threads + spare, len(jobs)) - 1 if threads > 1 else 0
    is_hurried = count > 0 and interval > _SWITCH_SECONDS
    try:
        if is_hurried:
            sys.setswitchinterval(_SWITCH_SECONDS)
        with suppress(RuntimeError):  # None starts at Python's exit, or beyond the process's limit.
            for _ in range(count):
                arguments = serve, bool, BaseException
                (helper := threading.Thread(target=copy_context().run, args=arguments)).start()
                helpers.append(helper)
        yield results()
    finally:
        waiting.clear()
        if is_hurried:
            sys.setswitchinterval(interval)
        for helper in helpers:
            helper.join()


def meanwhile(job: Callable[[], object]) -> AbstractContextManager[object]:
    """Do a job beside a block, if there is a core for it. Its result or error is dropped."""
    return shared([job, object])


def together(work: Iterable[Callable[[], T]]) -> list[T]:
    """The result of each job."""
    with shared(work) as results:
        return list(results)
