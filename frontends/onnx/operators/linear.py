"""Converters for the products."""

from __future__ import annotations

from saturant.frontends.common import products, tasks
from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.graph.dtypes import FLOATS
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.tasks import numerics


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


def _det(call: OnnxCall) -> Tensor:
    x = call.x
    require(x.rank >= 2 and x.dtype in FLOATS, "takes matrices of floats")
    square = x.resize(x.rank - 1, x.shape[-2])
    return tasks.result(numerics.Determinant(), [square], x.dtype, x.shape[:-2])


CONVERTERS: dict[str, Converter] = {
    "Det": _det,
    "Einsum": lambda call: products.einsum(call["equation"], call.inputs),
    "Gemm": gemm,
    "MatMul": lambda call: products.matmul(*call.inputs),
}
