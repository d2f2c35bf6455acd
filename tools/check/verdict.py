"""What checking one rule found."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from saturant.engine.language.model import Rule
from saturant.graph.dtypes import DType
from saturant.graph.types import TensorType

Status: TypeAlias = Literal["passed", "failed", "untested"]


@dataclass(frozen=True)
class Coverage:
    """What the tensors had that a rule was judged on."""

    ranks: frozenset[int] = frozenset()
    sizes: frozenset[int] = frozenset()
    """Those of single axes, and of long jagged rows."""
    dtypes: frozenset[DType] = frozenset()
    symbolic: bool = False

    @classmethod
    def of(cls, types: Iterable[TensorType], more_sizes: Iterable[int] = ()) -> Coverage:
        tensors = [x for x in types if not x.is_list]
        sizes = {size for x in tensors for size in x.shape}
        return cls(
            frozenset(x.rank for x in tensors),
            frozenset(size for size in (*sizes, *more_sizes) if isinstance(size, int)),
            frozenset(x.dtype for x in tensors),
            not all(isinstance(size, int) for size in sizes),
        )

    def __or__(self, other: Coverage) -> Coverage:
        return Coverage(
            self.ranks | other.ranks,
            self.sizes | other.sizes,
            self.dtypes | other.dtypes,
            self.symbolic or other.symbolic,
        )


@dataclass(frozen=True)
class Verdict:
    """Only `passed` is success: a rule that was never exercised is `untested`."""

    rule: Rule
    status: Status
    examples: int
    """How many times a firing was judged on values of its own."""
    detail: str = ""
    """The counterexample, or why there was no instance. It may take several lines."""
    weaker: str | None = None
    """The strongest ruleset whose promise a failed rule does keep."""
    instances: int = 0
    """How many distinct left sides, or for a kernel rule programs, the examples came from."""
    coverage: Coverage = Coverage()


def together(rule: Rule, passed: Iterable[Verdict]) -> Verdict:
    """The verdict on a rule that passed each of several checks."""
    examples, instances, coverage = 0, 0, Coverage()
    for verdict in passed:
        examples, instances = examples + verdict.examples, instances + verdict.instances
        coverage |= verdict.coverage
    return Verdict(rule, "passed", examples, instances=instances, coverage=coverage)
