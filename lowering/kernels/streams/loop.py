"""The phase that repeats other phases."""

from __future__ import annotations

from collections.abc import Iterator

from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Axis, Shape, Size
from saturant.lowering.ir import Phase, Read, shown


@dataclass(frozen=True)
class Horizon:
    """On a CPU, a block skips the tiles, of `length`, past the `end` of all its `rows`."""

    end: Read
    rows: tuple[Axis, ...]
    length: Size


@dataclass(frozen=True)
class LoopPhase:
    """Runs `phases` for each of the block's values of `axis`, in order.

    Their addresses and the extents of their loops may depend on that axis.
    """

    guard: Shape
    axis: Axis
    phases: tuple[Phase, ...]
    condition: Read | None = None
    """An i64 in scratch. A trip does nothing if it finds 0 there."""
    horizon: Horizon | None = None

    def lines(self) -> Iterator[str]:
        condition = f" while {self.condition}" if self.condition else ""
        horizon = f" up to {self.horizon.end}" if self.horizon else ""
        yield f"loop ({self.axis} < {self.axis.extent}){condition}{horizon}"
        for phase in self.phases:
            yield from (f"  {line}" for line in shown(phase))
