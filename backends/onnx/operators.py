"""Named operations as single operators. One that is `Unwritable` is written as its expansion.

Beside what the standard cannot say, that holds of the dtypes and ranks that runtimes lack.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from saturant.backends.onnx import idioms
from saturant.backends.onnx.draft import Unwritable, ensure
from saturant.backends.onnx.functions import apply
from saturant.backends.onnx.idioms import WrittenGraph
from saturant.graph.definitions import functions, moves, norms, windows
from saturant.graph.definitions.resize import Resize
from saturant.graph.definitions.sampling import Stretch, scales_as_float
from saturant.graph.definitions.transposed import ConvTranspose
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.graph import Node
from saturant.graph.notation.layout import ENDLESS
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product


def whole(writer: WrittenGraph, node: Node) -> str | None:
    """The operator for a node, or None if this module does not write it."""
    if (write := _WRITERS.get(type(node.op))) is None:
        return None
    dtype = writer.graph.nodes[node.inputs[0]].type.dtype
    is_usual = dtype is DType.f32 or dtype in _DTYPES.get(type(node.op), ())
    ensure(is_usual, f"runtimes have no {node.op.name} for {dtype.value}")
    return write(writer, node, node.op)


def _same(writer: WrittenGraph, node: Node, op: Op, **attributes: Any) -> str:
    return writer.draft.add(op.name, *map(writer.full, node.inputs), **attributes)


def _numbers(writer: WrittenGraph, node: Node) -> list[float] | None:
    """An activation's parameters, if each is one number."""
    ops = [writer.graph.nodes[x].op for x in node.inputs[1:]]
    numbers = [op.value.value for op in ops if isinstance(op, core.Splat)]
    return numbers if len(numbers) == len(ops) else None


def _names(writer: WrittenGraph, node: Node) -> list[str]:
    """x at its whole shape, and the parameters, which broadcast to it."""
    return [writer.full(node.inputs[0]), *(writer.values[x].name for x in node.inputs[1:])]


def _clip(writer: WrittenGraph, node: Node, _: Op) -> str:
    add, (x, low, high) = writer.draft.add, _names(writer, node)
    if all(writer.values[bound].shape == () for bound in node.inputs[1:]):
        return add("Clip", x, low, high)
    return add("Min", add("Max", x, low), high)


def _leaky_relu(writer: WrittenGraph, node: Node, _: Op) -> str:
    x, slope = _names(writer, node)
    if numbers := _numbers(writer, node):
        return writer.draft.add("LeakyRelu", x, alpha=numbers[0])
    return writer.draft.add("PRelu", x, slope)


def _hard_sigmoid(writer: WrittenGraph, node: Node, _: Op) -> str:
    add, (x, slope, offset) = writer.draft.add, _names(writer, node)
    if numbers := _numbers(writer, node):
        return add("HardSigmoid", x, alpha=numbers[0], beta=numbers[1])
    return add("HardSigmoid", add("Add", add("Mul", x, slope), offset), alpha=1.0, beta=0.0)


def _elu(writer: WrittenGraph, node: Node, _: Op) -> str:
    add, (x, alpha, rate) = writer.draft.add, _names(writer, node)
    match _numbers(writer, node):
        case [scale, 1]:
            return add("Elu", x, alpha=scale)
        case [scale, speed] if scale > 0 and math.isclose(scale * speed, 1, rel_tol=1e-7):
            return add("Celu", x, alpha=scale)
    below = add("Mul", apply(writer.draft, "Expm1", DType.f32, add("Mul", x, rate)), alpha)
    return add("Where", add("Greater", x, writer.draft.literal(0, DType.f32)), x, below)


def _log_sum_exp(writer: WrittenGraph, node: Node, op: named.ReduceLogSumExp) -> str:
    x = writer.full(node.inputs[0])
    return writer.draft.add(op.name, x, writer.draft.literal(op.axes)) if op.axes else x


def _softmax(
    writer: WrittenGraph, node: Node, op: named.Softmax | named.LogSoftmax | norms.PreciseLogSoftmax
) -> str:
    """ONNX takes one axis, so adjacent ones are merged."""
    first, end = min(op.axes, default=0), max(op.axes, default=0) + 1
    ensure(len(op.axes) == end - first, "ONNX takes one axis")
    shape, draft = node.type.shape, writer.draft
    merged = (*shape[:first], product(shape[first:end]), *shape[end:])
    x = draft.reshape(writer.full(node.inputs[0]), shape, merged)
    return draft.reshape(draft.add(op.name.removeprefix("Precise"), x, axis=first), merged, shape)


