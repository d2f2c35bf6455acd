"""Makes `fork` safe while other threads compile. Any stage may import it.

The child of a fork has only the thread that forked, and whatever the others held stays held. So a
fork waits for the short steps that cannot be left half done, and the child frees the other locks.
It never waits for a user's function, which may itself be waiting for the fork.
"""

from __future__ import annotations

import _imp
import gc
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from types import FrameType
from typing import Any

#: After this long a fork goes ahead, as a user's module may never finish its import.
_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 0.05
#: Linux's flag for a process that has forked and not yet started another program.
_PF_FORKNOEXEC = 0x40

_first_pid = os.getpid()
_gate = threading.RLock()
_awaited: list[Any] = [_gate]
_freed: weakref.WeakSet[Any] = weakref.WeakSet([_gate])
_postponing: list[int] = []
_pauses: set[object] = set()
_forking = threading.local()


def is_child() -> bool:
    """Whether this process may have come from a fork, even one before saturant was imported."""
    try:
        with open("/proc/self/stat", "rb") as file:
            flags = int(file.read().rpartition(b")")[2].split()[6])
    except OSError:
        return True
    return os.getpid() != _first_pid or bool(flags & _PF_FORKNOEXEC)


def new_lock() -> threading.RLock:
    """A reentrant lock. If another thread holds it at a fork, the child finds it free."""
    lock = threading.RLock()
    _freed.add(lock)
    return lock


def wait_for(lock: Any) -> None:
    """Make every fork wait until no other thread holds this reentrant lock."""
    _awaited.append(lock)


@contextmanager
def postponed() -> Iterator[None]:
    """A fork by another thread waits for the block. Any number of threads may be in one."""
    thread = threading.get_ident()
    with _gate:
        _postponing.append(thread)
    try:
        yield
    finally:
        if thread in _postponing:
            _postponing.remove(thread)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A stage makes millions of objects and few cycles: collecting takes a sixth of its time."""
    if not gc.isenabled():
        yield
        return
    _pauses.add(pause := object())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


@contextmanager
def lasting() -> Iterator[None]:
    """For a block whose objects all stay. They join the oldest generation with no collection.

    They would pass through three on the way, each of which takes a tenth of a small compile.
    """
    if gc.get_freeze_count():  # Thawing would undo the user's own freeze.
        yield
        return
    gc.collect(0)
    with collector_paused():
        yield
        gc.freeze()
        gc.unfreeze()


def _is_importing(frame: FrameType | None) -> bool:
    """Whether a thread is importing a part of saturant, or a module for one."""
    is_in_import = False
    while frame:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            is_in_import = True
        elif is_in_import and _is_ours(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False


def _is_ours(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "saturant"


def _stop_others(held: ExitStack) -> bool:
    """Try to keep all other threads out of what a fork waits for, until `held` is closed."""
    own, deadline = threading.get_ident(), time.monotonic() + _RETRY_SECONDS
    for lock in _awaited:
        if not lock.acquire(timeout=_RETRY_SECONDS):
            return False
        held.callback(lock.release)
    while set(_postponing) - {own}:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    _imp.acquire_lock()  # No import starts without it.
    held.callback(_imp.release_lock)
    others = (frame for thread, frame in sys._current_frames().items() if thread != own)
    return not any(map(_is_importing, others))


def prepare() -> None:
    """Each try lets go of everything, since what it waits for may need what it holds."""
    held = _forking.held = ExitStack()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not _stop_others(held) and time.monotonic() < deadline:
        held.close()
        time.sleep(0.001)


def resume() -> None:
    if held := vars(_forking).pop("held", None):
        held.close()


def resume_in_child() -> None:
    resume()
    _postponing.clear()
    for lock in _freed:
        if not lock._is_owned():
            lock._at_fork_reinit()
    if _pauses:
        gc.enable()
        _pauses.clear()
    if sys.version_info < (3, 12):  # There, each cached property has one lock for all objects.
        modules = [module for name, module in sys.modules.items() if _is_ours(name) and module]
        for kind in {x for module in modules for x in vars(module).values() if isinstance(x, type)}:
            for member in vars(kind).values():
                if isinstance(member, cached_property):
                    vars(member)["lock"] = threading.RLock()
