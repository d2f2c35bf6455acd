"""`saturant compare`."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

from typer import Option

from saturant.cli.flags import COSTS, AsJson, InputPath, ModelPath
from saturant.cli.prepare import load_model
from saturant.cli.terminal import progress_display, say, say_json
from saturant.driver.objectives import parse_cost
from saturant.driver.options import Options
from saturant.driver.pipeline import load
from saturant.driver.stages import Loaded
from saturant.graph.errors import OptionError
from saturant.graph.objective import MEMORY, ROOFLINE, Objective
from saturant.space import Plan, Space
from saturant.space import compare as compare_plans

_USUAL = (ROOFLINE, MEMORY, "flops")


def compare(
    options: Options,
    model: ModelPath,
    inputs: InputPath = None,
    cost: Annotated[
        list[str] | None, Option(metavar="MODEL", help=f"{COSTS} Give one for each plan.")
    ] = None,
    run: Annotated[bool, Option("--run", help="Compile the plans, and time them.")] = False,
    pareto: Annotated[
        bool, Option("--pareto", help="Show the front of cost against memory.")
    ] = False,
    full: Annotated[bool, Option("--full", help="List every decision that differs.")] = False,
    as_json: AsJson = False,
) -> None:
    """Saturate once, and show plans side by side. With --rules or --force, also without."""
    usual = _USUAL[:1] if pareto or options.rule_paths or options.forced else _USUAL
    objectives = {x.name: x for x in map(parse_cost, cost or usual)}
    with progress_display(f"comparing plans for {model.name}") as progress:
        loaded = load_model(model, inputs, options, progress)
        space = Space(loaded)
        if pareto:
            plans = _front(space, list(objectives.values()))
        else:
            plans = {name: space.extract(objective) for name, objective in objectives.items()}
        if options.forced and not pareto:
            plans |= {
                f"{name} unforced": space.extract(x, force=()) for name, x in objectives.items()
            }
        if options.rule_paths and not pareto:
            plain, files = _without_files(loaded), ", ".join(map(str, options.rule_paths))
            plans |= {f"{name} without {files}": plain.extract(x) for name, x in objectives.items()}
        progress("timing" if run else "pricing")
        result = compare_plans(plans, run=run)
    if as_json:
        say_json(result.to_dict())
    else:
        say(result.format_front() if pareto else result.format(full))


def _front(space: Space, objectives: list[Objective]) -> dict[str, Plan]:
    costs = [x for x in objectives if x.without(MEMORY).terms] or [Objective.of(ROOFLINE)]
    if len(costs) > 1:
        raise OptionError("--pareto sets one cost against memory, so give --cost once")
    # If no plan fits the limit, extracting one says how near the search came.
    plans = space.pareto(costs[0]) or [space.extract(costs[0])]
    return {str(number): plan for number, plan in enumerate(plans, 1)}


def _without_files(loaded: Loaded) -> Space:
    """The space of the same model, less the rules of `--rules`."""
    from saturant.engine.language.rulebook import all_rules

    known = {name for rule in all_rules(()).rules for name in (rule.name, rule.family)}
    left_out = [name for name in loaded.options.left_out if name in known]
    options = replace(loaded.options, rules=(), without=left_out, force=())
    return Space(load(loaded.model, loaded.arguments, options, loaded.progress))
