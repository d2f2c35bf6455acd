"""How an address moves along an axis, and which axis is the best to run along."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import (
    CALLS,
    Atom,
    Axis,
    Size,
    SizeCall,
    axes_of,
    fold,
    product,
    terms_of,
)

#: Loop orders are chosen for runs of at least this many consecutive elements.
_RUN = 4
#: What a size that is known only at run time counts as when strides are compared.
_TYPICAL_SIZE = 1 << 10


@lru_cache(1 << 12)
def run_stride(size: Size, axis: Axis, run: int = 1) -> Size | None:
    """How much `size` grows with each step of `axis`, or None if that varies.

    With a `run` above 1 it need only hold among `run` steps that start at a multiple of `run`.
    Within those, a quotient by a multiple of `run` stands still and the remainder counts up.
    """
    slope: Size = 0
    for monomial, coefficient in terms_of(size):
        strides = [_atom_stride(atom, axis, run) for atom in monomial]
        if None in strides or strides.count(1) > 1:
            return None
        if 1 in strides:
            still = (atom.expr for atom, moves in zip(monomial, strides, strict=True) if not moves)
            slope += product(still) * coefficient
    return slope


def _atom_stride(atom: Atom, axis: Axis, run: int) -> int | None:
    if axis not in atom.axes:
        return 0
    if not isinstance(atom, SizeCall):
        return 1 if atom == axis else None
    a, b = atom.operands
    strides = (run_stride(a, axis, run), run_stride(b, axis, run))
    if strides == (0, 0):
        return 0
    if strides != (1, 0) or run == 1 or atom.function not in ("div", "mod") or content(b) % run:
        return None
    aligned = all(
        coefficient % run == 0 or any(_atom_stride(factor, axis, run) for factor in monomial)
        for monomial, coefficient in terms_of(a)
    )
    return int(atom.function == "mod") if aligned else None


def is_scattered(address: Size, axis: Axis, run: int = _RUN) -> bool:
    """Whether a run along `axis` is neither one element nor adjacent ones."""
    return run_stride(address, axis, run) not in (0, 1, -1)


def is_interleaved(address: Size, axis: Axis) -> bool:
    """Whether a run along `axis` is every second, third or fourth element."""
    return run_stride(address, axis) in (2, 3, 4)


def fastest(axes: Sequence[Axis], addresses: Sequence[Size]) -> Axis:
    """The axis along which the most traffic is contiguous; of equals, the last."""

    def score(axis: Axis) -> tuple[bool, int]:
        points = 0
        for address in addresses:
            if run_stride(address, axis, _RUN) != 0:
                weight = 1 << len(axes_of(address))
                points += -weight if is_scattered(address, axis) else weight
        return axis.extent != 1, points

    return max(reversed(axes), key=score)


def crosswise(axes: Iterable[Axis], inner: Axis, reads: Sequence[Size]) -> Axis | None:
    """An axis along which a read that is scattered along `inner` is contiguous."""
    scattered = [address for address in reads if is_scattered(address, inner)]
    found = (axis for axis in axes if any(run_stride(x, axis, _RUN) == 1 for x in scattered))
    return next(found, None)


def memory_order(axes: Sequence[Axis], address: Size) -> tuple[Axis, ...]:
    """The axes by how far each moves an address on average, the farthest first."""

    def value(size: Size, moved: Axis | None = None) -> int:
        def value_of(atom: Atom) -> int:
            if isinstance(atom, SizeCall):
                return int(CALLS[atom.function](*(value(x, moved) for x in atom.operands)))
            if atom == moved:
                return value(moved.extent) - 1
            return 0 if atom.is_index else _TYPICAL_SIZE

        return int(fold(size, value_of))

    def pitch(axis: Axis) -> float:
        return abs(value(address, axis) - value(address)) / max(value(axis.extent) - 1, 1)

    return tuple(sorted(axes, key=pitch, reverse=True))


def loop_order(
    axes: Sequence[Axis], reads: Sequence[Size], stores: Sequence[Size]
) -> tuple[Axis, ...]:
    """The axes of a map: last the one for its stores, and before it any that it transposes."""
    if not axes:
        return ()
    inner = fastest(axes, stores or reads)
    return move_last(axes, crosswise(axes, inner, reads), inner)


def move_last(axes: Sequence[Axis], *last: Axis | None) -> tuple[Axis, ...]:
    """`axes` with those of `last` that it has at the end."""
    kept = [axis for axis in last if axis is not None and axis in axes]
    return (*(axis for axis in axes if axis not in kept), *kept)
