"""Exports published PyTorch models to ONNX files, which are kept in the user's cache folder."""

from __future__ import annotations

import importlib.util
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compiles import fresh
from saturant.tools.bench.peers import Feeds

#: The opset that each of PyTorch's exporters is asked for.
EXPORTERS = {"legacy": 17, "dynamo": 18}

_NEEDED = ("torch", "transformers", "onnxscript")


class Unavailable(Exception):
    """A model has not been exported, and cannot be."""


@dataclass(frozen=True)
class Recipe:
    """How to get a model of the `transformers` library, and what to export of it."""

    name: str
    create: Callable[[], Any]
    example: Callable[[], Feeds]
    """Inputs to trace with. A dynamic size must be above 1 in them."""
    dynamic_axes: Mapping[str, Mapping[int, str]]
    """By the name of the input."""
    outputs: tuple[str, ...]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saturant-benchmarks"


def require_exporter() -> None:
    if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
        raise Unavailable(f"exporting needs {', '.join(missing)}: install the `models` extra")


def exported(recipe: Recipe, example: Feeds | None = None, exporter: str = "legacy") -> Path:
    """The model's file: for the shapes of `example`, or without one for any shapes."""
    shape = "x".join(map(str, next(iter(example.values())).shape)) if example else "dynamic"
    path = cache_folder() / f"{recipe.name}-{exporter}-{shape}.onnx"
    if not path.exists():
        require_exporter()
        # PyTorch's threads and memory stay out of the process that measures.
        fresh(_export, recipe, example, exporter, path)
    return path


def _module(recipe: Recipe, names: list[str]) -> Any:
    """The model as a function from positional tensors to its output, or a tuple of several."""
    import torch

    class Exported(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = recipe.create()

        def forward(self, *inputs: Any) -> Any:
            return itemgetter(*recipe.outputs)(self.model(**dict(zip(names, inputs, strict=True))))

    torch.manual_seed(0)
    return Exported().eval()


def _export(recipe: Recipe, example: Feeds | None, exporter: str, path: Path) -> None:
    import torch

    feeds = example or recipe.example()
    names, axes = list(feeds), {name: dict(x) for name, x in recipe.dynamic_axes.items()}
    settings: dict[str, Any] = {"dynamo": exporter == "dynamo", "external_data": False}
    if example is None and exporter == "dynamo":
        settings["dynamic_shapes"] = (tuple(axes[name] for name in names),)
    elif example is None:
        settings["dynamic_axes"] = axes
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, torch.no_grad():
        draft = Path(folder) / path.name
        torch.onnx.export(
            _module(recipe, names),
            tuple(torch.from_numpy(np.array(x)) for x in feeds.values()),
            draft,
            input_names=names,
            output_names=list(recipe.outputs),
            opset_version=EXPORTERS[exporter],
            verbose=False,
            **settings,
        )
        draft.replace(path)
