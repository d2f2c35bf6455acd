"""What a plan is to minimise, and the figures of the device that it is for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from saturant.graph.records import dataclass

ROOFLINE, MEMORY, MEASURED = "roofline", "memory", "measured"
#: The models that a user can name, with the unit of each.
UNITS = {ROOFLINE: "seconds", MEMORY: "bytes", "launches": "", "flops": "", MEASURED: "seconds"}


@dataclass(frozen=True)
class Level:
    """One level of cache, over all cores."""

    bytes: float
    bytes_per_second: float


@dataclass(frozen=True)
class DeviceProfile:
    """The rates of a whole device, of which each core has an equal share."""

    name: str
    cores: int
    product_flops: float
    """f32 operations a second in a contraction, where a multiply-add is two."""
    map_flops: float
    """f32 additions a second anywhere else."""
    scattered_per_second: float
    """Elements that move one at a time."""
    caches: tuple[Level, ...]
    """The smallest first."""
    memory_bytes_per_second: float
    launch_seconds: float
    sources: tuple[str, ...] = ()
    """Where the figures come from."""


@dataclass(frozen=True)
class Term:
    """One cost model. `kind` is among `UNITS`, or is empty for the user's `function`."""

    name: str
    kind: str
    weight: float = 1.0
    profile: DeviceProfile | None = None
    function: Callable[[Any], float] | None = None


@dataclass(frozen=True)
class Objective:
    """A weighted sum of cost models."""

    terms: tuple[Term, ...]

    @classmethod
    def of(cls, cost: str | Callable[[Any], float]) -> Objective:
        """One of the named models alone, or a function."""
        if callable(cost):
            return cls((Term(getattr(cost, "__name__", type(cost).__name__), "", function=cost),))
        return cls((Term(cost, cost),))

    @property
    def name(self) -> str:
        return " + ".join(t.name if t.weight == 1 else f"{t.weight:g}*{t.name}" for t in self.terms)

    @property
    def unit(self) -> str:
        """It is "seconds", "bytes" or empty."""
        first, *others = self.terms
        return "" if others or first.weight != 1 else UNITS.get(first.kind, "")

    @property
    def is_repeatable(self) -> bool:
        """Whether its value says all that it does, as a function's does not."""
        return all(term.function is None for term in self.terms)

    def weight(self, kind: str) -> float:
        return sum(term.weight for term in self.terms if term.kind == kind)

    def without(self, kind: str) -> Objective:
        return Objective(tuple(term for term in self.terms if term.kind != kind))
