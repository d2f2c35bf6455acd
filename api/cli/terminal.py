"""What the commands write. Results go to stdout, and all else to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from saturant.runtime.reports.formatting import printable
from saturant.system.progress import display, on_terminal


class CheckFailed(Exception):
    """The command ran, and found that something is wrong."""


def _write(stream: TextIO, text: str) -> None:
    """Lines of text, with whatever the terminal would obey or could not encode spelled out."""
    safe = "\n".join(map(printable, text.expandtabs().split("\n")))
    encoding = stream.encoding or "utf-8"
    print(safe.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def say(*lines: str) -> None:
    _write(sys.stdout, "\n".join(lines))


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2, allow_nan=False))


def complain(level: str, message: str) -> None:
    _write(sys.stderr, f"{level}: {message}")


@contextmanager
def progress_display(title: str) -> Iterator[Callable[[str], None]]:
    """Gives what to call with each step. It may hold a user's text."""
    with display(printable(title)):
        yield lambda message: on_terminal(printable(message))
