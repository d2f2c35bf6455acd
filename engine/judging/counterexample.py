"""Makes a violation's values simple, and writes it down in the author's names."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from saturant.engine.judging.sides import SHOWN, Violation
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, Sort, Term
from saturant.engine.tolerance.promises import Assignment
from saturant.graph.dtypes import Array
from saturant.graph.ops import core
from saturant.graph.sizes.expr import format_shape

#: The most trials that are spent on simpler values, and the most elements in all of them.
_MAX_TRIALS, _MAX_ELEMENTS = 150, 1 << 19

#: With one of these, even an elementwise rule depends on its shape.
_MEASURES = ("rank", "dim", "elements", "elements-along", "bytes")


def with_simple_values(violation: Violation) -> Violation:
    """Set whole tensors, and then single elements, to 0 or 1 for as long as the test fails."""
    if violation.trial is None or violation.retry is None or violation.trial.points:
        return violation
    retry, fixed = violation.retry, violation.match.elements
    leaves = {at: x for at, x in violation.trial.leaves.items() if at not in fixed}
    places: Iterator[tuple[int, Any]] = itertools.chain(
        ((leaf, ...) for leaf in leaves),
        ((leaf, at) for leaf, x in leaves.items() for at in np.ndindex(x.shape)),
    )
    trials = min(_MAX_TRIALS, _MAX_ELEMENTS // (1 + sum(x.size for x in leaves.values())))
    for leaf, at in itertools.islice(places, trials // 2):
        for simple in (0, 1):
            assert violation.trial is not None
            changed = violation.trial.leaves[leaf].copy()
            changed[at] = simple
            trial = replace(violation.trial, leaves={**violation.trial.leaves, leaf: changed})
            if found := retry(trial):
                violation = found
                break
    return violation


def _array(x: Array, trial: Assignment) -> str:
    if trial.points or not x.ndim:
        return str(x.ravel()[0])
    with np.printoptions(threshold=SHOWN, edgeitems=3 if x.ndim == 1 else 1):
        text = np.array2string(x, 10_000, separator=", ", formatter={"all": str})
    return " ".join(text.split())


def _plain(value: Any) -> str:
    return format_shape(value) if isinstance(value, tuple) else str(value)


def describe(rule: Rule, violation: Violation) -> str:
    """The problem, and then a line for each variable and each result."""
    return "\n".join([violation.problem, *(f"  {line}" for line in _lines(rule, violation))])


def describe_instance(rule: Rule, values: Mapping[Term, Any], problem: str) -> str:
    """The problem, and then the types and attributes for which it arose."""
    lines = [
        f"  {v.name}{':' if v.sort is Sort.Tensor else ' ='} {_plain(values[v])}"
        for v in rule.variables
        if v.name not in ("", "_") and v in values
    ]
    return "\n".join([problem, *lines])


def _lines(rule: Rule, violation: Violation) -> Iterator[str]:
    match, trial = violation.match, violation.trial
    variables = [v for v in rule.variables if v.name not in ("", "_") and v in match.values]
    variables.sort(key=lambda variable: variable.number)
    names: dict[int, str] = {}
    for variable in variables:
        if variable.sort is Sort.Tensor:
            names.setdefault(match.values[variable], variable.name)
    unused = (f"x{n}" for n in itertools.count(1) if all(v.name != f"x{n}" for v in variables))
    names |= {leaf: next(unused) for leaf in match.leaves if leaf not in names}

    def expression(at: int, depth: int = 0) -> str:
        if depth and at in names:
            return names[at]
        op, inputs = match.nodes[at].op, match.nodes[at].inputs
        attributes = () if isinstance(op, core.Elementwise) else vocab.spelling(op)[1]
        operands = (expression(x, depth + 1) if depth < 4 else "..." for x in inputs)
        return f"({' '.join([op.name, *map(_plain, attributes), *operands])})"

    is_measured = any(atom.symbol.name in _MEASURES for atom in rule.query + rule.actions)
    for at, name in names.items():
        kind = match.nodes[at].type
        shown = f"{name}: {kind.dtype if trial and trial.points and not is_measured else kind}"
        if at not in match.leaves:
            yield f"{shown} = {expression(at)}"
        else:
            yield f"{shown} = {_array(trial.leaves[at], trial)}" if trial else shown
    for variable in variables:
        if variable.sort not in (Sort.Tensor, Sort.Contents):
            yield f"{variable.name} = {_plain(match.values[variable])}"
    if trial is not None:
        for name in sorted(match.symbols) if not trial.points else ():
            yield f"the size {name} = {trial.symbols[name]}"
        for name, value in violation.results:
            yield f"{name}: {_array(value, trial)}"
