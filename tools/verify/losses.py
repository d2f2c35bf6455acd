"""What a lower precision costs in accuracy. That was asked for, so it is measured, not blamed."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from saturant.driver.measure.comparison import Tolerance, distance
from saturant.driver.measure.trials import Trial
from saturant.graph.dtypes import Array
from saturant.runtime.program import CompiledProgram
from saturant.tools.verify.report import Loss


def losses(program: CompiledProgram, trial: Trial, number: int, limit: Tolerance) -> Iterator[Loss]:
    """One for each output. Only an `rtol` or `atol` that was given sets a limit."""
    outputs = program.executable.run(trial.inputs)
    results = zip(program.outputs, outputs, trial.reference.values, strict=True)
    for info, actual, expected in results:
        error, size = _errors(actual, expected)
        norm, whole = float(np.linalg.norm(error)), float(np.linalg.norm(size))
        relative = norm / whole if whole else math.inf if norm else 0.0
        is_limited = limit.rtol is not None or limit.atol is not None
        beyond = (error > (limit.atol or 0) + (limit.rtol or 0) * size).sum() if is_limited else 0
        yield Loss(number, info.name, float(error.max(initial=0)), relative, int(beyond))


def _errors(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Each element's error and magnitude. A size that depends on data may differ as well."""
    size = np.abs(expected.astype(float)).ravel()
    size[~np.isfinite(size)] = 0
    if actual.shape != expected.shape:
        return np.full(max(size.size, 1), np.inf), np.resize(size, max(size.size, 1))
    return distance(actual, expected).ravel(), size
