"""What an attempt at a proof comes to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Proof:
    """A verdict. `detail` says what was proved, gives the counterexample, or says why neither."""

    status: Literal["proved", "bounded", "refuted", "unknown", "not applicable"]
    """`proved` is for every rank and every length of a list, and `bounded` is within `bound`."""
    detail: str
    bound: str = ""
    """Such as "up to rank 3"."""
    over_reals: bool = False
    """Whether floats were taken for real numbers, so that nothing is said of rounding errors."""
    assumptions: tuple[str, ...] = ()
    """What the proof rests on and does not show."""

    @property
    def holds(self) -> bool:
        return self.status in ("proved", "bounded")

    @property
    def label(self) -> str:
        """The status in words. It never says "proved" without the limits of the proof."""
        if not self.holds:
            return self.status
        return " ".join(filter(None, ("proved", "over the reals" * self.over_reals, self.bound)))

    def __str__(self) -> str:
        return "\n".join(
            [f"{self.label}: {self.detail}", *(f"  given: {x}" for x in self.assumptions)]
        )

    def beside(self, tested: str) -> Proof:
        """The verdict, given how testing came out. Only what passes is called proved."""
        if not self.holds or tested == "passed":
            return self
        if tested == "untested":
            return Proof("unknown", "it holds wherever it fires, but it was not seen to fire")
        return Proof("unknown", f"its test breaks one of these: {'; '.join(self.assumptions)}")


class NotApplicable(Exception):
    """The rule claims no equality, or names an operation that the prover has no meaning for."""


class Unencodable(Exception):
    """The right side needs something that cannot be put to the solver."""


class Exhausted(Exception):
    """The rule has used up the work that it is allowed."""
