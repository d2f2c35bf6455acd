"""Converters for `If`, `Loop` and `Scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from saturant.frontends.common import tasks
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.context import place
from saturant.frontends.onnx.items import Items
from saturant.frontends.onnx.operators.loops import Form, run_loop
from saturant.frontends.onnx.operators.mapping import for_each_entry
from saturant.frontends.onnx.operators.passages import Passage, names_of
from saturant.frontends.onnx.operators.subgraphs import Subgraph, condition
from saturant.frontends.onnx.shape_values import GUESS
from saturant.frontends.onnx.values import Value, tensors_only
from saturant.graph.dtypes import DType
from saturant.graph.errors import CallNeeded, ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, evaluate, format_shape, symbols_of
from saturant.graph.tasks import control_flow
from saturant.graph.types import TensorType

_BRANCHES = ("then_branch", "else_branch")
_USUAL_SIZE = 128


def _constant(call: OnnxCall, x: Tensor) -> int | None:
    """The one element of x, if it is the same in every call."""
    value = call.host.value(x)
    return None if value is None or value.dtype == object else int(value.item())


def _inlined(call: OnnxCall, flag: int) -> Sequence[Value]:
    name = _BRANCHES[not flag]
    with place(f"its {name}"):
        return call.scope.inner(call[name], call.host).translate([])


def _kinds(values: Sequence[Value]) -> tuple[tuple[DType, int], ...]:
    return tuple((x.dtype, x.rank) for x in values if isinstance(x, Tensor))


def _assumed(call: OnnxCall, flag: Size) -> int:
    """What a condition on sizes is where none is small. PyTorch writes `squeeze(axis)` with one."""
    if not call.may_assume:
        raise CallNeeded("the dtypes or ranks of its results depend on symbolic sizes")
    usual = evaluate(flag, dict.fromkeys(symbols_of(flag), _USUAL_SIZE))
    with call.assuming_rank(f"its {_BRANCHES[not usual]} is taken"):
        call.builder.require_equal(flag, usual)
    return usual


def _if(call: OnnxCall) -> Sequence[Value]:
    flag = condition(call.x)
    for name in _BRANCHES:
        count = len(call[name].output)
        require(count == call.outputs, f"its {name} has {count} outputs, not {call.outputs}")
    if (known := _constant(call, flag)) is not None:
        return _inlined(call, known)
    branches = [Subgraph(call, name) for name in _BRANCHES]
    values = [branch.translate([]) for branch in branches]
    if (value := call.host.value(flag)) is not None and len(set(map(_kinds, values))) > 1:
        return _inlined(call, _assumed(call, value.item()))
    passages = [Passage.out_of(branches, pair) for pair in zip(*values, strict=True)]
    outputs = [
        [x for way, y in zip(passages, ys, strict=True) for x in way.packed(y, b.host.builder, b)]
        for b, ys in zip(branches, values, strict=True)
    ]
    operands = [flag.node]
    bodies = tuple(
        b.close(names_of(passages, b.graph.output), xs, operands)
        for b, xs in zip(branches, outputs, strict=True)
    )

    def results(unknown: Callable[[Size], Size]) -> list[TensorType]:
        return _either(branches, outputs, unknown)

    tensors = [Tensor(call.builder, node) for node in operands]
    found = iter(tasks.run(control_flow.If(bodies), tensors, results))
    return [passage.unpacked(found) for passage in passages]


def _either(
    branches: Sequence[Subgraph],
    outputs: Sequence[Sequence[Tensor]],
    unknown: Callable[[Size], Size],
) -> list[TensorType]:
    """The types of a branch's results. Each pair of sizes that may differ becomes a count."""
    joined: dict[tuple[Size, ...], Size] = {}

    def join(*sizes: Size) -> Size:
        if sizes not in joined:
            a, b = (x.outside(size) for x, size in zip(branches, sizes, strict=True))
            guess = ar.maximum(*(GUESS if size is None else size for size in (a, b)))
            joined[sizes] = a if a is not None and a == b else unknown(guess)
        return joined[sizes]

    types = []
    for number, (a, b) in enumerate(zip(*outputs, strict=True)):
        if a.dtype is not b.dtype or a.rank != b.rank:
            shown = " and ".join(f"{x.dtype.value}{format_shape(x.shape)}" for x in (a, b))
            raise ModelError(
                f"its branches give {shown} as output {number}; a dtype or rank that depends on "
                "the condition is not supported, unless `shapes` makes the condition constant"
            )
        types.append(TensorType(a.dtype, tuple(map(join, a.shape, b.shape))))
    return types


