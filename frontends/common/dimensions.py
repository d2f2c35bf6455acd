"""Turns declared dimensions into sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral

from saturant.graph.errors import OptionError, suggest
from saturant.graph.sizes.expr import Shape, Size, symbol


def pin(shapes: Sequence[Sequence[int | str]], pinned: Mapping[str, int]) -> list[Shape]:
    """The shapes, in which each name is its pinned size or else a symbol."""
    names = sorted({size for shape in shapes for size in shape if isinstance(size, str)})
    sizes: dict[str, Size] = {name: symbol(name) for name in names}
    for name, size in pinned.items():
        if name not in sizes:
            known = f"they are {', '.join(map(repr, names))}" if names else "there are none"
            hint = suggest(str(name), names)
            raise OptionError(f"{name!r} is not one of the symbolic dimensions: {known}{hint}")
        if not isinstance(size, Integral) or size < 0:
            raise OptionError(f"the size of {name!r} must be a whole number, not {size!r}")
        sizes[name] = int(size)
    return [tuple(sizes[n] if isinstance(n, str) else n for n in shape) for shape in shapes]
