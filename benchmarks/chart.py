"""Charts in SVG: the outcomes as bars, and Pareto fronts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from xml.sax.saxutils import escape

from benchmarks.workloads.workload import Outcome

_COLOURS = {"onnxruntime": "#2b6cb0", "openvino": "#dd8a1c"}
_LEFT, _TOP, _UNIT, _BAR, _GAP, _WIDTH = 220, 50, 150, 12, 8, 740
#: A longer bar is cut, and keeps its number.
_LONGEST = 3.0
#: The width and height of a front's axes, and the room around them.
_ACROSS, _DOWN, _MARGIN = 200, 160, 50

Front = Sequence[tuple[int, float]]
"""The bytes and seconds of some plans, the default first."""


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
    return _document(_WIDTH, y + 24, parts)


def _front(name: str, front: Front) -> Iterator[str]:
    fastest = min(seconds for _, seconds in front)
    points = [(size / 2**20, seconds / fastest) for size, seconds in front]
    right = 2 * math.ceil(max(x for x, _ in points) / 2)
    top = max(math.ceil(10 * max(y for _, y in points)) / 10, 1.2)
    yield _text(_ACROSS / 2, -12, name, "middle")
    yield f'<path d="M0 0V{_DOWN}H{_ACROSS}" fill="none" stroke="#222"/>'
    for share in (0, 0.5, 1):
        yield _text(share * _ACROSS, _DOWN + 16, f"{share * right:g} MiB", "middle")
        yield _text(-8, (1 - share) * _DOWN + 2, f"{1 + share * (top - 1):.2f}x", "end")
    usual, other = reversed(_COLOURS.values())
    for number, (x, y) in enumerate(points):
        place = f'cx="{x / right * _ACROSS:.1f}" cy="{(top - y) / (top - 1) * _DOWN:.1f}"'
        yield f'<circle {place} r="4" fill="{other if number else usual}"/>'


def fronts_chart(fronts: Mapping[str, Front]) -> str:
    """Side by side, each plan's time over the fastest against its memory."""
    parts = [
        _text(_MARGIN, 18, "Time over the fastest plan's, by pool and scratch. Orange: default")
    ]
    for number, (name, front) in enumerate(fronts.items()):
        corner = _MARGIN + number * (_ACROSS + 2 * _MARGIN), _MARGIN + 10
        parts += [f'<g transform="translate{corner}">', *_front(name, front), "</g>"]
    return _document(max(len(fronts), 2) * (_ACROSS + 2 * _MARGIN), _DOWN + 2 * _MARGIN, parts)


def _document(width: int, height: int, parts: Sequence[str]) -> str:
    size = f'width="{width}" height="{height}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
