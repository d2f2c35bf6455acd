"""One search, and three plans that are each the best by their own measure.

In both programs, two kernels need a cheap value and a dear one.

- `flops` stores both, so that nothing is computed twice.
- `memory` stores neither, and needs no pool.
- `roofline` stores only the dear one: the cheap one takes longer to fetch than to compute again.

Run it with `python examples/three_plans.py`.
"""

import numpy as np

import saturant as st

COSTS = ("roofline", "memory", "flops")


def gated_statistics(x, gain):
    """A sum for each column and a maximum for each row."""
    scaled = x * gain + 1
    gate = np.log(1 + np.exp(np.sin(x)))
    return (scaled * gate).sum(0), (scaled + gate).max(1)


def damped_wave(time, rate):
    """A signal and the running total of an error, which share an amplitude and an oscillation."""
    amplitude = 2 - time * rate
    wave = np.tanh(np.cos(time) * 3)
    return amplitude * wave, np.cumsum(amplitude - wave, 0)


def three_plans(function):
    """The plans by name, and inputs for them."""
    random = np.random.default_rng(0)
    inputs = random.random((4096, 1024), np.float32), random.random(1024, np.float32)
    space = st.saturate(function, inputs, threads=2)
    return {cost: space.extract(cost) for cost in COSTS}, inputs


if __name__ == "__main__":
    for function in (gated_statistics, damped_wave):
        plans, _ = three_plans(function)
        print(function.__name__, st.compare(plans, run=True), sep="\n", end="\n\n")
