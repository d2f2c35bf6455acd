"""`saturant run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from saturant.cli.archives import write_arrays
from saturant.cli.destinations import check_destinations
from saturant.cli.flags import InputPath, ModelPath
from saturant.cli.prepare import prepare
from saturant.cli.terminal import complain, say
from saturant.driver.options import Options
from saturant.graph.dtypes import Array
from saturant.runtime.reports.formatting import counted, dimensions, table
from saturant.system.writing import is_stream

_OUTPUT = "An .npz file for the outputs, or an .npy file for one."
OutputPath = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help=_OUTPUT)]


def run(
    options: Options, model: ModelPath, inputs: InputPath = None, output: OutputPath = None
) -> None:
    """Run a model or a saved program, on generated inputs if none are given."""
    check_destinations(output, reads=(model, inputs))
    program, feeds = prepare(model, inputs, options)
    names = [info.name for info in program.outputs]
    outputs = dict(zip(names, program.run(None, feeds), strict=True))
    if output is not None:
        check_destinations(output)
        write_arrays(output, outputs)
        complain("note", f"wrote {counted(len(outputs), 'output')} to {str(output)!r}")
    # A pipe or device that took the archive may be stdout itself.
    if output is None or not is_stream(output):
        rows = [(name, *_describe(array)) for name, array in outputs.items()]
        say(*table([("output", "dtype", "shape", "min", "mean", "max"), *rows], "<<<>>>"))


def _describe(array: Array) -> list[str]:
    figures = ["-"] * 3
    if array.size:
        with np.errstate(all="ignore"):
            figures = [f"{x:.6g}" for x in (array.min(), array.mean(dtype=float), array.max())]
    return [array.dtype.name, dimensions(array.shape), *figures]
