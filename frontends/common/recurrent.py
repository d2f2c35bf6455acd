"""Recurrent layers. The input's share of every step is one product, and the rest is a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple, TypeAlias

from saturant.frontends.common import functions, products
from saturant.frontends.common.scanning import Tensors, scan
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product

#: Both directions share a loop if their weights for the state fit a core's cache together.
_SHARED_LOOP_BYTES = 1 << 19

Activation: TypeAlias = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class RecurrentCell:
    """The formula of a step. Its weights have a band of rows for each gate."""

    activations: Sequence[Activation]
    order: Sequence[int] = (0, 1, 2, 3)
    """The band of each gate."""
    clip: float | None = None
    """The bound on what a gate's activation takes."""
    multiply: Callable[..., Tensor] = products.matmul
    """Takes a tensor, transposed weights, and whatever came with those, such as their scale."""
    gates: ClassVar[int] = 1

    def step(self, given: Tensor, state: Tensors, weights: Tensors, extra: Tensors) -> list[Tensor]:
        """The next state, whose first tensor is the output. `given` is the input's share."""
        return [self._gate(0, given + self.share(state[0], weights))]

    def share(self, x: Tensor, weights: Tensors) -> Tensor:
        return self.multiply(x, layout.transpose(weights[0]), *weights[1:])

    def _gate(self, number: int, x: Tensor) -> Tensor:
        limit = self.clip
        return self.activations[number](x if limit is None else functions.clip(x, -limit, limit))

    def _bands(self, x: Tensor, axis: int = 1, count: int = 0) -> list[Tensor]:
        count = count or self.gates
        bands = layout.split(x, axis, [ar.floordiv(x.shape[axis], count)] * count)
        return [bands[at] for at in self.order[:count]]


@dataclass(frozen=True)
class GruCell(RecurrentCell):
    """Its gates are update, reset and, last of the bands, new. `extra` has the state's biases."""

    is_linear: bool = True
    """Whether the reset gate scales the state's share, and not the state."""
    gates: ClassVar[int] = 3

    def step(self, given: Tensor, state: Tensors, weights: Tensors, extra: Tensors) -> list[Tensor]:
        (h,), shares, biases = state, self._bands(given), self._bands(extra[0], 0)
        if self.is_linear:
            mixed = self._bands(self.share(h, weights))
        else:
            early, late = layout.split(weights[0], 0, [2 * h.shape[1], h.shape[1]])
            mixed = self._bands(self.share(h, [early]), count=2)
        update, reset = (self._gate(0, shares[at] + mixed[at] + biases[at]) for at in (0, 1))
        if self.is_linear:
            past = reset * (mixed[2] + biases[2])
        else:
            past = self.share(reset * h, [late]) + biases[2]
        return [(1 - update) * self._gate(1, shares[2] + past) + update * h]


@dataclass(frozen=True)
class LstmCell(RecurrentCell):
    """Its gates are input, output, forget and cell. `extra` has peepholes, or a projection."""

    is_coupled: bool = False
    """Whether it forgets as much as it takes in."""
    projects: bool = False
    gates: ClassVar[int] = 4

    def step(self, given: Tensor, state: Tensors, weights: Tensors, extra: Tensors) -> list[Tensor]:
        h, c = state
        pairs = zip(self._bands(given), self._bands(self.share(h, weights)), strict=True)
        totals = [a + b for a, b in pairs]

        def gate(at: int, cell: Tensor) -> Tensor:
            if self.projects or not extra:
                return self._gate(0, totals[at])
            return self._gate(0, totals[at] + self._bands(extra[0], 0, 3)[at] * cell)

        taken = gate(0, c)
        kept = 1 - taken if self.is_coupled else gate(2, c)
        c = kept * c + taken * self._gate(1, totals[3])
        h = gate(1, c) * self.activations[2](c)
        return [self.share(h, extra) if self.projects else h, c]


class RecurrentPass(NamedTuple):
    """One direction of a layer."""

    cell: RecurrentCell
    is_backward: bool
    input_weights: Tensors
    bias: Tensor
    state_weights: Tensors
    extra: Tensors
    state: Tensors
    """What it starts from: tensors of the shape [batch, hidden]."""

    def turned(self, x: Tensor) -> Tensor:
        return layout.flip(x, [0] * self.is_backward)


def recur(
    x: Tensor, passes: Sequence[RecurrentPass], lengths: Tensor | None, depth: int
) -> list[tuple[Tensor, Tensors]]:
    """Each pass's outputs and last state, for x of the shape [steps, batch, features].

    `lengths` has the shape [batch, 1]. Past its length, an entry's outputs are zeros.
    """
    weights = passes[0].state_weights[0]
    size = len(passes) * product(weights.shape) * weights.dtype.bytes
    groups = [passes] if ar.at_most(size, _SHARED_LOOP_BYTES) else [[one] for one in passes]
    found = []
    for group in groups:
        scanned = [one.cell.share(one.turned(x), one.input_weights) + one.bias for one in group]
        if lengths is not None:
            scanned += [one.turned(iota(x.builder, x.shape[0], 2) < lengths) for one in group]
        carried = [y for one in group for y in one.state]
        fixed = [y for one in group for y in (*one.state_weights, *one.extra)]
        last, rows = scan(partial(_advance, group), carried, scanned, fixed, depth)
        ends = _parts(last, len(group))
        found += [(one.turned(y), end) for one, y, end in zip(group, rows, ends, strict=True)]
    return found


def _advance(
    group: Sequence[RecurrentPass], carried: Tensors, slices: Tensors, fixed: Tensors
) -> tuple[list[Tensor], list[Tensor]]:
    after, outputs, count = list[Tensor](), [], len(group)
    parts = zip(group, _parts(carried, count), _parts(fixed, count), strict=True)
    for at, (one, old, own) in enumerate(parts):
        cut = len(one.state_weights)
        new = one.cell.step(slices[at], old, own[:cut], own[cut:])
        outputs.append(new[0])
        if len(slices) > count:
            outputs[-1] = where(slices[count + at], new[0], 0)
            new = [where(slices[count + at], a, b) for a, b in zip(new, old, strict=True)]
        after += new
    return after, outputs


def _parts(tensors: Tensors, count: int) -> list[Tensors]:
    size = len(tensors) // count
    return [tensors[at * size :][:size] for at in range(count)]
