"""The sort phase: a quicksort whose every step works on whole vectors.

A partition packs the low keys where they were, and the high ones in spare memory. A range that
fits a few registers goes through a bitonic network. A range beyond the wanted count is dropped,
which makes a top-k little more than one pass.

A vector of keys is a list with a register for each of their one or two words.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from llvmlite import ir

from saturant.backends.cpu.kernels import packing
from saturant.backends.cpu.kernels.flow import I64
from saturant.backends.cpu.kernels.lanes import I32, intrinsic
from saturant.backends.cpu.kernels.loops import POINTER, Loops
from saturant.backends.cpu.writer import TextBuilder, lane_numbers
from saturant.graph.target import Target
from saturant.lowering.kernels.lines import SortPhase

#: The registers that the largest network holds.
_REGISTERS = 8
#: The keys among which a pivot is chosen, and in a range of at least `_LONG` keys.
_SAMPLE, _LONG_SAMPLE, _LONG = 8, 32, 1 << 11
#: An odd number whose multiples spread evenly: 2^64 over the golden ratio.
_MIXER = 0x9E3779B97F4A7C15 - (1 << 64)

_Keys: TypeAlias = list[Any]


def emit_sort(code: Loops, phase: SortPhase) -> None:
    most = phase.length if isinstance(phase.length, int) else math.inf
    words = 1 if phase.stride is None else 2
    sort = _Sorter(code.function.module, code.target, phase.keys.dtype.bytes, words, most).sort()
    for line in code.count(code.range(phase.line).count):
        memory = code.pointer(phase.keys, line * phase.pitch), code.pointer(phase.spare, 0)
        sizes = map(code.index, (phase.stride or 0, phase.length, phase.count))
        code.builder.call(sort, [x.llvm for x in (*memory, *sizes)])


class _Sorter:
    """Writes the functions for one kind of key, and lines of at most some length.

    Each takes the keys, the spare memory, the stride of a pair, the length and the wanted count.
    """

    builder: ir.IRBuilder

    def __init__(self, module: ir.Module, target: Target, size: int, words: int, most: float):
        self.module, self.target, self.size, self.words = module, target, size, words
        self.lanes = target.vector_bytes // size
        while self.lanes >= max(2 * most, 4):
            self.lanes //= 2
        self.word = ir.IntType(8 * size)
        self.vector = ir.VectorType(self.word, self.lanes)
        self.networks = [1 << n for n in range((_REGISTERS // words).bit_length())]
        """The vectors of each."""
        fitting = [count for count in self.networks if count * self.lanes >= most]
        self.networks, self.splits = fitting[:1] or self.networks, not fitting
        self.name = f"{words}x{8 * size}.{0 if self.splits else fitting[0] * self.lanes}"

    def _function(self, name: str, more: int, write: Callable[..., None]) -> ir.Function:
        name = f"{name}.{self.name}"
        if name not in self.module.globals:
            parameters = [POINTER, POINTER, I64, I64, I64, *[self.word] * more]
            function = ir.Function(self.module, ir.FunctionType(I64, parameters), name)
            function.linkage = "internal"
            function.attributes.add("nounwind")
            self.builder = TextBuilder(function.append_basic_block("b"))
            self.stride = function.args[2]
            write(*function.args[:2], *function.args[3:])
        return self.module.globals[name]

    def sort(self) -> ir.Function:
        if self.splits:
            self._function("partition", self.words, self._partition)
        return self._function("sort", 0, self._sort)

    def _call(self, name: str, keys: Any, spare: Any, *others: Any) -> Any:
        function = self.module.globals[f"{name}.{self.name}"]
        return self.builder.call(function, [keys, spare, self.stride, *others])

    @contextmanager
    def _last(self, condition: Any) -> Iterator[None]:
        """A body after which the function returns."""
        with self.builder.if_then(condition):
            yield
            self.builder.ret(I64(0))

    def _sort(self, keys: Any, spare: Any, length: Any, count: Any) -> None:
        b = self.builder
        with self._last(b.icmp_signed("<=", count, I64(0))):
            pass
        for vectors in self.networks:
            with self._last(b.icmp_signed("<=", length, I64(vectors * self.lanes))):
                self._finish(keys, length, vectors)
        if self.splits:
            pivot = self._pivot(keys, length, count)
            low = self._call("partition", keys, spare, length, count, *pivot)
            if self.words == 1:
                # No key is above the pivot. Those that equal it are done once they are split off.
                with self._last(b.icmp_signed("==", low, length)):
                    below = b.sub(pivot[0], self.word(1))
                    with b.if_then(b.icmp_signed("<", below, pivot[0])):
                        rest = self._call("partition", keys, spare, length, count, below)
                        self._call("sort", keys, spare, rest, count)
            self._call("sort", keys, spare, low, count)
            self._call("sort", self._at(keys, low), spare, b.sub(length, low), b.sub(count, low))
        b.ret(I64(0))

    def _at(self, pointer: Any, position: Any) -> Any:
        return self.builder.gep(pointer, [position], source_etype=self.word)

    def _places(self, pointer: Any, position: Any) -> list[Any]:
        first = self._at(pointer, position)
        return [first, self._at(first, self.stride)] if self.words == 2 else [first]

    def _load(self, pointer: Any, position: Any, type: ir.Type | None = None) -> _Keys:
        places = self._places(pointer, position)
        return [self.builder.load(x, typ=type or self.vector, align=self.size) for x in places]

    def _store(self, pointer: Any, position: Any, keys: _Keys) -> None:
        for place, word in zip(self._places(pointer, position), keys, strict=True):
            self.builder.store(word, place, align=self.size)

    def _shuffle(self, picks: Sequence[int], first: _Keys, second: _Keys | None = None) -> _Keys:
        mask = lane_numbers(picks)
        pairs = zip(first, second or first, strict=True)
        return [self.builder.shuffle_vector(x, y, mask) for x, y in pairs]

    def _splat(self, words: Sequence[Any]) -> _Keys:
        vectors = [self.builder.insert_element(self.vector(None), x, I32(0)) for x in words]
        return self._shuffle([0] * self.lanes, vectors)

    def _select(self, flags: Any, first: _Keys, second: _Keys) -> _Keys:
        return [self.builder.select(flags, x, y) for x, y in zip(first, second, strict=True)]

    def _greater(self, first: _Keys, second: _Keys) -> Any:
        b = self.builder
        above = [b.icmp_signed(">", x, y) for x, y in zip(first, second, strict=True)]
        if self.words == 1:
            return above[0]
        return b.or_(above[0], b.and_(b.icmp_signed("==", first[0], second[0]), above[1]))

    def _ordered(self, first: _Keys, second: _Keys) -> tuple[_Keys, _Keys]:
        """The lesser and the greater key of each lane."""
        flags = self._greater(first, second)
        return self._select(flags, second, first), self._select(flags, first, second)

    def _network(self, vectors: list[_Keys]) -> list[_Keys]:
        """The keys in order.

        It numbers them down the vectors first, so that most comparisons need no shuffle.
        """
        count, lanes = len(vectors), vectors[0][0].type.count
        for level in range(1, (count * lanes).bit_length()):
            for flip in ((1 << level) - 1, *(1 << bit for bit in reversed(range(level - 1)))):
                vectors = self._compared(vectors, *divmod(flip, count))
        half = lanes // 2
        zips = [[first + n // 2 + n % 2 * lanes for n in range(lanes)] for first in (0, half)]
        for _ in range(count.bit_length() - 1):
            pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
            vectors = [self._shuffle(picks, *pair) for pair in pairs for picks in zips]
        return vectors

    def _compared(self, vectors: list[_Keys], across: int, down: int) -> list[_Keys]:
        """Each key against that whose lane and vector differ from its own in these bits."""
        result, lanes = list(vectors), range(vectors[0][0].type.count)
        partners, top = [lane ^ across for lane in lanes], 1 << across.bit_length() >> 1
        halves = [lane + len(lanes) * bool(lane & top) for lane in lanes]
        for own, keys in enumerate(vectors):
            if across:
                other = self._shuffle(partners, vectors[own ^ down])
                result[own] = self._shuffle(halves, *self._ordered(keys, other))
            elif own < own ^ down:
                result[own], result[own ^ down] = self._ordered(keys, vectors[own ^ down])
        return result

    def _finish(self, keys: Any, length: Any, count: int) -> None:
        """Sorts a range that fits so many vectors. What lies beyond it counts as the greatest."""
        b, starts = self.builder, range(0, count * self.lanes, self.lanes)
        (limit,) = self._splat([b.trunc(length, self.word)])
        numbers = (self.vector(list(range(x, x + self.lanes))) for x in starts)
        inside = [b.icmp_signed("<", x, limit) for x in numbers]
        loaded = [self._load(keys, I64(x)) for x in starts]
        greatest = [self.vector([(1 << self.word.width - 1) - 1] * self.lanes)] * self.words
        padded = [self._select(*pair, greatest) for pair in zip(inside, loaded, strict=True)]
        for start, *choice in zip(starts, inside, self._network(padded), loaded, strict=True):
            self._store(keys, I64(start), self._select(*choice))

    def _pivot(self, keys: Any, length: Any, count: Any) -> _Keys:
        """A key that a sample puts in the middle, or if fewer are wanted a little beyond those."""
        b, found = self.builder, []
        with b.if_else(b.icmp_signed("<", length, I64(_LONG))) as branches:
            for branch, size in zip(branches, (_SAMPLE, _LONG_SAMPLE), strict=True):
                with branch:
                    size = min(size, self.networks[-1] * self.lanes)
                    found.append((self._sampled(keys, length, count, size), b.block))
        pivot = [b.phi(self.word) for _ in range(self.words)]
        for words, block in found:
            for phi, word in zip(pivot, words, strict=True):
                phi.add_incoming(word, block)
        return pivot

    def _sampled(self, keys: Any, length: Any, count: Any, size: int) -> _Keys:
        """The sample's places vary with the address, so no order of keys defeats it each time."""
        b, lanes = self.builder, min(size, self.lanes)
        gap, noise = b.udiv(length, I64(size)), b.add(b.ptrtoint(keys, I64), length)
        vectors = [[ir.VectorType(self.word, lanes)(None)] * self.words] * (size // lanes)
        for number in range(size):
            noise = b.mul(noise, I64(_MIXER))
            offset = b.lshr(b.mul(b.lshr(noise, I64(48)), gap), I64(16))
            key = self._load(keys, b.add(b.mul(gap, I64(number)), offset), self.word)
            pairs = zip(vectors[number // lanes], key, strict=True)
            vectors[number // lanes] = [b.insert_element(*x, I32(number % lanes)) for x in pairs]
        vectors = self._network(vectors)
        while len(vectors) > 1:
            whole = range(2 * vectors[0][0].type.count)
            vectors = [self._shuffle(whole, *vectors[n : n + 2]) for n in range(0, len(vectors), 2)]
        rank = b.add(b.udiv(count, gap), I64(1))
        rank = intrinsic(b, "umin.i64", I64, rank, I64(size // 2 - 1))
        return [b.extract_element(word, rank) for word in vectors[0]]

    def _repeat(self, trips: Any, state: list[Any]) -> Iterator[Any]:
        """A loop of one trip or more, which yields where its vector starts."""
        b, before = self.builder, self.builder.block
        loop, after = (b.append_basic_block("b") for _ in range(2))
        b.branch(loop)
        b.position_at_end(loop)
        firsts = [I64(0), *state]
        counter, *state[:] = phis = [b.phi(I64) for _ in firsts]
        yield b.mul(counter, I64(self.lanes))
        following = b.add(counter, I64(1))
        b.cbranch(b.icmp_signed("<", following, trips), loop, after)
        for phi, first, later in zip(phis, firsts, (following, *state), strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, b.block)
        b.position_at_end(after)

    def _partition(self, keys: Any, spare: Any, length: Any, count: Any, *pivot: Any) -> None:
        """Gives how many keys are at most the pivot. The others follow, if any is wanted."""
        b, lanes = self.builder, I64(self.lanes)
        beyond, bound, ends = self._load(keys, length), self._splat(pivot), [I64(0), I64(0)]

        def split(position: Any, real: Any) -> None:
            vector = self._load(keys, position)
            high = packing.bits_of(b, self._greater(vector, bound))
            for side, (memory, bits) in enumerate(((keys, b.not_(high)), (spare, high))):
                first, flags = ends[side], b.and_(bits, real)
                for place, word in zip(self._places(memory, I64(0)), vector, strict=True):
                    ends[side] = packing.store_flagged(b, self.target, place, first, flags, word)

        for position in self._repeat(b.udiv(length, lanes), ends):
            split(position, I64((1 << self.lanes) - 1))
        rest = b.urem(length, lanes)
        split(b.sub(length, rest), b.sub(b.shl(I64(1), rest), I64(1)))
        low, high = ends
        with b.if_then(b.icmp_signed("<", low, count)):
            for position in self._repeat(b.udiv(b.add(high, I64(self.lanes - 1)), lanes), []):
                self._store(keys, b.add(low, position), self._load(spare, position))
        self._store(keys, length, beyond)
        b.ret(low)
