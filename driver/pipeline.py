"""The way from a source to a program, as lists of named stages.

Each stage imports its part of the compiler when it runs, so the reference target loads neither
egglog nor LLVM, and a plan can be made for a processor that is not this one.
"""

from __future__ import annotations

import copy
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import saturant.rules
from saturant.backends import resolve_target
from saturant.driver.cache.entries import Cache
from saturant.driver.describe.gpu import with_gpu
from saturant.driver.describe.interpreted import describe_graph
from saturant.driver.describe.plan import describe_plan
from saturant.driver.objectives import files_of, require_functions
from saturant.driver.options import REFERENCE, Options, StrPath
from saturant.driver.sizing import Sizes, choose_sizes
from saturant.driver.sources import Arguments, Model, Source, load_source, read_file
from saturant.frontends.common.external import data_path
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.errors import BudgetWarning, OptionError
from saturant.graph.graph import Graph
from saturant.graph.objective import MEASURED
from saturant.graph.target import Target, is_gpu
from saturant.program import Executable, Program
from saturant.runtime.calling import TensorInfo, as_only_input
from saturant.runtime.origin import Origin
from saturant.runtime.reports.record import PlanReport
from saturant.system.forks import collector_paused
from saturant.system.json_files import is_json

if TYPE_CHECKING:
    from saturant.backends.cuda.building import Build
    from saturant.driver.control_flow import Nesting
    from saturant.driver.measure.stopwatch import Stopwatch
    from saturant.engine.language.rulebook import RuleBook
    from saturant.engine.search import Saturated
    from saturant.engine.solution import Solution
    from saturant.graph.plan import KernelPlan
    from saturant.lowering.schedule import Lowered

Progress: TypeAlias = Callable[[str], None]


