"""The inputs on which a program is verified, with the reference's results."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from saturant.backends.binding import Binder
from saturant.driver.measure.comparison import Reference
from saturant.driver.measure.lengths import sample_lengths
from saturant.driver.measure.samples import index_limits, sample_inputs, with_seed
from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import interpret
from saturant.graph.tasks.pytorch import on_host

#: Sizes that leave a remainder in a vector and in a tile.
_SIZES = (2, 5, 19, 3, 33, 7, 13)
_SIZE_ATTEMPTS = 20
_SCALES = (1, 1, 8)


class Trial:
    """Raises `InputError` if the program does not take the arrays."""

    def __init__(self, graph: Graph, arrays: Sequence[Any], is_given: bool) -> None:
        self.inputs, binding = Binder(graph).bind(with_seed(graph, list(map(on_host, arrays))))
        self.symbols = binding.symbols
        self.is_given = is_given
        interpret(graph, graph.roots[len(graph.outputs) :], self.inputs, self.symbols)
        self.reference = self.evaluate(graph, [port.node for port in graph.outputs])

    def evaluate(self, graph: Graph, roots: Sequence[int]) -> Reference:
        """Values of any graph that takes these inputs."""
        return Reference(graph, roots, self.inputs, self.symbols)

    @property
    def finite_share(self) -> float:
        """The least share of any output that is finite. NaN on both sides shows nothing."""
        return min(
            (float(np.isfinite(x).mean()) for x in self.reference.values if x.size), default=1
        )


def generated(graph: Graph, example: Mapping[str, int], number: int) -> Trial:
    """The trial with this number. The first is at the example sizes, and the others vary them."""
    problem = None
    for sizes in _sizes(example, number):
        trials = []
        for arrays in _inputs(graph, sizes, number):
            try:
                trials.append(Trial(graph, arrays, is_given=False))
            except InputError as error:
                problem = error
                continue
            if trials[-1].finite_share >= 0.5:
                return trials[-1]
        if trials:
            return max(trials, key=lambda trial: trial.finite_share)
    raise InputError(f"no inputs could be generated, so give some: {problem}")


def _sizes(example: Mapping[str, int], number: int) -> Iterator[Mapping[str, int]]:
    """Sizes to try until the program takes some. Later ones keep more of the example's."""
    random = np.random.default_rng(number)
    for attempt in range(_SIZE_ATTEMPTS if number and example else 0):
        # Every other attempt gives all dimensions one size, for programs that need them equal.
        drawn = (
            _SIZES[n % len(_SIZES)] for n in itertools.count(number + attempt, 1 - attempt % 2)
        )
        kept = attempt / _SIZE_ATTEMPTS
        yield {name: n if random.random() < kept else next(drawn) for name, n in example.items()}
    yield example


def _inputs(graph: Graph, sizes: Mapping[str, int], number: int) -> Iterator[list[Array]]:
    """Inputs that are tamer each time: the first may be outside the program's domain."""
    samples = sample_inputs(graph, sizes, seed=number)
    indices = {*index_limits(graph, sizes), *sample_lengths(graph, sizes, number)}
    styles = (_numbers, _mask, _ones)[number % 2 :]
    for is_positive, style in itertools.product((False, True), styles):
        random, arrays = np.random.default_rng([number, 1]), []
        for port in graph.arguments:
            x = samples[port.name]
            if port.node not in indices and x.dtype.kind == "f":
                x = np.abs(x) / 4 if is_positive else x * _SCALES[number % len(_SCALES)]
            elif port.node not in indices:
                x = style(x, random)
            arrays.append(np.asarray(x, samples[port.name].dtype))
        yield arrays


def _numbers(x: Array, random: np.random.Generator) -> Array:
    low, high = {"i": (-20, 21), "u": (0, 41), "b": (0, 2)}[x.dtype.kind]
    return np.asarray(random.integers(low, high, x.shape))


def _mask(x: Array, random: np.random.Generator) -> Array:
    """Rows of ones that end in zeros, as where sentences are padded."""
    if not (x.ndim and x.size):
        return x
    lengths = random.integers(1, x.shape[-1] + 1, (*x.shape[:-1], 1))
    return np.asarray(np.arange(x.shape[-1]) < lengths)


def _ones(x: Array, random: np.random.Generator) -> Array:
    return x
