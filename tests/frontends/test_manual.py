"""The manual lists all that the NumPy front end supports."""

import re
from pathlib import Path

from saturant.frontends.numpy.operators.ufuncs import UFUNCS
from saturant.frontends.numpy.tracer import FUNCTIONS
from saturant.graph.tasks.numpy_calls import FUNCTION_NAMES


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs" / "frontends.md").read_text()
    listed = set(re.findall(r"`(?:linalg\.|fft\.)?(\w+)`", manual))
    assert {*UFUNCS, *(function.__name__ for function in FUNCTIONS)} <= listed
    assert {name.rpartition(".")[2] for name in FUNCTION_NAMES} <= listed
