"""Builds every small term, groups the terms by their values, and guesses at rules.

A term's *size* is the number of its operations and of its distinct constants. Terms are built from
the smallest up, and only from operands that no guess makes lighter, as in Ruler.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Sort
from saturant.engine.language.scope import Scope
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import ModelError
from saturant.graph.ops import core
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.types import TensorType
from saturant.tools.discover import fingerprints as prints
from saturant.tools.discover.building import (
    NODE,
    Assembler,
    Values,
    is_splat,
    number_in,
    type_of,
    weigh,
)
from saturant.tools.discover.terms import (
    CONSTANT,
    FLAGS,
    TENSORS,
    Call,
    Tree,
    is_literal,
    substitute,
    subtrees,
    variables,
)

#: For one domain, the most terms, guesses, and elements in the values of operands.
_MAX_TERMS, _MAX_GUESSES, _MAX_HELD = 2_000_000, 60_000, 1 << 25

#: The most elements in a term's value, and in the values that are computed at once.
MAX_ELEMENTS, _CHUNK = 600, 1 << 18

_VIEWS = ("Transpose", "Reshape", "Broadcast")
_PRECEDENCE = {name: at for at, name in enumerate(FUNCTIONS)}


class Stencil(NamedTuple):
    """An operation with its attributes, which lacks only so many operands."""

    head: str
    attributes: tuple[Tree, ...]
    arity: int

    @property
    def takes_splats(self) -> bool:
        """Whether a rule can write a number among its operands."""
        if self.head in vocab.COMPOSITES:
            return set(vocab.TABLES[self.head].sorts) == {Sort.Tensor}
        return self.head in FUNCTIONS


@dataclass(frozen=True)
class Domain:
    """What terms are made of."""

    tensors: tuple[tuple[str, TensorType | core.Constant], ...]
    stencils: tuple[Stencil, ...]
    literals: tuple[tuple[str, int], ...]
    """Each number, with what it adds to a term's size."""
    splat: DType | None
    """The dtype of the variable that stands for any splat, if there is one."""


@dataclass(frozen=True)
class Conjecture:
    """Two terms that were equal in every trial. The right one is the lighter."""

    left: Call
    right: Tree
    values: Values
    """For which that was seen."""
    regime: int
    size: int
    is_level: bool
    """Whether they are as much work, and the right one is only the usual form."""


class _Sort(NamedTuple):
    """What decides where a term can be an operand."""

    type: TensorType
    operations: int
    constants: frozenset[str]
    is_splat: bool
    is_known: bool
    """Whether it is computed at compile time."""
    folds: bool
    """Whether it has an operation that is. No program keeps one, so it is no left side."""


class _Rival(NamedTuple):
    type: TensorType
    weight: int
    reads: int


class _Stock(NamedTuple):
    numbers: Array
    weights: Array
    awkward: Array
    reads: Array
    values: Array


class _Batch(NamedTuple):
    """Terms that differ only in their operands."""

    sort: _Sort
    stencil: Stencil | str
    operands: Array
    weights: Array
    awkward: Array
    """How many of a term's operations have a splat before a tensor."""
    reads: Array
    """Its tensors, with a bit for each."""
    form: int
    """Among equal terms of one weight, the least is the usual one."""
    prints: Array
    is_partial: Array


