"""What commands start from: a compile, or for `run` and `bench` a program and its inputs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from saturant.backends.binding import Binder
from saturant.cli.archives import read_arrays
from saturant.cli.destinations import share_reads
from saturant.cli.terminal import complain, progress_display
from saturant.driver.measure.samples import SEED, sample_inputs
from saturant.driver.options import Options
from saturant.driver.pipeline import Compilation, Progress
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError
from saturant.program import Program
from saturant.runtime.calling import as_only_input
from saturant.runtime.formats.container import is_container
from saturant.runtime.reports.formatting import dimensions

Feeds = dict[str, Array]


def compilation(
    model: Path, inputs: Path | None, options: Options, progress: Progress
) -> Compilation:
    """The compile of a model, with the examples in a file. It has not started."""
    job = Compilation(model, None, options, progress)
    job.files = share_reads(job.files)
    given = None if inputs is None else read_arrays(inputs)
    if isinstance(given, dict):
        job.arguments = (), given
    else:
        job.only_input = given
    return job


def prepare(model: Path, inputs: Path | None, options: Options) -> tuple[Program, Feeds]:
    """Compile for the inputs in a file, which are checked first, or else generate some."""
    program, feeds = (_loaded if is_container(model) else _compiled)(model, inputs, options)
    if inputs is None and feeds:
        listed = ", ".join(f"{name!r} {dimensions(array.shape)}" for name, array in feeds.items())
        complain("note", f"no --input, so generated with seed {SEED}: {listed}")
    return program, feeds


def _compiled(model: Path, inputs: Path | None, options: Options) -> tuple[Program, Feeds]:
    with progress_display(f"compiling {model.name}") as progress:
        job = compilation(model, inputs, options, progress)
        loaded = job.outline()
        feeds = job.arguments[1] if job.arguments else sample_inputs(loaded.graph, job.sizes.values)
        Binder(loaded.graph).bind(loaded.convention.flatten((), feeds))
        return job.program(), feeds


def _loaded(model: Path, inputs: Path | None, options: Options) -> tuple[Program, Feeds]:
    from saturant.runtime.formats.programs import load

    plain = Options(shapes={}, budget=Budget(), threads=options.threads)
    if replace(options, cache=True) != plain:
        raise OptionError(f"{str(model)!r} is compiled already, and takes no option but --threads")
    program = load(model, threads=options.threads)
    if inputs is None:
        return program, sample_inputs(program.origin.graph, program.plan.sizes)
    given, names = read_arrays(inputs), [info.name for info in program.inputs]
    return program, given if isinstance(given, dict) else as_only_input(given, names)
