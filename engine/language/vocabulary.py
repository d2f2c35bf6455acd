"""The constructors, tables and primitives that the engine itself declares.

Tensor constructors come from the classes in the modules of `graph` that hold operations.
Further relations and macros are declared in the rule files.
"""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from saturant.engine.language.model import Declaration, Kind, Sort
from saturant.graph.definitions import (
    attention,
    base,
    fourier,
    functions,
    grids,
    moves,
    norms,
    quantisation,
    resize,
    transposed,
)
from saturant.graph.definitions import windows as pools
from saturant.graph.dtypes import DType
from saturant.graph.ops import blocks, core, jagged, lines, lists, mixes, named, windows
from saturant.graph.ops.base import Op, require
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes.expr import Expr

_FIELD_SORTS = {
    "int": Sort.Number,
    "Size": Sort.Number,
    "Shape": Sort.Shape,
    "tuple[int, ...]": Sort.Axes,
    "Scalar": Sort.Scalar,
    "IndexMap": Sort.Map,
    "Contraction": Sort.Contraction,
    "Encoding": Sort.Encoding,
    "TensorType": Sort.Type,
    "str": Sort.Text,
    "RowStep": Sort.Step,
    "tuple[RowStep, ...]": Sort.Steps,
    "Task": Sort.Task,
    "Sampling": Sort.Sampling,
}
_FIELD_TYPES: dict[str, tuple[type, ...]] = {"int": (int,), "Size": (int, Expr)}

#: The generic elementwise constructor of each arity. A cast's function is its dtype.
GENERIC = {1: "Unary", 2: "Binary", 3: "Ternary"}

#: Constructors that only a program can introduce.
LEAVES = ("Input", "Constant", "Copy", "Pack", "Host")


def _declare(kind: Kind, signature: str, doc: str, **details: Any) -> Declaration:
    """From a signature such as `Name first:Sort second:Sort -> Sort`."""
    left, _, result = signature.partition(" -> ")
    name, *parameters = left.split()
    pairs = tuple((p.partition(":")[0], Sort[p.partition(":")[2]]) for p in parameters)
    return Declaration(name, kind, pairs, Sort[result] if result else None, doc, **details)


def _operation(cls: Any) -> Declaration:
    fields = dataclasses.fields(cls)

    def make(*values: Any) -> Any:
        for field, value in zip(fields, values, strict=True):
            whole = isinstance(value, _FIELD_TYPES.get(str(field.type), object))
            require(whole, f"{cls.__name__}'s {field.name} cannot be {value}")
        return cls(*values)

    sorts = [Sort.Function if f.name == "function" else _FIELD_SORTS[str(f.type)] for f in fields]
    parameters = [(field.name, sort) for field, sort in zip(fields, sorts, strict=True)]
    parameters += [(operand, Sort.Tensor) for operand in cls.operands]
    doc = inspect.getdoc(cls) or ""
    return Declaration(cls.__name__, Kind.CONSTRUCTOR, tuple(parameters), Sort.Tensor, doc, make)


def elementwise_op(function: str | DType) -> Op:
    """The operation behind a value of the sort Function."""
    return core.Cast(function) if isinstance(function, DType) else core.Elementwise(function)


_CLASSES = [
    cls
    for module in (
        core,
        named,
        windows,
        pools,
        transposed,
        moves,
        resize,
        grids,
        fourier,
        norms,
        functions,
        quantisation,
        attention,
        blocks,
        mixes,
        jagged,
        lines,
        lists,
    )
    for name, cls in vars(module).items()
    if isinstance(cls, type) and issubclass(cls, Op) and dataclasses.is_dataclass(cls)
    if cls.__module__ == module.__name__ and name[0] != "_" and cls is not named.Composite
]

#: Constructors that stand for an expansion, and so are in no extracted program.
NAMED = frozenset(cls.__name__ for cls in _CLASSES if not cls.core)

#: The activations and norms.
COMPOSITES = {cls.__name__: cls for cls in _CLASSES if issubclass(cls, named.Composite)}

