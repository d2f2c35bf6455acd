"""Runs plans in a child process: the code of an unsound rule may crash or never return."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from saturant.backends.cpu.guards import MemoryFault
from saturant.graph.dtypes import Array
from saturant.graph.plan import KernelPlan
from saturant.graph.sizes.expr import Atom
from saturant.tools.check.lowered.memory import PoisonedProgram


class RunFailure(Exception):
    """A plan could not be compiled, or its code misbehaved."""


class Hang(RunFailure):
    """Its code used up its time."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """An atom caches sets that hold it, which cannot be rebuilt before it has its hash."""
        if not isinstance(value, Atom):
            return NotImplemented
        state = {name: x for name, x in vars(value).items() if name not in ("axes", "expr")}
        return object.__new__, (type(value),), state


class WorkerProcess:
    """The child starts when it is first needed, and again after a failure. Close it after use."""

    def __init__(self, seconds: float = 20.0) -> None:
        """`seconds` is the processor time that one plan may take."""
        self._seconds = seconds
        self._child: subprocess.Popen[bytes] | None = None

    def run(
        self, plan: KernelPlan, threads: int, calls: Sequence[Sequence[Array]]
    ) -> list[list[Array]]:
        """The outputs of each call, from poisoned memory. Raises `RunFailure`."""
        child = self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
        )
        assert child.stdin and child.stdout
        request = io.BytesIO()
        _Pickler(request).dump((plan, threads, calls, self._seconds))
        try:
            child.stdin.write(request.getbuffer())
            child.stdin.flush()
            reply: list[list[Array]] | str = pickle.load(child.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self.close(kill=False)
            if status == -signal.SIGPROF:
                raise Hang(f"the native code did not finish in {self._seconds:g} s") from None
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise RunFailure(f"the native code crashed ({cause})") from None
        if isinstance(reply, str):
            self.close()  # A stray store may have hit anything.
            raise RunFailure(reply)
        return reply

    def close(self, kill: bool = True) -> int:
        """End the child, and give its exit status."""
        child, self._child = self._child, None
        if child is None:
            return 0
        with contextlib.suppress(BrokenPipeError), child:
            if kill:
                child.kill()
        return child.wait()


def _serve() -> None:
    while True:
        plan, threads, calls, seconds = pickle.load(sys.stdin.buffer)
        # The timer counts processor time and kills, so a busy machine causes no false alarm.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        reply: object
        try:
            reply = list(map(PoisonedProgram(plan, threads).run, calls))
        except MemoryFault as fault:
            reply = str(fault)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            reply = f"compiling and running the plan raised {error!r} in {place.name}"
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(pickle.dumps(reply))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        _serve()
