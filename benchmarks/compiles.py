"""Times compiles, in this interpreter or a fresh one, for this machine or another."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import saturant as st

if TYPE_CHECKING:
    from saturant.driver.stages import Scheduled

T = TypeVar("T")


def fresh(function: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """The result of a call in a new interpreter, which has loaded no part of the compiler."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        return worker.submit(function, *arguments, **options).result()


def seconds(function: Callable[..., object], *arguments: Any, **options: Any) -> float:
    """How long one call takes."""
    start = time.perf_counter()
    _kept = function(*arguments, **options)
    return time.perf_counter() - start


def compile_seconds(source: Any, inputs: Any, cache: str | None = None, **options: Any) -> float:
    """The time of `st.compile` with the imports that it makes. `cache` names a folder."""
    if cache:
        os.environ["SATURANT_CACHE"] = cache
    return seconds(lambda: st.compile(source, inputs, cache=bool(cache), **options))


def cached_seconds(source: Any, inputs: Any, **options: Any) -> float:
    """The time of a compile in a fresh interpreter, after another has filled the cache."""
    with tempfile.TemporaryDirectory() as folder:
        fresh(compile_seconds, source, inputs, folder, **options)
        return fresh(compile_seconds, source, inputs, folder, **options)


def generate(source: Any, inputs: Any = None, **options: Any) -> tuple[Scheduled, list[bytes]]:
    """A planned compile and its routines' object code, which this machine need not run."""
    from saturant.backends.cpu.executable import compile_routine, routine_name
    from saturant.driver.options import Options
    from saturant.driver.pipeline import choose, load, lower
    from saturant.driver.sources import split_inputs

    scheduled = lower(choose(load(source, split_inputs(inputs), Options(**options))))
    routines = enumerate(scheduled.lowered.routines)
    return scheduled, [
        compile_routine(r, scheduled.plan.target, routine_name(n)) for n, r in routines
    ]
