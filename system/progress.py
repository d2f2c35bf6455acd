"""Tells the user which step of a compile is running, and times it."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TypeAlias

from saturant.system.forks import collector_paused, postponed

Progress: TypeAlias = Callable[[str], None]

#: A compile that ends sooner shows nothing, unless it is a command's.
DELAY_SECONDS = 1.0
_FRAME_SECONDS = 0.1

#: A process has one terminal, so the first to display keeps it until it has finished.
_terminal = threading.Lock()
_step = ""


def quiet(step: str) -> None:
    """The `Progress` that shows nothing."""


def on_terminal(step: str) -> None:
    """The `Progress` that a `display` shows."""
    global _step
    _step = step


def _animate(title: str, delay: float, done: threading.Event) -> None:
    start = time.monotonic()
    if done.wait(delay):
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            line = f"{time.monotonic() - start:.0f} s {title}{': ' * bool(_step)}{_step}"
            spinner.text = Text(line, no_wrap=True)
            with postponed():
                live.update(spinner, refresh=True)
            if done.wait(_FRAME_SECONDS):
                return


@contextmanager
def display(title: str, delay: float = 0.0) -> Iterator[None]:
    """Shows the latest step and the time so far, if stderr is a terminal, and then clears."""
    with ExitStack() as stack:
        if sys.stderr and sys.stderr.isatty() and _terminal.acquire(blocking=False):
            stack.callback(_terminal.release)
            on_terminal("")
            done = threading.Event()
            thread = threading.Thread(target=_animate, args=(title, delay, done), daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(done.set)
        yield


def if_long(progress: Progress | None) -> AbstractContextManager[None]:
    """The display of a compile whose caller gave no `Progress` of its own."""
    is_default = progress is None or progress is on_terminal
    return display("saturant is compiling", DELAY_SECONDS) if is_default else nullcontext()


@contextmanager
def timed(step: str, seconds: dict[str, float], progress: Progress) -> Iterator[None]:
    with collector_paused(), if_long(progress):
        progress(step)
        start = time.perf_counter()
        yield
        seconds[step] = seconds.get(step, 0.0) + time.perf_counter() - start
