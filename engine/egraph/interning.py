"""Plain values as the integers that egglog holds."""

from __future__ import annotations

from typing import Any

_FIRST_ID = 1 << 62


class Interner:
    """A small integer stands for itself, so `min` and `max` merge. Anything else is numbered."""

    def __init__(self) -> None:
        self._ids: dict[Any, int] = {}
        self._values: list[Any] = []

    def encode(self, value: Any) -> int:
        if type(value) is int and -_FIRST_ID < value < _FIRST_ID:
            return value
        key = (float, repr(value)) if isinstance(value, float) else value
        number = self._ids.setdefault(key, _FIRST_ID + len(self._values))
        if number == _FIRST_ID + len(self._values):
            self._values.append(value)
        return number

    def decode(self, number: int) -> Any:
        return self._values[number - _FIRST_ID] if number >= _FIRST_ID else number
