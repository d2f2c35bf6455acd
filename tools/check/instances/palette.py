"""The sizes, dtypes and scalars of one instance.

An instance takes all its sizes from a short list. Sizes therefore coincide often, which meets
guards that compare them and makes matrices square. Each is also a dial, which a pin can set apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from saturant.engine.language.model import RuleAtom, Sort
from saturant.engine.tolerance.definitions import value_of
from saturant.graph.dtypes import COMPUTED, DType, Scalar
from saturant.graph.ops import jagged, lists
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Shape, Size, Symbol, as_atom, symbol
from saturant.graph.types import TensorType
from saturant.tools.check.instances.branches import numbers_of
from saturant.tools.check.instances.choices import Choices, Pins
from saturant.tools.check.instances.samples import grid, near

SYMBOLS = ("n", "m")
_N, _M = map(symbol, SYMBOLS)

#: How the symbols that count a column's values begin. Their values depend on data.
_COUNT = "count"

_SIZES: tuple[tuple[Size, ...], ...] = (
    (1, 2),
    (2,),
    (2, 3),
    (1, 2, 3),
    (3,),
    (2, 3, 4),
    (2, 4, 6, 1),
    (1,),
    (2, 3, 4, 5, 1),
    (2, 0, 1, 3),
    (2, _N, 1),
    (_N, _M, 3, 1),
)

#: On both sides of a vector and of a register tile.
_RAGGED: tuple[tuple[Size, ...], ...] = ((7, 17, 3), (13, 33, 2), (19, 5, 70, 1), (17, _N, 7))

#: Sizes that fill whole words of narrow operands, and the same around a register tile.
_WORDS: tuple[tuple[Size, ...], ...] = ((4,), (4, 2), (2, 4, 8, 1), (4, 3, 2))
_RAGGED_WORDS: tuple[tuple[Size, ...], ...] = ((20, 7, 2), (68, 3, 4), (4, 2))

_RANKS, MAX_RANK = (0, 1, 2, 2, 3, 2, 3, 4, 2, 5, 1, 3, 6), 8

#: From this rank on, sizes are at most 3.
_HIGH_RANK = 5
_DTYPES = (*[DType.f32] * 5, *[DType.f64] * 4, DType.i32, DType.i64, *COMPUTED)

#: The elements of a tensor, unless pins ask for more, and the most that they do as a rule.
_USUAL_ELEMENTS, MAX_ELEMENTS = 1500, 1 << 21

#: Pins that split each concatenation in the middle, so that none of many parts is empty.
EVEN: Pins = {"split": 0.5}


class Typical(dict[str, int]):
    """Values for the symbols, with a guess at any count."""

    def __missing__(self, name: str) -> int:
        return 12


def is_count(size: Size) -> bool:
    atom = as_atom(size)
    return isinstance(atom, Symbol) and atom.name.startswith(_COUNT)


def _is_about_columns(atom: RuleAtom) -> bool:
    name = atom.symbol.name
    return name in vars(jagged) | vars(lists) and name not in ("Scan", "Search", "Stored")


@dataclass(frozen=True)
class Theme:
    """What a rule's text suggests for its instances."""

    numbers: tuple[float, ...]
    """The numbers that it mentions or computes, around which its behaviour may change."""
    ranks: tuple[int, ...]
    casts: bool
    names_dtypes: bool
    ragged: bool
    columns: bool
    words: bool

    @classmethod
    def of(cls, atoms: Sequence[RuleAtom], ragged: bool) -> Theme:
        numbers, names = numbers_of(atoms), {atom.symbol.name for atom in atoms}
        high = (n for n in range(max(_RANKS) + 1, MAX_RANK + 1) if {n - 1, n} & {*numbers})
        terms = [term for atom in atoms for term in atom.terms]
        return cls(
            numbers=tuple(numbers),
            ranks=(*_RANKS, *(high if names & {"rank", "length"} else ())),
            casts=bool(names & {"cast-dtype", "is-cast"}),
            names_dtypes="cast-to" in names
            or any(x.sort is Sort.Function and isinstance(value_of(x, {}), DType) for x in terms),
            ragged=ragged,
            columns=any(map(_is_about_columns, atoms)),
            words="has-dot-products" in names,
        )

    @property
    def lengths(self) -> list[int]:
        """The numbers that may be compared with sizes, and are beyond the usual ones."""
        return [n for n in self.numbers if isinstance(n, int) and 4 < n < MAX_ELEMENTS]

    def max_elements(self, pins: Pins) -> int:
        usual = _USUAL_ELEMENTS * (16 if self.ragged else 1)
        pinned = [n for n in pins.values() if type(n) is int and n > _HIGH_RANK + 1]
        return max([min(max(usual, 32 * math.prod(pinned)), MAX_ELEMENTS), *pinned])

    @cached_property
    def sizes(self) -> Sequence[tuple[Size, ...]]:
        if self.words:
            return _RAGGED_WORDS if self.ragged else _WORDS
        return [*_SIZES, *(_RAGGED * 3 if self.ragged else ())]


