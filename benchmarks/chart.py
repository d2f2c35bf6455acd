"""The outcomes as a bar chart in SVG."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape

from benchmarks.workloads.workload import Outcome

_COLOURS = {"onnxruntime": "#2b6cb0", "openvino": "#dd8a1c"}
_LEFT, _TOP, _UNIT, _BAR, _GAP, _WIDTH = 220, 50, 150, 12, 8, 740
#: A longer bar is cut, and keeps its number.
_LONGEST = 3.0


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = "#222") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'


def _bars(y: int, label: str, ratios: Mapping[str, float]) -> Iterator[str]:
    yield _text(_LEFT - 8, y + _BAR + 4, label, "end")
    for number, (peer, colour) in enumerate(_COLOURS.items()):
        if peer in ratios:
            top, width = y + number * _BAR, round(min(ratios[peer], _LONGEST) * _UNIT)
            yield f'<path d="M{_LEFT} {top}h{width}v{_BAR - 1}H{_LEFT}z" fill="{colour}"/>'
            yield _text(_LEFT + width + 4, top + _BAR - 2, f"{ratios[peer]:.2f}x")


def chart(outcomes: Mapping[str, Outcome]) -> str:
    """Each peer's time over saturant's. A bar that ends left of the line is a peer's win."""
    parts, y = [_text(_LEFT, 18, "A peer's time over saturant's: longer is better")], _TOP
    for number, (peer, colour) in enumerate(_COLOURS.items()):
        parts.append(_text(_LEFT + 100 * number, 36, peer, colour=colour))
    for name, outcome in outcomes.items():
        for label, results in outcome.results.items():
            parts += _bars(y, f"{name} {label}", {k: x.ratio for k, x in results.items()})
            y += len(_COLOURS) * _BAR + _GAP
    parts.append(f'<path d="M{_LEFT + _UNIT} {_TOP - 4}V{y}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(_text(_LEFT + _UNIT, y + 14, "as fast", "middle"))
    size = f'width="{_WIDTH}" height="{y + 24}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
