"""Registers the `torch.ops.saturant` operators: as PyTorch runs them, and as it traces them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from saturant.graph.errors import InputError
from saturant.graph.ops.row_steps import FLIPS

_LIBRARY = torch.library.Library("saturant", "DEF")


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise InputError(problem)


def _checked(lengths: Tensor, values: Tensor, name: str) -> Tensor:
    """The lengths of a valid column, as int64."""
    is_integer = not (lengths.is_floating_point() or lengths.dtype is torch.bool)
    _require(lengths.ndim == 1 and is_integer, f"{name}: lengths must be a vector of integers")
    _require(values.ndim > 0, f"{name}: the values need an axis")
    wide = lengths.long()
    _require((wide >= 0).all(), f"{name}: a length is negative")
    total, count = int(wide.sum()), len(values)
    is_whole = total == count and (wide <= count).all()
    _require(is_whole, f"{name}: the lengths add up to {total}, but there are {count} values")
    return wide


def _all_checked(lengths: Sequence[Tensor], values: Sequence[Tensor]) -> list[Tensor]:
    _require(len(values) == len(lengths), f"{len(lengths)} lengths for {len(values)} columns")
    pairs = enumerate(zip(lengths, values, strict=True))
    wide = [_checked(n, x, f"column {at}") for at, (n, x) in pairs]
    for at, n in enumerate(wide):
        rows = len(wide[0])
        _require(len(n) == rows, f"column {at} has {len(n)} rows, but column 0 has {rows}")
    return wide


def _places(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The row of each element, and its position in that row."""
    row = torch.repeat_interleave(lengths)
    return row, torch.arange(len(row), device=row.device) - (lengths.cumsum(0) - lengths)[row]


def _cut(values: Tensor, n: Tensor, kept: Tensor, mode: str) -> Tensor:
    _require(mode in FLIPS, f"there is no mode {mode!r}; the modes are {', '.join(FLIPS)}")
    row, j = _places(kept)
    if mode in ("flip_after", "flip_before_and_after"):
        j = kept[row] - 1 - j
    if mode in ("flip_before", "flip_before_and_after"):
        j = n[row] - 1 - j
    return values[(n.cumsum(0) - n)[row] + j]


def _padded(values: Tensor, kept: Tensor, caps: Tensor, pad: float) -> Tensor:
    row, j = _places(caps)
    result = values.new_full((len(row), *values.shape[1:]), pad)
    is_exact = values.is_floating_point() or values.new_full((), pad).item() == pad
    _require(is_exact, f"{values.dtype} cannot hold the pad {pad!r}")
    result[j < kept[row]] = values
    return result


def _flip_and_truncate(
    lengths: Sequence[Tensor],
    values: Sequence[Tensor],
    max_lengths: Sequence[int],
    modes: Sequence[str],
    pad_value: float | None = None,
    adaptive_max_len: int | None = None,
    adaptive_mask: Tensor | None = None,
) -> tuple[list[Tensor], list[Tensor]]:
    wide, new_lengths, new_values = _all_checked(lengths, values), [], []
    for name, given in (("limits", max_lengths), ("modes", modes)):
        _require(len(given) == len(values), f"{len(given)} {name} for {len(values)} columns")
    _require(min([*max_lengths, adaptive_max_len or 0]) >= 0, "a maximum length is negative")
    for n, old, x, limit, mode in zip(wide, lengths, values, max_lengths, modes, strict=True):
        caps = torch.full_like(n, limit)
        if adaptive_max_len is not None:
            flags = torch.ones_like(n) if adaptive_mask is None else adaptive_mask
            _require(flags.shape == n.shape, "adaptive_mask must have one flag for each row")
            caps[flags.bool()] = min(limit, adaptive_max_len)
        kept = torch.minimum(n, caps)
        cut, out = _cut(x, n, kept, mode), kept if pad_value is None else caps
        _require((out.to(old.dtype) == out).all(), f"the new lengths must fit {old.dtype}")
        new_values.append(cut if pad_value is None else _padded(cut, kept, caps, pad_value))
        new_lengths.append(out.to(old.dtype))
    return new_lengths, new_values


