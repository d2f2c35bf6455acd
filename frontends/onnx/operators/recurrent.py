"""Converters for `RNN`, `GRU` and `LSTM`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from saturant.frontends.common import products
from saturant.frontends.common.recurrent import (
    Activation,
    GruCell,
    LstmCell,
    RecurrentCell,
    RecurrentPass,
    recur,
)
from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.frontends.onnx.operators.elementwise import ACTIVATIONS
from saturant.frontends.onnx.operators.quantised import dynamic_matmul
from saturant.graph.dtypes import FLOATS, INTEGERS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Size

_DEFAULTS = {"Elu": (1,), "HardSigmoid": (0.2, 0.5), "LeakyRelu": (0.01,), "ThresholdedRelu": (1,)}
_OPERATORS = (*_DEFAULTS, "Relu", "Sigmoid", "Softplus", "Softsign")
#: Each with the defaults of the parameters that it takes: alpha, and then beta.
_ACTIVATIONS: Mapping[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    **{name.lower(): (ACTIVATIONS[name][0], _DEFAULTS.get(name, ())) for name in _OPERATORS},
    "affine": (lambda x, a, b: x * a + b, (1, 0)),
    "scaledtanh": (lambda x, a, b: (x * b).apply("Tanh") * a, (1, 1)),
    "tanh": (lambda x: x.apply("Tanh"), ()),
}
#: Whether each direction runs backward.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def _quantisation(call: OnnxCall, name: str, ways: int) -> list[Tensor]:
    """The scales and zero points that onnxruntime's quantised LSTM has for some weights."""
    found = (call.optional(f"{name}_{part}") for part in ("scale", "zero_point"))
    return [layout.reshape(x, (ways, -1)) for x in found if x is not None]


@dataclass(frozen=True)
class _Kind:
    cell: type[RecurrentCell]
    activations: tuple[str, ...]
    flags: tuple[str, ...] = ()
    """The attributes that give the cell's own fields."""
    states: tuple[str, ...] = ("initial_h",)


def _activations(call: OnnxCall, kind: _Kind, directions: int) -> list[Activation]:
    """Parameters go, in order, to the activations that take them."""
    given = [name.decode(errors="replace").lower() for name in call["activations"] or ()]
    names, count = given or list(kind.activations) * directions, len(kind.activations) * directions
    require(len(names) >= count, f"it has {len(names)} activations, not {count}")
    supplies = [iter(call[f"activation_{name}"] or ()) for name in ("alpha", "beta")]
    found: list[Activation] = []
    for name in names[:count]:
        if name not in _ACTIVATIONS:
            raise ModelError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name]
        found.append(partial(_activate, function, list(map(next, supplies, defaults))))
    return found


def _activate(function: Callable[..., Tensor], parameters: Sequence[float], x: Tensor) -> Tensor:
    return function(x, *parameters)


def _recurrent(kind: _Kind, call: OnnxCall) -> list[Tensor]:
    x, w, r = call.inputs[:3]
    require(x.rank == w.rank == r.rank == 3 and x.dtype in FLOATS, "takes floats of rank 3")
    backward = call.choose("direction", _DIRECTIONS)
    w_parts, r_parts = (_quantisation(call, name, len(backward)) for name in "WR")
    if w_parts:
        w, r = (layout.transpose(y, (0, 2, 1)) for y in (w, r))
    order = call.choose("layout", {None: (0, 1, 2), 0: (0, 1, 2), 1: (1, 0, 2)})
    x, ways, hidden = layout.transpose(x, order), len(backward), r.shape[2]
    require(call["hidden_size"] in (None, hidden), "its 'hidden_size' is not that of its weights")
    batch, width = x.shape[1], kind.cell.gates * hidden
    w, r = w.resize(0, ways).resize(1, width), r.resize(0, ways).resize(1, width)

    def given(name: str, *shape: Size) -> Tensor:
        found = call.optional(name)
        if found is None:
            return x.like(0).broadcast(shape)
        require(found.rank == len(shape), f"its {name!r} does not have rank {len(shape)}")
        found = layout.transpose(found, order) if found.rank == 3 else found
        for axis, size in enumerate(shape):
            found = found.resize(axis, size)
        return found

    bias, own = layout.split(given("B", ways, 2 * width), 1, [width, width])
    extra = [given("P", ways, 3 * hidden)] * (call.optional("P") is not None)
    bias, extra = (bias, [own]) if kind.cell is GruCell else (bias + own, extra)
    states = [given(name, ways, batch, hidden) for name in kind.states]
    activations, lengths = _activations(call, kind, ways), call.optional("sequence_lens")
    if lengths is not None:
        require(lengths.dtype in INTEGERS, "its 'sequence_lens' are not integers")
        lengths = given("sequence_lens", batch).cast(DType.i64).reshape((batch, 1))
    multiply = dynamic_matmul if w_parts else products.matmul
    fields: list[Any] = [range(4), call["clip"], multiply, *(bool(call[x]) for x in kind.flags)]

    def direction(at: int) -> RecurrentPass:
        groups = [w, *w_parts], [bias], [r, *r_parts], extra, states
        inputs, (offset,), *rest = ([layout.select(y, 0, at) for y in group] for group in groups)
        cell = kind.cell(activations[at * len(kind.activations) :], *fields)
        return RecurrentPass(cell, backward[at], inputs, offset, *rest)

    results = recur(x, [*map(direction, range(ways))], lengths, call.scope.depth + 1)
    y = layout.stack([outputs for outputs, _ in results], 1)
    last = [layout.stack(ends, 0) for ends in zip(*(state for _, state in results), strict=True)]
    if lengths is not None:  # As in onnxruntime, an empty sequence ends with zeros.
        last = [where(lengths > 0, state, 0) for state in last]
    y = layout.transpose(y, (2, 0, 1, 3)) if call["layout"] else y
    return [y, *(layout.transpose(state, order) for state in last)]


_LSTM = _Kind(LstmCell, ("sigmoid", "tanh", "tanh"), ("input_forget",), ("initial_h", "initial_c"))
CONVERTERS: dict[str, Converter] = {
    "GRU": partial(_recurrent, _Kind(GruCell, ("sigmoid", "tanh"), ("linear_before_reset",))),
    "LSTM": partial(_recurrent, _LSTM),
    "RNN": partial(_recurrent, _Kind(RecurrentCell, ("tanh",))),
}
