"""Lowers kernels and chains. A chain's block calls each link's routine on its own part of that.

The tensors between the links lie in the block's scratch, where they share memory as a pool's do.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from saturant.graph.chains import SlabNode, chain_of, extended, narrowed, piece_node
from saturant.graph.graph import Node
from saturant.graph.ops.jagged import MAX_TOTAL
from saturant.graph.plan import Chain, Kernel, KernelPlan, Link
from saturant.graph.schedule import ALIGNMENT
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import call, maximum, round_up
from saturant.graph.sizes.expr import (
    Atom,
    Axis,
    Lookup,
    Size,
    SizeCall,
    Symbol,
    atoms_of,
    terms_of,
)
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.ir import BlockSpan, Buffer, CallPhase, Routine, Scratch, Slot
from saturant.lowering.kernels.dedupe import Known, lower_forms, renamed_size
from saturant.lowering.kernels.kernel import LoweredKernel, named
from saturant.lowering.layouts import storage_elements
from saturant.lowering.memory.pools import plan_memory, stack

#: The ranges in which a link's count is taken, to bound its scratch.
_RANGES = 8


class _Variable(Symbol):
    """What differs from block to block."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.key = name  # Unquoted, unlike that of any symbol in a graph.


_BLOCK, _SKIPPED, _COUNT = map(_Variable, ("block", "skipped", "count"))


class _Operands(NamedTuple):
    tensors: tuple[int, ...]
    faults: tuple[int, ...] = ()


