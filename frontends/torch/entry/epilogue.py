"""What follows a graph for inference in a call, as plain data.

AOTAutograd's graph writes to no argument, and its wrapper does the rest. Where that is simple this
does it instead, so a call needs nothing of the trace, and a cache of fixed size is not copied back.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from saturant.frontends.torch.captured import is_view

aten = torch.ops.aten
#: The attribute by which a graph's result tells Dynamo of its dynamic axes.
_DYNAMIC = "_dynamo_propagated_dynamic_indices"


class _Write(NamedTuple):
    """A write to an argument. `values` and `indices` are positions among the graph's results."""

    argument: int
    values: int
    indices: tuple[int | None, ...] = ()
    """None at all if the whole is written."""
    axis: int | None = None
    """That of `index_copy_`, if it is not `index_put_` that takes the indices."""


class Effects(NamedTuple):
    """What a graph leaves to its caller. Its results start with the values of the `written`."""

    written: Sequence[int]
    arguments: Mapping[int, int]
    """For each of its other results that is an argument, which one."""
    dynamic: Mapping[int, Collection[int]]
    """The axes of those that have symbolic sizes."""


class Epilogue(NamedTuple):
    writes: tuple[tuple[Any, ...], ...]
    """The fields of each `_Write`."""
    results: tuple[int, int]
    """The range of the graph's results that the caller gets."""
    arguments: tuple[tuple[int, int], ...]
    """Which of those are an argument instead, and which argument."""
    dynamic: tuple[tuple[int, tuple[int, ...]], ...]
    """Which have axes that Dynamo should take for dynamic if another graph is given them."""

    @property
    def written(self) -> list[int]:
        return [argument for argument, *_ in self.writes]

    def finish(self, args: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """What a call returns, given the graph's results."""
        for argument, values, indices, axis in self.writes:
            places = [at if at is None else results[at] for at in indices]
            if not places:
                args[argument].copy_(results[values])
            elif axis is not None:
                args[argument].index_copy_(axis, *places, results[values])
            else:
                aten.index_put_.default(args[argument], places, results[values])
        returned = list(results[slice(*self.results)])
        for at, argument in self.arguments:
            returned[at] = args[argument]
        for at, axes in self.dynamic:
            vars(returned[at]).setdefault(_DYNAMIC, set()).update(axes)
        return returned


def has_plain_arguments(examples: Sequence[Any]) -> bool:
    """Whether they are sizes and ordinary tensors, and neither autograd nor autocast has a part."""
    tensors = [x for x in examples if not isinstance(x, int | torch.SymInt)]
    if any(type(x) not in (torch.Tensor, torch.nn.Parameter) for x in tensors):
        return False
    if any(x.layout is not torch.strided or x.is_nested for x in tensors):
        return False
    needs_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return not (needs_gradients or torch._C._is_any_autocast_enabled())


def storages(examples: Sequence[Any]) -> list[int]:
    """For each of such arguments, the position of the first that has its memory."""
    names = [x.untyped_storage()._cdata if isinstance(x, torch.Tensor) else 0 for x in examples]
    firsts: dict[int, int] = {}
    return [firsts.setdefault(name, at) for at, name in enumerate(names)]


def _is_simple(metadata: Any, examples: Sequence[Any]) -> bool:
    """Whether the wrapper would only copy values into arguments that have their own memory."""
    written, owners = metadata.mutated_inp_runtime_indices, storages(examples)
    if metadata.tokens or metadata.num_intermediate_bases:
        return False
    for at, x in ((at, metadata.input_info[at]) for at in written):
        is_special = x.mutates_metadata or x.requires_grad or x.mutations_hidden_from_autograd
        if is_special or not x.mutates_data or owners.count(owners[at]) > 1:
            return False
    views = (x for x in metadata.output_info if x.output_type.name == "alias_of_input")
    return metadata.grad_enabled_mutation is None and all(x.base_idx not in written for x in views)


def _part_written(node: Any, argument: Any) -> tuple[Any, Sequence[Any], int | None] | None:
    """The values, indices and axis, if a node is an argument with some elements replaced."""
    if node.kwargs or not node.args or node.args[0] is not argument:
        return None
    if node.target is aten.index_put.default and node.args[1] and not any(node.args[3:]):
        return node.args[2], node.args[1], None
    if node.target is aten.index_copy.default:
        return node.args[3], [node.args[2]], node.args[1]
    return None


def _base(node: Any) -> Any:
    return _base(node.args[0]) if node is not None and is_view(node) else node


def traced_effects(module: Any, examples: Sequence[Any]) -> Effects | None:
    """Those of the graph that AOTAutograd has just traced on plain arguments, if that is all."""
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    inputs = module.graph.find_nodes(op="placeholder")
    if metadata is None or len(inputs) != len(examples) or not _is_simple(metadata, examples):
        return None
    kinds = dict(enumerate(metadata.output_info))
    arguments = {at: x.base_idx for at, x in kinds.items() if x.output_type.name == "is_input"}
    dynamic = {at: x.dynamic_dims or () for at, x in kinds.items()}
    return Effects(metadata.mutated_inp_runtime_indices, arguments, dynamic)


def take_epilogue(module: Any, effects: Effects, growing: Mapping[int, int]) -> Epilogue:
    """That of an ATen graph, whose results this changes to suit it.

    `growing` has one more dynamic axis for some results.
    """
    inputs, output = module.graph.find_nodes(op="placeholder"), module.graph.output_node()
    written, results = effects.written, list(output.args[0])
    span, targets = (len(written), len(results)), {inputs[at] for at in written}
    for at in effects.arguments:
        results[len(written) + at] = None

    def added(node: Any) -> int:
        results.append(node)
        return len(results) - 1

    writes = []
    for slot, at in enumerate(written):
        part = _part_written(results[slot], inputs[at])
        if part and targets.isdisjoint(map(_base, (part[0], *part[1]))):
            indices = tuple(None if x is None else added(x) for x in part[1])
            results[slot] = None
            writes.append(_Write(at, added(part[0]), indices, part[2]))
        else:
            writes.append(_Write(at, slot))
    output.args = (tuple(results),)
    module.recompile()
    axes = {at: {*own, growing.get(at, -1)} - {-1} for at, own in effects.dynamic.items()}
    dynamic = tuple((at, tuple(sorted(own))) for at, own in axes.items() if own)
    return Epilogue(tuple(writes), span, tuple(effects.arguments.items()), dynamic)
