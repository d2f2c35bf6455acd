"""The steps and stores of a loop body. The step n is the variable `vn`."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from saturant.backends.cuda.kernels.code import Code, variable
from saturant.graph.dtypes import INTEGERS, Scalar
from saturant.graph.plan import Apply, Locate
from saturant.graph.sizes.expr import Axis
from saturant.lowering.ir import CodeRead, Const, LoopBody, Rank, Read, Total, own_axes

_PLAIN_LIMIT = 1 << 31
_CASTS = {"Cast": "Cast", "BitCast": "reinterpret"}


def constant(value: Scalar) -> str:
    if value.dtype in INTEGERS and abs(value.value) < _PLAIN_LIMIT:
        return f"{value.dtype}({value.value})"
    return f"from_bits<{value.dtype}>({value.bits:#x}ull)"


def run(code: Code, body: LoopBody, total: str = "") -> None:
    """Computes the steps and does the stores."""
    compute(code, body, range(len(body.steps)), total)
    for store in body.stores:
        code.line(f"{code.element(store.buffer, store.address)} = v{store.value};")


def compute(
    code: Code,
    body: LoopBody,
    positions: Iterable[int],
    total: str = "",
    given: Mapping[int, str] | None = None,
) -> None:
    """Computes some steps, but takes those that are `given` from there."""
    for position in positions:
        step = body.steps[position]
        value = given[position] if given and position in given else _value(code, body, position)
        if isinstance(step, Locate):
            code.define(step.lookup, value)
            code.line(f"const i64 v{position} = {variable(step.lookup)};")
        else:
            code.line(f"const {step.dtype} v{position} = {value or total};")


def located(body: LoopBody, read: Read) -> list[str]:
    """The conditions under which a read is in bounds.

    A thread that meets a bad index cannot leave, as others may wait for it. It reads zero.
    """
    return [f"v{arg} >= 0" for arg in read.args if isinstance(body.steps[arg], Locate)]


def _element(code: Code, read: Read) -> str:
    if not isinstance(read, CodeRead):
        return code.element(read.buffer, read.address)
    words = ((code.element(read.buffer, x.address), code.index(x.shift), x) for x in read.parts)
    planes = (f"({word} >> ({shift}) & {x.mask}) << {x.place}" for word, shift, x in words)
    return f"{read.dtype}({' | '.join(planes)})"


def _value(code: Code, body: LoopBody, position: int) -> str:
    match step := body.steps[position]:
        case Read(dtype):
            element, conditions = _element(code, step), located(body, step)
            return f"{' && '.join(conditions)} ? {element} : {dtype}()" if conditions else element
        case Const(_, Scalar() as value):
            return constant(value)
        case Const(dtype, size):
            assert not isinstance(size, Scalar)
            return f"from_bits<{dtype}>({code.index(size, True)})"
        case Apply(dtype, function, args):
            name = f"{_CASTS[function]}<{dtype}>" if function in _CASTS else function
            return f"{name}({', '.join(f'v{arg}' for arg in args)})"
        case Locate(_, lookup, fault, (arg,)):
            return f"locate(item, {fault}, v{arg}, {code.index(lookup.extent, True)})"
        case Rank(_, buffer, count, right, (arg,)):
            operands = f"{code.pointer(buffer)}, {code.index(count, True)}, v{arg}"
            return f"rank_among<{str(right).lower()}>({operands})"
    assert isinstance(step, Total), f"{step} has no CUDA form"
    return ""


def moving_with(body: LoopBody, axis: Axis) -> list[bool]:
    """Whether each step can change along an axis."""
    moving: list[bool] = []
    for step in body.steps:
        is_own = isinstance(step, Total) or axis in own_axes(step)
        moving.append(is_own or any(moving[arg] for arg in step.args))
    return moving


def needed_by(body: LoopBody, root: int, but: Container[int] = ()) -> list[int]:
    """The steps behind one, in order."""
    needed = {root}
    for position in range(root, -1, -1):
        if position in needed:
            needed.update(body.steps[position].args)
    return [position for position in sorted(needed) if position not in but]
