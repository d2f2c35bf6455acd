"""The jagged workload as one would write it without a compiler.

Each peer takes a batch and a number of threads, converts the batch to its own form, and returns
the call to time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from benchmarks.workloads.jagged_columns import KEPT, RECENT, TABLE_SIZES, Batch
from saturant.graph.dtypes import Array

Call = Callable[[], Sequence[Any]]


def _numpy_column(values: Array, lengths: Array, flags: Array) -> tuple[Array, Array]:
    """The kept ids and their lengths. The values are gathered once, by composed indices."""
    recent = np.minimum(lengths, RECENT)
    ends = recent.cumsum()
    places = np.repeat(lengths.cumsum() - ends, recent) + np.arange(ends[-1])
    flagged = np.flatnonzero(flags[places])
    flagged_ends = np.searchsorted(flagged, ends)
    kept = np.minimum(np.diff(flagged_ends, prepend=0), KEPT)
    kept_ends = kept.cumsum()
    picks = np.repeat(flagged_ends - 1 + kept_ends - kept, kept) - np.arange(kept_ends[-1])
    return values[places[flagged[picks]]], kept


def numpy_by_column(batch: Batch, threads: int) -> Call:
    def call() -> tuple[Array, Array]:
        results = [_numpy_column(c.values, c.lengths, f) for c, f in zip(*batch, strict=True)]
        ids = [values % size for (values, _), size in zip(results, TABLE_SIZES, strict=False)]
        return np.concatenate(ids), np.stack([lengths for _, lengths in results])

    return call


def _one_buffer(batch: Batch) -> tuple[Array, Array, Array, Array]:
    """All values, lengths and flags, and the table sizes. Joining them is not timed."""
    ids, flags = batch
    values, lengths = np.concatenate([c.values for c in ids]), np.stack([c.lengths for c in ids])
    return values, lengths, np.concatenate(flags), np.array(TABLE_SIZES[: len(ids)])


def numpy_in_one_buffer(batch: Batch, threads: int) -> Call:
    values, lengths, flags, sizes = _one_buffer(batch)

    def call() -> tuple[Array, Array]:
        ids, kept = _numpy_column(values, lengths.reshape(-1), flags)
        kept = kept.reshape(lengths.shape)
        return ids % np.repeat(sizes, kept.sum(1)), kept

    return call


def torch_by_column(batch: Batch, threads: int, device: str = "cpu") -> Call:
    import torch

    torch.set_num_threads(threads)
    parts = ((c.values, c.lengths, f) for c, f in zip(*batch, strict=True))
    columns = [[torch.from_numpy(x).to(device) for x in column] for column in parts]
    zero = torch.zeros(1, dtype=torch.int64, device=device)

    def column(values: Any, lengths: Any, flags: Any) -> tuple[Any, Any]:
        recent = lengths.clamp(max=RECENT)
        ends = recent.cumsum(0)
        places = (lengths.cumsum(0) - ends).repeat_interleave(recent)
        places += torch.arange(len(places), device=device)
        flagged = flags.index_select(0, places).nonzero().squeeze(1)
        flagged_ends = torch.searchsorted(flagged, ends)
        kept = flagged_ends.diff(prepend=zero).clamp(max=KEPT)
        picks = (flagged_ends - 1 + kept.cumsum(0) - kept).repeat_interleave(kept)
        picks -= torch.arange(len(picks), device=device)
        return values.index_select(0, places.index_select(0, flagged.index_select(0, picks))), kept

    def call() -> tuple[Any, Any]:
        with torch.inference_mode():
            results = [column(*tensors) for tensors in columns]
            ids = [values % size for (values, _), size in zip(results, TABLE_SIZES, strict=False)]
            return torch.cat(ids), torch.stack([lengths for _, lengths in results])

    return call


@cache
def _fused_loop() -> Callable[..., int]:
    import numba

    @numba.njit(parallel=True, error_model="numpy")
    def loop(values, lengths, flags, sizes, ids, kept):
        columns, rows = lengths.shape
        sources, targets = np.zeros(columns + 1, np.int64), np.zeros(columns + 1, np.int64)
        for column in range(columns):
            sources[column + 1] = sources[column] + lengths[column].sum()
        for column in numba.prange(columns):
            end, total = sources[column], 0
            for row in range(rows):
                end += lengths[column, row]
                recent, count = flags[end - min(lengths[column, row], RECENT) : end], 0
                for at in range(len(recent)):
                    count += recent[at]
                kept[column, row] = min(count, KEPT)
                total += min(count, KEPT)
            targets[column + 1] = total
        for column in range(columns):
            targets[column + 1] += targets[column]
        for column in numba.prange(columns):
            one, out = np.uint64(1), ids[targets[column] : targets[column + 1]]
            end, to = sources[column], np.uint64(0)
            for row in range(rows):
                end += lengths[column, row]
                at, stop = np.uint64(end), to + np.uint64(kept[column, row])
                while to < stop:  # No branch on a flag: the next id overwrites one that is not set.
                    at -= one
                    out[to] = values[at]
                    to += np.uint64(flags[at])
            size = np.uint64(sizes[column])
            for position in range(len(out)):
                out[position] = np.uint64(out[position]) % size
        return targets[columns]

    return loop


def fused_numba(batch: Batch, threads: int) -> Call:
    """Two parallel passes over one buffer, into preallocated outputs, with no checks."""
    import numba

    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    (values, lengths, flags, sizes), loop = _one_buffer(batch), _fused_loop()
    ids, kept = np.zeros(lengths.size * KEPT, np.int64), np.zeros_like(lengths)
    return lambda: (ids[: loop(values, lengths, flags.view(np.uint8), sizes, ids, kept)], kept)


PEERS: dict[str, Callable[[Batch, int], Call]] = {
    "PyTorch by column": torch_by_column,
    "NumPy by column": numpy_by_column,
    "NumPy in one buffer": numpy_in_one_buffer,
    "fused numba": fused_numba,
}
