"""`saturant verify`."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from saturant.cli.flags import AsJson, InputPath, ModelPath
from saturant.cli.prepare import load_model
from saturant.cli.terminal import CheckFailed, progress_display, say, say_json
from saturant.driver.options import Options

Trials = Annotated[
    int | None,
    Option(metavar="N", help="Sets of inputs to generate: by default 3, or none with --input."),
]
Rtol = Annotated[
    float | None, Option(metavar="X", help="The relative tolerance; by default 16 epsilons.")
]
Atol = Annotated[
    float | None,
    Option(metavar="X", help="The absolute tolerance; by default measured for each element."),
]


def verify(
    options: Options,
    model: ModelPath,
    inputs: InputPath = None,
    trials: Trials = None,
    rtol: Rtol = None,
    atol: Atol = None,
    as_json: AsJson = False,
) -> None:
    """Compare the optimised program with the reference, and name the rule at fault."""
    from saturant.tools.verify.verifier import verify_loaded

    with progress_display(f"verifying {model.name}") as progress:
        report = verify_loaded(load_model(model, inputs, options, progress), trials, rtol, atol)
    if as_json:
        say_json(report.to_dict())
    else:
        say(str(report))
    if not report.ok:
        raise CheckFailed("the optimised program does not match the reference")
