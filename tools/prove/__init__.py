"""Proves or refutes elementwise rules and rules over views, with z3."""

from __future__ import annotations

import importlib.util
import math

from saturant.engine.language.lists.unrolling import unrolled
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook
from saturant.graph.errors import OptionError
from saturant.tools.prove.outcome import Proof

__all__ = ["Proof", "prove"]

#: The lengths at which a rule over lists is put to the solver. It has no induction.
_LENGTHS = (2, 3)


def prove(rule: Rule, book: RuleBook, seconds: float) -> Proof:
    """Decide whether a rule of the book keeps its promise, within `seconds` in all.

    Call it from one thread at a time. Raises `OptionError` if z3 is not installed.
    """
    if not 0 <= seconds < math.inf:
        raise OptionError(f"the time for a proof is a number of seconds, not {seconds!r}")
    if importlib.util.find_spec("z3") is None:
        raise OptionError("proofs need z3, the [prove] extra: pip install z3-solver")
    from saturant.tools.prove.prover import attempt

    if not rule.each:
        return attempt(rule, book, seconds)
    for length in _LENGTHS:
        proof = attempt(unrolled(rule, length), book, seconds / len(_LENGTHS))
        if proof.status == "not applicable":
            return proof
        if proof.status != "proved":
            return Proof(proof.status, f"with {length} parts, {proof.detail}")
    return Proof(
        "proved", f"{proof.detail}; lists of {' and '.join(map(str, _LENGTHS))} parts only"
    )
