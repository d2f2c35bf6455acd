"""ONNX nodes in the making. What no output needs is dropped, so a writer may try many forms."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import ModelError
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Atom, Axis, Shape, Size, SizeCall, Sum, Symbol, terms_of
from saturant.graph.sizes.maps import shape_axes

OPSET = 18
#: The operators that need a later one.
LATER = {"Gelu": 20, "RMSNormalization": 23}
#: A model from an ONNX file stays within that file's opset, or within this one if it is later.
WIDELY_READ = 20


class Unwritable(ModelError):
    """Standard ONNX has no way to say an operation."""


def ensure(condition: bool, problem: str) -> None:
    if not condition:
        raise Unwritable(problem)


class OnnxValue(NamedTuple):
    """A named tensor whose shape broadcasts to that of the node that it stands for."""

    name: str
    shape: Shape


@dataclass(frozen=True)
class Operator:
    kind: str
    inputs: tuple[str, ...]
    output: str
    attributes: Mapping[str, Any]
    is_small: bool
    """Whether it only reckons with sizes."""
    opset: int
    """The first that has it, with these attributes."""


def element_type(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy))


@functools.cache
def takes(kind: str, dtype: DType) -> bool:
    """Whether the standard defines an operator for data of this type."""
    schema = onnx.defs.get_schema(kind, LATER.get(kind, OPSET))
    wanted = f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"
    return wanted in schema.inputs[-1 if kind == "Where" else 0].types


class ModelDraft:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.operators: list[Operator] = []
        self.arrays: dict[str, Callable[[], Array]] = {}
        """The initialisers, which are evaluated only if they stay."""
        self.origins: dict[str, tuple[str, int]] = {}
        """For each symbol, an input and the axis whose size it is."""
        self.label = "t"
        """What new names start with."""
        self._taken = set(reserved)
        self._uses: Counter[str] = Counter()
        self._known: dict[object, str] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._uses[stem] += 1
            name = f"{stem}.{self._uses[stem]}"
        self._taken.add(name)
        return name

    def add(
        self, kind: str, *inputs: str, small: bool = False, opset: int = 0, **attributes: Any
    ) -> str:
        """The name of an operator's result. Equal operators are one."""
        key = kind, inputs, repr(attributes)
        if key not in self._known:
            self._known[key] = name = self.fresh("size" if small else self.label)
            opset = max(opset, LATER.get(kind, OPSET))
            self.operators.append(Operator(kind, inputs, name, attributes, small, opset))
        return self._known[key]

    def typed(self, kind: str, dtype: DType, *inputs: str, **attributes: Any) -> str:
        """`add`, for an operator that may not take the dtype."""
        if not takes(kind, dtype):
            raise Unwritable(f"ONNX has no {kind} for {dtype.value}")
        return self.add(kind, *inputs, **attributes)

    def cast(self, name: str, dtype: DType) -> str:
        return self.add("Cast", name, to=element_type(dtype))

    def lazy(self, make: Callable[[], Array]) -> str:
        name = self.fresh(self.label)
        self.arrays[name] = make
        return name

    def literal(self, value: Any, dtype: DType = DType.i64) -> str:
        array = np.asarray(value, dtype.numpy)
        key = dtype, array.shape, array.tobytes()
        if key not in self._known:
            self._known[key] = self.fresh("literal")
            self.arrays[self._known[key]] = lambda: array
        return self._known[key]

    def sizes(self, sizes: Sequence[Size]) -> str:
        """A vector of sizes, which are read from the inputs' shapes where they are symbolic."""
        if all(isinstance(size, int) for size in sizes):
            return self.literal(sizes)
        first = self.literal([0])
        parts = [
            self.literal([size])
            if isinstance(size, int)
            else self.add("Unsqueeze", self.number(size), first, small=True)
            for size in sizes
        ]
        return self.add("Concat", *parts, axis=0, small=True) if len(parts) > 1 else parts[0]

    def number(self, size: Size, domain: Shape = ()) -> str:
        """A size as a scalar, or an index as a tensor that broadcasts to its domain."""
        total = None
        for monomial, coefficient in terms_of(size):
            factors = [self._atom(atom, domain) for atom in monomial]
            factors += [self.literal(coefficient)] * (coefficient != 1 or not factors)
            small = not any(atom.is_index for atom in monomial)
            term = factors[0]
            for factor in factors[1:]:
                term = self.add("Mul", term, factor, small=small)
            total = self.add("Add", total, term, small=not domain) if total else term
        return total or self.literal(0)

    def reshape(self, name: str, source: Shape, shape: Shape) -> str:
        if source == shape:
            return name
        if all(isinstance(n, int) and n for n in shape):
            return self.add("Reshape", name, self.sizes(shape))
        return self.add("Reshape", name, self.sizes(shape), allowzero=1)

    def expand(self, value: OnnxValue, shape: Shape) -> str:
        if value.shape == shape:
            return value.name
        return self.add("Expand", value.name, self.sizes(shape))

    def _atom(self, atom: Atom, domain: Shape) -> str:
        if isinstance(atom, Axis) and atom in shape_axes(domain):
            limits = self.literal(0), self.number(atom.extent), self.literal(1)
            counting = self.add("Range", *limits, small=True)
            return self.reshape(counting, (atom.extent,), (atom.extent, *(1,) * atom.number))
        if isinstance(atom, Sum):
            return self.number(atom.size)
        if isinstance(atom, SizeCall):
            return self._call(atom, domain)
        if not isinstance(atom, Symbol) or atom.name not in self.origins:
            raise Unwritable(f"the size {atom} depends on data")
        tensor, axis = self.origins[atom.name]
        shape = self.add("Shape", tensor, small=True)
        return self.add("Gather", shape, self.literal(axis), small=True)

    def _call(self, call: SizeCall, domain: Shape) -> str:
        add = functools.partial(self.add, small=not call.is_index)
        a, b = (self.number(operand, domain) for operand in call.operands)
        if call.function in ("min", "max"):
            return add(call.function.title(), a, b)
        if not isinstance(call.operands[1], int):  # A divisor of 0 gives 0.
            is_zero = add("Equal", b, self.literal(0))
            a = add("Where", is_zero, self.literal(0), a)
            b = add("Where", is_zero, self.literal(1), b)
        remainder = add("Mod", a, b)
        return remainder if call.function == "mod" else add("Div", add("Sub", a, remainder), b)

    def needed(self, outputs: Iterable[str]) -> tuple[list[Operator], list[str]]:
        """The operators and the initialisers behind some names."""
        wanted, kept = set(outputs), []
        for operator in reversed(self.operators):
            if operator.output in wanted:
                wanted.update(operator.inputs)
                kept.append(operator)
        return kept[::-1], [name for name in self.arrays if name in wanted]
