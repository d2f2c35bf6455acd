"""Products and lookups whose weights are quantised in blocks.

Both decode their table by the same nodes, so a head and an embedding that are tied stay one tensor.
"""

from __future__ import annotations

from saturant.frontends.common import products
from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.contrib.signatures import INT, define
from saturant.graph.definitions.quantisation import DequantizeLinear, UnpackBits
from saturant.graph.dtypes import HALVES, INTEGERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops import core, named
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, format_shape, product

_BITS = {2: 2, 4: 4, 8: 8}


def _shaped(x: Tensor, shape: Shape, name: str) -> Tensor:
    """An input in this shape, made from the tensor that it was before any reshape."""
    wanted = f"its {name!r} has the shape {format_shape(x.shape)}, but needs {format_shape(shape)}"
    require(product(x.shape) == product(shape) or not x.builder.type(x.node).is_static, wanted)
    while isinstance((node := x.builder.nodes[x.node]).op, named.Reshape):
        x = Tensor(x.builder, node.inputs[0])
    return x.reshape(shape)


def _widened(x: Tensor) -> Tensor:
    return x.cast(DType.f32) if x.dtype in HALVES else x


def _unpacked(packed: Tensor, bits: int, count: Size) -> Tensor:
    require(packed.dtype is DType.u8, "its packed inputs are not bytes")
    return packed.then(UnpackBits(bits, count))


def _zeros(call: OnnxCall, bits: int, blocks: Shape) -> Tensor:
    """Those of codes that are packed in bytes: floats, or packed likewise, or the middle code."""
    zeros = call.optional("zero_points")
    if zeros is None:
        return scalar(call.builder, 2 ** (bits - 1), DType.f32)
    if zeros.dtype not in INTEGERS:
        return _shaped(zeros, blocks, "zero_points")
    zeros = _shaped(zeros, (*blocks[:-1], ar.ceildiv(blocks[-1] * bits, 8)), "zero_points")
    return _unpacked(zeros, bits, blocks[-1])


def _decoded(codes: Tensor, scales: Tensor, zeros: Tensor, axis: int, block: int) -> Tensor:
    return codes.then(DequantizeLinear("shifted", axis, block), scales, zeros)


def _weights(call: OnnxCall, bits: int, block: int, rows: int, depth: int) -> Tensor:
    """They come as [N, blocks, bytes], with a scale and a zero point for each block."""
    packed, scales = call.inputs[1:3]
    blocks = (rows, -(-depth // block))
    codes = _unpacked(_shaped(packed, (rows, blocks[1] * block * bits // 8), "B"), bits, depth)
    scales, zeros = _shaped(scales, blocks, "scales"), _zeros(call, bits, blocks)
    if (groups := call.optional("g_idx")) is None:
        return _decoded(codes, scales, zeros, 1, block)
    groups = layout.slice_axis(layout.flat(groups), 0, 0, depth)
    scales, zeros = (x.then(core.Gather(1), groups) if x.rank else x for x in (scales, zeros))
    return _decoded(codes, scales, zeros, 1, 1)


def _matmul(call: OnnxCall) -> Tensor:
    call.choose("weight_prepacked", {0: None})
    bits, block, rows, depth = call.choose("bits", _BITS), call["block_size"], call["N"], call["K"]
    is_coarse = call.choose("accuracy_level", {level: level == 4 for level in range(5)})
    require(min(block, rows, depth) > 0, "its sizes must be positive")
    require(block * bits % 8 == 0, f"a block of {block} does not fill whole bytes")
    if 0 in call.inputs[1].shape:  # An adapter that is left out has empty weights.
        y = call.x.like(0).broadcast((*call.x.shape[:-1], rows))
    else:
        weights = _weights(call, bits, block, rows, depth)
        weights = weights.then(named.Coarse()) if is_coarse else weights
        y = products.matmul(call.x, layout.transpose(weights))
    return y if (bias := call.optional("bias")) is None else y + bias.broadcast(y.shape)


def _gather(call: OnnxCall) -> Tensor:
    data, indices, scales = call.inputs[:3]
    bits, block, axis = call.choose("bits", _BITS), call["block_size"], call["quantize_axis"]
    axis, zeros = data.axis(axis), call.optional("zero_points")
    require(scales.rank == data.rank, "its data and its scales differ in rank")
    require(zeros is None or narrow.type_of(zeros) is narrow.type_of(data), "the dtypes differ")
    require(block > 0, f"block_size={block} is not supported")
    if isinstance(data, narrow.NarrowTensor):
        codes: Tensor = data
        zeros = zeros or scalar(call.builder, 0, DType.f32)
    else:
        require(axis == data.rank - 1, "bytes must be quantised along their last axis")
        codes = _unpacked(_shaped(data, data.shape, "data"), bits, data.shape[axis] * (8 // bits))
        zeros = _zeros(call, bits, scales.shape)
    blocks = layout.with_size(codes.shape, axis, ar.ceildiv(codes.shape[axis], block))
    table = _decoded(codes, _shaped(_widened(scales), blocks, "scales"), zeros, axis, block)
    return table.then(core.Gather(data.axis(call["gather_axis"])), indices).cast(scales.dtype)


OPERATORS = [
    define(
        "GatherBlockQuantized",
        "data indices scales zero_points?",
        _gather,
        bits=4,
        block_size=128,
        gather_axis=0,
        quantize_axis=1,
    ),
    define(
        "MatMulNBits",
        "A B scales zero_points:Z? g_idx? bias?",
        _matmul,
        required="K N block_size",
        K=INT,
        N=INT,
        accuracy_level=0,
        bits=4,
        block_size=INT,
        weight_prepacked=0,
    ),
]
