"""NumPy code that assigns to slices and masks, compiled as it is, against NumPy itself."""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np

import saturant as st
from saturant.graph.dtypes import Array
from saturant.runtime.reports.formatting import duration
from saturant.tools.bench.timing import Method, difference, race

_MOST_DIFFERENCE = 1e-4


def jacobi(u: Array) -> Array:
    v = u.copy()
    v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return v


def heat(u: Array) -> Array:
    """Ten steps in place, with two insulated walls and two at fixed temperatures."""
    u = u.copy()
    for _ in range(10):
        centre = u[1:-1, 1:-1]
        centre += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)
        u[:, 0], u[:, -1] = 1, 0
        u[0], u[-1] = u[1], u[-2]
    return u


def laplacian(u: Array) -> Array:
    out = np.zeros(u.shape, u.dtype)
    inner = out[1:-1, 1:-1, 1:-1]
    inner[...] = -6 * u[1:-1, 1:-1, 1:-1]
    inner += u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1]
    inner += u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    inner += u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
    return out


def edges(image: Array) -> Array:
    dx, dy = np.zeros_like(image), np.zeros_like(image)
    dx[:, 1:-1] = image[:, 2:] - image[:, :-2]
    dy[1:-1] = image[2:] - image[:-2]
    strength = np.sqrt(dx * dx + dy * dy)
    strength[strength < 0.5] = 0
    return strength


def relaxed(u: Array) -> Array:
    """Fifty sweeps, in a loop that is not unrolled."""
    return st.while_loop(lambda s: s[0] < 50, lambda s: (s[0] + 1, jacobi(s[1])), (0, u))[1]


CASES = (
    (jacobi, np.float32, (1024, 1024)),
    (jacobi, np.float64, (2048, 2048)),
    (heat, np.float64, (512, 512)),
    (laplacian, np.float32, (128, 128, 128)),
    (edges, np.float32, (1080, 1920)),
    (relaxed, np.float64, (256, 256)),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, help="saturant's; NumPy uses one")
    threads = parser.parse_args().threads
    print("| program | array | NumPy | saturant | ratio |")
    print("| --- " * 5 + "|")
    for function, dtype, shape in CASES:
        u = np.random.default_rng(0).random(shape).astype(dtype)
        program = st.compile(function, u, threads=threads)
        assert difference([program(u)], [function(u)], scaled=True) < _MOST_DIFFERENCE
        runs = {"numpy": partial(function, u), "saturant": partial(program, u)}
        times = race(runs, Method(pause_seconds=0.02))
        theirs, ours = (times[name].minimum for name in runs)
        cells = f"`{function.__name__}`", f"{u.dtype}{list(shape)}", *map(duration, (theirs, ours))
        print("|", " | ".join(cells), f"| {theirs / ours:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
