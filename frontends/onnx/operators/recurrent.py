"""Converters for `RNN`, `GRU` and `LSTM`.

The input's share of every step is one product. Only the state's share is left to a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from saturant.frontends.common import functions, products
from saturant.frontends.common.scanning import Tensors, scan
from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.frontends.onnx.operators.elementwise import ACTIVATIONS
from saturant.frontends.onnx.operators.quantised import dynamic_matmul
from saturant.graph.dtypes import FLOATS, INTEGERS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

Activation: TypeAlias = Callable[[Tensor], Tensor]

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
#: Both directions share a loop if their weights for the state fit a core's cache together.
_SHARED_LOOP_BYTES = 1 << 19


@dataclass(frozen=True)
class _Step:
    """What one direction's step works with. Each tensor has its gates along the first axis."""

    call: OnnxCall
    activations: Sequence[Activation]
    weights: Sequence[Tensor]
    """[gates, hidden, hidden], for the state, and if it is quantised its scale and zero point."""
    extra: Tensor
    """[gates, hidden]: a GRU's biases for the state, or an LSTM's peepholes."""

    def gate(self, number: int, x: Tensor) -> Tensor:
        limit = self.call["clip"]
        return self.activations[number](x if limit is None else functions.clip(x, -limit, limit))

    def mixed(self, h: Tensor, start: int, stop: int) -> list[Tensor]:
        """The state's share of these gates."""
        rows = layout.merge(layout.slice_axis(self.weights[0], 0, start, stop), 0, 2)
        return _gates(_product(h, rows, *self.weights[1:]), stop - start, h)


def _product(x: Tensor, rows: Tensor, *quantisation: Tensor) -> Tensor:
    if quantisation:
        return dynamic_matmul(x, layout.transpose(rows), *quantisation)
    return products.matmul(x, layout.transpose(rows))


def _quantisation(call: OnnxCall, name: str, ways: int) -> list[Tensor]:
    """The scales and zero points that onnxruntime's quantised LSTM has for some weights."""
    found = (call.optional(f"{name}_{part}") for part in ("scale", "zero_point"))
    return [layout.reshape(x, (ways, -1)) for x in found if x is not None]


def _gates(x: Tensor, count: int, h: Tensor) -> list[Tensor]:
    return layout.split(x, 1, [h.shape[1]] * count)


def _item(x: Tensor, at: int) -> Tensor:
    return layout.select(x, 0, at)


def _parts(tensors: Tensors, count: int) -> list[Tensors]:
    size = len(tensors) // count
    return [tensors[at * size :][:size] for at in range(count)]


def _rnn(step: _Step, x: Tensor, h: Tensor) -> list[Tensor]:
    return [step.gate(0, x + step.mixed(h, 0, 1)[0])]


def _gru(step: _Step, x: Tensor, h: Tensor) -> list[Tensor]:
    given, is_linear = _gates(x, 3, h), step.call["linear_before_reset"]
    mixed = step.mixed(h, 0, 3 if is_linear else 2)
    update, reset = (step.gate(0, given[at] + mixed[at] + _item(step.extra, at)) for at in (0, 1))
    bias = _item(step.extra, 2)
    past = reset * (mixed[2] + bias) if is_linear else step.mixed(reset * h, 2, 3)[0] + bias
    return [(1 - update) * step.gate(1, given[2] + past) + update * h]


