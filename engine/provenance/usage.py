"""Which rules a plan uses: those that it could not do without."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from saturant.engine.kernels.space import KernelNode
from saturant.engine.language.model import Rule
from saturant.engine.logical.space import Optimised
from saturant.engine.provenance import roles
from saturant.engine.provenance.kernels import KernelHistory
from saturant.engine.provenance.programs import ProgramHistory

#: How many rules from outside the package are put to the test of another search.
_MAX_SEARCHES = 8


def used_rules(
    rules: tuple[Rule, ...],
    logical: ProgramHistory,
    program: Optimised,
    kernels: KernelHistory,
    ways: Mapping[int, KernelNode],
    matters: Callable[[Rule], bool],
) -> set[Rule]:
    """The optimising rules that alone made something of a plan, or kept something else out of it.

    The record tells the first for certain. Of the second it tells only where that may be, as where
    a rule alone forces a store, since the cost model might have chosen the same. So a built-in rule
    then counts as used, and for any other `matters` says if a search without it ends differently.
    """
    necessity = kernels.necessity
    made = logical.used(program) | necessity.behind(kernels.held(ways.items()))
    doubtful = necessity.behind((), kernels.withheld(ways.items()))
    doubtful.update(logical.withdrawers(), kernels.uniters())
    deciders, restrainers = roles.deciders(rules), roles.restrainers(rules)
    for ledger in (logical.ledger, kernels.ledger):
        for trace in ledger.traces:
            rule = trace.rule.written
            is_unsettled = rule in restrainers and not (rule.builtin and rule in deciders)
            if is_unsettled and (rule.builtin or ledger.adds_a_row(trace)):
                doubtful.add(rule)
    tested = sorted((x for x in doubtful - made if not x.builtin), key=lambda rule: rule.name)
    return made | doubtful.difference(x for x in tested[:_MAX_SEARCHES] if not matters(x))
