"""Programs that are drawn from a seed alone, so that a check repeats wherever it runs."""

from __future__ import annotations

import copy
import math
import random
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from hypothesis import strategies as st

from saturant.engine.tolerance.estimates import Estimate
from saturant.graph.dtypes import FLOATS, SIGNED, Array, DType
from saturant.graph.errors import InputError, ModelError
from saturant.graph.sizes.expr import Shape, Size, evaluate, evaluate_shape, symbol, symbols_of
from saturant.tools.generate import arrays
from saturant.tools.generate.draft import Draft, Run, Unpredictable

_T = TypeVar("_T")

_FIRST_ELEMENTS = 1500
_TRIES = 8

_Maker: TypeAlias = Callable[[int, Shape], Array]

Motif: TypeAlias = Callable[["SeededDraft", int], int]
"""Takes a tensor, and returns one that uses it."""


class SeededDraft(Draft):
    """A draft for the steps of `generate.motifs`, whose every choice comes from `rng`."""

    def __init__(self, rng: random.Random, special: bool) -> None:
        self.rng = rng
        names = rng.choice([(), (), ("n",), ("n", "m")])
        bindings = [
            {name: rng.choice((*arrays.SIZES, 0, 1)) for name in names}
            for _ in range(3 if names else 1)
        ]
        super().__init__(cast(st.DrawFn, self._sample), bindings, special)
        self.wanted_sizes: list[int] = []
        """Sizes that a rule mentions, which are drawn often."""
        self.words: frozenset[str] = frozenset()
        """Those of the rule for which the present step is drawn."""
        self.outputs: list[int] = []
        """Tensors that must be outputs even if something uses them."""
        self.has_infinities = False
        """Whether a mask may leave some, in a program that is otherwise well conditioned."""
        self._makers: dict[str, _Maker] = {}

    def variable(self, dtype: DType, shape: Shape, values: _Maker | None = None) -> int:
        maker = values or (lambda _, sizes: self._array(dtype, evaluate_shape(sizes, {})))
        self._makers[f"x{len(self.feeds)}"] = maker
        own = tuple(1 if symbols_of(size) & self.counted else size for size in shape)
        return self.broadcast(super().variable(dtype, own, maker), shape)

    def runs(self, outputs: Sequence[int], symbols: Sequence[str], count: int) -> list[Run]:
        """Up to so many runs whose inputs all differ, with each set of sizes in turn."""
        distinct = {tuple(map(sizes.get, symbols)): i for i, sizes in enumerate(self.bindings)}
        found = [self.run(outputs, binding) for binding in distinct.values()]
        for turn in range(count - len(found)):
            with suppress(Unpredictable, InputError):
                binding = [*distinct.values()][turn % len(distinct)]
                found.append(self._redrawn(binding, outputs).run(outputs, 0))
        keys = (tuple((x.shape, x.tobytes()) for x in run.feeds.values()) for run in found)
        return list(dict(zip(keys, found, strict=True)).values())

    def _redrawn(self, binding: int, outputs: Sequence[int]) -> SeededDraft:
        """The same program with one set of sizes, on new inputs."""
        other = copy.copy(self)
        other.bindings, other.ranges = [dict(self.bindings[binding])], {}
        other.feeds = {
            name: [self._makers[name](binding, values[binding].shape)]
            for name, values in self.feeds.items()
        }
        for count in self._counts.values():
            other._learn(count.name, count.node)
        for check in self._checks.values():
            left, right = (evaluate(x, other.bindings[0]) for x in (check.left, check.right))
            if left != right if check.equal else left > right:
                raise Unpredictable
        for y in outputs:
            other.settle(y)
        return other

    @property
    def counted(self) -> set[str]:
        return {count.name for count in self._counts.values()}

    def count(self, node: int, typical: Size, key: Hashable = None) -> Size:
        self.settle(node)
        size = super().count(node, typical, key)
        self._learn(min(symbols_of(size)), node)
        return size

    def _learn(self, name: str, node: int) -> None:
        """Give a count its value in each binding."""
        self.settle(node)
        pairs = zip(self.bindings, self.ranges[node], strict=True)
        self.bindings = [{**sizes, name: int(x.value.flat[-1])} for sizes, x in pairs]

    def _require_comparable(self, x: Estimate) -> None:
        if self.has_infinities:
            x = x._replace(value=np.where(np.isinf(x.value), 0, x.value))
        super()._require_comparable(x)

    def _sample(self, strategy: Any) -> Any:
        """The steps draw only from `sampled_from`."""
        return self.rng.choice(getattr(strategy, "wrapped_strategy", strategy).elements)

    def names(self, words: str) -> bool:
        """Whether that rule has all of some words."""
        return self.words.issuperset(words.split())

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.rng.getrandbits(32))

    def between(self, low: int, high: int) -> int:
        return self.rng.randint(low, high)

    def shuffled(self, items: Sequence[_T]) -> list[_T]:
        return self.rng.sample(list(items), len(items))

    def extent(self) -> Size:
        if self.wanted_sizes and self.chance(3):
            return self.choose(self.wanted_sizes)
        return super().extent()

    def require_equal(self, a: Size, b: Size) -> Size:
        if self.sizes((a,)) != self.sizes((b,)):
            raise Unpredictable
        return super().require_equal(a, b)

    def start(self, dtype: DType) -> int:
        """The first input, which brings in the symbols."""
        while True:
            shape = [self.extent() for _ in range(self.choose([2, 2, 2, 2, 3, 3, 3, 1, 4, 0]))]
            for name, axis in zip(self.bindings[0], self.shuffled(range(len(shape))), strict=False):
                shape[axis] = symbol(name)
            counts = (math.prod(n or 1 for n in sizes) for sizes in self.sizes(tuple(shape)))
            if max(counts) <= max([_FIRST_ELEMENTS, *self.wanted_sizes]):
                break
        self._symbols = [size for size in shape if not isinstance(size, int)]
        self.results.append(self.variable(dtype, tuple(shape)))
        self.settle(self.results[0])
        return self.results[0]

    def extend(self, step: Motif, x: int) -> int:
        """A step's result, or `x` if it keeps coming out ill-typed, too large or too uncertain."""
        for _ in range(_TRIES):
            outputs = len(self.outputs)
            try:
                result = step(self, x)
                for tensor in (result, *self.outputs[outputs:]):
                    self.settle(tensor)
            except (Unpredictable, ModelError, InputError):
                del self.outputs[outputs:]
            else:
                self.results += [result] * (result not in self.results)
                return result
        return x

    def _array(self, dtype: DType, shape: tuple[int, ...]) -> Array:
        rng, count = self.generator(), math.prod(shape)
        if dtype in FLOATS:
            values = rng.standard_normal(count).astype(dtype.numpy)
        else:
            high = 2 if dtype is DType.bool else 10
            values = rng.integers(-9 * (dtype in SIGNED), high, count).astype(dtype.numpy)
        if self.special:
            places = rng.permutation(count)[: self.choose([0, 0, 1, 3, 8])]
            values[places] = rng.choice(arrays.special_values(dtype), len(places))
        return values.reshape(shape)
