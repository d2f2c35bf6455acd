"""Groups jobs into launches: as few as their needs allow, unless that takes much more memory."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from saturant.lowering.launches.jobs import Job

#: A kernel that writes more than this keeps the workers busy alone, and earns no extra memory.
_SMALL_BYTES = 1 << 18
#: To share launches, smaller ones may take twice the memory that they need in turn, and this too.
_ALLOWANCE = 1 << 22


class _Uses:
    """Which jobs touch each buffer. One that has a `home` counts as a use of that."""

    def __init__(
        self, jobs: Sequence[Job], sizes: Mapping[int, int], homes: Mapping[int, int]
    ) -> None:
        self.sizes, self._homes = sizes, homes
        self.touched = {job: self.buffers([*job.reads, *job.writes]) for job in jobs}
        self.users: dict[int, list[Job]] = {tensor: [] for tensor in self.buffers(sizes)}
        for job, tensors in self.touched.items():
            for tensor in tensors:
                self.users[tensor].append(job)

    def buffers(self, tensors: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(self._homes.get(x, x) for x in tensors if x in self.sizes))

    def peak(self, order: Sequence[Job]) -> int:
        """The most that is live if the jobs run one at a time."""
        when = {job: number for number, job in enumerate(order)}
        changes = [0] * (len(order) + 1)
        for tensor, users in self.users.items():
            changes[min(map(when.__getitem__, users))] += self.sizes[tensor]
            changes[max(map(when.__getitem__, users)) + 1] -= self.sizes[tensor]
        return max(itertools.accumulate(changes))


def _homes(order: Sequence[Job], sizes: Mapping[int, int]) -> dict[int, int]:
    """For each buffer that takes another's place in this order, the first that lay there."""
    last = {tensor: job for job in order for tensor in job.reads if tensor in sizes}
    writers = Counter(tensor for job in order for tensor in job.writes if tensor in sizes)
    homes: dict[int, int] = {}
    for job in order:
        dying = [tensor for tensor in job.reads if last.get(tensor) is job]
        for new, old in job.overwritten(dying, lambda tensor: writers[tensor] == 1).items():
            homes[new] = homes.get(old, old)
    return homes


def _await_readers(
    order: Sequence[Job], homes: Mapping[int, int], followers: dict[Job, list[Job]]
) -> None:
    """Have each job that works in place wait for the others that read what lay there."""
    readers: dict[int, list[Job]] = {}
    for job in order:
        for tensor in job.reads:
            readers.setdefault(homes.get(tensor, tensor), []).append(job)
        for home in (homes[tensor] for tensor in job.writes if tensor in homes):
            for reader in (x for x in readers.pop(home) if x is not job):
                job.needs.append(reader)
                followers[reader].append(job)


def group(
    jobs: Sequence[Job], sizes: Mapping[int, int], alone: bool, frugal: bool
) -> list[list[Job]]:
    """The launches of jobs that are in an order that can run. `sizes` has each buffer's bytes.

    With `alone`, each job has a launch to itself. If `frugal`, sharing may take no more memory,
    nor keep a job from working in place.
    """
    uses = _Uses(jobs, sizes, {})
    followers: dict[Job, list[Job]] = {job: [] for job in jobs}
    for job in jobs:
        for need in job.needs:
            followers[need].append(job)
    orders = (sorted(jobs, key=_phase), _frugal_order(jobs, uses, followers))
    homes = [_homes(order, sizes) if frugal else {} for order in orders]
    ways = [_Uses(jobs, sizes, own) if own else uses for own in homes]
    peak, best = min((ways[at].peak(order), at) for at, order in enumerate(orders))
    order, uses = orders[best], ways[best]
    if alone:
        return [[job] for job in order if not job.is_gate]
    _await_readers(order, homes[best], followers)
    places = _first_fit(order, uses, peak, peak if frugal else 2 * peak + _ALLOWANCE)
    _postpone(order, uses, followers, places)
    launches: dict[int, list[Job]] = {}
    for job in jobs:
        if not job.is_gate:
            launches.setdefault(places[job], []).append(job)
    return [launches[place] for place in sorted(launches)]


def _phase(job: Job) -> tuple[int, bool]:
    """Tasks end their stage."""
    return job.stage, job.host is not None