class Compilation:
    """One compile. A stage reads what the earlier ones left here, and runs at most once."""

    book: RuleBook
    model: Model
    sizes: Sizes
    space: Saturated
    plan: KernelPlan
    nesting: Nesting
    lowered: Lowered
    executable: Executable
    saved_at = ""
    """The file of the plan that was restored, if any."""
    solution: Solution | None = None
    """What lies behind the plan. It is large, so only a `fork` keeps it."""

    def __init__(
        self,
        source: Source | Model,
        arguments: Arguments | None,
        options: Options,
        progress: Progress | None = None,
    ) -> None:
        if progress is not None and not callable(progress):
            raise OptionError(f"progress must be a callable that takes a string, not {progress!r}")
        self.source = source
        self.arguments = arguments
        self.options = options
        self.progress: Progress = progress or (lambda message: None)
        self.cache = Cache.open(options)
        self.recalled: PlanReport | None = None
        """The plan of the program, if that came from the cache."""
        self._seconds: dict[str, float] = {}
        self._is_reference = options.target == REFERENCE
        self._is_fork = False
        self.only_input: Array | None = None
        """The example of a model's one input, to take the place of `arguments`."""
        self.files: set[str] = set()
        """The user's files that it has read."""
        self.note_files(files_of(options.objective))

    def note_files(self, paths: Iterable[StrPath | None]) -> None:
        self.files.update(os.path.abspath(path) for path in paths if path)

    def outline(self) -> Model:
        """Read the source and choose its example sizes. The cache may leave its constants out."""
        self._run(LOADING)
        if self._is_reference and (self.options.rule_paths or self.options.left_out):
            self._run({"rules": _read_rules})  # They will not run, but a mistake in them is one.
        return self.model

    def load(self) -> Model:
        """`outline`, with the constants."""
        if self.outline().is_outline:
            self._run({"weights": _load_weights})
        return self.model

    def saturate(self) -> None:
        """Apply the rules, so that forks can extract."""
        if is_json(self.source):
            raise OptionError(
                f"{str(self.source)!r} is no model, and a saved plan has no e-graph; "
                "give the model that it was made from"
            )
        self.cache = None
        self.load()
        self._run({name: PLANNING[name] for name in _SATURATING})

    def fork(
        self, options: Options, found: tuple[Solution, KernelPlan] | None = None
    ) -> Compilation:
        """A saturated compile with other options for its extraction, or with the plan `found`."""
        job = copy.copy(self)
        job.options, job._seconds, job._is_fork = options, dict(self._seconds), True
        for name in ("threads", "target", "stopwatch", "gpu_code"):
            vars(job).pop(name, None)
        if found:
            job.solution, job.plan = found
            job._seconds["extract"] = 0.0
        return job

    def searched(self) -> Solution:
        """The choices behind the plan of a fork."""
        self.report()
        if self.solution is None:
            raise OptionError("a saved plan has no e-graph; extract it from the model again")
        return self.solution

    def restore(self, path: Path, source: Model | None = None) -> None:
        """Take a saved plan in place of searching. The reference runs the program it is for."""
        from saturant.driver.saved_plans import read_plan

        saved, self.saved_at = read_plan(path, source), os.path.abspath(path)
        self.note_files([path])
        self.options = saved.options(self.options)
        self.model, self.sizes, self.plan, self.cache = saved.model, saved.sizes, saved.plan, None
        self.target, self.threads = saved.plan.target, self.options.threads or saved.threads
        if (rules := saved.settings.get("rules")) is not None:
            self.outside_rules = dict(rules)
        self._seconds |= dict.fromkeys((*LOADING, *_SATURATING, "extract"), 0.0)

    def report(self) -> PlanReport:
        """Make the plan, and generate no code. The cache holds programs, so it has no part."""
        self.cache = None
        self.load()
        if not self._is_reference:
            self._run(PLANNING)
        return self._describe()

    def program(self) -> Program:
        """Run every stage that the cache does not spare. The program holds no unpacked weights."""
        if not self._is_reference:
            _require_runnable(self.options.target)
        self.outline()
        if self._is_reference:
            self._run(INTERPRETING)
        elif self.cache:
            with closing(self.cache):
                self._build_or_recall()
        else:
            self._build()
        graph, convention, report = self.model.graph, self.model.convention, self._describe()
        inputs = [TensorInfo.of(graph, port) for port in graph.inputs]
        outputs = [TensorInfo.of(graph, port) for port in graph.outputs]
        kept = graph if self._is_reference else replace(graph, constants={})
        origin = Origin(lambda: kept, self.options, vars(self).get("outside_rules"), self.files)
        return Program(self.executable, convention, inputs, outputs, report, origin)

    @cached_property
    def threads(self) -> int:
        from saturant.backends.cpu.host import default_threads

        if gpu := self.target.gpu:
            return gpu.multiprocessors
        return int(self.options.threads or default_threads())

    @cached_property
    def target(self) -> Target:
        return resolve_target(self.options.target)

    @cached_property
    def gpu_code(self) -> Build:
        from saturant.backends.cuda.building import Build

        return Build(self.nesting.plan, self.lowered, self.cache.gpu_code if self.cache else None)

    @cached_property
    def stopwatch(self) -> Stopwatch:
        from saturant.driver.measure.stopwatch import Stopwatch

        if self.target.gpu:
            raise OptionError(
                "the cost 'measured' times kernels on the CPU, and so is not for a GPU"
            )
        _require_runnable(self.target.label)
        return Stopwatch(self)

    @cached_property
    def outside_rules(self) -> dict[str, str]:
        """The text of the rules that are not built in, read once for both the key and the book."""
        from importlib.metadata import entry_points

        if not self.options.rule_paths and not entry_points(group=saturant.rules.__name__):
            return {}
        from saturant.engine.language.rulebook import outside_texts

        self.note_files(texts := outside_texts(self.options.rule_paths))
        return texts

    def _build(self) -> None:
        self.load()
        self._run(PLANNING | BUILDING)

    def _build_or_recall(self) -> None:
        if self.target.gpu:  # The cache holds its machine code, but not its programs.
            self._build()
            return
        self._run({"look up": _look_up})
        if self.recalled is None:
            self._build()
            self._run({"store": _store})

    def _describe(self) -> PlanReport:
        seconds = dict(self._seconds)
        if self._is_reference:
            return describe_graph(self.model.graph, self.sizes, seconds)
        if self.recalled:
            return replace(self.recalled, seconds=seconds, search_seconds={}, cached=True)
        return replace(self.described, seconds=seconds)

    @cached_property
    def described(self) -> PlanReport:
        """The report of the plan, without the stages' times."""
        plan, schedule = self.nesting.plan, self.lowered.schedule
        report = describe_plan(plan, schedule, self.sizes, self.threads, {})
        return self.nesting.reported(with_gpu(report, self.gpu_code) if self.target.gpu else report)

    def _run(self, stages: Mapping[str, Stage]) -> None:
        with collector_paused():
            for name, stage in stages.items():
                if name not in self._seconds:
                    self.progress(name)
                    start = time.perf_counter()
                    stage(self)
                    self._seconds[name] = time.perf_counter() - start


def _require_runnable(name: str) -> None:
    if is_gpu(name):
        from saturant.backends.cuda.building import open_device

        open_device(resolve_target(name))
        return
    from saturant.backends.cpu.host import can_run

    if not can_run(resolve_target(name)):
        raise OptionError(
            f"this machine cannot run the target {name!r}; `saturant plan` can still show its plan"
        )