def _arg_extreme(writer: WrittenGraph, node: Node, op: functions.ArgMax) -> str:
    return _same(writer, node, op, axis=op.axis, select_last_index=int(op.tie == "last"))


def _pad(writer: WrittenGraph, node: Node, op: moves.Pad) -> str:
    ensure(op.mode != "symmetric", "ONNX has no symmetric padding")
    shape, draft = writer.graph.nodes[node.inputs[0]].type.shape, writer.draft
    (x, value), before, after = map(writer.full, node.inputs), op.before, op.after
    starts, cuts = (tuple(ar.maximum(-n, 0) for n in side) for side in (before, after))
    if op.mode != "constant" and any(n != 0 for n in starts + cuts):
        # Runtimes differ in whether they crop before they take the padding from x.
        ends = [size - n if n != 0 else ENDLESS for size, n in zip(shape, cuts, strict=True)]
        x = draft.add("Slice", x, draft.sizes(starts), draft.sizes(ends))
        shape = tuple(size - a - b for size, a, b in zip(shape, starts, cuts, strict=True))
        before, after = (tuple(ar.maximum(n, 0) for n in side) for side in (before, after))
    for size, *widths in zip(shape, before, after, strict=True):
        cropped = sum(ar.maximum(-n, 0) for n in widths)
        ensure(cropped == 0 or ar.at_most(cropped + 1, size), "runtimes differ in how they crop")
        for width in (n for n in widths if n != 0):
            is_wide = op.mode == "reflect" and ar.at_most(size, width)
            is_wide |= op.mode == "wrap" and not ar.at_most(width, size)
            ensure(not is_wide, "runtimes go round an axis only once")
    widths_of, opset = draft.sizes(before + after), 19 * (op.mode == "wrap")
    return draft.add("Pad", x, widths_of, value, mode=op.mode, opset=opset)


def _tile(writer: WrittenGraph, node: Node, op: moves.Tile) -> str:
    return writer.draft.add("Tile", writer.full(node.inputs[0]), writer.draft.sizes(op.repeats))


def _shuffle(writer: WrittenGraph, node: Node, op: moves.DepthToSpace | moves.SpaceToDepth) -> str:
    ensure(node.type.rank == 4, "ONNX shuffles only images")
    if isinstance(op, moves.DepthToSpace):
        return _same(writer, node, op, blocksize=op.block, mode=op.mode)
    ensure(op.mode == "DCR", "runtimes have only one order of blocks")
    return _same(writer, node, op, blocksize=op.block)


def _batch_norm(writer: WrittenGraph, node: Node, op: norms.BatchNorm) -> str:
    ensure(node.type.rank > 1 and op.form == "folded", "runtimes take the mean into the bias")
    names = map(writer.full, node.inputs)
    return writer.draft.add("BatchNormalization", *names, epsilon=op.epsilon.value)


def _response_norm(writer: WrittenGraph, node: Node, op: norms.LRN) -> str:
    numbers = {"alpha": op.alpha.value, "beta": op.beta.value, "bias": op.bias.value}
    is_usual = node.type.rank == 4 and op.size % 2 == 1 and min(numbers.values()) > 0
    ensure(is_usual, "runtimes take only images, odd sizes and positive numbers")
    return _same(writer, node, op, size=op.size, **numbers)


def _resize(writer: WrittenGraph, node: Node, op: Resize) -> str:
    x, draft, sampling = writer.graph.nodes[node.inputs[0]].type, writer.draft, op.sampling
    stretches = op.stretches(x.shape)
    ensure(bool(stretches) and op.coordinates != "tf_half_pixel_for_nn", "ONNX has no such Resize")
    attributes: dict[str, Any] = {"coordinate_transformation_mode": op.coordinates}
    if op.mode == "nearest":
        grows = all(ar.at_most(*s.ratio[::-1]) for s in stretches)
        is_old = sampling.rounding == "floor_or_ceil"
        ensure(grows or not is_old, "ONNX no longer has that rounding")
        ensure(all(_is_nearest_everywhere(op, s) for s in stretches), "runtimes round otherwise")
        attributes["nearest_mode"] = "floor" if is_old else sampling.rounding
    else:
        is_plain = op.mode == "linear" and not sampling.antialias
        is_usual = min(op.axes) >= 2 and x.rank in ((3, 4, 5) if is_plain else (4,))
        ensure(is_usual, "runtimes interpolate only the spatial axes of images")
        attributes |= {"antialias": int(sampling.antialias), "cubic_coeff_a": sampling.coefficient}
        attributes["exclude_outside"] = int(sampling.excludes_outside and not is_plain)
    if all(s.new * s.ratio[1] == s.old * s.ratio[0] for s in stretches):
        given = ["", draft.sizes(node.type.shape)]
    else:
        scales = dict(zip(op.axes, map(_scale, stretches), strict=True))
        given = [draft.literal([scales.get(axis, 1) for axis in range(x.rank)], DType.f32)]
    opset = 19 * (op.coordinates == "half_pixel_symmetric")
    image = writer.full(node.inputs[0])
    return draft.add("Resize", image, "", *given, mode=op.mode, opset=opset, **attributes)


