"""Converters for the operators that draw random numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from saturant.frontends.common import draws
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.files import dtype_of
from saturant.graph.dtypes import ANY_FLOATS, DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Shape


def _key(call: OnnxCall) -> Tensor:
    """A node with a seed of its own draws by that, the call's number and nothing else."""
    seed, number = layout.unstack(call.scope.seed(), 0, 2)
    if call["seed"] is None:
        return draws.derived(draws.derived(seed, number), call.scope.context.count_draw())
    return draws.derived(seed.like(Scalar.of(call["seed"], DType.f64).bits), number)


def _parameters(call: OnnxCall, *names: str) -> list[float]:
    for name in names:
        require(math.isfinite(call[name]), f"its {name!r} is {call[name]}")
    return [call[name] for name in names]


def _normal(call: OnnxCall, shape: Shape, dtype: DType) -> Tensor:
    return draws.normal(_key(call), shape, dtype, *_parameters(call, "mean", "scale"))


def _uniform(call: OnnxCall, shape: Shape, dtype: DType) -> Tensor:
    low, high = _parameters(call, "low", "high")
    require(low <= high, f"its 'low' is {low}, above its 'high' of {high}")
    return draws.uniform(_key(call), shape, dtype, low, high)


def _result_dtype(call: OnnxCall) -> DType:
    return call.x.dtype if call["dtype"] is None else dtype_of(call["dtype"])


def _drawn(draw: Callable[[OnnxCall, Shape, DType], Tensor], call: OnnxCall) -> Tensor:
    dtype = _result_dtype(call)
    require(dtype in ANY_FLOATS, f"it draws floats, not {dtype.value}")
    shape = call.x.shape if call.inputs else layout.checked_shape(call.builder, call["shape"])
    return draw(call, shape, dtype)


def _bernoulli(call: OnnxCall) -> Tensor:
    require(call.x.dtype in ANY_FLOATS, "takes floats")
    return draws.bernoulli(_key(call), call.x).cast(_result_dtype(call))


def _multinomial(call: OnnxCall) -> Tensor:
    count, dtype = call["sample_size"], _result_dtype(call)
    require(call.x.dtype in ANY_FLOATS and call.x.rank == 2, "takes a matrix of floats")
    require(dtype in (DType.i32, DType.i64), f"it gives int32 or int64, not {dtype.value}")
    require(count >= 0, f"its 'sample_size' is {count}")
    return draws.categorical(_key(call), call.x, count).cast(dtype)


def _dropout(call: OnnxCall) -> list[Tensor]:
    call.allow("ratio", "seed")
    x, training, ratio = call.x, call.optional("training_mode"), call.optional("ratio")
    values = [call.host.value(y) for y in (training, ratio) if y is not None]
    if training is None or any(y is not None and y.item() == 0 for y in values):
        mask = scalar(call.builder, 1, DType.bool if call.version >= 10 else x.dtype)
        return [x, mask.broadcast(x.shape)]
    if ratio is not None and values[1] is not None:
        require(0 <= values[1].item() < 1, f"its 'ratio' is {values[1].item()}, not in [0, 1)")
    ratio = x.like(0.5) if ratio is None else single(ratio).cast(x.dtype)
    chance = 1 - where(single(training), ratio, 0)
    kept = draws.bernoulli(_key(call), chance.broadcast(x.shape))
    return [x * kept.cast(x.dtype) / chance, kept]


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), partial(_drawn, _normal)),
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), partial(_drawn, _uniform)),
    "Bernoulli": _bernoulli,
    "Dropout": _dropout,
    "Multinomial": _multinomial,
}
