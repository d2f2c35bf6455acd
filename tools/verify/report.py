"""What `verify` found, as data and as text."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from saturant.driver.measure.comparison import Difference
from saturant.runtime.reports.formatting import counted, dimensions, printable, table


@dataclass(frozen=True)
class OutputReport:
    """One output in one trial."""

    name: str
    shape: tuple[int, ...]
    difference: Difference


@dataclass(frozen=True)
class TrialResult:
    """One set of inputs. `error` is what the optimised program raised, if anything."""

    given: bool
    sizes: Mapping[str, int]
    outputs: tuple[OutputReport, ...]
    error: str = ""

    @property
    def ok(self) -> bool:
        return not self.error and not any(output.difference.wrong for output in self.outputs)


@dataclass(frozen=True)
class WrongValue:
    """The first element that differs, of the first tensor in which one does."""

    operation: str
    source: str
    """The source operation's name, if it has one."""
    index: tuple[int, ...]
    actual: Any
    expected: Any
    kernel: str = ""
    """The kernel that wrote it, where the optimised graph itself is right."""

    def __str__(self) -> str:
        what = f"{self.operation} {self.source!r}" if self.source else self.operation
        what += f" in kernel {self.kernel}" * bool(self.kernel)
        return f"{what} at {list(self.index)} is {self.actual!s}, but should be {self.expected!s}"


@dataclass(frozen=True)
class Fault:
    """One cause of a mismatch. `rule` is None if no rule is at fault."""

    rule: str | None
    file: str | None
    line: int | None
    first_difference: WrongValue | None
    needs: tuple[str, ...] = ()
    """Other rules without which it does not show."""

    def lines(self, is_alone: bool) -> list[str]:
        if self.rule:
            lines = [f"rule {self.rule!r} ({self.file}:{self.line}) is at fault"]
        else:
            lines = [
                "no rule is at fault" if is_alone and not self.needs else "a kernel is at fault"
            ]
        if self.first_difference:
            lines.append(f"  the first value that differs: {self.first_difference}")
        if self.needs:
            lines.append(f"  it shows only together with {', '.join(map(repr, self.needs))}")
        return lines


@dataclass(frozen=True)
class Loss:
    """How far one output is from the reference under a lower precision, in one trial."""

    trial: int
    name: str
    max_abs: float
    relative_l2: float
    beyond: int
    """How many elements are outside the tolerance, if one was given."""


@dataclass(frozen=True)
class VerifyReport:
    """What `verify` returns. It is true if every output matched in every trial."""

    trials: tuple[TrialResult, ...]
    faults: tuple[Fault, ...] = ()
    precision: str = "f32"
    losses: tuple[Loss, ...] = ()
    """With a lower precision, its errors. The trials and faults are then those of f32."""

    @property
    def ok(self) -> bool:
        return all(trial.ok for trial in self.trials) and not any(x.beyond for x in self.losses)

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """As JSON holds it. A number that is not finite is "nan", "inf" or "-inf"."""
        return {"format": 1, "ok": self.ok, **_plain(self)}

    def __str__(self) -> str:
        rows = [("inputs", "output", "shape", "max error", "relative", "")]
        for number, trial in enumerate(self.trials, 1):
            sizes = "".join(f" {name}={size}" for name, size in trial.sizes.items())
            label = f"{number}: {'given' if trial.given else 'generated'}{sizes}"
            rows += [(label, "", "", "", "", f"FAILED: {trial.error}")] * bool(trial.error)
            rows += [(label, *_cells(output)) for output in trial.outputs]
        lines = table(rows, "<<<>><")
        if all(trial.ok for trial in self.trials):
            where = " in f32" * bool(self.losses)
            lines.append(f"matches the reference{where} in {counted(len(self.trials), 'trial')}")
        lines += [
            printable(line) for fault in self.faults for line in fault.lines(len(self.faults) == 1)
        ]
        if self.losses:
            how = "with 8-bit operands" if self.precision == "f32" else f"in {self.precision}"
            head = (how, "output", "max error", "relative L2", "")
            lines += ["", *table([head, *map(_loss_cells, self.losses)], "<<>><")]
        return "\n".join(lines)


def _cells(output: OutputReport) -> tuple[str, str, str, str, str]:
    found = output.difference
    verdict = f"MISMATCH in {found.wrong} of {math.prod(output.shape)}" if found.wrong else "ok"
    errors = f"{found.max_abs:.2g}", f"{found.max_rel:.2g}"
    return output.name, dimensions(output.shape), *errors, verdict


def _loss_cells(loss: Loss) -> tuple[str, str, str, str, str]:
    verdict = f"{counted(loss.beyond, 'element')} BEYOND THE TOLERANCE" if loss.beyond else ""
    return str(loss.trial), loss.name, f"{loss.max_abs:.2g}", f"{loss.relative_l2:.2g}", verdict


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        value = value.item()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
