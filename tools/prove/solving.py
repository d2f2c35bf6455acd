"""Runs z3 within limits of work, so that no verdict depends on how busy the machine is."""

from __future__ import annotations

from typing import Any

import z3

from saturant.tools.prove.outcome import Exhausted

#: The work for one rule, in z3's own units, of which it does one to six million a second.
EFFORT = 100_000_000
#: The work for one question about indices, and for one about elements.
INDEX_EFFORT, ELEMENT_EFFORT = 150_000, 12_000_000
#: What a question is charged for being put, and a case or an element for being listed.
_QUESTION, _CASE = 4_000, 1_500
#: z3 does not count all of its work. This stops a question whose time goes uncounted.
_BACKSTOP_MS = 60_000


class SmtSolver:
    """Answers for one rule. Its z3 context is its own, and holds nothing of earlier rules."""

    def __init__(self, effort: int) -> None:
        self._left = effort
        self._counted = 0
        self._context = z3.Context()
        self._answers: dict[Any, Any] = {}

    def tick(self, work: int = _CASE) -> None:
        """Raise `Exhausted` once the rule's work is spent."""
        self._left -= work
        if self._left <= 0:
            raise Exhausted

    def solve(self, formula: Any, effort: int = ELEMENT_EFFORT) -> Any:
        """A model, or False if there is none, or None if that was not decided."""
        formula = z3.simplify(formula)
        if z3.is_false(formula):
            return False
        if formula not in self._answers:
            solver = z3.Solver(ctx=self._context)
            self.add(solver, formula)
            answer = self.check(solver, effort)
            self._answers[formula] = solver.model().translate(z3.main_ctx()) if answer else answer
        return self._answers[formula]

    def example(self, conditions: list[Any]) -> Any:
        """A model of conditions on indices that have no quantifier, or None if none is found."""
        solver = z3.SimpleSolver(ctx=self._context)
        self.add(solver, z3.And(conditions))
        found = self.check(solver, INDEX_EFFORT)
        return solver.model().translate(z3.main_ctx()) if found else None

    def incremental(self, rounds: int) -> Any:
        """A solver for many questions about indices. It applies a fact about every axis to the
        axes that it meets, and for so many rounds to those that the facts bring up themselves.
        """
        solver = z3.SimpleSolver(ctx=self._context)
        solver.set("auto_config", False, "mbqi", False)
        solver.set("qi.eager_threshold", float(rounds), "qi.lazy_threshold", float(rounds))
        return solver

    def add(self, solver: Any, formula: Any) -> None:
        solver.add(formula.translate(self._context))

    def check(self, solver: Any, effort: int) -> bool | None:
        """Whether what a solver holds can be true, or None if that was not decided."""
        self.tick(_QUESTION)
        solver.set(rlimit=min(effort, self._left), timeout=_BACKSTOP_MS, ctrl_c=False)
        try:
            answer = solver.check()
        except z3.Z3Exception:
            answer = z3.unknown
        statistics = solver.statistics()
        rows = (statistics[at] for at in reversed(range(len(statistics))))
        counted = int(next(value for key, value in rows if key == "rlimit count"))
        self._left -= (counted - self._counted) % (1 << 32)
        self._counted = counted
        return None if answer == z3.unknown else bool(answer == z3.sat)
