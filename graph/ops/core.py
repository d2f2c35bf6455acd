"""The core operations, of which every plan is made.

An elementwise function or a concatenation of tensors in one encoding gives that encoding. A
reduction, a contraction or a gather reads any encoding, and gives a plain tensor.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from saturant.graph.dtypes import INTEGERS, NUMBERS, Array, DType, Scalar, cast
from saturant.graph.ops.base import (
    Op,
    Symbols,
    Unchanging,
    out_of_range,
    require,
    require_axes,
    require_dtype,
)
from saturant.graph.ops.elementwise import FUNCTIONS, REDUCERS, neutral
from saturant.graph.ops.narrow import CODES, encoded_for, widening
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Shape, Size, evaluate_shape, format_shape, joined, product
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import Contraction, Encoding, TensorType


@dataclass(frozen=True)
class Input(Op):
    """The program's input at a position."""

    position: int
    type: TensorType
    operands = ()
    kind = "view"

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True)
class Constant(Op):
    """The array with this digest in the graph's store of constants."""

    digest: str
    type: TensorType
    operands = ()
    kind = "constant"

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True)
class Splat(Op):
    """One value in every element."""

    value: Scalar
    shape: Shape
    operands = ()
    kind = "constant"

    def infer(self) -> TensorType:
        return TensorType(self.value.dtype, self.shape)

    def evaluate(self, symbols: Symbols) -> Any:
        return np.broadcast_to(self.value.array, evaluate_shape(self.shape, symbols))


@dataclass(frozen=True)
class Index(Op):
    """The i64 tensor whose elements are the map's one index expression: a range, or a size."""

    map: IndexMap
    operands = ()

    def infer(self) -> TensorType:
        require(len(self.map.index) == 1, "takes a map with one index")
        return TensorType(DType.i64, self.map.domain)

    def evaluate(self, symbols: Symbols) -> Any:
        return self.map.positions(symbols)[0]


@dataclass(frozen=True)
class Elementwise(Op):
    """One of the elementwise functions."""

    function: str
    encoded: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.function

    def arity(self) -> int:
        return FUNCTIONS[self.function].arity

    def infer(self, *operands: TensorType) -> TensorType:
        function, last = FUNCTIONS[self.function], operands[-1]
        require(all(x.shape == last.shape for x in operands), "the shapes differ")
        require(all(x.encoding == last.encoding for x in operands), "the encodings differ")
        if self.function == "Where":
            require(operands[0].dtype is DType.bool, "the condition is not bool")
            operands = operands[1:]
        require(all(x.dtype is last.dtype for x in operands), "the dtypes differ")
        if self.function != "Where":
            require_dtype(last, function.dtypes)
        return replace(last, dtype=DType.bool) if function.predicate else last

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        return FUNCTIONS[self.function].meaning(*operands)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * FUNCTIONS[self.function].flops


@dataclass(frozen=True)
class Cast(Op):
    """Converts elements. Integers wrap; a float truncates and saturates, and NaN becomes 0."""

    dtype: DType
    encoded: ClassVar[bool] = True

    def infer(self, x: TensorType) -> TensorType:
        return replace(x, dtype=self.dtype)

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return cast(x, self.dtype)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements


@dataclass(frozen=True)
class BitCast(Op):
    """The same bits as the dtype of that width which has this name, such as "i32". None is bool."""

    to: str

    def infer(self, x: TensorType) -> TensorType:
        dtype = DType.__members__.get(self.to, DType.bool)
        require(DType.bool not in (x.dtype, dtype), f"cannot take those bits as {self.to}")
        require(x.dtype.bytes == dtype.bytes, f"{self.to} has another width")
        return replace(x, dtype=dtype)

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return np.asarray(x).view(DType[self.to].numpy)


