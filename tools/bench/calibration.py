"""Measures this machine's profile.

Each rate has a probe: a small program whose time mostly depends on that rate. The rates are then
adjusted together until the roofline predicts every probe. So they are what generated code
sustains, which is less than the processor's peak.
"""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from saturant.backends.cpu import jit
from saturant.driver import pipeline
from saturant.driver.measure.stopwatch import least_launch_seconds
from saturant.driver.options import Options
from saturant.driver.stages import Scheduled
from saturant.engine.costs.roofline import Roofline, nominal_profile
from saturant.graph.errors import OptionError
from saturant.graph.objective import DeviceProfile, Level
from saturant.graph.target import TARGETS

_ROUNDS, _ADJUSTMENTS = 3, 40
#: No rate ends further than this factor from its nominal value, whatever noise a probe met.
_REACH = 50.0
_STEPS = 12
#: An array so many times the size of a cache finds little of itself there.
_BEYOND = 2
_MOST_STREAMED_BYTES = 256 << 20
#: A pass over this much is about the least work for which a launch calls on a worker.
_SHARE_BYTES = 40 << 10


class _Probe(NamedTuple):
    function: Callable[..., Any]
    shape: tuple[int, ...]
    without: tuple[str, ...] = ()


def _products() -> _Probe:
    """Dense layers whose weights, like a model's, come from beyond the cores' own caches."""
    base = np.random.default_rng(0).standard_normal((768, 768), np.float32) / 28

    def layers(x: Any) -> Any:
        for shift in range(2 * _STEPS):
            x = np.maximum(x @ np.roll(base, shift, 0), 0)
        return x

    return _Probe(layers, (192, 768))


def _functions(x: Any) -> Any:
    """Norms and activations, which are most of a model's other arithmetic."""
    for _ in range(_STEPS // 3):
        x = x - x.mean(-1, keepdims=True)
        x = np.tanh(x / np.sqrt((x * x).mean(-1, keepdims=True)))
    return x


def _single_elements(x: Any) -> Any:
    """Elements so far apart that each is loaded alone, as a window across channels is."""
    return np.maximum(np.maximum(x[:, 0], x[:, 1]), np.maximum(x[:, 2], x[:, 3]))


def _passes(steps: int, x: Any) -> Any:
    """Without fusion, each step is a launch that reads one array and writes another.

    That is a little shorter, or it would take the place of the first.
    """
    for step in range(steps):
        x = np.maximum(x[16:], -2.0) if step % 2 else x[16:] + 1
    return x


def _probes(nominal: DeviceProfile) -> Iterator[tuple[str, _Probe]]:
    def passes(traffic: float, steps: int) -> _Probe:
        return _Probe(
            partial(_passes, steps), (int(traffic) // 4,), ("slices", "algebra", "fusion")
        )

    yield "product_flops", _products()
    yield "map_flops", _Probe(_functions, (nominal.cores << 7, 768))
    yield "scattered_per_second", _Probe(_single_elements, (nominal.cores << 14, 5))
    yield "launch_seconds", passes(nominal.cores * _SHARE_BYTES, 4 * _STEPS)
    _, own, shared = (level.bytes for level in nominal.caches)
    yield "cache 1", passes(own / 4, _STEPS)
    # Other programs have their part of the shared cache, so the array stays well below its size.
    yield "cache 2", passes(min(_BEYOND * own, max(shared / 4, 1.01 * own)), _STEPS)
    streamed = min(3 * nominal.caches[-1].bytes, _MOST_STREAMED_BYTES)
    yield "memory_bytes_per_second", passes(max(streamed, 1.01 * nominal.caches[-1].bytes), 2)


def calibrate(
    target: str = "cpu", threads: int | None = None, progress: Callable[[str], None] | None = None
) -> DeviceProfile:
    """The rates that generated code reaches here, on so many threads."""
    from saturant.backends.cpu.host import default_threads, resolve_target

    options, report = Options(target=target, threads=threads), progress or (lambda message: None)
    if target not in ("cpu", *TARGETS):
        raise OptionError(f"only a CPU can be calibrated, not the target {target!r}")
    kind, cores = resolve_target(target), options.threads or default_threads()
    nominal = nominal_profile(kind, cores)
    shared = Level(
        max(kind.caches[-1], 2 * nominal.caches[1].bytes), nominal.caches[-1].bytes_per_second
    )
    nominal = replace(nominal, caches=(*nominal.caches[:-1], shared))
    plans, runs = {}, {}
    for name, probe in _probes(nominal):
        report(f"compiling the probe for {name}")
        x = np.random.default_rng(0).standard_normal(probe.shape, np.float32)
        given = replace(options, threads=cores, without=probe.without)
        plans[name] = pipeline.lower(
            pipeline.choose(pipeline.load(probe.function, ((x,), {}), given))
        )
        program = pipeline.generate(plans[name])
        runs[name] = partial(program.time_launches, {program.inputs[0].name: x})
    seconds = dict.fromkeys(runs, float("inf"))
    for number in range(_ROUNDS):
        report(f"timing, round {number + 1} of {_ROUNDS}")
        for name, run in runs.items():
            seconds[name] = min(seconds[name], sum(least_launch_seconds(run)))
    name = f"{jit.processor()[1]} ({platform.machine()}), {kind.name} on {cores} threads"
    fitted = fit(
        nominal, {name: partial(_predicted, plan) for name, plan in plans.items()}, seconds
    )
    return replace(fitted, name=name, sources=("Measured by `saturant calibrate`",))


def _predicted(plan: Scheduled, profile: DeviceProfile) -> float:
    return sum(plan.search[1].final_costs(Roofline(profile)))


def fit(
    nominal: DeviceProfile,
    predict: Mapping[str, Callable[[DeviceProfile], float]],
    seconds: Mapping[str, float],
) -> DeviceProfile:
    """The profile under which each probe's prediction is its time."""
    speeds = dict.fromkeys(seconds, 1.0)
    for _ in range(_ADJUSTMENTS):
        for name, spent in seconds.items():
            speed = speeds[name] * predict[name](_scaled(nominal, speeds)) / spent
            speeds[name] = min(max(speed, 1 / _REACH), _REACH)
    return _scaled(nominal, speeds)


def _scaled(nominal: DeviceProfile, speeds: Mapping[str, float]) -> DeviceProfile:
    """A pass over the first cache is shorter than a launch, so that follows the second."""
    caches = tuple(
        replace(x, bytes_per_second=x.bytes_per_second * speeds.get(f"cache {max(at, 1)}", 1.0))
        for at, x in enumerate(nominal.caches)
    )
    rates: dict[str, Any] = {
        name: getattr(nominal, name) * (1 / speed if name == "launch_seconds" else speed)
        for name, speed in speeds.items()
        if not name.startswith("cache")
    }
    return replace(nominal, caches=caches, **rates)
