"""Plain values as the integers that egglog holds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

_FIRST_ID = 1 << 62


class Interner:
    """A small integer stands for itself, so `min` and `max` merge. Anything else is numbered."""

    def __init__(self) -> None:
        self._ids: dict[Any, int] = {}
        self._values: list[Any] = []
        self._numbered: dict[int, Any] = {}

    def encode(self, value: Any) -> int:
        if type(value) is int and -_FIRST_ID < value < _FIRST_ID:
            return value
        number = self._ids.setdefault(_key(value), _FIRST_ID + len(self._values))
        if number == _FIRST_ID + len(self._values):
            self._values.append(value)
        return number

    def decode(self, number: int) -> Any:
        return self._values[number - _FIRST_ID] if number >= _FIRST_ID else number

    def decoded(self, rows: Iterable[tuple[int, ...]]) -> list[tuple[Any, ...]]:
        """Many rows of numbers at once."""
        if len(self._numbered) < len(self._values):
            self._numbered = dict(enumerate(self._values, _FIRST_ID))
        find = self._numbered.get
        return [tuple(map(find, row, row)) for row in rows]

    def only(self, numbers: Iterable[int]) -> Interner:
        """A copy that has forgotten all values but those with some numbers."""
        kept, values = Interner(), {n: self.decode(n) for n in numbers if n >= _FIRST_ID}
        kept._ids = {_key(value): number for number, value in values.items()}
        kept._values = list(map(values.get, range(_FIRST_ID, max(values, default=0) + 1)))
        return kept


def _key(value: Any) -> Any:
    return (float, repr(value)) if isinstance(value, float) else value
