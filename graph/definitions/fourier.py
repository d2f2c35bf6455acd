"""Discrete Fourier transforms, as a few products with small tables.

A signal has a last axis for the parts of its numbers: one if they are real, or two.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from saturant.graph.definitions.base import Defined
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Contract
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product
from saturant.graph.types import Contraction

#: The most points in one stage, unless a rule asks for another number.
RADIX = 32
#: Up to this prime factor, a stage of its own is less work than a convolution.
MAX_PRIME = 127
#: How many stages there are if the radix is symbolic. It is then the square root of a square root.
SYMBOLIC_STAGES = 4
MAX_LENGTH = 2**30


@dataclass(frozen=True)
class DFT(Defined):
    """The Fourier transform of x[..., points, parts], cropped or padded with zeros to a length.

    The direction is "forward", or "inverse", which divides by the length. A spectrum is "whole",
    or "half" as in `np.fft.rfft` and `irfft`, whose signals are real.
    """

    direction: str
    spectrum: str
    length: Size
    kind = "contract"
    choices: ClassVar = {"direction": ("forward", "inverse"), "spectrum": ("whole", "half")}

    def define(self, x: Tensor) -> Tensor:
        return self._in_stages(x, RADIX)

    def _in_stages(self, x: Tensor, radix: Size) -> Tensor:
        n, is_inverse = self.length, self.direction == "inverse"
        require(x.rank >= 2 and x.shape[-1] in (1, 2), "takes numbers with one or two parts")
        require(not ar.at_most(MAX_LENGTH + 1, n), f"its length is over {MAX_LENGTH}")
        x.builder.require_at_most(1, n)
        x.builder.require_at_most(1, x.shape[-2])
        points, bins, parts = n, n, 2
        if self.spectrum == "half" and is_inverse:
            points, parts = ar.floordiv(n, 2) + 1, 1
        elif self.spectrum == "half":
            require(x.shape[-1] == 1, "half a spectrum is that of real numbers")
            bins = ar.floordiv(n, 2) + 1
        rows = _first(x.reshape((product(x.shape[:-2]), *x.shape[-2:])), 1, points)
        if parts == 1:  # Each bin stands for its mirror image too, unless it is its own.
            at = iota(x.builder, rows.shape[1], 1)
            rows = rows * where((at > 0) & (at * 2 < n), x.like(2), 1)
        sign = 1 if is_inverse else -1
        if radices := _radices(n, radix):
            y = _cooley_tukey(rows, radices, sign, bins, parts)
        else:
            y = _first(_bluestein(rows, n, radix, sign, bins), 2, parts)
        return (y / n if is_inverse else y).reshape((*x.shape[:-2], bins, parts))


@dataclass(frozen=True)
class StagedDFT(DFT):
    """A `DFT` in as few stages as have at most `radix` points each, or else a prime number.

    A symbolic length is one stage, unless the radix is symbolic too.
    """

    radix: Size

    def define(self, x: Tensor) -> Tensor:
        x.builder.require_at_most(2, self.radix)
        return self._in_stages(x, self.radix)


def transform(x: Tensor, direction: str, spectrum: str, length: Size) -> Tensor:
    """The `DFT`. For a symbolic length, each call finds the radix that suits it."""
    if isinstance(length, int):
        return x.then(DFT(direction, spectrum, length))
    root = scalar(x.builder, 2 * length, DType.f64).apply("Sqrt").apply("Sqrt")
    typical = ar.minimum(ar.floordiv(length, 256) + 4, RADIX)
    radix = x.builder.count((root.cast(DType.i64) + 1).node, typical)
    return x.then(StagedDFT(direction, spectrum, length, radix))


def _primes(n: int) -> Iterator[int]:
    for factor in range(2, math.isqrt(n) + 1):
        while n % factor == 0:
            n //= factor
            yield factor
    if n > 1:
        yield n


def _radices(n: Size, most: Size) -> Sequence[Size] | None:
    """Few factors of about one size, the largest last. None if a prime may be too large for one."""
    if not isinstance(most, int):
        return None
    if not isinstance(n, int):
        return [n]
    primes = sorted(_primes(n), reverse=True)
    if max(primes, default=1) > max(most, MAX_PRIME):
        return None
    radices = [1]
    for count in range(1, len(primes) + 1):
        radices = [1] * count
        for prime in primes:
            radices[radices.index(min(radices))] *= prime
        if all(radix <= most or radix in primes for radix in radices):
            break
    return sorted(radices)


def _covering(least: Size, most: Size) -> Sequence[Size]:
    """Radices whose product is at least so large, and not much larger."""
    if not (isinstance(least, int) and isinstance(most, int)):
        return [most] * SYMBOLIC_STAGES
    count = next(count for count in range(1, 64) if most**count >= least)
    root = next(root for root in range(1, most + 1) if root**count >= least)
    return [-(-least // root ** (count - 1)), *[root] * (count - 1)]


def _groups(count: Size, size: Size) -> Size:
    """How many of a size hold so many. A symbolic size is not 0, which `ceildiv` cannot know."""
    return ar.exact_quotient(count, size) or ar.ceildiv(count, size)


def _first(x: Tensor, axis: int, count: Size) -> Tensor:
    """At most so many elements of an axis."""
    return layout.slice_axis(x, axis, 0, count)


def _rotations(steps: Tensor, period: Size, quarters: Tensor, like: Tensor) -> Tensor:
    """The cosine of `steps / period` turns less some quarter turns: with one, it is the sine.

    Whole turns are taken off in integers. A table that no call has to compute is made in f64.

    A zero is moved down by far less than a rounding. Exporters write an angle as `atan(im / re)`,
    plus pi only where `im > 0`. So a real bin gives them no 0 / 0, and a negative mean the angle
    pi that their model was trained on.
    """
    is_static = all(isinstance(n, int) for n in (period, *steps.shape))
    dtype = DType.f64 if is_static else like.dtype
    shifted = (steps * 4 - quarters * period + 2 * period).apply("Mod", 4 * period)
    turns = (-abs(shifted - 2 * period) + period).cast(dtype) / (4 * period)
    nudge = float(np.finfo(like.dtype.numpy).eps) ** 2
    return (turns * math.tau - nudge).apply("Sin").cast(like.dtype)


def _rotated(x: Tensor, axis: int, steps: Tensor, period: Size) -> Tensor:
    """x, whose parts lie along an axis, times `exp(2 pi i steps / period)`."""
    quarters = iota(x.builder, 2, x.rank - axis - 1)
    real = layout.pick(x, axis, 0) * _rotations(steps, period, quarters, x)
    if x.shape[axis] == 1:
        return real
    return real + layout.pick(x, axis, 1) * _rotations(steps, period, quarters - 1, x)


def _cooley_tukey(x: Tensor, radices: Sequence[Size], sign: int, bins: Size, parts: int) -> Tensor:
    """The first bins, and their first parts, for rows x that zeros would fill up to the length.

    Each stage takes the top digit of the positions, and gives the lowest of the bins that is left.
    """
    builder, rows = x.builder, x.shape[0]
    span = product(radices[1:])
    digits = _groups(x.shape[1], span)
    if len(radices) > 1:
        x = layout.pad_constant(x, 1, (0, digits * span - x.shape[1]), (0, 0))
    done: Size = 1
    x = x.reshape((rows, done, digits, span, x.shape[2]))
    for stage, radix in enumerate(radices, 1):
        is_last = stage == len(radices)
        count, kept = (_groups(bins, done), parts) if is_last else (radix, 2)
        steps = iota(builder, x.shape[2], 3) * iota(builder, count) * sign
        quarters = iota(builder, kept, 1) - iota(builder, x.shape[4], 2)
        table = _rotations(steps, radix, quarters, x)
        x = x.then(Contract(Contraction("bdjmp", "jpqk", "bdmqk")), table)
        if not is_last:
            x = _rotated(x, 3, iota(builder, span, 2) * iota(builder, radix) * sign, span * radix)
            done, span = done * radix, product(radices[stage + 1 :])
            x = layout.transpose(x, (0, 4, 1, 2, 3)).reshape((rows, done, radices[stage], span, 2))
    x = layout.transpose(x, (0, 4, 1, 2, 3)).reshape((rows, x.shape[4] * done, parts))
    return layout.crop(x, 1, 0, x.shape[1] - bins)


def _bluestein(x: Tensor, n: Size, radix: Size, sign: int, bins: Size) -> Tensor:
    """As `2 j k = j^2 + k^2 - (k - j)^2`, it is a convolution, done by longer transforms."""
    builder, points = x.builder, x.shape[1]
    radices = _covering((points if isinstance(points, int) else n) + bins - 1, radix)
    whole = product(radices)
    builder.require_at_most(points + bins - 1, whole)

    def squares(at: Tensor) -> Tensor:
        return (at * at).apply("Mod", 2 * n) * sign

    at = iota(builder, whole, 1)
    lags = squares(where(at < bins, at, at - whole))
    chirp = _rotations(-lags, 2 * n, iota(builder, 2), x).reshape((1, whole, 2))
    a = _rotated(x, 2, squares(iota(builder, points, 1)), 2 * n)
    a, b = (_cooley_tukey(y, radices, -1, whole, 2) for y in (a, chirp))
    turned = layout.flip(b, [2]) * (iota(builder, 2) * 2 - 1).cast(x.dtype)
    spectrum = layout.pick(a, 2, 0) * b + layout.pick(a, 2, 1) * turned
    y = _cooley_tukey(spectrum, radices, 1, bins, 2) / whole
    return _rotated(y, 2, squares(iota(builder, bins, 1)), 2 * n)
