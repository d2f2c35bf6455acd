"""`saturant.cond` and `saturant.while_loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturant.frontends.common import tasks
from saturant.frontends.common.closures import Closure
from saturant.frontends.numpy import trees
from saturant.frontends.numpy.tracer import Tracer
from saturant.frontends.numpy.values import (
    NumpyValue,
    TraceScope,
    activity,
    dtype_of,
    python_type,
    result_type,
    user_line,
)
from saturant.graph.dtypes import DType
from saturant.graph.errors import InputError, ModelError
from saturant.graph.notation.tensor import Tensor, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size, format_shape, product
from saturant.graph.tasks.control_flow import UNBOUNDED, If, Loop
from saturant.graph.types import TensorType

#: The guess at a size that only running a branch can tell.
_TYPICAL = 128


def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`, where `pred` may be a traced value.

    Only one of the two runs in a call. They must return the same nest of arrays and numbers, with
    the same dtypes and ranks. Each gets copies of the operands, and may write to those.
    """
    if not isinstance(pred, NumpyValue):
        return _copied((if_true if _holds(pred, "cond") else if_false)(*_copied(operands)))
    scope = pred.scope
    with scope.operation("cond"):
        nodes = [_flag(scope, pred).node]
    closures, results = [_closure(scope), _closure(scope)], []
    for closure, branch in zip(closures, (if_true, if_false), strict=True):
        with scope.inside(closure):
            results.append(branch(*_copied(operands)))
    with scope.operation("cond"):
        pairs = _paired(results[0], results[1], "result")
        kinds = [_joined(_Kind.of(a), _Kind.of(b), path, "in the branches") for path, a, b in pairs]
        bodies, shapes = [], []
        for side, (closure, name) in enumerate(zip(closures, ("true", "false"), strict=True), 1):
            with scope.inside(closure):
                xs = [
                    scope.tensor(pair[side], k.dtype) for pair, k in zip(pairs, kinds, strict=True)
                ]
            shapes.append([tuple(map(closure.outside, x.shape)) for x in xs])
            outputs = ((f"output{at}", x) for at, x in enumerate(xs))
            bodies.append(closure.close(f"{name} branch", outputs, nodes))

        def types(unknown: Callable[[Size], Size]) -> list[TensorType]:
            def size(a: Size | None, b: Size | None) -> Size:
                return a if a is not None and a == b else unknown(_TYPICAL)

            return [
                TensorType(DType.of(kind.dtype), tuple(map(size, a, b)))
                for kind, a, b in zip(kinds, *shapes, strict=True)
            ]

        tensors = tasks.run(If(tuple(bodies)), [Tensor(scope.builder, x) for x in nodes], types)
        return _filled(scope, results[0], kinds, tensors)


