"""A plan's kernel with flat addresses and its parallel axes settled, before it has phases."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

from saturant.graph import plan as p
from saturant.graph.dtypes import FLOATS, DType, Scalar
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.narrow import CODES, TABLE_ENTRIES, NarrowProduct, encoded_for
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes import strides
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Size, atoms_of, axes_of
from saturant.graph.sizes.maps import flatten
from saturant.lowering import layouts
from saturant.lowering.ir import (
    MULTIPLY_ADD,
    CodeRead,
    Const,
    Instruction,
    Rank,
    Read,
    Slot,
    Store,
    cost,
    transform,
)
from saturant.lowering.kernels.axes import Axes, Variables, substitute

#: An axis this short leaves most of a vector idle.
_SHORT_AXIS = 4
#: The work, in additions, that repays reading one operand lane by lane.
_GATHER_COST = 10


@dataclass(frozen=True)
class Fold:
    """Folds the product of `args` over `over`."""

    dtype: DType
    function: str
    over: Axes
    args: tuple[int, ...]


@dataclass(frozen=True)
class Dot:
    """A product that is worth a register tile. Its batch and m are the nest's first two rows."""

    dtype: DType
    n: Axes
    k: Axes
    packed: bool
    """Whether its right operand is a packed tensor whose panels run along `n`."""
    args: tuple[int, ...]
    narrow: NarrowProduct | None = None
    """Where its operands are narrower than `dtype`, and k fills whole words of them."""
    decodes: bool = False
    """Whether its right operand is computed from such panels, which registers can do."""
    blocks: Axes = ()
    """The axis that the next `Fold` sums over, in this one's tiles. It is none of the rows."""


Node: TypeAlias = Instruction | Fold | Dot


@dataclass(frozen=True)
class LoopNest:
    """Does `stores` at each point of the parallel `rows` and of `columns`.

    One whose address has no column, which is never the first, is done once for each row.
    """

    rows: Axes
    columns: Axes
    steps: tuple[Node, ...]
    stores: tuple[Store, ...]
    checks: tuple[int, ...]
    """The `Locate`s that nothing uses. A bad index is a fault all the same."""
    sparing: bool = False
    """As its kernel is."""
    fixed: frozenset[Axis] = frozenset()
    """The axes of loops around the whole nest, which its addresses and extents may hold."""

    @property
    def store(self) -> Store:
        """The one whose layout the loops follow."""
        return self.stores[0]

    @cached_property
    def row_stores(self) -> list[Store]:
        """Those that are done once for each row, though there are columns."""
        others = self.stores[1:] if self.columns else ()
        return [store for store in others if axes_of(store.address).isdisjoint(self.columns)]

    @cached_property
    def turned(self) -> dict[Store, Axis]:
        """The stores that lie across the first, each with the axis along which it is contiguous.

        A block leaves them in scratch, and then transposes that.
        """
        axes, found = (*self.rows, *self.columns), {}
        for store in () if self.sparing or not axes else self.stores[1:]:
            inner = strides.fastest(axes, [self.store.address])
            if other := strides.crosswise(axes, inner, [store.address]):
                found[store] = other
        return {store: axis for store, axis in found.items() if store not in self.row_stores}

    @property
    def required(self) -> Axes:
        """The columns without which there is nothing to do."""
        return () if self.row_stores else self.columns

    @property
    def dots(self) -> list[Dot]:
        return [step for step in self.steps if isinstance(step, Dot)]

    @property
    def folds(self) -> list[Fold]:
        return [step for step in self.steps if isinstance(step, Fold)]

    @property
    def reads(self) -> list[Size]:
        return [step.address for step in self.steps if isinstance(step, Read)]

    def with_products_last(self) -> LoopNest:
        """Each product after every fold that can precede it.

        The fold then leaves in scratch the terms that they share, and the product's tiles are
        finished with its total.
        """
        if not (self.dots and self.folds):
            return self
        levels: list[int] = []
        for step in self.steps:
            levels.append(max((levels[x] for x in step.args), default=0) + isinstance(step, Dot))
        order = sorted(range(len(levels)), key=levels.__getitem__)
        new = {old: position for position, old in enumerate(order)}
        steps = (self.steps[old] for old in order)
        return replace(
            self,
            steps=tuple(replace(x, args=tuple(new[arg] for arg in x.args)) for x in steps),  # type: ignore[arg-type]
            stores=tuple(replace(store, value=new[store.value]) for store in self.stores),
            checks=tuple(new[check] for check in self.checks),
        )


