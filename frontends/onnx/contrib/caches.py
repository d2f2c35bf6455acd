"""Where `GroupQueryAttention` puts new keys and values in its cache.

Each row of the batch has its own length, and its new tokens go just after its old ones. As a rule
all rows fill the past, so the present is a concatenation, which a session does in place. Where the
loader may, it assumes that. A padded batch, or a cache with spare room, needs the general formula.
"""

from __future__ import annotations

from saturant.frontends.common.assumptions import assuming
from saturant.frontends.common.sparse import forbid
from saturant.frontends.onnx.call import OnnxCall, single
from saturant.graph.dtypes import INTEGERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product, symbol_name

_WITHIN = "'seqlens_k' must lie within the past and the tokens"


@dataclass(frozen=True)
class AppendedCache:
    """The new tokens follow the whole past. Positions are [batch or 1, 1]."""

    start: Tensor
    """The position of each row's first new token."""
    last: Tensor
    """That of its last token that is no padding."""
    is_prompt: Tensor
    """Whether there are no earlier tokens."""
    length: Size
    """Of the keys that queries see."""

    def place(self, positions: Tensor) -> Tensor:
        """Where some positions lie among those keys."""
        return positions

    def columns(self, bias: Tensor) -> Tensor:
        """A tensor with a column for each position, with one for each of those keys."""
        return bias.resize(3, self.length)

    def joined(self, past: Tensor, new: Tensor) -> Tensor:
        """The keys or the values that queries see."""
        return layout.concat([past, new], 2)

    def present(self, joined: Tensor) -> Tensor:
        return joined


class PaddedCache(AppendedCache):
    """Each row has its own end, after which it is 0."""

    def columns(self, bias: Tensor) -> Tensor:
        positions = iota(bias.builder, self.length) + (self.start - self.place(self.start))
        points = [iota(bias.builder, size, 3 - axis) for axis, size in enumerate(bias.shape[:3])]
        columns = layout.unsqueeze(positions.apply("Min", bias.shape[3] - 1), [1, 2])
        return layout.gather_points(bias, 0, [*points, columns])

    def joined(self, past: Tensor, new: Tensor) -> Tensor:
        place, start = iota(new.builder, self.length), self.place(self.start)
        sources = where(place < start, place, place - start + past.shape[2])
        return _taken(super().joined(past, new), sources, place < start + new.shape[2])


@dataclass(frozen=True)
class SlidingCache(PaddedCache):
    """It holds the latest tokens. Once it is full, it drops all that a window no longer needs."""

    capacity: Size
    window: int

    def _dropped(self, count: Tensor) -> Tensor:
        step = self.capacity - self.window + 1
        return ((count - self.capacity).apply("Max", 0) + (step - 1)) / step * step

    def place(self, positions: Tensor) -> Tensor:
        return positions - self._dropped(self.start)

    def present(self, joined: Tensor) -> Tensor:
        positions = self._dropped(self.last + 1) + iota(joined.builder, self.capacity)
        return _taken(joined, self.place(positions), ~(positions > self.last))


def _taken(x: Tensor, places: Tensor, is_kept: Tensor) -> Tensor:
    """Of [batch, heads, tokens, size], each row's tokens at some places, or 0 in their stead."""
    batch, heads, tokens, _ = x.shape
    places = layout.unsqueeze(places.apply("Min", tokens - 1).apply("Max", 0), [1])
    rows = layout.gather_points(
        x, 0, [iota(x.builder, batch, 2), iota(x.builder, heads, 1), places]
    )
    return where(layout.unsqueeze(is_kept, [1, 3]), rows, 0)


def cache_of(call: OnnxCall, before: Size) -> AppendedCache:
    """`before` is the length of the past."""
    batch, tokens, _ = call.x.shape
    last, total = call.given("seqlens_k"), call.given("total_sequence_length")
    require({last.dtype, total.dtype} <= INTEGERS, "its lengths are not integers")
    require(product(total.shape) == 1, "its 'total_sequence_length' is not one number")
    last = layout.flat(last).resize(0, batch).cast(DType.i64).reshape((batch, 1))
    known, total = call.host.whole(total), single(total).cast(DType.i64)
    is_prompt = total.apply("Equal", tokens)
    if call.choose("sliding_window_cache", {0: False, 1: True}):
        return _sliding(call, last, is_prompt, before)
    if before == 0:
        forbid(~is_prompt, "'total_sequence_length' must count the tokens")
        return _appended(call, last, before, tokens)
    if call.may_assume and known is not None and symbol_name(before):
        return _appended(call, last, before, known)
    if known is None:
        length = call.builder.count(total.apply("Max", before).node, before + tokens)
    else:
        length = ar.maximum(known, before)
    start = where(is_prompt, 0, last + 1 - tokens)
    forbid(layout.flat((last < 0) | ~(last < length) | (start < 0) | (start > before)), _WITHIN)
    return PaddedCache(start, last, is_prompt, length)


def _appended(call: OnnxCall, last: Tensor, before: Size, total: Size) -> AppendedCache:
    builder, length = call.builder, before + call.x.shape[1]
    start = scalar(builder, before, DType.i64)
    builder.require_at_most(total, length)
    forbid(layout.flat((last < 0) | ~(last < length)), _WITHIN)
    if before != 0:
        with assuming(builder, "the past has no spare room"):
            builder.require_equal(total, length)
        with assuming(builder, "no row of the past is padded"):
            forbid(layout.flat((start > 0) & (last < length - 1)))
    return AppendedCache(layout.at_least(start, 2), last, start < 1, length)


def _sliding(call: OnnxCall, last: Tensor, is_prompt: Tensor, before: Size) -> SlidingCache:
    """A past that is shorter than the window grows to it, so a session can start with none."""
    window, tokens = call["local_window_size"], call.x.shape[1]
    require(window > 0, "its 'sliding_window_cache' needs a 'local_window_size'")
    start = (last + 1 - tokens).apply("Max", 0)
    capacity = ar.maximum(before, window)
    cache = SlidingCache(start, last, is_prompt, before + tokens, capacity, window)
    forbid(layout.flat((last < 0) | (cache.place(start) > before)), _WITHIN)
    return cache
