"""Proves that no launch of a schedule races, and that no live buffers overlap."""

from saturant.tools.verify.schedules import check_schedule

__all__ = ["check_schedule"]
