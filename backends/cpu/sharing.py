"""Lets programs that were compiled from the same weights hold one copy of each packed constant."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import WeakValueDictionary

import numpy as np

from saturant.backends.cpu.runtime.memory import Block
from saturant.graph.dtypes import Array
from saturant.graph.schedule import align

#: A smaller constant is not worth looking for.
_LEAST_BYTES = 1 << 12
#: How many of its bytes name a constant, and how many are compared at a time.
_SAMPLES, _STRETCH = 256, 1 << 18

#: The bytes of the constants that living programs hold.
_HELD: WeakValueDictionary[tuple[int, bytes], Array] = WeakValueDictionary()


def _name(data: Array) -> tuple[int, bytes]:
    return data.size, data[:: data.size // _SAMPLES | 1].tobytes()


def _twin(data: Array) -> Array | None:
    held = _HELD.get(_name(data)) if data.size >= _LEAST_BYTES else None
    stretches = (slice(at, at + _STRETCH) for at in range(0, data.size, _STRETCH))
    is_equal = held is not None and all(np.array_equal(held[x], data[x]) for x in stretches)
    return held if is_equal else None


def shared_constants(packed: Mapping[int, Array]) -> dict[int, Array] | None:
    """A program's constants where others hold them, and the rest in a new block.

    None if no other holds any. The arrays are on offer for as long as their program keeps them.
    """
    found = {tensor: twin for tensor, data in packed.items() if (twin := _twin(data)) is not None}
    own = {tensor: data for tensor, data in packed.items() if tensor not in found}
    if found:
        block, start = Block(sum(align(x.size) for x in own.values()), "the constants"), 0
        for tensor, data in own.items():
            own[tensor] = block.bytes[start : start + data.size]
            own[tensor][...] = data
            block.bytes[start + data.size : align(start + data.size)] = 0
            start += align(data.size)
    _HELD.update({_name(data): data for data in own.values() if data.size >= _LEAST_BYTES})
    return found | own if found else None
