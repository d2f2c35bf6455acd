"""The emulator finds the faults that a GPU would have, and holds launches to a GPU's limits."""

from dataclasses import replace

import numpy as np
import pytest

import saturant as st
from saturant.backends.cuda import emulator, source
from saturant.backends.cuda.device import GridLaunch
from saturant.backends.cuda.emulator import DeviceFault
from saturant.backends.cuda.executable import CudaExecutable
from saturant.backends.cuda.launches import COOPERATIVE
from tests.backends.cuda.targets import planned

X = np.random.default_rng(0).normal(size=(40, 600)).astype(np.float32)


def layer(x):
    y = x[:, :40] @ x
    return y - y.sum(0), y / np.abs(x).sum(-1, keepdims=True)


def agrees(function, change=lambda text: text):
    """Whether a program is right once the text of its routines has been changed."""
    build = planned(function, X, target="cuda-emulated").gpu_code
    changed = source.Source(tuple(replace(x, text=change(x.text)) for x in build.source.functions))
    program = CudaExecutable(
        build.plan.graph, build.lowered.schedule, changed, [], emulator.Emulator()
    )
    pairs = zip(program.run([X]), function(X), strict=True)
    return all(np.allclose(found, wanted, atol=1e-3) for found, wanted in pairs)


def without_barrier(marker):
    """Drops the first barrier after a piece of text."""

    def change(text):
        head, found, tail = text.partition(marker)
        return head + found + tail.replace("__syncthreads();", "", 1)

    return change


def test_the_programs_are_right_as_they_are():
    assert agrees(layer)


@pytest.mark.parametrize(
    "marker",
    [
        "tile.multiply();",
        pytest.param("tile.b(", marks=pytest.mark.slow),
        pytest.param("tile.finish();", marks=pytest.mark.slow),
        "fold_lanes(",
    ],
)
def test_a_missing_block_barrier_gives_wrong_results(marker):
    assert not agrees(layer, without_barrier(marker))


def test_a_missing_grid_barrier_gives_wrong_results(monkeypatch):
    def function(x):
        return (np.cumsum(x, 0)[::-1] + 1,)

    grids = planned(function, X, target="cuda-emulated").report.gpu.grids
    assert [grid.form for grid in grids] == [COOPERATIVE] and agrees(function)
    text = source.headers()
    monkeypatch.setattr(source, "headers", lambda: text.replace("grid_barrier(status);", ";"))
    assert not agrees(function)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("if (threadIdx.x) __syncthreads(); else for (;;) __nanosleep(1);", "wait for each other"),
        pytest.param("workspace[4000] = 0;", "past its shared memory", marks=pytest.mark.slow),
        pytest.param("t1[-1] = 0;", "outside its memory", marks=pytest.mark.slow),
    ],
)
def test_a_kernel_that_breaks_a_rule_is_stopped(statement, problem):
    with pytest.raises(DeviceFault, match=problem):
        agrees(lambda x: (x + 1,), lambda text: text.rstrip()[:-1] + statement + "}")
    assert agrees(lambda x: (x + 1,))


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"threads": 2048}, "2048 threads"),
        ({"blocks": 0}, "0 blocks"),
        ({"shared_bytes": 49153}, "49153 bytes of shared memory"),
        ({"parameters": (0,) * 513}, "4104 bytes of parameters"),
    ],
)
def test_the_limits_of_a_launch(change, problem):
    with pytest.raises(DeviceFault, match=problem):
        emulator.Emulator().launch(GridLaunch(0, 1, 256, 0, (), False)._replace(**change))


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    emulator._compiler.cache_clear()
    try:
        with pytest.raises(st.Error, match="needs a C\\+\\+17 compiler"):
            st.compile(lambda x: x * 3 - 7, (X,), target="cuda-emulated")
    finally:
        emulator._compiler.cache_clear()
