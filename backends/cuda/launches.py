"""Turns steps of work into launches of grids, in one of three forms.

A step is the calls of one class among those that the schedule lets run at once. Steps that follow
each other in one class share a launch if they are small: a single block, or else a cooperative
grid with a barrier between them. Any other step is a launch of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

SINGLE, SEVERAL, COOPERATIVE = FORMS = ("single block", "several launches", "cooperative grid")

#: The most work items of a step that one block runs in turn, to save a launch.
_FEW_ITEMS = 2
#: A step of more waves is long beside a launch, and is better dealt by the hardware.
_COOPERATIVE_WAVES = 4
#: Past so many waves, blocks take several items each, and so find their work less often.
_MOST_WAVES = 4
#: The most scratch in device memory for one launch, unless one block needs more.
_MOST_SPILL_BYTES = 1 << 28

#: How many blocks of a class can be resident, given their shared memory.
Capacity = Callable[[int, int], int]


class GridWork(NamedTuple):
    """Calls that do not depend on each other, by their places in the table."""

    occupancy: int
    first: int
    stop: int
    items: int
    shared_bytes: int
    spill_bytes: int
    """Each block's scratch in device memory."""


class Dispatch(NamedTuple):
    """One launch of a grid."""

    form: str
    steps: Sequence[GridWork]
    blocks: int
    capacity: int
    shared_bytes: int
    spill_bytes: int


def arrange(
    steps: Sequence[GridWork], capacity: Capacity, forms: Collection[str]
) -> list[Dispatch]:
    """The launches for some steps, in order. `SEVERAL` is the last resort, among `forms` or not."""
    return [_dispatch(run, capacity, forms) for run in _runs(steps, capacity, forms)]


def _runs(
    steps: Sequence[GridWork], capacity: Capacity, forms: Collection[str]
) -> Iterator[list[GridWork]]:
    run: list[GridWork] = []
    for step in (step for step in steps if step.items):
        if run and not _can_share([*run, step], capacity, forms):
            yield run
            run = []
        run.append(step)
    if run:
        yield run


def _can_share(run: Sequence[GridWork], capacity: Capacity, forms: Collection[str]) -> bool:
    if run[0].occupancy != run[-1].occupancy:
        return False
    if _is_single(run, forms):
        return True
    together = _resident(run, capacity)
    return COOPERATIVE in forms and all(
        step.items
        <= together * (_COOPERATIVE_WAVES if _resident([step], capacity) == together else 1)
        for step in run
    )


def _is_single(run: Sequence[GridWork], forms: Collection[str]) -> bool:
    """With no other form allowed, one block runs everything."""
    most = _FEW_ITEMS if len(run) > 1 else 1
    return SINGLE in forms and (len(forms) == 1 or all(step.items <= most for step in run))


def _resident(run: Sequence[GridWork], capacity: Capacity) -> int:
    blocks = capacity(run[0].occupancy, max(step.shared_bytes for step in run))
    spill = max(step.spill_bytes for step in run)
    return max(min(blocks, _MOST_SPILL_BYTES // spill), 1) if spill else blocks


def _dispatch(run: Sequence[GridWork], capacity: Capacity, forms: Collection[str]) -> Dispatch:
    shared, spill = max(x.shared_bytes for x in run), max(x.spill_bytes for x in run)
    resident, items = _resident(run, capacity), max(step.items for step in run)
    if _is_single(run, forms):
        form, blocks = SINGLE, 1
    elif len(run) > 1:
        form, blocks = COOPERATIVE, min(items, resident)
    else:
        form, blocks = SEVERAL, min(items, resident * (1 if spill else _MOST_WAVES))
    return Dispatch(form, run, blocks, capacity(run[0].occupancy, shared), shared, spill)
