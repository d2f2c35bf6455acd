"""Lets Python handle signals during a long call, so that Ctrl-C ends it.

The main thread runs the handlers between two of its blocks. If one raises, the exception is kept in
the frame, the workers skip the blocks that are left, and the call returns.
"""

from __future__ import annotations

import ctypes

from llvmlite import ir

from saturant.backends.cpu.runtime.emitter import WORD, Emitter, Value
from saturant.backends.cpu.runtime.records import Header
from saturant.graph.dtypes import Array

#: The clock is read after this much estimated work, and handlers run this far apart.
_GLANCE_PICOSECONDS, _INTERVAL_NANOSECONDS = 500_000_000, 100_000_000
_EXCEPTION = range(Header.exception, Header.exception + 3)
_WATCH = "watch"


def emit_watch(module: ir.Module) -> None:
    """`(frame)`: run the handlers, if it is time and this is the main thread."""
    e = Emitter(module, _WATCH, 1)
    (frame,) = e.arguments
    e.put(frame, Header.unwatched, 0)
    now, last = e.now(), e.get(frame, Header.watched_at)
    with e.when(e.test(last, "==", 0)):
        e.put(frame, Header.watched_at, now)
        e.give()
    thread = e.external("pthread_self", result=WORD)
    is_main = e.test(thread, "==", e.get(frame, Header.main_thread))
    with e.when(is_main), e.when(e.test(e.sub(now, last), ">", _INTERVAL_NANOSECONDS)):
        state = e.external("PyGILState_Ensure")
        raised = e.external("PyErr_CheckSignals")
        with e.when(e.test(raised, "!=", raised.type(0))):
            e.external("PyErr_Fetch", *(e.at(frame, x) for x in _EXCEPTION), result=ir.VoidType())
            e.atomic("xchg", frame, Header.interrupted, 1)
        e.external("PyGILState_Release", state, result=ir.VoidType())
        e.put(frame, Header.watched_at, e.now())
    e.give()


def after_block(e: Emitter, frame: Value, seat: Value, time: Value) -> None:
    """Count a block of so many estimated picoseconds, if the caller itself ran it."""
    with e.when(e.test(seat, "==", 0)):
        unwatched = e.add(e.get(frame, Header.unwatched), time)
        e.put(frame, Header.unwatched, unwatched)
        with e.when(e.test(unwatched, ">", _GLANCE_PICOSECONDS)):
            e.call(e.module.globals[_WATCH], frame)


def is_interrupted(e: Emitter, frame: Value) -> Value:
    return e.test(e.peek(frame, Header.interrupted), "!=", 0)


def reraise(words: Array) -> None:
    """Raise what a handler raised in the call that has just returned."""
    exception = [ctypes.c_void_p(int(words[x])) for x in _EXCEPTION]
    words[Header.interrupted] = 0
    ctypes.PYFUNCTYPE(None, *map(type, exception))(("PyErr_Restore", ctypes.pythonapi))(*exception)
