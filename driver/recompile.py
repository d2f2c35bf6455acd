"""Compiles a variant of a program, from what the program holds of its source."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

from saturant.backends import on_gpu, resolve_target
from saturant.driver.objectives import parse_bytes
from saturant.driver.options import REFERENCE, Options
from saturant.driver.pipeline import build, load
from saturant.driver.sources import Model
from saturant.driver.unpack_weights import recover
from saturant.graph.budget import Budget
from saturant.graph.errors import OptionError
from saturant.graph.graph import Graph
from saturant.runtime.calling import Convention
from saturant.runtime.program import CompiledProgram


def whole_graph(program: CompiledProgram) -> Graph:
    """A graph that computes the program, with its constants."""
    if program.plan.target == REFERENCE:
        return program.origin.graph
    built: Any = program.executable
    target = resolve_target(program.plan.target)
    return recover(program.origin.graph, built.graph, built.packed_constants(), target)


def recompile(program: CompiledProgram, graph: Graph, convention: Convention) -> CompiledProgram:
    """Another graph, with the options and the example sizes of a program."""
    origin, report = program.origin, program.plan
    given = {"target": report.target, **origin.options, **origin.unsaved}
    if "without" not in given or ("cost" not in given and report.cost.model != Options.cost):
        message = "this program's file lacks its rules or cost, so the defaults are used"
        warnings.warn(f"{message}; compile and save it again", stacklevel=4)
    given["budget"] = Budget(**given.get("budget", {}))
    if (limit := parse_bytes(given.get("max_memory"))) is not None:
        given["max_memory"] = limit + _uncounted(program)
    given["shapes"] = {x: (report.sizes[x],) * 3 for x in graph.symbols if x not in report.assumed}
    model, files = Model(graph, convention, {}), origin.files | {origin.saved_at} - {""}
    with on_gpu(getattr(getattr(program.executable, "device", None), "number", None)):
        loaded = load(model, None, Options(**given), rules=origin.rules, cached=True)
        loaded = replace(loaded, files=loaded.files | files)
        if loaded.options.forced:
            with suppress(OptionError):  # A recovered graph may hold a forced rule's work already.
                return build(loaded)
        return build(replace(loaded, options=replace(loaded.options, force=())))


def _uncounted(program: CompiledProgram) -> int:
    """The scratch of a program from an older file, whose limit was for the pool alone."""
    report, built = program.plan, program.executable
    if report.summary.scratch_bytes or report.gpu or not hasattr(built, "schedule"):
        return 0
    return int(built.schedule.scratch_bytes(report.sizes, report.threads))