class _Range:
    """A link's loop in one block. At the edges it is cut short, and is then known at run time."""

    def __init__(self, link: Link, blocks: Size) -> None:
        stripe, unit, extent = link.stripe, link.unit, link.extent
        self.first: Size = _BLOCK.expr * stripe.step + stripe.start
        self.count: Size = stripe.count
        self.most = 0
        """The greatest value of the variable for its count."""
        self._link, self._scale = link, unit if ar.mod(extent, unit) == 0 else 1
        end = (blocks - 1) * stripe.step + stripe.start + stripe.count
        self._skips = not ar.at_most(0, stripe.start)
        if self._skips or not ar.at_most(end, extent):
            self.first += _SKIPPED.expr * unit * self._skips
            self.count, self.most = _COUNT.expr * self._scale, stripe.count // self._scale
            if extent == 1:
                self.first, self.count = 0, 1

    def values(self, block: Size) -> dict[Atom, Size]:
        """Those of the variables in a block. A count that is not positive stands for none."""
        link, stripe = self._link, self._link.stripe
        start = block * stripe.step + stripe.start
        skipped = _signed("max", ar.floordiv(-start, link.unit), 0) if self._skips else 0
        stop = _signed(
            "min", *(ar.floordiv(x, self._scale) for x in (start + stripe.count, link.extent))
        )
        count = stop - ar.floordiv(start, self._scale) - skipped * (link.unit // self._scale)
        return {_BLOCK: block, _SKIPPED: skipped, _COUNT: count}


def _signed(function: str, a: Size, b: Size) -> Size:
    return SizeCall(function, a, b, False).expr


def lower_kernels(plan: KernelPlan, threads: int, known: Known) -> list[LoweredKernel]:
    """Each of the plan's kernels, lowered, be it a chain or not."""
    chains = _lower_chains(plan, known)
    single = tuple(x for at, x in enumerate(plan.kernels) if at not in chains)
    others = iter(lower_forms(replace(plan, kernels=single), threads, known))
    return [chains.get(at) or next(others) for at in range(len(plan.kernels))]


def _lower_chains(plan: KernelPlan, known: Known) -> dict[int, LoweredKernel]:
    """The plan's chains, by their places among its kernels."""
    chains = {at: chain for at, x in enumerate(plan.kernels) if (chain := chain_of(x))}
    nodes: list[Node] = []
    kernels, ranges = [], []
    for chain in chains.values():
        pieces = {}
        for slab in chain.slabs:
            origin = _BLOCK.expr * slab.stripe.step + slab.stripe.start
            pieces[slab.tensor] = SlabNode(len(plan.graph.nodes) + len(nodes), slab.axis, origin)
            nodes.append(piece_node(plan.graph, slab, 0, slab.stripe.count))
        for link in chain.links:
            ranges.append(own := _Range(link, chain.blocks))
            if link.axis and link.axis not in link.kernel.axes:
                pieces[link.kernel.writes] = SlabNode(link.kernel.writes, 0, -_BLOCK.expr)
            kernels.append(narrowed(link, own.first, own.count, pieces))
    if not chains:
        return {}
    inner = extended(plan, nodes, kernels)
    links = zip(lower_forms(inner, 1, known), ranges, strict=True)
    return {
        at: _lower(plan.kernels[at], chain, [next(links) for _ in chain.links], inner)
        for at, chain in chains.items()
    }


def _lower(
    kernel: Kernel, chain: Chain, links: Sequence[tuple[LoweredKernel, _Range]], plan: KernelPlan
) -> LoweredKernel:
    tensors = tuple(dict.fromkeys((*kernel.reads, *kernel.written)))
    offsets, end = _place([x.tensors for x, _ in links], tensors, plan)
    axis, block = Axis(0, chain.blocks), Axis(1, chain.blocks)

    def buffer(tensor: int) -> Buffer:
        dtype = plan.graph.nodes[tensor].type.dtype
        return (
            Scratch(dtype, offsets[tensor])
            if tensor in offsets
            else Slot(dtype, tensors.index(tensor))
        )

    phases, scratch = [], []
    for lowered, loop in links:
        values = loop.values(0 if chain.blocks == 1 else block.expr)
        guard = (values[_COUNT],) if loop.most else ()
        names = {x: Lookup(n, (), MAX_TOTAL) for n, x in enumerate((_SKIPPED, _COUNT)) if guard}
        fields = tuple((field, values[x]) for x, field in names.items())
        values |= {x: field.expr for x, field in names.items()}
        sizes = tuple(_at(size, values) for size in lowered.sizes)
        operands = tuple(map(buffer, lowered.tensors))
        blocks = _at(lowered.blocks, values)
        phases.append(CallPhase(guard, fields, Routine(0, (), ()), operands, sizes, blocks, end))
        scratch += _most(lowered.scratch_bytes, loop.most)
    outer = Routine(len(tensors), (BlockSpan(axis, block, 1),), tuple(phases))
    whole = named(outer, _Operands(tensors), chain.blocks, end + _greatest(scratch))
    # The links' routines have names of their own, which must stay as they are.
    pairs = zip(whole.routine.phases, links, strict=True)
    filled = tuple(replace(phase, routine=x.routine) for phase, (x, _) in pairs)  # type: ignore[type-var]
    return replace(whole, routine=replace(whole.routine, phases=filled))


def _place(
    uses: Sequence[Sequence[int]], whole: Sequence[int], plan: KernelPlan
) -> tuple[dict[int, Size], Size]:
    """The offset of each piece, given the tensors that each link uses, and the end of them all."""
    lives: dict[int, tuple[int, int]] = {}
    for time, tensors in enumerate(uses):
        lives |= {x: (lives.get(x, (time,))[0], time) for x in tensors if x not in whole}
    types = [plan.graph.nodes[x].type for x in lives]
    sizes = [round_up(storage_elements(x, plan.target) * x.dtype.bytes, ALIGNMENT) for x in types]
    value = Valuation(plan.sizes)
    items = [(*life, max(value(size), 0)) for life, size in zip(lives.values(), sizes, strict=True)]
    starts: dict[int, Size] = {}
    for number, below in stack(items, plan_memory(items, ALIGNMENT)).items():
        starts[number] = _greatest([starts[x] + sizes[x] for x in below])
    end = _greatest([start + sizes[x] for x, start in starts.items()])
    return {tensor: starts[number] for number, tensor in enumerate(lives)}, end


def _greatest(sizes: Sequence[Size]) -> Size:
    fixed: Size = max((x for x in sizes if isinstance(x, int)), default=0)
    return reduce(maximum, dict.fromkeys(x for x in sizes if not isinstance(x, int)), fixed)


def _at(size: Size, values: Mapping[Atom, Size]) -> Size:
    """A size at some values of the variables. The graph's symbols stay."""
    symbols = {atom: atom.expr for atom in atoms_of(size) if not isinstance(atom, SizeCall)}
    return renamed_size(size, {**symbols, **values})


def _most(size: Size, count: int) -> list[Size]:
    """Sizes of which one is no less than `size`, for any count from 1 to this."""
    width = -(-count // _RANGES) or 1
    lows = range(1, max(count, 1) + 1, width)
    return [_bound(size, (low, min(low + width - 1, count)), True) for low in lows]


def _bound(size: Size, counts: tuple[int, int], upper: bool) -> Size:
    """A bound over a range of counts. No factor of a size of scratch is negative."""

    def of(atom: Atom, is_upper: bool) -> Size:
        if _COUNT.name not in atom.symbols or not isinstance(atom, SizeCall):
            return counts[is_upper] if atom == _COUNT else atom.expr
        a, b = atom.operands
        if atom.function == "mod":
            return _bound(b, counts, True) if is_upper else 0
        if atom.function == "div":
            divisor = _bound(b, counts, not is_upper)
            divisor = divisor if isinstance(b, int) else maximum(divisor, 1)
            return call("div", _bound(a, counts, is_upper), divisor)
        return call(atom.function, _bound(a, counts, is_upper), _bound(b, counts, is_upper))

    total: Size = 0
    for atoms, coefficient in terms_of(size):
        term: Size = coefficient
        for atom in atoms:
            term *= of(atom, upper == (coefficient > 0))
        total += term
    return total
