"""The way that a program is called, as plain data and back."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.graph.tasks.pytorch import import_torch, new_array
from saturant.runtime.calling import ByName, Convention

_NAMES, _FUNCTION, _MODULE = "names", "function", "module"


def as_data(convention: Convention) -> tuple[Any, ...]:
    if isinstance(convention, ByName):
        return (_NAMES,)
    if isinstance(convention, _SavedModule):
        return _MODULE, *convention.data
    from saturant.frontends.numpy import Traced
    from saturant.runtime.formats import nests

    if not isinstance(convention, Traced):
        return _MODULE, *_module_as_data(convention)
    parameters = tuple(map(nests.parameter_as_data, convention.signature.parameters.values()))
    arguments = nests.as_data(dict(convention.arguments), known=True)
    return _FUNCTION, parameters, arguments, nests.as_data(convention.result)


def from_data(data: tuple[Any, ...], graph: Graph) -> Convention:
    if data[0] == _NAMES:
        return ByName(port.name for port in graph.arguments)
    if data[0] == _MODULE:
        return _SavedModule(data[1:])
    from saturant.frontends.numpy import Traced
    from saturant.runtime.formats import nests

    _, parameters, arguments, result = data
    signature = inspect.Signature([nests.parameter_from_data(*x) for x in parameters])
    return Traced(graph, signature, nests.from_data(arguments), nests.from_data(result))


def _module_as_data(calling: Any) -> tuple[Any, ...]:
    from saturant.runtime.formats import nests

    parameters = tuple((name, _spec_as_data(spec)) for name, spec in calling.parameters.items())
    leaves = nests.as_data([[*map(tuple, side)] for side in (calling.inputs, calling.outputs)])
    return parameters, calling.positional, _spec_as_data(calling.result), leaves


def _spec_as_data(spec: Any) -> tuple[str, Any]:
    """PyTorch writes only the classes that were registered with it, which named tuples are not."""
    from torch.utils import _pytree as pytree

    from saturant.runtime.formats import nests

    try:
        return "spec", pytree.treespec_dumps(spec)
    except (NotImplementedError, TypeError):
        return "nest", nests.as_data(pytree.tree_unflatten([0] * spec.num_leaves, spec))


class _SavedModule:
    """A PyTorch module's convention. PyTorch is imported at the first call, and never by `run`."""

    allocate = staticmethod(new_array)

    def __init__(self, data: tuple[Any, ...]) -> None:
        self.data = data

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> list[Any]:
        arrays: list[Any] = self._calling.flatten(args, kwargs)
        return arrays

    def unflatten(self, outputs: list[Array], /) -> Any:
        return self._calling.unflatten(outputs)

    def how_to_free(self, shapes: Mapping[str, Sequence[int | str]], name: str, axis: int) -> str:
        if "_calling" not in vars(self):
            return "name it in dynamic_shapes= when the module is compiled or exported"
        return str(self._calling.how_to_free(shapes, name, axis))

    def without(self, bound: Sequence[str]) -> Convention:
        convention: Convention = self._calling.without(bound)
        return convention

    @cached_property
    def _calling(self) -> Any:
        import_torch("calling a saved module as a module, and not by `run`,")
        from torch.utils import _pytree as pytree

        from saturant.frontends.torch.convention import ArgumentLeaf, Calling, ResultLeaf
        from saturant.graph.errors import ModelError
        from saturant.runtime.formats import nests

        def spec(form: str, data: Any) -> Any:
            if form == "nest":
                return pytree.tree_structure(nests.from_data(data))
            try:
                return pytree.treespec_loads(data)
            except NotImplementedError as error:
                raise ModelError(f"{error} Import the library that defines it first.") from None

        parameters, positional, result, leaves = self.data
        inputs, outputs = nests.from_data(leaves)
        return Calling(
            {name: spec(*data) for name, data in parameters},
            positional,
            tuple(ArgumentLeaf(*leaf) for leaf in inputs),
            spec(*result),
            tuple(ResultLeaf(*leaf) for leaf in outputs),
        )
