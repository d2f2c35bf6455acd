"""Whether two sides keep a promise in one case, by the comparison that `saturant check` makes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.scope import Scope
from saturant.engine.tolerance.estimates import Undefined, needed
from saturant.engine.tolerance.promises import Assignment, RightUndefined, compare
from saturant.graph.dtypes import ANY_FLOATS, FLOATS, Array, DType, Scalar, cast
from saturant.graph.errors import ModelError
from saturant.graph.graph import Node
from saturant.graph.ops import core, named
from saturant.graph.ops.base import require
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.types import TensorType
from saturant.tools.discover.building import Assembler, Values, is_pointwise, type_of
from saturant.tools.discover.fingerprints import (
    TRIALS,
    agree,
    evaluate_all,
    special_values,
    tensor_trials,
)
from saturant.tools.discover.terms import CONSTANT, Tree, variables

#: The combinations of special values for an elementwise rule, without a splat and for each one.
_POINTS, _POINTS_BY_SPLAT = 1000, 150

#: The kinds of operation, and the other operations, that are not taken to round.
_MOVES, _EXACT = ("view", "copy", "constant"), (core.Cast, named.Relu, named.Clip)


@cache
def _grid(dtype: DType) -> Array:
    if dtype not in FLOATS:
        return special_values(dtype)
    real = np.finfo(dtype.numpy)
    more = [0.1, -0.7, 100, 4 / real.eps, real.max, real.min, real.smallest_subnormal]
    return np.concatenate([special_values(dtype), np.array(more, dtype.numpy)])


@cache
def splats(dtype: DType) -> list[Scalar]:
    """What the splat of a rule is tried as: a number on each side of every bound in a guard."""
    more = [-7, -2.75, -1.125, -0.875, -0.375, -0.001, 0.001, 0.375, 0.875, 1.125, 2.75, 7]
    values = [*_grid(dtype), *(x for x in more if dtype in FLOATS or x == int(x))]
    return list(dict.fromkeys(Scalar.of(x, dtype) for x in values))


@lru_cache(256)
def _points(dtypes: tuple[DType, ...], count: int, numbers: tuple[float, ...]) -> list[Array]:
    """A column for each operand: combinations of special values, and then ordinary ones.

    A step may differ at a single value. So if there are `numbers`, those come last, with every
    integer of a byte, or every eighth of a float up to 16.
    """
    rng, grids = np.random.default_rng(0), [_grid(dtype) for dtype in dtypes]
    lengths = [len(x) for x in grids]
    total = math.prod(lengths)
    places = np.unravel_index(rng.choice(total, min(total, count), replace=False), lengths)
    columns = []
    for grid, at, dtype in zip(grids, places, dtypes, strict=True):
        ordinary = tensor_trials(TensorType(dtype, (count // 50,)), rng).ravel()
        lattice = np.arange(-128, 128) / 8 if dtype in FLOATS else np.arange(-128, 128)
        dense = [rng.permutation(lattice) for _ in range(count // 150 * bool(numbers))]
        parts = grid[at], ordinary, np.array(numbers), *dense
        columns.append(np.concatenate([cast(x, dtype) for x in parts]))
    return columns


def _steps(nodes: Sequence[Node]) -> list[int]:
    """The nodes whose result can jump."""

    def jumps(node: Node) -> bool:
        if node.op.name in FUNCTIONS:
            return not FUNCTIONS[node.op.name].continuous
        has_floats = any(nodes[x].type.dtype in ANY_FLOATS for x in node.inputs)
        return has_floats and node.type.dtype not in ANY_FLOATS

    return [at for at, node in enumerate(nodes) if jumps(node)]


def _is_untestable(nodes: Sequence[Node], left: int, right: int) -> bool:
    """Whether one side takes a step on a rounded float, and the other side does not take it.

    Such a rule may be wrong for one input alone, as `sin(x) < 1` is, and no sample would show it.
    """
    rounds: list[bool] = []
    for node in nodes:
        op, function = node.op, FUNCTIONS.get(getattr(node.op, "function", ""))
        is_exact = not function.ulps if function else op.kind in _MOVES or isinstance(op, _EXACT)
        is_float = node.type.dtype in ANY_FLOATS
        rounds.append(is_float and (not is_exact or any(rounds[x] for x in node.inputs)))
    shared = set(needed(nodes, left)).intersection(needed(nodes, right))
    return any(rounds[x] for at in _steps(nodes) if at not in shared for x in nodes[at].inputs)


@lru_cache(1024)
def _trials(type: TensorType, seed: int) -> Array:
    return tensor_trials(type, np.random.default_rng(seed))


class SideBySide:
    """Two sides. A *case* is a value for each of their variables."""

    def __init__(self, left: Tree, right: Tree, scope: Scope, seen: Values) -> None:
        own = Assembler(scope, seen)
        own.sides(left, right)
        self.is_elementwise = all(is_pointwise(node.op) for node in own.nodes)
        self._left, self._right, self._scope, self._names = left, right, scope, variables(left)
        numbers = [x.op.value.value for x in own.nodes if isinstance(x.op, core.Splat)]
        self._numbers = (0.0, *map(float, numbers)) if _steps(own.nodes) else ()
        self._known: dict[object, dict[Scalar | None, bool | None]] = {}

    @np.errstate(all="ignore")
    def keeps(self, promise: str, case: Values) -> bool | None:
        """None if the promise has no say. It is broken where the right side is ill-typed."""
        try:
            if self.is_elementwise:
                return self._at_points(promise, case)
            results = set[bool | None]()
            for result in self._on_tensors(promise, case):
                if result is False:
                    return False
                results.add(result)
        except (ModelError, RightUndefined):
            return False
        return True if True in results else None

    def breaks(self, promise: str, case: Values) -> bool:
        """Whether it does not keep a promise. Beyond elementwise rules, this is a quick guess."""
        if self.is_elementwise or promise == "exact":
            return self.keeps(promise, case) is False
        try:
            own, (left, right) = self._built(case, promise)
        except ModelError:
            return True
        is_slow = any(node.op.name in vocab.DEFINED for node in own.nodes)
        count = TRIALS // 4 if is_slow else TRIALS
        leaves = {at: _trials(own.nodes[at].type, at)[:count] for at in own.leaves.values()}
        values = evaluate_all(own.nodes, leaves, count)
        return not agree(values[left], values[right], is_fast=promise == "fast")

    def _built(self, case: Values, promise: str) -> tuple[Assembler, tuple[int, int]]:
        own = Assembler(self._scope, case)
        left, right = own.sides(self._left, self._right)
        require(not _is_untestable(own.nodes, left, right), "no sample can test it")
        is_step = left in _steps(own.nodes) or own.nodes[left].type.dtype is DType.bool
        require(promise != "fast" or not is_step, "a step's result is right or far off")
        return own, (left, right)

    def _at_points(self, promise: str, case: Values) -> bool | None:
        """The splat is a tensor here, so that one comparison serves all its values."""
        splat = case.get(CONSTANT)
        others = {name: x for name, x in case.items() if name != CONSTANT}
        key = promise, splat and splat.dtype, *others.values()
        if splat not in self._known.get(key, ()):
            numbers = [*dict.fromkeys([splat, *splats(splat.dtype)])] if splat else [None]
            dtypes = {name: type_of(case[name]).dtype for name in self._names}
            points = _points(
                tuple(dtypes.values()), _POINTS_BY_SPLAT if splat else _POINTS, self._numbers
            )
            columns = {x: np.tile(p, len(numbers)) for x, p in zip(dtypes, points, strict=True)}
            if splat:
                columns[CONSTANT] = np.repeat([x.array for x in numbers if x], len(points[0]))
                dtypes[CONSTANT] = splat.dtype
            count = len(points[0]) * len(numbers)
            types = {name: TensorType(dtype, (count,)) for name, dtype in dtypes.items()}
            own, sides = self._built({**others, **types}, promise)
            leaves = {at: columns[name] for name, at in own.leaves.items()}
            found = compare(own.nodes, *sides, Assignment(leaves, {}, count), promise)
            wrong, decided = (
                np.asarray(np.broadcast_to(x, count).reshape(len(numbers), -1).any(1))
                for x in (found.wrong, found.decided)
            )
            results = zip(numbers, wrong, decided, strict=True)
            self._known[key] = {x: False if no else True if yes else None for x, no, yes in results}
        return self._known[key][splat]

    def _on_tensors(self, promise: str, case: Values) -> Iterator[bool | None]:
        own, sides = self._built(case, promise)
        types = {at: own.nodes[at].type for at in own.leaves.values()}
        trials = {at: cast(_trials(type, at), type.dtype) for at, type in types.items()}
        has_floats = any(node.type.dtype in ANY_FLOATS for node in own.nodes)
        for trial in (2, 0, 1 if promise == "exact" else 3)[: 2 + has_floats]:
            leaves = {at: np.asarray(x[trial]) for at, x in trials.items()}
            try:
                found = compare(own.nodes, *sides, Assignment(leaves), promise)
            except Undefined:
                continue
            is_decided = found.decided.any() or not found.left.size
            yield False if found.wrong.any() else True if is_decided else None