class NestBuilder:
    """Turns a plan's kernel into a `LoopNest`, and numbers its tensors and faults."""

    def __init__(self, kernel: p.Kernel, plan: p.KernelPlan) -> None:
        self.kernel, self.plan = kernel, plan
        self.tensors = tuple(dict.fromkeys((*kernel.reads, *kernel.written)))
        locates = (step for step in kernel.steps if isinstance(step, p.Locate))
        self.faults = tuple(dict.fromkeys(step.gather for step in locates))
        self._steps: list[Node] = []
        self._lookups: dict[Atom, Size] = {}
        self._locates: dict[Atom, int] = {}

    def nest(self, variables: Variables) -> LoopNest:
        kernel = self.kernel
        for step in kernel.steps:
            self._steps.append(self._translate(step))
        used = {arg for step in (*self._steps, *kernel.steps) for arg in step.args}
        checks = [i for i, x in enumerate(self._steps) if isinstance(x, p.Locate) and i not in used]
        stores = tuple(map(self._store, kernel.results))
        steps = _fuse_products(self._steps, stores)
        rows, (steps, stores) = self._parallel(variables, steps, stores)
        columns = tuple(axis for axis in kernel.axes if axis not in kernel.rows)
        return LoopNest(rows, columns, steps, stores, tuple(checks), kernel.sparing)

    def _store(self, result: p.KernelResult) -> Store:
        target = self._read(result.tensor, result.index)
        assert not target.args, "a store's index has no lookups"
        return Store(target.buffer, target.address, result.value)

    def _parallel(
        self, variables: Variables, steps: tuple[Node, ...], stores: tuple[Store, ...]
    ) -> tuple[Axes, tuple[tuple[Node, ...], tuple[Store, ...]]]:
        """The parallel axes. With a `Dot` they are batch, m and, if it is parallel, n."""
        rows = self.kernel.rows
        pairs = zip(self.kernel.steps, steps, strict=True)
        products = [x for x, step in pairs if isinstance(x, p.Product) and isinstance(step, Dot)]
        if not products:
            rows, (steps, stores) = variables.regroup(rows, (steps, stores))
            if (ordered := strides.memory_order(rows, stores[0].address)) != rows:
                rows, (steps, stores) = variables.regroup(ordered, (steps, stores))
            if not _wastes_lanes(rows, steps, stores[0]):
                return rows, (steps, stores)
            joined, change = variables.join(rows[-2:])
            return (*rows[:-2], joined), substitute((steps, stores), change)
        m = tuple(axis for axis in products[0].m if all(axis in x.m for x in products))
        n = tuple(axis for axis in products[0].n if axis in rows)
        batch = tuple(axis for axis in rows if axis not in m + n)
        joins = [variables.join(group) for group in ((batch, m, n) if n else (batch, m))]
        rows = tuple(axis for axis, _ in joins)
        if n:
            steps = tuple(replace(x, n=rows[2:]) if isinstance(x, Dot) else x for x in steps)
        change = {axis: value for _, values in joins for axis, value in values.items()}
        return rows, substitute((steps, stores), change)

    def _translate(self, step: p.KernelOp) -> Node:
        match step:
            case p.Load():
                return self._read(step.tensor, step.index)
            case p.Immediate(dtype, value):
                if isinstance(value, Scalar):
                    return Const(dtype, value)
                return Const(dtype, *self._resolve(value))
            case p.Locate():
                return self._locate(step)
            case p.Bisect():
                return rank(step, self.plan, self.tensors)
            case p.Accumulate(dtype, function, axes, args):
                return _unless_empty(Fold(dtype, function, self._as_stored(axes), args))
            case p.Product():
                return self._product(step)
        assert isinstance(step, p.Apply), f"{step} is lowered with its own frame"
        return step

    def _resolve(self, size: Size) -> tuple[Size, tuple[int, ...]]:
        """An expression with its lookups renamed, and the steps that locate them."""
        lookups = dict.fromkeys(atom for atom in atoms_of(size) if atom in self._locates)
        renamed = ar.substitute(size, self._lookups) if lookups else size
        return renamed, tuple(sorted(self._locates[lookup] for lookup in lookups))

    def _read(self, tensor: int, index: tuple[Size, ...]) -> Read:
        type = self.plan.graph.nodes[tensor].type
        read = layouts.element(type, index, self.plan.target, self.tensors.index(tensor))
        if isinstance(read, CodeRead):
            args = {arg for i in index for arg in self._resolve(i)[1]}
            return replace(transform(read, lambda x: self._resolve(x)[0]), args=(*sorted(args),))
        return Read(read.dtype, read.buffer, *self._resolve(read.address))

    def _as_stored(self, axes: Axes) -> Axes:
        """Folded axes, in the order of the first tensor that is read along them all."""
        reads = (x.address for x in self._steps if isinstance(x, Read) and not x.args)
        address = next((x for x in reads if axes_of(x).issuperset(axes)), None)
        return axes if len(axes) < 2 or address is None else strides.memory_order(axes, address)

    def _locate(self, step: p.Locate) -> p.Locate:
        """Names a lookup by its step, and keeps of its operands only the axes that they use."""
        axes = sorted(step.lookup.axes, key=lambda axis: (axis.number, axis.key))
        lookup = Lookup(len(self._steps), tuple(axis.expr for axis in axes), step.lookup.extent)
        self._lookups[step.lookup] = lookup.expr
        self._locates[step.lookup] = len(self._steps)
        return replace(step, lookup=lookup, gather=self.faults.index(step.gather))

    def _product(self, step: p.Product) -> Node:
        """A product with a vector would leave most of a tile idle, and is a fold instead."""
        fold = _unless_empty(Fold(step.dtype, "Add", step.k, step.args))
        if not set(step.batch) <= set(self.kernel.axes) and self.kernel.axes == self.kernel.rows:
            return self._by_blocks(step) or fold
        if isinstance(fold, Fold) and step.n and (narrow := self._narrow(step)):
            return narrow
        packed = self._is_packed(self.kernel.steps[step.args[1]], step.n)
        decodes = not packed and self._decodes(step.args[1], step.n)
        if isinstance(fold, Fold) and step.n and (step.m or packed or decodes):
            return Dot(step.dtype, step.n, step.k, packed, step.args, decodes=decodes)
        return fold

    def _by_blocks(self, step: p.Product) -> Dot | None:
        """A product whose batch is summed in its kernel, if it is one of steps and codes."""
        steps = self.kernel.steps
        casts = [steps[arg] for arg in step.args]
        if not all(isinstance(x, p.Apply) and x.function == "Cast" for x in casts):
            return None
        left, right = args = tuple(arg for cast in casts for arg in cast.args)
        picks, *_ = (*self._operands(steps[right]), right)
        load, is_table = steps[picks], picks != right
        if not isinstance(self._steps[picks], CodeRead) or steps[left].dtype is not CODES.left:
            return None
        assert isinstance(load, p.Load)
        if is_table and not self._is_byte_table(steps[right]):
            return None
        terms = [x.args[0] for x in steps if isinstance(x, p.Accumulate) and x.axes == step.batch]
        if not len(terms) == len(step.batch) == len(step.k) == 1:
            return None
        start = load.index[0] - step.k[0].expr
        has_words = ar.content(start + step.k[0].extent * step.k[0].expr) % CODES.group == 0
        is_in_order = axes_of(start, load.index[1]).isdisjoint(step.k)
        if has_words and is_in_order and self._decodes(terms[0], step.n):
            return Dot(step.dtype, step.n, step.k, True, args, CODES, True, step.batch)
        return None

    def _is_byte_table(self, step: p.KernelOp) -> bool:
        """Whether it is a lookup among few enough bytes for a register, which cannot fail."""
        if not isinstance(step, p.Load) or step.dtype is not CODES.right:
            return False
        (entries,), (picks,) = self.plan.graph.nodes[step.tensor].type.shape, self._operands(step)
        codes = self._steps[picks]
        return isinstance(codes, CodeRead) and entries == 1 << codes.bits <= TABLE_ENTRIES

    def _decodes(self, root: int, n: Axes) -> bool:
        """Whether a step reads panels that are for decoding, and along n nothing else."""
        steps, nodes = self.kernel.steps, self.plan.graph.nodes
        needed = (steps[at] for at in reachable([root], lambda at: self._operands(steps[at])))
        loads = [x for x in needed if isinstance(x, p.Load) and not self._operands(x)]
        along = [x for x in loads if not axes_of(*x.index).isdisjoint(n)]
        encodings = (nodes[x.tensor].type.encoding for x in along)
        is_narrow = bool(along) and all(x and x.bits for x in encodings)
        return is_narrow and all(self._has_panels(x, n) for x in along)

    def _operands(self, step: p.KernelOp) -> tuple[int, ...]:
        """Its arguments. A lookup in a vector has the step that picks its element."""
        if not isinstance(step, p.Load) or len(step.index) != 1:
            return step.args
        locates = (x for x in self.kernel.steps if isinstance(x, p.Locate))
        return next((x.args for x in locates if x.lookup.expr == step.index[0]), ())

    def _narrow(self, step: p.Product) -> Dot | None:
        """The product before its operands are widened, if the right one is packed for that."""
        steps = self.kernel.steps
        casts = [steps[arg] for arg in step.args]
        if not all(isinstance(x, p.Apply) and x.function == "Cast" for x in casts):
            return None
        args = tuple(arg for cast in casts for arg in cast.args)
        left, right = (steps[arg] for arg in args)
        if not isinstance(right, p.Load):
            return None
        type = self.plan.graph.nodes[right.tensor].type
        narrow = encoded_for(type)
        if narrow is None or (left.dtype, step.dtype) != (narrow.left, narrow.total):
            return None
        (_, row, _), (_, rows, _) = layouts.grouped(type, right.index)
        extents = tuple(axis.extent for axis in step.k)
        in_order = row == flatten(tuple(axis.expr for axis in step.k), extents)
        may_pad = narrow.right is DType.i8  # Any byte times 0 is 0, but a NaN times 0 is not.
        is_whole = rows == math.prod(extents) and (may_pad or ar.mod(rows, narrow.group) == 0)
        if in_order and is_whole and self._is_packed(right, step.n, narrow.group):
            return Dot(step.dtype, step.n, step.k, True, args, narrow)
        return None

    def _is_packed(self, right: p.KernelOp, n: Axes, group: int = 1) -> bool:
        if not isinstance(right, p.Load):
            return False
        own = self.plan.graph.nodes[right.tensor].type.encoding
        is_rhs = own is not None and (own.role, own.group, own.bits) == ("rhs", group, 0)
        return is_rhs and self._has_panels(right, n)

    def _has_panels(self, load: p.Load, n: Axes) -> bool:
        """Whether the axes n go along whole panels of an encoded tensor."""
        type = self.plan.graph.nodes[load.tensor].type
        if (panel := layouts.tile_of(type, self.plan.target)[1]) is None:
            return False
        (batch, k, column), _ = layouts.grouped(type, load.index)
        shift = column - flatten(tuple(x.expr for x in n), tuple(x.extent for x in n))
        whole_panels = ar.exact_quotient(shift, panel) is not None
        return whole_panels and axes_of(batch, k, shift).isdisjoint(n)


