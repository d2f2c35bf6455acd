"""How a traced function is called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, fields
from functools import cached_property
from typing import Any

from saturant.frontends.numpy import fast_paths, trees
from saturant.frontends.numpy.arguments import InputSlot, bind, kind_of, match
from saturant.frontends.numpy.jagged import from_foreign
from saturant.frontends.numpy.spec import Spec
from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph
from saturant.graph.records import dataclass

_NONE_GIVEN: Mapping[Any, Any] = {
    inspect.Parameter.VAR_POSITIONAL: (),
    inspect.Parameter.VAR_KEYWORD: {},
}


def _dtype_name(dtype: Any) -> str:
    """A tensor that is on a GPU may have one of PyTorch's dtypes."""
    return getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")


@dataclass(frozen=True, eq=False)
class Traced:
    """A function as a Graph, with the way between its calls and the graph's lists of arrays."""

    graph: Graph
    signature: inspect.Signature
    arguments: Mapping[str, Any]
    """For each parameter that the example gave, its nest of slots and static values."""
    result: Any
    examples: Mapping[str, Spec] = field(default_factory=dict)
    """By input, the example whose first axis was made symbolic."""

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Array]:
        """The arrays of a call, in the order of the graph's inputs."""
        arrays = self.flatten_usual(self.in_order(args, kwargs) if kwargs else args)
        if arrays is None:
            given = self._bound(args, kwargs)
            arrays = self._flatten_bound(given)
            if arrays is None:
                pairs = zip(self._patterns.items(), given, strict=True)
                return [array for (name, wanted), x in pairs for array in match(wanted, x, name)]
        return arrays

    @cached_property
    def outline(self) -> tuple[Any, ...]:
        """A value that two traces share only if one compile serves both."""
        return tuple(getattr(self.graph, x.name) for x in fields(Graph) if x.name != "constants")

    @cached_property
    def unflatten(self) -> Callable[[Sequence[Array]], Any]:
        """The graph's outputs, nested as the function returned them."""
        return fast_paths.unflattener(self.result)

    @cached_property
    def flatten_usual(self) -> Callable[[Sequence[Any]], list[Array] | None]:
        """`flatten` for the example's arguments by position, in its types. Otherwise None."""
        if self._usual is None:
            return lambda args: None
        return fast_paths.flattener([self.arguments[name] for name in self._usual])

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """What `flatten_usual` takes for a call with keywords."""
        names = (self._usual or [])[len(args) :]
        if len(names) == len(kwargs) and all(name in kwargs for name in names):
            return [*args, *map(kwargs.get, names)]
        return [None] * (len(self.arguments) + 1)

    def how_to_free(self, shapes: Mapping[str, Sequence[int | str]], name: str, axis: int) -> str:
        node = next(self.graph.nodes[x.node] for x in self.graph.inputs if x.name == name)
        shape = tuple(f"{name}_dim{at}" if at == axis else n for at, n in enumerate(shapes[name]))
        return f"compile with st.Spec({node.type.dtype.value!r}, {shape}) as its example"

    def serves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether a call differs from the example in nothing but values and symbolic sizes."""
        try:
            arrays, given = self.flatten(args, kwargs), self._bound(args, kwargs)
        except InputError:
            return False
        types = (self.graph.nodes[port.node].type for port in self.graph.inputs[: len(arrays)])
        return self._has_kinds(given) and all(
            (_dtype_name(array.dtype), array.ndim) == (type.dtype.value, type.rank)
            and all(
                n == m for n, m in zip(type.shape, array.shape, strict=True) if isinstance(n, int)
            )
            for array, type in zip(arrays, types, strict=True)
        )

    def _has_kinds(self, given: Sequence[Any]) -> bool:
        """Whether floats, NumPy's scalars and arrays, which promote differently, are in place.

        So must the keys of each dict be, since the function may go through them in order.
        """
        native = trees.map_leaves(lambda path, x: from_foreign(x, path), list(given), "")
        kinds = {path: kind_of(x) for path, x in trees.leaves(native, "")}
        wanted = dict(trees.leaves(list(self._patterns.values()), ""))
        slots = ((path, x) for path, x in wanted.items() if isinstance(x, InputSlot))
        return [*kinds] == [*wanted] and all(kinds[path] is x.kind for path, x in slots)

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        bound = bind(self.signature, args, kwargs)
        bound.apply_defaults()
        return list(bound.arguments.values())

    @cached_property
    def _flatten_bound(self) -> Callable[[Sequence[Any]], list[Array] | None]:
        return fast_paths.flattener(list(self._patterns.values()))

    @cached_property
    def _patterns(self) -> dict[str, Any]:
        """What each parameter must fit. One that the example left out keeps its default."""
        return {
            name: self.arguments.get(name, _NONE_GIVEN.get(parameter.kind, parameter.default))
            for name, parameter in self.signature.parameters.items()
        }

    @cached_property
    def _usual(self) -> list[str] | None:
        """The example's parameters, if a call can give just those with no slow binding."""
        first = list(self.signature.parameters.values())[: len(self.arguments)]
        names = [p.name for p in first if p.kind is p.POSITIONAL_OR_KEYWORD]
        return names if names == list(self.arguments) else None
