"""PyTorch's `cond`, `while_loop`, `scan` and `map` as regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from saturant.frontends.common import scanning, tasks
from saturant.frontends.common.closures import Closure
from saturant.frontends.torch import fallback, scalars
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size
from saturant.graph.tasks.control_flow import UNBOUNDED, Body, If, Loop
from saturant.graph.types import TensorType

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


def _tensor(builder: Builder, x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else scalars.as_tensor(builder, x)


def _as_given(tensors: Sequence[Tensor], given: Sequence[Any]) -> list[Any]:
    """Carried tensors, each as a number if it started as one."""
    pairs = zip(tensors, given, strict=True)
    return [x if isinstance(start, Tensor) else scalars.item(x) for x, start in pairs]


def _like(builder: Builder, news: Sequence[Any], olds: Sequence[Tensor]) -> list[Tensor]:
    """What a body gives to be carried, which must have the types of what it got."""
    found = [_tensor(builder, x) for x in news]
    for at, old in enumerate(olds):
        fits = (found[at].dtype, found[at].rank) == (old.dtype, old.rank)
        require(fits, f"its body changes the dtype or rank of carried value {at}")
        for axis, size in enumerate(old.shape):
            found[at] = found[at].resize(axis, size)
    return found


def while_loop(
    builder: Builder, depth: int, translate: Translate, args: Sequence[Any]
) -> list[Any]:
    """The carried values once the first graph is false of them. The second takes a step."""
    test, step, starts, others = args
    closure, firsts = Closure(builder, depth + 1), [_tensor(builder, x) for x in starts]
    inner, fixed = closure.builder, [_inside(closure, x) for x in others]

    def goes_on(at: Builder, state: Sequence[Tensor], rest: Sequence[Any]) -> Tensor:
        flag = translate(at, test, [*_as_given(state, starts), *rest])
        return _tensor(at, flag[0]).reshape(()).cast(DType.bool)

    closure.argument("iteration", DType.i64, ())
    olds = [
        closure.argument(f"state{at}", x.dtype, tuple(map(closure.inside, x.shape)))
        for at, x in enumerate(firsts)
    ]
    news = _like(inner, translate(inner, step, [*_as_given(olds, starts), *fixed]), olds)
    outputs = [(f"output{at}", x) for at, x in enumerate((*news, goes_on(inner, news, fixed)))]
    source, enters = builder.source, goes_on(builder, firsts, others)
    builder.source = source
    operands = [x.node for x in (where(enters, scalar(builder, UNBOUNDED, DType.i64), 0), *firsts)]
    task = Loop((closure.close("body", outputs, operands),), len(firsts), 0, 0, True, False)
    types = [TensorType(x.dtype, x.shape) for x in firsts]
    results = tasks.run(task, [Tensor(builder, x) for x in operands], lambda _: types)
    return _as_given(results, starts)


def scan(builder: Builder, depth: int, translate: Translate, args: Sequence[Any]) -> list[Tensor]:
    """The last carried tensors, and the stacked results, of a graph along axis 0 of some others."""
    step, starts, scanned, others = args

    def wrapped(x: Any) -> Tensor:
        """A size crosses as the shape of an empty tensor."""
        is_size = isinstance(x, Expr | int)
        return scalar(builder, 0, DType.bool).broadcast((x, 0)) if is_size else _tensor(builder, x)

    def advance(
        state: Sequence[Tensor], slices: Sequence[Tensor], fixed: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        pairs, inner = zip(fixed, others, strict=True), slices[0].builder
        rest = [
            x.shape[0] if isinstance(y, Expr | int) else _as_given([x], [y])[0] for x, y in pairs
        ]
        results = translate(inner, step, [*state, *slices, *rest])
        return _like(inner, results[: len(state)], state), results[len(state) :]

    scanned = [x.resize(0, scanned[0].shape[0]) for x in scanned]
    last, stacked = scanning.scan(advance, starts, scanned, [*map(wrapped, others)], depth + 1)
    return [*last, *stacked]