def rank(step: p.Bisect, plan: p.KernelPlan, tensors: tuple[int, ...]) -> Rank:
    """A search among the elements of one of a routine's tensors."""
    type = plan.graph.nodes[step.tensor].type
    slot = Slot(type.dtype, tensors.index(step.tensor))
    return Rank(step.dtype, slot, type.elements, step.right, step.args)


def _wastes_lanes(rows: Axes, steps: tuple[Node, ...], store: Store) -> bool:
    """Whether a costly map is better run along its last two axes as one, gathering some reads."""
    if len(rows) < 2 or any(isinstance(step, Fold) for step in steps):
        return False
    short = rows[-1].extent
    contiguous = [ar.stride(store.address, axis) for axis in rows[-2:]] == [short, 1]
    work = sum(cost(step) for step in steps if isinstance(step, p.Apply))
    reads = sum(isinstance(step, Read) for step in steps)
    return contiguous and ar.at_most(short, _SHORT_AXIS) and work >= _GATHER_COST * reads


def _unless_empty(fold: Fold) -> Fold | Const:
    if any(axis.extent == 0 for axis in fold.over):
        return Const(fold.dtype, neutral(fold.function, fold.dtype))
    return fold


def _fuse_products(steps: list[Node], stores: tuple[Store, ...]) -> tuple[Node, ...]:
    """Joins each float product to the sum that is its only user.

    This precedes the phases so that a step which several of them compute rounds alike in each.
    """
    uses = Counter([*(x.value for x in stores), *(arg for step in steps for arg in step.args)])

    def factors(position: int) -> tuple[int, ...]:
        step = steps[position]
        if not isinstance(step, p.Apply) or step.function != "Mul" or step.rounds:
            return ()
        return step.args if step.dtype in FLOATS and uses[position] == 1 else ()

    def fuse(step: Node) -> Node:
        if isinstance(step, Fold) and step.function == "Add" and len(step.args) == 1:
            return replace(step, args=factors(step.args[0]) or step.args)
        if isinstance(step, p.Apply) and step.function == "Add":
            for product, addend in (step.args, step.args[::-1]):
                if factors(product):
                    return p.Apply(step.dtype, MULTIPLY_ADD, (*factors(product), addend))
        return step

    return tuple(map(fuse, steps))
