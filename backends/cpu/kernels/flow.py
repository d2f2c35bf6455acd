"""Control flow in SSA form, with each pure value made once, as far out as its operands allow.

Only LLVM's code generator runs on kernels, so this does the work of its hoisting and common
subexpression passes. While a loop or branch is being written, the block before it stays open, and
code that does not depend on it is appended there.

Loops and branches are generators: `for _ in flow.branch(...)` writes its body once, or not at all
where the body cannot run. `state` lists the values that the body may replace.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from typing import Any

from llvmlite import ir

from saturant.backends.cpu.writer import Line, TextBuilder, TextConstant
from saturant.graph.records import dataclass

I64 = ir.IntType(64)


class ScopedValue:
    """An LLVM value, and how many scopes lie around the one that defines it."""

    __slots__ = ("depth", "lanes", "llvm")

    def __init__(self, llvm: Any, depth: int = 0) -> None:
        self.llvm, self.depth = llvm, depth
        self.lanes: int = llvm.type.count if isinstance(llvm.type, ir.VectorType) else 1


State = list[ScopedValue]


def _is_load(value: Any) -> bool:
    return isinstance(value, Line) and value.text.startswith("load ")


@dataclass
class _Scope:
    builder: TextBuilder
    floor: int
    """The depth of the nearest branch. What may trap or fault does not leave it."""
    loop: int
    """The depth of the nearest loop."""
    keys: list[Hashable] = field(default_factory=list)


class Flow:
    """Writes the body of one function."""

    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self._scopes = [_Scope(TextBuilder(self.block()), 0, 0)]
        self._known: dict[Hashable, ScopedValue] = {}
        self._counter: Line | None = None
        """That of the loop that began last."""
        self._constants: dict[Hashable, ScopedValue] = {}

    @property
    def builder(self) -> TextBuilder:
        return self._scopes[-1].builder

    def block(self) -> ir.Block:
        return self.function.append_basic_block("b")

    def here(self, llvm: Any) -> ScopedValue:
        """A value that `builder` has just made."""
        return ScopedValue(llvm, len(self._scopes) - 1)

    def constant(self, key: Hashable, make: Callable[[], Any]) -> ScopedValue:
        if (found := self._constants.get(key)) is None:
            found = self._constants[key] = ScopedValue(make())
        return found

    def integer(self, number: int) -> ScopedValue:
        return self._constants.get(number) or self.constant(
            number, lambda: TextConstant(I64, str(number))
        )

    def pure(
        self,
        key: Hashable,
        operands: Sequence[ScopedValue],
        make: Callable[..., Any],
        safe: bool = True,
    ) -> ScopedValue:
        """`make(builder, *operands)`, unless `key` was already applied to these operands.

        Code that is not `safe` to run needlessly stays inside the branches around it.
        """
        key = (key, *operands)
        if (found := self._known.get(key)) is None:
            depth, values = 0 if safe else self._scopes[-1].floor, []
            for operand in operands:
                values.append(operand.llvm)
                if operand.depth > depth:
                    depth = operand.depth
            found = self.remember(
                key, ScopedValue(make(self._scopes[depth].builder, *values), depth)
            )
        return found

    def remember(self, key: Hashable, value: ScopedValue) -> ScopedValue:
        """Know a value by a key until its scope ends."""
        self._known[key] = value
        self._scopes[value.depth].keys.append(key)
        return value

    def forget_loads(self) -> None:
        """What the innermost scope has loaded is loaded again when it is next needed."""
        scope = self._scopes[-1]
        loads = {key for key in scope.keys if _is_load(self._known[key].llvm)}
        scope.keys = [key for key in scope.keys if key not in loads]
        for key in loads:
            del self._known[key]

    def instruction(self, name: str, *operands: ScopedValue) -> ScopedValue:
        """The pure instruction that the builder's method `name` makes."""
        return self.pure(name, operands, getattr(TextBuilder, name))

    def opaque(self, value: ScopedValue) -> ScopedValue:
        """The same value, of whose origin LLVM's analysis of loops knows nothing."""
        if not isinstance(value.llvm, Line) or value.llvm.text.startswith(("load ", "freeze ")):
            return value
        return self.pure("freeze", (value,), TextBuilder.freeze)

    def less(self, a: ScopedValue, b: ScopedValue) -> ScopedValue:
        return self.pure("<", (a, b), lambda builder, x, y: builder.icmp_signed("<", x, y))

    @contextmanager
    def _scope(self, block: ir.Block, guarded: bool) -> Iterator[TextBuilder]:
        depth, outer = len(self._scopes), self._scopes[-1]
        floor, loop = (depth, outer.loop) if guarded else (outer.floor, depth)
        self._scopes.append(_Scope(TextBuilder(block), floor, loop))
        yield self.builder
        for key in self._scopes.pop().keys:
            del self._known[key]

    def _merge(self, state: State, *arrivals: tuple[Sequence[ScopedValue], ir.Block]) -> None:
        for position, value in enumerate(state):
            phi = self.builder.phi(value.llvm.type)
            for values, block in arrivals:
                phi.add_incoming(values[position].llvm, block)
            state[position] = self.here(phi)

    def branch(self, condition: ScopedValue | None, state: State) -> Iterator[None]:
        """A body that runs if `condition` holds; always, for None. No load leaves it."""
        before, entry, after = list(state), self.block(), self.block()
        with self._scope(entry, guarded=True) as inner:
            yield
            inner.branch(after)
        self._enter(condition, entry, after, (before, state, inner.block))

    def repeat(self, trips: ScopedValue, state: State, skippable: bool) -> Iterator[ScopedValue]:
        """A loop, whose counter this yields. Loads may leave it even if it is `skippable`."""
        before, entry, after = list(state), self.block(), self.block()
        zero, one = self.integer(0), self.integer(1)
        with self._scope(entry, guarded=False) as inner:
            phis = [inner.phi(value.llvm.type) for value in (zero, *state)]
            counter, *state[:] = map(self.here, phis)
            seen = self._counter = inner.line(I64, f"bitcast i64 {counter.llvm.name} to i64")
            yield self.here(seen)
            if self._counter is not seen:  # LLVM improves no loop that holds another.
                seen.text = f"freeze i64 {counter.llvm.name}"
            following = self.here(inner.add(counter.llvm, one.llvm, flags=("nuw", "nsw")))
            inner.cbranch(inner.icmp_signed("!=", following.llvm, trips.llvm), entry, after)
        condition = self.less(zero, trips) if skippable else None
        for phi, first, later in zip(phis, (zero, *before), (following, *state), strict=True):
            phi.add_incoming(first.llvm, self.builder.block)
            phi.add_incoming(later.llvm, inner.block)
        self._enter(condition, entry, after, (before, state, inner.block))

    def _enter(
        self,
        condition: ScopedValue | None,
        entry: ir.Block,
        after: ir.Block,
        ends: tuple[State, State, ir.Block],
    ) -> None:
        """Closes the block before a finished body, and goes on after the body."""
        before, state, last = ends
        arrivals = [(list(state), last)]
        if condition is None:
            self.builder.branch(entry)
        else:
            arrivals.append((before, self.builder.block))
            self.builder.cbranch(condition.llvm, entry, after)
        self.builder.position_at_end(after)
        self._merge(state, *arrivals)