@dataclass(frozen=True)
class View(Op):
    """Reads x through an index map."""

    map: IndexMap
    kind = "view"

    def infer(self, x: TensorType) -> TensorType:
        source = self.map.source
        require(x.shape == source, f"the map reads the shape {format_shape(source)}")
        return replace(x, shape=self.map.domain)

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        shape = evaluate_shape(self.map.domain, symbols)
        if 0 in shape:
            return np.empty(shape, x.dtype)
        if (strided := self.map.strided(np.asarray(x))) is not None:
            return strided
        return np.broadcast_to(x[self.map.positions(symbols)], shape)


def require_reducer(function: str, x: TensorType) -> None:
    require(function in REDUCERS, f"folds with one of {', '.join(REDUCERS)}")
    require_dtype(x, FUNCTIONS[function].dtypes)


@dataclass(frozen=True)
class Reduce(Op):
    """Folds axes with Add, Mul, Max, Min, And or Or, in any order. They stay, with size 1."""

    function: str
    axes: tuple[int, ...]
    encoded: ClassVar[bool] = True
    kind = "reduce"

    def infer(self, x: TensorType) -> TensorType:
        require_reducer(self.function, x)
        require_axes(x, self.axes)
        return TensorType(x.dtype, tuple(1 if i in self.axes else n for i, n in enumerate(x.shape)))

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        ufunc: Any = FUNCTIONS[self.function].meaning
        start = neutral(self.function, DType.of(x.dtype)).value
        return ufunc.reduce(x, self.axes, dtype=x.dtype, keepdims=True, initial=start)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return operands[0].elements * FUNCTIONS[self.function].flops


@dataclass(frozen=True)
class Contract(Op):
    """A sum of products over the letters that the result lacks, added in any order.

    With a right operand that is encoded for dot products, bf16 by bf16 gives f32 and u8 by i8 i32.
    i8 by u8 always gives i32.
    """

    contraction: Contraction
    operands = ("lhs", "rhs")
    encoded: ClassVar[bool] = True
    kind = "contract"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        lhs, rhs, result = self.contraction.lhs, self.contraction.rhs, self.contraction.result
        require((a.rank, b.rank) == (len(lhs), len(rhs)), f"the ranks do not fit {lhs},{rhs}")
        if (narrow := widening(a.dtype, b.dtype)) and (narrow is CODES or encoded_for(b)):
            a, b = (replace(x, dtype=narrow.total) for x in (a, b))
        require(a.dtype is b.dtype, "the dtypes differ")
        require_dtype(a, NUMBERS)
        for letter in set(lhs + rhs + result) - {"1"}:
            counts = sorted(field.count(letter) for field in (lhs, rhs, result))
            require(counts[1:] == [1, 1], f"{letter!r} must be once each in two or three fields")
        require("1" not in result, "the result has an axis with no letter")
        extents = self.contraction.extents(a.shape, b.shape) | {"1": 1}
        fitting = tuple(extents[letter] for letter in lhs + rhs)
        require(a.shape + b.shape == fitting, f"the sizes do not fit {self.contraction}")
        return TensorType(a.dtype, tuple(extents[letter] for letter in result))

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        c = self.contraction
        if narrow := widening(DType.of(operands[0].dtype), DType.of(operands[1].dtype)):
            operands = tuple(cast(x, narrow.total) for x in operands)
        extents = dict(zip(c.lhs + c.rhs, operands[0].shape + operands[1].shape, strict=True))

        def grouped(x: Array, letters: str, *groups: str) -> Array:
            order = [letters.index(letter) for letter in "".join(groups)]
            order += [axis for axis, letter in enumerate(letters) if letter == "1"]
            sizes = [int(np.prod([extents[letter] for letter in group])) for group in groups]
            return x.transpose(order).reshape(sizes)

        a = grouped(operands[0], c.lhs, c.batch, c.m, c.k)
        b = grouped(operands[1], c.rhs, c.batch, c.k, c.n)
        letters = c.batch + c.m + c.n
        result = (a @ b).reshape([extents[letter] for letter in letters])
        return result.transpose([letters.index(letter) for letter in c.result])

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        extents = self.contraction.extents(operands[0].shape, operands[1].shape)
        return result.elements * product(extents[letter] for letter in self.contraction.k) * 2


