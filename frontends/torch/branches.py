"""`torch.cond` as a region, of which a call runs one body."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from saturant.frontends.common import tasks
from saturant.frontends.common.closures import Closure
from saturant.frontends.common.tensor import Tensor
from saturant.frontends.torch import fallback, scalars
from saturant.graph.dtypes import DType
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr
from saturant.graph.tasks.control_flow import Body, If

if TYPE_CHECKING:
    from saturant.frontends.torch.walk import Walk


def _inside(closure: Closure, x: Any) -> Any:
    if isinstance(x, scalars.Number):
        return scalars.item(closure.capture(x.tensor))
    if isinstance(x, Expr):
        return closure.inside(x)
    return closure.capture(x) if isinstance(x, Tensor) else x


def _body(walk: Walk, name: str, module: Any, given: Sequence[Any], operands: list[int]) -> Body:
    closure = Closure(walk.builder, walk.depth + 1)
    inner = replace(walk, builder=closure.builder, symbols={}, kept=[], depth=walk.depth + 1)
    results = inner.run(module, [_inside(closure, x) for x in given])
    require(all(isinstance(x, Tensor) for x in results), "a branch must return only tensors")
    return closure.close(name, ((f"output{at}", x) for at, x in enumerate(results)), operands)


def cond(walk: Walk, traced: Any, flag: Any, *branches_and_operands: Any) -> list[Any]:
    """The results of the first branch if the flag is set, otherwise of the second."""
    *branches, given = branches_and_operands
    if isinstance(flag, scalars.Number) and flag.fact and isinstance(flag.fact.gap, int):
        flag = flag.fact.gap == 0
    if isinstance(flag, bool):
        return walk.run(branches[not flag], given)
    flag = flag if isinstance(flag, Tensor) else scalars.as_tensor(walk.builder, flag)
    operands = [flag.reshape(()).cast(DType.bool).node]
    names = zip(("true branch", "false branch"), branches, strict=True)
    bodies = tuple(_body(walk, name, module, given, operands) for name, module in names)
    tensors = [Tensor(walk.builder, node) for node in operands]
    return tasks.run(If(bodies), tensors, partial(fallback.types_of, traced, tensors, walk.symbols))
