"""What a cost model sees."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from saturant.engine.extraction.problem import MAX_COST
from saturant.graph.errors import OptionError
from saturant.graph.ops import core
from saturant.graph.ops.base import Op
from saturant.graph.ops.named import matmul_contraction
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Size
from saturant.graph.types import Encoding, TensorType


class Operand(NamedTuple):
    """A tensor at the example sizes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    encoding: Encoding | None

    @classmethod
    def of(cls, type: TensorType, value: Callable[[Size], int]) -> Operand:
        shape = tuple(max(value(size), 0) for size in type.shape)
        return cls(shape, type.dtype.numpy, type.encoding)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        bits = self.encoding.bits if self.encoding else 0
        return self.elements * (bits or 8 * self.dtype.itemsize) // 8


@dataclass(frozen=True)
class Candidate:
    """One node of either e-graph, with its own work at the example sizes.

    A plan costs the sum over its nodes. In the kernel e-graph a value is a node of each kernel
    that computes it, so a stored value is paid once and a recomputed one each time.
    """

    stage: Literal["placement", "logical", "kernel"]
    kind: str
    """map, reduce, contract, scan, gather, encode, copy, view, constant, load, store, transfer."""
    op: str
    operands: tuple[Operand, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    encoding: Encoding | None
    device: str = "cpu"
    flops: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    launches: int = 0
    constant_bytes: int = 0
    """What evaluating it at compile time adds to the program's constants.

    For a load, the bytes of a constant that is held or not, as a formula is folded or computed.
    """
    scattered: int = 0
    """Elements that move one at a time, since they are not next to each other. Shuffles and the
    starts of short loops count as the elements that would take as long."""
    efficiency: float = 1.0
    """The share of the processor's peak that its loops can reach."""
    parallelism: float = math.inf
    """How many independent parts its kernel has."""
    workers: int = 0
    """If not 0, it is to cost as if so many workers had the threads' speed between them."""
    scratch_bytes: int = 0
    """What each worker holds for it between the phases of a block, in blocks of the usual size.
    Before fusion, only what no kernel could spare."""
    spilled_bytes: int = 0
    """All that is written to that scratch and read back, if it outgrows a core's own memory."""
    growth: float = 1.0
    """How many times as fast as the program's inputs and outputs its work grows, when each size
    that has no hint is doubled."""
    scratch_gained: int = 0
    """What that doubling adds to its scratch, along an axis that its kernel's rows do not show."""
    hoarded_bytes: int = 0
    """What it holds beyond the caches, of a product's long rows that could stay in tiles."""
    bytes_packed: int = 0
    """What the blocks of a product copy into panels, in cache."""
    bytes_reread: int = 0
    """What they read beyond `bytes_read`, of an operand that is too large to stay in cache."""
    working_set: int = 0
    """In a chain, the bytes that one block of its kernel touches, which a core's cache may hold."""
    reuse_distance: int = 0
    """For a load of weights, the bytes that pass through the caches until the next call's."""
    cover: float = 0.0
    """For packed weights, their product's arithmetic for each byte. They are fetched meanwhile."""

    @classmethod
    def of(cls, stage: Any, kind: str, op: str, result: Operand, *operands: Operand) -> Candidate:
        """A candidate that does no work."""
        return cls(stage, kind, op, operands, *result)

    def but(self, **changes: Any) -> Candidate:
        """As `dataclasses.replace`, which takes ten times as long over so many fields."""
        other = object.__new__(Candidate)
        vars(other).update(vars(self), **changes)
        return other


CostModel: TypeAlias = Callable[[Candidate], float]


def name_of(op: Op, operands: list[TensorType]) -> str:
    """The operation's name. A contraction that is a matrix product is called MatMul."""
    if isinstance(op, core.Contract) and min(x.rank for x in operands) >= 2:
        plain = matmul_contraction(operands[0].shape, operands[1].shape)
        return "MatMul" if op.contraction == plain else "Contract"
    return op.name


def price(model: CostModel, node: Candidate) -> float:
    """The model's cost for a node, which must be a finite number from 0 up."""
    try:
        cost: object = model(node)
    except Exception as error:
        raise OptionError(f"the cost model raised {error!r} on {_describe(node)}") from error
    if type(cost) is float and 0 <= cost <= MAX_COST:
        return cost
    if isinstance(cost, np.generic | np.ndarray) and np.ndim(cost) == 0:
        cost = cost.item()
    if not isinstance(cost, numbers.Real) or cost < 0 or not cost <= MAX_COST:
        raise OptionError(
            f"the cost model gave {cost!r} for {_describe(node)}, "
            f"not a finite number from 0 to {MAX_COST:g}"
        )
    return float(cost)


def _describe(node: Candidate) -> str:
    return f"the {node.stage} node {node.op} of shape {list(node.shape)}"
