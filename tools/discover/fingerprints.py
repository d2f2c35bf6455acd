"""The values by which terms are grouped.

A term is evaluated in several *trials*. Each has tensors of one kind, and a value from one range
for the variable that stands for a splat. A *regime* is a set of trials, and terms that agree in all
of those are guessed to be equal there. Floats are computed in f64, whatever their dtype.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from saturant.graph.dtypes import ANY_FLOATS, INTEGERS, UNSIGNED, Array, DType, Scalar, cast
from saturant.graph.graph import Node
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op
from saturant.graph.types import TensorType
from saturant.tools.discover.building import is_pointwise

_KINDS = ("special", "whole", "signed", "below one", "above one")

#: The splat's value, by range and then by the kind of the trial.
_FLOATS = (
    (2.75, 3, 1.375, 5.25, 1.625),
    (0.375, 0.5, 0.875, 0.3125, 0.6875),
    (-0.375, -0.5, -0.875, -0.3125, -0.6875),
    (-2.75, -3, -1.375, -5.25, -1.625),
)
_INTEGERS = ((7, 3, 11, 5, 6), (13, 2, 4, 1, 9), (-13, -2, -4, -1, -9), (-7, -3, -11, -5, -6))

TRIALS = len(_FLOATS) * len(_KINDS)
_RANGE, _KIND = np.divmod(np.arange(TRIALS), len(_KINDS))

#: The first regime has every trial. The next limit the splat, and the last the tensors.
_REGIMES = np.stack(
    [
        *(np.isin(_RANGE, x) for x in ((0, 1, 2, 3), (0, 1), (2, 3), (0,), (1,), (3,))),
        *(np.isin(_KIND, x) for x in ((2, 3, 4), (3,), (4,))),
    ],
    axis=1,
)
REGIMES, OF_SPLAT, OF_TENSORS = _REGIMES.shape[1], range(1, 6), range(6, 9)

#: The attributes of the operations that can take a batch of tensors along a new first axis.
_BATCHED = {"function", "axes", "axis", "order", "epsilon", "start", "step", "extent", "tie"}


def ideal(values: Any, dtype: DType) -> Array:
    return np.asarray(values, np.float64 if dtype in ANY_FLOATS else dtype.numpy)


@cache
def special_values(dtype: DType) -> Array:
    """Those at which identities break."""
    if dtype in ANY_FLOATS:
        values = [0, -0.0, 1, -1, 2, -2.5, 0.5, math.inf, -math.inf, math.nan]
        return np.array(values).astype(dtype.numpy)
    if dtype in INTEGERS:
        whole = np.iinfo(dtype.numpy)
        values = [0, 1, -1, 2, -3, 7, whole.max, whole.min, whole.max - 1, whole.max // 2 + 1]
        return np.array([x for x in values if x >= whole.min], dtype.numpy)
    return np.array([False, True])


def tensor_trials(type: TensorType, rng: np.random.Generator) -> Array:
    """A variable's elements in each trial."""
    shape: Any = (len(_FLOATS), *type.shape)
    dtype = type.dtype
    if dtype is DType.bool:
        return rng.random((TRIALS, *shape[1:])) < 0.5
    every = np.resize(special_values(dtype), (shape[0], math.prod(shape[1:])))
    special, small = rng.permuted(every, axis=1).reshape(shape), rng.integers(-3, 5, shape)
    if dtype in ANY_FLOATS:
        others = [rng.normal(0, 2, shape), rng.uniform(0.02, 1, shape), rng.uniform(1, 6, shape)]
    else:
        others = [rng.integers(low, high, shape) for low, high in ((-99, 99), (0, 3), (1, 14))]
    kinds = [ideal(cast(x, dtype) if dtype in INTEGERS else x, dtype) for x in (small, *others)]
    return np.stack([ideal(special, dtype), *kinds], axis=1).reshape(TRIALS, *shape[1:])


def splat_trials(type: TensorType) -> Array:
    values = np.ravel(_FLOATS if type.dtype in ANY_FLOATS else _INTEGERS)
    values = np.abs(values) if type.dtype in UNSIGNED else values
    shape: Any = type.shape
    return ideal(np.multiply.outer(values, np.ones(shape)), type.dtype)


def splat_of_trial(trial: int, dtype: DType) -> Scalar:
    return Scalar.of(splat_trials(TensorType(dtype, ()))[trial], dtype)


