"""The table of commands, and what becomes of their errors."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from saturant.cli.bench import bench
from saturant.cli.cache import cache
from saturant.cli.calibrate import calibrate
from saturant.cli.check import check
from saturant.cli.compare import compare
from saturant.cli.compile import compile
from saturant.cli.demo import demo
from saturant.cli.destinations import recording_reads
from saturant.cli.discover import discover
from saturant.cli.extract import extract
from saturant.cli.flags import with_compile_flags
from saturant.cli.optimize import optimize
from saturant.cli.plan import plan
from saturant.cli.rules import rules
from saturant.cli.run import run
from saturant.cli.terminal import CheckFailed, complain
from saturant.cli.verify import verify
from saturant.graph.errors import Error
from saturant.system.version import __version__

DONE, CHECK_FAILED, BAD_INPUT = 0, 1, 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (demo, run, compile, plan, compare, verify, bench, optimize, discover):
    app.command()(with_compile_flags(command))
for plain in (calibrate, extract, rules, check, cache):
    app.command()(plain)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"saturant {__version__}")
        raise typer.Exit


@app.callback()
def _saturant(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """A tensor compiler whose optimiser is a folder of rules.

    Exit status: 0 done, 1 a check failed, 2 bad input.
    """


def execute(arguments: Sequence[str]) -> int:
    """Run a command line, and give its exit status."""
    with warnings.catch_warnings(), recording_reads():
        warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
        try:
            status = _dispatch(arguments)
            sys.stdout.flush()
        except (CheckFailed, Error, OSError, MemoryError) as error:
            complain("error", "out of memory" if type(error) is MemoryError else str(error))
            return CHECK_FAILED if isinstance(error, CheckFailed) else BAD_INPUT
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    try:
        typer.main.get_command(app).main(list(arguments), prog_name="saturant")
    except SystemExit as stop:
        return int(stop.code or DONE)
    return DONE
