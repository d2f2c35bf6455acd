"""A model's graph for one case of what ONNX lets a call decide, and a program must know."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from saturant.frontends.onnx import loader, narrow
from saturant.frontends.onnx.context import place
from saturant.frontends.onnx.files import initialisers_of, read_model
from saturant.frontends.onnx.header import header_of
from saturant.frontends.onnx.scope import inputs_of
from saturant.frontends.onnx.shape_values import DataNeeded
from saturant.graph.dtypes import Array
from saturant.graph.errors import CallNeeded, InputError
from saturant.graph.formats import WeightFormat
from saturant.graph.graph import Graph, ModelHeader
from saturant.graph.records import dataclass


class CallCase(NamedTuple):
    assumes: bool = True
    """Whether the graph may hold only for the usual calls."""
    overridden: tuple[str, ...] = ()
    """The initialisers that are fed, and so are inputs."""
    ranks: tuple[tuple[str, int], ...] = ()
    """Those of the inputs that declare none."""
    pinned: tuple[tuple[str, int], ...] = ()
    """The sizes of some symbolic dimensions."""
    renamed: tuple[tuple[str, int, str], ...] = ()
    """Each input and axis whose size is not that of its namesakes, with a new name."""
    fixed: tuple[bytes, ...] = ()
    """The inputs whose values are compiled in, each as a serialised tensor."""


@dataclass(frozen=True)
class CaseReader:
    """Holds a model, and translates it for each case."""

    model: onnx.ModelProto
    path: Path | None
    """Its external data lies where it would for this file."""
    pinned: Mapping[str, int]
    formats: Mapping[str, WeightFormat]
    weights: Sequence[Array] = field(default=(), repr=False)
    name: str = ""
    """What errors call it."""

    @classmethod
    def of(
        cls,
        source: Path | onnx.ModelProto,
        pinned: Mapping[str, int],
        formats: Mapping[str, WeightFormat],
    ) -> CaseReader:
        if not isinstance(source, Path):
            return cls(copy.deepcopy(source), None, pinned, formats)
        with place(str(source)):
            model = read_model(source, weights := list[Array]())
        return cls(model, source, pinned, formats, weights, str(source))

    @cached_property
    def header(self) -> ModelHeader:
        return header_of(self.model)

    def usual(self) -> Graph:
        return self.graph(CallCase())

    def graph(self, case: CallCase) -> Graph:
        return self._translated(self._edited(case), case, measures=True)

    def deciding(self, case: CallCase) -> list[str]:
        """The inputs whose values decide the first shape that does not follow from other shapes."""
        try:
            self._translated(model := self._edited(case), case, measures=False)
        except DataNeeded as error:
            positions = error.inputs()  # The seed's is after those of the model's inputs.
            return [x.name for at, x in enumerate(inputs_of(model.graph)) if at in positions]
        except CallNeeded:
            pass
        return []

    def arrays(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """A list takes its input's dtype if that is of its kind."""
        arrays = {name: np.asarray(x) for name, x in feeds.items()}
        for name in (name for name, x in feeds.items() if isinstance(x, list)):
            if arrays[name].dtype.kind == self._dtype(name).kind:
                arrays[name] = arrays[name].astype(self._dtype(name))
        return arrays

    def case_of(self, arrays: Mapping[str, Array]) -> CallCase:
        """The most general case that has these inputs."""
        fed = [value for value in self.model.graph.input if value.name in arrays]
        constants = initialisers_of(self.model.graph)
        unranked = (x.name for x in fed if not x.type.tensor_type.HasField("shape"))
        return CallCase(
            overridden=tuple(x.name for x in fed if x.name in constants),
            ranks=tuple((name, arrays[name].ndim) for name in unranked),
        )

    def renamed(self, arrays: Mapping[str, Array]) -> tuple[tuple[str, int, str], ...]:
        """A name for each other size that some inputs give to the axes of one name."""
        names: dict[str, dict[int, str]] = {}
        renamed = []
        for input, axis, name, size in self._axes(arrays):
            by_size = names.setdefault(name, {size: name})
            if (own := by_size.setdefault(size, f"{input}.{axis}")) != name:
                renamed.append((input, axis, own))
        return tuple(renamed)

    def sizes(self, arrays: Mapping[str, Array], case: CallCase) -> dict[str, int]:
        """What some inputs make the symbolic dimensions."""
        own = {(input, axis): name for input, axis, name in case.renamed}
        return {own.get((x, axis), name): size for x, axis, name, size in self._axes(arrays)}

    @cached_property
    def switches(self) -> list[str]:
        """The inputs that choose between branches."""
        flags = {name for x in self.model.graph.node if x.op_type == "If" for name in x.input}
        return [x.name for x in self.header.inputs if x.name in flags]

    def _axes(self, arrays: Mapping[str, Array]) -> Iterator[tuple[str, int, str, int]]:
        """The input, position, name and size of each axis that is symbolic."""
        for value in (x for x in self.model.graph.input if x.name in arrays):
            shape = arrays[value.name].shape
            names = loader.dimensions(_ranked(value, len(shape)))
            for axis, (name, size) in enumerate(zip(names, shape, strict=False)):
                if isinstance(name, str) and name not in self.pinned:
                    yield value.name, axis, name, size

    def serialised(self, name: str, array: Array) -> bytes:
        if array.dtype != (dtype := self._dtype(name)):
            raise InputError(f"the input {name!r} has the dtype {array.dtype}, not {dtype}")
        return bytes(onnx.numpy_helper.from_array(array, name).SerializeToString())

    carried = staticmethod(narrow.carried)

    def _dtype(self, name: str) -> np.dtype[Any]:
        value = next(x for x in self.model.graph.input if x.name == name)
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))

    def _translated(self, model: onnx.ModelProto, case: CallCase, measures: bool) -> Graph:
        """A dimension may have gone with an input that was fixed."""
        pinned = {**self.pinned, **dict(case.pinned)}
        if case.fixed:
            left = {x for value in inputs_of(model.graph) for x in loader.dimensions(value)}
            pinned = {name: size for name, size in pinned.items() if name in left}
        with place(self.name) if self.name else nullcontext():
            return loader.translate(
                model, self.path, pinned, self.formats, measures, self.weights, case.assumes
            )

    def _edited(self, case: CallCase) -> onnx.ModelProto:
        if not (case.overridden or case.ranks or case.renamed or case.fixed):
            return self.model
        model, ranks = copy.deepcopy(self.model), dict(case.ranks)
        graph = model.graph
        for at in reversed(range(len(graph.initializer))):
            if graph.initializer[at].name in case.overridden:
                del graph.initializer[at]
        for at in reversed(range(len(graph.sparse_initializer))):
            if graph.sparse_initializer[at].values.name in case.overridden:
                del graph.sparse_initializer[at]
        graph.initializer.extend(map(onnx.TensorProto.FromString, case.fixed))
        for value in (value for value in graph.input if value.name in ranks):
            value.CopyFrom(_ranked(value, ranks[value.name]))
        inputs = {value.name: value for value in graph.input}
        for input, axis, name in case.renamed:
            inputs[input].type.tensor_type.shape.dim[axis].dim_param = name
        return model


def _ranked(value: onnx.ValueInfoProto, rank: int) -> onnx.ValueInfoProto:
    """An input, with this rank if it declares none."""
    if value.type.tensor_type.HasField("shape") or not value.type.HasField("tensor_type"):
        return value
    code = value.type.tensor_type.elem_type
    return onnx.helper.make_tensor_value_info(value.name, code, [None] * rank)
