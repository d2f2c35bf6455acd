"""Writes kernels by hand, and runs them between pages that cannot be touched."""

import ctypes
import mmap
import operator
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from saturant.backends.cpu import jit
from saturant.backends.cpu.host import can_run, host_target
from saturant.backends.cpu.kernels import emit_routine
from saturant.graph import plan as p
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Lookup, axes_of, evaluate, evaluate_shape
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.target import TARGETS
from saturant.graph.types import Contraction, Encoding, TensorType
from saturant.lowering import layouts
from saturant.lowering.kernels.kernel import lower_kernel

#: Code for each is generated for this machine, where LLVM splits the vectors that are too wide.
SHAPES_OF_TARGET = [TARGETS[name] for name in ("cpu:avx2", "cpu:sse2", "cpu:avx512")]
_LIBC = ctypes.CDLL(None)
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


class BadIndex(Exception):
    """Its arguments are the Gather node, the index and the extent."""


def fenced(nbytes, at_end):
    """Bytes, all 0xFF, with a forbidden page right after them or right before."""
    page = mmap.PAGESIZE
    inside = -(-nbytes // page) * page
    whole = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    whole[:] = 0xFF
    for offset in (0, page + inside):
        assert _LIBC.mprotect(ctypes.c_void_p(whole.ctypes.data + offset), page, 0) == 0
    start = page + (inside - nbytes if at_end else 0)
    return whole[start : start + nbytes], whole.ctypes.data + start


@cache
def native(routine, target):
    if not can_run(target):  # Its vectors and tiles stay, and this machine's instructions do them.
        target = replace(target, name=host_target().name, extensions=())
    module = jit.new_module(host_target(), "kernels")
    emit_routine(module, routine, target, "kernel")
    library = jit.link([jit.compile_module(module, host_target())], ["kernel"])
    return _SIGNATURE(library["kernel"]), library


def packed(equation):
    return Encoding.rhs(Contraction(*equation.replace("->", ",").split(",")))


def _index(index):
    return tuple(x.expr if isinstance(x, Axis | Lookup) else x for x in index)


class Writer:
    """One kernel. Its methods return the positions of steps or tensors."""

    def __init__(self):
        self.types, self.steps, self.count = [], [], 0

    def axes(self, *extents):
        self.count += len(extents)
        return [Axis(self.count - 1 - i, extent) for i, extent in enumerate(extents)]

    def step(self, step):
        self.steps.append(step)
        return len(self.steps) - 1

    def tensor(self, shape, dtype=DType.f32, encoding=None):
        self.types.append(TensorType(dtype, tuple(shape), encoding))
        return len(self.types) - 1

    def load(self, tensor, *index):
        return self.step(p.Load(self.types[tensor].dtype, tensor, _index(index)))

    def input(self, *axes, dtype=DType.f32, encoding=None):
        """A new tensor, read at `axes`."""
        return self.load(self.tensor([x.extent for x in axes], dtype, encoding), *axes)

    def number(self, value, dtype=DType.f32):
        return self.step(p.Immediate(dtype, Scalar.of(value, dtype)))

    def position(self, size):
        return self.step(p.Immediate(DType.i64, size))

    def apply(self, function, *args):
        dtype = DType.bool if FUNCTIONS[function].predicate else self.steps[args[-1]].dtype
        return self.step(p.Apply(dtype, function, args))

    def cast(self, x, dtype):
        return self.step(p.Apply(dtype, "Cast", (x,)))

    def locate(self, x, extent, axes, gather=99):
        lookup = Lookup(x, _index(axes), extent)
        self.step(p.Locate(DType.i64, lookup, gather, (x,)))
        return lookup

    def fold(self, function, x, *axes):
        return self.step(p.Accumulate(self.steps[x].dtype, function, axes, (x,)))

    def product(self, a, b, batch=(), m=(), n=(), k=()):
        groups = (tuple(x for x in group if x.extent != 1) for group in (batch, m, n, k))
        return self.step(p.Product(self.steps[a].dtype, *groups, (a, b)))

    def softmax(self, x, *axes):
        e = self.apply("Exp", self.apply("Sub", x, self.fold("Max", x, *axes)))
        return self.apply("Div", e, self.fold("Add", e, *axes))

    def normalise(self, x, axis):
        count = self.cast(self.position(axis.extent), DType.f32)
        d = self.apply("Sub", x, self.apply("Div", self.fold("Add", x, axis), count))
        variance = self.apply("Div", self.fold("Add", self.apply("Mul", d, d), axis), count)
        return self.apply(
            "Div", d, self.apply("Sqrt", self.apply("Add", variance, self.number(1e-3)))
        )

    def gelu(self, x):
        erf = self.apply("Erf", self.apply("Mul", x, self.number(0.5**0.5)))
        gate = self.apply("Add", erf, self.number(1))
        return self.apply("Mul", self.apply("Mul", x, gate), self.number(0.5))

    def finish(self, result, axes, rows=None, shape=None, index=None, encoding=None):
        shape = [x.extent for x in axes] if shape is None else shape
        writes = self.tensor(shape, self.steps[result].dtype, encoding)
        index = _index(axes if index is None else index)
        rows = tuple(axes if rows is None else rows)
        kernel = p.Kernel("map", tuple(axes), rows, tuple(self.steps), result, writes, index)
        return Runner(_without_unit_axes(kernel), self.types)


def _without_unit_axes(kernel):
    """The kernel as a plan has it, where an axis of size 1 is the index 0."""

    def index(sizes):
        units = {x: 0 for x in axes_of(*sizes) if x.extent == 1}
        return tuple(ar.substitute(size, units) if units else size for size in sizes)

    def real(axes):
        return tuple(x for x in axes if x.extent != 1)

    steps = [replace(x, index=index(x.index)) if isinstance(x, p.Load) else x for x in kernel.steps]
    steps = [replace(x, axes=real(x.axes)) if isinstance(x, p.Accumulate) else x for x in steps]
    changes = {"axes": real(kernel.axes), "rows": real(kernel.rows), "index": index(kernel.index)}
    return replace(kernel, steps=tuple(steps), **changes)


class Runner:
    def __init__(self, kernel, types):
        self.kernel, self.types = kernel, types
        nodes = tuple(Node(core.Input(i, type), (), type) for i, type in enumerate(types))
        self.graph = Graph(nodes, (), (), (), {}, ())
        self.lower = cache(self._lower)

    def _lower(self, target=SHAPES_OF_TARGET[0], threads=3):
        return lower_kernel(
            self.kernel, p.KernelPlan(self.graph, (self.kernel,), target, {}), threads
        )

    def random(self, **sizes):
        rng = np.random.default_rng(0)
        arrays = []
        for type in self.types[:-1]:
            values = rng.standard_normal(evaluate_shape(type.shape, sizes))
            whole = (
                np.asarray(values * 100).astype(np.int64) if type.dtype.name[0] in "iu" else values
            )
            arrays.append(
                np.asarray(whole > 0 if type.dtype is DType.bool else whole, order="C").astype(
                    type.dtype.numpy
                )
            )
        return arrays

    def __call__(self, arrays, target=SHAPES_OF_TARGET[0], **sizes):
        """The result, if it is the same with the fences on either side."""
        first, second = (self._run(arrays, target, sizes, at_end) for at_end in (True, False))
        np.testing.assert_array_equal(first, second)
        type = self.types[-1]
        shape = evaluate_shape(type.shape, sizes)
        if type.encoding is None:
            return first.reshape(shape)
        address = layouts.address(type, shape_index(type.shape), target)
        return first[IndexMap(type.shape, (first.size,), (address,)).positions(sizes)[0]]

    def _run(self, arrays, target, sizes, at_end):
        lowered = self.lower(target)
        memory = []
        for type, array in zip(self.types, [*arrays, None], strict=True):
            elements = evaluate(layouts.storage_elements(type, target), sizes)
            memory.append(fenced(elements * type.dtype.bytes, at_end))
            if array is not None:
                memory[-1][0][:] = layouts.pack(array, type, target).reshape(-1).view(np.uint8)
        record = np.zeros(3, np.int64)
        words = [record.ctypes.data, *(memory[tensor][1] for tensor in lowered.tensors)]
        words = np.array([*words, *evaluate_shape(lowered.sizes, sizes)], np.int64)
        _scratch, address = fenced(evaluate(lowered.scratch_bytes, sizes), at_end)
        function, _ = native(lowered.routine, target)
        blocks = list(range(evaluate(lowered.blocks, sizes)))
        for block in blocks if at_end else blocks[::-1]:
            function(words.ctypes.data, block, address)
        if record[0]:
            raise BadIndex(lowered.faults[record[0] - 1], int(record[1]), int(record[2]))
        return memory[-1][0].view(self.types[-1].dtype.numpy).copy()

    def check(self, expected, cases=({},), targets=SHAPES_OF_TARGET, tolerance=2e-5):
        """Compares with a NumPy function of the inputs, at each set of sizes and on each target."""
        for sizes in cases:
            arrays = self.random(**sizes)
            with np.errstate(all="ignore"):
                wanted = expected(
                    *(x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays)
                )
            for target in targets:
                found = self(arrays, target, **sizes)
                assert found.shape == wanted.shape
                if found.dtype.kind == "f":
                    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                    message = f"{target.name} {sizes}"
                    np.testing.assert_allclose(found, wanted, 0, tolerance * scale, err_msg=message)
                else:
                    np.testing.assert_array_equal(found, wanted, f"{target.name} {sizes}")


def grid(**values):
    """Every combination of some sizes."""
    options = ([{name: value} for value in column] for name, column in values.items())
    return reduce(lambda a, b: [operator.or_(x, y) for x in a for y in b], options)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return e / e.sum(axis, keepdims=True)


def normalise(x):
    d = x - x.sum(-1, keepdims=True) / x.shape[-1]
    return d / np.sqrt((d * d).sum(-1, keepdims=True) / x.shape[-1] + 1e-3)


def gelu(x):
    return x * (FUNCTIONS["Erf"].meaning(x * 0.5**0.5) + 1) / 2
