"""Runs a call on the threads of the process's OpenMP library, in place of workers of its own.

Those threads spin for milliseconds after each of their owner's operators, and would take the cores
from any others. So the call is one parallel region, in which each of them is a worker.
"""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from saturant.backends.cpu.runtime.emitter import C_INT, WORD, Emitter
from saturant.backends.cpu.runtime.memory import Block
from saturant.backends.cpu.runtime.records import WORD_BYTES, WORKER_WORDS, Header, WorkerRecord
from saturant.backends.cpu.runtime.workers import Team
from saturant.system.forks import is_child

RUN_WITH_GUESTS = "saturant_run_with_guests"
#: A shorter run does not repay the wait for threads that may be asleep.
_WORTH_A_REGION = 100e-6


class OpenMp(NamedTuple):
    parallel: int
    """The address of `GOMP_parallel`."""
    threads: Callable[[], int]
    """How many threads a region of the calling thread would have."""


class _Party(IntEnum):
    """What the threads of a region share."""

    frame = 0
    caller = 1
    guests = 2
    """The address of their `WorkerRecord`s."""
    count = 3
    arrived = 4
    is_over = 5
    status = 6


def _emit_member(module: ir.Module, advance: ir.Function, team: Team) -> ir.Function:
    """`(party)`: what each thread of the region does."""
    e = Emitter(module, "member", 1)
    (party,) = e.arguments
    with e.when(e.test(e.external("pthread_self", result=WORD), "==", e.get(party, _Party.caller))):
        e.put(party, _Party.status, e.call(advance, e.get(party, _Party.frame)))
        e.atomic("xchg", party, _Party.is_over, 1)
        e.give()
    number = e.atomic("add", party, _Party.arrived, 1)
    with e.when(e.test(number, "<", e.get(party, _Party.count))):
        guest = e.at(e.get(party, _Party.guests), e.mul(number, WORKER_WORDS))
        e.call(team.visit, guest, e.at(party, _Party.is_over))
    e.give()
    return e.function


def emit_run_with_guests(module: ir.Module, advance: ir.Function, team: Team) -> None:
    """`(frame, arrays, GOMP_parallel, guests, count)`: the native `run`, with these hired."""
    member = _emit_member(module, advance, team)
    e = Emitter(module, RUN_WITH_GUESTS, 5, exported=True)
    frame, arrays, parallel, guests, count = e.arguments
    e.put(frame, Header.arrays, arrays)
    e.put(frame, Header.watched_at, 0)
    with e.count(0, count) as number:
        guest, seat = e.at(guests, e.mul(number, WORKER_WORDS)), e.add(number, 1)
        e.put(guest, WorkerRecord.employer, frame)
        e.put(guest, WorkerRecord.seat, seat)
        e.put(e.follow(frame, frame, Header.team), seat, guest)
    e.put(frame, Header.hired, e.add(count, 1))
    party = e.local(frame, e.external("pthread_self", result=WORD), guests, count, 0, 0, 0)
    e.call_address(parallel, e.builder.ptrtoint(member, WORD), party, C_INT(0), C_INT(0))
    e.call(team.dismiss, frame)
    e.give(e.get(party, _Party.status))


class Hosting:
    """A frame's `run`, which takes OpenMP's threads from each pause that was last long to end."""

    def __init__(
        self, words: Any, alone: Callable[..., int], hosted: Callable[..., int], openmp: OpenMp
    ) -> None:
        """`words` are the frame's. `alone` and `hosted` are its two native calls."""
        self._words, self._alone, self._hosted, self._openmp = words, alone, hosted, openmp
        self._threads, self._long = int(words[Header.threads]), dict[int, bool]()
        self._guests = Block(self._threads * WORKER_WORDS * WORD_BYTES, "the workers")
        self._guests.bytes.view(np.int64).fill(0)

    def __call__(self, arrays: list[Any]) -> int:
        step, start = self._words.item(Header.step), time.perf_counter()
        if self._long.get(step) and (count := min(self._openmp.threads(), self._threads) - 1):
            status = self._hosted(arrays, self._openmp.parallel, self._guests.address, count)
        else:
            status = self._alone(arrays)
        self._long[step] = time.perf_counter() - start > _WORTH_A_REGION
        return status


def find_openmp(library: str, threads: Callable[[], int]) -> OpenMp | None:
    """That which a loaded library uses, if any. The child of a fork has lost its threads."""
    try:
        parallel = ctypes.cast(ctypes.CDLL(library).GOMP_parallel, ctypes.c_void_p).value
    except (OSError, AttributeError):
        return None
    if not parallel or is_child():
        return None
    process = os.getpid()
    return OpenMp(parallel, lambda: threads() if os.getpid() == process else 1)
