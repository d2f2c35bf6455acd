"""Finds out what onnxruntime's own options hold.

They can be written but not read. So onnxruntime is given them with a model that only returns its
initialisers, and what it makes of that model tells.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from saturant.graph.errors import OptionError
from saturant.session_options import DATA_FOLDER, SessionOptions
from saturant.system.forks import new_lock

if TYPE_CHECKING:
    from onnx import TensorProto, ValueInfoProto

_CPU = ["CPUExecutionProvider"]
_lock = new_lock()


def is_onnxruntimes(options: object, kind: str) -> bool:
    return isinstance(options, getattr(sys.modules.get("onnxruntime"), kind, ()))


def read_options(
    theirs: Any, constants: Mapping[str, TensorProto], inputs: Iterable[ValueInfoProto] = ()
) -> SessionOptions:
    """What a `SessionOptions` of onnxruntime's does to a model with these constants and inputs."""

    ours = SessionOptions(theirs.intra_op_num_threads)
    with suppress(RuntimeError):
        ours.add_session_config_entry(DATA_FOLDER, theirs.get_session_config_entry(DATA_FOLDER))
    dims = [dim for value in inputs for dim in value.type.tensor_type.shape.dim]
    free = [dim for dim in dims if not dim.HasField("dim_value")]
    try:
        session, values = _replaced(theirs, constants, free)
    except Exception as error:  # onnxruntime's errors have no common class.
        raise OptionError(
            "cannot tell what these SessionOptions of onnxruntime's do to the model; make them "
            f"with saturant.SessionOptions. onnxruntime said: {error}"
        ) from None
    for name, value in values.items():
        ours.add_initializer(name, value)
    for dim, size in zip(free, (x.shape[0] for x in session.get_inputs()), strict=True):
        if isinstance(size, int) and dim.dim_param:
            ours.add_free_dimension_override_by_name(dim.dim_param, size)
        elif isinstance(size, int):
            ours.add_free_dimension_override_by_denotation(dim.denotation, size)
    if _has_providers(theirs):
        for name in session.get_providers():
            ours.add_provider(name, session.get_provider_options().get(name, {}))
    return ours


def require_plain_run(run_options: Any) -> None:
    """Refuse `RunOptions` with an adapter, which would feed inputs that the probe lacks."""
    try:
        _plain_session().run(None, {}, run_options)
    except Exception as error:
        raise OptionError(
            f"saturant cannot apply these RunOptions, as with a LoRA adapter: {error}"
        ) from None


@cache
def _plain_session() -> Any:
    return _probe(sys.modules["onnxruntime"].SessionOptions(), {}, [])[0]


def _has_providers(options: Any) -> bool:
    return bool(getattr(options, "has_providers", bool)())


def _replaced(
    options: Any, constants: Mapping[str, TensorProto], dims: list[Any]
) -> tuple[Any, dict[str, Any]]:
    """`_probe`, with no constant that onnxruntime could take from anywhere but the options."""
    import onnx

    empty = {
        name: onnx.TensorProto(data_type=tensor.data_type, dims=[0])
        for name, tensor in constants.items()
        if 0 not in tensor.dims
    }
    external = {name: tensor for name, tensor in constants.items() if tensor.external_data}
    if nowhere := copy.deepcopy(external):
        for entry in (x for tensor in nowhere.values() for x in tensor.external_data):
            entry.value = "saturant-no-such-file" if entry.key == "location" else entry.value
        try:
            return _probe(options, empty | nowhere, dims)
        except Exception as error:
            if "FilesInMemory" in str(error):  # It has some, and then looks nowhere else.
                return _probe(options, empty | external, dims)
    return _probe(options, empty, dims)


def _probe(
    options: Any, constants: Mapping[str, TensorProto], dims: list[Any]
) -> tuple[Any, dict[str, Any]]:
    """The session, and the values that are not empty. Each of `dims` is an input's."""
    import onnx

    helper, tensor_type = onnx.helper, onnx.TensorProto.FLOAT
    runtime = sys.modules["onnxruntime"]
    graph = helper.make_graph([], "probe", [], [])
    for number, dim in enumerate(dims):
        graph.input.append(helper.make_tensor_value_info(f"saturant {number}", tensor_type, []))
        graph.input[-1].type.tensor_type.shape.dim.append(dim)
    for name, tensor in {**constants, "saturant": onnx.numpy_helper.from_array(np.ones(0))}.items():
        graph.initializer.append(tensor)
        graph.initializer[-1].name = name
        graph.output.add(name=name).type.tensor_type.elem_type = tensor.data_type
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    with _quieted(options):
        providers = None if _has_providers(options) else _CPU
        session = runtime.capi.onnxruntime_inference_collection.InferenceSession(
            model.SerializeToString(), options, providers, enable_fallback=False
        )
    zeros = {
        x.name: np.zeros(x.shape if isinstance(x.shape[0], int) else 0, np.float32)
        for x in session.get_inputs()
    }
    feeds = {name: runtime.OrtValue.ortvalue_from_numpy(x) for name, x in zeros.items()}
    values = session.run_with_ort_values(None, feeds)
    pairs = zip(constants, values, strict=False)
    return session, {name: x.numpy().copy() for name, x in pairs if 0 not in x.shape()}


@contextmanager
def _quieted(options: Any) -> Iterator[None]:
    """Meanwhile the options write no file and start no thread."""
    quiet = {
        "optimized_model_filepath": "",
        "enable_profiling": False,
        "log_severity_level": 4,
        "intra_op_num_threads": 1,
        "inter_op_num_threads": 1,
        "use_per_session_threads": True,
        "graph_optimization_level": type(options.graph_optimization_level).ORT_ENABLE_BASIC,
    }
    with _lock:
        usual = {name: getattr(options, name) for name in quiet if hasattr(options, name)}
        try:
            for name in usual:
                setattr(options, name, quiet[name])
            yield
        finally:
            for name, value in usual.items():
                setattr(options, name, value)