def _load(job: Compilation, read: Callable[..., Graph] | None = None) -> None:
    source, pinned = job.source, job.options.pinned
    path = Path(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None
    job.note_files([path])
    if path and is_json(path):
        job.restore(path)
        _name_only_input(job)
        return
    if not isinstance(source, Model):
        read = partial(
            read or (job.cache.read_model if job.cache else read_file),
            notice=lambda names: job.note_files(path and data_path(path, x) for x in names),
        )
        ops, dynamic_shapes = job.options.ops, job.options.dynamic_shapes
        source = load_source(source, job.arguments, pinned, read, ops, dynamic_shapes)
    job.model = source
    _name_only_input(job)
    job.sizes = choose_sizes(job.model.graph, job.model.examples, job.options.typical)


def _name_only_input(job: Compilation) -> None:
    if job.only_input is not None:
        feeds = as_only_input(job.only_input, [port.name for port in job.model.graph.inputs])
        job.arguments, job.model = ((), feeds), replace(job.model, examples=feeds)


def _load_weights(job: Compilation) -> None:
    _load(job, read_file)


def _key(job: Compilation, cache: Cache) -> str:
    """It is made anew for storing, as the file may have changed since its outline was read."""
    graph = job.model.graph
    return cache.program_key(graph, job.sizes, job.outside_rules, job.options, job.threads)


def _look_up(job: Compilation) -> None:
    from saturant.backends.cpu.runtime.native import entry_point

    assert job.cache
    entry_point(job.cache.object_code)
    if found := job.cache.find_program(_key(job, job.cache)):
        job.executable, job.recalled = found
        for limit in job.recalled.limits:
            message = f"{limit}; the plan is valid, but may be slower"
            warnings.warn(message, BudgetWarning, stacklevel=6)


def _store(job: Compilation) -> None:
    from saturant.backends.cpu import executable

    assert job.cache and isinstance(job.executable, executable.CpuExecutable)
    job.cache.keep_program(_key(job, job.cache), job.executable, job.described)


def _read_rules(job: Compilation) -> None:
    from saturant.engine.language.rulebook import builtin_rules

    book, options = builtin_rules().extended(job.outside_rules), job.options
    switches = {"tiling": options.tiling, "materialize": options.materialize}
    job.book = book.select(options.left_out, options.math, precision=options.precision, **switches)


def _saturate(job: Compilation) -> None:
    from saturant.engine.language.rulebook import PLACEMENT
    from saturant.engine.search import saturate

    require_functions(job.options.objective)
    if job.target.gpu and PLACEMENT not in job.options.left_out:
        from saturant.driver.probes import placed

        job.model = replace(job.model, graph=placed(job))
    job.space = saturate(job.model.graph, job.book, job.options.budget or Budget(), job.progress)


def _extract(job: Compilation) -> None:
    from saturant.driver.probes import chooser

    solution, job.plan = chooser(job).best(job.options.pool_limit)
    if job.options.objective.weight(MEASURED):
        job.plan = job.stopwatch.retiled(job.plan)
    if job._is_fork:
        job.solution = solution
    else:
        del job.space


def _lower(job: Compilation) -> None:
    from saturant.driver.control_flow import Nesting
    from saturant.lowering.schedule import lower

    job.nesting = Nesting(job, job.plan)
    job.lowered = lower(job.nesting.plan, job.threads, job.options.policy)


def _generate(job: Compilation) -> None:
    if job.target.gpu:
        job.nesting.build()
        job.executable = job.gpu_code.executable()
        return
    from saturant.backends.cpu.executable import build

    def count(done: int, total: int) -> None:
        job.progress(f"generate: {done} of {total} kernels")

    recall = job.cache.object_code if job.cache else None
    job.nesting.build()
    job.executable = build(job.nesting.plan, job.lowered, job.threads, count, recall)


def _interpret(job: Compilation) -> None:
    from saturant.backends import reference

    job.executable = reference.ReferenceExecutable(job.model.graph)


Stage: TypeAlias = Callable[[Compilation], None]

LOADING: dict[str, Stage] = {"load": _load}
PLANNING: dict[str, Stage] = {
    "rules": _read_rules,
    "saturate": _saturate,
    "extract": _extract,
    "lower": _lower,
}
_SATURATING = ("rules", "saturate")
BUILDING: dict[str, Stage] = {"generate": _generate}
INTERPRETING: dict[str, Stage] = {"prepare": _interpret}
