"""How a call in PyTorch's terms becomes a graph's arrays, and its outputs the module's result."""

from __future__ import annotations

import threading
from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.utils import _pytree as pytree

from saturant.frontends.torch.export import is_torchrec_jagged
from saturant.graph.dtypes import Array, is_on_device
from saturant.graph.errors import InputError, suggest
from saturant.graph.tasks.pytorch import array_of, new_array, own_tensor

_LEAF = pytree.tree_structure(0)
#: The most characters of `dynamic_shapes` that an error spells out.
_LONGEST_ADVICE = 400

_Gatherer: TypeAlias = Callable[[Any, list[Any]], None]


class ArgumentLeaf(NamedTuple):
    """A leaf of the arguments: one of the graph's inputs, or a value that export fixed."""

    name: str
    is_fixed: bool
    value: Any


class ResultLeaf(NamedTuple):
    """A leaf of the result: one of the graph's outputs, or else a constant."""

    position: int | None
    is_number: bool
    value: Any = None


def _is_row(spec: Any) -> bool:
    """Whether it is a list or a tuple of leaves, which needs no walk."""
    return spec.type in (list, tuple) and all(child.is_leaf() for child in spec.children())


def _keyed_gatherer(spec: Any, path: str, wanted: Sequence[ArgumentLeaf]) -> _Gatherer:
    """TorchRec keeps lengths or offsets, and the other once it is asked. A call may have either."""
    fields = [name.removeprefix("_") for name in spec.type._fields]
    rows = [(fields.index(name), name) for name in ("lengths", "offsets")]

    def gather(given: Any, leaves: list[Any]) -> None:
        parts = list(_parts(spec, given, path))
        for at, name in rows:
            parts[at] = None if wanted[at].is_fixed else getattr(given, name)()
        for name, part, leaf in zip(fields, parts, wanted, strict=True):
            if (part is None) != leaf.is_fixed:
                having = "no " * leaf.is_fixed + name
                raise InputError(f"the argument {path} must have {having}, like the example")
        leaves += parts

    return gather


def _parts(spec: Any, given: Any, path: str) -> Sequence[Any]:
    """The children of a container that must have this structure."""
    if spec.type in (list, tuple):
        if isinstance(given, list | tuple) and len(given) == spec.num_children:
            return given
        wanted = f"a {spec.type.__name__} of {spec.num_children}"
    elif spec.type is dict:
        if isinstance(given, Mapping) and given.keys() == set(spec.context):
            return [given[key] for key in spec.context]
        wanted = f"a dict with the keys {spec.context}"
    else:
        if pytree._get_node_type(given) is spec.type:
            children, context = pytree.SUPPORTED_NODES[spec.type].flatten_fn(given)
            # A file keeps the fields of a named tuple, but not its class.
            is_same = context == spec.context or spec.type is namedtuple
            if is_same and len(children) == spec.num_children:
                return list(children)
            if is_torchrec_jagged(spec.type):
                keys = f"the keys {spec.context} in that order, not {context}"
                raise InputError(f"the argument {path} must have {keys}")
        wanted = f"a {spec.type.__name__} like the example"
    sized = isinstance(given, list | tuple)
    found = f"a {type(given).__name__}{f' of {len(given)}' if sized else ''}"
    found = f"one with the keys {list(given)}" if isinstance(given, Mapping) else found
    raise InputError(f"the argument {path} must be {wanted}, not {found}")


def _gatherer(spec: Any, path: str, wanted: Sequence[ArgumentLeaf]) -> _Gatherer:
    """A function that adds an argument's leaves to a list."""
    if spec.is_leaf():
        return lambda given, leaves: leaves.append(given)
    if is_torchrec_jagged(spec.type):
        return _keyed_gatherer(spec, path, wanted)
    if _is_row(spec):
        return lambda given, leaves: leaves.extend(_parts(spec, given, path))
    keys = spec.context if spec.type is dict else range(spec.num_children)
    inner = _gatherers(spec.children(), [f"{path}[{key!r}]" for key in keys], wanted)

    def gather(given: Any, leaves: list[Any]) -> None:
        for function, part in zip(inner, _parts(spec, given, path), strict=True):
            function(part, leaves)

    return gather


