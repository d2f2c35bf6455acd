"""How a value crosses the border of a region, where there are only tensors.

A region that only adds to a sequence gives just the new items, so that it copies none of the old.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from onnx import ValueInfoProto

from saturant.frontends.onnx.items import ItemRun, Items, ItemType, Part, common_type, tensors_of
from saturant.frontends.onnx.operators.subgraphs import Subgraph
from saturant.frontends.onnx.values import Value
from saturant.graph.builder import Builder
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.records import dataclass


@dataclass(frozen=True)
class Passage:
    """A tensor crosses as it is, and a sequence as `count` tensors or else as a run of a `type`."""

    is_sequence: bool = False
    count: int = 1
    type: ItemType | None = None
    """In the terms of the graph around the region."""
    kept: tuple[Part, ...] = ()
    """What the sequence starts with on both sides, which does not cross."""

    @classmethod
    def out_of(cls, branches: Sequence[Subgraph], values: Sequence[Value]) -> Passage:
        """That of a result, for which each branch gives a value."""
        sequences = [x for x in values if isinstance(x, Items)]
        if not sequences:
            return cls()
        if len(sequences) < len(values):
            raise ModelError("one branch gives a sequence where the other gives a tensor")
        starts = [x.captured_start(y) for x, y in zip(branches, sequences, strict=True)]
        kept = starts[0][: _agreement(*starts)]
        rests = [Items(x.parts[len(kept) :]) for x in sequences]
        if all(x.is_fixed and x.length == rests[0].length for x in rests):
            return cls(True, len(rests[0].parts), None, kept)
        return cls(True, 0, common_type(map(_outer_type, branches, rests)), kept)

    @classmethod
    def into_loop(cls, start: Value) -> Passage:
        """The first guess, which is that the loop leaves a sequence's length as it is."""
        if isinstance(start, Tensor):
            return cls()
        return cls(True, len(start.parts)) if start.is_fixed else cls(True, 0, None, start.parts)

    def widened(self, start: Value, body: Subgraph, new: Value, outputs: list[Tensor]) -> Passage:
        """One that also holds what a loop's body gives, among whose `outputs` that is."""
        if isinstance(start, Tensor) and isinstance(new, Tensor):
            return self
        if isinstance(start, Tensor) or isinstance(new, Tensor):
            raise ModelError("its body turns a sequence into a tensor, or a tensor into a sequence")
        rest = Items(new.parts[len(self.kept) :])
        is_kept = _agreement(self.kept, body.captured_start(new)) == len(self.kept)
        if is_kept and self.type is None and rest.is_fixed and rest.length == self.count:
            return self
        runs = [x.values for x in self.kept if isinstance(x, ItemRun)]
        # To read old and new items alike, a body needs them in one run.
        kept = self.kept if is_kept and not body.reads(runs, outputs) else ()
        types = Items(start.parts[len(kept) :]).type, _outer_type(body, rest if kept else new)
        return Passage(True, 0, common_type([self.type, *types]), kept)

    def loosened(self, start: Value) -> Passage:
        """One that assumes nothing of a sequence's length."""
        if isinstance(start, Tensor) or self.type or self.kept or not start.parts:
            return self
        return replace(self, count=0, type=start.type)

    @property
    def suffixes(self) -> list[str]:
        """What tells the names of its tensors apart."""
        if self.type is not None:
            return ["", ".offsets"][: 1 + (self.type.axis is not None)]
        return [f"[{at}]" for at in range(self.count)] if self.is_sequence else [""]

    def packed(self, value: Value, builder: Builder, body: Subgraph | None = None) -> list[Tensor]:
        """The tensors of a value, which is outside the region or in a `body`."""
        if isinstance(value, Tensor):
            return [value]
        rest = Items(value.parts[len(self.kept) :])
        if self.type is None:
            return [x for part in rest.parts for x in tensors_of(part)]
        type = self.type.mapped(body.closure.inside) if body else self.type
        return rest.run_as(type, builder).tensors

    def unpacked(self, tensors: Iterator[Tensor], body: Subgraph | None = None) -> Value:
        """The value in the next of some tensors, which are outside the region or in a `body`."""
        own = list(islice(tensors, len(self.suffixes)))
        if not self.is_sequence:
            return own[0]
        kept = Items(self.kept)
        kept = kept.with_whole().mapped(body.capture) if body else kept
        if self.type is None:
            return Items((*kept.parts, *own), None if own else kept.whole)
        return Items((*kept.parts, ItemRun(own[0], next(iter(own[1:]), None), self.type.axis)))


def names_of(passages: Sequence[Passage], declared: Sequence[ValueInfoProto]) -> list[str]:
    """Those of the tensors that stand for the first of a body's inputs or outputs."""
    return [
        f"{x.name}{end}" for way, x in zip(passages, declared, strict=False) for end in way.suffixes
    ]


def _outer_type(body: Subgraph, items: Items) -> ItemType | None:
    return (type := items.type) and type.mapped(body.outside)


def _agreement(a: Sequence[Part], b: Sequence[Part]) -> int:
    """How many parts two sequences of one graph start with alike."""

    def identity(part: Part) -> tuple[object, ...]:
        return isinstance(part, Tensor) or [part.axis], *(x.node for x in tensors_of(part))

    same = [identity(x) == identity(y) for x, y in zip(a, b, strict=False)]
    return [*same, False].index(False)
