"""The decisions on which several plans of one source differ."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from saturant.runtime.reports.formatting import dimensions
from saturant.runtime.reports.report import PlanReport
from saturant.runtime.reports.text import operations

ABSENT = "rewritten away"
_LISTED = 3


@dataclass(frozen=True)
class Decision:
    """Source operations that each plan treats alike, as it does a model's layers."""

    sources: tuple[str, ...]
    outcomes: tuple[str, ...]
    """For each plan, the kernels that compute one of them."""


def differing_rules(plans: Sequence[PlanReport]) -> dict[str, tuple[bool, ...]]:
    """The optimising rules that only some of the plans use, and which those are."""
    used = [{rule.name for rule in p.rules if rule.used and not rule.is_analysis} for p in plans]
    names = sorted(set.union(*used) - set.intersection(*used))
    return {name: tuple(name in own for own in used) for name in names}


def differing_kernels(plans: Sequence[PlanReport]) -> list[Decision]:
    """In the order in which the plans run them."""
    fates = [_fates(plan) for plan in plans]
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for source in dict.fromkeys(source for own in fates for source in own):
        forms = [own.get(source, Counter()) for own in fates]
        if any(form != forms[0] for form in forms):
            groups[tuple(map(_spelled, forms))].append(source)
    return [Decision(tuple(sources), outcomes) for outcomes, sources in groups.items()]


def _fates(plan: PlanReport) -> dict[str, Counter[str]]:
    """For each source operation, the forms of the kernels that it is part of."""
    encodings = {tensor.name: tensor.encoding for tensor in plan.tensors}

    def layouts(label: str, names: Sequence[str]) -> str:
        roles = {encoding.partition("(")[0] for name in names if (encoding := encodings[name])}
        return f", {label} {' and '.join(sorted(roles))}" if roles else ""

    fates: dict[str, Counter[str]] = defaultdict(Counter)
    for kernel in (kernel for launch in plan.launches for kernel in launch.kernels):
        form = f"{dimensions(kernel.shape)} {operations(kernel) or kernel.kind}"
        form += layouts("reads", kernel.reads) + layouts("writes", kernel.writes)
        for source in kernel.sources:
            fates[source][form] += 1
    return fates


def _spelled(forms: Counter[str]) -> str:
    parts = [form if count == 1 else f"{count} of {form}" for form, count in forms.items()]
    if len(parts) > _LISTED + 1:
        parts[_LISTED:] = [f"{len(parts) - _LISTED} more"]
    return "; ".join(parts) or ABSENT
