"""Instances for the rules that multiply quantised tensors, drawn as whole programs.

Each operand is a chain of casts, zero points, scales, views and padding that must all fit, which
a search from the patterns seldom finds.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from saturant.engine.language.model import Rule, Sort, Term, Variable
from saturant.engine.language.rulebook import RuleBook
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import RuleError
from saturant.graph.ops import core, windows
from saturant.graph.ops.narrow import INT8
from saturant.graph.sizes.expr import Shape, evaluate_shape
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import Contraction, Encoding, TensorType
from saturant.tools.check.instances.goals import Goal
from saturant.tools.check.instances.solver import Instance, add_leaf
from saturant.tools.check.instances.survey import LONG
from saturant.tools.check.logical.matching import Matcher
from saturant.tools.generate.arrays import with_size

_NO_GOAL = Goal({}, (), (), frozenset(), frozenset(), (), {}, frozenset(), ordered=False)
_BATCH, _MOST_BATCHES = 64, 20

#: After so many batches, a rule that is seldom needed makes do with the instances that it has.
_USUAL_BATCHES = 3

#: About so many tensors lie on the two sides.
_WEIGHT = 50

#: What unsigned weights and their zero points are drawn from. Most differences only just fit a
#: signed byte, or only just do not.
_UNSIGNED = (range(256), (0, 255), range(128), (0, 127), (0, 128), (0, 129), (128, 255))
#: Signed weights that are only just of reduced range.
_REDUCED = (-64, 64, 64, -64, 63, 0, 1)


def reads_quantised(rule: Rule) -> bool:
    return rule.builtin and (_reads(rule, "quantised") or _reads(rule, "greatest-pair"))


def _reads(rule: Rule, name: str) -> bool:
    return any(atom.symbol.name == name for atom in rule.query)


class _ProductDraft:
    def __init__(self, builder: Builder, rng: random.Random) -> None:
        self._builder, self._rng = builder, rng
        self._dtype = rng.choice((DType.i32, DType.f32))
        self._unsigned = rng.choice(_UNSIGNED)
        self.elements: dict[int, Array] = {}
        """By position, the constants at which rules look."""

    def _leaf(self, type: TensorType, constant: bool) -> int:
        if constant and type.dtype is DType.u8:
            return self._weights(type, self._unsigned)
        return add_leaf(self._builder, type, constant)

    def _weights(self, type: TensorType, values: Sequence[int]) -> int:
        leaf, shape = add_leaf(self._builder, type, True), evaluate_shape(type.shape, {})
        drawn = self._rng.choices(values, k=math.prod(shape))
        self.elements[leaf] = np.array(drawn, type.dtype.numpy).reshape(shape)
        return leaf

    def interleaved(self, m: int, n: int, k: int, is_tiled: bool) -> int:
        """A product of bytes, as `multiply-bytes` leaves it."""
        builder, c = self._builder, Contraction("mk", "kn", "mn")
        weights = self._weights(TensorType(DType.i8, (k, n)), _REDUCED)
        packed = builder.add(core.SetEncoding(replace(Encoding.rhs(c), group=INT8.group)), weights)
        op = core.TiledContract(c, Encoding.result(c)) if is_tiled else core.Contract(c)
        return builder.add(op, self._leaf(TensorType(DType.u8, (m, k)), False), packed)

    def _parameter(self, dtype: DType, shape: Shape, constant: bool, is_single: bool) -> int:
        """A zero point or a scale. It may vary along any axis, even one that is summed over."""
        builder, rng = self._builder, self._rng
        if rng.random() < (0.7 if is_single and dtype is self._dtype else 0.35):
            return builder.splat(rng.choice((0, 3, 100)), self._dtype, shape)
        along = None if is_single or rng.random() < 0.5 else rng.randrange(len(shape))
        own = () if along is None else tuple(n if i == along else 1 for i, n in enumerate(shape))
        wide = builder.cast(self._leaf(TensorType(dtype, own), constant), self._dtype)
        return builder.add(core.View(IndexMap.broadcast(own, shape)), wide)

    def operand(self, shape: Shape, constant: bool, is_single: bool = False) -> int:
        builder, rng = self._builder, self._rng
        axis = rng.randrange(len(shape))
        if shape[axis] != 1 and not constant and rng.random() < 0.4:
            inner, pad = (with_size(shape, axis, n) for n in (shape[axis] - 1, 1))
            parts = [self.operand(inner, constant, True), builder.splat(0, self._dtype, pad)]
            return builder.add(core.Concat(axis), *rng.sample(parts, 2))
        is_viewed, byte = rng.random() < 0.25, rng.choice((DType.u8, DType.i8))
        own = shape[::-1] if is_viewed else shape
        x = builder.cast(self._leaf(TensorType(byte, own), constant), self._dtype)
        for function, dtype in (("Sub", byte), ("Mul", self._dtype)):
            if rng.random() < 0.7:
                parameter = self._parameter(dtype, own, constant, is_single)
                x = builder.add(core.Elementwise(function), x, parameter)
        back = IndexMap.transpose(own, tuple(reversed(range(len(own)))))
        return builder.add(core.View(back), x) if is_viewed else x


@dataclass(frozen=True, eq=False)
class _Product(Instance):
    seed: float
    rule: Rule
    sizes: tuple[int, ...]
    depths: tuple[int, ...] = (4, 8, 6)

    def __post_init__(self) -> None:
        arrays = self._drawn(Builder())[1].values()
        elements = {Variable(number, Sort.Tensor): x for number, x in enumerate(arrays, 1)}
        object.__setattr__(self, "elements", elements)

    @property
    def weight(self) -> int:
        return _WEIGHT

    def add_to(self, builder: Builder) -> dict[Term, int]:
        root, elements = self._drawn(builder)
        return {Variable(number, Sort.Tensor): x for number, x in enumerate([root, *elements])}

    def _drawn(self, builder: Builder) -> tuple[int, dict[int, Array]]:
        rng = random.Random(self.seed)
        draft = _ProductDraft(builder, rng)
        (m, n), k = rng.sample(self.sizes, 2), rng.choice(self.depths)
        if _reads(self.rule, "greatest-pair"):
            root = draft.interleaved(m, n, k, _reads(self.rule, "TiledContract"))
        elif _reads(self.rule, "Conv"):
            image = draft.operand((rng.choice((1, 2)), k // 2, m + 2), False, is_single=True)
            op = windows.Conv((rng.choice((1, 2)),), (rng.choice((1, 2)),), 1)
            root = builder.add(op, image, draft.operand((n, k // 2, 2), True))
        else:
            lhs, rhs, sizes = rng.choice(("mk", "km")), rng.choice(("kn", "nk")), (m, n, k)
            x, w = (tuple(sizes["mnk".index(c)] for c in letters) for letters in (lhs, rhs))
            operands = draft.operand(x, False), draft.operand(w, True)
            root = builder.add(core.Contract(Contraction(lhs, rhs, "mn")), *operands)
        return root, draft.elements


@lru_cache(64)
def _firing(
    rule: Rule, rules: tuple[Rule, ...], sizes: tuple[int, ...], seed: str
) -> list[Instance]:
    """Those of a batch on which a rule fires. All the rules behind its facts draw on the same."""
    rng = random.Random(seed)
    batch: list[Instance] = [
        _Product(_NO_GOAL, {}, {}, (), rng.random(), rule, sizes) for _ in range(_BATCH)
    ]
    try:
        fired = Matcher(rule, RuleBook(rules, {})).matches(batch)
    except RuleError:
        return batch
    return list(dict.fromkeys(match.instance for match in fired))


class QuantisedInstances:
    """As `Instances`. With `through`, those on which the rule fires only with that one's help."""

    def __init__(self, rule: Rule, book: RuleBook, ragged: bool, through: Rule | None) -> None:
        self._rule, self._rules = rule, book.rules
        self._sizes = (7, 19, 70) if ragged else (2, 3, 4)
        others = replace(book, rules=tuple(x for x in book.rules if x is not through))
        self._unaided = Matcher(rule, others) if through else None

    def ordinary(self, count: int) -> list[Instance]:
        return []

    def edges(self, fuel: int, allowance: int) -> Iterator[Instance]:
        """Long sums. The rule fires on about one product in three."""
        for seed in range(6 if allowance and not self._unaided else 0):
            yield _Product(_NO_GOAL, {}, {}, (), seed, self._rule, (1, 2), (LONG,))

    def others(self, seed: int) -> Iterator[Instance]:
        found = 0
        for number in range(_MOST_BATCHES):
            if self._unaided and number >= _USUAL_BATCHES and found:
                return
            batch = _firing(self._rule, self._rules, self._sizes, f"{seed} {number}")
            fired = self._unaided.matches(batch) if self._unaided else ()
            unaided = {match.instance for match in fired}
            aided = [instance for instance in batch if instance not in unaided]
            found += len(aided)
            yield from aided

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        return iter(())
