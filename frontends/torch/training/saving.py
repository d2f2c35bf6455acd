"""Chooses which of the forward graph's tensors are saved, and which the backward one recomputes.

The choice is a minimum cut between the two. A tensor's edge in the cut stands for saving it, and
an operator that ends up on the backward side pays for running again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import networkx
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointPolicy

from saturant.frontends.torch.captured import is_view
from saturant.frontends.torch.operators.table import converter_for
from saturant.graph.errors import OptionError
from saturant.graph.objective import DeviceProfile
from saturant.graph.ops.elementwise import FUNCTIONS

aten = torch.ops.aten
_SOURCE, _SINK = "forward", "backward"
#: Capacities are whole numbers, so that a flow is exact. So many make a second.
_TICKS = 1e12
#: The additions that an element of a map stands for, unless it is one of `FUNCTIONS`.
_MAP_FLOPS = 4
_FLOPS = {f"aten::{name.lower()}": x.flops for name, x in FUNCTIONS.items()} | {
    "saturant::_mask": FUNCTIONS["Threefry"].flops
}
#: For each product, the argument whose last axis is summed.
_PRODUCTS = {aten.mm: 0, aten.bmm: 0, aten.addmm: 1, aten.baddbmm: 1}
#: Under a limit, a byte's price is sought between 1 and 2^this times the usual, in so many steps.
_DEAREST, _STEPS = 24, 11
#: The first tensors are held longest, and cost this much more. Equal layers then change one by one.
_EARLY = 0.25
_MARKED = CheckpointPolicy.MUST_RECOMPUTE, CheckpointPolicy.PREFER_RECOMPUTE


class Saving(NamedTuple):
    saved: frozenset[Any]
    recomputed: frozenset[Any]


def base_of(node: Any) -> Any:
    """The node whose memory a view shares."""
    return base_of(node.args[0]) if is_view(node) else node


def tensors_of(*nodes: Any) -> list[Any]:
    values = pytree.tree_leaves([node.meta.get("val") for node in nodes])
    return [x for x in values if isinstance(x, torch.Tensor)]


def _count(sizes: Sequence[Any]) -> int:
    return math.prod(int(optimization_hint(n, 128)) for n in sizes)


def _bytes(*nodes: Any) -> int:
    return sum(_count(x.shape) * x.dtype.itemsize for x in tensors_of(*nodes))


def _multiplications(node: Any) -> int:
    packet, shapes = node.target.overloadpacket, [x.shape for x in tensors_of(node)[:1]]
    if packet in _PRODUCTS:
        return _count((*shapes[0], node.args[_PRODUCTS[packet]].meta["val"].shape[-1]))
    if packet is aten.convolution:
        x, weights = tensors_of(*node.args[:2])
        return _count((*(x.shape if node.args[6] else shapes[0]), *weights.shape[1:]))
    if packet is aten._scaled_dot_product_flash_attention_for_cpu:
        return 2 * _count((*shapes[0], node.args[1].meta["val"].shape[-2]))
    return 0


def _decides(node: Any) -> bool:
    """Whether it makes flags or positions of floats. A second run might round to others."""
    takes_floats = any(x.is_floating_point() for x in tensors_of(*node.all_input_nodes))
    return takes_floats and not all(x.is_floating_point() for x in tensors_of(node))


def keep_ties(backward: Sequence[Any]) -> None:
    """Marks what the backward graph tests for equality, as it does to find a maximum's place.

    Two programs may round one formula differently. So the operand of that maximum is saved, and
    the maximum is taken of it again.
    """
    own = set(backward)
    for test in backward:
        if test.target in (aten.eq.Tensor, aten.ne.Tensor) and _decides(test):
            seen, waiting = set[Any](), [test]
            while waiting:
                fresh = set(waiting.pop().all_input_nodes) - seen
                seen |= fresh
                waiting += fresh & own
            sides = set(map(base_of, seen - own))
            for node in sides:
                follows = not sides.isdisjoint(map(base_of, node.all_input_nodes))
                node.meta["recompute"] = _MARKED[0] if follows else CheckpointPolicy.MUST_SAVE


def _seconds(node: Any, device: DeviceProfile) -> float:
    """What running an operator again takes. A map is taken to fuse, and so to move no memory."""
    target = node.target
    if not (
        isinstance(target, torch._ops.OpOverload) and converter_for(target) and tensors_of(node)
    ):
        return math.inf
    # A size that depends on data is a symbol, which only one node may define.
    if torch.Tag.nondeterministic_seeded in target.tags or node.meta.get("unbacked_bindings"):
        return math.inf
    if _decides(node):
        return math.inf
    if target.is_view or target is aten._unsafe_view.default:
        return 0
    if torch.Tag.pointwise in target.tags or target._schema.name in _FLOPS:
        flops = _FLOPS.get(target._schema.name, _MAP_FLOPS)
        return _count(node.meta["val"].shape) * flops / device.map_flops
    moved = _bytes(node, *node.all_input_nodes)
    return (
        2 * _multiplications(node) / device.product_flops + moved / device.memory_bytes_per_second
    )


class Cuts:
    """The ways to give the backward graph the `wanted` ones among the `forward` nodes."""

    def __init__(
        self, forward: Sequence[Any], wanted: Collection[Any], device: DeviceProfile
    ) -> None:
        self._wanted, self._device = wanted, device
        # An input that autograd would save is there anyway. Any other would have to be copied.
        self._free = {x for x in map(base_of, wanted) if x.op == "placeholder"}
        needed, self._seconds = set(wanted), dict[Any, float]()
        for node in reversed(forward):
            if node in needed:
                self._seconds[node] = self._rerun(node)
                needed.update(node.all_input_nodes if self._seconds[node] < math.inf else ())

    def _rerun(self, node: Any) -> float:
        if node.op == "get_attr":
            return 0
        if node.op == "placeholder" or node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE:
            return math.inf
        if node.target is operator.getitem:
            return 0 if self._rerun(node.args[0]) < math.inf else math.inf
        return _seconds(node, self._device)

    def _held(self, node: Any) -> float:
        """The bytes that saving a node takes."""
        if self._seconds[node] < math.inf and (
            is_view(node) or node.op == "get_attr" or node.meta.get("recompute") in _MARKED
        ):
            return math.inf
        if isinstance(node.meta.get("val"), tuple | list):
            return math.inf
        return 0 if node in self._free else _bytes(node)

    def bytes(self, cut: Saving) -> int:
        return _bytes(*(cut.saved - self._free))

    def at_price(self, factor: float) -> Saving:
        """The cheapest cut, where a saved byte costs so many times its store and its load."""
        network, price = networkx.DiGraph(), 2 * factor / self._device.memory_bytes_per_second
        network.add_nodes_from((_SOURCE, _SINK))

        def join(start: Any, end: Any, seconds: float) -> None:
            limit = {"capacity": round(seconds * _TICKS)} if seconds < math.inf else {}
            network.add_edge(start, end, **limit)

        for at, (node, seconds) in enumerate(self._seconds.items()):
            age = 1 + _EARLY * at / len(self._seconds) * (factor > 1)
            join(_SOURCE, (node, "run"), seconds)
            join((node, "run"), (node, "value"), self._held(node) * price * age)
            for operand in node.all_input_nodes if seconds < math.inf else ():
                join((operand, "value"), (node, "run"), math.inf)
            if node in self._wanted:
                join((node, "value"), _SINK, math.inf)
        _, (_, late) = networkx.minimum_cut(network, _SOURCE, _SINK)
        again = frozenset(x for x in self._seconds if (x, "run") in late)
        return Saving(frozenset(x for x in self._seconds if (x, "value") in late) - again, again)

    def within(self, limit: int | None) -> Saving:
        """The cheapest cut found that saves no more than so many bytes."""
        best = self.at_price(1)
        if limit is None or self.bytes(best) <= limit:
            return best
        low, high, best = 0.0, float(_DEAREST), self.at_price(2**_DEAREST)
        if self.bytes(best) > limit:
            raise OptionError(
                f"the backward pass needs {self.bytes(best):,} bytes of saved tensors, "
                f"and max_memory is {limit:,}"
            )
        for _ in range(_STEPS):
            middle = (low + high) / 2
            if self.bytes(cut := self.at_price(2**middle)) <= limit:
                best, high = cut, middle
            else:
                low = middle
        return best
