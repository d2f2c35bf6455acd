"""Two memory-bound programs. The peers get ONNX's own composite operators, which suit them best."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from benchmarks.workloads.workload import Case, Workload
from saturant.graph.dtypes import Array

ROWS, COLUMNS = SHAPE = (4096, 1024)

_HEADER = '<ir_version: 9, opset_import: ["" : 20]>'
_MATRIX, _ROW = f"[{ROWS}, {COLUMNS}]", f"[{COLUMNS}]"

_GELU_NORM = f"""
gelu_norm (float{_MATRIX} x, float{_MATRIX} residual,
           float{_ROW} bias, float{_ROW} scale, float{_ROW} shift) => (float{_MATRIX} y) {{
    biased = Add (x, bias)
    active = Gelu <approximate = "tanh"> (biased)
    summed = Add (active, residual)
    y = LayerNormalization <epsilon = 0.00001> (summed, scale, shift)
}}"""

_MASKED_SOFTMAX = f"""
masked_softmax (float{_MATRIX} x, bool{_MATRIX} mask) => (float{_MATRIX} y)
<float scale = {{0.125}}, float floor = {{-1000000000.0}}> {{
    scaled = Mul (x, scale)
    scores = Where (mask, scaled, floor)
    y = Softmax (scores)
}}"""


def _gelu_norm(x: Array, residual: Array, bias: Array, scale: Array, shift: Array) -> Array:
    h = x + bias
    h = 0.5 * h * (1 + np.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h * h * h))) + residual
    centred = h - h.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale + shift


def _masked_softmax(x: Array, mask: Array) -> Array:
    scores = np.where(mask, x * 0.125, np.float32(-1e9))
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _workload(folder: Path, text: str, function: Callable[..., Array], **feeds: Array) -> Workload:
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(_HEADER + text), path)
    return Workload(path, (Case(f"{ROWS}x{COLUMNS}", feeds),), function)


def gelu_norm(folder: Path) -> Workload:
    """Bias, tanh GELU, residual, layer norm."""
    random = np.random.default_rng(0)
    x, residual = random.standard_normal((2, *SHAPE), np.float32)
    bias, scale, shift = random.standard_normal((3, COLUMNS), np.float32)
    feeds = {"x": x, "residual": residual, "bias": bias, "scale": scale, "shift": shift}
    return _workload(folder, _GELU_NORM, _gelu_norm, **feeds)


def masked_softmax(folder: Path) -> Workload:
    """Scale, boolean mask, softmax."""
    random = np.random.default_rng(0)
    x, mask = random.standard_normal(SHAPE, np.float32), random.random(SHAPE) < 0.8
    return _workload(folder, _MASKED_SOFTMAX, _masked_softmax, x=x, mask=mask)