def _encode(x: TensorType, encoding: Encoding) -> TensorType:
    require(encoding.fits(x.shape), f"the shape {format_shape(x.shape)} does not fit {encoding}")
    return replace(x, encoding=encoding)


@dataclass(frozen=True)
class TiledContract(Contract):
    """A `Contract` whose result is encoded."""

    encoding: Encoding

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return _encode(super().infer(a, b), self.encoding)


@dataclass(frozen=True)
class EncodedView(View):
    """A `View` of a plain or encoded tensor, whose result is encoded."""

    encoding: Encoding
    encoded: ClassVar[bool] = True

    def infer(self, x: TensorType) -> TensorType:
        return _encode(super().infer(x), self.encoding)


@dataclass(frozen=True)
class DecodedView(View):
    """A `View` that reads an encoded tensor where it lies. Its result is plain."""

    encoded: ClassVar[bool] = True

    def infer(self, x: TensorType) -> TensorType:
        require(x.encoding is not None, "x is not encoded")
        return replace(super().infer(x), encoding=None)


@dataclass(frozen=True)
class SetEncoding(Unchanging):
    """The same elements, laid out for a contraction."""

    encoding: Encoding
    kind = "encode"

    def infer(self, x: TensorType) -> TensorType:
        return _encode(x, self.encoding)


@dataclass(frozen=True)
class UnsetEncoding(Unchanging):
    """The same elements, row-major again."""

    encoding: Encoding
    encoded: ClassVar[bool] = True
    kind = "encode"

    def infer(self, x: TensorType) -> TensorType:
        require(x.encoding == self.encoding, f"x is not encoded as {self.encoding}")
        return replace(x, encoding=None)


def require_inside(indices: Array, extent: int) -> None:
    """Refuse indices that lie outside an axis. A message shows each as a kernel does, as an i64."""
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not -extent <= int(index) < extent:
            raise out_of_range(int(index.astype(np.int64)), extent)


@dataclass(frozen=True)
class Gather(Op):
    """Replaces an axis of the table by the axes of the indices. Negative ones count back."""

    axis: int
    operands = ("table", "indices")
    encoded: ClassVar[bool] = True
    kind = "gather"

    def infer(self, table: TensorType, indices: TensorType) -> TensorType:
        require_axes(table, [self.axis])
        require(indices.dtype in INTEGERS, "the indices are not integers")
        shape = table.shape[: self.axis] + indices.shape + table.shape[self.axis + 1 :]
        return TensorType(table.dtype, shape)

    def evaluate(self, symbols: Symbols, table: Array, indices: Array) -> Any:
        extent = table.shape[self.axis]
        shape = table.shape[: self.axis] + indices.shape + table.shape[self.axis + 1 :]
        if 0 in shape:
            return np.empty(shape, table.dtype)
        require_inside(indices, extent)
        return np.take(table, indices.astype(np.int64), self.axis)


@dataclass(frozen=True)
class Concat(Op):
    """Joins two tensors along an axis."""

    axis: int
    operands = ("first", "second")
    encoded: ClassVar[bool] = True
    kind = "copy"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(a.dtype is b.dtype, "the dtypes differ")
        require(a.rank == b.rank, "the ranks differ")
        require_axes(a, [self.axis])
        before, after = a.shape[: self.axis], a.shape[self.axis + 1 :]
        require(b.shape == (*before, b.shape[self.axis], *after), "the other axes differ")
        require(a.encoding == b.encoding, "the encodings differ")
        whole = replace(a, shape=(*before, joined(a.shape[self.axis], b.shape[self.axis]), *after))
        return _encode(whole, a.encoding) if a.encoding else whole

    def evaluate(self, symbols: Symbols, first: Array, second: Array) -> Any:
        return np.concatenate((first, second), self.axis)


@dataclass(frozen=True)
class Copy(Unchanging):
    """Memory of its own for the output at a position, where x is not computed for it alone."""

    position: int
    kind = "copy"
