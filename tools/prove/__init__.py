"""Proves or refutes rules, for tensors of every rank and all extents, with z3."""

from __future__ import annotations

import importlib.util
from dataclasses import replace

from saturant.engine.language.lists.unrolling import unrolled
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, RuleBook
from saturant.graph.errors import OptionError
from saturant.tools.prove.outcome import Proof

__all__ = ["Proof", "prove"]

#: The lengths at which a rule over lists is put to the solver. It has no induction.
_LENGTHS = (2, 3)


def prove(rule: Rule, book: RuleBook, effort: int | None = None) -> Proof:
    """Decide whether a rule of the book keeps its promise. `effort` is in z3's units of work.

    Call it from one thread at a time. Raises `OptionError` if z3 is not installed.
    """
    if effort is not None and effort < 0:
        raise OptionError(f"the effort for a proof is a number from 0 up, not {effort!r}")
    if importlib.util.find_spec("z3") is None:
        raise OptionError("proofs need z3, the [prove] extra: pip install z3-solver")
    from saturant.tools.prove.prover import attempt
    from saturant.tools.prove.solving import EFFORT
    from saturant.tools.prove.verdicts import combined

    effort = EFFORT if effort is None else effort
    if KERNEL.holds(rule):
        return Proof("not applicable", "it is a rule for kernels")
    if not rule.each:
        return attempt(rule, book, effort)

    def with_parts(length: int) -> Proof:
        proof = attempt(unrolled(rule, length), book, effort)
        if proof.holds or proof.status == "not applicable":
            return proof
        return replace(proof, detail=f"with {length} parts, {proof.detail}")

    if not (proof := combined(map(with_parts, _LENGTHS))).holds:
        return proof
    parts = f"for lists of {' and '.join(map(str, _LENGTHS))} parts"
    bound = f"{proof.bound} {parts}".strip()
    return replace(proof, status="bounded", bound=bound, detail=f"{proof.detail}; only {parts}")
