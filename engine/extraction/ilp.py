"""Exact extraction as an integer program, solved by HiGHS."""

from __future__ import annotations

import os
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any

import highspy
import numpy as np

from saturant.engine.extraction.problem import Answer, Choice, Problem
from saturant.system import forks

_SCALE = 1e6
_GAP = 1e-6

# HiGHS keeps workers for each thread that calls it, and the child of a fork would wait for them.
os.register_at_fork(before=lambda: highspy.Highs.resetGlobalScheduler(True))
#: A fork before this import may have left such workers behind, so runs get a new thread.
_NEEDS_THREAD = forks.is_child()


def solve(problem: Problem, start: Choice, deadline: float, nodes: int) -> Answer:
    """An answer that is no worse than `start`, from a search tree of at most so many nodes.

    With none it solves only the linear relaxation, and keeps `start` if that is fractional.
    """
    known = problem.cost(start)
    if known == 0:
        return Answer(start, 0.0, is_searched=True)
    if time.monotonic() >= deadline:
        return Answer(start, 0.0, timed_out=True)
    first = [0, *accumulate(map(len, problem.classes))]
    highs = highspy.Highs()  # type: ignore[no-untyped-call, unused-ignore]
    for name, value in {"output_flag": False, "mip_max_nodes": nodes, "mip_rel_gap": _GAP}.items():
        highs.setOptionValue(name, value)
    highs.passModel(_model(problem, first, known))
    # The relaxation is ten times quicker, and mostly proves `start` optimal or is itself whole.
    is_solved = _run(highs, deadline, relaxed=True)
    bound = highs.getInfo().objective_function_value if is_solved else 0.0
    choice = start
    if bound < _SCALE * (1 - _GAP):
        picked = np.array(highs.getSolution().col_value)[: first[-1]]
        if is_solved and np.abs(picked - picked.round()).max() <= _GAP:
            choice = _choice(highs, problem, first, start)
        elif nodes and time.monotonic() < deadline:
            highs.clearSolver()
            highs.setSolution(_solution(problem, first, start))
            _run(highs, deadline, relaxed=False)
            bound = max(bound, highs.getInfo().mip_dual_bound)
            choice = _choice(highs, problem, first, start)
    cost, bound = problem.cost(choice), bound / _SCALE * known
    if bound >= cost - 2 * _GAP * known:
        return Answer(choice, cost, is_searched=True)
    is_late = highs.getModelStatus() == highspy.HighsModelStatus.kTimeLimit
    return Answer(choice, bound, is_late or time.monotonic() >= deadline, is_searched=True)


def _run(highs: Any, deadline: float, relaxed: bool) -> bool:
    """Whether it reached an optimum."""
    highs.setOptionValue("solve_relaxation", relaxed)
    highs.setOptionValue("time_limit", max(deadline - time.monotonic(), 0.0))
    if _NEEDS_THREAD:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(highs.run).result()
    else:
        highs.run()
    return bool(highs.getModelStatus() == highspy.HighsModelStatus.kOptimal)


def _choice(highs: Any, problem: Problem, first: list[int], start: Choice) -> Choice:
    """What HiGHS found if that is better, or else `start`."""
    if highs.getInfo().primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
        return start
    picked = np.array(highs.getSolution().col_value)
    choice = [int(picked[a:b].argmax()) for a, b in pairwise(first)]
    if not problem.is_valid(choice) or problem.cost(choice) >= problem.cost(start):
        return start
    needed = set(problem.needed(choice))
    return [choice[n] if n in needed else start[n] for n in range(len(start))]


def _on_cycles(problem: Problem) -> list[int]:
    sizes = Counter(problem.component)
    return [number for number, own in enumerate(problem.component) if sizes[own] > 1]


def _solution(problem: Problem, first: list[int], choice: Choice) -> Any:
    """The variables' values for a choice. A class is ranked after the classes that it needs."""
    values, ranks, placed = np.zeros(first[-1]), {}, Counter[int]()
    for number in problem.needed(choice):
        values[first[number] + choice[number]] = 1
        ranks[number] = placed[problem.component[number]]
        placed[problem.component[number]] += 1
    solution = highspy.HighsSolution()
    solution.col_value = np.append(values, [ranks.get(n, 0) for n in _on_cycles(problem)])
    return solution


def _model(problem: Problem, first: list[int], known: float) -> highspy.HighsLp:
    """A 0-1 variable for each option, then a rank for each class that lies on a cycle."""
    component, sizes = problem.component, Counter(problem.component)
    cyclic = _on_cycles(problem)
    rank = {number: first[-1] + position for position, number in enumerate(cyclic)}
    roots = set(problem.roots)
    rows: list[tuple[float, float, dict[int, float]]] = []

    def chosen(number: int) -> dict[int, float]:
        return dict.fromkeys(range(first[number], first[number + 1]), 1.0)

    for number, options in enumerate(problem.classes):
        rows.append((number in roots, 1, chosen(number)))
        users: dict[int, list[int]] = defaultdict(list)
        for column, option in enumerate(options, first[number]):
            for child in option.children:
                users[child].append(column)
        for child, columns in users.items():
            rows.append((0, np.inf, chosen(child) | dict.fromkeys(columns, -1.0)))
            if component[child] == component[number]:
                size = sizes[component[number]]
                ranks = {rank[number]: 1.0, rank[child]: -1.0}
                rows.append((1 - size, np.inf, ranks | dict.fromkeys(columns, -float(size))))

    # An option that alone costs more than the known answer is ruled out, which bounds the scale.
    costs = np.array([option.cost for options in problem.classes for option in options]) / known
    model = highspy.HighsLp()
    model.num_col_, model.num_row_ = first[-1] + len(rank), len(rows)
    model.col_cost_ = np.append(np.minimum(costs, 1) * _SCALE, np.zeros(len(rank)))
    model.col_lower_ = np.zeros(model.num_col_)
    model.col_upper_ = np.append(costs <= 1, [sizes[component[n]] - 1.0 for n in cyclic])
    kinds = highspy.HighsVarType
    model.integrality_ = [kinds.kInteger] * first[-1] + [kinds.kContinuous] * len(rank)
    model.row_lower_ = np.array([row[0] for row in rows], float)
    model.row_upper_ = np.array([row[1] for row in rows], float)
    model.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
    model.a_matrix_.start_ = [0, *accumulate(len(row[2]) for row in rows)]
    model.a_matrix_.index_ = [column for row in rows for column in row[2]]
    model.a_matrix_.value_ = [value for row in rows for value in row[2].values()]
    return model
