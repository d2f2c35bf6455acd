"""`saturant bench`."""

from __future__ import annotations

import math
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from saturant.cli.destinations import check_destinations
from saturant.cli.flags import AsJson, InputPath, ModelPath
from saturant.cli.prepare import prepare
from saturant.cli.terminal import CheckFailed, complain, progress_display, say, say_json
from saturant.driver.options import REFERENCE, Options
from saturant.driver.pipeline import compile_source
from saturant.driver.recompile import whole_graph
from saturant.driver.sources import is_gguf
from saturant.graph.dtypes import Array
from saturant.graph.ops.named import Coarse
from saturant.program import Program
from saturant.runtime.formats.container import is_container
from saturant.runtime.reports.formatting import counted, dimensions, duration, flow
from saturant.runtime.reports.report import PlanReport
from saturant.system.json_files import is_json
from saturant.tools.bench.contest import OURS, Result, contest, results_table
from saturant.tools.bench.peers import Feeds, Runner, open_onnxruntime, open_peers
from saturant.tools.bench.roofline import Machine, roofline, roofline_table
from saturant.tools.bench.timing import TOLERANCE, Method

_PROFILED_RUNS = 10


def bench(
    options: Options,
    model: ModelPath,
    inputs: InputPath = None,
    as_json: AsJson = False,
    profile: Annotated[
        bool, Option("--profile", help="Show each kernel beside the machine's limits.")
    ] = False,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a trace of the blocks, for Perfetto.")
    ] = None,
    rounds: Annotated[
        int, Option(min=1, metavar="N", help="How many turns each runtime takes.")
    ] = Method.rounds,
) -> None:
    """Check and time a model, beside onnxruntime and OpenVINO where they are installed."""
    check_destinations(trace, reads=(model, inputs))
    program, feeds = prepare(model, inputs, options)
    plan = program.plan
    program.run(None, feeds)  # Bad inputs are reported in our words, not a peer's.
    if trace is not None:
        check_destinations(trace)
        program.profile(**feeds).write_trace(trace)
    launches = _profile(program, feeds) if profile else None
    limits = None if launches is None else roofline(plan, launches, _machine(plan, feeds))
    with progress_display("preparing the peers"):
        is_foreign = is_container(model) or is_json(model) or is_gguf(model)  # To the peers.
        peers, absent = ({}, {}) if is_foreign else open_peers(model, plan.threads, feeds)
        oracle, expected = _oracle(model, program, feeds, "onnxruntime" in peers)
    runners: dict[str, Runner] = {OURS: partial(program.run, None), **peers}
    results = contest(runners, feeds, expected, Method(rounds=rounds))
    compile_seconds = sum(plan.seconds.values())
    if as_json:
        document = {
            "target": plan.target,
            "threads": plan.threads,
            "inputs": {name: list(array.shape) for name, array in feeds.items()},
            "compile_seconds": compile_seconds,
            "oracle": oracle,
            "runtimes": {name: _figures(result) for name, result in results.items()},
            "absent": dict(absent),
            "launch_seconds": launches,
            "roofline": limits and asdict(limits),
        }
        say_json(document)
    else:
        say(*flow("inputs", [f"{name} {dimensions(x.shape)}" for name, x in feeds.items()]))
        compiled = duration(compile_seconds)
        say(f"{plan.target} on {counted(plan.threads, 'thread')}, compiled in {compiled}", "")
        say(*results_table(results, oracle), *(f"{name}: {why}" for name, why in absent.items()))
        if limits is not None:
            say("", *roofline_table(limits, results[OURS].timing.minimum))
    # What a lower precision loses depends on the model. It was asked for, so it is only shown.
    is_narrow = program.origin.options.get("precision", "f32") != "f32"
    is_narrow |= any(isinstance(node.op, Coarse) for node in program.origin.graph.nodes)
    if program.seeds and results[OURS].error > TOLERANCE:
        complain("note", "each runtime draws its own random numbers; `saturant verify` checks it")
    elif results[OURS].error > (sys.float_info.max if is_narrow else TOLERANCE):
        raise CheckFailed(f"the outputs differ from {oracle} by {results[OURS].error:.3g}")


def _oracle(model: Path, program: Program, feeds: Feeds, use_peer: bool) -> tuple[str, list[Array]]:
    """Whose outputs are taken to be right, and those outputs."""
    if use_peer:
        peer = open_onnxruntime(model, program.plan.threads, optimise=False)
        return "unoptimised onnxruntime", peer(feeds)
    source = whole_graph(program) if is_container(model) else model
    reference = compile_source(source, ((), dict(feeds)), Options(target=REFERENCE))
    return "the reference", reference.run(None, feeds)


def _machine(plan: PlanReport, feeds: Feeds) -> Machine | None:
    """The limits of a CPU, if the plan counts its work at the sizes of these inputs."""
    from saturant.backends.cpu.host import resolve_target
    from saturant.backends.cpu.limits import Limits

    shapes = {array.shape for array in feeds.values()}
    if plan.gpu or any(x.role == "input" and x.shape not in shapes for x in plan.tensors):
        return None
    return Limits(resolve_target(plan.target), plan.threads)


def _profile(program: Program, feeds: Feeds) -> list[float]:
    """The least time of each launch over several runs."""
    runs = [program.time_launches(feeds) for _ in range(_PROFILED_RUNS)]
    return [min(times) for times in zip(*runs, strict=True)]


def _figures(result: Result) -> dict[str, Any]:
    error = result.error if math.isfinite(result.error) else None
    return {**asdict(result.timing), "ratio": result.ratio, "error": error}
