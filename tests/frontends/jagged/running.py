"""The three ways to run a function of columns, and its results as plain lists."""

import numpy as np
import pytest

import saturant as st

every_way = pytest.mark.parametrize("way", ["plain", "reference", "cpu"])
#: The same, with the one that compiles left to the slow suite.
every_way_in_time = pytest.mark.parametrize(
    "way", ["plain", "reference", pytest.param("cpu", marks=pytest.mark.slow)]
)


def runner(way, function, *example, **options):
    return function if way == "plain" else st.compile(function, example, target=way, **options)


def lists(result):
    if isinstance(result, dict):
        return {key: lists(item) for key, item in result.items()}
    if isinstance(result, list | tuple):
        return [lists(item) for item in result]
    return (result if isinstance(result, st.Jagged) else np.asarray(result)).tolist()


def agree(function, *calls, **options):
    """The plan of a program whose results equal NumPy's in each call. The first is the example."""
    program = st.compile(function, calls[0], **options)
    for arguments in calls:
        is_same = lists(program(*arguments)) == lists(function(*arguments))
        assert is_same
    return program.plan


def column(rows, seed=0, longest=9, dtype=np.int64):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, longest, rows, endpoint=True)
    return st.Jagged(random.integers(0, 100, lengths.sum()).astype(dtype), lengths)


def kernels(plan):
    return [kernel for launch in plan.launches for kernel in launch.kernels]


def gathers(plan):
    """The kernels that move a column's values."""
    return [kernel for kernel in kernels(plan) if kernel.kind == "gather"]


def stored(plan):
    """The intermediates that hold int32 values. Lengths and offsets have 64 bits."""
    return [x for x in plan.tensors if x.role == "buffer" and x.dtype == "i32"]
