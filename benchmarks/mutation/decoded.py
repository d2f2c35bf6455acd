"""Programs with block-quantised weights, for the rules that no blind guess would reach."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, named
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import Contraction, TensorType

_BLOCKS, _TERMS, _COLUMNS = 3, 16, 4
_F32 = DType.f32


def decoding_programs() -> tuple[Builder, dict[int, Array]]:
    """The programs, and a value for each input. Rounding those by blocks changes nothing."""
    builder, rng, arrays = Builder(), np.random.default_rng(0), dict[int, Array]()

    def constant(values: Array, dtype: str) -> Tensor:
        return Tensor(builder, builder.constant(values.astype(dtype)))

    def given(values: Array) -> Tensor:
        arrays[len(arrays)], kind = values, TensorType(DType.of(values.dtype), values.shape)
        return Tensor(builder, builder.input(f"x{len(arrays)}", kind))

    def codes(low: int = 0, dtype: str = "u1") -> Tensor:
        return constant(rng.integers(low, low + 16, (_BLOCKS, _TERMS, _COLUMNS)), dtype)

    def scales(dtype: str = "f2", columns: int = _COLUMNS) -> Tensor:
        return constant(rng.uniform(0.5, 2, (_BLOCKS, 1, columns)), dtype).cast(_F32)

    def picks(dtype: str) -> Tensor:
        table = constant(rng.integers(-128, 128, 16), dtype)
        return table.then(core.Gather(0), codes()).cast(_F32)

    formulas: list[Callable[[], Tensor]] = [
        lambda: (codes().cast(_F32) + -8) * scales(),
        lambda: scales("f4") * codes(-8, "i1").cast(_F32) - scales(),
        lambda: scales() - codes(100).cast(_F32) * -scales() * 0.75,
        lambda: (codes().cast(_F32) + scales()) * (scales() * scales(columns=1)),
        lambda: picks("i1") * scales(),
        lambda: abs(picks("f4")) / scales(),
    ]
    steps = rng.integers(-127, 128, (2, _BLOCKS * _TERMS))
    steps[:, ::8] = 127
    x, rows = given(np.float32(steps / 128)), given(np.array([3, 0, 1]))
    for formula in formulas:
        w = formula().reshape((_BLOCKS * _TERMS, _COLUMNS)).then(named.Coarse())
        turned = w.then(core.View(IndexMap.transpose(w.shape, (1, 0))))
        x.then(core.Contract(Contraction("mk", "kn", "mn")), w)
        turned.then(core.Contract(Contraction("nk", "mk", "nm")), x)
        turned.then(core.Gather(0), rows)
    return builder, arrays
