"""The way from a source to a program, as functions from one immutable value to the next.

    load -> Loaded -> saturate -> Explored -> extract -> Chosen -> lower -> Scheduled -> generate

Each stage imports its part of the compiler when it runs, so the reference target loads neither
egglog nor LLVM, and a plan can be made for a processor that is not this one.
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
import warnings
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from saturant.backends import Executable, on_gpu, require_runnable
from saturant.driver.blame import blaming
from saturant.driver.cache.entries import Cache
from saturant.driver.describe.interpreted import describe_graph
from saturant.driver.formats import Formats
from saturant.driver.kv_cache import in_f16, with_aliases
from saturant.driver.objectives import files_of, require_functions
from saturant.driver.options import CHOICES, REFERENCE, RULED_PRECISIONS, Options
from saturant.driver.sizing import choose_sizes
from saturant.driver.sources import (
    Arguments,
    Model,
    Source,
    is_gguf,
    is_onnx,
    load_source,
    read_file,
)
from saturant.driver.stages import Chosen, Explored, Loaded, Prepared, Scheduled
from saturant.driver.variants import ModelVariants
from saturant.frontends.common.external_data import data_path
from saturant.graph.errors import BudgetWarning, OptionError
from saturant.graph.graph import Graph
from saturant.graph.objective import MEASURED, MEMORY
from saturant.runtime.calling import TensorInfo
from saturant.runtime.program import CompiledProgram, Origin
from saturant.runtime.reports.report import PlanReport
from saturant.runtime.seeds import Seeds
from saturant.system.entry_points import RULE_PACKS, entry_points
from saturant.system.forks import collector_paused, lasting
from saturant.system.json_files import is_json
from saturant.system.parallel import limited, meanwhile
from saturant.system.progress import Progress, if_long, on_terminal, timed

if TYPE_CHECKING:
    from saturant.engine.language.rulebook import RuleBook
    from saturant.engine.language.stages import Reader
    from saturant.engine.solution import Solution
    from saturant.graph.formats.format import Runner
    from saturant.graph.graph import Graph
    from saturant.graph.plan import KernelPlan

#: The bytes of weights from which freeing them early repays a pass of the garbage collector.
_WORTH_COLLECTING = 64 << 20
_BACK_END = "saturant.backends.cpu.kernels"


def load(
    source: Source | Model,
    arguments: Arguments | None,
    options: Options,
    progress: Progress | None = None,
    *,
    rules: Mapping[str, str] | None = None,
    cached: bool = False,
) -> Loaded:
    """Read or trace a source, and choose its example sizes.

    `rules` is the text of the rules that are not built in, if that was read before. A compile
    that is `cached` may use the cache, which may leave the weights out: see `with_weights`.
    """
    if progress is not None and not callable(progress):
        raise OptionError(f"progress must be a callable that takes a string, not {progress!r}")
    progress, seconds = progress or on_terminal, dict[str, float]()
    path = Path(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None
    if path and is_json(path):
        return load_saved(path, None, arguments, options, progress)
    cache, read = Cache.open(options) if cached else None, [path, *files_of(options.objective)]
    with timed("load", seconds, progress):
        reader = partial(
            cache.read_model if cache else read_file,
            notice=lambda names: read.extend(path and data_path(path, x) for x in names),
        )
        if rules is None:
            read.extend(rules := outside_rules(options))
        formats = Formats(rules)
        if options.precision not in CHOICES["precision"]:
            formats.of_precision(options.precision)  # A wrong name is told before a model is read.
        model = load_source(source, arguments, options, formats, reader)
        if options.kv_cache == "f16" and not isinstance(source, Model):
            model = replace(model, graph=in_f16(model.graph), reread=None)
        sizes = choose_sizes(model.graph, model.examples, options.typical)
    files = frozenset(os.path.abspath(x) for x in read if x)
    return Loaded(source, arguments, model, sizes, options, rules, files, progress, seconds, cache)


def load_saved(
    path: Path,
    source: Loaded | None,
    arguments: Arguments | None,
    options: Options,
    progress: Progress = on_terminal,
) -> Loaded:
    """The program in a saved plan. A `source` gives its weights and the way that it is called."""
    from saturant.driver.saved_plans import read_plan

    saved = read_plan(path, partial(_quantised, source) if source else None)
    read = source.files if source else map(os.path.abspath, files_of(options.objective))
    options, files = saved.options(options), frozenset((saved.path, *read))
    rules = dict(saved.settings["rules"]) if "rules" in saved.settings else outside_rules(options)
    given = source.source if source else path, arguments
    return Loaded(
        *given, saved.model, saved.sizes, options, rules, files, progress, {}, None, saved
    )


def with_weights(loaded: Loaded) -> Loaded:
    """The file is read whole, since it may have changed since the cache gave its outline."""
    if not loaded.model.is_outline:
        return loaded
    seconds = dict(loaded.seconds)
    with timed("weights", seconds, loaded.progress):
        whole = load(loaded.source, loaded.arguments, loaded.options, rules=loaded.rules)
    files = loaded.files | whole.files
    return replace(loaded, model=whole.model, sizes=whole.sizes, files=files, seconds=seconds)


def rule_book(loaded: Loaded) -> RuleBook:
    """The built-in rules and the user's, less those that the options rule out."""
    from saturant.engine.language.rulebook import builtin_rules

    book, options = builtin_rules().extended(loaded.rules), loaded.options
    switches = {"tiling": options.tiling, "materialize": options.materialize}
    precision = options.precision if options.precision in CHOICES["precision"] else "int4"
    book = book.select(options.left_out, options.math, precision=precision, **switches)
    if options.forced:
        from saturant.engine.correction.forcing import demands

        demands(book, options.forced)  # A wrong name is told before the search.
    return book


