"""Tests one recorded firing at its own sizes, however large those are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from saturant.engine.judging import ill_conditioned, values
from saturant.engine.judging.conclusions import Examiner
from saturant.engine.judging.counterexample import describe, with_simple_values
from saturant.engine.judging.filling import PERIOD, Filler, at_points, filled
from saturant.engine.judging.scaling import LONG, halved
from saturant.engine.judging.sides import Sides, is_pointwise
from saturant.engine.judging.unfolding import RecordedSides
from saturant.engine.language.model import Rule
from saturant.engine.tolerance.estimates import Estimator, Undefined, identical, needed
from saturant.engine.tolerance.promises import CLOSE, Agreement, Assignment
from saturant.graph.dtypes import FLOATS, Array
from saturant.graph.ops.base import Symbols
from saturant.graph.sizes.expr import evaluate, evaluate_shape

ADVICE = "To compile without this test, pass check_rules=False or --no-check-rules"

#: Work is counted in elements, and a product does this many operations in the time of one.
_OPERATIONS = 100
#: Up to this much work, every set of values gets the whole analysis of its errors.
_SMALL = 20_000
#: The work of all the sets at the example sizes, unless two sets need more.
_BUDGET = 100_000_000
#: Beyond either of these, a firing is not tested at its own sizes.
_MOST_WORK, _MOST_ELEMENTS = 5e10, 2**31
#: The lengths that a symbolic size is given, as far as the work stays within the second number.
_LENGTHS, _LONG = (70_001, 4099, 301), 2_000_000
#: How many symbols are made long, or empty, by themselves.
_SINGLED = 3
#: Two large tensors surely agree if they are within so many roundings of each other.
_ROUNDINGS = 16
#: A difference is gross if this share of the elements is off by this share.
_GROSS = 0.1


def counterexample(rule: Rule, case: RecordedSides, sizes: Symbols, counts: frozenset[str]) -> str:
    """What shows a firing to be false, or nothing.

    `sizes` has an example of each symbol. Those that are `counts` follow from the data.
    """
    small, fewer = case, sizes
    is_flat = is_pointwise(case, *range(len(case.nodes)))
    while not is_flat and _work(small, fewer) > _BUDGET:
        if max(fewer.values(), default=0) >= LONG:
            fewer = {name: size // 2 if size >= LONG else size for name, size in fewer.items()}
        elif smaller := halved(small):
            small = smaller
        else:
            break
    # A scale model can clear a rule, but may break what its guards asked of the sizes.
    doubt = None
    if small is not case and _work(small, fewer) <= _MOST_WORK:
        inspector = _Inspector(rule, small, fewer, counts)
        if not (doubt := inspector.violation(small)) and inspector.has_judged:
            return ""
    is_vast = _work(case, fewer) > _MOST_WORK or _elements(case, fewer) > _MOST_ELEMENTS
    if is_vast and not is_flat:
        model = f". On smaller ones {describe(rule, doubt)}" if doubt else ""
        raise rule.span.error(
            f"rule {rule.name!r} fired on too large tensors to test{model}\n{ADVICE}"
        )
    if not (found := _Inspector(rule, case, fewer, counts, bool(doubt)).violation(case)):
        return ""
    is_small = found.trial is not None and _work(case, found.trial.symbols) <= _SMALL
    return describe(rule, with_simple_values(found) if is_small else found)


def _elements(case: Sides, sizes: Symbols) -> float:
    """Of all its tensors. They are infinitely many if the sizes do not suit them."""
    shapes = [evaluate_shape(x.type.shape, sizes) for x in case.nodes if not x.type.is_list]
    return sum(math.inf if min(x, default=0) < 0 else math.prod(x) for x in shapes)


def _work(case: Sides, sizes: Symbols) -> float:
    """Of evaluating both sides once."""
    nodes = case.nodes
    tensors = (node for node in nodes if not node.type.is_list)
    flops = (x.op.flops(x.type, *(nodes[at].type for at in x.inputs)) for x in tensors)
    return _elements(case, sizes) + sum(evaluate(x, sizes) for x in flops) / _OPERATIONS


class _Inspector(Examiner):
    def __init__(
        self,
        rule: Rule,
        case: RecordedSides,
        sizes: Symbols,
        counts: frozenset[str],
        is_doubted: bool = False,
    ) -> None:
        """Of a firing whose scale model failed, a gross difference needs no analysis."""
        super().__init__(rule, rule.promise)
        self._case, self._sizes, self._counts = case, sizes, counts
        self._rng = np.random.default_rng(0)
        self._is_doubted, self.has_judged = is_doubted, False

    def _others(self) -> Iterator[tuple[Symbols, int]]:
        """Other sizes for the symbols, each with a length for the counts."""
        names = sorted(self._sizes.keys() - self._counts)
        small = dict(zip(self._sizes, itertools.cycle((3, 5, 2, 7))))
        found = [small, *(small | dict.fromkeys(names, n) for n in (1, 19))] if names else []
        found += (small | {name: 0} for name in names[:_SINGLED])
        yield from ((sizes, 0) for sizes in found if _work(self._case, sizes) <= _BUDGET / 8)
        for group in filter(None, [*([name] for name in names[:_SINGLED]), self._counts]):
            # Rows are gathered element by element, and may be repeated.
            lengths = _LENGTHS[-1:] if group is self._counts else _LENGTHS
            longer = ((small | dict.fromkeys(group, n), n) for n in lengths)
            for sizes, n in itertools.islice(
                (x for x in longer if _work(self._case, x[0]) <= _LONG), 1
            ):
                yield sizes, n * (group is self._counts)

    def _given(self, sizes: Symbols) -> Symbols:
        return {name: size for name, size in sizes.items() if name not in self._counts}

    def _trials(self, match: Sides, *roots: int) -> Iterator[Assignment]:
        roots += tuple(x for pair in self._case.equal for x in pair)
        rng, numbers = self._rng, match.numbers
        dtypes = [match.nodes[at].type.dtype for at in match.leaves]
        is_flat = is_pointwise(match, *roots)
        example = self._sizes if is_flat else self._given(self._sizes)
        unstable = ill_conditioned.trials(match, roots, self._promise, example, rng)
        if is_flat:
            yield at_points(match, values.points(dtypes, numbers, rng), example, rng)
            yield from unstable
            return
        first, *rest = (self._filled(fill, self._sizes) for fill in values.fillers(numbers))
        # Where there is time for few sets, an integer's range or a float's digits come second.
        rest.insert(not FLOATS.issuperset(dtypes), itertools.islice(unstable, 1))
        count = max(int(_BUDGET / max(_work(self._case, self._sizes), 1)), 2)
        yield from itertools.islice(itertools.chain(first, *rest, unstable), count)
        for sizes, length in self._others():
            for fill in values.fillers(numbers)[:4]:
                yield from self._filled(fill, sizes, length)

    def _filled(self, fill: Filler, sizes: Symbols, length: int = 0) -> Iterator[Assignment]:
        with suppress(Undefined):
            yield filled(self._case, fill, self._given(sizes), self._rng, length)

    def _variations(self, match: Sides) -> Iterator[list[Assignment]]:
        every = [self._sizes, self._sizes, *(x for x, _ in itertools.islice(self._others(), 2))]
        for fill in (values.general, values.full):
            if trials := [x for sizes in every for x in self._filled(fill, sizes)]:
                yield trials

    def _note(self, trial: Assignment | None, decided: Array) -> None:
        self.has_judged |= bool(decided.any())

    def _compare(self, match: Sides, left: int, right: int, trial: Assignment) -> Agreement:
        if not trial.points and _work(self._case, trial.symbols) > _SMALL:
            with suppress(Undefined), np.errstate(all="ignore"):
                a, b = (self._written(x, trial) for x in (left, right))
                if self._surely_agree(a, b, left, trial):
                    return Agreement(a, b, np.asarray(False), np.asarray(True))
                if self._is_doubted and not self._case.equal:
                    gross = ~np.isclose(a, b, _GROSS, equal_nan=True)
                    if gross.mean() > _GROSS:
                        return Agreement(a, b, gross, np.asarray(True))
        found = super()._compare(match, left, right, trial)
        for pair in self._case.equal if found.wrong.any() else ():
            a, b = (self._written(x, trial) for x in pair)
            holds = identical(a, b) | np.isclose(a, b, CLOSE, 0) & (self._promise != "exact")
            found = replace(found, wrong=found.wrong & (holds if trial.points else holds.all()))
        return found

    def _written(self, root: int, trial: Assignment) -> Array:
        estimator = Estimator(self._case.nodes, trial.symbols, exact=True, points=trial.points)
        return np.asarray(estimator.values(root, trial.leaves)[root])

    def _surely_agree(self, a: Array, b: Array, left: int, trial: Assignment) -> bool:
        """A test that costs no more than the sides do. Where it says no, the analysis decides."""
        nodes = self._case.nodes
        if (differ := ~identical(a, b)).any() and nodes[left].type.dtype in FLOATS:
            kinds = {nodes[at].op.kind for at in needed(nodes, left)}
            if self._promise == "exact" and kinds.isdisjoint(("reduce", "contract", "scan")):
                return False
            eps, apart = float(np.finfo(a.dtype).eps), np.abs(a - b).max(initial=0, where=differ)
            if apart <= _ROUNDINGS * eps * np.abs(a).max(initial=0, where=np.isfinite(a)):
                return True
            leaves = {at: _nudged(x, self._rng) for at, x in trial.leaves.items()}
            moved = np.abs(self._written(left, replace(trial, leaves=leaves)) - a)
            room = _ROUNDINGS * moved.max(initial=0, where=np.isfinite(moved))
            return bool(apart <= room + CLOSE * (self._promise == "fast"))
        return not differ.any()


def _nudged(x: Array, rng: np.random.Generator) -> Array:
    """With each float a rounding off."""
    if x.dtype not in (np.float32, np.float64):
        return x
    factors = 1 + rng.choice([-1, 1], min(x.size, PERIOD)) * np.finfo(x.dtype).eps
    return np.asarray(x * np.resize(factors.astype(x.dtype), x.shape))