def while_loop(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    """`while goes_on(state): state = step(state)`, where the condition may be a traced value.

    The state is a nest of arrays and numbers, whose dtypes and shapes `step` must keep. A Python
    number takes the dtype that `step` gives it. Each step gets copies, and may write to those.
    """
    leaves = (x for _, x in trees.leaves(state, "state"))
    scope = next((x.scope for x in leaves if isinstance(x, NumpyValue)), activity.scope)
    if scope is None:
        state = _copied(state)
        while _holds(goes_on(state), "while_loop"):
            state = _copied(step(state))
        return state
    with scope.operation("while_loop"):
        starts = _paired(state, state, "state")
        kinds = [_Kind.of(x) for _, x, _ in starts]
    while True:
        with scope.operation("while_loop"):
            firsts = [scope.tensor(x, k.dtype) for (_, x, _), k in zip(starts, kinds, strict=True)]
            closure = _closure(scope)
            closure.argument("iteration", DType.i64, ())
            arguments = [
                closure.argument(path, x.dtype, tuple(map(closure.inside, x.shape)))
                for (path, _, _), x in zip(starts, firsts, strict=True)
            ]
        with scope.inside(closure):
            result = step(_filled(scope, state, kinds, arguments))
            with scope.operation("while_loop"):
                pairs = _paired(state, result, "state")
                before, kinds = (
                    kinds,
                    [
                        _joined(kind, _Kind.of(x), path, "before and after a step")
                        for kind, (path, _, x) in zip(kinds, pairs, strict=True)
                    ],
                )
                if kinds != before:
                    continue
                nexts = [
                    _carried(scope.tensor(x, kind.dtype), like, path)
                    for kind, like, (path, _, x) in zip(kinds, arguments, pairs, strict=True)
                ]
            flag = _asked(scope, goes_on, _filled(scope, state, kinds, nexts, True))
            break
    enters = _asked(scope, goes_on, _filled(scope, state, kinds, firsts, True))
    with scope.operation("while_loop"):
        trips = where(enters, scalar(scope.builder, UNBOUNDED, DType.i64), 0)
        nodes = [x.node for x in (trips, *firsts)]
        outputs = [*((f"output{at}", x) for at, x in enumerate(nexts)), ("condition", flag)]
        task = Loop((closure.close("body", outputs, nodes),), len(firsts), 0, 0, True, False)
        types = [TensorType(x.dtype, x.shape) for x in firsts]
        tensors = tasks.run(task, [Tensor(scope.builder, x) for x in nodes], lambda _: types)
        return _filled(scope, state, kinds, tensors)


class _Kind(NamedTuple):
    """What a leaf of a nest is, but for its sizes."""

    dtype: np.dtype[Any]
    rank: int
    is_scalar: bool
    number: type | None
    """The type of Python number that it is."""

    @classmethod
    def of(cls, x: Any) -> _Kind:
        is_scalar = x.is_scalar if isinstance(x, NumpyValue) else not isinstance(x, np.ndarray)
        return cls(dtype_of(x), np.ndim(x), is_scalar, python_type(x))

    def __str__(self) -> str:
        return (
            f"a Python {self.number.__name__}"
            if self.number
            else f"{self.dtype} of rank {self.rank}"
        )


def _joined(a: _Kind, b: _Kind, path: str, when: str) -> _Kind:
    """The kind that serves for both. Only a Python number changes its dtype."""
    dtype = result_type(*(x.number() if x.number else np.zeros(0, x.dtype) for x in (a, b)))
    strong = [x for x in (a, b) if not x.number]
    fits = a.rank == b.rank and all(x.dtype == dtype for x in strong)
    require(fits, f"{path} is {a} and {b} {when}; give both one dtype and rank")
    return strong[0] if strong else a if a.dtype == dtype else b


def _is_data(x: Any) -> bool:
    return isinstance(x, NumpyValue | np.ndarray | np.generic) or python_type(x) is not None


def _paired(a: Any, b: Any, root: str) -> list[tuple[str, Any, Any]]:
    """The path of each array or number in two nests of one form, and what each has there."""
    first, second = dict(trees.leaves(a, root)), dict(trees.leaves(b, root))
    for path in sorted(first.keys() ^ second.keys()):
        raise ModelError(f"the {root} must always have one form, but {path} comes and goes")
    for path, x in first.items():
        y = second[path]
        is_fixed = isinstance(x, str | None) and type(y) is type(x) and x == y
        both = _is_data(x) and _is_data(y)
        require(both or is_fixed, f"{path} must always be an array or a number, or never change")
    pairs = [(path, x, second[path]) for path, x in first.items() if _is_data(x)]
    require(len(pairs) > 0, f"the {root} holds no array and no number")
    return pairs


def _filled(
    scope: TraceScope,
    nest: Any,
    kinds: Sequence[_Kind],
    tensors: Sequence[Tensor],
    is_read_only: bool = False,
) -> Any:
    """The nest with new arrays and numbers."""
    leaves = (
        Tracer(
            scope, x, is_scalar=kind.is_scalar, weak=bool(kind.number), is_read_only=is_read_only
        )
        for kind, x in zip(kinds, tensors, strict=True)
    )
    return trees.map_leaves(lambda _, x: next(leaves) if _is_data(x) else x, nest, "")


def _carried(x: Tensor, like: Tensor, path: str) -> Tensor:
    old, new = format_shape(like.shape), format_shape(x.shape)
    for axis, (a, b) in enumerate(zip(like.shape, x.shape, strict=True)):
        is_fixed = isinstance(a, int) and isinstance(b, int)
        require(a == b or not is_fixed, f"a step changes the shape of {path} from {old} to {new}")
        x = x.resize(axis, a)
    return x


def _closure(scope: TraceScope) -> Closure:
    return Closure(scope.builder, len(scope.bodies) + 1)


def _flag(scope: TraceScope, x: Any) -> Tensor:
    flag = scope.tensor(x, bool)
    problem = "a condition must be one value; use .any() or .all(), or np.where for each element"
    require(product(flag.shape) == 1, problem)
    return flag.reshape(())


def _asked(scope: TraceScope, goes_on: Callable[[Any], Any], state: Any) -> Tensor:
    answer = goes_on(state)
    with scope.operation("while_loop"):
        require(_is_data(answer), f"the condition gives a {type(answer).__name__}, not a bool")
        flag = _flag(scope, answer)
        require(isinstance(answer, NumpyValue) or not answer, "the condition always holds")
        return flag


def _holds(x: Any, name: str) -> bool:
    if np.size(x) != 1:
        raise InputError(f"{user_line()}: {name}: a condition must be one value, not {np.size(x)}")
    return bool(x)


def _copied(nest: Any) -> Any:
    def copy(path: str, x: Any) -> Any:
        return x.copy() if isinstance(x, np.ndarray | Tracer) else x

    return trees.map_leaves(copy, nest, "")
