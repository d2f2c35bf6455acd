"""One step of training: the forward pass, the backward pass and PyTorch's fused AdamW."""

from __future__ import annotations

import argparse
import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from benchmarks.report import processor, table
from benchmarks.workloads import minilm
from saturant.backends.cpu.host import default_threads
from saturant.tools.bench.timing import Method, race
from saturant.torch import EagerWarning

EAGER = "PyTorch eager"
#: A ReLU or a pool that tips the other way at a near tie moves a gradient by more than rounding.
TOLERANCE = 2e-3


class Classifier(nn.Module):
    """A model with its loss."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, labels: Any, *args: Any, **kwargs: Any) -> Any:
        logits = self.model(*args, **kwargs)
        return nn.functional.cross_entropy(getattr(logits, "logits", logits), labels)


def sentences(batch: int = 8, **config: Any) -> tuple[nn.Module, dict[str, Any]]:
    """All of MiniLM and a new head, on 128 tokens, with its published dropout."""
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", num_labels=4, **config
    )
    feeds = {name: torch.from_numpy(x) for name, x in minilm.sentences(batch, 128).items()}
    return Classifier(model).train(), feeds | {"labels": torch.randint(4, (batch,))}


def images(batch: int = 32) -> tuple[nn.Module, dict[str, Any]]:
    """Four convolutions with batch norms, on images of 32 by 32."""

    def block(channels: int, filters: int) -> list[nn.Module]:
        conv = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        return [conv, nn.BatchNorm2d(filters), nn.ReLU()]

    model = nn.Sequential(
        *(*block(3, 32), *block(32, 64), nn.MaxPool2d(2)),
        *(*block(64, 128), nn.MaxPool2d(2)),
        *(*block(128, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
    )
    feeds = {"input": torch.randn(batch, 3, 32, 32), "labels": torch.randint(10, (batch,))}
    return Classifier(model), feeds


WORKLOADS = {"minilm": sentences, "convnet": images}


def gradients(model: nn.Module, run: Callable[..., Any], feeds: dict[str, Any]) -> Any:
    """All of them as one vector. Dropout is off, since each runtime draws its own masks."""
    has_dropout = any(isinstance(x, nn.Dropout) for x in model.modules())
    model.train(not has_dropout).zero_grad()
    run(**feeds).backward()
    model.train()
    return torch.cat([x.grad.flatten() for x in model.parameters()])


def step(run: Callable[..., Any], optimiser: Any, feeds: dict[str, Any]) -> None:
    optimiser.zero_grad()
    run(**feeds).backward()
    optimiser.step()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("--batch", type=int, help="by default 8 sentences or 32 images")
    parser.add_argument("--inductor", action="store_true", help="time inductor too")
    parser.add_argument("--max-memory", help="saturant's option")
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="turns for each runtime")
    arguments = parser.parse_args()
    warnings.simplefilter("error", EagerWarning)
    torch.set_num_threads(default_threads())
    torch.manual_seed(0)
    original, feeds = WORKLOADS[arguments.name](*filter(None, [arguments.batch]))
    options = {"max_memory": arguments.max_memory}
    compilers: dict[str, Callable[[Any], Any]] = {
        EAGER: lambda model: model,
        "saturant": partial(torch.compile, backend="saturant", options=options),
        **({"inductor": torch.compile} if arguments.inductor else {}),
    }
    steps, found = {}, {}
    for name, compiler in compilers.items():
        run = compiler(model := copy.deepcopy(original))
        if name != "inductor":
            found[name] = gradients(model, run, feeds)
        optimiser = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
        steps[name] = partial(step, run, optimiser, feeds)
        steps[name]()
    error = float((found["saturant"] - found[EAGER]).norm() / found[EAGER].norm())
    timings = race(steps, Method(rounds=arguments.rounds))
    rows = [
        (name, f"{t.minimum * 1e3:.1f}", f"{timings[EAGER].minimum / t.minimum:.2f}x")
        for name, t in timings.items()
    ]
    print(f"{arguments.name} on {processor()}, {default_threads()} threads\n")
    print(table(("runtime", "ms", "speed-up"), rows))
    print(f"\nThe gradients differ from eager's by {error:.1e} of their norm.")
    return int(not error < TOLERANCE)


if __name__ == "__main__":
    raise SystemExit(main())
