"""Converters for the optimisers of `ai.onnx.preview.training`, each of which takes one step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.graph.dtypes import FLOATS
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops.base import require


def _adagrad(
    call: OnnxCall, rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, squares: Tensor
) -> list[Tensor]:
    squares += gradient * gradient
    rate /= step * call["decay_factor"] + 1
    return [x - rate * gradient / (squares.apply("Sqrt") + call["epsilon"]), squares]


def _adam(
    call: OnnxCall,
    rate: Tensor,
    step: Tensor,
    x: Tensor,
    gradient: Tensor,
    mean: Tensor,
    squares: Tensor,
) -> list[Tensor]:
    alpha, beta = call["alpha"], call["beta"]
    mean = mean * alpha + gradient * (1 - alpha)
    squares = squares * beta + gradient * gradient * (1 - beta)
    first, second = (1 - step.like(decay).apply("Pow", step) for decay in (alpha, beta))
    rate = where(step > 0, rate * second.apply("Sqrt") / first, rate)
    x -= rate * mean / (squares.apply("Sqrt") + call["epsilon"])
    return [x * (1 - call["norm_coefficient_post"]), mean, squares]


def _momentum(
    call: OnnxCall, rate: Tensor, step: Tensor, x: Tensor, gradient: Tensor, velocity: Tensor
) -> list[Tensor]:
    velocity = velocity * call["alpha"] + gradient * where(step > 0, call["beta"], step.like(1))
    looks_ahead = call.choose("mode", {"standard": False, "nesterov": True})
    direction = gradient + velocity * call["alpha"] if looks_ahead else velocity
    return [x - rate * direction, velocity]


def _step(update: Callable[..., list[Tensor]], kinds: int, call: OnnxCall) -> list[Tensor]:
    """The node has all the parameters, then all their gradients, and so on for so many kinds."""
    rate, step, *tensors = call.inputs
    count, spare = divmod(len(tensors), kinds)
    require(not spare, f"its {len(tensors)} tensors are not {kinds} for each parameter")
    require(all(x.dtype in FLOATS for x in tensors), "takes floats")
    results = []
    for x, gradient, *state in (tensors[at::count] for at in range(count)):
        numbers = (single(number).cast(x.dtype) for number in (rate, step))
        results.append(update(call, *numbers, x, x * call["norm_coefficient"] + gradient, *state))
    return [x for kind in zip(*results, strict=True) for x in kind]


CONVERTERS: dict[str, Converter] = {
    "ai.onnx.preview.training.Adagrad": partial(_step, _adagrad, 3),
    "ai.onnx.preview.training.Adam": partial(_step, _adam, 4),
    "ai.onnx.preview.training.Momentum": partial(_step, _momentum, 3),
}
