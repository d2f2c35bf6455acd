"""Other runtimes for an ONNX file, set to f32 and to the same number of threads."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

from saturant.driver.options import StrPath
from saturant.graph.dtypes import Array

Feeds: TypeAlias = Mapping[str, Array]
Runner: TypeAlias = Callable[[Feeds], list[Array]]

_ONLY_FATAL_LOGS = 4


def open_onnxruntime(model: StrPath, threads: int, optimise: bool = True) -> Runner:
    """onnxruntime's CPU provider. With its optimisations off, it serves as an oracle."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ONLY_FATAL_LOGS
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(os.fspath(model), options, ["CPUExecutionProvider"])
    return partial(session.run, None)


def open_openvino(model: StrPath, threads: int, precision: str = "f32") -> Runner:
    """OpenVINO's CPU plugin, which would otherwise pick bf16 where it can."""
    # It reports usage when imported, unless its telemetry package cannot be.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        "PERFORMANCE_HINT": "LATENCY",
    }
    core = importlib.import_module("openvino").Core()
    request = core.compile_model(os.fspath(model), "CPU", settings).create_infer_request()
    return lambda feeds: list(request.infer(dict(feeds), share_inputs=True).to_tuple())


#: By the name of the package that each needs.
PEERS: Mapping[str, Callable[[StrPath, int], Runner]] = {
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
}


def open_peers(
    model: StrPath, threads: int, feeds: Feeds, names: Iterable[str] = ()
) -> tuple[dict[str, Runner], dict[str, str]]:
    """The peers that can run the model on `feeds`, and for each of the others the reason.

    They are all tried, unless some `names` are given.
    """
    ready: dict[str, Runner] = {}
    absent: dict[str, str] = {}
    for name in names or PEERS:
        if importlib.util.find_spec(name) is None:
            absent[name] = "not installed"
            continue
        try:
            runner = PEERS[name](model, threads)
            runner(feeds)
        except Exception as error:  # Peers share no narrower base class.
            absent[name] = "failed: " + " ".join(str(error).split())[:200]
        else:
            ready[name] = runner
    return ready, absent
