"""The attention of language models, and the rotation that tells it where each token stands."""

from __future__ import annotations

import math
from typing import ClassVar

from saturant.graph.definitions.base import Defined
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.ops.named import MatMul, ReduceLogSumExp, Softmax
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size


@dataclass(frozen=True)
class RotaryEmbedding(Defined):
    """Turns pairs of elements along x's last axis, by angles that are given as cosines and sines.

    Those have one entry for each of n pairs, and broadcast to x's other axes. A pair is i and i + n
    if the pairing is "halves", or 2i and 2i + 1 if it is "adjacent". Elements from 2n on stay.
    """

    pairing: str
    operands = ("x", "cos", "sin")
    choices: ClassVar = {"pairing": ("halves", "adjacent")}

    def define(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        require(cos.shape == sin.shape, "its cosines and sines differ in shape")
        require(1 <= cos.rank <= x.rank, "its angles do not fit its input")
        last, pairs = x.rank - 1, cos.shape[-1]
        turned, kept = layout.split(x, last, [2 * pairs, x.shape[last] - 2 * pairs])
        side = -2 if self.pairing == "halves" else -1
        paired = turned.reshape((*x.shape[:last], *((2, pairs) if side == -2 else (pairs, 2))))
        cos, sin = (layout.unsqueeze(y, [side]) for y in (cos, sin))
        sin = where(iota(x.builder, 2, -1 - side) < 1, -sin, sin).broadcast(paired.shape)
        turned = paired * cos.broadcast(paired.shape) + layout.flip(paired, [side]) * sin
        turned = layout.merge(turned, last, last + 2)
        return turned if kept.shape[last] == 0 else layout.concat([turned, kept], last)


def causal_mask(positions: Tensor, keys: Size, dtype: DType, window: int | None = None) -> Tensor:
    """What to add to scores, so that each query sees its own position and those before it.

    `positions` is [batch or 1, queries], and the mask [batch or 1, 1, queries, keys]. With a
    `window`, a query sees only so many keys.
    """
    own, key = layout.unsqueeze(positions, [1, 3]), iota(positions.builder, keys)
    seen = key.apply("LessOrEqual", own)
    if window is not None:
        seen &= key > own - window
    return where(seen, scalar(positions.builder, 0, dtype), -math.inf)


@dataclass(frozen=True)
class GroupQueryAttention(Defined):
    """softmax(q k' * scale + mask) v, where consecutive heads of q share one head of k and v.

    q and the result are [batch, queries, heads, size], k and v are [batch, groups, keys, size], and
    the mask broadcasts to [batch, heads, queries, keys]. With a cap above 0, a score s becomes
    cap * tanh(s / cap) before the mask is added.
    """

    scale: Scalar
    cap: Scalar
    operands: ClassVar[tuple[str, ...]] = ("q", "k", "v", "mask")
    kind = "contract"

    def define(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *sinks: Tensor) -> Tensor:
        """A group's heads are rows of one product, so its keys and values are read once."""
        require(q.rank == k.rank == v.rank == 4, "takes queries, keys and values of rank 4")
        (batch, queries, heads, _), (_, groups, keys, _) = q.shape, k.shape
        is_even = ar.at_most(1, groups) and ar.mod(heads, groups) == 0
        require(is_even, f"{groups} groups do not divide {heads} heads")
        require(k.shape[0] == batch and v.shape[:3] == k.shape[:3], "the shapes differ")
        members = ar.floordiv(heads, groups)

        def rows(x: Tensor) -> Tensor:
            """[batch, queries, heads, n] as [batch, groups, queries * members, n]."""
            grouped = x.reshape((batch, queries, groups, members, x.shape[3]))
            return layout.merge(layout.transpose(grouped, (0, 2, 1, 3, 4)), 2, 4)

        scores = rows(q * self.scale.value).then(MatMul(), layout.transpose(k, (0, 1, 3, 2)))
        if (cap := self.cap.value) > 0:
            scores = (scores / cap).apply("Tanh") * cap
        mask = mask.broadcast((batch, heads, queries, keys))
        scores += rows(layout.transpose(mask, (0, 2, 1, 3)))
        y = scores.then(Softmax((3,))).then(MatMul(), v)
        for sink in sinks:
            sink = rows(layout.trailed(sink, 1).broadcast((batch, queries, heads, 1)))
            y /= (sink - scores.then(ReduceLogSumExp((3,)))).apply("Exp") + 1
        y = y.reshape((batch, groups, queries, members, v.shape[3]))
        return layout.merge(layout.transpose(y, (0, 2, 1, 3, 4)), 2, 4)


class SinkAttention(GroupQueryAttention):
    """`GroupQueryAttention` whose softmax has one more score for each head, with a value of 0."""

    operands = ("q", "k", "v", "mask", "sinks")
