"""Builds a well-typed Graph, for front ends and tests."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from saturant.graph.dtypes import ANY_FLOATS, HALVES, Array, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.graph import Check, Count, Graph, Node, Port
from saturant.graph.ops import core, lists, named
from saturant.graph.ops.base import Op, infer
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, format_shape, product, symbol, symbols_of
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import TensorType


def stretches(size: Size, facing: Size) -> bool:
    """Whether broadcasting repeats an axis: its size is 1, or can fit only by being 1.

    The second holds of `min(n, 1)`, the size of `x[:1]`, when it faces a size that may be larger.
    """
    if isinstance(size, int):
        return size == 1 and facing != 1
    return ar.at_most(size, 1) and not ar.at_most(facing, 1)


def _fingerprint(bits: Array, dtype: DType) -> tuple[DType, Shape, bytes]:
    """A matrix's type, and a grid of a few of its elements."""
    rows, columns = bits.shape
    return dtype, bits.shape, bits[:: rows // 8 + 1, :: columns // 8 + 1].tobytes()


def _transposes(a: Array, b: Array) -> bool:
    """Whether `a.T == b`, compared in tiles that fit a cache."""
    tile = 256
    return all(
        np.array_equal(a[i : i + tile, j : j + tile].T, b[j : j + tile, i : i + tile])
        for i in range(0, a.shape[0], tile)
        for j in range(0, a.shape[1], tile)
    )


class Builder:
    """Adds nodes one at a time. A tensor is its node's position, and equal nodes are one."""

    def __init__(self) -> None:
        self.source = ""
        """The name of the source operation that is being translated."""
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self._positions: dict[tuple[Op, tuple[int, ...]], int] = {}
        self._sources: list[tuple[str, ...]] = []
        self._matrices: dict[tuple[DType, Shape, bytes], tuple[Array, int]] = {}
        self._inputs: list[Port] = []
        self._checks: dict[tuple[Size, Size, bool], Check] = {}
        self._counts: dict[Hashable, Count] = {}
        self._asserts: dict[int, bool] = {}
        self.notes: dict[Hashable, Any] = {}
        """What translations remember about nodes, each under keys of its own."""

    def type(self, x: int) -> TensorType:
        return self.nodes[x].type

    def shape(self, x: int) -> Shape:
        return self.nodes[x].type.shape

    def add(self, op: Op, *inputs: int) -> int:
        """Apply an operation, with no broadcasting, and no conversion but that of 16-bit floats."""
        position = self._positions.get((op, inputs))
        if position is None:
            types = [self.type(x) for x in inputs]
            try:
                node = Node(op, inputs, infer(op, types))
            except ModelError:
                floats = {type.dtype for type in types} & ANY_FLOATS
                if len(floats) != 1 or not floats <= HALVES:
                    raise
                return self._in_f32(op, inputs, floats.pop())
            for left, right, are_equal in op.conditions(*types):
                (self.require_equal if are_equal else self.require_at_most)(left, right)
            position = self._positions[op, inputs] = len(self.nodes)
            self.nodes.append(node)
            self._sources.append((self.source,) if self.source else ())
        return position

    def _in_f32(self, op: Op, inputs: Sequence[int], half: DType) -> int:
        wide = (self.cast(x, DType.f32) if self.type(x).dtype is half else x for x in inputs)
        result = self.add(op, *wide)
        return self.cast(result, half) if self.type(result).dtype is DType.f32 else result

    def input(self, name: str, type: TensorType) -> int:
        node = self.add(core.Input(len(self._inputs), type))
        self._inputs.append(Port(name, node))
        return node

    def splat(self, value: float | np.generic | Array, dtype: DType, shape: Shape = ()) -> int:
        return self.add(core.Splat(Scalar.of(value, dtype), shape))

    def constant(self, array: Array) -> int:
        """A constant. A writable array is copied, since its owner may change it.

        The transpose of an earlier matrix shares its data: exporters write tied weights twice.
        """
        dtype = DType.of(array.dtype)
        held = np.array(array, dtype.numpy, order="C", copy=array.flags.writeable or None)
        bits = held.reshape(-1).view(f"u{dtype.bytes}")
        if held.size == 0 or (bits[0] == bits[-1] and (bits == bits[0]).all()):
            return self.splat(held.flat[0] if held.size else 0, dtype, held.shape)
        held.flags.writeable = False
        return self._matrix(held, dtype) if held.ndim == 2 else self._store(held, dtype)

    def _store(self, held: Array, dtype: DType) -> int:
        digest = hashlib.sha256(f"{dtype}{held.shape}".encode())
        digest.update(held.reshape(-1).view(np.uint8).data)
        name = digest.hexdigest()[:32]
        self.constants.setdefault(name, held)
        return self.add(core.Constant(name, TensorType(dtype, held.shape)))

    def _matrix(self, held: Array, dtype: DType) -> int:
        """Only the first matrix with the same shape and samples is compared in full."""
        bits = held.view(f"u{dtype.bytes}")
        if (twin := self._matrices.get(_fingerprint(bits.T, dtype))) is not None:
            original, node = twin
            symmetric = original.shape == bits.shape and np.array_equal(original, bits)
            if not symmetric and _transposes(original, bits):
                return self.add(named.Transpose((1, 0)), node)
        node = self._store(held, dtype)
        self._matrices.setdefault(_fingerprint(bits, dtype), (bits, node))
        return node

    def size(self, size: Size) -> int:
        """A size as an i64 tensor of rank 0."""
        if isinstance(size, int):
            return self.splat(size, DType.i64)
        return self.add(core.Index(IndexMap((), (size + 1,), (size,))))

    def iota(self, extent: Size) -> int:
        """The i64 tensor 0, 1, ... of this length."""
        return self.add(core.Index(IndexMap((extent,), (extent,), shape_index((extent,)))))

    def count(self, node: int, typical: Size, key: Hashable = None) -> Size:
        """The last element of an i64 tensor as a size. Counts with one `key` must be equal."""
        key = (node, None) if key is None else key
        return symbol(self._counts.setdefault(key, Count(f"#{node}", node, typical)).name)

    def host(
        self,
        task: lists.Task,
        operands: Sequence[int],
        results: Callable[[Callable[[Size], Size]], Sequence[TensorType]],
    ) -> list[int]:
        """The results of a task.

        `results` gives their types. For a size that only running the task can tell, it calls its
        argument with a guess, and puts the answer by itself in at least one shape.
        """
        packed = self.add(lists.Pack(len(operands)), *operands)
        first = self.notes.setdefault((task, packed), f"#{packed}.{len(self.notes)}")
        guesses: dict[str, Size] = {}

        def unknown(typical: Size) -> Size:
            guesses[name := f"{first}.{len(guesses)}"] = typical
            return symbol(name)

        types = results(unknown)
        host = self.add(lists.Host(task, lists.ListType.of(types)), packed)
        nodes = [self.add(lists.At(position), host) for position in range(len(types))]
        for name, typical in guesses.items():
            node = next(node for node in nodes if symbol(name) in self.shape(node))
            self._counts[name] = Count(name, node, typical, self.shape(node).index(symbol(name)))
        return nodes

    def adopt(self, count: Count) -> Size:
        """Another graph's count, for a node of this one. The node may have an equal one."""
        key = (count.node, None) if count.axis is None else count.name
        return symbol(self._counts.setdefault(key, count).name)

    def require_valid(self, node: int, *, always: bool = False) -> None:
        """Have a node computed, for its errors: always, or if its first operand is used."""
        self._asserts[node] = always or self._asserts.get(node, False)

    def require_equal(self, a: Size, b: Size) -> Size:
        """Make `a == b` a condition of running. Returns the simpler of the two."""
        if ar.at_most(a + 1, b) or ar.at_most(b + 1, a):
            raise ModelError(f"the sizes {a} and {b} differ")
        if a != b and (b, a, True) not in self._checks:
            self._checks.setdefault((a, b, True), Check(a, b, True, self.source))
        return min(a, b, key=lambda size: (not isinstance(size, int), len(repr(size)), repr(size)))

    def require_at_most(self, a: Size, b: Size) -> None:
        """Make `a <= b` a condition of running."""
        if ar.at_most(b + 1, a):
            raise ModelError(f"the size {a} is more than {b}")
        if not ar.at_most(a, b):
            self._checks.setdefault((a, b, False), Check(a, b, False, self.source))

    def resize(self, x: int, axis: int, size: Size) -> int:
        """`x` with one size in another form, which must be equal at run time."""
        if self.shape(x)[axis] == size:
            return x
        self.require_equal(self.shape(x)[axis], size)
        return self.add(named.Slice(axis, 0, 1, size), x)

    def reshape(self, x: int, shape: Shape) -> int:
        if shape == self.shape(x):
            return x
        result = self.add(named.Reshape(shape), x)
        self.require_equal(self.type(x).elements, product(shape))
        return result

    def common_shape(self, shapes: Sequence[Shape]) -> Shape:
        """NumPy's broadcast of shapes. Sizes that do not stretch must be equal."""
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                try:
                    if stretches(result[axis], size):
                        result[axis] = size
                    elif not stretches(size, result[axis]):
                        result[axis] = self.require_equal(result[axis], size)
                except ModelError:
                    listed = " and ".join(map(format_shape, shapes))
                    raise ModelError(f"the shapes {listed} do not broadcast") from None
        return tuple(result)

    def broadcast(self, x: int, shape: Shape) -> int:
        op = self.nodes[x].op
        for axis, size in enumerate(self.shape(x)):
            if size != 1 and self.type(x).rank <= len(shape):
                facing = shape[axis - self.type(x).rank]
                x = self.resize(x, axis, 1 if stretches(size, facing) else facing)
        if shape == self.shape(x):
            return x
        result = self.add(named.Broadcast(shape), x)
        return self.add(core.Splat(op.value, shape)) if isinstance(op, core.Splat) else result

    def apply(self, function: str | Op, *operands: int) -> int:
        """An elementwise function or an activation of operands that are broadcast to one shape."""
        shape = self.common_shape([self.shape(x) for x in operands])
        op = core.Elementwise(function) if isinstance(function, str) else function
        return self.add(op, *(self.broadcast(x, shape) for x in operands))

    def cast(self, x: int, dtype: DType) -> int:
        return x if self.type(x).dtype is dtype else self.add(core.Cast(dtype), x)

    def finish(self, outputs: Iterable[tuple[str, int]]) -> Graph:
        """The graph of the inputs and of what the outputs need."""
        ports = tuple(Port(name, node) for name, node in outputs)
        counts = tuple(sorted(self._counts.values(), key=lambda count: count.node))
        whole = Graph(tuple(self.nodes), (), ports, (), {}, (), counts)
        live = set(whole.needed(whole.roots))
        asserts = [x for x, always in self._asserts.items() if always or whole.guarded(x) in live]
        live.update(whole.needed(asserts))
        live.update(
            c.node for c in counts if c.axis is not None and live & {*self.nodes[c.node].inputs}
        )
        # A check on a count that nothing else needs guards nothing.
        checks = tuple(
            check
            for check in self._checks.values()
            if live.issuperset(whole.behind(symbols_of(check.left, check.right)))
        )
        kept = sorted(live.union(port.node for port in self._inputs))
        new = {old: position for position, old in enumerate(kept)}
        nodes = [self.nodes[old] for old in kept]
        digests = [node.op.digest for node in nodes if isinstance(node.op, core.Constant)]
        return Graph(
            nodes=tuple(Node(n.op, tuple(new[x] for x in n.inputs), n.type) for n in nodes),
            inputs=tuple(Port(port.name, new[port.node]) for port in self._inputs),
            outputs=tuple(Port(port.name, new[port.node]) for port in ports),
            checks=checks,
            constants={digest: self.constants[digest] for digest in digests},
            sources=tuple(self._sources[old] for old in kept),
            counts=tuple(replace(c, node=new[c.node]) for c in counts if c.node in new),
            asserts=tuple(new[node] for node in asserts),
        )