def _scale(s: Stretch) -> np.float32:
    """The float from which a runtime finds the new size. If that stays, it would only copy."""
    up, down = s.ratio
    if not isinstance(up, int) or not isinstance(down, int) or not up * down:
        raise Unwritable("its scale is not fixed")
    scale = np.float32(up / down)
    if isinstance(s.old, int):
        fits = s.new == int(np.float32(s.old) * scale) and (s.new != s.old or up == down)
    else:
        is_alike = float(scale) * down == up or scales_as_float(up, down)
        fits = s.new == ar.floordiv(s.old * up, down) and is_alike
    ensure(fits, "no float gives its size")
    return scale


def _is_nearest_everywhere(op: Resize, s: Stretch) -> bool:
    """Whether a runtime, which reckons positions in f32, finds the same elements."""
    if op.repeats(s):
        return True
    if not isinstance(s.old, int) or not isinstance(s.new, int) or op.symbols():
        return op.sampling.arithmetic != "pytorch"
    at = op.axes.index(s.axis)
    own = replace(op.sampling, scales=op.sampling.scales[at : at + 1])
    is_by_size = s.new * s.ratio[1] == s.old * s.ratio[0]
    other = replace(own, arithmetic="onnxruntime", scales=() if is_by_size else own.scales)
    ours, theirs = (
        replace(op, axes=(0,), sizes=(s.new,), sampling=x).evaluate({}, np.arange(s.old))
        for x in (own, other)
    )
    return np.array_equal(ours, theirs)


_WRITERS: Mapping[type[Op], Callable[[WrittenGraph, Node, Any], str]] = {
    **dict.fromkeys((named.HardSwish, named.Mish, named.Softplus, named.Softsign), _same),
    **dict.fromkeys((functions.Acosh, functions.Asinh, functions.Atanh), _same),
    **dict.fromkeys((functions.ArgMax, functions.ArgMin), _arg_extreme),
    **dict.fromkeys((moves.DepthToSpace, moves.SpaceToDepth), _shuffle),
    **dict.fromkeys((windows.AveragePool, windows.LpPool, windows.MaxPool), idioms.pool),
    **dict.fromkeys((named.LayerNorm, named.RmsNorm), lambda w, node, _: idioms.norm(w, node)),
    **dict.fromkeys((named.Softmax, named.LogSoftmax, norms.PreciseLogSoftmax), _softmax),
    named.Clip: _clip,
    named.Elu: _elu,
    named.HardSigmoid: _hard_sigmoid,
    named.LeakyRelu: _leaky_relu,
    named.ReduceLogSumExp: _log_sum_exp,
    moves.Pad: _pad,
    moves.Tile: _tile,
    moves.Trilu: lambda w, node, op: _same(w, node, op, upper=int(op.side == "upper")),
    norms.BatchNorm: _batch_norm,
    norms.LRN: _response_norm,
    ConvTranspose: lambda w, node, _: idioms.convolution(w, node),
    Resize: _resize,
}

#: What runtimes take beside f32.
_DTYPES: Mapping[type[Op], frozenset[DType]] = {
    **dict.fromkeys((named.Clip, windows.AveragePool, windows.MaxPool), FLOATS),
    **dict.fromkeys((named.Softmax, named.LogSoftmax), FLOATS),
    **dict.fromkeys((moves.Tile, moves.Trilu), FLOATS | {DType.i64}),
    moves.Pad: FLOATS | {DType.i32, DType.i64, DType.i8, DType.u8},
}
