"""Which operands a call can write its results over.

Blocks run in any order, so each may read of such an operand only what it writes itself. Within a
block, the loop that stores the result must be the last to read it, and only where it then stores.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import is_dataclass

from saturant.graph.chains import chain_of
from saturant.graph.graph import Graph
from saturant.graph.in_place import own_operands, reads_own_stripe
from saturant.graph.plan import Chain, Kernel
from saturant.graph.sizes.expr import Atom, Expr
from saturant.lowering.ir import (
    CallPhase,
    ContractPhase,
    LoopBody,
    MapPhase,
    Read,
    ReducePhase,
    Routine,
    Slot,
)
from saturant.lowering.kernels.gpu_phases import StagedProduct
from saturant.lowering.kernels.kernel import LoweredKernel
from saturant.lowering.kernels.lines import ScatterPhase

#: The phases that run a body which stores just once at each point.
_PLAIN = (MapPhase, ReducePhase, ContractPhase, StagedProduct)


class Overwriting:
    """Answers for the kernels of one graph. Those of one form share a routine, and an answer."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[tuple[int, int, int], bool] = {}
        self._slots: dict[int, tuple[list[set[int]], Routine]] = {}

    def operands(self, kernel: Kernel, lowered: LoweredKernel) -> dict[int, tuple[int, ...]]:
        """For each result, the tensors whose place it can take if nothing reads them later."""
        slot = lowered.tensors.index
        if chain := chain_of(kernel):
            return {x: tuple(self._in_chain(kernel, chain, lowered, x)) for x in kernel.written}
        return {
            result.tensor: tuple(
                tensor
                for tensor in own_operands(self._graph, kernel, result)
                if self._is_safe(lowered.routine, slot(tensor), slot(result.tensor))
            )
            for result in kernel.results
        }

    def _in_chain(
        self, kernel: Kernel, chain: Chain, lowered: LoweredKernel, result: int
    ) -> Iterator[int]:
        """Earlier links are done with a block's stripe, and the one that stores it is as alone."""
        at, *others = (at for at, x in enumerate(chain.links) if result in x.kernel.written)
        writer, call = chain.links[at], lowered.routine.phases[at]
        later = {x for link in chain.links[at + 1 :] for x in link.kernel.reads}
        stored = writer.kernel.results[writer.kernel.written.index(result)]
        own = set(own_operands(self._graph, writer.kernel, stored))
        assert isinstance(call, CallPhase)
        passed = [x.position if isinstance(x, Slot) else -1 for x in call.tensors]

        def slot(tensor: int) -> int:
            return passed.index(lowered.tensors.index(tensor))

        for tensor in () if others else (x for x in kernel.reads if x not in later):
            if reads_own_stripe(self._graph, chain, tensor, writer, result) and (
                tensor not in writer.kernel.reads
                or (tensor in own and self._is_safe(call.routine, slot(tensor), slot(result)))
            ):
                yield tensor

    def _is_safe(self, routine: Routine, old: int, new: int) -> bool:
        if id(routine) not in self._slots:  # Hashing walks all of a routine.
            self._slots[id(routine)] = [set(_slots(phase)) for phase in routine.phases], routine
        if (key := (id(routine), old, new)) not in self._known:
            self._known[key] = _reads_first(routine, self._slots[id(routine)][0], old, new)
        return self._known[key]


def _reads_first(routine: Routine, slots: list[set[int]], old: int, new: int) -> bool:
    """Whether a block never reads the slot `old` where it has stored to the slot `new`.

    `slots` has those that each phase names.
    """
    storing = [at for at, own in enumerate(slots) if new in own]
    if not storing:
        return not routine.phases
    phase, later = routine.phases[storing[0]], slots[storing[0] + 1 :]
    if isinstance(phase, ScatterPhase) and old not in _slots(phase.term):
        phase = phase.fill
    if not isinstance(phase, _PLAIN) or any(not own.isdisjoint((old, new)) for own in later):
        return False
    parts = [part for part in vars(phase).values() if not {old, new}.isdisjoint(_slots(part))]
    if len(parts) != 1 or not isinstance(body := parts[0], LoopBody):
        return False
    places = {store.address for store in body.stores if new in _slots(store.buffer)}
    reading = (step for step in body.steps if old in _slots(step))
    return all(isinstance(step, Read) and step.address in places for step in reading)


def _slots(part: object) -> Iterator[int]:
    """The position of each slot that a piece of a routine names."""
    if isinstance(part, Slot):
        yield part.position
    elif isinstance(part, tuple) or (is_dataclass(part) and not isinstance(part, Atom | Expr)):
        for item in part if isinstance(part, tuple) else vars(part).values():
            yield from _slots(item)
