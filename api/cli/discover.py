"""`saturant discover`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from saturant.cli.destinations import check_destinations
from saturant.cli.flags import InputPath
from saturant.cli.prepare import load_model
from saturant.cli.terminal import complain, progress_display, say
from saturant.driver.options import Options
from saturant.graph.errors import OptionError

_MODEL = "An ONNX or .pt2 file, whose cost the rules are to lower."
_OPS = "Operations to build terms from, as Max,Min,Neg,Abs. May be repeated."
_MATH = "The weakest promise a rule may make: fast, or for a model rounding."


def discover(
    options: Options,
    model: Annotated[Path | None, Argument(metavar="[MODEL]", help=_MODEL)] = None,
    ops: Annotated[list[str] | None, Option(metavar="NAME,...", help=_OPS)] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT.egg", help="Where to write; by default stdout."),
    ] = None,
    inputs: InputPath = None,
    size: Annotated[
        int, Option(metavar="N", help="The most operations and constants in a term.")
    ] = 3,
    constants: Annotated[
        str | None, Option(metavar="NUMBER,...", help="The numbers in terms, as 0,1,0.5.")
    ] = None,
    math: Annotated[str | None, Option(metavar="NAME", help=_MATH)] = None,
    max_rules: Annotated[int, Option(metavar="N", help="Stop at this many rules.")] = 300,
    max_seconds: Annotated[float, Option(metavar="S", help="Stop after this long.")] = 240,
    seed: Annotated[int, Option(metavar="S", help="The seed of the random values.")] = 0,
) -> None:
    """Find new rules among small terms of some operations, or for a model."""
    from saturant.tools.discover.discovery import DiscoveryBounds, for_model, for_operations

    names = [name for listed in ops or () for name in listed.replace(",", " ").split()]
    bounds = DiscoveryBounds(size, _numbers(constants), max_rules, max_seconds, seed)
    options = replace(options, math=math or ("rounding" if model else "fast"))
    if inputs and not model:
        raise OptionError("--input is for a model, and none was given")
    check_destinations(output, reads=(model, inputs, *_rule_files(options)))
    with progress_display("discovering rules") as progress:
        if model:
            found = for_model(load_model(model, inputs, options, progress), names, bounds)
        else:
            found = for_operations(names, options, bounds, progress)
    check_destinations(output)
    if output:
        found.save(output)
    else:
        say(found.text.rstrip())
    complain("note", f"wrote {str(output)!r}: {found}" if output else str(found))


def _numbers(flag: str | None) -> list[float] | None:
    try:
        return None if flag is None else [*map(float, flag.replace(",", " ").split())]
    except ValueError:
        raise OptionError(f"--constants takes numbers, as in 0,1,0.5, not {flag!r}") from None


def _rule_files(options: Options) -> list[Path]:
    from saturant.engine.language.rulebook import rule_files

    return rule_files(options.rule_paths)
