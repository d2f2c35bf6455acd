"""Converters for `interpolate`. Positions are rounded at each step as PyTorch's CPU kernels do."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch.fx.experimental.symbolic_shapes import optimization_hint

from saturant.frontends.common import functions
from saturant.frontends.torch.call import AtenCall, Converter, Declined
from saturant.frontends.torch.scalars import Fact, counted
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

#: The constant of the cubic kernel.
_CUBIC = -0.75
#: An image whose new height and width add up to no more than this goes to the kernel for pixels.
_SMALL = 128
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class _Axis:
    """One axis of x, and what it becomes."""

    call: AtenCall
    x: Tensor
    axis: int
    new: Size
    factor: float | None
    aligns: bool

    @property
    def old(self) -> Size:
        return self.x.shape[self.axis]

    @property
    def dtype(self) -> DType:
        return DType.f64 if self.x.dtype is DType.f64 else DType.f32

    @property
    def positions(self) -> Tensor:
        return iota(self.call.builder, self.new)

    def scale(self, dtype: DType) -> Tensor:
        if self.aligns:
            return self.call.tensor(self.old - 1, dtype) / ar.maximum(self.new - 1, 1)
        if self.factor:
            return self.call.tensor(1 / self.factor, dtype)
        return self.call.tensor(self.old, dtype) / self.new

    def source(self) -> Tensor:
        """Where each element's centre lies in x. The kernels round the product and sum once."""
        at, scale = self.positions.cast(self.dtype), self.scale(self.dtype)
        if self.aligns:
            return at * scale
        return ((at + 0.5).cast(DType.f64) * scale.cast(DType.f64) - 0.5).cast(self.dtype)

    def take(self, at: Tensor) -> Tensor:
        return self.x.then(
            core.Gather(self.axis), functions.clip(at.cast(DType.i64), 0, self.old - 1)
        )

    def choose(self, gap: Size, a: Tensor, b: Tensor) -> Tensor:
        """`a` if a size is 0, and otherwise `b`."""
        if gap == 0 or ar.at_most(1, gap):
            return a if gap == 0 else b
        return where(self.call.tensor(gap, DType.i64).apply("Equal", 0), a, b)

    def unless(self, times: int, a: Tensor, b: Tensor) -> Tensor:
        """`b`, but `a` if the axis grows just so many times."""
        return self.choose(Fact(self.new, self.old * times, True).gap, a, b)


def _for_pixels(call: AtenCall, x: Tensor, sizes: Sequence[Size]) -> Size:
    """A size that is 0 if PyTorch takes its kernel for whole pixels, which rounds otherwise."""
    traced, form = call.node.args[0].meta["val"], _CHANNELS_LAST.get(x.rank)
    hints = ([optimization_hint(n, 2) for n in row] for row in (traced.shape, traced.stride()))
    example = torch.empty_strided(*hints, device="meta")
    is_interleaved = form and example.is_contiguous(memory_format=form)
    gap = Fact(4, x.shape[1]).gap if is_interleaved else 1
    return ar.minimum(gap, Fact(sizes[0] + sizes[1], _SMALL).gap) if x.rank == 4 else gap


def _nearest(is_exact: bool, along: _Axis, sizes: Sequence[Size]) -> Tensor:
    old, new, at = along.old, along.new, along.positions
    if (times := 1 + (new != old)) * old == new and along.factor in (None, times):
        return layout.repeat(along.x, along.axis, times, whole=False)
    pixel = ((at.cast(DType.f32) + 0.5 * is_exact) * along.scale(DType.f32)).cast(DType.i64)
    if is_exact:
        plane = along.source().apply("Max", 0).cast(DType.f64) + 0.5
    else:
        plane = at.cast(along.dtype) * along.scale(along.dtype)
        pixel = along.unless(1, at, along.unless(2, at / 2, pixel))
    kernel = _for_pixels(along.call, along.x, sizes)
    return along.take(along.choose(kernel, pixel, plane.cast(DType.f32).cast(DType.i64)))


def _cubic(d: Tensor) -> Tensor:
    near = (d * (_CUBIC + 2) - (_CUBIC + 3)) * d * d + 1
    return where(d < 1, near, (((d - 5) * d + 8) * d - 4) * _CUBIC)


def _blend(reach: int, along: _Axis, _: Sequence[Size]) -> Tensor:
    """A weighted sum of `reach` neighbours on each side: linear for 1, and cubic for 2."""
    source = along.source()
    if reach == 1:
        source = along.unless(1, along.positions.cast(source.dtype), source.apply("Max", 0))
    base, terms = source.apply("Floor"), []
    for offset in range(1 - reach, reach + 1):
        distance = abs(source - (base + offset))
        weights = 1 - distance if reach == 1 else _cubic(distance)
        spread = layout.unsqueeze(weights, range(1, along.x.rank - along.axis))
        terms.append(along.take(base + offset) * spread)
    return sum(terms[1:], terms[0])


def _grown(call: AtenCall, size: Size, factor: float) -> Size:
    if isinstance(size, int):
        return int(size * factor)
    ratio = Fraction(factor)
    if ratio.denominator > 1024:
        # How the product rounds depends on the size.
        return counted((call.tensor(size, DType.f64) * factor).cast(DType.i64), signed=False)
    return ar.floordiv(size * ratio.numerator, ratio.denominator)


def _resampling(resample: Callable[[_Axis, Sequence[Size]], Tensor], blends: bool) -> Converter:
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
        for axis, factor in reversed(list(enumerate(factors, 2))):
            x = resample(_Axis(call, x, axis, sizes[axis - 2], factor, aligns), sizes)
        return x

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
        for packet in (getattr(torch.ops.aten, name) for name in CONVERTERS):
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
        f"upsample_nearest{rank}d": _resampling(partial(_nearest, False), False),
        f"_upsample_nearest_exact{rank}d": _resampling(partial(_nearest, True), False),
        f"upsample_{linear}{rank}d": _resampling(partial(_blend, 1), True),
    }


CONVERTERS: dict[str, Converter] = {
    **_of_rank(1, "linear"),
    **_of_rank(2, "bilinear"),
    **_of_rank(3, "trilinear"),
    "upsample_bicubic2d": _resampling(partial(_blend, 2), True),
}
