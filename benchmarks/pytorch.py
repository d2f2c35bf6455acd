"""PyTorch modules at several sizes: eager, by inductor, and by each way into saturant.

Each runtime is called at the sizes in order, so `torch.compile` compiles for the first size, and
again for all sizes at the second. Any work that saturant leaves to PyTorch is an error.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch

import saturant as st
from benchmarks.report import processor, table
from benchmarks.workloads.modules import MODULES, Published
from saturant.backends.cpu.host import default_threads
from saturant.tools.bench.timing import TOLERANCE, Method, difference, race
from saturant.torch import EagerWarning

EAGER = "eager"
OPTIONAL = ("frozen", "st.compile", "inductor")
HEADER = "size", "runtime", "first call, s", "ms", "speed-up", "error"


def contenders(published: Published, example: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
    """None of them compiles before its first call."""
    module, varying = published.create().eval(), published.varying
    sizes = varying and {k: dict.fromkeys(v, torch.export.Dim.AUTO) for k, v in varying.items()}
    program = cache(partial(st.compile, module, example, dynamic_shapes=sizes))
    return {
        EAGER: module,
        "torch.compile": torch.compile(module, backend="saturant"),
        "frozen": torch.compile(module, backend="saturant", options={"freeze": True}),
        "st.compile": lambda **feeds: program()(**feeds),
        "inductor": torch.compile(module),
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch", description=__doc__)
    parser.add_argument("name", choices=MODULES)
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="turns for each runtime")
    parser.add_argument(
        "--without", choices=OPTIONAL, nargs="+", default=(), help="inductor is slow to compile"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(default_threads())
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit *= len(OPTIONAL)  # The back ends share one count.
    warnings.simplefilter("error", EagerWarning)
    published = MODULES[arguments.name]
    calls = published.calls()
    runners = contenders(published, next(iter(calls.values())))
    runners = {name: run for name, run in runners.items() if name not in arguments.without}
    rows, worst = [], 0.0
    for size, feeds in calls.items():
        outputs, firsts = {}, {}
        for name, run in runners.items():
            start, result = time.perf_counter(), run(**feeds)
            firsts[name] = time.perf_counter() - start
            outputs[name] = [result[key].numpy() for key in published.outputs]
        turns = {name: partial(run, **feeds) for name, run in runners.items()}
        timings = race(turns, Method(rounds=arguments.rounds))
        for name, timing in timings.items():
            error = difference(outputs[name], outputs[EAGER], scaled=True)
            worst, gain = max(worst, error), timings[EAGER].minimum / timing.minimum
            figures = f"{firsts[name]:.1f}", f"{timing.minimum * 1e3:.2f}", f"{gain:.2f}x"
            rows.append((size, name, *figures, f"{error:.1e}"))
    print(f"{arguments.name} on {processor()}, {default_threads()} threads\n")
    print(table(HEADER, rows))
    return int(worst >= TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