def _frugal_order(jobs: Sequence[Job], uses: _Uses, followers: dict[Job, list[Job]]) -> list[Job]:
    """Of the jobs that can run, take one that frees memory, or else the one readied last."""
    waiting = {job: len(job.needs) for job in jobs}
    left = {tensor: len(users) for tensor, users in uses.users.items()}
    numbers = {job: number for number, job in enumerate(jobs)}
    order: dict[Job, None] = {}
    ready: list[tuple[tuple[int, bool], int, int, int]] = []

    def offer(job: Job) -> None:
        tensors = uses.touched[job]
        taken = sum(uses.sizes[x] for x in tensors if left[x] == len(uses.users[x]))
        freed = sum(uses.sizes[x] for x in tensors if left[x] == 1)
        heapq.heappush(ready, (_phase(job), taken > freed, -len(order), numbers[job]))

    for job in jobs:
        if not job.needs:
            offer(job)
    while ready:
        job = jobs[heapq.heappop(ready)[-1]]
        if job in order:
            continue
        order[job] = None
        for tensor in uses.touched[job]:
            left[tensor] -= 1
            if left[tensor] == 1:
                last = next(user for user in uses.users[tensor] if user not in order)
                if not waiting[last]:
                    offer(last)
        for follower in followers[job]:
            waiting[follower] -= 1
            if not waiting[follower]:
                offer(follower)
    return list(order)


def _first_fit(order: Sequence[Job], uses: _Uses, peak: int, roomy: int) -> dict[Job, int]:
    """Put each job in turn into the earliest launch in which there is memory for it.

    A buffer counts as live for ever until its last user is placed. A new launch at the end is then
    always within the order's own peak. A gate's place is that of the last job that it needs.
    """
    places: dict[Job, int] = {}
    load = np.zeros(len(order) + 1)
    spans: dict[int, tuple[int, int]] = {}
    left = {tensor: len(users) for tensor, users in uses.users.items()}
    count = floor = 0
    phase = None
    for job in order:
        place = max((places[need] for need in job.needs), default=-1)
        if job.is_gate:
            places[job] = place
            continue
        if _phase(job) != phase or job.host is not None:
            phase, floor = _phase(job), count
        place = max(place + 1, floor)
        if written := uses.buffers(job.writes):
            size = sum(uses.sizes[tensor] for tensor in written)
            held = max(spans.get(tensor, (count + 1, 0))[0] for tensor in written)
            budget = peak if size > _SMALL_BYTES else roomy
            full = np.flatnonzero(load[place : min(held, count)] > budget - size)
            place += int(full[-1]) + 1 if full.size else 0
        if place == count:
            count += 1
            load[count] = load[place]
        places[job] = place
        for tensor in uses.touched[job]:
            first, last = spans.get(tensor, (count + 1, place))
            load[place:first] += uses.sizes[tensor]
            spans[tensor] = first, last = min(first, place), max(last, place)
            left[tensor] -= 1
            if not left[tensor]:
                load[last + 1 : count + 1] -= uses.sizes[tensor]
    return places


def _postpone(
    order: Sequence[Job], uses: _Uses, followers: dict[Job, list[Job]], places: dict[Job, int]
) -> None:
    """Move a call as late as it can go where what it writes outweighs what it would keep alive.

    A band frees nothing while another band is written earlier, so it moves only if that is free.
    """
    ends = {job.stage: 0 for job in order}
    for job in order:
        if job.work:
            ends[job.stage] = max(ends[job.stage], places[job])
    lasts = {x: max(map(places.__getitem__, users)) for x, users in uses.users.items()}
    for job in reversed(order):
        after = (places[x] - (not x.is_gate) for x in followers[job])
        latest = min(after, default=len(order))
        if job.is_gate:
            places[job] = latest
        elif written := uses.buffers(job.writes):
            latest = min(latest, ends[job.stage])
            kept = [x for x in uses.touched[job] if x not in written and lasts[x] < latest]
            fresh = (x for x in written if uses.users[x][0] is job)
            whole = [x for x in fresh if any(x in user.reads for user in uses.users[x][1:2])]
            if not kept or sum(uses.sizes[x] for x in whole) > sum(uses.sizes[x] for x in kept):
                places[job] = latest
                lasts.update(dict.fromkeys(kept, latest))
