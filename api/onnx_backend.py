"""`onnx.backend` for saturant: this module is a back end, and so is its `Backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from saturant.compiler import compile
from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.files import initialisers_of
from saturant.frontends.onnx.loader import deciding_inputs
from saturant.frontends.onnx.scope import inputs_of
from saturant.graph.dtypes import Array
from saturant.graph.errors import Error, InputError, ModelError, OptionError
from saturant.runtime.calling import ByName

#: An input with up to this many elements is compiled in, if it decides a shape.
MAX_FIXED_ELEMENTS = 64
#: How many programs a prepared model keeps.
MAX_PROGRAMS = 32

#: Inputs that are compiled in, each as a serialised tensor.
_Fixed = tuple[bytes, ...]
#: The ranks of the inputs that declare none.
_Ranks = tuple[tuple[str, int], ...]


class BackendRep(base.BackendRep):
    """A prepared model.

    ONNX lets a call decide what a program must know: a shape, by an input's values; a rank that
    is not declared; or another value for an initialiser. Each such choice has a program of its own.
    """

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model = model
        graph = model.graph
        self._required = {value.name: value.type for value in inputs_of(graph)}
        self._declared = {value.name: value.type for value in graph.input}
        self._unranked = [
            name
            for name, type in self._required.items()
            if type.HasField("tensor_type") and not type.tensor_type.HasField("shape")
        ]
        self._result = base.namedtupledict("Outputs", [str(value.name) for value in graph.output])
        kept = lru_cache(MAX_PROGRAMS)
        self._deciding = kept(lambda *key: deciding_inputs(self._variant(*key)))
        self._program = kept(lambda *key: compile(self._variant(*key), **options))
        if not self._unranked and not self._deciding((), ()):
            self._program((), ())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a list or a dict of inputs."""
        feeds = self._feeds(inputs)
        ranks = tuple((name, feeds[name].ndim) for name in self._unranked)
        fixed: _Fixed = ()
        names = sorted(feeds.keys() - self._required.keys())
        while True:
            fixed += tuple(self._serialised(name, feeds.pop(name)) for name in names)
            names = self._deciding(fixed, ranks)
            if not names or any(feeds[name].size > MAX_FIXED_ELEMENTS for name in names):
                break
        arrays = {name: narrow.carried(array) for name, array in feeds.items()}
        outputs = self._program(fixed, ranks).run(None, arrays)
        return self._result(*map(_as_declared, outputs, self._model.graph.output))

    def _feeds(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = ByName(self._required).match(given, {})
        ByName(self._declared).match((), inputs)
        ByName(self._required).flatten((), {n: x for n, x in inputs.items() if n in self._required})
        return {name: np.asarray(x) for name, x in inputs.items()}

    def _serialised(self, name: str, array: Array) -> bytes:
        code = self._declared[name].tensor_type.elem_type
        if array.dtype != (dtype := onnx.helper.tensor_dtype_to_np_dtype(code)):
            raise InputError(f"the input {name!r} has the dtype {array.dtype}, not {dtype}")
        return bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())

    def _variant(self, fixed: _Fixed, ranks: _Ranks) -> onnx.ModelProto:
        if not fixed and not ranks:
            return self._model
        model, dimensions = onnx.ModelProto(), dict(ranks)
        model.CopyFrom(self._model)
        for tensor in map(onnx.TensorProto.FromString, fixed):
            old = initialisers_of(model.graph).get(tensor.name)
            place = old if isinstance(old, onnx.TensorProto) else model.graph.initializer.add()
            place.CopyFrom(tensor)
        for value in (value for value in model.graph.input if value.name in dimensions):
            sizes = [onnx.TensorShapeProto.Dimension()] * dimensions[value.name]
            value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=sizes))
        return model


def _as_declared(array: Array, value: onnx.ValueInfoProto) -> Array:
    format = narrow.FORMATS.get(value.type.tensor_type.elem_type)
    return array.astype(format.numpy) if format else array


class Backend(base.Backend):
    """Keyword arguments are those of `saturant.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether nothing is refused before the first call."""
        try:
            cls.prepare(model, device, target="reference")
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise OptionError(f"the device {device!r} is not supported; choose one by `target`")
        if not isinstance(model, onnx.ModelProto):
            raise ModelError(f"cannot prepare a {type(model).__name__}; pass an onnx.ModelProto")
        # The standard's runner passes its tolerances along.
        return BackendRep(model, {k: v for k, v in kwargs.items() if k not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the newest opset or in `opset_version`."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"{len(inputs)} inputs were given, but the node has {len(names)}")
            inputs = dict(zip(names, inputs, strict=True))
        helper, arrays = onnx.helper, {name: np.asarray(x) for name, x in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in filter(None, node.output)]
        for value, (dtype, _) in zip(outputs, outputs_info or (), strict=False):
            value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        opsets = {node.domain: 1, "": version}
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()],
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
