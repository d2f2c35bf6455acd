"""A plan as a JSON file: its report for people and tools, and all that compiling it needs."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from saturant.driver.kv_cache import has_f16
from saturant.driver.objectives import as_data
from saturant.driver.older_plans import with_pieces
from saturant.driver.options import REFERENCE, Options
from saturant.driver.sizing import Sizes
from saturant.driver.sources import Model
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.errors import ModelError, OptionError
from saturant.graph.graph import Graph
from saturant.graph.ops.core import Constant
from saturant.graph.plan import KernelPlan
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.target import CUDA, GPU_TARGETS
from saturant.graph.tasks.control_flow import Body, bodies_of, with_bodies
from saturant.runtime.formats import codec
from saturant.runtime.reports.report import PlanReport
from saturant.system.json_files import read_json, write_json
from saturant.system.version import __version__

FORMAT = 3

#: The options that a plan keeps. Its layout and the plans of its regions are made again with them.
_KEPT = ("extractor", "math", "precision", "tiling", "materialize", "planner")


class Saved(NamedTuple):
    model: Model
    sizes: Sizes
    plan: KernelPlan
    threads: int
    settings: Mapping[str, Any]
    """What `settings_of` gave."""
    path: str = ""
    """The file that it was read from."""

    def options(self, given: Options) -> Options:
        """Those to compile it with. One that asks for another plan is refused, not ignored."""
        search, target = self.plan.search, self.plan.target
        own = {name: self.settings[name] for name in _KEPT}
        asked = {name: x for name in _KEPT if (x := getattr(given, name)) != getattr(Options, name)}
        differing = {
            **{name: value != own[name] for name, value in asked.items() if name != "planner"},
            "target": given.target
            not in (Options.target, REFERENCE, CUDA, target.name, target.label),
            "cost": given.objective.name not in (Options.cost, search.cost_model),
            "shapes": any(
                not getattr(given, kind).items() <= self.settings[kind].items()
                for kind in ("pinned", "typical")
            ),
            "max_memory": given.memory_limit is not None,
            "kv_cache": given.kv_cache != Options.kv_cache and not has_f16(self.model.graph),
            "rules": bool(given.rule_paths),
            "without": bool(given.left_out),
            "force": bool(given.forced),
        }
        if name := next(filter(differing.get, differing), None):
            raise OptionError(
                f"a saved plan is already chosen, by {search.cost_model!r} for "
                f"{target.name!r}; to change {name!r}, extract it from the model again"
            )
        if given.target != REFERENCE:
            own["target"] = target.label if not target.gpu or target.name in GPU_TARGETS else CUDA
        choices = self.settings.get("choices")
        kept = codec.from_document(choices) if choices else {}
        if given.objective.name == search.cost_model:
            kept.pop("cost", None)
        if given.budget != Budget():
            kept.pop("budget", None)
        return replace(given, **(kept | own | asked))


def settings_of(options: Options, rules: Mapping[str, str]) -> dict[str, Any]:
    """What the bodies of its regions are planned with, as is a program that is bound."""
    choices = {
        "without": options.left_out,
        "force": options.forced,
        "cost": as_data(options.objective),
        "max_memory": options.memory_limit,
        "budget": options.budget,
        **({} if options.check_rules else {"check_rules": False}),
    }
    plain = {name: getattr(options, name) for name in (*_KEPT, "pinned", "typical")}
    return {**plain, "rules": [*rules.items()], "choices": codec.document(choices)}


def write_plan(
    path: str | os.PathLike[str], saved: Saved, report: PlanReport, weights: bool
) -> None:
    graph, plan = saved.model.graph, saved.plan
    # Without its times, a plan is saved the same whenever it is found.
    rules = tuple(replace(rule, seconds=0.0) for rule in plan.search.rules)
    plan = replace(plan, search=replace(plan.search, seconds={}, rules=rules))
    bare = replace(graph, constants={}), replace(plan, graph=replace(plan.graph, constants={}))
    try:
        document = codec.document((*bare, saved.sizes.assumed, saved.threads))
    except TypeError as error:
        raise OptionError(f"the plan holds Python code, and cannot be saved: {error}") from None
    kept = graph.constants if weights else {}
    arrays = {name: base64.b64encode(array.tobytes()).decode() for name, array in kept.items()}
    body = {**document, "settings": saved.settings, "constants": arrays}
    header = {"format": FORMAT, "saturant": __version__, "sha256": _checksum(body)}
    write_json(path, {**report.to_dict(), "saved": {**header, "body": body}})


def read_plan(path: Path, given: Callable[[str, Mapping[str, str]], Model] | None = None) -> Saved:
    """What is `given` makes the source, in the plan's precision and by its rules.

    That has the way to call the program, and its constants.
    """
    (format, body), name = _checked_body(path), repr(str(path))
    try:
        graph, plan, assumed, threads = codec.from_document(body)
        settings = body["settings"]
        source = given and given(settings["precision"], dict(settings.get("rules", ())))
        constants = source.graph.constants if source else _arrays(graph, body["constants"])
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ModelError(f"{name} is from another version of saturant; extract it again") from None
    if source and not _is_same(source.graph, graph):
        raise ModelError(f"{name} is the plan of another program, or of other shapes or weights")
    if any(isinstance(n.op, Constant) and n.op.digest not in constants for n in graph.nodes):
        raise ModelError(f"{name} was saved without its weights; give load_plan its source too")
    model = source or Model.of(replace(graph, constants=constants))
    plan = replace(plan, graph=replace(plan.graph, constants=constants))
    plan = plan if format >= 3 else with_pieces(plan, threads)
    return Saved(model, Sizes(plan.sizes, assumed), plan, threads, settings, os.path.abspath(path))


def _is_same(source: Graph, saved: Graph) -> bool:
    """A body equals only itself, so each saved one gives way to the source's if they match."""
    bodies = iter(bodies_of(source))

    def matched(body: Body) -> Body:
        own = next(bodies, body)
        return own if own.captures == body.captures and _is_same(own.graph, body.graph) else body

    return (source.nodes, source.outputs) == (with_bodies(saved, matched).nodes, saved.outputs)


def _checked_body(path: Path) -> tuple[int, Any]:
    document, name = read_json(path, ModelError), repr(str(path))
    saved = document.get("saved") if isinstance(document, dict) else None
    if not isinstance(saved, dict):
        raise ModelError(f"{name} is not a saved plan; write one with plan.save or `plan --save`")
    if saved.get("format") not in range(1, FORMAT + 1):
        raise ModelError(
            f"{name} has format {saved.get('format')!r}; this saturant reads 1 to {FORMAT}"
        )
    # Kernels index memory unchecked, so an edited one must not run.
    if saved.get("sha256") != _checksum(saved.get("body")):
        raise ModelError(f"{name} is damaged or was edited: its checksum does not match")
    return saved["format"], saved["body"]


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _arrays(graph: Graph, texts: Mapping[str, str]) -> dict[str, Array]:
    types = {n.op.digest: n.type for n in graph.nodes if isinstance(n.op, Constant)}
    return {
        name: np.frombuffer(base64.b64decode(texts[name]), type.dtype.numpy).reshape(
            evaluate_shape(type.shape, {})
        )
        for name, type in types.items()
        if name in texts
    }