def saturate(loaded: Loaded) -> Explored:
    """Apply the logical rules. For a GPU, what the CPU had better run is first set apart."""
    return _saturated(_prepared(loaded))


def _prepared(loaded: Loaded) -> Prepared:
    if loaded.saved:
        raise OptionError(
            f"{str(loaded.source)!r} is no model, and a saved plan has no e-graph; "
            "give the model that it was made from"
        )
    options, progress, seconds = loaded.options, loaded.progress, dict(loaded.seconds)
    with timed("rules", seconds, progress):
        _load_search()
        from saturant.driver.choosing import placed

        book = rule_book(loaded)
    if options.precision not in RULED_PRECISIONS:
        with timed("quantise", seconds, progress):
            wide, model = loaded.model.graph, _quantised(loaded, options.precision, loaded.rules)
            loaded = replace(loaded, model=model)
            if loaded.is_disposable:
                _release_weights(wide)
    with timed("saturate", seconds, progress), blaming(loaded, saturate):
        require_functions(options.objective)
        loaded = placed(loaded)
        graph = loaded.model.graph if loaded.target.gpu else with_aliases(loaded.model.graph)
    return Prepared(loaded, book, graph, seconds)


def _saturated(prepared: Prepared, reader: Reader | None = None) -> Explored:
    from saturant.engine import search

    loaded, seconds = prepared.loaded, dict(prepared.seconds)
    options, progress = loaded.options, loaded.progress
    with timed("saturate", seconds, progress), blaming(loaded, saturate):
        space = search.saturate(prepared.graph, prepared.book, options.budget, progress, reader)
    return Explored(loaded, space, seconds)


def extract(explored: Explored) -> Chosen:
    """Pick the cheapest program, apply the kernel rules to it, and pick the cheapest kernels."""
    from saturant.driver.choosing import chooser

    loaded, seconds = explored.loaded, dict(explored.seconds)
    with timed("extract", seconds, loaded.progress), blaming(loaded, choose):
        choosing, objective = chooser(loaded, explored.space), loaded.options.objective
        solution, plan = choosing.best(limit := loaded.options.memory_limit)
        if objective.weight(MEASURED) and not objective.weight(MEMORY):
            faster = loaded.stopwatch.retiled(plan)
            if limit is None or choosing.gauge.footprint(faster).total <= limit:
                plan = faster
    return vetted(replace(explored, seconds=seconds), solution, plan)


def vetted(explored: Explored, solution: Solution, plan: KernelPlan) -> Chosen:
    """A plan from a search, once the rules from outside that it uses have passed their tests."""
    loaded, seconds = explored.loaded, dict(explored.seconds)
    if loaded.checks_rules:
        from saturant.driver.vetting import vet_plan

        with timed("check rules", seconds, loaded.progress):
            vet_plan(explored, solution, plan)
    return Chosen(loaded, plan, seconds, (explored.space, solution))


def lower(chosen: Chosen) -> Scheduled:
    """Make the routines, launches and pools, and plan the bodies of any regions."""
    from saturant.driver.control_flow import with_bodies, with_native_regions
    from saturant.lowering import schedule

    loaded, seconds = chosen.loaded, dict(chosen.seconds)
    with timed("lower", seconds, loaded.progress), blaming(loaded, lambda x: lower(choose(x))):
        plan, found = with_bodies(chosen.plan, loaded.options)
        bodies = []
        for name, body, model, options in found:
            inner = load(model, None, options, partial(_in_region, loaded), rules=loaded.rules)
            bodies.append((name, body, lower(choose_quickly(inner))))
        lowered = schedule.lower(plan, loaded.threads, loaded.options.policy)
        inner_schedules = {body: x.lowered.schedule for _, body, x in bodies}
        lowered = replace(
            lowered, schedule=with_native_regions(plan, lowered.schedule, inner_schedules)
        )
    return Scheduled(loaded, chosen, plan, lowered, tuple(bodies), seconds)


