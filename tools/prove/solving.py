"""Runs z3 against a deadline."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any

import z3

from saturant.tools.prove.outcome import OutOfTime

#: How long an interrupted solver is waited for.
_GRACE = 0.05


class SmtSolver:
    """Answers for one rule. z3 heeds its own time limit late, so it runs in a thread."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._impossible: set[Any] = set()
        self._context: Any = None

    @property
    def remaining(self) -> float:
        return self._deadline - time.monotonic()

    def tick(self) -> None:
        """Raise `OutOfTime` once the deadline has passed."""
        if self.remaining <= 0:
            raise OutOfTime

    def solve(self, formula: Any, seconds: float) -> Any:
        """A model, or False if there is none, or None if that was not decided in time."""
        self.tick()
        formula = z3.simplify(formula)
        if z3.is_false(formula) or formula in self._impossible:
            return False
        context = self._context = self._context or z3.Context()
        solver = z3.Solver(ctx=context)
        solver.add(formula.translate(context))
        allowed = max(min(seconds, self.remaining), 0.001)
        solver.set(timeout=int(min(allowed * 1000 + 1, 1 << 30)), ctrl_c=False)
        answers = []

        def check() -> None:
            with suppress(z3.Z3Exception):
                answers.append(solver.check())

        thread = threading.Thread(target=check, name="saturant-z3")
        thread.start()
        try:
            thread.join(allowed)
        finally:
            if overdue := thread.is_alive():
                self._context = None  # It is for one thread, which may outlive this call.
                context.interrupt()
                thread.join(_GRACE)
        if overdue or answers not in ([z3.sat], [z3.unsat]):
            return None
        if answers == [z3.unsat]:
            self._impossible.add(formula)
            return False
        return solver.model().translate(z3.main_ctx())
