"""Loop bodies for kernels whose loops are given: scans, and those over the rows of columns."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from saturant.graph import plan as p
from saturant.graph.dtypes import Scalar
from saturant.graph.ops.jagged import MAX_TOTAL
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Place, Shape, Size
from saturant.lowering import layouts
from saturant.lowering.ir import (
    Const,
    Instruction,
    LoopBody,
    Slot,
    Store,
    own_axes,
    transform,
)
from saturant.lowering.kernels.arena import Arena
from saturant.lowering.kernels.nest import rank


class Bodies(Arena):
    """Turns steps of one kernel into bodies, given what its variables stand for."""

    def __init__(self, kernel: p.Kernel, plan: p.KernelPlan) -> None:
        self.kernel, self.plan = kernel, plan
        self.tensors = tuple(dict.fromkeys((*kernel.reads, kernel.writes)))
        faults = (getattr(x, "gather", getattr(x, "node", None)) for x in kernel.steps)
        self.faults = tuple(dict.fromkeys(node for node in faults if node is not None))
        self.variables: dict[Atom, Size] = {}
        """What stands for a place, a lookup or a loop variable of the plan."""
        self.known: dict[int, Instruction | int] = {}
        """The steps that earlier phases have settled: what gives each, or a step that it equals."""
        self._locates = {
            x.lookup: at for at, x in enumerate(kernel.steps) if isinstance(x, p.Locate)
        }
        self._numbers = itertools.count()

    def field(self) -> Lookup:
        """A name for a number that is not negative, and that a phase computes."""
        return Lookup(next(self._numbers), (), MAX_TOTAL)

    def axis(self, extent: Size = MAX_TOTAL) -> Axis:
        return Axis(-1 - next(self._numbers), extent)

    def slot(self, tensor: int) -> Slot:
        return Slot(self.plan.graph.nodes[tensor].type.dtype, self.tensors.index(tensor))

    def elements(self, slot: Slot) -> Size:
        type = self.plan.graph.nodes[self.tensors[slot.position]].type
        return layouts.storage_elements(type, self.plan.target)

    def address(self, tensor: int, index: Shape, more: Mapping[Atom, Size] | None = None) -> Size:
        type = self.plan.graph.nodes[tensor].type
        flat = layouts.address(type, index, self.plan.target)
        return ar.substitute(flat, {**self.variables, **(more or {})})

    def _resolved(self, size: Size) -> Size:
        return ar.substitute(size, self.variables)

    def store(self, value: int, more: Mapping[Atom, Size] | None = None) -> Store:
        """The kernel's own store, of some step."""
        kernel = self.kernel
        return Store(
            self.slot(kernel.writes), self.address(kernel.writes, kernel.index, more), value
        )

    def _lookups(self, step: p.KernelOp) -> list[int]:
        """The `Locate`s whose lookups a step's index uses."""
        if isinstance(step, p.Load):
            sizes = step.index
        elif isinstance(step, p.Immediate) and not isinstance(step.value, Scalar):
            sizes = (step.value,)
        else:
            return []
        return [
            self._locates[atom] for atom in _lookups(sizes) if self._locates[atom] not in self.known
        ]

    def operands(self, position: int) -> list[int]:
        """The steps that a body needs for a step."""
        if position in self.known:
            same = self.known[position]
            return [same] if isinstance(same, int) else []
        step = self.kernel.steps[position]
        return [*self._lookups(step), *step.args]

    def body(
        self, roots: Sequence[int], stores: Sequence[Store] = ()
    ) -> tuple[LoopBody, list[int]]:
        """A body that computes some steps and does some stores, and where those steps are in it."""
        needed = reachable([*roots, *(store.value for store in stores)], self.operands)
        steps: list[Instruction] = []
        new: dict[int, int] = {}
        varies: list[frozenset[Axis]] = []
        for position in sorted(needed):
            known = self.known.get(position)
            if isinstance(known, int):
                new[position] = new[known]
                continue
            args = tuple(new[arg] for arg in self.operands(position))
            axes = frozenset[Axis]().union(*(varies[arg] for arg in args))
            step = known or self._translate(self.kernel.steps[position], args, axes)
            new[position] = len(steps)
            steps.append(step)
            varies.append(axes | own_axes(step))
        moved = tuple(replace(store, value=new[store.value]) for store in stores)
        return LoopBody(tuple(steps), moved), [new[root] for root in roots]

    def _translate(
        self, step: p.KernelOp, args: tuple[int, ...], axes: Iterable[Axis]
    ) -> Instruction:
        match step:
            case p.Load(_, tensor, index):
                type, slot = self.plan.graph.nodes[tensor].type, self.tensors.index(tensor)
                read = layouts.element(type, index, self.plan.target, slot)
                return replace(transform(read, self._resolved), args=args)
            case p.Immediate(dtype, Scalar() as value):
                return Const(dtype, value)
            case p.Immediate(dtype, value):
                assert not isinstance(value, Scalar)
                return Const(dtype, ar.substitute(value, self.variables), args)
            case p.Locate():
                operands = tuple(axis.expr for axis in sorted(axes))
                lookup = Lookup(next(self._numbers), operands, step.lookup.extent)
                self.variables[step.lookup] = lookup.expr
                return p.Locate(step.dtype, lookup, self.faults.index(step.gather), (args[0],))
            case p.Bisect():
                return replace(rank(step, self.plan, self.tensors), args=args)
        assert isinstance(step, p.Apply), f"{step} has no phase"
        return replace(step, args=args)


def _lookups(sizes: Shape) -> list[Lookup]:
    """The lookups in some expressions, but for places and what is inside them or other lookups."""
    found: list[Lookup] = []
    for size in sizes:
        for atom in getattr(size, "atoms", ()):
            if not isinstance(atom, Lookup):
                found += _lookups(atom.operands)
            elif not isinstance(atom, Place):
                found.append(atom)
    return found