def _gatherers(
    specs: Iterable[Any], paths: Iterable[str], wanted: Sequence[ArgumentLeaf]
) -> list[_Gatherer]:
    unread, pairs = iter(wanted), zip(specs, paths, strict=True)
    return [_gatherer(spec, path, [*islice(unread, spec.num_leaves)]) for spec, path in pairs]


def _nester(spec: Any, start: int = 0) -> Callable[[list[Any]], Any]:
    """A function that makes a result of the leaves from `start` on."""
    if spec.is_leaf():
        return lambda leaves: leaves[start]
    make, context = pytree.SUPPORTED_NODES[spec.type].unflatten_fn, spec.context
    if all(child.is_leaf() for child in spec.children()):
        return lambda leaves: make(leaves[start : start + spec.num_leaves], context)
    inner = []
    for child in spec.children():
        inner.append(_nester(child, start))
        start += child.num_leaves
    return lambda leaves: make([function(leaves) for function in inner], context)


def _spelled(spec: Any, leaves: Iterator[str]) -> str:
    """A nest as `dynamic_shapes` has it, where a list stands for any class of its own."""
    if spec.is_leaf():
        return next(leaves)
    parts = [_spelled(child, leaves) for child in spec.children()]
    if spec.type is dict:
        return f"{{{', '.join(map('{!r}: {}'.format, spec.context, parts))}}}"
    if spec.type is tuple:
        return f"({', '.join(parts)}{',' * (len(parts) == 1)})"
    return f"[{', '.join(parts)}]"


def _array(name: str, given: Any) -> Any:
    if not isinstance(given, torch.Tensor):
        return given
    if given.device.type != "cpu" and not is_on_device(given):
        raise InputError(f"input {name!r} is on the device {given.device}; move it with .cpu()")
    if given.requires_grad and torch.is_grad_enabled():
        raise InputError(
            f"input {name!r} needs a gradient, which a compiled program does not give; "
            "detach it, or call under torch.no_grad()"
        )
    try:
        return given if is_on_device(given) else array_of(given)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"input {name!r} is not a plain tensor: {error}") from None


