"""`saturant.verify`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from saturant.driver.measure.comparison import Tolerance
from saturant.driver.measure.trials import Trial, generated
from saturant.driver.options import REFERENCE, options_from
from saturant.driver.pipeline import build, load
from saturant.driver.sources import Source, split_inputs
from saturant.driver.stages import Loaded
from saturant.frontends.numpy import Spec, trees
from saturant.graph.errors import InputError, OptionError
from saturant.graph.formats.quantising import without_coarse
from saturant.runtime.program import CompiledProgram
from saturant.system.progress import Progress
from saturant.tools.verify.blame import Blame
from saturant.tools.verify.losses import losses
from saturant.tools.verify.report import Fault, Loss, OutputReport, TrialResult, VerifyReport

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
            its errors are reported. A given `rtol` or `atol` then limits those. So it is for a
            quantised model that lets products round their other operand.

    Raises:
        saturant.Error: The source, an input, a rule or an option cannot be used. A mismatch is
            no error: the report is then false.
    """
    loaded = load(source, split_inputs(inputs), options_from("verify", options), progress)
    return verify_loaded(loaded, trials, rtol, atol)


def verify_loaded(
    loaded: Loaded, count: int | None, rtol: float | None, atol: float | None
) -> VerifyReport:
    """`verify`, for a source that was loaded without the cache."""
    # A false rule is to be found at fault, and so must first be let through.
    loaded = replace(loaded, options=replace(loaded.options, check_rules=False))
    tolerance = Tolerance(rtol, atol, loaded.options.math)
    if loaded.options.target == REFERENCE:
        raise OptionError("verify compares a target with the reference, so choose another target")
    if count is not None and (type(count) is not int or count < 0):
        raise OptionError(f"trials must be a whole number, zero or more, not {count!r}")
    results: list[TrialResult] = []
    faults: list[Fault] = []
    lost: list[Loss] = []
    program = lowered = None
    asked, limit, options = loaded, tolerance, loaded.options
    fine = replace(asked.model, graph=without_coarse(asked.model.graph))
    if options.precision != "f32" or fine.graph is not asked.model.graph:
        wide = replace(options, precision="f32")
        loaded = load(fine, asked.arguments, wide, asked.progress, rules=asked.rules)
        tolerance = Tolerance(math=options.math)
    for trial in _trials(loaded, count):
        program = program or build(loaded)
        loaded.progress(f"trial {len(results) + 1}")
        results.append(_result(program, trial, tolerance))
        if not results[-1].ok and all(fault.rule for fault in faults):
            faults += Blame(loaded, trial, tolerance).faults(fault.rule for fault in faults)
        if asked is not loaded and not results[-1].error:
            lowered = lowered or build(asked)
            lost += losses(lowered, trial, len(results), limit)
    if not results:
        raise OptionError("with no inputs given, trials must be 1 or more")
    if not faults and not all(result.ok for result in results):
        faults.append(Fault(None, None, None, None))  # The mismatch did not repeat.
    return VerifyReport(tuple(results), tuple(faults), options.precision, tuple(lost))


def _trials(loaded: Loaded, count: int | None) -> Iterator[Trial]:
    model, arguments = loaded.model, loaded.arguments
    leaves = trees.leaves(list(arguments or ()), "")
    is_given = arguments is not None and not any(isinstance(x, Spec) for _, x in leaves)
    if arguments is not None and is_given:
        yield Trial(model.graph, model.convention.flatten(*arguments), is_given=True)
    for number in range(DEFAULT_TRIALS * (not is_given) if count is None else count):
        yield generated(model.graph, loaded.sizes.values, number)


def _result(program: CompiledProgram, trial: Trial, tolerance: Tolerance) -> TrialResult:
    try:
        results = program.executable.run(trial.inputs)
    except InputError as error:
        return TrialResult(trial.is_given, trial.symbols, (), str(error))
    outputs = tuple(
        OutputReport(info.name, x.shape, trial.reference.compare(number, x, tolerance))
        for number, (info, x) in enumerate(zip(program.outputs, results, strict=True))
    )
    return TrialResult(trial.is_given, trial.symbols, outputs)