#: The operations that have a definition in Python, in place of a rule that expands them.
DEFINED = {cls.__name__: cls for cls in _CLASSES if issubclass(cls, base.Defined)}


def _tensor_constructors() -> list[Declaration]:
    generic = [
        _declare(
            Kind.CONSTRUCTOR,
            f"{name} function:Function {' '.join(f'{x}:Tensor' for x in 'abc'[:arity])} -> Tensor",
            f"Any elementwise function of {arity} operand{'s' * (arity > 1)}.",
            call=elementwise_op,
        )
        for arity, name in GENERIC.items()
    ]
    return generic + [_operation(c) for c in _CLASSES if c not in (core.Elementwise, core.Cast)]


def spelling(op: Op) -> tuple[str, tuple[Any, ...]]:
    """An operation's constructor and attributes."""
    if isinstance(op, core.Cast):
        return GENERIC[1], (op.dtype,)
    if isinstance(op, core.Elementwise):
        return GENERIC[FUNCTIONS[op.function].arity], (op.function,)
    return op.name, tuple(getattr(op, field.name) for field in dataclasses.fields(op))  # type: ignore[arg-type]


_KERNEL_CONSTRUCTORS = {
    "Buffer t:Tensor -> Memory": "The whole of t in memory.",
    "Region dest:Tensor place:Map t:Tensor -> Memory": "t written into dest, through place.",
    "Given t:Tensor -> Memory": "A way to have memory: t is an input or a constant.",
    "Resident dest:Tensor place:Map t:Tensor -> Memory": (
        "A way to fill a region: copy t, unless it lies there when the call starts."
    ),
    "Launch kernel:Kernel root:Element -> Memory": "A way to fill a region: run the kernel.",
    "Both first:Memory second:Memory -> Memory": "A way to fill a region: fill its two bands.",
    "Kernel region:Memory origin:Map frame:Frame -> Kernel": (
        "A kernel that loops over origin's domain, and fills the region with its tensor at origin."
    ),
    "Results first:Tensor like:Tensor -> Memory": (
        "What a kernel with several results fills: any tensors from first on. Its origin leads "
        "to the elements of like."
    ),
    "Started kernel:Kernel -> Memory": "The launch of such a kernel, which its results share.",
    "StoreResult kernel:Kernel at:Map t:Tensor start:Memory value:Element -> Memory": (
        "A way to have t in memory: such a kernel stores its value."
    ),
    "Flat -> Frame": "Independent elements: no reduction and no contraction.",
    "Rows rows:Loops -> Frame": "Reductions and contractions are computed once for each row.",
    "Streams rows:Loops length:Number -> Frame": (
        "As Rows, but its folds of that length go tile by tile, with running totals."
    ),
    "Pieces rows:Loops length:Number -> Frame": (
        "As Streams, with one pass. Workers fold its pieces, and a second call merges those."
    ),
    "Tiles contraction:Tensor -> Frame": "The register tiles of one contraction.",
    "Segments offsets:Tensor -> Frame": "The rows of a column, and in each its elements.",
    "Folds -> Frame": "One element, or one vector, for each row of a column.",
    "Scans -> Frame": "A loop that carries a running total.",
    "ScanPieces -> Frame": "As Scans, after a call that finds the total of each piece.",
    "Lines rows:Loops -> Frame": "The lines of a scatter or a sort. Workers share these loops.",
    "Value kernel:Kernel at:Map t:Tensor -> Element": "The element of t that a kernel needs.",
    "Load kernel:Kernel at:Map t:Tensor from:Memory -> Element": "A way to get a value: read it.",
    **{
        f"Compute{count} kernel:Kernel at:Map t:Tensor {operands} -> Element": (
            f"A way to get a value: apply t's operation to {count} of the kernel's values."
        )
        for count in range(4)
        for operands in [" ".join(f"{x}:Element" for x in "abc"[:count])]
    },
}

TENSOR_CONSTRUCTORS = {symbol.name: symbol for symbol in _tensor_constructors()}

