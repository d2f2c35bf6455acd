"""`saturant.optimize`: the algebra alone, written as ONNX for other runtimes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from saturant.driver.options import REFERENCE, Options, options_from
from saturant.driver.pipeline import load, saturate
from saturant.driver.sources import Source, onnx_model, split_inputs
from saturant.driver.stages import Loaded
from saturant.frontends.common.assumptions import has_assumptions
from saturant.graph.errors import ModelError, OptionError
from saturant.graph.objective import MEASURED, MEMORY
from saturant.system.progress import Progress
from saturant.system.version import __version__

if TYPE_CHECKING:
    from onnx import ModelProto


class Rewritten(NamedTuple):
    model: ModelProto
    rules: list[str]
    """The optimising rules that the model owes something to."""


def rewrite(loaded: Loaded) -> Rewritten:
    """Saturate, and extract with each of ONNX's operators priced as a kernel of its own."""
    from saturant.backends.onnx import inherit, passes, write
    from saturant.engine.costs.models import cost_model
    from saturant.engine.extraction.extractors import extract
    from saturant.engine.logical.for_onnx import PortableSpace
    from saturant.engine.provenance.roles import deciders
    from saturant.frontends.onnx.cases import CallCase

    options, objective = loaded.options, loaded.options.objective
    if options.target == REFERENCE:
        raise OptionError("the reference target runs no rules, so it has nothing to optimise")
    if objective.weight(MEMORY) or objective.weight(MEASURED) or options.memory_limit is not None:
        raise OptionError("another runtime's pool and times are unknown; choose another cost")
    if options.precision != Options.precision:
        raise OptionError("a lower precision is an encoding of saturant's, which ONNX cannot hold")
    if options.forced:
        raise OptionError("force chooses among plans, and an ONNX model has none; leave it out")
    if loaded.model.graph.is_random:
        raise ModelError("it draws random numbers, and ONNX cannot hold saturant's generator")
    if has_assumptions(loaded.model.graph):  # Another runtime would not check them.
        if loaded.model.reread is None:
            raise OptionError("this model's cache is written as it is; leave out kv_cache")
        general = loaded.model.reread().graph(CallCase(assumes=False))
        loaded = replace(loaded, model=replace(loaded.model, graph=general))
    left_out = (*options.left_out, "precision", "encoding")
    explored = saturate(replace(loaded, options=replace(options, without=left_out)))
    loaded, searched = explored.loaded, explored.space
    loaded.progress("extract")
    graph, snapshot, rules = searched.graph, searched.run.snapshot, searched.book.rules
    original = onnx_model(loaded.source)
    versions = (x.version for x in original.opset_import if not x.domain) if original else ()
    space = PortableSpace(graph, snapshot, partial(passes, opset=next(iter(versions), None)))
    _, model = cost_model(objective, loaded.target, loaded.threads)
    problem = space.problem(model, loaded.target, loaded.sizes.values, loaded.growth)
    found = extract(problem, options.extractor, searched.budget.seconds)
    program = space.chosen(problem, found.choice)
    if loaded.checks_rules:
        from saturant.driver.vetting import vet_program

        vet_program(explored, program, ())
    used = searched.history.used(program) & deciders(rules)
    loaded.progress("write")
    written = write(program.graph, program.folded, __version__)
    if original is not None:
        inherit(written, original)
    return Rewritten(written, sorted(rule.name for rule in used))


def optimize(
    source: Source, inputs: Any = None, *, progress: Progress | None = None, **options: Any
) -> ModelProto:
    """A source as a standard ONNX model, after the algebra. It takes `compile`'s arguments."""
    checked = options_from("optimize", options)
    return rewrite(load(source, split_inputs(inputs), checked, progress)).model
