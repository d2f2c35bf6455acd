"""Puts what was proved into words, with all that it assumes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from saturant.engine.language.model import Kind
from saturant.graph.dtypes import DType
from saturant.tools.prove.outcome import Proof
from saturant.tools.prove.pattern import Pattern
from saturant.tools.prove.scalars.typings import Typing
from saturant.tools.prove.tensors.helpers import EVIDENT

_MAX_LISTED = 12
_SAME_BITS = "the same bits up to NaN"
_OVER_THE_REALS = {
    "rounding": "equal as reals, and finite alike for NaN, infinities and zeros",
    "fast": "equal as reals wherever the inputs and the left side's values are finite",
}
_NEVER_FIRES = "no instance was found on which it fires"

_FACTS = (Kind.RELATION, Kind.FUNCTION)
_PRODUCTS = {"MatMul", "Contract", "TiledContract", "Conv"}
_FOLDS = _PRODUCTS | {"Reduce", "BlockReduce", "Pool", "MaxPool"}
#: What a proof assumes, if the rule has one of some operations.
_ASSUMED = (
    (_FOLDS, "a fold may take its terms in any order"),
    ({"Gather"}, "the left side's indices are in range"),
    ({"Take", "Fit", "Select", "Positions", "Pool"}, "the left side's offsets fit their columns"),
    ({"Index", "Head", "Take"}, "sizes and positions fit in an i64"),
)


@dataclass
class Progress:
    pattern: Pattern
    rests_on_rules: bool
    """Whether it looked at the rules that derive the facts that this one reads."""
    rank: int | None = None
    proved: dict[Typing, bool] = field(default_factory=dict)
    """For each typing, whether its floats were taken for reals."""
    problem: str = ""
    """Why the proof stopped, if it did."""
    trusted: set[str] = field(default_factory=set)

    def stop(self, reason: str, typing: Typing | None = None) -> None:
        self.problem = f"for {typing.label} {reason}" if typing else reason

    def proof(self, can_fire: Callable[[], bool]) -> Proof:
        if self.problem:
            return Proof("unknown", self.problem)
        inexact = {typing.label for typing, over_reals in self.proved.items() if over_reals}
        loose = _OVER_THE_REALS.get(self.pattern.rule.promise, "")
        claims = {x.label: loose if x.label in inexact else _SAME_BITS for x in self.proved}
        proved = [f"{text}, for {dtypes}" for text, dtypes in _grouped(claims)]
        if not (proved and can_fire()):
            return Proof("unknown", _NEVER_FIRES)
        bound = "" if self.rank is None else f"up to rank {self.rank}"
        detail = "; ".join([*proved, f"{bound or 'every rank'}, and all extents from 0 up"])
        assumptions = tuple(self._assumptions(bool(inexact)))
        return Proof("bounded" if bound else "proved", detail, bound, bool(inexact), assumptions)

    def _assumptions(self, over_reals: bool) -> Iterator[str]:
        pattern = self.pattern
        if over_reals:
            yield "floats neither round, overflow nor underflow"
        if over_reals and pattern.constructors & _FOLDS:
            yield "padding or a sum of no terms, times anything, may count as 0"
        yield from (text for names, text in _ASSUMED if names & pattern.constructors)
        if pattern.has_encodings and pattern.constructors & _PRODUCTS:
            yield "the operands of a product have one dtype"
        if names := sorted({atom.symbol.name for atom in pattern.expansions}):
            yield f"these mean what they expand to: {', '.join(names)}"
        if helpers := sorted(self.trusted - EVIDENT):
            yield f"these helpers do as they are specified: {', '.join(helpers)}"
        facts = (x.symbol for x in pattern.rule.actions if x.symbol.kind in _FACTS)
        if asserted := sorted({symbol.name for symbol in facts}):
            yield f"the facts that it asserts are true: {', '.join(asserted)}"
        if self.rests_on_rules:
            yield "no rules but the present ones derive the facts that it reads"


def combined(proofs: Iterable[Proof]) -> Proof:
    """The verdict on a rule from those on its cases: the first that fails, or else the weakest."""
    held = []
    for proof in proofs:
        if not proof.holds:
            return proof
        held.append(proof)
    weakest = max(held, key=lambda proof: (proof.bound, proof.over_reals))
    return replace(
        weakest,
        over_reals=any(proof.over_reals for proof in held),
        assumptions=tuple(dict.fromkeys(text for proof in held for text in proof.assumptions)),
    )


def _grouped(texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each text, with a list of the labels that have it."""
    order = [dtype.name for dtype in DType]
    for text in dict.fromkeys(texts.values()):
        labels = [label for label in texts if texts[label] == text]
        labels.sort(key=lambda label: (label.count("/"), [*map(order.index, label.split("/"))]))
        rest = len(labels) - _MAX_LISTED
        yield text, " ".join(labels[:_MAX_LISTED]) + (f" and {rest} more mixtures" * (rest > 0))
