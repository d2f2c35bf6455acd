"""Limits on the search for a plan."""

from __future__ import annotations

from saturant.graph.errors import OptionError
from saturant.graph.records import dataclass


@dataclass(frozen=True)
class Budget:
    """What each e-graph may use. When one runs out, the plan is still valid."""

    nodes: int = 1_000_000
    """The size at which optimising rules stop."""
    seconds: float = 60.0
    """The time after which they stop. It is a backstop: plans repeat only within it."""
    memory_bytes: int = 4 << 30
    """The memory at which a rule from outside the package is stopped."""
    matches: int = 16_000
    """One rule's allowance of matches, beyond a few for each node. It is paused on the way."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
                raise OptionError(f"the budget's {name} must be a number from 0 up, not {value!r}")
