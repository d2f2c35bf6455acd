"""The target that these tests run on. `python -m benchmarks.gpu` sets it to a real GPU."""

import importlib.util
import os

import pytest

import saturant as st
from saturant.driver.options import Options
from saturant.driver.pipeline import choose, load, lower

TARGET = os.environ.get("SATURANT_TEST_TARGET", "cuda-emulated")

needs_cupy = pytest.mark.skipif(
    "CI" not in os.environ and not importlib.util.find_spec("cupy"), reason="CuPy is not installed"
)


def compiled(function, *arguments, **options):
    return st.compile(function, arguments, **{"target": TARGET, **options})


def planned(source, *arguments, **options):
    """A compile that has its report, and no executable."""
    return lower(choose(load(source, (arguments, {}) if arguments else None, Options(**options))))
