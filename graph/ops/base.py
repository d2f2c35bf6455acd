"""What defines an operation, and the checks that type rules share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import InputError, ModelError, OutOfRangeError
from saturant.graph.sizes.expr import Size, symbols_of
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import MAX_RANK, TensorType

Symbols = Mapping[str, int]


class Op:
    """An operation with its attributes: a frozen dataclass whose fields are the attributes.

    In a rule it is written `(Name attribute... operand...)`, and its docstring documents it.
    Its `infer` and `evaluate` may have a parameter for each operand.
    """

    operands: ClassVar[tuple[str, ...]] = ("x",)
    kind: ClassVar[str] = "map"
    """Its sort of work: one of a kernel's `Kind`s, or else view or constant."""
    core: ClassVar[bool] = True
    """Whether plans hold it. Any other operation is a name that a rule expands."""
    encoded: ClassVar[bool] = False
    """Whether its operands may be encoded."""
    lists: ClassVar[bool] = False
    """Whether they may be lists."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def infer(self, *operands: Any, **_: Any) -> TensorType:
        """The type rule. Raises `ModelError` if the operands do not fit."""
        raise NotImplementedError

    def evaluate(self, symbols: Symbols, *operands: Any, **_: Any) -> Any:
        """The NumPy meaning. An encoded tensor is its logical array."""
        raise NotImplementedError

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        """The arithmetic for the whole result, in additions. A name has its expansion's."""
        return 0

    def conditions(self, *operands: TensorType) -> Iterable[tuple[Size, Size, bool]]:
        """What only a call can check: two sizes, and whether they are equal or just in order."""
        return ()

    def arity(self) -> int:
        return len(self.operands)

    def fault(self, value: int, bound: int) -> InputError:
        """What is wrong, given the two numbers with which a kernel gave up on it."""
        return out_of_range(value, bound)

    def symbols(self) -> set[str]:
        """The symbols in its attributes. Any other comes to it with an operand."""
        sizes: list[Any] = []
        for value in vars(self).values():
            if isinstance(value, IndexMap):
                value = (*value.domain, *value.index)
            sizes += value if isinstance(value, tuple) else [value]
        return symbols_of(*sizes)


class Unchanging(Op):
    """An operation whose result has the very elements of its operand."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return x


def out_of_range(index: int, extent: int) -> InputError:
    """What every back end says of a bad index."""
    return OutOfRangeError(f"index {index} is out of range for an axis of size {extent}")


def infer(op: Op, operands: Sequence[TensorType]) -> TensorType:
    """Apply an operation's type rule, and the checks that all operations share."""
    try:
        require(len(operands) == op.arity(), f"takes {op.arity()} operands")
        require(op.encoded or not any(x.encoding for x in operands), "takes no encoded operand")
        require(op.lists or not any(x.is_list for x in operands), "takes no list")
        result = op.infer(*operands)
        require(result.rank <= MAX_RANK, f"the rank {result.rank} is over the limit of {MAX_RANK}")
        require(all(not isinstance(n, int) or n >= 0 for n in result.shape), "a size is negative")
    except ModelError as error:
        of = f" of {', '.join(map(str, operands))}" if operands else ""
        raise ModelError(f"{op.name}{of}: {error}") from None
    return result


def require(condition: bool, problem: str) -> None:
    """Refuse ill-typed operands."""
    if not condition:
        raise ModelError(problem)


def require_dtype(x: TensorType, dtypes: frozenset[DType]) -> None:
    if x.dtype not in dtypes:
        raise ModelError(f"takes {', '.join(d.name for d in DType if d in dtypes)}")


def require_axes(x: TensorType, axes: Sequence[int]) -> None:
    if not all(0 <= axis < x.rank for axis in axes) or list(axes) != sorted(set(axes)):
        raise ModelError(f"the axes {list(axes)} are not ascending axes of rank {x.rank}")
