"""Tells the user which step of a compile is running, and times it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from saturant.system.forks import collector_paused

Progress: TypeAlias = Callable[[str], None]


def quiet(step: str) -> None:
    """The `Progress` that shows nothing."""


@contextmanager
def timed(step: str, seconds: dict[str, float], progress: Progress) -> Iterator[None]:
    with collector_paused():
        progress(step)
        start = time.perf_counter()
        yield
        seconds[step] = seconds.get(step, 0.0) + time.perf_counter() - start
