"""Cuts AOTAutograd's joint graph into its forward and backward halves, and joins them up."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._functorch import partitioners
from torch._functorch._aot_autograd import graph_compile
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from saturant.frontends.torch.captured import is_view, memory_order
from saturant.frontends.torch.training.saving import Cuts, base_of, keep_ties, tensors_of
from saturant.graph.objective import DeviceProfile

aten = torch.ops.aten


@contextmanager
def keeping_saved_tensors() -> Iterator[None]:
    """No program writes to an input. Unless it knows that, PyTorch may refuse `retain_graph`."""
    with mock.patch.object(graph_compile, "collect_bw_donated_buffer_idxs", lambda *_: []):
        yield


def partition(
    device: DeviceProfile, limit: int | None, joint: Any, inputs: Any, **keywords: Any
) -> tuple[Any, Any]:
    """The two graphs. The tensors that the first saves take no more bytes than `limit`."""
    nodes = [x for x in joint.graph.nodes if not partitioners._is_tangent(x)]
    last = max(
        at
        for at, x in enumerate(nodes)
        if x.op == "placeholder" or partitioners._has_tag_is_forward(x)
    )
    if any(x.op == "call_function" and _has_effect(x) for x in nodes):
        return partitioners.default_partition(joint, inputs, **keywords)  # type: ignore[no-any-return]
    forward, count = nodes[: last + 1], keywords["num_fwd_outputs"]
    results = torch.utils._pytree.tree_leaves(nodes[-1].args)
    used = {x for user in nodes[last + 1 : -1] for x in user.all_input_nodes} | {*results[count:]}
    wanted = used.intersection(forward)
    partitioners.cleanup_recompute_tags(joint, is_default_partition=False)
    keep_ties(nodes[last + 1 : -1])
    cut = Cuts(forward, wanted, device).within(limit)
    tags = dict.fromkeys(cut.saved, CheckpointPolicy.MUST_SAVE)
    tags |= dict.fromkeys(cut.recomputed, CheckpointPolicy.MUST_RECOMPUTE)
    for node in forward:  # PyTorch cuts by these, as if all were one checkpoint.
        node.meta |= {"recompute": tags.get(node), "ac_graph_id": 0}
    # The caller may write to an input or a result that autograd would not have saved.
    visible = {base_of(x) for x in results[:count] if x is not None}
    visible |= {x for x in forward if x.op == "placeholder"}
    visible -= set(map(base_of, wanted))
    exposed = {x.name for x in cut.saved if base_of(x) in visible}
    first, second = partitioners.default_partition(joint, inputs, **keywords)
    _hand_over(first, second, count, exposed, {x.name for x in _images(forward)})
    return first, second


def _has_effect(node: Any) -> bool:
    """PyTorch recomputes nothing in a graph that has one, other than an assertion."""
    is_check = node.target in (aten._assert_scalar.default, aten._assert_async.msg)
    return not is_check and bool(node.is_impure(impure_random=False))


def _images(forward: Sequence[Any]) -> set[Any]:
    """The results of convolutions, and what is computed from them channel by channel."""
    shapes: dict[Any, Any] = {}
    for node in forward:
        for value in () if is_view(node) else tensors_of(node)[:1]:
            sources = (shapes[x] for x in node.all_input_nodes if x in shapes)
            if node.target is aten.convolution.default or any(
                len(x) == value.ndim and statically_known_true(x[1] == value.shape[1])
                for x in sources
            ):
                shapes[node] = value.shape
    return set(shapes)


def _call(graph: Any, target: Any, x: Any, *args: Any, **keywords: Any) -> Any:
    node = graph.call_function(target, (x, *args), keywords)
    node.meta["val"] = target(x.meta["val"], *args, **keywords)
    return node


def _hand_over(
    forward: Any, backward: Any, count: int, exposed: Container[str], images: Container[str]
) -> None:
    """Has each saved tensor pass as a row-major array, which a program reads where it lies.

    An image passes with its channels last, as convolutions write and read it.
    """
    output = forward.graph.output_node()
    results = list(output.args[0])
    readers = {x.name: x for x in backward.graph.find_nodes(op="placeholder")}
    start = next(x for x in backward.graph.nodes if x.op != "placeholder")
    for at, node in list(enumerate(results))[count:]:
        value, reader = node.meta.get("val"), readers.get(node.name)
        if reader is None or not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            continue
        own, plain = memory_order(value), list(range(value.ndim))
        order = [0, *plain[2:], 1] if node.name in images and own == plain else own
        if order == plain and node.name not in exposed:
            continue
        with forward.graph.inserting_before(output):
            results[at] = _call(forward.graph, aten.permute.default, node, order)
            if order != own or node.name in exposed:
                results[at] = _copy(forward.graph, results[at])
        users, reader.meta = list(reader.users), {**reader.meta, "val": results[at].meta["val"]}
        with backward.graph.inserting_before(start):
            back = _call(backward.graph, aten.permute.default, reader, [*map(order.index, plain)])
            back = back if order == own else _copy(backward.graph, back)
        for user in users:
            user.replace_input_with(reader, back)
    output.args = (tuple(results),)
    forward.recompile()
    backward.recompile()


def _copy(graph: Any, x: Any) -> Any:
    return _call(graph, aten.clone.default, x, memory_format=torch.contiguous_format)
