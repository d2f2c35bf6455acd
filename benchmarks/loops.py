"""Measures recurrent layers, and loops that build lists, beside onnxruntime."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import saturant as st
from benchmarks.report import processor, table
from benchmarks.workloads.workload import relative_error
from saturant.graph.dtypes import Array
from saturant.tools.bench.peers import open_onnxruntime
from saturant.tools.bench.timing import Method, race

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4, "DynamicQuantizeLSTM": 4}
_LEVELS = 63
_LIST = """
<ir_version: 9, opset_import: ["": 17]>
g (float[steps, 16] x) => (float[?, 16] y) {
    zero = Constant<value_int = 0>() last = Constant<value_int = -1>()
    shape = Shape(x) trips = Gather(shape, zero) first = Gather(x, zero)
    start = SequenceConstruct(first)
    list = Loop<body = b (int64 i, bool go, seq(float[16]) old) => (bool on, seq(float[16]) new) {
        on = Identity(go) row = Gather(x, i) latest = SequenceAt(old, last)
        total = Add(row, latest) item = Tanh(total) new = SequenceInsert(old, item)
    }>(trips, "", start)
    y = ConcatFromSequence<axis = 0, new_axis = 1>(list)
}"""

Example = tuple[onnx.ModelProto, Array]


def layer(kind: str, hidden: int, features: int, ways: int, batch: int, steps: int) -> Example:
    """One recurrent layer, whose length and batch are symbolic, with an input."""
    random, width = np.random.default_rng(0), _GATES[kind] * hidden
    shapes = {"w": (width, features), "r": (width, hidden), "b": (2 * width,)}
    arrays: dict[str, Array] = {
        name: np.float32(random.uniform(-1, 1, (ways, *shape)) / hidden**0.5)
        for name, shape in shapes.items()
    }
    inputs, attributes = ["x", *arrays], dict[str, Any](hidden_size=hidden)
    attributes["direction"] = "bidirectional" if ways == 2 else "forward"
    attributes |= {"linear_before_reset": 1} if kind == "GRU" else {}
    if kind == "DynamicQuantizeLSTM":
        attributes["domain"] = "com.microsoft"
        inputs += ["", "", "", "", "w scale", "w zero", "r scale", "r zero"]
        for name in "wr":
            scale = np.abs(arrays[name]).max((1, 2)) / _LEVELS
            arrays[name] = np.rint(arrays[name].mT / scale[:, None, None]).astype(np.int8)
            arrays |= {f"{name} scale": scale, f"{name} zero": np.zeros(ways, np.int8)}
    graph = helper.make_graph(
        [helper.make_node(kind, inputs, ["y"], **attributes)],
        kind,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["steps", "batch", features])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    x = random.standard_normal((steps, batch, features), np.float32)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), x


def growing_list(steps: int) -> Example:
    """`ys.append(tanh(x[i] + ys[-1]))` in a loop, and then `stack(ys)`."""
    x = np.random.default_rng(0).standard_normal((steps, 16), np.float32)
    return onnx.parser.parse_model(_LIST), x


CASES: Mapping[str, Callable[[], Example]] = {
    "LSTM, 256 each way, 40 steps": partial(layer, "LSTM", 256, 640, 2, 1, 40),
    "LSTM, 256 each way, 500 steps": partial(layer, "LSTM", 256, 640, 2, 1, 500),
    "the same in int8": partial(layer, "DynamicQuantizeLSTM", 256, 640, 2, 1, 500),
    "LSTM, 256, batch 32, 50 steps": partial(layer, "LSTM", 256, 256, 1, 32, 50),
    "GRU, 256, 200 steps": partial(layer, "GRU", 256, 256, 1, 1, 200),
    "GRU, 256, batch 32, 50 steps": partial(layer, "GRU", 256, 256, 1, 32, 50),
    "LSTM, 64, 500 steps": partial(layer, "LSTM", 64, 64, 1, 1, 500),
    "LSTM, 16, 500 steps": partial(layer, "LSTM", 16, 16, 1, 1, 500),
    "RNN, 32, 500 steps": partial(layer, "RNN", 32, 32, 1, 1, 500),
    "a list that grows to 200 items": partial(growing_list, 200),
}


def _row(label: str, threads: int | None, path: Path) -> tuple[str, ...]:
    model, x = CASES[label]()
    onnx.save(model, path)
    program = st.compile(path, threads=threads)
    peer = open_onnxruntime(path, program.plan.threads)
    calls = {"ours": partial(program.run, None, {"x": x}), "theirs": partial(peer, {"x": x})}
    error = relative_error(*(call() for call in calls.values()))
    ours, theirs = (timing.minimum for timing in race(calls, Method()).values())
    times = f"{ours * 1e3:.3f} ms", f"{theirs * 1e3:.3f} ms"
    return label, *times, f"{theirs / ours:.2f}x", f"{error:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("--threads", type=int, help="by default, every usable core")
    threads = parser.parse_args().threads
    with tempfile.TemporaryDirectory() as folder:
        rows = [_row(label, threads, Path(folder) / "model.onnx") for label in CASES]
    header = "model", "saturant", "onnxruntime", "speed-up", "relative error"
    print(f"{processor()}\n\n{table(header, rows)}")


if __name__ == "__main__":
    main()
