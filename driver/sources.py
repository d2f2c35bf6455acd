"""Sends each kind of source to its front end."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from saturant.driver.formats import Formats
from saturant.driver.options import Options
from saturant.driver.variants import may_vary
from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, ModelError, OptionError
from saturant.graph.graph import Graph
from saturant.graph.ops.core import Constant
from saturant.graph.records import dataclass
from saturant.graph.tasks.pytorch import import_torch
from saturant.runtime.calling import ByName, Convention
from saturant.runtime.formats.container import is_container
from saturant.system.json_files import first_bytes, is_json
from saturant.system.scratch import import_with_scratch

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram

    from saturant.frontends.onnx.cases import CaseReader

Source: TypeAlias = (
    "str | os.PathLike[str] | ModelProto | ExportedProgram | Callable[..., Any] | Graph"
)
Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]

_KINDS = (
    "the path of an ONNX, GGUF or .pt2 file, an onnx.ModelProto, a PyTorch module or exported "
    "program, a function over NumPy arrays, or a Graph"
)


@dataclass(frozen=True)
class Model:
    """A source as its front end read it."""

    graph: Graph
    convention: Convention
    examples: Mapping[str, Any]
    """The example arguments that were given, by the name of their input."""
    reread: Callable[[], CaseReader] | None = None
    """Gives its ONNX model again, if some calls may need another graph."""

    @classmethod
    def of(cls, graph: Graph) -> Model:
        """A graph that takes its inputs by position or name, with no examples."""
        return cls(graph, ByName(port.name for port in graph.arguments), {})

    @property
    def is_outline(self) -> bool:
        """Whether the graph lacks the arrays of its constants, as one from the cache does."""
        has_some = any(isinstance(node.op, Constant) for node in self.graph.nodes)
        return has_some and not self.graph.constants


def case_reader(
    source: Any, pinned: Mapping[str, int], formats: Formats
) -> Callable[[], CaseReader]:
    """A way to read an ONNX model later, from any working directory."""
    if isinstance(source, str | os.PathLike):
        source = Path(os.path.abspath(os.fsdecode(source)))

    def read() -> CaseReader:
        from saturant.frontends.onnx.cases import CaseReader

        return CaseReader.of(source, pinned, formats)

    return read


def split_inputs(inputs: Any) -> Arguments | None:
    """`compile`'s `inputs` as the arguments of a call. A lone array or column is the only one."""
    if inputs is None:
        return None
    if isinstance(inputs, Mapping):
        if not all(isinstance(name, str) for name in inputs):
            raise InputError("the keys of inputs must be the names of arguments")
        return (), dict(inputs)
    if isinstance(inputs, tuple | list):
        return tuple(inputs), {}
    if any(hasattr(inputs, name) for name in ("shape", "lengths", "null_count")):
        return (inputs,), {}
    raise InputError(f"inputs must be a tuple or a dict, not a {type(inputs).__name__}")


def read_file(
    path: Path,
    pinned: Mapping[str, int],
    formats: Formats,
    notice: Callable[[list[str]], None] | None = None,
) -> Graph:
    """The graph of an ONNX or a GGUF file. `notice` is told its files of external data."""
    if is_container(path):
        raise ModelError(
            f"{str(path)!r} is a compiled program; use saturant.load or `saturant run`"
        )
    if is_gguf(path):
        return _read_gguf(path, pinned, formats)
    from saturant.frontends.onnx import load

    return load(path, pinned, notice, formats)


def _read_gguf(path: Path, pinned: Mapping[str, int], formats: Formats) -> Graph:
    try:
        from saturant.frontends.gguf import load
    except ImportError as error:
        raise ModelError(
            f"a GGUF file needs the gguf package ({error}); "
            "install it with `pip install 'saturant[gguf]'`"
        ) from None
    return load(path, pinned, formats)


def load_source(
    source: Source | Model,
    arguments: Arguments | None,
    options: Options,
    formats: Formats,
    read: Callable[[Path, Mapping[str, int], Formats], Graph] = read_file,
) -> Model:
    """Read or trace a source, with the pinned dimensions fixed. `read` is given a path."""
    if isinstance(source, Model):
        return source
    pinned, ops, dynamic_shapes = options.pinned, options.ops, options.dynamic_shapes
    if _is_pytorch(source):
        import_torch("a .pt2 file")
        import_with_scratch("torch._dynamo", "PyTorch")
        from saturant.frontends import torch

        loaded = torch.read(source, arguments, pinned, ops or {}, dynamic_shapes)
        return Model(loaded.graph, loaded.calling, loaded.examples)
    if ops or dynamic_shapes is not None:
        raise OptionError(f"{'ops' if ops else 'dynamic_shapes'} is only for PyTorch's sources")
    if callable(source):
        return _trace(source, arguments, pinned)
    if isinstance(source, str | os.PathLike):
        graph = read(Path(os.fsdecode(source)), pinned, formats)
    else:
        graph = _convert(source, pinned, formats)
    convention = ByName(port.name for port in graph.arguments)
    varies = source is not graph and may_vary(graph)
    reread = case_reader(source, pinned, formats) if varies else None
    return Model(graph, convention, convention.match(*arguments) if arguments else {}, reread)


def is_onnx(source: object) -> bool:
    """Whether a source is taken for an ONNX model, or for the path of one."""
    if isinstance(source, str | os.PathLike):
        return not (_is_pytorch(source) or is_json(source) or is_gguf(source))
    return isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ()))


def is_gguf(path: object) -> bool:
    """Whether a source is the path of a GGUF file, by its ending or else by its first bytes."""
    if not isinstance(path, str | os.PathLike):
        return False
    return os.fsdecode(path).lower().endswith(".gguf") or first_bytes(path, 4) == b"GGUF"


def onnx_model(source: object) -> ModelProto | None:
    """The ONNX model that a source which has loaded is, if any, without its external data."""
    if not is_onnx(source):
        return None
    if isinstance(source, str | os.PathLike):
        from saturant.frontends.onnx.files import read_model

        return read_model(Path(os.fsdecode(source)))
    return cast("ModelProto", source)


def _is_pytorch(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return Path(os.fsdecode(source)).suffix.lower() == ".pt2"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def _convert(source: Any, pinned: Mapping[str, int], formats: Formats) -> Graph:
    if isinstance(source, Graph):
        if pinned:
            raise OptionError("a Graph's dimensions cannot be pinned; give (low, typical, high)")
        return source
    import onnx

    from saturant.frontends.onnx import load

    if not isinstance(source, onnx.ModelProto):
        raise ModelError(f"cannot compile a {type(source).__name__}; a source is {_KINDS}")
    return load(source, pinned, formats=formats)


def _trace(
    function: Callable[..., Any], arguments: Arguments | None, pinned: Mapping[str, int]
) -> Model:
    from saturant.frontends.numpy import trace

    if arguments is None:
        raise InputError("a function needs example arguments: compile(function, (x, y))")
    traced = trace(function, *arguments, pinned)
    weightless = replace(traced, graph=replace(traced.graph, constants={}))
    constants = {name: _unmapped(array) for name, array in traced.graph.constants.items()}
    return Model(replace(traced.graph, constants=constants), weightless, traced.examples)


def _unmapped(array: Array) -> Array:
    """An array that lies in a mapped file changes with the file, though it is read-only."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if owner is None or isinstance(owner, bytes):
        return array
    copy = array.copy()
    copy.flags.writeable = False
    return copy
