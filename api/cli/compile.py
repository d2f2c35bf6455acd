"""`saturant compile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from saturant.cli.destinations import check_destinations
from saturant.cli.flags import InputPath, ModelPath
from saturant.cli.prepare import load_model
from saturant.cli.terminal import complain, progress_display
from saturant.driver.options import Options
from saturant.driver.pipeline import build
from saturant.program import Program
from saturant.runtime.reports.formatting import counted

Destination = Annotated[
    Path, Option("--output", "-o", metavar="FILE", help="Where to save it.", show_default=False)
]


def compile(
    options: Options, model: ModelPath, output: Destination, inputs: InputPath = None
) -> None:
    """Save a program, with its machine code and weights, for `run` and `saturant.load`."""
    check_destinations(output, reads=(model, inputs))
    with progress_display(f"compiling {model.name}") as progress:
        loaded = load_model(model, inputs, options, progress, cached=True)
        program = Program.of(build(loaded, disposes=True))
    check_destinations(output)
    program.save(output)
    kernels = counted(program.plan.summary.kernels, "kernel")
    complain("note", f"wrote {kernels} for {program.plan.target} to {str(output)!r}")
