"""Plain-text building blocks: quantities, tables, and users' names made safe to print."""

from __future__ import annotations

from collections.abc import Sequence

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
_BYTE_UNITS = ((2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B"))
_FLOP_UNITS = ((1e12, "TFLOP"), (1e9, "GFLOP"), (1e6, "MFLOP"), (1e3, "kFLOP"), (1.0, "FLOP"))


def printable(text: str) -> str:
    """`text` with each control character, line ends included, spelled as in a Python string."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _scaled(value: float, units: Sequence[tuple[float, str]]) -> str:
    scale, unit = next((pair for pair in units if value >= pair[0]), units[-1])
    number = value / scale
    return f"{number:.0f} {unit}" if number >= 100 else f"{number:.3g} {unit}"


def duration(seconds: float) -> str:
    return _scaled(seconds, _TIME_UNITS)


def memory(count: int) -> str:
    return _scaled(count, _BYTE_UNITS)


def work(flops: int) -> str:
    return _scaled(flops, _FLOP_UNITS)


def amount(cost: float, unit: str) -> str:
    """A cost, in "seconds", "bytes" or no unit."""
    if unit:
        return _scaled(cost, _TIME_UNITS if unit == "seconds" else _BYTE_UNITS)
    return f"{cost:.4g}"


def counted(count: int, noun: str) -> str:
    """A count and its noun, as in "1 kernel" or "2 launches"."""
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def dimensions(shape: Sequence[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def table(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """A line for each row. `align` has a `<` or a `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=False)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in cells]


def flow(label: str, items: Sequence[str], width: int = 100) -> list[str]:
    """A label and a list that wraps between its items."""
    lines = [f"{label}:"]
    for position, item in enumerate(map(printable, items), 1):
        text = f" {item}" + "," * (position < len(items))
        if len(lines[-1]) + len(text) > width and position > 1:
            lines.append(" ")
        lines[-1] += text
    return lines
