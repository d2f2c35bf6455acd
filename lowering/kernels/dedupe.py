"""Lowers each form of kernel once.

Kernels have one form if they differ only in their tensors, the names of their symbols, their
scalar constants, and where their bands or their blocks of a chain start. What differs among them
becomes an argument, and what they all agree on stays a literal.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeAlias

from saturant.graph.dtypes import Scalar
from saturant.graph.ops import core
from saturant.graph.plan import Immediate, Kernel, KernelPlan, Load
from saturant.graph.sizes.expr import (
    CALLS,
    Atom,
    Axis,
    Expr,
    Lookup,
    Place,
    Size,
    SizeCall,
    Symbol,
    from_terms,
    replaced,
    terms_of,
)
from saturant.graph.types import TensorType
from saturant.lowering.kernels.kernel import TOTALS, LoweredKernel, lower_kernel

#: The fields of steps that hold the position of a node.
_NODES = ("tensor", "gather", "node")


class _Parameter(Symbol):
    """What differs among the kernels of one form."""

    def __init__(self, number: int, nonnegative: bool) -> None:
        super().__init__(f"parameter{number}")
        self.key = self.name  # Unquoted, unlike that of any symbol in a graph.
        self.nonnegative = nonnegative


class _Form:
    """A kernel as a `key` that others share, and what is its own, in order of first use."""

    def __init__(self, kernel: Kernel, plan: KernelPlan) -> None:
        self.offsets: list[int] = []
        if kernel.is_block:
            kernel = _moved(kernel, self._without_offset)
        self.kernel = kernel
        self.nodes: dict[int, int] = {}
        self.symbols: dict[Atom, int] = {}
        self._seen: dict[Atom, Hashable] = {}
        nodes = plan.graph.nodes
        written = nodes[kernel.writes]
        is_band = isinstance(written.op, core.Concat) and written.type.encoding is None
        self.starts = tuple(_start(index) if is_band else 0 for index in kernel.index)
        self.moving = tuple(i - start for i, start in zip(kernel.index, self.starts, strict=True))
        self.scalars = {
            at: step.value
            for at, step in enumerate(kernel.steps)
            if isinstance(step, Immediate) and isinstance(step.value, Scalar)
        }
        # The first extent has no part in a plain address.
        stored = replace(written.type, shape=written.type.shape[is_band:])
        self.key = (
            self._key((kernel.axes, kernel.rows, self.moving, kernel.result, kernel.frame)),
            (self._node(kernel.writes), self._type(stored)),
            tuple((self._node(t), self._type(nodes[t].type)) for t in kernel.reads),
            tuple(map(self._step, kernel.steps)),
            kernel.segments and self._step(kernel.segments),
            (
                kernel.is_block,
                kernel.strips,
                kernel.sparing,
                kernel.passes,
                self._key(kernel.pieces),
            ),
            tuple((self._step(x), self._type(nodes[x.tensor].type)) for x in kernel.also),
        )

    def _without_offset(self, position: Size) -> Size:
        self.offsets.append(sum(number for atoms, number in terms_of(position) if not atoms))
        return position - self.offsets[-1]

    def _node(self, position: int) -> int:
        return self.nodes.setdefault(position, len(self.nodes))

    def _type(self, type: TensorType) -> Hashable:
        return type.dtype, type.encoding, self._key(type.shape)

    def _step(self, step: object) -> Hashable:
        fields = vars(step).items()
        return type(step), *(self._node(x) if k in _NODES else self._key(x) for k, x in fields)

    def _key(self, value: Any) -> Hashable:
        kind = type(value)
        if kind is tuple:
            return tuple(map(self._key, value))
        if kind is Expr:
            return Expr, *((number, *map(self._atom, atoms)) for atoms, number in value.terms)
        if kind is Scalar:
            return Scalar
        known: Hashable = self._atom(value) if isinstance(value, Atom) else value
        return known

    def _atom(self, atom: Atom) -> Hashable:
        if atom not in self._seen:
            self._seen[atom] = self._new_atom(atom)
        return self._seen[atom]

    def _new_atom(self, atom: Atom) -> Hashable:
        if isinstance(atom, Axis):
            return Axis, atom.number, self._key(atom.extent)
        if isinstance(atom, Place):
            return Place, self._node(atom.tensor), self._node(atom.rows), self._key(atom.operands)
        if isinstance(atom, Lookup):
            return Lookup, self._node(atom.tensor), self._key((*atom.operands, atom.extent))
        if isinstance(atom, SizeCall):
            return atom.function, atom.nonnegative, self._key(atom.operands)
        return Symbol, self.symbols.setdefault(atom, len(self.symbols))

    @property
    def parameters(self) -> list[Size]:
        """The start of its band on each axis, and the bits of each scalar as a signed word."""
        bits = (scalar.bits - (scalar.bits >> 63 << 64) for scalar in self.scalars.values())
        return [*self.starts, *bits]

    def general(self, symbols: Mapping[int, Atom]) -> Kernel:
        """The kernel with symbols for some of its parameters."""
        starts = (symbols[at].expr if at in symbols else x for at, x in enumerate(self.starts))
        steps = list(self.kernel.steps)
        for number, at in enumerate(self.scalars, len(self.starts)):
            if number in symbols:
                steps[at] = Immediate(steps[at].dtype, symbols[number].expr)
        index = tuple(start + moving for start, moving in zip(starts, self.moving, strict=True))
        return replace(self.kernel, steps=tuple(steps), index=index)


Known: TypeAlias = dict[Hashable, tuple[_Form, LoweredKernel]]
"""What has been lowered. Plans with the same example sizes may share it."""


def _moved(kernel: Kernel, move: Callable[[Size], Size]) -> Kernel:
    """With another position on each axis of all that it loads and stores."""

    def moved(part: Any) -> Any:
        return replace(part, index=tuple(map(move, part.index)))

    steps = tuple(moved(step) if isinstance(step, Load) else step for step in kernel.steps)
    also = tuple(map(moved, kernel.also))
    return replace(kernel, steps=steps, index=tuple(map(move, kernel.index)), also=also)


def _start(index: Size) -> Size:
    """The part of an index that no loop moves."""
    return from_terms(t for t in terms_of(index) if not any(atom.is_index for atom in t[0]))


def lower_forms(plan: KernelPlan, threads: int, known: Known) -> list[LoweredKernel]:
    """Each of the plan's kernels, lowered. Those of one form have the same `routine` object."""
    groups: dict[Hashable, dict[int, _Form]] = defaultdict(dict)
    for number, kernel in enumerate(plan.kernels):
        form = _Form(kernel, plan)
        groups[form.key][number] = form
    lowered: dict[int, LoweredKernel] = {}
    for group in groups.values():
        lowered.update(
            zip(group, _lower_all(list(group.values()), plan, threads, known), strict=True)
        )
    return [lowered[number] for number in range(len(plan.kernels))]