def _masked_select(values: Sequence[Tensor], lengths: Tensor, mask: Tensor) -> Any:
    _require(values, "it needs one column or more")
    n = _all_checked([lengths] * len(values), values)[0]
    is_mask = mask.dtype is torch.bool and mask.shape == values[0].shape[:1]
    _require(is_mask, "the mask must have a bool for each value")
    kept = torch.bincount(torch.repeat_interleave(n)[mask], minlength=len(n))
    return [x[mask] for x in values], kept.to(lengths.dtype)


def _length_guard(lengths: Sequence[Tensor], values: Sequence[Tensor]) -> Any:
    _require(values, "it needs one column or more")
    wide = _all_checked(lengths, values)
    least = reduce(torch.minimum, wide)
    cut = [_cut(x, n, least, "none") for x, n in zip(values, wide, strict=True)]
    return least.to(lengths[0].dtype, copy=True), cut


def _offsets_to_lengths(starts: Tensor, values: Tensor) -> Tensor:
    _require(starts.ndim == 1, "starts must be a vector of integers")
    end = torch.tensor([values.numel()], device=starts.device)
    lengths = torch.diff(starts, append=end)
    return _checked(lengths, values.flatten(), "offsets must ascend from 0").to(starts.dtype)


def _offsets_to_ranges(starts: Tensor, values: Tensor) -> Tensor:
    _require(values.numel() < 2**31, "the ranges must fit int32")
    return torch.stack([starts, _offsets_to_lengths(starts, values)], 1).int().unsqueeze(1)


def _resized(values: Sequence[Tensor]) -> list[Tensor]:
    """Stand-ins for columns that have one new count."""
    count = torch.library.get_ctx().new_dynamic_size()
    return [x.new_empty((count, *x.shape[1:])) for x in values]


def _like(x: Tensor) -> Tensor:
    return x.new_empty(x.shape)


def _define(schema: str, function: Callable[..., Any], fake: Callable[..., Any]) -> None:
    name = _LIBRARY.define(schema)
    # Unlike `Library.impl`, this keeps torch.compile from tracing the kernel after a graph break.
    torch.library.register_kernel(f"saturant::{name}", None, function, lib=_LIBRARY)
    torch.library.register_fake(f"saturant::{name}", fake, lib=_LIBRARY)


_define(
    "batch_flip_and_truncate_sparse(Tensor[] lengths, Tensor[] values, SymInt[] max_lengths, "
    "str[] modes, Scalar? pad_value=None, SymInt? adaptive_max_len=None, "
    "Tensor? adaptive_mask=None) -> (Tensor[], Tensor[])",
    _flip_and_truncate,
    lambda lengths, values, *_: ([*map(_like, lengths)], [_resized([x])[0] for x in values]),
)
_define(
    "grouped_masked_select_jagged_1d(Tensor[] values, Tensor lengths, Tensor mask) "
    "-> (Tensor[], Tensor)",
    _masked_select,
    lambda values, lengths, mask: (_resized(values), _like(lengths)),
)
_define(
    "group_length_guard_sparse(Tensor[] lengths, Tensor[] values) -> (Tensor, Tensor[])",
    _length_guard,
    lambda lengths, values: (_like(lengths[0]), _resized(values)),
)
_define(
    "offsets_to_lengths(Tensor starts, Tensor values) -> Tensor",
    _offsets_to_lengths,
    lambda starts, values: _like(starts),
)
_define(
    "offsets_to_ranges(Tensor starts, Tensor values) -> Tensor",
    _offsets_to_ranges,
    lambda starts, values: starts.new_empty((starts.shape[0], 1, 2), dtype=torch.int32),
)
