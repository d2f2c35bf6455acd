"""Plans of formats 1 and 2 do not say which kernels are cut into pieces: lowering chose that."""

from __future__ import annotations

import math
from dataclasses import replace

from saturant.engine.costs.streams import SCANNED_ABREAST, LongAxis, StreamForm
from saturant.graph import plan as p
from saturant.graph.dtypes import FLOATS
from saturant.graph.sizes.expr import axes_of, product
from saturant.graph.sizes.valuation import Valuation

#: The most results of a fold that it cut, where each has its own run and where they lie abreast.
_MOST_ALONG, _MOST_ABREAST = 8, 2048


def with_pieces(plan: p.KernelPlan, threads: int) -> p.KernelPlan:
    """The plan, with its long folds and scans cut as they were when it was saved."""
    value = Valuation(plan.sizes)

    def cut(kernel: p.Kernel) -> p.Kernel:
        step = kernel.steps[kernel.result]
        is_scan = isinstance(step, p.Running)
        found = _scan(kernel, plan, threads) if is_scan else _fold(kernel, plan)
        return found if value(found.pieces) > 1 else kernel

    return replace(plan, kernels=tuple(map(cut, plan.kernels)))


def _fold(kernel: p.Kernel, plan: p.KernelPlan) -> p.Kernel:
    folds = {at: x for at, x in enumerate(kernel.steps) if isinstance(x, p.Accumulate | p.Product)}
    if kernel.frame or len(folds) != 1 or kernel.axes != kernel.rows:
        return kernel
    ((position, fold),) = folds.items()
    loads = [step for step in kernel.steps if isinstance(step, p.Load)]
    is_packed = any(plan.graph.nodes[load.tensor].type.encoding for load in loads)
    if isinstance(fold, p.Product) and fold.n and (fold.m or is_packed):
        return kernel
    over = fold.k if isinstance(fold, p.Product) else fold.axes
    terms = (load.index for load in loads if axes_of(*load.index).intersection(over))
    is_abreast = any(axes_of(*index[-1:]).intersection(kernel.rows) for index in terms)
    results, length = (product(axis.extent for axis in axes) for axes in (kernel.rows, over))
    if Valuation(plan.sizes)(results) > (_MOST_ABREAST if is_abreast else _MOST_ALONG):
        return kernel
    axis = LongAxis(StreamForm.Pieces, length, results * length, results * fold.dtype.bytes)
    return replace(kernel, passes=((p.Carried(position),),), pieces=axis.pieces(plan.target))


def _scan(kernel: p.Kernel, plan: p.KernelPlan, threads: int) -> p.Kernel:
    step, value = kernel.steps[kernel.result], Valuation(plan.sizes)
    assert isinstance(step, p.Running)
    others = [axis for axis in kernel.axes if axis != step.axis and step.total is None]
    together = SCANNED_ABREAST if others and kernel.axes[-1] != step.axis else 1
    idle = threads - (1 if step.total is None else 2)
    is_in_order = step.dtype in FLOATS and step.function in ("Add", "Mul")
    if is_in_order or math.prod(value(axis.extent) for axis in others) > together * idle:
        return kernel
    rows, length = product(axis.extent for axis in others), step.axis.extent
    axis = LongAxis(
        StreamForm.ScanPieces, length, rows * length, rows * step.dtype.bytes, is_scan=True
    )
    return replace(kernel, pieces=axis.pieces(plan.target))
