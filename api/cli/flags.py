"""The arguments and flags that commands share."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from saturant.driver.objectives import NAMES
from saturant.driver.options import CHOICES, Options, ShapeHint
from saturant.graph.budget import Budget
from saturant.graph.errors import OptionError
from saturant.graph.schedule import DEBUG_MODES

_MODEL = "An ONNX, GGUF or .pt2 file, a saved plan or, to run and bench, a saved program."
ModelPath = Annotated[Path, Argument(metavar="MODEL", help=_MODEL, show_default=False)]
_INPUT = (
    "An .npz file of the inputs by name, or an .npy file of the only one. "
    "Their sizes guide the costs."
)
InputPath = Annotated[Path | None, Option("--input", "-i", metavar="FILE", help=_INPUT)]
AsJson = Annotated[bool, Option("--json", help="Write JSON, and nothing else, to stdout.")]

COSTS = (
    f"The cost model: {', '.join(NAMES)}, a profile's path, FILE.py:NAME, "
    "or a sum such as roofline+1e-9*memory."
)

_SHAPE = re.compile(r"(.+)=([0-9]{1,30})(?::([0-9]{1,30}):([0-9]{1,30}))?", re.DOTALL)


def _choice(option: str, meaning: str) -> Any:
    flag = f"--{option.replace('_', '-')}"
    return Option(flag, metavar="NAME", help=f"{meaning}: {', '.join(CHOICES[option])}.")


def _repeatable(flag: str, metavar: str, meaning: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{meaning} May be repeated.")


def _compile_flags(
    target: Annotated[str, _choice("target", "What to compile for")] = Options.target,
    cost: Annotated[str, Option(metavar="MODEL", help=COSTS)] = str(Options.cost),
    extractor: Annotated[str, _choice("extractor", "How the plan is picked")] = Options.extractor,
    math: Annotated[str, _choice("math", "The weakest promise a rule may make")] = Options.math,
    precision: Annotated[
        str, _choice("precision", "An encoding to quantise weights to, or what they multiply in")
    ] = Options.precision,
    kv_cache: Annotated[
        str, _choice("kv_cache", "The dtype of a decoder's cache")
    ] = Options.kv_cache,
    tiling: Annotated[str, _choice("tiling", "Which operands are packed")] = Options.tiling,
    materialize: Annotated[
        str, _choice("materialize", "Whether tiles are fixed after fusion")
    ] = Options.materialize,
    rules: Annotated[
        list[str] | None, _repeatable("--rules", "PATH", "A file or folder of your own rules.")
    ] = None,
    without: Annotated[
        list[str] | None,
        _repeatable("--without", "NAME,...", "Rules, families or .egg files to leave out."),
    ] = None,
    force: Annotated[
        list[str] | None,
        _repeatable("--force", "RULE,...", "Rules or families for the plan to use."),
    ] = None,
    no_check_rules: Annotated[
        bool, Option("--no-check-rules", help="Do not test your rules where they fire.")
    ] = False,
    shape: Annotated[
        list[str] | None,
        _repeatable(
            "--shape", "NAME=N", "Pin a dimension; NAME=LOW:TYPICAL:HIGH guides the costs."
        ),
    ] = None,
    threads: Annotated[
        int | None, Option(metavar="N", help="Threads to run on; by default, every usable core.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="Makes a model's random numbers repeat.")
    ] = None,
    max_memory: Annotated[
        str | None, Option(metavar="BYTES", help="The most for pool and scratch, as 64MiB.")
    ] = None,
    planner: Annotated[str, _choice("planner", "How buffers are placed")] = Options.planner,
    debug: Annotated[
        list[str] | None, _repeatable("--debug", "MODE", f"One of {', '.join(DEBUG_MODES)}.")
    ] = None,
    max_nodes: Annotated[
        int, Option(metavar="N", help="Stop searching at this many e-graph nodes.")
    ] = Budget().nodes,
    max_seconds: Annotated[
        float, Option(metavar="S", help="Stop searching after this long.")
    ] = Budget().seconds,
    max_matches: Annotated[
        int, Option(metavar="N", help="Stop a rule at this many matches, plus some for each node.")
    ] = Budget().matches,
    no_cache: Annotated[bool, Option("--no-cache", help="Use no compile cache.")] = False,
) -> Options:
    choices = {name: x for name, x in locals().items() if name in CHOICES}
    return Options(
        **choices,
        shapes=parse_shapes(shape or []),
        cost=cost,
        rules=rules or (),
        without=_names(without),
        force=_names(force),
        check_rules=not no_check_rules,
        threads=threads,
        seed=seed,
        max_memory=max_memory,
        debug=debug or (),
        cache=not no_cache,
        budget=Budget(nodes=max_nodes, seconds=max_seconds, matches=max_matches),
    )


def _names(flags: list[str] | None) -> list[str]:
    return [name for listed in flags or () for name in map(str.strip, listed.split(",")) if name]


def parse_shapes(flags: list[str]) -> dict[str, ShapeHint]:
    """`compile`'s `shapes`, from the values of `--shape`."""
    shapes: dict[str, ShapeHint] = {}
    for flag in flags:
        match = _SHAPE.fullmatch(flag)
        if match is None:
            raise OptionError(f"--shape takes NAME=N or NAME=LOW:TYPICAL:HIGH, not {flag!r}")
        name, first, typical, high = match.groups()
        if name in shapes:
            raise OptionError(f"--shape is given twice for {name!r}")
        shapes[name] = int(first) if high is None else (int(first), int(typical), int(high))
    return shapes


def with_compile_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's first parameter, the `Options`, into `compile`'s flags.

    A parameter of the command's own takes the place of the flag with its name.
    """
    shared = dict(inspect.signature(_compile_flags).parameters)
    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    for parameter in own:
        shared.pop(parameter.name, None)

    def invoke(**values: Any) -> None:
        command(_compile_flags(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own, *shared.values()]
    invoke.__name__, invoke.__doc__ = command.__name__, command.__doc__
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(invoke)["__signature__"] = inspect.Signature(parameters)
    return invoke
