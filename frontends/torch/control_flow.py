"""`torch.cond` as a region, of which a call runs one body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from saturant.frontends.common import tasks
from saturant.frontends.common.closures import Closure
from saturant.frontends.torch import fallback, scalars
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size
from saturant.graph.tasks.control_flow import Body, If

Translate: TypeAlias = Callable[[Builder, Any, Sequence[Any]], list[Any]]
"""Translates a module on some operands into a builder."""


def _inside(closure: Closure, x: Any) -> Any:
    if isinstance(x, scalars.Number):
        return scalars.item(closure.capture(x.tensor))
    if isinstance(x, Expr):
        return closure.inside(x)
    return closure.capture(x) if isinstance(x, Tensor) else x


def cond(
    builder: Builder,
    depth: int,
    symbols: dict[str, Size],
    translate: Translate,
    traced: Any,
    args: Sequence[Any],
) -> list[Any]:
    """The results of the first branch if the flag is set, otherwise of the second."""

    def body(name: str, module: Any) -> Body:
        closure = Closure(builder, depth + 1)
        results = translate(closure.builder, module, [_inside(closure, x) for x in given])
        require(all(isinstance(x, Tensor) for x in results), "a branch must return only tensors")
        return closure.close(name, ((f"output{at}", x) for at, x in enumerate(results)), operands)

    flag, *branches, given = args
    if isinstance(flag, scalars.Number) and flag.fact and isinstance(flag.fact.gap, int):
        flag = flag.fact.gap == 0
    if isinstance(flag, bool):
        return translate(builder, branches[not flag], given)
    flag = flag if isinstance(flag, Tensor) else scalars.as_tensor(builder, flag)
    operands = [flag.reshape(()).cast(DType.bool).node]
    names = zip(("true branch", "false branch"), branches, strict=True)
    bodies = tuple(body(name, module) for name, module in names)
    tensors = [Tensor(builder, node) for node in operands]
    return tasks.run(If(bodies), tensors, partial(fallback.types_of, traced, tensors, symbols))
