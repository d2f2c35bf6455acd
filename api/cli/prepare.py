"""What `run` and `bench` both start with: a compiled or saved model, and inputs for it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from saturant.backends.binding import Binder
from saturant.cache.container import is_container
from saturant.cli.archives import read_arrays
from saturant.cli.terminal import complain, progress_display
from saturant.driver import Compilation
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError
from saturant.measure.samples import SEED, sample_inputs
from saturant.options import Options
from saturant.program import Program
from saturant.reports.layout import dimensions

Feeds = dict[str, Array]


def prepare(model: Path, inputs: Path | None, options: Options) -> tuple[Program, Feeds]:
    """Compile for the inputs in a file, which are checked first, or else generate some."""
    given = None if inputs is None else read_arrays(inputs)
    program, feeds = (_loaded if is_container(model) else _compiled)(model, given, options)
    if inputs is None and feeds:
        listed = ", ".join(f"{name!r} {dimensions(array.shape)}" for name, array in feeds.items())
        complain("note", f"no --input, so generated with seed {SEED}: {listed}")
    return program, feeds


def _compiled(model: Path, feeds: Feeds | None, options: Options) -> tuple[Program, Feeds]:
    with progress_display(f"compiling {model.name}") as progress:
        job = Compilation(model, None if feeds is None else ((), feeds), options, progress)
        loaded = job.outline()
        if feeds is None:
            feeds = sample_inputs(loaded.graph, job.sizes.values)
        Binder(loaded.graph).bind(loaded.convention.flatten((), feeds))
        return job.program(), feeds


def _loaded(model: Path, feeds: Feeds | None, options: Options) -> tuple[Program, Feeds]:
    from saturant.saving.programs import load

    plain = Options(shapes={}, budget=Budget(), threads=options.threads)
    if replace(options, cache=True) != plain:
        raise OptionError(f"{str(model)!r} is compiled already, and takes no option but --threads")
    program = load(model, threads=options.threads)
    if feeds is None:
        feeds = sample_inputs(program.origin.graph, program.plan.sizes)
    return program, feeds
