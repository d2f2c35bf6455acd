"""What commands start from: a compile, or for `run` and `bench` a program and its inputs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from saturant.backends.binding import Binder
from saturant.cli.archives import read_arrays
from saturant.cli.destinations import note_reads
from saturant.cli.terminal import complain, progress_display
from saturant.driver.measure.samples import SEED, sample_inputs, with_seed
from saturant.driver.options import Options
from saturant.driver.pipeline import build, load
from saturant.driver.sizing import choose_sizes
from saturant.driver.stages import Loaded
from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError
from saturant.program import Program
from saturant.program import load as load_program
from saturant.runtime.calling import as_only_input
from saturant.runtime.formats.container import is_container
from saturant.runtime.reports.formatting import dimensions
from saturant.system.progress import Progress

Feeds = dict[str, Array]


def load_model(
    model: Path, inputs: Path | None, options: Options, progress: Progress, cached: bool = False
) -> Loaded:
    """A model, with the examples in a file."""
    given = None if inputs is None else read_arrays(inputs)
    arguments = ((), given) if isinstance(given, dict) else None
    loaded = load(model, arguments, options, progress, cached=cached)
    if given is not None and not isinstance(given, dict):
        graph = loaded.model.graph
        feeds = as_only_input(given, [port.name for port in graph.arguments])
        sizes = loaded.sizes if loaded.saved else choose_sizes(graph, feeds, options.typical)
        loaded = replace(loaded, arguments=((), feeds), sizes=sizes)
    note_reads(loaded.files)
    return loaded


def prepare(model: Path, inputs: Path | None, options: Options) -> tuple[Program, Feeds]:
    """Compile for the inputs in a file, which are checked first, or else generate some."""
    program, feeds = (_loaded if is_container(model) else _compiled)(model, inputs, options)
    if inputs is None and feeds:
        listed = ", ".join(f"{name!r} {dimensions(array.shape)}" for name, array in feeds.items())
        complain("note", f"no --input, so generated with seed {SEED}: {listed}")
    return program, feeds


def _compiled(model: Path, inputs: Path | None, options: Options) -> tuple[Program, Feeds]:
    with progress_display(f"compiling {model.name}") as progress:
        loaded = load_model(model, inputs, options, progress, cached=True)
        graph, arguments = loaded.model.graph, loaded.arguments
        feeds = arguments[1] if arguments else sample_inputs(graph, loaded.sizes.values)
        Binder(graph).bind(with_seed(graph, loaded.model.convention.flatten((), feeds)))
        return Program.of(build(loaded, disposes=True)), feeds


def _loaded(model: Path, inputs: Path | None, options: Options) -> tuple[Program, Feeds]:
    plain = Options(shapes={}, threads=options.threads, seed=options.seed)
    if replace(options, cache=True) != plain:
        raise OptionError(
            f"{str(model)!r} is compiled already, and takes no option but --threads and --seed"
        )
    program = load_program(model, threads=options.threads, seed=options.seed)
    if inputs is None:
        return program, sample_inputs(program.origin.graph, program.plan.sizes)
    given, names = read_arrays(inputs), [info.name for info in program.inputs]
    return program, given if isinstance(given, dict) else as_only_input(given, names)
