"""What checking one rule found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from saturant.engine.language.model import Rule

Status: TypeAlias = Literal["passed", "failed", "untested"]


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
