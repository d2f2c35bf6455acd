"""A recurrence as a loop region, or written out if it is short."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from saturant.frontends.common import tasks
from saturant.frontends.common.closures import Closure
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.sizes.expr import Shape
from saturant.graph.tasks import control_flow
from saturant.graph.types import TensorType

#: Up to this many steps, as a streaming model takes, need no loop.
MAX_UNROLLED = 2

Tensors: TypeAlias = Sequence[Tensor]
#: From the carried tensors, a slice of each scanned one and the fixed ones, to the carried tensors
#: in the same types and a slice of each result.
Advance: TypeAlias = Callable[[Tensors, Tensors, Tensors], tuple[list[Tensor], list[Tensor]]]


def scan(
    advance: Advance,
    carried: Tensors,
    scanned: Tensors,
    fixed: Tensors,
    depth: int,
    *,
    stops: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """The last carried tensors and the stacked results. The loop lies `depth` regions deep.

    If it `stops`, the one result of a step is whether to go on, and nothing is stacked.
    """
    builder, length = scanned[0].builder, scanned[0].shape[0]
    if isinstance(length, int) and 0 < length <= MAX_UNROLLED and not stops:
        rows = []
        for at in range(length):
            slices = [layout.select(x, 0, at) for x in scanned]
            carried, row = advance(carried, slices, fixed)
            rows.append(row)
        return list(carried), [layout.stack(parts, 0) for parts in zip(*rows, strict=True)]
    closure = Closure(builder, depth)

    def argument(name: str, x: Tensor, shape: Shape) -> Tensor:
        return closure.argument(name, x.dtype, tuple(map(closure.inside, shape)))

    closure.argument("step", DType.i64, ())
    state = [argument(f"state{at}", x, x.shape) for at, x in enumerate(carried)]
    slices = [argument(f"slice{at}", x, x.shape[1:]) for at, x in enumerate(scanned)]
    closure.builder.source = builder.source
    state, row = advance(state, slices, list(map(closure.capture, fixed)))
    types = [TensorType(x.dtype, x.shape) for x in carried]
    empties = []
    for x in () if stops else row:
        shape = [size for size in map(closure.outside, x.shape) if size is not None]
        assert len(shape) == x.rank, "a result's size is known only inside the loop"
        types.append(TensorType(x.dtype, (length, *shape)))
        empties.append(scalar(builder, 0, x.dtype).broadcast((0, *shape)))
    operands = [x.node for x in (scalar(builder, length, DType.i64), *carried, *scanned, *empties)]
    outputs = [(f"result{at}", x) for at, x in enumerate((*state, *row))]
    body = closure.close("step", outputs, operands)
    task = control_flow.Loop((body,), len(carried), len(scanned), len(empties), stops, False)
    results = tasks.run(task, [Tensor(builder, node) for node in operands], lambda _: types)
    return results[: len(carried)], results[len(carried) :]
