"""`saturant check`."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from saturant.cli.flags import AsJson
from saturant.cli.terminal import CheckFailed, progress_display, say, say_json
from saturant.runtime.reports.formatting import counted, table

if TYPE_CHECKING:
    from saturant.tools.check.suite import Report


def check(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="[RULES...]", help="Rule files or folders; by default the built-in rules."
        ),
    ] = None,
    examples: Annotated[
        int | None,
        Option(metavar="N", help="Examples for each rule: 100, or 40 for all the built-in rules."),
    ] = None,
    seed: Annotated[int, Option(metavar="S", help="The seed of the random search.")] = 0,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Check this rule or family alone. May be repeated."),
    ] = None,
    prove: Annotated[bool, Option("--prove", help="Also ask z3, where it applies.")] = False,
    jobs: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Processes to use; by default one for each core."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Test that rules keep the promises of their rulesets."""
    from saturant.tools.check.suite import Suite

    suite = Suite(tuple(paths or ()), examples, seed, tuple(only or ()), prove)
    with progress_display("checking rules") as progress:
        reports = suite.run(jobs or _usable_cores(), progress)
    if as_json:
        say_json([_as_data(report) for report in reports])
    else:
        say(*_as_text(reports, prove))
    if bad := [report.verdict.rule.name for report in reports if not report.ok]:
        shown = ", ".join(map(repr, bad[:5])) + (", ..." if bad[5:] else "")
        raise CheckFailed(f"{counted(len(bad), 'rule')} did not pass: {shown}")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _as_data(report: Report) -> dict[str, Any]:
    verdict, rule = report.verdict, report.verdict.rule
    return {
        "name": rule.name,
        "family": rule.family,
        "promise": rule.promise,
        "file": rule.span.file,
        "line": rule.span.line,
        "ok": report.ok,
        "status": verdict.status,
        "examples": verdict.examples,
        "instances": verdict.instances,
        "detail": verdict.detail,
        "weaker": verdict.weaker,
        "proof": asdict(report.proof) if report.proof else None,
    }


def _as_text(reports: list[Report], proofs: bool) -> list[str]:
    rows = [["rule", "family", "promise", "examples", "verdict", *["proof"] * proofs]]
    for report in reports:
        verdict, rule = report.verdict, report.verdict.rule
        rows.append([rule.name, rule.family, rule.promise, str(verdict.examples), verdict.status])
        rows[-1] += [report.proof.status] if report.proof else []
    problems = [line for report in reports if not report.ok for line in ("", report.explain())]
    counts = Counter[str](report.verdict.status for report in reports)
    counts.update(report.proof.status for report in reports if report.proof)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    return [
        *table(rows, "<<<><" + "<" * proofs),
        *problems,
        "",
        f"{counted(len(reports), 'rule')}: {summary}",
    ]
