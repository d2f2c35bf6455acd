"""`onnx.backend` for saturant: this module is a back end, and so is its `Backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from saturant.driver.formats import Formats
from saturant.driver.options import options_from
from saturant.driver.pipeline import compile_variant, outside_rules
from saturant.driver.variants import ModelVariants
from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.cases import CallCase, CaseReader
from saturant.frontends.onnx.scope import inputs_of
from saturant.graph.dtypes import Array
from saturant.graph.errors import CallNeeded, Error, InputError, ModelError, OptionError
from saturant.runtime.calling import ByName
from saturant.runtime.seeds import Seeds


class BackendRep(base.BackendRep):
    """A prepared model.

    ONNX lets a call decide what a program must know: a shape, by an input's values; a rank that
    is not declared; or another value for an initialiser. Each such choice has a program of its own.
    """

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._graph, given = model.graph, dict(options)
        self._required = ByName(value.name for value in inputs_of(model.graph))
        self._result = base.namedtupledict("Outputs", [str(x.name) for x in model.graph.output])
        progress, checked = given.pop("progress", None), options_from("prepare", given)
        compile = partial(compile_variant, checked, checked.typical, None, progress=progress)
        reader = CaseReader(model, None, checked.pinned, Formats(outside_rules(checked)))
        self._variants = ModelVariants(lambda: reader, compile, Seeds(checked.seed))
        if not reader.deciding(CallCase()):
            with suppress(CallNeeded):
                self._variants.program(CallCase())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for a list or a dict of inputs."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = self._required.match(given, {})
        return self._result(*map(_as_declared, self._variants.run(inputs), self._graph.output))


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
