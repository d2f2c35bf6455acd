"""The sums of one tile of a decoding product, as a function that routines share.

With a symbolic number of rows there is unrolled code for each height of a tile, which is nearly all
of the routine. A model's products differ mostly in their widths and epilogues, and not in that.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from saturant.graph.plan import Locate
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Size, SizeCall, atoms_of, replaced
from saturant.lowering.ir import Argument, Buffer, DecodingPhase, LoopBody, Scratch, Slot, transform

#: The first sizes that the function is given. Its `block` is the tile's first row.
HEIGHT, COLUMN = (Argument(position, True).expr for position in range(2))


@dataclass(frozen=True)
class TileSums:
    """A phase with no epilogue, whose `partial` is the function's scratch."""

    phase: DecodingPhase
    tensors: int

    @cached_property
    def name(self) -> str:
        """Its symbol."""
        return f"sums{hashlib.sha256(repr(self).encode()).hexdigest()[:32]}"


class SumsCall(NamedTuple):
    """What one phase passes. `sizes` follow `HEIGHT` and `COLUMN`."""

    sums: TileSums
    buffers: tuple[Buffer, ...]
    sizes: tuple[Size, ...]


def sums_call(phase: object) -> SumsCall | None:
    """How a phase gets its sums, if its tiles have any height and are all a panel wide."""
    if not isinstance(phase, DecodingPhase) or isinstance(phase.m.extent, int):
        return None
    if not isinstance(phase.n.extent, int) or phase.n.extent % phase.panel:
        return None
    bodies = [phase.weights, *([phase.blocks.term] if phase.blocks else ())]
    own = {x.lookup for body in bodies for x in body.steps if isinstance(x, Locate)}
    summed = (*phase.k, *([phase.blocks.axis] if phase.blocks else ()))
    unbounded = Argument(-1, True).expr
    names: dict[Atom, Size] = {
        x: Axis(at, unbounded).expr for at, x in enumerate((phase.m, phase.n))
    }
    moving, buffers, sizes = {phase.m, phase.n, *summed, *own}, list[Buffer](), list[Size]()

    def renamed(size: Size) -> Size:
        return replaced(
            size, lambda atom: names.get(atom) or names.setdefault(atom, new(atom).expr)
        )

    def new(atom: Atom) -> Atom:
        if isinstance(atom, Axis) and atom in summed:
            return Axis(2 + summed.index(atom), renamed(atom.extent))
        if isinstance(atom, Lookup) and atom in own:
            # Its operands only tell what it varies with.
            varies = tuple(renamed(x.expr) for x in (phase.m, phase.n, *summed) if x in atom.axes)
            return Lookup(len(names), varies, renamed(atom.extent))
        moves = not moving.isdisjoint(atoms_of(atom.expr))
        if isinstance(atom, SizeCall) and moves:
            a, b = map(renamed, atom.operands)
            return SizeCall(atom.function, a, b, atom.nonnegative)
        assert not moves, f"{atom} is not looked up by the product"
        sizes.append(atom.expr)
        return Argument(1 + len(sizes), atom.nonnegative)

    def slot(buffer: Buffer) -> Buffer:
        buffers.extend({buffer} - {*buffers})
        return Slot(buffer.dtype, buffers.index(buffer))

    parts = {
        name: getattr(phase, name) for name in ("m", "n", "k", "left", "right", "weights", "blocks")
    }
    parts = {name: transform(part, renamed, slot) for name, part in parts.items()}
    scratch, body = Scratch(phase.partial.dtype, 0), LoopBody((), ())
    general = replace(phase, guard=(), batch=Axis(-1, 1), partial=scratch, body=body, **parts)
    return SumsCall(TileSums(general, len(buffers)), tuple(buffers), tuple(sizes))
