"""Keeps a write visible through the aliases that PyTorch's trace to ATen does not see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors

from saturant.frontends.torch.partition.recovery import warn

#: The defaults of each function's chance and of whether it trains.
_DROPOUTS: dict[Any, dict[str, Any]] = {
    torch.nn.functional.dropout: {"p": 0.5, "training": True},
    torch.dropout: {"p": None, "train": None},
}
_CUTS = ("chunk", "split", "split_with_sizes")
_SAFE: dict[Any, Any] = {f"unsafe_{name}": name for name in _CUTS} | {
    getattr(torch, f"unsafe_{name}"): getattr(torch._C._VariableFunctions, name) for name in _CUTS
}


def remove_idle_dropouts(module: Any) -> None:
    """In eager PyTorch a dropout that drops nothing returns its operand. Its trace makes a copy."""
    for target, defaults in _DROPOUTS.items():
        for node in module.graph.find_nodes(op="call_function", target=target):
            given = dict(zip(("input", *defaults), node.args, strict=False)) | node.kwargs
            chance, trains = (given.get(name, default) for name, default in defaults.items())
            if trains is False or chance == 0:
                node.replace_all_uses_with(given["input"])
                module.graph.erase_node(node)


def unsafe_cuts(module: Any) -> list[Any]:
    """A trace takes the parts of these nodes for copies, and would lose a write to one."""
    calls = (x for x in module.graph.nodes if x.op in ("call_method", "call_function"))
    return [node for node in calls if node.target in _SAFE]


def declare_cuts(module: Any) -> None:
    """Without autograd a safe cut is equal to an unsafe one."""
    for node in unsafe_cuts(module):
        node.target = _SAFE[node.target]


def traced_writes(examples: Sequence[Any]) -> list[int]:
    """The arguments that the graph which AOTAutograd has just traced writes to.

    There are none if it merged some that overlap. It then has Dynamo guard that they still do.
    """
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    if metadata is None or len(metadata.input_info) != len(examples):
        return []
    return [at for at, x in enumerate(metadata.input_info) if x.mutates_data]


class Disjoint:
    """A graph's function, which takes the arguments that it writes to overlap no other.

    Dynamo does not guard that. So PyTorch runs Dynamo's `module` for a call in which they do.
    """

    def __init__(
        self, function: Callable[..., Any], module: Any, tensors: Sequence[int], written: set[int]
    ) -> None:
        """`tensors` and `written` are positions among the arguments."""
        self._function, self._module, self._has_warned = function, module, False
        self._tensors, self._written = tensors, written

    def __call__(self, *args: Any) -> Any:
        if not self._overlap(args):
            return self._function(*args)
        if not self._has_warned:
            self._has_warned = True
            warn("PyTorch runs the calls of this graph that write to arguments which overlap")
        return self._module.forward(*args)

    def _overlap(self, args: Sequence[Any]) -> bool:
        storages = [args[at].untyped_storage() for at in self._tensors]
        names = [x._cdata for x in storages]
        distinct = dict(zip(names, storages, strict=True)).values()
        spans = sorted((x.data_ptr(), size) for x in distinct if (size := x.nbytes()))
        if any(start + size > after for (start, size), (after, _) in pairwise(spans)):
            return True  # Two storages lie in one buffer, as after `from_numpy`.
        if len(distinct) == len(names):
            return False
        sharers: dict[int, list[int]] = {}
        for name, at in zip(names, self._tensors, strict=True):
            sharers.setdefault(name, []).append(at)
        return any(
            group[x] in self._written
            for group in sharers.values()
            if len(group) > 1 and not self._written.isdisjoint(group)
            for x in compute_overlapping_tensors([args[at] for at in group], symbolic=False)
        )


def guarding_overlap(
    function: Callable[..., Any], module: Any, examples: Sequence[Any], written: Sequence[int]
) -> Callable[..., Any]:
    """The function of Dynamo's graph, made right for arguments that come to overlap."""
    kinds = torch.Tensor, torch.nn.Parameter
    tensors = [
        at for at, x in enumerate(examples) if type(x) in kinds and x.layout is torch.strided
    ]
    return Disjoint(function, module, tensors, {*written}) if written and tensors[1:] else function
