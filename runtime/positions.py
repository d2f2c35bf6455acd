"""A decoder's inputs that only say where its tokens stand, which a session can make itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.tasks.pytorch import on_host
from saturant.runtime.calling import TensorInfo

#: The inputs that have an entry for each of a call's tokens, on their first two axes.
_TOKENS = ("input_ids", "inputs_embeds")
_MASK, _IDS, _SLOTS, _BRANCH = (
    "attention_mask",
    "position_ids",
    "cache_position",
    "use_cache_branch",
)
_RANKS = {_MASK: 2, _IDS: 2, _SLOTS: 1, _BRANCH: 1}


class Cursor(NamedTuple):
    """Where a session stands. Each call makes a new one, so one that raises changes nothing."""

    tokens: str
    optional: Mapping[str, np.dtype[Any]]
    """The inputs that it makes if they are left out."""
    seen: int = 0
    """The tokens so far, which is more than a cache with a sliding window holds."""
    mask: Array | None = None
    """The last call's, if that hid anything."""

    @classmethod
    def of(cls, inputs: Sequence[TensorInfo]) -> Cursor:
        tokens = next((x.name for x in inputs if x.name in _TOKENS and len(x.shape) > 1), "")
        optional = {x.name: x.dtype for x in inputs if _RANKS.get(x.name) == len(x.shape)}
        return cls(tokens, optional if tokens else {})

    def restarted(self, length: int) -> Cursor:
        return self._replace(seen=length, mask=None)

    def truncated(self, length: int) -> Cursor:
        return self._replace(seen=length, mask=None if self.mask is None else self.mask[:, :length])

    def fill(self, given: dict[str, Any], past: int) -> Cursor:
        """Adds what a call left out, for a cache of this length. Gives the next call's positions.

        New tokens are all seen, and are numbered from those before them that the mask leaves.
        """
        if self.tokens not in given:
            raise InputError(f"missing input {self.tokens!r}")
        if len(shape := shape_of(given[self.tokens])) < 2:
            raise InputError(
                f"input {self.tokens!r} must have axes for the batch and the tokens, "
                f"but has the shape {list(shape)}"
            )
        (batch, count), optional, seen = shape[:2], self.optional, self.seen
        mask = self._hiding(given, batch, past, count) if _MASK in optional else None
        if _IDS in optional and _IDS not in given:
            if mask is None:
                ids = np.arange(seen, seen + count, dtype=optional[_IDS])[None].repeat(batch, 0)
            else:
                before = np.cumsum(mask != 0, 1)[:, past:] + (seen - past - 1)
                ids = np.maximum(before, 0).astype(optional[_IDS])
            given[_IDS] = ids
        if _SLOTS in optional and _SLOTS not in given:
            given[_SLOTS] = np.arange(seen, seen + count, dtype=optional[_SLOTS])
        if _BRANCH in optional and _BRANCH not in given:
            given[_BRANCH] = np.array([past > 0], optional[_BRANCH])
        return Cursor(self.tokens, optional, seen + count, mask)

    def _hiding(self, given: dict[str, Any], batch: int, past: int, count: int) -> Array | None:
        """Sees that a call has its mask, and gives that if it hides anything."""
        if _MASK in given:
            if shape_of(given[_MASK]) != (batch, past + count):
                return None  # The program says what is wrong with it, if anything.
            mask = np.array(on_host(given[_MASK]))
            return None if mask.all() else mask
        mask = given[_MASK] = np.empty((batch, past + count), self.optional[_MASK])
        mask.fill(1)  # `np.ones` takes thrice as long.
        if self.mask is None or len(self.mask) != batch:
            return None
        mask[:, :past] = self.mask[:, self.mask.shape[1] - past :]
        return mask


def shape_of(value: Any) -> tuple[int, ...]:
    """That of an argument, which may be a list, and need not be an array at all."""
    return tuple(value.shape if hasattr(value, "shape") else np.array(value, object).shape)
