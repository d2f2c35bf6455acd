"""What it costs to go along a long axis in tiles or in pieces, and how many pieces there are."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from saturant.engine.costs.candidate import Candidate
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import stream_height
from saturant.graph.sizes.expr import Size, evaluate
from saturant.graph.target import Target

#: A sum must round alike on any number of threads, so the choice to split it cannot depend on
#: theirs. It is priced for so many workers, and if it has pieces at all it has about as many.
WORKERS = 16
#: In tiles' worth of elements: the least fold that has pieces, the piece of a longer one, and the
#: least piece of a scan.
_LONG, _FOLD_GRAIN, _SCAN_GRAIN = 64, 16, 32
#: The most pieces and the most bytes of their totals, on a CPU and on a GPU.
_MOST_PIECES, _MOST_BYTES = (64, 256), (224 << 10, 512 << 10)
#: The pieces of a cache for each thread. Each starts with nothing prefetched.
_CACHE_PIECES = 2
#: The results side by side that one worker folds, and that one worker scans.
FOLDED_ABREAST, SCANNED_ABREAST = 128, 16
#: The cycles for one row to fold a tile into its total, and to correct that.
_TILE_OVERHEAD, _CORRECTION_OVERHEAD = 12, 20
#: The loops over a product's totals besides those for its tiles: to clear, check and store them.
_SWEEPS = 3
#: The part of the shared cache that one tensor may count on.
_CACHE_SHARE = 4


class StreamForm(StrEnum):
    """How a kernel goes along its long axis, named as its frame in the kernel e-graph."""

    Whole = ""
    Streams = "Streams"
    Pieces = "Pieces"
    ScanPieces = "ScanPieces"

    @property
    def is_split(self) -> bool:
        return self in (StreamForm.Pieces, StreamForm.ScanPieces)


class LongAxis(NamedTuple):
    """A kernel's long folds, or its scan."""

    form: StreamForm
    length: Size
    terms: Size
    """The elements along the axis in all rows."""
    totals_bytes: Size
    """What one piece leaves in memory."""
    parts: Size | None = None
    """How many workers its results keep busy, if they lie side by side."""
    is_scan: bool = False
    is_wide: bool = False
    """Whether its tiles are those of products, or of results side by side."""
    is_steady: bool = False
    """Whether it is to round alike on any number of threads."""
    is_hidden: bool = False
    """Whether its length has no size in common with its rows."""
    has_tiles: bool = True
    """One fold of elementwise work has none, but takes each piece whole."""
    is_cache: bool = False
    """Whether products go along their rows' own positions and earlier ones, as over a cache.

    Whatever the example sizes, the next call may then have one row and a long axis.
    """

    def pieces(self, target: Target, threads: int = 1) -> Size:
        """How many pieces it has, if it is cut. Only those of a cache depend on the threads."""
        is_gpu, tile = target.gpu is not None, target.stream_tile(is_wide=False)
        tiles = ar.floordiv(self.length, target.stream_tile(is_wide=True))
        count: Size
        if self.is_cache and not is_gpu:
            count, tiles = _CACHE_PIECES * threads, tiles + 1
        elif self.is_scan:
            count = ar.floordiv(self.terms, _SCAN_GRAIN * tile)
        else:
            is_long = ar.minimum(ar.floordiv(self.terms, _LONG * tile), 1)
            count = ar.maximum(
                WORKERS * is_long, ar.floordiv(self.terms, _FOLD_GRAIN * tile) * is_long
            )
        room = ar.floordiv(_MOST_BYTES[is_gpu], ar.maximum(self.totals_bytes, 1))
        for most in (tiles, room, _MOST_PIECES[is_gpu]):
            count = ar.minimum(count, most)
        return ar.maximum(count, 1)


class Role(NamedTuple):
    """A node's place in a kernel with a long axis."""

    axis: LongAxis
    times: int = 1
    """How many passes compute it."""
    is_along: bool = False
    """Whether its work is spread along the axis, so that pieces share it."""
    is_carried: bool = False
    is_corrected: bool = False
    sums: int = 1
    """The totals that are carried for it, with those of its derivatives."""


def stream_blocks(form: StreamForm, batch: int, m: int, target: Target, threads: int) -> int:
    """The blocks down each matrix of a stream's products. Pieces are taken to fill the threads."""
    height = stream_height(target, m, threads if form.is_split else batch, threads)
    return max(math.ceil(m / evaluate(height, {})), 1)


def along_axis(
    node: Candidate, role: Role, target: Target, threads: int, value: Callable[[Size], int]
) -> Candidate:
    """A node's work in its role, given that in a kernel which takes the axis whole."""
    axis, length = role.axis, max(value(role.axis.length), 1)
    pieces, is_split = value(_pieces(axis, target, threads)), axis.form.is_split
    if pieces > 1:
        parts = node.parallelism if axis.parts is None else value(axis.parts)
        workers = WORKERS if axis.is_steady and not target.gpu else 0
        shared = pieces if is_split and role.is_along else 1
        node = node.but(parallelism=max(parts, 1) * shared, workers=workers)
    if axis.is_cache and not is_split and not target.gpu:
        node = node.but(parallelism=1)
    if node.kind == "store":
        totals = 2 * pieces * value(axis.totals_bytes)
        return node.but(launches=2, bytes_read=totals) if is_split and node.launches else node
    if axis.form is StreamForm.Whole:
        outgrows = length * node.dtype.itemsize > target.caches[1] // 2
        return _repeated(node, min(role.times, 2)) if node.kind == "load" and outgrows else node
    node = _repeated(node, role.times)
    if axis.is_scan:
        return node
    tile = target.stream_tile(axis.is_wide)
    tiles = math.ceil(length / tile) if axis.has_tiles else pieces if is_split else 1
    node = node.but(scratch_bytes=node.scratch_bytes * min(tile, length) // length, spilled_bytes=0)
    return _carried(node, role, tiles, target) if role.is_carried else node


def hoarding(node: Candidate, target: Target, threads: int) -> Candidate:
    """A node with what it holds beyond the caches, of rows that a stream could keep in tiles."""
    held = node.bytes_written + node.scratch_bytes * threads
    return node.but(hoarded_bytes=max(held - target.caches[2] // _CACHE_SHARE, 0))


_pieces = lru_cache(1 << 8)(LongAxis.pieces)


def _repeated(node: Candidate, times: int) -> Candidate:
    if times <= 1:
        return node
    work = ("flops", "scattered", "bytes_packed", "bytes_reread")
    # Bytes that are read again come from as far away as they did, and no further.
    efficiency = node.efficiency / times if node.kind == "load" else node.efficiency
    return node.but(efficiency=efficiency, **{x: getattr(node, x) * times for x in work})


def _carried(node: Candidate, role: Role, tiles: int, target: Target) -> Candidate:
    totals = math.prod(node.shape)
    if node.kind == "contract" or role.axis.parts is not None:
        cycles = totals * (tiles + _SWEEPS) * node.dtype.itemsize // target.vector_bytes
    else:
        cycles = totals * tiles * (_TILE_OVERHEAD + _CORRECTION_OVERHEAD * role.is_corrected)
    return _repeated(node.but(scattered=node.scattered + cycles), role.sums)
