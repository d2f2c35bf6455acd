"""`saturant.verify`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from saturant.driver.options import REFERENCE, options_from
from saturant.driver.pipeline import Compilation, Progress
from saturant.driver.sources import Source, split_inputs
from saturant.frontends.numpy import Spec, trees
from saturant.graph.errors import InputError, OptionError
from saturant.program import Program
from saturant.tools.verify.blame import Blame
from saturant.tools.verify.comparison import Tolerance
from saturant.tools.verify.losses import losses
from saturant.tools.verify.report import Fault, Loss, OutputReport, TrialResult, VerifyReport
from saturant.tools.verify.trials import Trial, generated

DEFAULT_TRIALS = 3


def verify(
    source: Source,
    inputs: Any = None,
    *,
    trials: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> VerifyReport:
    """Compare the optimised program with the reference, and find the rules behind a mismatch.

    Args:
        source: Anything that `compile` takes.
        inputs: As for `compile`. Arrays are also the first trial's inputs.
        trials: How many sets of inputs to generate: by default three, or none if arrays are given.
        rtol: The relative tolerance; by default 16 times the dtype's epsilon.
        atol: The absolute tolerance; by default measured, from how far rounding moves each element.
        progress: Called with a short description of each step as it starts.
        options: `compile`'s options. With a lower `precision` the rules are verified in f32, and
            its errors are reported. A given `rtol` or `atol` then limits those.

    Raises:
        saturant.Error: The source, an input, a rule or an option cannot be used. A mismatch is
            no error: the report is then false.
    """
    job = Compilation(source, split_inputs(inputs), options_from("verify", options), progress)
    return verify_job(job, trials, rtol, atol)


def verify_job(
    job: Compilation, count: int | None, rtol: float | None, atol: float | None
) -> VerifyReport:
    """`verify`, for a compile that has not started."""
    tolerance = Tolerance(rtol, atol, job.options.math)
    if job.options.target == REFERENCE:
        raise OptionError("verify compares a target with the reference, so choose another target")
    if count is not None and (type(count) is not int or count < 0):
        raise OptionError(f"trials must be a whole number, zero or more, not {count!r}")
    # A recalled program comes without the rules and target that a bisection starts from.
    job.cache = None
    results: list[TrialResult] = []
    faults: list[Fault] = []
    lost: list[Loss] = []
    program = lowered = None
    asked, limit, options = job, tolerance, job.options
    if options.precision != "f32":
        full = replace(options, precision="f32", rules=options.rule_paths, without=options.left_out)
        job = Compilation(asked.load(), asked.arguments, full, asked.progress)
        job.cache, tolerance = None, Tolerance(math=options.math)
    for trial in _trials(job, count):
        program = program or job.program()
        job.progress(f"trial {len(results) + 1}")
        results.append(_result(program, trial, tolerance))
        if not results[-1].ok and all(fault.rule for fault in faults):
            faults += Blame(job, trial, tolerance).faults(fault.rule for fault in faults)
        if asked is not job and not results[-1].error:
            lowered = lowered or asked.program()
            lost += losses(lowered, trial, len(results), limit)
    if not results:
        raise OptionError("with no inputs given, trials must be 1 or more")
    if not faults and not all(result.ok for result in results):
        faults.append(Fault(None, None, None, None))  # The mismatch did not repeat.
    return VerifyReport(tuple(results), tuple(faults), options.precision, tuple(lost))


def _trials(job: Compilation, count: int | None) -> Iterator[Trial]:
    model, arguments = job.load(), job.arguments
    leaves = trees.leaves(list(arguments or ()), "")
    is_given = arguments is not None and not any(isinstance(x, Spec) for _, x in leaves)
    if arguments is not None and is_given:
        yield Trial(model.graph, model.convention.flatten(*arguments), is_given=True)
    for number in range(DEFAULT_TRIALS * (not is_given) if count is None else count):
        yield generated(model.graph, job.sizes.values, number)


def _result(program: Program, trial: Trial, tolerance: Tolerance) -> TrialResult:
    feeds = {info.name: x for info, x in zip(program.inputs, trial.inputs, strict=True)}
    try:
        results = program.run(None, feeds)
    except InputError as error:
        return TrialResult(trial.is_given, trial.symbols, (), str(error))
    outputs = tuple(
        OutputReport(info.name, x.shape, trial.reference.compare(number, x, tolerance))
        for number, (info, x) in enumerate(zip(program.outputs, results, strict=True))
    )
    return TrialResult(trial.is_given, trial.symbols, outputs)