def splat_in(regime: int, dtype: DType) -> Scalar | None:
    """A value that the splat has in a regime, and that is like no literal."""
    is_narrow = regime > 2 and regime in OF_SPLAT and dtype not in ANY_FLOATS
    is_lacking = regime == 2 and dtype in UNSIGNED
    trial = int(_REGIMES[:, regime].argmax())
    return None if is_narrow or is_lacking else splat_of_trial(trial, dtype)


def evaluate_all(nodes: Sequence[Node], leaves: dict[int, Array], count: int) -> dict[int, Array]:
    """Each node's values, from `count` values of each leaf along a first axis."""
    values = dict(leaves)
    with np.errstate(all="ignore"):
        for at, node in enumerate(nodes):
            if at not in values:
                result = _apply(node, [values[x] for x in node.inputs], count)
                values[at] = ideal(result, node.type.dtype)
    return values


def _apply(node: Node, operands: list[Array], count: int) -> Any:
    op, shape = node.op, (count, *node.type.shape)
    if isinstance(op, core.Splat):
        return np.broadcast_to(op.value.array, shape)  # type: ignore[arg-type]
    if isinstance(op, core.Cast) and op.dtype in ANY_FLOATS:
        return operands[0]
    if is_pointwise(op):
        return op.evaluate({}, *operands)
    if len({x.ndim for x in operands} | {len(shape)}) == 1 and (batched := _batched(op, count)):
        return batched.evaluate({}, *operands)
    return [op.evaluate({}, *(x[at] for x in operands)) for at in range(count)]


def _batched(op: Op, count: int) -> Op | None:
    fields: Any = op
    if isinstance(op, named.Broadcast | named.Reshape):
        return dataclasses.replace(op, shape=(count, *op.shape))
    if not {x.name for x in dataclasses.fields(fields)} <= _BATCHED:
        return None
    changes: dict[str, Any] = {"axis": fields.axis + 1} if hasattr(op, "axis") else {}
    for name, first in (("axes", ()), ("order", (0,))):
        if hasattr(op, name):
            changes[name] = (*first, *(axis + 1 for axis in getattr(op, name)))
    batched: Op = dataclasses.replace(fields, **changes)
    return batched


@cache
def _salt(type: TensorType) -> Array:
    key: Any = [*DType].index(type.dtype), *type.shape
    rng = np.random.default_rng([type.rank, *key])
    return rng.integers(1 << 64, size=(TRIALS, math.prod(key[1:])), dtype=np.uint64) | np.uint64(1)


def fingerprints(values: Array, type: TensorType) -> Array:
    """For each of some terms' values in the trials, a number in each regime, or 0 for none.

    Floats count to about seven digits, and all that are not finite are alike. Their special trials
    are left out, since a promise may allow for those. A regime that limits the tensors counts only
    if it keeps a term within its domain, and none counts where the term is never finite.
    """
    values = values.reshape(len(values), TRIALS, -1)
    if type.dtype not in ANY_FLOATS:
        trials = np.einsum("ntp,tp->nt", values.astype(np.uint64) + np.uint64(1), _salt(type))
        found: Array = trials @ _REGIMES.astype(np.uint64)
        found[:, OF_TENSORS] = 0
        return found
    with np.errstate(all="ignore"):
        rounded = (values + math.pi * 4).astype(np.float32)  # What cancels to near 0 is 0.
    finite = np.isfinite(rounded)
    trials = np.einsum("ntp,tp->nt", rounded.view(np.uint32) * finite + np.uint32(1), _salt(type))
    regimes = _REGIMES & (_KIND > 0)[:, None]
    found = trials @ regimes.astype(np.uint64)
    found[:, OF_TENSORS] *= ~(~finite.all(2) @ regimes[:, OF_TENSORS])
    return np.asarray(found * (finite.any(2) @ regimes))


def agree(left: Array, right: Array, is_fast: bool) -> bool:
    """Whether two terms' values are equal but for rounding, or else where `fast` has a say."""
    if left.dtype.kind != "f":
        return np.array_equal(left, right)
    with np.errstate(all="ignore"):
        is_close, is_finite = np.abs(left - right) <= 1e-9 * (1 + np.abs(left)), np.isfinite(left)
    if is_fast:
        return bool((is_close | ~is_finite)[_KIND[: len(left)] > 0].all())
    return bool(np.where(is_finite, is_close, ~np.isfinite(right)).all())


def is_partial(values: Array) -> Array:
    """Which of some terms are not finite on some ordinary tensors."""
    return np.asarray(~np.isfinite(values[:, _KIND > 0]).reshape(len(values), -1).all(1))
