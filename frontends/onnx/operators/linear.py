"""Converters for the products."""

from __future__ import annotations

from saturant.frontends.common import gathers, products
from saturant.frontends.common.scanning import Tensors, scan
from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.graph.definitions.functions import ArgMax
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core
from saturant.graph.ops.base import require


def _scaled(call: OnnxCall, x: Tensor, name: str) -> Tensor:
    factor = call[name]
    require(x.dtype in FLOATS or factor % 1 == 0, f"{name}={factor} is not supported on integers")
    return x if factor == 1 else x * factor


def gemm(call: OnnxCall) -> Tensor:
    a, b = call.inputs[:2]
    require(b.rank == 2, "its 'B' is not a matrix")
    a = layout.move_axes(a, [-1], [-2]) if call["transA"] and a.rank > 1 else a
    b = layout.transpose(b) if call["transB"] else b
    result, bias = _scaled(call, products.matmul(a, b), "alpha"), call.optional("C")
    if call["beta"] == 0 or bias is None:
        return result
    return result + _scaled(call, bias, "beta").broadcast(result.shape)


def _eliminate(state: Tensors, steps: Tensors, _: Tensors) -> tuple[list[Tensor], list[Tensor]]:
    """A step of Gaussian elimination with row pivoting. No later step reads the rows so far."""
    (total, x), step, down = state, steps[0].reshape((1,)), state[1].rank - 2
    rows, column = iota(x.builder, x.shape[-1], 1), core.Gather(down + 1)
    heights = where(rows < step, -1, abs(x.then(column, step)))
    best = heights.then(ArgMax(down, "first"))
    chosen = gathers.take_along_axis(x, best, down)
    x = where(rows.apply("Equal", best), x.then(core.Gather(down), step), x)
    pivot = chosen.then(column, step)
    factors = where(pivot.apply("Equal", 0), 0, x.then(column, step) / pivot)
    signed = where(best.apply("Equal", step), pivot, -pivot).reshape(total.shape)
    return [total * signed, x - factors * chosen], []


def _det(call: OnnxCall) -> Tensor:
    x = call.x
    require(x.rank >= 2 and x.dtype in FLOATS, "takes matrices of floats")
    square = x.resize(x.rank - 1, size := x.shape[-2]).cast(DType.f64)
    total = square.like(1).broadcast(x.shape[:-2])
    if size != 0:
        steps = [iota(call.builder, size)]
        (total, _), _ = scan(_eliminate, [total, square], steps, [], call.scope.depth + 1)
    return total.cast(x.dtype)


CONVERTERS: dict[str, Converter] = {
    "Det": _det,
    "Einsum": lambda call: products.einsum(call["equation"], call.inputs),
    "Gemm": gemm,
    "MatMul": lambda call: products.matmul(*call.inputs),
}
