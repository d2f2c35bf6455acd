"""Checks a declared encoding: its decoding, its way back, and the kernels that read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from saturant.driver import pipeline
from saturant.driver.options import Options
from saturant.engine.language.formats import DeclaredFormat
from saturant.graph.builder import Builder
from saturant.graph.dtypes import ANY_FLOATS, Array, DType
from saturant.graph.errors import Error
from saturant.graph.formats import WeightFormat
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType
from saturant.tools.check.verdict import Status, Verdict

#: The weights that count as one example.
_EXAMPLE = 2048
#: Encoding decoded weights again may move them by this share of the first error.
_DRIFT = 0.5
#: How far a product may be off, in its terms' magnitudes: in f32, and with an operand of 8 bits.
_ROUNDING, _COARSE = 1e-5, 1 / 64
_COLUMNS, _ROWS = 37, (1, 9)
_HUGE = 2.0**100
_SHOWN = 8


def check_format(declared: DeclaredFormat, examples: int, seed: int) -> Verdict:
    """Its types and sizes were checked when it was read."""
    format, draws = declared.format, np.random.default_rng(seed)
    blocks = max(examples * _EXAMPLE // format.block, 2)
    try:
        with np.errstate(all="ignore"):
            fault = next(_faults(format, blocks, draws), "")
    except Error as error:
        fault = str(error)
    status: Status = "failed" if fault else "passed"
    return Verdict(declared.rule, status, examples, fault, instances=blocks)


def _faults(format: WeightFormat, blocks: int, draws: np.random.Generator) -> Iterator[str]:
    yield from _of_decoding(format, _any_fields(format, blocks, draws))
    if format.encoder:
        yield from _of_encoding(format, blocks, draws)
    yield from _of_kernels(format, draws)


def _any_fields(format: WeightFormat, blocks: int, draws: np.random.Generator) -> list[Array]:
    """Any bytes, but that floats are finite in f16. Two blocks have all bits clear and all set."""
    data = draws.integers(256, size=(blocks, format.layout.itemsize), dtype=np.uint8)
    data[0], data[1] = 0, 255
    fields = format.split(data)
    for at, field in enumerate(format.fields):
        if field.dtype in ANY_FLOATS:
            bits = draws.integers(1 << 16, size=fields[at].shape, dtype=np.uint16)
            bits[0] = 0
            fields[at] = np.nan_to_num(bits.view(np.float16)).astype(field.dtype.numpy)
    return fields


def _summable_fields(format: WeightFormat, blocks: int, draws: np.random.Generator) -> list[Array]:
    """Likewise, but a block whose sums could overflow f32 has all its bits clear."""
    fields = _any_fields(format, blocks, draws)
    is_huge = np.abs(format.decode(fields)).max(1, keepdims=True) > _HUGE
    return [np.where(is_huge, field[0], field) for field in fields]


def _of_decoding(format: WeightFormat, fields: Sequence[Array]) -> Iterator[str]:
    weights = format.decode(fields)
    for block, at in np.argwhere(~np.isfinite(weights))[:1]:
        stored = (
            f"{x.name} = {_shown(y[block])}" for x, y in zip(format.fields, fields, strict=True)
        )
        yield f"weight {at} is decoded as {weights[block, at]}, from {', '.join(stored)}"
    if not np.allclose(format.decode([x[1::2] for x in fields]), weights[1::2], _ROUNDING, 0):
        yield "the weights of a block depend on the other blocks, or on its place among them"


def _of_encoding(format: WeightFormat, blocks: int, draws: np.random.Generator) -> Iterator[str]:
    def again(weights: Array) -> Array:
        return format.decode(format.encode(weights).fields)

    if (zeros := again(np.zeros((1, format.block), np.float32))).any():
        yield f"a block of zeros comes back as {_shown(zeros[0])}"
    shape = max(blocks // 4, 1), format.block
    kinds = {
        "normal": draws.standard_normal(shape),
        "small": draws.standard_normal(shape) / 100,
        "positive": draws.uniform(0, 10, shape),
        "negative": draws.uniform(-1, 0, shape),
    }
    for kind, drawn in kinds.items():
        fields, problem = format.encode(weights := drawn.astype(np.float32))
        once, size = format.decode(fields), np.linalg.norm(weights)
        error, drift = (np.linalg.norm(x - once) / size for x in (weights, again(once)))
        if problem:
            yield _worst(
                f"{kind} weights come back with a relative error of {error:.2g}", weights, once
            )
        elif not drift <= _DRIFT * error + _ROUNDING:
            moved = (
                f"move by {drift:.2g} when they are encoded again, after an error of {error:.2g}"
            )
            yield _worst(f"{kind} weights {moved}", once, again(once))


def _worst(problem: str, before: Array, after: Array) -> str:
    block = np.abs(after - before).sum(1).argmax()
    return f"{problem}\n  {_shown(before[block])} becomes\n  {_shown(after[block])}"


def _shown(row: Array) -> str:
    numbers = (f"{x:.4g}" for x in row[:_SHOWN].astype(np.float64))
    return f"[{' '.join(numbers)}{' ...' * (len(row) > _SHOWN)}]"


def _of_kernels(format: WeightFormat, draws: np.random.Generator) -> Iterator[str]:
    """One program has a product, a product that may round its other operand, and lookups."""
    builder, depth = Builder(), format.block * max(2, 128 // format.block)
    x = Tensor(builder, builder.input("x", TensorType(DType.f32, (symbol("rows"), depth))))
    ids = Tensor(builder, builder.input("ids", TensorType(DType.i64, (symbol("rows"),))))
    stored = [_summable_fields(format, _COLUMNS * depth // format.block, draws) for _ in range(2)]
    stored.append(_any_fields(format, _COLUMNS * depth // format.block, draws))
    fine, coarse, table = (
        format.weights(builder, format.join(y), (_COLUMNS, depth)) for y in stored
    )
    results = {
        "a product": x.then(named.MatMul(), layout.transpose(fine)),
        "a coarse product": x.then(named.MatMul(), layout.transpose(coarse).then(named.Coarse())),
        "a lookup": coarse.then(core.Gather(0), ids),
        "a lookup alone": table.then(core.Gather(0), ids),
    }
    graph = builder.finish((name, y.node) for name, y in results.items())
    program = pipeline.build(pipeline.load(graph, None, Options(threads=2), rules={}))
    matrices = [format.decode(y).reshape(_COLUMNS, depth).astype(np.float64) for y in stored]
    peaks = [np.abs(w).max(1) for w in matrices]
    for rows in _ROWS:
        left = draws.uniform(-1, 1, (rows, depth)).astype(np.float32)
        picks = draws.integers(_COLUMNS, size=rows)
        expected = [left @ matrices[0].T, left @ matrices[1].T, *(w[picks] for w in matrices[1:])]
        limits = [
            _ROUNDING * np.abs(matrices[0]).sum(1),
            _COARSE * np.linalg.norm(matrices[1], axis=1),
            *(_ROUNDING * peak[picks, None] for peak in peaks[1:]),
        ]
        found = program.executable.run([left, picks])
        for name, actual, right, limit in zip(results, found, expected, limits, strict=True):
            for row, column in np.argwhere(~(np.abs(actual - right) <= limit))[:1]:
                values = f"{actual[row, column]:.7g}, where NumPy has {right[row, column]:.7g}"
                yield f"in compiled code, {name} of {rows} by {depth} gives {values}"