def generate(scheduled: Scheduled) -> CompiledProgram:
    """Make the machine code, and pack the weights. The program holds only the packed ones."""
    loaded, seconds = scheduled.loaded, dict(scheduled.seconds)
    require_runnable(loaded.options.target)

    def count(done: int, total: int) -> None:
        loaded.progress(f"generate: {done} of {total} kernels")

    def tidy() -> object:
        if loaded.is_disposable:
            _release_weights(loaded.model.graph, scheduled.chosen.plan.graph, scheduled.plan.graph)
        return scheduled.report

    def again(other: Loaded) -> object:
        return _compiled(with_weights(replace(other, is_disposable=False)))

    with timed("generate", seconds, loaded.progress), blaming(loaded, again):
        for _, body, inner in scheduled.bodies:
            body.link(generate(inner).executable)
        if loaded.target.gpu:
            built: Executable = scheduled.gpu_code.executable()
        else:
            from saturant.backends.cpu.executable import build

            recall = loaded.cache.object_code if loaded.cache else None
            built = build(scheduled.plan, scheduled.lowered, loaded.threads, count, recall, tidy)
    return _program(loaded, built, replace(scheduled.report, seconds=seconds))


def choose(loaded: Loaded) -> Chosen:
    """The saved plan if there is one, or else the best that a search finds."""
    if loaded.saved:
        return Chosen(loaded, loaded.saved.plan, loaded.seconds)
    return extract(saturate(loaded))


def choose_quickly(loaded: Loaded) -> Chosen:
    """The same without its e-graphs, which only studies need. So what repeats is searched once."""
    if loaded.saved:
        return choose(loaded)
    prepared = _prepared(loaded)
    from saturant.driver.repeats import by_template

    found = by_template(prepared, _saturated, extract)
    return found if isinstance(found, Chosen) else replace(extract(_saturated(found)), search=None)


def interpret(loaded: Loaded) -> CompiledProgram:
    """The program of the reference target, which runs the graph as it was loaded."""
    from saturant.backends.reference import ReferenceExecutable

    graph, options, seconds = loaded.model.graph, loaded.options, dict(loaded.seconds)
    if options.rule_paths or options.left_out or options.forced:
        with timed("rules", seconds, loaded.progress):
            rule_book(loaded)  # They will not run, but a mistake in them is one.
    with timed("prepare", seconds, loaded.progress):
        executable = ReferenceExecutable(graph)
    return _program(loaded, executable, describe_graph(graph, loaded.sizes, seconds))


def build(loaded: Loaded, disposes: bool = False) -> CompiledProgram:
    """Run every later stage that the cache does not spare.

    A caller that `disposes` of `loaded` lets the weights that were read from a file be freed.
    """
    if disposes and (is_onnx(loaded.source) or is_gguf(loaded.source)):
        loaded = replace(loaded, is_disposable=not loaded.saved)
    if loaded.options.target == REFERENCE:
        return interpret(loaded)
    require_runnable(loaded.options.target)
    if loaded.cache is None:
        return _compiled(loaded)
    with closing(loaded.cache):
        # For a GPU the cache holds machine code, but not programs.
        return (
            _compiled(with_weights(loaded)) if loaded.target.gpu else _cached(loaded, loaded.cache)
        )


def compile_source(
    source: Source | Model,
    arguments: Arguments | None,
    options: Options,
    progress: Progress | None = None,
) -> CompiledProgram:
    """The whole way."""
    if options.target != REFERENCE:
        require_runnable(options.target)  # Before the user waits for a large model to load.
    with collector_paused(), if_long(progress), limited(options.threads):
        return build(load(source, arguments, options, progress, cached=True), disposes=True)


def _quantised(loaded: Loaded, precision: str, rules: Mapping[str, str]) -> Model:
    """The model with its weights in the encoding that a precision names, if it names one."""
    from saturant.graph.formats.quantising import quantised

    def compiled(encoder: Graph) -> Runner:
        own = Options(math="exact", threads=loaded.options.threads, cache=loaded.cache is not None)
        return build(load(encoder, None, own, rules={}, cached=True)).executable.run

    if precision in RULED_PRECISIONS:
        return loaded.model
    format = Formats(rules).of_precision(precision)
    return replace(loaded.model, graph=quantised(loaded.model.graph, format, compiled))


