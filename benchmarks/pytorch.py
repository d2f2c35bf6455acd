"""PyTorch modules, run by PyTorch and by each way of handing them to saturant."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import saturant as st
from benchmarks.report import processor, table
from benchmarks.workloads import minilm, models
from saturant.backends.cpu.host import default_threads
from saturant.tools.bench.timing import TOLERANCE, Method, difference, race

MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", partial(minilm.sentences, 1, 128)),
    "resnet-50": ("microsoft/resnet-50", partial(models.images, 1)),
}
EAGER = "PyTorch eager"


def contenders(module: Any, feeds: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    compiled = partial(torch.compile, module, backend="saturant")
    runners = {
        EAGER: module,
        "st.compile": st.compile(module, feeds),
        "torch.compile": compiled(),
        "torch.compile, frozen": compiled(options={"freeze": True}),
    }
    return {name: partial(run, **feeds) for name, run in runners.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pytorch", description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="turns for each runtime")
    arguments = parser.parse_args()
    repository, make = MODELS[arguments.name]
    torch.set_num_threads(default_threads())
    torch.set_grad_enabled(False)
    module = transformers.AutoModel.from_pretrained(repository).eval()
    calls = contenders(module, {name: torch.from_numpy(x) for name, x in make().items()})
    outputs = {name: [call().last_hidden_state.numpy()] for name, call in calls.items()}
    errors = {name: difference(x, outputs[EAGER], scaled=True) for name, x in outputs.items()}
    timings = race(calls, Method(rounds=arguments.rounds))
    rows = [
        (
            name,
            f"{t.minimum * 1e3:.2f}",
            f"{timings[EAGER].minimum / t.minimum:.2f}x",
            f"{errors[name]:.1e}",
        )
        for name, t in timings.items()
    ]
    print(f"{arguments.name} on {processor()}, {default_threads()} threads\n")
    print(table(("runtime", "ms", "speed-up", "error"), rows))
    return int(max(errors.values()) >= TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