def _lstm(step: _Step, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    totals = [a + b for a, b in zip(_gates(x, 4, h), step.mixed(h, 0, 4), strict=True)]

    def gate(at: int, cell: Tensor) -> Tensor:
        peeps = step.call.optional("P") is not None
        return step.gate(0, totals[at] + _item(step.extra, at) * cell if peeps else totals[at])

    taken = gate(0, c)
    kept = 1 - taken if step.call["input_forget"] else gate(2, c)
    c = kept * c + taken * step.gate(1, totals[3])
    return [gate(1, c) * step.activations[2](c), c]


@dataclass(frozen=True)
class _Cell:
    step: Callable[..., list[Tensor]]
    gates: int
    activations: tuple[str, ...]
    states: tuple[str, ...] = ("initial_h",)


def _activations(call: OnnxCall, cell: _Cell, directions: int) -> list[Activation]:
    """Parameters go, in order, to the activations that take them."""
    given = [name.decode(errors="replace").lower() for name in call["activations"] or ()]
    names, count = given or list(cell.activations) * directions, len(cell.activations) * directions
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


def _recurrent(cell: _Cell, call: OnnxCall) -> list[Tensor]:
    call.allow("clip", "input_forget", "linear_before_reset")  # A step reads them, if one runs.
    x, w, r = call.inputs[:3]
    require(x.rank == w.rank == r.rank == 3 and x.dtype in FLOATS, "takes floats of rank 3")
    backward = call.choose("direction", _DIRECTIONS)
    w_parts, r_parts = (_quantisation(call, name, len(backward)) for name in "WR")
    if w_parts:
        w, r = (layout.transpose(y, (0, 2, 1)) for y in (w, r))
    order = call.choose("layout", {None: (0, 1, 2), 0: (0, 1, 2), 1: (1, 0, 2)})
    x, ways, hidden = layout.transpose(x, order), len(backward), r.shape[2]
    require(call["hidden_size"] in (None, hidden), "its 'hidden_size' is not that of its weights")
    length, batch, width = x.shape[0], x.shape[1], cell.gates * hidden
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
    bias, extra = (bias, own) if cell.step is _gru else (bias + own, given("P", ways, 3 * hidden))
    states = [given(name, ways, batch, hidden) for name in cell.states]
    activations, lengths = _activations(call, cell, ways), call.optional("sequence_lens")
    if lengths is not None:
        require(lengths.dtype in INTEGERS, "its 'sequence_lens' are not integers")
        lengths = given("sequence_lens", batch).cast(DType.i64).reshape((batch, 1))
    count, each = len(states), len(cell.activations)
    fixed = [extra.reshape((ways, 3, hidden)), r.reshape((ways, cell.gates, hidden, hidden))]

    def steps(at: int) -> list[Tensor]:
        """A direction's share of the input and, with lengths, whether each step counts."""
        turned = partial(layout.flip, axes=[0] * backward[at])
        shares = _product(turned(x), *(_item(y, at) for y in (w, *w_parts))) + _item(bias, at)
        return (
            [shares] if lengths is None else [shares, turned(iota(x.builder, length, 2) < lengths)]
        )

    def advance(
        together: Sequence[int], carried: Tensors, slices: Tensors, fixed: Tensors
    ) -> tuple[list[Tensor], list[Tensor]]:
        after, outputs = [], []
        for at, old, (share, *counts), (extra, *weights) in zip(
            together, *(_parts(y, len(together)) for y in (carried, slices, fixed)), strict=True
        ):
            new = cell.step(_Step(call, activations[at * each :], weights, extra), share, *old)
            outputs.append(where(counts[0], new[0], 0) if counts else new[0])
            after += (
                [where(*counts, a, b) for a, b in zip(new, old, strict=True)] if counts else new
            )
        return after, outputs

    finals, stacked = list[Tensor](), list[Tensor]()
    is_small = ar.at_most(ways * width * hidden * r.dtype.bytes, _SHARED_LOOP_BYTES)
    for together in [range(ways)] if is_small else [[at] for at in range(ways)]:
        ends, rows = scan(
            partial(advance, together),
            [_item(state, at) for at in together for state in states],
            [y for at in together for y in steps(at)],
            [_item(y, at) for at in together for y in (*fixed, *r_parts)],
            call.scope.depth + 1,
        )
        finals, stacked = finals + ends, stacked + rows
    y = layout.stack([layout.flip(y, [0] * b) for y, b in zip(stacked, backward, strict=True)], 1)
    last = [layout.stack(finals[at::count], 0) for at in range(count)]
    if lengths is not None:  # As in onnxruntime, an empty sequence ends with zeros.
        last = [where(lengths > 0, state, 0) for state in last]
    y = layout.transpose(y, (2, 0, 1, 3)) if call["layout"] else y
    return [y, *(layout.transpose(state, order) for state in last)]


CONVERTERS: dict[str, Converter] = {
    "GRU": partial(_recurrent, _Cell(_gru, 3, ("sigmoid", "tanh"))),
    "LSTM": partial(
        _recurrent, _Cell(_lstm, 4, ("sigmoid", "tanh", "tanh"), ("initial_h", "initial_c"))
    ),
    "RNN": partial(_recurrent, _Cell(_rnn, 1, ("tanh",))),
}