def compile_variant(
    options: Options,
    typical: Mapping[str, int],
    device: int | None,
    graph: Graph,
    progress: Progress | None = None,
    rules: Mapping[str, str] | None = None,
) -> CompiledProgram:
    """One of a model's variants, with the typical sizes of the dimensions that it still has."""
    shapes = {name: (typical[name],) * 3 for name in graph.symbols if name in typical}
    with collector_paused(), if_long(progress), on_gpu(device):
        options = replace(options, shapes=shapes)
        return build(load(graph, None, options, progress, rules=rules, cached=True))


def _compiled(loaded: Loaded) -> CompiledProgram:
    is_ready = loaded.target.gpu or _BACK_END in sys.modules
    with nullcontext() if is_ready else meanwhile(partial(_load_back_end, loaded.cache)):
        scheduled = lower(choose_quickly(loaded))
    return generate(scheduled)


@lru_cache(1)
def _load_search() -> None:
    """Import the engine, and read the built-in rules."""
    with lasting():
        import saturant.driver.choosing
        import saturant.driver.repeats  # noqa: F401
        from saturant.engine.language.rulebook import builtin_rules

        builtin_rules()


def _load_back_end(cache: Cache | None) -> None:
    """What a process needs before it first runs code. egglog leaves the GIL free for this."""
    from saturant.backends.cpu.runtime.native import entry_point

    entry_point(cache.object_code if cache else None)
    importlib.import_module(_BACK_END)


def _release_weights(*graphs: Graph) -> None:
    """Make outlines of graphs, so that a weight is freed once nothing else needs it."""
    is_large = sum(x.nbytes for x in graphs[0].constants.values()) >= _WORTH_COLLECTING
    for graph in graphs:
        cast("dict[str, Any]", graph.constants).clear()
    if is_large:
        gc.collect(0)  # The garbage of loading and of the search holds them too.


def _cached(loaded: Loaded, cache: Cache) -> CompiledProgram:
    from saturant.backends.cpu.executable import CpuExecutable

    def key(x: Loaded) -> str:
        return cache.program_key(x.model.graph, x.sizes, x.rules, x.options, x.threads)

    seconds = dict(loaded.seconds)
    with timed("look up", seconds, loaded.progress):
        found = cache.find_program(key(loaded))
    if found:
        for limit in found[1].limits:
            message = f"{limit}; the plan is valid, but may be slower"
            warnings.warn(message, BudgetWarning, stacklevel=5)
        report = replace(found[1], seconds=seconds, search_seconds={}, cached=True)
        return _program(loaded, found[0], report)
    loaded = with_weights(replace(loaded, seconds=seconds))
    program = _compiled(loaded)
    assert isinstance(program.executable, CpuExecutable)
    with timed("store", seconds := dict(program.plan.seconds), loaded.progress):
        cache.keep_program(key(loaded), program.executable, program.plan)
    return replace(program, plan=replace(program.plan, seconds=seconds))


def _program(loaded: Loaded, executable: Executable, report: PlanReport) -> CompiledProgram:
    graph, options = loaded.model.graph, loaded.options
    inputs = tuple(TensorInfo.of(graph, port) for port in graph.arguments)
    outputs = tuple(TensorInfo.of(graph, port) for port in graph.outputs)
    kept = graph if options.target == REFERENCE else replace(graph, constants={})
    unsaved = {"cost": options.objective, "target": options.target, "cache": options.cache}
    origin = Origin(lambda: kept, options.as_data(), loaded.rules, unsaved, loaded.files)
    origin, seeds = replace(origin, pinned=options.pinned), Seeds(options.seed)
    if loaded.model.reread:
        sizes = {x: n for x, n in loaded.sizes.values.items() if x not in loaded.sizes.assumed}
        device = getattr(getattr(executable, "device", None), "number", None)
        compile = partial(compile_variant, options, sizes, device, rules=loaded.rules)
        origin = replace(origin, variants=ModelVariants(loaded.model.reread, compile, seeds, kept))
    convention, own = loaded.model.convention, seeds if graph.is_random else None
    return CompiledProgram(executable, convention, inputs, outputs, report, origin, own)


def outside_rules(options: Options) -> dict[str, str]:
    """They are read once, for both the cache's key and the rule book."""
    if not options.rule_paths and not entry_points(RULE_PACKS):
        return {}
    from saturant.engine.language.rulebook import outside_texts

    return outside_texts(options.rule_paths)


def _in_region(outer: Loaded, step: str) -> None:
    outer.progress(f"region: {step}")