def _loop(call: OnnxCall) -> list[Value]:
    require(not any(isinstance(x, Items) for x in call.values[:2]), "a sequence controls it")
    limit, flag = call.optional("M"), call.optional("cond")
    require(limit is None or limit.dtype is DType.i64, "its trip count is not an int64")
    trips = (
        scalar(call.builder, control_flow.UNBOUNDED, DType.i64) if limit is None else single(limit)
    )
    if flag is not None and _constant(call, flag := condition(flag)) != 1:
        trips = where(flag, trips, 0)
    return run_loop(call, Form(trips, [x for x in call.values[2:] if x is not None], [], True))


def _scan(call: OnnxCall) -> list[Tensor]:
    count = call["num_scan_inputs"]
    require(1 <= count <= len(call.rest), f"it has no {count} inputs to scan")
    carried, scanned = call.rest[:-count], call.rest[-count:]
    if call.version < 9:
        return _batched_scan(call, carried, scanned)
    stacked = len(call["body"].output) - len(carried)
    for at, (axis, is_reversed) in enumerate(_courses(call, "input", count)):
        scanned[at] = layout.flip(layout.move_axes(scanned[at], [axis], [0]), [0] * is_reversed)
    results = _scanned(call, carried, scanned)
    for at, (axis, is_reversed) in enumerate(_courses(call, "output", stacked), len(carried)):
        results[at] = layout.move_axes(layout.flip(results[at], [0] * is_reversed), [0], [axis])
    return results


def _scanned(call: OnnxCall, carried: Sequence[Tensor], scanned: Sequence[Tensor]) -> list[Tensor]:
    length = scanned[0].shape[0]
    trips = scalar(call.builder, length, DType.i64)
    results = run_loop(call, Form(trips, carried, [x.resize(0, length) for x in scanned], False))
    return tensors_only((x.name for x in call["body"].output), results)


def _batched_scan(call: OnnxCall, carried: list[Tensor], scanned: list[Tensor]) -> list[Tensor]:
    """Opset 8's has a batch as axis 0. Past an entry's length, its scan outputs are zeros."""
    directions, lengths = call["directions"] or [0] * len(scanned), call.optional("sequence_lens")
    fits = len(directions) == len(scanned) and set(directions) <= {0, 1}
    require(fits, f"it must have {len(scanned)} directions, each 0 or 1")
    has_axes = all(x.rank >= 1 for x in call.inputs) and all(x.rank >= 2 for x in scanned)
    require(has_axes, "an input lacks the axis of the batch or of the sequence")
    batch, most = scanned[0].shape[:2]
    if batch != 1:
        return for_each_entry(call, batch, len(call["body"].output))
    (length,) = [most] if lengths is None else call.host.counted(lengths.resize(0, 1))
    carried, scanned = ([layout.unstack(x, 0, 1)[0] for x in xs] for xs in (carried, scanned))
    for at, is_reversed in enumerate(directions):
        used = layout.split(scanned[at].resize(0, most), 0, [length, most - length])[0]
        scanned[at] = layout.flip(used, [0] * is_reversed)
    results = _scanned(call, carried, scanned)
    for at in range(len(carried), len(results)):
        results[at] = layout.pad_constant(results[at], 0, (0, most - length), (0, 0))
    return [layout.unsqueeze(x, [0]) for x in results]


def _courses(call: OnnxCall, side: str, count: int) -> list[tuple[int, int]]:
    """The axis and direction of each scanned input or output."""
    axes, directions = (call[f"scan_{side}_{x}"] or [0] * count for x in ("axes", "directions"))
    require(len(axes) == len(directions) == count, f"it has {count} scan {side}s to describe")
    require(set(directions) <= {0, 1}, "a direction is neither 0 nor 1")
    return list(zip(axes, directions, strict=True))


CONVERTERS: dict[str, Converter] = {"If": _if, "Loop": _loop, "Scan": _scan}
