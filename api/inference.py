"""`saturant.InferenceSession`, which stands in for onnxruntime's."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from saturant.frontends.common.external_data import data_path
from saturant.graph.dtypes import Array
from saturant.graph.errors import Error, ModelError, OptionError
from saturant.graph.ops.core import Constant, Splat
from saturant.graph.target import CUDA
from saturant.ort_options import is_onnxruntimes, read_options, require_plain_run
from saturant.program import Program, load
from saturant.runtime.calling import TensorInfo
from saturant.runtime.formats.container import is_container
from saturant.session_options import SessionOptions

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
#: The keywords of onnxruntime's that change no result.
_TUNING = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or output, with a type such as `tensor(float)`."""

    name: str
    type: str
    shape: list[int | str]

    @classmethod
    def of(cls, info: TensorInfo) -> NodeArg:
        name = _TYPE_NAMES.get(info.dtype.name, info.dtype.name)
        return cls(info.name, f"tensor({name})", list(info.shape))


class InferenceSession:
    """A model, as a path or as bytes, or a saved program. Other keywords are `compile`'s.

    Of `providers`, the first that this machine has is used.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **options: Any,
    ) -> None:
        options = {name: x for name, x in options.items() if name not in _TUNING}
        if threads := getattr(sess_options, "intra_op_num_threads", 0):
            options.setdefault("threads", threads)
        source = _parsed(path_or_bytes) if isinstance(path_or_bytes, bytes) else path_or_bytes
        if isinstance(source, str | os.PathLike) and is_container(source):
            if fixed := options.keys() - {"threads"}:
                raise OptionError(f"a saved program is compiled already, so {min(fixed)} is fixed")
            self.program: Program = load(source, **options)
            _require_unused(sess_options, self.program)
            return
        from saturant.backends import on_gpu
        from saturant.driver.options import options_from
        from saturant.driver.pipeline import compile_source
        from saturant.driver.sources import is_onnx

        checked = options_from("InferenceSession", options)
        reads: list[Path | None] = []
        if is_editable := is_onnx(source):
            source, sess_options = _edited(source, sess_options, checked.pinned, reads)
        providers = providers or getattr(sess_options, "providers", ())
        target, device = _target(providers, provider_options)
        if "target" not in options:
            checked = replace(checked, target=target)
        with on_gpu(device if checked.target.partition(":")[0] == CUDA else None):
            built = compile_source(source, None, checked)
        files = built.origin.files.union(os.path.abspath(path) for path in reads if path)
        self.program = Program.of(replace(built, origin=replace(built.origin, files=files)))
        if not is_editable:
            _require_unused(sess_options, self.program)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """As in onnxruntime, a list of numbers is rounded to its input's kind of float."""
        if run_options is not None:
            if getattr(run_options, "terminate", False):
                raise Error("the call was ended, since its run options have `terminate` set")
            if is_onnxruntimes(run_options, "RunOptions"):
                require_plain_run(run_options)
        if isinstance(input_feed, Mapping) and list in map(type, input_feed.values()):
            inputs = (x for x in self.program.inputs if x.name in input_feed)
            input_feed = {**input_feed, **{x.name: _rounded(input_feed[x.name], x) for x in inputs}}
        return self.program.run(output_names, input_feed)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(info) for info in self.program.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(info) for info in self.program.outputs]

    def get_providers(self) -> list[str]:
        is_gpu = self.program.plan.target.startswith("cuda")
        return [_CUDA, _CPU][not is_gpu :]


def _rounded(given: Any, info: TensorInfo) -> Any:
    """What cannot be converted is left for the program to refuse."""
    if type(given) is list and info.dtype.kind == "f":
        with suppress(ValueError):
            if (array := np.array(given)).dtype.kind == "f":
                return array.astype(info.dtype)
    return given


def _edited(
    source: Any, options: Any, pinned: Mapping[str, int], reads: list[Path | None]
) -> tuple[Any, Any]:
    """An ONNX model as a session's options have it, and those options as saturant's own.

    The model's files are added to `reads`.
    """
    is_theirs = is_onnxruntimes(options, "SessionOptions")
    if not (is_theirs or (isinstance(options, SessionOptions) and options.edits_model)):
        return source, options
    from saturant.driver.sources import Model
    from saturant.frontends.onnx import files, loader
    from saturant.frontends.onnx.context import place

    path = Path(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None
    with place(str(path)) if path else nullcontext():
        model = files.read_model(path) if path else copy.deepcopy(source)
        if is_theirs:
            options = read_options(options, dict(files.constants_of(model)), model.graph.input)
        if not options.edits_model:
            return source, options
        home = folder / "model" if (folder := options.data_folder) else path
        reads += [path, *(home and data_path(home, name) for name in files.data_files(model))]
        options.edit(model)
        graph = loader.translate(model, home, pinned)
    return Model.of(graph), options


def _require_unused(options: Any, program: Program) -> None:
    """Refuse options that replace a constant of a program which came from no ONNX model."""
    if is_onnxruntimes(options, "SessionOptions"):
        import onnx

        from saturant.frontends.onnx.files import code_of

        graph = program.origin.graph
        constants = {
            name: onnx.TensorProto(data_type=code_of(node.type.dtype))
            for node, names in zip(graph.nodes, graph.sources, strict=True)
            if isinstance(node.op, Constant | Splat)
            for name in filter(None, names)
        }
        options = read_options(options, constants)
    if isinstance(options, SessionOptions):
        options.require_unused()


def _target(providers: Sequence[Any], provider_options: Any) -> tuple[str, int | None]:
    """That of the first provider that this machine has, with its `device_id`."""
    if provider_options and len(provider_options) != len(providers):
        raise OptionError("provider_options must have one dict for each of the providers")
    for provider, given in zip_longest(providers, provider_options or ()):
        name, settings = (provider, given) if isinstance(provider, str) else provider
        if name == _CPU:
            break
        if name == _CUDA:
            from saturant.backends.cuda import gpu

            number = (settings or {}).get("device_id")
            if number is not None and not str(number).isdecimal():
                raise OptionError(f"device_id must be a whole number, not {number!r}")
            if number is not None and gpu.is_present():
                return CUDA, int(number)
            with suppress(OptionError):
                return gpu.present_target().name, None
    return "cpu", None


def _parsed(data: bytes) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ModelError(f"the bytes are not an ONNX model: {error}") from None
