"""`saturant.SessionOptions`, which stands in for onnxruntime's, and what it does to a model."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass
class SessionOptions:
    """It has onnxruntime's methods that change results. Other attributes may be set, to no end."""

    intra_op_num_threads: int = 0
    _initialisers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _external: set[str] = field(default_factory=set, init=False, repr=False)
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denoted: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    providers: list[Any] = field(default_factory=list, init=False, repr=False)

    def add_initializer(self, name: str, value: Any) -> None:
        """Replace an initialiser by an array or an `OrtValue`, in any model that has it."""
        if name in self._initialisers:
            raise OptionError(f"the initialiser {name!r} is added twice")
        self._initialisers[name] = np.asarray(value.numpy() if hasattr(value, "numpy") else value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """The same, for initialisers that the model must have."""
        _require_paired(names, values)
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
        self._external.update(names)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Give the bytes of files of external data."""
        _require_paired(names, buffers, lengths)
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[str(Path(name))] = bytes(buffer)[:length]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted[denotation.lower()] = _size(denotation, size)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise OptionError(f"the session's options have no entry {key!r}")
        return self._entries[key]

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self.providers.append((name, options))

    def register_custom_ops_library(self, path: str) -> None:
        raise OptionError(f"saturant cannot run the custom operators in {path!r}")

    @property
    def data_folder(self) -> Path | None:
        """Where external data lies, if that is not beside the model."""
        return Path(folder) if (folder := self._entries.get(DATA_FOLDER)) else None

    @property
    def edits_model(self) -> bool:
        edits = self._initialisers, self._files, self._sizes, self._denoted, self.data_folder
        return any(edits)

    def require_unused(self) -> None:
        """Refuse to replace anything, where there is no ONNX model to replace it in."""
        if replaced := [*self._initialisers, *self._files]:
            raise OptionError(
                f"the session's options replace {min(replaced)!r}, which needs the ONNX model"
            )

    def edit(self, model: ModelProto) -> None:
        """Put the initialisers, files and sizes into a model."""
        from saturant.frontends.onnx.files import constants_of, held_tensors

        constants = list(constants_of(model))
        if absent := self._external - {name for name, _ in constants}:
            raise OptionError(f"the model has no initialiser {min(absent)!r}")
        for name, tensor in constants:
            if name in self._initialisers:
                _replace(name, tensor, self._initialisers[name])
        for tensor in held_tensors(model):
            self._take_from_file(tensor)
        for value in model.graph.input:
            for dim in value.type.tensor_type.shape.dim:
                size = self._denoted.get(dim.denotation.lower(), self._sizes.get(dim.dim_param))
                if size is not None:
                    if dim.HasField("dim_value") and dim.dim_value not in (size, -1):
                        raise OptionError(
                            f"the input {value.name!r} has the size {dim.dim_value} where the "
                            f"session's options ask for {size}"
                        )
                    dim.dim_value = size

    def _take_from_file(self, tensor: TensorProto) -> None:
        from saturant.frontends.onnx.files import stored_bytes

        fields = {entry.key: entry.value for entry in tensor.external_data}
        if (data := self._files.get(str(Path(fields.get("location", ""))))) is not None:
            offset = int(fields.get("offset", 0))
            tensor.raw_data = data[offset : offset + stored_bytes(tensor)]
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def _replace(name: str, tensor: TensorProto, array: Array) -> None:
    import onnx

    dtype, shape = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims)
    if (array.dtype, array.shape) != (dtype, shape):
        raise OptionError(
            f"the initialiser {name!r} is {dtype}{list(shape)}, and the session's options give "
            f"{array.dtype}{list(array.shape)}"
        )
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _require_paired(names: Sequence[str], *others: Sequence[Any]) -> None:
    if any(len(other) != len(names) for other in others):
        raise OptionError(f"{len(names)} names need as many of each other argument")


def _size(name: str, size: int) -> int:
    if not hasattr(size, "__index__") or size < 0:
        raise OptionError(f"the size of {name!r} must be a whole number, not {size!r}")
    return operator.index(size)
