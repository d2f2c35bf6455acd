"""`saturant extract`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from saturant.cli.flags import AsJson
from saturant.cli.terminal import complain, progress_display, say, say_json
from saturant.driver.options import CHOICES, Options
from saturant.graph.errors import ModelError, OptionError
from saturant.runtime.reports.formatting import counted, duration
from saturant.system.json_files import read_json

#: What is left of ten seconds once Python has started, read the file and written the answer.
_SECONDS = 7.0


def extract(
    file: Annotated[
        Path, Argument(metavar="FILE.json", help="An egraph-serialize file.", show_default=False)
    ],
    extractor: Annotated[
        str, Option(metavar="NAME", help=f"One of {', '.join(CHOICES['extractor'])}.")
    ] = Options.extractor,
    root: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS", help="A class to extract, in place of the file's. May be repeated."
        ),
    ] = None,
    max_seconds: Annotated[
        float, Option(metavar="S", help="Give the best answer so far after this long.")
    ] = _SECONDS,
    as_json: AsJson = False,
) -> None:
    """Find the cheapest DAG in an e-graph from any tool, with a bound on the best."""
    from saturant.engine.extraction import exchange, extractors

    extractors.check_extractor(extractor)
    if not max_seconds >= 0:
        raise OptionError(f"--max-seconds must be a number from 0 up, not {max_seconds}")
    document = read_json(file, ModelError)
    try:
        named = exchange.read(document, root or ())
    except ModelError as error:
        raise ModelError(f"cannot extract from {str(file)!r}: {error}") from None
    problem, start = named.problem, time.perf_counter()
    with progress_display(f"extracting from {file.name}"):
        found = extractors.extract(problem, extractor, max_seconds, patient=True)
    cost, choices = float(problem.cost(found.choice)), named.choices(found.choice)
    bound = max(cost - found.slack, 0.0)
    gap, seconds = 1 - bound / cost if cost else 0.0, time.perf_counter() - start
    if found.timed_out:
        complain("note", f"stopped after {max_seconds:g} s, so another run may give another answer")
    if as_json:
        how = {"gap": gap, "extractor": found.extractor, "timed_out": found.timed_out}
        say_json({"cost": cost, "lower_bound": bound, **how, "choices": choices})
        return
    nodes = sum(map(len, problem.classes))
    verdict = f"a gap of {gap:.2%}" if gap else "optimal"
    share = f"{len(choices)} of {counted(nodes, 'node')}"
    say(f"cost {cost:.10g}, lower bound {bound:.10g}, {verdict}")
    say(f"chose {share} by {found.extractor} in {duration(seconds)}")