def _lower_all(
    forms: Sequence[_Form], plan: KernelPlan, threads: int, known: Known
) -> Iterator[LoweredKernel]:
    first, values = forms[0], [form.parameters for form in forms]
    varying = {
        at: _Parameter(at, at < len(first.starts))
        for at, column in enumerate(zip(*values, strict=True))
        if len(set(column)) > 1 or isinstance(column[0], Expr)
    }
    offsets: list[Size] = []
    for column in zip(*(form.offsets for form in forms), strict=True):
        # Counted in the steps between the blocks, an offset is known to be as aligned as they are.
        offsets.append(least := min(column))
        if step := math.gcd(*(offset - least for offset in column)):
            at = len(values[0])
            varying[at] = _Parameter(at, True)
            offsets[-1] += varying[at].expr * step
            for own, offset in zip(values, column, strict=True):
                own.append((offset - least) // step)
    literals = tuple(None if at in varying else x for at, x in enumerate(values[0]))
    if (key := (first.key, literals, *offsets, plan.target, threads)) not in known:
        kernel = first.general(varying)
        kernel = _moved(kernel, lambda position: position + offsets.pop(0)) if offsets else kernel
        known[key] = first, lower_kernel(kernel, plan, threads)
    first, general = known[key]
    renamers: dict[Hashable, Callable[[Size], Size]] = {}  # Equal layers share their sizes.
    for form, own in zip(forms, values, strict=True):
        nodes = dict(zip(first.nodes, form.nodes, strict=True))
        names: dict[Atom, Size] = {symbol: own[at] for at, symbol in varying.items()}
        names |= {a: b.expr for a, b in zip(first.symbols, form.symbols, strict=True)}
        if (renaming := tuple(names.values())) not in renamers:
            renamers[renaming] = cache(partial(renamed_size, names=names))
        yield _instance(general, {**nodes, TOTALS: TOTALS}, renamers[renaming])


def _instance(
    general: LoweredKernel, nodes: Mapping[int, int], renamed: Callable[[Size], Size]
) -> LoweredKernel:
    """A form's calls with one kernel's tensors and sizes."""
    return replace(
        general,
        tensors=tuple(nodes[tensor] for tensor in general.tensors),
        faults=tuple(nodes[node] for node in general.faults),
        sizes=tuple(map(renamed, general.sizes)),
        blocks=renamed(general.blocks),
        scratch_bytes=renamed(general.scratch_bytes),
        pieces=general.pieces and _instance(general.pieces, nodes, renamed),
        totals_bytes=renamed(general.totals_bytes),
    )


def renamed_size(size: Size, names: dict[Atom, Size]) -> Size:
    """A size in other symbols, not simplified again. `names` learns each call on the way."""

    def value_of(atom: Atom) -> Size:
        if atom not in names:
            assert isinstance(atom, SizeCall), f"{atom} is not in the kernel"
            a, b = (renamed_size(operand, names) for operand in atom.operands)
            if isinstance(a, int) and isinstance(b, int):
                names[atom] = CALLS[atom.function](a, b)
            else:
                names[atom] = SizeCall(atom.function, a, b, atom.nonnegative).expr
        return names[atom]

    return replaced(size, value_of)
