"""Converters for PyTorch's recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from saturant.frontends.common.recurrent import (
    Activation,
    GruCell,
    LstmCell,
    RecurrentCell,
    RecurrentPass,
    recur,
)
from saturant.frontends.torch.call import AtenCall, Converter, Declined, static
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import named


def _activation(function: str | named.Named) -> Activation:
    return lambda x: x.apply(function)


_SIGMOID, _TANH = _activation(named.Sigmoid()), _activation("Tanh")


def _pass(
    cell: RecurrentCell, way: int, own: Sequence[Tensor], has_biases: bool, state: list[Tensor]
) -> RecurrentPass:
    w, r, *rest = own
    first, second = rest[:2] if has_biases else [w.like(0).broadcast(w.shape[:1])] * 2
    extra = rest[2 * has_biases :]
    if extra:
        cell = LstmCell(cell.activations, cell.order, projects=True)
    bias, extra = (first, [second]) if isinstance(cell, GruCell) else (first + second, extra)
    return RecurrentPass(cell, way == 1, [w], bias, [r], extra, state)


def _layers(
    cell: RecurrentCell,
    call: AtenCall,
    x: Tensor,
    starts: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    if is_training and dropout and layers > 1:
        raise Declined
    order, ways = (1, 0, 2) if batch_first else (0, 1, 2), 1 + is_bidirectional
    x, each = layout.transpose(x, order), len(parameters) // (static(layers) * ways)
    starts = [y.resize(1, x.shape[1]) for y in ([starts] if isinstance(starts, Tensor) else starts)]
    ends = []
    for layer in range(layers):
        passes = []
        for way, at in enumerate(range(layer * ways, (layer + 1) * ways)):
            state = [layout.select(y, 0, at) for y in starts]
            passes.append(_pass(cell, way, parameters[at * each :][:each], has_biases, state))
        results = recur(x, passes, None, 1)
        x = layout.concat([y for y, _ in results], 2)
        ends += [last for _, last in results]
    return [layout.transpose(x, order), *(layout.stack(y, 0) for y in zip(*ends, strict=True))]


#: Their other overloads take packed sequences.
CONVERTERS: dict[str, Converter] = {
    "gru.input": partial(_layers, GruCell((_SIGMOID, _TANH), (1, 0, 2))),
    "lstm.input": partial(_layers, LstmCell((_SIGMOID, _TANH, _TANH), (0, 3, 1, 2))),
    "rnn_relu.input": partial(_layers, RecurrentCell([_activation(named.Relu())])),
    "rnn_tanh.input": partial(_layers, RecurrentCell([_TANH])),
}
