"""Converters for `grid_sample` and `interpolate`, whose positions round as PyTorch's do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._export.utils import _collect_all_valid_cia_ops_for_aten_namespace as _listed_composites
from torch.fx.experimental.symbolic_shapes import optimization_hint

from saturant.frontends.common import functions
from saturant.frontends.torch.call import AtenCall, Converter, Declined, each, static
from saturant.frontends.torch.scalars import Fact, counted
from saturant.graph.definitions.grids import GridSample
from saturant.graph.definitions.resize import Resize
from saturant.graph.definitions.sampling import Sampling
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

#: An image whose new height and width add up to no more than this goes to the kernel for pixels.
_SMALL = 128
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _for_pixels(call: AtenCall, x: Tensor, sizes: Sequence[Size]) -> Size:
    """A size that is 0 if PyTorch takes its kernel for whole pixels, which rounds otherwise."""
    traced, form = call.node.args[0].meta["val"], _CHANNELS_LAST.get(x.rank)
    hints = ([optimization_hint(n, 2) for n in row] for row in (traced.shape, traced.stride()))
    example = torch.empty_strided(*hints, device="meta")
    is_interleaved = form and example.is_contiguous(memory_format=form)
    gap = Fact(4, x.shape[1]).gap if is_interleaved else 1
    return ar.minimum(gap, Fact(sizes[0] + sizes[1], _SMALL).gap) if x.rank == 4 else gap


def _grown(call: AtenCall, size: Size, factor: float) -> Size:
    if isinstance(size, int):
        return int(size * factor)
    ratio = Fraction(factor)
    if ratio.denominator > 1024:
        # How the product rounds depends on the size.
        return counted((call.tensor(size, DType.f64) * factor).cast(DType.i64), signed=False)
    return ar.floordiv(size * ratio.numerator, ratio.denominator)


def _antialiased(x: Tensor, sizes: Sequence[Size], scales: Sequence[Any], aligns: bool) -> Sampling:
    """Aligned corners change only the scale here. An axis that keeps its size is left alone."""
    chosen: list[Any] = []
    for old, new, scale in zip(x.shape[2:], sizes, scales, strict=True):
        if aligns and min(static(old), static(new)) < 2:
            raise Declined
        chosen.append(None if old == new else (new - 1, old - 1) if aligns else scale)
    return Sampling(scales=tuple(chosen), coefficient=-0.5, antialias=True, excludes_outside=True)


def _resampling(mode: str, coordinates: str = "half_pixel", *, blurs: bool = False) -> Converter:
    blends = mode != "nearest"
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"

    def convert(call: AtenCall, x: Tensor, sizes: Any, *rest: Any) -> Tensor:
        if blends and x.dtype not in FLOATS:
            raise Declined
        aligns, factors = (rest[0], rest[1:]) if blends else (False, rest)
        if call.node.target._overloadname == "vec":
            factors = factors[0] or (None,) * (x.rank - 2)
        if not all(isinstance(factor, int | float | None) for factor in factors):
            raise Declined
        sizes = sizes or list(map(partial(_grown, call), x.shape[2:], factors))
        for size in sizes:
            call.builder.require_at_most(1, size)
        scales = tuple(float(f).as_integer_ratio() if f else None for f in factors)
        planes = 0 if blends else _for_pixels(call, x, sizes)
        sampling = Sampling(rounding, scales, arithmetic="pytorch", planes=planes)
        axes, places = tuple(range(2, x.rank)), "align_corners" if aligns else coordinates
        if blurs:
            sampling, places = _antialiased(x, sizes, scales, aligns), coordinates
        return x.then(Resize(mode, places, axes, tuple(sizes), sampling))

    return convert


def _by_sizes(plain: Any, x: Any, sizes: Any, *rest: Any) -> Any:
    *aligns, factors = rest
    grown = upsample_compute_output_size(x.size(), sizes, factors)
    return plain(x, grown, *aligns, *(factors or ()))


@contextmanager
def kept_whole() -> Iterator[None]:
    """Keep a trace from spelling these out in Python, which reads other elements than a run."""
    keys = torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd
    with ExitStack() as stack:
        # PyTorch lists its composite operators once. A list without these would break its exports.
        if not _listed_composites.cache_info().currsize:
            stack.callback(_listed_composites.cache_clear)
        for packet in (getattr(torch.ops.aten, name) for name in _RESIZERS):
            for op in (packet.default, packet.vec):
                stack.callback(op._dispatch_cache.clear)
                stack.enter_context(mock.patch.dict(op.py_kernels))
                op._dispatch_cache.clear()
            for key in keys:
                packet.default.py_kernels.pop(key, None)
                packet.vec.py_kernels[key] = partial(_by_sizes, packet.default)
        yield


def _of_rank(rank: int, linear: str) -> dict[str, Converter]:
    return {
        f"upsample_nearest{rank}d": _resampling("nearest", "asymmetric"),
        f"_upsample_nearest_exact{rank}d": _resampling("nearest"),
        f"upsample_{linear}{rank}d": _resampling("linear"),
    }


def _grid_sample(
    call: AtenCall, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool
) -> Tensor:
    """But for the cubic mode, PyTorch brings a point inside before it looks for neighbours."""
    name, outside = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    if name != "cubic" and outside == "reflection":
        turns = ((grid + 1) / 2).apply("Floor")
        inside = grid - turns * 2
        grid, outside = where((turns / 2).apply("Floor") < turns / 2, -inside, inside), "border"
    elif name != "cubic" and outside == "border":
        grid = functions.clip(grid, -1, 1)
    return x.then(GridSample(name, outside, "align_corners" if aligns else "half_pixel"), grid)


_RESIZERS: dict[str, Converter] = {
    **_of_rank(1, "linear"),
    **_of_rank(2, "bilinear"),
    **_of_rank(3, "trilinear"),
    "upsample_bicubic2d": _resampling("cubic"),
    "_upsample_bicubic2d_aa": _resampling("cubic", blurs=True),
    "_upsample_bilinear2d_aa": _resampling("linear", blurs=True),
}
CONVERTERS = _RESIZERS | each("grid_sampler grid_sampler_2d grid_sampler_3d", _grid_sample)