@dataclass(frozen=True, eq=False)
class Calling:
    """A module's convention. Results are tensors, unless every array of the call was NumPy's.

    The graph's inputs may also be given by their own names, all of them by keyword.
    """

    parameters: Mapping[str, Any]
    """The structure of each argument."""
    positional: tuple[str, ...]
    """The parameters that a call may give by position."""
    inputs: tuple[ArgumentLeaf, ...]
    result: Any
    outputs: tuple[ResultLeaf, ...]
    _call: threading.local = field(default_factory=threading.local, init=False)
    allocate = staticmethod(new_array)

    @classmethod
    def of(
        cls,
        call: Any,
        names: Sequence[str],
        inputs: Sequence[ArgumentLeaf],
        outputs: Sequence[ResultLeaf],
    ) -> Calling:
        """For the `call_spec` of an exported program."""
        args, kwargs = (spec.children() for spec in call.in_spec.children())
        parameters = dict(zip(names, (*args, *kwargs), strict=True))
        return cls(parameters, (*names[: len(args)],), (*inputs,), call.out_spec, (*outputs,))

    def without(self, bound: Collection[str]) -> Calling:
        """For when some inputs are constants. What remains of a nest is given leaf by leaf."""
        parameters, positional, unread = dict[str, Any](), list[str](), iter(self.inputs)
        for name, spec in self.parameters.items():
            leaves = [next(unread).name for _ in range(spec.num_leaves)]
            rest = [leaf for leaf in leaves if leaf not in bound]
            kept = {name: spec} if rest == leaves else dict.fromkeys(rest, _LEAF)
            parameters |= kept
            positional += kept if name in self.positional else ()
        inputs = tuple(x for x in self.inputs if x.name not in bound)
        return replace(self, parameters=parameters, positional=(*positional,), inputs=inputs)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any], /) -> list[Any]:
        """The inputs, in the graph's order. A tensor becomes a view of its memory."""
        leaves = self._leaves(args, kwargs)
        self._call.gives_arrays = False
        try:
            return list(map(torch.Tensor.numpy, leaves))
        except (TypeError, RuntimeError):
            has_tensor = any(isinstance(x, torch.Tensor) for x in leaves)
        self._call.gives_arrays = not has_tensor and any(isinstance(x, np.ndarray) for x in leaves)
        return list(map(_array, self._names, leaves)) if has_tensor else leaves

    def unflatten(self, outputs: list[Array], /) -> Any:
        """The result of the call that this thread last flattened."""
        gives_arrays = getattr(self._call, "gives_arrays", True)
        gives_arrays = gives_arrays or any(map(is_on_device, outputs[:1]))
        leaves = outputs if gives_arrays else list(map(own_tensor, outputs))
        if not self._are_all_tensors:
            leaves = [
                value if at is None else outputs[at].item() if is_number else leaves[at]
                for at, is_number, value in self.outputs
            ]
        return self._nest(leaves)

    def how_to_free(self, shapes: Mapping[str, Sequence[int | str]], name: str, axis: int) -> str:
        """`dynamic_shapes` takes the place of the defaults, so it has the free axes too."""

        def axes(leaf: ArgumentLeaf) -> str:
            sizes = enumerate(shapes.get(leaf.name, ()))
            free = [at for at, n in sizes if isinstance(n, str) or (leaf.name, at) == (name, axis)]
            return f"{{{', '.join(f'{at}: Dim.AUTO' for at in free)}}}" if free else "None"

        unread = map(axes, self.inputs)
        parts = [f"{key!r}: {_spelled(spec, unread)}" for key, spec in self.parameters.items()]
        value = f"{{{', '.join(parts)}}}"
        setting = f"={value}" if len(value) <= _LONGEST_ADVICE else "= that gives it Dim.AUTO"
        example = ", on an example where it is 2 or more" * (shapes[name][axis] in (0, 1))
        return (
            f"compile or export the module with dynamic_shapes{setting}{example} (Dim is in "
            "torch.export). It stays fixed if the module's code or weights need that size"
        )

    def _leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        if kwargs or not len(args) == len(self.positional) == len(self.parameters):
            if not args and kwargs.keys() == set(self._names) != self.parameters.keys():
                return [kwargs[name] for name in self._names]
            args = self._bound(args, kwargs)
        leaves: list[Any] = []
        for gather, given in zip(self._gatherers, args, strict=True):
            gather(given, leaves)
        if len(leaves) == len(self._names):
            return leaves
        for (name, is_fixed, value), given in zip(self.inputs, leaves, strict=True):
            if is_fixed and (type(given) is not type(value) or repr(given) != repr(value)):
                raise InputError(
                    f"the argument {name} was fixed as {value!r} when the module was exported, "
                    f"but is now {given!r}; compile the module again"
                )
        return [x for x, leaf in zip(leaves, self.inputs, strict=True) if not leaf.is_fixed]

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The arguments in the order of the parameters."""
        known = [*self.parameters, *self._names]
        listed = f"the program takes ({', '.join(self.parameters)})"
        if len(args) > len(self.positional):
            raise InputError(f"{len(args)} arguments were given by position, but {listed}")
        given = dict(zip(self.positional, args, strict=False))
        for name in kwargs:
            if name in given:
                raise InputError(f"the argument {name!r} is given twice")
            if name not in self.parameters and name not in self._names:
                raise InputError(f"there is no argument {name!r}; {listed}{suggest(name, known)}")
        given |= kwargs
        is_flat = not args and not given.keys() <= self.parameters.keys()
        if missing := [x for x in (self._names if is_flat else self.parameters) if x not in given]:
            raise InputError(f"missing argument {missing[0]!r}; {listed}")
        if len(given) > len(self.parameters):
            raise InputError(f"an input is given both by itself and in its argument; {listed}")
        return [given[name] for name in self.parameters]

    @cached_property
    def _names(self) -> list[str]:
        return [leaf.name for leaf in self.inputs if not leaf.is_fixed]

    @cached_property
    def _gatherers(self) -> list[_Gatherer]:
        return _gatherers(self.parameters.values(), self.parameters, self.inputs)

    @cached_property
    def _nest(self) -> Callable[[list[Any]], Any]:
        return _nester(self.result)

    @cached_property
    def _are_all_tensors(self) -> bool:
        return bool(self.outputs) and all(
            x.position is not None and not x.is_number for x in self.outputs
        )