class Enumeration:
    """The terms of a domain up to a size, unless there are too many or `expired` says to stop.

    With `rivals`, the largest terms are built only if they could replace one of those.
    """

    def __init__(
        self,
        domain: Domain,
        scope: Scope,
        size: int,
        seed: int,
        expired: Callable[[], bool],
        rivals: Sequence[Call] = (),
    ) -> None:
        self.count = self._held = 0
        self.is_crowded = self.is_late = False
        """Whether terms were left out for their number, and for lack of time."""
        self._domain, self._scope, self._size = domain, scope, size
        self._costs = {**dict(domain.literals), CONSTANT: 1}
        self._batches: list[_Batch] = []
        self._starts: list[int] = []
        self._operands: dict[_Sort, _Stock] = {}
        self._fresh: list[tuple[int, Array]] = []
        """The batches whose terms may become operands, with their values."""
        self._types: set[TensorType] = set()
        self._trees: dict[int, Tree] = {}
        self._applied: dict[tuple[Stencil, tuple[TensorType, ...]], Assembler | None] = {}
        rng = np.random.default_rng(seed)
        self._leaves = {name: prints.tensor_trials(type_of(x), rng) for name, x in domain.tensors}
        self._bits = {name: 1 << at for at, (name, _) in enumerate(domain.tensors)}
        self._rivals = {tree: self._rival(tree) for tree in rivals}
        for name, x in domain.tensors:
            sort = _Sort(type_of(x), 0, frozenset(), False, isinstance(x, core.Constant), False)
            self._add_leaf(name, sort, self._leaves[name])
        self._keep()
        for level in range(1, size + 1):
            for stencil, sorts in list(self._recipes(level)):
                if self.count > _MAX_TERMS or expired():
                    self.is_crowded |= self.count > _MAX_TERMS
                    self.is_late = expired()
                    return
                self._build(stencil, sorts)
            if level < size:
                self._keep()

    def conjectures(self) -> Iterator[Conjecture]:
        """For each term, the lightest that agrees with it in each regime."""
        best, weights, forms = self._best(), self._column("weights"), self._forms()
        sorts = [batch.sort for batch in self._batches]
        is_open = [x.operations and not x.is_known and not x.folds for x in sorts]
        wanted = np.zeros_like(best, bool)
        wanted[:, 0] = True
        wanted[:, prints.OF_SPLAT] = self._spread([CONSTANT in x.constants for x in sorts])[:, None]
        wanted[:, prints.OF_TENSORS] = self._column("is_partial")[:, None]
        work, is_single = weights // NODE, self._spread([x.operations == 1 for x in sorts])
        wanted[:, 1:] &= work[best[:, 1:]] < work[best[:, :1]]
        is_tidier = (weights[best[:, 0]] < weights) | (forms[best[:, 0]] < forms)
        is_tidier &= is_single | (forms[best[:, 0]] < 0)
        wanted[:, 0] = (work[best[:, 0]] < work) | is_tidier
        wanted &= self._spread(is_open).astype(bool)[:, None]
        self.is_crowded |= bool(wanted.sum() > _MAX_GUESSES)
        for number, regime in np.argwhere(wanted)[:_MAX_GUESSES].tolist():
            other, size = int(best[number, regime]), self._size_of(self._batch(number)[0].sort)
            left, right = self._tree(number), self._tree(other)
            is_level = bool(work[number] == work[other])
            if found := self._conjecture(left, right, regime, size, is_level):
                yield found

    def lighter_than(self, tree: Call, size: int) -> Iterator[Conjecture]:
        """The same for one of the rivals, which may be of any size."""
        type, heavy, _ = self._rivals[tree]
        values = self._values(tree)[None]
        found, weights, forms = self._column("prints"), self._column("weights"), self._forms()
        seen: set[int] = set()
        for regime, mark in enumerate(prints.fingerprints(values, type)[0]):
            is_wanted = regime not in prints.OF_TENSORS or prints.is_partial(values)[0]
            if mark and is_wanted and len(equal := np.flatnonzero(found[:, regime] == mark)):
                other = int(equal[np.lexsort((forms[equal], weights[equal]))[0]])
                if weights[other] // NODE < heavy // NODE and other not in seen:
                    seen.add(other)
                    yield from filter(
                        None, [self._conjecture(tree, self._tree(other), regime, size, False)]
                    )

    def _rival(self, tree: Call) -> _Rival:
        splat, tensors = self._domain.splat, dict(self._domain.tensors)
        own = Assembler(self._scope, {**tensors, CONSTANT: splat and prints.splat_in(0, splat)})
        root, reads = own.tensor(tree), sum(self._bits[name] for name in variables(tree))
        return _Rival(own.nodes[root].type, weigh(own.nodes, root), reads)

    def _values(self, tree: Call) -> Array:
        """In each trial. The splat is one number in each."""
        splat, tensors = self._domain.splat, dict(self._domain.tensors)
        trials = []
        for trial in range(prints.TRIALS):
            number = splat and prints.splat_of_trial(trial, splat)
            own = Assembler(self._scope, {**tensors, CONSTANT: number})
            own.tensor(tree)
            leaves = {at: self._leaves[name][trial][None] for name, at in own.leaves.items()}
            trials.append(prints.evaluate_all(own.nodes, leaves, 1)[len(own.nodes) - 1][0])
        return np.stack(trials)

    def _conjecture(
        self, left: Tree, right: Tree, regime: int, size: int, is_level: bool
    ) -> Conjecture | None:
        """With the variables named in the order in which they appear."""
        own, tensors, words = variables(left), dict(self._domain.tensors), _words(left)
        if any(x not in words and not is_literal(x) for x in _words(right)):
            return None
        assert isinstance(left, Call)
        if is_level and not _is_tidier(left, right):
            return None
        pools = iter(TENSORS), iter(FLAGS)
        names = {x: next(pools[type_of(tensors[x]).dtype is DType.bool]) for x in own}
        values: dict[str, Any] = {new: tensors[old] for old, new in names.items()}
        if CONSTANT in words:
            assert self._domain.splat is not None
            values[CONSTANT] = prints.splat_in(regime, self._domain.splat)
            if values[CONSTANT] is None:
                return None
        renamed: Any = substitute(left, names)
        return Conjecture(renamed, substitute(right, names), values, regime, size, is_level)

    def _size_of(self, sort: _Sort) -> int:
        return sort.operations + sum(self._costs[x] for x in sort.constants)

    def _add(self, batch: _Batch, values: Array) -> None:
        if self._size_of(batch.sort) < self._size:
            self._held += values.size
            self.is_crowded |= self._held > _MAX_HELD
            self._fresh += [(len(self._batches), values)] * (self._held <= _MAX_HELD)
        self._starts.append(self.count)
        self._batches.append(batch)
        self.count += len(values)

    def _add_leaf(self, word: str, sort: _Sort, trials: Array) -> None:
        values, zero = trials[None], np.zeros(1, np.int64)
        marks = prints.fingerprints(values, sort.type), prints.is_partial(values)
        weights, reads = zero + sort.is_known, zero + self._bits.get(word, 0)
        self._add(_Batch(sort, word, zero, weights, zero, reads, -2, *marks), values)

    def _add_splats(self, type: TensorType) -> None:
        """The constants of a type. One that equals an earlier one is left out."""
        self._types.add(type)
        shape: Any = (prints.TRIALS, *type.shape)
        numbers = {number_in(word, type.dtype): word for word, _ in self._domain.literals[::-1]}
        trials = {
            word: np.broadcast_to(prints.ideal(value.array, type.dtype), shape)
            for word, _ in self._domain.literals
            if (value := number_in(word, type.dtype)) and numbers[value] == word
        }
        if type.dtype is self._domain.splat:
            trials[CONSTANT] = prints.splat_trials(type)
        for word, values in trials.items():
            self._add_leaf(word, _Sort(type, 0, frozenset([word]), True, True, False), values)

    def _keep(self) -> None:
        """Let the newest terms be operands, but for those that a rule would rewrite."""
        for at, _ in list(self._fresh):
            if (type := self._batches[at].sort.type) not in self._types:
                self._add_splats(type)
        best, weights = self._best()[:, 0], self._column("weights") // NODE
        kept: dict[_Sort, list[_Stock]] = defaultdict(list)
        for at, values in self._fresh:
            batch, numbers = self._batches[at], self._starts[at] + np.arange(len(values))
            keeps = (weights[best[numbers]] == batch.weights // NODE) | (not batch.sort.operations)
            for place in np.flatnonzero(keeps & (best[numbers] != numbers)):
                if batch.sort.operations:
                    own, other = self._tree(int(numbers[place])), self._tree(best[numbers[place]])
                    keeps[place] = not (batch.sort.is_known or _is_variant(own, other))
            parts = numbers, batch.weights, batch.awkward, batch.reads, values
            kept[batch.sort].append(_Stock(*(x[keeps] for x in parts)))
        self._fresh = []
        for sort, groups in kept.items():
            groups += [self._operands[sort]] if sort in self._operands else []
            whole = _Stock(*map(np.concatenate, zip(*groups, strict=True)))
            if len(whole.numbers):
                self._operands[sort] = whole

    def _recipes(self, level: int) -> Iterator[tuple[Stencil, tuple[_Sort, ...]]]:
        """Each way to make terms of one size. The larger operand comes first, and splats last."""
        alike: dict[object, list[_Sort]] = defaultdict(list)  # In all but their types.
        for sort in sorted(self._operands, key=lambda x: (x.is_splat, -x.operations)):
            alike[sort[1:]].append(sort)
        tuples: list[tuple[list[_Sort], ...]] = [()]

        def size(groups: Sequence[list[_Sort]]) -> int:
            return self._size_of(_joined([x[0] for x in groups], groups[0][0].type))

        for arity in range(1, max((x.arity for x in self._domain.stencils), default=0) + 1):
            grown = ((*old, new) for old in tuples for new in alike.values())
            tuples = [groups for groups in grown if size(groups) <= level]
            fitting = [groups for groups in tuples if size(groups) == level]
            for stencil, groups in itertools.product(self._domain.stencils, fitting):
                if stencil.arity == arity and _admits(stencil, [x[0] for x in groups]):
                    for sorts in itertools.product(*groups):
                        if not stencil.takes_splats or len({x.type.shape for x in sorts}) == 1:
                            yield stencil, sorts

    def _application(self, stencil: Stencil, types: tuple[TensorType, ...]) -> Assembler | None:
        """The nodes of an operation on leaves of these types, unless it is ill-typed."""
        if (stencil, types) not in self._applied:
            names = tuple(f"a{n}" for n in range(len(types)))
            own: Assembler | None = Assembler(self._scope, dict(zip(names, types, strict=True)))
            try:
                assert own is not None
                root = own.tensor(Call(stencil.head, stencil.attributes, names))
                is_small = 0 < int(own.nodes[root].type.elements) <= MAX_ELEMENTS  # type: ignore[arg-type]
                own = own if is_small and own.nodes[root].inputs else None
            except ModelError:
                own = None
            self._applied[stencil, types] = own
        return self._applied[stencil, types]

    def _build(self, stencil: Stencil, sorts: tuple[_Sort, ...]) -> None:
        if (own := self._application(stencil, tuple(x.type for x in sorts))) is None:
            return
        groups, sort = [self._operands[x] for x in sorts], _joined(sorts, own.nodes[-1].type)
        rivals = [x for x in self._rivals.values() if x.type == sort.type]
        is_sought = bool(self._rivals) and self._size_of(sort) == self._size
        if is_sought and not rivals:
            return
        heavy, counts = weigh(own.nodes, len(own.nodes) - 1), [len(x.numbers) for x in groups]
        places = np.stack(np.unravel_index(np.arange(min(math.prod(counts), _MAX_TERMS)), counts))

        def gathered(name: str) -> Array:
            return np.stack([getattr(x, name)[at] for x, at in zip(groups, places, strict=True)])

        operands, reads = gathered("numbers"), np.bitwise_or.reduce(gathered("reads"))
        # An operand that is repeated is computed once.
        firsts = [(operands[:n] != x).all(0) for n, x in enumerate(operands)]
        weights = heavy + (gathered("weights") * firsts).sum(0)
        weights = np.ones_like(weights) if sort.is_known else weights
        awkward = gathered("awkward").sum(0) + (sorts[0].is_splat and not sort.is_splat)
        wanted = np.arange(len(weights))
        if is_sought:
            wins = [(reads == x.reads) & (weights < x.weight) for x in rivals]
            wanted = np.flatnonzero(np.any(wins, axis=0))
        types: list[Any] = [node.type for node in own.nodes]
        step = _CHUNK // (prints.TRIALS * max(x.elements for x in types)) + 1
        for some in (wanted[start : start + step] for start in range(0, len(wanted), step)):
            picked = (x.values[at[some]] for x, at in zip(groups, places, strict=True))
            leaves = {
                own.leaves[f"a{n}"]: x.reshape(-1, *x.shape[2:]) for n, x in enumerate(picked)
            }
            values = prints.evaluate_all(own.nodes, leaves, len(some) * prints.TRIALS)
            last = values[len(own.nodes) - 1].reshape(len(some), prints.TRIALS, *types[-1].shape)
            columns = operands.T[some], weights[some], awkward[some], reads[some]
            marks = prints.fingerprints(last, sort.type), prints.is_partial(last)
            self._add(_Batch(sort, stencil, *columns, precedence(stencil.head), *marks), last)

    def _column(self, name: str) -> Array:
        return np.concatenate([getattr(batch, name) for batch in self._batches])

    def _spread(self, values: Sequence[Any]) -> Array:
        """A value for each batch, as one for each term."""
        return np.repeat(values, [len(batch.weights) for batch in self._batches])

    def _forms(self) -> Array:
        forms = self._spread([batch.form for batch in self._batches])
        return np.asarray(self._column("awkward") * 1000 + forms)

    def _best(self) -> Array:
        """For each term and regime, the first of the lightest terms that agree with it there."""
        order = np.lexsort((self._forms(), self._column("weights")))
        best = np.empty((self.count, prints.REGIMES), np.int64)
        for regime, marks in enumerate(self._column("prints")[order].T):
            _, firsts, classes = np.unique(marks, return_index=True, return_inverse=True)
            best[order, regime] = np.where(marks != 0, order[firsts[classes]], order)
        return best

    def _batch(self, number: int) -> tuple[_Batch, int]:
        at = bisect.bisect_right(self._starts, number) - 1
        return self._batches[at], number - self._starts[at]

    def _tree(self, number: int) -> Tree:
        if number not in self._trees:
            batch, place = self._batch(number)
            if isinstance(stencil := batch.stencil, str):
                return stencil
            operands = tuple(map(self._tree, batch.operands[place].tolist()))
            self._trees[number] = Call(stencil.head, stencil.attributes, operands)
        return self._trees[number]


def precedence(head: str) -> int:
    """Between two operations that serve as well, the one that rules look for has the lesser."""
    return -1 if head in _VIEWS else _PRECEDENCE.get(head, len(_PRECEDENCE))


def _joined(sorts: Sequence[_Sort], type: TensorType) -> _Sort:
    """That of an operation on such operands. A function of the splat and a number is one splat."""
    constants = frozenset[str]().union(*(x.constants for x in sorts))
    is_splat, is_known = all(x.is_splat for x in sorts), all(x.is_known for x in sorts)
    constants = frozenset([CONSTANT]) if is_splat and CONSTANT in constants else constants
    folds = is_known or any(x.folds for x in sorts)
    return _Sort(type, 1 + sum(x.operations for x in sorts), constants, is_splat, is_known, folds)


def _admits(stencil: Stencil, sorts: Sequence[_Sort]) -> bool:
    """Whether a rule could say which type each splat has."""
    typed = sorts[stencil.head == "Where" :]
    if not any(x.is_splat for x in sorts):
        return True
    if not all(x.is_splat for x in sorts):
        is_chosen = stencil.head == "Where" and sorts[0].is_splat
        return stencil.takes_splats and not is_chosen and not all(x.is_splat for x in typed)
    function = FUNCTIONS.get(stencil.head)
    is_plain = bool(function and not function.predicate and typed == sorts)
    has_variable = any(CONSTANT in x.constants for x in sorts)
    return is_plain and has_variable and not any(x.operations for x in sorts)


def _words(tree: Tree) -> Counter[Tree]:
    return Counter(x for x in subtrees(tree) if isinstance(x, str))


def _is_tidier(left: Call, right: Tree) -> bool:
    """Whether a rule between two terms of one weight leads to a usual form, and then stops.

    It respells one operation, or moves a view outward. No other is proposed: commuting or
    regrouping a sum puts all its orders in the e-graph.
    """
    if not isinstance(right, Call) or not _words(right) <= _words(left):
        return False
    if right.head in _VIEWS and left.head not in _VIEWS:
        return True
    if not all(isinstance(x, str) or is_splat(x) for x in left.operands + right.operands):
        return False
    if left.head != right.head:
        return precedence(right.head) < precedence(left.head) or _words(right) != _words(left)
    return is_splat(left.operands[0]) > is_splat(right.operands[0])


def _is_variant(own: Tree, other: Tree) -> bool:
    """Whether a term adds nothing as an operand, beside an equal one of the same weight."""
    if not isinstance(own, Call) or not isinstance(other, Call):
        return True
    is_commuted = own[:2] == other[:2] and own.operands == other.operands[::-1]
    return is_commuted or _is_tidier(own, other)
