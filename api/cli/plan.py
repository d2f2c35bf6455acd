"""`saturant plan`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from saturant.cli.destinations import check_destinations
from saturant.cli.flags import AsJson, InputPath, ModelPath
from saturant.cli.prepare import load_model
from saturant.cli.terminal import complain, progress_display, say, say_json
from saturant.driver.options import REFERENCE, Options
from saturant.driver.pipeline import choose, choose_quickly, interpret
from saturant.graph.errors import OptionError
from saturant.space import Plan
from saturant.system.json_files import write_json
from saturant.system.writing import write_file


def _file(meaning: str) -> Any:
    return Option(metavar="FILE", help=meaning)


def plan(
    options: Options,
    model: ModelPath,
    inputs: InputPath = None,
    as_json: AsJson = False,
    full: Annotated[bool, Option("--full", help="List every rule and every launch.")] = False,
    pools: Annotated[
        bool, Option("--pools", help="Show each pool, and the lifetime and place of its buffers.")
    ] = False,
    why: Annotated[
        str | None,
        Option(metavar="NAME", help="Show what else could compute a tensor, kernel or operation."),
    ] = None,
    why_not: Annotated[
        str | None, Option(metavar="RULE", help="Show what keeps a rule out of the plan.")
    ] = None,
    html: Annotated[Path | None, _file("Write the plan as one page, with measured times.")] = None,
    no_run: Annotated[bool, Option("--no-run", help="Measure nothing for --html.")] = False,
    save: Annotated[Path | None, _file("Write JSON that compiles without a search.")] = None,
    egraph: Annotated[Path | None, _file("Write an e-graph as egraph-serialize JSON.")] = None,
    stage: Annotated[
        str, Option(metavar="NAME", help="Which e-graph: logical or kernel.")
    ] = "logical",
) -> None:
    """Show a model's plan, for any target."""
    files = [path for path in (html, save, egraph) if path is not None]
    check_destinations(*files, reads=(model, inputs))
    if options.target == REFERENCE and (files or why is not None):
        raise OptionError("the reference target runs no rules, so it has no plan to study or save")
    answers: dict[str, tuple[str, Any]] = {}
    with progress_display(f"planning {model.name}") as progress:
        loaded = load_model(model, inputs, options, progress)
        is_studied = any(x is not None for x in (why, why_not, html, egraph))
        choosing = choose if is_studied else choose_quickly
        found = None if options.target == REFERENCE else Plan(choosing(loaded))
        report = found.report if found else interpret(loaded).plan
        if why_not is not None:
            from saturant.tools.explain.why_not import explain

            explanation = explain(why_not, options, found.scheduled if found else None)
            answers["why_not"] = str(explanation), asdict(explanation)
        if found and why is not None:
            alternatives = found.why(why)
            answers["why"] = str(alternatives), alternatives.to_dict()
        exported = found.egraph(stage) if found and egraph else None
        page = found.html(run=not no_run) if found and html else ""
        check_destinations(*files)
        if found and save is not None:
            found.save(save)
        if egraph is not None:
            write_json(egraph, exported)
        if html is not None:
            write_file(html, page.encode())
    for path in files:
        complain("note", f"wrote {str(path)!r}")
    if as_json:
        say_json(report.to_dict() | {key: data for key, (_, data) in answers.items()})
        return
    texts = [report.format(full)] if full or not (files or pools or answers) else []
    texts += [report.format_pools()] if pools else []
    if texts := [*texts, *(text for text, _ in answers.values())]:
        say("\n\n".join(texts))
