"""`saturant check`."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from saturant.cli.flags import AsJson
from saturant.cli.terminal import CheckFailed, progress_display, say, say_json
from saturant.graph.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, SIGNED, UNSIGNED, DType
from saturant.runtime.reports.formatting import counted, table
from saturant.system import parallel

if TYPE_CHECKING:
    from saturant.tools.check.suite import Report
    from saturant.tools.check.verdict import Coverage

_DTYPE_GROUPS = {
    "all": ALL,
    "numbers": NUMBERS,
    "floats": FLOATS,
    "integers": INTEGERS,
    "signed": SIGNED,
    "unsigned": UNSIGNED,
}


def check(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="[RULES...]", help="Rule files or folders; by default the built-in rules."
        ),
    ] = None,
    examples: Annotated[
        int | None,
        Option(metavar="N", help="Examples for each rule: 100 by default."),
    ] = None,
    seed: Annotated[int, Option(metavar="S", help="The seed of the random search.")] = 0,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Check this rule or family alone. May be repeated."),
    ] = None,
    prove: Annotated[bool, Option("--prove", help="Also ask z3 for a proof.")] = False,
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
        reports = suite.run(jobs or parallel.cores(), progress)
    if as_json:
        say_json([_as_data(report) for report in reports])
    else:
        say(*_as_text(reports, prove, in_full=bool(paths or only)))
    if bad := [report.verdict.rule.name for report in reports if not report.ok]:
        shown = ", ".join(map(repr, bad[:5])) + (", ..." if bad[5:] else "")
        raise CheckFailed(f"{counted(len(bad), 'rule')} did not pass: {shown}")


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
        "coverage": {
            "ranks": sorted(verdict.coverage.ranks),
            "sizes": sorted(verdict.coverage.sizes),
            "symbolic": verdict.coverage.symbolic,
            "dtypes": [dtype.name for dtype in DType if dtype in verdict.coverage.dtypes],
        },
        "detail": verdict.detail,
        "weaker": verdict.weaker,
        "proof": report.proof and {"label": report.proof.label, **asdict(report.proof)},
    }


def _covered(coverage: Coverage) -> list[str]:
    """The least and greatest rank and size, with n for symbolic sizes, and the dtypes."""
    ranks, sizes = (
        "-".join(map(str, sorted({min(x), max(x)}))) if x else ""
        for x in (coverage.ranks, coverage.sizes)
    )
    left, words = set(coverage.dtypes), list[str]()
    for name, group in _DTYPE_GROUPS.items():
        if group <= left:
            left, words = left - group, [*words, name]
    words += [dtype.name for dtype in DType if dtype in left]
    sizes = ",".join(filter(None, (sizes, "n" * coverage.symbolic)))
    return [text or "-" for text in (ranks, sizes, ",".join(words))]


def _as_text(reports: list[Report], proofs: bool, in_full: bool) -> list[str]:
    rows = [
        [
            "rule",
            "family",
            "promise",
            "examples",
            "ranks",
            "sizes",
            "dtypes",
            "verdict",
            *["proof"] * proofs,
        ]
    ]
    for report in reports:
        verdict, rule = report.verdict, report.verdict.rule
        rows.append([rule.name, rule.family, rule.promise, str(verdict.examples)])
        rows[-1] += [*_covered(verdict.coverage), verdict.status]
        rows[-1] += [report.proof.label] if report.proof else []
    problems = [line for report in reports if not report.ok for line in ("", report.explain())]
    told = [x for x in reports if in_full and x.proof and x.proof.status != "refuted"]
    problems += [line for x in told for line in ("", f"{x.verdict.rule.name}: {x.proof}")]
    counts = Counter[str](report.verdict.status for report in reports)
    counts.update(report.proof.label for report in reports if report.proof)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    return [
        *table(rows, "<<<><<<<" + "<" * proofs),
        *problems,
        "",
        f"{counted(len(reports), 'rule')}: {summary}",
    ]
