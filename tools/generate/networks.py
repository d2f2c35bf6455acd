"""Small networks as ONNX models: convolutions and pools on an image, then layers on its pixels."""

from __future__ import annotations

import math
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import helper

from saturant.graph.dtypes import Array

_FOLDS = "ReduceSum", "ReduceMean", "ReduceMax"


def network(draws: Random) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model whose batch or height may be symbolic, and an input for it."""
    layers = _Layers(draws)
    feeds = {"x": layers.normal(layers.shape)}
    declared: list[int | str] = [*layers.shape]
    if (axis := draws.choice((None, None, 0, 2))) is not None:
        declared[axis] = "n"
    images = [
        layers.convolve,
        layers.convolve,
        layers.pool,
        layers.residual,
        layers.branch,
        layers.crop,
        layers.join,
    ]
    for layer in draws.choices(images, k=draws.randint(1, 4)):
        layer()
    if draws.random() < 0.5:
        layers.flatten()
        for layer in draws.choices(
            [layers.dense, layers.norm, layers.attend], k=draws.randint(1, 3)
        ):
            layer()
    else:
        layers.convolve()
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, declared)
    ends = layers.heads(draws.choice((1, 1, 2)))
    ys = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ends]
    graph = helper.make_graph(layers.nodes, "network", [x], ys, layers.weights)
    return helper.make_model(
        graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]
    ), feeds


class _Layers:
    """Each method puts a layer after the `last` tensor, which has the shape `shape`."""

    def __init__(self, draws: Random) -> None:
        self._draws, self._values = draws, np.random.default_rng(draws.getrandbits(32))
        self.shape = [
            draws.choice((1, 1, 2, 5)),
            self._width(),
            draws.randint(9, 24),
            draws.randint(5, 12),
        ]
        self.last = "x"
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def normal(self, shape: list[int]) -> Array:
        return self._values.standard_normal(shape, np.float32)

    def _width(self) -> int:
        return self._draws.choice((3, 8, 20, 64, 130))

    def _add(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        names = []
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"w{len(self.weights)}")
            if not isinstance(operand, str):
                self.weights.append(onnx.numpy_helper.from_array(operand, names[-1]))
        self.last = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [self.last], **attributes))
        return self.last

    def _matrix(self, shape: list[int], terms: int) -> Array:
        return self.normal(shape) / np.float32(math.sqrt(terms))

    def _window(self, side: int, stride: int, dilation: int, pads: list[int]) -> dict[str, Any]:
        for axis in (2, 3):
            room = self.shape[axis] + pads[axis - 2] + pads[axis] - dilation * (side - 1)
            self.shape[axis] = -(-room // stride)
        return {
            "kernel_shape": [side] * 2,
            "strides": [stride] * 2,
            "dilations": [dilation] * 2,
            "pads": pads,
        }

    def _any_window(self, dilations: tuple[int, ...] = (1, 1, 1, 2)) -> dict[str, Any]:
        draws, room = self._draws, min(self.shape[2:])
        side = draws.choice([x for x in (1, 2, 3, 3, 5) if x <= room])
        dilation = draws.choice([x for x in dilations if x * (side - 1) < room])
        pads = [draws.choice((side // 2, draws.randrange(side))) for _ in range(4)]
        return self._window(side, draws.choice((1, 1, 2)), dilation, pads)

    def _convolve(self, window: dict[str, Any], channels: int, groups: int = 1) -> None:
        shape = [channels, self.shape[1] // groups, *window["kernel_shape"]]
        self._add(
            "Conv", self.last, self._matrix(shape, math.prod(shape[1:])), group=groups, **window
        )
        self._add("Relu", self.last)
        self.shape[1] = channels

    def convolve(self) -> None:
        if self._draws.random() < 0.3:
            self._convolve(self._any_window(), self.shape[1], self.shape[1])
        else:
            self._convolve(self._any_window(), self._width())

    def pool(self) -> None:
        self._add("MaxPool", self.last, **self._any_window(dilations=(1,)))

    def residual(self) -> None:
        first, channels = self.last, self.shape[1]
        self._convolve(self._window(1, 1, 1, [0] * 4), self._width())
        self._convolve(self._window(3, 1, 1, [1] * 4), channels)
        self._add("Add", self.last, first)

    def branch(self) -> None:
        """Two ways from one tensor, of which the later has the wider window.

        Both are padded, or the narrow one could be fused into the last kernel, and read later.
        """
        self._convolve(self._window(1, 1, 1, [0] * 4), channels := self._width())
        fork = self.last
        self._convolve(self._window(3, 1, 1, [1] * 4), channels)
        narrow, self.last = self.last, fork
        self._convolve(self._window(5, 1, 1, [2] * 4), channels)
        self._add("Add", narrow, self.last)

    def crop(self) -> None:
        start = self._draws.randrange(self.shape[2] // 2 + 1)
        self._add("Slice", self.last, *(np.array([x]) for x in (start, 1 << 40, 2)))
        self.shape[2] -= start

    def join(self) -> None:
        first, axis = self.last, self._draws.choice((1, 2))
        self._add("Concat", first, self._add("Tanh", first), axis=axis)
        self.shape[axis] *= 2

    def flatten(self) -> None:
        self._add("Reshape", self.last, np.array([0, 0, -1]))
        self._add("Transpose", self.last, perm=[0, 2, 1])
        self.shape = [self.shape[0], self.shape[2] * self.shape[3], self.shape[1]]

    def dense(self) -> None:
        depth, self.shape[2] = self.shape[2], self._width()
        self._add(
            "Tanh", self._add("MatMul", self.last, self._matrix([depth, self.shape[2]], depth))
        )

    def norm(self) -> None:
        first = self.last
        self._add("LayerNormalization", first, self.normal(self.shape[2:]), epsilon=0.1)
        self._add(
            "Add",
            self._add("MatMul", self.last, self._matrix(self.shape[2:] * 2, self.shape[2])),
            first,
        )

    def heads(self, count: int) -> list[str]:
        """The outputs: the last tensor, or products of it, each perhaps folded along an axis."""
        draws, fork, depth, ends = self._draws, self.last, self.shape[-1], []
        for _ in range(count):
            if count > 1:
                self._add("MatMul", fork, self._matrix([depth, self._width()], depth))
            if draws.random() < 0.4:
                axes = np.array(draws.choice(([0], [1], [2], [0, 1], [1, 2])))
                self._add("Tanh", self._add(draws.choice(_FOLDS), self.last, axes))
            ends.append(self.last)
        return ends

    def attend(self) -> None:
        x, square = self.last, self.shape[2:] * 2
        q, k, v = (self._add("MatMul", x, self._matrix(square, square[0] ** 2)) for _ in range(3))
        scores = self._add("MatMul", q, self._add("Transpose", k, perm=[0, 2, 1]))
        self._add("Add", self._add("MatMul", self._add("Softmax", scores), v), x)
