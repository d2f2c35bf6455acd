"""The sizes, dtypes and scalars of one instance.

An instance takes all its sizes from a short list. Sizes therefore coincide often, which meets
guards that compare them and makes matrices square.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from saturant.engine.language.model import ConstantTerm, RuleAtom, Sort
from saturant.graph.dtypes import COMPUTED, DType, Scalar
from saturant.graph.ops import jagged, lists
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Shape, Size, Symbol, as_atom, symbol
from saturant.graph.types import TensorType
from saturant.tools.check.instances.choices import Choices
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

_RANKS = (0, 1, 2, 2, 3, 2, 3, 4)
_DTYPES = (*[DType.f32] * 5, *[DType.f64] * 4, DType.i32, DType.i64, *COMPUTED)

#: The elements of a tensor, unless the rule's own numbers ask for more, and the most that they can.
_USUAL_ELEMENTS, MAX_ELEMENTS = 1500, 1 << 21

_SCALAR_HELPERS = ("scalar", "number", "splat-value")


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
    """The numbers that it mentions, around which its behaviour may change."""
    lengths: tuple[int, ...]
    """Those that may be compared with sizes."""
    casts: bool
    ragged: bool
    columns: bool
    words: bool = False

    @classmethod
    def of(cls, atoms: Iterable[RuleAtom], ragged: bool) -> Theme:
        atoms = list(atoms)
        found = [
            (term.value, atom.symbol.name in _SCALAR_HELPERS)
            for atom in atoms
            for term in atom.terms
            if isinstance(term, ConstantTerm) and term.sort is Sort.Number
        ]
        lengths = (n for n, scalar in found if not scalar and isinstance(n, int))
        return cls(
            numbers=tuple(dict.fromkeys(number for number, _ in found)),
            lengths=tuple(dict.fromkeys(n for n in lengths if 4 < n <= MAX_ELEMENTS // 2)),
            casts=any(atom.symbol.name in ("cast-dtype", "is-cast") for atom in atoms),
            ragged=ragged,
            columns=any(map(_is_about_columns, atoms)),
            words=any(atom.symbol.name == "has-dot-products" for atom in atoms),
        )

    @cached_property
    def max_elements(self) -> int:
        usual = _USUAL_ELEMENTS * (16 if self.ragged else 1)
        return min(max([usual, *(4 * n * n for n in self.lengths)]), MAX_ELEMENTS)

    @cached_property
    def sizes(self) -> Sequence[tuple[Size, ...]]:
        if self.words:
            return _RAGGED_WORDS if self.ragged else _WORDS
        around = [
            sizes
            for n in self.lengths
            for sizes in ((n, 2), (n + 1, n - 1, 1), (2 * n, n, 1), (math.isqrt(n) + 1, 2))
        ]
        return [*_SIZES, *around, *(_RAGGED * 3 if self.ragged else ())]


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
        self._sizes = choices.pick(theme.sizes)

    @property
    def wants_casts(self) -> bool:
        """Whether a function that is still open should be a cast, this time."""
        return self._theme.casts and not self.chance(4)

    def size(self) -> Size:
        return self.count() if self._theme.columns and self.chance(5) else self.rows()

    def rows(self) -> Size:
        """A size that does not depend on data."""
        return self.pick(self._sizes)

    def count(self) -> Size:
        """A symbol that no other tensor has yet."""
        return symbol(f"{_COUNT}{self._choices.name()}")

    def shape(self, rank: int | None = None) -> Shape:
        if self._theme.columns and rank is None and not self.chance(4):
            return (self.rows() if self.chance(3) else self.count(),)
        return tuple(self.size() for _ in range(self.pick(_RANKS) if rank is None else rank))

    def order(self, rank: int) -> Sequence[int]:
        """An order of axes. It is often the transpose of a batch of matrices."""
        if rank >= 2 and not self.chance(2):
            return [*range(rank - 2), rank - 1, rank - 2]
        return self.shuffled(range(rank))

    def dtype(self, among: Collection[DType]) -> DType:
        require(bool(among), "no dtype fits")
        return self.pick([dtype for dtype in _DTYPES if dtype in among] or list(among))

    def scalar(self, dtype: DType) -> Scalar:
        return self.pick(_scalars(dtype, self._theme.numbers))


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
