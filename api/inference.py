"""`saturant.InferenceSession`, which stands in for onnxruntime's."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from saturant.frontends.common.external_data import data_path
from saturant.graph.dtypes import Array
from saturant.graph.errors import CallNeeded, Error, InputError, ModelError, OptionError
from saturant.graph.graph import ModelHeader
from saturant.graph.ops.core import Constant, Splat
from saturant.graph.target import CUDA
from saturant.io_binding import IOBinding, as_ort_values
from saturant.ort_metadata import ModelMetadata, NodeArg, as_declared, inferred
from saturant.ort_options import is_onnxruntimes, read_options, require_plain_run
from saturant.program import Program, load
from saturant.runtime.calling import TensorInfo, selected
from saturant.runtime.formats.container import is_container
from saturant.runtime.positions import shape_of
from saturant.runtime.program import OtherPrograms
from saturant.runtime.seeds import Seeds
from saturant.session_options import SessionOptions

if TYPE_CHECKING:
    from saturant.driver.formats import Formats
    from saturant.frontends.onnx.cases import CaseReader

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
#: The keywords of onnxruntime's that change no result.
_TUNING = ("disabled_optimizers", "enable_fallback", "read_config_from_model")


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
        is_path = isinstance(source, str | os.PathLike)
        self._model_path = os.fsdecode(source) if is_path else None
        self._options = SessionOptions() if sess_options is None else sess_options
        self._program: Program | None = None
        if is_path and is_container(source):
            if fixed := options.keys() - {"threads", "seed"}:
                raise OptionError(f"a saved program is compiled already, so {min(fixed)} is fixed")
            self._adopt(load(source, **options))
            _require_unused(sess_options, self.program)
        else:
            self._compile(source, sess_options, providers, provider_options, options)

    def _compile(
        self,
        source: Any,
        sess_options: Any,
        providers: Sequence[Any] | None,
        provider_options: Any,
        options: Mapping[str, Any],
    ) -> None:
        from saturant.backends import on_gpu
        from saturant.driver.formats import Formats
        from saturant.driver.options import options_from
        from saturant.driver.pipeline import compile_source, compile_variant, outside_rules
        from saturant.driver.sources import Model, case_reader, is_onnx
        from saturant.driver.variants import ModelVariants, has_namesakes, may_vary

        checked, reads = options_from("InferenceSession", options), list[Path | None]()
        formats = Formats(outside_rules(checked))
        edited, read = None, case_reader(source, checked.pinned, formats)
        if is_editable := is_onnx(source):
            edited, sess_options = _edited(source, sess_options, checked.pinned, formats, reads)
        providers = providers or getattr(sess_options, "providers", ())
        target, device = _target(providers, provider_options)
        if "target" not in options:
            checked = replace(checked, target=target)
        self._is_gpu = checked.target.startswith(CUDA)
        device = device if checked.target.partition(":")[0] == CUDA else None
        compile = partial(compile_variant, checked, checked.typical, device)
        seeds = Seeds(checked.seed)
        try:
            if edited:
                read, graph = (lambda: edited), edited.usual()
                source = replace(Model.of(graph), reread=read if may_vary(graph) else None)
            with on_gpu(device):
                built = compile_source(source, None, checked)
        except CallNeeded as error:
            variants = ModelVariants(read, compile, seeds)
            self._variants: OtherPrograms | None = variants
            self._header, self._lack = variants.reader.header, str(error)
            return
        files = built.origin.files.union(os.path.abspath(path) for path in reads if path)
        self._adopt(Program.of(replace(built, origin=replace(built.origin, files=files))))
        if not is_editable:
            _require_unused(sess_options, self.program)
        elif checked.kv_cache == "auto" and has_namesakes(graph := built.origin.graph):
            self._variants = self._variants or ModelVariants(read, compile, seeds, graph)

    def _adopt(self, program: Program) -> None:
        self._program, self._variants = program, program.origin.variants
        self._is_gpu = program.plan.target.startswith(CUDA)

    @property
    def program(self) -> Program:
        """The compiled program, unless each call has to choose its own."""
        if self._program is None:
            raise ModelError(f"this model has no one program for all its calls: {self._lack}")
        return self._program

    @cached_property
    def _header(self) -> ModelHeader:
        program = self.program
        if (header := program.origin.graph.header) is None:
            inputs, outputs = (map(as_declared, x) for x in (program.inputs, program.outputs))
            return ModelHeader(tuple(inputs), tuple(outputs))
        pairs = zip(header.outputs, program.outputs, strict=True)
        return replace(header, outputs=tuple(inferred(*x, header.inputs) for x in pairs))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """As in onnxruntime, a list is rounded to its input's floats, and `[x]` may be a scalar."""
        if run_options is not None:
            if getattr(run_options, "terminate", False):
                raise Error("the call was ended, since its run options have `terminate` set")
            if is_onnxruntimes(run_options, "RunOptions"):
                require_plain_run(run_options)
        if (program := self._program) is None:
            return self._run_variant(output_names, input_feed)
        if isinstance(input_feed, Mapping) and list in map(type, input_feed.values()):
            inputs = (x for x in program.inputs if x.name in input_feed)
            input_feed = {**input_feed, **{x.name: _rounded(input_feed[x.name], x) for x in inputs}}
        try:
            return program.run(output_names, input_feed)
        except InputError as error:
            if isinstance(input_feed, Mapping) and (scalars := self._scalars(input_feed)):
                return self.run(output_names, {**input_feed, **scalars})
            if self._variants is None or not isinstance(input_feed, Mapping):
                raise
            is_overridden = any(x.name in input_feed for x in self._header.overridable)
            if not (is_overridden or program.origin.graph.counts or _differ(program, input_feed)):
                raise
            refusal = None if is_overridden else error
        return self._run_variant(output_names, input_feed, refusal)

    def _scalars(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs of rank 0 that were fed as vectors of one element, without that axis."""
        fed = {x.name: feeds.get(x.name) for x in self._header.inputs if x.shape == ()}
        vectors = {name: x for name, x in fed.items() if isinstance(x, list | np.ndarray)}
        return {name: x[0] for name, x in vectors.items() if shape_of(x) == (1,)}

    def _run_variant(
        self, names: Sequence[str] | None, feeds: Any, refusal: InputError | None = None
    ) -> list[Array]:
        if not isinstance(feeds, Mapping):
            raise InputError(f"feeds must map names to arrays, not be a {type(feeds).__name__}")
        known = {x.name: at for at, x in enumerate(self._header.outputs)}
        positions = selected(names, known) if names else range(len(self._header.outputs))
        assert self._variants is not None
        outputs = self._variants.run({**feeds, **self._scalars(feeds)}, refusal, lenient=True)
        return [outputs[at] for at in positions]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Any,
        run_options: Any = None,
    ) -> list[Any]:
        feeds = {name: x.numpy() for name, x in input_dict_ort_values.items()}
        return as_ort_values(self.run(output_names, feeds, run_options))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Array], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Run on another thread, which then calls back with the outputs or an error's text."""

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, input_feed, run_options), ""
            except Exception as error:  # The caller waits for the callback, whatever went wrong.
                outputs, problem = [], str(error) or repr(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    def end_profiling(self) -> str:
        """No file is written, as in onnxruntime with profiling off. See `program.profile`."""
        return ""

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        iobinding.run(partial(self.run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self._header.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self._header.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(NodeArg.of, self._header.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata.of(self._header)

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CUDA, _CPU][not self._is_gpu :]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        device = getattr(getattr(self._program, "executable", None), "device", None)
        own = {"device_id": str(getattr(device, "number", 0))}
        return {name: own if name == _CUDA else {} for name in self.get_providers()}

    def set_providers(
        self, providers: Sequence[Any] | None = None, provider_options: Any = None
    ) -> None:
        """It is compiled already, so they must choose the processor that it has."""
        target, device = _target(providers or (), provider_options)
        own = self.get_provider_options().get(_CUDA, {}).get("device_id")
        if target.startswith(CUDA) != self._is_gpu or (device is not None and str(device) != own):
            raise OptionError("a session cannot move to another provider; make a new one")

    def disable_fallback(self) -> None:
        """No other provider is ever tried."""

    enable_fallback = disable_fallback


def _differ(program: Program, feeds: Mapping[str, Any]) -> bool:
    """Whether a call gives two sizes to one symbolic dimension."""
    shapes = ((x.shape, shape_of(feeds[x.name])) for x in program.inputs if x.name in feeds)
    given = {x for pair in shapes for x in zip(*pair, strict=False) if isinstance(x[0], str)}
    return len(given) > len(dict(given))


def _rounded(given: Any, info: TensorInfo) -> Any:
    """What cannot be converted is left for the program to refuse."""
    if type(given) is list and info.dtype.kind == "f":
        with suppress(ValueError):
            if (array := np.array(given)).dtype.kind == "f":
                return array.astype(info.dtype)
    return given


def _edited(
    source: Any, options: Any, pinned: Mapping[str, int], formats: Formats, reads: list[Path | None]
) -> tuple[CaseReader | None, Any]:
    """An ONNX model as a session's options change it, if they do, and those as saturant's own.

    The model's files are added to `reads`.
    """
    is_theirs = is_onnxruntimes(options, "SessionOptions")
    if not (is_theirs or (isinstance(options, SessionOptions) and options.edits_model)):
        return None, options
    from saturant.frontends.onnx import files
    from saturant.frontends.onnx.cases import CaseReader
    from saturant.frontends.onnx.context import place

    path = Path(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None
    with place(str(path)) if path else nullcontext():
        model = files.read_model(path) if path else copy.deepcopy(source)
        if is_theirs:
            options = read_options(options, dict(files.constants_of(model)), model.graph.input)
        if not options.edits_model:
            return None, options
        home = folder / "model" if (folder := options.data_folder) else path
        reads += [path, *(home and data_path(home, name) for name in files.data_files(model))]
        options.edit(model)
    return CaseReader(model, home, pinned, formats, name=str(path or "")), options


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
