"""Times top-k, sorts and scatters beside onnxruntime and NumPy."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx.parser
import onnxruntime

import saturant as st
from benchmarks.report import processor, table
from saturant.graph.dtypes import Array
from saturant.tools.bench.timing import Method, difference, race

_RANDOM = np.random.default_rng(0)
_TYPES = {"float32": "float", "int64": "int64"}

Calls = tuple[Callable[[], Sequence[Array]], Callable[[], Sequence[Array]]]


class Case(NamedTuple):
    name: str
    peer: str
    calls: Callable[[int], Calls]
    """Ours and the peer's, for so many threads."""


def _normal(*shape: int) -> Array:
    return _RANDOM.standard_normal(shape, np.float32)


def _onnx(name: str, nodes: str, outputs: str, **feeds: Array) -> Case:
    def calls(threads: int) -> Calls:
        inputs = ", ".join(f"{_TYPES[x.dtype.name]}{[*x.shape]} {key}" for key, x in feeds.items())
        head = '<ir_version: 9, opset_import: ["": 18]>'
        model = onnx.parser.parse_model(f"{head} g ({inputs}) => () {{ {nodes} }}")
        for output in outputs.split():
            model.graph.output.add().name = output
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
        ours = st.InferenceSession(model.SerializeToString(), options)
        return partial(ours.run, None, feeds), partial(peer.run, None, feeds)

    return Case(name, "onnxruntime", calls)


def _numpy(name: str, function: Callable[[Array], Array], x: Array) -> Case:
    def calls(threads: int) -> Calls:
        program = st.compile(function, (x,), threads=threads)
        return lambda: [program(x)], lambda: [function(x)]

    return Case(f"{name}, {x.dtype}{[*x.shape]}", "NumPy", calls)


def _top(k: int, *shape: int) -> Case:
    nodes = f"k = Constant<value_ints = [{k}]>() v, i = TopK(x, k)"
    return _onnx(f"top {k} of {[*shape]}", nodes, "v i", x=_normal(*shape))


def _suppression() -> Case:
    corners, scores = _RANDOM.random((1, 8400, 2), "f4") * 600, _RANDOM.random((1, 80, 8400), "f4")
    nodes = """
        most = Constant<value_ints = [100]>() overlap = Constant<value_floats = [0.5]>()
        least = Constant<value_floats = [0.998]>()
        y = NonMaxSuppression(boxes, scores, most, overlap, least)
    """
    boxes = np.concatenate([corners, corners + 150], 2)
    return _onnx("NonMaxSuppression, 80 classes of 8,400", nodes, "y", boxes=boxes, scores=scores)


def cases() -> Iterator[Case]:
    yield from (_top(50, 1, 50_000), _top(300, 1, 25_000), _top(1, 1, 50_000))
    yield from (_top(2, 4096, 8), _top(8, 1024, 128), _top(10, 256, 1000))
    for x in (_normal(1_000_000), _normal(1000, 1000), _normal(50_000, 16)):
        yield _numpy("sort", lambda x: np.sort(x), x)
    yield _numpy("sort", lambda x: np.sort(x), _RANDOM.integers(1 << 40, size=100_000))
    yield _numpy("argsort", lambda x: np.argsort(x), _RANDOM.permutation(100_000).astype("f4"))
    yield _numpy("argsort", lambda x: np.argsort(x), _RANDOM.permutation(100_000))
    yield _numpy("unique", lambda x: np.unique(x), _RANDOM.integers(5000, size=100_000))
    yield _numpy("bincount", lambda x: np.bincount(x), _RANDOM.integers(5000, size=100_000))
    rows = {"x": _normal(4096, 256), "i": _RANDOM.permutation(4096)[:512, None]}
    yield _onnx("ScatterND, 512 rows", "y = ScatterND(x, i, u)", "y", **rows, u=_normal(512, 256))
    edges = {"x": _normal(2000, 64), "i": _RANDOM.integers(2000, size=(20_000, 1))}
    nodes = """
        shape = Shape(u) all = Expand(i, shape) message = Relu(u)
        y = ScatterElements<reduction = "add">(x, all, message)
    """
    yield _onnx("ScatterElements, sums over edges", nodes, "y", **edges, u=_normal(20_000, 64))
    yield _suppression()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="NumPy has one, whatever this is")
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    arguments, rows = parser.parse_args(), []
    method = Method(rounds=3, turn_seconds=0.05, pause_seconds=0.05)
    for case in (case for case in cases() if arguments.only in case.name):
        ours, theirs = case.calls(arguments.threads)
        assert difference(ours(), theirs()) < 1e-4, f"{case.name}: the results differ"
        own, other = (x.minimum for x in race({"": ours, case.peer: theirs}, method).values())
        times = f"{own * 1e6:,.1f}", case.peer, f"{other * 1e6:,.1f}", f"{other / own:.2f}x"
        rows.append((case.name, *times))
    print(f"{processor()}, threads: {arguments.threads}\n")
    print(table(("case", "saturant, us", "peer", "peer, us", "speed-up"), rows))


if __name__ == "__main__":
    main()
