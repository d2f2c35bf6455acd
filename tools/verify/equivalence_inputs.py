"""The arguments that `assert_equivalent` draws, simplifies and shows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
from hypothesis import strategies as st

from saturant.driver.measure.lengths import random_lengths
from saturant.driver.sources import Arguments, split_inputs
from saturant.frontends.numpy import Jagged, Spec, trees
from saturant.frontends.numpy.jagged import from_foreign
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import InputError
from saturant.graph.tasks.pytorch import array_of, is_tensor
from saturant.tools.generate.arrays import special_values

#: The sizes of a symbolic dimension, which shrinks toward the first.
_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 31, 33, 0)
_SEED_BITS = 12
_SIMPLIFYING_STEPS = 300


def _numbers(bits: int) -> st.SearchStrategy[int]:
    """Hypothesis mixes the constants of loaded modules into integers, but not into booleans."""
    digits = st.tuples(*[st.booleans()] * bits)
    return digits.map(lambda flags: sum(flag << at for at, flag in enumerate(reversed(flags))))


def _is_example(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biuf"


def _native(path: str, leaf: Any) -> Any:
    """PyTorch's and Arrow's examples as NumPy's."""
    return array_of(leaf) if is_tensor(leaf) else from_foreign(leaf, path)


class Inputs:
    """The arguments that a nest of example arrays, `Spec`s and strategies stands for."""

    def __init__(self, inputs: Any, pinned: Mapping[str, int], special: bool) -> None:
        if inputs is None:
            raise InputError("inputs must be a tuple or a dict of arrays, Specs or strategies")
        self._pinned, self._special = pinned, special
        nest = inputs if isinstance(inputs, st.SearchStrategy) else split_inputs(inputs)
        self._nest = trees.map_leaves(_native, nest, "")
        self.leaves = dict(trees.leaves(self._nest, ""))
        kinds = self.leaves.values()
        has_strategy = any(isinstance(leaf, st.SearchStrategy) for leaf in kinds)
        self.template: Arguments | None = None if has_strategy else self._nest
        """What a function is traced on, if one trace serves every draw."""
        self.example = None if any(isinstance(leaf, Spec) for leaf in kinds) else self.template
        """The arguments that were given, if all were."""

    def strategy(self) -> st.SearchStrategy[Arguments]:
        if isinstance(self._nest, st.SearchStrategy):
            return self._nest.map(lambda inputs: split_inputs(inputs) or ((), {}))
        specs = [leaf for leaf in self.leaves.values() if isinstance(leaf, Spec)]
        names = dict.fromkeys(n for spec in specs for n in spec.shape if isinstance(n, str))

        @st.composite
        def arguments(draw: st.DrawFn) -> Any:
            sizes = {name: _SIZES[draw(_numbers(4))] for name in names} | dict(self._pinned)
            random = np.random.default_rng(draw(_numbers(_SEED_BITS)))

            rows: dict[Any, Array] = {}

            def column(path: str, leaf: Jagged) -> Jagged:
                """Columns whose examples have equal lengths keep them equal."""
                values, lengths = fill(path, leaf.values), fill(path, leaf.lengths)
                given = leaf.lengths
                key = len(values), given if isinstance(given, Spec) else (*given.tolist(),)
                rows.setdefault(key, random_lengths(len(lengths), len(values), random))
                return cast(Jagged, trees.refilled(leaf, (values, rows[key].astype(lengths.dtype))))

            def fill(path: str, leaf: Any) -> Any:
                if isinstance(leaf, Jagged):
                    return column(path, leaf)
                if isinstance(leaf, st.SearchStrategy):
                    return draw(leaf)
                if not (isinstance(leaf, Spec) or _is_example(leaf)):
                    return leaf
                shape = tuple(sizes[n] if isinstance(n, str) else n for n in leaf.shape)
                array = self._array(leaf, shape, random)
                return array[()] if isinstance(leaf, np.generic) else array

            return trees.map_leaves(fill, self._nest, "", whole=True)

        return arguments()

    def _array(self, leaf: Any, shape: tuple[int, ...], random: np.random.Generator) -> Array:
        dtype = leaf.dtype
        if dtype.kind == "b":
            return np.asarray(random.random(shape) < 0.5)
        if dtype.kind == "f":
            values = random.standard_normal(shape) * random.choice([1, 1, 4, 0.25])
            has_ties = random.random() < 0.3
            array = np.asarray(np.rint(values * 4) / 4 + 0.0 if has_ties else values, dtype)
        else:
            native = dtype.newbyteorder("=")
            array = np.asarray(random.integers(*_range(leaf), shape, native, endpoint=True), dtype)
        if self._special and (dtype.kind == "f" or isinstance(leaf, Spec)):
            places = random.random(shape) < random.choice([0, 0.1, 0.5, 1])
            array[places] = random.choice(special_values(DType.of(dtype)), places.sum())
        return array


def _range(leaf: Any) -> tuple[int, int]:
    """The least and the greatest integer that may stand in an example or a `Spec`."""
    if isinstance(leaf, Spec) or not leaf.size:
        return -9 * (leaf.dtype.kind == "i"), 9
    return int(leaf.min()), int(leaf.max())


def simplify(space: Inputs, arguments: Arguments, fails: Callable[[Arguments], str]) -> Arguments:
    """Make runs of elements plainer for as long as it still fails. What a strategy drew stays."""
    arrays = {
        path: x.copy()
        for path, x in trees.leaves(arguments, "")
        if isinstance(x, np.ndarray) and _is_example(x)
        if isinstance(space.leaves.get(path), Spec | np.ndarray)
    }
    simplest: Arguments = trees.map_leaves(lambda path, x: arrays.get(path, x), arguments, "")
    for path, array in arrays.items():
        flat, steps = array.reshape(-1), _SIMPLIFYING_STEPS // len(arrays)
        for plainer in _simplifiers(space.leaves[path]):
            runs = [(0, flat.size)]
            while runs and steps:
                start, stop = runs.pop(0)
                before = flat[start:stop].copy()
                flat[start:stop] = plainer(before)
                if flat[start:stop].tobytes() == before.tobytes():
                    continue
                steps -= 1
                if not fails(simplest):
                    flat[start:stop], middle = before, (start + stop) // 2
                    runs += [(start, middle), (middle, stop)] * (middle > start)
    return simplest


def _simplifiers(leaf: Any) -> Iterator[Callable[[Array], Any]]:
    if leaf.dtype.kind in "iu":
        low, high = _range(leaf)
        yield lambda x: min(max(0, low), high)
        return
    yield lambda x: 0
    if leaf.dtype.kind == "f":
        yield lambda x: np.where(x == 0, x, 1)
        yield np.rint


def show(arguments: Arguments) -> Iterator[str]:
    """A line or more for each argument."""
    args, kwargs = arguments
    named = [*((f"inputs[{at}]", x) for at, x in enumerate(args)), *kwargs.items()]
    with np.printoptions(threshold=100, linewidth=100, floatmode="unique"):
        for name, argument in named:
            for path, leaf in trees.leaves(argument, name):
                yield f"{path} = {leaf!r}"