@lru_cache(256)
def _scalars(dtype: DType, numbers: tuple[float, ...]) -> Sequence[Scalar]:
    values = [*grid(dtype), *near(numbers, dtype)]
    plain = [*grid(dtype)[:8], *near((2, 4, 8), dtype, exactly=True)]
    return [Scalar.of(value, dtype) for value in (*plain, *values)]


class Palette:
    """Draws the parts of types and attributes."""

    def __init__(self, choices: Choices, theme: Theme) -> None:
        choices.begin("sizes")
        self._choices, self._theme = choices, theme
        self.pick, self.chance, self.shuffled = choices.pick, choices.chance, choices.shuffled
        self.dial = choices.dial
        self._sizes = choices.dial("sizes", choices.pick(theme.sizes))

    @property
    def wants_casts(self) -> bool:
        """Whether a function that is still open should be a cast, this time."""
        return self._theme.casts and not self.chance(4)

    def size(self, is_of_shape: bool = False) -> Size:
        return self.count() if self._theme.columns and self.chance(5) else self.rows(is_of_shape)

    def rows(self, is_of_shape: bool = False, most: int = MAX_ELEMENTS) -> Size:
        """A size that does not depend on data."""
        drawn = self.pick(self._sizes)
        drawn = min(drawn, most) if isinstance(drawn, int) else drawn
        size: Size = self.dial("size", drawn, is_of_shape)
        return size

    def margin(self) -> Size:
        """How many elements lie beside a part of an axis."""
        size: Size = self.dial("size", self.pick((0, 1, 0, 2, self.pick(self._sizes))))
        return size

    def step(self, *options: int) -> int:
        """A stride, a window's size, a width of padding or the like. A pin sets its magnitude."""
        drawn = self.pick(options)
        magnitude: int = max(self.dial("step", abs(drawn)), min(map(abs, options)))
        return -magnitude if drawn < 0 else magnitude

    def rank(self, *options: int) -> int:
        rank: int = self.dial("rank", self.pick(options or self._theme.ranks))
        require(rank >= min(options, default=0), "the rank is too low")
        return rank

    def axis(self, among: Sequence[int]) -> int:
        require(bool(among), "there is no axis")
        drawn = self.pick(among)
        return axis if (axis := self.dial("axis", drawn)) in among else drawn

    def function(self, among: Sequence[Any]) -> Any:
        drawn = self.pick(among)
        return function if (function := self.dial("function", drawn)) in among else drawn

    def count(self) -> Size:
        """A symbol that no other tensor has yet."""
        return symbol(f"{_COUNT}{self._choices.name()}")

    def shape(self, rank: int | None = None) -> Shape:
        if self._theme.columns and rank is None and not self.chance(4):
            return (self.rows() if self.chance(3) else self.count(),)
        rank = self.rank() if rank is None else rank
        return tuple(
            self.rows(True, 3) if rank >= _HIGH_RANK else self.size(True) for _ in range(rank)
        )

    def order(self, rank: int) -> Sequence[int]:
        """An order of axes. It is often the transpose of a batch of matrices."""
        cycles = self.dial("cycles", None)
        if cycles is None and rank >= 2 and not self.chance(2):
            return [*range(rank - 2), rank - 1, rank - 2]
        axes, order = self.shuffled(range(rank)), list(range(rank))
        if cycles is None or sum(cycles) > rank:
            return axes
        for length in cycles:
            cycle, axes = axes[:length], axes[length:]
            for axis, source in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
                order[axis] = source
        return order

    def dtype(self, among: Collection[DType]) -> DType:
        require(bool(among), "no dtype fits")
        drawn = self.pick([dtype for dtype in _DTYPES if dtype in among] or list(among))
        return dtype if (dtype := self.dial("dtype", drawn)) in among else drawn

    def scalar(self, dtype: DType) -> Scalar:
        value = self.dial("scalar", self.pick(_scalars(dtype, self._theme.numbers)))
        return value if isinstance(value, Scalar) else Scalar.of(value, dtype)


Arguments: TypeAlias = Sequence[Any]
"""A constructor's attributes, and then its operands' types."""


@dataclass(frozen=True)
class PatternRequest:
    """A pattern to fill in."""

    result: TensorType
    known: Arguments
    """None for each argument that is still open."""
    free: bool
    """Whether `result` is only a suggestion, because nothing uses the tensor."""
    dtypes: Sequence[frozenset[DType]]
    """What each operand may be."""

    def shaped(self, shape: Sequence[Size]) -> TensorType:
        return TensorType(self.result.dtype, tuple(shape))

    def given(self, position: int, otherwise: Callable[[], Any]) -> Any:
        return otherwise() if self.known[position] is None else self.known[position]
