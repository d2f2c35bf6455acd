"""Tests the rules from outside the package that a plan uses, before it can give a result."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial, reduce

from saturant.backends import Executable, require_runnable
from saturant.driver.cache.entries import Cache
from saturant.driver.choosing import request_of
from saturant.driver.measure.comparison import Tolerance
from saturant.driver.measure.trials import Trial, generated
from saturant.driver.options import Options
from saturant.driver.stages import Explored, Loaded
from saturant.engine.judging.audit import Audit, Remember
from saturant.engine.judging.inspection import ADVICE
from saturant.engine.language.model import Rule, Sort
from saturant.engine.language.rulebook import KERNEL, LOGICAL
from saturant.engine.logical.space import Optimised
from saturant.engine.search import Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import BudgetWarning, InputError, OptionError
from saturant.graph.plan import KernelPlan, SearchStats
from saturant.graph.schedule import Policy
from saturant.lowering.schedule import lower
from saturant.runtime.formats import codec
from saturant.system.progress import quiet

#: A plan runs at the example sizes, and then at others.
_RUNS = 2


def vet_program(explored: Explored, program: Optimised, used: Collection[str]) -> list[Rule]:
    """Raise `RuleError` if a logical rule that a program needs, or that is `used`, is false.

    Returns those rules.
    """
    space, loaded = explored.space, explored.loaded
    outside = (x for x in space.book.written if not x.builtin and LOGICAL.holds(x))
    suspects = [rule for rule in outside if space.run.snapshot.firings.get(rule.name)]
    # A proof that the program equals its source passes through every union and fact that it needs.
    if proof := space.history.proof(program) if suspects else None:
        needed = proof.rules
        suspects = [rule for rule in suspects if rule in needed or rule.name in used]
    if not suspects:
        return []
    with _verdicts(explored) as remember:
        snapshot, sizes = space.run.snapshot, loaded.sizes.values
        audit = Audit(space.book.rules, snapshot, space.graph, sizes, remember)
        found = next(audit.refutations(suspects, proof.classes if proof else None), None)
    if found is None:
        return suspects
    rule, names = found.rule, _listed(found.informants)
    problem = f"rule {rule.name!r} ({rule.promise}) is wrong where it fired"
    if rule.builtin:
        problem = f"with the facts from {names}, the built-in {problem}"
    elif found.informants:
        problem += f", with the facts from {names}"
    culprit = found.informants[0] if rule.builtin else rule
    raise culprit.span.error(f"{problem}: {found.counterexample}\n{ADVICE}")


def vet_plan(explored: Explored, solution: Solution, plan: KernelPlan) -> None:
    """The same for a plan. Fusion and encodings mean nothing in NumPy, so their code has to run."""
    loaded, used = explored.loaded, {rule.name for rule in plan.search.rules if rule.used}
    logical = vet_program(explored, solution.fusions.program, used)
    kernel = (x for x in explored.space.book.written if not x.builtin and KERNEL.holds(x))
    suspects = [rule for rule in kernel if solution.fusions.run.matches.get(rule.name)]
    suspects += filter(_has_encodings, logical)
    if not suspects or not _can_run(loaded):
        return
    graph = replace(plan.graph, constants={})
    subject = replace(plan, graph=graph, search=SearchStats()), loaded.threads, loaded.options.math
    with _verdicts(explored) as remember:
        problem = remember(subject, partial(_mismatch, loaded, plan))
    if not problem or _fails_without(explored, suspects):  # Then the rules are not the cause.
        return
    alone = (x for x in suspects if len(suspects) > 1 and not _fails_without(explored, [x]))
    culprits = list(alone) or suspects
    problem = f"the plan is wrong with {_listed(culprits)}: {problem}"
    raise culprits[0].span.error(f"{problem}\n{ADVICE}")


def _listed(rules: Sequence[Rule]) -> str:
    return " and ".join(f"rule {rule.name!r} ({rule.span})" for rule in rules)


@contextmanager
def _verdicts(explored: Explored) -> Iterator[Remember]:
    """They are kept with the e-graph, and in the cache whatever the cost model is."""
    cache = Cache.open(replace(explored.loaded.options, cost=Options.cost))

    def remember(subject: object, test: Callable[[], str]) -> str:
        if (key := codec.digest(subject)) not in explored.verdicts:
            explored.verdicts[key] = cache.verdict(key, test) if cache else test()
        return explored.verdicts[key]

    with closing(cache) if cache else nullcontext():
        yield remember


def _has_encodings(rule: Rule) -> bool:
    return any(Sort.Encoding in atom.symbol.columns for atom in rule.actions)


def _can_run(loaded: Loaded) -> bool:
    try:
        require_runnable(loaded.options.target)
    except OptionError:
        return False
    return True


def _fails_without(explored: Explored, rules: Sequence[Rule]) -> bool:
    loaded = explored.loaded
    with warnings.catch_warnings(action="ignore", category=BudgetWarning):
        space = reduce(Saturated.without, rules, explored.space)
        solution = space.solve(replace(request_of(loaded), force=(), progress=quiet))
    return bool(_mismatch(loaded, solution.plan))


def _mismatch(loaded: Loaded, plan: KernelPlan) -> str:
    """How a plan's code, in poisoned memory, differs from its graph on the reference."""
    from saturant.backends.cpu.guards import MemoryFault

    graph, tolerance = plan.graph, Tolerance(math=loaded.options.math)
    executable = _executable(loaded, plan)
    for trial in _trials(loaded, plan):
        inputs = ", ".join(f"{x.dtype}{list(x.shape)}" for x in trial.inputs)
        try:
            outputs = executable.run(trial.inputs)
        except (InputError, MemoryFault) as error:
            return f"on inputs of {inputs}, {error}"
        for number, (port, x) in enumerate(zip(graph.outputs, outputs, strict=True)):
            if (found := trial.reference.compare(number, x, tolerance)).wrong:
                return (
                    f"on inputs of {inputs}, {port.name!r} differs in {found.wrong} of {x.size} "
                    f"elements: {list(found.index)} is {found.actual!s}, not {found.expected!s}"
                )
    return ""


def _executable(loaded: Loaded, plan: KernelPlan) -> Executable:
    if plan.target.gpu:
        from saturant.backends.cuda.building import Build

        return Build(plan, lower(plan, loaded.threads), None).executable()
    from saturant.backends.cpu.executable import build

    return build(plan, lower(plan, loaded.threads, Policy(debug=("memory",))), loaded.threads)


def _trials(loaded: Loaded, plan: KernelPlan) -> Iterator[Trial]:
    """On generated inputs, or on the user's if the program takes none of those."""
    sizes = {name: loaded.sizes.values[name] for name in plan.graph.symbols}
    try:
        yield from (generated(plan.graph, sizes, number) for number in range(_RUNS))
    except InputError:
        with suppress(InputError):
            yield Trial(plan.graph, loaded.example_inputs(), is_given=True)
