"""`saturant.PlanReport`: a plan's record, which can print itself."""

from __future__ import annotations

from saturant.runtime.reports.pools import format_pools
from saturant.runtime.reports.record import PlanRecord
from saturant.runtime.reports.text import format_plan


class PlanReport(PlanRecord):
    """What the compiler decided. Every size is at the example `sizes`."""

    def format(self, full: bool = False) -> str:
        """The plan as text. Unless `full`, it sums up analyses and launches that repeat."""
        return format_plan(self, full)

    def format_pools(self) -> str:
        """Each pool, with the lifetime and place of its buffers."""
        return format_pools(self)

    def __str__(self) -> str:
        return self.format()

    def __repr__(self) -> str:
        return f"<saturant.PlanReport of {self.summary.kernels} kernels for {self.target}>"
