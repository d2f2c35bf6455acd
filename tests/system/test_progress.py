"""What a compile from Python shows while it runs."""

import io
import sys
import threading

import numpy as np
import pytest

import saturant as st
from saturant.system import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal, self.has_step = is_terminal, threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "saturant is compiling: load" in text:
            self.has_step.set()
        return super().write(text)


def shown(monkeypatch, is_terminal=True, delay=0, patience=0.3, **options):
    """What stderr gets from a compile whose function waits to see its own step."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Screen(is_terminal))
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)

    def slow(x):
        screen.has_step.wait(patience)
        return -x

    threads = threading.active_count()
    st.compile(slow, np.ones(3), target="reference", **options)
    assert sys.stderr is screen
    assert threading.active_count() == threads
    return screen.getvalue()


def test_a_long_compile_shows_its_step_and_then_erases_it(monkeypatch):
    text = shown(monkeypatch, patience=60)
    assert "saturant is compiling: load" in text
    assert text.endswith("\x1b[2K")


@pytest.mark.parametrize(
    "case", [{"delay": 60}, {"is_terminal": False}, {"progress": lambda step: None}]
)
def test_nothing_is_shown(monkeypatch, case):
    assert shown(monkeypatch, **case) == ""
