"""egglog in a child process, which can be stopped in the middle of an iteration.

One join of three patterns can take minutes and all the memory there is, so rules from outside
the package always run this way. So do all rules where a fork has left egglog without its threads.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import sys
import time
from typing import Any

from saturant.engine.egraph import bindings
from saturant.engine.egraph.bindings import EXTENSION, Egglog
from saturant.graph.errors import RuleError
from saturant.system import forks

_POLL_SECONDS = 0.02
_LOG_BYTES = 1 << 16


class Overrun(Exception):
    """A rule ran away, and the e-graph is given up. The message names the budget that ran out."""


def trusted_session() -> Egglog:
    """An e-graph for the built-in rules, which nothing need stop."""
    loaded = EXTENSION.loaded
    # egglog 13 has one pool of threads, which it starts as it is imported and cannot start again.
    has_one_pool = loaded and not hasattr(getattr(loaded, "EGraph", None), "num_threads")
    if has_one_pool and _LocalSession.importer != os.getpid() and forks.is_child():
        return IsolatedSession(None)
    return _LocalSession()


class _LocalSession(Egglog):
    importer: int | None = None
    """The process in which saturant imported egglog."""

    def _start(self) -> None:
        with forks.postponed():
            if EXTENSION.loaded is None:
                _LocalSession.importer = os.getpid()
            super()._start()

    def _call(self, method: str, *args: Any) -> Any:
        with forks.postponed():
            return super()._call(method, *args)


class IsolatedSession(Egglog):
    def __init__(self, memory_bytes: float | None) -> None:
        """With no bound on its memory it has none on its time, as in this process."""
        self._is_watched, self._memory_bytes = memory_bytes is not None, memory_bytes
        self._seconds = math.inf
        self._log = b""
        super().__init__()

    def _start(self) -> None:
        import selectors
        import subprocess

        try:
            with forks.postponed():  # The child of a fork would hold the other ends of the pipes.
                self._child = subprocess.Popen(
                    [sys.executable, "-P", bindings.__file__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=os.environ
                    | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
                )
        except OSError as error:
            raise RuleError(f"cannot start {sys.executable!r} to run the rules: {error}") from None
        self._streams = selectors.DefaultSelector()
        for stream in (self._child.stdout, self._child.stderr):
            assert stream
            self._streams.register(stream, selectors.EVENT_READ)

    def close(self) -> None:
        self._streams.close()
        with contextlib.suppress(BrokenPipeError), self._child:
            self._child.kill()

    def limit(self, seconds: float) -> None:
        self._seconds = seconds

    def _call(self, method: str, *args: Any) -> Any:
        import psutil

        watched = self._is_watched and method == "_iterate"
        assert self._child.stdin and self._child.stdout and self._child.stderr
        seconds = self._seconds if watched else math.inf
        deadline = time.monotonic() + seconds
        try:
            self._child.stdin.write(pickle.dumps((method, args, seconds)))
            self._child.stdin.flush()
            while not self._has_replied():
                if time.monotonic() > deadline:
                    raise Overrun("time")
                if (
                    watched
                    and psutil.Process(self._child.pid).memory_info().rss > self._memory_bytes
                ):
                    raise Overrun("memory")
            return pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError, psutil.Error):
            self._log += self._child.stderr.read()
            if self._child.wait() < 0 and watched:
                raise Overrun("memory") from None  # The system or the allocator ended it first.
            reason = self._log.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuleError(f"egglog could not run the rules: {reason}") from None

    def _has_replied(self) -> bool:
        """Wait a moment, and keep the end of what the child complains of."""
        ready = {key.fileobj: key.fd for key, _ in self._streams.select(_POLL_SECONDS)}
        if self._child.stderr in ready:
            self._log = self._log[-_LOG_BYTES:] + os.read(ready[self._child.stderr], _LOG_BYTES)
        return self._child.stdout in ready
