"""What an attempt at a proof comes to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Proof:
    """A verdict. `detail` says what was proved, gives the counterexample, or says why neither."""

    status: Literal["proved", "refuted", "unknown", "not applicable"]
    detail: str


class NotApplicable(Exception):
    """The rule is neither elementwise nor index arithmetic."""


class Unencodable(Exception):
    """The right side needs something that cannot be put to the solver."""


class OutOfTime(Exception):
    """The rule's time is spent."""