TYPE = _declare(Kind.FUNCTION, "type t:Tensor -> Type", "A tensor's type.", merge="old")
POSITION = _declare(
    Kind.FUNCTION,
    "position t:Tensor -> Number",
    "Where t stands in the program. Operands come before their users.",
    merge="min",
)
OUTPUT = _declare(Kind.RELATION, "is-output t:Tensor", "t is an output of the program.")
ALIAS = _declare(
    Kind.RELATION,
    "aliases output:Tensor input:Tensor",
    "A call may start with the input's elements in the output, at their own indices.",
)
RUN_END = _declare(
    Kind.RELATION,
    "ends-long-run t:Tensor",
    "t ends a chain of 128 elementwise operations, views and gathers, counted from the last end.",
)
ITEM = _declare(
    Kind.RELATION,
    "item list:Tensor i:Number x:Tensor",
    "x is at position i of a list that is a Pack.",
)
FOLDED = _declare(
    Kind.RELATION,
    "folded t:Tensor",
    "t is evaluated at compile time, if the plan computes it from constants alone.",
)
LONG_FOLD = _declare(
    Kind.RELATION,
    "long-fold t:Tensor length:Number",
    "t is a reduction or a contraction of so many terms, and a kernel may take those in tiles.",
)
CORRECTS = _declare(
    Kind.RELATION,
    "corrects fold:Element estimate:Element power:Number rate:Number shift:Number",
    "For the estimate u, the fold's terms are G * u^power * exp(rate * u), or else G + shift * u.",
)
EXPANDS = _declare(
    Kind.RELATION,
    "expands element:Element estimate:Element rate:Number degree:Number",
    "For the estimate u, the element or a fold's term is exp(rate * u) times a polynomial in u.",
)
RESTARTS = _declare(
    Kind.RELATION,
    "restarts fold:Element estimate:Element rest:Element",
    "Once the estimate has moved, the fold's terms so far give rest.",
)
UNFOLDABLE = _declare(
    Kind.RELATION,
    "is-folded t:Tensor",
    "In the kernel e-graph, t is a formula that is folded only if a kernel loads it.",
)
SENSITIVE = _declare(
    Kind.RELATION,
    "is-sensitive t:Tensor",
    "t reaches a step or a cancellation, so only `exact` rules rewrite it.",
)
CONTENTS = _declare(
    Kind.FUNCTION,
    "contents t:Tensor -> Contents",
    "The elements of a constant, in the logical e-graph.",
    merge="old",
)
UNION = _declare(Kind.PRIMITIVE, "union", "Records that two terms are equal.")
SUBSUME = _declare(Kind.PRIMITIVE, "subsume", "Hides a node from rules, and avoids it in plans.")
DISTINCT = _declare(Kind.PRIMITIVE, "!=", "Two e-classes are not known to be equal.")

PART = _declare(
    Kind.RELATION,
    "part t:Tensor axis:Number extents:Shape i:Number x:Tensor",
    "t joins parts of these extents along the axis, and x is at position i among them.",
)
PART_COUNT = _declare(Kind.PRIMITIVE, "part-count -> Number", "How many parts the lists have.")
PART_INDEX = _declare(
    Kind.PRIMITIVE, "part-index -> Number", "Under `...`, the part's position, counted from 0."
)
SUM_BEFORE = _declare(
    Kind.PRIMITIVE,
    "sum-before n:Number -> Number",
    "Under `...`, the sum of n over the earlier parts.",
)
#: What only a rule with `...` can call.
OF_PARTS = {symbol.name: symbol for symbol in (PART_COUNT, PART_INDEX, SUM_BEFORE)}

#: Tables that the engine fills, and that rules only read.
READ_ONLY = (TYPE, POSITION, OUTPUT, ALIAS, RUN_END, ITEM, UNFOLDABLE, SENSITIVE, CONTENTS)

TABLES = {
    symbol.name: symbol
    for symbol in (
        *TENSOR_CONSTRUCTORS.values(),
        *(_declare(Kind.CONSTRUCTOR, *row) for row in _KERNEL_CONSTRUCTORS.items()),
        *READ_ONLY,
        FOLDED,
        LONG_FOLD,
        CORRECTS,
        EXPANDS,
        RESTARTS,
    )
}
