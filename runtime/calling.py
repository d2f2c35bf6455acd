"""How the arguments of a call become a program's inputs, and its outputs a result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, suggest
from saturant.graph.graph import Graph, Port
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import symbol_name


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. A symbolic dimension is a string: its name, or a formula."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    @classmethod
    def of(cls, graph: Graph, port: Port) -> TensorInfo:
        type_ = graph.nodes[port.node].type
        shape = tuple(n if isinstance(n, int) else symbol_name(n) or str(n) for n in type_.shape)
        return cls(port.name, type_.dtype.numpy, shape)


class Convention(Protocol):
    """The way that a source is called."""

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> list[Any]:
        """The inputs, in the graph's order."""

    def unflatten(self, outputs: list[Array], /) -> Any:
        """What the call returns."""


@runtime_checkable
class Retraceable(Protocol):
    """The convention of a source whose sizes were fixed by its examples."""

    def how_to_free(self, shapes: Mapping[str, Sequence[int | str]], name: str, axis: int) -> str:
        """What a user does to make an axis of the input `name` symbolic."""


class ByName:
    """A model's convention: inputs by position or name; the one output, or a tuple."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = tuple(names)

    def match(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, where some may be missing."""
        names = self._names
        if len(args) > len(names):
            raise InputError(f"{len(args)} inputs were given, but {_listing('input', names)}")
        given = dict(zip(names, args, strict=False))
        for name in kwargs:
            if name in given:
                raise InputError(f"the input {name!r} is given twice, by position and by name")
            if name not in names:
                raise unknown_name("input", name, names)
        return {**given, **kwargs}

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any], /) -> list[Any]:
        names = self._names
        if not kwargs and len(args) == len(names):
            return list(args)
        given = self.match(args, kwargs) if args or len(kwargs) != len(names) else kwargs
        try:
            return [given[name] for name in names]
        except KeyError:
            self.match(args, kwargs)
        missing = [name for name in names if name not in given]
        plural = "s" * (len(missing) > 1)
        raise InputError(f"missing input{plural} {', '.join(map(repr, missing))}")

    def unflatten(self, outputs: list[Array], /) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _listing(kind: str, names: Sequence[str]) -> str:
    if not names:
        return f"the program has no {kind}s"
    return f"the {kind}s are {', '.join(map(repr, names))}"


def as_only_input(array: Array, names: Sequence[str]) -> dict[str, Any]:
    """The array of an `.npy` file by name, for a model with these inputs."""
    if len(names) != 1:
        raise InputError(
            f"an .npy file holds one input, but {_listing('input', names)}; "
            "write an .npz file with numpy.savez(path, name=array)"
        )
    return {names[0]: array}


def selected(names: Sequence[str], known: Mapping[str, int]) -> list[int]:
    """The positions of the outputs that a call asks for."""
    if not isinstance(names, list | tuple):
        raise InputError(f"the outputs to return must be None or a list, not {names!r}")
    positions: list[int] = []
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise unknown_name("output", name, list(known))
        if known[name] in positions:
            raise InputError(f"the output {name!r} is asked for twice")
        positions.append(known[name])
    return positions


def unknown_name(kind: str, name: object, names: Sequence[str]) -> InputError:
    """The error for an input or output that does not exist."""
    hint = suggest(name, names) if isinstance(name, str) else ""
    return InputError(f"there is no {kind} {name!r}; {_listing(kind, names)}{hint}")
