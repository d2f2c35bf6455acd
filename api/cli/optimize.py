"""`saturant optimize`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from saturant.cli.destinations import check_destinations
from saturant.cli.flags import InputPath, ModelPath
from saturant.cli.prepare import load_model
from saturant.cli.terminal import complain, progress_display
from saturant.driver.options import Options
from saturant.optimizer import rewrite
from saturant.runtime.reports.formatting import counted, flow
from saturant.system.writing import write_file


def optimize(
    options: Options,
    model: ModelPath,
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT.onnx", help="Where to write the model.")
    ],
    inputs: InputPath = None,
) -> None:
    """Apply the algebra to a model, and write it as standard ONNX for other runtimes."""
    check_destinations(output, reads=(model, inputs))
    with progress_display(f"optimising {model.name}") as progress:
        written, rules = rewrite(load_model(model, inputs, options, progress))
    check_destinations(output)
    write_file(output, written.SerializeToString())
    kinds = Counter(node.op_type for node in written.graph.node)
    title = f"wrote {counted(kinds.total(), 'operator')} to {str(output)!r}"
    lines = flow(title, [f"{count} {kind}" for kind, count in kinds.most_common()])
    complain("note", "\n".join([*lines, *flow("rules used", rules or ["none"])]))
